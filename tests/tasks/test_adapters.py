"""Each training library's records, through stand-ins with their attributes."""

from types import SimpleNamespace

import numpy as np
import pytest

import polars_deteval as de
from tests.oracles import close
from tests.tasks.test_collector import NOTHING, PREDICTION, TARGET, collected, findings

RISING = np.array([[[0, 90], [10, 100], [100, 10], [90, 0]]], float)
FALLING = np.array([[[10, 0], [0, 10], [90, 100], [100, 90]]], float)
BOUNDS = np.array([[0.0, 0, 100, 100]])


def supervision(class_id=(1,), confidence=None, **data):
    class_id = None if class_id is None else np.array(class_id)
    return SimpleNamespace(xyxy=BOUNDS, class_id=class_id, confidence=confidence, data=data)


def ultralytics(box=BOUNDS, **parts):
    boxes = SimpleNamespace(xyxy=box, cls=np.ones(len(box)), conf=np.full(len(box), 0.9), xyxyxyxy=RISING)
    own = {"boxes": boxes, "obb": None, "masks": None, "keypoints": None}
    if parts.pop("rotated", False):
        own |= {"boxes": None, "obb": boxes}
    own |= {name: SimpleNamespace(data=values) for name, values in parts.items()}
    return SimpleNamespace(orig_shape=(100, 200), names={0: "cat", 1: "dog"}, **own)


class BoundingBoxes(np.ndarray):
    @classmethod
    def of(cls, numbers, name):
        boxes = np.array(numbers).view(cls)
        boxes.format = SimpleNamespace(name=name)
        return boxes


@pytest.mark.parametrize(
    "prediction",
    [
        supervision(confidence=[0.9], xyxyxyxy=RISING),
        ultralytics(rotated=True),
        {**PREDICTION, "boxes": BOUNDS, "corners": RISING.reshape(1, 8)},
        {**PREDICTION, "boxes": BoundingBoxes.of(RISING.reshape(1, 8), "XYXYXYXY")},
        {"obb": [[50, 50, 90 * 2**0.5, 10 * 2**0.5, -np.pi / 4]], "labels": [1], "scores": [0.9]},
    ],
    ids=["supervision", "ultralytics", "corners", "torchvision", "obb"],
)
def test_crossing_diagonals_are_no_match(prediction):
    crossing, alike = (collected((supervision(xyxyxyxy=own), prediction)) for own in (FALLING, RISING))
    assert (crossing.evaluate().metrics["AP"], alike.evaluate().metrics["AP"]) == (0, 1)
    assert alike.evaluate().annotations.collect()["area"].item() == close(1800)
    assert crossing.evaluate(geometry="box").metrics["AP"] == 1


def test_rotated_boxes_on_one_side_are_scored_by_their_bounds_with_a_finding():
    ev = collected((supervision(), ultralytics(rotated=True))).evaluate()
    assert (ev.metrics["AP"], ev.protocol.geometry, findings(ev)["unused_geometry"]) == (1, "box", "info")


@pytest.mark.parametrize(
    ("target", "expected"),
    [
        (supervision(), 1),
        (supervision([7], class_name=["dog"]), 1),
        (supervision(None, class_name=["dog"]), 1),
        (supervision([7], class_name=["cat"]), 0),
        ({"boxes": BOUNDS, "labels": ["dog"]}, 1),
    ],
)
@pytest.mark.parametrize("prediction", [supervision(confidence=[0.9], class_name=["dog"]), ultralytics()])
def test_classes_join_by_name_where_both_sides_have_names(target, expected, prediction):
    ev = collected((target, prediction), (NOTHING, ultralytics(np.empty((0, 4))))).evaluate()
    assert ev.metrics["AP"] == expected
    assert ev.detections.collect()["label"].to_list() == ["dog"]


def test_one_id_with_two_names_is_refused():
    renamed = collected((supervision([1], class_name=["hound"]), ultralytics()))
    with pytest.raises(de.ValidationError, match="renamed_class"):
        renamed.evaluate()
    assert renamed.evaluate(label_offset=0).metrics["AP"] == 1
    assert renamed.evaluate(allow=["renamed_class"]).metrics["AP"] == 0
    images = [(supervision(class_name=[name]), PREDICTION) for name in ("cat", "dog")]
    with pytest.raises(de.InputError, match="both 'cat' and 'dog'"):
        collected(*images).evaluate()


def patch(size, top, left, side):
    masks = np.zeros((1, *size), bool)
    masks[0, top : top + side, left : left + side] = True
    return masks


def test_ultralytics_masks_leave_the_letterbox_and_its_keypoints_stay():
    points = np.array([[[10.0, 10, 1], [50, 50, 1]]])
    target = {"boxes": BOUNDS, "labels": [1], "masks": patch((100, 200), 20, 40, 60), "keypoints": points}
    collector = collected((target, ultralytics(masks=patch((64, 100), 17, 20, 30), keypoints=points)))
    assert collector.evaluate(geometry="mask").pairs.collect()["iou"].to_list() == [1]
    assert collector.evaluate(geometry="keypoints", sigmas=[0.1, 0.1]).metrics["AP"] == 1


RESIZED = {
    "boxes": np.array([[0.35, 0.5, 0.3, 0.6]]),
    "area": np.array([3600 * 2.5**2]),
    "masks": patch((250, 500), 50, 100, 150),
    "orig_size": np.array([100, 200]),
    "size": np.array([250, 500]),
}
FOUND = {"boxes": [[40, 20, 100, 80]], "labels": [1], "scores": [0.9]}


@pytest.mark.parametrize("key", ["labels", "class_labels"])
@pytest.mark.parametrize("masks", [patch((100, 200), 20, 40, 60), RESIZED["masks"]], ids=["own", "resized"])
def test_detr_targets_go_back_to_the_picture(key, masks):
    collector = collected((RESIZED | {key: [1]}, FOUND | {"masks": masks}))
    for geometry in ("box", "mask"):
        ev = collector.evaluate(geometry=geometry)
        assert (ev.pairs.collect()["iou"].item(), ev.metrics["APm"]) == (close(1), 1)


def test_hugging_face_segments_are_scored_as_masks():
    segments = [{"id": 0, "label_id": 1, "score": 0.9}]
    prediction = {"segmentation": patch((100, 200), 20, 40, 60)[0] - 1.0, "segments_info": segments}
    ev = collected((RESIZED | {"class_labels": [1]}, prediction)).evaluate()
    assert (ev.protocol.geometry, ev.metrics["AP"]) == ("mask", 1)


def test_an_epoch_without_segments_is_scored_as_masks_too():
    nothing = {"segmentation": np.full((100, 200), -1.0), "segments_info": []}
    ev = collected((RESIZED | {"class_labels": [1]}, nothing)).evaluate()
    assert (ev.protocol.geometry, ev.metrics["AP"]) == ("mask", 0)


def test_pixels_beside_orig_size_stay_corners():
    assert collected((TARGET | {"orig_size": [100, 200]}, PREDICTION)).evaluate().metrics["AP"] == 1


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ({"boxes": [[0.1, 0.1, 0.9, 0.9]], "orig_size": [100, 200]}, "look like corners"),
        ({"boxes": BoundingBoxes.of(BOUNDS, "XYWH")}, r"Format\('XYXY'\)"),
        ({"boxes": BoundingBoxes.of([[5, 5, 2, 2, 30]], "CXCYWHR")}, r"Format\('XYXYXYXY'\)"),
    ],
)
def test_boxes_of_another_format_are_refused(target, message):
    with pytest.raises(de.InputError, match=message):
        collected((TARGET | target, PREDICTION))
