"""What each page shows of a selection. The templates lay it out."""

import json
from collections.abc import Mapping
from math import ceil
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.explorer import overview
from polars_deteval.explorer.address import SLICE, as_text
from polars_deteval.explorer.runs.base import KEYS, OUTCOMES
from polars_deteval.explorer.selection import CELL_FILTERS, Selection
from polars_deteval.report.blocks import Block, Card, Gallery, Table, table
from polars_deteval.report.page import Tile
from polars_deteval.report.pictures import image_name
from polars_deteval.report.text import sentence, shown

Context = dict[str, Any]


class Field(NamedTuple):
    """A choice in the form."""

    name: str
    heading: str
    options: Mapping[str, str]
    """Each value as the address has it, with its words."""


def _field(selection: Selection, name: str, heading: str, values: Any, words: Mapping[str, str]) -> Field:
    texts = [*map(as_text, values), *filter(None, [selection.address.get(name)])]
    return Field(name, heading, {text: words.get(text, text) for text in texts})


def form(selection: Selection) -> Context:
    """The fields of the filter, and a way to undo each filter that is set."""
    cases, address, run = selection.all_cases, selection.address, selection.run
    facets = [
        _field(
            selection,
            name,
            heading,
            cases[name].drop_nulls().unique().sort(),
            OUTCOMES if name == "outcome" else {},
        )
        for name, heading in selection.view.facets.items()
        if name in cases.columns
    ]
    slices = [
        _field(selection, f"{SLICE}{name}", name, values, {}) for name, values in run.slice_values.items()
    ]
    words = {field.name: field.heading.lower() for field in facets} | {"where": "where"} | CELL_FILTERS
    words |= {f"{SLICE}{name}": name for name in address.slices}
    shown_values = {field.name: field.options.get(address.get(field.name)) for field in facets}
    has_setting = selection.view.is_scored and run.has_objects
    own = {field.name for field in (*facets, *slices)} | {"where", "page", "case"}
    if has_setting:
        own |= {"threshold", "min_score"}
    return {
        "facets": facets,
        "slices": slices,
        "has_setting": has_setting,
        "hidden": address.without(*own).parameters,
        "chosen": {
            name: f"{words[name]} {shown_values.get(name) or text}"
            for name, text in address.parameters.items()
            if name in words
        },
    }


def _metrics(selection: Selection) -> Context:
    if not selection.has_metrics:
        return {"metrics": [], "note": ""}
    runs = selection.view.runs
    values = [selection.metrics(run) for run in runs]

    def tile(name: str) -> Tile:
        first, last = values[0][name], values[-1].get(name)
        if len(runs) == 1:
            return Tile(name, first)
        change = "" if first is None or last is None else f" ({last - first:+z.3f})"
        return Tile(name, first, runs[0].name, f"{runs[1].name}: {shown(last)}{change}")

    note = "The metrics follow the filter."
    if unscored := selection.unscored_filters:
        note += f" They ignore what only picks cases: {', '.join(unscored)}."
    return {"metrics": list(map(tile, values[0])), "note": note}


def _tiles(selection: Selection, start: int, count: int) -> Block:
    """Some of the cases as pictures or, if none can be drawn, as rows."""
    view, cases = selection.view, selection.cases.slice(start, count)
    pictures = view.draw(cases, selection.setting)
    cards = []
    for number, (case, picture) in enumerate(zip(cases.to_dicts(), pictures, strict=True), start + 1):
        title, *lines = view.describe(case)
        if picture.problem:
            lines.append(picture.problem)
        name = "" if case["image_id"] is None else shown(image_name(view.run.image(case["image_id"])))
        href = selection.address.link("case", case=number)
        cards.append(Card(title, [*lines, name], picture.drawings, href, legend=picture.legend))
    if not cards or any(card.drawings for card in cards):
        return Gallery(cards)
    rows = [(card.title, "; ".join(card.lines[:-1]), card.lines[-1], card.href) for card in cards]
    listed = pl.DataFrame(rows, ["case", "details", "image", "href"], orient="row")
    hrefs = iter(listed["href"])
    return table(listed.drop("href"), link=lambda _, column: next(hrefs) if column == "case" else None)


def overview_page(selection: Selection, has_findings: bool) -> Context:
    preview = _tiles(selection, 0, selection.run.tiles_per_page // 6 * 2)
    sections = overview.sections(selection, has_findings)
    return _metrics(selection) | {
        "tiles": preview,
        "sections": sections,
        "by": overview.slice_column(selection),
    }


def gallery_page(selection: Selection) -> Context:
    size = selection.run.tiles_per_page
    pages = max(ceil(selection.cases.height / size), 1)
    page = selection.address.position("page", pages)
    return _metrics(selection) | {
        "tiles": _tiles(selection, (page - 1) * size, size),
        "page": page,
        "pages": pages,
    }


def _facts(title: str, row: Mapping[str, Any]) -> Table:
    def text(value: Any) -> str:
        if isinstance(value, list | dict):
            return json.dumps(value, default=str, ensure_ascii=False)
        return f"{value:.6g}" if isinstance(value, float) else as_text(value)

    facts = [(name, text(value)) for name, value in row.items() if value is not None]
    return table(pl.DataFrame(facts, {"column": pl.String, "value": pl.String}, orient="row"), title=title)


def case_page(selection: Selection) -> Context:
    """One case in its whole picture, with all that is known of it."""
    view, run, address = selection.view, selection.run, selection.address
    number = address.position("case", selection.cases.height)
    rows = selection.cases.slice(number - 1, 1)
    case = rows.row(0, named=True)
    [picture] = view.draw(rows, selection.setting, address.only().link("picture", image=case["image_id"]))
    title, *lines = view.describe(case)
    facts = [_facts("This case", case)]
    for name, heading in (
        ("images", "Its image"),
        ("annotations", "Its object"),
        ("detections", "Its detection"),
    ):
        if name in run.tables and case.get(KEYS[name]) is not None:
            own = run.tables[name]().filter(pl.col(KEYS[name]) == case[KEYS[name]])
            facts += [_facts(heading, row) for row in own.head(1).to_dicts()]
    if picture.problem:
        lines.append(sentence(picture.problem))
    return {
        "card": Card(
            title,
            [*lines, shown(image_name(run.image(case["image_id"])))],
            picture.drawings,
            legend=picture.legend,
        ),
        "facts": facts,
        "number": number,
        "gallery": address.link("gallery", page=ceil(number / run.tiles_per_page)),
    }


def as_csv(selection: Selection) -> pl.DataFrame:
    """The cases, with their images' file names."""
    cases, images = selection.cases, selection.run.images
    if "file_name" in cases.columns or "file_name" not in images.columns:
        return cases
    names = images.select("image_id", "file_name").unique("image_id")
    return cases.join(names, on="image_id", how="left", maintain_order="left")
