"""What a page is made of. The templates lay these out, and escape every text in them."""

from __future__ import annotations

from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from decimal import ROUND_FLOOR, Context
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import jinja2
import polars as pl

if TYPE_CHECKING:
    from polars_deteval.report.charts import Chart
    from polars_deteval.report.pictures import Card

TEMPLATES = Path(__file__).with_name("templates")
MAX_ROWS = 2000
_MAX_TEXT = 300


class Cell(NamedTuple):
    text: str
    order: float | None = None
    """What it sorts by, in a column of numbers."""
    aside: str | None = None
    """Its interval, which may be empty; None in a column that has none."""
    bar: bool = False


@dataclass(frozen=True)
class Table:
    heads: list[tuple[str, bool]]
    """Each column's name, and whether it holds numbers."""
    rows: list[list[Cell]]
    title: str = ""
    notes: Sequence[str] = ()


@dataclass
class Section:
    """Its `opening` tables come first, and the other blocks in the order of the fields."""

    title: str
    lead: str = ""
    charts: list[Chart] = field(default_factory=list)
    tables: list[Table] = field(default_factory=list)
    cards: list[Card] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    opening: list[Table] = field(default_factory=list)
    takeaways: list[tuple[str, str]] = field(default_factory=list)
    """A heading and a sentence, for the top of the page."""


def shown(value: Any) -> str:
    """A value as a person reads it."""
    if value is None:
        return "–"
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, int | float):
        return f"{value:,}" if isinstance(value, int) else f"{value:z,.3f}"
    text = str(value)
    return text if len(text) <= _MAX_TEXT else f"{text[:_MAX_TEXT]}…"


def short_cut_off(score: float, scores: pl.Series) -> float:
    """A number with few digits that keeps the same `scores` as this one does."""
    below = scores.filter(scores < score).max()
    shorter = (float(Context(digits, ROUND_FLOOR).create_decimal(repr(score))) for digits in range(3, 18))
    return next((value for value in shorter if not isinstance(below, float) or value > below), score)


def counted(count: int, noun: str) -> str:
    """`1 class`, `2 classes`."""
    return f"{count:,} {noun}{'' if count == 1 else 'es' if noun.endswith('s') else 's'}"


def interval(row: dict[str, Any], name: str) -> str:
    """The row's interval for a metric, or nothing."""
    low, high = row.get(f"{name}_low"), row.get(f"{name}_high")
    return "" if low is None or high is None else f"{low:.3f} to {high:.3f}"


def table(
    frame: pl.DataFrame,
    *,
    title: str = "",
    bar: str = "",
    verbatim: Collection[str] = (),
    notes: Sequence[str] = (),
) -> Table:
    """`X_low` and `X_high` go beside `X`. The `bar` column gets a bar, and `verbatim` ones aren't rounded."""
    ends = {f"{name}_{end}" for name in frame.columns for end in ("low", "high")} - set(verbatim)
    bounded = {column.name.rpartition("_")[0] for column in frame if column.name in ends and column.count()}
    heads = [(name, dtype.is_numeric()) for name, dtype in frame.schema.items() if name not in ends]

    def cell(row: dict[str, Any], name: str, numeric: bool) -> Cell:
        value = row[name]
        order = float(value) if numeric and value is not None else None
        if name in verbatim:
            return Cell(slice_value(value), order)
        return Cell(
            shown(value),
            order,
            interval(row, name) if name in bounded else None,
            name == bar and order is not None,
        )

    rows = [[cell(row, *head) for head in heads] for row in frame.head(MAX_ROWS).iter_rows(named=True)]
    if frame.height > MAX_ROWS:
        notes = [*notes, f"the table has the first {MAX_ROWS:,} of {frame.height:,} rows"]
    return Table(heads, rows, title, [f"{note[0].upper()}{note[1:]}." for note in notes])


def slice_keys(summary: pl.DataFrame) -> list[str]:
    """The columns that name a summary's rows."""
    return summary.columns[: summary.columns.index("images")]


def slice_names(summary: pl.DataFrame) -> list[str]:
    rows = summary[:, : len(slice_keys(summary))].rows()
    return [", ".join(map(slice_value, row)) for row in rows]


def slice_value(value: Any) -> str:
    return "(none)" if value is None else shown(value if isinstance(value, bool) else str(value))


@cache
def environment() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(shown=shown, counted=counted)
    return templates
