"""The process prints on any console, and exits with 1 only for a failed check."""

import json
import os
import subprocess
import sys

import polars as pl
import pytest

import polars_deteval as de

LABEL = "猫 → é"


def started(*arguments, **options):
    command = [sys.executable, *map(str, arguments)]
    options = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE} | options
    return subprocess.run(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"}, check=False, **options)


@pytest.fixture(scope="module")
def boxes(tmp_path_factory):
    path = tmp_path_factory.mktemp("console") / "boxes.csv"
    pl.DataFrame({"image_id": [1], "label": LABEL, "x": 0, "y": 0, "w": 9, "h": 9, "score": 1}).write_csv(
        path
    )
    de.evaluate(path, path).save(path.with_suffix(".duckdb"))
    return path


@pytest.mark.parametrize(
    ("flags", "expected"), [([], rb"\u732b \u2192 " + b"\xe9"), (["--markdown"], LABEL.encode())]
)
def test_tables_print_on_a_narrow_console(boxes, flags, expected):
    finished = started("-m", "polars_deteval", "evaluate", boxes, boxes, "--by", "label", *flags)
    assert finished.returncode == 0
    assert expected in finished.stdout


def test_csv_and_json_lose_nothing(boxes):
    query = ["-m", "polars_deteval", "sql", boxes.with_suffix(".duckdb"), "select label from annotations"]
    assert started(*query, "--csv").stdout.decode() == f"label\n{LABEL}\n"
    assert json.loads(started(*query, "--json").stdout) == {"rows": [{"label": LABEL}]}


def test_a_crash_is_no_failed_check():
    script = "from polars_deteval import cli, __main__; cli.main = lambda: 1 / 0; __main__.run()"
    finished = started("-c", script)
    assert finished.returncode == 2
    assert b"ZeroDivisionError" in finished.stderr


def test_a_closed_pipe_is_no_failed_check(boxes):
    reader, writer = os.pipe()
    os.close(reader)
    with os.fdopen(writer, "wb") as pipe:
        finished = started("-m", "polars_deteval", "evaluate", boxes, boxes, stdout=pipe)
    assert finished.returncode == 2
    assert b"Traceback" not in finished.stderr


@pytest.fixture(scope="module")
def large(tmp_path_factory):
    """A truth, and detections so many that the process starts on them before it reads its flags."""
    folder = tmp_path_factory.mktemp("large")
    objects = [{"image_id": n, "category_id": 1, "bbox": [n % 90, n % 70, 40.5, 30]} for n in range(30_000)]
    found = [
        one | {"score": n % 997 / 1000, "bbox": [n % 90, n % 70, 40.5 - n % 9, 30]}
        for n, one in enumerate(objects)
    ]
    (folder / "gt.json").write_text(json.dumps(objects))
    (folder / "dt.json").write_text(json.dumps(found, indent=8))
    assert (folder / "dt.json").stat().st_size > 4 << 20
    return folder / "gt.json", folder / "dt.json"


def test_large_detections_score_as_in_python(large):
    finished = started("-m", "polars_deteval", "evaluate", *large, "--json")
    parsed = (json.loads(path.read_text()) for path in large)
    assert json.loads(finished.stdout)["metrics"] == de.evaluate(*parsed).metrics


def test_wrong_usage_beside_large_detections_is_one_line(large):
    finished = started("-m", "polars_deteval", "evaluate", *large, "--no-such-flag")
    assert (finished.returncode, finished.stderr.count(b"\n")) == (2, 1)
