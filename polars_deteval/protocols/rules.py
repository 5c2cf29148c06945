"""The form in which a benchmark's rules are written."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from math import inf
from typing import Literal, NamedTuple

from polars_deteval.tables import Tables

Interpolation = Literal["101-point", "11-point", "all-points", "raw"]


class Metric(NamedTuple):
    """One column of a summary. `{cap}` in its name stands for the cap on detections."""

    name: str
    kind: Literal["precision", "recall", "froc"]
    size: str = "all"
    iou_threshold: float | None = None
    """None for the mean over all thresholds."""
    top: int | None = None
    """Count only this many detections per image and class; None for all under the cap."""
    fp_rates: tuple[float, ...] = ()
    """For `froc`: the false positives per image at which sensitivity is read, and averaged."""


@dataclass(frozen=True, kw_only=True)
class Rules:
    """One benchmark's rules. A `Protocol` may vary the first four."""

    iou_thresholds: tuple[float, ...]
    """Empty where a pair is a hit or not, with no degree of overlap."""
    max_detections: int | None
    interpolation: Interpolation
    geometry: str = "box"

    reference: str
    """The evaluator whose numbers these rules give."""
    description: str
    """How detections are matched, in words. `{thresholds}` stands for a phrase that lists them."""
    metrics: tuple[Metric, ...] = (Metric("AP", "precision"),)
    """The headline metric comes first."""
    sizes: Mapping[str, tuple[float, float]] = field(default_factory=lambda: {"all": (-inf, inf)})
    """Area ranges by name, both ends included. `all` comes first."""

    matching: Literal["best-free", "best-only", "every-hit"]
    """What a detection does, in its turn.

    - `best-free`: takes the free object that it overlaps most, a counted one before an ignored one, and
      the later one on a tie.
    - `best-only`: looks only at the object that it overlaps most, the earlier one on a tie, and is a false
      positive if that is taken. A crowd absorbs what is left over.
    - `every-hit`: takes every free counted object that it hits, and is ignored if it hits only others.
    """
    reuse_ignored: bool = False
    """Whether an ignored object absorbs any number of detections, as a crowd always does."""
    inclusive_pixels: bool = False
    """Whether a box's corners are pixels that it covers, so that every width and height gets +1."""
    preset_cutoffs: tuple[float, ...] | None = None
    """The floats that the reference compares overlaps with, where those are not `iou_thresholds` as typed."""
    highest_cutoff: float = 1.0
    cap_per: Literal["image and class", "image"] = "image and class"
    cap_drops_ties: bool = False
    """Whether detections that tie with the first one over the cap are left out with it."""

    mark: Callable[[Tables], Tables] | None = None
    """A step before matching. It may set the annotations' `ignore` (not counted) and `iscrowd` (reusable),
    and the detections' `left_out` (takes no part) and `forgiven` (no false positive if left unmatched)."""
    companions: tuple[str, ...] = ()
    """The options of `read` that name further files of this benchmark."""
    only_label: str | None = None
    """The one class of a benchmark whose files name none."""
    image_noun: str = "image"

    by_geometry: Mapping[str, Rules] = field(default_factory=dict)
    """The rules that take the place of these for another geometry."""
    geometries: tuple[str, ...] | None = None
    """The only geometries that these rules can score; None for any."""
