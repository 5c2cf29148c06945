"""The DuckDB engine's slices, against pycocotools. The suites in `tests/` cover the rest on both engines."""

import pickle

import polars as pl
import pytest
from hypothesis import given, settings
from polars.testing import assert_frame_equal

from polars_deteval.engines.duckdb import DuckDBMatcher
from polars_deteval.engines.polars import PolarsMatcher
from polars_deteval.protocols import Protocol
from polars_deteval.tables import Tables
from tests.oracles import close, coco_metrics, cocoeval, frames, scenes


def tables_of(scene):
    images, annotations, detections = frames(*scene)
    numbered = detections.with_columns(detection_id=-pl.int_range(pl.len()))
    return Tables(images, pl.DataFrame({"label": list("abc")}), annotations, numbered)


def means(curves):
    return curves.drop("slice", "label", "annotations", strict=False).mean().row(0, named=True)


@settings(max_examples=8)
@given(scene=scenes())
def test_slices_agree_with_pycocotools(scene):
    truth, detections = scene
    matcher = DuckDBMatcher(tables_of(scene), Protocol.named("coco"))

    slices = pl.DataFrame({"image_id": [7, 2, 2, 30], "slice": [0, 0, 1, 2]})
    curves = matcher.metrics(per_class=True, image_slices=slices)
    for (number,), members in slices.group_by("slice"):
        expected = coco_metrics(cocoeval(truth, detections, imgIds=members["image_id"].to_list()))
        assert means(curves.filter(slice=number)) == close(expected)

    even = matcher.within(matcher.tables.annotations["annotation_id"] % 2 == 0)
    others_out = [{**row, "area": 1e11} if row["id"] % 2 else row for row in truth["annotations"]]
    expected = coco_metrics(cocoeval({**truth, "annotations": others_out}, detections))
    assert means(even.metrics(per_class=True)) == close(expected)


@pytest.mark.parametrize("protocol", ["coco", "voc07"])
@settings(max_examples=6)
@given(scene=scenes(ignore=True))
def test_a_slice_of_both_tables_agrees_with_polars_and_survives_pickling(protocol, scene):
    tables = tables_of(scene)
    inside = tables.annotations["x"] > 0, tables.detections["score"] > 0.3
    found = DuckDBMatcher(tables, Protocol.named(protocol)).within(*inside)
    expected = PolarsMatcher(tables, Protocol.named(protocol)).within(*inside)
    assert_frame_equal(found.ranking(), expected.ranking())
    assert_frame_equal(found.assignments(), expected.assignments(), check_exact=True)
    pooled = pickle.loads(pickle.dumps(found)).metrics(per_class=False)
    assert_frame_equal(pooled, expected.metrics(per_class=False), rel_tol=0, abs_tol=1e-12)
