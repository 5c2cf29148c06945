"""The luna16 protocol, against a plain reference and real candidates."""

import math
from collections import Counter

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polars_deteval as de
from polars_deteval.metrics.base import WHOLE
from tests.oracles import close


def reference(scans, objects, detections, cap=100):
    """CPM and the outcome counts. A scan that is listed twice counts twice."""
    hits, false, total = [], [], 0
    for scan in scans:
        own = [row for row in detections if row["image_id"] == scan]
        if len(own) > cap:
            first_over = sorted((row["score"] for row in own), reverse=True)[cap]
            own = [row for row in own if row["score"] > first_over]
        near = set()
        for nodule in (row for row in objects if row["image_id"] == scan):
            inside = [
                i
                for i, row in enumerate(own)
                if math.dist(*map(point, (row, nodule))) < nodule["diameter"] / 2
            ]
            near.update(inside)
            total += not nodule["ignore"]
            if inside and not nodule["ignore"]:
                hits.append(max(own[i]["score"] for i in inside))
        false += [row["score"] for i, row in enumerate(own) if i not in near]
    curve = [(0, 0)] + [
        (sum(score >= cut for score in false) / len(scans), sum(score >= cut for score in hits))
        for cut in sorted({*hits, *false}, reverse=True)
    ]

    def found_at(rate):
        x, y = max(step for step in curve if step[0] <= rate)
        x_next, y_next = min((step for step in curve if step[0] > rate), default=(math.inf, y))
        return y + (y_next - y) * (rate - x) / (x_next - x)

    cpm = sum(found_at(2.0**power) for power in range(-3, 4)) / 7 / total if total else None
    return cpm, Counter(tp=len(hits), fp=len(false), fn=total - len(hits))


def point(row):
    return row["cx"], row["cy"], row["cz"]


SCANS = [1, 2, 3, 4]
PLACE = {
    "image_id": st.sampled_from([1, 1, 2, 3]),
    "cx": st.integers(0, 8),
    "cy": st.sampled_from([0, 0, 3]),
    "cz": st.sampled_from([0, 0, 4]),
}
NODULE = {**PLACE, "diameter": st.sampled_from([2, 4, 10]), "ignore": st.booleans(), "solid": st.booleans()}
nodules = st.lists(st.fixed_dictionaries(NODULE), min_size=1, max_size=6).map(
    lambda rows: [{**rows[0], "ignore": False}, *rows[1:]]
)
candidates = st.lists(
    st.fixed_dictionaries({**PLACE, "score": st.sampled_from([0.9, 0.7, 0.5, 0.5, 0.2])}),
    min_size=4,
    max_size=20,
)


def evaluate(objects, detections, **options):
    images = pl.DataFrame({"image_id": SCANS, "site": ["a", "b", "a", "b"]})
    return de.evaluate(
        pl.DataFrame(objects), pl.DataFrame(detections), images=images, protocol="luna16", **options
    )


@given(nodules, candidates, st.sampled_from([100, 3]))
@settings(max_examples=25)
def test_agrees_with_the_reference(objects, detections, cap):
    ev = evaluate(objects, detections, max_detections=cap)
    cpm, counts = reference(SCANS, objects, detections, cap)
    matches = ev.matches.collect()
    assert ev.metrics == close({"CPM": cpm})
    assert Counter(matches.remove(outcome="ignored")["outcome"]) == counts
    assert matches["detection_id"].drop_nulls().n_unique() == len(detections)

    draws = np.array([[2, 0, 1, 1], [0, 3, 0, 1], [0, 0, 0, 4]], np.int32)
    expected = [reference(np.repeat(SCANS, draw), objects, detections, cap)[0] for draw in draws]
    weighed = ev._run.metric.weighted(WHOLE).weigh(draws)[:, 0, 0]
    assert [None if math.isnan(value) else value for value in weighed] == close(expected)


@given(nodules, candidates)
@settings(max_examples=10)
def test_slices_of_scans_and_of_nodules(objects, detections):
    ev = evaluate(objects, detections)
    sites = {"a": [1, 3], "b": [2, 4]}
    for site, cpm in ev.summary("site")["site", "CPM"].rows():
        assert cpm == close(reference(sites[site], objects, detections)[0])
    for solid, cpm in ev.summary("solid")["solid", "CPM"].rows():
        inside = [{**row, "ignore": row["ignore"] or row["solid"] != solid} for row in objects]
        assert cpm == close(reference(SCANS, inside, detections)[0])


@pytest.fixture(scope="module")
def small():
    place = {"image_id": 1, "cy": 0, "cz": 0}
    objects = [{**place, "cx": x, "diameter": 10} for x in (0, 4)]
    return objects, [{**place, "cx": x, "score": score} for x, score in [(2, 0.9), (3, 0.8), (9, 0.7)]]


def test_one_detection_can_find_two_nodules_and_the_radius_is_strict(small, tmp_path):
    ev = evaluate(*small)
    matches = ev.matches.sort("rank", "annotation_id").collect()
    assert matches["rank", "outcome"].rows() == [(1, "tp"), (1, "tp"), (2, "ignored"), (3, "fp")]
    assert ev.calibration()["detections"].sum() == 2
    ev.save(tmp_path / "run.duckdb")
    loaded = de.load(tmp_path / "run.duckdb")
    assert loaded == ev
    assert loaded.sql("from matches order by rank, annotation_id").rows() == matches.rows()
    assert loaded.froc()["tp", "fp", "fp_per_image"].rows() == [(2, 0, 0), (2, 1, 0.25)]


@pytest.mark.parametrize(
    "name", ["errors", "error_summary", "confusion", "heatmap", "false_positive_heatmap"]
)
def test_analyses_of_boxes_are_refused(small, name):
    with pytest.raises(de.InputError, match=r"needs (degrees of overlap|positions)"):
        getattr(evaluate(*small), name)()


def test_the_duckdb_engine_agrees(small):
    assert evaluate(*small, engine="duckdb") == evaluate(*small)


def test_iou_thresholds_are_refused(small):
    with pytest.raises(de.InputError, match="matches by distance"):
        evaluate(*small).froc(iou_threshold=0.5)


def plain_cpm(matches, scans):
    hit = matches.drop_nulls("score").sort("score", descending=True)["outcome"].to_numpy() == "tp"
    found = np.interp(scans * 2.0 ** np.arange(-3, 4), np.cumsum(~hit), np.cumsum(hit))
    return found.mean() / (matches["outcome"] != "fp").sum()


def test_real_candidates(public_data, deteval, tmp_path):
    folder = public_data / "luna16_deepseed"
    finished = deteval(
        *("evaluate", folder / "annos.csv", folder / "predanno0.3.csv", "--protocol", "luna16", "--json"),
        *("--images", folder / "luna_test.csv", "--excluded-findings", folder / "excluded.csv"),
        *("--out", tmp_path / "run.duckdb"),
    )
    assert round(finished.json["metrics"]["CPM"], 6) == 0.853061
    without = de.evaluate(
        folder / "annos.csv", folder / "predanno0.3.csv", protocol="luna16"
    ).findings.collect()
    assert "excluded findings" in without.filter(rule="benchmark_rules")["cause"].item()
    ev = de.load(tmp_path / "run.duckdb")
    assert "benchmark_rules" not in ev.findings.collect()["rule"]
    assert ev.froc()["tp", "fp"].row(-1) == (98, 1358)
    whole = ev.summary(ci=0.95).row(0, named=True)
    assert (whole["images"], whole["annotations"]) == (88, 105)
    # A plain percentile bootstrap by scan. Ours allows for the few scans that hold many of the nodules.
    counted = ev.matches.filter(pl.col("outcome") != "ignored").collect()
    scans = [counted.filter(image_id=scan) for scan in ev.images.collect()["image_id"]]
    draws = np.random.default_rng(0).integers(88, size=(400, 88))
    low, high = np.quantile(
        [plain_cpm(pl.concat(scans[i] for i in draw), 88) for draw in draws], [0.025, 0.975]
    )
    assert whole["CPM_low"] < low < whole["CPM"] < whole["CPM_high"] < 1
    assert 1 < (whole["CPM_high"] - whole["CPM_low"]) / (high - low) < 1.5
