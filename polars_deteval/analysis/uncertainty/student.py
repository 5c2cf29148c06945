"""Student's t, through Wallace's transformation to a normal deviate: within 1 % from 4 degrees of freedom."""

from __future__ import annotations

from statistics import NormalDist

import polars as pl


def _scale(freedom: pl.Expr) -> pl.Expr:
    return (8 * freedom + 1) / (8 * freedom + 3)


def as_normal(t: pl.Expr, freedom: pl.Expr) -> pl.Expr:
    """The normal deviate with the same tail area as `t`."""
    return t.sign() * _scale(freedom) * (freedom * (t * t / freedom).log1p()).sqrt()


def critical(level: float, freedom: pl.Expr) -> pl.Expr:
    """How many standard errors a two-sided interval reaches each way."""
    z = NormalDist().inv_cdf((1 + float(level)) / 2) / _scale(freedom)
    return (freedom * ((z * z / freedom).exp() - 1)).sqrt()
