"""The lists of cases that the explorer offers, given one run or two."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.views.blocks import Card, Row
from polars_deteval.views.text import shown
from polars_deteval.views.view import CaseList, View

_OF_SECOND = "_b"
"""Ends the name of a column of differences that is the second run's own."""


class Tab(NamedTuple):
    """A list of cases, with the runs that it is about."""

    listing: CaseList
    views: Mapping[str, View]
    """By their runs' names. The ids of the cases are those of the first."""
    is_scored: bool
    """Whether it has metrics, and its cases depend on the setting."""

    def cards(self, cases: pl.DataFrame, **options: Any) -> list[Card]:
        """Each case in each run, side by side."""
        first, *others = self.views.values()
        cards = first.cards(cases, self.listing.describe, **options)
        if not others:
            return cards
        own = {name.removesuffix(_OF_SECOND): name for name in cases.columns if name.endswith(_OF_SECOND)}
        return list(map(self._together, cards, others[0].draw(cases.with_columns(**own), **options)))

    def _together(self, first: Card, second: Card) -> Card:
        drawings = [
            replace(drawing, caption=": ".join(filter(None, [name, drawing.caption])))
            for name, card in zip(self.views, (first, second), strict=True)
            for drawing in card.drawings
        ]
        legend = list(dict.fromkeys([*first.legend, *second.legend]))
        return replace(first, drawings=drawings, legend=legend, problem=first.problem or second.problem)


def _differences(views: Mapping[str, View]) -> pl.DataFrame:
    (a, b), ((first, keys), (second, _)) = views, (view.found() for view in views.values())
    amount = "found" if "found" in first.columns else "wrong"
    how: Any = "inner" if amount == "found" else "full"
    rows = first.join(
        second, keys, how, suffix=_OF_SECOND, nulls_equal=True, coalesce=True, maintain_order="left_right"
    )
    own, other = pl.col(amount), pl.col(f"{amount}{_OF_SECOND}")
    rows = rows.with_columns(own.fill_null(0), other.fill_null(0))
    gain = other - own if amount == "found" else own - other
    order = pl.coalesce("score", f"score{_OF_SECOND}") if "score" in rows.columns else gain.abs()
    rows = rows.filter(gain != 0).sort(order, descending=True, maintain_order=True)
    rows = rows.drop(pl.selectors.starts_with("_"))
    return rows.with_columns(found_by=pl.when(gain > 0).then(pl.lit(b)).otherwise(pl.lit(a)))


def _describe_difference(a: str, b: str, case: Row) -> list[str]:
    if "wrong" in case:
        counts = f"{shown(case['wrong'])} wrong pixels in {a}, {shown(case[f'wrong{_OF_SECOND}'])} in {b}"
        return [f"{shown(case['label'])}: better in {case['found_by']}", counts]
    scores = [case[name] for name in ("score", f"score{_OF_SECOND}") if case.get(name) is not None]
    title = f"{shown(case['label'])}: only {case['found_by']} found it"
    return [title, *(f"score {shown(score)}" for score in scores)]


def _own(name: str, view: View) -> Tab:
    listing = CaseList(name, lambda: view.cases, view.facets, view.describe)
    return Tab(listing, {name: view}, view.run.task.has_metrics)


def tabs_of(views: Mapping[str, View]) -> dict[str, Tab]:
    """By the name that an address gives them. The first is the one that opens."""
    (a, first), *others = views.items()
    reviews = {name: Tab(listing, {a: first}, False) for name, listing in first.reviews().items()}
    if not others:
        return {"run": _own(a, first), **reviews}
    b, second = others[0]
    differences = CaseList(
        "Differences",
        partial(_differences, views),
        {"label": "Class", "found_by": "Found by"},
        partial(_describe_difference, a, b),
        f"What one run found and the other lost. {a} is drawn first, then {b}.",
    )
    own = {"run": _own(a, first), "second": _own(b, second)}
    return {"differences": Tab(differences, views, True), **own, **reviews}
