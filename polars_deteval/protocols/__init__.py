"""The settings that decide what a detection metric means."""

from __future__ import annotations

import json
from collections.abc import Iterable
from dataclasses import asdict, dataclass, fields
from numbers import Integral, Real
from typing import Any, Literal, NamedTuple, TypedDict, Unpack, get_args

from polars_deteval.errors import InputError, require_choice

Interpolation = Literal["101-point", "11-point", "all-points", "raw"]
Average = Literal["macro", "pooled"]

ANY_CLASS = "object"
"""The one label of a class-agnostic run."""

_COCO_THRESHOLDS = (0.5, 0.55, 0.6, 0.65, 0.7, 0.75, 0.8, 0.85, 0.9, 0.95)
_COCO_SIZES = {"all": (0.0, 1e10), "s": (0.0, 32.0**2), "m": (32.0**2, 96.0**2), "l": (96.0**2, 1e10)}
_PRESETS: dict[str, dict[str, Any]] = {
    "coco": {"iou_thresholds": _COCO_THRESHOLDS, "max_detections": 100, "interpolation": "101-point"},
    "voc07": {"iou_thresholds": (0.5,), "max_detections": None, "interpolation": "11-point"},
    "voc12": {"iou_thresholds": (0.5,), "max_detections": None, "interpolation": "all-points"},
    "luna16": {"iou_thresholds": (), "max_detections": 100, "interpolation": "all-points"},
}
PROTOCOL_NAMES = tuple(_PRESETS)


class ProtocolOptions(TypedDict, total=False):
    """The ways to vary a named protocol."""

    iou_thresholds: Iterable[float] | float
    max_detections: int | None
    interpolation: Interpolation
    average: Average
    class_agnostic: bool
    ignore_labels: Iterable[str] | str
    count_ignored: bool


@dataclass(frozen=True, kw_only=True)
class Protocol:
    """Frozen settings. Make one with `Protocol.named`.

    >>> str(Protocol.named("voc12", iou_thresholds=[0.3]))
    'voc12 (iou_thresholds=[0.3])'
    """

    name: str
    """Decides the matching rule, the pixel convention and the size ranges."""
    iou_thresholds: tuple[float, ...]
    max_detections: int | None
    """The cap per image and class; None for no cap."""
    interpolation: Interpolation
    average: Average = "macro"
    class_agnostic: bool = False
    ignore_labels: tuple[str, ...] = ()
    count_ignored: bool = False

    @classmethod
    def named(cls, name: str, **options: Unpack[ProtocolOptions]) -> Protocol:
        """The preset `coco`, `voc07`, `voc12` or `luna16`, with any settings varied."""
        require_choice("protocol", name, _PRESETS)
        for option in options:
            require_choice("option", option, ProtocolOptions.__annotations__)
        settings: dict[str, Any] = {**_PRESETS[name], **options}
        return cls(name=name, **settings)

    def __post_init__(self) -> None:
        require_choice("protocol", self.name, _PRESETS)
        require_choice("interpolation", self.interpolation, get_args(Interpolation))
        require_choice("average", self.average, get_args(Average))
        thresholds = _several(self.iou_thresholds)
        for threshold in thresholds:
            if not (isinstance(threshold, Real) and 0 < float(threshold) <= 1):
                raise InputError(f"IoU threshold {threshold!r} is not in (0, 1]; give a fraction such as 0.5")
        if self.name == "luna16" and thresholds:
            raise InputError("luna16 matches by distance; leave out the IoU thresholds")
        if self.name != "luna16" and not thresholds:
            raise InputError("no IoU threshold was given; give at least one, such as 0.5")
        cap = self.max_detections
        if cap is not None and not (isinstance(cap, Integral) and cap >= 1):
            raise InputError(f"max_detections is {cap!r}; give a whole number from 1, or none for no cap")
        for switch in ("class_agnostic", "count_ignored"):
            if (value := getattr(self, switch)) not in (True, False):
                raise InputError(f"{switch} is {value!r}; give True or False")
            object.__setattr__(self, switch, bool(value))
        object.__setattr__(self, "max_detections", None if cap is None else int(cap))
        object.__setattr__(self, "iou_thresholds", tuple(sorted({float(t) for t in thresholds})))
        object.__setattr__(self, "ignore_labels", tuple(sorted(map(str, set(_several(self.ignore_labels))))))

    def __str__(self) -> str:
        changes = ", ".join(
            f"{key}={json.dumps(value, ensure_ascii=False)}" for key, value in varied(self).items()
        )
        return f"{self.name} ({changes})" if changes else self.name


class Metric(NamedTuple):
    """One column of a summary."""

    name: str
    kind: Literal["precision", "recall"]
    size: str = "all"
    iou_threshold: float | None = None
    """None for the mean over all thresholds."""
    top: int | None = None
    """Count only this many detections per image and class; None for all under the cap."""


def _several(value: Any) -> list[Any]:
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def resolve(protocol: str | Protocol, **options: Unpack[ProtocolOptions]) -> Protocol:
    """A name or a `Protocol`, with options laid over it."""
    if isinstance(protocol, Protocol):
        settings: dict[str, Any] = {**asdict(protocol), **options}
        return Protocol.named(**settings)
    return Protocol.named(protocol, **options)


def varied(protocol: Protocol) -> dict[str, Any]:
    """The settings that differ from the preset of the same name."""
    preset = Protocol.named(protocol.name)
    settings = ((f.name, getattr(protocol, f.name)) for f in fields(protocol))
    return {key: value for key, value in settings if value != getattr(preset, key)}


def is_voc(protocol: Protocol) -> bool:
    """Whether corners are inclusive pixels, and a detection looks only at its best object."""
    return protocol.name in ("voc07", "voc12")


def iou_cutoffs(protocol: Protocol) -> tuple[float, ...]:
    """The floats that overlaps are compared with, one for each of `iou_thresholds`."""
    if protocol.name != "coco":
        return protocol.iou_thresholds
    if protocol.iou_thresholds == _COCO_THRESHOLDS:
        # pycocotools takes them from numpy.linspace, whose ninth value falls just short of 0.9.
        return tuple(0.8999999999999999 if t == 0.9 else t for t in _COCO_THRESHOLDS)
    return tuple(min(t, 1 - 1e-10) for t in protocol.iou_thresholds)


def size_ranges(protocol: Protocol) -> dict[str, tuple[float, float]]:
    """Area ranges by name, both ends included. `all` comes first."""
    return _COCO_SIZES if protocol.name == "coco" else {"all": (float("-inf"), float("inf"))}


def metrics_of(protocol: Protocol) -> list[Metric]:
    """The metrics of a protocol that matches boxes, in the order in which they are shown."""
    overall = Metric("AP", "precision")
    if protocol.name != "coco":
        return [overall]
    cap = protocol.max_detections
    fixed = {"AP50": 0.5, "AP75": 0.75}
    return [
        overall,
        *(
            Metric(name, "precision", iou_threshold=t)
            for name, t in fixed.items()
            if t in protocol.iou_thresholds
        ),
        *(Metric(f"AP{size}", "precision", size) for size in "sml"),
        *(Metric(f"AR{top}", "recall", top=top) for top in (1, 10) if cap is None or top < cap),
        Metric(f"AR{cap or ''}", "recall"),
        *(Metric(f"AR{size}", "recall", size) for size in "sml"),
    ]
