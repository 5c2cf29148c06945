"""Independent references, and inputs made to hurt. Inputs are COCO documents, as plain dicts."""

import contextlib
import copy
import io

import numpy as np
import polars as pl
import pytest
from hypothesis import strategies as st
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import polars_deteval as de

# Random boxes can look like a misread export; these tests are about the arithmetic.
EVIDENCE_RULES = ["box_format", "label_offset"]


def cocoeval(truth, detections, **params):
    """A finished COCOeval, with `params` set."""
    with contextlib.redirect_stdout(io.StringIO()):
        objects = COCO()
        objects.dataset = {"info": {}, **copy.deepcopy(truth)}
        objects.createIndex()
        results = objects.loadRes(copy.deepcopy(detections)) if detections else COCO()
        run = COCOeval(objects, results, "bbox")
        for name, value in params.items():
            setattr(run.params, name, value)
        run.evaluate()
        run.accumulate()
    return run


def coco_metrics(run, classes=slice(None)):
    """The metrics of a COCOeval by our names, for all classes or the one at an index."""

    def mean(values):
        return float(values[values > -1].mean()) if (values > -1).any() else None

    precision, recall = run.eval["precision"][:, :, classes], run.eval["recall"][:, classes]
    thresholds = list(run.params.iouThrs)
    metrics = {"AP": mean(precision[..., 0, -1])}
    for name, threshold in (("AP50", 0.5), ("AP75", 0.75)):
        if threshold in thresholds:
            metrics[name] = mean(precision[thresholds.index(threshold), ..., 0, -1])
    metrics |= {f"AP{size}": mean(precision[..., i, -1]) for i, size in enumerate("sml", 1)}
    metrics |= {f"AR{cap}": mean(recall[..., 0, i]) for i, cap in enumerate(run.params.maxDets)}
    return metrics | {f"AR{size}": mean(recall[..., i, -1]) for i, size in enumerate("sml", 1)}


def close(expected):
    """Equal within 1e-12, with no relative tolerance; None equals only None."""
    return pytest.approx(expected, abs=1e-12)


def frames(truth, detections):
    """The images, annotations and detections of COCO documents as frames, labelled by class name."""
    names = {category["id"]: category["name"] for category in truth["categories"]}

    def table(rows, schema):
        flat = [
            {**row, "label": names[row["category_id"]], **dict(zip("xywh", row["bbox"], strict=True))}
            for row in rows
        ]
        return pl.DataFrame(flat, {"image_id": int, "label": str, **dict.fromkeys("xywh", float), **schema})

    objects = [
        {
            **row,
            "annotation_id": row["id"],
            "iscrowd": bool(row["iscrowd"]),
            "ignore": bool(row.get("ignore")),
        }
        for row in truth["annotations"]
    ]
    return (
        pl.DataFrame(truth["images"]).rename({"id": "image_id"}),
        table(objects, {"annotation_id": int, "area": float, "iscrowd": bool, "ignore": bool}),
        table(detections, {"score": float}),
    )


def evaluate(truth, detections, **options):
    return de.evaluate(truth, detections, allow=EVIDENCE_RULES, **options)


def sorted_matches(matches):
    return matches.sort("iou_threshold", "detection_id", "annotation_id").collect()


@st.composite
def scenes(draw, max_objects=10, max_detections=16, ignore=False):
    """Few distinct integer boxes and scores, so that ties, contests and exact thresholds are the rule.

    With a unit of 8 or 24 pixels, areas land on the borders of the size ranges.
    """
    unit = draw(st.sampled_from([1, 8, 24]))
    image_ids = draw(st.permutations([7, 2, 30]))
    image = st.sampled_from([image_ids[0]] * 3 + [image_ids[1]])  # the last image is always empty
    category = st.sampled_from([1, 1, 1, 2])  # and the third class
    sides = st.tuples(
        st.integers(0, 3), st.integers(0, 1), st.sampled_from([3, 4, 4, 5, 9, 10, 0]), st.integers(3, 4)
    )
    placed = {
        "image_id": image,
        "category_id": category,
        "bbox": sides.map(lambda box: [unit * n for n in box]),
    }
    rare = st.sampled_from([0, 0, 0, 0, 1])
    area = st.sampled_from([None, None, 500, 1024, 5000, 9216, 20000])
    annotation = st.fixed_dictionaries(
        {**placed, "iscrowd": rare, "area": area, **({"ignore": rare} if ignore else {})}
    )
    annotations = draw(st.lists(annotation, min_size=1, max_size=max_objects))
    for number, row in zip(draw(st.permutations(range(1, len(annotations) + 1))), annotations, strict=True):
        row.update(id=number, area=row["area"] or row["bbox"][2] * row["bbox"][3])
    detection = st.fixed_dictionaries({**placed, "score": st.sampled_from([0.9, 0.5, 0.5, 0.3, 0.1])})
    truth = {
        "images": [{"id": number, "width": 400, "height": 400} for number in image_ids],
        "categories": [{"id": number, "name": name} for number, name in enumerate("abc", 1)],
        "annotations": annotations,
    }
    return truth, draw(st.lists(detection, min_size=min(3, max_detections), max_size=max_detections))


def one_image(objects, detections, side=4000):
    """Documents from lists of boxes, the detections by falling score."""
    rows = [{"image_id": 1, "category_id": 1, "bbox": list(box)} for box in objects]
    truth = {
        "images": [{"id": 1, "width": side, "height": side}],
        "categories": [{"id": 1, "name": "a"}],
        "annotations": [
            {**row, "id": i, "iscrowd": 0, "area": row["bbox"][2] * row["bbox"][3]}
            for i, row in enumerate(rows, 1)
        ],
    }
    scores = np.linspace(0.9, 0.1, len(detections)).tolist()
    return truth, [
        {"image_id": 1, "category_id": 1, "bbox": list(box), "score": score}
        for box, score in zip(detections, scores, strict=True)
    ]


def voc_overlap(a, b):
    width = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0]) + 1
    height = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1]) + 1
    shared = max(width, 0) * max(height, 0)
    return shared / ((a[2] + 1) * (a[3] + 1) + (b[2] + 1) * (b[3] + 1) - shared)


def voc_ap(truth, detections, category_id, threshold, eleven_point):
    """One class's AP by the VOC development kit's rules; `ignore` stands for difficult."""
    objects = [row for row in truth["annotations"] if row["category_id"] == category_id]
    total = sum(not row.get("ignore") for row in objects)
    if not total:
        return None
    own = [row for row in detections if row["category_id"] == category_id]
    taken, seen, curve = set(), 0, []
    for detection in sorted(own, key=lambda row: (-row["score"], row["image_id"])):
        nearby = [row for row in objects if row["image_id"] == detection["image_id"]]
        best = max(nearby, key=lambda row: voc_overlap(detection["bbox"], row["bbox"]), default=None)
        if best and voc_overlap(detection["bbox"], best["bbox"]) >= threshold:
            if best.get("ignore"):
                continue
            taken.add(best["id"])
        seen += 1
        curve.append((len(taken) / total, len(taken) / seen))

    def envelope(level):
        return max((precision for recall, precision in curve if recall >= level), default=0)

    if eleven_point:
        return sum(envelope(i * 0.1) for i in range(11)) / 11
    return sum(envelope(k / total) for k in range(1, total + 1)) / total
