#!/usr/bin/env python3
"""Measure how often nominal 95 % intervals cover the population's value, for several methods.

    python benchmarks/coverage.py [--samples N] [--resamples N] [--seed N]

Each scenario simulates one population and cuts it into disjoint samples. The population's own score is the
target. The table has the share of samples whose interval holds it.
"""

import argparse
from dataclasses import dataclass

import numpy as np
import polars as pl

from polars_deteval.analysis.detection_scorer import DetectionScorer
from polars_deteval.analysis.resampling import Bootstrap, resampled, units_of
from polars_deteval.analysis.slices import Slices
from polars_deteval.engines import matcher_for
from polars_deteval.protocols import Protocol
from polars_deteval.tables import Tables

METRICS = ["AP", "AP50", "AR100"]


@dataclass(frozen=True)
class Scenario:
    """The shape of one sample."""

    classes: int
    objects_per_class: int
    images: int
    clusters: int | None = None
    skill: float = 0.0
    """Shifts how often, how surely and how tightly the model finds an object."""
    long_tail: bool = False
    """Whether a class's share falls as 1 / rank."""


def population(shape: Scenario, samples: int, rng: np.random.Generator) -> Tables:
    """Images differ in difficulty. A cluster's images share more of it, and favour the same classes."""
    count, classes = shape.images * samples, shape.classes
    cluster = np.arange(count) // (shape.images // (shape.clusters or shape.images))
    ease = rng.normal(0, 0.4, count) + rng.normal(0, 0.7 if shape.clusters else 0, cluster[-1] + 1)[cluster]
    prior = 1 / np.arange(1, classes + 1) if shape.long_tail else np.ones(classes)
    prior /= prior.sum()
    favourites = rng.choice(classes, (cluster[-1] + 1, 3 if shape.clusters is None else 8), p=prior)

    def scatter(per_image: float) -> tuple[np.ndarray, np.ndarray]:
        image = np.repeat(np.arange(count), rng.negative_binomial(3, 3 / (3 + per_image), count))
        favourite = favourites[cluster[image], rng.integers(favourites.shape[1], size=len(image))]
        return image, np.where(rng.random(len(image)) < 0.5, favourite, rng.choice(classes, len(image), p=prior))

    def boxes(image: np.ndarray, label: np.ndarray, x: np.ndarray) -> pl.DataFrame:
        frame = pl.DataFrame({"image_id": image, "label": label, "x": x.astype(float)})
        return frame.with_columns(pl.col("label").cast(pl.String), y=0.0, w=100.0, h=100.0)

    density = classes * shape.objects_per_class / shape.images
    image, label = scatter(density)
    x = 300 * (np.arange(len(image)) - np.searchsorted(image, image))
    skill = shape.skill + ease[image] + np.linspace(-0.6, 0.6, classes + 2)[1:-1][label]
    found = rng.logistic(skill + 1.7) > 0
    shift = rng.gamma(2, 6 * np.exp(-0.3 * skill))
    hits = boxes(image, label, x + shift).with_columns(score=rng.normal(2.4 + 0.6 * skill - shift / 25)).filter(found)
    stray_image, stray_label = scatter(density)
    strays = boxes(stray_image, stray_label, np.full(len(stray_image), -500))
    strays = strays.with_columns(score=rng.normal(0.4 - 0.5 * ease[stray_image]))
    return Tables(
        pl.DataFrame({"image_id": np.arange(count), "cluster": cluster, "sample": np.arange(count) // shape.images}),
        pl.DataFrame({"label": [str(number) for number in range(classes)]}),
        boxes(image, label, x).with_columns(annotation_id=pl.int_range(pl.len()), area=1e4, iscrowd=False, ignore=False),
        pl.concat([hits, strays]).with_columns(detection_id=pl.int_range(pl.len())),
    )
