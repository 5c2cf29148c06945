"""Gives the images their metadata: from a sidecar table, or from a flat truth's own rows."""

from contextlib import suppress

import polars as pl

from polars_deteval.columns import SUBJECTS, TRACK_NAMES, simplify, subject_of
from polars_deteval.columns.cells import as_moments
from polars_deteval.formats.joining.images import add_columns, is_named, read_images
from polars_deteval.formats.joining.locate import locate
from polars_deteval.formats.parsing.tabular import JSON_LINES
from polars_deteval.formats.reading import SOURCE, Reading, Side, Source, as_path
from polars_deteval.messages import some
from polars_deteval.tables import ANNOTATIONS, DETECTIONS

_BY_CHANCE = 0.01
_FEW_BLANKS = 0.1
_NOT_METADATA = {*ANNOTATIONS, *DETECTIONS, "image_id", "category_id", "source_id", "difficult", "group_of"}


def with_metadata(images: pl.DataFrame, source: Source, reading: Reading) -> pl.DataFrame:
    """The images with the sidecar's columns, joined by image id, file name or stem."""
    sidecar = read_images(source, reading)
    if (path := as_path(source)) is not None and path.suffix.lower() in (".json", *JSON_LINES):
        texts = [c for c in sidecar if c.dtype == pl.String and c.name not in ("image_id", "file_name")]
        sidecar = sidecar.with_columns(as_moments(column.alias("")).alias(column.name) for column in texts)
    keyless = sidecar["image_id"].is_null()
    details = [f"row {row + 1} names no image" for row in keyless.arg_true()]
    reading.note("metadata_unmatched", details, "images")
    sidecar = sidecar.filter(~keyless)
    if not sidecar["image_id"].is_unique().all():
        plain = sidecar.rename({name: str(position) for position, name in enumerate(sidecar.columns)})
        sidecar = sidecar.filter(plain.to_struct().is_first_distinct())
    given = sidecar["image_id"]
    if given.is_duplicated().any():
        twice = some(given.filter(given.is_duplicated()).unique(maintain_order=True), 3)
        raise reading.error(f"has differing rows for one image ({twice})", "keep one row for each")
    ids = locate(sidecar, images, reading, "images", named=is_named(sidecar))
    if images.height and not ids.count():
        ours, theirs = some(given, 3) or "no rows", some(images["image_id"], 3)
        cause = f"names none of the images: it has {ours} where they have {theirs}"
        raise reading.error(cause, "give it their ids or file names")
    reading.note("metadata_unmatched", given.filter(ids.is_null()).cast(pl.String), "images")
    own = images["image_id"].drop_nulls()
    reading.note("metadata_missing", own.filter(~own.is_in(ids.implode())).cast(pl.String), "images")
    return add_columns(images, sidecar.with_columns(image_id=ids).filter(ids.is_not_null()), reading)


def _by_image(objects: pl.DataFrame, name: str) -> pl.DataFrame:
    return pl.DataFrame([objects["image_id"], objects[name]]).unique(maintain_order=True)


def _agree(column: pl.DataFrame, detections: pl.DataFrame) -> bool:
    """Whether the detections have this column of the truth's images too, with the same values."""
    found = _as_in_truth(detections, column.to_series(1)).drop_nulls()
    both = pl.concat([column, found], how="vertical_relaxed").unique()
    return found.height > 0 and both["image_id"].is_unique().all()


def _without_few_blanks(objects: pl.DataFrame, name: str) -> pl.DataFrame:
    """The rows, less those that lack the value which the others of their image have, if such are rare."""
    if not objects[name].has_nulls():
        return objects
    filled = objects["image_id"].filter(objects[name].is_not_null())
    is_gap = objects[name].is_null() & objects["image_id"].is_in(filled.implode())
    return objects.filter(~is_gap) if is_gap.sum() <= _FEW_BLANKS * len(filled) else objects


def _describes_images(objects: pl.DataFrame, name: str, detections: pl.DataFrame | None = None) -> bool:
    """Whether all the rows of an image have one value, and not by chance.

    Its name can rule chance out, as can the number of rows, or detections that agree.
    """
    dtype = objects[name].dtype
    if dtype == pl.Object or (dtype.is_nested() and dtype != pl.List(pl.String)):
        return False
    objects = _without_few_blanks(objects, name)
    if not all(_by_image(rows, name)["image_id"].is_unique().all() for rows in (objects.head(1000), objects)):
        return False
    if subject_of(name) in SUBJECTS:
        return True
    shares = objects[name].alias("value").value_counts()["count"] / objects.height
    repeats = objects.height - objects["image_id"].n_unique()
    if float((shares**2).sum()) ** repeats < _BY_CHANCE:
        return True
    return detections is not None and _agree(_by_image(objects, name), detections)


def repeated_columns(side: Side, reading: Reading, detections: pl.DataFrame) -> list[str]:
    """The columns that a flat truth repeats on each row of an image, such as a camera; or else subjects."""
    own = {*_NOT_METADATA, SOURCE, *reading.geometry.columns, *reading.geometry.truth_columns}
    names = subject_names(side.objects) if side.listed else side.objects.columns
    names = [name for name in names if name not in own and simplify(name) not in TRACK_NAMES]
    return [name for name in names if _describes_images(side.objects, name, detections)]


def subject_names(objects: pl.DataFrame) -> list[str]:
    return [name for name in objects.columns if subject_of(name) in SUBJECTS]


def _as_in_truth(detections: pl.DataFrame, column: pl.Series) -> pl.DataFrame:
    """Each detected image's values of the truth's column, in its type, whatever the case of its name."""
    for found in detections:
        if found.name.casefold() == column.name.casefold():
            with suppress(pl.exceptions.PolarsError):
                values = found.cast(column.dtype).alias(column.name)
                return _by_image(pl.DataFrame([detections["image_id"], values]), column.name)
    return pl.DataFrame([detections["image_id"].clear(), column.clear()])


def with_repeated_columns(
    images: pl.DataFrame, truth: Side, detections: pl.DataFrame, reading: Reading
) -> pl.DataFrame:
    """The images with the truth's `repeated_columns`.

    An image without objects takes its value from its detections. If they lack it, they fall out of every
    slice, which is noted. A subject that only the detections name is known only where something was
    detected. That is good for clusters and not for slices, so it gets another name.
    """
    annotations, taken = truth.objects, {name.casefold() for name in images.columns}
    for name in repeated_columns(truth, reading, detections):
        if name.casefold() in taken:
            continue
        stated = _by_image(_without_few_blanks(annotations, name), name)
        sides = stated, _as_in_truth(detections, annotations[name]).drop_nulls()
        values = pl.concat(sides, how="vertical_relaxed").drop_nulls("image_id")
        images = add_columns(images, values, reading)
        detected = detections["image_id"].drop_nulls().unique()
        if lost := (~detected.is_in(values["image_id"].implode())).sum():
            reading.note("empty_image_metadata", f"{name!r} on {lost:,} such images", "images")
    for name in subject_names(detections):
        if subject_of(name) not in map(subject_of, images.columns) and _describes_images(detections, name):
            values = _by_image(detections, name).drop_nulls().rename({name: f"detected_{name}"})
            images = add_columns(images, values, reading)
    return images
