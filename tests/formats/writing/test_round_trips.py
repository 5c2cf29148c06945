"""What we write is read back unchanged: by us, by pycocotools and by supervision."""

import json

import numpy as np
import polars as pl
import pytest
import yaml
from PIL import Image
from polars.testing import assert_frame_equal
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import polars_deteval as de
from tests.formats.writing.exports import HEIGHT, NAMES, WIDTH, document, results

HELD = [
    ("voc", "box"),
    *((to, one) for to in ("coco", "yolo") for one in ("box", "mask", "keypoints", "rotated")),
]


def counted(run, rule="not_written"):
    return {row["cause"]: row["count"] for row in run.json["findings"] if row["rule"] == rule}


@pytest.mark.parametrize(("seed", "to", "geometry"), [(seed, *held) for seed, held in enumerate(HELD)])
def test_diff_shows_no_change(tmp_path, seed, to, geometry):
    truth = document(geometry, seed)
    assert de.write(truth, tmp_path / "out", format=to).is_empty()
    de.write(tmp_path / "out", tmp_path / "back.json")
    shape = {"geometry": geometry, "sigmas": [0.05] * 4 if geometry == "keypoints" else None}
    tolerance = 1.9 if geometry == "mask" else 1e-4  # A traced outline follows whole pixels.
    assert repr(de.diff(truth, tmp_path / "out", tolerance=tolerance, **shape)) == "Diff(unchanged=30)"
    given, back = (de.read(one, geometry=geometry).annotations for one in (truth, tmp_path / "back.json"))
    column = {"box": "w", "rotated": "corners"}.get(geometry, geometry)
    assert_frame_equal(given["label", column], back["label", column], abs_tol=1e-5)


def test_coco_keeps_all_that_it_was_given(tmp_path):
    truth = document("mask")
    for one, pose in zip(truth["annotations"], document("keypoints")["annotations"], strict=True):
        one |= {"keypoints": pose["keypoints"], "num_keypoints": 3, "area": 99.5, "reviewer": {"id": 4}}
    truth["annotations"][1]["segmentation"] = []
    truth["annotations"][3]["corners"] = document("rotated")["annotations"][3]["corners"]
    truth["annotations"][2] |= {"iscrowd": 1, "segmentation": {"size": [HEIGHT, WIDTH], "counts": "0b0n]g0"}}
    truth["categories"][1] |= {"name": "cat", "keypoints": list("abcd"), "skeleton": [[1, 2]]}
    de.write(truth, tmp_path / "out.json")
    assert json.loads((tmp_path / "out.json").read_bytes()) == {"generator": "deteval", **truth}


def test_a_turned_box_is_not_turned_twice(tmp_path):
    truth = document()
    for number, one in enumerate(truth["annotations"]):
        one["attributes"]["rotation"] = 30.0 * (number % 2)
    for to in ("coco", "voc"):
        de.write(truth, tmp_path / to, format=to)
        boxes = (de.read(one).annotations["x", "y", "w", "h"] for one in (truth, tmp_path / to))
        assert_frame_equal(*boxes, abs_tol=1e-5)
    assert_frame_equal(
        *(de.read(one, geometry="rotated").annotations[["corners"]] for one in (truth, tmp_path / "coco"))
    )


def test_yolo_traces_any_mask_exactly(tmp_path):
    pixels = np.random.default_rng(0).random((HEIGHT, WIDTH, 30)) < 0.55
    pixels[20:], pixels[:, 25:] = False, False  # Holes, islands, and pixels that meet at a corner.
    truth = document()
    for one, rle in zip(
        truth["annotations"], coco_mask.encode(np.asfortranarray(pixels, np.uint8)), strict=True
    ):
        one["segmentation"] = {"size": rle["size"], "counts": rle["counts"].decode()}
    de.write(truth, tmp_path / "out", format="yolo")
    lines = [
        line for file in sorted(tmp_path.glob("out/labels/val/*")) for line in file.read_text().splitlines()
    ]
    polygons = [
        (np.array(line.split()[1:], float).reshape(-1, 2) * (WIDTH, HEIGHT)).ravel().tolist()
        for line in lines
    ]
    assert (coco_mask.decode(coco_mask.frPyObjects(polygons, HEIGHT, WIDTH)) == pixels).all()


@pytest.mark.parametrize(("kind", "geometry"), [("bbox", "box"), ("segm", "mask")])
def test_pycocotools_scores_what_went_through_yolo(tmp_path, kind, geometry):
    truth = document(geometry)
    found = results(truth)
    if geometry == "mask":
        for one, other in zip(found, truth["annotations"], strict=True):
            shift = one.pop("bbox")[0] - other["bbox"][0]
            one["segmentation"] = [[round(number + shift) for number in other["segmentation"][0]]]
    de.write(truth, tmp_path / "truth.json")
    de.write(found, tmp_path / "predicted", format="yolo", truth=truth)
    de.write(tmp_path / "predicted", tmp_path / "found.json", truth=tmp_path / "truth.json")
    official = COCO(tmp_path / "truth.json")
    scoring = COCOeval(official, official.loadRes(str(tmp_path / "found.json")), kind)
    for step in (scoring.evaluate, scoring.accumulate, scoring.summarize):
        step()
    assert 0.1 < scoring.stats[0] == pytest.approx(de.evaluate(truth, found).metrics["AP"], abs=1e-12)


@pytest.mark.parametrize("to", ["voc", "yolo", "coco"])
def test_detections_keep_their_score(tmp_path, to):
    truth = document()
    de.write(truth, tmp_path / "truth", format=to)
    de.write(results(truth), tmp_path / "found", format=to, truth=truth)
    wanted = de.evaluate(truth, results(truth)).metrics["AP"]
    assert de.evaluate(tmp_path / "truth", tmp_path / "found").metrics["AP"] == pytest.approx(wanted)


def test_named_detections_with_no_truth_keep_their_names(tmp_path):
    found = pl.DataFrame({"file_name": "im 1.v2.png", "label": ["no", "cat"], "score": [0.5, 0.25]})
    de.write(found.with_columns(x=1, y=2, w=3, h=4), tmp_path / "found.json")
    rows = de.read(document(), tmp_path / "found.json").detections
    assert rows.select("image_id", "label", "score").rows() == [(11, "no", 0.5), (11, "cat", 0.25)]


@pytest.mark.parametrize(
    ("to", "geometry"), [("coco", "mask"), ("yolo", "box"), ("yolo", "rotated"), ("voc", "box")]
)
def test_supervision_reads_it(tmp_path, to, geometry):
    loader = pytest.importorskip("supervision").DetectionDataset
    truth, out, pictures = document(geometry), tmp_path / "out", str(tmp_path)
    for image in truth["images"]:
        Image.new("RGB", (WIDTH, HEIGHT)).save(tmp_path / image["file_name"])
    de.write(truth, out, format=to)
    if to == "coco":
        read = loader.from_coco(pictures, str(out), force_masks=True)
    elif to == "yolo":
        read = loader.from_yolo(
            pictures, f"{out}/labels/val", f"{out}/data.yaml", is_obb=geometry == "rotated"
        )
    else:
        read = loader.from_pascal_voc(pictures, f"{out}/Annotations")
    rows = [read.annotations[path] for path in sorted(read.image_paths)]
    assert [read.classes[number] for one in rows for number in one.class_id] == (NAMES * 8)[:30]
    boxes = np.array([one["bbox"] for one in truth["annotations"]])
    # supervision takes a pixel off VOC's near corner.
    corners = np.hstack([boxes[:, :2] - (to == "voc"), boxes[:, :2] + boxes[:, 2:]])
    np.testing.assert_allclose(np.concatenate([one.xyxy for one in rows]), corners, atol=1e-3)


def test_what_a_format_cannot_hold_is_counted(deteval, tmp_path):
    truth = document("mask")
    truth["annotations"][0]["iscrowd"] = 1
    truth["annotations"][1]["image_id"] = 999
    truth["annotations"][2]["segmentation"] = []
    (source := tmp_path / "truth.json").write_text(json.dumps(truth))
    yolo = deteval("convert", source, tmp_path / "yolo" / "data.yaml", "--json")
    assert (yolo.status, list(yolo.json["tables"].values())) == (0, [28])
    assert list(counted(yolo, "row_not_written").values()) == [1, 1]
    assert counted(yolo)["the format can't hold the attributes occluded, note"] == 30
    assert counted(yolo)["the format can't hold a box among polygons, so it is written as its rectangle"] == 1
    voc = deteval("convert", source, tmp_path / "voc", "--to", "voc", "--json")
    assert counted(voc)["the format can't hold their masks"] == 28
    back = de.read(tmp_path / "voc").annotations
    assert (back["iscrowd"].sum(), set(back["note"]), back["occluded"].n_unique()) == (1, {"=1+1", "<b>"}, 2)


def test_splits_survive_each_format(tmp_path):
    truth, splits = document(), ["train", "train", "valid", "test", "train", "test"]
    for image, split, number in zip(truth["images"], splits, (0, 1, 0, 3, 4, 5), strict=True):
        image |= {"split": split, "file_name": f"{split}/{number}.jpg"}
    source = truth
    for to in ("yolo", "voc", "yolo", "coco"):
        de.write(source, source := tmp_path / f"{len(list(tmp_path.iterdir()))}", format=to)
    tables = de.read(source)
    counts = tables.annotations.join(tables.images, on="image_id")["split"].value_counts()
    assert (dict(counts.rows()), tables.images.height) == ({"train": 18, "val": 6, "test": 6}, 6)
    assert de.read(tmp_path / "1", split="trainval").images.height == 4


def test_splits_are_added_to_a_yolo_folder_one_at_a_time(tmp_path):
    def write(name, truth):
        (tmp_path / name).write_text(json.dumps(truth))
        de.write(tmp_path / name, tmp_path / "out", format="yolo")

    write("instances_train2017.json", document())
    assert de.read(tmp_path / "out").images.height == 6
    write("valid.json", document(images=4))
    write("valid.json", document(images=2))
    config = yaml.safe_load((tmp_path / "out" / "data.yaml").read_bytes())
    assert config == {"train": "images/train", "val": "images/val", "nc": 4, "names": dict(enumerate(NAMES))}
    assert [de.read(tmp_path / "out", split=name).images.height for name in ("train", "val")] == [6, 2]
    with pytest.raises(de.InputError, match="holds the split train with other classes"):
        write("test.json", document() | {"categories": document()["categories"][:3]})


@pytest.mark.parametrize("to", ["yolo", "voc"])
def test_no_name_leads_out_of_the_folder(tmp_path, to):
    names = [
        "../../up.jpg",
        f"{tmp_path}/abs.jpg",
        "C:\\x\\..\\w.jpg",
        "a.jpg",
        "A.png",
        "..",
        ".hid\n.jpg",
        "長" * 200,
    ]
    truth = document(images=len(names))
    for image, name in zip(truth["images"], names, strict=True):
        image |= {"file_name": name, "split": "../../split"}
    truth["categories"][0]["name"] = "../../class"
    home = tmp_path / "a" / "b"
    de.write(truth, home / "truth", format=to)
    de.write(results(truth), home / "found", format=to, truth=truth)
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    assert all(file.is_relative_to(home / "truth") or file.is_relative_to(home / "found") for file in files)
    labels = [file for file in files if {"labels", "Annotations"} & set(file.parts) and "truth" in file.parts]
    assert len(labels) == len(names)


@pytest.mark.parametrize(("to", "labels"), [("yolo", "labels"), ("voc", "Annotations")])
def test_a_folder_follows_the_rule_for_outputs(tmp_path, to, labels):
    out, elsewhere = tmp_path / "out", tmp_path / "elsewhere"
    de.write(document(), out, format=to)
    (out / "notes.md").write_text("mine")
    de.write(document(images=3), out, format=to)
    assert (de.read(out).images.height, (out / "notes.md").read_text()) == (3, "mine")
    with pytest.raises(de.InputError, match="one of the inputs"):
        de.write(out, out, format=to, force=True)
    with pytest.raises(de.InputError, match="holds other files"):
        de.write(document(), tmp_path, format=to)
    (out / labels).rename(elsewhere)
    (out / labels).symlink_to(elsewhere)
    before = sorted(tmp_path.rglob("*"))
    with pytest.raises(de.InputError, match="leads out of"):
        de.write(document(), out, format=to, force=True)
    assert sorted(tmp_path.rglob("*")) == before


def test_a_file_follows_the_rule_for_outputs(deteval, tmp_path):
    source, other, out = tmp_path / "in.json", tmp_path / "theirs.json", tmp_path / "out.json"
    for file in (source, other):
        file.write_text(json.dumps(document()))
    assert [deteval("convert", source, out).status for _ in range(2)] == [0, 0]
    for words, cause in (
        ([source, "--force"], "one of the inputs"),
        ([other], "is not a COCO file of ours"),
        ([out, "--changes", out], "two outputs"),
        ([out, "--changes", source, "--force"], "one of the inputs"),
        ([tmp_path / "out.xml"], "named like a file"),
    ):
        run = deteval("convert", source, *words)
        assert (run.status, cause in run.err) == (2, True), run.err
    assert source.read_text() == other.read_text() == json.dumps(document())


@pytest.mark.parametrize("to", ["coco", "yolo", "voc"])
def test_a_truth_with_no_objects(tmp_path, to):
    de.write(document() | {"annotations": []}, tmp_path / "out", format=to, fix=True)
    tables = de.read(tmp_path / "out")
    assert (tables.images.height, tables.annotations.height) == (6, 0)


@pytest.mark.parametrize(
    "name",
    ["cvat", "roboflow_coco", "label_studio/data_obb.json", "label_studio/data_polygons.json", "voc_xml"],
)
def test_real_exports(public_data, tmp_path, name):
    source = public_data / "exports" / name
    changes = de.write(source, tmp_path / "clean.json", fix=True)
    relabelled = changes.filter(fix="merge_labels", table_name="annotations").height
    assert de.diff(source, tmp_path / "clean.json").changes.height == relabelled
    assert 0 not in COCO(tmp_path / "clean.json").anns


def test_flags_and_stray_scores_make_no_detections(tmp_path):
    (flagged := tmp_path / "gt.txt").write_text("1,1,5,5,20,40,1,1,1\n1,2,50,5,20,40,0,7,1\n")
    assisted = document()
    assisted["annotations"][0]["score"] = 0.5
    for source, ignored in ((flagged, 1), (assisted, 0)):
        de.write(source, tmp_path / "out.json")
        assert de.read(tmp_path / "out.json").annotations["ignore"].sum() == ignored
        assert all("area" in one for one in COCO(tmp_path / "out.json").anns.values())


def test_the_parts_of_a_voc_object_are_counted(deteval, tmp_path):
    box = "<name>a</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>9</xmax><ymax>9</ymax></bndbox>"
    parts = f"<part>{box}</part>" * 2
    (source := tmp_path / "a.xml").write_text(f"<annotation><object>{box}{parts}</object></annotation>")
    run = deteval("convert", source, tmp_path / "out.json", "--json")
    assert counted(run) == {"the box of an object's <part> is not read": 2}


def test_poses_keep_their_flips_and_a_point_outside_is_named(deteval, tmp_path):
    truth, first, second = document("keypoints"), tmp_path / "first", tmp_path / "second"
    truth["annotations"][0]["keypoints"][0] = WIDTH + 30
    de.write(truth, first, format="yolo")
    with (first / "data.yaml").open("a") as config:
        config.write("flip_idx: [1, 0, 2, 3]\n")
    run = deteval("convert", first, second, "--to", "yolo", "--json")
    assert yaml.safe_load((second / "data.yaml").read_bytes())["flip_idx"] == [1, 0, 2, 3]
    assert [count for cause, count in counted(run, "written_as").items() if "outside" in cause] == [1]


def test_tables_say_which_shapes_they_leave_out(write, coco, deteval, tmp_path):
    objects = [row | {"segmentation": [[1, 1, 9, 1, 9, 9]]} for row in coco["annotations"]]
    source = write("gt.json", coco | {"annotations": objects})
    [loss] = deteval("convert", source, tmp_path / "boxes", "--json").json["findings"]
    assert (loss["rule"], loss["count"]) == ("not_written", len(objects))
    assert "--geometry mask" in loss["message"]
    assert (
        deteval("convert", source, tmp_path / "masks", "--geometry", "mask", "--json").json["findings"] == []
    )
