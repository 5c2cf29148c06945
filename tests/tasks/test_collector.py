import pickle
import subprocess
import sys
import uuid
from pathlib import Path
from types import SimpleNamespace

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


def collected(*images):
    collector = de.Collector()
    collector.add(*zip(*images, strict=True))
    return collector


def findings(ev):
    return dict(ev.findings.select("rule", "severity").collect().iter_rows())


def test_gathered_ranks_count_a_repeated_image_once():
    hit, miss = ({**TARGET, "image_id": 1}, PREDICTION), ({**TARGET, "image_id": 2}, NOTHING)
    ranks = [pickle.loads(pickle.dumps(rank)) for rank in (collected(hit, miss), collected(hit))]
    merged = ranks[0].merge(*ranks[1:])
    assert (len(merged), len(ranks[0]), len(ranks[1])) == (2, 2, 1)
    ev = merged.evaluate(name="epoch 3")
    assert ev.name == "epoch 3"
    assert ev.metrics["AP50"] == close(51 / 101)
    assert findings(ev)["repeated_image"] == "info"
    merged.reset()
    assert (len(merged), len(ranks[0])) == (0, 2)


def test_ranks_without_image_ids_share_no_image():
    merged = collected((TARGET, PREDICTION)).merge(collected((TARGET, NOTHING)))
    assert merged.evaluate().metrics["AP50"] == close(51 / 101)


def test_an_image_without_an_id_is_never_taken_for_one_that_has_an_id():
    stray = NOTHING, PREDICTION | {"scores": [0.95]}
    collector = collected((NOTHING | {"image_id": 1}, NOTHING), stray, (TARGET | {"image_id": 0}, PREDICTION))
    assert (len(collector), collector.evaluate().metrics["AP"]) == (3, 0.5)


@pytest.mark.parametrize("names", ["x y w h", "cx cy width height", "x1 y1 z", "category_id"])
def test_further_arrays_are_never_read_as_the_boxes_or_labels(names):
    target = {"boxes": [[0, 0, 10, 10], [20, 0, 30, 10]], "labels": [1, 1]}
    further = {name: [500, 600] for name in names.split()}
    assert collected((target | further, target | {"scores": [0.9, 0.8]})).evaluate().metrics["AP"] == 1


def test_one_id_with_two_targets_is_refused_and_if_allowed_the_first_counts():
    other = {"boxes": [[50, 50, 70, 70]], "labels": [1], "image_id": 5}
    collector = collected(({**TARGET, "image_id": 5}, PREDICTION), (other, NOTHING))
    with pytest.raises(de.ValidationError, match="unique_image"):
        collector.evaluate()
    assert collector.evaluate(allow=["unique_image"]).metrics["AP"] == 1


def epoch(number, order, ids):
    """Images with a target of their own, but for every fifth, which is empty. Each epoch scores anew."""
    images = []
    for n in order:
        target = {"boxes": [[n, 0, n + 10, 10]], "labels": [1]} if n % 5 else {"boxes": [], "labels": []}
        prediction = {"boxes": [[n, 0, n + 10, 10]], "labels": [1], "scores": [0.5 + number / 10]}
        images.append((target | ({"image_id": n} if ids else {}), prediction))
    return images


@pytest.mark.parametrize("ids", [True, False])
@pytest.mark.parametrize(
    "orders",
    [
        [range(4), range(4)],
        [range(30)] * 3,
        [range(30), np.random.default_rng(0).permutation(30).tolist()],
        [range(4), range(30)],
    ],
    ids=["small", "three epochs", "shuffled", "sanity check"],
)
def test_a_second_epoch_without_reset_is_refused(orders, ids):
    collector = collected(*(image for n, order in enumerate(orders) for image in epoch(n, order, ids)))
    with pytest.raises(de.ValidationError, match=r"stale_predictions.*reset\(\)"):
        collector.evaluate()
    assert findings(collector.evaluate(allow=["stale_predictions"]))["stale_predictions"] == "warning"


@pytest.mark.parametrize("ids", [True, False])
def test_a_samplers_padding_is_no_second_epoch_but_its_next_epoch_is(ids):
    shares = [[n % 21 for n in range(rank, 24, 4)] for rank in range(4)]
    ranks = [collected(*epoch(rank, share, ids)) for rank, share in enumerate(shares)]
    assert "stale_predictions" not in findings(de.Collector().merge(*ranks).evaluate())
    for rank, share in zip(ranks, shares, strict=True):
        rank.add(*zip(*epoch(4, share, ids), strict=True))
    with pytest.raises(de.ValidationError, match="stale_predictions"):
        de.Collector().merge(*ranks).evaluate()


@pytest.mark.parametrize(
    "order",
    [
        [1] * 20,
        [0] * 20 + [1],
        [1, 2] * 10,
        np.arange(20).repeat(2),
        np.random.default_rng(0).integers(9, size=60),
    ],
    ids=["still camera", "empty", "two cameras", "doubled frames", "few places"],
)
def test_honest_images_may_have_the_same_targets(order):
    images = [epoch(place / 20, [n], ids=False)[0] for place, n in enumerate(order)]
    assert "stale_predictions" not in findings(collected(*images).evaluate())


def test_epochs_share_a_file_whatever_their_order_and_predicted_classes(tmp_path):
    for number, order in enumerate(([1, 2, 3], [3, 1, 2])):
        stray = {"image_id": 9}, {**PREDICTION, "labels": [5 + number]}
        ev = collected(*epoch(number, order, ids=True), stray).evaluate(name=f"epoch {number}")
        ev.save(tmp_path / "epochs.duckdb", append=True, tags={"epoch": number})
    query = "select run, AP from summary where label is null order by run"
    assert de.load(tmp_path / "epochs.duckdb").sql(query).rows() == [("epoch 0", 1), ("epoch 1", 1)]


def test_shapes_that_were_passed_over_are_named():
    masks = np.ones((1, 10, 10), bool)
    collector = collected(({**TARGET, "masks": masks}, {**PREDICTION, "masks": masks}))
    assert "unused_geometry" in findings(collector.evaluate())
    assert "unused_geometry" not in findings(collector.evaluate(geometry="mask"))


def test_other_libraries_records_give_the_same_boxes():
    hugging_face = {
        "image_id": np.array([3]),
        "class_labels": np.array([1]),
        "boxes": np.array([[0.25, 0.5, 0.25, 0.5]]),
        "area": np.array([4000.0]),
        "orig_size": np.array([100, 200]),
        "size": np.array([200, 400]),
    }
    box = np.array([[25.0, 25, 75, 75]])
    supervision = SimpleNamespace(xyxy=box, class_id=np.array([1]), confidence=np.array([0.9]), data={})
    empty = SimpleNamespace(xyxy=np.empty((0, 4)), class_id=None, confidence=None, data={})
    ev = collected((hugging_face, supervision), ({"image_id": 4}, empty)).evaluate()
    assert ev.annotations.select("x", "y", "w", "h", "area").collect().rows() == [(25, 25, 50, 50, 1000)]
    assert ev.images.select("image_id", "width").collect().rows() == [(3, 200), (4, None)]
    assert ev.metrics["AP"] == 1


def processed(how, *, model_in_frame=False, wrong=False):
    """Pictures of two shapes as a processor gives them, and the same as plain records."""
    rng, images, plain = np.random.default_rng(0), [], []
    for n in range(24):
        picture = np.array([320, 160] if n % 2 else [200, 400])
        frame = np.array([640, 640 + n // 4 * 32 if how == "by batch" else 640])
        scale = frame / picture if how == "stretched" else (480 if how == "small" else 640) / picture.max()
        extent = rng.uniform(20, 110, (3, 2))
        start = rng.random((3, 2)) * (picture - extent)
        start[0] = picture - extent[0] if n == 0 else start[0]
        boxes = np.hstack([start, start + extent])
        target = {
            "class_labels": [1] * 3,
            "boxes": np.hstack([start + extent / 2, extent]) * np.tile(scale / frame, 2),
            "area": (extent * scale).prod(axis=1),
            "orig_size": picture[::-1],
            "size": frame[::-1],
        }
        found = (plain[-1][0]["boxes"] if wrong and plain else boxes) + rng.normal(0, 1.5, (3, 4))
        prediction = {"boxes": found, "labels": [1] * 3, "scores": rng.random(3)}
        plain.append(({"boxes": boxes, "labels": [1] * 3}, prediction))
        squeeze = np.tile(scale * picture / frame, 2) if model_in_frame else 1
        images.append((target, prediction | {"boxes": found * squeeze}))
    return collected(*images), collected(*plain).evaluate().metrics


@pytest.mark.parametrize("model_in_frame", [False, True])
@pytest.mark.parametrize("how", ["stretched", "one size"])
def test_targets_of_one_size_give_the_numbers_of_the_pictures(how, model_in_frame):
    collector, expected = processed(how, model_in_frame=model_in_frame)
    ev = collector.evaluate()
    assert ev.metrics == close(expected)
    assert findings(ev).get("padded_targets") == (None if how == "stretched" else "info")


@pytest.mark.parametrize("how", ["by batch", "small"])
def test_padding_that_cannot_be_undone_is_refused_where_it_misplaces_the_targets(how):
    with pytest.raises(de.ValidationError, match="do_pad=False"):
        processed(how)[0].evaluate()
    collector, expected = processed(how, model_in_frame=True)
    ev = collector.evaluate()
    assert (ev.metrics["AP"], findings(ev)["padded_targets"]) == (close(expected["AP"]), "warning")
    assert processed(how, wrong=True)[0].evaluate().metrics["AP"] < 0.05


def test_swapped_arguments_are_named():
    with pytest.raises(de.InputError, match="swapped"):
        de.Collector().add([PREDICTION], [TARGET])


def test_a_model_that_looks_misread_only_warns():
    rng = np.random.default_rng(0)
    corners = rng.uniform(100, 400, (30, 4, 2))
    boxes = np.dstack([corners, corners + rng.uniform(30, 90, corners.shape)])
    images = [
        ({"boxes": own, "labels": [1] * 4, "width": 500, "height": 500},
         {"boxes": own / 500, "labels": [1] * 4, "scores": rng.random(4)})
        for own in boxes
    ]  # fmt: skip
    ev = collected(*images).evaluate()
    assert (ev.metrics["AP"], findings(ev)["box_format"]) == (0, "warning")


def test_masks_are_kept_as_runs_and_scored():
    masks = np.zeros((2, 1, 600, 600), bool)
    masks[0, 0, :4, :4] = masks[1, 0, :4, 1:5] = True
    collector = collected(({**TARGET, "masks": masks[0]}, {**PREDICTION, "masks": masks[1][:, None]}))
    assert len(pickle.dumps(collector)) < 3000
    assert collector.evaluate(geometry="mask").pairs.collect()["iou"].to_list() == [0.6]
    soft = collected(({**TARGET, "masks": masks[0]}, {**PREDICTION, "masks": masks[1] * 0.7}))
    assert soft.evaluate().metrics["AP"] == 1
    with pytest.raises(de.InputError, match=r"masks > 0\.5"):
        soft.evaluate(geometry="mask")


def test_keypoints_are_scored():
    points = np.array([[[1.0, 1, 2], [9, 9, 2]]])
    collector = collected(({**TARGET, "keypoints": points}, {**PREDICTION, "keypoints": points[..., :2]}))
    assert collector.evaluate(geometry="keypoints", sigmas=[0.1, 0.1]).metrics["AP"] == 1


FORKING = """
import multiprocessing, polars_deteval as de
from polars_deteval.support import forks
collector = de.Collector()
target = {"boxes": [[0, 0, 9, 9]], "labels": [1]}
collector.add([target], [{**target, "scores": [1]}])

def in_worker():
    try:
        print(collector.evaluate().metrics["AP"], flush=True)
    except de.DetevalError as error:
        print(error, flush=True)

for forks._PATIENCE in (60, 1):
    worker = multiprocessing.get_context("fork").Process(target=in_worker)
    worker.start()
    worker.join()
    collector.evaluate()
"""


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks by default")
def test_a_forked_worker_evaluates_or_says_why_it_cannot():
    done = subprocess.run(
        [sys.executable, "-c", FORKING], capture_output=True, text=True, timeout=120, check=True
    )
    before_use, after_use = done.stdout.splitlines()
    assert before_use == "1.0"
    assert "get_context('spawn')" in after_use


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


def two_objects(target, prediction):
    both = {"boxes": [[0, 0, 9, 9], [20, 20, 40, 40]], "labels": [1, 2]}
    collector = de.Collector()
    collector.add([both | target], [both | {"scores": [0.9, 0.8]} | prediction])
    return collector.evaluate()


@pytest.mark.parametrize("key", ["name", "category", "cls", "Label"])
def test_a_further_array_does_not_replace_the_labels(key):
    ev = two_objects({key: ["Tom", "Rex"]}, {"class_name": ["cat", "dog"]})
    assert ev.summary(by="label").select("label", "AP").rows() == [("cat", 1), ("dog", 1)]
    assert ev.annotations.collect()[f"source_{key}"].to_list() == ["Tom", "Rex"]


@pytest.mark.parametrize("labels", [[7, 3], [7.0, 3.0]])
def test_class_names_on_both_sides_join_the_classes(labels):
    names = {"class_name": ["cat", "dog"]}
    assert two_objects(names, names | {"labels": labels}).metrics["AP"] == 1


@pytest.mark.parametrize(("side", "label"), [(0, 0), (0, -1), (-1, -1)])
def test_rows_of_padding_are_not_missed_objects(side, label):
    with pytest.raises(de.InputError, match="padding"):
        two_objects({"boxes": [[0, 0, 9, 9], [side] * 4], "labels": [1, label]}, {})


def with_boxes(count, **more):
    boxes = [[20 * place, 0, 20 * place + 10, 10] for place in range(count)]
    return {"boxes": np.reshape(boxes, (-1, 4)), "labels": np.ones(count, int), **more}


def test_an_images_array_stays_its_own_whatever_the_number_of_boxes():
    collector = de.Collector()
    for count in range(4):
        target = with_boxes(
            count, camera=np.array([count % 2]), tags=["fog", "night"], hidden=[0] * max(count, 1)
        )
        collector.add([target], [with_boxes(count, scores=[0.5] * count)])
    ev = collector.evaluate()
    assert ev.images.collect()["camera", "tags"].rows() == [(n % 2, ["fog", "night"]) for n in range(4)]
    assert set(ev.annotations.collect_schema()) & {"camera", "tags", "hidden"} == {"hidden"}


def test_the_classes_that_an_epoch_finds_dont_make_another_truth(tmp_path):
    for number, count in enumerate((1, 1, 2, 1)):
        collector, more = de.Collector(), {"scores": [0.9, 0.8][:count], "class_name": ["cat", "dog"][:count]}
        collector.add([with_boxes(2, labels=[1, 2])], [with_boxes(count, labels=[1, 2][:count], **more)])
        collector.evaluate().save(tmp_path / "epochs.duckdb", append=True, name=f"epoch {number}")
    epochs = de.load(tmp_path / "epochs.duckdb")
    assert epochs.summary("label").filter(label="dog")["AP"].to_list() == [0, 0, 1, 0]


def test_a_stray_inverted_prediction_is_scored_and_sizes_for_corners_are_not():
    def collected_with(count):
        collector, boxes = de.Collector(), [[0, 0, 10, 10], *([30, 30, 29.5, 40 + n] for n in range(count))]
        collector.add(
            [TARGET], [{"boxes": boxes, "labels": [1] * len(boxes), "scores": [0.9] + [0.1] * count}]
        )
        return collector

    assert collected_with(1).evaluate().metrics["AP"] == 1
    with pytest.raises(de.ValidationError, match="negative_size"):
        collected_with(5).evaluate()


def test_uuids_and_object_arrays_are_taken():
    collector = de.Collector()
    collector.add([{**TARGET, "image_id": uuid.UUID(int=1), "labels": np.array([1], object)}], [PREDICTION])
    assert collector.evaluate().metrics["AP"] == 1


def test_extra_values_that_no_column_could_hold_are_passed_over():
    collector = de.Collector()
    for count, value in enumerate([1.5, [1.0, 2.0, 3.0], "fog", [{"a": [1]}, {"a": {"b": 2}}]], 1):
        collector.add([with_boxes(count, odd=value)], [with_boxes(count, scores=[0.5] * count)])
    assert collector.evaluate().metrics["AP"] == 1


def test_stretched_pictures_whose_objects_are_high_up_are_not_unpadded():
    collector, rng = de.Collector(), np.random.default_rng(0)
    for _ in range(60):
        centres = rng.uniform([0.01, 0.02], [0.99, 0.45], (3, 2))
        boxes = np.hstack([centres, np.full((3, 2), 0.02)])
        target = {"boxes": boxes, "class_labels": [1] * 3, "orig_size": [1080, 1920], "size": [640, 640]}
        corners = np.hstack([centres - 0.01, centres + 0.01]) * [1920, 1080, 1920, 1080]
        collector.add([target], [{"boxes": corners, "labels": [1] * 3, "scores": [0.5] * 3}])
    assert collector.evaluate().annotations.collect()["h"].mean() == pytest.approx(21.6)
