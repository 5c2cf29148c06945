"""A summary with any of its options: slices, a cut-off, intervals."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.analysis.slices.dimensions import By
from polars_deteval.analysis.slices.rows import Slices
from polars_deteval.analysis.uncertainty.resampling import Bootstrap, resampled, units_of


class Summary(NamedTuple):
    """A table, and what its reader should be told."""

    table: pl.DataFrame
    notes: list[str]


def thin_note(thin: pl.Series, bootstrap: Bootstrap) -> list[str]:
    """Why some rows have no interval, if any has none."""
    from polars_deteval.analysis.uncertainty.intervals import MIN_UNITS

    if not thin.any():
        return []
    which = "the run is" if len(thin) == 1 else f"{thin.sum():,} of {len(thin):,} rows are"
    units = "images" if bootstrap.cluster is None else f"values of {bootstrap.cluster!r}"
    return [
        f"{which} too thin for an interval, which needs each class spread over about {MIN_UNITS} {units}; "
        "use larger slices, or judge the frequent classes by label"
    ]


def _with_intervals(
    table: pl.DataFrame, slices: Slices, units: pl.DataFrame, bootstrap: Bootstrap
) -> pl.DataFrame:
    from polars_deteval.analysis.uncertainty import intervals

    names, sample_size = slices.metric_names, intervals.sample_size_of(slices, units)
    estimates, thin = intervals.as_values(table.select(names)), sample_size.thin[:, 0]
    resamples = () if thin.all() else resampled(slices.weighted(~thin), units["unit"], bootstrap)
    spread = intervals.spread_of(estimates, resamples)
    low, high = intervals.metric_bounds(estimates, spread, sample_size, bootstrap.ci, names)
    columns = table.select(COUNTS).get_columns()
    for place, name in enumerate(names):
        ends = {f"{name}_low": low[:, place], f"{name}_high": high[:, place]}
        columns += [table[name], *(intervals.as_column(*end) for end in ends.items())]
    return pl.DataFrame([*columns, pl.Series("thin", thin)])


def summarize(scorer: Scorer, by: By | None, bootstrap: Bootstrap | None, common_classes: bool) -> Summary:
    """A row per slice: its keys, `COUNTS` and the metrics; with a bootstrap, their bounds and `thin` too."""
    units = None if bootstrap is None else units_of(scorer.images, bootstrap.cluster)
    slices = Slices(scorer, by, common_classes=common_classes)
    table, notes = slices.scores(), slices.notes
    if bootstrap is not None and units is not None:
        table = _with_intervals(table, slices, units, bootstrap)
        notes += thin_note(table["thin"], bootstrap)
    return Summary(pl.DataFrame([*slices.keys(table.columns), *table]), notes)
