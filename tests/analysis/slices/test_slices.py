"""Slices agree with pycocotools, and take any column."""

import datetime

import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import polars_deteval as de
from tests.analysis.scenes import metrics, oracle
from tests.oracles import close, evaluate, scenes


def test_image_slices_equal_pycocotools_and_null_is_one(documents, on_engine):
    rows = on_engine.summary("site")
    assert rows["site", "images"].rows() == [("north", 12), ("south", 12), (None, 12)]
    for row in rows.iter_rows(named=True):
        assert metrics(row) == close(oracle(*documents, image=lambda i, row=row: i["site"] == row["site"]))


def test_object_slices_equal_pycocotools(documents, on_engine):
    rows = on_engine.summary("occluded")
    assert rows["occluded"].to_list() == [False, True]
    for row in rows.iter_rows(named=True):

        def inside(annotation, row=row):
            return annotation["occluded"] == row["occluded"]

        held = [a for a in documents[0]["annotations"] if inside(a) and not a["iscrowd"]]
        assert metrics(row) == close(oracle(*documents, annotation=inside))
        assert row["annotations"] == len(held)
        assert row["images"] == len({a["image_id"] for a in held})
        assert row["classes"] == len({a["category_id"] for a in held})


def test_tags_overlap_and_cross_with_objects_and_categories(documents, on_engine):
    rows = on_engine.summary("tags, occluded,supercategory")
    assert rows.height == 12
    for row in rows.gather_every(2).iter_rows(named=True):
        expected = oracle(
            *documents,
            image=lambda image, row=row: row["tags"] in (image["tags"] or [None]),
            annotation=lambda annotation, row=row: annotation["occluded"] == row["occluded"],
            catIds=[1, 3] if row["supercategory"] == "odd" else [2, 4],
        )
        assert metrics(row) == close(expected)


@settings(max_examples=6)
@given(scenes(), st.randoms(use_true_random=False))
def test_contested_matches_are_settled_again(engine, drawn, random):
    truth, detections = drawn
    for annotation in truth["annotations"]:
        annotation["side"] = random.choice("ab")
    for row in evaluate(truth, detections, engine=engine).summary("side").iter_rows(named=True):
        expected = oracle(truth, detections, annotation=lambda a, row=row: a["side"] == row["side"])
        assert metrics(row) == close(expected)


def test_size_is_cocos_range_since_detections_have_it_too(on_engine):
    whole = on_engine.metrics
    for size, ap, recall in on_engine.summary("size")["size", "AP", "AR100"].rows():
        assert (ap, recall) == close((whole[f"AP{size[0]}"], whole[f"AR{size[0]}"]))


def test_image_slices_do_not_match_again(documents, monkeypatch):
    from polars_deteval.engines.polars import PolarsMatcher

    ev, calls, original = evaluate(*documents), [], PolarsMatcher.metrics
    monkeypatch.setattr(PolarsMatcher, "within", None)
    monkeypatch.setattr(PolarsMatcher, "metrics", lambda *a, **k: calls.append(k) or original(*a, **k))
    assert ev.summary("image_id").height == 36
    assert len(calls) == 1


def test_bins(documents, ev):
    assert ev.summary("blur")["images"].to_list() == [9] * 4
    assert ev.summary("blur:q3")["images"].to_list() == [12] * 3
    assert ev.summary("blur:each").height == len({image["blur"] for image in documents[0]["images"]})
    edge = sorted(image["blur"] for image in documents[0]["images"])[10]
    rows = ev.summary(f"blur:{edge}:2")
    assert rows["blur"].to_list() == [f"< {edge}", f"[{edge}, 2)"]
    assert metrics(rows.row(1, named=True)) == close(oracle(*documents, image=lambda i: i["blur"] >= edge))


def test_expressions(documents, ev):
    sharp = ev.summary((pl.col("blur") < 0.5).alias("sharp")).row(1, named=True)
    assert metrics(sharp) == close(oracle(*documents, image=lambda image: image["blur"] < 0.5))
    north = {image["id"] for image in documents[0]["images"] if image["site"] == "north"}
    mixed = ev.summary(pl.col("occluded") & pl.col("site").eq_missing("north")).row(1, named=True)
    expected = oracle(*documents, annotation=lambda a: a["occluded"] and a["image_id"] in north)
    assert metrics(mixed) == close(expected)
    assert ev.summary(pl.col("patient") // 4)["images"].to_list() == [12] * 3


def test_built_ins(documents, ev):
    sizes = {image["id"]: (image["width"], image["height"]) for image in documents[0]["images"]}
    objects = [(*a["bbox"], *sizes[a["image_id"]]) for a in documents[0]["annotations"] if not a["iscrowd"]]
    touching = sum(min(x, y, width - x - w, height - y - h) <= 1 for x, y, w, h, width, height in objects)
    assert ev.summary("touches_border")["annotations"].to_list() == [len(objects) - touching, touching]
    assert ev.summary("aspect_ratio:1")["annotations"][0] == sum(box[2] < box[3] for box in objects)
    empty = len(sizes) - len({a["image_id"] for a in documents[0]["annotations"] if not a["iscrowd"]})
    assert ev.summary("objects_per_image:1")["images", "annotations", "AP"].row(0) == (empty, 0, None)


def test_differing_classes_are_noted_and_can_be_left_out(documents, caplog):
    truth, detections = documents
    north = {image["id"] for image in truth["images"] if image["site"] == "north"}
    kept = [a for a in truth["annotations"] if a["category_id"] != 2 or a["image_id"] not in north]
    truth = {**truth, "annotations": kept}
    ev = evaluate(truth, detections)
    assert ev.summary("site")["classes"].to_list() == [3, 4, 4]
    assert "by site: the slices hold different classes" in caplog.text
    caplog.clear()
    south = ev.summary("site", common_classes=True).row(1, named=True)
    assert not caplog.text
    expected = oracle(truth, detections, image=lambda image: image["site"] == "south", catIds=[1, 3, 4])
    assert (south["classes"], metrics(south)) == (3, close(expected))


@pytest.mark.parametrize("by", ["site", "occluded", "label"])
def test_a_cut_off_counts_the_matches_above_it(ev, by):
    matches = ev.matches.filter(iou_threshold=0.5).join(ev.images, on="image_id").collect()
    plain = ev.summary(by)
    rows = ev.summary(by, min_score=0.4)
    assert rows.select(plain.columns).equals(plain)
    if by == "occluded":  # every false positive counts against both
        whole = ev.summary(min_score=0.4)
        assert rows["fp_per_image"].to_list() == close([whole["fp_per_image"].item()] * 2)
        return
    for row in rows.iter_rows(named=True):
        own = matches.filter(pl.col(by).eq_missing(row[by]))
        tp, fp = (own.filter(pl.col("score") >= 0.4, outcome=kind).height for kind in ("tp", "fp"))
        objects = own.filter(pl.col("outcome").is_in(["tp", "fn"])).height
        expected = (
            tp / (tp + fp),
            tp / objects,
            2 * tp / (tp + fp + objects),
            fp / (12 if by == "site" else 36),
        )
        assert tuple(row.values())[-4:] == close(expected)


def test_a_cut_off_is_judged_at_one_half_or_the_only_threshold():
    truth = pl.DataFrame({"image_id": [1], "label": "cat", "x": 0, "y": 0, "w": 10, "h": 10})

    def recall(thresholds, min_score=0.9):
        ev = de.evaluate(truth, truth.with_columns(x=2, score=0.9), iou_thresholds=thresholds)
        return ev.summary(min_score=min_score)["precision", "recall"].row(0)

    assert [recall([0.7]), recall([0.7, 0.8]), recall([0.5], 0.91)] == [(0, 0), (1, 1), (None, 0)]


def test_a_loaded_run_slices_alike(ev, tmp_path):
    ev.save(tmp_path / "run.duckdb")
    asked = {"by": ["tags", "occluded"], "min_score": 0.3, "ci": 0.9, "resamples": 50}
    assert de.load(tmp_path / "run.duckdb").summary(**asked).equals(ev.summary(**asked))


ODD = ["a,b", "a:b", "time of day", "q\"'; --", "^a.*$", "*", "slice", "row", "value", "code", "unit", "天気"]
TAKEN = ["AP", "ap_low", "classes", "thin"]


@pytest.fixture(scope="module")
def oddly_named(ev):
    images = ev.images.collect()
    further = [images["site"].alias(name) for name in ODD + TAKEN]
    return de.evaluate(ev.annotations, ev.detections, images=images.hstack(further))


@pytest.mark.parametrize("name", ODD + TAKEN)
def test_odd_column_names(ev, oddly_named, name):
    rows = oddly_named.summary(name, ci=0.95, resamples=50)
    assert rows.columns[0] == (f"images.{name}" if name in TAKEN else name)
    assert rows["AP"].equals(ev.summary("site")["AP"])


def test_a_name_in_two_tables_needs_its_table(ev):
    both = de.evaluate(ev.annotations.with_columns(site="x"), ev.detections, images=ev.images)
    with pytest.raises(de.InputError, match=r"write images\.site or annotations\.site"):
        both.summary("site")
    assert both.summary("images.site")["AP"].equals(ev.summary("site")["AP"])


def test_dates_are_named_and_times_are_binned(ev):
    start = datetime.datetime(2024, 1, 1)
    taken = pl.Series("taken", [start + datetime.timedelta(hours=2 * n) for n in range(36)])
    images = ev.images.collect().with_columns(taken, day=taken.dt.date())
    dated = de.evaluate(ev.annotations, ev.detections, images=images)
    assert dated.summary("day")["images"].to_list() == [12] * 3
    assert dated.summary("taken")["images"].to_list() == [9] * 4


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "wether"}, "no column 'wether'; images has: .*weather"),
        ({"by": "score"}, "only detections have"),
        ({"by": "site:q4"}, "can't be binned"),
        ({"by": "blur:q1"}, "can't bin"),
        ({"by": "site,site"}, "twice"),
        ({"by": 3}, "give a column name"),
        ({"by": pl.col("blur").mean()}, "one value for each row"),
        ({"ci": 95}, "such as 0.95"),
        ({"ci": 0.95, "resamples": 3}, "resamples is 3"),
        ({"cluster": "patient"}, "give ci"),
        ({"ci": 0.95, "cluster": "nobody"}, "no column 'nobody'"),
        ({"ci": 0.95, "cluster": "site"}, "12 of 36 images have no 'site'"),
        ({"ci": 0.95, "cluster": "tags"}, "one plain value"),
        ({"min_score": float("nan")}, "give a number"),
    ],
)
def test_bad_options_get_a_cause_and_a_remedy(ev, options, message):
    with pytest.raises(de.InputError, match=message):
        ev.summary(**options)


def test_too_many_object_slices_are_refused(examples):
    with pytest.raises(de.InputError, match=r"858 object slices.* the limit is 256"):
        de.evaluate(examples / "truth.json", examples / "detections.json").summary("annotation_id")


@pytest.mark.parametrize("emptied", ["annotations", "detections"])
def test_runs_with_nothing_to_find_or_nothing_found(ev, emptied):
    tables = {"annotations": ev.annotations, "detections": ev.detections}
    tables[emptied] = tables[emptied].head(0)
    empty = de.evaluate(*tables.values(), images=ev.images, allow=["known_label", "label_join"])
    for by in (None, "site", "occluded", "label", "size"):
        rows = empty.summary(by, ci=0.95, resamples=50, min_score=0.5)
        assert set(rows["AP"]) <= {0.0 if emptied == "detections" else None}
    assert empty.worst_slices().is_empty()
