"""Joins detections that are not in memory to the truth's images and classes.

A join depends only on which images and classes occur. So the distinct keys of all the batches are joined
once, by the step that a run in memory uses, and each batch then looks up its ids and labels.
"""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from polars_deteval.columns import Columns, meaning
from polars_deteval.columns.cells import as_text, as_whole
from polars_deteval.engines.shards.exchange import Exchange, Frames, Partition, pick
from polars_deteval.engines.shards.source import Batches
from polars_deteval.formats.assemble import Assembly
from polars_deteval.formats.joining.metadata import repeated_columns, subject_names
from polars_deteval.formats.joining.objects import shape_keys, shape_side
from polars_deteval.formats.joining.pixels import in_pixels
from polars_deteval.formats.joining.unjoined import may_divide_images
from polars_deteval.formats.joining.videos import video_files
from polars_deteval.formats.reading import SOURCE, Reading, Side, gather_notes
from polars_deteval.formats.recognition import with_protocol
from polars_deteval.tables import Tables

_KEY = "__key__"
_NOTES_BY_ROW = ["column_type", "outside_image_list"]
_NOTES_BY_KEY = ["merged_images", "unjoined_images"]
_MEANINGS = {
    "image": ("image_id", "file_name", "image", "image_width", "image_height", "width", "height"),
    "class": ("label", "category_id"),
}


@dataclass(frozen=True)
class _Layout:
    """Which of the given columns say what."""

    template: Side
    reading: Reading
    keys: dict[str, list[str]]
    """The columns that tell the `image`, and those that tell the `class`."""

    @classmethod
    def of(cls, template: Side, reading: Reading, metadata: list[str]) -> _Layout:
        """`metadata` names the columns that an image without objects may take from its detections."""
        images = None if template.images is None else template.images.clear()
        bare = cls(replace(template, images=images), reading, {})
        side, _ = bare.shape(template.objects)
        kept = set(side.objects.columns) - {"image_id", *_MEANINGS["class"]}
        taken = [name for name in template.objects.columns if name not in kept]
        if side.images is None:  # so a width and a height are the box's
            taken = [name for name in taken if meaning(name, reading) not in ("width", "height")]
        keys = {kind: [n for n in taken if meaning(n, reading) in _MEANINGS[kind]] for kind in _MEANINGS}
        if side.images is not None and template.images is None:
            videos = video_files({name: template.objects.get_column(name) for name in taken})
            by_frame = [n for n in taken if n == videos or may_divide_images(reading.renames.get(n, n))]
            keys["image"] = list(dict.fromkeys([*keys["image"], *by_frame]))
        further = [name for name in template.objects.columns if name in kept]
        keys["image"] += [name for name in further if name.casefold() in metadata or may_divide_images(name)]
        return replace(bare, keys=keys)

    def shape(self, rows: pl.DataFrame, rows_before: int = 0) -> tuple[Side, Reading]:
        """The rows under the contract's names, beside a reading that has only their notes."""
        reading = replace(self.reading, notes=[], renamed=set(), rows_before=rows_before)
        return shape_side(replace(self.template, objects=rows), reading), reading

    def key(self, kind: str, rows: pl.DataFrame) -> pl.DataFrame:
        """The key columns, under names that can't be taken for patterns."""
        if not self.keys[kind]:  # a class-agnostic run needs no class column
            return pl.DataFrame({"key_0": pl.repeat(0, rows.height, eager=True)})
        return pl.DataFrame({f"key_{n}": rows.get_column(name) for n, name in enumerate(self.keys[kind])})

    def given_ids(self, rows: pl.DataFrame) -> pl.Series | None:
        columns = Columns(rows, replace(self.reading, notes=[]), "detections", keep_own=False)
        if self.template.shaped and "source_id" in columns.left:
            return columns.left["source_id"]
        return columns.take("detection_id" if columns.has("detection_id") else "id")


def _survey(layout: _Layout, number: int, frames: Frames) -> Iterator[Partition]:
    """A batch's distinct images and classes, its length, and what its ids are like."""
    rows = frames["rows"]
    for kind in _MEANINGS:
        key = layout.key(kind, rows)
        yield Partition(
            kind, number, key.group_by(key.columns, maintain_order=True).len().cast({"len": pl.Int64})
        )
    given = layout.given_ids(rows)
    whole = pl.Series(dtype=pl.Int64) if given is None else as_whole(given)
    facts = whole.to_frame("id").select(
        rows=pl.lit(rows.height, pl.Int64),
        given=pl.lit(0 if given is None else given.count(), pl.Int64),
        whole=pl.col("id").count().cast(pl.Int64),
        rising=(pl.col("id") > pl.col("id").shift()).all(),
        first=pl.first("id"),
        last=pl.last("id"),
    )
    yield Partition("facts", number, facts.with_columns(number=pl.lit(number, pl.Int64)))


@dataclass(frozen=True)
class Joined:
    """What turns any batch into rows of `detections`."""

    layout: _Layout
    images: pl.DataFrame
    """Each image key with its `image_id`, its number of rows (`len`) and whether it is `listed`."""
    classes: pl.DataFrame
    """Each class key with its `label` and any `category_id`."""
    sizes: pl.DataFrame
    """The images' sizes, for fractions and polygons."""
    schema: pl.Schema
    """Where ids are given, they are in `source_id`, and `detection_id` is the row's number."""
    starts: dict[int, int]
    """How many rows come before each batch."""
    whole_ids: bool
    """Whether every row has an integer id."""
    rising_ids: bool
    """Whether they rise too, which shows them to be unique."""

    def conform(self, number: int, rows: pl.DataFrame) -> tuple[pl.DataFrame, pl.DataFrame]:
        """A batch in the `schema` with any `SOURCE`, less the rows outside the image list; and its notes."""
        layout = self.layout
        side, reading = layout.shape(rows, self.starts[number])

        def looked_up(kind: str, table: pl.DataFrame) -> pl.DataFrame:
            key = layout.key(kind, rows)
            return key.join(table, on=key.columns, how="left", nulls_equal=True, maintain_order="left")

        image = looked_up("image", self.images)
        columns = {column.name: column for column in (*side.objects, *looked_up("class", self.classes))}
        columns["image_id"] = image["image_id"]
        columns["detection_id"] = pl.int_range(rows.height, eager=True) + self.starts[number] + 1
        if "source_id" in self.schema and (given := layout.given_ids(rows)) is not None:
            columns["source_id"] = as_whole(given) if self.schema["source_id"] == pl.Int64 else as_text(given)
        if unclear := [name for name in self.schema if name not in columns]:
            raise reading.error(f"{unclear[0]!r} means different things in different rows", "rename it")
        objects = pl.DataFrame([column.alias(name) for name, column in columns.items()])

        reading.notes[:] = [gather_notes(reading).filter(rule="column_type")]
        outside = side.objects["image_id"].filter(~image["listed"])
        reading.note("outside_image_list", "image " + outside.cast(pl.String))
        objects = in_pixels(objects.filter(image["listed"]), side, self.sizes, reading)
        ordered = [objects.get_column(name) for name in self.schema]
        conformed = pl.DataFrame(ordered, schema=self.schema)
        if SOURCE in objects.columns:
            conformed = conformed.with_columns(objects[SOURCE])
        return conformed, gather_notes(reading)


def _surveyed(layout: _Layout, batches: Batches, exchange: Exchange) -> tuple[Frames, pl.DataFrame]:
    """The distinct keys of each kind, in order of appearance, and a row of facts for each batch."""
    rows = layout.template.objects.clear()
    keys = {partition.name: partition.frame.clear() for partition in _survey(layout, 0, {"rows": rows})}
    facts = keys.pop("facts")
    surveys = exchange.run(
        "Finding images and classes", partial(_survey, layout), pick(batches.datasets, "rows")
    )
    for _, frames in exchange.groups(surveys):
        facts = pl.concat([facts, frames["facts"]])
        for kind, seen in keys.items():
            both = pl.concat([seen, frames[kind]])
            keys[kind] = both.group_by(seen.columns[:-1], maintain_order=True).sum()
    return keys, facts


def _key_table(layout: _Layout, keys: Frames) -> pl.DataFrame:
    """Each distinct key under its columns' own names, with its place in `_KEY`.

    The first rows' keys come before them in pairs, which can show how the classes are numbered.
    """
    names = dict.fromkeys(name for own in layout.keys.values() for name in own)
    parts, start = [pl.DataFrame([layout.template.objects.get_column(name) for name in names])], 0
    for kind, rows in keys.items():
        named = [column.alias(name) for column, name in zip(rows, layout.keys[kind], strict=False)]
        parts.append(pl.DataFrame([*named, pl.int_range(start, start + rows.height, eager=True).alias(_KEY)]))
        start += rows.height
    return pl.concat(parts, how="diagonal")


def join(
    assembly: Assembly,
    truth: tuple[Side, Reading],
    batches: Batches,
    reading: Reading,
    exchange: Exchange,
) -> tuple[Tables, Joined]:
    """The tables as `read` gives them, but with no detections; and how to get those from their batches."""
    head = shape_side(batches.template, reading)
    of_images = *repeated_columns(*truth, head.objects), *subject_names(head.objects)
    metadata = [name.casefold() for name in of_images]
    layout = _Layout.of(batches.template if batches.template.objects.width else head, reading, metadata)
    keys, facts = _surveyed(layout, batches, exchange)
    of_keys, is_by_key = replace(reading, notes=[]), pl.col("rule").is_in(_NOTES_BY_KEY)
    side = shape_keys(replace(layout.template, objects=_key_table(layout, keys)), of_keys)
    reading.notes[:] = [gather_notes(reading).remove(is_by_key), gather_notes(of_keys).filter(is_by_key)]
    keyed = assembly.join_keys(*truth, side, reading)
    joined_keys = keyed.found.objects
    # `conform` sees every row, and makes these notes on them.
    reading.notes[:] = [notes.remove(pl.col("rule").is_in(_NOTES_BY_ROW)) for notes in reading.notes]
    no_rows = head.objects.clear().drop(SOURCE, strict=False).with_columns(joined_keys.clear())
    tables = assembly.complete(keyed._replace(found=replace(head, objects=no_rows)), truth[1], reading)
    schema = dict(tables.detections.drop(_KEY, "source_id", strict=False).schema)
    tables = with_protocol(replace(tables, detections=joined_keys), assembly.asked, assembly.protocol)

    def answers(kind: str, start: int, *names: str) -> pl.DataFrame:
        given = joined_keys.select(_KEY, *names, listed=True)
        rows = keys[kind].with_columns(pl.int_range(start, start + pl.len()).alias(_KEY))
        return rows.join(given, on=_KEY, how="left", maintain_order="left").drop(_KEY)

    rows, given, whole = facts.select("rows", "given", "whole").sum().row(0)
    if given:
        at = list(schema).index("score") + 1
        ids = ("source_id", pl.Int64() if whole == given else pl.String())
        schema = dict([*list(schema.items())[:at], ids, *list(schema.items())[at:]])
    rising = facts.select((pl.col("rising") & (pl.col("first") > pl.col("last").shift())).all()).item()
    labels = answers("class", keys["image"].height, *(name for name in _MEANINGS["class"] if name in schema))
    joined = Joined(
        layout=layout,
        images=answers("image", 0, "image_id").with_columns(pl.col("listed").fill_null(False)),
        classes=labels.drop("len", "listed"),
        sizes=tables.images.select(pl.col("^(image_id|width|height)$")),
        schema=pl.Schema(schema),
        starts=dict(facts.select("number", pl.col("rows").cum_sum() - pl.col("rows")).iter_rows()),
        whole_ids=whole == rows > 0,
        rising_ids=whole == rows and rising,
    )
    return replace(tables, detections=joined.schema.to_frame()), joined
