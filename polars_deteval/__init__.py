"""Evaluate object detection and segmentation in Polars and DuckDB tables."""
