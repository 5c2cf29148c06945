"""Numbers, names and messages as a person reads them."""

from collections.abc import Mapping
from decimal import ROUND_FLOOR, Context
from typing import Any

import polars as pl

from polars_deteval.support.files.paths import without_folders

_MAX_TEXT = 300
_CONTROL_CHARACTERS = {code: f"\\x{code:02x}" for code in (*range(32), *range(127, 160))}


def plain(text: str) -> str:
    """The text with its control characters spelled out."""
    return text.translate(_CONTROL_CHARACTERS)


def cell(value: Any, *, verbatim: bool = False, separator: str = "") -> str:
    """A value in plain text: a dash for null, and three decimals for a fraction unless it is `verbatim`."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return str(value).lower()
    if verbatim or not isinstance(value, int | float):
        return plain(str(value))
    return f"{value:{separator}}" if isinstance(value, int) else f"{value:z{separator}.3f}"


def shown(value: Any) -> str:
    """A value on a page: its digits grouped, with no absolute path, and no more text than fits."""
    if isinstance(value, int | float):
        return cell(value, separator=",")
    text = "–" if value is None else without_folders(str(value))
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"


def truncated(value: float) -> str:
    """An overlap or a score to two decimals. Rounding up could show 0.697 as reaching a threshold of 0.7."""
    return f"{round(value * 100, 4) // 1 / 100:.2f}"


def slice_value(value: Any) -> str:
    """What names a slice on a page. It isn't rounded, which could make two look alike."""
    return "(none)" if value is None else shown(value if isinstance(value, bool) else str(value))


def interval(row: Mapping[str, Any], name: str) -> str:
    """The row's interval for a metric, or nothing."""
    low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
    return "" if low is None or high is None else f"{cell(low)} to {cell(high)}"


def too_few(units: str, cluster: str | None) -> str:
    """What stands in the place of an interval that can't be given. `cluster` is the column that is drawn."""
    return f"too few {units}" if cluster is None else f"too few values of {cluster}"


def abridged(count: int) -> str:
    """A count in four characters or so: `950`, `1.2k`, `34M`."""
    for size, letter in ((10**12, "T"), (10**9, "G"), (10**6, "M"), (1000, "k")):
        if count >= size:
            return f"{count / size:.{1 if count < 10 * size else 0}f}{letter}"
    return str(count)


def short_cut_off(score: float, scores: pl.Series) -> float:
    """A number with few digits that keeps the same `scores` as this one does."""
    below = scores.filter(scores < score).max()
    shorter = (float(Context(digits, ROUND_FLOOR).create_decimal(repr(score))) for digits in range(3, 18))
    return next((value for value in shorter if not isinstance(below, float) or value > below), score)


def image_name(image: Mapping[str, Any]) -> str:
    """What a row of `images` is called."""
    return str(image.get("file_name") or image["image_id"])


def plural(noun: str) -> str:
    return f"{noun}es" if noun.endswith(("s", "x", "ch")) else f"{noun}s"


def counted(count: int, noun: str) -> str:
    """`1 class`, `2 classes`."""
    return f"{count:,} {noun if count == 1 else plural(noun)}"


def sentence(text: str) -> str:
    """With a capital and a full stop. Of a `Message`, only the cause: a page's reader gave no options."""
    text = getattr(text, "cause", text)
    return f"{text[:1].upper()}{text[1:].removesuffix('.')}."
