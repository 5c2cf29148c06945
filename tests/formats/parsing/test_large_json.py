"""A large file of records gives what Python's own parser makes of it, or is refused where that fails."""

import json
import random
import subprocess
import sys

import pytest
from polars.testing import assert_frame_equal

import polars_deteval as de
from polars_deteval.support.database import json_parse

BOX = {"image_id": 1, "category_id": 1, "bbox": [10, 20, 30, 40], "score": 1, "rank": 3, "by": "a:b"}
BOX |= {"path": [0.5, 1], "area": 1200, "depth": 0.5}
SHAPES = {
    "box": BOX,
    "mask": BOX | {"segmentation": {"size": [100, 200], "counts": ":\\0V`c0"}},
    "keypoints": {"image_id": 1, "category_id": 1, "keypoints": [-10.25, 3e20, 2], "score": 0.5},
    "rotated": {"image_id": 1, "category_id": 1, "obb": [50.5, 40, 30, 20, 0.5], "score": 0.5},
}


@pytest.fixture
def check(write, coco, monkeypatch):
    """Compares a text, read as if it were large, with its parsed records. Says whether it was read."""
    monkeypatch.setattr(json_parse, "LARGE_BYTES", 0)

    def check(text, geometry="box", name="dt.json"):
        truth = coco | {"annotations": []}
        path = write(name, text)
        try:
            parsed = list(map(json.loads, text.splitlines())) if name == "dt.jsonl" else json.loads(text)
            expected = de.read(truth, parsed, geometry=geometry)
        except ValueError:
            with pytest.raises(de.InputError):
                de.read(truth, path, geometry=geometry)
            return False
        tables = de.read(truth, path, geometry=geometry)
        assert_frame_equal(tables.detections, expected.detections, check_exact=True)
        assert_frame_equal(tables._provenance.notes.drop("source"), expected._provenance.notes.drop("source"))
        return True

    return check


@pytest.mark.parametrize("geometry", SHAPES)
def test_damage_at_any_place_in_a_record_is_never_misread(check, geometry):
    whole, chance, read = json.dumps([SHAPES[geometry]] * 3, separators=(",", ":")), random.Random(0), []
    start = len(whole) - len(json.dumps(SHAPES[geometry], separators=(",", ":"))) - 2
    start = max(start, whole.rfind(',"segmentation"'))  # What comes before it is the box's case.
    for at in range(start, len(whole)):
        insert = chance.choice(["", *'017e-+.,:"{}[]\\ \né', "null", "true"])
        read.append(check(whole[:at] + insert + whole[at + chance.randrange(2) :], geometry))
    assert 5 < sum(read) < len(read)


@pytest.mark.parametrize(
    "late",
    [
        {"new": 1},
        {"Score": 0.2},
        {"rank": 0.4},
        {"depth": 2**53 + 1},
        {"depth": "0.5"},
        {"rank": "010"},
        {"rank": None},
        {"rank": {"a": [1]}},
        {"score": 0.4},
        {"score": True},
        {"score": float("nan")},
        {"score": "0.4"},
        {"area": 2**53 + 1},
        {"image_id": 1.7},
        {"image_id": 2.0},
        {"image_id": "007"},
        {"category_id": "1e0"},
        {"image_id": "2019_01"},
        {"image_id": 2**53 + 1},
        {"image_id": 2**64 + 1},
        {"path": [0.5, 2**53 + 1]},
        {"bbox": [1, False, 3, 4]},
        {"bbox": [1.5, None, 3.5]},
        {"segmentation": {"size": [100, 200], "counts": [19_999, 1]}},
        {"segmentation": [[1, 1, 9, 1, 9, 9]]},
    ],
    ids=str,
)
def test_a_late_record_of_another_kind_is_read_as_it_is(check, late):
    geometry = "mask" if "segmentation" in late else "box"
    assert check(json.dumps([SHAPES[geometry]] * 3000 + [SHAPES[geometry] | late]), geometry)


def test_escaped_marks_hide_no_late_key_and_no_cut(check):
    assert check(json.dumps([BOX, BOX | {"new": 1}]).replace("a:b", r"\u002c\u0022\u0022", 1))
    assert check(json.dumps([BOX, BOX | {"score": False}]).replace("a:b", r"\u0073", 1))
    assert check(json.dumps([BOX, BOX | {"score": True}]).replace("a:b", r"\u0075", 1))
    assert not check(json.dumps([BOX, BOX]).replace("a:b", r"\u002c", 1).removesuffix("]") + ",")


@pytest.mark.parametrize("ending", ["", ",", ",]", "]]", "] x", "}]", ", 1]", ", null]"])
def test_any_other_ending_is_refused(check, ending):
    assert not check(json.dumps([BOX] * 3).removesuffix("]") + ending)


@pytest.mark.parametrize("point", [".5", "1.", "+1", "01", "nan", "inf", "1,"])
def test_a_number_that_json_does_not_have_is_refused(check, point):
    start, _, end = json.dumps([SHAPES["keypoints"]] * 2).rpartition("2]")
    assert not check(f"{start}{point}]{end}", "keypoints")


def test_names_are_never_patterns_or_sql(check, write):
    write("run=1/d1.json", [BOX | {"score": 0.1}])
    assert check(json.dumps([BOX | {"it's": 1, 'a"b': 2, "*": 3}]), name="run=1/d[1].json")
    assert check(json.dumps([BOX | {"": 1, "BY": 2}]), name="it's.json")


def test_json_lines_and_unread_masks(check):
    assert check("\n".join([json.dumps(SHAPES["mask"])] * 3), name="dt.jsonl")


@pytest.mark.parametrize("geometry", SHAPES)
def test_plain_records_make_no_python_objects(write, coco, geometry):
    code = (
        "import sys, tracemalloc, duckdb, polars_deteval as de; read = de.read; tracemalloc.start();"
        "read(*sys.argv[1:3], geometry='box'); print(tracemalloc.get_traced_memory()[1])"
    )
    found = write("dt.json", [BOX | SHAPES[geometry] | {"by": True}] * 100_000)
    peak = int(subprocess.check_output([sys.executable, "-c", code, write("gt.json", coco), found]))
    assert peak < found.stat().st_size + (20 << 20)
