"""How a mask is stored, and how large it may be."""

import polars as pl

MASK = pl.Struct({"size": pl.List(pl.Int64()), "counts": pl.String()})
"""`size` is the image's height and width."""
MAX_SIDE = 1 << 20
MAX_PIXELS = (1 << 32) - 1
