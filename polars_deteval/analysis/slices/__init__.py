"""Metrics by metadata."""
