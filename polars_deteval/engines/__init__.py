"""Engines take tables in and give assignments and metrics out."""
