"""Diagnoses pairs of label maps from their `pixels`: a row per `image_id`, `truth` and `predicted` value."""

from collections import Counter
from collections.abc import Iterator, Mapping
from functools import partial

import polars as pl

from polars_deteval.messages import Message
from polars_deteval.validation.diagnosis.classes.renumbering import (
    LABEL,
    TRUTH,
    Renumbered,
    Renumbering,
    best_renumbering,
    needs_a_look,
    worth,
)
from polars_deteval.validation.diagnosis.sample import spread
from polars_deteval.validation.diagnosis.significance import CLOSE, HIT

_IMAGES = 200
_LISTED = 40
_LINES = 4
"""A value is a sliver of an image if it would fill no more than this many lines across and down."""
_FEWEST_STRAYS = _FEWEST_RENAMED = 3
_MANY_SLIVERS = 40
_FEW_CLASSES = 20
"""A noisy model of PASCAL VOC or Cityscapes may scatter slivers of every value up to this."""
_OVERSHOOT = 1.25
"""How far past an edge's higher value a sharpening filter may go."""

_PIXELS = pl.col("pixels")


def renumbered_maps(
    pixels: pl.DataFrame, images: pl.DataFrame, stored: Mapping[int, int], declared: list[int]
) -> Renumbered | None:
    """`stored` has each value of the truth's files with the class that it is read as."""
    chosen = spread(images.select("image_id").with_row_index("image"), _IMAGES)
    cells = pixels.join(chosen, "image_id").with_columns(
        true=_PIXELS.sum().over("image", "truth"), found=_PIXELS.sum().over("image", "predicted")
    )
    # A class in an image votes for the value that covers most of it.
    votes = cells.filter(HIT * pl.col("true") < _PIXELS, pl.col("predicted").is_not_null()).sort(
        "image", "truth"
    )
    iou = _PIXELS / (pl.col("true") + pl.col("found") - _PIXELS)
    votes = votes.select("image", TRUTH.cast(pl.String), label=pl.col("predicted").cast(pl.String), iou=iou)
    if votes["truth"].n_unique() < 2 or not needs_a_look(votes):
        return None
    classes = pixels["truth"].unique().sort()
    usual = worth(classes.cast(pl.String), pl.Series(declared, dtype=pl.Int64).cast(pl.String))
    # No honest model outlines regions closely and yet gets the class of every one wrong.
    all_wrong = (LABEL != TRUTH).all() & (pl.col("iou") >= CLOSE)
    votes = votes.with_columns(worth=pl.when(all_wrong).then(1.0).otherwise(usual))
    remedy = partial(_remedy, stored)

    def described(mapping: dict[str, str]) -> Message:
        values = {int(truth): int(label) for label, truth in mapping.items()}
        return Message("by one consistent mapping", remedy(values))

    candidates = (
        Renumbering(
            Message(words, remedy(mapping)),
            LABEL.replace_strict({str(new): str(old) for old, new in mapping.items()}, default=None),
            next((str(old) for old, new in mapping.items() if new < 0), None),
        )
        for words, mapping in _mappings(votes, classes.to_list())
    )
    if found := best_renumbering(votes, candidates, described=described):
        return found
    mapping = _of_other_values(votes, [*classes, *declared])
    return Renumbered(described(mapping), LABEL.replace(mapping), is_certain=True) if mapping else None


def _of_other_values(votes: pl.DataFrame, known: list[int]) -> dict[str, str]:
    """Each predicted value's class, if all but one class are outlined closely under values that are none.

    That is plain in a few images, whose votes are too few for the test.
    """
    wrong, right = votes.filter(LABEL != TRUTH), votes.filter(LABEL == TRUTH)
    pairs = wrong.select("label", "truth").unique(maintain_order=True)
    is_plain = (pl.col("iou") >= CLOSE) & ~LABEL.is_in(list(map(str, known)))
    is_one_to_one = pairs["label"].n_unique() == pairs["truth"].n_unique() == pairs.height >= _FEWEST_RENAMED
    is_whole = right["truth"].n_unique() <= 1 and wrong.select(is_plain.all()).item()
    if not (is_one_to_one and is_whole):
        return {}
    # A model may confuse a few classes, but not with values so far beyond them as gray levels are.
    return dict(pairs.rows()) if max(map(int, pairs["label"])) > 4 * max(known) else {}


def _mappings(votes: pl.DataFrame, classes: list[int]) -> Iterator[tuple[str, dict[int, int]]]:
    """Simple mappings from true values to predicted ones. A class that becomes negative is ignored."""
    shifts = Counter(int(label) - int(truth) for label, truth in votes.select("label", "truth").iter_rows())
    del shifts[0]
    for shift, _ in shifts.most_common(1):
        yield f"by one shift of {shift:+d}", {value: value + shift for value in classes}
    for first in (0, 1):
        yield (
            f"because the predictions number them by position, from {first}",
            {value: place for place, value in enumerate(classes, first)},
        )


def _remedy(stored: Mapping[int, int], mapping: dict[int, int]) -> str:
    """The whole of `remap`, with what it did before."""
    remap = {value: mapping.get(read, read) for value, read in sorted(stored.items())}
    changed = {value: new for value, new in remap.items() if value != new}
    if len(changed) > _LISTED:
        first = dict(list(changed.items())[:3])
        return f"map each true value to the predicted one, in a JSON object that starts as `remap={first}`"
    return f"pass `remap={changed}`" if changed else "leave out `remap=`"


def stray_values(
    pixels: pl.DataFrame, images: pl.DataFrame, side: str, other: str, declared: list[int]
) -> list[int]:
    """The values that blending leaves along the edges of one side's regions, if most of its values are such.

    They are slivers that nothing declares and that the other side never has, or else far too many slivers.
    """
    regions = pixels.drop_nulls(side).group_by("image_id", side).agg(_PIXELS.sum())
    regions = regions.join(images.select("image_id", "width", "height"), "image_id")
    is_sliver = (
        pl.min_horizontal(
            _LINES * (pl.col("width") + pl.col("height")), pl.col("width") * pl.col("height") / 10
        )
        >= _PIXELS
    )
    unexplained = ~pl.col(side).is_in(pixels[other].drop_nulls().unique().implode())
    if side == "truth":
        unexplained |= is_sliver.sum().over("image_id") >= _MANY_SLIVERS
    regions = regions.with_columns(stray=is_sliver & unexplained & ~pl.col(side).is_in(declared))
    stray = pl.col("stray")
    by_image = regions.group_by("image_id").agg(
        stray.sum(), pl.len(), share=_PIXELS.filter(stray).sum() / _PIXELS.sum()
    )
    # An image of one value has no edge, and edges are a small part of any other.
    by_image = by_image.filter(pl.col("len") > 1)
    blended = by_image.filter(stray >= _FEWEST_STRAYS, stray >= 0.6 * pl.col("len"), pl.col("share") <= 0.25)
    if blended.height < max(1, 0.2 * by_image.height):
        return []
    return (
        regions.filter("stray", pl.col("image_id").is_in(blended["image_id"].implode()))[side]
        .unique()
        .to_list()
    )


def are_surely_blended(strays: list[int], pixels: pl.DataFrame, side: str) -> bool:
    """Whether the strays far outnumber their side's other values, and lie between them as blends must."""
    solid = set(pixels[side].drop_nulls().unique()) - set(strays)
    if len(solid) < 2 or len(strays) < 3 * len(solid):
        return False
    if max(strays) > _FEW_CLASSES and len(strays) >= 5 * len(solid):
        return bool(min(solid) < min(strays) and max(strays) < max(solid))
    between = max(strays) - min(solid) + 1 - sum(value <= max(strays) for value in solid)
    if len(strays) < 0.9 * between:  # A blend leaves out few values.
        return False
    # Noise would scatter the same values in every image. A blend stays under its own image's highest class.
    value = pl.col(side)
    images = pixels.group_by("image_id").agg(
        highest=value.max(), ceiling=value.filter(~value.is_in(strays)).max() * _OVERSHOOT + 1
    )
    stays_under = (pl.col("highest") <= pl.col("ceiling")).all()
    is_telling = pl.col("ceiling").filter(pl.col("ceiling") > 1).min() < max(strays) / 2
    return bool(images.select(stays_under & is_telling).item())
