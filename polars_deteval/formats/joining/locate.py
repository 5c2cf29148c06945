"""Finds the images that another table names: by id, file name, stem or number."""

import os
from collections.abc import Callable, Iterator
from itertools import chain, product
from typing import NamedTuple

import polars as pl

from polars_deteval.columns.cells import as_text, as_whole
from polars_deteval.formats.joining.videos import ids_by_frame, is_keyed_by_frame, with_plain_videos
from polars_deteval.formats.reading import Reading
from polars_deteval.geometry.parsing.lists import only_where
from polars_deteval.messages import Message, some

_PICTURES = "jpg|jpeg|png|bmp|tif|tiff|webp|gif|ppm|pgm|avif|mpo|jp2|pfm|dng|heic"
PICTURE_SUFFIXES = tuple(f".{suffix}" for suffix in _PICTURES.split("|"))
SUFFIX = rf"(?i)\.({_PICTURES}|dcm|mhd|nii|nii\.gz|npy|txt|xml)$"
"""Only these are cut from a name: ids such as DICOM's hold dots of their own."""
SECOND_NAME = "ultralytics_name"
"""A column of images: the stem that each picture had when a model ran on it, if it was renamed for that."""
BARE_NUMBERS = "bare_numbers"
"""A hint: the images are named by numbers, and no header says whether those are ids or file stems."""
OTHER_NAMES = "other_names"
"""A hint: the columns of pictures' names that may, in the place of its `id`, say which image a row is."""


def _path(names: pl.Series) -> pl.Series:
    """macOS writes a name's accents apart from their letters, and Windows has its own slash."""
    composed = names.cast(pl.String).str.normalize("NFC")
    return composed.str.strip_chars().str.replace_all("\\", "/", literal=True)


def _without_suffix(names: pl.Series) -> pl.Series:
    return _path(names).str.replace(SUFFIX, "")


def _base(names: pl.Series) -> pl.Series:
    return _path(names).str.replace(r"^.*/", "")


def stems(names: pl.Series) -> pl.Series:
    return _base(names).str.replace(SUFFIX, "")


def _folder(names: pl.Series) -> pl.Series:
    """The innermost one."""
    return _path(names).str.extract(r"([^/]*[^/.][^/]*)/[^/]*$")


def _number(names: pl.Series) -> pl.Series:
    """Other stems stay as they are: Ultralytics turns only those made of digits into numbers."""
    return stems(names).str.replace(r"^0*([0-9]+?)(?:\.0+)?$", "${1}")


def _flattened(names: pl.Series) -> pl.Series:
    """Below their common folder, as Ultralytics names the results of nested folders: cam0/1.jpg is cam0_1."""
    paths = _without_suffix(names)
    common = os.path.commonprefix([str(paths.min()), str(paths.max())])  # noqa: RUF071 - cut at a slash below
    return paths.str.slice(common.rfind("/") + 1).str.replace_all("/", "_", literal=True)


def agreeing_paths(names: pl.Series, targets: pl.Series) -> pl.DataFrame:
    """The positions of each `name` and `target` whose stems agree, and their folders as far as both go."""

    def by_depth(paths: pl.Series, role: str) -> list[pl.DataFrame]:
        parts = _without_suffix(paths).str.replace(r"^(\./)+", "").str.split("/")
        rows = pl.DataFrame({"parts": parts, "depth": parts.list.len()}).with_row_index(role)
        return rows.drop_nulls().partition_by("depth")

    pairs = [pl.DataFrame(schema={"name": pl.UInt32, "target": pl.UInt32})]
    for ours, theirs in product(by_depth(names, "name"), by_depth(targets, "target")):
        end = pl.col("parts").list.tail(min(ours["depth"][0], theirs["depth"][0])).list.join("/")
        pairs.append(ours.select("name", end).join(theirs.select("target", end), on="parts").drop("parts"))
    return pl.concat(pairs)


_Names = list[pl.Series]
"""Each of the columns by which a table names its images."""
_Ways = dict[str, Callable[[pl.Series], pl.Series]]
"""Ways to compare names: the words for each in a note, and the part of a name that it compares."""
_BY_PATH: _Ways = {"file name": _path, "file stem": _without_suffix}
_BY_LAST_PART: _Ways = {
    "file name without its folder": _base,
    "file stem": stems,
    "file stem without Label Studio's prefix": lambda names: stems(names).str.replace("^[0-9a-f]{8}-", ""),
}
_BY_FOLDER: _Ways = {"folder and file stem": lambda names: _folder(names) + "/" + stems(names)}
_BY_NUMBER: _Ways = {"number, so that 010 is 10": _number}


class _Attempt(NamedTuple):
    how: str
    ids: pl.Series
    """For each reference, the id of its one image, or null."""
    ambiguous: pl.Series
    """The references that fit two images, or share their image with another."""

    @property
    def quality(self) -> tuple[int, int]:
        return self.ids.count(), int(self.ambiguous.sum())


def _looked_up(keys: pl.Series, targets: pl.Series, ids: pl.Series) -> pl.Series:
    return keys.replace_strict(targets, ids, default=None, return_dtype=ids.dtype)


def _attempts(references: _Names, targets: _Names, ways: _Ways, ids: pl.Series) -> Iterator[_Attempt]:
    for reference, (how, key) in product(references, ways.items()):
        keys = key(reference)
        for target in map(key, targets):
            sole = target.is_unique() & target.is_not_null()
            found = _looked_up(keys, target.filter(sole), ids.filter(sole))
            fits = keys.is_in(target.drop_nulls().implode()).fill_null(False)
            ambiguous = fits & (found.is_null() | keys.is_duplicated())
            yield _Attempt(how, only_where(~ambiguous, found), ambiguous)


def _by_name(references: _Names, targets: _Names, ids: pl.Series) -> Iterator[_Attempt]:
    """By the whole path, then by less and less of it."""
    yield from _attempts(references, targets, _BY_PATH, ids)
    yield from _attempts(_in_other_folders(references, targets), targets, _BY_LAST_PART, ids)
    for reference, target in product(references, targets):
        if reference.dtype == pl.String and (_folder(reference).count() or _folder(target).count()):
            pairs = agreeing_paths(reference, target)
            is_sole = pairs["name"].is_unique() & pairs["target"].is_unique()
            sole, rows = pairs.filter(is_sole), pl.int_range(len(reference), dtype=pl.UInt32, eager=True)
            found = _looked_up(rows, sole["name"], ids.gather(sole["target"]))
            yield _Attempt("the end of its path", found, rows.is_in(pairs.filter(~is_sole)["name"].implode()))
    yield from _attempts(references, targets, _BY_FOLDER, ids)
    flat = [reference for reference in references if not _folder(reference).count()]
    yield from _attempts(flat, targets, {"its path with _ for /": _flattened}, ids)


def _in_other_folders(references: _Names, targets: _Names) -> _Names:
    """The names whose folder may be dropped. Among images in cam0 and cam1, cam0/1.jpg is not cam1/1.jpg."""
    folders = [*{folder for target in targets for folder in _folder(target).drop_nulls().unique()}]
    if len(folders) < 2:
        return references
    return [only_where(~_folder(names).is_in(folders).fill_null(False), names) for names in references]


def _best(*groups: Iterator[_Attempt]) -> _Attempt | None:
    """The earliest of the attempts that find the most images; None if none finds any."""
    best = None
    for attempt in chain(*groups):
        if not attempt.ids.has_nulls():
            return attempt
        if attempt.quality > (best.quality if best else (0, 0)):
            best = attempt
    return best


def _search(references: pl.DataFrame, images: pl.DataFrame, named: bool) -> _Attempt | None:
    given, ids = references["image_id"], images["image_id"]
    if is_keyed_by_frame(references) and (frames := ids_by_frame(images)) is not None:
        return _best(
            _attempts(
                [given],
                [frames],
                {"video and frame": _path, "video's name and frame": with_plain_videos},
                ids,
            )
        )
    names = [ids] if ids.dtype == pl.String else []
    names += [images["file_name"]] if "file_name" in images.columns else []
    own_names = [given] if named else []
    if "file_name" in references.columns and references["file_name"].count():
        own_names.append(references["file_name"])
    # Names outrank ids: two files that each number their images from 1 agree on ids by accident.
    by_number = _attempts(_in_other_folders(own_names, names), names, _BY_NUMBER, ids)
    if by_name := _best(_by_name(own_names, names, ids), by_number):
        return by_name
    how = "id, as no file name agrees" if own_names and names and not named else "id"
    by_id = _attempts([given], [ids], {how: as_text}, ids)
    numbered = [*names, ids] if ids.dtype != pl.String else names
    by_number = _attempts(_in_other_folders([given], names), numbered, _BY_NUMBER, ids)
    if given.dtype == ids.dtype == pl.Int64:
        return _best(by_id) or _best(by_number)
    return _best(by_id, _by_name([given], names, ids), by_number)


def _by_second_name(
    references: pl.DataFrame, images: pl.DataFrame, first: _Attempt | None, reading: Reading
) -> _Attempt | None:
    """The attempt by the images' second names if all references are such, and otherwise the `first`."""
    names = references.get_column("file_name", default=references["image_id"])
    how = "the name that Ultralytics gave the picture"
    [second] = _attempts([names], [images[SECOND_NAME]], {how: stems}, images["image_id"])
    if second.ids.has_nulls():
        return first
    if first is not None and not first.ids.has_nulls() and not first.ids.equals(second.ids):
        raise reading.error(
            f"{some(names, 3)} may be the pictures' own names, or the record numbers that replace them",
            "give as the truth the data.yaml that Ultralytics made of the NDJSON file",
        )
    return second


def _agree(references: pl.DataFrame, images: pl.DataFrame) -> bool:
    """Whether every reference is plainly one of the images, so that nothing need be searched."""
    given, ids = references["image_id"], images["image_id"]
    if given.dtype != ids.dtype or not given.is_in(ids.implode()).all():
        return False
    if given.dtype == pl.String or not all("file_name" in table.columns for table in (references, images)):
        return True
    keys = ["image_id", "file_name"]
    return references.select(keys).drop_nulls().join(images.select(keys), on=keys, how="anti").is_empty()


def _may_be_stems(given: pl.Series, images: pl.DataFrame) -> bool:
    """Whether numbers that are image ids are also, all of them, the stems of other images' files."""
    ids, names = images["image_id"], images.get_column("file_name", default=None)
    if names is None or not given.dtype == ids.dtype == pl.Int64 or not given.is_in(ids.implode()).any():
        return False
    # In most files the names are no numbers, or are the ids, and the first few show that.
    if (as_whole(_number(names.head(20))) == ids.head(20)).all():
        return False
    return bool(given.is_in(as_whole(_number(names)).implode()).all())


def _require_same_images(references: pl.DataFrame, name: str, images: pl.DataFrame, reading: Reading) -> None:
    """Refuse a column that names other images than the ids do."""
    if name not in references.columns or "file_name" not in images.columns:
        return
    by_name = _best(_by_name([references[name]], [images["file_name"]], images["image_id"]))
    by_id = _search(references.select("image_id"), images, named=False)
    if by_name and by_id and (by_name.ids != by_id.ids).any():
        raise reading.error(
            f"its 'id' and its {name!r} name different images",
            f"pass `columns={{{name!r}: 'file_name'}}`, or `columns={{'id': 'image_id'}}`",
        )


def locate(
    references: pl.DataFrame, images: pl.DataFrame, reading: Reading, table: str, *, named: bool = False
) -> pl.Series:
    """For each row of `references`, whose ids are distinct, the id of its image in `images`, or null.

    `named` says that the references' ids are file names. Any join but by equal ids is noted.
    """
    given = references["image_id"]
    may_be_stems = "file_name" not in references.columns and _may_be_stems(given, images)
    if may_be_stems and table == "detections":
        cause = "the image ids are taken as ids, though all fit the numbers in the file names too"
        remedy = "if those are meant, as by Ultralytics, pass `columns={'image_id': 'file_name'}`"
        reading.note("image_join", Message(cause, remedy))
    elif may_be_stems and reading.hints.get(BARE_NUMBERS):
        if given.is_in(images["image_id"].implode()).all():
            raise reading.error(
                f"its numbers ({some(given, 3)}) are the ids of some images, and the file names of others",
                "head them image_id, or file_name",
            )
        references = references.with_columns(file_name=as_text(given))
    for name in reading.hints.get(OTHER_NAMES, ()):
        _require_same_images(references, name, images, reading)
    may_be_renamed = table == "detections" and SECOND_NAME in images.columns
    if _agree(references, images) and not may_be_renamed:
        return given
    images = images.drop_nulls("image_id").unique("image_id", keep="first", maintain_order=True)
    attempt = _search(references, images, named) if len(given) and images.height else None
    if may_be_renamed:
        attempt = _by_second_name(references, images, attempt, reading)
    if attempt is None:
        return images["image_id"].clear(len(given))
    if attempt.ambiguous.any():
        names = some(given.filter(attempt.ambiguous), 3)
        cause = f"{names} can't be joined one to one with the images by {attempt.how}"
        raise reading.error(cause, "name images by their ids or full paths")
    same = (attempt.ids.cast(pl.String) == given.cast(pl.String)).all()
    if not same or attempt.how.startswith("id, "):
        first = attempt.ids.is_not_null().arg_max() or 0
        example = f"{given[first]!r} is image {attempt.ids[first]!r}"
        reading.note("image_join", f"joined by {attempt.how}: {example}", table)
    return attempt.ids


def in_type_of(ids: pl.Series, others: pl.Series) -> pl.Series:
    """The ids as Int64 or as String; null where one is no number."""
    return as_whole(ids) if others.dtype == pl.Int64 else ids.cast(pl.String)


def ids_for_unknown_images(given: pl.Series, taken: pl.Series) -> pl.Series:
    """Ids of the type of `taken`, and not among them, for images that were not found.

    An image keeps its own id where it can. Otherwise it gets a negative number, or a mark after its text.
    """
    own = in_type_of(given, taken)
    usable = own.is_not_null() & own.is_unique() & ~own.is_in(taken.implode())
    if taken.dtype == pl.String:
        return own.zip_with(usable, own + " (unknown)")
    lowest = pl.concat([own.alias(""), taken.alias(""), pl.Series([0])]).sort(nulls_last=True)[0]
    return own.zip_with(usable, lowest - (~usable).cum_sum().cast(pl.Int64))
