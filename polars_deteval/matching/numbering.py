"""Puts integers in place of image ids and labels, which makes every later sort and join quicker."""

import polars as pl


def number_images(*columns: pl.Series) -> tuple[pl.Series, list[pl.Series]]:
    """The distinct ids in order, and each column as positions in them.

    Rows of one image nearly always come together, so only the first of each run is looked up.
    """
    firsts = [column.rle().struct.field("value") for column in columns]
    ids = pl.concat(firsts).unique().sort().alias("image_id")
    return ids, [
        ids.search_sorted(first).gather(c.rle_id()) for first, c in zip(firsts, columns, strict=True)
    ]


def number_classes(declared: pl.Series, *columns: pl.Series) -> tuple[pl.Series, list[pl.Series]]:
    """The distinct labels, and each column as positions in them. Only undeclared ones cost a second pass."""
    labels = declared.unique(maintain_order=True)
    numbers = [column.cast(pl.Enum(labels), strict=False).to_physical() for column in columns]
    unknown = pl.concat(c.filter(number.is_null()) for c, number in zip(columns, numbers, strict=True))
    if unknown.is_empty():
        return labels, [number.cast(pl.UInt32) for number in numbers]
    return number_classes(pl.concat([labels, unknown]), *columns)
