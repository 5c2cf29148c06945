"""Frames of videos: a frame's number is only half of its image's id."""

from collections.abc import Iterable, Mapping

import polars as pl

from polars_deteval.columns import FRAME_NAMES, Columns, simplify
from polars_deteval.columns.cells import as_text, as_whole
from polars_deteval.formats.reading import Reading
from polars_deteval.messages import Message, some

_MAX_EMPTY_FRAMES = 1_000_000
VIDEO_NAMES = [
    f"{word}{ending}"
    for word in ("video", "sequence", "seq", "clip")
    for ending in ("", "id", "name", "path", "file", "filename")
]
_VIDEO_FILE = r"(?i)\.(mp4|m4v|avi|mov|mkv|webm|wmv|mpe?g|flv|mts)$"
_WHOLES = [*VIDEO_NAMES, "folder", "directory", "dir"]
_PARTS = [*FRAME_NAMES, "page", "pageid", "pageindex", "pagenumber", "pagenum", "pageno"]
"""An image is in only one of the wholes, and is only one of the parts."""
_OTHER_SOURCES = ["camera", "cameraid", "cam", "scene", "sceneid"]
"""Columns that may be half of a key too, but are more often plain metadata."""


def limit_frames(frames: int, objects: int, reading: Reading) -> None:
    """Each frame becomes a row, so one number in a small file could fill the memory."""
    if frames - objects > _MAX_EMPTY_FRAMES:
        raise reading.error(
            f"has {frames:,} frames, past the limit of {_MAX_EMPTY_FRAMES:,} more frames than objects",
            "correct the number of frames, or split the videos",
        )


def frame_key(names: Iterable[str]) -> tuple[str, str] | None:
    """The names of the video's column and the frame's, where there are both."""
    given = {simplify(name): name for name in names}
    video = next((given[name] for name in VIDEO_NAMES if name in given), None)
    frame = next((given[name] for name in FRAME_NAMES if name in given), None)
    return (video, frame) if video and frame else None


def frame_ids(videos: pl.Series, frames: pl.Series) -> pl.Series:
    """`video/frame`, with `007` and `7.0` as 7."""
    videos, frames = as_text(videos.alias("")), frames.alias("")
    return (videos + "/" + as_text(as_whole(frames)).fill_null(as_text(frames))).alias("image_id")


def ids_by_frame(images: pl.DataFrame) -> pl.Series | None:
    key = frame_key(images.columns)
    return None if key is None else frame_ids(images[key[0]], images[key[1]])


def is_keyed_by_frame(images: pl.DataFrame) -> bool:
    ids = ids_by_frame(images)
    return ids is not None and images["image_id"].dtype == pl.String and ids.equals(images["image_id"])


def as_known_videos(videos: pl.Series, known: pl.Series) -> pl.Series | None:
    """The `known` name of each video, which may have a folder, a suffix or zeros more or less.

    None if they are spelled alike already, or don't pair up one to one.
    """

    def plain(names: pl.Series) -> pl.Series:
        stems = as_text(names).str.replace(r"^.*[/\\]", "").str.replace(_VIDEO_FILE, "")
        return stems.str.replace("^0+([0-9]+)$", "${1}")

    own, known = videos.drop_nulls().unique(), known.drop_nulls().unique()
    if as_text(own).is_in(as_text(known).implode()).all():
        return None
    are_distinct = plain(own).is_unique().all() and plain(known).is_unique().all()
    if not (are_distinct and plain(own).is_in(plain(known).implode()).all()):
        return None
    return plain(videos).replace_strict(plain(known), known, default=None)


def video_files(columns: Mapping[str, pl.Series]) -> str | None:
    """The name of the first column that holds the names of video files."""
    for name, values in columns.items():
        if values.dtype == pl.String and values.count() and values.head(100).str.contains(_VIDEO_FILE).all():
            return name
    return None


def take_frames(columns: Columns) -> dict[str, pl.Series]:
    """Where a table's only key is a frame beside its video: the `image_id`, and those two columns.

    A column of video files is the `video`, whatever it is called.
    """
    given = columns.left
    if frame_key(given) is None and frame_key(["video", *given]) and (files := video_files(given)):
        columns.left = {"video" if name == files else name: values for name, values in given.items()}
    key = frame_key(columns.left)
    is_keyed = key and not (
        columns.has("image_id") or columns.has("file_name") or columns.find("image") != key[1]
    )
    if key is None or not is_keyed or (columns.height and not as_text(columns.left[key[0]]).count()):
        columns.left = given
        return {}
    video, frame = (columns.left.pop(name) for name in key)
    return {"image_id": frame_ids(video, frame), key[0]: video, key[1]: frame}


def note_merged_images(columns: Columns, key: str, image_ids: pl.Series) -> None:
    """Rows of several videos, folders, frames or pages under one image id are not of one image.

    Those of several cameras may be. `key` is the column that gave the ids.
    """
    for name, values in columns.left.items():
        if simplify(name) not in (*_WHOLES, *_PARTS, *_OTHER_SOURCES) or values.dtype.is_nested():
            continue
        ids = pl.DataFrame({"id": image_ids, "source": as_text(values)}).drop_nulls().unique()["id"]
        merged = ids.filter(ids.is_duplicated()).unique().sort().cast(pl.String)
        if simplify(name) in _OTHER_SOURCES:
            columns.reading.note("unjoined_images", "image " + merged + f" has rows of more than one {name}")
        elif len(merged):
            whole, part = (name, key) if simplify(name) in _WHOLES else (key, name)
            renames = {old: new for old, new in ((whole, "video"), (part, "frame")) if old != new}
            cause = (
                f"images ({some(merged, 3)}) have rows of more than one {name}, which would be scored as one"
            )
            remedy = f"give each its own id, or pass `columns={renames!r}` to key them by both columns"
            columns.reading.note("merged_images", Message(cause, remedy))
