"""Tries the other readings of a box's four numbers."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import polars as pl

from polars_deteval.geometry.tiles import overlap
from polars_deteval.readers.base import BOX_FORMATS
from polars_deteval.tables import BOX

_TRUTH_BOX = tuple(f"{side}_truth" for side in BOX)

HIT = 0.5
_CLEAR_HIT = 0.6
_MARGIN = 0.15
"""A reading wins a detection when it makes it a hit, with an IoU this much above the other reading's."""
_WINS_PER_LOSS = 5
_FEWEST_WINS = 4
"""Objects. Fewer can be chance: a box that is off by half its size is perfect as `cxcywh`."""
_SMALLEST_SHARE = 0.03
_TRIED = 300
_Y_FIRST = "{} with y before x, as TensorFlow writes them; swap the two axes"


class Reading(NamedTuple):
    """A better way to read one side."""

    truth: bool
    box_format: str
    """One of `BOX_FORMATS`, or else words for a reading that no flag gives."""
    pairs: pl.DataFrame
    """The pairs as they are under it."""


def _reread(names: Sequence[str], given: str, other: str, *, y_first: bool = False) -> list[pl.Expr]:
    """The box that `other` makes of the numbers that `given` turned into the columns `names`."""
    x, y, w, h = map(pl.col, names)
    scale = [pl.col("width"), pl.col("height")] * 2
    numbers = {"xywh": [x, y, w, h], "xyxy": [x, y, x + w, y + h], "cxcywh": [x + w / 2, y + h / 2, w, h]}[
        given.removeprefix("rel-")
    ]
    if given.startswith("rel-"):
        numbers = [number / side for number, side in zip(numbers, scale, strict=True)]
    if y_first:
        numbers = [numbers[place] for place in (1, 0, 3, 2)]
    if other.startswith("rel-"):
        numbers = [number * side for number, side in zip(numbers, scale, strict=True)]
    a, b, c, d = numbers
    box = {"xywh": [a, b, c, d], "xyxy": [a, b, c - a, d - b], "cxcywh": [a - c / 2, b - d / 2, c, d]}[
        other.removeprefix("rel-")
    ]
    return [side.alias(name) for side, name in zip(box, names, strict=True)]


def _other_formats(given: str | None) -> list[str]:
    return [other for other in BOX_FORMATS if other != given] if given in BOX_FORMATS else []


def with_iou(pairs: pl.DataFrame) -> pl.DataFrame:
    """The pairs with their `iou`, which is 0 where a box is inside out or unknown."""
    iou = overlap([*map(pl.col, BOX)], [*map(pl.col, _TRUTH_BOX)], pl.lit(False), inclusive=False)
    # A lazy plan computes the intersection once.
    return pairs.lazy().with_columns(iou=iou.fill_null(0.0)).collect(engine="in-memory")


def _best(pairs: pl.DataFrame) -> pl.DataFrame:
    """Each detection's best `iou` and the `object` that gives it, whatever their classes."""
    nearest = pl.col("object").filter(pl.col("iou") == pl.col("iou").max()).min()
    return pairs.group_by("detection").agg(pl.col("iou").max(), nearest).sort("detection")


def _candidates(
    tried: pl.DataFrame, box_format: str | None, truth_box_format: str | None
) -> Iterator[tuple[bool, str, list[pl.Expr], int]]:
    """Each other reading: whether it is the truth's, its name, its box, and how many objects it must win."""
    for truth, names, given in ((False, BOX, box_format), (True, _TRUTH_BOX, truth_box_format)):
        is_relative = str(given).startswith("rel-")
        may_be_relative = is_relative or are_fractions(tried, names)
        for other in _other_formats(given):
            if may_be_relative or not other.startswith("rel-"):
                # Fractions never pass for pixels by chance, so one object is proof.
                fewest = 1 if other.startswith("rel-") != is_relative else _FEWEST_WINS
                yield truth, other, _reread(names, str(given), other), fewest
                if not truth and other.endswith("xyxy"):
                    yield (
                        False,
                        _Y_FIRST.format(other),
                        _reread(BOX, str(given), other, y_first=True),
                        2 * _FEWEST_WINS,
                    )
    if box_format in BOX_FORMATS:
        yield (
            False,
            _Y_FIRST.format(box_format),
            _reread(BOX, box_format, box_format, y_first=True),
            2 * _FEWEST_WINS,
        )
    for name, box in _resized(tried):
        yield False, name, box, 2 * _FEWEST_WINS


def _resized(tried: pl.DataFrame) -> Iterator[tuple[str, list[pl.Expr]]]:
    """Boxes left in the pixels of a network's square input, whose side is about as far as they reach."""
    x, y, w, h = map(pl.col, BOX)
    width, height = pl.col("width"), pl.col("height")
    reach = tried.unique("detection").select(pl.max_horizontal(x + w, y + h).quantile(0.98, "higher")).item()
    if not reach > 2:
        return
    across, down, longer = width / reach, height / reach, pl.max_horizontal(width, height)
    both = longer / reach
    ways = {
        "stretched": [x * across, y * down, w * across, h * down],
        "shrunk or enlarged": [x * both, y * both, w * both, h * both],
        "letterboxed": [
            x * both - (longer - width) / 2,
            y * both - (longer - height) / 2,
            w * both,
            h * both,
        ],
    }
    for way, box in ways.items():
        name = f"pixels of the image {way} to about {reach:.0f} across; scale them back to the original image"
        yield name, [side.alias(column) for side, column in zip(box, BOX, strict=True)]


def better_reading(
    pairs: pl.DataFrame, box_format: str | None, truth_box_format: str | None
) -> Reading | None:
    """The reading of either side under which the two agree far better, if there is one.

    Readings are compared detection by detection. In a crowd any reading scores hits by chance, but then it
    loses about as many detections to the given reading as it wins.
    """
    tried = pairs.filter(pl.col("detection") < _TRIED)
    given = _best(tried)["iou"]
    # Where a third agree closely, no other reading can win five for each that it loses.
    if given.is_empty() or (given >= 0.8).sum() * 3 >= len(given):
        return None
    candidates = []
    for truth, other, box, fewest in _candidates(tried, box_format, truth_box_format):
        reread = with_iou(tried.with_columns(box))
        found = _best(reread)
        if _is_far_better(found, given, fewest) and (
            other in BOX_FORMATS or _is_far_better(found, _resized_in_place(tried, reread), fewest)
        ):
            # Misreading one side as the other was misread makes them agree too, but outside the image.
            merit = (-_misfits(reread, _TRUTH_BOX), float(found["iou"].sum()) * (0.8 if truth else 1.0))
            candidates.append((merit, truth, other, box))
    if not candidates:
        return None
    _, truth, other, box = max(candidates, key=lambda candidate: candidate[0])
    return Reading(truth, other, with_iou(pairs.with_columns(box)))


def _resized_in_place(pairs: pl.DataFrame, reread: pl.DataFrame) -> pl.Series:
    """Each detection's best IoU with its new size about its old centre.

    A detector that only draws its boxes too large gains as much from this, and is not misread.
    """
    x, y, w, h = (pairs[side] for side in BOX)
    across, down = reread["w"], reread["h"]
    return _best(with_iou(reread.with_columns(x=x + (w - across) / 2, y=y + (h - down) / 2)))["iou"]


def _is_far_better(found: pl.DataFrame, given: pl.Series, fewest_objects: int) -> bool:
    iou = found["iou"]
    wins = (iou >= HIT) & (iou > given + _MARGIN)
    losses = (given >= HIT) & (given > iou + _MARGIN)
    needed = max(_WINS_PER_LOSS * losses.sum(), _SMALLEST_SHARE * len(given))
    # Hits by chance barely pass the threshold, so twice as many of those are needed.
    needed *= 2 if (iou.filter(wins) < _CLEAR_HIT).sum() * 2 > wins.sum() else 1
    return wins.sum() >= needed and found["object"].filter(wins).n_unique() >= fewest_objects


def _misfits(boxes: pl.DataFrame, names: Sequence[str] = BOX) -> int:
    """How many boxes are inside out, or over a pixel outside their image."""
    x, y, w, h = map(pl.col, names)
    beyond = (x + w > pl.col("width") + 1) | (y + h > pl.col("height") + 1)
    return int(boxes.select((beyond | (x < -1) | (y < -1) | (w < 0) | (h < 0)).sum()).item())


def _spaced(rows: pl.DataFrame, count: int) -> pl.DataFrame:
    """About `count` rows, evenly spaced. `gather_every` would pass over them all."""
    return rows[pl.int_range(0, rows.height, max(1, rows.height // count), eager=True)]


def fitting_format(annotations: pl.DataFrame, sizes: pl.DataFrame, given: str | None) -> str | None:
    """The reading under which the truth fits its images, where many boxes leave them as read.

    It needs no detections, and so catches both sides misread alike, which agree with each other.
    """
    boxes = _spaced(annotations.select("image_id", *BOX), 2_000).join(sizes, on="image_id")
    count = _misfits(boxes)
    if count < max(16, 0.05 * boxes.height):
        return None
    # Corners may also fit when read as a centre and a size; the reverse is far rarer, so they come first.
    for other in _other_formats(given):
        if _misfits(boxes.with_columns(_reread(BOX, str(given), other))) * 20 <= count:
            return other
    return None


def are_fractions(boxes: pl.DataFrame, names: Sequence[str] = BOX) -> bool:
    """Whether the numbers of nearly every box look like fractions of an image."""
    sample = _spaced(boxes.select(names), 1_000)
    small = pl.all_horizontal(pl.all().abs() <= 1.5).mean() >= 0.95
    return bool(sample.select(small & pl.nth(2).abs().is_between(0, 1, "none").any()).item())
