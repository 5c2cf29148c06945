"""How Ultralytics' `predictions.json` numbers the classes of a data set.

YOLO's label files count from 0. Its predictions count from 0 in older versions, from 1 in newer ones, and by
COCO's own ids on COCO. The file doesn't say which.
"""

from typing import NamedTuple

import polars as pl

from polars_deteval.formats.reading import Reading
from polars_deteval.messages import some

_UNUSED_BY_COCO = (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)
_CLEARLY = 1.1
"""Within this ratio, the images' classes can't tell two numberings apart, so diagnosis asks the boxes."""
_COCO_IDS = [number for number in range(1, 91) if number not in _UNUSED_BY_COCO]


class Numbering(NamedTuple):
    words: str
    offset: int | None
    """What to add to an id. None where the ids have gaps, and `truths_ids` has the truth's for each."""
    truths_ids: dict[int, int] | None = None

    def class_ids(self, ids: pl.Series) -> pl.Series:
        """The ids that the truth gives these classes."""
        if self.truths_ids is not None:
            return ids.replace_strict(self.truths_ids, default=-1, return_dtype=pl.Int64)
        return ids + self.offset


FROM_ZERO, FROM_ONE = Numbering("from 0", 0), Numbering("from 1", -1)
BY_COCO_IDS = Numbering("by COCO's ids, from 1 to 90", None, dict(zip(_COCO_IDS, range(80), strict=True)))


def find_numbering(
    detected: pl.DataFrame,
    labelled: pl.DataFrame,
    names: list[str] | None,
    count: int | None,
    reading: Reading,
) -> Numbering:
    """The only numbering under which every id is a class. Where several fit, the ids stay or are refused.

    `detected` and `labelled` have each side's `image_id` and `category_id`. `count` is the number of classes.
    """
    ids = detected["category_id"].drop_nulls().unique().sort()
    if ids.is_empty():
        return FROM_ZERO
    candidates = [FROM_ZERO, FROM_ONE]
    is_coco = names is not None and len(names) == 80 and (names[0], names[-1]) == ("person", "toothbrush")
    if is_coco and not BY_COCO_IDS.class_ids(ids).equals(FROM_ONE.class_ids(ids)):
        candidates.append(BY_COCO_IDS)
    last = count - 1 if count else float("inf")
    fitting = [one for one in candidates if one.class_ids(ids).is_between(0, last).all()]
    if not fitting:
        raise reading.error(
            f"has class ids from {ids[0]} to {ids[-1]}, which fit the data set's {count or 'own'} "
            "classes neither from 0 nor from 1",
            "name the model's classes with `label_map=`, or give `label_offset=`",
        )
    if len(fitting) > 1:
        hits = [_hits(one, detected, labelled) for one in fitting]
        if fitting[0] == FROM_ZERO and _CLEARLY * hits[0] >= max(hits):
            return FROM_ZERO
        remedies = (
            f"{'`label_map=`' if one.offset is None else f'`label_offset={one.offset}`'} if {one.words}"
            for one in fitting
        )
        raise reading.error(
            f"its class ids ({some(ids, 6)}) may be numbered in several ways, and don't fit the "
            "labels as they stand",
            f"give {', or '.join(remedies)}",
        )
    if fitting[0] != FROM_ZERO:
        reading.note(
            "label_join",
            f"the classes are read as numbered {fitting[0].words}: only then is each id, "
            f"from {ids[0]} to {ids[-1]}, one of the data set's {count} classes",
        )
    return fitting[0]


def seems_from_one(detected: pl.DataFrame, labelled: pl.DataFrame) -> bool:
    """Whether no id is 0, and counting from 1 finds far more of each image's classes."""
    if (detected["category_id"] < 1).any():
        return False
    return _hits(FROM_ONE, detected, labelled) > 1.5 * _hits(FROM_ZERO, detected, labelled) + 1


def find_order(
    detected: pl.DataFrame, labelled: pl.DataFrame, declared: list[int], reading: Reading
) -> Numbering:
    """For a COCO truth with these class ids. Ultralytics counts its classes in the order of those ids.

    Only ids that are not all classes are read so, and only if that finds more of each image's classes.
    """
    ids = detected["category_id"].drop_nulls().unique()
    orders = [Numbering(f"from {first}", None, dict(enumerate(sorted(declared), first))) for first in (0, 1)]
    fitting = [one for one in orders if one.class_ids(ids).is_in(declared).all()]
    if ids.is_in(declared).all() or len(fitting) != 1:
        return FROM_ZERO
    [only] = fitting
    if _hits(only, detected, labelled) <= _hits(FROM_ZERO, detected, labelled):
        return FROM_ZERO
    reading.note("label_join", f"the classes are read as numbered {only.words}, in the truth's order")
    return only


def _hits(numbering: Numbering, detected: pl.DataFrame, labelled: pl.DataFrame) -> int:
    """How many of the classes that are labelled in each image are detected there too."""
    renumbered = detected.with_columns(numbering.class_ids(detected["category_id"]))
    return labelled.unique().join(renumbered, on=["image_id", "category_id"], how="semi").height
