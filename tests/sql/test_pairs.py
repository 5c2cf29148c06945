"""`match_pairs` and `evaluate_pairs`, and the presets that every macro takes from the registry."""

import json
from dataclasses import asdict

import duckdb
import polars as pl
import pytest
from hypothesis import given, settings

import polars_deteval as de
from polars_deteval.protocols import PROTOCOLS
from tests.oracles import close, coco_metrics, cocoeval, frames, scenes
from tests.sql.test_own_tables import whole

EVENTS = pl.DataFrame({"annotation_id": [1, 2], "image_id": ["a", "b"], "label": "jump"})
GUESSES = pl.DataFrame({"detection_id": [7, 8], "image_id": ["a", "b"], "label": "jump", "score": [0.9, 0.8]})
PAIRS = pl.DataFrame({"detection_id": [7], "annotation_id": [1], "iou": [0.7]})


@settings(max_examples=6)
@given(scene=scenes())
def test_the_overlaps_of_boxes_give_the_metrics_of_pycocotools(sql, scene):
    _, a, d = frames(*scene)
    d = d.with_columns(detection_id=-pl.int_range(pl.len()), area=pl.col("w") * pl.col("h"))
    overlap = de.iou(list("xywh"), [f"{side}_right" for side in "xywh"], crowd="iscrowd")
    pairs = d.join(a, on="image_id").select("detection_id", "annotation_id", overlap)
    metrics = sql(
        "from evaluate_pairs('a', 'd', 'pairs', 'coco')", a=a.drop(*"xywh"), d=d.drop(*"xywh"), pairs=pairs
    )
    assert whole(metrics) == close(coco_metrics(cocoeval(*scene)))


def test_an_object_of_unknown_area_has_no_size_and_such_a_detection_has_every_size(sql):
    a, d = EVENTS.with_columns(area=pl.Series([5, None])), GUESSES.with_columns(score=pl.Series([0.8, 0.9]))
    metrics = whole(sql("from evaluate_pairs('a', 'd', 'p', 'coco')", a=a, d=d, p=PAIRS))
    assert (metrics["AR100"], metrics["ARs"], metrics["APs"], metrics["APm"]) == close(
        (0.25, 0.5, 0.25, None)
    )


@pytest.mark.parametrize(
    ("table", "rows", "message"),
    [
        ("p", PAIRS.with_columns(detection_id=9), "unknown detection_id"),
        ("p", PAIRS.with_columns(annotation_id=None), "unknown annotation_id"),
        ("a", EVENTS.clear(), "unknown annotation_id"),
        ("d", GUESSES.clear(), "unknown detection_id"),
        ("p", PAIRS.with_columns(annotation_id=2), "two different images"),
        ("p", pl.concat([PAIRS, PAIRS]), "a pair repeats"),
        ("p", PAIRS.with_columns(iou=1.01), "outside 0 to 1"),
        ("p", PAIRS.with_columns(iou=float("nan")), "outside 0 to 1"),
        ("a", EVENTS.with_columns(annotation_id=1), "annotation_id is null or repeats"),
        ("d", GUESSES.drop("detection_id"), '"detection_id"'),
        ("d", GUESSES.with_columns(area=float("nan")), "an area is"),
        ("d", GUESSES.with_columns(score=float("nan")), "finite_score"),
    ],
)
def test_broken_tables_raise(sql, table, rows, message):
    tables = {"a": EVENTS, "d": GUESSES, "p": PAIRS, table: rows}
    with pytest.raises(duckdb.Error, match=message):
        sql("select count(*) from evaluate_pairs('a', 'd', 'p', 'voc12')", **tables)


def test_the_tables_of_a_keypoint_run_get_its_metrics(sql):
    person = {"image_id": 1, "label": "person", "keypoints": [5.0, 5, 2, 60, 70, 2] * 8 + [9.0, 9, 2]}
    truth, found = [person | {"bbox": [0, 0, 80, 80], "area": 5000}], [person | {"score": 0.9}]
    ev = de.evaluate(truth, found, geometry="keypoints")
    metrics = sql("from evaluate_pairs('a', 'd', 'p', 'coco')", a=ev.annotations, d=ev.detections, p=ev.pairs)
    assert whole(metrics) == close(ev.metrics)


def test_the_box_macros_point_tables_without_boxes_to_the_pair_macros(sql):
    with pytest.raises(duckdb.Error, match="evaluate_pairs"):
        sql("from evaluate_boxes('a', 'd', 'coco')", a=EVENTS, d=GUESSES)


def test_a_protocol_without_thresholds_is_matched_but_its_froc_is_refused(sql):
    protocol = json.dumps(asdict(de.Protocol.named("luna16")))
    matches = sql("from match_pairs('a', 'd', 'p', ?)", protocol, a=EVENTS, d=GUESSES, p=PAIRS)
    assert sorted(matches["outcome"]) == ["fn", "fp", "tp"]
    with pytest.raises(duckdb.Error, match="a pair repeats"):
        sql("from match_pairs('a', 'd', 'twice', 'coco')", twice=pl.concat([PAIRS, PAIRS]))
    with pytest.raises(duckdb.Error, match="CPM needs more"):
        sql("from evaluate_pairs('a', 'd', 'p', ?)", protocol)


def test_a_copy_of_a_protocol_scores_alike_in_both_engines_and_the_macros(monkeypatch, example, engine):
    monkeypatch.setitem(PROTOCOLS, "copy", PROTOCOLS["coco"])
    ev = de.evaluate(
        example.annotations, example.detections, images=example.images, protocol="copy", engine=engine
    )
    assert ev.metrics == close(example.metrics)
    in_sql = ev.sql("from evaluate_boxes('annotations', 'detections', (select protocol from run))")
    assert whole(in_sql) == close(example.metrics)


def test_an_overlap_that_rounding_took_over_1_is_1(sql, engine):
    box = pl.DataFrame(
        {"image_id": [1], "label": "cat", "x": 100.1, "y": 100.1, "w": 20.2, "h": 20.2, "score": 0.9}
    )
    assert box.select(de.iou(list("xywh"), list("xywh"))).item() > 1
    ev = de.evaluate(box, box, engine=engine)
    assert ev.pairs.collect()["iou"].item() == ev.matches.collect()["iou"].max() == 1
    pairs = PAIRS.with_columns(iou=1 + 1e-7)
    assert (
        sql("select max(iou) from match_pairs('a', 'd', 'p', 'coco')", a=EVENTS, d=GUESSES, p=pairs).item()
        == 1
    )
    assert de.evaluate(EVENTS, GUESSES, pairs=pairs, engine=engine).matches.collect()["iou"].max() == 1
