"""The cases that an address keeps, and the metrics that follow it.

A class, a slice, or a SQL condition on images or objects, chooses a part of the data, which is scored as
`summary` scores a slice. A filter on what happened there, such as an outcome, only narrows the cases.
"""

from contextlib import suppress
from functools import cached_property
from typing import Any

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.views.explorer import parts
from polars_deteval.views.explorer.address import Address, as_text, from_text
from polars_deteval.views.explorer.conditions import UnknownColumnError, holds, may_hold, mentions, tables_of
from polars_deteval.views.explorer.lists import Tab
from polars_deteval.views.explorer.parts import Part, class_columns, common, keys_of
from polars_deteval.views.view import View

CELL_FILTERS = {name: name for name in ("truth", "predicted", "track")}
CELL_FILTERS |= {"row": "heatmap row", "col": "heatmap column"}
"""Columns of cases that a click on a chart sets, and that the form has no field for."""
_CELL = ("truth", "predicted")


class Selection:
    def __init__(self, tab: Tab, address: Address) -> None:
        self.tab, self.listing, self.address = tab, tab.listing, address
        self.view = next(iter(tab.views.values()))
        self.slice_values = parts.slice_values(self.view.run)
        self.all_cases = self.listing.cases()
        names = {**CELL_FILTERS, **self.listing.facets}
        chosen = (name for name in names if name in self.all_cases.columns and address.get(name))
        self.filters = {name: names[name].lower() for name in chosen}
        """The columns of cases that the address sets, with their names."""

    def _condition_part(self, view: View) -> Part | None:
        """The SQL condition as a slice; None if it is about what happened."""
        condition = self.address.get("where")
        if not condition:
            return {}
        if not self.tab.is_scored:
            return None
        unit = view.run.metric.unit
        # Under these names, cases say what happened, whatever else a table may call so.
        hidden = set(self.all_cases.columns) - {unit.key, "label", "annotation_id"}
        for table in (unit.table, "categories"):
            with suppress(UnknownColumnError):
                return {table: holds(condition, view.frame(table), view, hidden)}
        if not view.has_scores:
            return None
        alone = view.frame("detections").with_columns(
            annotation_id=pl.lit(None, pl.Int64), outcome=pl.lit("fp")
        )
        with suppress(UnknownColumnError):
            objects = holds(condition, view.frame("annotations"), view, hidden)
            return {"annotations": objects, "detections": may_hold(condition, alone, view, hidden, objects)}
        return None

    @cached_property
    def _own_condition_part(self) -> Part | None:
        return self._condition_part(self.view)

    def _chosen(self, view: View, by_condition: Part) -> Part:
        part = by_condition
        for by, text in self.address.slices.items():
            dimension = parts.dimension_by(view.run, by)
            texts = list(map(as_text, dimension.values))
            if text not in texts:
                raise InputError(f"{by} has no slice {text!r}", "clear that filter")
            part = common(part, parts.slice_part(view, dimension, texts.index(text)))
        if "label" in self.filters and self.tab.is_scored:
            labels = view.frame("categories")["label"]
            part = common(part, {"categories": labels.eq_missing(from_text(self.address.get("label")))})
        return part

    @cached_property
    def part(self) -> Part:
        """The data that the address chooses."""
        return self._chosen(self.view, self._own_condition_part or {})

    def _part_of(self, view: View) -> Part:
        """The same part in either run of two. The second need not have the metadata of images and classes."""
        if view is self.view:
            return self.part
        if "annotations" not in self.part:
            return {
                table: keys_of(view, table).is_in(keys_of(self.view, table).filter(mask).implode())
                for table, mask in self.part.items()
            }
        by_condition = {} if self._own_condition_part is None else self._condition_part(view)
        if by_condition is None:
            raise InputError(
                "the second run lacks a column of this condition", "evaluate both with the same metadata"
            )
        return self._chosen(view, by_condition)

    def _is_chosen(self, name: str) -> pl.Expr:
        columns = class_columns(self.all_cases, self.view) if name == "label" else [name]
        return pl.any_horizontal(
            pl.col(columns).cast(pl.String).eq_missing(from_text(self.address.get(name)))
        )

    def _meeting_condition(self, cases: pl.DataFrame) -> pl.DataFrame:
        try:
            return cases.filter(may_hold(self.address.get("where"), cases, self.view))
        except UnknownColumnError as error:
            cause = error.cause.partition(" Candidate bindings")[0].rstrip("!").replace("Binder Error: ", "")
            raise InputError(cause, f"the columns are {', '.join(self.columns)}") from error

    @cached_property
    def picked(self) -> pl.DataFrame:
        """The cases, before each confusion counts once. Some are picked `_by_cell` of the matrix."""
        cases = self.all_cases.filter(map(self._is_chosen, self.filters)) if self.filters else self.all_cases
        cases = parts.within(cases, self.view, self._chosen(self.view, {}))
        if condition := self.address.get("where"):
            cases = self._meeting_condition(cases)
        by_cell: pl.Series | bool = any(side in self.filters for side in _CELL)
        if not by_cell and "truth" in cases.columns and any(mentions(condition, side) for side in _CELL):
            by_cell = ~holds(condition, cases.with_columns(pl.when(False).then(pl.col(_CELL))), self.view)
        return cases.with_columns(_by_cell=by_cell)

    def cases_within(self, part: Part) -> pl.DataFrame:
        """The cases that the address would keep, if it chose this part too."""
        cases = parts.within(self.picked, self.view, part)
        if "truth" in cases.columns:
            objects = common(self.part, part).get("annotations")
            ids = None if objects is None else keys_of(self.view, "annotations").filter(objects)
            counted = self.view.counted_once(cases, ids)
            cases = counted.filter(~pl.col("_by_cell") | counted["truth"].eq_missing(cases["truth"]))
        return cases.drop("_by_cell")

    @cached_property
    def cases(self) -> pl.DataFrame:
        return self.cases_within({})

    @property
    def columns(self) -> list[str]:
        """Those that a SQL condition can use."""
        tables = map(self.view.frame, tables_of(self.all_cases, self.view))
        return list(dict.fromkeys(name for rows in (self.all_cases, *tables) for name in rows.columns))

    @property
    def unscored_filters(self) -> list[str]:
        """The filters that narrow the cases but not the metrics, in words."""
        names = [words for name, words in self.filters.items() if name != "label"]
        return names if self._own_condition_part is not None else [*names, "this SQL condition"]

    def metrics(self, view: View) -> dict[str, Any]:
        part = self._part_of(view)
        if not part and view.threshold is None and view.min_score is None:
            return dict(view.run.metrics)
        rows = parts.scores(view.metric, part)
        return {name: rows[name][0] if rows.height else None for name in view.metric.names}
