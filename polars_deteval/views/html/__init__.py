"""Renders blocks as HTML that works offline: a report, one drawing, or a notebook's display."""

from __future__ import annotations

import base64
import hashlib
import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePath
from typing import TYPE_CHECKING, Any, NamedTuple

import polars as pl

from polars_deteval.analysis.question import USUAL_CI, By, Question
from polars_deteval.messages import message_of
from polars_deteval.support.files.outputs import atomic_write
from polars_deteval.support.files.paths import messages_to_store
from polars_deteval.support.files.targets import Kind, check_target
from polars_deteval.version import __version__
from polars_deteval.views.blocks import Card, Fact, Row, Table
from polars_deteval.views.text import abridged, counted, interval, sentence, shown, slice_value, too_few
from polars_deteval.views.view import View

if TYPE_CHECKING:
    import jinja2

_MAX_ROWS = 2000
_TEMPLATES = Path(__file__).with_name("templates")
_FIGURE_OPENING = '<!doctype html>\n<meta charset="utf-8">\n<link rel="icon" href="data:,">\n'


def _starts_with(path: Path, opening: str) -> bool:
    with path.open("rb") as file:
        return file.read(len(opening)) == opening.encode()


def _is_report(path: Path) -> bool:
    return _starts_with(path, "<!doctype html>") and b"<footer>Made by polars_deteval " in path.read_bytes()


REPORT = Kind("a report", "report.html", _is_report)
FIGURE = Kind("a figure", "image.html", lambda path: _starts_with(path, _FIGURE_OPENING))


class _Cell(NamedTuple):
    text: str
    order: float | None = None
    """What it sorts by, in a column of numbers."""
    style: str = ""
    """`bar` for a fraction that is drawn too, and `aside` for an interval."""
    href: str | None = None


def _laid_out(table: Table) -> dict[str, Any]:
    """Its `heads`, each with whether it holds numbers; its `rows` of cells; and its `notes`."""
    frame, own = table.rows, set(table.rows.columns) - set(table.verbatim)
    bounded = {name for name in own if {f"{name}_low", f"{name}_high"} <= own}
    ends = {f"{name}_{end}" for name in bounded for end in ("low", "high")}
    columns = {name: dtype.is_numeric() for name, dtype in frame.schema.items() if name not in ends}
    heads, thin = [], too_few(table.headings.get("images", "images"), table.cluster)
    for name, numeric in columns.items():
        heads.append((table.headings.get(name, name), numeric))
        if name in bounded:
            heads.append((f"{100 * table.ci:g} % interval", True))

    # Ranges, such as `< 0.3` and `[0.3, 0.6)`, come in order, and their text would sort otherwise.
    texts = (frame[name] for name in table.verbatim if frame.schema.get(name) == pl.String)
    ranges = {
        one.name: one.unique(maintain_order=True) for one in texts if one.str.contains("^(<|>=) ").any()
    }

    def cells(row: Row) -> list[_Cell]:
        made = []
        for name, numeric in columns.items():
            value = row[name]
            order = float(value) if numeric and value is not None else None
            if name in ranges and value is not None:
                order = ranges[name].index_of(value)
            text = slice_value(value) if name in table.verbatim else shown(value)
            style = "bar" if name == table.bar and order is not None else ""
            made.append(_Cell(text, order, style, table.link(row, name) if table.link else None))
            if name in bounded:
                text = "–" if value is None else interval(row, name) or thin
                made.append(_Cell(text, row[f"{name}_low"], "aside"))
        return made

    notes, listed = list(table.notes), frame[: table.limit].head(_MAX_ROWS)
    if listed.height < frame.height:
        notes.append(f"the table has the first {listed.height:,} of {frame.height:,} rows")
    return {"heads": heads, "rows": list(map(cells, listed.to_dicts())), "notes": notes}


def _with_causes(findings: pl.DataFrame) -> list[Row]:
    """A run of an earlier release may have absolute paths in its findings."""
    causes = pl.Series("message", [message_of(row).cause for row in findings.to_dicts()], pl.String)
    return list(findings.with_columns(map(messages_to_store, [causes, findings["examples"]])).to_dicts())


@cache
def environment() -> jinja2.Environment:
    """Its templates escape every text. `asset` gives our own CSS or JavaScript as it is."""
    import jinja2
    from markupsafe import Markup

    def asset(*names: str) -> Markup:
        return Markup("".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in names))

    templates = jinja2.Environment(
        loader=jinja2.FileSystemLoader(_TEMPLATES),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters.update(shown=shown, abridged=abridged, counted=counted, sentence=sentence)
    templates.filters.update(laid_out=_laid_out, with_causes=_with_causes)
    templates.globals.update(asset=asset)
    return templates


def render(template: str, **context: Any) -> str:
    return environment().get_template(template).render(context)


def script_hash(*names: str) -> str:
    """What a content security policy calls the one script that may run."""
    code = "".join((_TEMPLATES / name).read_text(encoding="utf-8") for name in names)
    return f"sha256-{base64.b64encode(hashlib.sha256(code.encode()).digest()).decode()}"


def _write(path: str | os.PathLike[str], html: str) -> None:
    with atomic_write(path) as file:
        file.write(html.encode(errors="replace"))


def write_report(
    view: View, path: str | os.PathLike[str], question: Question, by: Sequence[By] = (), *, force: bool
) -> None:
    """Write the view's page, whole or not at all."""
    check_target(path, REPORT, view.files_read(), force=force)
    page = view.page(question, by)
    for section in page.sections:
        for place, block in enumerate(section.blocks):
            if isinstance(block, Table):
                headings = {**view.headings, **block.headings}
                section.blocks[place] = replace(block, headings=headings, ci=question.get("ci") or USUAL_CI)
    # The name alone: a page that is passed around shouldn't show its author's folders.
    inputs = [
        (one.role, PurePath(one.name).name or one.name)
        for one in view.run.inputs
        if one.files or getattr(one, "records", ())
    ]
    context = {"inputs": inputs, "script_hash": script_hash("report.js"), "version": __version__}
    _write(path, render("report.html", **page._asdict(), **context))


def notebook_html(view: View) -> str:
    """The metrics, the weakest classes and the findings, with no script and nothing to resample."""
    return render(
        "notebook.html",
        scope=view.scope,
        counts=view.counts(view.run.summary().table),
        facts=[Fact(name, value, view.meanings.get(name, "")) for name, value in view.run.metrics.items()],
        weakest=view.weakest(),
        findings=view.frame("findings").to_dicts(),
    )


@dataclass(frozen=True, repr=False)
class Figure:
    """One image of a run, from `show`. A notebook displays it."""

    _card: Card
    _files_read: Sequence[Path] = ()

    def _repr_html_(self) -> str:
        return render("figure.html", card=self._card)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write it as an HTML file that works offline. Only `force` replaces a file that isn't a figure."""
        check_target(path, FIGURE, self._files_read, force=force)
        _write(path, _FIGURE_OPENING + self._repr_html_())

    def __repr__(self) -> str:
        return f"<Figure {'; '.join([self._card.title, *self._card.lines])}>"


def figure(view: View, image: Any) -> Figure:
    return Figure(view.whole_image(image), list(view.files_read()))
