"""Error types, their AP gains and the confusion matrix."""

import json
from collections import Counter

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal
from pycocotools import mask

import polars_deteval as de
from tests.oracles import close, evaluate, one_image, scenes

TIDE_NAMES = {
    "Loc": "localization",
    "Cls": "classification",
    "Both": "both",
    "Dupe": "duplicate",
    "Bkg": "background",
    "Miss": "missed",
}


def tide(truth, detections, threshold):
    """The counts and the AP gains of tidecv, by our names."""
    tidecv = pytest.importorskip("tidecv")
    objects, found = tidecv.Data("truth"), tidecv.Data("found")
    for row in truth["annotations"]:
        objects.add_ground_truth(row["image_id"], row["category_id"], row["bbox"])
    for image in truth["images"]:
        objects.add_image(image["id"], "")
    for row in detections:
        found.add_detection(row["image_id"], row["category_id"], row["score"], row["bbox"])
    run = tidecv.TIDE().evaluate(objects, found, pos_threshold=threshold, mode=tidecv.TIDE.BOX)
    counts = {TIDE_NAMES[kind.short_name]: count for kind, count in run.count_errors().items()}
    return counts, {TIDE_NAMES[kind.short_name]: gain / 100 for kind, gain in run.fix_main_errors().items()}


@pytest.mark.parametrize("threshold", [0.5, 0.75, 0.62])
def test_counts_agree_with_tidecv_on_real_data(public_data, threshold):
    folder = public_data / "coco_val2014_100"
    truth = json.loads((folder / "instances_val2014_100.json").read_text())
    truth["annotations"] = [row for row in truth["annotations"] if not row["iscrowd"]]
    detections = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    summary = evaluate(truth, detections).error_summary(iou_threshold=threshold)
    assert dict(summary.select("error", "count").rows()) == tide(truth, detections, threshold)[0]


def test_gains_are_near_tidecvs(example_documents):
    truth, detections = example_documents
    truth = {**truth, "annotations": [row for row in truth["annotations"] if not row["iscrowd"]]}
    summary = evaluate(truth, detections).error_summary()
    counts, gains = tide(truth, detections, 0.5)
    assert dict(summary.select("error", "count").rows()) == counts
    # tidecv samples recall at i / 100 and orders tied scores otherwise. The exact test is below.
    assert dict(summary.select("error", "AP_gain").rows()) == pytest.approx(gains, abs=1e-3)


def reference_errors(ev, threshold):
    """(error, detection, object) by the definition, one false positive at a time."""
    records = ev.matches.filter(iou_threshold=threshold).collect()
    outcome = dict(records.filter(pl.col("outcome").is_in(["tp", "fn"]))["annotation_id", "outcome"].rows())
    objects = [row for row in ev.annotations.collect().to_dicts() if row["annotation_id"] in outcome]
    false = set(records.filter(outcome="fp")["detection_id"])
    errors = []
    for found in (row for row in ev.detections.collect().to_dicts() if row["detection_id"] in false):

        def best(own, found=found):
            overlaps = [
                (
                    mask.iou([[found[k] for k in "xywh"]], [[row[k] for k in "xywh"]], [0])[0, 0],
                    row["annotation_id"],
                )
                for row in objects
                if row["image_id"] == found["image_id"] and (row["label"] == found["label"]) == own
            ]
            return max(overlaps, key=lambda pair: pair[0], default=(0, None))

        (own_iou, own), (other_iou, other) = best(True), best(False)
        if 0.1 <= own_iou <= threshold:
            error = "localization", own
        elif other_iou >= threshold:
            error = "classification", other
        elif own_iou >= threshold:
            error = "duplicate", own
        else:
            error = ("background", None) if max(own_iou, other_iou) <= 0.1 else ("both", other)
        errors.append((error[0], found["detection_id"], error[1]))
    explained = {row[2] for row in errors if row[0] in ("localization", "classification")}
    missed = [row["annotation_id"] for row in objects if outcome[row["annotation_id"]] == "fn"]
    return errors + [("missed", None, number) for number in missed if number not in explained]


@given(scenes(ignore=True), st.sampled_from([0.5, 0.75, 0.3, 0.05]))
@settings(max_examples=30)
def test_each_error_has_the_type_and_object_of_the_definition(scene, threshold):
    ev = evaluate(*scene, iou_thresholds=[threshold], max_detections=6)
    assert ev.errors().select("error", "detection_id", "annotation_id").rows() == reference_errors(
        ev, threshold
    )
    cells, outcomes = ev.confusion(), Counter(ev.matches.collect()["outcome"])
    assert cells.filter(pl.col("truth") == pl.col("predicted"))["count"].sum() == outcomes["tp"]
    assert cells.drop_nulls("truth")["count"].sum() == outcomes["tp"] + outcomes["fn"]
    assert cells.drop_nulls("predicted")["count"].sum() == outcomes["tp"] + outcomes["fp"]


@pytest.fixture(scope="module")
def one_of_each():
    """Four cats and a dog, and an error of each type."""
    box = {"image_id": 1, "y": 0, "w": 10, "h": 10}
    truth = pl.DataFrame({"label": ["cat"] * 4 + ["dog"], "x": [0, 100, 200, 300, 400], **box})
    found = pl.DataFrame(
        {
            "label": ["cat", "cat", "cat", "cat", "dog", "dog", "dog"],
            "x": [900, 0, 1, 105, 200, 5, 400],
            "score": [0.9, 0.8, 0.7, 0.6, 0.5, 0.4, 0.3],
            **box,
        }
    )
    return evaluate(truth, found, interpolation="raw")


def test_worked_errors_and_gains(one_of_each):
    assert one_of_each.errors().select("error", "label", "true_label", "iou").rows() == [
        ("background", "cat", None, None),
        ("duplicate", "cat", "cat", 90 / 110),
        ("localization", "cat", "cat", 1 / 3),
        ("classification", "dog", "cat", 1.0),
        ("both", "dog", "cat", 1 / 3),
        ("missed", "cat", "cat", None),
    ]
    cat, dog = 1 / 2 / 4, 1 / 3
    mended = {
        "localization": ((1 / 2 + 2 / 4) / 4, dog),
        "classification": ((1 / 2 + 2 / 5) / 4, 1 / 2),
        "both": (cat, 1 / 2),
        "duplicate": (cat, dog),
        "background": (1 / 4, dog),
        "missed": (1 / 2 / 3, dog),
    }
    summary = one_of_each.error_summary()
    assert summary["AP"].to_list() == close([one_of_each.metrics["AP50"]] * 6)
    gains = {error: (sum(areas) - cat - dog) / 2 for error, areas in mended.items()}
    assert dict(summary.select("error", "AP_gain").rows()) == close(gains)


def test_worked_confusion(one_of_each):
    assert one_of_each.confusion().rows() == [
        ("cat", "cat", 1),
        ("cat", "dog", 1),
        ("cat", None, 2),
        ("dog", "dog", 1),
        (None, "cat", 3),
        (None, "dog", 1),
    ]
    assert one_of_each.confusion(min_score=0.8).rows() == [
        ("cat", "cat", 1),
        ("cat", None, 3),
        ("dog", None, 1),
        (None, "cat", 1),
    ]


def test_voc_overlaps_count_corners_as_pixels():
    ev = evaluate(*one_image([[0, 0, 9, 9]], [[5, 0, 9, 9]]), protocol="voc12")
    assert ev.errors().select("error", "iou").rows() == [("localization", 1 / 3)]


def test_errors_of_separate_images_concatenate(example, example_documents):
    truth, detections = example_documents
    parts = []
    for odd in (0, 1):
        shard = {
            **truth,
            "images": [row for row in truth["images"] if row["id"] % 2 == odd],
            "annotations": [row for row in truth["annotations"] if row["image_id"] % 2 == odd],
        }
        parts.append(evaluate(shard, [row for row in detections if row["image_id"] % 2 == odd]).errors())
    whole = example.errors().drop("detection_id")
    assert_frame_equal(pl.concat(parts).drop("detection_id"), whole, check_row_order=False)


@pytest.mark.parametrize(("thresholds", "expected"), [([0.3], 0.3), ([0.8, 0.6], 0.5), ([0.3, 0.5], 0.5)])
def test_default_threshold(thresholds, expected):
    ev = evaluate(*one_image([[0, 0, 9, 9]], [[50, 0, 9, 9]]), iou_thresholds=thresholds)
    assert set(ev.errors()["iou_threshold"]) == {expected}


@pytest.mark.parametrize("threshold", [0, 50, float("nan"), "0.5"])
def test_a_threshold_out_of_range_is_refused(example, threshold):
    with pytest.raises(de.InputError, match="IoU threshold"):
        example.errors(iou_threshold=threshold)


def test_a_saved_run_holds_errors_and_is_explained_without_matching(example, tmp_path, monkeypatch):
    example.save(tmp_path / "run.duckdb")
    expected = example.confusion(iou_threshold=0.9)
    loaded = de.load(tmp_path / "run.duckdb")
    monkeypatch.setattr("polars_deteval.engines.polars.find_candidates", None)
    assert_frame_equal(loaded.sql("from errors"), example.errors())
    assert_frame_equal(loaded.confusion(iou_threshold=0.9), expected)


def test_both_engines_explain_alike(example, example_documents):
    other = evaluate(*example_documents, engine="duckdb")
    assert_frame_equal(other.errors(iou_threshold=0.3), example.errors(iou_threshold=0.3))


def test_cut_offs_and_analyses_share_their_default_threshold():
    from tests.engines.shards.sharding import assert_same_run

    # The detection's IoU is 0.55: a hit at 0.5, and at neither of the protocol's thresholds.
    truth = pl.DataFrame({"image_id": [1, 2], "label": "car", "x": 0.0, "y": 0.0, "w": 20.0, "h": 10.0})
    found = truth.head(1).with_columns(w=11.0, score=0.9)
    ev, _ = assert_same_run(truth, found, iou_thresholds=[0.6, 0.8])
    assert ev.summary(min_score=0.5)["recall"].item() == ev.operating_point()["recall"].item() == 0.5
    assert ev.errors().select("error", "image_id", "iou_threshold").rows() == [("missed", 2, 0.5)]
