import numpy as np
import pytest

import polars_deteval as de
from polars_deteval.protocols import PROTOCOLS
from tests.oracles import EVIDENCE_RULES


@pytest.fixture(scope="session")
def documents():
    """A truth and detections with the fields of every benchmark, crowds, ignored objects and repeats."""
    rng, objects, detections = np.random.default_rng(0), [], []

    def shape(box):
        points = np.c_[box[:2] + box[2:] * np.linspace(0, 1, 14)[:, None], np.full(14, 2)]
        return {"bbox": box.tolist(), "keypoints": points.ravel().round(1).tolist()}

    for number in range(1, 241):
        box = np.r_[rng.integers(20, 60, 2), rng.integers(12, 120, 2)].astype(float)
        row = {"image_id": number % 60, "category_id": int(rng.integers(1, 4))}
        flags = {"iscrowd": int(rng.random() < 0.1), "ignore": int(rng.random() < 0.1)}
        objects.append(row | shape(box) | flags | {"id": number, "area": box[2] * box[3] * 0.8})
        for _ in range(rng.integers(0, 4)):
            wrong = {"category_id": int(rng.integers(1, 4))} if rng.random() < 0.2 else {}
            detections.append(
                row | wrong | shape(box + rng.integers(-4, 5, 4)) | {"score": round(rng.random(), 2)}
            )
    objects += [
        objects[0] | {"id": 998},
        objects[1] | {"id": 999, "category_id": objects[1]["category_id"] % 3 + 1},
    ]
    objects[5]["num_keypoints"] = 0
    images = [
        {"id": n, "width": 200, "height": 200, "night": n % 2 == 0, "crowdIndex": n / 60}
        | {"neg_category_ids": [n % 3 + 1], "not_exhaustive_category_ids": [n % 4] if n % 4 else []}
        for n in range(60)
    ]
    classes = [{"id": n, "name": name, "frequency": name} for n, name in enumerate("rcf", 1)]
    return {"images": images, "categories": classes, "annotations": objects}, detections


@pytest.fixture(scope="session")
def run(documents):
    """Evaluates `documents` under a protocol: on boxes, unless it scores only keypoints."""

    def under(protocol, **options):
        only_poses = "box" not in (PROTOCOLS[protocol].geometries or ["box"])
        options = {"geometry": "keypoints" if only_poses else "box", **options}
        return de.evaluate(*documents, protocol=protocol, allow=EVIDENCE_RULES, **options)

    return under
