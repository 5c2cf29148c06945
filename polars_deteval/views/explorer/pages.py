"""What each page shows of a selection. The templates lay it out."""

import json
from collections.abc import Mapping
from dataclasses import replace
from math import ceil
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.metrics.counts import RATES
from polars_deteval.tables import KEYS
from polars_deteval.views.blocks import Block, Card, Fact, Gallery, Table
from polars_deteval.views.explorer import overview
from polars_deteval.views.explorer.address import SLICE, as_text
from polars_deteval.views.explorer.parts import class_columns
from polars_deteval.views.explorer.selection import Selection
from polars_deteval.views.text import sentence, shown
from polars_deteval.views.view import OUTCOMES

Context = dict[str, Any]


class Field(NamedTuple):
    """A choice in the form."""

    name: str
    heading: str
    options: Mapping[str, str]
    """Each value as the address has it, with its words."""


def _in_words(name: str, text: str) -> str:
    return OUTCOMES.get(text, text) if name == "outcome" else text


def form(selection: Selection) -> Context:
    """The fields of the filter, and a way to undo each filter that is set."""
    cases, address = selection.all_cases, selection.address

    def field(name: str, heading: str, values: pl.Series) -> Field:
        texts = [*map(as_text, values), *filter(None, [address.get(name)])]
        return Field(name, heading, {text: _in_words(name, text) for text in texts})

    def values(name: str) -> pl.Series:
        columns = class_columns(cases, selection.view) if name == "label" else [name]
        return pl.concat(cases[column].unique() for column in columns).drop_nulls().unique().sort()

    present = {name: heading for name, heading in selection.listing.facets.items() if name in cases.columns}
    facets = [field(name, heading, values(name)) for name, heading in present.items()]
    slices = [field(f"{SLICE}{name}", name, own) for name, own in selection.slice_values.items()]
    has_setting = selection.tab.is_scored and selection.view.has_scores
    typed = {"where": "where"} | (
        {"threshold": "threshold", "min_score": "score from"} if has_setting else {}
    )
    headings = {**selection.filters, **typed, **{f"{SLICE}{name}": name for name in address.slices}}
    chosen = {name: text for name, text in address.parameters.items() if name in headings}
    return {
        "facets": facets,
        "slices": slices,
        "has_setting": has_setting,
        "hidden": address.without(*(one.name for one in facets + slices), *typed, "page", "case").parameters,
        "chosen": {name: f"{headings[name]} {_in_words(name, text)}" for name, text in chosen.items()},
    }


def _metrics(selection: Selection) -> Context:
    if not selection.tab.is_scored:
        return {"metrics": [], "note": ""}
    names = list(selection.tab.views)
    values = [selection.metrics(view) for view in selection.tab.views.values()]

    def tile(name: str) -> Fact:
        first, last = values[0][name], values[-1].get(name)
        if len(names) == 1:
            return Fact(name, first)
        digits = 0 if isinstance(first, int) else 3
        change = "" if first is None or last is None else f" ({last - first:+z,.{digits}f})"
        return Fact(name, first, names[0], f"{names[1]}: {shown(last)}{change}")

    note = "The metrics follow the filter."
    if selection.view.min_score is not None:
        note += f" The cut-off decides only {', '.join(RATES)}; the others cover every detection."
    if unscored := selection.unscored_filters:
        note += f" They ignore what only picks cases: {', '.join(unscored)}."
    return {"metrics": list(map(tile, values[0])), "note": note}


def _cards(selection: Selection, start: int, count: int, **options: Any) -> list[Card]:
    """Each with the address of its case, and with the reason among its lines if it can't be drawn."""
    cards, drawn = [], selection.tab.cards(selection.cases.slice(start, count), **options)
    for number, card in enumerate(drawn, start + 1):
        lines = [*card.lines[:-1], *([sentence(card.problem)] if card.problem else []), card.lines[-1]]
        cards.append(replace(card, lines=lines, href=selection.address.link("case", case=number)))
    return cards


def _tiles(selection: Selection, start: int, count: int) -> Block:
    """Some of the cases as pictures or, if none can be drawn, as rows."""
    cards = _cards(selection, start, count) if selection.cases.height else []
    if not cards or any(card.drawings for card in cards):
        return Gallery(cards)
    rows = [(card.title, "; ".join(card.lines[:-1]), card.lines[-1], card.href) for card in cards]
    listed = pl.DataFrame(rows, ["case", "details", "image", "href"], orient="row")
    hrefs = iter(listed["href"])
    return Table(listed.drop("href"), link=lambda _, column: next(hrefs) if column == "case" else None)


def overview_page(selection: Selection, tab_name: str) -> Context:
    preview = _tiles(selection, 0, selection.view.tiles_per_page // 6 * 2)
    sections, by = overview.sections(selection, tab_name), overview.slice_column(selection)
    return _metrics(selection) | {"tiles": preview, "sections": sections, "by": by}


def gallery_page(selection: Selection) -> Context:
    size = selection.view.tiles_per_page
    pages = max(ceil(selection.cases.height / size), 1)
    page = selection.address.position("page", pages)
    tiles = _tiles(selection, (page - 1) * size, size)
    return _metrics(selection) | {"tiles": tiles, "page": page, "pages": pages}


def _facts(title: str, row: Mapping[str, Any]) -> Table:
    def text(value: Any) -> str:
        if isinstance(value, list | dict):
            return json.dumps(value, default=str, ensure_ascii=False)
        return f"{value:.6g}" if isinstance(value, float) else as_text(value)

    facts = [(name, text(value)) for name, value in row.items() if value is not None]
    return Table(pl.DataFrame(facts, {"column": pl.String, "value": pl.String}, orient="row"), title=title)


def case_page(selection: Selection) -> Context:
    """One case in its whole picture, with all that is known of it."""
    view, address = selection.view, selection.address
    number = address.position("case", selection.cases.height)
    case = selection.cases.row(number - 1, named=True)
    picture = address.only().link("picture", image=case["image_id"])
    [card] = _cards(selection, number - 1, 1, whole=True, href=picture)
    facts = [_facts("This case", case)]
    headings = {"images": "Its image", "annotations": "Its object", "detections": "Its detection"}
    for name, heading in headings.items():
        if name in view.run.given and case.get(KEYS[name]) is not None:
            own = view.frame(name).filter(pl.col(KEYS[name]) == case[KEYS[name]])
            facts += [_facts(heading, row) for row in own.head(1).to_dicts()]
    gallery = address.link("gallery", page=ceil(number / view.tiles_per_page))
    return {"card": card, "facts": facts, "number": number, "gallery": gallery}


def as_csv(selection: Selection) -> pl.DataFrame:
    """The cases, with their images' file names."""
    cases, images = selection.cases, selection.view.frame("images")
    if "file_name" in cases.columns or "file_name" not in images.columns:
        return cases
    names = images.select("image_id", "file_name").unique("image_id")
    return cases.join(names, on="image_id", how="left", maintain_order="left")
