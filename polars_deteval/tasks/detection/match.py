"""`match`: the `matches` table of a user's own frames, as a lazy query."""

from collections.abc import Sequence
from typing import Unpack

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry import geometry_of
from polars_deteval.geometry.parsing.depth import require_flat
from polars_deteval.matching.frames import box_of, fault, flags_of, run_faults, run_name
from polars_deteval.matching.plan import match_plan
from polars_deteval.protocols import Protocol, ProtocolOptions, resolve, rules_of
from polars_deteval.protocols.marking import unmarked
from polars_deteval.protocols.protocol import geometry_is_default
from polars_deteval.support.expressions import require_columns
from polars_deteval.support.options import takes
from polars_deteval.tables import BOX, PAIRS

_FEW_IMAGES = 2
"""So many images with detections and no annotation may well be empty."""


@takes(ProtocolOptions)
def match(
    annotations: pl.LazyFrame | pl.DataFrame,
    detections: pl.LazyFrame | pl.DataFrame,
    *,
    pairs: pl.LazyFrame | pl.DataFrame | None = None,
    images: pl.LazyFrame | pl.DataFrame | None = None,
    run_by: str | Sequence[str] | None = None,
    protocol: str | Protocol = "coco",
    **options: Unpack[ProtocolOptions],
) -> pl.LazyFrame:
    """The `matches` table of two frames. Nothing runs before `collect()`, and the rows come in no set order.

    Both frames have `image_id`, `label` and their geometry's columns (`x`, `y`, `w` and `h` for boxes, or
    corners), and detections have `score`. Ids, `area`, `iscrowd`, `ignore` and `difficult` are used where
    present. A row that can't be scored raises; for all the expectations, use `evaluate`.

    pairs: A table of `detection_id`, `annotation_id`, `iou` and any `run_by`. The frames then need no shape.
    images: Every `image_id` of the truth. Without it, most detections must be on images with an annotation.
    run_by: The column, or columns, whose values name several runs. Each is matched by itself, under `run`.
    protocol: The rules to match by.
    {options}

    >>> truth = pl.LazyFrame({"image_id": [1], "label": "cat", "x": 0, "y": 0, "w": 10, "h": 10})
    >>> found = truth.with_columns(x=2, score=0.9)
    >>> match(truth, found, iou_thresholds=[0.5]).select("outcome", "iou").collect().rows()
    [('tp', 0.6666666666666666)]
    """
    if pairs is not None:
        options["geometry"] = options.get("geometry") or "pairs"
    protocol = resolve(protocol, **options)
    if rules_of(protocol).mark:
        raise InputError(
            f"{protocol.name} needs the images and the classes too", "use de.evaluate(...).matches"
        )
    if geometry_is_default(protocol):
        for table, frame in (("annotations", annotations), ("detections", detections)):
            require_flat(frame.lazy(), table, "pass `geometry='box'`")
    geometry = geometry_of(protocol)
    flags = {"area": pl.Float64(), "iscrowd": pl.Boolean(), "ignore": pl.Boolean()}
    sized_by = dict.fromkeys(geometry.detection_area(protocol).meta.root_names(), pl.Float64())
    runs = [] if run_by is None else ["run"]
    truth = unmarked(annotations.lazy())
    truth = _conformed(
        truth.with_columns(**flags_of(truth)),
        "annotation",
        {**geometry.columns, **geometry.truth_columns, **flags},
    )
    found = _conformed(
        detections.lazy(), "detection", {**sized_by, **geometry.columns, "score": pl.Float64()}, run_by
    )
    truth, found = _with_like_keys(truth, found)
    if pairs is not None:
        require_columns(pairs.lazy(), "pairs", *PAIRS)
        pairs = pairs.lazy().select(*PAIRS, *([] if run_by is None else [run_name(pairs.lazy(), run_by)]))
    faults = [
        *(fault(detections.lazy(), *shown) for shown in run_faults(detections.lazy(), run_by)),
        *_row_faults(truth, "annotation", []),
        *_row_faults(found, "detection", runs),
        _image_fault(truth, found, images, runs),
        *([] if protocol.class_agnostic else [_label_fault(truth, found, runs)]),
    ]
    return match_plan(truth, found, pairs, pl.concat(faults), protocol, runs)


def _conformed(
    frame: pl.LazyFrame, row: str, schema: dict[str, pl.DataType], run_by: str | Sequence[str] | None = None
) -> pl.LazyFrame:
    """A user's frame with its keys and these columns. Some that it lacks have defaults."""
    runs = [] if run_by is None else [run_name(frame, run_by)]
    frame = frame.with_columns(**box_of(frame))
    present = frame.collect_schema().names()
    defaults = {
        f"{row}_id": pl.int_range(1, pl.len() + 1),
        "area": pl.col("w").cast(pl.Float64) * pl.col("h") if set(BOX) <= set(present) else pl.lit(None),
    }
    require_columns(frame, f"{row}s", "image_id", "label", *(name for name in schema if name not in defaults))
    return frame.with_columns(
        value.alias(name) for name, value in defaults.items() if name not in present
    ).select(
        *runs, "image_id", f"{row}_id", "label", *(pl.col(name).cast(dtype) for name, dtype in schema.items())
    )


def _row_faults(rows: pl.LazyFrame, row: str, runs: list[str]) -> list[pl.LazyFrame]:
    """Only an `area` may be null, where it is unknown."""
    broken = pl.any_horizontal(
        pl.exclude("area").is_null(), ~pl.col(pl.Float64).is_finite(), pl.col("^(w|h)$") < 0
    )
    cause = f"{row}s hold a null, a number that isn't finite, a negative size, or a flag that isn't 0 or 1"
    repeats = pl.struct(*runs, f"{row}_id").n_unique() < pl.len()
    return [
        fault(rows, broken, cause, "de.validate names the rows"),
        fault(rows, repeats, f"{row}_id repeats", "drop it to number the rows afresh"),
    ]


def _image_fault(
    truth: pl.LazyFrame, found: pl.LazyFrame, images: pl.LazyFrame | pl.DataFrame | None, runs: list[str]
) -> pl.LazyFrame:
    """Detections on an image that the truth doesn't know would all be false."""
    image_id = pl.col("image_id")
    if images is not None:
        require_columns(images.lazy(), "images", "image_id")
        ids = pl.concat([truth.select(image_id), found.select(image_id)]).unique()
        unlisted = ids.join(images.lazy(), on=image_id.cast(pl.String), how="anti")
        return fault(
            unlisted, pl.len() > 0, "the images lack one that the other frames have", "list them all"
        )
    is_stray = pl.col("known").is_null()
    mostly = (is_stray.sum() * 2 > pl.len()) & (image_id.filter(is_stray).n_unique() > _FEW_IMAGES)
    rows = found.join(truth.select(image_id).unique().with_columns(known=True), on="image_id", how="left")
    verdicts = rows.group_by(runs).agg(mostly=mostly) if runs else rows.select(mostly=mostly)
    return fault(
        verdicts.join(truth.select(pl.len()), how="cross"),
        pl.col("mostly") & (pl.col("len") > 0),
        "most detections are on images that have no annotation, and would all be false",
        "keep only the detections of labelled images or, if the others are empty, list all in `images=`",
    )


def _label_fault(truth: pl.LazyFrame, found: pl.LazyFrame, runs: list[str]) -> pl.LazyFrame:
    """A class that a run always spells otherwise than the truth does would match nothing."""
    folded = pl.col("label").str.to_lowercase().str.replace_all(r"[\s_]|\b-\b", "").alias("folded")
    true = truth.select("label").unique().with_columns(folded)
    detected = found.select(*runs, "label").unique().with_columns(folded)
    twins = detected.join(true, on="label", how="anti").join(true, on="folded")
    twins = twins.join(detected, left_on=[*runs, "label_right"], right_on=[*runs, "label"], how="anti")
    twins = twins.sort("label", "label_right").head(1)
    cause = pl.format("the detections' class '{}' is '{}' in the annotations", "label", "label_right")
    return twins.select(broken=pl.col("label").is_not_null(), cause=cause, remedy=pl.lit("spell it one way"))


def _with_like_keys(truth: pl.LazyFrame, found: pl.LazyFrame) -> tuple[pl.LazyFrame, pl.LazyFrame]:
    """Both frames with text labels, and image ids of one type."""
    for key in ("image_id", "label"):
        left, right = truth.collect_schema()[key], found.collect_schema()[key]
        if left.is_integer() != right.is_integer() or left.is_float() or right.is_float():
            raise InputError(
                f"{key} is {left} in annotations and {right} in detections", "make both integers or both text"
            )
    image_id = pl.Int64 if truth.collect_schema()["image_id"].is_integer() else pl.String
    keys = pl.col("image_id").cast(image_id), pl.col("label").cast(pl.String)
    return truth.with_columns(keys), found.with_columns(keys)
