"""Curves, AP, counts at a cut-off and FROC, from match records."""
