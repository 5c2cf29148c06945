"""A source that several runs read, and that is parsed once: their truth, or one table of all their rows."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from itertools import pairwise
from typing import Any, TypeVar

import polars as pl

from polars_deteval.formats.reading import Reading
from polars_deteval.messages import some
from polars_deteval.support.cache import Cache

T = TypeVar("T")


@dataclass(frozen=True, eq=False)
class Shared:
    """With `run_by`, it stands for the rows of the run at `place`."""

    source: Any
    run_by: tuple[str, ...] = ()
    place: int = 0
    runs: list[tuple[str, ...]] = field(default_factory=list)
    """Once it has been read: each run's values of `run_by`, as text."""
    cache: Cache = field(default_factory=Cache)

    def once(self, reading: Reading, read: Callable[[Any, Reading], T]) -> T:
        """What `read` gives for the source. Each `reading` learns what the first one did."""

        def first() -> tuple[T, Reading]:
            name = Reading.of(reading.role, self.source).name
            own = replace(reading, name=name, files=[], notes=[], hints={}, finer_shapes={}, renamed=set())
            return read(self.source, own), own

        result, own = self.cache.get(reading.geometry, first)
        reading.name, reading.format = own.name, own.format
        reading.files += own.files
        reading.notes += own.notes
        reading.hints |= own.hints
        reading.finer_shapes |= own.finer_shapes
        reading.renamed |= own.renamed
        return result

    def columns(self, rows: pl.DataFrame, reading: Reading) -> list[str]:
        """Those of `run_by`, as the table spells them."""
        if not rows.width:
            raise reading.error("has no rows, so no runs", "check the table")
        spelled = {name.casefold(): name for name in rows.columns}
        found = [name if name in rows.columns else spelled.get(name.casefold(), name) for name in self.run_by]
        for name in found:
            if name not in rows.columns:
                remedy = f"give `run_by=` one of its columns: {some(rows.columns, 20)}"
                raise reading.error(f"has no column {name!r} to tell runs apart", remedy)
            if rows[name].dtype.is_nested() or rows[name].dtype in (pl.Object, pl.Binary):
                raise reading.error(f"{name!r} holds {rows[name].dtype}", "give `run_by=` a column of names")
        return found

    def find_runs(self, keys: pl.DataFrame, reading: Reading) -> list[tuple[Any, ...]]:
        """Each run's values. Names go in the order of their first rows, and numbers and dates rise."""
        keys = keys.unique(maintain_order=True)
        if keys.is_empty():
            raise reading.error("has no rows, so no runs", "check the table")
        order = []
        for column in keys:
            text = column.cast(pl.String).str.strip_chars().fill_null("")
            if (text == "").any() or (column.dtype.is_float() and column.is_nan().any()):
                raise reading.error(
                    f"some rows have no {column.name!r}, so they belong to no run", "fill it in, or drop them"
                )
            is_ordered = column.dtype.is_numeric() or column.dtype.is_temporal()
            order.append(column if is_ordered else text.cast(pl.Enum(text.unique(maintain_order=True))))
        keys = keys.sort(order, maintain_order=True)
        self.runs[:] = keys.cast(pl.String).rows()
        return keys.rows()

    def parts(self, rows: pl.DataFrame, reading: Reading) -> list[pl.DataFrame]:
        """Each run's rows."""
        columns = self.columns(rows, reading)
        keys = pl.DataFrame([rows[name] for name in columns])
        starts = keys.select(pl.any_horizontal(pl.all().ne_missing(pl.all().shift())) | (pl.row_index() == 0))
        firsts = starts.to_series().arg_true()
        values = self.find_runs(keys[firsts], reading)
        if len(firsts) == len(values):  # Each run's rows are together, as is usual, so none need be copied.
            spans = dict(zip(keys[firsts].rows(), pairwise([*firsts, rows.height]), strict=True))
            return [rows.drop(columns)[slice(*spans[own])] for own in values]
        parts = dict(by_run(rows, columns, values))
        return [parts[place] for place in range(len(values))]


def by_run(
    rows: pl.DataFrame, columns: list[str], values: list[tuple[Any, ...]]
) -> Iterator[tuple[int, pl.DataFrame]]:
    """The place of each run that has some of these rows, and its rows without those columns."""
    places = {own: place for place, own in enumerate(values)}
    for own, part in rows.partition_by(columns, as_dict=True, include_key=False).items():
        yield places[own], part


def unshared(source: Any) -> Any:
    return source.source if isinstance(source, Shared) else source
