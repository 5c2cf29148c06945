"""Joins the images and classes of the two sides, and ends in the four tables."""

from dataclasses import replace
from itertools import starmap
from typing import NamedTuple, Unpack

import polars as pl

from polars_deteval.formats.classes.labels import Classes, spelled_as
from polars_deteval.formats.joining import open_images
from polars_deteval.formats.joining.image_pool import ImagePool, corrupt_images
from polars_deteval.formats.joining.images import read_images
from polars_deteval.formats.joining.metadata import with_metadata, with_repeated_columns
from polars_deteval.formats.joining.objects import shape_side
from polars_deteval.formats.joining.pixels import in_pixels, with_areas
from polars_deteval.formats.joining.shapes import require_geometry
from polars_deteval.formats.reading import (
    PICTURE,
    SOURCE,
    Reading,
    ReadOptions,
    Side,
    Source,
    gather_notes,
)
from polars_deteval.formats.recognition import with_protocol
from polars_deteval.formats.registry import read_side
from polars_deteval.formats.sources import Sources, shaped
from polars_deteval.geometry import Geometry
from polars_deteval.protocols import PROTOCOLS, Protocol, resolve, rules_of
from polars_deteval.support.options import takes
from polars_deteval.tables import ANNOTATIONS, DETECTIONS, Provenance, Tables


@takes(ReadOptions)
def read(
    truth: Source,
    detections: Source | None = None,
    *,
    protocol: str | Protocol | None = None,
    geometry: str | None = None,
    **options: Unpack[ReadOptions],
) -> Tables:
    """Read the truth and the detections into the tables `images`, `categories`, `annotations`, `detections`.

    Each is a file or folder in any supported format, a Polars, Arrow, pandas or DuckDB table, or parsed COCO
    JSON. Faults in the data are kept for `validate` to find; what can't be read at all raises `InputError`.
    `geometry` is the shape to read: by default the protocol's own; else boxes, if the detections have them;
    else the shape that they have. With no `protocol`, it is that of the truth's benchmark, or else `coco`.

    {options}

    >>> truth = [{"image_id": 7, "class": "cat", "x1": 5, "y1": 5, "x2": 20, "y2": 25}]
    >>> read(truth).annotations.select("image_id", "label", "x", "y", "w", "h", "area").row(0)
    (7, 'cat', 5.0, 5.0, 15.0, 20.0, 300.0)
    """
    chosen = protocol if geometry is None else resolve(protocol, geometry=geometry)
    return Assembly(chosen, options).tables(truth, detections)


class Keyed(NamedTuple):
    """Two sides whose objects have the same ids for images, and the same labels for classes."""

    truth: Side
    found: Side
    images: pl.DataFrame
    categories: pl.DataFrame
    pictures: pl.DataFrame | None
    label_offset: int | None


class Assembly(Sources):
    """Joins what it has read."""

    def tables(self, truth: Source, detections: Source | None) -> Tables:
        earlier = truth if isinstance(truth, Tables) else None
        if detections is not None:
            truth_side, (found, reading) = self.sides(truth, detections)
            found = shaped(detections, found, reading)
            return self.join(*truth_side, (found, reading), earlier)
        side, reading = self.side("truth", truth)
        nothing_new = all(value is None for value in self.options.values())
        nothing_new = nothing_new and corrupt_images(side.images, self.protocol).is_empty()
        if earlier is not None and nothing_new and side.geometry == self.asked.geometry:
            return with_protocol(earlier, self.asked, self.protocol)
        return self.join(side, reading, None, earlier)

    def join(
        self,
        truth: Side,
        truth_reading: Reading,
        given: tuple[Side, Reading] | None,
        earlier: Tables | None = None,
    ) -> Tables:
        """With no detections `given`, they are any that came with the truth."""
        found, found_reading = given or self._bundled(truth, truth_reading, earlier)
        keyed = self.join_keys(truth, truth_reading, found, found_reading)
        has_detections = given is not None or truth.detections is not None
        tables = self.complete(keyed, truth_reading, found_reading, has_detections=has_detections)
        if earlier is not None:
            record = _continued(earlier._provenance, tables._provenance, has_new_detections=given is not None)
            tables = replace(tables, _provenance=record)
        return with_protocol(tables, self.asked, self.protocol)

    def join_keys(self, truth: Side, truth_reading: Reading, found: Side, found_reading: Reading) -> Keyed:
        """Join the images and the classes. Of the detections, it reads only what `shape_keys` gives."""
        truth, found, images, pictures = self._join_images(truth, truth_reading, found, found_reading)
        truth, found = (spelled_as(side, rules_of(self.protocol).labels) for side in (truth, found))
        classes = Classes(truth, self.label_map(), truth_reading)
        offset = self.options.get("label_offset")
        detections = classes.attach(found, None if offset is None else int(offset), found_reading)
        categories, hierarchy = classes.table, truth.hierarchy
        if (source := self.options.get("hierarchy")) is not None:
            hierarchy = open_images.read_hierarchy(source, categories, self.reading("hierarchy", source))
        if hierarchy is not None:
            categories = open_images.with_hierarchy(categories, hierarchy)
        self.refuse_unused_renames()
        sides = replace(truth, objects=classes.annotations), replace(found, objects=detections)
        return Keyed(*sides, images, categories, pictures, classes.label_offset)

    def complete(
        self, keyed: Keyed, truth_reading: Reading, found_reading: Reading, *, has_detections: bool = True
    ) -> Tables:
        """Bring the shapes into pixels, measure them, and record where it all came from."""
        truth, found, images, categories, pictures, label_offset = keyed
        annotations, detections = truth.objects, found.objects
        geometry = truth_reading.geometry
        sizes = images = geometry.with_image_sizes(geometry.with_image_sizes(images, annotations), detections)
        sides = ((truth, annotations), (found, detections))
        if rules_of(self.protocol).takes_fractions and all(starmap(open_images.are_fractions, sides)):
            sizes = open_images.with_unit_sizes(images)
        annotations = in_pixels(annotations, truth, sizes, truth_reading)
        detections = in_pixels(detections, found, sizes, found_reading)
        annotations, detections = with_areas(annotations, detections, truth_reading)

        readings = (truth_reading, found_reading) if has_detections else (truth_reading,)
        provenance = Provenance(
            inputs=tuple(reading.input for reading in self.readings),
            notes=gather_notes(*self.readings),
            source_files=_source_files(annotations, detections),
            box_format=None if found.fixed else found.box_format,
            truth_box_format=None if truth.fixed else truth.box_format,
            label_offset=label_offset,
            has_detections=has_detections,
            formats={reading.role: reading.format for reading in readings if reading.format},
            data_config=truth_reading.data_config,
            pictures=pictures,
        )
        annotations = _in_contract_order(annotations, ANNOTATIONS, geometry)
        detections = _in_contract_order(detections, DETECTIONS, geometry)
        return Tables(images, categories, annotations, detections, provenance)

    def _bundled(self, truth: Side, truth_reading: Reading, earlier: Tables | None) -> tuple[Side, Reading]:
        """The detections that came with the truth, or none."""
        reading = replace(truth_reading, role="detections", box_format=self.options.get("box_format"))
        side = shape_side(truth.detections or Side(pl.DataFrame()), reading)
        if earlier is not None:
            reading.notes.append(earlier._provenance.notes.filter(table_name="detections"))
        return side, reading

    def _join_images(
        self, truth: Side, truth_reading: Reading, found: Side, found_reading: Reading
    ) -> tuple[Side, Side, pl.DataFrame, pl.DataFrame | None]:
        """Both sides' rows on the evaluated images, under the same ids; those images; and their pictures."""
        options, pool = self.options, ImagePool(truth, truth_reading)
        listed = options.get("images")
        image_set = truth_reading.split or found_reading.hints.get("image_set")
        if listed is None and (listed := truth_reading.hints.get("image_sets", {}).get(image_set)):
            truth_reading.note("read_as", f"the images are those listed in {listed}", "images")
        if listed is not None:
            pool.restrict(read_images(listed, reading := self.reading("images", listed)), reading)
        truth_reading.lists_no_images = not pool.closed
        pool.drop_corrupt()
        if (source := options.get("excluded_findings")) is not None:
            pool.annotations = self._with_excluded(pool.annotations, source, pool)
        image_labels = None
        if (source := options.get("image_labels")) is not None:
            image_labels = open_images.read_image_labels(source, pool, self.reading("image_labels", source))
        detections, rules = pool.attach(found, found_reading), rules_of(self.protocol)
        groups = PROTOCOLS.get(self.benchmark or "", rules).scored_groups
        if listed is None and groups and groups in pool.images.columns:
            pool.keep_mentioned_groups(groups)
        if rules.needs_results and found.listed and found.images is not None:
            pool.note_missing_results(found_reading, may_be_many=groups is not None)
        truth = replace(truth, objects=pool.keep_listed(pool.annotations, truth_reading))
        found = replace(found, objects=pool.keep_listed(detections, found_reading))
        images, pictures = pool.evaluated(), None
        if PICTURE in images.columns:  # Paths hold only on this machine, so they are kept apart.
            images, pictures = images.drop(PICTURE), images.select("image_id", path=PICTURE).drop_nulls()
        if (source := options.get("metadata")) is not None:
            images = with_metadata(images, source, self.reading("metadata", source))
        images = with_repeated_columns(images, truth, found.objects, truth_reading)
        if image_labels is not None:
            images = open_images.with_image_labels(images, image_labels)
        return truth, found, images, pictures

    def _with_excluded(self, annotations: pl.DataFrame, source: Source, pool: ImagePool) -> pl.DataFrame:
        reading = self.reading("excluded_findings", source)
        side = read_side(source, reading, None)
        require_geometry(side, reading)
        side = shape_side(side, reading)
        last = annotations["annotation_id"].sort()[-1] if annotations.height else 0
        excluded = pool.attach(side, reading, is_truth=True).with_columns(
            annotation_id=pl.int_range(pl.len()) + 1 + last, ignore=True
        )
        return pl.concat([annotations, reading.geometry.as_excluded(excluded)], how="diagonal_relaxed")


def _source_files(annotations: pl.DataFrame, detections: pl.DataFrame) -> dict[str, pl.DataFrame]:
    tables = (("annotations", "annotation_id", annotations), ("detections", "detection_id", detections))
    return {table: rows.select(key, source=SOURCE) for table, key, rows in tables if SOURCE in rows.columns}


def _continued(earlier: Provenance, now: Provenance, *, has_new_detections: bool) -> Provenance:
    """The provenance of tables whose truth is tables that were read before."""
    kept = [source for source in earlier.inputs if not (has_new_detections and source.role == "detections")]
    keeps_offset = not has_new_detections and now.label_offset is None
    return replace(
        now,
        inputs=(*kept, *now.inputs[1:]) if kept else now.inputs,
        label_offset=earlier.label_offset if keeps_offset else now.label_offset,
        formats=earlier.formats | now.formats,
        pictures=earlier.pictures if now.pictures is None else now.pictures,
    )


def _in_contract_order(objects: pl.DataFrame, schema: pl.Schema, geometry: Geometry) -> pl.DataFrame:
    key, label, *rest = schema
    order = (key, "image_id", label, *geometry.columns, *geometry.truth_columns, *rest)
    first = [name for name in dict.fromkeys(order) if name in objects.columns]
    others = [name for name in objects.columns if name not in first and name != SOURCE]
    return pl.DataFrame([objects.get_column(name) for name in first + others])
