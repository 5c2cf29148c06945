"""Checks that the detections look like a detector's whole output, and the scores like its confidences."""

from collections.abc import Callable
from typing import Any

import polars as pl

from polars_deteval.messages import some
from polars_deteval.protocols import rules_of
from polars_deteval.validation.diagnosis.sample import MOST_DETECTIONS, Sample
from polars_deteval.validation.diagnosis.significance import HIT, compare

_NEAR_COPY = 0.7
"""The loosest IoU at which detectors usually suppress."""
_HIGHEST_FLOOR = 0.2
_FEWEST = 20
_PAIRS = 50_000
_MATERIAL = 0.1
"""The share of objects or detections that a fault must touch."""

_SCORE = pl.col("score")


def _copies(sample: Sample, rows: pl.DataFrame) -> int:
    """How many rows nearly coincide with an earlier one of their class. Exact copies have their own rule."""
    rows = rows.drop("row", "object", strict=False).with_row_index("row")
    # A detection's keypoints have no scale to stand for an object's, so their bounds are compared.
    judge = sample if sample.geometry.covers_area else sample.bounds
    pairs = judge.pairs(rows, rows.rename({"row": "object"}).with_columns(iscrowd=False))
    pairs = pairs.filter(pl.col("row") > pl.col("object"), pl.col("iou").is_between(_NEAR_COPY, 1 - 1e-9))
    return pairs["row"].filter(rows["label"][pairs["row"]] == rows["label"][pairs["object"]]).n_unique()


def _near_duplicate(sample: Sample) -> str | None:
    """Only confident copies cost AP: detectors that need no suppression leave faint ones."""
    if not sample.is_bounded or sample.confident_score is None:
        return None
    confident = sample.best_scored.filter(sample.confident_score <= _SCORE)
    fewest = max(8, 2 * _MATERIAL * confident.height)
    # Bounds are far quicker to compare, and shapes nearly coincide only where those do.
    if sample.finer and _copies(sample.bounds, confident) < fewest:
        return None
    if (copies := _copies(sample, confident)) < fewest:
        return None
    # In a crowd the objects themselves overlap.
    objects = sample.objects.head(300)
    natural = _copies(sample, objects) / objects.height
    share = copies / confident.height
    return f"{share:.0%}" if share >= 2 * _MATERIAL + natural else None


def _score_order(sample: Sample) -> str | None:
    """The one test, with the worst-scored detections in the place of the best."""
    if sample.agrees_plainly:
        return None
    count = min(sample.detections.height // 3, _PAIRS // max(sample.images["objects"]), 150)
    best, worst = sample.detections.head(count), sample.detections.tail(count).reverse()

    def hits(rows: pl.DataFrame) -> pl.Series:
        """Both are the detector's own shapes, so a close hit is no surprise. An object counts once."""
        pairs = sample.pairs(rows, sample.objects).filter(pl.col("iou") >= HIT)
        return rows["row"].is_in(pairs.group_by("object").agg(pl.col("row").min())["row"].implode()) * HIT

    places = pl.select(image=pl.int_range(count) // 10, weight=1.0)
    return "" if compare(places, hits(worst), hits(best), slight=True).is_significant() else None


def _score_floor(sample: Sample) -> str | None:
    """A cut costs AP where the lowest scores left are still mostly hits, and objects remain to be found."""
    scores: Any = sample.detections["score"]
    if len(scores) < _FEWEST:
        return None
    certain = 100 if scores.max() > 50 else 1
    if not _HIGHEST_FLOOR * certain <= scores.min() < scores.max() <= certain:
        return None
    cost = sample.images["objects"].cum_sum() * len(scores) / sample.images.height
    if cost[0] > 5 * _PAIRS:  # one image alone is too crowded to compare
        return None
    last = max(int((cost <= _PAIRS).sum()), 1)
    found, objects = (rows.filter(pl.col("image") < last) for rows in (sample.detections, sample.objects))
    hits = sample.pairs(found, objects).filter(pl.col("iou") >= HIT)
    lowest = found.tail(max(found.height // 5, 10))
    precision = lowest["row"].is_in(hits["row"].implode()).sum() / max(lowest.height, 1)
    missed = 1 - hits["object"].n_unique() / max(objects.height, 1)
    # A cut leaves an edge: the scores don't thin out towards the lowest.
    edge = (scores <= scores.min() + 0.2 * (scores.max() - scores.min())).mean()
    if precision < HIT or missed < 2 * _MATERIAL or edge < 0.05:
        return None
    return f"{scores.min():.3g}"


def _detection_limit(sample: Sample) -> str | None:
    """Images with more objects than any image has detections, which all stop at that number."""
    limit: Any = sample.detections["count"].max()
    if limit is None or limit >= min(MOST_DETECTIONS, sample.protocol.max_detections or MOST_DETECTIONS):
        return None
    fuller = sample.images.filter(pl.col("objects") > limit)
    at_limit = fuller["image"].is_in(sample.detections.filter(count=limit)["image"].implode()).sum()
    beyond = (fuller["objects"] - limit).sum()
    if at_limit < max(5, 0.8 * fuller.height) or beyond < _MATERIAL / 2 * sample.objects.height:
        return None
    return str(limit)


def _whole_scores(sample: Sample) -> str | None:
    """Rounded scores, or class ids in the score's column. Whole percentages tie too seldom to matter."""
    scores = sample.detections["score"]
    if len(scores) < _FEWEST or (scores != scores.round()).any() or (distinct := scores.n_unique()) == 1:
        return None
    follows_class = sample.detections.n_unique(["label", "score"]) == sample.detections["label"].n_unique()
    return str(distinct) if distinct <= 10 or follows_class else None


def _class_for_score(sample: Sample) -> str | None:
    rows = sample.detections
    are_ids = rows["score"].eq_missing(rows["given_id"]).all()
    return "" if are_ids and rows.height >= _FEWEST and rows["score"].n_unique() > 1 else None


def _mixed_scores(sample: Sample) -> str | None:
    """Two scales beyond doubt: a percentage under 1 is seldom a hit, and rarer than one from 1 to 10."""
    if (share := _score_scale(sample)) is None:
        return None
    best = sample.expected_hits.filter(rank=0)
    sure = best.filter(_SCORE.is_between(0.25, 1), pl.col("iou") >= HIT).height
    return share if sure >= 5 * (1 + best.filter(_SCORE.is_between(1, 10, "right")).height) else None


def _score_scale(sample: Sample) -> str | None:
    """Fractions in some images and percentages in others."""
    scores: Any = sample.detections["score"]
    if scores.is_empty() or scores.min() < 0 or scores.max() <= 10:
        return None
    best = sample.detections.filter(rank=0)["score"]
    fractions, percentages = int((best <= 1).sum()), int((best > 10).sum())
    is_split = min(fractions, percentages) >= 3 and fractions + percentages >= 0.95 * len(best)
    return f"{fractions / len(best):.0%}" if is_split else None


def _unlabelled_images(sample: Sample) -> str | None:
    """Images with no annotation, on which the detector is as sure as it is of its hits."""
    if sample.confident_score is None or not sample.is_exhaustive:
        return None
    confident = sample.expected_hits.filter(sample.confident_score <= _SCORE)
    sure = (sample.on_empty_images >= sample.confident_score).sum()
    hits = (confident["iou"] >= HIT).sum()
    # Where many confident detections miss anyway, false alarms are no surprise.
    if sure < max(4, 0.5 * len(sample.on_empty_images)) or hits < max(_FEWEST / 2, 0.7 * confident.height):
        return None
    return f"{sure / len(sample.on_empty_images):.0%}"


def _joined_twice(sample: Sample) -> str | None:
    """Images in which every detection has an exact copy. Clipping makes a few copies, but never of all.

    A distributed sampler repeats too few images for the sample to hold them, so the whole table is searched.
    """
    if sample.detections["score"].n_unique() == 1:
        return None
    rows = sample.tables.detections
    # Only an image whose best score comes twice can be one, and those are quick to find.
    images = rows.group_by("image_id").agg(is_tied=(_SCORE.max() == _SCORE).sum() > 1)
    rows = rows.filter(pl.col("image_id").is_in(images.filter("is_tied")["image_id"].implode()))
    # Shards give only the best of an image, the last of which may have lost its copy.
    is_last = (_SCORE.min() == _SCORE).over("image_id") & (pl.len().over("image_id") == MOST_DETECTIONS)
    doubled = _doubled_images(sample, rows, ["score"], is_last)
    return some(doubled, 3) if len(doubled) else None


def truth_joined_twice(sample: Sample) -> str | None:
    """Likewise for the objects, unless the protocol merges copies itself. Real data sets have a few such."""
    if rules_of(sample.protocol).merges_identical:
        return None
    objects = sample.objects.with_columns(sample.images["image_id"].gather(sample.objects["image"]))
    share = len(_doubled_images(sample, objects, [])) / objects["image"].n_unique()
    return f"{share:.0%}" if share >= _MATERIAL else None


def _doubled_images(
    sample: Sample, rows: pl.DataFrame, keys: list[str], excused: pl.Expr | bool = False
) -> pl.Series:
    """The images whose every row has a copy; none, unless they have enough shapes to rule out padding."""
    if not sample.geometry.columns:
        return pl.Series()
    is_copied = pl.struct("image_id", "label", *keys, *sample.geometry.columns).is_duplicated() | excused
    images = rows.with_columns(copied=is_copied).group_by("image_id").agg(pl.all("copied"), pl.len())
    # The copies that come with an image listed twice have their own rule.
    ids = sample.tables.images["image_id"]
    doubled = images.filter("copied").remove(
        pl.col("image_id").is_in(ids.filter(ids.is_duplicated()).implode())
    )
    shapes = rows.join(doubled, on="image_id", how="semi").select(*sample.geometry.columns)
    return doubled["image_id"].sort() if 2 * shapes.n_unique() >= _FEWEST else pl.Series()


Sign = Callable[[Sample], str | None]

PROOFS: dict[str, Sign] = {
    "joined_twice": _joined_twice,
    "class_for_score": _class_for_score,
    "mixed_scores": _mixed_scores,
}
"""What no honest run shows."""

SIGNS: dict[str, Sign] = {
    "near_duplicate": _near_duplicate,
    "score_order": _score_order,
    "score_floor": _score_floor,
    "score_scale": _score_scale,
    "whole_scores": _whole_scores,
    "detection_limit": _detection_limit,
    "unlabelled_images": _unlabelled_images,
}
"""For each rule, what gives the figure for its message, or None."""
