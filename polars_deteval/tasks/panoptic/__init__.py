"""Panoptic segmentation: segments are matched by the pixels that they share, and scored by PQ."""
