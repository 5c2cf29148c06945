"""Evidence that boxes were read in the wrong format, or that classes were joined by the wrong numbers.

It comes from a bounded sample of the best-scored detections, paired with the objects of their images.
"""

import polars as pl

from polars_deteval.matching.marks import is_region
from polars_deteval.protocols import Protocol
from polars_deteval.readers.base import BOX_FORMATS
from polars_deteval.tables import BOX, Tables
from polars_deteval.validation.checks.base import Columns, Derived
from polars_deteval.validation.diagnosis import formats, numbering
from polars_deteval.validation.shapes import image_sizes, is_bounded

SAMPLE = 1_000
_PAIRS = 30_000
_SMALLEST_SAMPLE = 48
"""Taken however many pairs they make, so the pairs are at most this many times the objects."""
_FEWEST_TO_TELL = 20

_FINITE = pl.all_horizontal(pl.col(side).is_finite() for side in BOX)


def evidence(tables: Tables, protocol: Protocol) -> Derived:
    """Derived columns for the annotations and for the detections."""
    if not is_bounded(protocol):
        return Derived()
    provenance, sizes = tables._provenance, image_sizes(tables.images)
    on_truth: Columns = {}
    on_detections: Columns = {}
    pairs = _pairs(tables, protocol, sizes)
    misread = formats.better_reading(pairs, provenance.box_format, provenance.truth_box_format)
    if misread:
        column = "_better_format" if misread.box_format in BOX_FORMATS else "_better_reading"
        (on_truth if misread.truth else on_detections)[column] = pl.lit(misread.box_format)
        pairs = misread.pairs
    if not (misread and misread.truth):
        if fitting := formats.fitting_format(tables.annotations, sizes, provenance.truth_box_format):
            on_truth["_fitting_format"] = pl.lit(fitting)
        elif formats.are_fractions(tables.annotations):
            on_truth["_fractions"] = pl.lit(True)
        elif not misread and formats.are_fractions(tables.detections) and _are_pixels(tables.annotations):
            on_detections["_fractions"] = pl.lit(True)
    if not misread and not on_detections:
        on_detections |= _hit_share(pairs)
    if not protocol.class_agnostic:
        on_detections |= numbering.better_labels(pairs, tables)
    return Derived({"annotations": on_truth, "detections": on_detections})


def _are_pixels(boxes: pl.DataFrame) -> bool:
    """Whether boxes are typically far larger than fractions could be."""
    return bool(boxes.select(pl.max_horizontal("w", "h").median() > 10).item())


def _hit_share(pairs: pl.DataFrame) -> Columns:
    """How many objects the sample hits, over how many it could; nothing where those are too few to tell."""
    possible = min(pairs["object"].n_unique(), pairs["detection"].n_unique())
    hit = pairs["object"].filter(pairs["iou"] >= formats.HIT).n_unique()
    return {"_hit_share": pl.lit(hit / possible)} if possible >= _FEWEST_TO_TELL else {}


def _best_scored(detections: pl.DataFrame) -> pl.DataFrame:
    """The best-scored detections, best first."""
    scores = detections["score"]
    if len(scores) > SAMPLE:
        # A selection finds the cut-off without sorting every score.
        cutoff = scores.filter(scores.is_finite()).quantile(1 - SAMPLE / len(scores), "lower")
        detections = detections[(scores >= (cutoff or 0.0)).arg_true()]
    # Ties are scattered by a multiplicative hash, lest a file sorted by class show only its first classes.
    scattered = pl.int_range(pl.len(), dtype=pl.UInt64) * 2_654_435_761 % 2**32
    usable = detections.filter(_FINITE, pl.col("score").is_finite())
    return usable.top_k(SAMPLE, by=["score", scattered], reverse=[False, True]).sort(
        "score", descending=True, maintain_order=True
    )


def _pairs(tables: Tables, protocol: Protocol, sizes: pl.DataFrame) -> pl.DataFrame:
    """A row per sampled detection and object on its image, with their `iou`. `detection` 0 is the best."""
    given_id = pl.col("category_id") if "category_id" in tables.detections.columns else pl.lit(None)
    sample = _best_scored(
        tables.detections.select(
            "image_id", "label", *BOX, "score", given_id.cast(pl.Int64, strict=False).alias("given_id")
        )
    )
    objects = tables.annotations.select("image_id", "label", *BOX, "iscrowd").with_row_index("object")
    objects = objects.filter(objects["image_id"].is_in(sample["image_id"].implode()))
    objects = objects.filter(_FINITE, ~pl.col("iscrowd"), ~is_region(protocol))
    within_budget = (pl.col("len").cum_sum() <= _PAIRS) | (pl.col("detection") < _SMALLEST_SAMPLE)
    sample = (
        sample.join(objects.group_by("image_id").len(), on="image_id", maintain_order="left")
        .with_row_index("detection")
        .filter(within_budget)
        .join(sizes, on="image_id", how="left")
    )
    pairs = sample.join(objects, on="image_id", suffix="_truth")
    return formats.with_iou(pairs.drop("image_id", "score", "len", "iscrowd"))
