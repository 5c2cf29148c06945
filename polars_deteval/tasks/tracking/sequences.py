"""Finds each image's sequence and frame, and each row's track, whatever the format calls them."""

from collections.abc import Iterable
from dataclasses import replace

import polars as pl

from polars_deteval.columns import FRAME_NAMES, TRACK_NAMES, meaning, simplify
from polars_deteval.columns.cells import as_id, as_text, as_whole
from polars_deteval.formats.joining.metadata import with_metadata
from polars_deteval.formats.joining.videos import VIDEO_NAMES
from polars_deteval.formats.reading import Reading
from polars_deteval.geometry import geometry_of
from polars_deteval.messages import some
from polars_deteval.protocols import Protocol, protocol_of
from polars_deteval.tables import ANNOTATIONS, BOX, Tables, has_bounds

_TRACK_NAMES = (*TRACK_NAMES, "objectid", "instanceid", "tid", "trkid", "trackletid", "sourceid")
"""The last is what a reader makes of an `id` that repeats."""
_NUMBERED_NAME = r"^(?<sequence>.*?)(?:/img1)?[-_/ .]?(?<frame>[0-9]{1,18})(?:\.[A-Za-z]\w*)?$"
_CLOCK = "[0-9]{6}$|[0-9]{2}([-_.:][0-9]{2}){2}$"
_ONLY_SEQUENCE = "video"
_GIVE_COLUMNS = "give the columns sequence and frame, in the rows or in `images=`"
_FIRST_ROWS = 1000
"""Most columns vary within so many rows, which is quickly seen."""


def _find(rows: pl.DataFrame, usual_names: Iterable[str]) -> str | None:
    given = {simplify(name): name for name in rows.columns}
    return next((given[name] for name in usual_names if name in given), None)


def with_track_ids(rows: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """The annotations or the detections, with their track's id as `track_id`."""
    if (name := _find(rows, _TRACK_NAMES)) is not None:
        return rows.drop(name).with_columns(track_id=as_id(rows[name]))
    if rows.height:
        raise reading.error("has no track ids", "add them, or name them with `columns={'YOURS': 'track_id'}`")
    return rows.with_columns(track_id=pl.lit(None, pl.Int64))


def _by_image(tables: Tables, usual_names: Iterable[str], reading: Reading) -> pl.Series | None:
    """Each image's value in a column of its own, or else in one that its rows repeat."""
    if (name := _find(tables.images, usual_names)) is not None:
        return tables.images[name]
    sides = [(rows, _find(rows, usual_names)) for rows in (tables.annotations, tables.detections)]
    stated = [rows.select("image_id", value=as_text(rows[name])) for rows, name in sides if name]
    if not stated:
        return None
    values = pl.concat(stated).drop_nulls().unique()
    if len(shared := values.filter(pl.col("image_id").is_duplicated())["image_id"].unique().sort()):
        cause = f"has images that are in several sequences or frames ({some(shared, 3)})"
        raise reading.error(cause, "leave out the image ids, and give each row its sequence and frame")
    return tables.images.select("image_id").join(values, "image_id", "left", maintain_order="left")["value"]


def _is_cut_up(placed: pl.DataFrame, annotations: pl.DataFrame, *, has_frames: bool) -> bool:
    """Whether the sequences that names suggest are parts of one: single frames, or the seconds of a clock."""
    count = placed["sequence"].n_unique()
    if count < 2:
        return False
    if count == placed.height:
        return True
    if not placed["sequence"].str.contains(_CLOCK).all():
        return False
    return (has_frames and placed["frame"].is_unique().all()) or _tracks_run_on(placed, annotations)


def _tracks_run_on(placed: pl.DataFrame, annotations: pl.DataFrame) -> bool:
    """Whether most tracks that end a sequence start the next in about the same place."""
    if not has_bounds(annotations):
        return False
    ends = placed.sort("sequence", "frame").group_by("sequence", maintain_order=True)
    joints = ends.agg(last=pl.last("image_id"), first=pl.first("image_id")).with_columns(
        pl.col("first").shift(-1)
    )
    boxes = annotations.select("image_id", "track_id", *BOX)
    ending = joints.drop_nulls().join(boxes, left_on="last", right_on="image_id")
    both = ending.join(boxes, left_on=["first", "track_id"], right_on=["image_id", "track_id"])
    is_near = ((pl.col(at) - pl.col(f"{at}_right")).abs() < pl.col(size) for at, size in ("xw", "yh"))
    return 2 * both.filter(is_near).height > ending.height


def with_frames(tables: Tables, reading: Reading) -> Tables:
    """The tables, whose images have a `sequence` and a `frame`, and are in that order.

    Where no column gives them, they come from a name such as `street_0012.jpg`, or from a numeric id.
    """
    images, ids = tables.images, tables.images["image_id"]
    sequences, frames = (_by_image(tables, names, reading) for names in (VIDEO_NAMES, FRAME_NAMES))
    has_frames = frames is not None
    if sequences is None or frames is None:
        names = images.get_column("file_name", default=ids).cast(pl.String).fill_null(ids.cast(pl.String))
        in_name = names.str.replace_all("\\", "/", literal=True).str.extract_groups(_NUMBERED_NAME).struct
        if frames is None:
            frames = in_name["frame"]
            if frames.has_nulls() and ids.dtype.is_integer():
                frames = ids
        if sequences is None:
            sequences = in_name["sequence"].replace(["", "frame"], None).fill_null(_ONLY_SEQUENCE)
            guessed = pl.DataFrame({"image_id": ids, "sequence": sequences, "frame": as_whole(frames)})
            if _is_cut_up(guessed, tables.annotations, has_frames=has_frames):
                if not has_frames:
                    cause = f"has names whose last number isn't the frame of a video ({some(names, 3)})"
                    raise reading.error(cause, _GIVE_COLUMNS)
                sequences = pl.repeat(_ONLY_SEQUENCE, len(ids), eager=True)
        places = "image " + names + " is frame " + as_text(as_whole(frames)) + " of " + as_text(sequences)
        reading.note("read_as", places.drop_nulls().head(1), "images")
    placed = pl.DataFrame({"image_id": ids, "sequence": as_text(sequences), "frame": as_whole(frames)})
    is_unplaced = pl.any_horizontal(pl.col("sequence", "frame").is_null())
    is_repeated = pl.struct("sequence", "frame").is_duplicated()
    if len(unclear := placed.unique("image_id", maintain_order=True).filter(is_unplaced | is_repeated)):
        raise reading.error(
            f"has images with no frame of their own in a sequence ({some(unclear['image_id'], 3)})",
            _GIVE_COLUMNS,
        )
    used = filter(None, (_find(images, names) for names in (VIDEO_NAMES, FRAME_NAMES)))
    rest = [column for column in images.drop(used) if column.name.lower() not in placed.columns]
    return replace(tables, images=placed.hstack(rest).sort("sequence", "frame", maintain_order=True))


def has_rows(rows: pl.DataFrame) -> pl.Expr:
    """Whether an image has any of these rows."""
    return pl.col("image_id").is_in(rows["image_id"].unique().implode())


def note_unpaired(tables: Tables, tracker: Reading) -> None:
    """Note the sequences that only one side has. Where each has a file, an empty one is not a missing one."""
    images = tables.images
    true, found = (
        set(images.filter(has_rows(rows))["sequence"]) for rows in (tables.annotations, tables.detections)
    )
    files = tracker.hints.get("tracked_videos")
    if files is not None and (known := tracker.hints.get("videos")):
        tracker.note("missing_sequence", sorted(set(known) & set(images["sequence"]) - set(files)))
        return
    tracker.note(
        "missing_sequence" if files else "untracked_sequence", sorted(true - found - set(files or ()))
    )
    tracker.note("unlabelled_sequence", sorted(found - true))


def own_columns(protocol: Protocol) -> set[str]:
    """Those of the annotations that are not metadata."""
    shape = geometry_of(protocol).columns_of("annotations")
    return {*ANNOTATIONS, *shape, "image_id", "track_id", "distractor", "source_label"}


def sequences_of(tables: Tables) -> pl.DataFrame:
    """A row per `sequence`, with each column of metadata that is the same for all its frames or objects."""
    images, annotations = tables.images, tables.annotations
    sequences = images.select("sequence").unique(maintain_order=True)
    taken = {"file_name", "sequence", "frame", *own_columns(protocol_of(tables))}
    of_objects = images["sequence"].gather(with_places(annotations[["image_id"]], images)["place"])
    is_labelled = images.select(has_rows(annotations)).to_series()
    for rows, names in ((images, images["sequence"]), (annotations, of_objects)):
        for column in (own for own in rows if own.name.lower() not in taken and not own.dtype.is_nested()):
            values = pl.DataFrame([names, column])
            if rows is images:  # A frame that only the tracker names has no metadata.
                values = values.filter(is_labelled | column.is_not_null())
            if all(part.n_unique() == part["sequence"].n_unique() for part in (values[:_FIRST_ROWS], values)):
                sequences = sequences.join(values.unique(), "sequence", "left", maintain_order="left")
                taken.add(column.name.lower())
    return sequences


def with_any_metadata(
    tables: Tables, metadata: pl.DataFrame, reading: Reading
) -> tuple[Tables, pl.DataFrame]:
    """The tables and their sequences, with metadata whose rows are either images or sequences."""
    key = _find(metadata, VIDEO_NAMES)
    if key is None or any(meaning(name) in ("image_id", "file_name", "image") for name in metadata.columns):
        tables = replace(tables, images=with_metadata(tables.images, metadata, reading))
        return tables, sequences_of(tables)
    # Sequences are joined to their metadata as images are to theirs.
    sequences = sequences_of(tables).rename({"sequence": "image_id"})
    sequences = with_metadata(sequences, metadata.rename({key: "image_id"}), reading)
    return tables, sequences.rename({"image_id": "sequence"})


def with_places(rows: pl.DataFrame, images: pl.DataFrame) -> pl.DataFrame:
    """Rows with their image's `place` among the images, its `frame`, and its sequence's `unit`, or nulls."""
    places = images.select("image_id", "frame", unit=pl.col("sequence").rle_id()).with_row_index("place")
    return rows.join(places.unique("image_id"), "image_id", "left", maintain_order="left")
