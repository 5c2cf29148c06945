"""A semantic segmentation run, and the function that makes one."""

from __future__ import annotations

import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial

import polars as pl

from polars_deteval.formats.classes.label_map import read_label_map
from polars_deteval.formats.joining.metadata import with_metadata
from polars_deteval.formats.reading import LabelMap, Reading, Source, as_path, gather_notes
from polars_deteval.run import Run, Task
from polars_deteval.support.forks import require_working_polars
from polars_deteval.support.slice_names import check_slice_names
from polars_deteval.tasks.label_maps.pairing import Maps, pair_maps
from polars_deteval.tasks.result import Result
from polars_deteval.tasks.semantic.lookups import PaletteSource, RemapSource, read_palette, read_remap
from polars_deteval.tasks.semantic.metrics import CLASS_METRICS, PixelMetric
from polars_deteval.tasks.semantic.protocol import SegmentationProtocol
from polars_deteval.validation.running.suites import suite_inputs, suite_paths
from polars_deteval.views import view_of
from polars_deteval.views.html import Figure, figure

_COMMENTS = {
    "pixels": "A row per non-empty cell of one image's confusion matrix.",
    "pixels.truth": "The true class's category_id.",
    "pixels.predicted": "The predicted class's; null for no class.",
    "pixels.pixels": "The number of pixels.",
    "summary.mIoU": "Intersection over union of a class's pixels, or its mean over the classes.",
    "summary.PA": "The share of pixels that are right.",
    "summary.MPA": "The share of a class's true pixels that are right, or its mean over the classes.",
    "summary.FWIoU": "The classes' IoU, weighted by their true pixels.",
    "summary.Dice": "The Dice coefficient of a class's pixels, or its mean over the classes.",
}


class Semantic(Task):
    name = "segmentation"
    protocol_type = SegmentationProtocol
    result = f"{__name__}:SegmentationEvaluation"
    view = "polars_deteval.tasks.semantic.view:SemanticView"

    def sources(self, protocol: SegmentationProtocol) -> Sequence[str]:
        return "images", "categories", "pixels", "findings"

    def comments(self, protocol: SegmentationProtocol) -> Mapping[str, str]:
        return _COMMENTS

    def metric(self, run: Run) -> PixelMetric:
        return PixelMetric(run.frame("images"), run.frame("categories"), run.frame("pixels"))


SEMANTIC = Semantic()


@dataclass(frozen=True, eq=False, repr=False)
class SegmentationEvaluation(Result[SegmentationProtocol]):
    """An immutable segmentation run, from `evaluate_segmentation` or `load`. Its tables are LazyFrames."""

    def show(self, image_id: int | str, *, image_dir: str | os.PathLike[str] | None = None) -> Figure:
        """One image's truth, prediction and wrong pixels, for a notebook; over its picture in `image_dir`.

        >>> maps.show(maps.images.collect()["image_id"][0]).save("figure.html")
        """
        return figure(view_of(self._run, image_dir), image_id)

    @property
    def pixels(self) -> pl.LazyFrame:
        """A row per non-empty cell of an image's confusion matrix. `predicted` is null for no class."""
        return self._run.table("pixels")

    def class_metrics(self) -> pl.DataFrame:
        """A row per class: its pixel counts, `IoU`, `accuracy` and `Dice`, null where undefined.

        >>> de.evaluate_segmentation([[[0, 0, 1]]], [[[0, 1, 1]]]).class_metrics()["IoU"].to_list()
        [0.5, 0.5]
        """
        counts = self._run.metric.statistics().drop("unit").group_by("label").sum()
        rows = self.categories.collect().join(counts, on="label", how="left", maintain_order="left")
        rows = rows.with_columns(pl.col(counts.columns[1:]).fill_null(0)).with_columns(**CLASS_METRICS)
        return rows.rename({"annotations": "truth_pixels"})

    def confusion(self) -> pl.DataFrame:
        """A row per non-empty cell of the confusion matrix: `truth` and `predicted` by name, `pixels`.

        >>> de.evaluate_segmentation([[[0, 0, 1]]], [[[0, 1, 1]]]).confusion().rows()
        [('0', '0', 1), ('0', '1', 1), ('1', '1', 1)]
        """
        values, labels = self.categories.select("category_id", "label").collect()
        named = pl.col("truth", "predicted").replace_strict(values, labels, return_dtype=pl.String)
        cells = self.pixels.group_by("truth", "predicted").agg(pl.col("pixels").sum())
        return cells.sort("truth", "predicted", nulls_last=True).with_columns(named).collect()


def evaluate_segmentation(
    truth: Maps,
    predictions: Maps,
    *,
    ignore_label: int | None = 255,
    exclude: Iterable[str | int] | str | int = (),
    label_map: LabelMap | None = None,
    remap: RemapSource | None = None,
    palette: PaletteSource | None = None,
    truth_suffix: str = "",
    prediction_suffix: str = "",
    metadata: Source | None = None,
    name: str | None = None,
    allow: Iterable[str] = (),
    suites: Iterable[str | os.PathLike[str]] = (),
) -> SegmentationEvaluation:
    """Count the pixels of each pair of label maps, run the expectations, and score.

    truth, predictions: Two folders, paired by stem less `truth_suffix` and `prediction_suffix`; two mappings
        by image id; or two iterables of 2-D arrays, paired by position.
    ignore_label: The truth value that counts nowhere, or None. Negative truth never counts.
    exclude: Classes to leave out of the means.
    label_map: Declares and names the classes.
    remap: Changes truth values, each once, before any is ignored.
    palette: The value of each colour of RGB maps: `"voc"`, a file or colours.
    metadata: A table of further columns for the images.
    name, allow, suites: As in `evaluate`.

    >>> evaluate_segmentation([[[0, 1, 255]]], [[[0, 1, 1]]]).metrics["mIoU"]
    1.0
    """
    from polars_deteval.tasks.label_maps.files import clashing_palettes
    from polars_deteval.tasks.label_maps.scan import scan
    from polars_deteval.tasks.semantic.labels import read_labels
    from polars_deteval.tasks.semantic.validating import validated

    require_working_polars()
    suites = suite_paths(suites)
    sources = {"remap": remap, "label_map": label_map, "palette": palette, "metadata": metadata}
    readings = {role: Reading.of(role, source) for role, source in sources.items() if source is not None}
    remapping = {} if remap is None else read_remap(remap, readings["remap"])
    names = {} if label_map is None else read_label_map(label_map, readings["label_map"])
    colours = None if palette is None else read_palette(palette, readings["palette"])
    excluded = exclude if isinstance(exclude, Iterable) and not isinstance(exclude, str) else [exclude]
    protocol = SegmentationProtocol(
        ignore_label=ignore_label,
        exclude=tuple(map(str, excluded)),
        remap=tuple(remapping.items()),
    )

    def describe(images: pl.DataFrame) -> pl.DataFrame:
        if metadata is not None:
            images = with_metadata(images, metadata, readings["metadata"])
        check_slice_names({"images": images.columns, "categories": ("label", "category_id", "excluded")})
        return images

    pairs, inputs = pair_maps(truth, predictions, truth_suffix, prediction_suffix)
    scanned = scan(pairs, partial(read_labels, colours), describe)
    of_maps = Reading("truth", "label maps")
    for side in ("truth", "prediction") if isinstance(pairs, list) else ():
        paths = filter(None, (as_path(getattr(pair, side)) for pair in pairs))
        of_maps.note("clashing_palettes", clashing_palettes(list(paths)), "label_maps")
    tables = validated(
        scanned, gather_notes(*readings.values(), of_maps), names, protocol, allow=allow, suites=suites
    )
    inputs += tuple(reading.input for reading in readings.values()) + suite_inputs(suites)
    lazy = {table: rows.lazy() for table, rows in tables.items()}
    return SegmentationEvaluation(Run(SEMANTIC, protocol, inputs, lazy, name))
