"""What a geometry and a similarity offer. Nothing after `find_pairs` knows what a shape is."""

import typing
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_flag, as_number, as_text, as_whole
from polars_deteval.errors import InputError
from polars_deteval.geometry.corrections import Correction, Examples
from polars_deteval.geometry.corrections.forms import Move
from polars_deteval.protocols import Protocol, varied
from polars_deteval.tables import BOX, Tables

Position = tuple[float, float]
Named = dict[str, pl.Series]
Taken = tuple[Named, str | None]
"""A shape's columns, and the format in which any box was written."""

_KINDS = {pl.Float64(): as_number, pl.Int64(): as_whole, pl.String(): as_text, pl.Boolean(): as_flag}
_SHAPE_SETTINGS = {"sigmas": "keypoints", "detection_area": "mask"}


class Layout(typing.Protocol):
    """How a format writes its boxes, and whether it allows no other way."""

    @property
    def box_format(self) -> str | None: ...

    @property
    def fixed(self) -> bool: ...


class Outline(NamedTuple):
    """How to draw a shape, in pixels."""

    rings: Sequence[Sequence[Position]] = ()
    """Closed lines. A place inside an odd number of them is inside the shape."""
    lines: Sequence[Sequence[Position]] = ()
    points: Sequence[Position] = ()


class Plan(NamedTuple):
    """A frame, the same for every image, on which to draw shapes that have no place in a picture."""

    width: int
    height: int
    place: Callable[[pl.DataFrame], pl.DataFrame]
    """Gives rows of either table their `x`, `y`, `w` and `h` on it, and whatever `outline` needs."""
    caption: str


class Geometry:
    """One kind of shape. A 2-D one keeps `x`, `y`, `w` and `h` among its columns, as its bounds.

    A new one needs only a `name`, a `noun` and its `columns`, which are then read by their names.
    """

    name: str
    noun: str
    """One shape, in a sentence."""
    columns: pl.Schema
    """The columns that hold the shape, in both tables."""
    truth_columns = pl.Schema()
    """Those that only the annotations have."""
    spellings: tuple[str, ...] = ()
    """For a shape that is finer than a box, the columns of a source that may hold it."""
    spare_spellings: tuple[str, ...] = ()
    """Those that may stand for it where a source has none of those."""
    comments: Mapping[str, str] = {}
    """What each of those columns holds, for the saved file."""
    has_area = True
    """Whether the annotations have an `area`."""
    covers_area = True
    """Whether a shape is a part of the plane, rather than some points."""
    size_column = "area"
    """The column of the annotations that says how large an object is."""
    usual_slices: tuple[str, ...] = ()
    """What a report slices by, besides the metadata."""
    has_parts = False
    """Whether a shape is made of named points, which can be scored one by one."""
    encloses_others = False
    """Whether any shape with bounds can be read as this one."""
    suites: tuple[Path, ...] = ()
    """Files of expectations on those columns, and on `derived_columns`. The table `shapes` is both tables."""
    settings: tuple[str, ...] = ()
    """Which of a protocol's `sigmas` and `detection_area` apply to it."""
    waived_rules: tuple[str, ...] = ()
    """The rules for boxes that say nothing true of this shape's bounds."""

    @property
    def plural(self) -> str:
        return f"{self.noun}es" if self.noun.endswith("x") else f"{self.noun}s"

    @property
    def option(self) -> str:
        """How to choose this geometry, for a remedy."""
        return f"`geometry={self.name!r}`"

    @property
    def has_bounds(self) -> bool:
        """Whether the shapes have a place in the picture."""
        return set(BOX) <= set(self.columns)

    def columns_of(self, table: str) -> dict[str, pl.DataType]:
        return {**self.columns, **self.truth_columns} if table == "annotations" else dict(self.columns)

    def is_in(self, columns: Columns) -> bool:
        """Whether a source has such shapes, so that they may be scored without being asked for."""
        return False

    def take(self, columns: Columns, layout: Layout) -> Taken:
        """Remove the shapes from a source's columns, and give them under the names in `columns`."""
        taken = {}
        for name, dtype in self.columns_of(columns.table).items():
            try:
                taken[name] = columns.require(name, _KINDS.get(dtype)).cast(dtype)
            except pl.exceptions.PolarsError:
                raise columns.reading.error(
                    f"its column {name!r} is not of the type {dtype}", "cast it"
                ) from None
        return taken, None

    def with_image_sizes(self, images: pl.DataFrame, rows: pl.DataFrame) -> pl.DataFrame:
        """The images, with any sizes that they lack and that their shapes state."""
        return images

    def scaled(self, rows: pl.DataFrame, width: pl.Series, height: pl.Series) -> pl.DataFrame:
        """Rows whose shapes are fractions of images of these sizes, in pixels."""
        return rows.with_columns(rows[side] * by for side, by in zip(BOX, (width, height) * 2, strict=True))

    def as_excluded(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Rows of `excluded_findings`, as annotations."""
        return rows

    def corrections(self, examples: Examples) -> Iterable[Correction]:
        """How the shapes may have been misread, the likelier first. It is asked only if many of them miss."""
        return ()

    def subtle_corrections(self, examples: Examples) -> Iterable[Correction]:
        """Those of `corrections` whose fault leaves most shapes on their objects."""
        return ()

    def are_sound(self, rows: pl.DataFrame) -> pl.Series:
        """Whether each shape can be compared. One that can't is left to the geometry's `suites`."""
        names = [name for name in self.columns_of("annotations") if name in rows.columns]
        finite = (pl.col(name).abs() < 1e100 for name in names if rows[name].dtype.is_float())
        return rows.with_columns(sound=pl.all_horizontal(True, *finite).fill_null(False))["sound"]

    def moved(self, rows: pl.DataFrame, move: Move) -> pl.DataFrame:
        """Rows that have bounds, at other places in images of their `width` and `height`."""
        return rows.with_columns(
            *move.of_boxes(), area=pl.col("area") * (move.scale[0] * move.scale[1]).abs()
        )

    def fit(self, protocol: Protocol, tables: Tables) -> Protocol:
        """The protocol under which these tables are scored. A setting for another geometry is refused."""
        for setting, value in varied(protocol).items():
            if setting in _SHAPE_SETTINGS and setting not in self.settings and value not in (None, "box"):
                cause = f"`{setting}=` is for `geometry={_SHAPE_SETTINGS[setting]!r}`"
                raise InputError(cause, "add that, or leave it out")
        return protocol

    def columns_from(self, tables: Tables) -> dict[str, pl.Expr]:
        """Derived columns, for both tables of shapes, that depend on the whole run."""
        return {}

    def derived_columns(self, rows: pl.DataFrame, images: pl.DataFrame) -> dict[str, pl.Expr | pl.Series]:
        """What `suites` need to know of each annotation or detection, under names that start with `_`."""
        return {}

    def detection_area(self, protocol: Protocol) -> pl.Expr:
        """What puts a detection in a size range. Null puts it in all of them."""
        return pl.lit(None, pl.Float64)

    def object_area(self, protocol: Protocol) -> pl.Expr:
        """The area of an object that came without one."""
        return self.detection_area(protocol)

    def distances(self, rows: pl.DataFrame, images: pl.DataFrame) -> pl.Series | None:
        """How far each shape is from the sensor; None where that has no meaning."""
        return None

    def plan(self, annotations: pl.DataFrame, images: pl.DataFrame) -> Plan | None:
        """What heatmaps and drawings are made on; None for each image's own picture."""
        return None

    def outline(self, row: Mapping[str, Any]) -> Outline:
        """How to draw one row of either table. It is empty for a shape with no place in a picture."""
        return Outline()


class Similarity(ABC):
    """How alike two shapes of one geometry are. A pair's `iou` is from 0 to 1, unless it is a distance."""

    name = "iou"
    geometry: str
    measure = "IoU"
    """What the `iou` of a pair is called."""
    lower_is_better = False
    """Whether it is a distance. Thresholds, and `min_iou`, are then upper limits of any size."""
    sql_macro: str | None = None
    """The macro with which the DuckDB engine finds the pairs itself, if there is one."""

    @abstractmethod
    def find_pairs(
        self, detections: pl.DataFrame, objects: pl.DataFrame, min_iou: float, protocol: Protocol
    ) -> pl.DataFrame:
        """The `row`, `object` and `iou` of each two shapes in one `cell` that reach `min_iou`, in any order.

        The frames are rows of the validated tables, with a non-negative Int64 `cell`, which stands for an
        image or for a class in one. Detections are numbered by `row`, and objects by `object`; an object may
        be in several cells. `min_iou` is above 0.
        """

    def plan_pairs(
        self, detections: pl.LazyFrame, objects: pl.LazyFrame, min_iou: float, protocol: Protocol
    ) -> pl.LazyFrame | None:
        """`find_pairs` as a lazy query, where Polars alone can compute this similarity."""
        return None
