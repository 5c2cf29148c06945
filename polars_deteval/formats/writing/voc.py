"""Writes PASCAL VOC's XML files and image sets, or the development kit's results."""

from pathlib import Path

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.formats.parsing.rows import CORNERS
from polars_deteval.formats.writing import folders
from polars_deteval.formats.writing.base import Export, Files, Writer
from polars_deteval.formats.yolo.dataset import MARK
from polars_deteval.messages import some
from polars_deteval.tables import BOX

_MEMBERS = ("Annotations/**/*.xml", "ImageSets/Main/*.txt", "comp4_det_*.txt")
_OWN_TAGS = ("pose", "truncated", "occluded")
"""The attributes that VOC has a tag for. Others are listed as CVAT lists them."""
_NOT_XML = r"[\x00-\x08\x0b\x0c\x0e-\x1f\x{fffe}\x{ffff}]"
_ESCAPES = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "\r": "&#13;"}

_X, _Y, _W, _H = map(pl.col, BOX)
_CORNERS = [edge.round(6).cast(pl.String).str.strip_suffix(".0") for edge in (_X, _Y, _X + _W, _Y + _H)]


def _write(export: Export, folder: Path) -> Files:
    images = folders.named_images(export, by_split=False)
    rows = folders.placed_objects(export, images)
    folders.lose_the_rest(export, rows, [])
    own = _annotations(export, rows, images) if export.is_truth else _results(export, rows, images)
    # The last file must be one of the new ones.
    stale = {name: None for name in folders.existing(folder, _MEMBERS) if name not in own}
    return stale | {MARK: folders.mark("VOC")} | own


def _tag(name: str, value: pl.Expr, depth: int) -> pl.Expr:
    """An element on a line of its own, or nothing for a null."""
    text = value.cast(pl.String).str.replace_all(_NOT_XML, "\ufffd").str.replace_many(_ESCAPES)
    return ("  " * depth + f"<{name}>" + text + f"</{name}>\n").fill_null("")


def _within(name: str, children: list[pl.Expr], depth: int) -> pl.Expr:
    """An element around others, or nothing if none of them is there."""
    indent, inner = "  " * depth, pl.concat_str(pl.lit(""), *children)
    element = f"{indent}<{name}>\n" + inner + f"{indent}</{name}>\n"
    return pl.when(inner != "").then(element).otherwise(inner)


def _annotations(export: Export, rows: pl.DataFrame, images: pl.DataFrame) -> Files:
    empty = export.tables.categories.join(rows, on="label", how="anti")
    export.lose("categories", empty.height, "a class with no object", matters=False)
    misspelled = rows.filter(pl.col("label").str.contains(_NOT_XML))
    export.lose("annotations", misspelled.height, "a control character in a class's name")
    size = [_tag(side, pl.col(side), 2) for side in ("width", "height")]
    children = [
        _tag("filename", pl.coalesce("file_name", "stem"), 1),
        _within("size", [*size, _tag("depth", pl.when(pl.col("width") > 0).then(3), 2)], 1),
        pl.lit(folders.text_by_image(rows, _object(export, rows), images)),
    ]
    documents = images.select(_within("annotation", children, 0).cast(pl.Binary)).to_series()
    sets = dict(images.group_by("split", maintain_order=True).agg(pl.col("stem") + "\n").rows())
    if sets.keys() >= {"train", "val"}:
        sets["trainval"] = sets["train"] + sets["val"] + sets.get("trainval", [])
    files: Files = {f"ImageSets/Main/{name}.txt": "".join(lines).encode() for name, lines in sets.items()}
    return files | dict(zip("Annotations/" + images["stem"] + ".xml", documents, strict=True))


def _object(export: Export, rows: pl.DataFrame) -> pl.Expr:
    """VOC has one flag for what doesn't count, so a crowd is difficult too."""
    names = [name for name in export.attributes("annotations") if name != "difficult"]
    lost = [name for name in names if rows[name].dtype.is_nested() or rows[name].dtype == pl.Binary]
    export.lose_columns("annotations", lost)
    texts = {name: rows[name].alias("") for name in names if name not in lost}
    tags = [_tag("name", pl.col("label"), 2)]
    for name in filter(texts.__contains__, _OWN_TAGS):
        values = texts.pop(name)
        tags.append(_tag(name, pl.lit(values.cast(pl.Int8) if values.dtype == pl.Boolean else values), 2))
    tags.append(_tag("difficult", (pl.col("ignore") | pl.col("iscrowd")).cast(pl.Int8), 2))
    if rows["iscrowd"].any():
        tags.append(_tag("iscrowd", pl.col("iscrowd").cast(pl.Int8), 2))
    tags.append(_within("bndbox", [_tag(*corner, 3) for corner in zip(CORNERS, _CORNERS, strict=True)], 2))
    listed = []
    for name, values in texts.items():
        label = pl.when(values.is_not_null()).then(pl.lit(name))
        listed.append(_within("attribute", [_tag("name", label, 4), _tag("value", pl.lit(values), 4)], 3))
    return _within("object", [*tags, _within("attributes", listed, 2)], 1)


def _results(export: Export, rows: pl.DataFrame, images: pl.DataFrame) -> Files:
    """A file for each class, whose name is all that says which."""
    export.lose_columns("detections", export.attributes("detections"))
    fields = [pl.lit(images["stem"][rows["__image__"]]), pl.col("score"), *_CORNERS]
    lines = rows.select("label", text=pl.concat_str(fields, separator=" ") + "\n")
    classes = lines.group_by("label", maintain_order=True).agg(pl.col("text").str.join("").cast(pl.Binary))
    names = classes.select(folders.plain_name(pl.col("label"))).to_series()
    if len(clashing := classes["label"].filter(names.str.to_lowercase().is_duplicated())):
        cause = f"the classes {clashing[0]!r} and {clashing[-1]!r} may share a file's name"
        raise InputError(cause, "merge them with `fix=True`, or rename one")
    renamed = names.filter(names != classes["label"])
    cause = f"a class's name can't be a file's, so it is written as {some(renamed, 3)}"
    export.note("renamed_file", "warning", "categories", len(renamed), cause)
    return dict(zip("comp4_det_test_" + names + ".txt", classes["text"], strict=True))


WRITER = Writer(folders.folder_kind("VOC", tuple(one.replace("**/", "") for one in _MEMBERS)), _write)
