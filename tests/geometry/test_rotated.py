"""Rotated boxes against Shapely, the ways to write one, and its faults."""

import math

import numpy as np
import polars as pl
import pytest
import shapely

import polars_deteval as de

SQUARE = [0, 0, 10, 0, 10, 10, 0, 10]
TURNED = [3.768, 1.134, 7.232, 3.134, 6.232, 4.866, 2.768, 2.866]


def iou(a, b, **options):
    rows = pl.DataFrame({"a": a, "b": b}, schema=dict.fromkeys("ab", pl.List(pl.Float64)))
    return rows.select(de.rotated_iou("a", "b", **options))["iou"].to_list()


def test_worked_values():
    others = [
        [5, 5, 10, 10, math.pi / 4],
        [0, 0, 10, 0, 2, 2, 0, 10],
        [0, 0, 10, 10, 10, 0, 0, 10],
        [1] * 8,
        None,
    ]
    assert iou([SQUARE] * 5, others) == pytest.approx([2**-0.5, 0.2, None, 0, None], abs=1e-15)
    assert iou([TURNED, SQUARE], [TURNED, [5, 0, 10, 5, 5, 10, 0, 5]]) == [1, 0.5]
    assert iou([TURNED], [SQUARE], crowd=True) == [1]


@pytest.mark.parametrize(("grid", "offset"), [(False, 0), (True, 0), (False, 1e6)])
def test_any_simple_quadrilaterals_agree_with_shapely(grid, offset):
    """On a grid, they share sides and corners, and have upright sides."""
    rng = np.random.default_rng(0)
    corners = (
        rng.integers(5, size=(2, 6000, 4, 2)) if grid else rng.uniform(0, 50, (2, 6000, 4, 2))
    ) + offset
    corners = corners[:, shapely.is_valid(shapely.polygons(corners)).all(axis=0)]
    a, b = shapely.polygons(corners - offset)
    shared = shapely.area(shapely.intersection(a, b))
    ours = np.array(iou(*(side.reshape(-1, 8).tolist() for side in corners)))
    assert len(ours) > 500
    assert np.abs(ours - shared / (shapely.area(a) + shapely.area(b) - shared)).max() < 1e-12


def test_pairs_are_all_that_overlap(scene):
    rng = np.random.default_rng(1)
    boxes = rng.uniform([-20, -20, 2, 2, -4], [60, 60, 40, 15, 4], (2, 150, 5)).round()
    rows = [[{"obb": box} for box in side.tolist()] for side in boxes]
    for row in rows[0][::10]:
        row["iscrowd"] = 1
    ev = de.evaluate(*scene(*rows, 60, 60))
    every = ev.detections.join(ev.annotations, how="cross").select(
        "detection_id", "annotation_id", de.rotated_iou("corners", "corners_right", crowd="iscrowd")
    )
    expected = every.filter(pl.col("iou") >= 0.1).sort("detection_id", "annotation_id").collect()
    assert expected.height > 300
    assert ev.pairs.collect().equals(expected)


def test_crossing_boxes_no_longer_match(scene, found):
    one, other = (
        {"obb": [50, 50, 80, 4, turn], "bbox": [20, 20, 60, 60]} for turn in (math.pi / 4, -math.pi / 4)
    )
    inputs = scene([one, one | {"obb": [50, 50, 80, 4, 0.8]}], [other], 100, 100)
    ev = de.evaluate(*inputs, geometry="rotated")
    assert (ev.metrics["AP"], "duplicate_box" in found(ev)) == (0, False)
    assert found(de.evaluate(*inputs))["unused_geometry"] == "info"


@pytest.mark.parametrize(
    "written",
    [
        {"corners": TURNED},
        {"corners": np.reshape(TURNED, (4, 2))},
        {"corners": " ".join(map(str, TURNED))},
        {"corners": [*TURNED, *TURNED[:2]]},
        {"corners": list(map(str, TURNED))},
        {"obb": [5, 3, 4, 2, math.pi / 6]},
        {"rbox": [5, 3, 4, 2, 0.5], "poly": TURNED},
        {"segmentation": [TURNED], "bbox": [1, 1, 5, 5]},
        {"bbox": [3, 2, 4, 2], "attributes": {"occluded": False, "rotation": 30.0}, "segmentation": []},
        dict(zip(("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"), TURNED, strict=True)),
    ],
)
def test_each_way_to_write_one(scene, written):
    row = de.read(scene([written], [])[0], geometry="rotated").annotations.row(0, named=True)
    assert [*row["corners"], row["x"], row["w"], row["area"]] == pytest.approx(
        [*TURNED, 2.768, 4.464, 8], abs=2e-3
    )


def test_a_masks_outline_is_not_taken_for_corners(scene, found):
    outlined = {"bbox": [0, 0, 10, 10], "segmentation": [[0, 0, 5, 1, 10, 0, 10, 10, 5, 9, 0, 10]]}
    ev = de.evaluate(*scene([outlined], [{"corners": SQUARE}], 10, 10))
    assert (ev.metrics["AP"], found(ev)["upright_boxes"]) == (1, "warning")


def test_an_upright_box_is_a_rectangle_but_an_unknown_angle_is_refused(scene, found):
    ev = de.evaluate(*scene([{"bbox": [0, 0, 10, 10]}], [{"corners": SQUARE}], 10, 10))
    assert (ev.metrics["AP"], found(ev)["upright_boxes"]) == (1, "warning")
    with pytest.raises(de.InputError, match="unit and sign"):
        de.read(*scene([{"bbox": [0, 0, 10, 10], "angle": 30}], [{"corners": SQUARE}]))
    assert (
        found(de.validate(*scene([{"obb": [5, 3, 4, 2, 30]}], [{"corners": SQUARE}])))["column_type"]
        == "critical"
    )


@pytest.mark.parametrize(
    ("corners", "rule"),
    [
        ([0, 0, 10, 10, 10, 0, 0, 10], "self_crossed"),
        ([*SQUARE[:7], float("inf")], "finite_shape"),
        (SQUARE[:6], "finite_shape"),
        (None, "missing_shape"),
    ],
)
def test_a_broken_shape_is_critical_and_can_be_left_out(scene, found, corners, rule):
    inputs = scene([{"corners": SQUARE}], [{"corners": SQUARE}, {"corners": corners}], 10, 10)
    assert [name for name, severity in found(de.validate(*inputs)).items() if severity == "critical"] == [
        rule
    ]
    assert de.evaluate(*inputs, allow=[rule]).detections.collect().height == 1


def test_the_first_four_of_eight_columns_are_no_box(scene):
    row = dict(zip(("x1", "y1", "x2", "y2", "x3", "y3", "x4", "y4"), TURNED, strict=True))
    assert de.evaluate(*scene([row], [row], 10, 10)).protocol.geometry == "rotated"
    boxes = de.read(*scene([row], [row], 10, 10), geometry="box").detections
    assert boxes.select("x", "y", "w", "h").row(0) == pytest.approx((2.768, 1.134, 4.464, 3.732))
