"""`compat.COCOeval` beside pycocotools' own."""

import json
from copy import deepcopy

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval as Reference

import polars_deteval as de
from benchmarks.workload import SHAPES, make
from polars_deteval.compat import COCOeval


def loaded(truth, results):
    coco = COCO()
    coco.dataset = {"info": {}, **deepcopy(truth)}
    coco.createIndex()
    return coco, coco.loadRes(deepcopy(results))


def run(kind, documents, capsys, iou_type="bbox", **params):
    evaluator = kind(*loaded(*documents), iou_type)
    vars(evaluator.params).update(deepcopy(params))
    evaluator.evaluate()
    evaluator.accumulate()
    capsys.readouterr()
    evaluator.summarize()
    return evaluator, capsys.readouterr().out


def assert_same(documents, capsys, iou_type="bbox", **params):
    (ours, printed), (theirs, expected) = (
        run(kind, documents, capsys, iou_type, **params) for kind in (COCOeval, Reference)
    )
    for name in ("precision", "recall", "scores"):
        np.testing.assert_allclose(ours.eval[name], theirs.eval[name], rtol=0, atol=1e-12, err_msg=name)
    np.testing.assert_allclose(ours.stats, theirs.stats, rtol=0, atol=1e-12)
    assert (printed, ours.eval["counts"]) == (expected, theirs.eval["counts"])
    return ours


@pytest.fixture(scope="module")
def documents():
    return make(SHAPES["tiny"], seed=3, scale=0.1)


@pytest.mark.parametrize(
    "params",
    [
        {},
        {"imgIds": [9, 2, 3, 2, 5], "catIds": [3, 1, 999]},
        {"iouThrs": np.array([0.75, 0.3, 0.5]), "recThrs": np.linspace(0, 1, 11)},
        {"maxDets": [100, 2, 300], "areaRng": [[0, 1e10], [0, 400], [400, 2500], [2500, 1e10]]},
        {"useCats": 0, "catIds": [1, 2]},
    ],
    ids=lambda params: "-".join(params) or "default",
)
def test_boxes_give_the_same_arrays_and_summary(documents, capsys, params):
    assert_same(documents, capsys, **params)


def test_ap_is_given_at_whatever_cap_is_set(documents, capsys):
    ours, _ = run(COCOeval, documents, capsys, maxDets=[1, 2, 3])
    assert ours.stats[0] == pytest.approx(ours.evaluation.metrics["AP"], abs=1e-12)
    assert ours.stats[0] > 0


def test_evaluate_takes_coco_objects(documents):
    assert de.evaluate(*loaded(*documents)).metrics == de.evaluate(*documents).metrics


def test_evidence_only_warns(documents, capsys):
    truth, results = documents
    corners = [{**row, "bbox": [x, y, x + w, y + h]} for row in results for x, y, w, h in [row["bbox"]]]
    findings = assert_same((truth, corners), capsys).evaluation.findings.collect()
    assert findings.filter(rule="box_format")["severity"].to_list() == ["warning"]


def test_what_is_not_offered_says_so(documents):
    evaluator = COCOeval(*loaded(*documents), "bbox")
    with pytest.raises(de.DetevalError, match="has no evalImgs"):
        _ = evaluator.evalImgs
    with pytest.raises(de.DetevalError, match=r"call evaluate\(\) first"):
        evaluator.accumulate()
    with pytest.raises(de.InputError, match='use the iouType "bbox"'):
        COCOeval(*loaded(*documents), "segm").evaluate()


def read(path):
    return json.loads(path.read_text())


@pytest.mark.parametrize("with_boxes", [False, True])
def test_real_masks(public_data, capsys, with_boxes):
    truth = read(public_data / "coco_val2014_100" / "instances_val2014_100.json")
    results = read(next((public_data / "coco_segm_val2014_100").glob("*results.json")))
    if with_boxes:
        boxes = loaded(truth, results)[1].dataset["annotations"]
        results = [{**row, "bbox": own["bbox"].tolist()} for row, own in zip(results, boxes, strict=True)]
    ours = assert_same((truth, results), capsys, "segm")
    assert de.evaluate(*loaded(truth, results), geometry="mask").metrics == ours.evaluation.metrics


@pytest.mark.parametrize("params", [{}, {"kpt_oks_sigmas": np.linspace(0.03, 0.2, 17)}], ids=["coco", "own"])
def test_real_keypoints(public_data, capsys, params):
    folder = public_data / "coco_keypoints_1img"
    assert_same((read(folder / "gt.json"), read(folder / "dt.json")), capsys, "keypoints", **params)
