"""What a column means is decided on all its rows, so shards join frames as a run in memory does."""

import polars as pl
import pytest

import polars_deteval as de
from tests.engines.shards.sharding import sharded
from tests.formats.twins import AP, ID, SIDES, ap
from tests.oracles import close


@pytest.mark.parametrize("column", ["source", "filename"])
def test_a_column_of_video_files_keys_the_frames(column, tmp_path):
    clip = pl.when(ID > 20).then(pl.lit("last.ts")).otherwise(pl.format("{}.mp4", ID // 13))
    truth, found = (side.with_columns(clip.alias(column), frame=ID % 13).drop("image_id") for side in SIDES)
    found.write_parquet(tmp_path / "found.parquet")
    assert ap(truth, found) == sharded(truth, tmp_path / "found.parquet").metrics["AP"] == close(AP)
    assert ap(truth, found.filter(pl.col(column) == "0.mp4")) == close(ap(SIDES[0], SIDES[1].filter(ID < 13)))


def test_one_image_id_in_several_videos_is_refused_in_shards_too(tmp_path):
    later = SIDES[1].with_columns(x=pl.col("x").reverse(), video=pl.lit("b"))
    pl.concat([SIDES[1].with_columns(video=pl.lit("a")), later]).write_parquet(tmp_path / "found.parquet")
    with pytest.raises(de.ValidationError, match="merged_images"):
        sharded(SIDES[0], tmp_path / "found.parquet")


def test_renamed_columns_key_the_frames(tmp_path):
    truth, found = (side.with_columns(folder=ID % 3, image_id=ID // 3) for side in SIDES)
    found.write_parquet(tmp_path / "found.parquet")
    run = sharded(truth, tmp_path / "found.parquet", columns={"folder": "video", "image_id": "frame"})
    assert run.metrics["AP"] == close(AP)
