"""Boxes, matching and curves as lazy expressions. Nothing here reads or writes a file."""
