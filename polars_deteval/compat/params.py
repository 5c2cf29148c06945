"""The settings of a `COCOeval`, under pycocotools' names."""

from typing import Any

import numpy as np

from polars_deteval.errors import require_choice
from polars_deteval.geometry.keypoints import COCO_SIGMAS
from polars_deteval.protocols import Protocol, size_ranges

GEOMETRIES = {"bbox": "box", "segm": "mask", "keypoints": "keypoints"}
_SIZE_NAMES = {"all": "all", "s": "small", "m": "medium", "l": "large"}


class Params:
    """Change any of these before `evaluate()`."""

    def __init__(self, iouType: str = "segm") -> None:
        require_choice("iouType", iouType, GEOMETRIES)
        sizes = size_ranges(Protocol.named("coco", geometry=GEOMETRIES[iouType]))
        self.iouType = iouType
        self.imgIds: Any = []
        self.catIds: Any = []
        self.iouThrs: Any = np.linspace(0.5, 0.95, 10)
        self.recThrs: Any = np.linspace(0, 1, 101)
        self.maxDets: Any = [20] if iouType == "keypoints" else [1, 10, 100]
        self.areaRng: Any = [list(bounds) for bounds in sizes.values()]
        self.areaRngLbl: Any = [_SIZE_NAMES[size] for size in sizes]
        self.useCats: Any = 1
        self.useSegm: Any = None
        if iouType == "keypoints":
            self.kpt_oks_sigmas: Any = np.array(list(COCO_SIGMAS.values()))
