"""Asks of a sample whether the detections cover the truth, and whether a correction makes them agree."""
