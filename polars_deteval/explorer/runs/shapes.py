"""Runs whose cases are shapes: a detection run of any geometry, and an audit."""

import math
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cache, cached_property, lru_cache
from typing import Any, ClassVar

import polars as pl

from polars_deteval.analysis.errors.confusion import confusion_cases
from polars_deteval.analysis.errors.heatmap import grid_cells
from polars_deteval.analysis.scoring.scorer import Scorer
from polars_deteval.explorer.address import Setting
from polars_deteval.explorer.runs.base import OUTCOMES, Case, Picture, Run, worst_first
from polars_deteval.geometry import geometry_of
from polars_deteval.matching.marks import as_given
from polars_deteval.matching.records import MatchRecords
from polars_deteval.protocols import default_threshold
from polars_deteval.report.detection.wording import scope
from polars_deteval.report.detection.wording import setting as in_words
from polars_deteval.report.pictures import Pictures, Shape, draw, is_drawn, shapes_of
from polars_deteval.report.text import short_cut_off, shown
from polars_deteval.tables import BOX, has_bounds
from polars_deteval.validation.detection import TABLES, check

_KEPT_SETTINGS = 4
_RELATED = 2
"""A tile shows at most this many detections of its object, besides its own."""
_IDS = ("annotation_id", "detection_id")


class _ShapeRun(Run):
    has_failures = True

    def __init__(self, result: Any, name: str, pictures: Pictures | None) -> None:
        super().__init__(result, name, pictures)
        self.geometry = geometry_of(result.protocol)

    def _scene(self, image_ids: pl.Series, setting: Setting) -> list[pl.DataFrame]:
        """The annotations, detections and outcomes of some images."""
        raise NotImplementedError

    def _shapes(
        self, annotations: pl.DataFrame, detections: pl.DataFrame, outcomes: pl.DataFrame
    ) -> list[Shape]:
        return shapes_of(self.geometry, annotations, detections, outcomes, self.tables["categories"]())

    def _draw_one(self, case: Case, scene: list[pl.DataFrame], href: str | None) -> Picture:
        annotations, detections, outcomes = (
            r.filter(pl.col("image_id").eq_missing(case["image_id"])) for r in scene
        )
        objects = [case[key] for key in ("annotation_id", "other_annotation_id") if case.get(key) is not None]
        related = outcomes.filter(pl.col("about").is_in(objects), pl.col("detection_id").is_not_null())
        related = related.sort(pl.col("outcome") == "tp", "score", descending=True).head(_RELATED)
        is_object = pl.col("annotation_id").is_in(objects)
        is_detection = pl.col("detection_id").is_in([case.get("detection_id"), *related["detection_id"]])
        own = self._shapes(annotations.filter(is_object), detections.filter(is_detection), outcomes)
        others = []
        if href is not None or not own:
            others = self._shapes(annotations.remove(is_object), detections.remove(is_detection), outcomes)
        shapes = [*(shape._replace(faint=bool(own)) for shape in others), *own]
        # Only the case's own shapes set the window, so that two runs show the same part.
        is_own = pl.col("detection_id").eq_missing(case.get("detection_id"))
        focus = (
            None if href else self._shapes(annotations.filter(is_object), detections.filter(is_own), outcomes)
        )
        drawings = [draw(self.image(case["image_id"]), shapes, self.pictures, focus=focus, href=href)]
        if case.get("other_image_id") is not None:
            drawings.append(
                draw(self.image(case["other_image_id"]), [], self.pictures, focus=None if href else [])
            )
        return Picture(drawings)

    def draw(self, cases: pl.DataFrame, setting: Setting, href: str | None = None) -> list[Picture]:
        if not is_drawn(self.geometry):
            return [Picture(problem=f"the geometry {self.geometry.name!r} has no place in a picture")] * len(
                cases
            )
        scene = self._scene(cases["image_id"], setting)

        def draw_one(case: Case) -> Picture:
            if case["image_id"] is None:
                return Picture(problem="this row is about no image")
            return self._draw_one(case, scene, href)

        with ThreadPoolExecutor(pl.thread_pool_size()) as pool:  # Pillow lets other threads run
            return list(pool.map(draw_one, cases.to_dicts()))

    def _as_cases(self, failures: pl.DataFrame) -> pl.DataFrame:
        """Failing rows, under the run's own types of ids. A class stands for its objects."""
        kinds = {
            "image_id": self.images.schema["image_id"],
            "label": pl.String(),
            **dict.fromkeys(_IDS, pl.Int64()),
        }
        rows = pl.concat(
            [failures, pl.DataFrame(schema={k: v for k, v in kinds.items() if k not in failures})],
            how="diagonal",
        )
        rows = rows.cast(kinds, strict=False)  # type: ignore[arg-type]
        objects = self.tables["annotations"]().select("label", "image_id", "annotation_id")
        is_class = pl.col("table_name") == "categories"
        classes = rows.filter(is_class).drop("image_id", "annotation_id")
        classes = classes.join(objects, on="label", how="left", maintain_order="left_right")
        return pl.concat([rows.remove(is_class), classes], how="diagonal")


class DetectionRun(_ShapeRun):
    """A case is a row of `matches`, with its type of error, its confusion cell and its heatmap cell."""

    facets: ClassVar[Mapping[str, str]] = {"label": "Class", "outcome": "Outcome", "error": "Error type"}
    takes_cut_off = True

    def __init__(self, result: Any, name: str, pictures: Pictures | None) -> None:
        super().__init__(result, name, pictures)
        self._usual = default_threshold(result.protocol)
        self._cached_cases = lru_cache(_KEPT_SETTINGS)(self._cases)
        self._at = lru_cache(_KEPT_SETTINGS)(self._evaluation_at)

    def _evaluation_at(self, threshold: float | None) -> Any:
        """The run under its protocol, with only this threshold."""
        if threshold is None:
            return self.result
        protocol = replace(self.result.protocol, iou_thresholds=(threshold,))
        kept = {*TABLES, "findings"} if self.geometry.columns else {*TABLES, "findings", "pairs"}
        return replace(self.result, protocol=protocol, _tables={n: self.tables[n]().lazy() for n in kept})

    def scorer(self, setting: Setting) -> Scorer:
        scorer: Scorer = self._at(setting.threshold)._scorer
        return scorer if setting.min_score is None else scorer.cut_at(setting.min_score)

    def scope(self, setting: Setting) -> str:
        return in_words(self._at(setting.threshold).protocol, setting.threshold, setting.min_score)

    def threshold_name(self) -> str | None:
        return None if self._usual is None else self.geometry.measure

    @cached_property
    def good_cut_off(self) -> float | None:
        best = self.result.operating_point()["min_score"]
        return (
            None
            if best.is_empty() or best[0] is None
            else short_cut_off(best[0], self.tables["detections"]()["score"])
        )

    @cached_property
    def _sizes(self) -> pl.DataFrame | None:
        """The images of known size, if shapes have a position."""
        if not has_bounds(self.tables["annotations"](), self.tables["detections"]()):
            return None
        images = self.pictures.with_sizes(self.images) if self.pictures else self.images
        if not {"width", "height"} <= set(images.columns):
            return None
        return images.select("image_id", "width", "height").filter(pl.col("width") > 0, pl.col("height") > 0)

    def _placed(self, table: str, key: str) -> pl.LazyFrame:
        """The heatmap's `row` and `col` of each shape."""
        assert self._sizes is not None
        shapes = self.tables[table]().lazy().select(key, "image_id", *BOX)
        return shapes.join(self._sizes.lazy(), on="image_id").select(key, **grid_cells(*self.grid))

    def _cases(self, setting: Setting) -> pl.DataFrame:
        records: MatchRecords = self.result._records_at(setting.threshold).above(setting.min_score)
        matches = records.matches.drop("iou_threshold", "rank").lazy()
        detected, missed = matches.remove(outcome="fn"), matches.filter(outcome="fn")
        if self._usual is not None:
            errors = self.result.errors(iou_threshold=setting.threshold, min_score=setting.min_score).lazy()
            cells = confusion_cases(records).collect().lazy()
            about = errors.select("detection_id", "error", about="annotation_id", overlap="iou")
            detected = (
                detected.join(about, on="detection_id", how="left")
                .join(cells.rename({"annotation_id": "confused"}), on="detection_id", how="left")
                .with_columns(
                    annotation_id=pl.coalesce("annotation_id", "about", "confused"),
                    iou=pl.coalesce("iou", "overlap"),
                )
                .drop("about", "overlap", "confused")
            )
            alone = pl.col("detection_id").is_null()
            missed = missed.join(
                errors.filter(alone).select("annotation_id", "error"), on="annotation_id", how="left"
            )
            missed = missed.join(cells.filter(alone).drop("detection_id"), on="annotation_id", how="left")
        if self._sizes is not None:
            detected = detected.join(
                self._placed("detections", "detection_id"), on="detection_id", how="left"
            )
            missed = missed.join(self._placed("annotations", "annotation_id"), on="annotation_id", how="left")
        annotations = records.tables.annotations
        area = pl.col("area") if "area" in annotations.columns else pl.lit(None, pl.Float64)
        objects = annotations.lazy().select("annotation_id", true_label="label", true_area=area)
        cases = pl.concat([detected, missed], how="diagonal").join(objects, on="annotation_id", how="left")
        cases = cases.sort(_IDS[::-1]).collect()
        return worst_first(cases, pl.coalesce("score", "true_area")).drop("true_area")

    def cases(self, setting: Setting) -> pl.DataFrame:
        return self._cached_cases(
            setting._replace(threshold=None) if setting.threshold == self._usual else setting
        )

    def describe(self, case: Case) -> list[str]:
        lines = [f"{case.get('error') or OUTCOMES[case['outcome']]}: {shown(case['label'])}"]
        if case["detection_id"] is not None:
            lines.append(f"{OUTCOMES[case['outcome']]}, score {shown(case['score'])}")
        if case["annotation_id"] is not None:
            overlap = "" if case["iou"] is None else f", {self.geometry.measure} {case['iou']:.2f}"
            lines.append(f"truth: {shown(case['true_label'])}{overlap}")
        return lines

    def _scene(self, image_ids: pl.Series, setting: Setting) -> list[pl.DataFrame]:
        is_shown = pl.col("image_id").is_in(image_ids.implode())
        tables = self.tables["annotations"](), self.tables["detections"](), self.cases(setting)
        annotations, detections, cases = (rows.filter(is_shown) for rows in tables)
        # A false positive is `about` an object, but doesn't give that object its outcome.
        taken = pl.when(pl.col("outcome") != "fp").then("annotation_id")
        return [annotations, detections, cases.with_columns(about="annotation_id", annotation_id=taken)]

    def found(self, setting: Setting) -> tuple[pl.DataFrame, list[str]]:
        annotations = self.tables["annotations"]()
        shape = [
            name
            for name in (*self.geometry.columns, *self.geometry.truth_columns)
            if annotations[name].dtype.is_float()
        ]
        keys = ["image_id", "label", *(shape or ["annotation_id"])]
        outcomes = self.cases(setting).filter(pl.col("outcome").is_in(["tp", "fn"]))
        outcomes = outcomes.select("annotation_id", "score", found=(pl.col("outcome") == "tp").cast(pl.Int64))
        objects = annotations.select(
            *dict.fromkeys([*keys, "annotation_id"]), copy=pl.int_range(pl.len()).over(keys)
        )
        return objects.join(outcomes, on="annotation_id", maintain_order="left"), [*keys, "copy"]

    @cached_property
    def failures(self) -> pl.DataFrame:
        """A run keeps only examples of its findings, so its tables are checked again."""
        protocol, findings = self.result.protocol, self.tables["findings"]()
        failures = check(as_given(self.result._frames, protocol), protocol).failures
        return self._as_cases(
            failures.join(findings, on=["rule", "table_name"], how="semi", maintain_order="left")
        )

    def suspects(self) -> Callable[[], pl.DataFrame] | None:
        return None if self._usual is None else cache(self.result.suspect_labels)


class AuditRun(_ShapeRun):
    """A case is a true object. Its tables may be broken, which is what an audit is for."""

    facets: ClassVar[Mapping[str, str]] = {"label": "Class"}

    def scorer(self, setting: Setting) -> None:
        return None

    def scope(self, setting: Setting) -> str:
        return f"audit, {scope(self.result.protocol)}"

    def cases(self, setting: Setting) -> pl.DataFrame:
        return self.tables["annotations"]().select("image_id", "label", "annotation_id")

    def describe(self, case: Case) -> list[str]:
        return [shown(case["label"]), f"annotation {case['annotation_id']}"]

    def _scene(self, image_ids: pl.Series, setting: Setting) -> list[pl.DataFrame]:
        def drawable(rows: pl.DataFrame) -> pl.DataFrame:
            sound = (
                pl.col(n).is_finite() if kind.is_float() else pl.col(n).is_not_null()
                for n, kind in self.geometry.columns.items()
            )
            return rows.filter(pl.col("image_id").is_in(image_ids.implode()), *sound)

        annotations = drawable(self.tables["annotations"]())
        detections = annotations.clear().select(
            "image_id", "label", detection_id="annotation_id", score=math.nan
        )
        if "detections" in self.tables:
            detections = drawable(self.tables["detections"]()).with_columns(
                pl.col("score").fill_null(math.nan)
            )
        ids = [
            annotations.select("image_id", "annotation_id"),
            detections.select("image_id", "detection_id", "score"),
        ]
        unscored = pl.concat(ids, how="diagonal").with_columns(
            outcome=pl.lit(""), iou=None, about=pl.lit(None, pl.Int64)
        )
        return [annotations, detections, unscored]

    @cached_property
    def failures(self) -> pl.DataFrame:
        cases = self._as_cases(
            self.tables["failures"]().drop("other_annotation_id", "other_image_id", strict=False)
        )
        issues = self.tables["label_issues"]().select("rule", "annotation_id", "other_annotation_id")
        cases = cases.join(
            issues.unique(["rule", "annotation_id"]),
            on=["rule", "annotation_id"],
            how="left",
            maintain_order="left",
        )
        # An image that repeats another of its split is shown beside it.
        kind = cases.schema["image_id"]
        copies = self.tables["copies"]().select("image_id", pl.col("other_image_id").cast(kind, strict=False))
        copies = copies.unique("image_id").with_columns(table_name=pl.lit("images"))
        return cases.join(copies, on=["table_name", "image_id"], how="left", maintain_order="left")
