"""The three Ultralytics protocols, against a plain reference and the numbers that its own functions give."""

import json
import math

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polars_deteval as de
from tests.oracles import close, evaluate, one_image, scenes
from tests.protocols.references import labelled, ultralytics_metrics

VERSIONS = {
    "ultralytics-8.3": {"best_only": True, "drops_at_once": False},
    "ultralytics-8.4.37": {"best_only": True, "drops_at_once": True},
    "ultralytics": {"best_only": False, "drops_at_once": True},
}


@settings(max_examples=15)
@given(scenes(), st.sampled_from(list(VERSIONS)))
def test_against_the_reference(scene, protocol):
    truth, detections = scene
    truth["annotations"][0]["iscrowd"] = 0
    objects, found = labelled(truth, detections)
    expected = ultralytics_metrics(
        [row for row in objects if not row["iscrowd"]], found, **VERSIONS[protocol]
    )
    ev = evaluate(truth, detections, protocol=protocol)
    assert ev.metrics == close(expected)
    curves = ev.matches.group_by("label", "iou_threshold").agg(
        de.average_precision(ev.protocol.interpolation)
    )
    assert curves.collect()["AP"].mean() == close(expected["AP"])


@pytest.mark.parametrize(
    ("objects", "detections", "expected"),
    [
        ([[0, 0, 10, 10]], [[0, 0, 10, 10]], [0.995] * 3),
        ([[0, 0, 10, 10], [50, 0, 10, 10]], [[0, 0, 10, 10]], [0.75, 0.495, 0.495]),
        ([[0, 0, 10, 10], [3, 0, 10, 10]], [[0, 0, 10, 10], [1, 0, 10, 10]], [0.6225, 0.495, 0.995]),
        ([[0, 0, 10, 10]], [], [0] * 3),
    ],
)
def test_worked_values(objects, detections, expected):
    scene = one_image(objects, detections)
    assert [evaluate(*scene, protocol=name).metrics["AP50"] for name in VERSIONS] == close(expected)


@pytest.mark.parametrize(
    ("protocol", "key"),
    list(zip(VERSIONS, ["up_to_8.4.36", "8.4.37_to_8.4.175", "8.4.176_to_8.4.190"], strict=True)),
)
def test_a_real_run(public_data, protocol, key):
    folder = public_data / "tooth_ultralytics"
    expected = json.loads((folder / "expected_ultralytics.json").read_text())[key]
    files = folder / "labels", folder / "predictions.json"
    ev = de.evaluate(*files, images=folder / "image_sizes.csv", label_offset=-1, protocol=protocol)
    ap, ap50, ap75, *rates = ev.metrics.values()
    assert [ap, ap50, ap75] == close([expected[name] for name in ("mAP50-95", "mAP50", "mAP75")])
    # It holds scores in 32 bits, and P and R are interpolated between scores.
    assert rates == pytest.approx([expected["precision"], expected["recall"]], abs=1e-8)


def test_crowds_and_repeats_are_left_out_with_a_finding_and_in_sql_too():
    truth, detections = one_image(
        [[0, 0, 9, 9], [0, 0, 9, 9], [50, 0, 40, 40]], [[50, 0, 40, 40], [0, 0, 9, 9]]
    )
    truth["annotations"][2]["iscrowd"] = 1
    ev = evaluate(truth, detections, protocol="ultralytics")
    assert ev.metrics["AP"] == close(0.4975)
    assert ev.findings.filter(rule="left_out").collect()["count"].to_list() == [2]
    query = "select value from evaluate_boxes('annotations', 'detections', 'ultralytics') where label is null"
    assert evaluate(truth, detections).sql(query)["value"].to_list() == close([0.4975] * 3)


SQUARE = [10.0, 10, 20, 10, 20, 20, 10, 20]
HALF = 5 * math.sqrt(2)


@pytest.mark.parametrize(
    ("corners", "overlap"),
    [
        ([15.0, 15 - HALF, 15 + HALF, 15, 15, 15 + HALF, 15 - HALF, 15], 0.99955),
        ([15.0, 10, 25, 10, 25, 20, 15, 20], 0.44079),
        ([20.2, 10, 30.2, 10, 30.2, 20, 20.2, 20], 0.11118),  # the boxes don't touch
    ],
)
def test_rotated_boxes_are_compared_by_probiou(corners, overlap):
    truth = pl.DataFrame({"image_id": [1], "label": "ship", "corners": [SQUARE]})
    found = truth.with_columns(corners=pl.Series([corners]), score=0.9)
    ev = de.evaluate(truth, found, protocol="ultralytics", geometry="rotated")
    assert ev.pairs.collect()["iou"].to_list() == pytest.approx([overlap], abs=1e-5)


def test_poses_have_equal_sigmas_and_an_area_from_their_box():
    truth = pl.DataFrame({"image_id": [1], "label": "fish", "x": 0, "y": 0, "w": 100, "h": 50, "area": 1.0})
    truth = truth.with_columns(keypoints=[10.0, 10, 2, 90, 40, 2])
    found = truth.with_columns(keypoints=[40.0, 50, 1, 90, 40, 1], score=0.9)
    ev = de.evaluate(truth, found, protocol="ultralytics", geometry="keypoints")
    assert ev.pairs.collect()["iou"].item() == close((1 + math.exp(-2500 / (2 * 0.53 * 5000))) / 2)
