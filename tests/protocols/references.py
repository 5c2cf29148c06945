"""Short, slow references for the benchmarks whose own evaluators need a deep-learning framework.

Boxes are `[x, y, w, h]`, in rows with `image_id`, `label` and, for detections, `score`.
"""

import numpy as np


def shared_area(a, b):
    across = min(a[0] + a[2], b[0] + b[2]) - max(a[0], b[0])
    down = min(a[1] + a[3], b[1] + b[3]) - max(a[1], b[1])
    return max(across, 0) * max(down, 0)


def box_iou(a, b):
    shared = shared_area(a, b)
    return shared and shared / (a[2] * a[3] + b[2] * b[3] - shared)


def in_rank_order(detections, label):
    own = [row for row in detections if row["label"] == label]
    return sorted(own, key=lambda row: (-row["score"], row["image_id"]))


def ultralytics_hits(objects, detections, threshold, best_only):
    taken, hits = set(), []
    for found in detections:
        overlaps = {
            n: np.float32(box_iou(found["bbox"], row["bbox"]))
            for n, row in enumerate(objects)
            if row["image_id"] == found["image_id"] and (best_only or n not in taken)
        }
        best = max(overlaps, key=overlaps.get, default=None)
        hits.append(best is not None and best not in taken and overlaps[best] >= np.float32(threshold))
        if hits[-1]:
            taken.add(best)
    return np.array(hits, bool)


def ultralytics_ap(recall, precision, drops_at_once):
    ends = [(recall[-1], 0), (1, 0)] if drops_at_once else [(1, 0)]
    recall, precision = np.array([(0, 1), *zip(recall, precision, strict=True), *ends]).T
    envelope = np.maximum.accumulate(precision[::-1])[::-1]
    grid = np.linspace(0, 1, 101)
    return np.trapezoid(np.interp(grid, recall, envelope), grid)


def ultralytics_metrics(objects, detections, *, best_only, drops_at_once):
    labels, confidences = sorted({row["label"] for row in objects}), np.linspace(0, 1, 1000)
    areas, (p, r) = np.zeros((len(labels), 10)), np.zeros((2, len(labels), 1000))
    for n, label in enumerate(labels):
        own = [row for row in objects if row["label"] == label]
        own = list({(row["image_id"], *row["bbox"]): row for row in own}.values())
        ranked = in_rank_order(detections, label)
        for step in range(10 if ranked else 0):
            hits = ultralytics_hits(own, ranked, (50 + 5 * step) / 100, best_only).cumsum()
            recall, precision = hits / len(own), hits / np.arange(1, len(hits) + 1)
            areas[n, step] = ultralytics_ap(recall, precision, drops_at_once)
            if step == 0:
                rising = [-row["score"] for row in ranked]
                r[n] = np.interp(-confidences, rising, recall, left=0)
                p[n] = np.interp(-confidences, rising, precision, left=1)
    f1 = (2 * p * r / (p + r + 1e-16)).mean(axis=0)
    best = np.convolve([f1[0]] * 50 + list(f1) + [f1[-1]] * 50, np.ones(101) / 101, "valid").argmax()
    means = areas.mean(), areas[:, 0].mean(), areas[:, 5].mean(), p[:, best].mean(), r[:, best].mean()
    return dict(zip(("AP", "AP50", "AP75", "P", "R"), means, strict=True))


def open_images_ap(objects, detections, image_labels, ancestors, label):
    """One class's AP. Objects have `group`. An image label is an image, a class and whether it is there."""
    own = [row for row in objects if label in (row["label"], *ancestors[row["label"]])]
    if not own:
        return None
    verified = {row["image_id"] for row in own} | {
        image
        for image, other, present in image_labels
        if other == label or (label in ancestors[other] if present else other in ancestors[label])
    }
    found, hits = set(), []
    for row in in_rank_order(detections, label):
        box = row["bbox"]
        if row["image_id"] not in verified or min(box[2:]) <= 0:
            continue
        here = {n: other for n, other in enumerate(own) if other["image_id"] == row["image_id"]}
        single = {n: box_iou(box, other["bbox"]) for n, other in here.items() if not other["group"]}
        covered = {
            n: shared_area(box, other["bbox"]) / (box[2] * box[3])
            for n, other in here.items()
            if other["group"]
        }
        best, group = max(single, key=single.get, default=None), max(covered, key=covered.get, default=None)
        if best is not None and single[best] >= 0.5 and best not in found:
            found.add(best)
            hits.append(True)
        elif group is None or covered[group] < 0.5:
            hits.append(False)
        elif group not in found and row["score"] > 0:
            found.add(group)
            hits.append(True)
    precision = np.cumsum(hits) / np.arange(1, len(hits) + 1)
    return sum(precision[n:].max() for n, hit in enumerate(hits) if hit) / len(own)


def labelled(truth, detections):
    """The objects and detections of COCO documents, with their class's name as `label`."""
    names = {category["id"]: category["name"] for category in truth["categories"]}
    return (
        [{**row, "label": names[row["category_id"]]} for row in rows]
        for rows in (truth["annotations"], detections)
    )
