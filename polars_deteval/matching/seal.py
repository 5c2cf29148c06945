"""The seal: a check value on each row of `matches`, by which an aggregate can tell that its group is unsound.

AP is right only for whole cells of one run. A cell is the counted rows of an image and a class at a
threshold. `sql/seal.sql` describes the bits, and computes the same values.
"""

from collections.abc import Callable, Sequence
from itertools import product
from typing import get_args

import polars as pl

from polars_deteval.protocols import Interpolation, Protocol, rules_of
from polars_deteval.support.expressions import refuse
from polars_deteval.tables import SEAL

SETTINGS = list(product((None, *get_args(Interpolation)), ("macro", "pooled")))
"""The interpolation and the average that each value of the highest bits stands for.

None is a benchmark's own way, whose AP doesn't follow from `matches`.
"""

# The lowest bit of each field, but for the share, which starts at 1.
_SETTINGS, _MARK, _ALWAYS_FALSE, _OBJECT = 2**59, 2**50, 2**49, 2**21
_MULTIPLIER, _PRIME = 950_706_376, 2**31 - 1

OWN_WAY = "this protocol's AP doesn't follow from its matches", "read it from summary()"
_MIXED = "a group mixes the matches of several runs", "group by run as well, or filter on one"
_REPEATED = (
    "a group holds a detection or an object twice, so it mixes IoU thresholds or runs, or repeats rows",
    "group by iou_threshold and run as well, and join only tables with one row for an image",
)
_LOST = (
    "a group has lost rows of an image and class, so its metrics would be wrong",
    "choose only images, classes and thresholds; drop low scores with `min_score=`, and slice by a column "
    "of the objects or detections with summary(by=...)",
)


def object_numbers(annotations: pl.LazyFrame) -> pl.LazyFrame:
    """Each `annotation_id` with its place among them all."""
    ids = annotations.select("annotation_id").unique()
    return ids.with_columns(_object=pl.col("annotation_id").rank("ordinal").cast(pl.Int64))


def run_mark(ranking: pl.LazyFrame, assignments: pl.LazyFrame, runs: Sequence[str] = ()) -> pl.LazyFrame:
    """The sum of the ranks of a run's hits, which differs from one run to the next."""
    hits = assignments.filter(outcome="tp").join(ranking, on=[*runs, "detection_id"])
    mark = pl.col("rank").sum().alias("_mark")
    return hits.group_by(runs).agg(mark) if runs else hits.select(mark)


def _noise(number: pl.Expr) -> pl.Expr:
    mixed = number * _MULTIPLIER % _PRIME
    return mixed * mixed % _PRIME


def sealed(
    objects: pl.LazyFrame,
    ranked: pl.LazyFrame,
    assignments: pl.LazyFrame,
    matches_of: Callable[[pl.LazyFrame], pl.LazyFrame],
    mark: pl.LazyFrame,
    protocol: Protocol,
    runs: Sequence[str],
) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """The rows of `matches` with their seals: those that change with the threshold, and the rest once.

    Most detections take nothing, and have one seal at every threshold. Sealing them once halves the time.
    The counted `objects` have their `object_numbers`. `matches_of` gives the matches of some of the `ranked`
    detections, and all the misses. `runs` names the column that tells several runs apart, if any.
    """
    cell, detection = pl.struct(*runs, "image_id", "label").hash().alias("_cell"), [*runs, "detection_id"]
    outcome, number, noise, held = map(pl.col, ("outcome", "_object", "_noise", "_objects"))
    takers, takes = assignments.select(*detection, _takes=True).unique(), pl.col("_takes").is_not_null()
    counts = objects.group_by(cell).agg(_objects=pl.len())
    detections = (
        ranked.join(takers, on=detection, how="left")
        .with_columns(cell)
        .join(counts, on="_cell", how="left")
        .with_columns(held.fill_null(0), _noise=pl.when("counted").then(_noise(pl.col("rank") * 2)))
        .with_columns(
            _size=noise.count().over("_cell"),
            _total=noise.sum().over("_cell"),
            _changes=takes | ((held == 0) & takes.any().over("_cell")),
        )
        .cache()
    )
    steady = detections.remove("_changes").with_columns(
        outcome=pl.when("counted").then(pl.lit("fp")).otherwise(pl.lit("ignored")),
        _object=pl.lit(None, pl.Int64),
    )
    at_threshold = ["_cell", "iou_threshold"]
    changing = (
        matches_of(detections.filter("_changes"))
        .join(takers, on=detection, how="left")
        .join(objects.select(*runs, "annotation_id", "_object"), on=[*runs, "annotation_id"], how="left")
        .with_columns(cell)
        .join(steady.filter(held > 0).group_by("_cell").agg(_steady=noise.sum()), on="_cell", how="left")
        .with_columns(pl.when(outcome != "ignored").then(number))
        .with_columns(
            _noise=_noise(pl.coalesce(number * 2 + 1, pl.when(outcome == "fp").then(pl.col("rank") * 2)))
        )
        .with_columns(
            _objects=number.count().over(at_threshold),
            _size=noise.count().over(at_threshold),
            _total=noise.sum().over(at_threshold) + pl.col("_steady").fill_null(0),
        )
    )
    carriers = pl.when(held > 0).then(held).otherwise("_size")
    share = noise * carriers - pl.col("_total") * (number.is_not_null() | (held == 0))
    interpolation = None if rules_of(protocol).scorer else protocol.interpolation
    seal = (
        SETTINGS.index((interpolation, protocol.average)) * _SETTINGS
        + pl.col("_mark").fill_null(0) % (_SETTINGS // _MARK) * _MARK
        + ((outcome == "fp") & ~takes).cast(pl.Int64) * _ALWAYS_FALSE
        + number.fill_null(0) * _OBJECT
        + share.fill_null(0) % _OBJECT
    )

    def with_seal(rows: pl.LazyFrame) -> pl.LazyFrame:
        rows = rows.join(mark, on=runs, how="left") if runs else rows.join(mark, how="cross")
        return rows.select(pl.exclude("^_.*$", "counted"), seal.alias(SEAL))

    return with_seal(changing), with_seal(steady)


def _seal() -> pl.Expr:
    """The column, or null where the frame lacks it, as one that was made by hand does."""
    return pl.coalesce(pl.col(f"^{SEAL}$"), pl.repeat(None, pl.len(), dtype=pl.Int64))


def settings_number() -> pl.Expr:
    """Each row's place in `SETTINGS`."""
    return _seal() // _SETTINGS


def own_interpolation() -> pl.Expr:
    """An aggregate: the run's interpolation, or COCO's for rows with no seal. It raises if there is none."""
    number = settings_number().first().fill_null(SETTINGS.index(("101-point", "macro")))
    name = number.replace_strict(
        dict(enumerate(interpolation for interpolation, _ in SETTINGS)), return_dtype=pl.String
    )
    return pl.when(refuse(name.is_null(), *OWN_WAY)).then(name)


def is_one_run() -> pl.Expr:
    """An aggregate that is true, or raises."""
    marks = _seal().filter(pl.col("outcome").is_not_null()).fill_null(-1) // _MARK
    return refuse(marks.min() != marks.max(), *_MIXED)


def is_sound_curve() -> pl.Expr:
    """An aggregate over the rows of one curve that is true, or raises."""
    seal, rank = _seal().filter(pl.col("outcome") != "ignored"), pl.col("rank")
    numbers = seal % _ALWAYS_FALSE // _OBJECT
    objects = numbers.filter(numbers > 0)
    repeats = (rank.drop_nulls().n_unique() < rank.count()) | (objects.n_unique() < objects.len())
    is_single = refuse(is_one_run() & repeats, *_REPEATED)
    return refuse(is_single & ((seal % _OBJECT).sum() % _OBJECT != 0), *_LOST)
