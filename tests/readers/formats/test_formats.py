import pytest
from PIL import Image

from polars_deteval.errors import InputError
from polars_deteval.readers import read

VOC = """<annotation><filename>stale.jpg</filename><size><width>200</width><height>100</height></size>
<object><name>person</name><difficult>1</difficult><pose>Left</pose>
  <part><name>head</name><bndbox><xmin>1</xmin><ymin>1</ymin><xmax>2</xmax><ymax>2</ymax></bndbox></part>
  <bndbox><xmin>10</xmin><ymin>20.5</ymin><xmax>40</xmax><ymax>60</ymax></bndbox></object>
<object><name>kite</name><polygon/></object></annotation>"""


def test_voc(write, boxes, notes):
    folder = write("voc/b.xml", VOC).parent
    write("voc/a.xml", "\ufeff" + VOC.replace("<difficult>1", "<difficult>0").replace(">40<", ">wide<"))
    write("voc/c.xml", "<annotation/>")
    write("voc/._a.xml", b"\0")
    tables = read(folder)
    assert tables.images["image_id"].to_list() == ["a", "b", "c"]
    assert boxes(tables.annotations) == [
        ("a", "person", 10, 20.5, None, 39.5),
        ("b", "person", 10, 20.5, 30, 39.5),
    ]
    assert tables.annotations.select("ignore", "difficult", "pose").rows() == [
        (False, False, "Left"),
        (True, True, "Left"),
    ]
    assert len(notes(tables, "unsupported_shape")) == 2
    provenance = tables._provenance
    assert provenance.notes.filter(rule="column_type")["source"].to_list() == [str(folder / "a.xml")]
    assert provenance.source_files["annotations"].rows() == [
        (1, str(folder / "a.xml")),
        (2, str(folder / "b.xml")),
    ]
    assert provenance.truth_box_format is None
    with pytest.raises(InputError, match="leave out --truth-box-format"):
        read(folder, truth_box_format="xywh")


@pytest.mark.parametrize(
    ("text", "cause"),
    [('<!DOCTYPE a [<!ENTITY e "x">]><annotation>&e;</annotation>', "entities"), (VOC[:90], "not valid XML")],
)
def test_bad_xml_names_its_file(write, text, cause):
    with pytest.raises(InputError, match=rf"a\.xml: .*{cause}"):
        read(write("voc/a.xml", text).parent)


@pytest.fixture
def yolo(write, tmp_path):
    for name in ("val/a", "val/empty", "val/missing", "train/t"):
        Image.new("L", (200, 100)).save(write(f"images/{name}.png", b""))
    write("labels/val/a.txt", "0 0.2 0.35 0.2 0.5\r\n\r\n1.0 0.1 0.1 0.3 0.2 0.2 0.6\r\n")
    write("labels/val/empty.txt", "")
    write("labels/train/t.txt", "1 0.5 0.5 1 1")
    return write("data.yaml", "path: .\ntrain: images/train\nval: images/val\nnames:\n  0: cat\n  1: no\n")


def test_yolo(yolo, write, boxes, notes):
    write("val.txt", "./images/val/a.png\n./images/val/empty.png\n./images/val/missing.png\n")
    listing = write("listing.yaml", "val: val.txt\nnames: [cat, no]")
    moved = write("moved.yaml", "path: /elsewhere\nval: ../x/images\nnames: [cat, no]")
    for source in (yolo, yolo.parent, yolo.parent / "labels/val", listing, moved):
        tables = read(source)
        assert tables.images.select("image_id", "width").rows() == [
            ("a", 200),
            ("empty", 200),
            ("missing", 200),
        ]
        assert tables.annotations["label"].to_list() == ["cat", "no"]
        assert [box[2:] for box in boxes(tables.annotations)] == [pytest.approx((20, 10, 40, 50))] * 2
        assert notes(tables, "enclosing_box") == ["line 3: polygon"]
    assert boxes(read(yolo, split="train").annotations) == [("t", "no", 0, 0, 200, 100)]
    with pytest.raises(InputError, match="choose --split from: train, val"):
        read(yolo, split="test")


def test_yolo_keypoints_are_not_a_polygon(yolo, write, boxes):
    write("labels/train/t.txt", "1 0.5 0.5 1 1 0.1 0.1 0.2 0.2")
    pose = write("pose.yaml", "val: images/train\nkpt_shape: [2, 2]")
    assert boxes(read(pose).annotations) == [("t", "1", 0, 0, 200, 100)]


def test_yolo_sizes_follow_exif_or_come_from_a_list(write):
    folder = write("set/a.txt", "0 0.5 0.5 1 1").parent
    with pytest.raises(InputError, match=r"no size .*--images"):
        read(folder)
    sized = read(folder, images=write("sizes.csv", "file_name,width,height\na.jpg,8,4\nb.jpg,8,4"))
    assert (sized.annotations["w"][0], sized.images.height) == (8, 2)
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.new("L", (8, 4)).save(folder / "a.jpg", exif=exif)
    assert read(folder).annotations.select("w", "h").row(0) == (4, 8)


@pytest.mark.parametrize(
    ("name", "text", "options"),
    [
        ("a.txt", "0 0.2 0.35 0.2 0.5 0.9", {}),
        ("a.txt", "0 0.2 0.35 0.2 0.5 0.9", {"box_format": "rel-cxcywh"}),
        ("a.txt", "0 0.1 0.1 0.3 0.2 0.2 0.6 0.9", {}),
        ("a.txt", "0 0.9 0.2 0.35 0.2 0.5", {"box_format": "rel-cxcywh", "detections_format": "text"}),
        ("a.txt", "0 0.9 0.1 0.1 0.2 0.5", {"box_format": "rel-xywh"}),
        ("a.txt", "cat 0.9 20 10 60 60", {}),
        ("a.txt", "cat\t20 10 60 60 0.9", {}),
        ("a.txt", "cat 0,9 20,0 10 60 60", {}),
        ("a.txt", "cat 0.9 20 10 40 50", {"box_format": "xywh"}),
        ("a.txt", "cat -1 -1 -10 20 10 60 60 -1 -1 -1 -1000 -1000 -1000 -10 0.9", {}),
        ("comp4_det_test_cat.txt", "a 0.9 20 10 60 60", {}),
        ("cat.txt", "a 0.9 20 10 60 60", {"detections_format": "voc-results"}),
    ],
)
def test_detections_in_text_files(yolo, write, name, text, options):
    detections = read(yolo, write(f"found/{name}", text).parent, **options).detections
    assert detections.select("image_id", "label").rows() == [("a", "cat")]
    assert detections.select("x", "y", "w", "h", "score").row(0) == pytest.approx((20, 10, 40, 50, 0.9))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("0 0.2 0.35 0.2 0.5", r"a\.txt: line 1 .*save_conf=True"),
        ("cat 0.9 1 2 3 4\ncat 1 2 3", r"a\.txt: line 2 "),
        ("0 0.05 0.5 0.5 0.2 0.2", "the first or the last"),
    ],
)
def test_text_detections_that_are_unclear(yolo, write, text, cause):
    with pytest.raises(InputError, match=cause):
        read(yolo, write("found/a.txt", text).parent)


def test_text_truth(write, boxes):
    folder = write("t/a.txt", 'traffic light 1 2 4 6 difficult\n"class 1" 1 2 4 6').parent
    tables = read(folder)
    assert boxes(tables.annotations) == [("a", "traffic light", 1, 2, 3, 4), ("a", "class 1", 1, 2, 3, 4)]
    assert tables.annotations["ignore"].to_list() == [True, False]
    write("t/a.txt", "cat 0.9 1 2 4 6")
    with pytest.raises(InputError, match="a label and four numbers"):
        read(folder)


def test_kitti(write, boxes):
    text = "Car 0.50 2 1.85 10 20 40 60 1.6 1.8 3.6 -16 2.3 58.4 1.57\n"
    text += "DontCare -1 -1 -10 1 2 4 6 -1 -1 -1 -9 -9 -9 -10"
    annotations = read(write("label_2/000007.txt", text).parent).annotations
    assert boxes(annotations) == [("000007", "Car", 10, 20, 30, 40), ("000007", "DontCare", 1, 2, 3, 4)]
    assert annotations.select("truncated", "occluded", "z_3d").row(0) == (0.5, 2, 58.4)


def test_cvat_images(write, boxes, notes):
    text = """<annotations><meta><task><labels><label><name>car</name></label><label><name>bus</name></label>
    </labels></task></meta><image id="0" name="a.jpg" width="200" height="100"><tag label="night"/>
    <box label="car" occluded="1" xtl="10" ytl="20" xbr="40" ybr="60">
      <attribute name="parked">true</attribute></box>
    <box label="car" occluded="0" xtl="10" ytl="20" xbr="40" ybr="60" rotation="90"/>
    <polygon label="car" points="1,2;4,3;2,6"/><ellipse label="car" cx="5" cy="5" rx="2" ry="1"/>
    <mask label="car" rle="0, 4" left="1" top="2" width="2" height="2"/><points label="car" points="1,1"/>
    </image><image id="1" name="b.jpg" width="200" height="100"/></annotations>"""
    tables = read(write("annotations.xml", text))
    expected = [(10, 20, 30, 40), (5, 25, 40, 30), (1, 2, 3, 4), (3, 4, 4, 2), (1, 2, 2, 2)]
    assert [box[2:] for box in boxes(tables.annotations)] == [pytest.approx(box) for box in expected]
    assert tables.annotations.select("occluded", "parked").row(0) == (1, True)
    assert tables.images["tags"].to_list() == [["night"], None]
    assert tables.categories["label"].to_list() == ["car", "bus"]
    assert (len(notes(tables, "enclosing_box")), len(notes(tables, "unsupported_shape"))) == (4, 1)


def test_cvat_video(write, boxes):
    text = """<annotations><meta><task><start_frame>0</start_frame><stop_frame>2</stop_frame>
    <original_size><width>200</width><height>100</height></original_size></task></meta>
    <track id="4" label="car">
    <box frame="1" outside="0" xtl="1" ytl="2" xbr="4" ybr="6"/>
    <box frame="2" outside="1" xtl="1" ytl="2" xbr="4" ybr="6"/>
    </track></annotations>"""
    tables = read(write("annotations.xml", text))
    assert tables.images.rows() == [(frame, f"frame_00000{frame}", 200, 100) for frame in range(3)]
    assert boxes(tables.annotations) == [(1, "car", 1, 2, 3, 4)]
    assert tables.annotations["track_id"].to_list() == [4]


def test_label_studio(write, boxes, notes):
    def region(name, kind, **value):
        return {
            "id": name,
            "type": kind,
            "from_name": kind,
            "original_width": 200,
            "original_height": 100,
            "value": value,
        }

    box = {"x": 10, "y": 10, "width": 20, "height": 50}
    results = [
        region("a", "rectanglelabels", **box, rectanglelabels=["cat"]),
        region("a", "choices", **box, choices=["asleep"]),
        region("b", "rectangle", **box, rotation=90),
        region("b", "labels", **box, labels=["dog"]),
        region("c", "keypointlabels", x=1, y=1, keypointlabels=["nose"]),
    ]
    tasks = [
        {
            "id": 3,
            "annotations": [
                {"id": 1, "was_cancelled": True, "result": []},
                {"id": 2, "result": results},
                {"result": []},
            ],
            "data": {"image": "/data/upload/1/0a1b2c3d-my%20cat.jpg", "site": "north"},
        },
        {"id": 4, "annotations": [], "data": {"image": "b.jpg"}},
    ]
    tables = read(write("export.json", tasks), write("found/my cat.txt", "cat 0.9 1 2 3 4").parent)
    assert tables.images.rows() == [(3, "0a1b2c3d-my cat.jpg", 200, 100, "north")]
    assert boxes(tables.annotations)[0] == (3, "cat", 20, 10, 40, 50)
    assert boxes(tables.annotations)[1][1:] == pytest.approx(("dog", -30, 10, 50, 40))
    assert tables.annotations["choices"].to_list() == ["asleep", None]
    assert tables.detections["image_id"].to_list() == [3]
    assert [len(notes(tables, rule)) for rule in ("skipped_annotation", "unsupported_shape")] == [3, 1]


def test_bdd_corners_are_inclusive(write, boxes, notes):
    car = {"id": "0", "category": "car", "box2d": {"x1": 10, "y1": 20, "x2": 19, "y2": 39}}
    labels = [car | {"attributes": {"crowd": True, "occluded": False}}, {"category": "lane", "poly2d": []}]
    frames = [{"name": "a.jpg", "attributes": {"weather": "rainy"}, "labels": labels}, {"name": "b.jpg"}]
    scored = [{"name": "a.jpg", "labels": [car | {"score": 0.5}]}]
    challenge = [{"name": "a.jpg", "category": "car", "score": 0.5, "box2d": [10, 20, 19, 39]}]
    for truth, predictions in ((frames, scored), ({"frames": frames}, challenge)):
        tables = read(write("labels.json", truth), write("found.json", predictions))
        assert boxes(tables.annotations) == boxes(tables.detections) == [("a.jpg", "car", 10, 20, 10, 20)]
        assert tables.images["weather"].to_list() == ["rainy", None]
        assert tables.annotations.select("iscrowd", "occluded").row(0) == (True, False)
        assert len(notes(tables, "unsupported_shape")) == 1


def test_open_images(write, coco, boxes):
    text = "ImageID,LabelName,Confidence,XMin,XMax,YMin,YMax,IsGroupOf\n"
    text += "a,/m/01,1,0.25,0.5,0.5,1,1\nb,/m/01,1,0,1,0,1,-1"
    annotations = read(write("boxes.csv", text), images=coco).annotations
    assert boxes(annotations) == [(1, "/m/01", 50, 50, 50, 50), (2, "/m/01", 0, 0, 400, 200)]
    assert annotations["iscrowd"].to_list() == [True, False]
