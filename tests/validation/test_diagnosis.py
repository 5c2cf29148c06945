"""Coverage, scores and faults in part of a file: each is named, with its right value."""

import re
from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import polars_deteval as de
from benchmarks.validation.faults import CLASS, FAULTS, IMAGE, LATER_HALF, kept
from benchmarks.validation.scenes import HONEST, Settings, generate, honest
from polars_deteval.validation.detection import check
from polars_deteval.validation.diagnosis.significance import compare
from tests.engines.shards.sharding import outcome, sharded
from tests.validation.scenes import critical, findings, found, saved, scene, thing, truth_of, written_as

SOUND = generate(np.random.default_rng(0), Settings())
COCO = de.Protocol.named("coco")


def warned(tables):
    rows = check(tables, COCO).findings.remove(severity="info")
    return dict(rows.remove(rule="inside_image").select("rule", "message").rows())


@pytest.mark.parametrize("name", FAULTS)
def test_each_fault_draws_a_finding_that_points_at_its_cause(name):
    fault = FAULTS[name]
    messages = warned(fault.apply(SOUND).read())
    assert any(fault.says in messages[rule] for rule in fault.rules if rule in messages), messages


@pytest.mark.parametrize("kind", HONEST)
def test_honest_scenes_are_not_refused(kind):
    assert all(check(honest(kind, seed).read(), COCO).passed for seed in range(2))


def test_a_sound_scene_draws_no_warning():
    assert warned(SOUND.read()) == {}


def test_the_test_keeps_its_false_alarm_rate():
    rng = np.random.default_rng(0)
    objects = pl.DataFrame({"image": np.arange(120) // 3, "weight": 1.0})
    ratios = [
        compare(objects, *(pl.Series(0.6 * hits) for hits in rng.random((2, 120)) < 0.4)) for _ in range(200)
    ]
    assert sum(evidence.log_ratio >= np.log(20) for evidence in ratios) <= 200 / 20


def test_a_fitted_size_and_the_share_of_a_file_are_named():
    message = warned(FAULTS["every third image: stretched"].apply(SOUND).read())["box_format"]
    across, down, share = map(int, re.findall(r"\d+", message))
    assert share == pytest.approx(33, abs=6)
    assert (across, down) == pytest.approx((300, 300), abs=6)


@pytest.mark.parametrize(
    ("rule", "covered", "count"),
    [("uncovered_images", ~LATER_HALF, 20), ("uncovered_classes", CLASS <= 2, 3)],
)
def test_the_score_of_the_covered_part_is_that_of_a_run_on_it_alone(rule, covered, count):
    partial = kept(covered)(SOUND)
    run = de.evaluate(partial.read())
    alone = de.evaluate(kept(covered, "objects")(partial).read()).metrics["AP"]
    (finding,) = run.findings.filter(rule=rule).collect().to_dicts()
    assert finding["count"] == count
    assert f"AP is {alone:.3f}" in finding["message"]
    assert run.metrics["AP"] < alone - 0.1


def test_the_summary_has_a_line_on_coverage(deteval, tmp_path):
    truth = truth_of(thing(), thing(category_id=2, image_id=2), images=3, classes="abc")
    run = deteval("evaluate", *saved(tmp_path, truth=truth, detections=[found()]))
    assert "Coverage: detections for 1 of 2 images and 1 of 2 classes that have objects" in run.out


def test_three_images_of_eighteen_are_noticed_wherever_they_lie():
    few = generate(np.random.default_rng(1), Settings(images=18))
    assert "uncovered_images" in warned(kept(IMAGE % 6 == 1)(few).read())


def test_images_and_rare_classes_that_a_model_merely_missed_are_no_fault():
    for seed in range(3):
        settings = Settings(images=150, per_image=1.3, classes=80, recall=0.7, clutter=0.1)
        assert not {"uncovered_images", "uncovered_classes"} & set(
            warned(generate(np.random.default_rng(seed), settings).read())
        )


def test_nothing_to_score_is_said():
    assert set(findings(truth_of(), [found()])) == set(findings(truth_of())) == {"no_objects"}
    assert set(findings(truth_of(thing()), [])) == {"no_detections"}


def test_one_file_under_two_ids():
    truth = truth_of(thing(), images=3)
    truth["images"][2]["file_name"] = "frame_1.jpg"
    assert findings(truth)["unique_file"]["count"] == 2


def test_an_allowed_repeat_of_an_image_counts_once():
    truth, detections = scene(images=4)
    once = de.evaluate(truth, detections).metrics
    again = [{**row, "id": row["id"] + 100} for row in truth["annotations"] if row["image_id"] == 2]
    twice = {
        **truth,
        "images": [*truth["images"], truth["images"][1]],
        "annotations": truth["annotations"] + again,
    }
    repeated = detections + [row for row in detections if row["image_id"] == 2]
    assert de.evaluate(twice, repeated, allow=["unique_image"]).metrics == once
    assert de.evaluate(twice, detections, allow=["unique_image"]).metrics == once


def test_evidence_only_warns_where_the_format_is_fixed():
    truth, detections = scene()
    tables = de.read(truth, written_as(detections, "xyxy"))
    fixed = replace(tables, _provenance=replace(tables._provenance, fixed_format=True))
    assert not check(tables, COCO).passed
    result = check(fixed, COCO)
    assert result.passed
    assert "box_format" in result.findings["rule"]


def test_a_fixed_camera_does_not_make_good_detections_look_like_chance():
    settings = Settings(video=True, per_image=12, clutter=0, noise=0.03)
    shelves = generate(np.random.default_rng(0), settings)
    assert warned(shelves.read()) == {}
    assert "xyxy" in warned(FAULTS["corners"].apply(shelves).read())["box_format"]


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"cx": "cz", "cz": "cx"}, "order cz, cy, cx"),
        ({"cx": -pl.col("cx"), "cy": -pl.col("cy")}, "cx and cy"),
    ],
)
def test_points_in_another_order_or_mirrored(change, words):
    centres = np.random.default_rng(0).uniform(-200, 200, (40, 3))
    points = pl.DataFrame(centres, ["cx", "cy", "cz"]).with_columns(image_id=pl.int_range(40) // 2)
    nodules, candidates = points.with_columns(diameter=9.0), points.with_columns(score=pl.int_range(40) / 40)
    assert findings(nodules, candidates, protocol="luna16", excluded_findings=nodules.clear()) == {}
    assert words in critical(nodules, candidates.with_columns(**change), protocol="luna16")["box_format"]


def test_masks_are_diagnosed_by_their_bounds():
    truth, detections = scene(images=10, noise=0.02, clutter=0)

    def outlined(rows, scale):
        boxes = ([side * scale for side in row["bbox"]] for row in rows)
        corners = ([[x, y, x + w, y, x + w, y + h, x, y + h]] for x, y, w, h in boxes)
        return [
            {k: v for k, v in row.items() if k != "bbox"} | {"segmentation": c}
            for row, c in zip(rows, corners, strict=True)
        ]

    truth["annotations"] = outlined(truth["annotations"], 1)
    assert critical(truth, outlined(detections, 1), geometry="mask") == {}
    message = critical(truth, outlined(detections, 0.5), geometry="mask")["box_format"]
    assert message.startswith("the masks agree far better")
    assert "box_format=" not in message


@pytest.mark.parametrize(
    "name", ["job stopped early", "half the classes", "later half: corners", "scores cut"]
)
def test_shards_find_the_same(name):
    large = generate(np.random.default_rng(0), Settings(images=200, per_image=3, clutter=2))
    documents = FAULTS[name].apply(large).documents()
    _, whole = outcome(de.evaluate, *documents)
    assert outcome(sharded, *documents, rows=600)[1] == whole
    assert set(FAULTS[name].rules) & {finding[0] for finding in whole}


CLEAN = {
    "coco_val2014_100/instances_val2014_100.json": [
        ("coco_val2014_100/instances_val2014_fakebbox100_results.json", {}),
        ("coco_segm_val2014_100/instances_val2014_fakesegm100_results.json", {"geometry": "mask"}),
    ],
    "coco_keypoints_1img/gt.json": [("coco_keypoints_1img/dt.json", {"geometry": "keypoints"})],
    "crowdpose_4img/gt.json": [("crowdpose_4img/dt.json", {"protocol": "crowdpose"})],
    "lvis_val_100/lvis_val_100.json": [
        ("lvis_val_100/dets_bbox.json", {"protocol": "lvis"}),
        ("lvis_val_100/dets_segm.json", {"protocol": "lvis", "geometry": "mask"}),
    ],
    "padilla_toy/gts_vocpascal_format": [("padilla_toy/dets_classname_abs_xyx2y2", {"protocol": "voc07"})],
    "padilla_voc100/gts/pascalvoc_format": [
        ("padilla_voc100/dets/abs_xyx2y2", {"protocol": "voc07", "label_map": "padilla_voc100/voc.names"}),
        ("padilla_voc100/dets/abs_xyx2y2", {"count_ignored": True, "label_map": "padilla_voc100/voc.names"}),
    ],
    "tooth_ultralytics/data.yaml": [
        (
            "tooth_ultralytics/predictions.json",
            {"images": "tooth_ultralytics/image_sizes.csv", "label_offset": -1},
        )
    ],
    "luna16_deepseed/annos.csv": [
        (
            "luna16_deepseed/predanno0.3.csv",
            {
                "protocol": "luna16",
                "images": "luna16_deepseed/luna_test.csv",
                "excluded_findings": "luna16_deepseed/excluded.csv",
            },
        )
    ],
    "openimages_from_coco100/boxes.csv": [
        (
            "openimages_from_coco100/predictions.csv",
            {
                "protocol": "open-images",
                "image_labels": "openimages_from_coco100/image_labels.csv",
                "hierarchy": "openimages_from_coco100/hierarchy.json",
            },
        ),
    ],
}


@pytest.mark.parametrize(
    ("truth", "detections", "options"), [(t, *run) for t, runs in CLEAN.items() for run in runs]
)
def test_clean_public_data_draws_no_false_warning(public_data, monkeypatch, truth, detections, options):
    monkeypatch.chdir(public_data)
    rows = de.evaluate(truth, detections, **options).findings.collect()
    # These count rows that are plainly so.
    assert set(rows.remove(severity="info")["rule"]) <= {"inside_image", "detections_capped"}


def test_detections_of_a_class_and_of_its_parent_are_no_renumbering():
    parents = SOUND.detections.with_columns(category_id=CLASS + 10)
    names = SOUND.classes | {number + 10: f"parent {number}" for number in SOUND.classes}
    both = replace(SOUND, classes=names, detections=pl.concat([parents, SOUND.detections]))
    assert "label_offset" not in warned(both.read())


ODD_NUMBERS = [0.0, -1.0, 0.5, 1e-300, 1e99, 1e300, float("nan"), float("inf"), None]


@pytest.mark.parametrize("seed", range(20))
def test_no_odd_value_breaks_a_diagnosis(seed):
    rng = np.random.default_rng(seed)
    settings = Settings(
        images=rng.choice([1, 2, 12]), per_image=rng.choice([1, 5]), classes=rng.choice([1, 4])
    )
    broken = FAULTS[rng.choice(list(FAULTS))].apply(generate(rng, settings))
    truth, detections = broken.documents()
    share, odd = rng.choice([0.1, 0.6, 1]), rng.choice(ODD_NUMBERS, rng.choice([1, 9]))
    for row in [*truth["annotations"], *detections][:: rng.choice([1, -1])][: rng.choice([9, 999])]:
        if rng.random() < share:
            row["bbox"][rng.integers(4)] = rng.choice(odd)
        if rng.random() < share / 4:
            row[rng.choice(["score", "category_id", "image_id"])] = None
    for image in truth["images"]:
        if rng.random() < share / 2:
            image["width"] = rng.choice([0, None])
    result = de.validate(truth, detections)
    assert result.failures.height >= result.findings.height
