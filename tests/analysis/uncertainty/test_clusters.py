"""Intervals, worst slices and verdicts cluster by a column that names a subject, unasked."""

import numpy as np
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_deteval as de

IMAGES = 60
FEW = {"ci": 0.9, "resamples": 50, "metrics": ["AP"]}


def run(luck=0, **columns):
    """One object an image. The six images of a `group` are all found, or all missed."""
    images = pl.select(image_id=pl.int_range(IMAGES)).with_columns(**columns)
    truth = images.select("image_id", label=pl.lit("cat"), x=0, y=0, w=10, h=10)
    is_found = np.repeat(np.random.default_rng(luck).random(IMAGES // 6) < 0.6, 6)
    found = truth.filter(is_found).with_columns(score=1 - pl.col("image_id") / 100)
    return de.evaluate(truth, found, images=images)


GROUP = pl.col("image_id") // 6


@pytest.mark.parametrize(
    "name", ["video", "sequence_id", "clip", "PatientID", "Subject", "study id", "video_id"]
)
def test_a_subject_is_the_cluster_and_is_named(name, caplog):
    ev = run(**{name: GROUP})
    found = ev.summary_with_notes(**FEW)
    assert found.cluster == name
    assert any(repr(name) in note for note in found.notes)
    assert_frame_equal(found.table, run(batch=GROUP).summary(cluster="batch", **FEW))
    assert_frame_equal(ev.summary(**FEW), found.table)
    assert "clustered by it" in caplog.text


def test_opting_out_draws_images_alone():
    alone, clustered = (run(video=GROUP).summary(cluster=cluster, **FEW) for cluster in (False, None))
    assert_frame_equal(alone, run().summary(**FEW))
    assert alone["AP_low"].item() > clustered["AP_low"].item()


@pytest.mark.parametrize(
    ("columns", "chosen"),
    [
        ({"study": pl.col("image_id") // 2, "patient": GROUP}, "patient"),
        ({"video": pl.col("image_id") // 2, "sequence": GROUP}, "sequence"),
        ({"clip": pl.col("image_id") % 3, "video": GROUP}, "video"),  # numbered within each video
        ({"subject": pl.lit("traffic"), "clip": GROUP}, "clip"),
        ({"video": pl.col("image_id")}, None),
        ({"video": pl.lit(None, pl.String)}, None),
        ({"video": pl.concat_list(GROUP)}, None),
        ({"video_quality": GROUP}, None),
        ({"sequence_number": GROUP}, None),
        *(({name: GROUP}, name) for name in ("video_name", "StudyInstanceUID", "seq_id", "Patient No.")),
    ],
)
def test_which_column_is_the_subject(columns, chosen):
    assert run(**columns).summary_with_notes(**FEW).cluster == chosen


def test_an_image_with_no_subject_is_drawn_alone():
    is_known = pl.col("image_id") < 30
    partly = run(patient=pl.when(is_known).then(GROUP))
    spelled_out = run(batch=pl.when(is_known).then(GROUP).otherwise("image_id"))
    assert_frame_equal(partly.summary(**FEW), spelled_out.summary(cluster="batch", **FEW))


def test_verdicts_and_worst_slices_cluster_too():
    columns = {"video": GROUP, "is_even": GROUP % 2 == 0}
    a, b = run(0, **columns), run(1, **columns)
    assert_frame_equal(de.compare(a, b, **FEW), de.compare(a, b, cluster="video", **FEW))
    assert not de.compare(a, b, **FEW).equals(de.compare(a, b, cluster=False, **FEW))
    assert_frame_equal(a.worst_slices(), a.worst_slices(cluster="video"))


def test_the_command_says_so_and_can_opt_out(deteval, examples):
    files = examples / "truth.json", examples / "detections.json"
    asked = "evaluate", *files, "--ci", 0.95, "--resamples", 50
    done = deteval(*asked)
    assert "clustered by sequence" in done.out
    assert "--cluster none" in done.err
    clustered, alone = deteval(*asked, "--json").json, deteval(*asked, "--cluster", "none", "--json").json
    assert (clustered["cluster"], alone.get("cluster")) == ("sequence", None)
    assert clustered["metrics"]["AP_low"] < alone["metrics"]["AP_low"]


@pytest.mark.parametrize("more", [(), ("--min-images", 1000)])
def test_a_gate_with_no_overall_verdict_fails(deteval, tmp_path, more):
    columns = {} if more else {"video": pl.col("image_id") // 15}
    run(**columns).save(tmp_path / "a.duckdb")
    run(luck=1, **columns).save(tmp_path / "b.duckdb")
    asked = "compare", tmp_path / "a.duckdb", tmp_path / "b.duckdb", "--no-regression", *more
    done = deteval(*asked)
    assert done.status == 1
    assert "--allow no_verdict" in done.err
    assert deteval(*asked, "--allow", "no_verdict").status == 0


def test_thin_rows_of_a_gate_pass_with_their_note(deteval, tmp_path):
    run(video=GROUP, is_first=GROUP == 0).save(path := tmp_path / "a.duckdb")
    done = deteval("compare", path, path, "--no-regression", "--by", "is_first", "--resamples", 50)
    assert done.status == 0
    assert "too thin" in done.err


def test_videos_that_only_the_detections_name_cluster_alike_whichever_run_is_first():
    truth = pl.select(image_id=pl.int_range(120), label=pl.lit("cat"), x=0, y=0, w=10, h=10)
    found = truth.with_columns(video=GROUP, score=pl.col("image_id") / 200)
    runs = [de.evaluate(truth, own) for own in (found, found.filter(GROUP > 1))]
    ahead, behind = (de.compare(*order, **FEW).row(0, named=True) for order in (runs, runs[::-1]))
    assert ahead["difference_low"] == pytest.approx(-behind["difference_high"])
