"""Write one image that is hard on a matcher, as gt.json and dt.json.

python -m benchmarks.scenes pile|chain|scatter OUT_DIR
"""

import json
import sys
from pathlib import Path

import numpy as np

SIDE = 8000


def boxes(shape: str) -> tuple[np.ndarray, np.ndarray]:
    """The objects, and the detections by falling score."""
    rng = np.random.default_rng(0)
    if shape == "pile":  # every detection overlaps every object by more than a half
        objects, detections = rng.uniform([100, 100, 90, 90], [108, 108, 102, 102], (2, 300, 4))
    elif shape == "chain":  # each detection prefers the object that the one before it takes
        objects = np.array([[4.0 * i + 4, 0, 40, 40] for i in range(1000)])
        detections = objects - [3, 0, 0, 0]
    else:
        objects = rng.uniform([20, 20, 15, 15], [SIDE - 80, SIDE - 80, 50, 50], (20_000, 4))
        detections = rng.permutation(objects + rng.normal(0, 2, objects.shape))
    return objects.round(2), detections.round(2)


def main() -> None:
    shape, folder = sys.argv[1], Path(sys.argv[2])
    objects, detections = boxes(shape)
    common = {"image_id": 1, "category_id": 1}
    truth = {
        "info": {},
        "images": [{"id": 1, "width": SIDE, "height": SIDE}],
        "categories": [{"id": 1, "name": "thing"}],
        "annotations": [
            {"id": i, **common, "bbox": box, "area": box[2] * box[3], "iscrowd": 0}
            for i, box in enumerate(objects.tolist(), 1)
        ],
    }
    results = [
        {**common, "bbox": box, "score": 1 - i / len(detections)} for i, box in enumerate(detections.tolist())
    ]
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "gt.json").write_text(json.dumps(truth))
    (folder / "dt.json").write_text(json.dumps(results))


if __name__ == "__main__":
    main()
