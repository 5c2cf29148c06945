import contextlib
import copy
import io

import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval


@pytest.fixture(scope="session")
def pycocotools():
    """Its numbers for a parsed truth and results, with None where it has -1."""

    def numbers(truth, results, kind, sigmas=None):
        with contextlib.redirect_stdout(io.StringIO()):
            coco = COCO()
            coco.dataset = {"info": {}, **copy.deepcopy(truth)}
            coco.createIndex()
            run = COCOeval(coco, coco.loadRes(copy.deepcopy(results)), kind)
            if sigmas is not None:
                run.params.kpt_oks_sigmas = sigmas
            run.evaluate()
            run.accumulate()
            run.summarize()
        return [None if value == -1 else pytest.approx(value, abs=1e-12) for value in run.stats]

    return numbers


@pytest.fixture(scope="session")
def scene():
    """A COCO document and results on one image, from the fields that differ."""

    def make(objects, detections, height=6, width=6):
        usual = {"image_id": 1, "category_id": 1}
        truth = {
            "images": [{"id": 1, "height": height, "width": width}],
            "categories": [{"id": 1, "name": "cat"}, {"id": 2, "name": "dog"}],
            "annotations": [{"id": n, **usual, "iscrowd": 0, **own} for n, own in enumerate(objects, 1)],
        }
        return truth, [{**usual, "score": 0.5, **own} for own in detections]

    return make


@pytest.fixture(scope="session")
def found():
    """The severity of each rule that a validation or an evaluation found."""
    return lambda result: dict(result.findings.lazy().select("rule", "severity").collect().rows())
