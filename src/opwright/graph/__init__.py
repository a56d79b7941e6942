"""Reads, analyses and rewrites models. Names no operator of ours."""
