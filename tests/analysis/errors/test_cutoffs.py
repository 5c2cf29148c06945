"""A confidence cut-off for each class."""

import json

import polars as pl
import pytest

import polars_deteval as de
from tests.oracles import close

RATES = ["label", "precision", "recall", "F1", "fp_per_image"]


@pytest.fixture(scope="module")
def run(examples):
    return de.evaluate(examples / "truth.json", examples / "detections.json")


def test_cutting_by_class_equals_a_run_without_those_detections(run):
    points = run.operating_point(by="label")
    kept = (
        run.detections.collect()
        .join(points, on="label", maintain_order="left")
        .filter(pl.col("score") >= pl.col("min_score"))
    )
    alone = de.evaluate(
        run.annotations, kept.select(run.detections.collect_schema().names()), images=run.images
    )
    for min_score in (points, dict(points["label", "min_score"].rows())):
        for analysis in ("errors", "confusion", "calibration", "heatmap"):
            assert getattr(run, analysis)(min_score=min_score).equals(getattr(alone, analysis)()), analysis
    assert run.error_summary(min_score=points)["AP_gain"].to_list() == close(
        alone.error_summary()["AP_gain"].to_list()
    )
    assert (
        run.summary("label", min_score=points)
        .filter(points["reached"])[RATES]
        .equals(points.filter("reached")[RATES])
    )


def test_a_class_that_is_left_out_or_null_is_reported(run, caplog):
    rows = run.summary("label", min_score={"car": None})
    assert rows.filter(label="car")["recall"].item() == 0
    assert rows.remove(label="car").equals(run.summary("label", min_score=0).remove(label="car"))
    assert (caplog.text.count("all kept"), caplog.text.count("null for 'car'")) == (1, 1)


@pytest.mark.parametrize(
    ("min_score", "message"),
    [
        ({"cra": 0.5}, "names 'cra', which the run has no class for"),
        ({"car": "high"}, "the min_score of 'car' is 'high'"),
        (pl.DataFrame({"label": "car", "min_score": [0.1, 0.2]}), "two cut-offs for 'car'"),
        (pl.DataFrame({"label": ["car"], "score": [0.1]}), "it needs label and min_score"),
    ],
)
def test_bad_cut_offs_are_refused(run, min_score, message):
    with pytest.raises(de.InputError, match=message):
        run.confusion(min_score=min_score)


def test_the_command_finds_saves_and_applies_them(run, examples, deteval, tmp_path):
    command, file = (
        ("evaluate", examples / "truth.json", examples / "detections.json"),
        tmp_path / "cuts.json",
    )
    points = run.operating_point(by="label", min_precision=0.9)
    found = deteval(*command, "--operating-point", "min_precision=0.9", "--save-cutoffs", file, "--json")
    assert found.json["operating_points"] == points.to_dicts()
    assert json.loads(file.read_text()) == dict(points["label", "min_score"].rows())
    points.write_csv(tmp_path / "cuts.csv")
    points.rename(str.upper).write_csv(
        tmp_path / "sheet.csv", separator=";", decimal_comma=True, include_bom=True
    )
    (tmp_path / "cuts.txt").write_bytes(file.read_bytes())
    (tmp_path / "typo.csv").write_text("label,min_score\ncar,0.5\nbus,o.3\n")
    assert "'o.3'" in deteval(*command, "--min-score", tmp_path / "typo.csv").err
    for saved in (file, tmp_path / "cuts.csv", tmp_path / "sheet.csv", tmp_path / "cuts.txt"):
        applied = deteval(*command, "--min-score", saved, "--json").json["metrics"]
        assert applied["F1"] == run.summary(min_score=points)["F1"].item()
    typed = deteval(*command, "--min-score", "car=0.5", "--json").json["metrics"]
    assert typed["F1"] == run.summary(min_score={"car": 0.5})["F1"].item()
    file.write_text("[0.5")
    for flags in (("--min-score", file), ("--min-score", "0,5"), ("--operating-point", "recall")):
        assert deteval(*command, *flags).status == 2
