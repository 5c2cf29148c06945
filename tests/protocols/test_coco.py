"""The coco protocol against pycocotools, on both engines."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from polars.testing import assert_frame_equal

import polars_deteval as de
from benchmarks.workload import SHAPES, make
from tests.oracles import close, coco_metrics, cocoeval, evaluate, frames, one_image, scenes, sorted_matches


def assert_agrees(ev, truth, run):
    assert ev.metrics == close(coco_metrics(run))
    names = {category["id"]: category["name"] for category in truth["categories"]}
    rows = ev.summary(by="label").select("label", *ev.metrics).rows_by_key("label", named=True, unique=True)
    for index, category_id in enumerate(run.params.catIds):
        assert rows[names[category_id]] == close(coco_metrics(run, index))


def assert_same_pairs(ev, run):
    """Each detection takes the object that pycocotools gives it, and is ignored when it is there."""
    expected = {
        (threshold, detection): (int(taken) or None, "ignored" if ignored else "tp" if taken else "fp")
        for cell in run.evalImgs
        if cell and cell["aRng"] == run.params.areaRng[0]
        for threshold, matches, ignores in zip(
            ev.protocol.iou_thresholds, cell["dtMatches"], cell["dtIgnore"], strict=True
        )
        for detection, taken, ignored in zip(cell["dtIds"], matches, ignores, strict=True)
    }
    rows = ev.matches.drop_nulls("detection_id").select(
        "iou_threshold", "detection_id", "annotation_id", "outcome"
    )
    for threshold, detection, *result in rows.collect().rows():
        assert tuple(result) == expected.pop((threshold, detection), (None, "ignored"))  # else over the cap
    assert not expected


def test_real_coco_files(public_data, engine):
    folder = public_data / "coco_val2014_100"
    paths = folder / "instances_val2014_100.json", folder / "instances_val2014_fakebbox100_results.json"
    truth, detections = (json.loads(path.read_text()) for path in paths)
    ev, run = de.evaluate(*paths, engine=engine), cocoeval(truth, detections)
    assert ev.metrics == close(json.loads((folder / "expected.json").read_text())["bbox"])
    assert_agrees(ev, truth, run)
    assert_same_pairs(ev, run)


@pytest.mark.parametrize(("shape", "scale"), [("tiny", 0.5), ("dense", 0.001)])
def test_generated_workloads(engine, shape, scale):
    truth, detections = make(SHAPES[shape], seed=1, scale=scale)
    ev, run = de.evaluate(truth, detections, engine=engine), cocoeval(truth, detections)
    assert_agrees(ev, truth, run)
    assert_same_pairs(ev, run)


@given(scenes(), st.sampled_from([100, 100, 12, 2]))
def test_inputs_made_to_hurt(engine, scene, cap):
    ev = evaluate(*scene, engine=engine, max_detections=cap)
    run = cocoeval(*scene, maxDets=[top for top in (1, 10) if top < cap] + [cap])
    assert_agrees(ev, scene[0], run)
    assert_same_pairs(ev, run)


@settings(max_examples=15)
@given(scenes(), st.sampled_from([[0.01], [0.1, 0.3], [1 / 3, 0.6, 1.0], [i / 20 for i in range(1, 21)]]))
def test_any_thresholds(engine, scene, thresholds):
    ev, run = (
        evaluate(*scene, engine=engine, iou_thresholds=thresholds),
        cocoeval(*scene, iouThrs=np.array(thresholds)),
    )
    assert_agrees(ev, scene[0], run)
    assert_same_pairs(ev, run)


@settings(max_examples=15)
@given(scenes())
def test_class_agnostic(engine, scene):
    truth, detections = scene
    for rows in (truth["annotations"], detections):
        rows.sort(key=lambda row: row["category_id"])  # the order in which pycocotools breaks ties
    ev = evaluate(truth, detections, engine=engine, class_agnostic=True)
    assert ev.metrics == close(coco_metrics(cocoeval(truth, detections, useCats=0)))
    assert ev.matches.select("label").unique().collect().height == 1


@settings(max_examples=15)
@given(scenes())
def test_pooling_is_one_curve_of_the_same_matches(engine, scene):
    truth, detections = scene
    pooled = evaluate(truth, detections, engine=engine, average="pooled")
    for rank, row in enumerate(sorted(detections, key=lambda row: (-row["score"], row["image_id"]))):
        row["score"] = -rank
    for row in (*truth["annotations"], *detections):  # each class gets its own copy of the image
        row.update(image_id=row["image_id"] * 10 + row["category_id"], category_id=1)
    truth["images"] = [{"id": image["id"] * 10 + k} for image in truth["images"] for k in (1, 2)]
    assert pooled.metrics == close(coco_metrics(cocoeval(truth, detections)))


@settings(max_examples=15)
@given(scenes())
def test_an_ignore_label_is_a_crowd_of_every_class(engine, scene):
    truth, detections = scene
    rows = truth["annotations"]
    labelled = [{**row, "category_id": 3, "iscrowd": 0} if row["iscrowd"] else row for row in rows]
    copies = [
        {**row, "category_id": k}
        for row in rows
        for k in ((1, 2) if row["iscrowd"] else [row["category_id"]])
    ]
    copies = [{**row, "id": number} for number, row in enumerate(copies, 1)]
    ev = evaluate({**truth, "annotations": labelled}, detections, engine=engine, ignore_labels=["c"])
    assert ev.metrics == close(coco_metrics(cocoeval({**truth, "annotations": copies}, detections)))
    assert ev.summary(by="label")["label"].to_list() == ["a", "b"]


@pytest.mark.parametrize("shape", ["pile", "chain"])
def test_contests_that_need_a_round_per_box(engine, shape):
    if shape == "pile":
        boxes = np.random.default_rng(0).integers([0, 0, 90, 90], [8, 8, 102, 102], (2, 40, 4)).tolist()
    else:  # each detection prefers the object that the one before it takes
        boxes = [[4 * i + 4, 0, 40, 40] for i in range(40)], [[4 * i + 1, 0, 40, 40] for i in range(40)]
    truth, detections = one_image(*boxes)
    ev, run = evaluate(truth, detections, engine=engine), cocoeval(truth, detections)
    assert_agrees(ev, truth, run)
    assert_same_pairs(ev, run)


def test_recall_lands_on_the_grid_for_every_object_count(engine):
    """49 / 49 must be 1, and 35 / 100 must fall short of 35 * 0.01."""
    counts = [20, 49, 98, 100, 103, 107]
    for count in counts:
        objects = [[20 * i, 0, 10, 10] for i in range(count)]
        found = [box for i, hit in enumerate(objects) for box in (hit, [20 * i, 50, 10, 10])]
        truth, detections = one_image(objects, found)
        ev = evaluate(truth, detections, engine=engine, iou_thresholds=[0.5], max_detections=300)
        expected = coco_metrics(cocoeval(truth, detections, iouThrs=np.array([0.5]), maxDets=[300]))["AP"]
        assert ev.metrics["AP"] == close(expected)
        assert ev.matches.select(de.average_precision()).collect().item() == close(expected)


@settings(max_examples=25)
@given(scenes(ignore=True), st.sampled_from(["coco", "voc12"]), st.sampled_from([100, 2]), st.booleans())
def test_engines_and_match_give_identical_rows(scene, protocol, cap, count_ignored):
    options = {"protocol": protocol, "max_detections": cap, "count_ignored": count_ignored}
    expected = sorted_matches(de.match(*frames(*scene)[1:], **options))
    for engine in ("polars", "duckdb"):
        assert_frame_equal(
            sorted_matches(evaluate(*scene, engine=engine, **options).matches), expected, check_exact=True
        )


@settings(max_examples=20)
@given(scenes(ignore=True), st.sampled_from(["101-point", "11-point", "all-points", "raw"]))
def test_the_aggregate_gives_the_summary(engine, scene, interpolation):
    ev = evaluate(*scene, engine=engine, interpolation=interpolation)
    curves = ev.matches.group_by("label", "iou_threshold").agg(de.average_precision(interpolation))
    by_class = dict(curves.group_by("label").agg(pl.col("AP").mean()).collect().drop_nulls().rows())
    assert by_class == close(dict(ev.summary(by="label").select("label", "AP").drop_nulls().rows()))


def test_contests_so_many_that_they_are_settled_in_rounds():
    chance = np.random.default_rng(1)
    truth, detections = {"images": [], "categories": [{"id": 1, "name": "a"}], "annotations": []}, []
    for image in range(1, 121):
        truth["images"].append({"id": image})
        for number, box in enumerate(chance.integers([0, 0, 80, 80], [16, 16, 110, 110], (30, 4)).tolist()):
            row = {"image_id": image, "category_id": 1, "bbox": box}
            if number < 12:
                own = {"id": 30 * image + number, "area": box[2] * box[3], "iscrowd": int(number == image)}
                truth["annotations"].append(row | own)
            else:
                detections.append(row | {"score": chance.random()})
    assert_same_pairs(evaluate(truth, detections), cocoeval(truth, detections))
