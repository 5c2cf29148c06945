"""A summary with any of its options: slices, a cut-off, intervals."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import polars as pl

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.scoring.summary import Summary
from polars_deteval.analysis.slices.dimensions import By
from polars_deteval.analysis.slices.rows import Slices
from polars_deteval.analysis.uncertainty.resampling import MIN_UNITS, Bootstrap, resampled, units_of

if TYPE_CHECKING:
    import numpy as np
    from numpy.typing import NDArray


def thin_rows(thin: pl.Series) -> str:
    """How a note on thin rows opens."""
    which = "the run is" if len(thin) == 1 else f"{thin.sum():,} of {len(thin):,} rows are"
    return f"{which} too thin for an interval"


def _with_intervals(
    slices: Slices,
    units: pl.DataFrame,
    bootstrap: Bootstrap,
    bounded: Sequence[str] | None,
    wanted: NDArray[np.bool_] | bool = True,
) -> pl.DataFrame:
    """The scores, with bounds for the `bounded` metrics in the `wanted` rows."""
    from polars_deteval.analysis.uncertainty import intervals

    table = slices.scores()
    if bounded is not None:
        slices = slices.only(bounded)
    names = slices.metric_names
    sample_size, thin = intervals.sample_size_of(slices, units)
    estimates, wanted = intervals.as_values(table.select(names)), wanted & ~thin
    resamples = (
        resampled(slices.weighted(wanted).weigh, estimates.size, units["unit"], bootstrap)
        if wanted.any()
        else ()
    )
    spread = intervals.spread_of(estimates, resamples)
    low, high = intervals.metric_bounds(estimates, spread, sample_size, bootstrap.ci, names)
    columns = []
    for column in table:
        columns.append(column)
        if column.name in names:
            place = names.index(column.name)
            ends = {f"{column.name}_low": low[:, place], f"{column.name}_high": high[:, place]}
            columns += [intervals.as_column(*end) for end in ends.items()]
    return pl.DataFrame([*columns, pl.Series("thin", thin)])


def _enough_images(slices: Slices, units: pl.DataFrame, thin: pl.Series) -> int | None:
    """A `min_images` that leaves the thin rows only classes in `MIN_UNITS` units; None if it leaves none."""
    if slices.pooled:
        return None
    rare = pl.col("unit") < MIN_UNITS
    classes = (
        slices.support.filter(pl.col("row").is_in(thin.arg_true().implode()))
        .join(units, on="image_id")
        .group_by("row", "label")
        .agg(pl.col("image_id", "unit").n_unique())
        .filter(rare.any().over("row") & ~rare.all().over("row"))
    )
    return max([MIN_UNITS, *(classes.filter(rare)["image_id"] + 1)]) if classes.height else None


def summarize(
    scorer: Scorer,
    by: By | None,
    bootstrap: Bootstrap | None,
    common_classes: bool,
    *,
    metrics: Sequence[str] | None = None,
    bounded: Sequence[str] | None = None,
    min_images: int | None = None,
    frequent: bool = False,
) -> Summary:
    """A row per slice: its keys, `COUNTS` and the metrics; with a bootstrap, their bounds and `thin` too.

    `frequent` asks for `Summary.frequent`. `bounded` names the metrics that get bounds, if not all do.
    """

    def slices_with(scorer: Scorer, min_images: int | None) -> Slices:
        return Slices(scorer, by, common_classes=common_classes, min_images=min_images, metrics=metrics)

    def with_keys(table: pl.DataFrame) -> pl.DataFrame:
        return pl.DataFrame([*slices.keys(table.columns), *table])

    slices = slices_with(scorer, min_images)
    if bootstrap is None:
        return Summary(with_keys(slices.scores()), slices.notes)
    units = units_of(scorer.images, bootstrap.cluster)
    table = with_keys(_with_intervals(slices, units, bootstrap, bounded))
    if not (thin := table["thin"]).any():
        return Summary(table, slices.notes)
    enough, fallback = _enough_images(slices, units, thin), None
    remedy = "use more images, or larger slices"
    if enough is not None:
        remedy = f"--min-images {enough} (min_images={enough}) averages only the classes in so many images"
        if frequent:
            rows = with_keys(
                _with_intervals(
                    slices_with(slices.scorer, enough), units, bootstrap, bounded, thin.to_numpy()
                )
            )
            rows = rows.filter(thin & ~rows["thin"]).with_columns(min_images=pl.lit(enough, pl.Int64))
            fallback = rows if rows.height else None
    note = f"{thin_rows(thin)}, which needs each class in about {MIN_UNITS} {bootstrap.units}; {remedy}"
    return Summary(table, [*slices.notes, note], fallback)
