"""Operators of the com.microsoft domain."""
