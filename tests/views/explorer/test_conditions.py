"""A SQL condition means what the same choice in the form does."""

import re

import polars as pl
import pytest

import polars_deteval as de
from tests.views.explorer.site import Site, counting_links, saved
from tests.views.pages import boxes

RAIN, OCCLUDED = {"by.weather": "rain"}, {"by.occluded": "true"}


@pytest.mark.parametrize(
    ("condition", "choice"),
    [
        ("occluded", OCCLUDED),
        ("occluded is true", OCCLUDED),
        ("weather = 'rain' and occluded", RAIN | OCCLUDED),
        ("not (weather <> 'rain' or not coalesce(occluded, false))", RAIN | OCCLUDED),
        ("weather = 'rain' and area > 0 and not iscrowd", RAIN),
        ("weather = 'rain' and annotations.occluded", RAIN | OCCLUDED),
        ("nullif(weather, 'fog') = 'rain' and occluded", RAIN | OCCLUDED),
        ("weather = 'rain' and (occluded is true or occluded is false)", RAIN),
        ("occluded and outcome = 'fp'", OCCLUDED | {"outcome": "fp"}),
        ("area < 1024", {"by.size": "small"}),
        ("label = 'bus'", {"label": "bus"}),
        ("file_name not like '%predicted%'", {}),
    ],
)
def test_a_condition_has_the_metrics_of_its_slice(site, condition, choice):
    if "outcome" not in choice:  # A condition on what happened only picks cases.
        assert site.metrics(where=condition)["AP"] == site.metrics(**choice)["AP"]
    counted = (site.cases(**own).remove(outcome="ignored") for own in ({"where": condition}, choice))
    assert len({cases.height for cases in counted}) == 1


def test_the_slices_of_a_confusion_count_what_their_links_open(site):
    page = site.get(truth="cyclist", predicted="pedestrian", by="occluded")
    links = [(link, count) for link, count in counting_links(page) if "by.occluded" in link]
    assert sorted(count for _, count in links) == [4, 15]
    assert all(site.cases(link).height == count for link, count in links)


def test_a_miss_names_the_class_that_it_was_taken_for(site):
    assert "taken for another class" not in site.get("gallery", where="confused_id is not null")
    missed = site.cases(where="confused_id is not null").filter(outcome="fn")
    assert missed.height == missed["taken_for"].count() > 0


def test_a_value_with_a_line_break_can_be_chosen(tmp_path):
    notes = pl.DataFrame({"image_id": range(3), "note": ["a\nb", '(lines)"a\\nb"', "c"]})
    run = de.evaluate(boxes(["cat"] * 3), boxes(["cat"] * 3, score=0.9), metadata=notes)
    site = Site(saved(run, tmp_path))
    links = [link for link, _ in counting_links(site.get(by="note")) if "by.note" in link]
    assert "%0A" not in "".join(links)
    assert sorted(site.cases(link)["image_id"].item() for link in links) == [0, 1, 2]


@pytest.fixture
def two_maps(tmp_path):
    """The second model spreads class 1 over the ground, makes up class 5, and predicts the ignore label."""
    truth = [[[0, 0, 0, 0, 0, 1, 1, 2]]]
    second = [[[1, 1, 5, 255, 0, 1, 1, 2]]]
    runs = {"a": de.evaluate_segmentation(truth, truth), "b": de.evaluate_segmentation(truth, second)}
    return Site(*(saved(run, tmp_path, name) for name, run in runs.items()))


def test_a_class_that_is_predicted_too_much_is_a_difference(two_maps):
    rows = two_maps.cases().select("label", "wrong", "wrong_b", "found_by").sort("label").rows()
    assert rows == [(0, 0, 4, "a"), (1, 0, 2, "a"), (5, 0, 1, "a")]
    assert "0 wrong pixels in a, 2 in b" in two_maps.get("gallery", label="1")
    assert two_maps.cases(view="second", where="predicted = '5'").height == 1


@pytest.mark.parametrize("view", ["differences", "second"])
def test_the_findings_of_the_second_run_are_shown(two_maps, view):
    assert "predicted_ignore" in two_maps.get(view=view)
    assert "predicted_ignore" not in two_maps.get(view="run")


def test_timelines_count_the_cases_of_the_filter(tmp_path):
    truth = boxes(["walker"] * 12, sequence=pl.lit("s"), track_id=1).rename({"image_id": "frame"})
    truth = truth.with_columns(pl.col("frame") + 1)
    jumpy, steady = (
        de.evaluate_tracking(truth, truth.with_columns(track_id=pl.col("frame") // n)) for n in (3, 99)
    )
    site = Site(saved(jumpy, tmp_path))
    assert re.findall(r"<span>(\d+) switch", site.get()) == ["4"]
    assert re.findall(r"<span>(\d+) switch", site.get(where="frame < 8")) == ["2"]
    assert "0 (-4)" in Site(saved(jumpy, tmp_path), saved(steady, tmp_path, "steady")).get("gallery")


def test_ranges_sort_in_their_own_order(site):
    cells = re.findall(r'data-order="(\d)"[^>]*><a [^>]*>(&lt; |\[|&gt;= )', site.get(by="brightness"))
    assert cells == [("0", "&lt; "), ("1", "["), ("2", "["), ("3", "&gt;= ")]
