"""Semantic segmentation: label maps stream into the `pixels` table, and each metric is a query over it."""

from polars_deteval.segmentation.protocol import SegmentationProtocol

__all__ = ["SegmentationProtocol"]
