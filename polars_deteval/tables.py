"""The column contracts. Any further column of a table is metadata, and is carried along.

Row order is part of the contract: it is the "input order" that breaks ties.
`image_id` is Int64 or String, the same in every table, so the schemas here leave it out.
"""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import polars as pl

BOX = ("x", "y", "w", "h")
"""Left, top, width and height in Float64 pixels. Corners would change the last bit of an area."""

POINT = ("cx", "cy", "cz")
"""The columns of the geometry `point`, whose objects also have a `diameter`."""

OUTCOMES = ("tp", "fp", "fn", "ignored")

OBJECT_KEYS = {"annotations": "annotation_id", "detections": "detection_id"}
KEYS = {"images": "image_id", "sequences": "sequence", "categories": "label", **OBJECT_KEYS}
"""The column that names a row of each table."""

_BOX_COLUMNS = dict.fromkeys(BOX, pl.Float64())

IMAGES = pl.Schema({"file_name": pl.String(), "width": pl.Int64(), "height": pl.Int64()})
"""All optional."""

CATEGORIES = pl.Schema({"label": pl.String(), "category_id": pl.Int64()})
"""`category_id` is optional."""

ANNOTATIONS = pl.Schema(
    {
        "annotation_id": pl.Int64(),
        "label": pl.String(),
        **_BOX_COLUMNS,
        "area": pl.Float64(),
        "iscrowd": pl.Boolean(),
        "ignore": pl.Boolean(),
    }
)

DETECTIONS = pl.Schema(
    {"detection_id": pl.Int64(), "label": pl.String(), **_BOX_COLUMNS, "score": pl.Float64()}
)

PAIRS = pl.Schema({"detection_id": pl.Int64(), "annotation_id": pl.Int64(), "iou": pl.Float64()})
"""A row per detection and object of one image that overlap, whatever their classes."""

RANKING = pl.Schema({"detection_id": pl.Int64(), "rank": pl.Int64(), "counted": pl.Boolean()})
"""A row per detection. `rank` starts at 1. Left unmatched, it is `fp` if `counted`, else `ignored`."""

ASSIGNMENTS = pl.Schema(
    {
        "iou_threshold": pl.Float64(),
        "detection_id": pl.Int64(),
        "annotation_id": pl.Int64(),
        "iou": pl.Float64(),
        "outcome": pl.String(),
    }
)
"""A row per detection that took an object at a threshold (`tp` or `ignored`): sparse `matches`."""

MATCHES = (
    "image_id",
    "label",
    "iou_threshold",
    "detection_id",
    "annotation_id",
    "score",
    "rank",
    "iou",
    "outcome",
)

SEAL = "current_role"
"""The last column of a user's `matches`: a check value. `sql/seal.sql` explains it, and its name."""

FINDINGS = pl.Schema(
    {
        "rule": pl.String(),
        "severity": pl.String(),
        "table_name": pl.String(),
        "count": pl.Int64(),
        "message": pl.String(),
        "examples": pl.List(pl.String()),
        "cause": pl.String(),
        "remedy": pl.String(),
    }
)

NOTES = pl.Schema(dict.fromkeys(("rule", "table_name", "source", "detail", "remedy"), pl.String()))
"""What a reader met and the tables can't show, a row per occurrence. Expectations make them findings."""


@dataclass(frozen=True)
class Input:
    """Where one argument of a run came from."""

    role: str
    """`truth`, `detections`, `images`, `metadata`, ..."""
    name: str
    """The path as given, or the type of a table in memory."""
    files: tuple[tuple[Path, int, int], ...] = ()
    """Each file read, with its size and `st_mtime_ns` then: a hash taken later is valid while those hold."""
    options: Mapping[str, Any] = field(default_factory=dict)
    """The given `split`, `box_format` and `columns`, without which its files would hold other objects."""
    lists_no_images: bool = False
    """Whether it is a truth that had no list of images, so that the run's are those seen on either side."""

    def paths(self) -> list[Path]:
        """The files that no output may replace."""
        return [path for path, _, _ in self.files]


def paths_of(inputs: Iterable[Input]) -> Iterator[Path]:
    for source in inputs:
        yield from source.paths()


@dataclass(frozen=True)
class Provenance:
    """How the tables were read: what validation needs to name a source and a remedy."""

    inputs: tuple[Input, ...] = ()
    notes: pl.DataFrame = field(default_factory=NOTES.to_frame)
    source_files: dict[str, pl.DataFrame] = field(default_factory=dict)
    """For a table read from many files: its id column beside `source`, the file of each row."""
    box_format: str | None = "xywh"
    """How the detections' four numbers were read; None where their format leaves no choice."""
    truth_box_format: str | None = "xywh"
    label_offset: int | None = None
    """What was added to the detections' class ids; None where classes were not joined by id."""
    has_detections: bool = True
    fixed_format: bool = False
    """Whether the caller can't have mistaken what the numbers mean, as in a training loop."""
    scored_anyway: tuple[str, ...] = ()
    """Under a `fixed_format`, the critical rules that only warn, and whose rows stay."""
    protocol: Any = None
    """The `Protocol` that was decided on, with the geometry whose columns were read. See `protocol_of`."""
    data_config: dict[str, Any] = field(default_factory=dict)
    """What a YOLO data set declares beside its names: any of `nc`, `kpt_shape` and `kpt_oks_sigmas`."""
    formats: dict[str, str] = field(default_factory=dict)
    """The name of the format that the `truth` and the `detections` were each read as."""
    pictures: pl.DataFrame | None = None
    """`image_id` and `path`, for the pictures that lie beside the labels or in a folder given as `images`."""
    pairs: pl.DataFrame | None = None
    """The caller's own overlaps, as `PAIRS`, where they take the place of shapes."""


@dataclass(frozen=True)
class Tables:
    """The four input tables of a detection run."""

    images: pl.DataFrame
    categories: pl.DataFrame
    annotations: pl.DataFrame
    detections: pl.DataFrame
    _provenance: Provenance = field(default_factory=Provenance, repr=False)


def has_bounds(*frames: pl.DataFrame) -> bool:
    """Whether the rows of these tables have a place in the picture: the upright box around their shape."""
    return all(set(BOX) <= set(frame.columns) for frame in frames)
