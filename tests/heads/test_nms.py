import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from polars_deteval.errors import InputError
from polars_deteval.heads.nms import nms

SCHEMA = {"image_id": pl.Int64, "label": pl.String, **dict.fromkeys([*"xywh", "score"], pl.Float64)}
PLACE, SIDE = st.integers(-4, 8), st.integers(0, 10)
ROW = st.tuples(st.integers(0, 1), st.sampled_from("ab"), PLACE, PLACE, SIDE, SIDE, st.integers(0, 4))


def frame(rows):
    return pl.DataFrame(rows, schema=SCHEMA, orient="row").with_row_index("id")


def iou(a, b):
    width = max(min(a["x"] + a["w"], b["x"] + b["w"]) - max(a["x"], b["x"]), 0)
    height = max(min(a["y"] + a["h"], b["y"] + b["h"]) - max(a["y"], b["y"]), 0)
    shared = width * height
    return shared and shared / (a["w"] * a["h"] + b["w"] * b["h"] - shared)


def reference(detections, threshold, class_agnostic=False):
    kept = {}
    for box in sorted(detections.to_dicts(), key=lambda box: -box["score"]):
        rivals = kept.setdefault((box["image_id"], class_agnostic or box["label"]), [])
        if all(iou(box, rival) <= threshold for rival in rivals):
            rivals.append(box)
    return sorted(box["id"] for rivals in kept.values() for box in rivals)


def kept_ids(detections, **options):
    return nms(detections.lazy(), **options).collect()["id"].to_list()


@given(st.lists(ROW, max_size=60), st.sampled_from([0, 0.1, 1 / 3, 0.5, 0.8, 1]), st.booleans())
def test_agrees_with_a_plain_reference(rows, threshold, class_agnostic):
    detections = frame(rows)
    expected = reference(detections, threshold, class_agnostic)
    assert kept_ids(detections, iou_threshold=threshold, class_agnostic=class_agnostic) == expected


@pytest.mark.parametrize("threshold", [0, 0.3, 0.6])
def test_agrees_on_a_crowded_image_that_takes_many_waves(threshold):
    rng = np.random.default_rng(0)
    numbers = rng.uniform([0, 0, 5, 5, 0], [100, 100, 40, 40, 1], (800, 5)).round(1)
    detections = frame([(0, "a", *row) for row in numbers.tolist()])
    assert kept_ids(detections, iou_threshold=threshold) == reference(detections, threshold)


def test_a_suppressed_box_suppresses_nothing_along_a_chain():
    chain = frame([(0, "a", 2 * i, 0, 10, 10, -i) for i in range(3000)])
    assert kept_ids(chain, iou_threshold=0.5) == list(range(0, 3000, 2))


def test_a_pile_too_large_for_all_its_pairs_leaves_one_box():
    pile = pl.select(
        id=pl.int_range(200_000), image_id=0, label=0, x=0, y=0, w=9, h=9, score=pl.int_range(200_000)
    )
    assert kept_ids(pile) == [199_999]


def test_an_overlap_equal_to_the_threshold_stays():
    pair = frame([(0, "a", 0, 0, 10, 10, 2), (0, "a", 0, 0, 10, 5, 1)])
    assert kept_ids(pair, iou_threshold=0.5) == [0, 1]
    assert kept_ids(pair, iou_threshold=0.49) == [0]


def test_later_steps_do_not_reach_back_into_the_suppression():
    kept = nms(frame([(0, "a", 0, 0, 10, 10, 1), (0, "a", 1, 0, 10, 10, 2)]))
    assert kept.filter(pl.col("score") < 2).collect().is_empty()
    assert kept.head(1).select("id").collect().item() == 1


def test_nothing_runs_before_collect_and_nan_is_refused():
    plan = nms(frame([(0, "a", 0, 0, 10, 10, float("nan"))]).lazy())
    with pytest.raises(InputError, match="NaN or infinite 'score'"):
        plan.collect()


def test_bad_arguments_are_named():
    with pytest.raises(InputError, match="fraction"):
        nms(frame([]), iou_threshold=50)
    with pytest.raises(InputError, match="no column 'score'"):
        nms(frame([]).drop("score"))


def test_a_path_is_refused_with_the_way_to_read_it():
    with pytest.raises(InputError, match=r"de\.read"):
        nms("detections.json")
