"""Precision-recall curves and their area, over the rows of `matches`."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import get_args

import polars as pl

from polars_deteval.errors import InputError, require_choice
from polars_deteval.matching.seal import (
    OWN_WAY,
    SETTINGS,
    is_one_run,
    is_sound_curve,
    own_interpolation,
    settings_number,
)
from polars_deteval.messages import log
from polars_deteval.metrics.counts import rates
from polars_deteval.protocols import Interpolation
from polars_deteval.support.cutoffs import MinScore, cutoff_notes, cutoffs_of, reaches
from polars_deteval.support.expressions import divide, require_columns
from polars_deteval.support.windows import run_starts
from polars_deteval.tables import SEAL

TRAPEZOIDS = ("trapezoid", "trapezoid-extended")
_RANK = pl.col("rank").cast(pl.Float64)
"""A CSV file whose first rows are misses is read back with ranks as text."""
_GRID_STEPS = {"101-point": 100, "11-point": 10, **dict.fromkeys(TRAPEZOIDS, 100)}


def recall_grid(interpolation: Interpolation) -> list[float] | None:
    """The recalls at which an interpolation samples the curve; None where it takes every true positive.

    The references compute `i * 0.01`, which is not always `i / 100`.
    """
    steps = _GRID_STEPS.get(interpolation)
    return None if steps is None else [i * (1 / steps) for i in range(steps + 1)]


def _samples_upto(hits: pl.Expr, objects: pl.Expr, interpolation: Interpolation) -> pl.Expr:
    """How many samples of the curve are taken at the first `hits` true positives, for `hits` from 1.

    AP is the mean precision of all samples. Those beyond the last true positive are 0.

    Between two recalls the envelope is flat, so under trapezoids a sample has the precision of the first true
    positive strictly beyond it. The sample at 0 counts half, and the one at 1 is always 0.
    """
    steps = _GRID_STEPS.get(interpolation)
    if steps is None:
        return hits.cast(pl.Float64)
    recall = divide(hits, objects)
    nearest = (recall * steps).round()
    if interpolation in TRAPEZOIDS:
        return nearest + (nearest * (1 / steps) < recall) - 0.5
    return nearest + (nearest * (1 / steps) <= recall)


def _sample_count(objects: pl.Expr, interpolation: Interpolation) -> pl.Expr:
    """How many samples a whole curve has."""
    steps = _GRID_STEPS.get(interpolation)
    if steps is None:
        return objects
    return pl.lit(steps if interpolation in TRAPEZOIDS else steps + 1)


def _extension(hits: pl.Expr, counted: pl.Expr, objects: pl.Expr) -> pl.Expr:
    """The sum of the samples on the line from a curve's last point to recall 1 and precision 0.

    `trapezoid-extended` adds these. The curve has `counted` detections, of which `hits` are true positives.
    """
    left = 99.5 - _samples_upto(hits, objects, "trapezoid")  # the samples from the last recall on, short of 1
    slope = divide(divide(hits, counted), 1 - divide(hits, objects))
    return pl.when(hits > 0, hits < objects).then(slope * left * (left + 1) / 200).otherwise(0.0)


def _area_added(
    column: Callable[[str], pl.Expr], interpolation: Interpolation, curve: pl.Expr | None
) -> pl.Expr:
    """What each true positive adds to the sum of its curve's samples. The columns are those of `curve_areas`.

    Without a `curve`, all the rows are on one.
    """
    hits, objects = column("tp"), column("objects")
    precision, samples = divide(hits, hits + column("fp")), _samples_upto(hits, objects, interpolation)
    envelope = precision.cum_max(reverse=True)
    if curve is None:
        is_first, is_last = hits == 1, hits == hits.max()
    else:
        envelope, is_first, is_last = (
            envelope.over(curve),
            run_starts(curve),
            curve.ne_missing(curve.shift(-1)),
        )
    if interpolation != "raw":
        precision = envelope
    area = precision * (samples - samples.shift(1, fill_value=0) * ~is_first)
    if interpolation == "trapezoid-extended":
        area += is_last * _extension(hits, hits + column("all_fp"), objects)
    return area


def curve_areas(hits: pl.LazyFrame, interpolation: Interpolation, *kept: str) -> pl.LazyFrame:
    """The `AP` of each `curve`, with its `kept` columns, from its true positives in the order of their ranks.

    A row has the `tp` and `fp` so far, and its curve's `objects` and `all_fp`. Unless the interpolation is
    `raw`, a true positive may be left out if the next counted detection is one too.
    """
    area = _area_added(pl.col, interpolation, pl.col("curve"))
    return (
        hits.select(pl.col("curve").set_sorted(), *kept, "objects", area=area)
        .group_by("curve")
        .agg(pl.col(*kept, "objects").first(), pl.col("area").sum())
        .sort("curve")
        .select("curve", *kept, AP=divide(pl.col("area"), _sample_count(pl.col("objects"), interpolation)))
    )


def average_precision(
    interpolation: Interpolation | None = None, *, min_score: MinScore | None = None
) -> pl.Expr:
    """Average precision, as an aggregate over rows of `matches` that share one `iou_threshold`.

    The `interpolation` `101-point` (COCO) or `11-point` (VOC 2007) averages the precision envelope on a grid,
    `all-points` (VOC 2010 on) is the area under the envelope, and `raw` the mean precision at each true
    positive, with 0 for each miss. `trapezoid` and `trapezoid-extended` are Ultralytics', from and before
    8.4.37. By default it is the run's own, or `101-point` for rows that were made by hand. The result is null
    for a group with no counted object.

    A group may hold any images and classes. One that has lost rows of an image and class, or mixes thresholds
    or runs, raises. To drop low scores give `min_score`, which turns the hits below it into misses. It may be
    a mapping from `label` to cut-off.

    >>> outcomes = pl.DataFrame({"outcome": ["fp", "tp", "fp", "tp", "tp", "fp"], "rank": [1, 2, 3, 4, 5, 6]})
    >>> outcomes.select(average_precision("all-points")).item()
    0.6
    """
    if interpolation is not None:
        require_choice("interpolation", interpolation, get_args(Interpolation))
    if min_score is not None:
        log(cutoff_notes(min_score, []))
    return _curve_ap(interpolation, min_score)


def _curve_ap(interpolation: Interpolation | None, min_score: MinScore | None) -> pl.Expr:
    outcome, rank = pl.col("outcome"), _RANK
    scored = outcome.is_in(["tp", "fp"])
    if min_score is not None:
        scored &= reaches(cutoffs_of(min_score))
    objects = outcome.is_in(["tp", "fn"]).sum()
    # Where the k-th true positive stands among the counted detections gives its precision.
    places = (outcome == "tp").filter(scored).sort_by(rank.filter(scored)).arg_true() + 1
    # An aggregate computes a term again wherever it is used, so the costly ones go into a list first.
    hits = pl.struct(seen=places, objects=objects, counted=scored.sum()).implode()
    if interpolation is None:
        curves = pl.struct(hits=hits, objects=objects, interpolation=own_interpolation())
        area = curves.map_batches(_own_areas, return_dtype=pl.Float64, is_elementwise=True)
    else:
        area = _area(hits, objects, interpolation)
    return pl.when(is_sound_curve() & (objects > 0)).then(area).alias("AP")


def _area(true_positives: pl.Expr, objects: pl.Expr, interpolation: Interpolation) -> pl.Expr:
    seen, total, counted = map(pl.element().struct.field, ("seen", "objects", "counted"))
    hits = seen.cum_count()
    columns = {"tp": hits, "fp": seen - hits, "objects": total, "all_fp": counted - hits.max()}
    area = true_positives.list.eval(_area_added(columns.__getitem__, interpolation, None)).list.sum()
    return divide(area, _sample_count(objects, interpolation))


def _own_areas(curves: pl.Series) -> pl.Series:
    """Each curve's AP under its `interpolation`. An expression would work out all six for each."""
    rows = curves.struct.unnest()
    areas = (
        pl.when(interpolation=own).then(_area(pl.col("hits"), pl.col("objects"), own))
        for own in rows["interpolation"].unique()
    )
    return rows.select(pl.coalesce(*areas, pl.repeat(None, rows.height, dtype=pl.Float64))).to_series()


def mean_average_precision(*, min_score: MinScore | None = None) -> pl.Expr:
    """The run's `AP`, as an aggregate over rows of `matches`: the mean over their classes and thresholds.

    It interpolates, and pools the classes or not, as the run's protocol does. Classes with no counted object
    are left out. `min_score`, and the groups that raise, are as for `average_precision`.

    >>> by_weather = ev.matches.join(ev.images, on="image_id").group_by("weather")
    >>> by_weather.agg(mean_average_precision()).collect().columns
    ['weather', 'AP']
    """
    if min_score is not None:
        log(cutoff_notes(min_score, []))
    rows = pl.struct("label", "iou_threshold", "rank", "outcome", pl.col(f"^(score|{SEAL})$"))
    means = partial(_mean_aps, min_score=min_score)
    return rows.implode().map_batches(means, return_dtype=pl.Float64, is_elementwise=True).alias("AP")


def _mean_aps(groups: pl.Series, min_score: MinScore | None) -> pl.Series:
    """The mean AP of each list of rows. An aggregate can't group again, so this does it for all at once."""
    rows = (
        groups.to_frame("rows").with_row_index("group").explode("rows").unnest("rows").drop_nulls("outcome")
    )
    if SEAL not in rows.columns or rows[SEAL].has_nulls():
        raise InputError(
            f"mean_average_precision needs the column {SEAL} of matches, which holds their protocol",
            "select it too, or match again if an earlier release made these rows",
        )
    means = pl.repeat(None, len(groups), dtype=pl.Float64, eager=True)
    kinds = rows.group_by("group").agg(settings=pl.when(is_one_run()).then(settings_number().first()))
    for (settings,), alike in kinds.group_by("settings"):
        interpolation, average = SETTINGS[settings]
        if interpolation is None:
            raise InputError(*OWN_WAY)
        found = (
            rows.lazy()
            .filter(pl.col("group").is_in(alike["group"].implode()))
            .group_by("group", "iou_threshold", *(["label"] if average == "macro" else []))
            .agg(_curve_ap(interpolation, min_score))
            .group_by("group")
            .agg(pl.col("AP").sort().mean())
            .collect()
        )
        means.scatter(found["group"], found["AP"])
    return means


def pr_curve(matches: pl.LazyFrame | pl.DataFrame, *, by: str | Sequence[str] = "label") -> pl.LazyFrame:
    """A row per counted detection, with the cumulative `tp`, `fp`, `precision` and `recall` of its curve.

    There is a curve for each `run`, `iou_threshold` and value of `by`; `by=[]` pools the classes. `envelope`
    is the best precision at this recall or a higher one. Recall is null where the curve has no counted
    object. A curve that has lost rows raises, as for `average_precision`.

    >>> matches = pl.DataFrame({"label": "car", "outcome": ["fp", "tp", "fn"], "rank": [1, 2, None]})
    >>> pr_curve(matches).select("precision", "recall").collect().rows()
    [(0.0, 0.0), (0.5, 0.5)]
    """
    keys = [by] if isinstance(by, str) else list(by)
    rows = matches.lazy()
    present = require_columns(rows, "matches", "outcome", "rank", *keys)
    if "iou_threshold" in present and "iou_threshold" not in keys:
        keys.append("iou_threshold")
    if "run" in present and "run" not in keys:
        keys.insert(0, "run")

    def per_curve(expression: pl.Expr) -> pl.Expr:
        return expression.over(keys) if keys else expression

    outcome = pl.col("outcome")
    carried = [c for c in ("detection_id", "score", "rank", "outcome") if c in present and c not in keys]
    return (
        rows.with_columns(_objects=per_curve(outcome.is_in(["tp", "fn"]).sum()))
        .filter(per_curve(is_sound_curve()) & outcome.is_in(["tp", "fp"]))
        .sort(*keys, _RANK)
        .with_columns(
            **{name: per_curve((outcome == name).cum_sum()).cast(pl.Int64) for name in ("tp", "fp")}
        )
        .with_columns(**rates(pl.col("tp"), pl.col("fp"), pl.col("_objects")))
        .with_columns(envelope=per_curve(pl.col("precision").cum_max(reverse=True)))
        .select(*keys, *carried, "tp", "fp", "precision", "recall", "envelope")
    )
