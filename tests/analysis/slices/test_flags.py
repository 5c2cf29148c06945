"""Slices, intervals and requirements on the command line."""

import subprocess
import sys

import polars as pl
import pytest

import polars_deteval as de


@pytest.fixture
def run(deteval, examples):
    return lambda *flags: deteval("evaluate", examples / "truth.json", examples / "detections.json", *flags)


def test_json_has_the_librarys_tables(run, examples):
    ev = de.evaluate(examples / "truth.json", examples / "detections.json")
    asked = {"ci": 0.9, "cluster": "sequence", "resamples": 60, "seed": 4, "min_score": 0.4}
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in asked.items()]
    finished = run("--by", "weather", "--by", "size", "--common-classes", "--worst-slices", "--json", *flags)
    document = finished.json
    assert document["metrics"] == ev.summary(**asked)[:, 3:-1].row(0, named=True)
    assert document["thin"] is False
    for by in ("weather", "size"):
        assert document["by"][by] == ev.summary(by, common_classes=True, **asked).to_dicts()
    assert document["worst_slices"] == ev.worst_slices(ci=0.9, cluster="sequence").to_dicts()


def test_tables_show_bounds_and_notes_go_to_stderr(run):
    finished = run("--by", "size", "--by", "label", "--ci", 0.95, "--resamples", 50, "--worst-slices")
    lines = [line.split() for line in finished.out.splitlines()]
    car = next(number for number, line in enumerate(lines) if line[:1] == ["car"])
    assert (lines[car + 1][0], lines[car + 2][0]) == ("low", "high")
    assert float(lines[car + 1][1]) < float(lines[car][4]) < float(lines[car + 2][1])
    assert ["tram", "0", "0", "0", "thin", *"-" * 12] in lines
    assert ["occluded", "true", "recall"] in [line[:3] for line in lines]
    assert finished.err.count("note by size: the slices hold different classes") == 1


def test_a_requirement_holds_overall_and_in_every_row(run, tmp_path):
    assert run("--require", "AP50 >= 0.6", "--require", "ap between 0.3 and 0.5").status == 0
    failed = run("--require", "AP50 >= 0.6", "--by", "weather", "--out", tmp_path / "run.duckdb", "--json")
    [requirement] = failed.json["requirements"]
    fog = failed.json["by"]["weather"][1]
    assert requirement["failures"] == [
        {"by": "weather", "slice": {"weather": "fog"}, "values": {"AP50": fog["AP50"]}}
    ]
    assert failed.status == 1
    assert f"weather=fog: AP50={fog['AP50']}" in failed.err
    assert (tmp_path / "run.duckdb").exists()
    assert "overall: AP=0.40" in run("--require", "AP > 0.9").err


def test_a_null_does_not_pass(run):
    failed = run("--by", "label", "--require", "AP >= 0")
    assert (failed.status, failed.err.splitlines()[-1]) == (1, "  label=tram: AP=null")
    assert run("--by", "label", "--require", "not (AP < 0)").status == 1
    assert run("--by", "label", "--require", "AP >= 0 or annotations = 0").status == 0


def test_a_requirement_can_name_a_slice_a_bound_and_a_cut_off(run):
    by = ("--by", "weather", "--by", "occluded")
    assert run(*by, "--require", "AP50 >= 0.6 or weather = 'fog' or occluded").status == 0
    flags = ("--ci", 0.95, "--resamples", 50, "--min-score", 0.4)
    assert run(*flags, "--require", "precision_low > 0.8 and precision > recall and not thin").status == 0


@pytest.mark.parametrize(
    ("condition", "message"),
    [
        ("AP50 >= ", "can't read"),
        ("", "can't read"),
        ("AP50 >= 0,6", "can't read"),
        ("AP > 0; select 1", "can't read"),
        ("mAP > 0.5", "no column 'mAP'; the summary has: images, annotations"),
        ("AP_low > 0.5", "--ci and --min-score add more"),
        ("AP50", "not true or false"),
        ("min(AP) > 0", "not true or false"),
        ("AP > 'high'", "can't be checked"),
    ],
)
def test_a_bad_condition_is_wrong_usage(run, condition, message):
    finished = run("--by", "weather", "--require", condition)
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert message in finished.err


def test_odd_metadata_names_and_values_stay_text(run, tmp_path):
    sidecar = pl.DataFrame(
        {"image_id": range(1, 161), 'time "of" day': ["[red]x'; --", "\x1b[2J"] * 80, "AP": 1}
    )
    sidecar.write_parquet(tmp_path / "more.parquet")
    finished = run(
        *("--metadata", tmp_path / "more.parquet", "--by", 'time "of" day', "--by", "AP"),
        *("--ci", 0.95, "--resamples", 50, "--require", '"time ""of"" day" is null and AP < 0.9'),
    )
    assert finished.status == 1
    assert "[red]x'; --" in finished.out
    assert finished.err.count('time "of" day=') == 2
    assert "\x1b" not in finished.out + finished.err


def test_bad_resampling_flags_are_refused_before_reading(deteval):
    for flags in (("--ci", 95), ("--cluster", "patient"), ("--ci", 0.95, "--seed", -1)):
        finished = deteval("evaluate", "absent.json", "absent.json", *flags)
        assert finished.status == 2
        assert "absent" not in finished.err


def test_segment_shares_the_flags(deteval, examples):
    folder = examples / "segmentation"
    command = ("segment", folder / "truth", folder / "predictions", "--metadata", folder / "metadata.csv")
    finished = deteval(*command, "--by", "weather", "--ci", 0.95, "--require", "mIoU > 0.999", "--json")
    assert finished.status == 1
    assert [row["thin"] for row in finished.json["by"]["weather"]] == [True, True]
    assert len(finished.json["requirements"][0]["failures"]) == 3
    assert "No such option" in deteval(*command, "--min-score", 0.5).err


def test_plain_slices_import_nothing_heavy(examples):
    code = (
        "import sys; from polars_deteval.cli import main; assert main(sys.argv[1:]) == 0;"
        "assert not {'numpy', 'duckdb', 'pyarrow'} & set(sys.modules)"
    )
    files = examples / "truth.json", examples / "detections.json"
    subprocess.run([sys.executable, "-c", code, "evaluate", *files, "--by", "weather,occluded"], check=True)


def test_slices_are_named_as_in_json(deteval, tmp_path):
    boxes = pl.DataFrame({"image_id": [1, 2], "label": "car", "x": 0, "y": 0, "w": 9, "h": 9})
    files = [tmp_path / f"{name}.parquet" for name in ("truth", "found", "metadata")]
    boxes.write_parquet(files[0])
    boxes.with_columns(score=0.5).write_parquet(files[1])
    boxes.select("image_id", night=pl.col("image_id") == 1, dose=pl.Series([0.0001, 0.0002])).write_parquet(
        files[2]
    )
    flags = "--metadata", files[2], "--by", "night,dose:each"
    for more in ((), ("--ci", "0.9")):
        lines = deteval("evaluate", *files[:2], *flags, *more).out.splitlines()
        assert [line.split()[:2] for line in lines[-2:]] == [["false", "0.0002"], ["true", "0.0001"]]


def test_pictures_without_a_report_are_refused(run, tmp_path):
    finished = run("--image-dir", tmp_path)
    assert finished.status == 2
    assert "give --report" in finished.err
