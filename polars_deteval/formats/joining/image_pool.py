"""Decides which images are evaluated, and gives every table the same ids for them."""

from dataclasses import replace

import polars as pl

from polars_deteval.columns.cells import as_id
from polars_deteval.formats.joining.images import add_columns, is_named, refuse_second_names
from polars_deteval.formats.joining.locate import ids_for_unknown_images, in_type_of, locate
from polars_deteval.formats.joining.unjoined import note_unjoined_names
from polars_deteval.formats.joining.videos import as_known_videos, frame_ids, frame_key, is_keyed_by_frame
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.messages import some
from polars_deteval.protocols import Protocol, rules_of

_FEW_MISSING = 0.1
"""Up to this share of the images, missing results pass for those in which nothing was detected."""

CORRUPT_LABEL = "corrupt_label"
"""A column of images: why Ultralytics would not read the image's label file, or null."""


def corrupt_images(images: pl.DataFrame | None, protocol: Protocol) -> pl.DataFrame:
    """Those that the protocol leaves out for their label files."""
    if images is None or CORRUPT_LABEL not in images.columns or not rules_of(protocol).drops_corrupt_labels:
        return pl.DataFrame()
    return images.drop_nulls(CORRUPT_LABEL)


def _seen(objects: pl.DataFrame) -> pl.DataFrame:
    ids = objects["image_id"]
    # Rows usually come grouped by image, and dropping runs is cheaper than hashing every row.
    return ids.filter(ids.ne_missing(ids.shift())).unique().drop_nulls().sort().to_frame()


def _distinct(images: pl.DataFrame) -> pl.DataFrame:
    ids = images["image_id"]
    return images.filter(ids.is_first_distinct() & ids.is_not_null())


def _with_ids(frame: pl.DataFrame, old: pl.Series, new: pl.Series) -> pl.DataFrame:
    if old.equals(new, check_dtypes=True):
        return frame
    ids = frame["image_id"].replace_strict(old, new, default=None, return_dtype=new.dtype)
    return frame.with_columns(image_id=ids.cast(new.dtype))


class ImagePool:
    """The images known so far: the truth's, then a list's, then, while no list closes it, the detections'."""

    def __init__(self, truth: Side, reading: Reading) -> None:
        self.images = _seen(truth.objects) if truth.images is None else truth.images
        self.closed, self.named = truth.listed, truth.named
        self.truth_is_flat = not truth.listed
        self.annotations = truth.objects
        self.reading = reading
        self.listed: pl.Series | None = None
        """The ids to evaluate, where those are not all the known images."""
        self.mentioned = self.images["image_id"].clear()
        """The ids of the images that the last side to be attached lists, or has rows on."""
        if truth.left_out is not None and len(truth.left_out):
            self.listed = self._without(truth.left_out)["image_id"]
        if truth.objects["image_id"].dtype != self.images["image_id"].dtype:
            self.annotations = self.attach(Side(truth.objects), reading)

    def _place(
        self, references: pl.DataFrame, named: bool, reading: Reading, table: str
    ) -> tuple[pl.Series, pl.Series]:
        """Each reference's id among the images, or a new one where it isn't there; and which were found."""
        given = references["image_id"]
        if len(given) and not self.images["image_id"].count() and not self.annotations["image_id"].count():
            retyped = pl.col("image_id").cast(given.dtype)
            self.images = self.images.with_columns(retyped)
            self.annotations = self.annotations.with_columns(retyped)
        ids = locate(references, self.images, reading, table, named=named)
        found = ids.is_not_null()
        if not found.all():
            new_ids = ids_for_unknown_images(given.filter(~found), self.images["image_id"])
            ids = ids.clone().scatter((~found).arg_true(), new_ids)
        return ids, found

    def _without(self, ids: pl.Series) -> pl.DataFrame:
        return self.images.filter(~self.images["image_id"].is_in(ids.implode()))

    def _append(self, ids: pl.Series) -> None:
        if len(ids):
            self.images = pl.concat([self.images, ids.alias("image_id").to_frame()], how="diagonal")

    def restrict(self, listed: pl.DataFrame, reading: Reading) -> None:
        """Evaluate the listed images alone. Those that the truth lacks have no objects."""
        own, named = _distinct(self.images), is_named(listed)
        if not listed.height:
            if own.height:
                raise reading.error("lists no images", "list those to evaluate")
            listed = listed.with_columns(pl.col("image_id").cast(own["image_id"].dtype))
        # A truth that only mentions images, or only names their files, takes the list's ids.
        if not named and (not self.closed or (self.named and "file_name" in listed.columns)):
            self.images, other = listed, own
            ids, found = self._place(own, self.named, self.reading, "annotations")
            self.annotations = _with_ids(self.annotations, own["image_id"], ids)
            kept = listed["image_id"]
        else:
            other = _distinct(listed)
            ids, found = self._place(other, named, reading, "images")
            kept = ids
            if self.closed and not self.named:
                absent = other["image_id"].filter(~found).cast(pl.String)
                reading.note("image_join", "listed, but not in the truth: " + absent, "images")
        absent, unlisted = other["image_id"].filter(~found), self._without(ids)
        if other is own:
            absent, unlisted = unlisted["image_id"], own.filter(~found)
        note_unjoined_names(absent, unlisted, reading, among=None)
        may_be_background = not self.closed and own["image_id"].dtype == listed["image_id"].dtype
        if own.height and not found.any() and not may_be_background:
            ours, theirs = some(listed["image_id"], 3), some(own["image_id"], 3)
            cause = f"lists none of the truth's images: it has {ours} where the truth has {theirs}"
            raise reading.error(cause, "give their ids or file names")
        self._append(ids.filter(~found))
        self.images = add_columns(self.images, other.with_columns(image_id=ids), reading)
        self.listed, self.closed = kept, True

    def drop_corrupt(self) -> None:
        kept = self.evaluated()
        if (corrupt := corrupt_images(kept, self.reading.protocol)).height:
            details = corrupt.select(pl.format("{} has {}", "image_id", CORRUPT_LABEL)).to_series()
            self.reading.note("corrupt_label", details, "images")
            self.listed = kept.filter(pl.col(CORRUPT_LABEL).is_null())["image_id"]

    def attach(self, side: Side, reading: Reading, *, is_truth: bool = False) -> pl.DataFrame:
        """A side's objects under the pool's ids. A row on an unknown image gets an id that no image has."""
        if side.images is not None and side.images["image_id"].dtype != side.objects["image_id"].dtype:
            own = ImagePool(side, reading)
            side = replace(side, objects=own.annotations, images=own.images)
        side = self._by_frame_alone(self._with_known_videos(side, reading))
        seen = _seen(side.objects)
        references = seen if side.images is None else _references(side.images, seen, reading)
        given = references["image_id"]
        ids, found = self._place(references, side.named, reading, reading.table)
        if not found.all():
            kept_own_id = ids.eq_missing(in_type_of(given, ids))
            names = references.get_column("file_name", default=given)
            names = names.fill_null(given.cast(pl.String)) if names.dtype == pl.String else given
            if not is_truth:
                # A truth that lists its images refuses unknown ones. A flat one takes them in silence.
                among = None if self.closed else self.images.height
                note_unjoined_names(names.filter(~found), self._without(ids), reading, among=among)
            if is_truth and self.listed is not None:
                self._append(ids.filter(~found))
            elif self.truth_is_flat and len(self._left_out()):
                # The list is a subset, and a flat truth doesn't mention the other images that are empty.
                self._append(ids.filter(~found & kept_own_id & found.any()))
            elif not self.closed and (found.any() or given.dtype == ids.dtype):
                self._append(ids.filter(~found & kept_own_id))
                self.images = self.images.sort("image_id") if self.images.width == 1 else self.images
            details = "unknown image '" + names.cast(pl.String) + "' is shown as " + ids.cast(pl.String)
            has_rows = given.is_in(seen["image_id"].implode())
            reading.note("image_join", details.filter(~found & ~kept_own_id & has_rows))
        self.mentioned = ids
        shared: list[str] = [name for name in ("width", "height") if name in references.columns]
        if (key := frame_key(references.columns)) == frame_key(self.images.columns):
            shared += [name for name in key or () if references[name].dtype == self.images[name].dtype]
        self.images = add_columns(self.images, references.select(*shared, image_id=ids), reading)
        return _with_ids(side.objects, given, ids)

    def keep_mentioned_groups(self, column: str) -> None:
        """Evaluate only the groups of images, such as scenes, that the detections mention."""
        images = self.evaluated()
        groups = images.filter(pl.col("image_id").is_in(self.mentioned.implode()))[column].unique()
        if 0 < len(groups) < (every := images[column].n_unique()):
            self.listed = images.filter(pl.col(column).is_in(groups.implode()))["image_id"]
            self.annotations = self.keep_listed(self.annotations)
            said = f"only the {column}s that have results are scored: {len(groups):,} of {every:,}"
            self.reading.note("read_as", said, "images")

    def note_missing_results(self, reading: Reading, *, may_be_many: bool) -> None:
        ids = self.evaluated()["image_id"]
        missing = ids.filter(~ids.is_in(self.mentioned.implode()))
        is_other_split = len(missing) > _FEW_MISSING * len(ids) and not may_be_many
        rule = "many_missing_results" if is_other_split else "missing_results"
        reading.note(rule, missing.cast(pl.String), "images")

    def _with_known_videos(self, side: Side, reading: Reading) -> Side:
        """The side's videos as the images spell them, so that a frame which only it has joins its video."""
        images, known = side.images, frame_key(self.images.columns)
        if images is None or known is None or not is_keyed_by_frame(images):
            return side
        video, frame = frame_key(images.columns) or ("", "")
        if (videos := as_known_videos(images[video], self.images[known[0]], reading)) is None:
            return side
        ids = frame_ids(videos, images[frame])
        objects = _with_ids(side.objects, images["image_id"], ids)
        return replace(side, objects=objects, images=images.with_columns(ids, videos.alias(video)))

    def _by_frame_alone(self, side: Side) -> Side:
        """Where the images know of no videos, frames go by their numbers, unless those repeat."""
        images = side.images
        if images is None or frame_key(self.images.columns) or not is_keyed_by_frame(images):
            return side
        _, frame = frame_key(images.columns) or ("", "")
        old, new = images["image_id"], as_id(images[frame])
        if not new.is_unique().all() or self.images["image_id"].dtype != pl.Int64:
            return side
        objects = _with_ids(side.objects, old, new)
        return replace(side, objects=objects, images=images.with_columns(image_id=new))

    def _left_out(self) -> pl.Series:
        return (self.images.clear() if self.listed is None else self._without(self.listed))["image_id"]

    def keep_listed(self, rows: pl.DataFrame, reading: Reading | None = None) -> pl.DataFrame:
        """Leave out the rows on the truth's images that the list doesn't have, and note them on `reading`."""
        if not len(left_out := self._left_out()):
            return rows
        outside = rows["image_id"].is_in(left_out.implode()).fill_null(False)
        if reading is not None:
            reading.note("outside_image_list", "image " + rows["image_id"].filter(outside).cast(pl.String))
        return rows.filter(~outside)

    def evaluated(self) -> pl.DataFrame:
        return self.keep_listed(self.images)


def _references(images: pl.DataFrame, seen: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """A row for each image of a side: those of its own list, and those that only its objects name."""
    refuse_second_names(images, reading)
    unlisted = seen.filter(~seen["image_id"].is_in(images["image_id"].implode()))
    return pl.concat([_distinct(images), unlisted], how="diagonal")
