"""A run made from a user's own overlaps, with no shape anywhere."""

import polars as pl
import pytest
from hypothesis import given
from polars.testing import assert_frame_equal

import polars_deteval as de
from tests.oracles import close, evaluate, scenes, sorted_matches

SHAPE = ("x", "y", "w", "h")


@pytest.fixture(scope="module")
def boxes(request):
    examples = request.config.rootpath / "examples"
    return de.evaluate(examples / "truth.json", examples / "detections.json")


def shapeless(ev, **options):
    detections = ev.detections.with_columns(area=pl.col("w") * pl.col("h")).drop(SHAPE)
    return de.evaluate(ev.annotations.drop(SHAPE), detections, pairs=ev.pairs, images=ev.images, **options)


@given(scenes())
def test_pairs_are_all_that_overlap_by_a_tenth(scene):
    ev = evaluate(*scene)
    crossed = ev.detections.join(ev.annotations, on="image_id", suffix="_true")
    iou = de.iou(SHAPE, [f"{side}_true" for side in SHAPE], crowd="iscrowd")
    expected = crossed.select("detection_id", "annotation_id", iou).filter(pl.col("iou") >= 0.1)
    assert_frame_equal(ev.pairs, expected, check_row_order=False, check_exact=True)


def test_pairs_alone_give_the_run_of_the_boxes(boxes, engine):
    ev = shapeless(boxes, engine=engine)
    assert ev.protocol.geometry == "pairs"
    assert ev.metrics == close(boxes.metrics)
    assert_frame_equal(sorted_matches(ev.matches), sorted_matches(boxes.matches))


def test_every_analysis_works_from_pairs_after_loading(boxes, tmp_path):
    shapeless(boxes).save(tmp_path / "run.duckdb")
    ev = de.load(tmp_path / "run.duckdb")
    questions = [
        lambda run: run.summary(["weather", "occluded"], min_score=0.4, ci=0.9, resamples=50),
        lambda run: run.errors(iou_threshold=0.33),
        lambda run: run.error_summary(),
        lambda run: run.confusion(min_score=0.3),
        lambda run: run.operating_point(min_precision=0.9),
    ]
    for ask in questions:
        assert_frame_equal(ask(ev), ask(boxes), check_row_order=False)
    assert de.compare(ev, ev, ci=None)["difference"].to_list() == [0] * 12
    ev.report(tmp_path / "report.html", ci=None)
    assert "Errors" in (tmp_path / "report.html").read_text()
    for needs_a_position in (ev.heatmap, lambda: ev.summary("touches_border")):
        with pytest.raises(de.InputError, match="position"):
            needs_a_position()


TRUTH = pl.DataFrame({"annotation_id": [7, 8, 9], "image_id": [1, 1, 2], "label": "talk"})
FOUND = pl.DataFrame({"detection_id": [0, 1], "image_id": [1, 2], "label": "talk", "score": [0.9, 0.8]})


def pairs(*rows):
    return pl.DataFrame(rows, ["detection_id", "annotation_id", "iou"], orient="row")


def test_objects_of_unknown_size_are_in_no_size_range():
    metrics = de.evaluate(TRUTH, FOUND, pairs=pairs((0, 7, 1.0), (1, 9, 0.0))).metrics
    assert (metrics["AP"], metrics["APs"], metrics["ARl"]) == (close(34 / 101), None, None)


def test_a_list_of_images_leaves_out_the_pairs_of_others():
    ev = de.evaluate(TRUTH, FOUND, pairs=pairs((0, 7, 1.0), (1, 9, 1.0)), images=[{"image_id": 2}])
    assert (ev.metrics["AP"], ev.pairs.collect().rows()) == (1, [(1, 9, 1.0)])


def test_match_takes_pairs_lazily():
    matches = de.match(TRUTH, FOUND, pairs=pairs((0, 8, 0.6), (0, 7, 0.7)).lazy(), iou_thresholds=[0.5])
    rows = matches.select("detection_id", "annotation_id", "outcome").collect().rows()
    assert set(rows) == {(0, 7, "tp"), (1, None, "fp"), (None, 8, "fn"), (None, 9, "fn")}


def test_ids_may_be_text():
    truth, found, given_pairs = (
        frame.with_columns(
            pl.col(name).cast(pl.String) + "a" for name in frame.columns if name[-5:] == "on_id"
        )
        for frame in (TRUTH, FOUND, pairs((0, 7, 1.0)))
    )
    assert de.evaluate(truth, found, pairs=given_pairs).metrics["AP"] == close(34 / 101)


@pytest.mark.parametrize("run", [de.evaluate, lambda *a, **k: de.match(*a, **k).collect()])
@pytest.mark.parametrize(
    ("rows", "cause"),
    [
        ([(5, 7, 0.5)], "unknown detection_id"),
        ([(0, 1, 0.5)], "unknown annotation_id"),
        ([(0, 7.5, 0.5)], "unknown annotation_id"),
        ([(0, 9, 0.5)], "two different images"),
        ([(0, 7, 0.5), (0, 7, 0.6)], "a repeated pair"),
        *(([(0, 7, iou)], "outside 0 to 1") for iou in (-0.1, 55.0, float("nan"), None)),
    ],
)
def test_pairs_that_make_no_sense_are_refused(run, rows, cause):
    with pytest.raises(de.InputError, match=cause):
        run(TRUTH, FOUND, pairs=pairs(*rows))
