import csv
import json

import polars as pl
import pytest

from tests.validation.scenes import found, saved, thing, truth_of

OUTSIDE = (600, 9, 90, 9)


def test_truth_alone_passes(deteval, tmp_path):
    run = deteval("validate", *saved(tmp_path, truth=truth_of(thing())))
    assert (run.status, run.err) == (0, "")
    assert run.out.startswith("Passed")
    assert "detections" not in run.out


def test_a_finding_shows_its_count_remedy_ids_and_file(deteval, tmp_path):
    paths = saved(tmp_path, truth=truth_of(thing()), model=[found(image_id=77)])
    run = deteval("validate", *paths)
    assert run.status == 1
    for part in (
        "critical known_image (1 in detections)",
        "--allow known_image",
        "image_id 77",
        "model.json",
    ):
        assert part in run.err
    document = deteval("validate", *paths, "--json").json
    assert document["passed"] is False
    assert [finding["rule"] for finding in document["findings"]] == ["known_image"]
    assert deteval("validate", *paths, "--allow", "known_image").status == 0


def test_strict_fails_on_a_warning_but_not_on_information(deteval, tmp_path):
    warned = saved(tmp_path, warned=truth_of(thing(OUTSIDE)))
    assert [deteval("validate", *warned, *flags).status for flags in ([], ["--strict"])] == [0, 1]
    joined = saved(tmp_path, truth=truth_of(thing()), detections=[found(image_id="frame_1")])
    run = deteval("validate", *joined, "--strict")
    assert run.status == 0
    assert "info image_join" in run.err


@pytest.mark.parametrize(
    ("suffix", "load"),
    [("csv", pl.read_csv), ("parquet", pl.read_parquet), ("json", pl.read_json), ("jsonl", pl.read_ndjson)],
)
def test_failures_holds_every_failing_row(deteval, tmp_path, suffix, load):
    truth = truth_of(*(thing((600, i, 90, 9), note=[i], rule="mine") for i in range(30)))
    paths = saved(tmp_path, truth=truth, detections=[found(image_id=77, note="text")])
    assert deteval("validate", *paths, "--failures", tmp_path / f"rows.{suffix}").status == 1
    rows = load(tmp_path / f"rows.{suffix}")
    assert rows["rule"].to_list() == ["known_image"] + ["inside_image"] * 30
    assert rows["annotation_id"].to_list() == [None, *range(1, 31)]
    assert rows["note"].head(2).to_list() == ["text", "[0]"]


def test_failures_as_csv_holds_no_formula(deteval, tmp_path):
    truth = truth_of(thing((-9, 9, 90, 9), **{"=head": "@cell"}), classes=["=1+1"])
    deteval("validate", *saved(tmp_path, truth=truth), "--failures", tmp_path / "rows.csv")
    (row,) = csv.DictReader((tmp_path / "rows.csv").read_text().splitlines())
    assert (row["label"], row["'=head"], row["x"]) == ("'=1+1", "'@cell", "-9.0")


def test_failures_never_replaces_an_input(deteval, tmp_path):
    (path,) = saved(tmp_path, truth=truth_of(thing(OUTSIDE)))
    assert deteval("validate", path, "--failures", path).status == 2
    assert "annotations" in json.loads(path.read_text())
    assert deteval("validate", path, "--failures", tmp_path / "rows.xlsx").status == 2


def suite(table, kind, meta=None, **kwargs):
    return {"meta": {"table": table}, "expectations": [{"type": kind, "kwargs": kwargs, "meta": meta}]}


def test_a_team_suite_stops_an_evaluation_and_can_be_allowed(deteval, tmp_path):
    meta = {"rule": "wide_enough", "message": "too narrow: $w costs $5", "leave_out": "rows"}
    *paths, team = saved(
        tmp_path,
        truth=truth_of(thing(), thing((9, 9, 2, 9))),
        detections=[found()],
        team=suite("annotations", "expect_column_values_to_be_between", meta, column="w", min_value=4),
    )
    run = deteval("evaluate", *paths, "--suite", team)
    assert run.status == 1
    assert "wide_enough (1 in annotations): too narrow: 2.0 costs $5" in run.err
    run = deteval("evaluate", *paths, "--suite", team, "--allow", "wide_enough", "--json")
    assert run.json["metrics"]["AP"] == pytest.approx(1)


def test_a_team_suite_fails_where_its_column_is_absent(deteval, tmp_path):
    team = suite("images", "expect_column_values_to_not_be_null", column="wether")
    truth, team = saved(tmp_path, truth=truth_of(thing()), team=team)
    run = deteval("validate", truth, "--suite", team)
    assert run.status == 1
    assert "no column 'wether'; images has: image_id" in run.err


@pytest.mark.parametrize("name", ["*", "^w.*$"])
def test_a_column_name_in_a_suite_is_no_pattern(deteval, tmp_path, name):
    team = suite("annotations", "expect_column_values_to_be_between", column=name, max_value=1)
    truth, team = saved(tmp_path, truth=truth_of(thing(**{name: 1}), thing(OUTSIDE, **{name: 2})), team=team)
    run = deteval("validate", truth, "--suite", team, "--json", "--failures", tmp_path / "rows.csv")
    assert run.json["findings"][0]["count"] == 1


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("{", "can't be read"),
        ("[]", "not a Great Expectations suite"),
        ('{"expectations": []}', "names no table"),
        ('{"meta": {"table": "boxes"}, "expectations": []}', "no table 'boxes'"),
        ('{"meta": {"table": "images"}, "expectations": [{"type": "a"}]}', '"kwargs"'),
        (json.dumps(suite("images", "a", column="width", min_value={"$PARAMETER": "n"})), "no parameter 'n'"),
    ],
)
def test_a_broken_suite_gets_one_line(deteval, tmp_path, text, cause):
    (tmp_path / "team.json").write_text(text)
    run = deteval("validate", *saved(tmp_path, truth=truth_of(thing())), "--suite", tmp_path / "team.json")
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert cause in run.err
