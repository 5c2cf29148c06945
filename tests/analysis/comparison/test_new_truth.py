"""Runs that are scored again on a new truth get the numbers that `evaluate` would give."""

import polars as pl
import pytest

import polars_deteval as de
from tests.formats.twins import AP, DETECTIONS, FILE, IDS, SIDES, TRUTH, official
from tests.oracles import close


def again(run, truth):
    return de.compare(run, run, truth=truth, ci=None, metrics=["AP"])["a"].item()


def test_a_renumbered_export_joins_by_its_names_under_a_folder():
    new_id = {old: new for new, old in enumerate(IDS[1:], 1)}
    images = [{"id": new, "file_name": f"images/p{old}.png"} for old, new in new_id.items()]
    kept = [row for row in TRUTH["annotations"] if row["image_id"] in new_id]
    truth = TRUTH | {"images": images, "annotations": [r | {"image_id": new_id[r["image_id"]]} for r in kept]}
    assert again(de.evaluate(TRUTH, DETECTIONS), truth) == close(official(IDS[1:]))


def test_a_flat_truth_keeps_the_false_positives_of_empty_images():
    truth, found = (side.with_columns(file_name=FILE).drop("image_id") for side in SIDES)
    truth = truth.remove(pl.col("file_name").is_in(["p1.jpg", "p2.jpg"]))
    run = de.evaluate(truth, found)
    assert again(run, truth) == close(run.metrics["AP"])


def test_the_runs_own_split_is_read(tmp_path):
    moved = [
        row | {"bbox": [*row["bbox"][:2], row["bbox"][2] * 0.8, row["bbox"][3]]}
        for row in TRUTH["annotations"]
    ]
    for split, truth in (("test", TRUTH), ("val", TRUTH | {"annotations": moved})):
        de.write(truth, tmp_path / f"{split}.json")
        de.write(tmp_path / f"{split}.json", tmp_path / "set", format="yolo")
    found = SIDES[1].with_columns(file_name=FILE).drop("image_id")
    run = de.evaluate(tmp_path / "set/data.yaml", found, split="test")
    run.save(tmp_path / "run.duckdb")
    assert again(tmp_path / "run.duckdb", tmp_path / "set/data.yaml") == close(run.metrics["AP"])


def test_the_form_of_the_boxes_is_asked_for_again(tmp_path, deteval):
    x, y, w, h = map(pl.col, "xywh")
    truth, run = tmp_path / "truth.parquet", tmp_path / "run.duckdb"
    SIDES[0].select("image_id", "label", bbox=pl.concat_list(x, y, x + w, y + h)).write_parquet(truth)
    de.evaluate(truth, SIDES[1], truth_box_format="xyxy").save(run)
    command = "compare", run, run, "--truth", truth, "--ci", "none"
    assert "--truth-box-format" in deteval(*command).err
    assert f"AP {AP:.3f} against" in deteval(*command, "--truth-box-format", "xyxy").out


def test_a_false_positive_on_an_empty_image_is_no_other_truth():
    truth, found = SIDES
    more = pl.concat([found, found.head(1).with_columns(pl.col("image_id") + 900, score=1.0)])
    runs = de.evaluate(truth, found), de.evaluate(truth, more)
    row = de.compare(*runs, ci=None, metrics=["AP"]).row(0, named=True)
    assert [row["a"], row["b"]] == close([run.metrics["AP"] for run in runs])
    with pytest.raises(de.InputError, match="truth differs"):
        de.compare(de.evaluate(truth, found, images=IDS), runs[1])


def test_truths_that_list_other_images_differ_under_one_name(tmp_path):
    more = TRUTH | {"images": [*TRUTH["images"], {"id": 900}]}
    runs = de.evaluate(TRUTH, DETECTIONS), de.evaluate(more, [*DETECTIONS, DETECTIONS[0] | {"image_id": 900}])
    with pytest.raises(de.InputError, match="truth differs"):
        de.compare(*runs)


def test_the_runs_own_columns_are_read():
    truth = SIDES[0].with_columns(checked="label", label=pl.col("label").reverse())
    assert again(de.evaluate(truth, SIDES[1], columns={"checked": "label"}), truth) == close(AP)
    truth = SIDES[0].rename({"label": "species"})
    run = de.evaluate(truth, SIDES[1], columns={"species": "label"})
    assert again(run, truth) == again(run, SIDES[0]) == close(AP)


def test_an_image_whose_labels_were_all_removed_keeps_its_false_positives(caplog):
    truth, found = (side.with_columns(file_name=FILE).drop("image_id") for side in SIDES)
    fewer = truth.remove(file_name="p1.jpg")
    assert again(de.evaluate(truth, found), fewer) == close(de.evaluate(fewer, found).metrics["AP"])
    assert "have lost all their labels, and count as empty" in caplog.text
