"""What a memory limit chooses, refuses and leaves behind."""

import os
import signal
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import polars_deteval as de
from polars_deteval.engines.shards.budget import parse_limit
from tests.engines.shards.sharding import sharded, shards_of

EXAMPLES = Path(__file__).parents[3] / "examples"
SIDES = EXAMPLES / "truth.json", EXAMPLES / "detections.json"


@pytest.mark.parametrize(
    ("text", "size"), [("4GB", 4e9), (" 1.5 gib", 1.5 * 2**30), ("500M", 5e8), (10**9, 1e9)]
)
def test_sizes(text, size):
    assert parse_limit(text) == size


@pytest.mark.parametrize("text", ["4", "lots", "-1GB", "1MB", "4,5GB"])
def test_a_size_that_is_none_or_too_small(deteval, text):
    run = deteval("evaluate", *SIDES, f"--memory-limit={text}")
    assert run.status == 2
    assert "memory_limit" in run.err


def test_a_run_that_fits_keeps_every_analysis():
    run = de.evaluate(*SIDES, memory_limit="4GB")
    assert run == de.evaluate(*SIDES)
    assert run.errors().height


def test_the_limit_alone_chooses_shards(tmp_path):
    boxes = pl.select(
        image_id=pl.int_range(150_000) // 50,
        label=pl.lit("a"),
        x=pl.int_range(150_000) % 50 * 20,
        y=0,
        w=9,
        h=9,
    )
    boxes.with_columns(score=pl.col("x") / 1000).write_parquet(tmp_path / "d.parquet")
    run = de.evaluate(boxes.filter(pl.col("x") == 980), tmp_path / "d.parquet", memory_limit="250MB")
    assert len(run._run.task.shards.datasets["detections"].spans) > 2
    assert run.metrics["AP"] == 1


@pytest.mark.parametrize("side", [0, 1])
def test_a_file_that_must_be_read_whole_and_cannot_be_is_refused_unread(deteval, tmp_path, side):
    with (huge := tmp_path / "huge.json").open("wb") as file:
        file.truncate(10**9)
    run = deteval("evaluate", *(huge if n == side else SIDES[n] for n in (0, 1)), "--memory-limit", "1GB")
    assert run.status == 2
    assert "huge.json: needs about 4 GB" in run.err


def test_a_truncated_parquet_file(deteval, tmp_path):
    (tmp_path / "d.parquet").write_bytes(b"PAR1 and no more")
    run = deteval("evaluate", SIDES[0], tmp_path / "d.parquet", "--memory-limit", "1GB")
    assert (run.status, run.err.count("\n")) == (2, 1)
    assert "d.parquet: is no readable table" in run.err


def test_analyses_that_need_memory_are_refused(deteval, tmp_path):
    run = sharded(*SIDES, 2000)
    analyses = [
        run.errors,
        run.froc,
        run.heatmap,
        run.confusion,
        run.worst_slices,
        lambda: run.summary("occluded"),
    ]
    analyses += [
        lambda: run.summary(ci=0.95),
        lambda: run.summary(min_score=0.5),
        lambda: de.compare(run, run),
    ]
    for analysis in [*analyses, lambda: run.report(tmp_path / "report.html")]:
        with pytest.raises(de.DetevalError, match="needs all the detections in memory"):
            analysis()
    with shards_of(2000):
        for flags in (["--ci", "0.95"], ["--engine", "duckdb"]):
            assert deteval("evaluate", *SIDES, "--memory-limit", "1GB", *flags).status == 2
        flags = ["--by", "weather", "--require", "AP > 0", "--json"]
        assert deteval("evaluate", *SIDES, "--memory-limit", "1GB", *flags).json["metrics"] == run.metrics


def test_validate_gives_the_same_verdict_in_shards(deteval, tmp_path):
    rows = de.read(*SIDES).detections
    rows.with_columns(w=pl.when(pl.col("score") > 0.2).then("w")).write_parquet(tmp_path / "d.parquet")
    command = "validate", SIDES[0], tmp_path / "d.parquet", "--json"
    with shards_of(500):
        whole, parts = deteval(*command), deteval(*command, "--memory-limit", "1GB")
        assert deteval(*command, "--memory-limit", "1GB", "--gx").status == 2
    assert (parts.status, parts.json) == (1, whole.json)


def test_matches_are_not_written_over_an_input(deteval, tmp_path):
    de.read(*SIDES).detections.write_parquet(path := tmp_path / "d.parquet")
    before = path.read_bytes()
    assert deteval("evaluate", SIDES[0], path, "--save-matches", path).status == 2
    assert path.read_bytes() == before


def test_a_table_outlives_its_run_and_takes_filters():
    matches, whole = sharded(*SIDES, 2000).matches, de.evaluate(*SIDES).matches
    counts = [
        m.filter(outcome="fn", iou_threshold=0.5).select(pl.len()).collect().item() for m in (matches, whole)
    ]
    assert counts[0] == counts[1] > 0
    assert matches.head(3).select("outcome").collect().shape == (3, 1)


_STALLING = """
import sys, time
import polars as pl
from polars_deteval.cli import main
from tests.engines.shards.sharding import shards_of

owner, name = {"run": (pl, "read_ipc_stream"), "save": (pl.LazyFrame, "collect_batches")}[sys.argv[1]]
real = getattr(owner, name)

def slow(*args, **options):
    import os, tempfile
    if sys.argv[1] == "run" or os.listdir(tempfile.gettempdir()):
        print("working", flush=True)
        time.sleep(1)
    return real(*args, **options)

setattr(owner, name, slow)
with shards_of(500):
    sys.exit(main(sys.argv[2:]))
"""


@pytest.mark.parametrize("stage", ["run", "save"])
def test_ctrl_c_leaves_nothing_behind(tmp_path, stage):
    command = [
        sys.executable,
        "-c",
        _STALLING,
        stage,
        "evaluate",
        *SIDES,
        "--memory-limit",
        "1GB",
        "--out",
        tmp_path / "run.duckdb",
    ]
    environment = os.environ | {"TMPDIR": str(tmp_path), "PYTHONPATH": str(EXAMPLES.parent)}
    with subprocess.Popen(
        command,
        env=environment,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.default_int_handler),
    ) as process:
        assert process.stdout.readline() == "working\n"
        process.send_signal(signal.SIGINT)
        _, err = process.communicate()
    assert (process.returncode, err.strip()) == (130, "deteval: interrupted")
    assert list(tmp_path.iterdir()) == []
