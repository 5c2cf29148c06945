"""The curves that a benchmark reads in its own way."""
