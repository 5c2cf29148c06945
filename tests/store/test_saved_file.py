"""What a saved file holds, as DuckDB and `load` see it."""

import datetime as dt
import hashlib
import json
import lzma
import os
import subprocess
from dataclasses import replace
from decimal import Decimal
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_deteval as de
from polars_deteval import store
from polars_deteval.store import layout
from polars_deteval.support.database.connection import connect
from polars_deteval.tables import Input
from polars_deteval.tasks.detection.task import DETECTION
from tests.oracles import close, coco_metrics, cocoeval, sorted_matches
from tests.store.bare import bare_run

EXAMPLES = Path(__file__).parents[2] / "examples"
AP_BY_WEATHER = """
    select weather, avg(ap) from (
      select weather, label, iou_threshold, average_precision(outcome, rank) as ap
      from matches join images using (image_id) group by all
    ) group by all
"""
MACRO_CALLS = [
    "select {0}box_iou([0, 0, 10, 10], [2, 0, 10, 10], inclusive := true)",
    "select round({0}average_precision(outcome, rank, 'raw'), 12) from {0}matches where iou_threshold = 0.9",
    "from {0}pr_curve('{0}matches') where label = 'bus'",
    "from {0}score_cutoff('{0}matches', 0.5) order by all",
    "from {0}match_boxes('{0}annotations', '{0}detections', 'voc12', object_slice := occluded) order by all",
    "select label, metric, round(value, 9) "
    "from {0}evaluate_boxes('{0}annotations', '{0}detections', (select protocol from {0}run))",
    "from {0}heatmap('{0}annotations', '{0}detections', '{0}images', 'coco', "
    "grid := [3, 2], outcome := 'fn')",
]


def test_loading_gives_an_equal_evaluation(example, original):
    loaded = de.load(original)
    assert loaded == example
    assert_frame_equal(loaded.images, example.images)


def test_the_view_holds_the_same_matches(example, original):
    found = store.query_file(original, "from matches")
    assert_frame_equal(sorted_matches(found.lazy()), sorted_matches(example.matches), check_exact=True)


def test_the_view_takes_points_and_a_detection_with_two_objects(monkeypatch):
    tables = {
        "annotations": {"annotation_id": [1, 2, 3], "image_id": "a", "label": "nodule", "ignore": False},
        "detections": {"detection_id": [7], "image_id": "a", "label": "nodule", "score": 0.5},
        "ranking": {"detection_id": [7], "rank": [1], "counted": True},
        "assignments": {"detection_id": 7, "annotation_id": [1, 2], "outcome": "tp"},
    }
    tables = {name: pl.LazyFrame(columns) for name, columns in tables.items()}
    null = pl.lit(None, pl.Float64)
    tables["assignments"] = tables["assignments"].with_columns(iou_threshold=null, iou=null)
    run = bare_run(tables, protocol=de.Protocol.named("luna16"))
    monkeypatch.setattr(type(run.task), "views_sql", DETECTION.views_sql)
    rows = store.query_run(
        run, run.cache, "select annotation_id, detection_id, iou_threshold, outcome from matches order by 1"
    )
    assert rows.rows() == [(1, 7, None, "tp"), (2, 7, None, "tp"), (3, None, None, "fn")]


def test_ap_by_weather_agrees_with_pycocotools(original):
    truth, detections = (
        json.loads((EXAMPLES / f"{name}.json").read_text()) for name in ("truth", "detections")
    )
    found = store.query_file(original, AP_BY_WEATHER).rows()
    assert len(found) > 1
    for weather, ap in found:
        chosen = [image["id"] for image in truth["images"] if image["weather"] == weather]
        assert ap == close(coco_metrics(cocoeval(truth, detections, imgIds=chosen))["AP"])


@pytest.fixture(scope="module")
def beside_decoys(original):
    """The file attached as `other`, in a database whose tables and macros have our names."""
    with connect() as connection:
        for table in ("run", "images", "annotations", "detections", "ranking", "assignments", "matches"):
            connection.execute(f"create table {table} as select 1 as decoy")
        connection.execute("create macro checked_annotations(t) as table select 1 as decoy")
        connection.execute(f"attach '{original}' as other (read_only)")
        yield connection


@pytest.fixture(scope="module")
def as_written(original):
    """The file's tables, under the macros as `sql/` has them."""
    with connect() as connection:
        connection.execute(f"attach '{original}' as other (read_only)")
        for table in ("run", "images", "annotations", "detections", "matches"):
            connection.execute(f"create view {table} as from other.{table}")
        de.install_macros(connection)
        yield connection


@pytest.mark.parametrize("call", MACRO_CALLS)
def test_macros_work_attached_beside_decoys(beside_decoys, as_written, call):
    expected = as_written.sql(call.format("")).fetchall()
    assert expected
    assert beside_decoys.sql(call.format("other.")).fetchall() == expected


@pytest.mark.skipif(
    "DETEVAL_OLD_PYTHON" not in os.environ, reason="DETEVAL_OLD_PYTHON names no Python with DuckDB 1.4"
)
def test_the_oldest_duckdb_gives_the_same_answers(original, as_written):
    script = """if True:
        import duckdb, json, sys
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        connection.execute(f"attach '{sys.argv[1]}' as other (read_only)")
        print(json.dumps([connection.sql(query).fetchall() for query in sys.argv[2:]]))
    """
    command = [
        os.environ["DETEVAL_OLD_PYTHON"],
        "-c",
        script,
        original,
        *(c.format("other.") for c in MACRO_CALLS),
    ]
    found = subprocess.run(command, capture_output=True, check=True, text=True).stdout
    assert found.strip() == json.dumps([as_written.sql(call.format("")).fetchall() for call in MACRO_CALLS])


def test_every_table_and_column_has_a_comment(original):
    comments = store.query_file(
        original,
        """select comment from (
            from duckdb_columns() union all by name from duckdb_tables() union all by name from duckdb_views()
        ) where database_name = current_database()""",
    )["comment"]
    assert len(comments) > 80
    assert comments.null_count() == 0


def test_any_column_comes_back_with_its_name_type_and_order(tmp_path):
    columns = {
        'it\'s "quoted"': pl.Series(["b", None, "a"], dtype=pl.Categorical),
        "select": pl.Series(["b", None, "a"], dtype=pl.Enum(["c", "b", "a"])),
        "天気": pl.Series([None] * 3),
        "^a.*$": pl.Series([[], [None], None]),
        "*": pl.Series([{"a": 1, "A": None, "": [{}]}, None, {"a": None, "A": None, "": None}]),
        "": pl.Series([{}, None, {}]),
        "Day": pl.Series([dt.date(2020, 2, 29), None, dt.date(1, 1, 1)]),
        "day": pl.Series([1, None, -1]).cast(pl.Datetime("ns", "Asia/Tokyo")),
        "zoned": pl.Series([1, None, -1]).cast(pl.Datetime("ms", "Asia/Tokyo")),
        "exposure": pl.Series([1, None, -1]).cast(pl.Duration("ns")),
        "clock": pl.Series([1001, None, 0]).cast(pl.Time),
        "price": pl.Series([Decimal("1.25"), None, Decimal(0)]),
        "pair": pl.Series([[1, 2], None, [3, None]], dtype=pl.Array(pl.Int8, 2)),
        "tags": pl.Series([["x"], None, []], dtype=pl.List(pl.Categorical)),
        "huge": pl.Series([2**126, None, -1], dtype=pl.Int128),
        "half": pl.Series([1.5, None, float("nan")], dtype=pl.Float16),
        "bytes": pl.Series([b"\0", None, b""]),
    }
    rows = pl.concat([pl.DataFrame(columns)] * (layout.batch_rows(20 * 10**6) // 3 + 1), rechunk=True)
    tables = {"images": rows, "findings": rows.clear()}  # two batches, and none
    path = tmp_path / "it's [a] run?.duckdb"
    store.save(bare_run({k: v.lazy() for k, v in tables.items()}, memory_limit=20 * 10**6), path)
    loaded = store.SavedFile(path).read()
    assert (loaded.task, loaded.protocol) == ("any", {"a": [1]})
    for name, table in tables.items():
        assert loaded.tables[name].collect_schema() == table.schema
        assert loaded.tables[name].collect().equals(table)


def test_hashes_are_of_the_files_as_they_were_read(tmp_path):
    def files(run):
        store.save(run, tmp_path / "run.duckdb")
        with duckdb.connect(tmp_path / "run.duckdb", read_only=True) as connection:
            return json.loads(connection.execute("select inputs from run").fetchone()[0])[0]["files"]

    (source := tmp_path / "truth.json").write_bytes(b"{}")
    read = Input("truth", "truth.json", ((source, 2, source.stat().st_mtime_ns),))
    run = bare_run({}, inputs=(read,))
    expected = [{"name": "truth.json", "bytes": 2, "sha256": hashlib.sha256(b"{}").hexdigest()}]
    assert files(run) == expected
    source.write_bytes(b"[1]")
    assert files(replace(run, inputs=store.SavedFile(tmp_path / "run.duckdb").read().inputs)) == expected
    assert files(run)[0]["sha256"] is None


def test_a_newer_format_is_refused(saved):
    with duckdb.connect(saved) as connection:
        connection.execute("update run set format_version = 4")
    with pytest.raises(de.DetevalError, match=r"format version 4.*upgrade"):
        de.load(saved)


@pytest.mark.parametrize("fixture", sorted(Path(__file__).parent.glob("version_*.xz")), ids=lambda f: f.name)
def test_every_version_still_opens(deteval, tmp_path, fixture):
    path = tmp_path / "old.duckdb"
    path.write_bytes(lzma.decompress(fixture.read_bytes()))
    loaded = de.load(path)
    loaded = loaded["only"] if isinstance(loaded, de.Runs) else loaded
    assert loaded.metrics["AP"] == close(0.2)
    assert loaded.images.select("weather", "tags").collect().rows() == [("rain", ["night"]), (None, [])]
    assert loaded.matches.collect().height == 36
    pairs = [(1, 1, 2 / 3), (2, 2, 2 / 3)]
    assert loaded.pairs.collect().rows() == pairs
    listed = deteval("sql", path, "select detection_id, annotation_id, iou from pairs", "--json").json["rows"]
    assert [tuple(row.values()) for row in listed] == pairs
    assert dict(loaded.sql(AP_BY_WEATHER).rows()) == close({"rain": 0.4, None: 0})
    assert dict(store.query_file(path, AP_BY_WEATHER).rows()) == close({"rain": 0.4, None: 0})


def test_a_wide_table_is_saved_under_the_smallest_limit(tmp_path):
    rows = pl.select(**{f"c{n}": pl.int_range(40_000) * 1.5 + n for n in range(100)})
    tables = {"wide": rows.lazy(), "narrow": rows[:, :1].lazy()}
    store.save(bare_run(tables, memory_limit=20 * 10**6), tmp_path / "run.duckdb")
    assert store.SavedFile(tmp_path / "run.duckdb").read().tables["wide"].collect().equals(rows)
