"""Puts a run's sections into one page."""

from __future__ import annotations

import base64
import hashlib
import os
import re
from collections.abc import Sequence
from itertools import count
from pathlib import PurePath
from typing import TYPE_CHECKING, Any, cast

import polars as pl
import vl_convert
from markupsafe import Markup

from polars_deteval.analysis.slices.dimensions import By, Catalogue
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.analysis.uncertainty.summary import summarize
from polars_deteval.report import detection, segmentation
from polars_deteval.report.blocks import TEMPLATES, environment
from polars_deteval.report.charts import Chart
from polars_deteval.report.overview import overview
from polars_deteval.report.pictures import Pictures
from polars_deteval.report.slices import slices_section
from polars_deteval.report.wording import protocol_in_words
from polars_deteval.version import __version__

if TYPE_CHECKING:
    from polars_deteval.tasks.base import Result

_RESAMPLED_ROWS = 50_000_000


def _svg(chart: Chart, number: int) -> Markup:
    """The chart, drawn here so that the page needs no library. Vega escapes the text in it."""
    svg = vl_convert.vegalite_to_svg(chart.to_dict(validate=False), allowed_base_urls=[])
    # Ids are shared by the whole page, and Vega's depend on what it has drawn before: number them afresh.
    ids: dict[str, int] = {}

    def renumbered(found: re.Match[str]) -> str:
        return f"{found[1]}chart{number}-{ids.setdefault(found[2], len(ids))}"

    return Markup(re.sub(r'(<[^<>]*?(?: id="|="url\(#))((?:gradient_|clip)\d+)', renumbered, svg))


def _resamples(result: Result[Any]) -> int:
    """As many as `summary` takes, but fewer for a large run: an interval needs only their mean and spread."""
    rows = result._table("pixels" if result._task == "segmentation" else "detections").select(pl.len())
    affordable: int = _RESAMPLED_ROWS // max(rows.collect().item(), 1)
    return min(max(affordable // 100 * 100, 100), Bootstrap.resamples)


def render(
    result: Result[Any],
    by: Sequence[By],
    ci: float | None,
    cluster: str | None,
    image_dir: str | os.PathLike[str] | None,
) -> str:
    """The report's HTML."""
    bootstrap = Bootstrap.asked(ci, cluster, _resamples(result), Bootstrap.seed)
    pictures = None if image_dir is None else Pictures(image_dir)
    for item in by:  # a misspelt column fails before any resampling
        Catalogue(result._scorer).dimensions(item)
    whole, notes = summarize(result._scorer, None, bootstrap, False)
    task = segmentation if result._task == "segmentation" else detection
    sections = task.sections(cast(Any, result), slices_section(result, by, bootstrap), bootstrap, pictures)
    script, numbers = (TEMPLATES / "report.js").read_text(encoding="utf-8"), count()
    return (
        environment()
        .get_template("report.html")
        .render(
            **overview(result, whole),
            words=protocol_in_words(result.protocol),
            # The name alone: a page that is passed around shouldn't show its author's folders.
            inputs=[(source.role, PurePath(source.name).name or source.name) for source in result._inputs],
            bootstrap=bootstrap,
            notes=notes,
            sections=sections,
            svg=lambda chart: _svg(chart, next(numbers)),
            script=Markup(script),
            script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
            version=__version__,
        )
    )
