"""A table as people make it gives the numbers of its clean twin, which are pycocotools'."""

import copy
import json
import uuid
from datetime import timedelta
from functools import partial

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
import yaml
from PIL import Image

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
    X,
    ap,
    as_csv,
    by_weather,
    official,
)
from tests.oracles import close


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


def test_a_sheets_id_may_be_the_stem_of_its_url():
    sheet = IMAGES.select("weather", id=FILE.str.strip_suffix(".jpg"), url="s3://pictures/" + FILE)
    assert by_weather(TRUTH, DETECTIONS, metadata=sheet) == close(BY_WEATHER)


def test_one_name_on_every_row_is_no_class():
    found = SIDES[1].with_columns(class_id=CLASS_ID, name=pl.lit("yolov8n")).drop("label")
    assert ap(TRUTH, found) == close(AP)


def test_a_named_slice_is_a_tag_and_a_numbered_one_an_image():
    part = (X < 300).cast(pl.Int64)
    assert ap(SIDES[0].with_columns(slice=pl.format("hard {}", part)), SIDES[1]) == close(AP)
    with pytest.raises(de.ValidationError, match="merged_images"):
        de.evaluate(SIDES[0].with_columns(slice=part), SIDES[1])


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


@pytest.mark.parametrize("name", [pl.col("label").str.to_uppercase(), pl.format("LABEL_{}", CLASS_ID)])
def test_one_id_under_two_names_is_refused_until_it_joins(name):
    found = SIDES[1].with_columns(class_id=CLASS_ID, label=name)
    with pytest.raises(de.ValidationError, match="renamed_class"):
        de.evaluate(TRUTH, found)
    assert ap(TRUTH, found, label_offset=0) == close(AP)


def test_parts_of_one_split_are_one_truth_and_several_splits_need_a_choice(tmp_path):
    for name, rows in {"val": SIDES[0][:30], "val_added": SIDES[0][30:50], "hard": SIDES[0][50:]}.items():
        rows.write_parquet(tmp_path / f"{name}.parquet")
    assert ap(tmp_path, SIDES[1]) == close(AP)
    SIDES[0].write_parquet(tmp_path / "trainval.parquet")
    with pytest.raises(de.InputError, match="several splits"):
        de.evaluate(tmp_path, SIDES[1])
    assert ap(tmp_path, SIDES[1], split="trainval") == close(AP)


@pytest.mark.parametrize("remark", ["blurry", "event.mp4", timedelta(seconds=5)])
def test_a_column_that_is_mostly_empty_is_no_video(remark):
    late = pl.when(pl.row_index() == pl.len() - 1).then(pl.lit(remark))
    truth, found = (side.rename({"image_id": "frame"}) for side in SIDES)
    assert ap(truth, found.with_columns(remark=late, page=late)) == close(AP)


def test_one_video_may_have_another_file_name_on_each_side():
    truth, found = (side.rename({"image_id": "frame"}) for side in SIDES)
    found = found.with_columns(source=pl.lit("out.mp4"))
    for column in ("video", "source"):
        assert ap(truth.with_columns(pl.lit("a.mp4").alias(column)), found) == close(AP)


@pytest.mark.parametrize("mark", "._")
def test_codes_that_are_divided_elsewhere_are_other_classes(mark):
    truth, found = (side.with_columns(label=pl.format("{}" + mark + "11", CLASS_ID)) for side in SIDES)
    rare = truth.head(1).with_columns(label=pl.lit(f"11{mark}1"), x=1.0)
    assert ap(pl.concat([truth, rare]), found) == close(AP * 3 / 4)


@pytest.fixture(scope="module")
def teeth(public_data):
    folder = public_data / "tooth_ultralytics"
    tables = de.read(
        folder / "labels", folder / "predictions.json", images=folder / "image_sizes.csv", label_offset=-1
    )
    return folder, tables


@pytest.mark.parametrize(("kind", "expected"), [("Molar", 0.257), ("Incisor", 0.150)])  # by pycocotools
def test_detections_of_some_classes_are_not_taken_for_a_shift(teeth, kind, expected):
    _, tables = teeth
    ids = pl.col("label").replace_strict(dict(tables.categories["label", "category_id"].rows()))
    found = tables.detections.filter(pl.col("label").str.contains(kind))
    sides = (side.select(ID, *"xywh", "^score$", category_id=ids) for side in (tables.annotations, found))
    assert ap(*sides) == pytest.approx(expected, abs=5e-4)


def test_ids_from_zero_stand_where_class_zero_is_never_detected(teeth):
    folder, _ = teeth
    rows = json.loads((folder / "predictions.json").read_text())
    found = [row | {"category_id": row["category_id"] - 1} for row in rows if row["category_id"] > 1]
    score = partial(ap, folder / "labels", found, images=folder / "image_sizes.csv")
    assert score() == score(label_offset=0) > 0.6


def test_classes_with_low_scores_are_diagnosed_too():
    truth = SIDES[0].with_columns(category_id=CLASS_ID).drop("label")
    found = truth.with_columns(
        pl.col("category_id").replace({1: 2, 2: 1}),
        score=pl.when(category_id=3).then(0.9).otherwise(0.1) + X / 10_000,
    )
    with pytest.raises(de.ValidationError, match="label_offset"):
        de.evaluate(truth, found)


def test_a_no_break_space_in_a_name_is_a_space():
    pasted = pl.when(X < 300).then(pl.col("label").str.replace(" ", "\u00a0")).otherwise("label")
    assert ap(SIDES[0], SIDES[1].with_columns(label=pasted)) == close(AP)
