"""Every task and geometry opens, and is drawn."""

import json
import shutil

import numpy as np
import polars as pl
import pytest

import polars_deteval as de
from tests.engines.shards.sharding import SHAPES, shaped
from tests.tasks.panoptic.test_panoptic import files, scene
from tests.views.explorer.conftest import EXAMPLES
from tests.views.explorer.site import Site, counting_links, saved

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning:pycocotools")

BOXES = pl.DataFrame({"image_id": [1, 2, 3], "label": "cat", "x": 0, "y": 0, "w": 20, "h": 20})


@pytest.mark.parametrize("geometry", SHAPES)
def test_shapes_are_drawn_on_a_blank_frame(tmp_path, geometry):
    site = Site(saved(de.evaluate(*shaped(geometry, tmp_path), geometry=geometry), tmp_path))
    assert counting_links(site.get())
    page = site.get("case", outcome="tp", threshold=0.6)
    assert '<g class="shape truth tp"' in page
    assert ('<path class="points"' in page) == (geometry == "keypoints")


def test_points_and_given_pairs_are_listed(tmp_path):
    points = pl.DataFrame({"image_id": ["a", "b"], "cx": 0.0, "cy": 0.0, "cz": 0.0})
    ids = BOXES.select("image_id", "label")
    runs = {
        "points": de.evaluate(
            points.with_columns(diameter=5.0), points[:1].with_columns(score=0.5), protocol="luna16"
        ),
        "pairs": de.evaluate(
            ids,
            ids.with_columns(score=0.5),
            pairs=pl.DataFrame({"detection_id": 1, "annotation_id": 1, "iou": 0.6}),
        ),
    }
    for name, run in runs.items():
        site = Site(saved(run, tmp_path, name))
        assert "case=2" in site.get()
        assert "no place in a picture" in site.get("case")
        assert site.cases(outcome="tp").height == 1
    assert site.cases(outcome="tp", threshold=0.7).height == 0
    assert site.metrics(threshold=0.7)["AP"] == 0


def test_label_maps_are_read_again_or_said_to_be_gone(tmp_path):
    folder = shutil.copytree(EXAMPLES / "segmentation", tmp_path / "maps")
    options = {"label_map": folder / "classes.txt", "metadata": folder / "metadata.csv"}
    run = de.evaluate_segmentation(folder / "truth", folder / "predictions", **options)
    site = Site(path := saved(run, tmp_path))
    for link, count in counting_links(site.get())[::3]:
        assert site.cases(link)["pixels"].sum() == count
    assert site.get("case").count('class="viewport"') == 3
    perfect = de.evaluate_segmentation(folder / "truth", folder / "truth", **options)
    both = Site(path, saved(perfect, tmp_path, "perfect"))
    assert set(both.cases()["found_by"]) == {"perfect"}
    assert "wrong pixels in run" in both.get()
    shutil.rmtree(folder)
    assert "no longer where they were read" in site.get("gallery")


def test_a_class_has_the_pixels_that_are_wrongly_given_to_it(tmp_path):
    truth = np.zeros((4, 4), np.uint8)
    truth[0] = 1
    predicted = truth.copy()
    predicted[1], predicted[2, :3] = 1, 2
    run = de.evaluate_segmentation({"a": truth}, {"a": predicted}, label_map=["road", "car", "bus"])
    site = Site(saved(run, tmp_path))
    counts = dict(counting_links(site.get()))
    for label, pixels in {"road": 7, "car": 4, "bus": 3}.items():
        assert counts[f"/gallery?token=secret&label={label}&outcome=wrong"] == pixels
        assert site.cases(label=label, outcome="wrong")["pixels"].sum() == pixels
    assert "No case matches" in site.get(where="image_id = 'b'")


def test_a_panoptic_run(tmp_path):
    run = de.evaluate_panoptic(*files(tmp_path, *scene(0)))
    site = Site(saved(run, tmp_path))
    assert "data:image" in site.get()
    assert "No case matches" in site.get(where="half = 7")
    assert site.cases(outcome="fn").height == run.class_metrics()["fn"].sum() > 0
    assert site.get("case").count('class="viewport"') == 3
    assert site.metrics(**{"by.half": 1})["PQ"] == pytest.approx(run.summary("half")["PQ"][1], abs=0.00051)


def test_an_audit_opens_its_findings_even_on_broken_rows(tmp_path):
    broken = pl.concat([BOXES, BOXES[:1].with_columns(label=pl.lit("dog")), BOXES[1:2].with_columns(w=None)])
    site = Site(saved(de.validate(broken), tmp_path))
    assert "rule=conflicting_labels" in site.get()
    assert site.cases(where="w is null").height == 1
    assert site.get("case", view="findings", rule="conflicting_labels").count('<g class="shape truth') == 2
    assert "finite_box" in site.get(view="findings")


def test_a_finding_of_a_run_opens_its_rows(tmp_path):
    found = pl.concat([BOXES, BOXES[:1]]).with_columns(score=pl.col("image_id") / 4)
    run = de.evaluate(BOXES, found)
    site = Site(saved(run, tmp_path))
    assert "rule=duplicate_box" in site.get()
    count = run.findings.filter(rule="duplicate_box").collect()["count"].item()
    assert site.cases(view="findings", rule="duplicate_box")["image_id"].to_list() == [1] * count
    assert '<g class="shape detection fp' in site.get("gallery", view="findings")


def test_a_finding_without_rows_is_no_link(tmp_path):
    truth = json.loads((EXAMPLES / "truth.json").read_text())
    truth["annotations"] = [{**one, "segmentation": [[0, 0, 9, 0, 9, 9]]} for one in truth["annotations"]]
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    page = Site(saved(de.evaluate(tmp_path / "truth.json", EXAMPLES / "detections.json"), tmp_path)).get()
    assert "<code>unused_geometry</code>" in page


def test_a_miss_says_what_became_of_its_object(site):
    assert site.get("gallery", label="cyclist", outcome="fn", page=1).count("taken for pedestrian") > 5
    assert "detected too loosely" in site.get("gallery", where="outcome = 'fn' and error is null")


def test_slices_that_share_cases_say_so(site):
    assert "counts in every slice" in site.get(by="occluded")
    assert "count in several slices" in site.get(by="tags")
    assert "several slices" not in site.get(by="weather")


def test_a_cut_off_says_which_metrics_it_decides(site):
    assert site.metrics(min_score=0.5)["AP"] == site.metrics()["AP"]
    assert "The cut-off decides only precision, recall" in site.get("gallery", min_score=0.5)


def test_suspect_labels(site, example):
    assert (
        site.cases(view="suspects")["suspicion"].to_list() == example.suspect_labels()["suspicion"].to_list()
    )
    assert "suspicion" in site.get(view="suspects")
    assert "suspicion" in site.get("case", view="suspects")
