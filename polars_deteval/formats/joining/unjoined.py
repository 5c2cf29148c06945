"""Notes the files and names that should have found a partner and didn't, and images that share one id."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import polars as pl

from polars_deteval.columns import FRAME_NAMES, Columns, simplify
from polars_deteval.columns.cells import as_text, as_whole
from polars_deteval.formats.joining.locate import stems
from polars_deteval.formats.joining.videos import VIDEO_NAMES, video_files
from polars_deteval.formats.reading import Reading
from polars_deteval.messages import Message, some

_MANY = 0.2
"""The share of the truth's images past which names left over on both sides are no accident."""
_TILE = r"__[0-9.]+__[0-9]+___[0-9]+$"
"""What DOTA's splitter adds to an image's name: the scale, and the tile's left and top."""

_WHOLES = [name for name in (*VIDEO_NAMES, "folder", "directory") if name != "seq"]
_PARTS = [*FRAME_NAMES, "page", "pageid", "pageindex", "pagenumber", "pagenum", "pageno"]
"""An image is in only one of the wholes, and is only one of the parts."""
_SLICES = ["slice", "sliceid", "sliceidx", "sliceindex", "slicenumber", "slicenum", "sliceno"]
_OTHER_SOURCES = [
    "camera",
    "cameraid",
    "cam",
    "view",
    "scene",
    "sceneid",
    "episode",
    "game",
    "recording",
    "seq",
]
"""Columns that may be half of a key too, but are more often plain metadata."""


def note_unpaired_files(
    labels: Mapping[str, Path], pictures: Sequence[str], reading: Reading, *, are_backgrounds: bool
) -> None:
    """Label files and pictures, by id. Some pictures without labels are usual, but not most."""
    pictured = set(pictures)
    orphans = [file for image_id, file in labels.items() if image_id not in pictured]
    bare = [image_id for image_id in pictures if image_id not in labels]
    details = [f"label file {file.name} has no picture" for file in orphans]
    reading.note("unjoined_images", details, "images", pl.Series(list(map(str, orphans))))
    fate = "counts as empty" if are_backgrounds else "is left out"
    details = [f"picture {name} has no label file and {fate}" for name in bare]
    is_suspect = orphans or len(bare) * 2 > len(pictures)
    reading.note("unjoined_images" if is_suspect else "unlabelled_pictures", details, "images")


def _loosely(names: pl.Series) -> pl.Series:
    """Without letter case, punctuation, leading zeros, a second suffix, or the hash that Roboflow adds."""
    plain = stems(stems(names)).str.to_lowercase().str.replace(r"_[a-z]{3,4}\.rf\.[0-9a-f]{32}$", "")
    return plain.str.replace_all(r"0*([0-9]+)", " ${1} ").str.replace_all(r"[\W_]+", " ").str.strip_chars()


def _refuse_tiles(names: pl.Series, images: pl.Series, reading: Reading) -> None:
    tiles = stems(names).filter(stems(names).str.contains(_TILE))
    if len(tiles := tiles.filter(tiles.str.replace(_TILE, "").is_in(stems(images).implode()))):
        raise reading.error(
            f"one side has tiles ({some(tiles, 2)}), and the other the whole images",
            "merge the tiles' results, as the DOTA kit's ResultMerge does, and give the whole images' labels",
        )


def note_unjoined_names(
    unknown: pl.Series, unused: pl.DataFrame, reading: Reading, *, among: int | None
) -> None:
    """`unknown` names found no image, and nothing named the `unused` images.

    Either alone is usual: a false positive on an empty image, an image with no detection. But a name may
    nearly be an unused image's, or both may be many `among` the truth's images.
    """
    if not len(unknown) or not unused.height:
        return
    theirs = unused.get_column("file_name", default=unused["image_id"]).cast(pl.String)
    theirs = theirs.fill_null(unused["image_id"].cast(pl.String))
    own = pl.DataFrame({"name": unknown.cast(pl.String)})
    if unknown.dtype == pl.String:
        _refuse_tiles(unknown, theirs, reading)
        _refuse_tiles(theirs, unknown, reading)
        others = pl.DataFrame({"other": theirs, "key": _loosely(theirs)}).unique("key", keep="first")
        near = own.with_columns(key=_loosely(unknown)).join(others, on="key", maintain_order="left")
        detail = "'{}' is not the truth's '{}'"
        reading.note("unjoined_images", near.select(pl.format(detail, "name", "other")).to_series())
        own = own.join(near, on="name", how="anti", maintain_order="left")
        theirs = theirs.filter(~theirs.is_in(near["other"].implode()))
    if among is not None and min(own.height, len(theirs)) >= max(_MANY * among, min(among, 2)):
        details = "'" + own["name"] + "' is not in the truth"
        others_named = f", whose {some(theirs, 2)} ({len(theirs):,} of {among:,}) have no detection"
        reading.note("unjoined_images", details.scatter(0, details[0] + others_named))


def may_divide_images(name: str) -> bool:
    """Whether `note_merged_images` looks at a column of this name."""
    return simplify(name) in (*_WHOLES, *_PARTS, *_SLICES, *_OTHER_SOURCES)


def note_merged_images(columns: Columns, key: str, image_ids: pl.Series, *, is_2d: bool) -> None:
    """Rows of several videos, folders, frames or pages under one image id are not of one image.

    Those of several cameras may be, unless the `key` that gave the ids is only the frame of a picture. Shapes
    that are not `is_2d` span a scan's slices, and a detector's slices may be tiles.
    """
    if video_files({key: image_ids}):
        cause = f"its images are whole videos ({some(image_ids.unique().sort(), 3)})"
        remedy = "name the column of frame numbers with `columns={'YOURS': 'frame'}`"
        columns.reading.note("merged_images", Message(cause, remedy))
        return
    wholes = _WHOLES + _OTHER_SOURCES if is_2d and simplify(key) in FRAME_NAMES else _WHOLES
    parts = _PARTS + _SLICES if is_2d and columns.table == "annotations" else _PARTS
    for name, values in columns.left.items():
        if simplify(name) not in (*wholes, *parts, *_OTHER_SOURCES):
            continue
        if values.dtype.is_nested() or values.dtype == pl.Duration:
            continue
        if simplify(name) in _SLICES and not as_whole(values).count():  # A slice of the data has a name.
            continue
        ids = pl.DataFrame({"id": image_ids, "source": as_text(values)}).drop_nulls().unique()["id"]
        merged = ids.filter(ids.is_duplicated()).unique().sort().cast(pl.String)
        if simplify(name) not in wholes + parts:
            columns.reading.note("unjoined_images", "image " + merged + f" has rows of more than one {name}")
        elif len(merged):
            whole, part = (name, key) if simplify(name) in wholes else (key, name)
            renames = {old: new for old, new in ((whole, "video"), (part, "frame")) if old != new}
            cause = (
                f"images ({some(merged, 3)}) have rows of more than one {name}, which would be scored as one"
            )
            remedy = f"give each its own id, or pass `columns={renames!r}` to key them by both columns"
            columns.reading.note("merged_images", Message(cause, remedy))
