"""Presentation: the HTML report, a notebook's display, and charts. No metric is computed here."""

from __future__ import annotations

import os
from pathlib import Path

from polars_deteval.errors import InputError
from polars_deteval.support.outputs import writable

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
