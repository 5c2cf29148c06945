"""Presentation: the HTML report, a notebook's display, and charts. No metric is computed here.

Altair and Jinja are imported only when a function is called.
"""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from polars_deteval.errors import InputError
from polars_deteval.support.outputs import atomic_write, writable

if TYPE_CHECKING:
    from polars_deteval.analysis.slices.dimensions import By
    from polars_deteval.tasks.base import Result

_OPENING = b"<!doctype html>"


def check_target(path: str | os.PathLike[str]) -> Path:
    """The file to write. Refuses one that can't be written, or that holds something other than a web page."""
    target = writable(path, "report.html")
    if target.exists() and target.suffix.lower() not in (".html", ".htm"):
        with target.open("rb") as file:
            if file.read(len(_OPENING)) not in (_OPENING, b""):
                raise InputError(
                    f"{path} is not a web page, and would be lost; give a name such as report.html"
                )
    return target


def write_report(
    result: Result[Any],
    path: str | os.PathLike[str],
    *,
    by: Sequence[By],
    ci: float | None,
    cluster: str | None,
    image_dir: str | os.PathLike[str] | None,
) -> None:
    """Write the page, whole or not at all."""
    from polars_deteval.report.page import render

    target = check_target(path)
    page = render(result, by, ci, cluster, image_dir)
    with atomic_write(target) as file:
        file.write(page.encode(errors="replace"))


def notebook_html(result: Result[Any]) -> str:
    """The metrics, the weakest classes and the findings, with no script and nothing to resample."""
    from polars_deteval.report.blocks import environment
    from polars_deteval.report.overview import overview

    metric = next(iter(result.metrics))
    weakest = result._weakest(result.summary("label"), metric, 5)
    return (
        environment()
        .get_template("notebook.html")
        .render(**overview(result, result.summary()), weakest=weakest)
    )
