"""Files that come close to being read as something else, each with its right value."""

import itertools
import json
import os
import sys
import time
import unicodedata

import polars as pl
import pytest
from PIL import Image

from polars_deteval.errors import InputError
from polars_deteval.formats import read

BOX = "<bndbox><xmin>10</xmin><ymin>20</ymin><xmax>50</xmax><ymax>40</ymax></bndbox>"


def test_accents_join_however_they_are_spelled(coco, result):
    coco["images"][0]["file_name"], coco["categories"][0]["name"] = "café.jpg", "bébé"
    apart = unicodedata.normalize("NFD", "café bébé").split()
    row = {"file_name": f"{apart[0]}.jpg", "label": apart[1], "bbox": [1, 2, 3, 4], "score": 0.5}
    assert read(coco, [row]).detections.select("image_id", "label").rows() == [(1, "bébé")]
    mapped = read(coco, [result(category_id=0)], label_map=[apart[1]])
    assert mapped.detections["label"].to_list() == ["bébé"]


def test_an_empty_name_is_no_class():
    assert read([{"image_id": 1, "label": "", "bbox": [1, 2, 3, 4]}]).annotations["label"].to_list() == [None]


def test_a_row_of_values_is_not_taken_for_the_header(write, coco):
    sidecar = write("m.csv", "file_name,camera,side\na.jpg,top,left\nb.jpg,roof,right")
    assert read(coco, metadata=sidecar).images["side"].to_list() == ["left", "right"]


def test_points_between_semicolons_may_be_thousands(write):
    header = "image_id;label;x;y;w;h\n"
    with pytest.raises(InputError, match=r"'1\.200' could be a fraction or thousands"):
        read(write("t.csv", header + "1;cat;1.200;20;30;40"))
    assert read(write("t.csv", header + "1;cat;1.200;20.5;30;40")).annotations["x"][0] == 1.2
    assert read(write("t.csv", header + "1;cat;1.200;20,5;30;40")).annotations["x"][0] == 1200


def test_a_box_in_one_cell_is_not_one_number(write, boxes):
    path = write("t.csv", 'image_id,label,bbox\n1,cat,"100,200,300,400"')
    assert boxes(read(path).annotations) == [(1, "cat", 100, 200, 300, 400)]


def test_ultralytics_mixes_numbers_and_stems(coco, result):
    coco["images"][0]["file_name"] = "007.jpg"
    assert read(coco, [result(image_id=7), result(image_id="b")]).detections["image_id"].to_list() == [1, 2]


def test_ids_that_fit_the_file_names_too_are_noted_with_the_way_out(coco, result):
    coco["images"][0]["file_name"], coco["images"][1]["file_name"] = "002.jpg", "001.jpg"
    by_id = read(coco, [result(image_id=1)])
    assert by_id.detections["image_id"].to_list() == [1]
    assert "`columns={'image_id': 'file_name'}`" in by_id._provenance.notes["remedy"][0]
    by_stem = read(coco, [result(image_id=1)], columns={"image_id": "file_name"})
    assert by_stem.detections["image_id"].to_list() == [2]
    assert by_stem.annotations["image_id"].to_list() == [1, 2]


def test_a_picture_may_be_called_train(write, coco):
    coco["images"][1]["file_name"] = "train.jpg"
    write("found/a.txt", "cat 0.9 1 2 30 40")
    write("found/val.txt", "images/a.jpg\nimages/train.jpg")
    folder = write("found/train.txt", "dog 0.8 1 2 30 40").parent
    assert read(coco, folder).detections.select("image_id", "label").rows() == [(1, "cat"), (2, "dog")]


def test_a_score_after_fractions_is_found_from_many_boxes(write, coco):
    lines = [f"cat {0.2 + i / 50} 0.5 0.1 0.1 0.9" for i in range(20)]
    detections = read(coco, write("found/a.txt", "\n".join(lines)).parent, box_format="rel-cxcywh").detections
    assert detections.select("x", "y", "w", "h", "score").row(0) == pytest.approx((30, 45, 20, 10, 0.9))


def test_yolo_keypoints_are_no_polygon_and_a_track_id_is_no_score(write, tmp_path):
    write("set/labels/val/a.txt", "0 .5 .5 .2 .2 .45 .45 .55 .55")
    (tmp_path / "set/images/val").mkdir(parents=True)
    Image.new("L", (200, 100)).save(tmp_path / "set/images/val/a.png")
    truth = write("set/data.yaml", "val: images/val\nkpt_shape: [2, 2]\nnames: [cat]")
    detections = read(truth, write("found/a.txt", "0 .5 .5 .2 .2 .45 .45 .55 .55 .9").parent).detections
    assert detections.select("x", "y", "w", "h", "score").row(0) == pytest.approx((80, 40, 40, 20, 0.9))
    with pytest.raises(InputError, match="a score from 0 to 1"):
        read(truth, write("found/a.txt", "0 .5 .5 .2 .2 7").parent)


@pytest.mark.parametrize(
    ("body", "objects"),
    [
        (f"<Object><name>cat</name>{BOX}</Object>", 0),
        (f"<objects><object><name>cat</name>{BOX}</object></objects>", 0),
        (f"<object><name>cat</name>{BOX}{BOX}</object>", 1),
    ],
)
def test_voc_boxes_out_of_place_are_counted(write, notes, body, objects):
    tables = read(write("a.xml", f"<annotation>{body}</annotation>"))
    assert (tables.annotations.height, len(notes(tables, "skipped_annotation"))) == (objects, 1)


def test_cvats_rotation_in_voc(write, boxes):
    angle = "<attributes><attribute><name>rotation</name><value>90.0</value></attribute></attributes>"
    path = write("a.xml", f"<annotation><object><name>cat</name>{BOX}{angle}</object></annotation>")
    assert boxes(read(path).annotations)[0][2:] == pytest.approx((20, 10, 20, 40))


def test_label_studio_regions_of_an_unknown_kind_are_counted(notes):
    region = {"id": "r", "type": "vector", "original_width": 9, "original_height": 9, "value": {}}
    tables = read([{"id": 1, "data": {"image": "a.jpg"}, "annotations": [{"result": [region]}]}])
    assert notes(tables, "unsupported_shape") == ["vector r of task 1"]


def test_label_studios_short_export_is_refused():
    region = {"x": 1, "y": 2, "width": 3, "height": 4, "labels": ["cat"], "original_width": 9}
    with pytest.raises(InputError, match="JSON-MIN"):
        read([{"id": 1, "image": "a.jpg", "annotator": 1, "label": [region]}])


def test_points_without_detections_have_no_notes():
    tables = read(
        [{"seriesuid": 1, "coordX": 1, "coordY": 2, "coordZ": 3, "diameter_mm": 4}], protocol="luna16"
    )
    assert tables._provenance.notes.is_empty()


def test_swapped_arguments(coco, result):
    with pytest.raises(InputError, match="give the truth first"):
        read([result()], coco)


def test_a_key_that_only_a_later_record_has_is_kept(write, coco, result):
    records = [result(segmentation={"counts": "}"}), result(tracked=True)]
    assert read(coco, write("d.json", records)).detections["tracked"].to_list() == [None, True]


@pytest.mark.parametrize("join", ["\r".join, lambda lines: f"[{','.join(lines)}]"])
def test_json_lines_in_other_shapes(write, coco, result, join):
    path = write("d.jsonl", join([json.dumps(result(score=score)) for score in (0.5, 0.25)]))
    assert read(coco, path).detections["score"].to_list() == [0.5, 0.25]


def test_an_arrow_stream_cut_between_batches(tmp_path):
    path = tmp_path / "t.arrows"
    pl.DataFrame({"image_id": [1], "label": "cat", "bbox": [[1, 2, 3, 4]]}).write_ipc_stream(path)
    path.write_bytes(path.read_bytes()[:-8])
    with pytest.raises(InputError, match="end-of-stream"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("t.json", "[" * 100_000, "nests too deeply"),
        ("t.yaml", "names:\n" + "- " * 2000, "nests too deeply"),
        ("t.yaml", "a: &a [x]\npath: [*a, *a]\nval: v", "not a YOLO data.yaml"),
        ("t.xml", '<!DOCTYPE a [<!ENTITY x "y">]><annotation>&x;</annotation>', "entities"),
        ("t.csv", ",".join(f"c{i}" for i in range(1001)), "over the limit of 1,000"),
        ("t.json", [{f"c{i}": 1} for i in range(1001)], "over the limit of 1,000"),
    ],
    ids=range(6),
)
def test_limits_on_shape(write, name, content, cause):
    with pytest.raises(InputError, match=cause):
        read(write(name, content))


@pytest.mark.parametrize(("name", "mib"), [("t.json", 4096), ("t.csv", 4096), ("t.xml", 1024), ("t.yaml", 4)])
def test_limits_on_size(write, name, mib):
    path = write(name, "x")
    os.truncate(path, (mib << 20) + 1)
    with pytest.raises(InputError, match=f"over the limit of {mib:,} MiB"):
        read(path)


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("t.json", [{"image_id": 1, "label": "cat", "bbox": [1, 2, 3, 4]}]),
        ("t.json", [{"image_id": 1, "label": "a cat", "bbox": [1, 2, 3, 4]}]),
        ("t.csv", "image_id,label,x,y,w,h\n1,cat,1,2,3,4"),
        ("t.xml", f"<annotation><object><name>cat</name>{BOX}</object></annotation>"),
        ("t.txt", "cat 1 2 3 4"),
    ],
)
def test_a_slow_read_shows_progress_on_a_terminal(write, monkeypatch, capsys, name, content):
    monkeypatch.setattr(
        time, "monotonic", itertools.count(time.monotonic()).__next__
    )  # A look takes a second.
    monkeypatch.setattr(sys.stderr, "isatty", lambda: True)
    monkeypatch.setenv("TERM", "xterm")
    assert read(write(name, content)).annotations.height == 1
    assert "Reading" in capsys.readouterr().err


def test_five_numbers_in_a_box_are_told_about_radians(coco, result):
    with pytest.raises(InputError, match=r"5 numbers.*radians"):
        read(coco, [result(bbox=[10, 20, 30, 40, -25])], geometry="rotated")


def test_results_of_dotas_tiles_are_told_to_merge(write):
    truth = write("labelTxt/P0001.txt", "0 0 9 0 9 9 0 9 ship 0").parent
    found = write("results/Task1_ship.txt", "P0001__1__300___0 0.9 0 0 9 0 9 9 0 9").parent
    with pytest.raises(InputError, match=r"tiles \(.?P0001__1__300___0.*merge"):
        read(truth, found)
