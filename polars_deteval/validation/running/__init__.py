"""Runs suites over frames, compiled to Polars or through Great Expectations."""
