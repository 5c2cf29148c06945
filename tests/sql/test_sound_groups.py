"""However a query loses rows or mixes runs, AP is right or it raises: in a saved file and in Polars alike."""

import json
from pathlib import Path

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_deteval as de
from tests.oracles import close, coco_metrics, cocoeval

EXAMPLES = Path(__file__).parents[2] / "examples"
MODELS = {"tight": EXAMPLES / "detections.json", "loose": EXAMPLES / "detections_loose.json"}
HALF = "iou_threshold = 0.5"


@pytest.fixture(scope="module")
def saved(tmp_path_factory):
    """A file of two runs, with `one`: the matches of the first."""
    path = tmp_path_factory.mktemp("runs") / "runs.duckdb"
    for name, detections in MODELS.items():
        de.evaluate(EXAMPLES / "truth.json", detections, name=name).save(path, append=True)
    with duckdb.connect(path, read_only=True) as connection:
        connection.execute("create temp table one as select * exclude (run) from matches where run = 'tight'")
        connection.execute("create temp table found as from detections where run = 'tight'")
        yield connection


def mean_ap(saved, rows):
    """Of the rows that a `from` clause gives, once both engines agree on it."""
    [(value,)] = saved.sql(f"select mean_average_precision(m) from (from {rows}) m").fetchall()
    assert saved.sql(f"from {rows}").pl().select(de.mean_average_precision()).item() == close(value)
    return value


def test_ap_by_run_and_metadata_equals_pycocotools(saved):
    truth = json.loads((EXAMPLES / "truth.json").read_text())
    rows = "matches m join images using (image_id)"
    found = saved.sql(f"select run, weather, mean_average_precision(m) as AP from {rows} group by all").pl()
    assert found.height == 2 * len({image["weather"] for image in truth["images"]})
    for run, weather, ap in found.rows():
        ids = [image["id"] for image in truth["images"] if image["weather"] == weather]
        assert ap == close(
            coco_metrics(cocoeval(truth, json.loads(MODELS[run].read_text()), imgIds=ids))["AP"]
        )
    in_polars = saved.sql(f"from {rows}").pl().group_by("run", "weather").agg(de.mean_average_precision())
    assert_frame_equal(in_polars, found, check_row_order=False)


def test_the_view_polars_and_the_macro_seal_alike(saved, example):
    for rows in ("one", "match_boxes('annotations', 'found', 'coco')"):
        assert_frame_equal(saved.sql(f"from {rows}").pl(), example.matches.collect(), check_row_order=False)


@pytest.mark.parametrize(
    "options",
    [
        {"protocol": "voc07"},
        {"protocol": "ultralytics"},
        {"average": "pooled", "interpolation": "trapezoid-extended", "max_detections": 2},
        {"interpolation": "raw", "ignore_labels": ["bus"], "iou_thresholds": [0.3, 0.9]},
    ],
    ids=str,
)
def test_the_mean_follows_the_runs_protocol(sql, example, options):
    detections = example.detections.filter(~pl.col("label").is_in(["bus", "car"]))
    ev = de.evaluate(example.annotations, detections, images=example.images, **options)
    assert sql("select mean_average_precision(m) from m", m=ev.matches).item() == close(ev.metrics["AP"])
    assert ev.matches.select(de.mean_average_precision()).collect().item() == close(ev.metrics["AP"])
    keys = ["iou_threshold"] if options.get("average") == "pooled" else ["iou_threshold", "label"]
    curves = f"select average_precision(outcome, rank) as ap from m group by {', '.join(keys)}"
    assert sql(curves, m=ev.matches)["ap"].mean() == close(ev.metrics["AP"])
    curves = ev.matches.group_by(keys).agg(de.average_precision()).collect()
    assert curves["AP"].mean() == close(ev.metrics["AP"])


@pytest.mark.parametrize("ap", ["mean_average_precision(m)", "average_precision(outcome, rank)"])
def test_having_picks_the_groups_by_their_ap(saved, ap):
    grouped = f"select label, {ap} as ap from one m where {HALF} group by label"
    weak = saved.sql(f"from ({grouped}) where ap < 0.7 order by all").fetchall()
    assert 0 < len(weak) < len(saved.sql(grouped).fetchall())
    assert saved.sql(f"{grouped} having {ap} < 0.7 order by all").fetchall() == weak


@pytest.mark.parametrize(
    "rows",
    [
        "one where outcome != 'ignored'",
        "one where label in ('car', 'bus') and image_id % 3 = 0",
        "one where iou_threshold = case when label = 'car' then 0.7 else 0.5 end",
        "one where image_id = 3 and iou_threshold > 0.6",
        "images left join one using (image_id) where outcome is not null order by random()",
        "score_cutoff('one', 0.6) where image_id % 2 = 0",
        "score_cutoff('matches', {car: 0.9, bus: null}) where run = 'loose'",
    ],
)
def test_any_choice_of_images_classes_and_thresholds_works(saved, rows):
    curves = f"select average_precision(outcome, rank) as ap from {rows.split(' order ')[0]}"
    [(nested,)] = saved.sql(f"select avg(ap) from ({curves} group by label, iou_threshold)").fetchall()
    assert mean_ap(saved, rows) == close(nested)


def test_a_cutoff_equals_evaluating_the_kept_detections(saved, example):
    kept = de.evaluate(
        example.annotations, example.detections.filter(pl.col("score") >= 0.6), images=example.images
    )
    assert mean_ap(saved, "score_cutoff('one', 0.6)") == close(kept.metrics["AP"])
    in_polars = example.matches.select(de.mean_average_precision(min_score=0.6)).collect().item()
    assert in_polars == close(kept.metrics["AP"])


@pytest.mark.parametrize(
    "rows",
    ["one where false", "one where (image_id, label) not in (select (image_id, label) from annotations)"],
)
def test_a_group_without_objects_has_no_ap(saved, rows):
    assert mean_ap(saved, rows) is None


LOST, TWICE, RUNS = "lost rows.*(score_cutoff|min_score)", "twice", "several runs; group by run"
NO_BUSES = "score_cutoff('one', {bus: null})"
ONLY_FALSE = "(image_id, label) not in (select (image_id, label) from annotations)"


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ("one where score > 0.5", LOST),
        ("one where score > 0.5 or outcome = 'fn'", LOST),
        ("one where outcome in ('tp', 'fp')", LOST),
        ("one where outcome != 'fp'", LOST),
        ("one where rank is distinct from 1", LOST),
        ("one where iou > 0.6 or iou is null", LOST),
        ("one semi join annotations using (annotation_id)", LOST),
        ("one semi join (from found where w * h > 1024) using (detection_id)", LOST),
        ("one anti join (from annotations where occluded) using (annotation_id)", LOST),
        ("(from one order by rank limit 2000)", LOST),
        ("one using sample 90% (bernoulli, 1)", LOST),
        (
            "(select * replace (case when score < 0.5 then 'ignored' else outcome end as outcome) from one)",
            LOST,
        ),
        ("(with cut as (from one where score > 0.2) from score_cutoff('cut', 0.5))", LOST),
        ("one join (select image_id from annotations) using (image_id)", TWICE),
        ("(from one union all from one where image_id = 3)", TWICE),
        (f"(from one union all from one where {ONLY_FALSE})", TWICE),
        (f"(from {NO_BUSES} union all from {NO_BUSES} where label = 'bus')", TWICE),
        ("(select * exclude (run) from matches)", RUNS),
        ("(select * exclude (run) from matches where (run = 'loose') = (image_id % 2 = 0))", RUNS),
    ],
)
def test_an_unsound_group_raises_with_the_remedy(saved, rows, message):
    saved.execute(f"create or replace temp table t as select * from (from {rows}) where {HALF}")
    for query in (
        "select average_precision(outcome, rank) from t group by label",
        "select mean_average_precision(t) from t",
        "select count(*) from pr_curve('t')",
    ):
        with pytest.raises(duckdb.Error, match=message):
            saved.sql(query).fetchall()
    frame = saved.sql("from t").pl().lazy()
    for plan in (
        frame.group_by("label").agg(de.average_precision()),
        frame.select(de.mean_average_precision()),
        de.pr_curve(frame).select(pl.len()),
    ):
        with pytest.raises(de.InputError, match=message):
            plan.collect()


def test_grouping_by_an_objects_column_raises(saved, example):
    rows = "one m left join annotations using (annotation_id)"
    query = f"select mean_average_precision(m) from {rows} group by occluded"
    with pytest.raises(duckdb.Error, match="object_slice"):
        saved.sql(query).fetchall()
    joined = example.matches.join(example.annotations, on="annotation_id", how="left")
    with pytest.raises(de.InputError, match="summary"):
        joined.group_by("occluded").agg(de.mean_average_precision()).collect()


def test_the_mean_refuses_rows_without_their_seal(saved):
    rows = "(select label, iou_threshold, outcome, rank from one)"
    with pytest.raises(duckdb.Error, match="needs the column current_role"):
        saved.sql(f"select mean_average_precision(m) from {rows} m").fetchall()
    with pytest.raises(de.InputError, match="needs the column current_role"):
        saved.sql(f"from {rows}").pl().select(de.mean_average_precision())


def test_each_run_has_its_own_curves(saved):
    curves = saved.sql("from pr_curve('matches')").pl()
    assert_frame_equal(curves, de.pr_curve(saved.sql("from matches").pl()).collect())
    assert_frame_equal(curves.filter(run="tight").drop("run"), saved.sql("from pr_curve('one')").pl())


def test_ranks_that_came_back_as_text_keep_their_order(example):
    rows = example.matches.filter(iou_threshold=0.5, label="car").collect()
    as_text = rows.cast({"rank": pl.String})
    assert as_text.select(de.average_precision()).item() == rows.select(de.average_precision()).item()
    assert de.pr_curve(as_text).collect()["tp"].equals(de.pr_curve(rows).collect()["tp"])


def test_images_without_matches_are_no_other_run(example):
    matches = example.matches.filter(iou_threshold=0.5, label="cyclist").collect()
    joined = example.images.select("image_id").collect().join(matches, on="image_id", how="left")
    assert joined["outcome"].has_nulls()
    assert joined.select(de.average_precision()).item() == matches.select(de.average_precision()).item()
