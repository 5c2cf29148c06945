"""nuScenes' rules, against its devkit's numbers and a slow, plain account of its curves."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import polars as pl
import pytest

import polars_deteval as de
from benchmarks.nuscenes_workload import write_nuscenes
from polars_deteval.metrics.base import CLASSES

PUBLIC = Path(__file__).parents[3] / "shared/data/nuscenes_synthetic"
ERRORS = {"ATE": "trans_err", "ASE": "scale_err", "AOE": "orient_err", "AVE": "vel_err", "AAE": "attr_err"}
RECALLS = np.linspace(0, 1, 101)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    root = tmp_path_factory.mktemp("nuscenes")
    write_nuscenes(root, 24, unscored=4, boxes=60, per_scene=4)
    return root


@pytest.fixture(scope="module")
def truth(folder):
    return de.read(folder / "v1.0-trainval")


@pytest.fixture(scope="module")
def ev(folder):
    return de.evaluate(folder / "v1.0-trainval", folder / "results.json")


@pytest.fixture
def results(folder):
    return json.loads((folder / "results.json").read_text())


@pytest.mark.skipif(not PUBLIC.is_dir(), reason="the public data are absent")
def test_the_devkits_numbers():
    expected = json.loads((PUBLIC / "expected.json").read_text())["values"]
    ev = de.evaluate(PUBLIC, PUBLIC / "results.json")
    whole = [expected["mean_ap"], expected["nd_score"], *map(expected["tp_errors"].get, ERRORS.values())]
    assert list(ev.metrics.values()) == pytest.approx(whole, abs=1e-12)
    for label, *found in ev.summary("label").select("label", "AP", *ERRORS).rows():
        own = [
            expected["mean_dist_aps"][label],
            *map(expected["label_tp_errors"][label].get, ERRORS.values()),
        ]
        assert found == pytest.approx(own, abs=1e-12)


def plain_curve(rows):
    """The AP and the translation error of some matches of one class and threshold."""
    scored = rows.filter(pl.col("outcome").is_in(["tp", "fp"])).sort("rank")
    hits, objects = scored.filter(outcome="tp"), rows["outcome"].is_in(["tp", "fn"]).sum()
    if hits.is_empty():
        return 0, 1
    found = (scored["outcome"] == "tp").cum_sum().to_numpy()
    precision = np.interp(RECALLS, found / objects, found / np.arange(1, len(found) + 1), right=0)
    scores = np.interp(RECALLS, found / objects, scored["score"], right=0)
    means = hits["iou"].to_numpy().cumsum() / np.arange(1, hits.height + 1)
    errors = np.interp(scores, hits["score"].reverse(), means[::-1])[11:][scores[11:] != 0]
    return (precision[11:] - 0.1).clip(min=0).mean() / 0.9, errors.mean() if len(errors) else 1


def test_weighing_a_sample_is_repeating_it(ev):
    times = np.random.default_rng(0).integers(0, 4, (3, 24)).astype(np.int32)
    weighted, ids = ev._run.metric.only(["AP", "ATE"]).weighted(CLASSES), ev.images.collect()["image_id"]
    for own, found in zip(times, weighted.weigh(times), strict=True):
        matches = ev.matches.collect().join(ids.gather(np.repeat(range(24), own)).to_frame(), on="image_id")
        for label, values in zip(weighted.rows["label"], found, strict=True):
            curves = [
                plain_curve(matches.filter(label=label, iou_threshold=limit)) for limit in (0.5, 1, 2, 4)
            ]
            assert list(values) == pytest.approx([np.mean(curves, axis=0)[0], curves[2][1]], abs=1e-12)


def test_an_object_slice_ignores_what_is_outside_it(ev):
    is_high = pl.col("box3d").list.get(2) > 1
    inside = [table.select(is_high).collect().to_series() for table in (ev.annotations, ev.detections)]
    cars = ev._run.metric.within(*inside).matcher.records().matches.filter(label="car")
    curves = [plain_curve(cars.filter(iou_threshold=limit)) for limit in (0.5, 1, 2, 4)]
    row = ev.summary([is_high.alias("high"), "label"]).filter("high", label="car").select("AP", "ATE").row(0)
    assert cars.filter(outcome="ignored")["annotation_id"].count() > 0
    assert row == pytest.approx((np.mean(curves, axis=0)[0], curves[2][1]), abs=1e-12)


def test_the_scenes_with_results_are_scored_and_clustered(ev, truth, results):
    assert (truth.images.height, ev.images.collect().height) == (28, 24)
    night = ev.images.filter(description="Night, rain").collect()["image_id"]
    alone = de.evaluate(truth, results, images=night).summary("label").filter(label="car")
    sliced = ev.summary(["description", "label"]).filter(description="Night, rain", label="car")
    assert sliced.drop("description").equals(alone)
    question = {"by": "label", "ci": 0.9, "resamples": 50, "metrics": ["ATE"]}
    assert ev.summary(**question).equals(ev.summary(**question, cluster="scene"))
    results["results"].popitem()
    findings = de.evaluate(truth, results).findings.lazy().collect()
    assert findings.filter(rule="missing_results")["count"].item() == 1


def test_a_class_without_truth_lowers_the_run_but_no_slice(truth, results):
    cars = truth.annotations.filter(label="car")
    ev = de.evaluate(
        type(truth)(truth.images, truth.categories, cars, truth.detections, truth._provenance), results
    )
    own = ev.summary("label").filter(label="car").row(0, named=True)
    assert (ev.metrics["AP"], ev.metrics["AVE"]) == pytest.approx((own["AP"] / 10, (own["AVE"] + 7) / 8))
    assert ev.summary(pl.col("scene") != "")["AP"].item() == own["AP"]
    assert ev.findings.lazy().collect()["message"].str.contains("no truck or bus").any()


def test_no_detection_scores_zero(truth):
    assert list(de.evaluate(truth, []).metrics.values()) == [0, 0, 1, 1, 1, 1, 1]


def test_tied_scores_go_from_the_end_of_the_file(ev):
    ranked = ev.matches.filter(iou_threshold=2).drop_nulls("rank").sort("rank").collect()
    assert ranked["score"].is_duplicated().any()
    assert ranked.equals(ranked.sort("score", "detection_id", descending=True))


def test_a_saved_run_is_sliced_compared_and_shown(tmp_path, ev, truth, results):
    ev.save(tmp_path / "run.duckdb")
    saved = de.load(tmp_path / "run.duckdb")
    assert saved.summary("distance:20").equals(ev.summary("distance:20"))
    at_two_metres = (
        de.evaluate(truth, results, protocol="nuscenes", iou_thresholds=2)
        .summary(pl.col("scene") != "")["AP"]
        .item()
    )
    assert saved.error_summary()["AP"][0] == pytest.approx(at_two_metres, abs=1e-12)
    for boxes in results["results"].values():
        for box in boxes:
            box["velocity"] = [9, 9]
    rows = de.compare(saved, de.evaluate(truth, results), resamples=50)
    assert dict(rows.drop_nulls("verdict").select("metric", "verdict").rows()) == {
        "NDS": "worse",
        "AVE": "worse",
    }
    saved.report(tmp_path / "report.html", resamples=50, by=["location"])
    assert "from above" in (tmp_path / "report.html").read_text()


def test_an_unknown_velocity_is_passed_over(tmp_path, ev, truth, results):
    next(iter(results["results"].values()))[-1]["velocity"] = [math.nan, math.nan]
    (tmp_path / "results.json").write_text(json.dumps(results, indent=1))
    assert de.evaluate(truth, tmp_path / "results.json").metrics == pytest.approx(ev.metrics, abs=1e-3)


@pytest.mark.parametrize(
    ("fault", "words"),
    [
        ({"size": [1, 2]}, "size of 3 numbers"),
        ({"attribute_name": "moving"}, "attribute_name"),
        ({"sample_token": "x"}, "sample_token"),
        ({"translation": "here"}, "wrong type|translation"),
        ({"detection_name": "van"}, "ten classes"),
        ({"detection_score": None}, "score"),
    ],
)
def test_a_faulty_box_is_refused(truth, results, fault, words):
    next(iter(results["results"].values()))[3] |= fault
    with pytest.raises((de.InputError, de.ValidationError), match=words):
        de.evaluate(truth, results)


def test_too_many_boxes_and_broken_tables_are_refused(tmp_path, folder, truth, results):
    boxes = next(iter(results["results"].values()))
    boxes += [box | {"detection_score": box["detection_score"] / n} for n in range(2, 10) for box in boxes]
    with pytest.raises(de.InputError, match="allows 500 boxes"):
        de.evaluate(truth, results)
    tables = shutil.copytree(folder / "v1.0-trainval", tmp_path / "tables")
    for text, words in (
        ("[]", "no record for the token"),
        ('[{"token": "a"', "can't be read"),
        ("[{}]", "no token"),
    ):
        (tables / "instance.json").write_text(text)
        with pytest.raises(de.InputError, match=f"instance.json.*{words}"):
            de.read(tables)
