"""A user's own frames, as `match` and `nms` take them: with corners, with several runs, or with faults."""

import re
from collections.abc import Sequence

import polars as pl

from polars_deteval.columns import RUN_NAMES, meaning, simplify
from polars_deteval.columns.cells import FLAGS
from polars_deteval.errors import InputError
from polars_deteval.support.expressions import require_columns
from polars_deteval.tables import BOX

_CORNERS = ("xmin", "ymin", "xmax", "ymax")


def box_of(frame: pl.LazyFrame) -> dict[str, pl.Expr]:
    """`x`, `y`, `w` and `h` from a frame's corners, if it lacks one of those. `sql/guard/` has the twin."""
    names = frame.collect_schema().names()
    corners = [[name for name in names if meaning(name) == corner] for corner in _CORNERS]
    has_third = "x3" in map(simplify, names)
    if set(BOX) <= set(names) or has_third or any(len(found) != 1 for found in corners):
        return {}
    left, top, right, bottom = (pl.col(name).cast(pl.Float64) for [name] in corners)
    return {"x": left, "y": top, "w": right - left, "h": bottom - top}


def flags_of(frame: pl.LazyFrame) -> dict[str, pl.Expr]:
    """`iscrowd` and `ignore`, under any of the names that the readers know, such as VOC's `difficult`."""
    names = frame.collect_schema().names()

    def flag(name: str) -> pl.Expr:
        words = pl.col(name).cast(pl.String).str.strip_chars().str.to_lowercase().fill_null("")
        return words.replace_strict({**FLAGS, "": False}, default=None, return_dtype=pl.Int8)

    def any_of(*flags: str) -> pl.Expr:
        """Null where one holds something else, such as NaN."""
        found = (flag(name) for name in names if meaning(name) in flags)
        return pl.sum_horizontal(0, *found, ignore_nulls=False) > 0

    return {"iscrowd": any_of("iscrowd"), "ignore": any_of("ignore", "difficult")}


def run_name(detections: pl.LazyFrame, run_by: str | Sequence[str]) -> pl.Expr:
    """The column `run`: each row's values of `run_by`, as text."""
    names = [run_by] if isinstance(run_by, str) else list(run_by)
    if not names:
        raise InputError("run_by is empty", "give the name of a column, as in `run_by='model'`")
    require_columns(detections, "detections", *names)
    return pl.concat_str(names, separator="/").alias("run")


def fault(rows: pl.LazyFrame, is_broken: pl.Expr, cause: str, remedy: str) -> pl.LazyFrame:
    """A row of `cause` and `remedy` if any of `is_broken` is true, and otherwise none."""
    return rows.select(broken=is_broken.any(), cause=pl.lit(cause), remedy=pl.lit(remedy)).filter("broken")


def raise_first(faults: pl.DataFrame) -> None:
    if faults.height:
        raise InputError(faults["cause"][0], faults["remedy"][0])


def run_faults(
    detections: pl.LazyFrame, run_by: str | Sequence[str] | None
) -> list[tuple[pl.Expr, str, str]]:
    """Tests for a detection with no run and an image with several, each with its cause and remedy."""
    faults, image = [], [pl.col("image_id")]
    if run_by is not None:
        image.append(run_name(detections, run_by))
        faults.append((image[-1].is_null(), "run_by is null for some detections", "give each its run"))
    chosen = [run_by] if isinstance(run_by, str) else list(run_by or ())
    for name in detections.collect_schema():
        if re.fullmatch(RUN_NAMES, name.lower()) and name not in chosen:
            value = [*chosen, name] if chosen else name
            faults.append(
                (
                    pl.col(name).n_unique().over(image) > 1,
                    f"an image has detections with several values of the column {name!r}",
                    f"take each by itself with `run_by={value!r}`; if they are one ensemble, drop the column",
                )
            )
    return faults
