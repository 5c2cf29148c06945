"""Which differences are sure, allowing for how many were looked at."""

from collections.abc import Sequence
from itertools import groupby

import polars as pl

ROUNDING = 1e-12


def verdicts(differences: pl.DataFrame, alpha: float, costs: Sequence[str] = ()) -> pl.Series:
    """`better`, `worse` or null for each row's `difference`, by Holm's test on each `metric`'s `p_value`s.

    Where no difference is real, a metric gets any verdict with a chance of at most `alpha`. For `costs`,
    less is better.
    """
    p_value = pl.col("p_value")
    adjusted = (p_value * p_value.cum_count(reverse=True)).cum_max().over("metric")
    improved = (pl.col("difference") > 0) != pl.col("metric").is_in(list(costs))
    verdict = pl.when(adjusted < alpha).then(
        pl.when(improved).then(pl.lit("better")).otherwise(pl.lit("worse"))
    )
    ordered = differences.with_row_index("row").sort("p_value", nulls_last=True)
    return ordered.select("row", verdict=verdict).sort("row")["verdict"]


def regressions(differences: pl.DataFrame, metric: str, *, needs_verdict: bool) -> pl.DataFrame:
    """The rows with a sure loss, the largest first. With `needs_verdict`, those with no interval too."""
    fails = pl.col("verdict") == "worse"
    if needs_verdict:
        fails |= pl.col("difference_low").is_null()
    return differences.filter(fails, metric=metric).sort("difference")


def winner() -> pl.Expr:
    """`a` or `b` where the interval excludes 0, or without an interval where the difference isn't 0."""
    low, high = (pl.coalesce(f"^difference_{end}$", "difference") for end in ("low", "high"))
    return pl.when(low > ROUNDING).then(pl.lit("b")).when(high < -ROUNDING).then(pl.lit("a"))


def who_leads(thresholds: pl.DataFrame, a: str, b: str, measure: str) -> tuple[bool, str]:
    """Whether the winner changes with the threshold, and a sentence that says who leads where.

    A tie at the loosest threshold that breaks at a stricter one is a change: it is how loose boxes show.
    """
    winners, stretches = thresholds["winner"].to_list(), []
    for side, rows in groupby(thresholds.select("winner", "iou_threshold").rows(), key=lambda row: row[0]):
        first, *others = (threshold for _, threshold in rows)
        span = f"{first} to {others[-1]}" if others else str(first)
        leader = {"a": a, "b": b, None: "neither"}[side]
        stretches.append(f"{leader} leads at {measure} {span}")
    changes = len({winners[0], *filter(None, winners)}) > 1
    unsure = "thin" not in thresholds.columns or thresholds["thin"].any()
    opening = f"the winner changes with the {measure} threshold: " if changes else ""
    caveat = " (without intervals, so this may be chance)" if unsure else ""
    return changes, opening + "; ".join(stretches) + caveat
