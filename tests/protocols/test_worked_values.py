"""Values that can be worked out on paper, and the invariances of AP."""

import json
import math
import os
import random
import subprocess
import sys

import polars as pl
import pytest

import polars_deteval as de
from benchmarks.workload import SHAPES, make
from tests.oracles import close, evaluate, frames, one_image

OBJECTS = [[0, 0, 10, 10], [20, 0, 10, 10], [40, 0, 10, 10]]
FOUND = [[100, 100, 10, 10], OBJECTS[0], OBJECTS[0], OBJECTS[1], OBJECTS[2], [200, 200, 10, 10]]


@pytest.mark.parametrize(
    ("shift", "expected"), [((2, 0), 2 / 3), ((5, 0), 1 / 3), ((2, 2), 8 / 17), ((3, 0), 7 / 13)]
)
def test_iou_of_shifted_boxes(shift, expected):
    pair = pl.DataFrame({"a": [[0, 0, 10, 10]], "b": [[*shift, 10, 10]]})
    assert pair.select(de.iou("a", "b")).item() == expected


def test_outcomes_and_precision_in_rank_order(engine):
    ev = evaluate(*one_image(OBJECTS, FOUND), iou_thresholds=[0.5], engine=engine)
    curve = de.pr_curve(ev.matches).collect()
    assert curve["outcome"].to_list() == ["fp", "tp", "fp", "tp", "tp", "fp"]
    assert curve["precision"].to_list() == [0, 1 / 2, 1 / 3, 1 / 2, 3 / 5, 1 / 2]
    assert curve["recall"].to_list() == [0, 1 / 3, 1 / 3, 2 / 3, 1, 1]
    assert curve["envelope"].to_list() == [3 / 5] * 5 + [1 / 2]


@pytest.mark.parametrize(
    ("undetected", "interpolation", "expected"),
    [([], "raw", 8 / 15), ([], "all-points", 3 / 5), ([[60, 0, 10, 10]], "all-points", 9 / 20)],
)
def test_ap_of_six_detections(engine, undetected, interpolation, expected):
    scene = one_image(OBJECTS + undetected, FOUND)
    ev = evaluate(*scene, iou_thresholds=[0.5], interpolation=interpolation, engine=engine)
    assert ev.metrics["AP"] == close(expected)
    assert ev.matches.select(de.average_precision(interpolation)).collect().item() == close(expected)


def test_one_loose_detection_over_ten_thresholds(engine):
    assert evaluate(*one_image([[0, 0, 10, 10]], [[2, 0, 10, 10]]), engine=engine).metrics["AP"] == close(0.4)


def test_macro_mean_ignores_class_sizes_and_pooling_does_not(engine):
    objects = pl.DataFrame({"label": ["a"] * 5 + ["b"] * 20}).with_columns(
        image_id=1, x=pl.int_range(25) * 20, y=0, w=10, h=10
    )
    found = objects[[0, 1, 2, 5, 6, 7, 8]].with_columns(score=0.5)
    options = {"protocol": "voc12", "engine": engine}
    assert de.evaluate(objects, found, **options).summary(by="label")["AP"].to_list() == close([0.6, 0.2])
    assert de.evaluate(objects, found, **options).metrics["AP"] == close(0.4)
    assert de.evaluate(objects, found, average="pooled", **options).metrics["AP"] == close(7 / 25)


@pytest.fixture
def workload():
    return make(SHAPES["tiny"], seed=2, scale=0.2)


def test_an_increasing_map_of_scores_changes_nothing(engine, workload):
    truth, detections = workload
    logits = [{**row, "score": math.exp(3 * row["score"]) - 5} for row in detections]
    assert (
        evaluate(truth, logits, engine=engine).metrics == evaluate(truth, detections, engine=engine).metrics
    )


def test_false_positives_below_every_hit_change_nothing(engine, workload):
    truth, detections = workload
    more = detections + [{**row, "bbox": [0, 0, 0.01, 0.01], "score": -1} for row in detections[::7]]
    assert evaluate(truth, more, engine=engine).metrics == close(
        evaluate(truth, detections, engine=engine).metrics
    )


def test_scaling_all_boxes_changes_nothing(engine, workload):
    _, annotations, detections = frames(*workload)
    scaled = (frame.with_columns(pl.col(*"xywh") * 4) for frame in (annotations, detections))
    expected = evaluate(annotations, detections, engine=engine).metrics["AP"]
    assert evaluate(*scaled, engine=engine).metrics["AP"] == close(expected)


def test_shuffling_distinct_scores_changes_nothing(engine, workload):
    truth, detections = workload
    for i, row in enumerate(detections):
        row["score"] += i * 1e-9
    shuffled = random.Random(0).sample(detections, len(detections))
    assert (
        evaluate(truth, shuffled, engine=engine).metrics == evaluate(truth, detections, engine=engine).metrics
    )


def test_the_thread_count_changes_nothing(tmp_path):
    for name, content in zip(("gt", "dt"), make(SHAPES["tiny"], seed=3, scale=5), strict=True):
        (tmp_path / f"{name}.json").write_text(json.dumps(content))
    command = [
        sys.executable,
        "-m",
        "polars_deteval",
        "evaluate",
        "gt.json",
        "dt.json",
        "--by",
        "label",
        "--json",
    ]
    outputs = {
        subprocess.check_output(command, cwd=tmp_path, env={**os.environ, "POLARS_MAX_THREADS": threads})
        for threads in ("1", "2", "7")
    }
    assert len(outputs) == 1
