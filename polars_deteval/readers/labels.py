"""The categories table, and the joining of the two sides' classes."""

from __future__ import annotations

from typing import NamedTuple

import polars as pl

from polars_deteval.readers.base import Reading, Side, some
from polars_deteval.readers.cells import as_text, as_whole, spells_integers
from polars_deteval.readers.columns import Columns
from polars_deteval.tables import CATEGORIES, MATCHES


class Classes(NamedTuple):
    categories: pl.DataFrame
    annotations: pl.DataFrame
    detections: pl.DataFrame
    label_offset: int | None


def categories_of(names: dict[int, str]) -> pl.DataFrame:
    return pl.DataFrame({"label": list(names.values()), "category_id": list(names)}, schema=CATEGORIES)


def shape_categories(frame: pl.DataFrame, reading: Reading) -> pl.DataFrame | None:
    """Declared classes under the contract's names; None where there are none."""
    if not frame.height:
        return None
    columns = Columns(frame, reading, "categories")
    ids = columns.take("category_id" if columns.has("category_id") else "id", as_whole)
    if ids is None:
        known = {"label": columns.require("label", as_text)}
    else:
        named = "name" in columns.left
        labels = as_text(columns.left.pop("name")) if named else columns.take("label", as_text)
        digits = ids.cast(pl.String)
        known = {"label": digits if labels is None else labels.fill_null(digits), "category_id": ids}
    categories = columns.finish(known, [*CATEGORIES, *MATCHES])
    distinct = categories[list(known)].to_struct().is_first_distinct()
    categories = categories.filter(distinct & categories["label"].is_not_null())
    if ids is not None and (twice := categories["category_id"].drop_nulls()).is_duplicated().any():
        raise reading.error(
            f"class id {twice.filter(twice.is_duplicated())[0]} has two names; give each class its own id"
        )
    return categories


def _tell_apart(categories: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    """Append its id to each class that shares its name."""
    repeated = categories["label"].is_duplicated()
    if not repeated.any():
        return categories
    distinct = pl.format("{} ({})", "label", "category_id")
    details = categories.filter(repeated).select(pl.format("'{}' is now '{}'", "label", distinct))
    reading.note("repeated_label", details.to_series().drop_nulls(), "categories")
    return categories.with_columns(
        label=pl.when(repeated).then(distinct).otherwise("label").fill_null(pl.col("label"))
    )


def _names_of(ids: pl.Series, categories: pl.DataFrame | None) -> pl.Series:
    """Each id's name. An id without one is its digits, marked if a class happens to have that name."""
    if categories is None:
        return ids.cast(pl.String)
    names = dict(zip(categories["category_id"], categories["label"], strict=True))
    taken = set(names.values())
    seen = ids.unique().drop_nulls()
    labels = [names.get(number, f"id {number}" if str(number) in taken else str(number)) for number in seen]
    return ids.replace_strict(seen, pl.Series(labels, dtype=pl.String), default=None, return_dtype=pl.String)


def _has_ids(categories: pl.DataFrame | None) -> bool:
    return categories is not None and "category_id" in categories.columns


class _Truth(NamedTuple):
    labels: pl.Series
    classes: pl.DataFrame
    """Before repeated names are told apart."""
    declared: bool
    has_names: bool


def _truth_classes(side: Side, mapped: pl.DataFrame | None, reading: Reading) -> tuple[_Truth, pl.DataFrame]:
    """The truth's labels and classes, and its categories table."""
    objects, classes = side.objects, side.categories
    labels, ids = (objects.get_column(name, default=None) for name in ("label", "category_id"))
    if classes is None and labels is not None:
        seen = labels.unique().drop_nulls().sort()
        if (
            ids is None
            and spells_integers(seen)
            and (mapped is None or not seen.is_in(mapped["label"].implode()).all())
        ):
            labels, ids = None, as_whole(labels)
        else:
            classes = seen.to_frame()
            if ids is not None:
                pairs = objects.select("label", "category_id").unique().sort("label", "category_id")
                if not sum(pairs.null_count().row(0)) and pairs["category_id"].is_unique().all():
                    classes, labels = pairs, None
            elif mapped is not None:
                unmapped = classes.filter(~seen.is_in(mapped["label"].implode()))
                classes = pl.concat([mapped, unmapped], how="diagonal")
    declared = side.categories is not None or (mapped is not None and (classes is None or ids is None))
    has_names = classes is not None or mapped is not None
    if classes is None:
        assert ids is not None
        numbers = ids.unique().drop_nulls().sort()
        classes = categories_of({number: str(number) for number in numbers}) if mapped is None else mapped
    categories = _tell_apart(classes, reading)
    if labels is None:
        assert ids is not None
        if not _has_ids(categories):
            raise reading.error("its objects have class ids but its classes have none; give each class an id")
        labels = _names_of(ids, categories)
    else:
        labels = _resolve_repeats(labels, classes, categories, None, reading)
    return _Truth(labels, classes, declared, has_names), categories


def _resolve_repeats(
    labels: pl.Series,
    classes: pl.DataFrame,
    categories: pl.DataFrame,
    used: pl.Series | None,
    reading: Reading,
) -> pl.Series:
    """Labels for bare names. A shared name means the one of its classes that has objects, as in Roboflow's files."""
    if categories is classes:
        return labels
    shared = pl.DataFrame({"name": classes["label"], "label": categories["label"]}).filter(
        pl.col("name") != pl.col("label")
    )
    meant = shared.clear() if used is None else shared.filter(pl.col("label").is_in(used.unique().implode()))
    meant = meant.filter(pl.col("name").is_unique())
    labels = labels.replace(meant["name"], meant["label"])
    if len(unclear := labels.filter(labels.is_in(shared["name"].implode()))):
        options = some(shared.filter(pl.col("name") == unclear[0])["label"])
        raise reading.error(f"class {unclear[0]!r} could be any of {options}; use those names, or class ids")
    return labels


def join_classes(
    truth: Side,
    detections: Side,
    readings: tuple[Reading, Reading],
    label_map: dict[int, str] | None,
    label_offset: int | None,
) -> Classes:
    """Label both sides: by name where both have names, otherwise by id."""
    mapped = None if label_map is None else categories_of(label_map)
    known, categories = _truth_classes(truth, mapped, readings[0])
    annotations = truth.objects.drop("category_id", strict=False).with_columns(label=known.labels)
    found, offset = _detection_classes(detections, known, categories, mapped, label_offset, readings[1])
    if not known.declared:
        seen = found.select("label").unique().drop_nulls()
        extra = seen.filter(~seen["label"].is_in(categories["label"].implode()))
        if not known.has_names or (offset is not None and not categories.height):
            extra = extra.with_columns(category_id=as_whole(extra["label"]))
        elif offset is not None and mapped is None:
            extra = extra.clear()  # An id that the truth's names don't cover is an unknown class.
        if extra.height:
            categories = pl.concat([categories, extra], how="diagonal")
            categories = categories.sort("label" if known.has_names else "category_id")
    return Classes(categories, annotations, found, offset)


def _detection_classes(
    side: Side,
    truth: _Truth,
    categories: pl.DataFrame,
    mapped: pl.DataFrame | None,
    offset: int | None,
    reading: Reading,
) -> tuple[pl.DataFrame, int | None]:
    """The detections with their labels, and the offset if they were joined by id."""
    objects = side.objects
    labels, ids = (objects.get_column(name, default=None) for name in ("label", "category_id"))
    if not objects.height:
        return objects.with_columns(label=pl.Series(dtype=pl.String)), None
    if ids is None and labels is not None and spells_integers(labels.head(1)):
        seen = labels.unique().drop_nulls()
        are_names = truth.has_names and not offset and seen.is_in(categories["label"].implode()).any()
        if spells_integers(seen) and not are_names:
            labels, ids = None, as_whole(labels)
    own = side.categories if _has_ids(side.categories) else None
    truth_has_names = truth.has_names or not categories.height
    wants_ids = offset is not None or (
        mapped is not None and labels is None and (own is None or truth.classes is not mapped)
    )

    if ids is None or (truth_has_names and not wants_ids and (labels is not None or own is not None)):
        if ids is None and offset:
            raise reading.error("its classes are names, not ids; leave out --label-offset")
        if not truth_has_names:
            raise reading.error("its classes are names but the truth's are ids; name those with --label-map")
        if labels is None:
            assert ids is not None
            labels = _names_of(ids, own)
            if _has_ids(categories) and not labels.equals(_names_of(ids, truth.classes)):
                reading.note(
                    "label_join", "joined by name, as the two files number their classes differently"
                )
        return objects.with_columns(label=_by_name(labels, ids, truth, categories, reading)), None

    shifted = ids + offset if offset else ids
    if mapped is not None:
        labels = _by_name(_names_of(shifted, mapped), shifted, truth, categories, reading)
    elif _has_ids(categories) or not categories.height:
        labels = _names_of(shifted, categories if categories.height else None)
    else:
        raise reading.error(
            f"its classes are ids ({some(ids.unique().sort(), 3)}) but the truth's are names "
            f"({some(categories['label'], 3)}); name the ids with --label-map"
        )
    return objects.with_columns(label=labels, category_id=ids), offset or 0


def _by_name(
    labels: pl.Series, ids: pl.Series | None, truth: _Truth, categories: pl.DataFrame, reading: Reading
) -> pl.Series:
    """The truth's labels for the detections' names. Where two classes share a name, an id tells them apart."""
    if categories is not truth.classes and ids is not None:
        with_id = labels + " (" + ids.cast(pl.String) + ")"
        used = with_id.is_in(truth.labels.unique().implode()) | _names_of(ids, truth.classes).equals(labels)
        labels = with_id.zip_with(
            (used & with_id.is_in(categories["label"].implode())).fill_null(False), labels
        )
    return _resolve_repeats(labels, truth.classes, categories, truth.labels, reading)
