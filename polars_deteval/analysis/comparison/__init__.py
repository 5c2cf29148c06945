"""Runs on one truth, side by side."""
