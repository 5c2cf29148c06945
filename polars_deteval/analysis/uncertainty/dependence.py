"""Notices images that are not independent, such as the frames of one video, when no cluster was given."""

import math
from collections.abc import Callable

import polars as pl

from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.analysis.uncertainty.resampling import MIN_UNITS, can_cluster
from polars_deteval.tables import IMAGES

MIN_DESIGN_EFFECT = 1.5
_SIGNIFICANCE = 0.01


def image_residuals(scorer: Scorer, *, less: Scorer | None = None) -> pl.DataFrame:
    """Each `image_id` with its `residual`: its influence on the first metric, less its classes' average.

    With `less`, it is the influence on the difference from that run.
    """
    influence, weight = pl.col("influence"), pl.col("weight")
    expected = (weight * (influence.sum() / weight.sum()).over("label")).fill_nan(0.0)
    residuals = scorer.image_influence()[1].select("image_id", residual=influence - expected)
    if less is not None:
        residuals = pl.concat([residuals, image_residuals(less).with_columns(-pl.col("residual"))])
    return residuals.group_by("image_id").agg(pl.col("residual").sum())


def _design_effect(residuals: pl.Series, groups: pl.Series) -> tuple[float, float]:
    """The variance of a sum over these groups, over that for independent images (Kish), and its p-value.

    Under independence the ratio is about chi-squared over its degrees of freedom (Satterthwaite).
    """
    from scipy.special import chdtrc

    residual = pl.col("residual")
    grouped = pl.DataFrame({"residual": residuals, "group": groups}).group_by("group")
    sums = grouped.agg(total=residual.sum(), squares=(residual**2).sum(), fourths=(residual**4).sum())
    squares = sums["squares"].to_numpy()
    independent, cross_terms = squares.sum(), (squares**2 - sums["fourths"].to_numpy()).sum()
    if independent < 1e-12 or cross_terms <= 0:
        return 1.0, 1.0
    effect, freedom = (sums["total"] ** 2).sum() / independent, independent**2 / cross_terms
    return float(effect), float(chdtrc(freedom, effect * freedom))


def dependence_note(images: pl.DataFrame, residuals: Callable[[], pl.DataFrame]) -> str | None:
    """Names the image column whose groups are furthest from independent, if any is far.

    `residuals` gives rows like those of `image_residuals`. It is called only if a column could be a cluster.
    """
    columns = [
        column
        for column in images
        if column.name not in IMAGES and can_cluster(column) and MIN_UNITS <= column.n_unique() < len(column)
    ]
    if not columns:
        return None
    own = images.select("image_id").join(residuals(), on="image_id", how="left", maintain_order="left")
    centred = own.select(pl.col("residual").fill_null(0.0) - pl.col("residual").fill_null(0.0).mean())
    found = []
    for column in columns:
        effect, p_value = _design_effect(centred.to_series(), column)
        if effect >= MIN_DESIGN_EFFECT and p_value < _SIGNIFICANCE / len(columns):
            found.append((round(effect, 6), column.name))
    if not found:
        return None
    effect, name = max(found)
    return (
        f"images with the same {name!r} have alike results. If they are related, as a video's frames are, "
        f"intervals should be about {math.sqrt(effect):.1f} times as wide, and what seems sure may be "
        f"chance; --cluster {name} (cluster={name!r}) allows for that"
    )
