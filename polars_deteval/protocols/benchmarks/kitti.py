"""KITTI's object benchmark: three classes at three levels, in the picture, from above or in space."""

from collections.abc import Iterator
from dataclasses import replace

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.messages import Message, some
from polars_deteval.protocols.marking import with_copies
from polars_deteval.protocols.rules import MetricSpec, Rules, Subset, Truth
from polars_deteval.tables import Tables

SLOTS = 40
"""The development kit reads precision at up to this many scores, after the first."""

_THRESHOLDS = {"Car": 0.7, "Pedestrian": 0.5, "Cyclist": 0.5}
_NEIGHBOURS = {"label": ["Van", "Person_sitting"], "copy_label": ["Car", "Pedestrian"]}
_LABELS = (*_THRESHOLDS, *_NEIGHBOURS["label"], "Truck", "Tram", "Misc", "DontCare")
_LABEL = pl.col("label")


def _level(height: int, occluded: int, truncated: float) -> Subset:
    is_clear = (pl.col("occluded") <= occluded) & (pl.col("truncated") <= truncated)
    return Subset(objects=is_clear & (pl.col("h") > height), detections=pl.col("h") >= height)


_LEVELS = {"easy": _level(40, 0, 0.15), "moderate": _level(25, 1, 0.3), "hard": _level(25, 2, 0.5)}


def _recognise(truth: Truth) -> bool:
    """By its fields and its classes, with boxes in space. Other sets borrow only its format."""
    objects, fields = truth.objects, ("truncated", "occluded", "length_3d")
    if not all(objects.schema.get(name, pl.Null()).is_numeric() for name in fields):
        return False
    if objects.schema.get("label") != pl.String or not (objects["length_3d"] > 0).any():
        return False
    labels = set(objects["label"].unique().str.to_lowercase())
    return labels <= set(map(str.lower, _LABELS)) and not labels.isdisjoint(map(str.lower, _THRESHOLDS))


def _resembles(tables: Tables) -> bool:
    has_classes = tables.categories["label"].is_in(list(_THRESHOLDS)).any()
    return has_classes and tables._provenance.formats.get("truth") == "kitti"


def _reported(tables: Tables) -> list[str]:
    """The classes that are detected at all. If none is, all score 0."""
    has_shape = pl.col("box3d").is_not_null() if "box3d" in tables.detections.columns else pl.col("x") >= 0
    detected = set(tables.detections.filter(has_shape)["label"].unique())
    return [label for label in _THRESHOLDS if label in detected] or list(_THRESHOLDS)


def _mark(tables: Tables) -> Tables:
    """What counts is the hard level, which holds the others. A van has a copy that is an ignored car."""
    classes, hard = _reported(tables), _LEVELS["hard"]
    detected = tables.detections["label"].unique().sort()
    if len(detected) and not detected.is_in(list(_THRESHOLDS)).any():
        cause = f"KITTI scores only {some(list(_THRESHOLDS))}, and the detections have {some(detected)}"
        raise InputError(cause, "score them with `protocol='coco'`")
    annotations = with_copies(tables.annotations, pl.DataFrame(_NEIGHBOURS)).with_columns(
        left_out=~_LABEL.is_in(classes), ignore=pl.col("ignore") | ~hard.objects.fill_null(False)
    )
    detections = tables.detections.with_columns(left_out=~_LABEL.is_in(classes) | ~hard.detections)
    categories = pl.DataFrame({"label": classes}).join(
        tables.categories, on="label", how="left", maintain_order="left"
    )
    return replace(tables, categories=categories, annotations=annotations, detections=detections)


def _quirks(tables: Tables) -> Iterator[Message]:
    classes, objects = _reported(tables), tables.annotations
    if lacking := [label for label in _THRESHOLDS if label not in classes and label in objects["label"]]:
        yield Message(
            f"nothing is detected as {' or '.join(lacking)}, so, as in KITTI's development kit, only "
            f"{' and '.join(classes)} {'are' if classes[1:] else 'is'} scored",
            "set this run's AP beside others class by class. `require=` fails for such a class, unless its "
            f"condition starts with: label in ({', '.join(map(repr, lacking))}) or",
        )
    counts = {
        f"{level} {label}": objects.filter(subset.objects, label=label).height
        for label in classes
        for level, subset in _LEVELS.items()
    }
    if few := [f"{count} {name}" for name, count in counts.items() if 0 < count <= SLOTS]:
        yield Message(
            f"with n objects, up to {SLOTS}, KITTI's development kit gives a perfect detector only "
            f"(n - 1) / {SLOTS}, and this truth has {', '.join(few)}. The run has that low number",
            "score more frames",
        )


KITTI = Rules(
    reference="KITTI's development kit",
    description=(
        "At each of 41 scores, the objects in turn take the free detection that they overlap most, "
        "{thresholds}. AP is that of the moderate level. Errors and cut-offs are those of the hard "
        f"level, matched in order of score. In a slice, a class with up to {SLOTS} objects has its "
        "precision read at true recalls, since the development kit's number would be too low."
    ),
    geometry="box3d",
    geometries=("box3d", "box"),
    similarities=("iou", "bev"),
    iou_thresholds=(),
    class_thresholds=_THRESHOLDS,
    strictly_above=True,
    max_detections=None,
    interpolation="40-point",
    scorer="polars_deteval.tasks.detection.scorers.kitti:KittiMetric",
    interpolations=("40-point", "11-point"),
    fixed_settings=("average", "class_agnostic", "count_ignored", "max_detections"),
    matching="best-free",
    later_wins_ties=False,
    subsets={f"{level} level": subset for level, subset in _LEVELS.items()},
    metrics=(
        MetricSpec("AP", "precision", "moderate level"),
        *(MetricSpec(level, "precision", f"{level} level") for level in _LEVELS),
    ),
    matches_hold="the hard level",
    labels=_LABELS,
    object_columns={"ignore": pl.col("ignore") | ~_LABEL.is_in(list(_THRESHOLDS))},
    mark=_mark,
    drops_undetected_classes=True,
    needs={"annotations": ("truncated", "occluded", "h"), "detections": ("h",)},
    needs_results=True,
    quirks=_quirks,
    recognise=_recognise,
    resembles=_resembles,
)
