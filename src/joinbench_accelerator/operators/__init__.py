"""Scans, expressions, aggregation and sorting: calls into Polars, which only workers import."""
