"""Which slices a false positive counts in, and how a sheet's values divide the images."""

import polars as pl
import pytest

import polars_deteval as de
from tests.formats.twins import (
    AP,
    BY_WEATHER,
    DETECTIONS,
    ID,
    IMAGES,
    SIDES,
    TRUTH,
    WEATHER,
    H,
    W,
    X,
    Y,
    as_csv,
    by_weather,
)
from tests.oracles import close


def test_slices_of_objects_say_where_false_positives_count():
    truth = SIDES[0].with_columns(occluded=X < 300)
    ev = de.evaluate(truth, SIDES[1])
    assert "false positives count against every slice" in str(ev.summary_with_notes("occluded").notes)
    assert "false positives" not in str(ev.summary_with_notes("size").notes)


@pytest.mark.parametrize("own", [pl.lit("model"), pl.lit(None), pl.lit("rain"), pl.format("head {}", ID % 2)])
def test_a_namesake_on_the_detections_loses_no_false_positive(own):
    truth = SIDES[0].with_columns(weather=pl.when(X < 300).then(pl.lit("rain")).otherwise(pl.lit("sun")))
    assert by_weather(truth, SIDES[1].with_columns(weather=own)) == by_weather(truth, SIDES[1])


def test_bins_of_area_are_size_ranges():
    ev = de.evaluate(TRUTH, DETECTIONS)
    assert ev.summary("area:1024:9216")["AP"].to_list() == close([ev.metrics["APm"], ev.metrics["APl"]])
    assert ev.summary(pl.col("area") > 9216)["AP"].to_list() == close([ev.metrics["APm"], ev.metrics["APl"]])


@pytest.mark.parametrize("by", ["area", "aspect_ratio"])
def test_boxes_of_a_few_sizes_keep_their_false_positives(by):
    truth = SIDES[0].with_columns(w=32.0 * (1 + ID % 2), h=32.0)
    hits = truth.with_columns(w=W + X / 1000, score=0.5)
    found = pl.concat([hits, hits.with_columns(y=Y.shuffle(0), x=X.shuffle(1), score=0.6).head(40)])
    assert de.evaluate(truth, found).summary(by)["AP"].max() < 0.9


def test_an_area_in_another_unit_places_no_detection():
    ev = de.evaluate(SIDES[0].with_columns(area=W * H / 100, mm2=W * H / 100), SIDES[1])
    assert ev.summary("area")["AP"].to_list() == ev.summary("mm2")["AP"].to_list()


def test_flags_and_tags_in_a_sheet(tmp_path):
    night = pl.Series(["yes", "Yes", "no", "0"] * 6)
    sheet = IMAGES.with_columns(night=night, tags=pl.format("['all', '{}']", "weather"))
    ev = de.evaluate(TRUTH, DETECTIONS, metadata=as_csv(tmp_path / "m.csv", sheet))
    assert ev.summary("night")["night", "images"].rows() == [(False, 12), (True, 12)]
    assert dict(ev.summary("tags")["tags", "AP"].rows()) == close({"all": AP, **BY_WEATHER})


def test_letters_are_codes_and_not_flags(tmp_path):
    sheet = as_csv(tmp_path / "m.csv", IMAGES.with_columns(kind=pl.Series(["F", "N", "T"] * 8)))
    assert de.evaluate(TRUTH, DETECTIONS, metadata=sheet).summary("kind")["kind"].to_list() == ["F", "N", "T"]


def test_tags_that_a_flat_truth_repeats_are_its_images(tmp_path):
    truth = as_csv(tmp_path / "t.csv", SIDES[0].with_columns(weather=pl.format("['{}']", WEATHER)))
    assert by_weather(truth, SIDES[1]) == close(BY_WEATHER)
