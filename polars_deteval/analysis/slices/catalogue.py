"""Finds what a user slices by among a run's tables: a column, a built-in or an expression."""

import re
from collections.abc import Sequence

import polars as pl

from polars_deteval.analysis.question import By
from polars_deteval.analysis.slices.dimensions import Column, Dimension, can_slice, dimension_of
from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.messages import Message
from polars_deteval.metrics.base import Metric
from polars_deteval.protocols import Protocol, marks_of, size_ranges
from polars_deteval.support.slice_names import BUILT_INS, no_such_column
from polars_deteval.tables import ANNOTATIONS, BOX, KEYS, has_bounds

_BORDER = 1.0  # pixels
_MANY = 20
"""So many detections with one value show that their column is a placeholder."""
_SHARE_OF_SHAPE = (0.2, 1.1)
"""What an area in pixels usually is of its shape's. COCO gives a box the area of its mask."""
_X, _Y, _W, _H = map(pl.col, BOX)
_MARGINS = (_X, _Y, pl.col("width") - _X - _W, pl.col("height") - _Y - _H)
BY_BOUNDS = {
    "aspect_ratio": (_W / _H).round(12),  # or a square that was read from its corners could be over 1
    "touches_border": pl.any_horizontal(margin <= _BORDER for margin in _MARGINS),
}
"""The built-in slices that follow from an object's bounds and its image's size."""


def _sizes(areas: pl.Series, unknown: bool) -> pl.Series:
    """COCO's ranges, which share their ends: an area of exactly 32² is both small and medium.

    An unknown area is in all of them, or in none. Each choice of sizes has a number, whose bits tell which:
    looking a list up is several times quicker than building one for each row.
    """
    ranges, bits = size_ranges(Protocol.named("coco")), {"small": 1, "medium": 2, "large": 4}
    choices = [[name for name, bit in bits.items() if number & bit] for number in range(8)]
    numbers = pl.zeros(len(areas), pl.UInt8, eager=True)
    for name, bit in bits.items():
        numbers += areas.is_between(*ranges[name[0]]).fill_null(unknown).cast(pl.UInt8) * bit
    return pl.Series(choices, dtype=pl.List(pl.Enum(list(bits)))).gather(numbers)


def size_names(areas: pl.Series) -> pl.Series:
    """One size for each area. On the border of two, it is the smaller."""
    return _sizes(areas, False).list.first().cast(pl.String)


class Catalogue:
    """Everything that a run can be sliced by. `units` may replace the run's own, for other metadata."""

    def __init__(self, metric: Metric, units: pl.DataFrame | None = None) -> None:
        self._metric, unit = metric, metric.unit
        self.tables = {unit.table: metric.units if units is None else units, "categories": metric.categories}
        self._keys = {unit.key: unit.table, "label": "categories"}
        self.built_ins: list[str] = []
        self.notes: list[Message] = []
        """What a reader should know about the columns resolved so far."""
        self._detections = pl.DataFrame()
        self._not_metadata = {unit.key, "file_name", *ANNOTATIONS}
        if (objects := metric.objects()) is not None:
            tables, protocol = objects
            self.tables["annotations"], self._detections = tables.annotations, tables.detections
            geometry = geometry_of(protocol)
            self._detection_area, self._geometry = geometry.detection_area(protocol), geometry
            # A number that only the truth has, such as a nodule's diameter, is worth slicing by.
            self._not_metadata |= {*geometry.columns, *marks_of(protocol)}
            self._not_metadata |= {name for name, kind in geometry.truth_columns.items() if kind.is_nested()}
            bounded = has_bounds(tables.annotations, tables.detections)
            areas = tables.annotations.get_column("area", default=pl.Series())
            usable = {
                "size": (bounded and geometry.has_area) or areas.count() > 0,
                "distance": geometry.distances(tables.annotations.clear(), tables.images) is not None,
                "aspect_ratio": bounded,
                "touches_border": bounded and {"width", "height"} <= set(self.tables["images"].columns),
            }
            self.built_ins = [name for name in BUILT_INS if usable.get(name, True)]

    def metadata_columns(self) -> list[str]:
        """The user's own columns of images and annotations that can be sliced by, as `by` names them."""
        return [
            name if self.homes(name) == [table] else f"{table}.{name}"
            for table, frame in self.tables.items()
            for name in frame.columns
            if table != "categories" and name not in self._not_metadata and can_slice(frame[name])
            if table in self.homes(name) and not self._lacks_empty_images(name)
        ]

    def columns(self) -> list[Column]:
        """The metadata columns, then the built-ins that none of them hides. Detections are not placed."""
        names = [*self.metadata_columns(), *(name for name in self.built_ins if not self.homes(name))]
        return [self.column(name, with_detections=False) for name in names]

    def listing(self) -> pl.DataFrame:
        """`columns`, with the number of slices that each gives."""
        rows = [
            (c.name, c.table, len(dimension_of(c).values), not self._is_own(c.name)) for c in self.columns()
        ]
        schema = {"column": pl.String, "table_name": pl.String, "values": pl.Int64, "built_in": pl.Boolean}
        return pl.DataFrame(rows, schema, orient="row")

    def dimensions(self, by: By | None) -> list[Dimension]:
        """The dimensions that `by` crosses. A text may list several, with commas."""
        if by is None or isinstance(by, str | pl.Expr):
            by = [] if by is None else [by]
        if not isinstance(by, Sequence) or not all(isinstance(item, str | pl.Expr) for item in by):
            raise InputError(f"by is {by!r}", "give a column name, a Polars expression, or a list of them")
        found = []
        for item in by:
            if isinstance(item, pl.Expr):
                found.append(dimension_of(self._computed(item)))
            else:
                parts = [item] if self._knows(item) else [part.strip() for part in item.split(",")]
                found += map(self._named, parts)
        for dimension in found:
            if dimension.table == "annotations" and dimension.detections is None:
                cause = f"{dimension.name!r} describes objects, so false positives count against every slice"
                self.notes.append(Message(f"{cause}: compare these slices by recall"))
        return found

    def homes(self, name: str) -> list[str]:
        """The tables that have a column of this name."""
        if name in self._keys:
            return [self._keys[name]]
        homes = [table for table, frame in self.tables.items() if name in frame.columns]
        if homes == ["images", "annotations"]:  # A flat truth repeats its images' columns on every row.
            objects = self.tables["annotations"]
            objects = objects.filter(objects[name].is_not_null())
            if self._widened(objects, {name: "images"}).to_series().equals(objects[name], check_dtypes=True):
                return ["images"]
        return homes

    def _lacks_empty_images(self, name: str) -> bool:
        """Whether images got this column from their objects, so that some false positives have no value."""
        if "annotations" not in self.tables or name not in self.tables["annotations"].columns:
            return False
        if name in self._keys or self.homes(name) != ["images"]:
            return False
        images = self.tables["images"]
        lacking = images["image_id"].filter(images[name].is_null())
        empty = lacking.filter(~lacking.is_in(self.tables["annotations"]["image_id"].implode()))
        if self._detections.is_empty():  # Shards hold theirs elsewhere.
            return not empty.is_empty()
        return empty.is_in(self._detections["image_id"].implode()).any()

    def _is_own(self, name: str) -> bool:
        table, _, column = name.partition(".")
        return bool(self.homes(name)) or (table in self.tables and column in self.tables[table].columns)

    def _knows(self, name: str) -> bool:
        return self._is_own(name) or name in self.built_ins

    def _named(self, text: str) -> Dimension:
        for colon in [len(text), *(match.start() for match in reversed(list(re.finditer(":", text))))]:
            if self._knows(text[:colon]):
                return dimension_of(self.column(text[:colon]), text[colon + 1 :] or None)
        raise self._unknown(text)

    def _unknown(self, name: str) -> InputError:
        self._metric.refuse_slice(name)
        if needs := BUILT_INS.get(built_in := name.partition(":")[0]):
            cause = f"slicing by {built_in} needs {needs}, which this run lacks"
        elif name.removeprefix("detections.") in self._detections.columns:
            cause = f"can't slice by {name!r}: only detections have that column"
        else:
            columns = {table: rows.columns for table, rows in self.tables.items()}
            return no_such_column(name, columns, self.built_ins)
        return InputError(cause, "slice by another")

    def _home(self, name: str) -> str:
        homes = self.homes(name)
        if len(homes) > 1:
            choices = " or ".join(f"{table}.{name}" for table in homes)
            raise InputError(f"{' and '.join(homes)} each have a column {name!r}", f"write {choices}")
        if not homes:
            raise self._unknown(name)
        if self._lacks_empty_images(name):
            raise InputError(
                f"images without labels have no {name!r}, so its slices would lack their false positives",
                "give the detections that column too, or a table of all the images with `images=`; "
                f"slicing by images.{name} gives those images a row of their own",
            )
        return homes[0]

    def column(self, name: str, *, with_detections: bool = True) -> Column:
        """A column by its name, or by `table.name`. A run's own column hides a built-in."""
        if not self.homes(name) and name in self.built_ins:
            return self._built_in(name, self._detections if with_detections else self._detections.clear())
        if not self.homes(name) and self._knows(name):
            table, _, own = name.partition(".")
        else:
            table, own = self._home(name), name
        values = self.tables[table].get_column(own)
        if (table, own) == ("categories", "label"):
            values = values.cast(pl.Enum(values))  # keeps the classes in their declared order
        is_placed = with_detections and table == "annotations"
        return Column(name, table, values, self._of_detections(own) if is_placed else None)

    def _of_detections(self, name: str) -> pl.Series | None:
        """The detections' own values of an object column. A namesake that can't place them is none."""
        if name not in self._detections.columns:
            return self._areas() if name == "area" else None
        values, of_objects = self._detections.get_column(name), self.tables["annotations"].get_column(name)
        if values.is_empty() or not can_slice(values):
            return values
        is_placeholder = values.n_unique() == 1 and (len(values) >= _MANY or not values.count())
        are_words = values.dtype == of_objects.dtype == pl.String
        is_foreign = are_words and not values.is_in(of_objects.unique().implode()).any()
        return None if is_placeholder or is_foreign else values

    def _areas(self) -> pl.Series | None:
        """The detections' areas, unless the truth's are in another unit than its shapes."""
        objects = self.tables["annotations"]
        shares = objects.select(pl.col("area") / self._detection_area).to_series()
        if not shares.count() or shares.is_between(*_SHARE_OF_SHAPE).sum() < shares.count() / 2:
            return None
        return self._detections.with_columns(area=self._detection_area)["area"]

    def _widened(self, objects: pl.DataFrame, homes: dict[str, str]) -> pl.DataFrame:
        """The named columns for each object, with those of its image and its class looked up."""
        columns = []
        for name, table in homes.items():
            if table == "annotations" or name in self._keys:
                columns.append(objects.get_column(name))
            else:
                key, frame = KEYS[table], self.tables[table]
                places = frame.select(key).with_row_index("place")
                place = objects.select(key).join(places, on=key, how="left", maintain_order="left")["place"]
                columns.append(frame.get_column(name).gather(place))
        return pl.DataFrame(columns)

    def _built_in(self, name: str, detections: pl.DataFrame) -> Column:
        images, annotations = self.tables["images"], self.tables["annotations"]
        if name == "objects_per_image":
            totals = self._metric.support().group_by("unit").agg(pl.col("annotations").sum())
            counts = pl.zeros(images.height, pl.Int64, eager=True).scatter(
                totals["unit"], totals["annotations"]
            )
            return Column(name, "images", counts, continuous=True)
        if name == "size":
            areas = detections.with_columns(area=self._detection_area)["area"]
            return Column(name, "annotations", _sizes(annotations["area"], False), _sizes(areas, True))
        if name == "distance":
            own, other = (self._geometry.distances(side, images) for side in (annotations, detections))
            assert own is not None
            return Column(name, "annotations", own, other)
        value = BY_BOUNDS[name]
        homes = {own: "annotations" if own in BOX else "images" for own in value.meta.root_names()}
        sides = [self._widened(side, homes).select(value).to_series() for side in (annotations, detections)]
        return Column(name, "annotations", sides[0], sides[1])

    def _computed(self, expression: pl.Expr) -> Column:
        """An expression's values on the one table that has its columns, or else on each object."""
        names = list(dict.fromkeys(expression.meta.root_names()))
        if not names:
            raise InputError(f"{expression} names no column", "build the expression from pl.col(name)")
        homes = {name: self._home(name) for name in names}
        tables = set(homes.values())
        if len(tables) == 1 and tables != {"annotations"}:
            values = _evaluated(expression, self.tables[homes[names[0]]])
            return Column(values.name, tables.pop(), values)
        if "annotations" not in self.tables:
            raise InputError(f"{expression} mixes images and categories", "give an expression for each")
        objects = self._widened(self.tables["annotations"], homes)
        values = _evaluated(expression, objects)
        own = {name: self._of_detections(name) for name in names if homes[name] == "annotations"}
        if any(column is None for column in own.values()):
            return Column(values.name, "annotations", values)
        detections = self._widened(self._detections.with_columns(**own), homes)
        together = pl.concat([objects, detections], how="vertical_relaxed")
        both = _evaluated(expression, together)
        if both.head(len(values)).equals(values):
            return Column(values.name, "annotations", values, both.slice(len(values)))
        cause = f"{values.name!r} depends on other rows, as a quantile does, so it can't place a detection"
        self.notes.append(Message(cause))
        return Column(values.name, "annotations", values)


def _evaluated(expression: pl.Expr, frame: pl.DataFrame) -> pl.Series:
    try:
        result = frame.select(expression)
    except pl.exceptions.PolarsError as error:
        raise InputError(f"can't slice by {expression}: {str(error).splitlines()[0]}") from error
    if result.shape != (frame.height, 1):
        raise InputError(f"{expression} doesn't give one value for each row", "slice by one that does")
    return result.to_series()
