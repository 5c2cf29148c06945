"""Writes a YOLO data set's labels and data.yaml, or predictions as `save_txt` does with `save_conf`."""

import glob
import io
import math
import re
from pathlib import Path
from typing import Any

import polars as pl
import yaml

from polars_deteval.errors import InputError
from polars_deteval.formats.parsing.lines import SLACK
from polars_deteval.formats.writing import folders
from polars_deteval.formats.writing.base import Export, Files, Writer
from polars_deteval.formats.yolo.dataset import IMAGE_LIST, MARK
from polars_deteval.geometry.bounded import BOX_CORNERS, Bounded
from polars_deteval.geometry.parsing.lists import NUMBERS, scaled_points
from polars_deteval.matching.marks import is_region
from polars_deteval.messages import some
from polars_deteval.protocols import protocol_of

_CONFIG = "data.yaml"
_USUAL_SPLITS = ("train", "val", "test")
_DECIMALS = 8


def _write(export: Export, folder: Path) -> Files:
    images = folders.named_images(export, by_split=export.is_truth)
    rows, names = _with_classes(export, folders.placed_objects(export, images))
    config: dict[str, Any] = {"nc": len(names), "names": dict(enumerate(names))}
    numbers = _numbers(export, rows, _sizes(rows, images), config)
    if not export.is_truth:
        numbers = pl.select(pl.concat_list(numbers, rows["score"])).to_series()
    line = pl.format("{} {}\n", "__class__", numbers.cast(pl.List(pl.String)).list.join(" "))
    export.lose_columns(export.table, export.attributes(export.table))
    # Any other name could be one of the data.yaml's own keys.
    split = pl.when(pl.col("split").is_in(_USUAL_SPLITS)).then("split").otherwise("split_" + pl.col("split"))
    place = pl.format("labels/{}/", split) if export.is_truth else pl.lit("labels/")
    images = images.with_columns(split=split, label_file=place + pl.col("stem") + ".txt")

    files: Files = {MARK: folders.mark("YOLO")}
    if export.is_truth:
        listed = images.select("split", "label_file", "file_name", "width", "height")
        splits = listed["split"].unique(maintain_order=True).to_list() or ["val"]
        replaced = [f"labels/{glob.escape(name)}/**/*.txt" for name in splits]
        files |= folders.existing(folder, ["labels/*.txt", *replaced])
        listed = pl.concat([_other_splits(folder, listed, config), listed])
        listed.write_parquet(content := io.BytesIO())
        files[IMAGE_LIST] = content.getvalue()
        # Ultralytics wants both of these keys, and finds the pictures from the data.yaml's own folder.
        places = {name: f"images/{name}" for name in [*listed["split"].unique(maintain_order=True), *splits]}
        config = {"train": "", "val": ""} | places | config
        cause = f"no picture is copied, and Ultralytics looks for them in images/{', images/'.join(splits)}"
        export.note("written_as", "info", "images", images.height, cause)
    else:
        files |= folders.existing(folder, ["labels/**/*.txt", IMAGE_LIST])
        if names == list(map(str, range(len(names)))):  # Numbers are no names to join classes by.
            del config["names"]
    texts = folders.text_by_image(rows, line, images).cast(pl.Binary)
    files |= dict(zip(images["label_file"], texts, strict=True))
    return files | {_CONFIG: yaml.safe_dump(config, sort_keys=False, allow_unicode=True).encode()}


def _other_splits(folder: Path, listed: pl.DataFrame, config: dict[str, Any]) -> pl.DataFrame:
    """The images of the splits that were written here before, which stay if they have the same classes."""
    if not (folder / IMAGE_LIST).is_file():
        return listed.clear()
    try:
        others = pl.read_parquet(io.BytesIO((folder / IMAGE_LIST).read_bytes())).select(listed.columns)
        others = others.join(listed, on="split", how="anti", maintain_order="left")
        earlier = yaml.safe_load((folder / _CONFIG).read_bytes()) or config
        differs = any(earlier.get(key) != config.get(key) for key in ("names", "kpt_shape"))
    except (pl.exceptions.PolarsError, yaml.YAMLError, AttributeError):  # They are someone else's.
        return listed.clear()
    if others.height and differs:
        raise InputError(
            f"{folder} holds the split {others['split'][0]} with other classes",
            "name all the classes with `label_map=` for each split, or write elsewhere",
        )
    return others


def _with_classes(export: Export, rows: pl.DataFrame) -> tuple[pl.DataFrame, list[str]]:
    """The rows that YOLO can hold, with their `__class__` from 0 in the order of the ids; and the names."""
    is_ignored = is_region(protocol_of(export.tables))
    classes = export.tables.categories.remove(is_ignored)
    if "category_id" in classes.columns:
        classes = classes.sort("category_id", nulls_last=True, maintain_order=True)
    names = classes["label"].to_list()
    ids = classes.get_column("category_id", default=classes["label"]).cast(pl.String)
    are_unnamed = (ids == classes["label"]).all()
    if names and are_unnamed and all(re.fullmatch("0|[1-9][0-9]{0,4}", name or "") for name in names):
        names = list(map(str, range(max(map(int, names)) + 1)))  # Classes with no names keep their numbers.
    elif ids.head(1).to_list() == ["0"]:  # They were numbered for YOLO, and a model may know them so.
        moved = sum(given != str(place) for place, given in enumerate(ids))
        export.note(
            "written_as", "warning", "categories", moved, "classes after a gap in the ids are renumbered"
        )
    if export.is_truth:
        is_ignored |= pl.col("iscrowd") | pl.col("ignore")
    ordinary = rows.remove(is_ignored)
    export.leave_out(export.table, rows.height - ordinary.height, "a crowd or an ignored object")
    number = pl.col("label").replace_strict(names, range(len(names)), default=None, return_dtype=pl.Int64)
    rows = ordinary.with_columns(__class__=number).drop_nulls("__class__")
    export.leave_out(export.table, ordinary.height - rows.height, "an object of an undeclared class")
    return rows, names


def _sizes(rows: pl.DataFrame, images: pl.DataFrame) -> pl.DataFrame:
    sizes = images.select("image_id", "width", "height")[rows["__image__"]]
    unsized = sizes.remove(pl.col("width") > 0, pl.col("height") > 0)["image_id"].unique(maintain_order=True)
    if len(unsized):
        raise InputError(
            f"YOLO has fractions of images, but {len(unsized):,} have no size ({some(unsized, 3)})",
            "give `images=` with the pictures' folder, or with a table of file_name, width and height",
        )
    return sizes


def _numbers(export: Export, rows: pl.DataFrame, sizes: pl.DataFrame, config: dict[str, Any]) -> pl.Series:
    """What follows each class. A data set has one kind of line: poses, or else polygons, or else boxes."""

    def as_fractions(points: pl.Series, stride: int = 2) -> pl.Series:
        scaled = scaled_points(points, 1 / sizes["width"], 1 / sizes["height"], stride)
        return scaled.list.eval(pl.element().fill_nan(None).fill_null(0).round(_DECIMALS))

    x, y, w, h = map(pl.col, "xywh")
    boxes = as_fractions(rows.select(pl.concat_list(x + w / 2, y + h / 2, w, h)).to_series())
    poses = [shape for shape in export.shapes if shape.has_parts]
    folders.lose_the_rest(export, rows, poses or export.shapes)
    if not poses:
        return as_fractions(_polygons(export, rows, sizes)) if export.shapes else boxes
    points = as_fractions(_padded_points(export, rows, poses[0], config), 3)
    if export.is_truth:
        is_beyond = ~pl.element().is_between(-SLACK, 1 + SLACK) & (pl.int_range(pl.len()) % 3 < 2)
        count = int(points.list.eval(is_beyond).list.any().sum())
        cause = "a pose has a point outside its image, for which Ultralytics leaves out that whole image"
        export.note("written_as", "warning", export.table, count, cause, "move or unlabel the point")
    return pl.select(pl.concat_list(boxes, points)).to_series()


def _padded_points(export: Export, rows: pl.DataFrame, pose: Bounded, config: dict[str, Any]) -> pl.Series:
    """Every line has as many points as the longest. Those that are added are not labelled."""
    given = pl.col(pose.column).fill_null(pl.lit([], NUMBERS))
    count = math.ceil((rows.select(given.list.len().max()).item() or 1) / 3)
    classes, declared = export.tables.categories, export.tables._provenance.data_config
    config["kpt_shape"] = [count, 3]
    config |= {key: declared[key] for key in ("flip_idx", "kpt_oks_sigmas") if key in declared}
    if classes.schema.get(pose.column) == pl.List(pl.String):
        named = dict(classes.select("label", pose.column).rows())
        config["kpt_names"] = {at: named[name] for at, name in config["names"].items() if named.get(name)}
    return rows.select(pl.concat_list(given, pl.lit([0.0] * 3 * count)).list.head(3 * count)).to_series()


def _polygons(export: Export, rows: pl.DataFrame, sizes: pl.DataFrame) -> pl.Series:
    """One for each row: that of its finest shape, or else its box's."""
    own = pl.coalesce(shape.as_polygons(rows, sizes) for shape in reversed(export.shapes))
    if not all(shape.numbers_a_point for shape in export.shapes):  # Among rotated boxes, it loses nothing.
        boxed = rows.filter(own.is_null())
        export.lose(export.table, boxed.height, "a box among polygons, so it is written as its rectangle")
    polygons = rows.select(pl.coalesce(own, BOX_CORNERS)).to_series()
    across, down = (pl.lit(polygons).list.gather_every(2, axis).list for axis in (0, 1))
    x, y, w, h = map(pl.col, "xywh")
    gaps = (across.min() - x, down.min() - y, across.max() - x - w, down.max() - y - h)
    looser = rows.filter(pl.max_horizontal(gap.abs() for gap in gaps) >= 2)
    export.lose(export.table, looser.height, "a box other than the one around its polygon", matters=False)
    return polygons


WRITER = Writer(folders.folder_kind("YOLO", (_CONFIG, IMAGE_LIST, "labels/*.txt")), _write)
