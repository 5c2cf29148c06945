"""Runs whose cases are parts of label maps, which are read again from their files."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, ClassVar

import numpy as np
import polars as pl

from polars_deteval.explorer.address import Setting
from polars_deteval.explorer.runs.base import OUTCOMES, Case, Picture, Run, errors_first
from polars_deteval.report.pictures import LabelMaps, draw_maps
from polars_deteval.report.pictures.shapes import TILE_PIXELS, WHOLE_PIXELS
from polars_deteval.report.text import counted, shown
from polars_deteval.support.threads import in_threads


class _MapRun(Run):
    tiles_per_page = 8

    def _about(self, maps: LabelMaps, case: Case) -> Any:
        """Which pixels a case is about."""
        raise NotImplementedError

    def draw(self, cases: pl.DataFrame, setting: Setting, href: str | None = None) -> list[Picture]:
        """A tile marks the wrong pixels of its own case, and the whole image all of them."""

        def draw_one(case: Case) -> Picture:
            if isinstance(maps := self.result._label_maps(case["image_id"]), str):
                return Picture(problem=maps)
            if href is None:
                maps = maps._replace(wrong=maps.wrong & self._about(maps, case))
            name = self.picture_name(self.image(case["image_id"]))
            return Picture(
                *draw_maps(maps, self.pictures, name, TILE_PIXELS if href is None else WHOLE_PIXELS)
            )

        return in_threads(draw_one, cases.to_dicts())


class SemanticRun(_MapRun):
    """A case is a cell of one image's confusion matrix. Its `label` is the true class."""

    facets: ClassVar[Mapping[str, str]] = {
        "label": "Class",
        "outcome": "Outcome",
        "predicted": "Predicted as",
    }

    def picture_name(self, image: Mapping[str, Any]) -> str:
        return str(image["image_id"])  # `file_name` is the label map's

    @cached_property
    def _cases(self) -> pl.DataFrame:
        values, labels = self.tables["categories"]().select("category_id", "label")
        named = pl.col("truth", "predicted").replace_strict(values, labels, return_dtype=pl.String)
        outcome = (
            pl.when(pl.col("truth") == pl.col("predicted")).then(pl.lit("right")).otherwise(pl.lit("wrong"))
        )
        cells = self.tables["pixels"]().with_columns(named, outcome=outcome).with_columns(label="truth")
        return cells.sort("outcome", "pixels", descending=True, maintain_order=True)

    def cases(self, setting: Setting) -> pl.DataFrame:
        return self._cases

    def describe(self, case: Case) -> list[str]:
        taken = "no class" if case["predicted"] is None else shown(case["predicted"])
        title = "is right" if case["outcome"] == "right" else f"taken for {taken}"
        return [f"{shown(case['truth'])} {title}", counted(case["pixels"], "pixel")]

    def _about(self, maps: LabelMaps, case: Case) -> Any:
        values = {label: value for value, label in maps.names.items()}
        own = maps.truth == values[case["label"]]
        if "predicted" not in case or case["outcome"] == "right":
            return own
        if case["predicted"] is None:
            return own & ~np.isin(maps.predicted, list(maps.names))
        return own & (maps.predicted == values[case["predicted"]])

    def found(self, setting: Setting) -> tuple[pl.DataFrame, list[str]]:
        keys = ["image_id", "label"]
        right = pl.col("pixels").filter(outcome="right").sum().cast(pl.Int64)
        return self._cases.group_by(keys, maintain_order=True).agg(found=right), keys


class PanopticRun(_MapRun):
    """A case is a row of `matches`, with the ids of its segments."""

    facets: ClassVar[Mapping[str, str]] = {"label": "Class", "outcome": "Outcome"}

    @cached_property
    def _cases(self) -> pl.DataFrame:
        true = self.tables["annotations"]().select(
            "annotation_id", true_segment="segment_id", true_area="area"
        )
        predicted = self.tables["detections"]().select("detection_id", "area", predicted_segment="segment_id")
        cases = (
            self.tables["matches"]()
            .join(true, on="annotation_id", how="left", maintain_order="left")
            .join(predicted, on="detection_id", how="left", maintain_order="left")
            .with_columns(area=pl.coalesce("area", "true_area"))
        )
        return errors_first(cases.drop("true_area").sort("area", descending=True, maintain_order=True))

    def cases(self, setting: Setting) -> pl.DataFrame:
        return self._cases

    def describe(self, case: Case) -> list[str]:
        overlap = "" if case["iou"] is None else f", IoU {case['iou']:.2f}"
        return [
            f"{OUTCOMES[case['outcome']]}: {shown(case['label'])}",
            f"{counted(int(case['area']), 'pixel')}{overlap}",
        ]

    def _about(self, maps: LabelMaps, case: Case) -> Any:
        assert maps.edges is not None
        true, predicted = maps.edges
        return (true == case["true_segment"]) | (predicted == case.get("predicted_segment"))

    def found(self, setting: Setting) -> tuple[pl.DataFrame, list[str]]:
        keys = ["image_id", "label", "true_segment"]
        segments = self._cases.filter(pl.col("outcome").is_in(["tp", "fn"]))
        return segments.select(*keys, "annotation_id", found=(pl.col("outcome") == "tp").cast(pl.Int64)), keys
