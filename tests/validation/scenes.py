"""COCO documents for the tests: tiny ones spelled out, and seeded ones from a detector of any quality."""

import json

import numpy as np

import polars_deteval as de

WIDTH, HEIGHT = 640, 480
# COCO's 80 classes have the ids 1 to 90, less ten.
COCO_IDS = [i for i in range(1, 91) if i not in (12, 26, 29, 30, 45, 66, 68, 69, 71, 83)]


def thing(box=(100, 100, 50, 50), category_id=1, image_id=1, **more):
    return {"image_id": image_id, "category_id": category_id, "bbox": list(box), **more}


def found(box=(100, 100, 50, 50), score=0.9, **more):
    return thing(box, score=score, **more)


def truth_of(*objects, images=1, classes=("cat",)):
    names = classes if isinstance(classes, dict) else dict(enumerate(classes, 1))
    return {
        "images": [
            {"id": i, "file_name": f"frame_{i}.jpg", "width": WIDTH, "height": HEIGHT}
            for i in range(1, images + 1)
        ],
        "categories": [{"id": i, "name": name} for i, name in names.items()],
        "annotations": [{"id": i, **row} for i, row in enumerate(objects, 1)],
    }


def scene(seed=0, *, images=20, per_image=5, ids=(1, 2, 3), size=80, noise=0.04, confusion=0.05, clutter=1.0):
    """Truth and detections. `noise` is in box sizes; `clutter` is stray detections for each object."""
    rng = np.random.default_rng(seed)
    prior = 1 / np.arange(1, len(ids) + 1)

    def scatter(count):
        sides = np.minimum(size * rng.lognormal(0, 0.35, (count, 2)), (WIDTH - 10, HEIGHT - 10))
        boxes = np.hstack([rng.random((count, 2)) * ((WIDTH, HEIGHT) - sides), sides])
        return boxes, rng.choice(ids, count, p=prior / prior.sum())

    count = images * per_image
    boxes, classes = scatter(count)
    on = np.arange(count) % images + 1
    objects = [thing(b, c, i) for b, c, i in zip(boxes.tolist(), classes.tolist(), on.tolist(), strict=True)]

    near = boxes + rng.normal(0, noise, boxes.shape) * np.tile(boxes[:, 2:], 2)
    near[:, 2:] = np.abs(near[:, 2:])
    guessed = np.where(rng.random(count) < confusion, rng.choice(ids, count), classes)
    stray, stray_classes = scatter(int(count * clutter))
    rows = zip(
        np.vstack([near, stray]).tolist(),
        np.concatenate([rng.beta(3, 2, count), rng.beta(2, 3, len(stray))]).tolist(),
        np.concatenate([guessed, stray_classes]).tolist(),
        np.concatenate([on, rng.integers(1, images + 1, len(stray))]).tolist(),
        strict=True,
    )
    detections = [found(box, score, category_id=c, image_id=i) for box, score, c, i in rows]
    return truth_of(*objects, images=images, classes={i: f"class {i}" for i in ids}), detections


def written_as(rows, box_format):
    """The same boxes with other numbers."""

    def numbers(x, y, w, h):
        layouts = {"xywh": [x, y, w, h], "xyxy": [x, y, x + w, y + h], "cxcywh": [x + w / 2, y + h / 2, w, h]}
        scale = [WIDTH, HEIGHT] * 2 if box_format.startswith("rel-") else [1] * 4
        return [n / s for n, s in zip(layouts[box_format.removeprefix("rel-")], scale, strict=True)]

    return [{**row, "bbox": numbers(*row["bbox"])} for row in rows]


def renumbered(rows, mapping):
    return [{**row, "category_id": mapping(row["category_id"])} for row in rows]


def findings(truth, detections=None, **options):
    """The findings by rule, the gravest of each."""
    rows = de.validate(truth, detections, **options).findings.to_dicts()
    return {row["rule"]: row for row in reversed(rows)}


def critical(truth, detections=None, **options):
    """The message of each critical finding, by rule."""
    rows = findings(truth, detections, **options).values()
    return {row["rule"]: row["message"] for row in rows if row["severity"] == "critical"}


def saved(folder, **documents):
    """Write each document as `<name>.json`, and give the paths."""
    paths = [folder / f"{name}.json" for name in documents]
    for path, document in zip(paths, documents.values(), strict=True):
        path.write_text(json.dumps(document))
    return paths
