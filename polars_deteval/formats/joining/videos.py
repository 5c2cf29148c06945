"""Frames of videos: a frame's number is only half of its image's id."""

from collections.abc import Iterable, Mapping
from copy import copy

import polars as pl

from polars_deteval.columns import FRAME_NAMES, Columns, meaning, simplify
from polars_deteval.columns.cells import as_text, as_whole
from polars_deteval.formats.reading import Reading

_MAX_EMPTY_FRAMES = 1_000_000
VIDEO_NAMES = [
    word + ending
    for endings in (("", "id", "name"), ("path", "file", "filename"))  # One file may hold several clips.
    for word in ("video", "sequence", "seq", "clip")
    for ending in endings
]
_VIDEO_FILE = r"(?i)\.(mp4|m4v|avi|mov|mkv|webm|wmv|mpe?g|flv|mts)$"
ANY_COPY = "any_copy"
"""A hint: a further column gave the video's file, so a lone one may be any copy of the truth's."""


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


def _plain(videos: pl.Series) -> pl.Series:
    """Their names without a folder, a suffix and leading zeros."""
    stems = videos.str.replace(r"^.*[/\\]", "").str.replace(_VIDEO_FILE, "")
    return stems.str.replace("^0+([0-9]+)$", "${1}")


def with_plain_videos(ids: pl.Series) -> pl.Series:
    """`frame_ids`, with each video's plain name."""
    videos, frames = ids.str.extract_groups("^(.*)/([^/]*)$").struct.unnest()
    return _plain(videos) + "/" + frames


def as_known_videos(videos: pl.Series, known: pl.Series, reading: Reading) -> pl.Series | None:
    """The `known` name of each video, which may have a folder, a suffix or zeros more or less.

    None if no name has to change, or they don't pair up one to one.
    """
    own, names = (as_text(side).drop_nulls().unique() for side in (videos, known))
    own_plain, known_plain = _plain(own), _plain(names)
    if not (own_plain.is_unique().all() and known_plain.is_unique().all()):
        return None
    is_copy = reading.hints.get(ANY_COPY) and len(own) == len(names) == 1
    new = names if is_copy else own_plain.replace_strict(known_plain, names, default=own)
    if new.equals(own):
        return None
    renamed = as_text(videos).replace(own, new)
    return renamed.cast(known.dtype) if new.is_in(names.implode()).all() else renamed


def video_files(columns: Mapping[str, pl.Series]) -> str | None:
    """The name of the first column that mostly holds the names of video files."""
    for name, values in columns.items():
        first = values.head(100)
        if values.dtype == pl.String and first.str.contains(_VIDEO_FILE).sum() > len(first) / 2:
            return name
    return None


def take_frames(columns: Columns) -> dict[str, pl.Series]:
    """Where a table's only key is a frame beside its video: the `image_id`, and those two columns.

    A column of video files is the `video`, whatever it is called.
    """
    named = copy(columns)
    files = None if frame_key(columns.left) else video_files(columns.left)
    if files:
        named.left = {"video" if name == files else name: values for name, values in columns.left.items()}
    key = frame_key(named.left)
    if key is None or named.has("image_id") or named.has("file_name") or named.find("image") != key[1]:
        return {}
    if columns.height and not as_text(named.left[key[0]]).count():
        return {}
    columns.left = named.left
    columns.reading.hints[ANY_COPY] = files is not None and not meaning(files)
    video, frame = (columns.left.pop(name) for name in key)
    return {"image_id": frame_ids(video, frame), key[0]: video, key[1]: frame}
