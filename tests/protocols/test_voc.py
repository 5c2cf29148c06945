"""The VOC protocols against a plain-Python reference, on both engines."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.oracles import close, evaluate, one_image, scenes, voc_ap


def outcomes(ev):
    return ev.matches.sort("rank", nulls_last=True).collect()["outcome"].to_list()


@given(scenes(ignore=True), st.sampled_from(["voc07", "voc12"]), st.sampled_from([0.5, 0.5, 0.3, 0.75, 1.0]))
def test_against_the_reference(engine, scene, protocol, threshold):
    truth, detections = scene
    for row in truth["annotations"]:
        row["iscrowd"] = 0
    ev = evaluate(truth, detections, protocol=protocol, iou_thresholds=[threshold], engine=engine)
    expected = [voc_ap(truth, detections, category, threshold, protocol == "voc07") for category in (1, 2, 3)]
    assert ev.summary(by="label")["AP"].to_list() == close(expected)
    defined = [value for value in expected if value is not None]
    assert ev.metrics == close({"AP": sum(defined) / len(defined) if defined else None})


@pytest.mark.parametrize(("protocol", "expected"), [("voc12", ["tp", "fp", "fn"]), ("coco", ["tp", "tp"])])
def test_only_coco_falls_back_to_the_next_object(engine, protocol, expected):
    scene = one_image([[0, 0, 20, 20], [4, 0, 20, 20]], [[0, 0, 20, 20], [1, 0, 20, 20]])
    assert outcomes(evaluate(*scene, protocol=protocol, iou_thresholds=[0.5], engine=engine)) == expected


def test_corners_are_inclusive_pixels(engine):
    scene = one_image([[0, 0, 9, 9]], [[0, 0, 9, 4]])  # 50 of 100 pixels, but 36 of 81 without the +1
    assert evaluate(*scene, protocol="voc12", engine=engine).metrics["AP"] == 1
    assert evaluate(*scene, engine=engine).metrics["AP"] == 0


def test_a_difficult_object_absorbs_any_number(engine):
    truth, detections = one_image([[0, 0, 20, 20]], [[0, 0, 20, 20], [1, 0, 20, 20]])
    truth["annotations"][0]["ignore"] = 1
    assert outcomes(evaluate(truth, detections, protocol="voc07", engine=engine)) == ["ignored", "ignored"]
    assert outcomes(evaluate(truth, detections, protocol="voc07", engine=engine, count_ignored=True)) == [
        "tp",
        "fp",
    ]


def test_a_crowd_takes_only_what_is_left_over(engine):
    truth, detections = one_image([[0, 0, 200, 200], [10, 10, 20, 20]], [[11, 10, 20, 20], [90, 90, 20, 20]])
    truth["annotations"][0]["iscrowd"] = 1
    assert outcomes(evaluate(truth, detections, protocol="voc12", engine=engine)) == ["tp", "ignored"]
