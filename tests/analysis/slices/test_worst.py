"""The scan finds planted faults, and nothing in noise."""

from dataclasses import replace

import numpy as np
import polars as pl
import pytest

import polars_deteval as de
from benchmarks.coverage import Scenario
from benchmarks.workload import SHAPES, make
from tests.analysis.scenes import evaluated, simulated

SHAPE = Scenario(classes=5, objects_per_class=300, images=400)


def scanned(tables, **options):
    """The findings about metadata. The simulation numbers its clusters, and places its boxes, in order."""
    tables = replace(tables, images=tables.images.drop("cluster"))
    return evaluated(tables, iou_thresholds=[0.5, 0.75]).worst_slices(**options)


def with_noise(tables, rng):
    count, objects = tables.images.height, tables.annotations.height
    images = tables.images.with_columns(
        camera=rng.integers(8, size=count), light=rng.random(count), wet=rng.random(count) < 0.2
    )
    return replace(
        tables, images=images, annotations=tables.annotations.with_columns(pose=rng.integers(4, size=objects))
    )


def test_planted_faults_are_found_with_their_size():
    rng = np.random.default_rng(0)
    tables = with_noise(simulated(SHAPE, seed=0), rng)
    camera = tables.images.filter(camera=3)["image_id"].implode()
    lost = pl.col("image_id").is_in(camera) & pl.lit(pl.Series(rng.random(tables.detections.height) < 0.5))
    tables = replace(tables, detections=tables.detections.remove(lost))
    [found] = scanned(tables).iter_rows(named=True)
    assert (found["column_name"], found["value"], found["metric"]) == ("camera", "3", "AP")
    rest, own = (
        evaluated(tables, iou_thresholds=[0.5, 0.75]).summary(pl.col("camera") == 3).iter_rows(named=True)
    )
    assert found["gap_low"] < own["AP"] - rest["AP"] < found["gap_high"] < 0
    assert (found["images"], found["annotations"]) == (own["images"], own["annotations"])


def test_noise_is_seldom_reported():
    runs = (with_noise(simulated(SHAPE, seed), np.random.default_rng(seed)) for seed in range(20))
    assert sum(not scanned(tables).is_empty() for tables in runs) <= 2


def test_a_slice_that_only_holds_a_hard_class_is_not_faulted():
    tables = simulated(SHAPE, seed=1)
    rng = np.random.default_rng(1)
    hard = pl.col("label") == "0"
    detections = tables.detections.remove(
        hard & pl.lit(pl.Series(rng.random(tables.detections.height) < 0.7))
    )
    share = tables.annotations.group_by("image_id").agg(rural=hard.mean() > 0.3)
    tables = replace(
        tables,
        images=tables.images.join(share, on="image_id", how="left").fill_null(False),
        annotations=tables.annotations.with_columns(
            furry=hard != pl.lit(pl.Series(rng.random(tables.annotations.height) < 0.1))
        ),
        detections=detections,
    )
    pooled = evaluated(tables, average="pooled")
    for name in ("rural", "furry"):
        rest, own = pooled.summary(name)["AR100"]
        assert own < rest - 0.1
    assert scanned(tables).is_empty()


def test_clusters_keep_shared_luck_from_being_a_finding():
    tables = simulated(Scenario(classes=2, objects_per_class=3000, images=1200, clusters=40), seed=0)
    coins = np.random.default_rng(0).random((30, 40)) < 0.5
    flags = {f"coin_{number}": coin[tables.images["cluster"]] for number, coin in enumerate(coins)}
    ev = evaluated(replace(tables, images=tables.images.with_columns(**flags)), protocol="voc12")
    assert ev.worst_slices()["column_name"].str.starts_with("coin").sum() >= 5
    assert ev.worst_slices(cluster="cluster").is_empty()


def test_the_coco_workload_has_occlusion_first_and_no_weather():
    found = de.evaluate(*make(SHAPES["coco"], seed=0, scale=0.2)).worst_slices()
    assert found["column_name", "value", "metric"].row(0) == ("occluded", "true", "recall")
    assert "weather" not in found["column_name"]


def test_label_maps():
    rng = np.random.default_rng(0)
    truth = rng.integers(3, size=(60, 8, 8))
    night = np.arange(60) % 4 == 0
    wrong = rng.random(truth.shape) < np.where(night, 0.4, 0.1)[:, None, None]
    metadata = pl.DataFrame({"image_id": range(60), "night": night, "camera": rng.integers(3, size=60)})
    found = de.evaluate_segmentation(truth, (truth + wrong) % 3, metadata=metadata).worst_slices()
    assert found["column_name", "value", "metric", "images"].rows() == [("night", "true", "mIoU", 15)]


def test_bad_options(ev):
    with pytest.raises(de.InputError, match="false_discovery_rate is 5"):
        ev.worst_slices(false_discovery_rate=5)
