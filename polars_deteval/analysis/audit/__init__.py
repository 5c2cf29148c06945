"""Judges the truth rather than a model: its labels, its pictures, its splits and its versions."""
