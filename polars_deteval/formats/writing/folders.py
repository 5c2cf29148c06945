"""What the formats with a file for each image share. No name from the data leads out of their folder."""

from collections.abc import Iterable
from pathlib import Path

import polars as pl
import polars.selectors as cs

from polars_deteval.formats.joining.locate import SUFFIX
from polars_deteval.formats.writing.base import Export, Files
from polars_deteval.formats.yolo.dataset import MARK
from polars_deteval.geometry.bounded import Bounded, own_areas
from polars_deteval.messages import some
from polars_deteval.support.files.targets import Kind
from polars_deteval.tables import BOX, IMAGES, OBJECT_KEYS

_LONGEST_NAME = 240
"""In bytes, which leaves room for a number and a suffix."""
_NO_IMAGES = pl.DataFrame(schema={**IMAGES, "split": pl.String()})


def folder_kind(name: str, members: tuple[str, ...]) -> Kind:
    def recognise(folder: Path) -> bool:
        return (folder / MARK).read_bytes().startswith(mark(name))

    return Kind(f"a {name} folder", name.lower(), recognise, members=(MARK, *members))


def mark(name: str) -> bytes:
    return f"{name} labels, written by deteval. Writing here again replaces them.\n".encode()


def existing(folder: Path, patterns: Iterable[str]) -> Files:
    """An earlier output's files, to be deleted."""
    found = (file for pattern in patterns for file in folder.glob(pattern))
    return {file.relative_to(folder).as_posix(): None for file in found if file.is_file()}


def plain_name(text: pl.Expr) -> pl.Expr:
    """Text as the name of one file or folder, which is neither hidden nor too long."""
    name = text.str.replace_all(r"[/\\\x00-\x1f\x7f]", "_").str.replace(r"^(\.|$)", "_")
    is_long = name.str.len_bytes() > _LONGEST_NAME
    return pl.when(is_long).then(name.str.head(_LONGEST_NAME // 4)).otherwise(name)


def named_images(export: Export, *, by_split: bool) -> pl.DataFrame:
    """Each image once, with its `split`, `file_name` and size, and the `stem` of its label file.

    That is its picture's path below the folder that holds them all, or all those of its split.
    """
    images = export.tables.images
    own = images.select("image_id", pl.col("^(file_name|width|height)$"), cs.matches("^split$") & cs.string())
    own = pl.concat([own, _NO_IMAGES], how="diagonal").drop_nulls("image_id")
    own = own.unique("image_id", keep="first", maintain_order=True)
    export.leave_out("images", images.height - own.height, "a second image with one id")
    split = pl.col("split").fill_null(export.split).str.to_lowercase().replace(["valid", "validation"], "val")
    name = pl.col("file_name").replace("", None).fill_null(pl.col("image_id").cast(pl.String))
    if export.tables._provenance.formats.get("truth") == "voc" and own["image_id"].dtype == pl.String:
        name = pl.col("image_id")  # The name of its XML file, since <filename> often outlives a renaming.
    parts = name.str.replace(r"^[A-Za-z]:[/\\]", "").str.replace(SUFFIX, "").str.extract_all(r"[^/\\]+")
    parts = parts.list.eval(pl.element().filter(~pl.element().is_in([".", ".."])))
    own = own.with_columns(split=plain_name(split), parts=parts)
    group, parts, stem = "split" if by_split else pl.repeat(0, pl.len()), pl.col("parts"), pl.col("stem")
    is_shared = ((parts.list.first().n_unique() == 1) & (parts.list.len().min() > 1)).over(group)
    while own.select(is_shared.any()).item():
        own = own.with_columns(pl.when(is_shared).then(parts.list.slice(1)).otherwise(parts))
    own = own.with_columns(stem=parts.list.eval(plain_name(pl.element())).list.join("/").replace("", "_"))
    repeat = pl.int_range(pl.len()).over(group, stem.str.to_lowercase())  # as many disks compare
    while own.select(repeat.max()).item():
        own = own.with_columns(pl.when(repeat > 0).then(pl.format("{}~{}", stem, repeat + 1)).otherwise(stem))
    renamed = own.filter(stem != parts.list.join("/"))["stem"]
    cause = f"a picture's name is taken, or can't be a file's, so its labels are in {some(renamed, 3)}"
    export.note("renamed_file", "warning", "images", len(renamed), cause, "rename the picture too")
    return own.drop("parts")


def placed_objects(export: Export, images: pl.DataFrame) -> pl.DataFrame:
    """The objects that have an image, a class, a box and any score, with their `__image__`'s row number."""
    places = images.select("image_id").with_row_index("__image__")
    rows = export.objects.join(places, on="image_id", maintain_order="left")
    is_finite = pl.all_horizontal(pl.col(*BOX, *([] if export.is_truth else ["score"])).is_finite())
    rows = rows.filter(is_finite).drop_nulls("label")
    cause = "a row with no known image, no class or a missing number"
    export.leave_out(export.table, export.objects.height - rows.height, cause)
    return rows


def lose_the_rest(export: Export, rows: pl.DataFrame, written: list[Bounded]) -> None:
    """Count the shapes that are not `written`, the ids, the areas, and what describes images and classes."""
    table, images = export.table, export.tables.images
    for shape in export.shapes:
        if shape not in written:
            export.lose(table, rows[shape.column].count(), f"their {shape.plural}", "COCO can")
    is_numbered = export.objects[OBJECT_KEYS[table]].equals(
        pl.int_range(1, export.objects.height + 1, eager=True)
    )
    if "source_id" in rows.columns or not is_numbered:
        export.lose(table, rows.height, "their ids", matters=False)
    if not export.is_truth:
        return
    if "file_name" in images.columns and images["image_id"].dtype.is_integer():
        export.lose("images", images.height, "their ids", matters=False)
    areas = own_areas(rows, written, table)
    differing = rows.filter((rows["area"] - areas).abs() > 1 + 0.05 * areas)
    export.lose(table, differing.height, "an area that is not the shape's own", matters=False)
    for name, held in (("images", ["split"]), ("categories", [shape.column for shape in written])):
        export.lose_columns(name, [column for column in export.attributes(name) if column not in held])


def text_by_image(rows: pl.DataFrame, text: pl.Expr, images: pl.DataFrame) -> pl.Series:
    """For each image, its objects' texts one after another."""
    joined = rows.select("__image__", text=text).group_by("__image__").agg(pl.col("text").str.join(""))
    return pl.repeat("", images.height, eager=True).scatter(joined["__image__"], joined["text"])
