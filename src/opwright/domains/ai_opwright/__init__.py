"""Operators that only lowering writes."""
