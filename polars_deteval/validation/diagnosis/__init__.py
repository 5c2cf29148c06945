"""Looks for a reading under which the detections agree far better with the truth."""
