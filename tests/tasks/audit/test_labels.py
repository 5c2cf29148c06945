import polars as pl
import pytest

import polars_deteval as de
from tests.tasks.audit.exports import add, counts, export, shifted, write

RULES = ("near_duplicate", "conflicting_labels", "odd_box")


def issues(validation):
    return validation.sql("select rule, annotation_id from label_issues order by all").rows()


def test_a_clean_export_has_no_finding():
    assert de.validate(export()).findings.is_empty()


def test_five_planted_mistakes_fail_a_strict_check(deteval, tmp_path):
    truth = export()
    rows = truth["annotations"]
    twice = add(truth, 1, bbox=shifted(rows[0], 1, 1))
    conflict = add(truth, 2, category_id=3)
    huge, sliver, speck = (
        add(truth, 3, bbox=box) for box in ([0, 0, 600, 450], [9, 130, 400, 9], [5, 5, 0.5, 0.6])
    )
    assert issues(de.validate(truth)) == [
        ("conflicting_labels", 2),
        ("conflicting_labels", conflict),
        ("near_duplicate", twice),
        *(("odd_box", number) for number in (huge, sliver, speck)),
    ]
    run = deteval("validate", write(tmp_path / "truth.json", truth), "--strict")
    assert run.status == 1
    for words in ("far larger", "far wider", "under a pixel", f"cat {twice} overlaps cat 1"):
        assert words in run.err


def test_a_small_box_slipped_by_a_pixel_is_a_duplicate_but_a_neighbour_is_not():
    boxes = pl.DataFrame({"image_id": [1, 1, 2, 2], "x": [0, 1, 0, 5], "y": [0, 1, 0, 0]})
    found = de.validate(boxes.with_columns(label=pl.lit("cat"), w=24, h=24))
    assert issues(found) == [("near_duplicate", 2)]


def test_an_exact_repeat_is_reported_once():
    truth = export()
    add(truth, 1)
    assert de.validate(truth).findings["rule"].to_list() == ["duplicate_box"]


def test_crowds_and_ignore_regions_are_no_duplicates():
    truth = export()
    truth["categories"].append({"id": 4, "name": "DontCare"})
    add(truth, 1, iscrowd=1, bbox=shifted(truth["annotations"][0], 1))
    add(truth, 2, category_id=4)
    assert issues(de.validate(truth, ignore_labels=["DontCare"])) == []


def test_a_sliver_of_a_small_class_is_odd_but_its_size_is_not():
    truth = export()
    truth["categories"].append({"id": 4, "name": "yak"})
    sliver, _ = (add(truth, 1, category_id=4, bbox=box) for box in ([0, 130, 300, 3], [600, 9, 4, 4]))
    assert issues(de.validate(truth)) == [("odd_box", sliver)]


def test_a_long_tail_of_sizes_is_not_odd():
    truth = export()
    for side in (110, 150, 200, 280, 380):
        add(truth, 1, bbox=[0, 0, side, side])
    assert issues(de.validate(truth)) == []


def test_broken_rows_are_reported_and_the_rest_still_audited():
    truth = export()
    add(truth, 1, bbox=[float("nan"), 0, 5, 5])
    add(truth, 1, image_id=99)
    add(truth, 2, category_id=3)
    found = de.validate(truth)
    assert not found.passed
    assert counts(found, "conflicting_labels") == [2]


def test_empty_and_rare_classes_are_information():
    truth = export()
    truth["categories"] += [{"id": 4, "name": "yak"}, {"id": 5, "name": "emu"}]
    add(truth, 1, category_id=5, bbox=[580, 420, 50, 50])
    findings = de.validate(truth).findings
    assert findings.select("rule", "severity").rows() == [("empty_class", "info"), ("rare_class", "info")]
    assert "(yak)" in findings["message"][0]
    assert "(emu has 1)" in findings["message"][1]


def test_masks_are_judged_by_their_own_overlap():
    """Two triangles fill one box and share no area."""
    truth = export(1)
    upper, lower = [[0, 0, 80, 0, 0, 80]], [[80, 80, 80, 0, 0, 80]]
    common = {"image_id": 1, "bbox": [0, 0, 80, 80]}
    truth["annotations"] = [
        {"id": number, "category_id": category, "segmentation": shape, **common}
        for number, category, shape in ((1, 1, upper), (2, 2, lower), (3, 3, lower))
    ]
    assert [number for _, number in issues(de.validate(truth, geometry="mask"))] == [2, 3]
    assert [number for _, number in issues(de.validate(truth))] == [1, 2, 3]


def test_rotated_boxes_that_cross_are_no_duplicates():
    rising, falling = [0, 95, 95, 0, 100, 5, 5, 100], [0, 5, 5, 0, 100, 95, 95, 100]
    corners = [rising, falling, [value + 0.1 for value in falling]]
    truth = pl.DataFrame(
        {
            "image_id": 1,
            "label": "ship",
            "corners": pl.Series(corners, dtype=pl.List(pl.Float64), strict=False),
        }
    )
    assert issues(de.validate(truth, geometry="rotated")) == [("near_duplicate", 3)]


def test_poses_are_judged_by_their_keypoints():
    truth = export(1)
    poses = [[10, 10, 2, 70, 70, 2], [70, 10, 2, 10, 70, 2], [70, 10.5, 2, 10, 70, 2], [0] * 6, [0] * 6]
    truth["annotations"] = [
        {"id": number, "image_id": 1, "category_id": 1, "bbox": [number * 3, 0, 80, 80], "keypoints": pose}
        for number, pose in enumerate(poses, 1)
    ]
    assert issues(de.validate(truth, geometry="keypoints", sigmas=[0.05, 0.05])) == [("near_duplicate", 3)]


def test_points_inside_each_other_are_duplicates():
    nodules = {"seriesuid": "a", "coordX": [0.0, 0.5, 40], "coordY": 0.0, "coordZ": 0.0, "diameter_mm": 6.0}
    assert issues(de.validate(pl.DataFrame(nodules, strict=False), protocol="luna16")) == [
        ("near_duplicate", 2)
    ]


@pytest.mark.parametrize(
    "source",
    [
        "coco_val2014_100/instances_val2014_100.json",
        "exports/cvat/traffic_instances_default.json",
        "exports/roboflow_coco/_annotations.coco.json",
        "padilla_voc100/gts/pascalvoc_format",
        "padilla_toy/gts_vocpascal_format",
    ],
)
def test_real_exports_draw_no_warning(public_data, source):
    assert (
        de.validate(public_data / source).findings.filter(pl.col("rule").is_in(RULES))["message"].to_list()
        == []
    )


def test_benchmarks_draw_no_warning_under_their_own_rules(public_data):
    luna = public_data / "luna16_deepseed"
    for found in (
        de.validate(luna / "annos.csv", protocol="luna16", excluded_findings=luna / "excluded.csv"),
        de.validate(public_data / "openimages_from_coco100" / "boxes.csv", protocol="open-images"),
        de.validate(public_data / "lvis_val_100" / "lvis_val_100.json", protocol="lvis"),
    ):
        assert issues(found) == []
