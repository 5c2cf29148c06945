import subprocess
import sys
from dataclasses import replace

import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import polars_deteval as de
from polars_deteval.support.resources import shipped
from polars_deteval.tables import NOTES, Provenance
from polars_deteval.validation.detection import validated
from polars_deteval.validation.running import compiled
from tests.validation.scenes import critical, findings, found, saved, scene, thing, truth_of

NAN, INF = float("nan"), float("inf")
THERE = (300, 300, 50, 50)
COCO = de.Protocol.named("coco")
ONE = truth_of(thing())


def with_images(*more):
    return {**ONE, "images": [*ONE["images"], *more]}


# Each has one sound object and one sound detection beside the fault.
UNSCORABLE = [
    ("finite_box", "annotations", truth_of(thing(), thing((1, NAN, 5, 5))), []),
    ("finite_box", "annotations", truth_of(thing(), thing((1, 1, INF, 5))), []),
    ("finite_box", "annotations", truth_of(thing(), thing(THERE, area=NAN)), []),
    ("finite_box", "detections", ONE, [found((1, 1, 5, None), 0.95)]),
    ("finite_box", "detections", ONE, [found((-INF, 1, 5, 5), 0.95)]),
    ("finite_box", "detections", ONE, [found((1, 1, 1e200, 1e200), 0.95)]),
    ("finite_score", "detections", ONE, [found(THERE, NAN)]),
    ("finite_score", "detections", ONE, [found(THERE, INF)]),
    ("finite_score", "detections", ONE, [found(THERE, None)]),
    ("negative_size", "annotations", truth_of(thing(), thing((300, 300, -5, -5))), []),
    ("negative_size", "annotations", truth_of(thing(), thing(THERE, area=-1)), []),
    ("negative_size", "detections", ONE, [found((300, 300, -5, 5), 0.95)]),
    ("known_image", "annotations", truth_of(thing(), thing(image_id=9)), []),
    ("known_image", "detections", ONE, [found(score=0.95, image_id=9)]),
    ("known_image", "detections", ONE, [found(score=0.95, image_id=None)]),
    ("known_label", "annotations", truth_of(thing(), thing(THERE, 7)), []),
    ("missing_label", "annotations", truth_of(thing(), thing(THERE, None)), []),
    ("missing_label", "detections", ONE, [found(THERE, 0.95, category_id=None)]),
    ("unique_image", "images", with_images({"id": 1, "file_name": "other.jpg"}), []),
]


@pytest.mark.parametrize(("rule", "table", "truth", "extra"), UNSCORABLE)
def test_a_critical_rule_stops_the_run_until_allowed_and_then_leaves_its_row_out(rule, table, truth, extra):
    detections = [found(), *extra]
    with pytest.raises(de.ValidationError) as refusal:
        de.evaluate(truth, detections)
    stopped = refusal.value.findings.filter(severity="critical")
    assert stopped.select("rule", "table_name").rows() == [(rule, table)]

    evaluation = de.evaluate(truth, detections, allow=[rule])
    (finding,) = evaluation.findings.collect().filter(rule=rule).to_dicts()
    assert finding["severity"] == "warning"
    assert "1 row left out" in finding["message"]
    assert getattr(evaluation, table).collect().height == 1
    assert evaluation.metrics["AP"] == pytest.approx(1)


WARNINGS = [
    ("zero_size", 1, truth_of(thing(), thing((5, 5, 0, 9))), []),
    ("zero_size", 1, ONE, [found((5, 5, 9, 0))]),
    ("inside_image", 2, truth_of(thing((600, 9, 42, 9)), thing((9, -2, 9, 9)), thing((-1, 9, 642, 9))), []),
    ("inside_image", 1, ONE, [found((9, 470, 9, 12))]),
    ("duplicate_box", 2, truth_of(thing(), thing(), thing(THERE), thing(category_id=2), classes="ab"), []),
    ("duplicate_box", 2, ONE, [found(), found(), found(score=0.1)]),
    ("area_plausible", 1, truth_of(thing(area=5000), thing(THERE, area=2601)), []),
    ("area_plausible", 1, truth_of(thing(area=0), thing(THERE, area=100)), []),
    ("known_label", 1, ONE, [found(), found(THERE, 0.5, category_id=9)]),
    ("unique_id", 2, ONE, [found(id=4), found(THERE, 0.5, id=4)]),
    ("similar_labels", 2, truth_of(thing(), classes=("Traffic light", "traffic  light ", "car")), []),
    ("all_ignored", 1, truth_of(thing(), thing(THERE, 2, iscrowd=1), classes="abc"), []),
    ("image_size", 1, with_images({"id": 2, "width": 0, "height": 0}), []),
    ("repeated_label", 2, truth_of(thing(), classes=("cat", "cat")), []),
]


@pytest.mark.parametrize(("rule", "count", "truth", "detections"), WARNINGS)
def test_a_warning_is_counted_and_drops_nothing(rule, count, truth, detections):
    tables = de.read(truth, detections or None)
    kept, found_here = validated(tables, COCO)
    assert found_here.select("rule", "severity", "count").rows() == [(rule, "warning", count)]
    assert kept.annotations.equals(tables.annotations)
    assert kept.detections.equals(tables.detections)


def test_clean_data_has_no_findings():
    truth, detections = scene(noise=0, clutter=2)
    assert findings(truth, detections) == {}
    assert findings(truth) == {}


def test_metadata_is_not_judged_and_stays_in_the_failing_rows():
    result = de.validate(truth_of(thing(diameter=-1.0, cz=None, _id="a"), thing((600, 9, 90, 9), _id="b")))
    assert result.failures.select("rule", "_id").rows() == [("inside_image", "b")]
    assert "_overhang" not in result.failures.columns


def test_a_value_of_the_wrong_type_is_critical_and_shown():
    assert "high" in critical(ONE, [found(), found(THERE, "high")])["column_type"]


def test_an_ignore_label_must_not_be_predicted():
    truth = truth_of(thing(), thing(THERE, 2), classes=("cat", "DontCare"))
    detections = [found(), found(THERE, 0.5, category_id=2)]
    assert set(critical(truth, detections, ignore_labels=["DontCare"])) == {"ignore_label"}
    assert findings(truth, detections[:1], ignore_labels=["DontCare"]) == {}
    assert "dontcare" in findings(truth, ignore_labels=["dontcare"])["unknown_ignore_label"]["message"]


def test_ignore_departs_from_pycocotools_only_under_coco():
    truth = truth_of(thing(), thing(THERE, ignore=1), thing((5, 5, 9, 9), ignore=1, iscrowd=1))
    assert findings(truth)["ignore_flag"]["count"] == 1
    assert findings(truth, protocol="voc12") == findings(truth, count_ignored=True) == {}


def test_the_cap_is_per_class_unless_classes_are_one():
    truth = truth_of(thing(), classes="ab")
    detections = [found(score=s, category_id=c) for s, c in ((0.6, 1), (0.9, 1), (0.7, 2), (0.8, 2))]
    assert "detections_capped" not in findings(truth, detections, max_detections=2)
    capped = de.validate(truth, detections, max_detections=2, class_agnostic=True).failures
    assert capped.filter(rule="detections_capped")["score"].to_list() == [0.6, 0.7]


def test_points_are_checked_and_capped_by_scan_with_their_ties():
    nodules = pl.DataFrame({"image_id": [1], "cx": 0.0, "cy": 0.0, "cz": 0.0, "diameter": 5.0})
    points = pl.DataFrame({"image_id": 1, "cx": 0.0, "cy": 0.0, "cz": 0.0, "score": [0.9, 0.5, 0.5]})
    assert set(findings(nodules, points, protocol="luna16")) == {"benchmark_rules"}
    assert findings(nodules, points, protocol="luna16", max_detections=2)["detections_capped"]["count"] == 2
    broken = critical(nodules.with_columns(diameter=-2.0), points.with_columns(cz=NAN), protocol="luna16")
    assert set(broken) == {"negative_size", "finite_box"}


def test_notes_become_findings_of_their_tables_and_an_unknown_one_is_not_lost():
    notes = [
        ("image_join", "detections", "a.json", "joined by file stem", None),
        ("novelty", "annotations", "b.xml", "something new", None),
        ("novelty", "images", "c.xml", "something else", None),
    ]
    tables = replace(
        de.read(ONE),
        _provenance=Provenance(notes=pl.DataFrame(notes, NOTES, orient="row"), has_detections=False),
    )
    new, other, join = validated(tables, COCO)[1].to_dicts()
    assert (new["rule"], new["table_name"], new["examples"]) == ("reader_note", "annotations", ["b.xml"])
    assert "novelty (something new)" in new["message"]
    assert other["table_name"] == "images"
    assert (join["severity"], join["message"]) == ("info", "joined by file stem")


def test_critical_findings_come_first_and_name_ids_and_files(tmp_path):
    truth = truth_of(thing((600, 9, 90, 9), id=41))
    result = de.validate(*saved(tmp_path, truth=truth, model=[found(), found(score=0.1, image_id=77)]))
    assert not result.passed
    assert result.findings.select("rule", "examples").rows() == [
        ("known_image", ["detection_id 2, image_id 77 (model.json)"]),
        ("inside_image", ["annotation_id 41, image_id 1 (truth.json)"]),
    ]
    assert result.failures["source_file"].to_list() == [
        str(tmp_path / n) for n in ("model.json", "truth.json")
    ]


def test_a_row_from_a_folder_names_its_own_file(tmp_path):
    for name, corners in (("a", "10 10 20 20"), ("b", "30 10 20 20")):
        (tmp_path / f"{name}.txt").write_text(f"cat {corners}\n")
    assert findings(tmp_path)["negative_size"]["examples"][0].endswith("(b.txt)")


@pytest.mark.parametrize("options", [{"allow": ["finite"]}, {"box_fromat": "xyxy"}])
def test_an_unknown_rule_or_option_is_refused_with_the_choices(options):
    with pytest.raises(de.InputError, match=r"use one of: .*box_format"):
        de.validate(ONE, **options)


def test_validation_loads_no_heavy_library(tmp_path):
    paths = saved(tmp_path, **dict(zip(("truth", "detections"), scene(), strict=True)))
    code = (
        "import sys, polars_deteval as de; assert de.validate(*sys.argv[1:]).passed;"
        "print(sorted({'great_expectations', 'pandas', 'numpy'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code, *paths], capture_output=True).stdout.strip() == b"[]"


@given(st.lists(st.tuples(*[st.integers(0, 1)] * 4), max_size=12))
def test_copies_are_found_in_any_order_of_rows(rows):
    frame = pl.DataFrame(
        rows, {"image": pl.Int64, **dict.fromkeys(("score", "x", "y"), pl.Float64)}, orient="row"
    )
    copies = compiled._repeated(frame.get_columns())
    assert list([] if copies is None else copies) == [i for i, row in enumerate(rows) if rows.count(row) > 1]


def test_a_finding_has_its_cause_and_its_remedy_apart(tmp_path):
    finding = findings(ONE, [found(image_id=9)])["known_image"]
    assert finding["message"] == f"{finding['cause']}; {finding['remedy']}"
    assert finding["remedy"].endswith("`allow=['known_image']`")
    assert "allow" not in finding["cause"]
    entry = {
        "type": "expect_column_values_to_be_null",
        "kwargs": {"column": "label"},
        "meta": {"rule": "own", "message": "it is a $label; remove it"},
    }
    suites = saved(tmp_path, team={"meta": {"table": "annotations"}, "expectations": [entry]})
    own = findings(ONE, suites=suites)["own"]
    assert (own["message"], own["cause"], own["remedy"]) == ("it is a cat; remove it",) * 2 + (None,)


def test_no_shipped_suite_names_a_flag():
    assert [path for path in shipped("expectations").rglob("*.json") if "--" in path.read_text()] == []


def test_a_rule_on_the_truths_shapes_is_not_passed_by_the_detections():
    mask = {"size": [6, 6], "counts": "724000;"}
    truth = pl.DataFrame({"image_id": 1, "label": "cat", "mask": [mask, mask | {"counts": "T1"}]})
    findings = de.validate(truth, truth.head(1).with_columns(score=0.5), geometry="mask").findings
    assert findings.filter(rule="empty_mask")["table_name"].to_list() == ["annotations"]
