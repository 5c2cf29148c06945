"""What all readers share: their options, the record of a reading, and one side of an evaluation."""

import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Annotated, Any, Protocol, Self, TypeAlias, TypedDict

import polars as pl

from polars_deteval import protocols
from polars_deteval.columns.reader import SOURCE as SOURCE
from polars_deteval.columns.reader import Reader
from polars_deteval.columns.reader import as_path as as_path
from polars_deteval.geometry import Geometry, geometry_of
from polars_deteval.protocols.protocol import geometry_is_default, is_default
from polars_deteval.protocols.registry import benchmark_of
from polars_deteval.support.options import Option
from polars_deteval.tables import NOTES, Input, Tables

BOX_FORMATS = ("xywh", "xyxy", "cxcywh", "rel-xywh", "rel-xyxy", "rel-cxcywh")

TRUTH_FIRST = "give the truth first, then the detections"
"""The remedy for a source that looks like the other side."""
_DATA_CONFIG = ("nc", "kpt_shape", "kpt_oks_sigmas", "flip_idx")

PICTURE = "__picture__"
"""The column of a side's images that holds each picture's path, where it lies beside the labels."""


class ArrowStream(Protocol):
    """An Arrow table, a pandas frame or a DuckDB relation."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


Source: TypeAlias = (
    str
    | os.PathLike[str]
    | pl.DataFrame
    | pl.LazyFrame
    | ArrowStream
    | Mapping[str, Any]
    | Sequence[Any]
    | Tables
)
"""A path, a table, a parsed COCO document or list of results, or the tables of an earlier reading."""

LabelMap: TypeAlias = str | os.PathLike[str] | Mapping[str, int] | Mapping[int, str] | Sequence[str]


class ReadOptions(TypedDict, total=False):
    """The ways to say how inputs are read. None is the same as leaving an option out."""

    images: Annotated[
        Source | None,
        Option("The images to evaluate: a table, a list of ids or file names, or a folder of pictures."),
    ]
    metadata: Annotated[Source | None, Option("A table of image metadata, keyed by id or file name.")]
    columns: Annotated[Mapping[str, str] | None, Option("Your columns' names, each with ours for it.")]
    box_format: Annotated[
        str | None, Option("What the detections' four numbers are; rel- means fractions of the image.")
    ]
    truth_box_format: Annotated[str | None, Option("What the truth's four numbers are.")]
    truth_format: Annotated[str | None, Option("The truth's format. Default: by path and content.")]
    detections_format: Annotated[str | None, Option("The detections' format. Default: by path and content.")]
    label_offset: Annotated[int | None, Option("A number to add to the detections' class ids.")]
    label_map: Annotated[
        LabelMap | None, Option("Names for class ids: JSON from name to id, or one name a line.")
    ]
    split: Annotated[
        str | None, Option("The split of a YOLO, Hugging Face or Parquet data set, or a VOC image set.")
    ]
    excluded_findings: Annotated[Source | None, Option("LUNA16's findings that count neither way.")]
    image_labels: Annotated[Source | None, Option("Open Images' labels, verified as present or absent.")]
    hierarchy: Annotated[Source | None, Option("Open Images' hierarchy of classes, as JSON.")]


@dataclass
class Reading(Reader):
    """One argument being read as some format, under some protocol."""

    split: str | None = None
    splits: list[str] = field(default_factory=list)
    """All that the source has, where only one is read at a time."""
    protocol: protocols.Protocol = field(default_factory=lambda: protocols.Protocol.named("coco"))
    format: str | None = None
    """The name of the format that it is read as."""
    has_tracks: bool = False
    """Whether its tracks are what is scored. Such rows need neither a score nor a class."""
    lists_no_images: bool = False
    """As in `Input`. It is known once the images are joined."""
    finer_shapes: dict[str, bool] = field(default_factory=dict)
    """The geometries that `record_unused_geometry` was told of, and whether boxes were made from each."""
    truth_hints: Callable[[], dict[str, Any]] = dict
    """For detections: reads the truth, and gives its `hints`."""

    @property
    def geometry(self) -> Geometry:
        """The shape that is being read."""
        return geometry_of(self.protocol)

    @property
    def data_config(self) -> dict[str, Any]:
        """The hints that stay with a YOLO truth once it is read."""
        return {key: self.hints[key] for key in _DATA_CONFIG if key in self.hints}

    @property
    def input(self) -> Input:
        renames = {old: new for old, new in self.renames.items() if old in self.renamed}
        given = {"split": self.split, "box_format": self.box_format, "columns": renames}
        options = {name: value for name, value in given.items() if value}
        return Input(self.role, self.name, tuple(dict.fromkeys(self.files)), options, self.lists_no_images)

    def wants(self, column: str) -> bool:
        """Whether the geometry is read from a column that a format can offer. `Side` lists those."""
        return column in self.geometry.spellings

    def record_unused_geometry(self, geometry: str, *, made_boxes: bool = False) -> None:
        """Record that the source has shapes of another geometry, which are left unread or read as boxes."""
        self.finer_shapes[geometry] = made_boxes or self.finer_shapes.get(geometry, False)

    def for_images(self, images: pl.DataFrame | None) -> Self:
        """The reading by which to parse the rest of a truth, for a format that skips unwanted shapes.

        While nothing is decided, it wants those of the benchmark that the images resemble.
        """
        if self.role != "truth" or not (is_default(self.protocol) and geometry_is_default(self.protocol)):
            return self
        benchmark = benchmark_of(self.format, None, images, None)
        return replace(self, protocol=protocols.resolve(benchmark)) if benchmark else self


@dataclass(frozen=True)
class Side:
    """What the truth or the detections hold before they are joined.

    A format gives the columns that `reading.wants`, and tells `reading.record_unused_geometry` of its
    other shapes. If it has no boxes, it gives the shapes that it has whatever the geometry. Numbers may be of
    any numeric type.

    - mask: `polygons` (x, y, x, y, ..., or a list of such lists) or `mask` (a struct of `size` and `counts`,
      as in COCO). A row has one or the other.
    - keypoints: `keypoints` (x, y, v, ...), and the points' names as `keypoints` in `categories`.
    - rotated: `corners` (eight numbers, in order around the shape) or `obb` (centre, size and radians).

    A box beside these is optional. A row with only a box becomes a rectangle under `rotated`. Where
    `box_format` starts with `rel-`, every x and y is a fraction of the image, with or without a box.
    """

    objects: pl.DataFrame
    images: pl.DataFrame | None = None
    categories: pl.DataFrame | None = None
    """The declared classes."""
    listed: bool = True
    """Whether `images` lists every image, rather than those that the objects happen to name."""
    named: bool = False
    """Whether image ids are only file names without their suffix."""
    box_format: str | None = None
    """The format's own way of writing a box; None to go by the columns' names."""
    fixed: bool = False
    """Whether the format allows no other `box_format`."""
    shaped: bool = False
    """Whether the tables already have the contract's names and types, and boxes are corner and size."""
    geometry: str | None = None
    """The one that shaped tables were read as."""
    relative: bool = False
    """Whether shaped boxes are fractions of the image."""
    detections: "Side | None" = None
    """Detections that came in the same source as this truth."""
    hierarchy: pl.DataFrame | None = None
    """`label` and `ancestors`, where a truth knows those though it declares no classes."""
    left_out: pl.Series | None = None
    """The ids among a truth's `images` that are not to be scored, for a reason that it has noted."""


def gather_notes(*readings: Reading) -> pl.DataFrame:
    notes = [frame for reading in readings for frame in reading.notes]
    return pl.concat(notes) if notes else NOTES.to_frame()
