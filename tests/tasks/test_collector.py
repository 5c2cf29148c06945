from pathlib import Path

import numpy as np
import pytest

import polars_deteval as de
from benchmarks.workload import SHAPES, make
from tests.oracles import close, coco_metrics, cocoeval

TARGET = {"boxes": [[0, 0, 10, 10]], "labels": [1]}
PREDICTION = {**TARGET, "scores": [0.9]}
NOTHING = {"boxes": np.empty((0, 4)), "labels": np.empty(0, int), "scores": np.empty(0)}


def arrays(rows, image_id, **columns):
    own = [row for row in rows if row["image_id"] == image_id]
    boxes = np.array([row["bbox"] for row in own], np.float32).reshape(-1, 4)
    boxes[:, 2:] += boxes[:, :2]
    return {"boxes": boxes, **{name: np.array([row[key] for row in own]) for name, key in columns.items()}}


def test_batches_give_the_numbers_of_pycocotools():
    truth, detections = make(SHAPES["tiny"], seed=4, scale=0.2)
    for row in (*truth["annotations"], *detections):
        row["bbox"] = [round(side) + 1 for side in row["bbox"]]
    collector = de.Collector()
    for start in range(0, 40, 8):
        ids = [image["id"] for image in truth["images"][start : start + 8]]
        columns = {"labels": "category_id", "area": "area", "iscrowd": "iscrowd"}
        collector.add(
            [{**arrays(truth["annotations"], i, **columns), "image_id": np.array([i])} for i in ids],
            [arrays(detections, i, labels="category_id", scores="score") for i in ids],
        )
    assert collector.evaluate().metrics == close(coco_metrics(cocoeval(truth, detections)))


def test_single_values_describe_the_image_and_masks_are_passed_over():
    collector = de.Collector()
    collector.add(
        [{**TARGET, "weather": "fog", "masks": np.zeros((1, 8, 8))}, NOTHING], [PREDICTION, NOTHING]
    )
    ev = collector.evaluate(label_map={"cat": 1})
    assert ev.images.collect().to_dict(as_series=False) == {"image_id": [0, 1], "weather": ["fog", None]}
    assert ev.summary(by="label").select("label", "AP").rows() == [("cat", 1)]


def test_a_reused_buffer_does_not_change_what_was_added():
    collector, boxes = de.Collector(), np.array([[0.0, 0, 10, 10]])
    collector.add([TARGET], [{**PREDICTION, "boxes": boxes}])
    boxes += 50
    assert collector.evaluate().metrics["AP"] == 1


def test_a_model_that_predicts_nothing_yet_scores_zero():
    collector = de.Collector()
    collector.add([TARGET], [NOTHING])
    assert collector.evaluate().metrics["AP"] == 0


def test_an_image_added_twice_is_refused():
    collector = de.Collector()
    collector.add([{**TARGET, "image_id": 5}] * 2, [PREDICTION] * 2)
    with pytest.raises(de.ValidationError):
        collector.evaluate()


@pytest.mark.parametrize(
    ("second", "message"),
    [
        ([], "2 targets and 1 predictions"),
        ([None], r"predictions\[1\] is a NoneType"),
        ([{**PREDICTION, "scores": [[0.9], []]}], "unequal lengths"),
        ([TARGET], r"predictions\[1\] has no 'scores'"),
        ([{**PREDICTION, "scores": [0.9, 0.8]}], "for 1 boxes"),
        ([{**PREDICTION, "boxes": [[0, 0, 10, 10, 0.9]]}], r"shape \(1, 5\)"),
    ],
)
def test_a_refused_batch_adds_nothing(second, message):
    collector = de.Collector()
    with pytest.raises(de.InputError, match=message):
        collector.add([TARGET, TARGET], [PREDICTION, *second])
    with pytest.raises(de.InputError, match="nothing was collected"):
        collector.evaluate()


def test_a_prediction_of_another_image_is_refused():
    collector = de.Collector()
    collector.add([{**TARGET, "image_id": 1}], [{**PREDICTION, "image_id": np.array([1])}])
    with pytest.raises(de.InputError, match="same order"):
        collector.add([{**TARGET, "image_id": 2}], [{**PREDICTION, "image_id": 3}])


def test_iterators_paths_and_polygons_are_taken():
    collector = de.Collector()
    target = {**TARGET, "file_name": Path("a.jpg"), "polygons": [[0, 0, 1, 1], [2, 2]]}
    collector.add(iter([target]), iter([PREDICTION]))
    assert collector.evaluate().images.collect().to_dicts() == [{"image_id": 0, "file_name": "a.jpg"}]


def test_a_switch_given_as_text_is_refused():
    collector = de.Collector()
    collector.add([TARGET], [PREDICTION])
    with pytest.raises(de.InputError, match="class_agnostic is 'false'"):
        collector.evaluate(class_agnostic="false")
