"""How a panoptic run is shown."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar

import numpy as np
import polars as pl
from numpy.typing import NDArray

from polars_deteval.tasks.label_maps.pairing import MapPair
from polars_deteval.tasks.label_maps.scan import ReadMap
from polars_deteval.tasks.label_maps.view import NO_CLASS, WORST_IMAGES, LabelMapView
from polars_deteval.tasks.panoptic.documents import read_ids
from polars_deteval.tasks.panoptic.evaluation import PanopticEvaluation
from polars_deteval.tasks.panoptic.matching import VOID
from polars_deteval.views.blocks import Row, Section
from polars_deteval.views.pictures.maps import LabelMaps
from polars_deteval.views.report import Report
from polars_deteval.views.text import counted, shown, truncated
from polars_deteval.views.view import OUTCOMES, errors_first

_QUALITIES = {"PQ": "panoptic quality", "SQ": "mean IoU of the matches", "RQ": "F1 of the segments"}


def _classes(ids: NDArray[Any], segments: pl.DataFrame) -> NDArray[np.int64] | None:
    """Each pixel's class; None if the map has a segment that the run doesn't."""
    present, places = np.unique(ids, return_inverse=True)
    classes = {VOID: NO_CLASS, **dict(segments.select("segment_id", "category_id").rows())}
    if not set(present.tolist()) <= classes.keys():
        return None
    return np.array([classes[key] for key in present.tolist()])[places].reshape(ids.shape)


class PanopticView(LabelMapView):
    """A case is a row of `matches`, with the ids of its segments."""

    title = "Panoptic report"
    facets: ClassVar = {"label": "Class", "outcome": "Outcome"}

    @property
    def object_noun(self) -> str:
        return "segment"

    @property
    def meanings(self) -> Mapping[str, str]:
        return _QUALITIES | {f"{name}_{kind}": kind for name in _QUALITIES for kind in ("things", "stuff")}

    def _worst(self) -> Section:
        by_image = self.run.summary("image_id").table.filter(pl.col("PQ") < 1)
        worst = by_image.sort("PQ", maintain_order=True).head(WORST_IMAGES).select("image_id", *_QUALITIES)
        if worst.is_empty():
            return Section("Worst images", "Every segment is matched exactly.")
        lead = (
            "Those with the lowest PQ of their own. Missed segments, false positives and pixels of another "
            "class are marked as wrong."
        )
        return self.worst_images(
            worst, lead, lambda row: [", ".join(f"{q} {shown(row[q])}" for q in _QUALITIES)]
        )

    def sections(self, report: Report) -> list[Section]:
        kind = pl.when("isthing").then(pl.lit("thing")).otherwise(pl.lit("stuff")).alias("kind")
        rows = PanopticEvaluation(self.run).class_metrics().drop_nulls("PQ")
        lead = "The weakest come first. Classes that neither side has are left out."
        classes = report.classes(rows.select("label", kind, *_QUALITIES, "tp", "fp", "fn"), lead)
        return [classes, report.slices(), self._worst()]

    def _cases(self) -> pl.DataFrame:
        true = self.frame("annotations").select("annotation_id", true_segment="segment_id", true_area="area")
        predicted = self.frame("detections").select("detection_id", "area", predicted_segment="segment_id")
        cases = (
            self.frame("matches")
            .join(true, on="annotation_id", how="left", maintain_order="left")
            .join(predicted, on="detection_id", how="left", maintain_order="left")
            .with_columns(area=pl.coalesce("area", "true_area"))
        )
        return errors_first(cases.drop("true_area").sort("area", descending=True, maintain_order=True))

    @property
    def cases(self) -> pl.DataFrame:
        return self.run.cache.get("cases", self._cases)

    def describe(self, case: Row) -> list[str]:
        overlap = "" if case["iou"] is None else f", IoU {truncated(case['iou'])}"
        title = f"{OUTCOMES[case['outcome']]}: {shown(case['label'])}"
        return [title, f"{counted(int(case['area']), 'pixel')}{overlap}"]

    def found(self) -> tuple[pl.DataFrame, list[str]]:
        keys = ["image_id", "label", "true_segment"]
        segments = self.cases.filter(pl.col("outcome").is_in(["tp", "fn"]))
        return segments.select(*keys, "annotation_id", found=(pl.col("outcome") == "tp").cast(pl.Int64)), keys

    def map_files(self, image: Row) -> tuple[list[MapPair], ReadMap]:
        truth = Path(self.sources.get("truth maps", ""), image["truth_map"])
        prediction = Path(self.sources.get("prediction maps", ""), image["prediction_map"])
        return [MapPair(image["image_id"], truth, prediction)], read_ids

    def if_scored(self, image: Row, truth: NDArray[Any], predicted: NDArray[Any]) -> LabelMaps | None:
        """A pixel is wrong where its segment was missed or is a false positive, or the two classes differ."""
        classes = self.frame("categories").select("label", "category_id")
        annotations, detections = (
            self.frame(name).filter(image_id=image["image_id"]).join(classes, on="label")
            for name in ("annotations", "detections")
        )
        true_class, predicted_class = _classes(truth, annotations), _classes(predicted, detections)
        resized = any(
            (predicted == key).sum() != area for key, area in detections["segment_id", "area"].rows()
        )
        if true_class is None or predicted_class is None or resized:
            return None
        cases = self.cases.filter(image_id=image["image_id"])
        wrong = np.isin(truth, annotations.remove("iscrowd")["segment_id"]) & (true_class != predicted_class)
        wrong |= np.isin(truth, cases.filter(outcome="fn")["true_segment"])
        wrong |= np.isin(predicted, cases.filter(outcome="fp")["predicted_segment"])
        return LabelMaps(true_class, predicted_class, wrong, self.class_names, (truth, predicted))

    def pixels_of(self, case: Row, maps: LabelMaps) -> Any:
        assert maps.edges is not None
        true, predicted = maps.edges
        return (true == case["true_segment"]) | (predicted == case.get("predicted_segment"))
