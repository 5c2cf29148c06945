"""Puts a run's sections into one page."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import count
from pathlib import PurePath
from typing import Any, NamedTuple

import polars as pl
import vl_convert
from markupsafe import Markup

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.slices.dimensions import By, Catalogue
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.analysis.uncertainty.summary import summarize
from polars_deteval.report import check_target
from polars_deteval.report.blocks import TEMPLATES, Section, counted, environment, interval
from polars_deteval.report.charts import Chart
from polars_deteval.report.pictures import Pictures
from polars_deteval.report.results import Result
from polars_deteval.report.slices import slices_section
from polars_deteval.support.outputs import atomic_write
from polars_deteval.tables import Input
from polars_deteval.version import __version__

_RESAMPLED_ROWS = 50_000_000


class Layout(NamedTuple):
    """What a task supplies for its page."""

    title: str
    rules: str
    """The protocol in words."""
    meanings: Mapping[str, str]
    """A few words for each metric."""
    sections: Callable[[Scorer, Section, Bootstrap | None, Pictures | None], list[Section]]
    """Gives them in the page's order, with the section on slices in its place."""
    rows: int
    """How many rows a resample weighs."""
    object_noun: str
    image_noun: str = "image"
    counts: Sequence[str] = ()
    """What the run holds besides images, objects and classes."""


def _svg(chart: Chart, number: int) -> Markup:
    """The chart, drawn here so that the page needs no library. Vega escapes the text in it."""
    svg = vl_convert.vegalite_to_svg(chart.to_dict(validate=False), allowed_base_urls=[])
    # Ids are shared by the whole page, and Vega's depend on what it has drawn before: number them afresh.
    ids: dict[str, int] = {}

    def renumbered(found: re.Match[str]) -> str:
        return f"{found[1]}chart{number}-{ids.setdefault(found[2], len(ids))}"

    return Markup(re.sub(r'(<[^<>]*?(?: id="|="url\(#))((?:gradient_|clip)\d+)', renumbered, svg))


def _overview(result: Result, layout: Layout, whole: pl.DataFrame) -> dict[str, Any]:
    """What the top of a report and a notebook's display both show, given the summary of the whole run."""
    row = whole.row(0, named=True)
    nouns = {"images": layout.image_noun, "annotations": layout.object_noun, "classes": "class"}
    return {
        "layout": layout,
        "protocol": str(result.protocol),
        "counts": [*(counted(row[name], noun) for name, noun in nouns.items()), *layout.counts],
        "metrics": [
            (name, row[name], interval(row, name), layout.meanings.get(name, "")) for name in result.metrics
        ],
        "findings": result.findings.collect().to_dicts(),
    }


def notebook_html(result: Result, layout: Layout, weakest: Sequence[tuple[Any, ...]]) -> str:
    """The metrics, the weakest classes and the findings, with no script and nothing to resample."""
    template = environment().get_template("notebook.html")
    return template.render(**_overview(result, layout, result.summary()), weakest=weakest)


def write_report(
    result: Result,
    layout: Layout,
    path: str | os.PathLike[str],
    *,
    inputs: Sequence[Input],
    scorer: Scorer,
    by: Sequence[By],
    ci: float | None,
    cluster: str | None,
    image_dir: str | os.PathLike[str] | None,
) -> None:
    """Write the page, whole or not at all."""
    target = check_target(path)
    # A large run takes fewer resamples: an interval needs only their mean and spread.
    affordable = _RESAMPLED_ROWS // max(layout.rows, 1) // 100 * 100
    bootstrap = Bootstrap.asked(ci, cluster, min(max(affordable, 100), 1000), Bootstrap.seed)
    pictures = None if image_dir is None else Pictures(image_dir)
    for item in by:  # a misspelt column fails before any resampling
        Catalogue(scorer).dimensions(item)
    whole, notes = summarize(scorer, None, bootstrap, False)
    script, numbers = (TEMPLATES / "report.js").read_text(encoding="utf-8"), count()
    template = environment().get_template("report.html")
    page = template.render(
        **_overview(result, layout, whole),
        # The name alone: a page that is passed around shouldn't show its author's folders.
        inputs=[(source.role, PurePath(source.name).name or source.name) for source in inputs],
        bootstrap=bootstrap,
        notes=notes,
        sections=layout.sections(scorer, slices_section(result, scorer, by, bootstrap), bootstrap, pictures),
        svg=lambda chart: _svg(chart, next(numbers)),
        script=Markup(script),
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
        version=__version__,
    )
    with atomic_write(target) as file:
        file.write(page.encode(errors="replace"))
