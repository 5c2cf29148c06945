"""Rules that warn of what an honest run can draw, and refuse what it can't."""

import json

import numpy as np
import polars as pl
import pytest

import polars_deteval as de
from benchmarks.workload import SHAPES, make
from tests.validation.scenes import critical, findings, scene

TRUTH, DETECTIONS = scene(images=30)


def rescored(score):
    return [row | {"score": score(row)} for row in DETECTIONS]


def with_areas(area):
    return TRUTH | {"annotations": [row | {"area": area(row)} for row in TRUTH["annotations"]]}


def box_area(row):
    return row["bbox"][2] * row["bbox"][3]


@pytest.mark.parametrize("images", [30, 6])
def test_images_whose_detections_all_come_twice_are_refused(images):
    copies = [row for row in DETECTIONS if row["image_id"] <= images]
    assert "exact copy" in critical(TRUTH, DETECTIONS + copies)["duplicate_box"]


@pytest.mark.parametrize("copies", [2, 3])
def test_the_few_images_that_a_sampler_repeats_are_refused_and_named(copies):
    truth, detections = make(SHAPES["coco"], 0, 0.2)
    repeated = [image["id"] for image in truth["images"][:3]]
    padding = [row for row in detections if row["image_id"] in repeated] * (copies - 1)
    assert ", ".join(map(str, sorted(repeated))) in critical(truth, detections + padding)["duplicate_box"]


def test_a_models_rows_of_padding_are_no_second_copy():
    padding = [{"image_id": 1, "category_id": 1, "bbox": [0, 0, 0, 0], "score": 0}] * 100
    others = [row for row in DETECTIONS if row["image_id"] != 1]
    assert findings(TRUTH, others + padding)["duplicate_box"]["severity"] == "warning"


def typed_out(*labels):
    truth = pl.DataFrame({"image_id": range(len(labels)), "label": labels, "x": 5, "y": 5, "w": 40, "h": 40})
    return truth, truth.with_columns(label=pl.lit(labels[0]), score=1 / (pl.col("image_id") + 2))


@pytest.mark.parametrize("typo", ["Red car", "red car.", "red_car", "redcar", "ｒｅｄ car"])
def test_a_class_that_is_only_a_misspelling_is_refused(typo):
    truth, found = typed_out("red car", "red car", typo)
    with pytest.raises(de.ValidationError, match="another spelling"):
        de.evaluate(truth, found)
    assert de.evaluate(truth, found, allow=["similar_labels"]).metrics["AP"] == pytest.approx(0.5)


@pytest.mark.parametrize("labels", [("a", "A"), ("C", "C++"), ("1.0", "10"), ("car", "cart")])
def test_classes_that_only_look_alike_are_scored_apart(labels):
    assert de.evaluate(*typed_out(*labels)).metrics["AP"] == pytest.approx(0.5)


def test_scattered_copies_are_a_warning():
    assert findings(TRUTH, DETECTIONS + DETECTIONS[::7])["duplicate_box"]["severity"] == "warning"


def test_the_class_in_place_of_the_score_is_refused():
    assert "class id" in critical(TRUTH, rescored(lambda row: row["category_id"]))["whole_scores"]
    assert findings(TRUTH, rescored(lambda row: round(row["score"])))["whole_scores"]["severity"] == "warning"


def test_scores_on_two_scales_are_refused():
    assert "score_scale" in critical(
        TRUTH, rescored(lambda r: r["score"] * (100 if r["image_id"] > 15 else 1))
    )


def test_percentages_that_are_tiny_in_some_images_are_a_warning():
    faint = rescored(lambda row: row["score"] * (100 if row["image_id"] > 5 else 0.1))
    assert findings(TRUTH, faint)["score_scale"]["severity"] == "warning"


@pytest.mark.parametrize("factor", [0, 1 / 640 / 480, 4])
def test_areas_in_other_units_are_refused(factor):
    truth = with_areas(lambda row: box_area(row) * factor)
    assert list(critical(truth, DETECTIONS)) == ["area_plausible"]
    allowed = de.evaluate(truth, DETECTIONS, allow=["area_plausible"])
    assert allowed.metrics["AP"] == de.evaluate(TRUTH, DETECTIONS).metrics["AP"]


def test_some_odd_areas_are_a_warning():
    truth = with_areas(lambda row: box_area(row) * (4 if row["id"] % 3 == 0 else 0.7))
    assert findings(truth, DETECTIONS)["area_plausible"]["severity"] == "warning"


def test_a_truth_that_was_joined_twice_is_refused():
    twice = [row | {"id": 2 * row["id"] + copy} for copy in (0, 1) for row in TRUTH["annotations"]]
    assert "every object" in critical(TRUTH | {"annotations": twice}, DETECTIONS)["duplicate_box"]
    few = twice[: len(twice) // 2] + twice[len(twice) // 2 :: 7]
    assert findings(TRUTH | {"annotations": few}, DETECTIONS)["duplicate_box"]["severity"] == "warning"


def test_a_resize_that_spares_most_images_is_refused():
    """Most pictures of COCO have a long side of 640 already."""
    truth, found = scene(images=100)

    def shrunk(row, key, *names):
        factor = 0.75 if row[key] % 6 == 0 else 1
        return row | {name: (np.array(row[name]) * factor).tolist() for name in names}

    images = [shrunk(row, "id", "width", "height") for row in truth["images"]]
    objects = [shrunk(row, "image_id", "bbox") for row in truth["annotations"]]
    truth |= {"images": images, "annotations": [row | {"area": box_area(row)} for row in objects]}
    assert "scale them back" in critical(truth, found)["box_format"]
    assert "box_format" not in findings(truth, [shrunk(row, "image_id", "bbox") for row in found])


@pytest.mark.parametrize(
    ("yaw", "words"),
    [
        (lambda box: -box[6], "sign of the yaw"),
        (lambda box: box[6] - np.arctan2(box[1], box[0]), "KITTI's alpha"),
    ],
)
def test_a_yaw_of_another_convention_is_refused_though_most_cars_still_fit(yaw, words):
    chance = np.random.default_rng(0)
    places = chance.uniform([20, -20], [50, 20], (600, 2))
    places[200:, 1] /= 20  # on the road ahead, and along it
    turns = chance.uniform(-1.2, 1.2, 600) * (np.arange(600) < 200)
    boxes = [[x, y, 0.8, 4.2, 1.7, 1.5, turn] for (x, y), turn in zip(places, turns, strict=True)]
    truth = pl.DataFrame({"image_id": np.arange(600) % 200, "label": "car", "box3d": boxes})
    scores = pl.Series("score", np.linspace(0.3, 0.99, 600))
    assert de.evaluate(truth, truth.with_columns(scores)).metrics["AP"] == 1
    misread = pl.Series("box3d", [[*box[:6], yaw(box)] for box in boxes])
    with pytest.raises(de.ValidationError, match=words):
        de.evaluate(truth, truth.with_columns(scores, misread))


def test_a_bias_of_a_few_pixels_is_no_resize(public_data):
    folder = public_data / "coco_val2014_100"
    found = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    truth = de.read(folder / "instances_val2014_100.json")
    for seed in range(8):
        offsets = np.random.default_rng(seed).uniform(0, 4, (4, len(found))).T
        biased = [row | {"bbox": row["bbox"] + own} for row, own in zip(found, offsets, strict=True)]
        assert not de.validate(truth, biased).findings["message"].str.contains("scaled by").any()
