"""Label Studio's JSON export: tasks with annotations and predictions, whose coordinates are in percent."""

import base64
import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Mapping, Sequence
from functools import partial
from typing import Any
from urllib.parse import parse_qs, unquote, urlsplit

import polars as pl

from polars_deteval.formats import drawn
from polars_deteval.formats.base import Probe
from polars_deteval.formats.joining.locate import SUFFIX
from polars_deteval.formats.parsing.rows import Rows
from polars_deteval.formats.reading import TRUTH_FIRST, Side
from polars_deteval.formats.tools.poses import Point, Pose, poses_of, with_poses
from polars_deteval.support.progress import track

_SHAPES = ("rectangle", "polygon", "ellipse", "keypoint", "brush", "bitmask", "vector", "videorectangle")
_LISTS = {"annotations", "completions", "predictions"}
_ANSWERS = ("choices", "text", "rating", "number", "taxonomy", "datetime")
_PLACE = {"x", "y", "width", "height", "points", "rle"}
Record = Mapping[str, Any]
Picture = tuple[str, int | None]
"""The key in a task's data, and the position in it where that is a list."""


def recognise(probe: Probe) -> bool:
    if "data" in probe.document:
        return not probe.keys.isdisjoint(_LISTS)
    return any(isinstance(task.get("data"), Mapping) and _LISTS & task.keys() for task in probe.records)


def read(probe: Probe) -> Side:
    tasks, reading = probe.parse(), probe.reading
    tasks = [tasks] if isinstance(tasks, Mapping) else tasks
    images, objects = Rows(reading, "images"), Rows(reading, reading.table)
    is_annotated: list[bool] = []
    poses: list[Pose] = []
    remedy = "export it from Label Studio as JSON, not JSON-MIN"
    with reading.malformed("is not a list of tasks", remedy):
        # A picture without regions is still an image, so the other tasks say which values are pictures.
        targets = {region.get("to_name") for task in tasks for region in _all_regions(task)}
    if reading.role == "detections" and not any(task.get("predictions") for task in tasks):
        raise reading.error("has no predictions, like a truth file", TRUTH_FIRST)
    choose = _prediction if reading.role == "detections" else _annotation
    for number, task in enumerate(track(tasks, f"Reading {reading.name}"), 1):
        with reading.malformed(f"task {number} is malformed", remedy):
            task = {"id": number, **task}
            chosen = choose(task, objects)
            count = _read_task(task, chosen or {"result": []}, targets, images, objects, poses)
            is_annotated += [chosen is not None] * count
    table, left_out = _with_short_names(images.frame()), None
    if reading.role != "detections" and not all(is_annotated):
        # Nobody has said that these images are empty, so detections on them are not known to be false.
        left_out = table["image_id"].filter(~pl.Series(is_annotated))
    rows, classes = with_poses(objects.frame(), poses, reading)
    return Side(rows, table, classes, box_format="xywh", fixed=True, left_out=left_out)


def _annotations(task: Record) -> Any:
    return task["completions"] if "completions" in task else task.get("annotations") or []


def _all_regions(task: Record) -> list[Record]:
    given = [*_annotations(task), *(task.get("predictions") or ())]
    results = (result for one in given if isinstance(one, Mapping) for result in one.get("result") or ())
    return list(filter(_is_region, results))


def _annotation(task: Record, objects: Rows) -> Record | None:
    done = [one for one in _annotations(task) if not one.get("was_cancelled")]
    chosen = next((one for one in done if one.get("ground_truth")), done[0] if done else None)
    for one in _annotations(task):
        if one is not chosen:
            why = "was cancelled" if one.get("was_cancelled") else "is a second opinion"
            objects.note("skipped_annotation", f"annotation {one.get('id')} of task {task['id']} {why}")
    if chosen is None:
        objects.note("skipped_annotation", f"task {task['id']} is not annotated, so it is left out")
    return chosen


def _prediction(task: Record, objects: Rows) -> Record | None:
    """The task's last prediction. All must be by one model, or the score would be nobody's."""
    reading, predictions = objects.reading, task.get("predictions") or []
    if not all(isinstance(one, Mapping) for one in predictions):
        raise reading.error("has only the ids of its predictions", "export a snapshot that includes them")
    for one in predictions:
        first = reading.hints.setdefault("model_version", one.get("model_version"))
        if one.get("model_version") != first:
            cause = f"has predictions by the models {first!r} and {one.get('model_version')!r}"
            raise reading.error(cause, "keep those of one model_version")
    for one in predictions[:-1]:
        objects.note("skipped_annotation", f"prediction {one.get('id')} of task {task['id']} has a later one")
    return predictions[-1] if predictions else None


def _is_region(result: Record) -> bool:
    """Only a region has its image's size, so one of a kind that we don't know is still a region."""
    if result["type"].removesuffix("labels") in _SHAPES:
        return True
    return "original_width" in result and result["type"] != "labels" and not _answers([result])


def _pictures(data: Record, targets: set[Any]) -> list[Picture]:
    """A result names the tag that shows its picture. That tag usually has the name of the data's key."""
    keys = [key for key in data if key in targets]
    if not keys or len(keys) < len(targets):
        alike = [key for key, value in data.items() if _is_address(value)]
        texts = [key for key, value in data.items() if isinstance(value, str)]
        keys = alike if len(targets) > 1 else (["image"] if "image" in data else alike or texts or [""])[:1]
    return [
        (key, index)
        for key in keys
        for index in (range(len(data[key])) if isinstance(data.get(key), list) else [None])
    ]


def _is_address(value: Any) -> bool:
    first = value[0] if isinstance(value, list) and value else value
    return isinstance(first, str) and bool(re.search(SUFFIX, _path(first)))


def _path(address: str) -> str:
    """A picture's path, from any of the addresses under which Label Studio serves it."""
    parts = urlsplit(address.replace("#", "%23"))
    query = parse_qs(parts.query.replace("+", "%2B"))
    if "fileuri" in query:
        uri = query["fileuri"][0]
        return _path(uri if "://" in uri else base64.urlsafe_b64decode(uri + "==").decode())
    path = query["d"][0] if "d" in query else unquote(parts.path)
    return re.sub(r"^/data/upload/([0-9]+/)?|^/", "", path)


def _with_short_names(images: pl.DataFrame) -> pl.DataFrame:
    """Pictures keep their folders only where two would otherwise have one name."""
    if not images.height or images["file_name"].dtype != pl.String:
        return images
    short = images["file_name"].str.replace(r"^.*/", "")
    are_distinct = short.n_unique() == images["file_name"].n_unique()
    return images.with_columns(file_name=short) if are_distinct else images


def _read_task(
    task: Record, chosen: Record, targets: set[Any], images: Rows, objects: Rows, poses: list[Pose]
) -> int:
    """Add a task's images, objects and poses, and give the number of its images."""
    data = dict(task["data"])
    pictures = _pictures(data, targets)
    ids = {one: f"{task['id']}/{n}" if len(pictures) > 1 else task["id"] for n, one in enumerate(pictures)}
    sizes = {
        _picture_of(result, pictures): (result["original_width"], result["original_height"])
        for result in _all_regions(task)
        if result.get("original_width")
    }
    regions: dict[Hashable, list[Record]] = defaultdict(list)
    for position, result in enumerate(chosen["result"]):
        if result["type"] != "relation":
            # A region's results share its id and its place. A script may give many regions one id, or none.
            key = result.get("id")
            if key is None or any(_is_elsewhere(result, other) for other in regions.get(key, ())[:1]):
                key = position, key
            regions[key].append(result)
    metadata = {key: value for key, value in data.items() if key not in dict(pictures)}
    points, boxes = [], dict[Hashable, list[float]]()
    for key, results in regions.items():
        if (region := next(filter(_is_region, results), None)) is None:
            metadata |= _answers(results)
            continue
        picture = _picture_of(region, pictures)
        where = f"{region['type']} {region.get('id')} of task {task['id']}"
        values = [(name, value) for one in results for name, value in one["value"].items()]
        labels = [label for name, value in values if name.endswith("labels") for label in value]
        is_point, owner = region["type"].startswith("keypoint"), region.get("parentID")
        if is_point and objects.reading.wants("keypoints"):
            x, y = _pixels(sizes[picture], region["value"]["x"], region["value"]["y"])
            # Among several pictures, a place alone doesn't say which box a point is in.
            points.append(Point(str(labels[0]), x, y, owner or (None if len(pictures) == 1 else picture)))
            continue
        if is_point and owner:
            objects.reading.record_unused_geometry("keypoints")
            continue
        if (fields := _shape_fields(region, sizes.get(picture), objects, where)) is None:
            objects.note("unsupported_shape", where)
            continue
        boxes[key] = [fields["x"], fields["y"], fields["x"] + fields["w"], fields["y"] + fields["h"]]
        fields = {"image_id": ids[picture], "label": labels[0] if labels else None, **fields}
        if objects.reading.role == "detections":
            scores = (one.get("score") for one in (*results, region["value"], chosen))
            fields["score"] = next((score for score in scores if score is not None), None)
        objects.add(fields, _answers(results) | ({"other_labels": labels[1:]} if len(labels) > 1 else {}))
    for (key, index), image_id in ids.items():
        address = data.get(key, "") if index is None else data[key][index]
        size = dict(zip(("width", "height"), sizes.get((key, index), ()), strict=False))
        images.add({"image_id": image_id, "file_name": _path(str(address)) or None, **size}, metadata)
    nesting = "in the list of regions, drag each point under its object's rectangle"
    with objects.reading.malformed(f"the points of task {task['id']} make no poses", nesting):
        poses += poses_of(points, boxes)
    return len(ids)


def _is_elsewhere(result: Record, other: Record) -> bool:
    shared = _PLACE & result["value"].keys() & other["value"].keys()
    return any(result["value"][key] != other["value"][key] for key in shared)


def _picture_of(region: Record, pictures: Sequence[Picture]) -> Picture:
    keys = Counter(key for key, _ in pictures)
    key = next(iter(keys)) if len(keys) == 1 else region["to_name"]
    found = next((p for p in pictures if p[0] == key and p[1] in (None, region.get("item_index") or 0)), None)
    if found is None:
        raise ValueError(f"its data has no picture {key!r}: give each <Image> the name of its value")
    return found


def _answers(results: Sequence[Record]) -> dict[str, Any]:
    """Choices, texts and ratings, by the name of their control."""
    answers = {}
    for one in results:
        for value in (one["value"][key] for key in _ANSWERS if key in one["value"]):
            if isinstance(value, list):  # A taxonomy's answers are paths.
                value = ", ".join(
                    "/".join(map(str, item)) if isinstance(item, list) else str(item) for item in value
                )
            answers[one["from_name"]] = value
    return answers


def _pixels(size: Sequence[Any], *percents: Any) -> tuple[float, ...]:
    scaled = zip(percents, size, strict=True)
    return tuple(float("nan" if part is None else part) * float(side) / 100 for part, side in scaled)


def _shape_fields(
    region: Record, size: Sequence[Any] | None, objects: Rows, where: str
) -> dict[str, Any] | None:
    """The region's columns in pixels, or None for a kind that can't be scored."""
    kind, value = region["type"].removesuffix("labels"), region["value"]
    if kind not in ("rectangle", "polygon", "ellipse") and "rle" not in value:
        return None
    if size is None:
        raise KeyError("original_width")
    pixels, degrees = partial(_pixels, size), float(value.get("rotation") or 0)
    if "rle" in value:
        from polars_deteval.formats.tools.bitmaps import brush

        if (shape := brush(value["rle"], int(size[0]), int(size[1]))) is None:
            return None
    elif kind == "polygon":
        shape = drawn.polygon(pixels(x, y) for x, y in value["points"])
    elif kind == "ellipse":
        (cx, cy), (rx, ry) = pixels(value["x"], value["y"]), pixels(value["radiusX"], value["radiusY"])
        shape = drawn.ellipse(cx, cy, rx, ry, degrees)
    else:  # It turns about its first corner, and in pixels: percents are not square.
        (x, y), (w, h) = pixels(value["x"], value["y"]), pixels(value["width"], value["height"])
        shape = drawn.rectangle((x, y, x + w, y + h), degrees, (x, y))
        if shape.is_box:
            return {"x": x, "y": y, "w": w, "h": h}
    fields = drawn.shape_fields([shape], size, objects, where)
    left, top, right, bottom = (fields.pop(name) for name in ("xmin", "ymin", "xmax", "ymax"))
    return {"x": left, "y": top, "w": right - left, "h": bottom - top, **fields}
