"""The compiled expectations against the real thing."""

import json
from html.parser import HTMLParser

import polars as pl
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import polars_deteval as de
from polars_deteval.support.resources import shipped
from polars_deteval.validation.running import compiled
from polars_deteval.validation.running import gx as runner
from polars_deteval.validation.running.suites import Expectation, Suite
from tests.validation.scenes import found, renumbered, saved, scene, thing, truth_of, written_as

gx = pytest.importorskip("great_expectations")

NAN, INF = float("nan"), float("inf")
# One run takes about a second, so there are few examples, each with many rows, and no shrinking.
few = settings(max_examples=4, phases=[Phase.generate])


def test_every_shipped_file_is_an_ordinary_suite():
    for path in shipped("expectations").glob("*.json"):
        document = json.loads(path.read_text())
        assert len(gx.ExpectationSuite(**document).expectations) == len(document["expectations"])


def assert_both_ways_agree(*sides, **options):
    ours, theirs = (de.validate(*sides, gx=real, **options) for real in (False, True))
    assert ours.findings.to_dicts() == theirs.findings.to_dicts()
    assert ours.failures.equals(theirs.failures)
    return set(ours.findings["rule"])


@few
@given(st.randoms(use_true_random=True))
def test_both_ways_fail_the_same_rows(random):
    def number():
        return random.choice([0, -0.0, -3, 700, NAN, INF, -INF, None, 1e200]) if random.random() < 0.1 else 10

    def row(make, **more):
        box = [number() for _ in range(4)]
        keys = {"category_id": [1, 1, 2, 3, 9, None], "image_id": [1, 1, 1, 2, 7, None], "id": range(60)}
        return make(box, **{key: random.choice(values) for key, values in keys.items()}, **more)

    objects = [row(thing, area=number(), iscrowd=random.random() < 0.3, ignore=i % 7 == 0) for i in range(40)]
    truth = truth_of(*objects, images=2, classes=("cat", "Cat", "void"))
    truth["images"] += random.choices([*truth["images"], {"id": 3, "width": 0, "height": 5}], k=2)
    detections = [row(found, score=number()) for _ in range(40)]
    assert len(assert_both_ways_agree(truth, detections, max_detections=3, ignore_labels="void")) > 8


def test_both_ways_weigh_the_same_evidence():
    truth, detections = scene()
    detections = [{**row, "score": 1} for row in renumbered(written_as(detections, "xyxy"), lambda i: i - 1)]
    assert assert_both_ways_agree(truth, detections) >= {"box_format", "label_offset", "constant_score"}


VALUES = {
    "real": (pl.Float64, [0.0, -0.0, 1.0, 2.5, INF, -INF]),
    "whole": (pl.Int64, [0, 1, 2, -7]),
    "text": (pl.String, ["", "a", "A", "nan"]),
    "flag": (pl.Boolean, [True, False]),
}


@few
@given(st.randoms(use_true_random=True))
def test_each_compiled_type_fails_the_same_rows(random):
    gaps = random.choice([[], [None]])
    frame = pl.DataFrame(
        pl.Series(name, random.choices(values + gaps + [NAN] * (name == "real"), k=12), dtype)
        for name, (dtype, values) in VALUES.items()
    )

    def bounds():
        low, high = sorted(random.choices([0, 1, 2.5, 12], k=2))
        ends = random.choice([{"min_value": low}, {"max_value": high}, {"min_value": low, "max_value": high}])
        return {**ends, "strict_min": random.random() < 0.5, "strict_max": random.random() < 0.5}

    kinds = [("table_row_count_to_be_between", bounds())]
    for name, (_, values) in VALUES.items():
        members = {"column": name, "value_set": random.sample(values, random.randint(0, 2))}
        kinds += [(f"column_values_to_{k}", members) for k in ("be_in_set", "not_be_in_set")]
        kinds += [
            (f"column_values_to_{k}", {"column": name}) for k in ("be_null", "not_be_null", "be_unique")
        ]
        kinds += [("compound_columns_to_be_unique", {"column_list": random.sample(list(VALUES), 2)})]
    for name in ("real", "whole"):
        kinds += [("column_values_to_be_between", {"column": name, **bounds()})]
        kinds += [("column_values_to_be_in_type_list", {"column": name, "type_list": ["float64"]})]
    entries = tuple(Expectation(f"expect_{k}", kw, "critical", "r", "", "table", None) for k, kw in kinds)
    (real,) = runner.judge([Suite("all", "frame", entries, (), False)], {"frame": frame}, None)

    def plain(verdict):
        return verdict.to_list() if isinstance(verdict, pl.Series) else verdict

    for entry, verdict in zip(entries, real, strict=True):
        assert plain(compiled.judge(frame, entry)) == plain(verdict), (entry.type, entry.kwargs)


def test_a_suite_saved_by_great_expectations_runs_with_its_uncompiled_types(tmp_path):
    from great_expectations.expectations.row_conditions import Column

    kinds = gx.expectations
    suite = gx.ExpectationSuite(
        "team",
        [
            kinds.ExpectColumnValuesToMatchRegex(column="label", regex="^c", severity="warning"),
            kinds.ExpectColumnMeanToBeBetween(column="w", max_value=5),
            kinds.ExpectColumnValuesToBeBetween(column="w", min_value=20, mostly=0.5),
            kinds.ExpectColumnValuesToBeNull(column="w", row_condition=Column("label") == "dog"),
        ],
        meta={"table": "annotations"},
    )
    (path,) = saved(tmp_path, team=suite.to_json_dict())
    truth = truth_of(thing(), thing((9, 9, 10, 10), 2), classes=("cat", "dog"))
    assert de.validate(truth, suites=[path]).findings.select("rule", "severity", "examples").rows() == [
        ("expect_column_mean_to_be_between", "critical", ["observed 30.0"]),
        ("expect_column_values_to_be_null", "critical", ["annotation_id 2, image_id 1"]),
        ("expect_column_values_to_match_regex", "warning", ["annotation_id 2, image_id 1"]),
    ]


@pytest.mark.parametrize(
    "entry",
    [
        {"type": "expect_miracles", "kwargs": {}},
        {"type": "expect_column_values_to_be_between", "kwargs": {"column": "label", "min_value": 1}},
    ],
)
def test_what_great_expectations_cannot_run_is_refused(tmp_path, entry):
    paths = saved(tmp_path, team={"meta": {"table": "annotations"}, "expectations": [entry]})
    with pytest.raises(de.InputError, match="suite 'team'"):
        de.validate(truth_of(thing()), suites=paths)


def test_data_docs_are_built_and_hold_no_markup_of_the_data(deteval, tmp_path):
    name = "\" data-mine='1' ' data-mine=\"1\"><mine>{{ 6 * 7777 }}"
    truth = truth_of(thing((9, 9, -5, 5)), classes=(name, name.upper()))
    run = deteval("validate", *saved(tmp_path, truth=truth), "--data-docs", tmp_path / "pages", "--json")
    assert (run.status, run.json["findings"][0]["rule"]) == (1, "negative_size")
    assert (tmp_path / "pages" / "index.html").exists()
    pages = [path.read_text() for path in (tmp_path / "pages").rglob("*.html")]
    assert any("Failed" in page for page in pages)
    seen = set()
    parser = HTMLParser()
    parser.handle_starttag = lambda tag, attributes: seen.update([tag, *dict(attributes)])
    parser.feed("".join(pages))
    assert "table" in seen
    assert not seen & {"mine", "data-mine"}
    assert not any("46662" in page for page in pages)


def test_analytics_are_off():
    assert runner._context(None).config.analytics_enabled is False
