"""DOTA, against its development kit on the same files."""

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polars_deteval as de
from tests.oracles import EVIDENCE_RULES, close

CLASSES = ("ship", "small-vehicle")


def write_scene(folder, seed):
    """Crowded quadrilaterals that are no rectangles. The kit gives tied scores no order, so none tie."""
    rng, results = np.random.default_rng(seed), {label: [] for label in CLASSES}
    (folder / "labels").mkdir(), (folder / "results").mkdir()
    for image in ("P1", "P2", "P3"):
        lines = ["imagesource:GoogleEarth", "gsd:0.1"]
        for number in range(6):
            angles = rng.uniform(0, 3) + np.array([0.0, 1, np.pi, np.pi + 1])
            corners = rng.uniform(60, 90, 2) + np.c_[np.cos(angles), np.sin(angles)] * rng.uniform(
                30, 40, (4, 1)
            )
            label, difficult = CLASSES[number % 2], rng.choice([0, 0, 0, 1, 2]) if number > 1 else 0
            lines.append(f"{' '.join(map(str, corners.ravel().round(1)))} {label} {difficult}")
            for _ in range(rng.integers(1, 3)):
                guess = (corners + rng.normal(0, 6, 2) + rng.normal(0, 1, (4, 2))).ravel().round(1)
                results[label].append(f"{image} {rng.random()} {' '.join(map(str, guess))}")
        (folder / "labels" / f"{image}.txt").write_text("\n".join(lines))
    for label, lines in results.items():
        (folder / "results" / f"Task1_{label}.txt").write_text("\n".join(lines))
    (folder / "images.txt").write_text("P1\nP2\nP3")


@settings(max_examples=5)
@given(seed=st.integers(0, 1000))
def test_against_the_development_kit(tmp_path_factory, seed):
    kit, folder = pytest.importorskip("dotadevkit.evaluate.task1"), tmp_path_factory.mktemp("dota")
    write_scene(folder, seed)
    paths = [str(folder / name) for name in ("results/Task1_{}.txt", "labels/{}.txt", "images.txt")]
    expected = {label: kit.voc_eval(*paths, label, ovthresh=0.5, use_07_metric=True)[2] for label in CLASSES}
    ev = de.evaluate(folder / "labels", folder / "results", protocol="dota", allow=EVIDENCE_RULES)
    assert dict(ev.summary(by="label").select("label", "AP").rows()) == close(expected)


@pytest.mark.parametrize(("threshold", "expected"), [(0.5, 0), (0.499, 1)])
def test_an_overlap_must_exceed_the_threshold(engine, threshold, expected):
    square = pl.DataFrame({"image_id": [1], "label": "ship", "corners": [[0, 0, 20, 0, 20, 20, 0, 20]]})
    diamond = square.with_columns(corners=[10, 0, 20, 10, 10, 20, 0, 10], score=0.9)
    ev = de.evaluate(square, diamond, protocol="dota", iou_thresholds=threshold, engine=engine)
    assert ev.metrics["AP"] == close(expected)
