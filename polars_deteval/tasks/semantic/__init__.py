"""Semantic segmentation: label maps stream into the `pixels` table, and each metric is a query over it."""
