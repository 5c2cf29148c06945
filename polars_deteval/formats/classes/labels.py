"""The categories table, and the joining of the two sides' classes."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeGuard

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_name, as_whole, spells_integers
from polars_deteval.formats.classes.numbering import (
    FROM_ZERO,
    Numbering,
    find_numbering,
    find_order,
    seems_from_one,
)
from polars_deteval.formats.reading import Reading, Side
from polars_deteval.messages import some
from polars_deteval.tables import CATEGORIES, MATCHES


def categories_of(names: dict[int, str]) -> pl.DataFrame:
    return pl.DataFrame({"label": list(names.values()), "category_id": list(names)}, schema=CATEGORIES)


def shape_categories(frame: pl.DataFrame, reading: Reading) -> pl.DataFrame | None:
    """Declared classes under the contract's names; None where there are none."""
    if not frame.height:
        return None
    columns = Columns(frame, reading, "categories")
    ids = columns.take("category_id" if columns.has("category_id") else "id", as_whole)
    if ids is None:
        known = {"label": columns.require("label", as_name)}
    else:
        named = "name" in columns.left
        labels = as_name(columns.left.pop("name")) if named else columns.take("label", as_name)
        digits = ids.cast(pl.String)
        known = {"label": digits if labels is None else labels.fill_null(digits), "category_id": ids}
    categories = columns.finish(known, [*CATEGORIES, *MATCHES])
    distinct = categories[list(known)].to_struct().is_first_distinct()
    categories = categories.filter(distinct & categories["label"].is_not_null())
    if ids is not None and (twice := categories["category_id"].drop_nulls()).is_duplicated().any():
        first = twice.filter(twice.is_duplicated())[0]
        raise reading.error(f"class id {first} has two names", "give each class its own id")
    return categories


def spelled_as(side: Side, labels: Sequence[str]) -> Side:
    """The side with these labels in the place of any that differ from them only in letter case."""
    if not labels or side.objects.schema.get("label") != pl.String:
        return side
    spellings = {label.lower(): label for label in labels}
    label = pl.col("label").str.to_lowercase().replace_strict(spellings, default=pl.col("label"))
    categories = side.categories
    if categories is not None:
        categories = categories.with_columns(label).unique("label", keep="first", maintain_order=True)
    return replace(side, objects=side.objects.with_columns(label), categories=categories)


def _names_of(ids: pl.Series, categories: pl.DataFrame) -> pl.Series:
    """Each id's name. An id without one is its digits, marked if a class happens to have that name."""
    lowest, highest = ids.min(), ids.max()
    if isinstance(lowest, int) and isinstance(highest, int) and 0 <= lowest <= highest < len(ids) // 2:
        # Few ids on many rows: name each once, and look them up by position.
        return _names_of(pl.int_range(highest + 1, eager=True), categories).gather(ids)
    known = categories.select("category_id", "label").drop_nulls()
    positions = pl.int_range(known.height, dtype=pl.UInt32, eager=True)
    labels = known["label"].gather(ids.replace_strict(known["category_id"], positions, default=None))
    if labels.null_count() == ids.null_count():
        return labels
    digits = ids.cast(pl.String)
    return labels.fill_null(("id " + digits).zip_with(digits.is_in(known["label"].implode()), digits))


def _has_ids(categories: pl.DataFrame | None) -> TypeGuard[pl.DataFrame]:
    return categories is not None and "category_id" in categories.columns


def _names_and_ids(
    objects: pl.DataFrame, names: pl.DataFrame | None
) -> tuple[pl.Series | None, pl.Series | None]:
    """The classes as given. Labels that are all digits are ids, unless some are among these names."""
    labels, ids = (objects.get_column(name, default=None) for name in ("label", "category_id"))
    if ids is None and labels is not None and spells_integers(labels.head(1)):
        seen = labels.unique()
        if spells_integers(seen) and (names is None or not seen.is_in(names["label"].implode()).any()):
            return None, as_whole(labels)
    return labels, ids


class Classes:
    """The truth's classes, to which the detections' are joined: by name where both have names, else by id."""

    def __init__(self, truth: Side, label_map: dict[int, str] | None, reading: Reading) -> None:
        self.mapped = None if label_map is None else categories_of(label_map)
        self.declared, self.has_names = True, True
        names = self.mapped if truth.categories is None else truth.categories
        labels, ids = _names_and_ids(truth.objects, names)
        self.given = self._seen(labels, ids) if truth.categories is None else truth.categories
        """The classes under their own names, which may repeat."""
        self._maps_detections = self.mapped is not None and self.mapped is not self.given
        self.table = self._with_unique_names(reading)
        if ids is not None and _has_ids(self.table) and (labels is None or self.table is not self.given):
            labels = _names_of(ids, self.table)
        elif labels is None:
            raise reading.error("its objects have class ids but its classes have none", "give each an id")
        self.annotations = truth.objects.drop("category_id", strict=False).with_columns(label=labels)
        self.annotations = self.annotations.with_columns(label=self._by_name(labels, None, reading))
        self.label_offset: int | None = None
        self._truth_reading = reading

    def _seen(self, labels: pl.Series | None, ids: pl.Series | None) -> pl.DataFrame:
        """The classes of a truth that declares none: the label map's, and those that its objects have."""
        self.declared = self.mapped is not None
        if labels is None:
            self.has_names = self.mapped is not None
            numbers = () if ids is None else ids.unique().drop_nulls().sort()
            return categories_of({n: str(n) for n in numbers}) if self.mapped is None else self.mapped
        seen = labels.unique().drop_nulls().sort().alias("label").to_frame()
        if self.mapped is not None:
            unmapped = seen.join(self.mapped, on="label", how="anti").sort("label")
            return pl.concat([self.mapped, unmapped], how="diagonal")
        if ids is not None and not ids.has_nulls() and not labels.has_nulls():
            pairs = pl.DataFrame({"label": labels, "category_id": ids}).unique().sort("label", "category_id")
            return pairs if pairs["category_id"].is_unique().all() else seen
        return seen

    def _with_unique_names(self, reading: Reading) -> pl.DataFrame:
        """Append its id to each class that shares its name."""
        repeated = self.given["label"].is_duplicated()
        if not repeated.any():
            return self.given
        with_id = pl.format("{} ({})", "label", "category_id")
        details = self.given.filter(repeated).select(pl.format("'{}' is now '{}'", "label", with_id))
        reading.note("repeated_label", details.to_series().drop_nulls(), "categories")
        return self.given.with_columns(label=pl.coalesce(pl.when(repeated).then(with_id), "label"))

    def _by_name(self, labels: pl.Series, ids: pl.Series | None, reading: Reading) -> pl.Series:
        """The classes that names mean, where two classes share a name.

        An id of one of them settles it. Otherwise it is the one that has objects: Roboflow gives its empty
        parent class the name of a real one.
        """
        if self.table is self.given:
            return labels
        shared = pl.DataFrame({"name": self.given["label"], "label": self.table["label"]})
        shared = shared.filter(pl.col("name") != pl.col("label"))
        used = shared.filter(shared["label"].is_in(self.annotations["label"].unique().implode()))
        sole = used.filter(pl.col("name").is_unique())
        labels = labels.replace(sole["name"], sole["label"])
        if ids is not None:
            with_id = labels + " (" + ids.cast(pl.String) + ")"
            labels = with_id.zip_with(with_id.is_in(shared["label"].implode()).fill_null(False), labels)
        if len(unclear := labels.filter(labels.is_in(shared["name"].implode()))):
            choices = some(shared.filter(pl.col("name") == unclear[0])["label"])
            raise reading.error(f"class {unclear[0]!r} could be any of {choices}", "use those, or class ids")
        return labels

    def attach(self, side: Side, offset: int | None, reading: Reading) -> pl.DataFrame:
        """The detections with their labels. Classes that nobody declared are those seen on either side."""
        if not side.objects.height:
            return side.objects.with_columns(label=pl.Series(dtype=pl.String))
        labels, ids = _names_and_ids(side.objects, self.table if self.has_names and not offset else None)
        takes_names = self.has_names or not self.table.height
        may_be_named = labels is None and offset is None and takes_names
        if ids is not None and may_be_named and _has_ids(side.categories):
            labels = _names_of(ids, side.categories)
            if _has_ids(self.given) and not labels.equals(_names_of(ids, self.given)):
                reading.note("label_join", "classes were joined by name, as their ids differ")
        if ids is not None and (labels is None or offset is not None or not takes_names):
            numbering = self._numbering(side, ids, reading) if offset is None else Numbering("given", offset)
            self.label_offset = numbering.offset
            labels = self._by_id(numbering.class_ids(ids), reading)
            if not self.has_names or not self.table.height:
                self._add_undeclared(labels, numbered=True)
            return side.objects.with_columns(label=labels, category_id=ids)
        assert labels is not None
        if offset:
            raise reading.error("its classes are names, not ids", "leave out `label_offset=`")
        if not takes_names and not reading.protocol.class_agnostic:
            raise reading.error("its classes are names but the truth's are ids", "give those a `label_map=`")
        labels = self._by_name(labels, ids, reading)
        if ids is not None and _has_ids(self.table) and not reading.protocol.class_agnostic:
            self._note_renamed(labels, ids, reading)
        self._add_undeclared(labels, numbered=False)
        return side.objects.with_columns(label=labels)

    def _note_renamed(self, labels: pl.Series, ids: pl.Series, reading: Reading) -> None:
        """Where no name shows that the sides are numbered differently, an id's two names may be one class."""
        detected = pl.DataFrame({"own": labels, "category_id": ids}).drop_nulls().unique()
        pairs = detected.join(self.table["label", "category_id"], on="category_id", how="left")
        differing = pairs.filter(pl.col("own").ne_missing(pl.col("label")))
        if differing["own"].is_in(self.table["label"].implode()).any():
            return
        has_objects = pl.col("label").is_in(self.annotations["label"].unique().implode())
        lost = differing.filter(has_objects, ~pl.col("label").is_in(detected["own"].implode()))
        rows = lost.sort("category_id").select("category_id", "own", "label").rows()
        details = [f"{number} is {own!r} and {true!r} in the truth" for number, own, true in rows]
        reading.note("renamed_class", details)

    def _numbering(self, side: Side, ids: pl.Series, reading: Reading) -> Numbering:
        """Ids stand as they are, except in results that Ultralytics may have written, or a table of them."""
        truth = self._truth_reading
        is_results_list = reading.format == "coco" and side.categories is None
        is_yolo = truth.format in ("yolo", "ultralytics-ndjson")
        is_ultralytics = is_yolo or (truth.format == "coco" and Path(reading.name).name == "predictions.json")
        is_settled = self._maps_detections or reading.protocol.class_agnostic
        is_table = is_yolo and reading.format == "table"
        if not ((is_results_list or is_table) and is_ultralytics and _has_ids(self.table)) or is_settled:
            return FROM_ZERO
        detected = side.objects.select("image_id", category_id=ids)
        labelled = self.annotations["image_id", "label"].join(self.table["label", "category_id"], on="label")
        sides = detected, labelled.select(detected.columns)
        if is_table and not seems_from_one(*sides):
            return FROM_ZERO
        classes = dict(
            self.given.drop_nulls("category_id")["category_id", "label"].sort("category_id").rows()
        )
        if not self.declared:
            return find_numbering(*sides, None, truth.hints.get("nc"), reading) if is_yolo else FROM_ZERO
        if not is_yolo:
            return find_order(*sides, list(classes), reading)
        if list(classes) != list(range(len(classes))):
            return FROM_ZERO
        return find_numbering(*sides, list(classes.values()), len(classes), reading)

    def _by_id(self, ids: pl.Series, reading: Reading) -> pl.Series:
        if self.mapped is not None and self._maps_detections:
            return self._by_name(_names_of(ids, self.mapped), ids, reading)
        if self.has_names and self.table.height and _has_ids(self.table):
            return _names_of(ids, self.table)
        if self.has_names and self.table.height and not reading.protocol.class_agnostic:
            ours, theirs = some(ids.unique().sort(), 3), some(self.table["label"], 3)
            cause = f"its classes are ids ({ours}) but the truth's are names ({theirs})"
            raise reading.error(cause, "name the ids with `label_map=`")
        return ids.cast(pl.String)

    def _add_undeclared(self, labels: pl.Series, *, numbered: bool) -> None:
        if self.declared:
            return
        new = labels.filter(~labels.is_in(self.table["label"].implode())).unique().alias("label").to_frame()
        if new.height:
            new = new.with_columns(category_id=as_whole(new["label"])) if numbered else new
            table = pl.concat([self.table, new], how="diagonal")
            self.table = table.sort("category_id" if numbered else "label")
