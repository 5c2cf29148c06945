"""Folders of Parquet files, and image lists, read alike in memory and in shards."""

import polars as pl
import pytest

import polars_deteval as de
from tests.engines.shards.sharding import assert_same_run, sharded

TRUTH = pl.DataFrame({"image_id": [1, 2], "label": "a/b", "x": 0, "y": 0, "w": 10, "h": 10})
FOUND = TRUTH.with_columns(score=pl.Series([0.75, 0.5]))


def written(root, parts):
    for name, rows in parts.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        rows.write_parquet(root / name)
    return root


def detections(folder):
    whole, _ = assert_same_run(TRUTH, folder)
    assert whole.metrics["AP"] == 1
    return whole.detections.collect()


def test_folders_above_the_given_one_are_no_columns(tmp_path):
    rows = detections(written(tmp_path / "w=640" / "conf=0.25", {"part.parquet": FOUND}))
    assert rows.drop("detection_id").to_dicts() == FOUND.to_dicts()


def test_a_folder_does_not_overwrite_a_column(tmp_path):
    rows = detections(written(tmp_path, {"score=0.25/part.parquet": FOUND}))
    assert rows["score"].to_list() == [0.75, 0.5]


def test_folders_below_it_are_columns(tmp_path, monkeypatch):
    bare = FOUND.drop("image_id", "label")
    parts = {
        "image_id=1/label=a%2Fb/site=007/0.parquet": bare[0],
        "image_id=2/label=a%2Fb/site=__HIVE_DEFAULT_PARTITION__/0.parquet": bare[1],
    }
    written(tmp_path / "[é] x", parts)
    monkeypatch.chdir(tmp_path)
    rows = detections(f"../{tmp_path.name}/[é] x")
    assert rows.select("image_id", "label", "site").rows() == [(1, "a/b", "007"), (2, "a/b", None)]


def test_parts_may_differ_in_types_and_order(tmp_path):
    parts = {
        "0.parquet": pl.DataFrame(schema=dict.fromkeys(FOUND.columns, pl.Null)),
        "1.parquet": FOUND[0].cast({"score": pl.Float32, "image_id": pl.Int32}),
        "2.parquet": FOUND[1].cast({"x": pl.Float64}).select(FOUND.columns[::-1]),
    }
    assert detections(written(tmp_path, parts)).drop("detection_id").to_dicts() == FOUND.to_dicts()


@pytest.mark.parametrize("evaluate", [de.evaluate, sharded])
def test_two_tables_in_one_folder_are_refused(tmp_path, evaluate):
    with pytest.raises(de.InputError, match="has the column 'score'; give a folder"):
        evaluate(TRUTH, written(tmp_path, {"found.parquet": FOUND, "truth.parquet": TRUTH}))


def test_a_subset_of_a_flat_truth_leaves_out_its_empty_images_too():
    found = pl.concat([FOUND, FOUND[0].with_columns(pl.col("image_id") + 8)])
    whole, _ = assert_same_run(TRUTH, found, images=[1])
    assert whole.detections.collect()["image_id"].to_list() == [1]
    assert whole.findings.collect().filter(table_name="detections").select("rule", "count").rows() == [
        ("outside_image_list", 2)
    ]
    with pytest.raises(de.ValidationError, match="known_image"):
        de.evaluate(TRUTH, found, images=[1, 2])
