"""Each place where we depart from pycocotools on purpose. docs/protocols.md names these tests."""

import pytest

import polars_deteval as de
from tests.oracles import coco_metrics, cocoeval, one_image

BOXES = [[100, 100, 50, 50], [300, 300, 50, 50]]


@pytest.fixture
def scene():
    return one_image(BOXES, BOXES)


def theirs(truth, detections, **params):
    return coco_metrics(cocoeval(truth, detections, **params))["AP"]


def test_annotation_id_zero_is_matchable(engine, scene):
    scene[0]["annotations"][0]["id"] = 0
    assert de.evaluate(*scene, engine=engine).metrics["AP"] == 1
    assert theirs(*scene) < 0.6


def test_repeated_ids_lose_no_object(engine, scene):
    scene[0]["annotations"][1]["id"] = 1
    assert de.evaluate(*scene, engine=engine).metrics["AP"] == 1
    assert theirs(*scene) < 0.6


def test_no_detections_is_ap_zero(engine, scene):
    ev = de.evaluate(scene[0], [], engine=engine)
    assert ev.metrics["AP"] == 0
    assert ev.matches.collect()["outcome"].to_list() == ["fn"] * 20


def test_ap_is_reported_at_any_cap(engine, scene):
    metrics = de.evaluate(*scene, engine=engine, max_detections=300).metrics
    assert (metrics["AP"], metrics["AR300"]) == (1, 1)
    assert "AR100" not in metrics


def test_nan_is_refused(engine, scene):
    scene[1][0]["bbox"] = [float("nan")] * 4
    with pytest.raises(de.ValidationError, match="finite_box"):
        de.evaluate(*scene, engine=engine)


def test_undefined_is_null(engine, scene):
    assert de.evaluate(*scene, engine=engine).metrics["APs"] is None


def test_ignore_is_honoured(engine, scene):
    truth, detections = scene
    truth["annotations"][1]["ignore"] = 1
    ev = de.evaluate(truth, detections[:1], engine=engine)
    assert ev.metrics["AP"] == 1
    assert "pycocotools" in ev.findings.collect()["message"].str.join().item()
    counted = de.evaluate(truth, detections[:1], engine=engine, count_ignored=True)
    assert counted.metrics["AP"] == pytest.approx(theirs(truth, detections[:1]), abs=1e-12)


def test_without_classes_ties_keep_input_order(engine):
    truth, detections = one_image(BOXES[:1], BOXES)
    truth["categories"].append({"id": 2, "name": "b"})
    detections[0].update(category_id=2, score=detections[1]["score"])
    assert de.evaluate(truth, detections, engine=engine, class_agnostic=True).metrics["AP"] == 1
    assert theirs(truth, detections, useCats=0) == pytest.approx(0.5)
