"""Corrections of where shapes are."""
