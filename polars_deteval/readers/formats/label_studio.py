"""Label Studio's JSON export: a task for each image, with coordinates in percent."""

from collections.abc import Mapping
from typing import Any
from urllib.parse import unquote

from polars_deteval.readers.base import Side
from polars_deteval.readers.formats.base import Probe
from polars_deteval.readers.parsing.rows import Rows, ellipse, enclosing, rotated
from polars_deteval.support.progress import track

_SHAPES = ("rectangle", "polygon", "ellipse", "keypoint", "brush", "bitmask", "vector", "videorectangle")
_ANSWERS = ("choices", "text", "rating", "number")


def recognise(probe: Probe) -> bool:
    return "data" in probe.keys and bool(probe.keys & {"annotations", "completions"})


def read(probe: Probe) -> Side:
    tasks, reading = probe.parse(), probe.reading
    images, objects = Rows(reading, "images"), Rows(reading, reading.table)
    tasks = [tasks] if isinstance(tasks, Mapping) else tasks
    if not isinstance(tasks, list | tuple):
        raise reading.error("is not a list of tasks; export it from Label Studio as JSON")
    for number, task in enumerate(track(tasks, f"Reading {reading.name}"), 1):
        try:
            _read_task(task, task.get("id", number), images, objects)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            cause = f"has no {error}" if isinstance(error, KeyError) else f"is malformed ({error})"
            raise reading.error(
                f"task {number} {cause}; export it from Label Studio as JSON, not JSON-MIN"
            ) from None
    return Side(objects.frame(), images.frame(), box_format="xywh", fixed=True)


def _read_task(task: Mapping[str, Any], image_id: Any, images: Rows, objects: Rows) -> None:
    data = dict(task["data"])
    annotations = task["completions"] if "completions" in task else task["annotations"]
    done = [one for one in annotations if not one.get("was_cancelled")]
    chosen = next((one for one in done if one.get("ground_truth")), done[0] if done else None)
    for one in annotations:
        if one is not chosen:
            why = "was cancelled" if one.get("was_cancelled") else "is a second opinion"
            objects.note("skipped_annotation", f"annotation {one.get('id')} of task {image_id} {why}")
    if chosen is None:
        # Nobody has said that this image is empty, so detections on it are not known to be false.
        objects.note("skipped_annotation", f"task {image_id} is not annotated, so it is left out")
        return

    regions: dict[Any, list[Mapping[str, Any]]] = {}
    for position, result in enumerate(chosen["result"]):
        if result["type"] != "relation":
            regions.setdefault(result.get("id", position), []).append(result)
    key = "image" if "image" in data else next((k for k, value in data.items() if isinstance(value, str)), "")
    address = str(data.pop(key, "")).split("?d=")[-1].partition("?")[0]
    image: dict[str, Any] = {"image_id": image_id, "file_name": unquote(address).rpartition("/")[2] or None}
    for results in regions.values():
        shape = next((one for one in results if one["type"].removesuffix("labels") in _SHAPES), None)
        # Only a region has its image's size, so one of a kind that we don't know is still a shape.
        shape = shape or next(
            (one for one in results if "original_width" in one and not _answers([one])), None
        )
        if shape is None:
            data |= _answers(results)
            continue
        labels = [
            label
            for one in results
            for key, value in one["value"].items()
            if key.endswith("labels")
            for label in value
        ]
        where = f"{shape['type']} {shape.get('id')} of task {image_id}"
        box, exact = _box(shape)
        if box is None or not exact:
            objects.note("unsupported_shape" if box is None else "enclosing_box", where)
        if "original_width" in shape:
            image |= {"width": shape["original_width"], "height": shape["original_height"]}
        if box is not None:
            more = _answers(results) | ({"other_labels": labels[1:]} if len(labels) > 1 else {})
            fields = {"image_id": image_id, "label": labels[0] if labels else None}
            objects.add(fields | dict(zip("xywh", box, strict=True)), more)
    images.add(image, data)


def _answers(results: list[Mapping[str, Any]]) -> dict[str, Any]:
    """Choices, texts and ratings, by the name of their control."""
    found = {
        one["from_name"]: one["value"][key] for one in results for key in _ANSWERS if key in one["value"]
    }
    return {
        name: ", ".join(map(str, value)) if isinstance(value, list) else value
        for name, value in found.items()
    }


def _box(shape: Mapping[str, Any]) -> tuple[tuple[float, ...] | None, bool]:
    """A shape's left, top, width and height in pixels, or None; and whether the shape is that very box."""
    kind, value = shape["type"].removesuffix("labels"), shape["value"]
    if kind not in ("rectangle", "polygon", "ellipse"):
        return None, False

    def pixels(x: Any, y: Any) -> tuple[float, float]:
        width, height = float(shape["original_width"]), float(shape["original_height"])
        return float(x) * width / 100, float(y) * height / 100

    angle = float(value.get("rotation") or 0)
    if kind == "polygon":
        left, top, right, bottom = enclosing(pixels(x, y) for x, y in value["points"])
    elif kind == "ellipse":
        centre, radii = pixels(value["x"], value["y"]), pixels(value["radiusX"], value["radiusY"])
        left, top, right, bottom = ellipse(*centre, *radii, angle)
    else:
        (x, y), (w, h) = pixels(value["x"], value["y"]), pixels(value["width"], value["height"])
        if angle % 360 == 0:
            return (x, y, w, h), True
        left, top, right, bottom = rotated((x, y, x + w, y + h), angle, (x, y))
    return (left, top, right - left, bottom - top), False
