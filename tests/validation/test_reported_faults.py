"""Faults that users of other evaluators have reported, through the command, each with its right value."""

import pytest

from tests.validation.scenes import found, renumbered, saved, thing, truth_of, written_as

HERE, THERE = (100, 100, 50, 50), (300, 300, 50, 50)
BOTH = [found(HERE), found(THERE, 0.8)]
PETS = ("cat", "dog", "fox")
SHELF = [thing((10 + 50 * (i % 12), 10 + 45 * (i // 12), 40, 40)) for i in range(120)]
GRID = [
    thing((40 + 150 * (i % 4), 60 + 130 * (i // 4 % 3), 70, 80), i % 3 + 1, i // 12 + 1) for i in range(24)
]
GRID_TRUTH = truth_of(*GRID, images=2, classes=PETS)


def perfect(objects):
    return [{**row, "score": 0.99 - i / 200} for i, row in enumerate(objects)]


def scored(ap, *args, rule=None):
    return args, 0, ap, rule


def refused(rule):
    return (), 1, None, rule


CASES = {
    "annotation id 0": (
        truth_of(thing(HERE, id=0), thing(THERE, id=1)),
        BOTH,
        [scored(1, rule="annotation_id_zero")],
    ),
    "repeated annotation ids": (
        truth_of(thing(HERE, id=1), thing(THERE, id=1)),
        BOTH,
        [scored(1, rule="unique_id")],
    ),
    "no detections": (truth_of(thing()), [], [scored(0, rule="no_detections")]),
    "more objects than the cap": (
        truth_of(*SHELF),
        perfect(SHELF),
        [scored(84 / 101, rule="detections_capped"), scored(1, "--max-detections", 300)],
    ),
    "images named by file stem": (truth_of(thing()), [found(image_id="frame_1")], [scored(1)]),
    "no area or iscrowd": (truth_of(thing()), [found()], [scored(1)]),
    "classes from 0 against truth from 1": (
        GRID_TRUTH,
        renumbered(perfect(GRID), lambda i: i - 1),
        [refused("label_offset"), scored(1, "--label-offset", 1)],
    ),
    "corners where sizes belong": (
        GRID_TRUTH,
        written_as(perfect(GRID), "xyxy"),
        [refused("box_format"), scored(1, "--box-format", "xyxy")],
    ),
    "fractions against pixels": (
        GRID_TRUTH,
        written_as(perfect(GRID), "rel-xywh"),
        [refused("box_format"), scored(1, "--box-format", "rel-xywh")],
    ),
    "negative height": (
        truth_of(thing((100, 150, 50, -50), area=2500)),
        [found()],
        [refused("negative_size")],
    ),
    "every score the same": (
        truth_of(thing()),
        [found(THERE, 1), found(HERE, 1)],
        [scored(0.5, rule="constant_score")],
    ),
    "false positive on an empty image": (
        truth_of(thing(), images=2),
        [found(image_id=2), found(score=0.8)],
        [scored(0.5)],
    ),
    "a class never detected": (
        truth_of(thing(), thing(THERE, 2), classes=PETS[:2]),
        [found()],
        [scored(0.5)],
    ),
    "low score listed first": (truth_of(thing()), [found(score=0.5), found(score=0.99)], [scored(1)]),
    "a class with no truth": (
        truth_of(thing(), classes=PETS[:2]),
        [found(), found(THERE, 0.95, category_id=2)],
        [scored(1)],
    ),
    "null in a box": (truth_of(thing()), [found((None, 100, 50, 50))], [refused("finite_box")]),
    "detection on an unknown image": (
        truth_of(thing()),
        [found(), found(score=0.8, image_id=77)],
        [refused("known_image"), scored(1, "--allow", "known_image", rule="known_image")],
    ),
    "ignore flag": (
        truth_of(thing(), thing(THERE, ignore=1)),
        [found()],
        [scored(1, rule="ignore_flag"), scored(51 / 101, "--count-ignored")],
    ),
}


@pytest.mark.parametrize(("truth", "detections", "runs"), CASES.values(), ids=CASES)
def test_reported_fault(deteval, tmp_path, truth, detections, runs):
    paths = saved(tmp_path, truth=truth, detections=detections)
    for args, status, ap, rule in runs:
        run = deteval("evaluate", *paths, "--json", *args)
        assert run.status == status, run.err
        faults = {finding["rule"] for finding in run.json["findings"] if finding["severity"] != "info"}
        if status:
            assert rule in faults
            assert "metrics" not in run.json
        else:
            assert faults == ({rule} if rule else set())
            assert run.json["metrics"]["AP"] == pytest.approx(ap, abs=1e-12)


def test_every_engine_is_behind_the_expectations(deteval, tmp_path, engine):
    paths = saved(tmp_path, truth=truth_of(thing()), detections=[found((None, 100, 50, 50))])
    run = deteval("evaluate", *paths, "--engine", engine, "--out", tmp_path / "run.duckdb")
    assert (run.status, run.out) == (1, "")
    assert "finite_box" in run.err
    assert not (tmp_path / "run.duckdb").exists()
