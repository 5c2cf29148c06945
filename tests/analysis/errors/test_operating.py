"""FROC, operating points and calibration."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from sklearn.calibration import calibration_curve

import polars_deteval as de
from tests.oracles import close, cocoeval, evaluate, one_image, scenes


def counts_at(truth, detections, min_score):
    """True and false positives from pycocotools, given only the detections at or above a cut-off."""
    kept = [row for row in detections if row["score"] >= min_score]
    run = cocoeval(truth, kept, iouThrs=np.array([0.5]), areaRng=[[0, 1e10]], areaRngLbl=["all"])
    hits = [
        hit > 0
        for cell in filter(None, run.evalImgs)
        for hit in cell["dtMatches"][~cell["dtIgnore"].astype(bool)]
    ]
    return sum(hits), len(hits) - sum(hits)


@given(scenes())
@settings(max_examples=20)
def test_each_cut_off_gives_what_evaluating_its_detections_gives(scene):
    curve = evaluate(*scene).froc()
    assert curve["min_score"].to_list() == sorted(set(curve["min_score"]), reverse=True)
    assert curve.select(pl.col("tp", "fp").last().fill_null(0)).row(0) == counts_at(*scene, 0)
    for row in curve.to_dicts():
        assert (row["tp"], row["fp"]) == counts_at(*scene, row["min_score"])
        assert row["fp_per_image"] == row["fp"] / 3  # one image is always empty


def ranked(hits, scores, objects):
    """One image whose detections hit or don't, as listed."""
    boxes = [[20 * i, 0 if hit else 500, 10, 10] for i, hit in enumerate(hits)]
    found = [box for box, hit in zip(boxes, hits, strict=True) if hit]
    truth, detections = one_image(found + [[20 * i, 99, 10, 10] for i in range(objects - len(found))], boxes)
    return evaluate(truth, [{**row, "score": score} for row, score in zip(detections, scores, strict=True)])


@pytest.fixture(scope="module")
def tied():
    return ranked([0, 1, 1, 1, 0, 0, 1, 0], [0.9, 0.8, 0.7, 0.5, 0.5, 0.4, 0.3, 0.2], objects=5)


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        ({}, (True, 0.3, 4, 3)),
        ({"max_fp_per_image": 1}, (True, 0.7, 2, 1)),  # a third hit would split the tie at 0.5
        ({"max_fp_per_image": 99}, (True, 0.3, 4, 3)),
        ({"max_fp_per_image": 0.5}, (False, None, 2, 1)),
        ({"min_recall": 0.6}, (True, 0.5, 3, 2)),
        ({"min_recall": 0.9}, (False, None, 4, 3)),
        ({"min_precision": 0.6}, (True, 0.5, 3, 2)),
        ({"min_precision": 0.7}, (False, None, 2, 1)),
    ],
)
def test_operating_points(tied, target, expected):
    assert tied.operating_point(**target).select("reached", "min_score", "tp", "fp").rows() == [expected]


def test_full_recall_is_reached_exactly():
    point = ranked([1] * 49, [0.5] * 49, objects=49).operating_point(min_recall=1)
    assert point.select("reached", "recall", "precision", "F1").row(0) == (True, 1, 1, 1)


def test_operating_point_by_class(example):
    points, curves = example.operating_point(min_precision=0.9, by="label"), example.froc(by="label")
    assert points["label"].to_list() == example.categories.collect()["label"].to_list()
    assert points.filter(~pl.col("reached"))["label"].to_list() == ["tram"]
    for point in points.filter("reached").to_dicts():
        meeting = curves.filter(pl.col("precision") >= 0.9, label=point["label"])
        assert point["recall"] == meeting["sensitivity"].max()


def test_no_detections():
    ev = evaluate(*one_image([[0, 0, 9, 9]], []))
    assert ev.froc().is_empty()
    assert ev.operating_point(max_fp_per_image=1).row(0) == (False, None, 0, 0, 1, None, 0, 0, 0)
    assert ev.calibration()["ECE"].to_list() == [None] * 10
    assert ev.errors()["error"].to_list() == ["missed"]
    assert ev.confusion().rows() == [("a", None, 1)]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda ev: ev.operating_point(min_recall=0.5, min_precision=0.5), "give one target"),
        (lambda ev: ev.operating_point(min_recall=90), "from 0 to 1"),
        (lambda ev: ev.operating_point(max_fp_per_image=float("nan")), "from 0 up"),
        (lambda ev: ev.froc(by="weather"), "use one of: label"),
        (lambda ev: ev.calibration(bins=0), "whole number"),
        (lambda ev: ev.confusion(min_score=float("nan")), "give a number"),
    ],
)
def test_senseless_options_are_refused(tied, call, message):
    with pytest.raises(de.InputError, match=message):
        call(tied)


def test_calibration_agrees_with_scikit_learn(example):
    rows = example.matches.filter(pl.col("outcome").is_in(["tp", "fp"]), iou_threshold=0.5).collect()
    precision, mean_score = calibration_curve(rows["outcome"] == "tp", rows["score"], n_bins=7)
    bins = example.calibration(bins=7)
    assert bins["precision"].to_list() == close(list(precision))
    assert bins["mean_score"].to_list() == close(list(mean_score))
    weights = np.histogram(rows["score"], 7, (0, 1))[0]
    assert bins["ECE"][0] == close(np.average(abs(precision - mean_score), weights=weights))


def test_a_score_on_an_edge_goes_in_the_bin_above():
    bins = ranked([1, 1, 0], [1.0, 0.29, 0.0], objects=2).calibration(bins=100)
    assert bins.filter(pl.col("detections") > 0)["score_from"].to_list() == [0, 0.29, 0.99]


def test_calibration_refuses_scores_that_are_not_probabilities():
    with pytest.raises(de.InputError, match="scores from 0 to 1"):
        ranked([1, 0], [7.5, -2.0], objects=1).calibration()
