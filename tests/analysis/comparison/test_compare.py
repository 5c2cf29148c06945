"""Two runs compared."""

import numpy as np
import polars as pl
import pytest

import polars_deteval as de
from tests.oracles import close

QUICK = {"resamples": 100}


@pytest.fixture(scope="module")
def tight(examples):
    return de.evaluate(examples / "truth.json", examples / "detections.json")


@pytest.fixture(scope="module")
def loose(examples):
    return de.evaluate(examples / "truth.json", examples / "detections_loose.json")


def again(ev, annotations=None, detections=None, images=None, **options):
    """The run with some of its tables replaced."""
    given = zip((annotations, detections, images), (ev.annotations, ev.detections, ev.images), strict=True)
    truth, found, frames = (own if new is None else new for new, own in given)
    return de.evaluate(truth, found, images=frames, **options)


@pytest.mark.parametrize("by", [None, "label", "weather,occluded"])
def test_the_sides_are_the_runs_own_summaries(tight, loose, by):
    rows = de.compare(tight, loose, by=by, min_score=0.4, **QUICK)
    for side, ev in (("a", tight), ("b", loose)):
        summary = ev.summary(by, min_score=0.4)
        for metric in ("AP", "APs", "F1"):
            assert rows.filter(metric=metric)[side].to_list() == close(summary[metric].to_list())
    assert rows["difference"].to_list() == close((rows["b"] - rows["a"]).to_list())
    sure = rows.filter(~pl.col("thin"))
    assert sure.select(pl.col("difference").is_between("difference_low", "difference_high").all()).item()
    assert sure.height == rows["difference_low"].count() > 0


def test_pairing_sees_a_small_steady_loss_that_separate_intervals_hide(tight):
    worse = again(tight, detections=tight.detections.filter(pl.col("detection_id") % 25 != 0))
    assert de.compare(tight, worse, **QUICK).filter(metric="AP")["difference_high"].item() < 0
    assert worse.summary(ci=0.95, **QUICK)["AP_high"].item() > tight.metrics["AP"]


def test_a_run_in_another_order_and_with_other_ids_differs_in_nothing(tight):
    turned = again(tight, tight.annotations.reverse().drop("annotation_id"), images=tight.images.reverse())
    rows = de.compare(tight, turned, by="weather", cluster="sequence", **QUICK).filter(metric="AP")
    assert rows["difference", "difference_low", "difference_high"].to_numpy() == close(np.zeros((3, 3)))
    assert de.compare(tight, turned, table="objects").is_empty()
    assert set(de.compare(tight, turned, table="thresholds", **QUICK)["winner"]) == {None}


def test_loose_boxes_tie_at_one_half_and_trail_above(tight, loose, caplog):
    rows = de.compare(tight, loose, table="thresholds", **QUICK)
    assert rows["iou_threshold", "winner"].gather([0, 5]).rows() == [(0.5, None), (0.75, "a")]
    assert (rows["a"].mean(), rows["b"][5]) == close((tight.metrics["AP"], loose.metrics["AP75"]))
    assert "the winner changes with the IoU threshold: neither leads at IoU 0.5" in caplog.text


def test_a_steady_winner_is_not_said_to_change(tight, caplog):
    de.compare(tight, again(tight, detections=tight.detections.gather_every(2)), **QUICK)
    assert "changes" not in caplog.text


@pytest.mark.parametrize("min_score", [None, 0.5])
def test_objects_that_only_one_found(tight, loose, min_score):
    def found(ev):
        hits = ev.matches.filter(pl.col("score") >= (min_score or 0), iou_threshold=0.5, outcome="tp")
        return set(hits.collect()["annotation_id"])

    turned = again(loose, loose.annotations.reverse().drop("annotation_id"))
    rows = de.compare(tight, turned, table="objects", min_score=min_score)
    assert set(rows.filter(found_by="a")["annotation_id"]) == found(tight) - found(loose)
    assert set(rows.filter(found_by="b")["annotation_id"]) == found(loose) - found(tight)


def test_different_truth_or_protocols_are_refused_by_name(tight):
    truth, moved = tight.annotations, pl.col("x") + (pl.col("annotation_id") == 3)
    extra = pl.concat([tight.images, pl.LazyFrame({"image_id": [999]})], how="diagonal")
    others = {
        r"annotations: 1 only in a \(such as image_id=1, label='car', x=607.0.* 1 only in b": again(
            tight, truth.with_columns(moved)
        ),
        r"images: 1 only in b \(such as image_id=999\)": again(tight, images=extra),
        "max_detections is 100 in a and 10 in b": again(tight, max_detections=10),
        "name is 'coco' in a and 'segmentation' in b": de.evaluate_segmentation([[[0]]], [[[0]]]),
        "can't compare a dict": tight.metrics,
    }
    for message, other in others.items():
        with pytest.raises(de.InputError, match=message):
            de.compare(tight, other)
    with pytest.raises(de.InputError, match="different values of occluded"):
        de.compare(tight, again(tight, truth.with_columns(~pl.col("occluded"))), by="occluded")


def test_image_metadata_of_either_run_serves_both(tight):
    bare = again(tight, images=tight.images.select("image_id"))
    for pair in ((tight, bare), (bare, tight)):
        rows = de.compare(*pair, by="weather", ci=None).filter(metric="AP")
        assert rows["b"].to_list() == close(tight.summary("weather")["AP"].to_list())


def test_label_maps(tmp_path, deteval):
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=(20, 8, 8))
    for name, rate in (("a", 0.3), ("b", 0.1)):
        de.evaluate_segmentation(truth, (truth + (rng.random(truth.shape) < rate)) % 3).save(tmp_path / name)
    document = deteval("compare", tmp_path / "a", tmp_path / "b", "--json", "--resamples", 100).json
    assert document["metrics"][0]["metric"] == "mIoU"
    assert document["metrics"][0]["difference_low"] > 0
    assert (document["thresholds"], document["objects"], len(document["by"]["label"])) == (None, None, 3)
    with pytest.raises(de.InputError, match="no objects"):
        de.compare(tmp_path / "a", tmp_path / "b", table="objects")
    with pytest.raises(de.InputError, match="truth differs"):
        de.compare(tmp_path / "a", de.evaluate_segmentation(truth[::-1], truth))


def test_points():
    truth = pl.DataFrame({"image_id": range(40), "cx": 0.0, "cy": 0.0, "cz": 0.0, "diameter": 8.0})
    found = truth.drop("diameter").with_columns(score=pl.col("image_id") / 40)
    a, b = (de.evaluate(truth, found.tail(kept), protocol="luna16") for kept in (36, 24))
    [row] = de.compare(a, b, **QUICK).iter_rows(named=True)
    assert (row["metric"], row["difference"]) == ("CPM", close(-0.3))
    assert -0.5 < row["difference_low"] < row["difference_high"] < -0.1
    assert de.compare(a, b, table="objects")["image_id"].to_list() == list(range(4, 16))


def test_the_command(tight, loose, tmp_path, deteval):
    paths = tmp_path / "a.duckdb", tmp_path / "b.duckdb"
    tight.save(paths[0]), loose.save(paths[1])
    printed = deteval("compare", *paths, "--by", "weather", "--resamples", 100, "--details")
    assert printed.status == 0
    for text in ("The winner changes with", "By label, coco", "By weather, coco", "found only by a"):
        assert text in printed.out
    document = deteval("compare", *paths, "--by", "weather", "--resamples", 100, "--json").json
    assert document["metrics"] == de.compare(*paths, **QUICK).to_dicts()
    assert (
        document["by"]["weather"] == de.compare(*paths, by="weather", **QUICK).filter(metric="AP").to_dicts()
    )
    assert document["winner_changes"]
    assert "may be chance" in deteval("compare", *paths, "--ci", "none").out
    refused = deteval("compare", paths[0], tmp_path / "absent.duckdb")
    assert (refused.status, refused.out, refused.err.count("\n")) == (2, "", 1)


def test_runs_without_truth_compare_as_undefined():
    found = pl.DataFrame({"image_id": [1], "label": "car", "x": 0, "y": 0, "w": 9, "h": 9, "score": 0.5})
    ev = de.evaluate(found.drop("score").clear(), found, images=found.select("image_id"))
    assert de.compare(ev, ev)["difference"].count() == 0
    assert de.compare(ev, ev, table="thresholds")["a"].to_list() == [None] * 10


def from_pairs(annotation_ids, found=4):
    truth = pl.DataFrame({"image_id": 1, "annotation_id": annotation_ids, "label": "word"})
    detections = pl.DataFrame({"image_id": 1, "detection_id": range(found), "label": "word", "score": 0.5})
    pairs = detections.select("detection_id", annotation_id="detection_id", iou=0.8)
    return de.evaluate(truth, detections, pairs=pairs)


def test_objects_without_a_shape_are_known_by_their_ids():
    run = from_pairs([0, 1, 2, 3])
    assert de.compare(run, from_pairs([3, 2, 1, 0], 3), table="objects")["annotation_id"].to_list() == [3]
    with pytest.raises(de.InputError, match=r"annotations: 1 only in a .*annotation_id=3"):
        de.compare(run, from_pairs([0, 1, 2, 9], 3))


@pytest.mark.parametrize("by", ["size", "aspect_ratio:q2", "touches_border"])
def test_a_slice_that_needs_a_shape_says_so(by):
    with pytest.raises(de.InputError, match=r"needs .* which this run lacks"):
        de.compare(from_pairs([0, 1, 2, 3]), from_pairs([0, 1, 2, 3]), by=by)
