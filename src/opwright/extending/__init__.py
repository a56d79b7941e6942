"""Adds operators and backends to the registry, from the source tree or a notebook cell."""
