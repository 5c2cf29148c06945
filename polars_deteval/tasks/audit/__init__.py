"""Checks of the truth alone: an audit of one export, and the difference between two."""
