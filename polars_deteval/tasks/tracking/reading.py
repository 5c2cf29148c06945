"""From two sources to the tables of a tracking run, under the protocol that they are for."""

from dataclasses import replace
from typing import Any

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.formats.assemble import Assembly, Keyed
from polars_deteval.formats.benchmarks.mot import CLASSES
from polars_deteval.formats.parsing.tabular import read_table
from polars_deteval.formats.reading import Reading, ReadOptions, Side, Source, gather_notes
from polars_deteval.messages import some
from polars_deteval.protocols import ANY_CLASS, protocol_of, resolve
from polars_deteval.tables import Tables
from polars_deteval.tasks.tracking import sequences
from polars_deteval.tasks.tracking.protocol import DISTRACTORS, TrackingProtocol

_CLASS = pl.col("category_id")


class _TrackAssembly(Assembly):
    def reading(self, role: str, source: object) -> Reading:
        reading = super().reading(role, source)
        reading.has_tracks = True
        return reading

    def join_keys(self, truth: Side, truth_reading: Reading, found: Side, found_reading: Reading) -> Keyed:
        if not self.protocol.class_agnostic:
            truth, found = _with_a_class(truth, found), _with_a_class(found, truth)
        return super().join_keys(truth, truth_reading, found, found_reading)


def _with_a_class(side: Side, other: Side) -> Side:
    """A side without classes takes the other's, if that has only one."""
    if "label" not in side.objects.columns or not side.objects["label"].eq_missing(ANY_CLASS).all():
        return side
    counted = other.objects.remove(pl.any_horizontal(False, "^(ignore|iscrowd)$"))
    classes = counted.select(pl.col("^(label|category_id)$")).unique()
    if side.objects.is_empty() or classes.is_empty():
        return side
    if classes.height > 1:
        cause = f"one side has no classes, and the other has several ({some(classes.to_series().sort())})"
        raise InputError(cause, "add them, or pass `class_agnostic=True`")
    objects = side.objects.drop("label").join(classes, how="cross", maintain_order="left")
    return replace(side, objects=objects, categories=other.categories)


def _recognised(tables: Tables, truth: Reading) -> str:
    """The MOTChallenge protocol that the truth's files are for, or else `tracks`."""
    if "motchallenge_has_classes" not in truth.hints:
        return "tracks"
    if not truth.hints["motchallenge_has_classes"]:
        return "mot15"
    names = tables.images["sequence"].unique()
    if names.str.starts_with("MOT20").all():
        return "mot20"
    if CLASSES[6] in tables.categories["label"] and not names.str.contains("^MOT1[67]").all():
        raise truth.error(
            "has non-motorized vehicles, which are distractors in MOT20 and not in MOT17",
            "pass `protocol='mot17'` or `protocol='mot20'`",
        )
    return "mot17"


def _as_pedestrians(tables: Tables, name: str) -> Tables:
    """MOTChallenge matches all the truth as one class, and counts only its pedestrians."""
    known = {label: number for number, label in CLASSES.items()} | {ANY_CLASS: 1}
    by_name, pedestrian = pl.col("label").replace_strict(known, default=None), pl.lit(CLASSES[1])
    numbers = tables.categories.select("label", category_id=pl.coalesce(by_name, "^category_id$"))
    annotations = tables.annotations.join(numbers, on="label", how="left", maintain_order="left")
    if DISTRACTORS[name]:
        if len(unknown := annotations.remove(_CLASS.is_in(list(CLASSES)))["label"].unique().sort()):
            raise InputError(f"{name} has no such classes as {some(unknown)}", "pass `protocol='tracks'`")
        annotations = annotations.with_columns(ignore=pl.col("ignore") | (_CLASS != 1), source_label="label")
    annotations = annotations.with_columns(label=pedestrian, distractor=_CLASS.is_in(DISTRACTORS[name]))
    detections = tables.detections
    if "category_id" in detections.columns:  # As in TrackEval, a tracker may call them 1, 0 or -1.
        pedestrian = pl.when(_CLASS > 1).then(_CLASS.cast(pl.String)).otherwise(pedestrian)
    elif detections["label"].n_unique() > 1:
        pedestrian = pl.col("label")
    return replace(
        tables,
        categories=pl.DataFrame({"label": [CLASSES[1]]}),
        annotations=annotations.drop("category_id").with_columns(pl.col("distractor").fill_null(False)),
        detections=detections.with_columns(label=pedestrian),
    )


def read_tracks(
    truth: Source, tracks: Source, name: str | None, settings: dict[str, Any], options: ReadOptions
) -> tuple[TrackingProtocol, Tables, pl.DataFrame]:
    """The protocol, the tables and their sequences. With no `name`, the files decide on the protocol."""
    asked = TrackingProtocol(name=name or "tracks", **settings)
    on_shapes = {key: value for key, value in settings.items() if key != "iou_threshold"}
    if name in DISTRACTORS:
        on_shapes |= {"class_agnostic": True, "geometry": asked.geometry}
    assembly = _TrackAssembly(resolve(None, **on_shapes), options | {"metadata": None})
    tables = assembly.tables(truth, tracks)
    readings = {reading.role: reading for reading in assembly.readings}
    tables = replace(
        tables,
        annotations=sequences.with_track_ids(tables.annotations, readings["truth"]),
        detections=sequences.with_track_ids(tables.detections, readings["detections"]),
    )
    tables = sequences.with_frames(tables, readings["truth"])
    sequences.note_unpaired(tables, readings["detections"])
    name = name or _recognised(tables, readings["truth"])
    if name in DISTRACTORS:
        tables = _as_pedestrians(tables, name)
    else:
        read = protocol_of(tables)
        settings = settings | {key: getattr(read, key) for key in ("geometry", "sigmas", "ignore_labels")}
        tables = replace(tables, annotations=tables.annotations.with_columns(distractor="ignore"))
    if (source := options.get("metadata")) is None:
        units = sequences.sequences_of(tables)
    else:
        reading = assembly.reading("metadata", source)
        tables, units = sequences.with_any_metadata(tables, read_table(source, reading), reading)
    inputs = tuple(reading.input for reading in assembly.readings)
    provenance = replace(tables._provenance, inputs=inputs, notes=gather_notes(*assembly.readings))
    return TrackingProtocol(name=name, **settings), replace(tables, _provenance=provenance), units
