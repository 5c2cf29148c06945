"""How a semantic segmentation run is shown."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.analysis.errors.pixels import worst_images
from polars_deteval.formats.reading import Reading
from polars_deteval.tasks.label_maps.counting import count_cells
from polars_deteval.tasks.label_maps.pairing import MAP_SUFFIXES, MapPair
from polars_deteval.tasks.label_maps.scan import ReadMap
from polars_deteval.tasks.label_maps.view import NO_CLASS, WORST_IMAGES, LabelMapView
from polars_deteval.tasks.semantic.evaluation import SegmentationEvaluation
from polars_deteval.tasks.semantic.labels import read_labels
from polars_deteval.tasks.semantic.lookups import read_palette
from polars_deteval.views.blocks import Charts, Row, Section, Table
from polars_deteval.views.charts import confusion
from polars_deteval.views.charts.kinds import Chart
from polars_deteval.views.pictures.maps import LabelMaps
from polars_deteval.views.report import Report
from polars_deteval.views.text import counted, shown

_NO_CLASS_NAME = "(no class)"
_MISTAKES = 8
_MATRIX_CLASSES = 30
_MAX_CANDIDATES = 4


def _candidates(root: Path, name: Path) -> list[Path]:
    """The files whose name starts with an image's, the shortest first. A run doesn't save the suffix."""
    if not root.is_dir():
        return [root]
    found = [path for path in (root / name.parent).rglob("*") if path.name.startswith(name.name)]
    found = [path for path in found if path.suffix.lower() in MAP_SUFFIXES and path.is_file()]
    return sorted(found, key=lambda path: (len(path.stem), path))[:_MAX_CANDIDATES]


def _describe_image(row: Row) -> list[str]:
    mistake = (
        f"{shown(row['truth'])} taken for {shown(row['predicted'])} in {counted(row['pixels'], 'pixel')}"
    )
    title = f"weakest class: {shown(row['label'])}, IoU {shown(row['IoU'])}"
    return [title, f"{mistake}; mIoU {shown(row['mIoU'])}"]


class SemanticView(LabelMapView):
    """A case is a cell of one image's confusion matrix. Its `label` is the true class."""

    title = "Segmentation report"
    annotation_noun = "pixel"
    facets: ClassVar = {"label": "Class", "outcome": "Outcome", "predicted": "Predicted as"}
    facet_notes: ClassVar = {"label": "a wrong pixel counts for its true class and for the one predicted"}
    class_columns = ("label", "predicted")
    case_amount = "pixels"

    @property
    def meanings(self) -> Mapping[str, str]:
        return {
            "mIoU": "mean class IoU",
            "PA": "pixel accuracy",
            "MPA": "mean class accuracy",
            "FWIoU": "IoU weighted by area",
            "Dice": "mean class Dice",
        }

    @property
    def _excluded(self) -> list[str]:
        return self.frame("categories").filter("excluded")["label"].to_list()

    def ranked_classes(self) -> pl.DataFrame:
        return super().ranked_classes().remove(pl.col("label").is_in(self._excluded))

    def _classes(self, report: Report) -> Section:
        counts = {"true pixels": "truth_pixels", "predicted pixels": "predicted_pixels"}
        rows = (
            SegmentationEvaluation(self.run)
            .class_metrics()
            .select("label", "IoU", "accuracy", "Dice", **counts)
        )
        lead = "The weakest come first. A dash is a metric with no pixel to measure it on."
        section = report.classes(rows, lead, column="IoU", named=~pl.col("label").is_in(self._excluded))
        if self._excluded:
            section.blocks.append(f"Classes left out of the means: {shown(', '.join(self._excluded))}.")
        return section

    def _confusion(self) -> Section:
        cells = SegmentationEvaluation(self.run).confusion()
        section = Section("Confusion", "The numbers are pixels.", [Charts(self.charts(cells))])
        mistakes = (
            cells.filter(pl.col("truth").ne_missing(pl.col("predicted")))
            .with_columns(pl.col("predicted").fill_null(_NO_CLASS_NAME))
            .sort("pixels", descending=True, maintain_order=True)
        )
        if mistakes.height:
            section.blocks.append(Table(mistakes, "The largest mistakes", limit=_MISTAKES))
            truth, predicted, pixels = mistakes.select("truth", "predicted", "pixels").row(0)
            taken = f"Class {shown(truth)} is taken for {shown(predicted)} in {counted(pixels, 'pixel')}."
            section.takeaways.append(("Largest mistake", taken))
        return section

    def _worst(self) -> Section:
        worst = worst_images(self.metric, self.run.table("pixels"), WORST_IMAGES)
        if worst.is_empty():
            return Section("Worst images", "Every counted pixel is right.")
        lead = "Those with the lowest mIoU, each with its weakest class and that class's main mistake."
        return self.worst_images(
            worst.with_columns(pl.col("predicted").fill_null(_NO_CLASS_NAME)), lead, _describe_image
        )

    def sections(self, report: Report) -> list[Section]:
        return [self._classes(report), self._confusion(), report.slices(), self._worst()]

    def _cases(self) -> pl.DataFrame:
        named = pl.col("truth", "predicted").replace_strict(self.class_names, return_dtype=pl.String)
        outcome = pl.when(truth=pl.col("predicted")).then(pl.lit("right")).otherwise(pl.lit("wrong"))
        cells = self.frame("pixels").with_columns(named, outcome=outcome).with_columns(label="truth")
        return cells.sort("outcome", "pixels", descending=True, maintain_order=True)

    @property
    def cases(self) -> pl.DataFrame:
        return self.run.cache.get("cases", self._cases)

    def describe(self, case: Row) -> list[str]:
        taken = "no class" if case["predicted"] is None else shown(case["predicted"])
        title = "is right" if case["outcome"] == "right" else f"taken for {taken}"
        return [f"{shown(case['truth'])} {title}", counted(case["pixels"], "pixel")]

    def charts(self, cases: pl.DataFrame) -> list[Chart]:
        cells = cases.group_by("truth", "predicted").agg(count=pl.col("pixels").sum())
        return [confusion(cells, _NO_CLASS_NAME, self.scope, _MATRIX_CLASSES)]

    def found(self) -> tuple[pl.DataFrame, list[str]]:
        keys, wrong = ["image_id", "label"], self.cases.filter(outcome="wrong")
        sides = (wrong.select("image_id", "pixels", label=name) for name in self.class_columns)
        by_class = pl.concat(sides).drop_nulls("label").group_by(keys, maintain_order=True)
        return by_class.agg(wrong=pl.sum("pixels").cast(pl.Int64)), keys

    def picture_name(self, image: Row) -> str:
        return str(image["image_id"])  # `file_name` is the label map's, whose stem the photograph shares

    def maps(self, image_id: int | str) -> LabelMaps | str:
        if self.image(image_id).get("file_name") is None:
            return "the label maps were given in memory, and a run keeps only their counts"
        return super().maps(image_id)

    def map_files(self, image: Row) -> tuple[list[MapPair], ReadMap]:
        sources, image_id = self.sources, image["image_id"]
        root = Path(sources.get("truth", ""))
        truth = root / image["file_name"] if root.is_dir() else root
        predictions = _candidates(Path(sources.get("predictions", "")), Path(str(image_id)))
        palette = read_palette(sources["palette"], Reading("palette", "")) if "palette" in sources else None
        return [MapPair(image_id, truth, path) for path in predictions], partial(read_labels, palette)

    def if_scored(self, image: Row, truth: NDArray[Any], predicted: NDArray[Any]) -> LabelMaps | None:
        stored, truth, predicted = truth, truth.astype(np.int64), predicted.astype(np.int64)
        for old, new in self.run.protocol.remap:
            truth[stored == old] = new
        for values in (truth, predicted):
            values[(values < 0) | (values == self.run.protocol.ignore_label)] = NO_CLASS
        counts = truth != NO_CLASS
        found = set(map(tuple, count_cells(truth[counts], predicted[counts]).tolist()))
        pixels = self.frame("pixels").filter(image_id=image["image_id"])
        expected = set(pixels.select("truth", pl.col("predicted").fill_null(NO_CLASS), "pixels").rows())
        if found != expected or truth.shape != (image["height"], image["width"]):
            return None
        return LabelMaps(truth, predicted, counts & (truth != predicted), self.class_names)

    def pixels_of(self, case: Row, maps: LabelMaps) -> Any:
        values = {label: value for value, label in maps.names.items()}
        own = maps.truth == values.get(case["label"])
        if "predicted" not in case:
            return own | (maps.predicted == values.get(case["label"]))
        if case["outcome"] == "right":
            return own
        if case["predicted"] is None:
            return own & ~np.isin(maps.predicted, list(maps.names))
        return own & (maps.predicted == values[case["predicted"]])
