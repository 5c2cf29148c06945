"""Decides which images are evaluated, and gives every table the same ids for them."""

from __future__ import annotations

import polars as pl

from polars_deteval.readers.base import Reading, Side, some
from polars_deteval.readers.images import add_columns, is_named
from polars_deteval.readers.locate import ids_for_strangers, locate


def _seen(objects: pl.DataFrame) -> pl.DataFrame:
    return objects["image_id"].unique().drop_nulls().sort().to_frame()


def _with_ids(frame: pl.DataFrame, old: pl.Series, new: pl.Series) -> pl.DataFrame:
    if old.dtype == new.dtype and old.equals(new):
        return frame
    return frame.with_columns(
        image_id=frame["image_id"].replace_strict(old, new, default=None, return_dtype=new.dtype)
    )


def _distinct(images: pl.DataFrame) -> pl.DataFrame:
    ids = images["image_id"]
    return images.filter(ids.is_first_distinct() & ids.is_not_null())


class ImagePool:
    """The images known so far: the truth's, then a list's, then, while no list closes it, the detections'."""

    def __init__(self, truth: Side, reading: Reading) -> None:
        self.images = _seen(truth.objects) if truth.images is None else truth.images
        self.closed, self.named = truth.listed, truth.named
        self.annotations = truth.objects
        self.reading = reading
        self.left_out: pl.Series | None = None
        if truth.objects["image_id"].dtype != self.images["image_id"].dtype:
            self.annotations = self.attach(Side(truth.objects), reading)

    def _place(
        self, references: pl.DataFrame, named: bool, reading: Reading, table: str
    ) -> tuple[pl.Series, pl.Series]:
        """Each reference's id among the images, a new one where it isn't there; and which were found."""
        given = references["image_id"]
        if not self.images["image_id"].count() and not self.annotations["image_id"].count() and len(given):
            retyped = pl.col("image_id").cast(given.dtype)
            self.images, self.annotations = (
                self.images.with_columns(retyped),
                self.annotations.with_columns(retyped),
            )
        ids = locate(references, self.images, reading, table, named=named)
        found = ids.is_not_null()
        if not found.all():
            strangers = ids_for_strangers(given.filter(~found), self.images["image_id"])
            ids = ids.clone().scatter((~found).arg_true(), strangers)
        return ids, found

    def _append(self, ids: pl.Series) -> None:
        if len(ids):
            self.images = pl.concat([self.images, ids.alias("image_id").to_frame()], how="diagonal")

    def restrict(self, listed: pl.DataFrame, reading: Reading) -> None:
        """Evaluate the listed images alone. Those that the truth lacks have no objects."""
        named = is_named(listed)
        # A truth that only mentions images, or only names their files, takes the list's ids.
        if not named and (not self.closed or (self.named and "file_name" in listed.columns)):
            own, self.images = _distinct(self.images), listed
            ids, found = self._place(own, self.named, self.reading, "annotations")
            self.annotations = _with_ids(self.annotations, own["image_id"], ids)
            kept, other = listed["image_id"], own.with_columns(image_id=ids)
            comparable = own["image_id"].dtype == kept.dtype == pl.Int64 or (
                not self.closed and own["image_id"].dtype == kept.dtype
            )
        else:
            own, other = self.images, _distinct(listed)
            ids, found = self._place(other, named, reading, "images")
            kept, other, comparable = ids, other.with_columns(image_id=ids), False
            if self.closed and not self.named:
                absent = _distinct(listed)["image_id"].filter(~found).cast(pl.String)
                reading.note(
                    "image_join", "listed but not in the truth, so without objects: " + absent, "images"
                )
        if not listed.height and own.height:
            raise reading.error("lists no images; list those to evaluate")
        if own.height and not found.any() and not comparable:
            raise reading.error(
                f"lists none of the truth's images: it has {some(listed['image_id'], 3)} where the truth has "
                f"{some(own['image_id'], 3)}; give their ids or file names"
            )
        self._append(ids.filter(~found))
        self.images = add_columns(self.images, other, reading)
        every = self.images["image_id"]
        self.left_out = every.filter(~every.is_in(kept.implode()))
        self.closed = True

    def attach(self, side: Side, reading: Reading, *, extend: bool = False) -> pl.DataFrame:
        """A side's objects under the pool's ids. A row on an unknown image gets an id that no image has.

        `extend` is for more of the truth, whose images are known by being named.
        """
        references = seen = _seen(side.objects)
        if side.images is not None and side.images["image_id"].dtype == seen["image_id"].dtype:
            if (
                not side.images["image_id"].drop_nulls().is_unique().all()
                and "file_name" in side.images.columns
            ):
                raise reading.error("its image list repeats an id; give each image its own")
            unlisted = seen.filter(~seen["image_id"].is_in(side.images["image_id"].implode()))
            if unlisted.height and side.listed and "file_name" in side.images.columns:
                raise reading.error(
                    f"its own image list lacks images {some(unlisted['image_id'], 3)}, which it has objects on; add them"
                )
            references = pl.concat([_distinct(side.images), unlisted], how="diagonal")
        elif side.images is not None and seen.height:
            own = ImagePool(side, reading)
            return self.attach(Side(own.annotations, own.images, named=side.named), reading)
        given = references["image_id"]
        was_empty = not self.images.height
        ids, found = self._place(references, side.named, reading, reading.table)
        if not found.all():
            numbered = ~found & (ids.cast(pl.String) != given.cast(pl.String).str.replace("^0+([0-9])", "$1"))
            numbered &= ids.cast(pl.String) != given.cast(pl.String)
            if not self.closed and (found.any() or given.dtype == ids.dtype):
                if not found.any() and not was_empty and not extend:
                    reading.note("image_join", "no image has both an object and a detection")
                self._append(ids.filter(~found & ~numbered))
                self.images = self.images.sort("image_id") if self.images.width == 1 else self.images
            elif extend and self.left_out is not None:
                self._append(ids.filter(~found))
                self.left_out = pl.concat([self.left_out, ids.filter(~found).alias(self.left_out.name)])
            shown = numbered & given.is_in(seen["image_id"].implode())
            names = (
                references["file_name"].fill_null(given.cast(pl.String))
                if "file_name" in references.columns
                else given
            )
            details = "unknown image '" + names.cast(pl.String) + "' is shown as " + ids.cast(pl.String)
            reading.note("image_join", details.filter(shown))
        sizes = [name for name in ("width", "height") if name in references.columns]
        self.images = add_columns(self.images, references.select(ids.alias("image_id"), *sizes), reading)
        return _with_ids(side.objects, given, ids)

    def keep_listed(self, objects: pl.DataFrame, reading: Reading) -> pl.DataFrame:
        """Leave out, with a note, the rows on the truth's images that the list doesn't have."""
        if self.left_out is None or not len(self.left_out):
            return objects
        outside = objects["image_id"].is_in(self.left_out.implode()).fill_null(False)
        reading.note("outside_image_list", "image " + objects["image_id"].filter(outside).cast(pl.String))
        return objects.filter(~outside)

    def evaluated(self) -> pl.DataFrame:
        if self.left_out is None or not len(self.left_out):
            return self.images
        return self.images.filter(~self.images["image_id"].is_in(self.left_out.implode()).fill_null(False))
