"""Windows over rows that are already sorted by their key.

A run is a stretch of rows with one key. A scan of the whole column, corrected at the start of each run,
gives what `.over(key)` gives, several times faster when there are many short runs.
"""

from collections.abc import Sequence
from typing import cast

import polars as pl


def run_starts(key: pl.Expr) -> pl.Expr:
    """Whether a row is the first of its run."""
    return key.ne_missing(key.shift(1))


def place_in_run(starts: pl.Expr) -> pl.Expr:
    """1, 2, 3, ... within each run."""
    row = pl.int_range(pl.len(), dtype=pl.UInt32)
    return row - (row * starts).cum_max() + 1


def count_in_run(flag: pl.Expr, starts: pl.Expr) -> pl.Expr:
    """How many rows of the run have `flag`, up to and including this one."""
    total = flag.cum_sum()
    return total - ((total - flag) * starts).cum_max()


def bits_before(frame: pl.DataFrame, bits: str, key: str) -> pl.Series:
    """For each row, the bitwise or of the earlier rows of its run.

    Polars has no cumulative or. Each step here doubles how far back a row has looked.
    """
    rows = frame.select(pl.col(bits), earlier=place_in_run(run_starts(pl.col(key))) - 1)
    seen, earlier, nothing = pl.col(bits), pl.col("earlier"), pl.lit(0, pl.UInt64)
    plan = rows.lazy().with_columns(pl.when(earlier > 0).then(seen.shift(1)).otherwise(nothing))
    for step in range(cast(int, rows["earlier"].max() or 0).bit_length()):
        plan = plan.with_columns(
            seen | pl.when(earlier > 2**step).then(seen.shift(2**step)).otherwise(nothing)
        )
    return plan.collect(engine="in-memory")[bits]


def put(values: pl.Expr, *, at: pl.Expr) -> pl.Expr:
    """Undo a sort: move each UInt32 value to the row named beside it. `at` names every row once."""

    def scatter(columns: Sequence[pl.Series]) -> pl.Series:
        return columns[0].clone().scatter(columns[1], columns[0])

    return pl.map_batches([values, at], scatter, return_dtype=pl.UInt32)
