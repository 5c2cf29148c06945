"""A table as people make it gives the numbers of its clean twin, which are pycocotools'."""

import copy
import uuid

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import yaml
from PIL import Image
from pycocotools import mask

import polars_deteval as de
from tests.formats.twins import (
    AP,
    BY_WEATHER,
    CLASS_ID,
    DETECTIONS,
    FILE,
    ID,
    IDS,
    IMAGES,
    NAMES,
    SIDES,
    TRUTH,
    WEATHER,
    official,
)
from tests.oracles import close


def ap(*sides, **options):
    return de.evaluate(*sides, **options).metrics["AP"]


def by_weather(*sides, **options):
    return dict(de.evaluate(*sides, **options).summary("weather")["weather", "AP"].rows())


def as_csv(path, rows, **options):
    rows.write_csv(path, **options)
    return path


@pytest.mark.parametrize("column", ["filename", "path", "source", "video_path"])
def test_a_video_file_beside_a_frame_is_half_of_the_key(column):
    keys = {column: pl.format("clips/v{}.mp4", ID % 3), "frame": ID // 3}
    assert ap(*(side.with_columns(**keys).drop("image_id") for side in SIDES)) == close(AP)


@pytest.mark.parametrize(
    ("whole", "part"), [("file_name", "page"), ("folder", "file_name"), ("video", "image_id")]
)
def test_images_that_share_a_key_are_refused_and_the_remedy_works(whole, part):
    keys = {whole: pl.format("doc{}", ID % 3), part: (ID // 3).cast(pl.String)}
    sides = [side.select(pl.exclude("image_id"), **keys) for side in SIDES]
    renames = {old: new for old, new in ((whole, "video"), (part, "frame")) if old != new}
    with pytest.raises(de.ValidationError, match="merged_images") as refused:
        de.evaluate(*sides)
    assert f"`columns={renames}`" in str(refused.value)
    assert ap(*sides, columns=renames) == close(AP)


def test_videos_join_whatever_their_folder_suffix_and_zeros():
    truth, found = (side.with_columns(frame=ID // 3) for side in SIDES)
    truth = truth.with_columns(video=pl.format("clips/00{}.mp4", ID % 3)).drop("image_id")
    assert ap(truth, found.with_columns(video=ID % 3).drop("image_id")) == close(AP)


@pytest.mark.parametrize("column", ["image", "path", "File", "name"])
def test_file_names_outrank_a_sheets_row_numbers(tmp_path, column):
    sheet = IMAGES.reverse().select(FILE.alias(column), "weather").with_row_index("id", 1)
    assert by_weather(TRUTH, DETECTIONS, metadata=as_csv(tmp_path / "m.csv", sheet)) == close(BY_WEATHER)
    assert ap(TRUTH, DETECTIONS, images=sheet.head(9)) == close(official(IDS[-9:]))


def test_numbers_that_are_ids_and_stems_go_by_their_header(tmp_path):
    stem = dict(zip(IDS, IDS[1:] + IDS[:1], strict=True))
    truth = TRUTH | {"images": [one | {"file_name": f"{stem[one['id']]}.jpg"} for one in TRUTH["images"]]}
    sheet = IMAGES.select("weather", stem=ID.replace(stem))
    assert by_weather(truth, DETECTIONS, metadata=as_csv(tmp_path / "m.csv", sheet)) == close(BY_WEATHER)
    listed, lines = tmp_path / "val.txt", "".join(f"{stem[number]}\n" for number in IDS[:9])
    listed.write_text(lines)
    with pytest.raises(de.InputError, match="ids of some images, and the file names of others"):
        de.evaluate(truth, DETECTIONS, images=listed)
    for header, ids in (("file_name", IDS[:9]), ("image_id", IDS[1:10])):
        listed.write_text(f"{header}\n{lines}")
        assert ap(truth, DETECTIONS, images=listed) == close(official(ids))


def test_names_beside_a_models_own_class_ids_decide_in_csv_too(tmp_path):
    found = SIDES[1].with_columns((CLASS_ID * 7).alias("class")).rename({"label": "name"})
    assert ap(TRUTH, as_csv(tmp_path / "found.csv", found)) == close(AP)


@pytest.mark.parametrize("ids", ["label", "category_id"])
def test_a_name_that_is_not_the_classs_stays_metadata(ids):
    sides = (side.select(pl.exclude("label"), CLASS_ID.alias(ids), name=FILE) for side in SIDES)
    assert ap(*sides) == close(AP)


def test_one_blank_cell_leaves_a_column_the_images():
    is_blank = pl.int_range(pl.len()) == ID.is_duplicated().arg_max()
    truth = SIDES[0].with_columns(weather=pl.when(~is_blank).then(WEATHER))
    assert by_weather(truth, SIDES[1]) == close(BY_WEATHER)


@pytest.mark.parametrize("sides", [["height"], ["width", "height"]])
def test_a_height_in_the_metadata_is_not_lost_to_the_pictures(sides):
    ev = de.evaluate(TRUTH, DETECTIONS, metadata=IMAGES.with_columns(**dict.fromkeys(sides, ID + 30)))
    assert ev.images.collect()["height_2"].to_list() == [number + 30 for number in IDS]


@pytest.mark.parametrize(("separator", "other"), [(",", "1,2"), (";", "10.100.200.101")])
def test_metadata_that_only_resembles_numbers_changes_no_other(tmp_path, separator, other):
    value = pl.lit("1.125" if separator == "," else "1,125")
    sheet = IMAGES.with_columns(gsd=value, other=pl.lit(other))
    ev = de.evaluate(TRUTH, DETECTIONS, metadata=as_csv(tmp_path / "m.csv", sheet, separator=separator))
    assert set(ev.images.collect()["gsd"]) == {1.125}


def test_pandas_intervals_and_periods_are_text_in_a_saved_run(tmp_path):
    months = pd.PeriodIndex(["2026-01", "2026-02"] * 12, freq="M")
    sheet = pd.DataFrame({"image_id": IDS, "band": pd.cut(IDS, [0, 12, 24]), "month": months})
    de.evaluate(TRUTH, DETECTIONS, metadata=sheet).save(tmp_path / "run.duckdb")
    loaded = de.load(tmp_path / "run.duckdb")
    assert dict(loaded.summary("band")["band", "AP"].rows())["(0, 12]"] == close(official(IDS[:12]))
    assert loaded.summary("month")["month"].to_list() == ["2026-01", "2026-02"]


def test_uuids_in_parquet_are_ids(tmp_path):
    ids = {number: str(uuid.UUID(int=2**127 + number)) for number in IDS}
    for name, side in zip(("truth", "found"), SIDES, strict=True):
        as_csv(tmp_path / "side.csv", side.with_columns(ID.replace_strict(ids)))
        rows = duckdb.read_csv(str(tmp_path / "side.csv"), dtype={"image_id": "uuid"})
        rows.write_parquet(str(tmp_path / f"{name}.parquet"))
    ev = de.evaluate(tmp_path / "truth.parquet", tmp_path / "found.parquet")
    assert ev.metrics["AP"] == close(AP)
    assert set(ev.images.collect()["image_id"]) == set(ids.values())


@pytest.mark.parametrize("key", [None, "result1"])
def test_label_studio_regions_with_one_id_stay_apart(key):
    def region(row):
        value = dict(zip(("x", "y", "width", "height"), row["bbox"], strict=True))
        sizes = {"original_width": 100, "original_height": 100}
        labels = {"rectanglelabels": [NAMES[row["category_id"]]]}
        return {"id": key, "type": "rectanglelabels", "from_name": "l", **sizes, "value": value | labels}

    tasks = [
        {
            "id": number,
            "data": {"image": f"p{number}.jpg"},
            "annotations": [
                {"result": [region(row) for row in TRUTH["annotations"] if row["image_id"] == number]}
            ],
        }
        for number in IDS
    ]
    assert ap(tasks, SIDES[1]) == close(AP)


def test_yolo_classes_whose_names_are_numbers_keep_their_ids(tmp_path):
    names = [str(10 * number) for number in NAMES]
    classes = [{"id": number, "name": name} for number, name in zip(NAMES, names, strict=True)]
    de.write(TRUTH | {"categories": classes}, tmp_path / "a", format="yolo")
    de.write(tmp_path / "a", tmp_path / "b", format="yolo")
    assert yaml.safe_load((tmp_path / "b/data.yaml").read_text())["names"] == dict(enumerate(names))


def test_merging_two_spellings_keeps_the_id_that_a_model_knows(tmp_path):
    truth, (number, name) = copy.deepcopy(TRUTH), next(iter(NAMES.items()))
    truth["categories"].append({"id": 99, "name": name.upper()})
    for row in [row for row in truth["annotations"] if row["category_id"] == number][1:]:
        row["category_id"] = 99
    de.write(truth, tmp_path / "fixed.json", fix=True)
    assert ap(tmp_path / "fixed.json", DETECTIONS) == close(AP)


def test_a_split_that_goes_unread_is_named(tmp_path, deteval):
    for split in ("train", "val"):
        de.write(TRUTH, tmp_path / f"{split}.json")
        de.write(tmp_path / f"{split}.json", tmp_path / "set", format="yolo")
    config = tmp_path / "set/data.yaml"
    assert "unread_split" in de.validate(config).findings["rule"]
    assert "unread_split" not in de.validate(config, split="val").findings["rule"]
    assert "unread_split" in de.diff(config, config).findings["rule"]
    assert "not_written" in deteval("convert", config, tmp_path / "tables").err


def test_a_new_crowd_is_a_change_between_formats_too():
    crowded = SIDES[0].with_columns(file_name=FILE, iscrowd=pl.int_range(pl.len()) < 3)
    assert de.diff(TRUTH, crowded).counts["attribute_changed"] == 3


def test_other_pictures_that_contradict_an_id_are_refused_until_one_is_chosen():
    sheet = IMAGES.reverse().select("weather", photo=FILE).with_row_index("id", 1)
    with pytest.raises(de.InputError, match="'id' and its 'photo' name different images"):
        de.evaluate(TRUTH, DETECTIONS, metadata=sheet)
    assert by_weather(TRUTH, DETECTIONS, metadata=sheet, columns={"photo": "file_name"}) == close(BY_WEATHER)
    paired = IMAGES.select("weather", id=ID, twin=FILE.reverse(), copy_of=pl.when(ID == 3).then(FILE.first()))
    assert by_weather(TRUTH, DETECTIONS, metadata=paired, columns={"id": "image_id"}) == close(BY_WEATHER)
    assert ap(TRUTH, DETECTIONS, images=paired.drop("twin")) == close(AP)


def test_a_clip_outranks_its_video_file_and_whole_videos_are_refused():
    truth, found = (side.with_columns(clip_id=ID % 3, frame=ID // 3).drop("image_id") for side in SIDES)
    assert ap(truth.with_columns(video_path=pl.lit("all.mp4")), found) == close(AP)
    sides = [side.with_columns(filename=pl.lit("all.mp4"), tick=ID).drop("image_id") for side in SIDES]
    with pytest.raises(de.ValidationError, match="whole videos"):
        de.evaluate(*sides)
    assert ap(*sides, columns={"tick": "frame"}) == close(AP)


def test_a_sheet_may_spell_videos_with_their_suffix():
    keys = {"frame": ID // 3, "video": pl.format("v{}", ID % 3)}
    sheet = IMAGES.select("weather", **keys).with_columns(pl.col("video") + ".mp4")
    sides = [side.with_columns(**keys).drop("image_id") for side in SIDES]
    assert by_weather(*sides, metadata=sheet) == by_weather(*sides, images=sheet) == close(BY_WEATHER)


@pytest.mark.parametrize(
    "columns",
    [
        {"label": pl.lit(1), "class_name": "label"},
        {"label": None, "class_id": CLASS_ID * 10 + ID % 2, "name": "label"},
    ],
    ids=["a flag called label", "two ids for a name"],
)
def test_class_names_outlast_odd_ids(columns):
    found = SIDES[1].select(
        pl.exclude("label"), **{name: one for name, one in columns.items() if one is not None}
    )
    assert ap(SIDES[0], found) == close(AP)


def test_an_id_with_two_names_is_found():
    assert "class_ids" in de.validate(SIDES[0].with_columns(class_id=ID % 2)).findings["rule"]


X, Y, W, H = map(pl.col, "xywh")
CORNERS, CENTRE = [X, Y, X + W, Y + H], [X + W / 2, Y + H / 2, W, H]
FRACTIONS = [number / side for number, side in zip(CENTRE, (640, 480) * 2, strict=True)]


def spelled(names, numbers):
    columns = dict(zip(names.split(), numbers, strict=True))
    return [side.select(pl.exclude(list("xywh")), **columns) for side in SIDES]


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ("x y bw bh width height", [X, Y, W, H, 640, 480]),
        ("x y x2 y2 width height", [*CORNERS, 640, 480]),
        ("x y width height w h", [X, Y, W, H, 640, 480]),
        ("x_center y_center bbox_width bbox_height w h", [*CENTRE, 640, 480]),
        ("xmin ymin xmax ymax x y w h", [*CORNERS, *CENTRE]),
        ("xmin ymin xmax ymax x y w h", [*CORNERS, *FRACTIONS]),
        ("xmin ymin xmax ymax x y w h", [0, 0, 640, 480, X, Y, W, H]),
        ("xmin ymin w h x_center y_center", [X, Y, W, H, *FRACTIONS[:2]]),
        ("x y w h cx cy", [X, Y, W, H, X + W / 3, Y + H / 3]),
        ("x0 y0 x1 y1 w h", [*CORNERS, W, H]),
        ("x0 top x1 bottom width height", [*CORNERS, W, H]),
    ],
)
def test_the_box_is_found_among_its_namesakes(names, numbers):
    assert ap(*spelled(names, numbers)) == close(AP)


def test_a_box_in_doubt_is_refused():
    with pytest.raises(de.InputError, match="look like the image's size"):
        de.evaluate(*spelled("x y across down width height", [X, Y, W, H, 640, 480]))
    sides = spelled("left top width height x y", [X, Y, W, H, X / 6, Y / 9])
    with pytest.raises(de.InputError, match="either could start the box"):
        de.evaluate(*sides)
    assert ap(*sides, columns={"left": "xmin"}) == close(AP)


@pytest.mark.parametrize("angle", ["r", "orientation", "obb_angle"])
def test_an_angle_under_a_short_name_is_not_dropped(angle):
    sides = spelled(f"cx cy w h {angle}", [*CENTRE, X / 500])
    box = pl.struct("cx", "cy", "w", "h", angle)
    for own in (sides, [side.select(pl.exclude("cx", "cy", "w", "h", angle), bbox=box) for side in sides]):
        with pytest.raises(de.InputError, match="so they are rotated"):
            de.evaluate(*own)
    assert ap(*spelled("cx cy w h orientation", [*CENTRE, ID % 8 + 1])) == close(AP)


def printed(path, side, column, value):
    """As pandas writes Python's values."""
    rows = side.to_pandas()
    rows[column] = [value(*box) for box in side.select(list("xywh")).rows()]
    rows.drop(columns=list("xywh")).assign(width=640, height=480).to_csv(path, index=False)
    return path


def outline(x, y, w, h):
    return [(x, y), (x + w, y), (x + w / 2, y + h)]


def flat_outline(*box):
    return [[number for point in outline(*box) for number in point]]


@pytest.mark.parametrize(
    ("column", "value", "twin"),
    [
        ("bbox", lambda *box: list(np.array(box)), lambda *box: list(box)),
        ("segmentation", outline, flat_outline),
        ("segmentation", lambda *box: [[list(point)] for point in outline(*box)], flat_outline),
        ("segmentation", lambda *box: mask.frPyObjects(flat_outline(*box), 480, 640)[0], flat_outline),
        ("keypoints", outline, lambda *box: [[*point, 2] for point in outline(*box)]),
    ],
    ids=["NumPy's numbers", "tuples", "OpenCV's contour", "RLE with bytes", "points without flags"],
)
def test_shapes_as_python_prints_them(tmp_path, column, value, twin):
    def score(value):
        files = [printed(tmp_path / f"{n}.csv", side, column, value) for n, side in enumerate(SIDES)]
        return ap(*files, **({"sigmas": [0.1]} if column == "keypoints" else {}))

    assert score(value) == score(twin) > 0.1


@pytest.mark.parametrize(
    ("points", "words"), [([X / 640, Y / 480, 2], "shapes_in_fractions"), ([X, Y, -X / 999], "like depths")]
)
def test_keypoints_in_other_terms_are_refused(points, words):
    with pytest.raises(de.DetevalError, match=words):
        de.evaluate(
            *(s.with_columns(keypoints=pl.concat_list(points)) for s in SIDES),
            geometry="keypoints",
            sigmas=[0.1],
        )


def test_with_one_object_an_image_a_column_is_the_images():
    truth = SIDES[0].unique("image_id", keep="first", maintain_order=True)
    expected = by_weather(truth, SIDES[1], metadata=IMAGES)
    assert by_weather(truth.with_columns(weather=WEATHER), SIDES[1]) == expected


@pytest.mark.parametrize("own", [pl.lit("model"), pl.lit(None), pl.lit("rain"), pl.format("head {}", ID % 2)])
def test_a_namesake_on_the_detections_loses_no_false_positive(own):
    truth = SIDES[0].with_columns(weather=pl.when(X < 300).then(pl.lit("rain")).otherwise(pl.lit("sun")))
    assert by_weather(truth, SIDES[1].with_columns(weather=own)) == by_weather(truth, SIDES[1])


def test_bins_of_area_are_size_ranges():
    ev = de.evaluate(TRUTH, DETECTIONS)
    assert ev.summary("area:1024:9216")["AP"].to_list() == close([ev.metrics["APm"], ev.metrics["APl"]])


def test_flags_and_tags_in_a_sheet(tmp_path):
    night = pl.Series(["yes", "Yes", "no", "0"] * 6)
    sheet = IMAGES.with_columns(night=night, tags=pl.format("['all', '{}']", "weather"))
    ev = de.evaluate(TRUTH, DETECTIONS, metadata=as_csv(tmp_path / "m.csv", sheet))
    assert ev.summary("night")["night", "images"].rows() == [(False, 12), (True, 12)]
    assert dict(ev.summary("tags")["tags", "AP"].rows()) == close({"all": AP, **BY_WEATHER})


def test_a_stale_voc_filename_is_passed_over(tmp_path):
    de.write(TRUTH, tmp_path / "voc", format="voc")
    found = SIDES[1].with_columns(file_name=FILE).drop("image_id")
    expected = ap(tmp_path / "voc", found)
    for own, other in ((1, 2), (2, 1)):
        file = tmp_path / f"voc/Annotations/p{own}.xml"
        file.write_text(file.read_text().replace(f"p{own}.jpg", f"p{other}.jpg"))
    assert ap(tmp_path / "voc", found) == expected


def test_label_maps_whose_values_are_no_classes_are_refused(tmp_path):
    for name, colour in (("cat", (128, 0, 0)), ("dog", (0, 128, 0))):
        picture = Image.fromarray(np.eye(4, dtype=np.uint8))
        picture.putpalette([0, 0, 0, *colour])
        picture.save(tmp_path / f"{name}.png")
    with pytest.raises(de.ValidationError, match="clashing_palettes"):
        de.evaluate_segmentation(tmp_path, tmp_path)
    with pytest.raises(de.ValidationError, match="ignore_label=65535"):
        de.evaluate_segmentation([[[0, 1, 65535]]], [[[0, 1, 1]]])
