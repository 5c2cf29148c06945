"""Corrections of how classes are numbered."""
