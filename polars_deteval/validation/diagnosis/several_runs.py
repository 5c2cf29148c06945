"""Looks for a column of the detections that tells several runs apart: its values find the same objects again.

The heads of one model, or models for different cameras, divide the objects among them. A detector with no
suppression does find an object again, but as often under one anchor or level as under two. The same test
finds several annotators in a truth.
"""

import re
from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from polars_deteval.columns import RUN_NAMES
from polars_deteval.geometry import geometry_of
from polars_deteval.messages import some
from polars_deteval.tables import ANNOTATIONS, DETECTIONS
from polars_deteval.validation.diagnosis.sample import Sample
from polars_deteval.validation.diagnosis.significance import HIT, by_count

_AGAIN = 0.4
"""Of the objects that the weaker of two runs finds, the other finds at least this share."""
_MATERIAL = 0.1
"""The least share that both find, of all the objects that are found on their common images."""
_FAINT = 0.15
"""A copy's score, as a share of the better one's."""
_LEADING_VALUES = 8
"""So many values, those that find the most objects, are compared with all the others."""
_MOST_PAIRS = 1_000_000
_SHOWN_VALUES = 4
_RUN_NAME = re.compile(rf"(?i)'({RUN_NAMES}|(detector|annotator|rater|labell?er)[ _-]?(name|id)?|tracker)'")
"""A column of such a name tells runs apart as soon as its values find the same objects, however few."""

_VALUE, _SCORE = pl.col("value"), pl.col("score")


def several_runs(sample: Sample) -> str | None:
    """The column or columns that tell the runs apart, with some of their values."""
    columns = (*_metadata(sample, "detections"), *_sources(sample))
    dividing = [column for column in columns if _can_divide(sample, column)]
    return _telling_apart(sample, dividing, _hits(sample)) if dividing else None


def several_annotators(sample: Sample) -> str | None:
    """Likewise for the truth. Each annotation is taken for a detection of the first that it overlaps."""
    own = replace(sample, detections=sample.objects.rename({"object": "row"}).with_columns(score=1.0))
    dividing = [column for column in _metadata(own, "annotations") if _can_divide(own, column)]
    if not dividing:
        return None
    pairs = own.of_one_class(_affordable_pairs(own)).filter(pl.col("iou") >= HIT)
    hits = pairs.group_by("row").agg(pl.min("object"))
    has_copies = hits["object"].n_unique() < (1 - _MATERIAL / 2) * hits.height
    return _telling_apart(own, dividing, hits) if has_copies else None


def _telling_apart(sample: Sample, columns: list[pl.Series], hits: pl.DataFrame) -> str | None:
    overlapping = []
    for column in columns:
        rows = _valued(sample, hits, column)
        if pair := _most_overlapping(rows):
            if _are_runs(sample, rows, pair):
                return _described(column)
            overlapping.append(column)
    if len(overlapping) > 1:
        # In a grid of runs, such as models by epochs, each value of one column holds several runs itself.
        rows = _valued(sample, hits, pl.DataFrame(overlapping).to_struct())
        if (pair := _most_overlapping(rows)) and _are_runs(sample, rows, pair):
            return " and ".join(map(_described, overlapping))
    return " and ".join(_described(own) for own in overlapping if _RUN_NAME.search(own.name)) or None


def _metadata(sample: Sample, table: str) -> Iterator[pl.Series]:
    """The sampled rows of each further column."""
    known = {
        "image_id",
        "category_id",
        "source_id",
        "track_id",
        *(DETECTIONS if table == "detections" else ANNOTATIONS),
        *geometry_of(sample.protocol).columns_of(table),
    }
    for column in getattr(sample.tables, table):
        if column.name not in known and column.dtype != pl.Object:
            yield from _fields(column[sample.detections["position"]].alias(f"column {column.name!r}"))


def _fields(column: pl.Series) -> Iterator[pl.Series]:
    if column.dtype != pl.Struct:
        yield column
        return
    for field in column.struct.unnest():
        yield from _fields(field.alias(f"field {field.name!r} of {column.name}"))


def _sources(sample: Sample) -> Iterator[pl.Series]:
    """The folder and the file that each sampled row was read from."""
    files = sample.tables._provenance.source_files.get("detections")
    if files is None:
        return
    rows = sample.tables.detections.select("detection_id")[sample.detections["position"]]
    rows = rows.join(files, on="detection_id", how="left", maintain_order="left")
    paths = rows["source"].cast(pl.String)
    yield paths.str.replace(r"[^/\\]*$", "").alias("source folder")
    yield paths.alias("source file")


def _can_divide(sample: Sample, column: pl.Series) -> bool:
    """Whether its values recur, and some image has several."""
    rows = sample.detections.select("image", value=column.hash())
    recur = rows["value"].n_unique() <= rows.height / 2 or bool(_RUN_NAME.search(column.name))
    return recur and rows.n_unique() > rows["image"].n_unique()


def _affordable_pairs(sample: Sample) -> pl.DataFrame:
    cost = sample.images["objects"][sample.detections["image"]].cum_sum()
    return sample.pairs(sample.detections.filter(cost <= _MOST_PAIRS), sample.objects)


def _pairs(sample: Sample) -> pl.DataFrame:
    """`row`, `object` and `iou`: the caller's own overlaps, or else those of the shapes."""
    if (own := sample.tables._provenance.pairs) is None:
        return _affordable_pairs(sample)
    rows = sample.tables.detections.select("detection_id")[sample.detections["position"]]
    objects = sample.tables.annotations.select("annotation_id")[sample.objects["position"]]
    own = own.join(rows.with_row_index("row"), on="detection_id")
    return own.join(objects.with_row_index("object"), on="annotation_id")


def _hits(sample: Sample) -> pl.DataFrame:
    """The `row` of each detection that finds an object of its class, and the `object` that it fits best."""
    pairs = sample.of_one_class(_pairs(sample))
    pairs = pairs.filter(pl.col("iou") >= HIT).sort("iou", "object", descending=[True, False])
    return pairs.unique("row", keep="first").select("row", "object")


def _valued(sample: Sample, hits: pl.DataFrame, column: pl.Series) -> pl.DataFrame:
    """The detections with their `value`, numbered in order of appearance, and any `object` that they find."""
    rows = sample.detections.select("row", "image", "label", "score", value=column.hash())
    return rows.with_columns(value=pl.col("row").min().over("value")).join(hits, on="row", how="left")


def _most_overlapping(rows: pl.DataFrame) -> tuple[int, int] | None:
    """Of the pairs of values that find largely the same objects on their common images, the fullest."""
    found = rows.drop_nulls("object").select("image", "value", "object").unique()
    # The id of one anchor, query or track never finds two objects in an image, and finds few in all.
    finds_several = pl.len().over("value", "image").max().over("value") > 1
    found = found.filter(finds_several | (pl.len().over("value") > pl.col("object").n_unique() / 2))
    counts = found.group_by("value").len().sort("len", "value", descending=[True, False])
    is_leading = _VALUE.is_in(counts["value"].head(_LEADING_VALUES).implode())

    by_image = (
        rows.join(counts, on="value", how="semi")
        .group_by("image", "value")
        .agg(own=pl.col("object").drop_nulls().n_unique())
        .join(found.group_by("image").agg(any=pl.col("object").n_unique()), on="image")
    )
    pair = ("value", "value_right")
    totals = by_image.filter(is_leading).join(by_image, on="image").group_by(pair).sum()
    both = found.filter(is_leading).join(found, on="object").group_by(pair).len("both")
    overlapping = both.join(totals, on=pair).filter(
        pl.col("value") != pl.col("value_right"),
        pl.col("both") >= _AGAIN * pl.min_horizontal("own", "own_right"),
        pl.col("both") >= _MATERIAL * pl.col("any"),
    )
    fullest = overlapping.sort("both", *pair, descending=True).select(pair)
    return fullest.row(0) if fullest.height else None


def _are_runs(sample: Sample, rows: pl.DataFrame, pair: tuple[int, int]) -> bool:
    """The one test: an object is a win if both values find it, and a loss if one of them finds it twice."""
    values = rows["value"].n_unique()
    rows = rows.filter(_VALUE.is_in(pair))
    if _follows_score(rows, *pair) or _follows_score(rows, *reversed(pair)):
        return False
    objects = (
        rows.drop_nulls("object")
        .group_by("object", "value")
        .agg(best=_SCORE.max(), second=_SCORE.top_k(2).sort(descending=True).get(1, null_on_oob=True))
        .sort("best", "value")
        .group_by("object")
        .agg(
            both=pl.len() == 2,
            weaker=pl.first("best"),
            weaker_value=pl.first("value"),
            stronger=pl.last("best"),
            repeat=pl.max("second"),
        )
    )
    if _are_leftovers(objects.filter("both")):
        return False
    # Any run leaves some faint copies. Only those count that are about as confident as the other's hits.
    faint = objects.filter("both")["weaker"].quantile(0.25, "lower")
    twice = (objects["repeat"] >= faint).fill_null(False)
    if twice.sum() > objects["both"].sum() / 3:
        return False
    places = sample.objects[objects["object"]].select("image", weight=1.0)
    return by_count(places, objects["both"], twice).is_significant(values - 1)


def _follows_score(rows: pl.DataFrame, higher: int, lower: int) -> bool:
    """Whether one value always outscores the other, as with a rank, or a flag for the confident rows."""
    gap = _SCORE.filter(_VALUE.eq(higher)).min() - _SCORE.filter(_VALUE.eq(lower)).max()
    return bool((rows.group_by("image", "label").agg(gap)["score"] > 0).all())


def _are_leftovers(shared: pl.DataFrame) -> bool:
    """Whether one value's hits are faint copies of the other's, as with a flag for the true positives."""
    always_weaker = pl.col("weaker_value").unique_counts().max() >= 0.95 * pl.len()
    is_faint = (pl.col("weaker") / pl.col("stronger")).median() < _FAINT
    return bool(shared.select(always_weaker & is_faint).item())


def _described(column: pl.Series) -> str:
    values = sorted(str(value)[-60:] for value in column.filter(column.hash().is_first_distinct()).to_list())
    return f"the {column.name} ({some(values, _SHOWN_VALUES)})"
