"""A module for each format."""
