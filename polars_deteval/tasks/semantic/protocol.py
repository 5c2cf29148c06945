"""The settings that decide what a segmentation metric means."""

from __future__ import annotations

import json
from dataclasses import dataclass
from numbers import Integral

from polars_deteval.errors import InputError


@dataclass(frozen=True, kw_only=True)
class SegmentationProtocol:
    """Frozen settings of a segmentation run.

    >>> str(SegmentationProtocol(exclude=("background",)))
    'segmentation (ignore_label=255, exclude=["background"])'
    """

    name: str = "segmentation"
    ignore_label: int | None = 255
    exclude: tuple[str, ...] = ()
    """The classes that leave the means, each by name or value."""
    remap: tuple[tuple[int, int], ...] = ()
    """Each stored truth value that is read as another, with that other."""

    def __post_init__(self) -> None:
        if self.ignore_label is not None:
            if not (isinstance(self.ignore_label, Integral) and abs(int(self.ignore_label)) < 2**63):
                raise InputError(f"the ignore label is {self.ignore_label!r}; give one integer, or none")
            object.__setattr__(self, "ignore_label", int(self.ignore_label))
        object.__setattr__(self, "exclude", tuple(sorted(set(self.exclude))))
        object.__setattr__(self, "remap", tuple(sorted((old, new) for old, new in self.remap)))

    def __str__(self) -> str:
        settings = [f"ignore_label={self.ignore_label}"]
        if self.exclude:
            settings.append(f"exclude={json.dumps(self.exclude, ensure_ascii=False)}")
        if self.remap:
            shown = dict(self.remap) if len(self.remap) <= 3 else f"{len(self.remap)} values"
            settings.append(f"remap={shown}")
        return f"{self.name} ({', '.join(settings)})"
