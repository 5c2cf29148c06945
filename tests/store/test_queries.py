"""`ev.sql`, `deteval sql` and `deteval macros`."""

import csv
import io
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import polars_deteval as de

LABELS = ["it's", 'a "b", c', "select", "自転車", "[bold]x", "'); drop table run; --"]


def test_a_query_cannot_change_the_evaluation(example):
    count = "select count(*) from detections"
    assert example.sql(f"delete from detections; {count}").item() == 0
    assert example.sql(count).item() == example.detections.collect().height


def test_a_query_can_attach_a_saved_run_again_and_again(example, original):
    query = f"attach '{original}' as b (read_only); select AP from b.summary where label is null"
    assert [example.sql(query).item() for _ in range(2)] == [example.metrics["AP"]] * 2


def test_results_of_any_type_reach_polars(example):
    rows = example.sql("select 1 as a, sum(2) as a, interval 1 day as span")
    assert rows.to_dicts() == [{"a": 1, "a_": 2, "span": "1 day"}]
    assert rows.schema["a_"] == pl.Int64


def test_labels_and_column_names_stay_data(deteval, tmp_path):
    truth = pl.DataFrame({"image_id": 1, "label": LABELS, "x": 0, "y": 0, "w": 9, "h": 9, 'from "x"': 1})
    de.evaluate(truth, truth.with_columns(score=0.5), engine="duckdb").save(path := tmp_path / "run.duckdb")
    query = 'select label, "from ""x""" from annotations'
    assert deteval("sql", path, query, "--json").json == {
        "rows": [{"label": x, 'from "x"': 1} for x in LABELS]
    }
    printed = list(csv.reader(io.StringIO(deteval("sql", path, query, "--csv").out)))
    assert printed == [["label", 'from "x"'], *([label, "1"] for label in LABELS)]
    table = deteval("sql", path, query).out
    assert all(label in table for label in LABELS)


def test_json_has_numbers_and_csv_runs_no_formula(deteval, original):
    query = (
        """select 0.5 as half, '=1+1' as "@x", '-1' as text, -2 as number, ['a'] as list, null as nothing"""
    )
    row = {"half": 0.5, "@x": "=1+1", "text": "-1", "number": -2, "list": ["a"], "nothing": None}
    assert deteval("sql", original, query, "--json").json == {"rows": [row]}
    expected = 'half,\'@x,text,number,list,nothing\n0.5,\'=1+1,-1,-2,"[""a""]",\n'
    assert deteval("sql", original, query, "--csv").out == expected


def test_a_long_table_says_that_it_was_cut(deteval, original):
    finished = deteval("sql", original, "from range(1001)")
    assert "1,000 of 1,001" in finished.err
    assert finished.out.split()[-1] == "999"


@pytest.mark.parametrize(
    ("file", "query", "message"),
    [
        ("run.duckdb", "delete from detections", "read-only"),
        ("run.duckdb", "select wether from images", "weather"),
        ("run.duckdb", "select average_precision(outcome, rank) from matches", "mixes IoU thresholds"),
        ("none.duckdb", "select 1", "no such file"),
        ("cut.duckdb", "from detections", "cut.duckdb"),
    ],
)
def test_a_mistake_is_one_line(deteval, saved, file, query, message):
    saved.with_name("cut.duckdb").write_bytes(saved.read_bytes()[:20_000])
    finished = deteval("sql", saved.with_name(file), query)
    assert (finished.status, finished.out, finished.err.count("\n")) == (2, "", 1)
    assert message in finished.err


def test_the_printed_macros_load_twice_in_the_duckdb_cli(deteval, tmp_path):
    script = deteval("macros").out * 2
    script += "create table t as select 1 as image_id, 'a' as label, 0 x, 0 y, 5 w, 5 h, 1 score;"
    script += "select value from evaluate_boxes('t', 't', 'voc07') limit 1;"
    command = [Path(sys.executable).with_name("duckdb"), "-bail", "-csv", tmp_path / "my.db"]
    assert (
        subprocess.run(command, input=script, capture_output=True, text=True, check=True).stdout
        == "value\n1.0\n"
    )
