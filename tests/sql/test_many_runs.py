"""Several models in one table, corner columns and a partial truth: in the macros, `match` and `nms` alike."""

import duckdb
import polars as pl
import pytest
from polars.testing import assert_frame_equal

import polars_deteval as de
from polars_deteval.columns import ALIASES
from tests.oracles import close

TRUTH = pl.DataFrame({"image_id": [1], "label": "cat", "x": 1, "y": 2, "w": 10, "h": 20})
FOUND = TRUTH.with_columns(x=3, score=0.9)


@pytest.fixture(scope="module")
def models(example):
    """Two epochs' detections, with the same ids, by name and in one table."""
    first = example.detections.collect()
    second = first.with_columns(pl.col("x") + 3, score=1 - pl.col("score") / 2).head(900)
    table = pl.concat([first.with_columns(epoch=9), second.with_columns(epoch=10)]).sort(
        "detection_id", "epoch"
    )
    return {"9": first, "10": second}, table


def assert_each_alone(together, alone):
    expected = pl.concat(rows.select(pl.lit(name).alias("run"), pl.all()) for name, rows in alone.items())
    assert_frame_equal(together, expected, check_row_order=False)


@pytest.mark.parametrize(
    "call",
    [
        "match_boxes('annotations', 'd', {name: 'coco', max_detections: 2}",
        "evaluate_boxes('annotations', 'd', {name: 'voc12', average: 'pooled'}",
        "confusion('annotations', 'd', 'coco', min_score := 0.7",
        "error_types('annotations', 'd', 'coco'",
        "heatmap('annotations', 'd', 'images', 'coco', grid := [2, 2], outcome := 'fn'",
    ],
    ids=lambda call: call.split("(")[0],
)
def test_a_macro_scores_each_run_as_if_alone(sql, models, call):
    runs, table = models
    alone = {name: sql(f"from {call})", d=rows) for name, rows in runs.items()}
    assert_each_alone(sql(f"from {call}, run_by := epoch)", d=table), alone)


def test_given_pairs_have_their_run_too(sql, example, models):
    runs, table = models
    made = {
        name: de.evaluate(example.annotations, rows, images=example.images) for name, rows in runs.items()
    }
    pairs = pl.concat(ev.pairs.with_columns(epoch=int(name)) for name, ev in made.items())
    alone = {name: ev.matches.collect() for name, ev in made.items()}
    query = "from match_pairs('annotations', 'd', 'p', 'coco', run_by := epoch)"
    assert_each_alone(sql(query, d=table, p=pairs), alone)
    assert_each_alone(de.match(example.annotations, table, pairs=pairs, run_by="epoch").collect(), alone)


@pytest.mark.parametrize(
    "options", [{"max_detections": 2}, {"protocol": "voc12", "class_agnostic": True}], ids=str
)
def test_match_scores_each_run_as_if_alone(example, models, options):
    runs, table = models
    alone = {name: de.match(example.annotations, rows, **options).collect() for name, rows in runs.items()}
    assert_each_alone(de.match(example.annotations, table, run_by="epoch", **options).collect(), alone)


def test_nms_suppresses_within_each_run(models):
    runs, table = models
    alone = {name: de.nms(rows).collect() for name, rows in runs.items()}
    assert_each_alone(de.nms(table, run_by="epoch").drop("epoch").collect(), alone)


@pytest.mark.parametrize(
    "column", ["model", "run", "Checkpoint", "epoch", "model_name", "RunId", "version", "ckpt path"]
)
def test_pooled_runs_are_refused_with_the_option(sql, column):
    pooled = pl.concat(FOUND.with_columns(pl.lit(value).alias(column)) for value in "ab")
    with pytest.raises(duckdb.Error, match=f"(?i)run_by := {column}"):
        sql("from match_boxes('a', 'd', 'coco') limit 1", a=TRUTH, d=pooled)
    for plan in (de.match(TRUTH, pooled), de.nms(pooled)):
        with pytest.raises(de.InputError, match=f"run_by='{column}'"):
            plan.select(pl.len()).collect()


def test_a_model_for_each_image_is_one_run(sql):
    truth, found = (
        pl.concat([rows, rows.with_columns(image_id=pl.col("image_id") + 1)]) for rows in (TRUTH, FOUND)
    )
    found = found.with_columns(model="image_id")
    assert sql("select value from evaluate_boxes('a', 'd', 'voc12') limit 1", a=truth, d=found).item() == 1
    assert de.match(truth, found, protocol="voc12").collect()["outcome"].to_list() == ["tp", "tp"]
    assert de.nms(found).collect().height == 2


@pytest.mark.parametrize(("run_by", "message"), [("model", "column '?epoch"), ("note", "null")])
def test_a_run_by_that_leaves_runs_pooled_or_unnamed_is_refused(sql, run_by, message):
    grid = pl.concat(
        FOUND.with_columns(model=pl.lit("a"), epoch=n, note=pl.lit(None, pl.String)) for n in (1, 2)
    )
    with pytest.raises(duckdb.Error, match=message):
        sql(f"from evaluate_boxes('a', 'd', 'coco', run_by := {run_by})", a=TRUTH, d=grid)
    for plan in (de.match(TRUTH, grid, run_by=run_by), de.nms(grid, run_by=run_by)):
        with pytest.raises(de.InputError, match=message):
            plan.collect()


def test_a_quoted_run_by_is_not_taken_for_one_runs_name(sql):
    with pytest.raises(duckdb.Error, match="write run_by := net"):
        sql("from match_boxes('a', 'd', 'coco', run_by := 'net')", a=TRUTH, d=FOUND.with_columns(net=1))


def test_detections_beyond_the_truth_are_refused_unless_their_images_are_listed(sql, example):
    week = example.annotations.filter(pl.col("image_id") % 4 == 0)
    with pytest.raises(duckdb.Error, match="images_table"):
        sql("from evaluate_boxes('a', 'detections', 'coco')", a=week)
    with pytest.raises(de.InputError, match="`images=`"):
        de.match(week, example.detections).collect()
    expected = de.evaluate(week, example.detections, images=example.images).metrics["AP"]
    found = sql(
        "select value from evaluate_boxes('a', 'detections', 'coco', images_table := 'images') limit 1"
    )
    matches = de.match(week, example.detections, images=example.images)
    assert [found.item(), matches.select(de.mean_average_precision()).collect().item()] == close(
        [expected] * 2
    )
    with pytest.raises(de.InputError, match="lack"):
        de.match(week, example.detections, images=example.images.head(3)).collect()


SIDES = ("xmin", "ymin", "xmax", "ymax")


@pytest.mark.parametrize(
    "names", [*zip(*map(ALIASES.get, SIDES), strict=True), ("X_Min", "y min", "x-max", "YMAX")]
)
def test_corners_are_read_as_the_readers_do(sql, names):
    """Beside corners, `width` is the image's, and a lone `x` is metadata."""
    x, y, w, h = map(pl.col, "xywh")
    corners = dict(zip(names, (x, y, x + w, y + h), strict=True))
    truth, found = (
        rows.with_columns(**corners, width=99, height=99, x=50).drop("y", "w", "h") for rows in (TRUTH, FOUND)
    )
    expected = de.evaluate(truth, found, protocol="voc12").matches.collect()
    assert_frame_equal(de.match(TRUTH, FOUND, protocol="voc12").collect(), expected)
    assert_frame_equal(de.match(truth, found, protocol="voc12").collect(), expected)
    assert_frame_equal(
        sql("from match_boxes('a', 'd', 'voc12')", a=truth, d=found), expected, check_dtypes=False
    )
    assert_frame_equal(de.nms(pl.concat([found, found])).collect(), found)


def test_two_corners_of_four_are_no_box(sql):
    turned = FOUND.select("image_id", "label", "score", x1=0, y1=0, x2=9, y2=2, x3=7, y3=9, x4=-2, y4=7)
    with pytest.raises(duckdb.Error, match="finite_box"):
        sql("from match_boxes('a', 'd', 'voc12')", a=TRUTH, d=turned)
    with pytest.raises(de.InputError, match=r"no column '[xw]'"):
        de.match(TRUTH, turned)


def three_ways(sql, truth, found, protocol):
    """AP from the macros, from `match` and from `evaluate`."""
    query = f"select mean_average_precision(m) from match_boxes('a', 'd', '{protocol}') m"
    matched = de.match(truth, found, protocol=protocol).select(de.mean_average_precision())
    own = de.evaluate(truth, found, protocol=protocol).metrics["AP"]
    return sql(query, a=truth, d=found).item(), matched.collect().item(), own


@pytest.mark.parametrize("flag", ["is_crowd", "IsCrowd", "Ignore", "difficult"])
@pytest.mark.parametrize("protocol", ["coco", "voc12"])
def test_flags_are_read_as_the_readers_do(sql, flag, protocol):
    truth = pl.concat([TRUTH, TRUTH.with_columns(x=pl.col("x") + 90)]).with_columns(pl.Series(flag, [0, 1]))
    assert three_ways(sql, truth, TRUTH.with_columns(score=0.9), protocol) == close((1, 1, 1))


@pytest.mark.parametrize("spelling", ["Traffic Light", "traffic_light", "trafficlight"])
def test_a_class_that_is_spelled_in_two_ways_is_refused(sql, spelling):
    truth, found = (
        TRUTH.with_columns(label=pl.lit("traffic light")),
        FOUND.with_columns(label=pl.lit(spelling)),
    )
    message = f"class '{spelling}' is 'traffic light' in the annotations"
    with pytest.raises(duckdb.Error, match=message):
        sql("from match_boxes('a', 'd', 'coco') limit 1", a=truth, d=found)
    with pytest.raises(de.InputError, match=message):
        de.match(truth, found).collect()
    both = pl.concat([truth, found.drop("score").cast(truth.schema)])
    assert sql("from match_boxes('a', 'd', 'voc12')", a=both, d=found).height == 2
    assert de.match(both, found, protocol="voc12").collect().height == 2


@pytest.mark.parametrize("flags", [[None, 1], ["no", "yes"], ["", "1"], [0.0, 1.0]], ids=str)
def test_flags_may_be_words_or_gaps(sql, flags):
    truth = pl.concat([TRUTH, TRUTH.with_columns(x=pl.col("x") + 90)]).with_columns(
        pl.Series("difficult", flags)
    )
    assert three_ways(sql, truth, TRUTH.with_columns(score=0.9), "voc12") == close((1, 1, 1))


@pytest.mark.parametrize("flag", [float("nan"), 0.3, "perhaps"])
def test_any_other_flag_is_refused(sql, flag):
    truth = TRUTH.with_columns(is_crowd=pl.lit(flag))
    with pytest.raises(duckdb.Error, match="0, 1, true or false"):
        sql("from match_boxes('a', 'd', 'coco')", a=truth, d=FOUND)
    with pytest.raises(de.InputError, match="flag that isn't 0 or 1"):
        de.match(truth, FOUND).collect()


@pytest.mark.parametrize(("true", "found"), [("K", ["K", "k"]), ("CD4", ["CD4-"]), ("1", ["-1"])])
def test_classes_that_only_look_alike_are_matched(sql, true, found):
    truth = TRUTH.with_columns(label=pl.lit(true))
    detections = pl.concat(FOUND.with_columns(label=pl.lit(label)) for label in found)
    assert sql("from match_boxes('a', 'd', 'voc12')", a=truth, d=detections).height == 2
    assert de.match(truth, detections, protocol="voc12").collect().height == 2
