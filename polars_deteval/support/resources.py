"""Finds the `sql/` and `expectations/` folders."""

from pathlib import Path
from typing import Literal

_PACKAGE = Path(__file__).parents[1]


def shipped(folder: Literal["sql", "expectations"]) -> Path:
    """The folder inside an installed wheel, or beside the package in a checkout."""
    installed = _PACKAGE / "_shipped" / folder
    return installed if installed.is_dir() else _PACKAGE.parent / folder
