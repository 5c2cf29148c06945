"""BDD100K and Scalabel JSON, as truth or as predictions."""

from __future__ import annotations

import re
from collections.abc import Mapping
from typing import Any

import polars as pl

from polars_deteval.readers.base import SOURCE, Reading, Side
from polars_deteval.readers.formats.base import Probe
from polars_deteval.readers.parsing.cells import as_number
from polars_deteval.readers.parsing.files import files_under
from polars_deteval.readers.parsing.rows import CORNERS, Rows
from polars_deteval.readers.parsing.tabular import read_document
from polars_deteval.support.progress import track

_KEYS = re.compile(r'"box2d"\s*:|"labels"\s*:\s*(null|\[\s*[\]{])|"videoName"\s*:')
_FLAGS = {"crowd": "iscrowd", "ignored": "ignore"}


def recognise(probe: Probe) -> bool:
    if probe.is_folder:
        first = probe.first(".json")
        return bool(first and _KEYS.search(first.head))
    if probe.keys & {"bbox", "image_id"}:
        return False
    return (
        "box2d" in probe.keys
        or "frames" in probe.document
        or probe.keys >= {"name", "labels"}
        or (probe.is_json and "name" in probe.keys and bool(_KEYS.search(probe.head)))
    )


def read(probe: Probe) -> Side:
    """One file, or a folder with a file for each video or image."""
    reading, collector = probe.reading, _Collector(probe.reading)
    if probe.is_folder:
        for file in track(files_under(probe.path, (".json",)), f"Reading {reading.name}"):
            collector.add(read_document(file, reading), str(file))
    else:
        collector.add(probe.parse(), reading.name)
    return collector.side()


class _Collector:
    def __init__(self, reading: Reading) -> None:
        self.reading = reading
        self.images, self.objects = Rows(reading, "images"), Rows(reading, reading.table)

    def add(self, document: Any, file: str) -> None:
        try:
            shared = document if isinstance(document, Mapping) else {}
            frames = shared.get("frames", [document]) if shared else document
            for frame in track(frames, f"Reading {file}"):
                self._add_frame(frame, shared, file)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"a frame or label has no {error}" if isinstance(error, KeyError) else str(error)
            raise self.reading.error(f"is not Scalabel JSON ({cause}); export it again", file) from None

    def _add_frame(self, frame: Mapping[str, Any], shared: Mapping[str, Any], file: str) -> None:
        # The 2018 release has a file for each image, which holds the name and attributes of its one frame.
        name = frame["name"] if "name" in frame else shared["name"]
        video = frame.get("videoName")
        image_id = f"{video}/{name}" if video and not str(name).startswith(str(video)) else name
        if "box2d" in frame:  # Its challenge took predictions as one flat list.
            self._add_label({**frame, "attributes": None}, image_id, file)
            return
        size = frame.get("size") or (shared.get("config") or {}).get("imageSize") or {}
        place = {"video": video, "frame_index": frame.get("frameIndex")} if video else {}
        self.images.add(
            {
                "image_id": image_id,
                "file_name": name,
                **{side: size[side] for side in ("width", "height") if size},
            },
            {**place, **(frame.get("attributes") or shared.get("attributes") or {})},
        )
        for label in frame.get("labels") or frame.get("objects") or ():
            self._add_label(label, image_id, file)

    def _add_label(self, label: Mapping[str, Any], image_id: str, file: str) -> None:
        box = label.get("box2d")
        if box is None:
            self.objects.note(
                "unsupported_shape", f"{label.get('category')} on {image_id} has no box2d", file
            )
            return
        corners = [box[name] for name in ("x1", "y1", "x2", "y2")] if isinstance(box, Mapping) else box
        fields = {
            "image_id": image_id,
            "label": label.get("category"),
            **dict(zip(CORNERS, corners, strict=True)),
        }
        if label.get("score") is not None:
            fields["score"] = label["score"]
        attributes = {_FLAGS.get(key, key): value for key, value in (label.get("attributes") or {}).items()}
        own_id = {} if label.get("id") is None else {"object_id": label["id"]}
        self.objects.add(fields | {SOURCE: file}, own_id | attributes)

    def side(self) -> Side:
        objects = self.objects.frame()
        # Corners are inclusive: a box from 10 to 19 is 10 wide. What is no number stays, to be noted later.
        for far in ("xmax", "ymax") if objects.height else ():
            beyond = as_number(objects[far]) + 1
            if beyond.null_count() > objects[far].null_count() and objects[far].dtype == pl.String:
                beyond = beyond.cast(pl.String).fill_null(objects[far])
            objects = objects.with_columns(beyond.alias(far))
        images = self.images.frame() if self.images.fields else None
        return Side(objects, images, named=True, box_format="xyxy", fixed=True)
