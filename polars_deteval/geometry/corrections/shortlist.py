"""Tries every form and frame of boxes on a few detections, and picks those that are worth a full test."""

from collections.abc import Mapping
from functools import cache
from typing import Any, NamedTuple

import polars as pl

from polars_deteval.geometry.corrections import Correction, Examples
from polars_deteval.geometry.corrections.forms import (
    COMMON_FORMS,
    FORMS,
    FRAMES,
    IOU,
    MIRRORS,
    SELF_INVERSE,
    BoxSide,
    Move,
    are_fractions,
    is_option,
    other_forms,
    reread,
    turned,
)
from polars_deteval.messages import Message
from polars_deteval.tables import BOX

_HIT = 0.5
_CANDIDATES = 4 * len(FORMS) + (len(COMMON_FORMS) + 2) * len(FRAMES)
"""At most, over both sides."""
_FINALISTS = 3
_PROMISING = 0.15
"""The mean squared IoU of the screened detections that makes a candidate worth a full test."""
_SCALE_STEP = 0.05
_SHIFT_STEP = 0.3
"""The widths of the bins in which pairs vote for a fit: in log scale, and in sides of a typical box."""
_STRIDE_IN_FRACTIONS = 0.02
UNFITTED = {"scale_x": 1.0, "scale_y": 1.0, "shift_x": 0.0, "shift_y": 0.0}
_FITS = pl.Enum(["scale", "scales", "shift", "bars", "pillars"])
_AXES = (("x", "w"), ("y", "h"))
_PLACING = Move(
    (pl.col("unit_x") * pl.col("scale_x"), pl.col("unit_y") * pl.col("scale_y")),
    (pl.col("origin_x") + pl.col("shift_x"), pl.col("origin_y") + pl.col("shift_y")),
)
"""What puts a box in its image, from the columns of its frame and the fitted ones."""


class BoxReading(NamedTuple):
    side: BoxSide
    form: str
    frame: int = 0
    fitted: Mapping[str, float] = UNFITTED
    candidates: int = _CANDIDATES
    """How many were tried. A fitted one also counts each fit that it was chosen from."""

    @property
    def complexity(self) -> int:
        fit = FRAMES[self.frame].fit
        return (
            (self.form != self.side.form)
            + (self.frame > 0)
            + (fit is not None)
            + (fit not in (None, "scale"))
        )

    def words(self, images: pl.DataFrame) -> Message:
        """What the boxes agree better as, and the remedy."""
        causes, remedies = [], []
        if self.form != self.side.form and self.side.box_format is None:
            causes.append("transposed, with y before x")
            remedies.append("put x before y")
        elif self.form != self.side.form:
            option = "truth_box_format" if self.side.is_truth else "box_format"
            causes.append(self.form)
            remedies.append(
                f"pass `{option}={self.form!r}`" if is_option(self.form) else "write them as xywh"
            )
        if self.frame:
            frame, (scale_x, scale_y, shift_x, shift_y) = FRAMES[self.frame], self.fitted.values()
            long = images.select(pl.max_horizontal("width", "height").median()).item() or 0
            causes.append(
                frame.words.format(
                    across=1 / scale_x, down=1 / scale_y, right=-shift_x, below=-shift_y, long=long
                )
            )
            remedies.append(frame.remedy)
        return Message(f"as {', and '.join(causes)}", ", and ".join(remedies))

    @property
    def move(self) -> Move:
        """What it does to any point, given a side with no box format."""
        frame, fitted = _frame_columns(self.frame), self.fitted
        across, down = (frame[f"unit_{axis}"] * fitted[f"scale_{axis}"] for axis in "xy")
        right, below = (frame[f"origin_{axis}"] + fitted[f"shift_{axis}"] for axis in "xy")
        return Move((across, down), (right, below), self.form != self.side.form)

    def _change(self, boxes: pl.DataFrame) -> pl.DataFrame:
        """An area that was worked out from its box follows that."""
        area = pl.col("w") * pl.col("h")
        formed = boxes.lazy().with_columns(
            *reread(self.side.form, self.form), _follows=pl.col("area") == area
        )
        if self.frame:
            formed = formed.with_columns(self.move._replace(swaps_axes=False).of_boxes())
        return formed.with_columns(area=pl.when("_follows").then(area).otherwise("area")).collect(
            engine="in-memory"
        )

    def correction(self, images: pl.DataFrame) -> Correction:
        return Correction(
            self.words(images),
            self._change,
            "annotations" if self.side.is_truth else "detections",
            "box_format",
            either_side=self.frame in SELF_INVERSE and self.form == self.side.form,
            one_of=self.candidates,
            is_fitted=bool(FRAMES[self.frame].fit),
        )


def _candidates(side: BoxSide, boxes: pl.DataFrame, *, in_frames: bool) -> pl.DataFrame:
    """Each `form` alone, and each `frame` with the forms that go with it."""
    rows = [(form, 0) for form in other_forms(side, boxes)]
    if in_frames:
        forms = [side.form]
        if side.box_format is not None and not side.is_truth:
            forms += [form for form in COMMON_FORMS if form != side.form]
        rows += [(turned(side.form), frame) for frame in MIRRORS]
        rows += [(form, frame) for form in forms for frame in range(1, len(FRAMES))]
    fits = [(form, frame, FRAMES[frame].fit) for form, frame in rows]
    schema = pl.Schema({"form": pl.String(), "frame": pl.Int32(), "fit": _FITS})
    return pl.DataFrame(fits, schema, orient="row").with_row_index("candidate")


@cache
def _frame_columns(frame: int) -> dict[str, pl.Expr]:
    values = (*FRAMES[frame].unit, *FRAMES[frame].origin)
    exprs = (value if isinstance(value, pl.Expr) else pl.lit(value, pl.Float64) for value in values)
    return dict(zip(("unit_x", "unit_y", "origin_x", "origin_y"), exprs, strict=True))


def _fit(pairs: pl.LazyFrame, typical_side: float) -> pl.LazyFrame:
    """For each candidate, the fit that most pairs vote for: a Hough transform.

    A pair votes for the fit that makes its centres meet, if that makes its boxes overlap too.
    """
    fit, scale_x, scale_y = pl.col("fit"), pl.col("scale_x"), pl.col("scale_y")
    u, v = (pl.col(f"unit_{a}") * (pl.col(a) + pl.col(size) / 2) for a, size in _AXES)
    to_u, to_v = (
        pl.col(f"{a}_other") + pl.col(f"{size}_other") / 2 - pl.col(f"origin_{a}") for a, size in _AXES
    )
    common = pl.when(fit="shift").then(1.0).when(fit="scale").then((to_u + to_v) / (u + v))
    votes = (
        pairs.with_columns(
            scale_x=common.when(fit="pillars").then(to_v / v).otherwise(to_u / u),
            scale_y=common.when(fit="bars").then(to_u / u).otherwise(to_v / v),
        )
        .with_columns(
            shift_x=pl.when(fit.is_in(["shift", "pillars"])).then(to_u - scale_x * u).otherwise(0.0),
            shift_y=pl.when(fit.is_in(["shift", "bars"])).then(to_v - scale_y * v).otherwise(0.0),
        )
        .remove(fit.is_in(["bars", "pillars"]), scale_x.log().abs() < _SCALE_STEP / 2)  # That is a shift.
        .with_columns(_PLACING.of_boxes())
        .select("candidate", *UNFITTED, iou=IOU)
        .filter(pl.col("iou") >= _HIT, scale_x > 0, scale_y > 0)
    )
    bins = (
        (pl.col("scale_x", "scale_y").log() / _SCALE_STEP).round().name.suffix("_bin"),
        (pl.col("shift_x", "shift_y") / (_SHIFT_STEP * typical_side)).round().name.suffix("_bin"),
    )
    return (
        votes.group_by("candidate", *bins)
        .agg(pl.col(*UNFITTED).median(), support=pl.col("iou").pow(2).sum().round(6))
        .with_columns(fits=pl.len().over("candidate"))
        .sort("support", *UNFITTED, descending=True)
        .unique("candidate", keep="first")
        .select("candidate", "fits", *UNFITTED)
    )


def _boxes(
    side: BoxSide, moving: pl.DataFrame, candidates: pl.DataFrame, images: pl.DataFrame
) -> pl.LazyFrame:
    """Each box under each candidate's form, beside the columns of its frame."""
    sized = moving.join(images.select("image", "width", "height"), "image")
    forms = (
        sized.lazy().select("box", "image", *reread(side.form, form), form=pl.lit(form))
        for form in candidates["form"].unique()
    )
    sizes = sized.select("image", "width", "height").unique("image").lazy()
    frames = (
        sizes.select("image", **_frame_columns(frame), frame=pl.lit(frame))
        for frame in candidates["frame"].unique()
    )
    formed = pl.concat(forms).filter(pl.col("w") > 0, pl.col("h") > 0).join(candidates.lazy(), "form")
    framed = formed.join(pl.concat(frames).drop_nulls(), ["frame", "image"]).drop("form", "frame")
    return framed.collect(engine="in-memory").lazy()


def shortlist(side: BoxSide, examples: Examples, stride: float, *, in_frames: bool) -> list[BoxReading]:
    """The readings of one side under which the misses hit the most objects, if they hit many.

    A network's `stride` can put an honest model off by so many pixels, so a fit must move the boxes further.
    """
    detections, objects = (rows.select("image", *BOX) for rows in (examples.misses, examples.beside_misses))
    moving, fixed = (objects, detections) if side.is_truth else (detections, objects)
    stride = _STRIDE_IN_FRACTIONS if are_fractions(fixed) else stride
    candidates = _candidates(side, moving, in_frames=in_frames)
    boxes = _boxes(side, moving.with_row_index("box"), candidates, examples.images)
    others = fixed.lazy().select("image", pl.col(BOX).name.suffix("_other")).with_row_index("other")

    settings = candidates.filter(pl.col("fit").is_null()).select("candidate", fits=1, **UNFITTED)
    if in_frames:
        typical_side: Any = (fixed["w"].abs() + fixed["h"].abs()).median()
        fits = _fit(boxes.drop_nulls("fit").join(others, "image"), (typical_side or 2) / 2)
        settings = pl.concat([fits.collect(), settings], how="vertical_relaxed")
    placed = _PLACING.of_boxes()
    moves = {
        f"move_{axis}": (edge - pl.col(axis)).abs().round(6)
        for axis, edge in zip("xy", placed[:2], strict=True)
    }
    scores = (
        boxes.join(settings.lazy(), "candidate")
        .select("candidate", "fit", "box", "image", *placed, **moves)
        .join(others, "image")
        .select("candidate", "fit", *moves, object="box" if side.is_truth else "other", iou=IOU)
        .filter(pl.col("iou") >= _HIT)
        .group_by("candidate", "fit", "object")
        .max()
        .group_by("candidate", "fit")
        .agg(pl.median(*moves), score=pl.col("iou").pow(2).sum().round(6))
        .filter(pl.col("fit").is_null() | (pl.max_horizontal(*moves) >= stride))
        .filter(pl.col("score") >= _PROMISING * min(detections.height, objects.height))
        .collect()
    )
    scored = []
    for row in scores.join(candidates, "candidate").join(settings, "candidate").sort("candidate").to_dicts():
        fitted = {name: row[name] for name in UNFITTED}
        reading = BoxReading(side, row["form"], row["frame"], fitted, _CANDIDATES * row["fits"])
        scored.append((row["score"] * 0.9**reading.complexity, reading))
    best = sorted(scored, key=lambda entry: -entry[0])[:_FINALISTS]
    return [reading for score, reading in best if score >= 0.7 * best[0][0]]
