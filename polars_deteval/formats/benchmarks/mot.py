"""MOTChallenge: a file for each video, with `frame, track, x, y, w, h, flag or score, class, visibility`."""

import csv
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

import polars as pl

from polars_deteval.columns import meaning
from polars_deteval.formats.base import Probe
from polars_deteval.formats.classes.label_map import read_label_map
from polars_deteval.formats.classes.labels import categories_of
from polars_deteval.formats.joining.videos import frame_ids, limit_frames
from polars_deteval.formats.parsing.delimited import read_headless
from polars_deteval.formats.parsing.files import read_text
from polars_deteval.formats.parsing.lines import COUNT, label_files, number, refuse_lines, split_lines
from polars_deteval.formats.reading import SOURCE, Reading, Side
from polars_deteval.formats.unread import VISDRONE_LINE
from polars_deteval.messages import some
from polars_deteval.tables import BOX

_LINE = re.compile(r"[0-9]+(\.0*)?,-?[0-9]+(\.0*)?(,[-+0-9.eE]+){4,8},?")
_HEADER = re.compile(r"frame(id)?(track)?idbbleftbbtopbbwidthbbheight(conf(idence)?(xyz|classvisibility)?)?")
"""The letters of MOTChallenge's own names for the fields."""
_TABS = re.compile(r"([^\s,]+(,[0-9]+)?\t){5}")
_CELL = re.compile(r'[^\s,;"]+')
_SAMPLED = 20
"""How many lines show what a file is."""
_FIELDS = ("frame", "track_id", *BOX, "score", "category_id", "visibility", "last")
_NAMES = (
    "pedestrian, person on vehicle, car, bicycle, motorbike, non-motorized vehicle, static person, "
    "distractor, occluder, occluder on the ground, occluder full, reflection, crowd"
)
CLASSES = dict(enumerate(_NAMES.split(", "), 1))
_CLASS = pl.col("category_id")


def recognise(probe: Probe) -> bool:
    reading, files = probe.reading, _files(probe.text_files, probe.reading)
    title, text = _split_title(probe.head)
    if _HEADER.fullmatch(re.sub("[^a-z]", "", title.strip().rpartition("\n")[2].lower())):
        return not reading.renames
    if not (files or title) and _has_all_fields_between_tabs(text):
        files = [probe.path]
    first = next((file for file in files if file.stat().st_size), None)
    if first is None:  # A video may be empty, and a tracker may have found nothing at all.
        is_truth = reading.role != "detections"
        return reading.has_tracks and bool(files) and (is_truth or "videos" in reading.truth_hints())
    # Numbers between spaces could be many things, so there the file's name or the task must say so.
    is_expected = first.name in ("gt.txt", "det.txt") or reading.has_tracks
    title, text = _split_title(Probe(first, reading).head)
    if _TABS.match(text) and not (is_expected or _has_all_fields_between_tabs(text)):
        return False
    between = r"\s*,\s*|\s+" if is_expected else r"\s*,\s*"
    if len({meaning(name, reading) for name in _CELL.findall(title)} - {None}) > 2:  # It is a table's header.
        return False
    if separator := _spreadsheet_separator(text):
        rows = csv.reader(text.splitlines()[:_SAMPLED], delimiter=separator, skipinitialspace=True)
        text = "\n".join(",".join(cell.replace(",", "") for cell in row) for row in rows)
    lines = [re.sub(between, ",", line.strip()) for line in text.splitlines()[:_SAMPLED] if line.strip()]
    own = [line for line in lines if _LINE.fullmatch(line) and not re.match(VISDRONE_LINE, line)]
    return bool(own) and (lines[0] in own or 2 * len(own) >= len(lines))


def _has_all_fields_between_tabs(text: str) -> bool:
    return text.partition("\n")[0].strip().count("\t") in (8, 9)


def _spreadsheet_separator(text: str) -> str | None:
    """Where cells are quoted or not between commas, numbers may have decimal commas or thousands marks."""
    if _TABS.match(text):
        return "\t"
    if ";" in text[:1000]:
        return ";"
    return "," if '"' in text[:1000] else None


def _split_title(text: str) -> tuple[str, str]:
    """The lines of words above the first that has a box's numbers, and the rest."""
    end = 0
    for line in text[:10_000].splitlines(keepends=True)[:_SAMPLED]:
        numbers = [cell for cell in _CELL.findall(line) if re.fullmatch("[-+0-9.]+", cell)]
        if len(numbers) >= 4 or (numbers and not any(map(str.isalpha, line))):
            break
        end += len(line)
    return text[:end], text[end:]


def _files(files: list[Path], reading: Reading) -> list[Path]:
    """A sequence's folder has both gt/gt.txt and det/det.txt."""
    own = "det.txt" if reading.role == "detections" else "gt.txt"
    return [file for file in files if file.name == own] or files


def _home(file: Path) -> Path | None:
    """The folder of a file's sequence, if it lies in one."""
    folder = file.absolute().parent
    if file.name not in ("gt.txt", "det.txt"):
        return None
    return folder.parent if folder.name in ("gt", "det") else folder


def read(probe: Probe) -> Side:
    reading = probe.reading
    files = _files(label_files(probe.path), reading)
    videos = [home.name if (home := _home(file)) else file.stem for file in files]
    if not files or len(set(videos)) < len(videos):
        raise reading.error("needs one .txt file for each video", "give the folder of one split or one run")
    if reading.role == "detections":
        videos = _truths_names(videos, reading)
    read = list(zip(files, videos, strict=True))
    if reading.has_tracks and reading.role == "detections":
        read = _of_known_videos(read, reading)
    lines = pl.concat(
        _read_numbers(file, reading).with_columns(pl.lit(str(file)).alias(SOURCE), video=pl.lit(video))
        for file, video in read
    )
    has_classes = _has_classes(lines, reading)
    rows = lines.select(
        SOURCE,
        "video",
        pl.col("frame").cast(pl.Int64),
        *BOX,
        pl.when(pl.col("track_id") % 1 == 0).then("track_id").cast(pl.Int64, strict=False),
        "score",
        pl.when(has_classes).then(_CLASS).cast(pl.Int64, strict=False),
        pl.when(pl.col("last").is_null()).then("visibility"),
    )
    if reading.role == "detections":
        return _detections(rows, reading)
    return _truth(rows, files, videos, has_classes, reading)


def _faults(reading: Reading) -> Iterator[tuple[pl.Expr, str, str]]:
    """What can be wrong with the numbers of a line, what was expected, and any remedy."""
    frame = pl.col("frame")
    has_frame = (frame.is_between(0, 999_999_999) & (frame % 1 == 0)).fill_null(False)
    if reading.role == "detections" and not reading.has_tracks:
        yield ~has_frame | pl.col("fields_read").lt(7), "a frame, a track, a box and a score", ""
    else:
        yield ~has_frame | pl.col("fields_read").lt(6), "a frame, a track and a box", ""
    found = pl.sum_horizontal(pl.col(_FIELDS[:9]).is_not_null())
    yield found < pl.col("fields_read").clip(0, 9), "MOT's numbers", ""
    if reading.role != "detections":
        yield pl.col("score") % 1 != 0, "a flag of 0 or 1, not a score", "give the truth first"


def _read_numbers(file: Path, reading: Reading) -> pl.DataFrame:
    """A row for each line, with a column for each of `_FIELDS`.

    Numbers between commas are read as CSV, ten times quicker. Any other file is split into lines, by which
    its faults are named.
    """
    title, text = _split_title(read_text(file, reading))
    if separator := _spreadsheet_separator(text):
        text = read_headless(text, list(_FIELDS), separator, reading).write_csv(include_header=False)
    names = _FIELDS[: text[:1000].partition("\n")[0].count(",") + 1]
    with suppress(pl.exceptions.PolarsError):
        table = pl.read_csv(text.encode(), has_header=False, schema=dict.fromkeys(names, pl.Float64))
        absent = (pl.lit(None, pl.Float64).alias(name) for name in _FIELDS[len(names) :])
        table = table.with_columns(absent, fields_read=len(names))
        if not table.select(pl.any_horizontal(wrong.any() for wrong, _, _ in _faults(reading))).item():
            return table.select(_FIELDS)
    # An empty cell stays a field, so that the later ones keep their places.
    filled = pl.Series([text]).str.replace_all(r"(?m)(^|,)[ \t]*,[ \t]*([^\s,])", '${1}"",${2}').item()
    lines = split_lines(["\n" * len(title.splitlines()) + filled.replace(",", " ")], [file], [""])
    lines = lines.with_columns(fields_read=COUNT, **{name: number(at) for at, name in enumerate(_FIELDS)})
    for wrong, expected, remedy in _faults(reading):
        refuse_lines(lines, wrong, expected, reading, remedy)
    return lines.select(_FIELDS)


def _has_classes(lines: pl.DataFrame, reading: Reading) -> bool:
    """The eighth field is a class, unless it is -1 or the first of MOT15's three world coordinates."""
    # VisDrone's videos have ten fields too. Coordinates aren't all whole, and placeholders don't vary.
    is_no_coordinate = pl.col("last").is_null() | (pl.col("visibility") == -1) | (_CLASS.n_unique() > 1)
    is_class = ((_CLASS >= 0) & (_CLASS % 1 == 0) & is_no_coordinate).fill_null(False)
    if reading.has_tracks:  # A few rows without a class must not hide the classes of the rest.
        return bool(lines.select(is_class.any() & (is_class | _CLASS.fill_null(-1).eq(-1)).all()).item())
    return bool(lines.select(is_class.all()).item())


def _of_known_videos(read: list[tuple[Path, str]], reading: Reading) -> list[tuple[Path, str]]:
    """A tracker's files, less those of videos that the truth lacks. TrackEval passes over them too."""
    videos = reading.hints["tracked_videos"] = [video for _, video in read]
    known = set(reading.hints.get("videos", videos))
    if known.isdisjoint(videos):
        cause = f"has files for {some(videos, 3)}, but the truth has {some(sorted(known), 3)}"
        raise reading.error(cause, "name each file after its sequence")
    for file, video in read:
        if video not in known:
            reading.note("unknown_sequence", video, file=file)
    return [(file, video) for file, video in read if video in known]


def _truths_names(videos: list[str], reading: Reading) -> list[str]:
    """One file of results for one video may have any name, unless that is plainly another video's."""
    known = reading.hints.get("videos", [])
    if len(videos) != 1 or len(known) != 1 or re.sub("[0-9]", "", videos[0]) == re.sub("[0-9]", "", known[0]):
        return videos
    return list(known)


def _detections(rows: pl.DataFrame, reading: Reading) -> Side:
    # MOT counts frames from 1, and CVAT from 0.
    rows = rows.drop("visibility").with_columns(pl.col("frame") + reading.hints.get("first_frame", 1) - 1)
    classes = reading.hints.get("mot_classes")
    if not rows["category_id"].count():
        if rows.height and classes and len(classes) > 1 and not reading.protocol.class_agnostic:
            raise reading.error(
                f"has no class in its eighth field, and the truth has several ({some(classes)})",
                "add it, or pass `class_agnostic=True`",
            )
        rows = rows.drop("category_id")
        if classes or not reading.has_tracks:
            rows = rows.with_columns(label=pl.lit(classes[0] if classes else CLASSES[1]))
    return Side(rows, box_format="xywh")


def _truth(
    rows: pl.DataFrame, files: list[Path], videos: list[str], has_classes: bool, reading: Reading
) -> Side:
    rows = rows.with_columns(_CLASS.fill_null(1), ignore=pl.col("score").eq_missing(0)).drop("score")
    rows = rows if rows["visibility"].count() else rows.drop("visibility")
    counted = set(rows["category_id"].filter(~rows["ignore"]).unique())
    is_named_so = all(video.startswith("MOT") for video in videos)
    names: dict[int, str] | None = None
    if (labels := files[0].with_name("labels.txt")).is_file():
        names = {place + 1: name for place, name in read_label_map(labels, reading).items()}
    elif counted <= ({1} if reading.has_tracks else {1, 7, 8, 12}) or is_named_so:
        # A tracking protocol has its own preparation, for which it needs the classes as they are.
        rows, counted = rows if reading.has_tracks else _as_in_motchallenge(rows, reading), {1}
        names = {n: CLASSES.get(n, str(n)) for n in sorted({1, *rows["category_id"].unique()})}
        reading.hints["motchallenge_has_classes"] = has_classes
    reading.hints["videos"] = videos
    reading.hints["mot_classes"] = [(names or {}).get(number, str(number)) for number in sorted(counted)]
    last_frames: dict[str, int] = dict(rows.group_by("video").agg(pl.max("frame")).rows())
    infos = {video: _sequence_info(file, reading) for file, video in zip(files, videos, strict=True)}
    # A video of unknown length ends with its last object.
    lengths = {video: info.get("seqlength", last_frames.get(video, 0)) for video, info in infos.items()}
    limit_frames(sum(lengths.values()), rows.height, reading)
    return Side(
        rows.with_columns(image_id=frame_ids(rows["video"], rows["frame"])).drop("video", "frame"),
        pl.concat([_frames(video, lengths[video], infos[video]) for video in videos], how="diagonal"),
        None if names is None else categories_of(names),
        listed=all("seqlength" in info for info in infos.values()),
        box_format="xywh",
    )


def _as_in_motchallenge(rows: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Only pedestrians count, and a detection on a distractor is no mistake."""
    is_mot20 = pl.col("video").str.starts_with("MOT20")
    is_distractor = _CLASS.is_in([2, 7, 8, 12]) | ((_CLASS == 6) & is_mot20)
    kinds = rows.filter(is_distractor)["category_id"].replace_strict(CLASSES, return_dtype=pl.String)
    reading.note("read_as", "as in MOTChallenge, a " + kinds + " is an ignored pedestrian")
    category = pl.when(is_distractor).then(1).otherwise(_CLASS)
    return rows.with_columns(category_id=category, ignore=pl.col("ignore") | (_CLASS != 1))


def _sequence_info(file: Path, reading: Reading) -> dict[str, int]:
    """The whole numbers in a video's `seqinfo.ini`, if it has one."""
    home = _home(file)
    text = read_text(home / "seqinfo.ini", reading) if home and (home / "seqinfo.ini").is_file() else ""
    return {key.lower(): int(value) for key, value in re.findall(r"(?m)^(\w+) *= *([0-9]{1,18})\s*$", text)}


def _frames(video: str, count: int, info: dict[str, int]) -> pl.DataFrame:
    size = {side: pl.lit(info[f"im{side}"], pl.Int64) for side in ("width", "height") if f"im{side}" in info}
    frames = pl.select(frame=pl.int_range(1, count + 1)).select(pl.lit(video).alias("video"), "frame", **size)
    return frames.with_columns(frame_ids(frames["video"], frames["frame"]))
