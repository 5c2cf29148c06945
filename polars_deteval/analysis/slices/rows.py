"""Crosses dimensions into the rows of a summary, and scores those rows through a `Scorer`.

Image slices are scored together, on the matches that exist. Each object slice is matched again.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from copy import copy
from dataclasses import dataclass
from numbers import Integral
from typing import TYPE_CHECKING, Any

import polars as pl

from polars_deteval.analysis.scoring.scorer import Classes, Scorer, WeightedMetrics
from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.analysis.slices.dimensions import By, Catalogue, Dimension
from polars_deteval.errors import InputError, require_choice
from polars_deteval.support.progress import track

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray

MAX_OBJECT_SLICES = 256
_GROUPS = {"images": "slice", "annotations": "object_group", "categories": "class_group"}
_CLASS_IN_SLICE = ["slice", "object_group", "label"]


@dataclass(frozen=True)
class _Groups:
    """The combinations of one table's dimensions that occur, numbered in the column that `_GROUPS` names."""

    codes: pl.DataFrame
    """A row per group, with each dimension's code under its position in `by`."""
    members: pl.DataFrame
    """A row per group and `row` of the table."""


def _crossed(dimensions: dict[str, Dimension], table: str, height: int) -> _Groups:
    own, group = {key: d for key, d in dimensions.items() if d.table == table}, _GROUPS[table]
    members = pl.select(row=pl.int_range(height, dtype=pl.UInt32))
    if not own:
        return _Groups(pl.DataFrame({group: [0]}), members.with_columns(pl.lit(0, pl.Int64).alias(group)))
    for key, dimension in own.items():
        members = members.join(dimension.members.rename({"code": key}), on="row")
    codes = members.select(*own).unique().sort(*own).with_row_index(group).cast({group: pl.Int64})
    return _Groups(codes, members.join(codes, on=list(own)).select("row", group).sort("row", group))


def _mask(rows: pl.Series, height: int) -> pl.Series:
    return pl.repeat(False, height, eager=True).scatter(rows, True)


def _objects(scorer: Scorer, groups: _Groups, dimensions: dict[str, Dimension]) -> list[Scorer]:
    """The scorer of each object group."""
    tables = scorer.object_tables()
    if tables is None or groups.codes.width == 1:
        return [scorer]
    if groups.codes.height > MAX_OBJECT_SLICES:
        raise InputError(
            f"that is {groups.codes.height:,} object slices, each matched again, and the limit is "
            f"{MAX_OBJECT_SLICES}; bin a number column, as in NAME:q4, or cross fewer columns"
        )
    scorers = []
    for codes in groups.codes.iter_rows(named=True):
        inside = groups.members.filter(object_group=codes.pop("object_group"))["row"]
        counted = None
        for key, code in codes.items():
            if (placed := dimensions[key].detections) is not None:
                here = _mask(placed.filter(code=code)["row"], tables.detections.height)
                counted = here if counted is None else counted & here
        scorers.append(scorer.within(_mask(inside, tables.annotations.height), counted))
    return scorers


def _metric_names(scorer: Scorer, metrics: Sequence[str] | None) -> list[str]:
    if metrics is None:
        return scorer.metric_names
    names = [metrics] if isinstance(metrics, str) else list(dict.fromkeys(metrics))
    for name in names or [""]:
        require_choice("metric", name, scorer.metric_names)
    return names


def _common_classes(support: pl.DataFrame) -> pl.DataFrame:
    """Each `label` that has truth in every slice that has any."""
    present = support.select(_CLASS_IN_SLICE).unique()
    return present.group_by("label").len().filter(len=present.n_unique(_CLASS_IN_SLICE[:2])).select("label")


def _frequent_classes(support: pl.DataFrame, min_images: int, everywhere: bool) -> pl.DataFrame:
    """The classes of each slice that are in so many of its images; or, `everywhere`, of every slice's."""
    if isinstance(min_images, bool) or not (isinstance(min_images, Integral) and min_images >= 1):
        raise InputError(f"min_images is {min_images!r}; give a whole number from 1, such as 5")
    enough = pl.col("image_id") >= min(int(min_images), support.height + 1)
    counts = support.group_by(_CLASS_IN_SLICE).agg(pl.col("image_id").n_unique())
    return counts.filter(enough.all().over("label") if everywhere else enough).select(_CLASS_IN_SLICE)


class Slices:
    """The rows that `by` asks for. With no `by` there is one: the whole run."""

    def __init__(
        self,
        scorer: Scorer,
        by: By | None,
        *,
        common_classes: bool = False,
        min_images: int | None = None,
        metrics: Sequence[str] | None = None,
        images: pl.DataFrame | None = None,
    ) -> None:
        self.metric_names, self.pooled = _metric_names(scorer, metrics), scorer.pooled
        scorer = scorer if metrics is None else scorer.only(self.metric_names)
        self.scorer = scorer
        """Other `Slices` of it can reuse the scores of these."""
        catalogue = Catalogue(scorer, images)
        dimensions = {str(place): found for place, found in enumerate(catalogue.dimensions(by))}
        kinds = {dimension.table for dimension in dimensions.values()}
        groups = {table: _crossed(dimensions, table, rows.height) for table, rows in catalogue.tables.items()}
        groups.setdefault("annotations", _crossed({}, "annotations", 0))

        def members(table: str, key: str) -> pl.DataFrame:
            rows = groups[table].members
            return rows.select(_GROUPS[table], catalogue.tables[table][key].gather(rows["row"]))

        in_slices, self._labels = members("images", "image_id"), members("categories", "label")
        self._scorers = _objects(scorer, groups["annotations"], dimensions)
        self._in_slices, self._image_slices = in_slices, in_slices if "images" in kinds else None
        self._per_class = any(d.name in ("label", "categories.label") for d in dimensions.values())
        self._all_classes = "categories" not in kinds and not common_classes

        support = self._by_slice([part.support() for part in self._scorers or [scorer]])
        if common_classes:
            self._labels = self._labels.join(_common_classes(support), on="label", how="semi")
            if support.height and self._labels.is_empty():
                raise InputError(
                    "no class has truth in every slice; use fewer slices, or leave out common_classes"
                )
        support = support.join(self._labels, on="label")
        # Where tables are crossed, or objects sliced, only the combinations with something to find are rows.
        keys = list(_GROUPS.values())
        if kinds in ({"images"}, {"categories"}, set()):
            rows = groups["images"].codes.join(groups["categories"].codes, how="cross")
            rows = rows.select("slice", "class_group", object_group=pl.lit(0, pl.Int64))
        else:
            rows = support.select(keys).unique()
        self._frequent = None
        if min_images is not None:
            self._frequent = _frequent_classes(support, min_images, common_classes)
            support = support.join(self._frequent, on=_CLASS_IN_SLICE)
            if self._per_class:
                rows = rows.join(support, on=keys, how="semi")
        for table, group in _GROUPS.items():
            rows = rows.join(groups[table].codes, on=group)
        self._rows = rows.sort(*dimensions, *keys).with_row_index("row")
        self.support = support.join(self._rows, on=keys)
        """The truth that the rows rest on: `annotations` by `row`, `image_id` and `label`."""
        counted = in_slices.join(self._rows, on="slice") if kinds <= {"images"} else self.support
        self._images = self.per_row(counted.group_by("row").agg(pl.col("image_id").n_unique())).to_series()
        self._keys = [(d, d.values.gather(self._rows[key])) for key, d in dimensions.items()]
        self.notes = catalogue.notes + self._note_on_classes()
        """What a reader of the rows should be told."""

    def only(self, metrics: Sequence[str]) -> Slices:
        """The same rows with fewer of the metrics, which are quicker to resample."""
        narrow = copy(self)
        narrow.metric_names, narrow._scorers = list(metrics), [part.only(metrics) for part in self._scorers]
        return narrow

    def _by_slice(self, supports: list[pl.DataFrame]) -> pl.DataFrame:
        """The support of each object group, with its `object_group` and each `slice` of its images."""
        numbered = (rows.with_columns(object_group=pl.lit(n, pl.Int64)) for n, rows in enumerate(supports))
        return pl.concat(numbered).join(self._in_slices, on="image_id")

    def narrower_supports(self) -> Iterator[tuple[list[str], pl.DataFrame]]:
        """The metrics that rest on only part of `support`, as those of a size range do, with that part."""
        for parts in zip(*(scorer.supports() for scorer in self._scorers), strict=True):
            rows = self.support.drop("annotations")
            narrower = self._by_slice([support for _, support in parts])
            yield parts[0][0], narrower.join(rows, on=[*_CLASS_IN_SLICE, "image_id"])

    def _note_on_classes(self) -> list[str]:
        common, classes = _common_classes(self.support).height, self.support["label"].n_unique()
        if self._per_class or common == classes:
            return []
        remedy = "; --common-classes (common_classes=True) keeps those alone" if common else ""
        return [
            "the slices hold different classes, so their means are not like for like: "
            f"{common} of {classes} classes are in every slice{remedy}"
        ]

    def per_row(self, frame: pl.DataFrame) -> pl.DataFrame:
        """A frame that has `row`, in the rows' order, with nulls for those that it lacks."""
        return self._rows.select("row").join(frame, on="row", how="left", maintain_order="left").drop("row")

    def _parts(self, wanted: pl.DataFrame) -> Iterator[tuple[Scorer, dict[str, Any], pl.DataFrame]]:
        """Each call to make: the scorer, its arguments, and the `row` for each key that it returns."""
        keys = [] if self._image_slices is None else ["slice"]
        if self._per_class:
            keys.append("label")
        calls = ["object_group"] if self._per_class else ["object_group", "class_group"]
        if self._frequent is not None:
            wanted = wanted.join(self.support, on="row", how="semi", maintain_order="left")
        image_slices = self._image_slices
        if image_slices is not None and wanted.height < self._rows.height:
            image_slices = image_slices.join(wanted, on="slice", how="semi", maintain_order="left")
        for (number, *group), rows in wanted.partition_by(calls, as_dict=True).items():
            classes: Classes = None
            if self._per_class:
                rows = rows.join(self._labels, on="class_group")
            elif self._frequent is not None:
                own = self.support.join(rows, on="row", how="semi").select("slice", "label").unique()
                classes = own["label"].to_list() if image_slices is None else own
            elif not self._all_classes:
                classes = self._labels.filter(class_group=group[0])["label"].to_list()
            asked = {"per_class": self._per_class, "image_slices": image_slices, "classes": classes}
            yield self._scorers[number], asked, rows.select("row", *keys)

    def keys(self, taken: list[str]) -> list[pl.Series]:
        """Each dimension's value in each row. One whose name is `taken` is named with its table."""
        columns, seen = [], {name.casefold() for name in taken}
        for dimension, values in self._keys:
            clashes = dimension.name.casefold() in map(str.casefold, taken)
            name = f"{dimension.table}.{dimension.name}" if clashes else dimension.name
            if name.casefold() in seen:
                raise InputError(f"by has {name!r} twice; give it once, or alias one of two expressions")
            seen.add(name.casefold())
            columns.append(values.alias(name))
        return columns

    def scores(self) -> pl.DataFrame:
        """`COUNTS` and the metrics of each row. Objects and classes count the `images` that hold them."""
        schema = {"row": pl.UInt32, "annotations": pl.Int64, "classes": pl.Int64}
        found = [pl.DataFrame(schema=schema | dict.fromkeys(self.metric_names, pl.Float64))]
        for scorer, asked, rows in track(list(self._parts(self._rows)), "Slicing"):
            found.append(_aligned(rows, scorer.scores(**asked)).select(found[0].columns))
        table = self.per_row(pl.concat(found, how="vertical_relaxed")).with_columns(images=self._images)
        return table.select(pl.col(COUNTS).fill_null(0).cast(pl.Int64), *self.metric_names)

    def weighted(self, wanted: NDArray[np.bool_]) -> WeightedMetrics:
        """The metrics of each row, as a function of how often each image counts. NaN unless `wanted`."""
        import numpy as np

        parts = []
        for scorer, asked, rows in self._parts(self._rows.filter(pl.Series(wanted))):
            weighted = scorer.weighted(**asked)
            sources = (
                weighted.rows.with_row_index("source") if rows.width > 1 else pl.DataFrame({"source": [0]})
            )
            places = _aligned(rows, sources)
            columns = [scorer.metric_names.index(name) for name in self.metric_names]
            parts.append((weighted.weigh, columns, places["row"].to_numpy(), places["source"].to_numpy()))

        def weigh(counts: NDArray[np.int32]) -> NDArray[np.float64]:
            values = np.full((self._rows.height, len(self.metric_names), counts.shape[1]), np.nan)
            for weigh_part, columns, row, source in parts:
                if len(part := weigh_part(counts)):
                    values[row] = part[source][:, columns]
            return values

        return WeightedMetrics(self._rows.select("row"), weigh)


def _aligned(rows: pl.DataFrame, scored: pl.DataFrame) -> pl.DataFrame:
    keys = rows.columns[1:]
    return (
        rows.join(scored.cast(rows.select(keys).schema), on=keys) if keys else rows.join(scored, how="cross")
    )
