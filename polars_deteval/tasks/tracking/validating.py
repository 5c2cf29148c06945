"""The expectations of a tracking run: a detection run's on the shapes, and its own on ids and frames."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from math import gcd

import polars as pl

from polars_deteval.protocols import Protocol
from polars_deteval.support.resources import shipped
from polars_deteval.tables import Tables
from polars_deteval.tasks.tracking.offsets import shifted_frames
from polars_deteval.tasks.tracking.protocol import DISTRACTORS, TrackingProtocol
from polars_deteval.tasks.tracking.sequences import has_rows, with_places
from polars_deteval.validation.check import Check, Columns, Derived, noted
from polars_deteval.validation.detection import check, scorable_tables
from polars_deteval.validation.running.suites import SuitePath

_WAIVED = (
    # Scores play no part.
    *("finite_score", "constant_score", "score_order", "score_floor", "score_scale", "whole_scores"),
    *("near_duplicate", "duplicate_box", "detection_limit"),
    # A track may leave the picture, or be there only to be ignored, and its size is in no range.
    *("inside_image", "all_ignored", "ignore_flag", "area_plausible"),
    # COCO's protocol serves only to read the shapes.
    *("annotation_id_zero", "benchmark_rules", "other_cap", "tied_classes"),
    # These have rules of their own here.
    *("known_image", "unique_id", "track_ids", "uncovered_images"),
)
_FEWEST_TO_TELL = 20


def _on_ids(rows: pl.DataFrame, images: pl.DataFrame, protocol: TrackingProtocol) -> Columns:
    """What is not counted needs no track."""
    rows = with_places(rows.select(pl.col("^(image_id|label|track_id|iscrowd|ignore)$")), images)
    track, place = pl.col("track_id"), pl.col("place")
    is_counted = ~pl.any_horizontal("^(iscrowd|ignore)$", pl.col("label").is_in(protocol.ignore_labels))
    has_id = is_counted & track.is_not_null() & place.is_not_null()
    key = ["track_id"] if protocol.class_agnostic or rows["label"].n_unique() == 1 else ["track_id", "label"]
    tracked = rows.select("unit", "place", *key).filter(rows.select(has_id).to_series())
    is_video = (
        tracked.height >= _FEWEST_TO_TELL and tracked["place"].n_unique() > 2 * tracked["unit"].n_unique()
    )
    faults = rows.select(
        _no_track=is_counted & track.is_null(),
        _outside=place.is_null() | ((pl.col("frame") < 1) & (protocol.name in DISTRACTORS)),
        _repeated_track=has_id & ~pl.struct(pl.when(has_id).then(place), *key).is_first_distinct(),
        _new_ids=has_id & (is_video and tracked.n_unique(["unit", *key]) == tracked.height),
    )
    return {column.name: column for column in faults}


def _uncovered(tables: Tables) -> Iterator[Derived]:
    """A sequence whose tracks stop early, start late or skip frames, as when a tracker saw half of it."""
    is_true, frame = has_rows(tables.annotations["image_id", "ignore"].remove("ignore")), pl.col("frame")
    tracked = pl.when(has_rows(tables.detections)).then(frame)
    frames = tables.images.select("sequence", frame, is_true=is_true, tracked=tracked)
    first, last = pl.min("tracked"), pl.max("tracked")
    outside = (pl.col("is_true") & ~frame.is_between(first, last)).sum()
    spans = frames.group_by("sequence", maintain_order=True).agg(
        words=pl.format("{}, frames {} to {}", pl.first("sequence"), first, last),
        is_short=(outside >= _FEWEST_TO_TELL) & (outside > pl.sum("is_true") / 4),
    )
    for words in spans.filter("is_short")["words"]:
        yield noted("uncovered_frames", "detections", words)
    for (name,), own in frames.partition_by("sequence", as_dict=True).items():
        true, found = own.filter("is_true")["frame"], own["tracked"].drop_nulls()
        true_step, step = (gcd(*numbers.diff().drop_nulls().unique()) for numbers in (true, found))
        if len(found) >= _FEWEST_TO_TELL and step > true_step > 0:
            yield noted("uncovered_frames", "detections", f"{name}, one frame in {step}")


def validated(
    tables: Tables, protocol: TrackingProtocol, *, allow: Iterable[str], suites: Iterable[SuitePath]
) -> tuple[Tables, pl.DataFrame]:
    """The rows that can be scored, and the findings. A critical finding raises `ValidationError`."""

    def derive(tables: Tables, shapes: Protocol) -> Iterator[Derived]:
        for table in ("annotations", "detections"):
            yield Derived({table: _on_ids(getattr(tables, table), tables.images, protocol)})
        if protocol.name in DISTRACTORS:
            yield Derived({"detections": {"_other_class": pl.col("label") != tables.categories["label"][0]}})
        yield from _uncovered(tables)
        yield from shifted_frames(tables, shapes)

    own = Check(derive, tuple(sorted((shipped("expectations") / "tracking").glob("*.json"))))
    # The diagnosis looks at the best-scored shapes, and a tracker need give no scores.
    scored = replace(tables, detections=tables.detections.with_columns(pl.col("score").fill_null(1)))
    checked = check(scored, protocol._shapes, allow=allow, suites=suites, extra=[own], waived=_WAIVED)
    return scorable_tables(checked, tables), checked.require_passed(protocol)
