"""The arithmetic of the finer shapes. Boxes do without NumPy, so each module is loaded on its first use."""

# mypy: implicit-reexport
# ruff: noqa: F401

from importlib import import_module
from importlib.util import find_spec
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from . import arrays, cuboids, gaussians, masks, moving, outlines, pairing, poses, quadrilaterals, rle
else:

    def __getattr__(name: str) -> object:
        if find_spec(f"{__name__}.{name}") is None:
            raise AttributeError(name)
        return import_module(f"{__name__}.{name}")
