"""The summary of a run: the whole, and each class."""

from dataclasses import dataclass

import polars as pl

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.support.threads import both

COUNTS = ("images", "annotations", "classes")


@dataclass(frozen=True)
class Summary:
    """A table, and what its reader should be told."""

    table: pl.DataFrame
    notes: list[str]
    frequent: pl.DataFrame | None = None
    """For the thin rows that then have an interval: the same columns, over the classes in `min_images`."""


def key_names(table: pl.DataFrame) -> list[str]:
    """The columns that name a summary's rows."""
    return table.columns[: table.columns.index(COUNTS[0])]


def summary_table(scorer: Scorer) -> pl.DataFrame:
    """The `summary` table: a row for the whole run, with a null `label`, then one for each class.

    A class's `images` are those that hold one of its objects.
    """
    whole = pl.DataFrame(
        {"label": [None], "images": [scorer.images.height]}, schema_overrides={"label": pl.String}
    )
    scores, support = both(lambda: scorer.scores(per_class=False), scorer.support)
    whole = pl.concat([whole, scores], how="horizontal_extend")
    holding = support.group_by("label").agg(images=pl.len().cast(pl.Int64))
    classes = (
        scorer.categories.select("label")
        .join(holding, on="label", how="left", maintain_order="left")
        .join(scorer.scores(per_class=True), on="label", how="left", maintain_order="left")
    )
    rows = pl.concat([whole, classes], how="diagonal_relaxed")
    return rows.select("label", pl.col(COUNTS).fill_null(0).cast(pl.Int64), *scorer.metric_names)
