"""The cases of a detection run: each detection and each miss, and how to describe and draw one."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import polars as pl

from polars_deteval.analysis.errors.confusion import confused_pairs
from polars_deteval.analysis.errors.heatmap import frame_sizes, on_grid
from polars_deteval.errors import InputError
from polars_deteval.matching.error_types import typed_errors
from polars_deteval.matching.marks import as_given
from polars_deteval.matching.records import MatchRecords
from polars_deteval.matching.thresholds import merit
from polars_deteval.metrics.base import Metric
from polars_deteval.protocols import Protocol, has_degrees, rules_of
from polars_deteval.support.cache import Cache
from polars_deteval.tables import KEYS, has_bounds
from polars_deteval.tasks.detection.evaluation import Evaluation
from polars_deteval.tasks.detection.task import matcher_of
from polars_deteval.tasks.detection.view.words import MISSED, PLACED, setting
from polars_deteval.validation.detection import check
from polars_deteval.views.blocks import Card, Row
from polars_deteval.views.charts import confusion, heatmap
from polars_deteval.views.charts.kinds import Chart, Heatmap, Matrix
from polars_deteval.views.pictures.shapes import is_drawn
from polars_deteval.views.shapes import ShapeView
from polars_deteval.views.text import counted, short_cut_off, shown, truncated
from polars_deteval.views.view import OUTCOMES, CaseList, errors_first


def evidence(suspect: Row) -> str:
    label, suggested = shown(suspect["label"]), shown(suspect["suggested_label"])
    return {
        "wrong_class": f"labelled {label}, but detected as {suggested}",
        "missing": f"{suggested} detected where no label fits",
        "misplaced": f"{label} detected, but its label fits poorly",
        "spurious": f"{label} labelled where no confident detection fits",
    }[suspect["kind"]]


def describe_suspect(case: Row) -> list[str]:
    return [case["kind"].replace("_", " "), evidence(case), f"suspicion {case['suspicion']:.2f}"]


class DetectionCases(ShapeView):
    """A case is a row of `matches`, with its type of error, its confusion cell and its heatmap cell.

    An object that was taken for another class is a miss and a false positive. Both have its `confused_id`.
    """

    facets: ClassVar = {"label": "Class", "outcome": "Outcome", "error": "Error type"}
    facet_notes: ClassVar = {"error": MISSED}
    has_scores = True

    @property
    def ev(self) -> Evaluation:
        return Evaluation(self.run)

    @property
    def protocol(self) -> Protocol:
        """The run's, or the same with only the view's threshold."""
        own = self.ev.protocol
        return own if self.threshold is None else replace(own, iou_thresholds=(self.threshold,))

    @property
    def unit_noun(self) -> str:
        return rules_of(self.protocol).image_noun

    @property
    def object_noun(self) -> str:
        return rules_of(self.protocol).only_label or "object"

    @property
    def setting(self) -> str:
        return setting(self.protocol, self.threshold, self.min_score)

    @property
    def overlap_name(self) -> str | None:
        return self.measure if has_degrees(self.ev.protocol) else None

    @cached_property
    def metric(self) -> Metric:
        run = self.run
        if self.threshold is not None:
            given = {name: self.frame(name).lazy() for name in run.task.sources(run.protocol)}
            run = replace(run, protocol=self.protocol, given=given, cache=Cache())
        return run.metric if self.min_score is None else run.metric.cut_at(self.min_score)

    @cached_property
    def _uncut(self) -> MatchRecords:
        return self.ev._records(self.threshold)

    @cached_property
    def records(self) -> MatchRecords:
        return self._uncut.above(self.min_score)

    def best_cut_off(self) -> float | None:
        best = self.ev.operating_point(iou_threshold=self.threshold)["min_score"].drop_nulls()
        return short_cut_off(best[0], self.frame("detections")["score"]) if len(best) else None

    @cached_property
    def sizes(self) -> pl.DataFrame | None:
        """The images of known size; None if shapes have no position."""
        if self.plan:
            return frame_sizes(self.frame("images"), self.plan)
        if not has_bounds(self.frame("annotations"), self.frame("detections")):
            return None
        images = self.frame("images")
        return frame_sizes(self.pictures.with_sizes(images) if self.pictures else images, None)

    def _placed(self, shapes: pl.LazyFrame, *columns: str) -> pl.LazyFrame:
        """Their image, class and these columns, with the heatmap's `row` and `col` where it has one."""
        columns = ("image_id", "label", *columns)
        if self.sizes is None or self.sizes.is_empty():
            return shapes.select(columns)
        return on_grid(shapes, columns, self.sizes, self.plan, self.grid)

    def _detected(self, errors: pl.DataFrame, confused: pl.DataFrame) -> pl.LazyFrame:
        """A case for each detection, by rank."""
        records = self.records
        objects = records.tables.annotations.select("annotation_id", true_label="label")
        # Most detections are false positives on the background. Only the others have more to say.
        explained = errors.drop_nulls(["detection_id", "annotation_id"])
        explained = explained.select("detection_id", "annotation_id", "true_label", "iou", "error")
        taken = confused.select("detection_id", truth="true_label", confused_id="annotation_id")
        matched = records.assignments.join(objects, on="annotation_id", maintain_order="left")
        parts = matched.drop("iou_threshold"), explained.join(taken, on="detection_id", how="left")
        details = pl.concat(parts, how="diagonal")
        rows = records.tables.detections.with_columns(records.ranking["counted"]).lazy()
        unmatched = pl.when("counted").then(pl.lit("fp")).otherwise(pl.lit("ignored"))
        is_hit, is_false = pl.col("outcome") == "tp", pl.col("outcome") == "fp"
        return (
            self._placed(rows.sort(pl.lit(records.ranking["rank"])), "detection_id", "score", "counted")
            .join(details.lazy(), on="detection_id", how="left", maintain_order="left_right")
            .with_columns(outcome=pl.coalesce("outcome", unmatched))
            .with_columns(
                error=pl.when(is_false).then(pl.col("error").fill_null("background")),
                truth=pl.when(is_hit).then("label").otherwise("truth"),
                predicted=pl.when(is_hit | is_false).then("label"),
            )
            .drop("counted")
        )

    def _missed(self, errors: pl.DataFrame, confused: pl.DataFrame) -> pl.LazyFrame:
        """A case for each missed object, the largest first."""
        rows = self.records.rows_with("annotations", "fn")
        if (size := self.geometry.size_column) in self.records.tables.annotations.columns:
            rows = rows.sort(size, descending=True, nulls_last=True, maintain_order=True)
        key, outright = pl.col("annotation_id"), errors.filter(error="missed")["annotation_id"]
        taken_for = confused.lazy().select(
            "annotation_id", predicted="label", taken_for="label", confused_id="annotation_id"
        )
        return (
            self._placed(rows, "annotation_id")
            .join(taken_for, on="annotation_id", how="left", maintain_order="left")
            .with_columns(
                outcome=pl.lit("fn"),
                true_label="label",
                error=pl.when(key.is_in(outright.implode())).then(pl.lit("missed")),
                truth="label",
            )
        )

    @cached_property
    def cases(self) -> pl.DataFrame:
        is_usual = self.threshold is None and self.min_score is None and self.overlap_name
        errors = self.frame("errors") if is_usual else typed_errors(self.records)
        confused = confused_pairs(self.records)
        parts = [self._detected(errors, confused), self._missed(errors, confused)]
        cases = errors_first(pl.concat(pl.collect_all(parts, engine="in-memory"), how="diagonal"))
        # Without degrees of overlap, errors have no types.
        return (
            cases
            if self.overlap_name
            else cases.drop("error", "truth", "predicted", "taken_for", "confused_id")
        )

    @cached_property
    def _hits(self) -> dict[int, tuple[int, float]]:
        """For each object, the id and the score of the detection that finds it when no cut-off is set."""
        scores = self.frame("detections").select("detection_id", "score")
        hits = self._uncut.assignments.filter(outcome="tp").join(scores, on="detection_id")
        return hits.select("annotation_id", "detection_id", "score").rows_by_key("annotation_id", unique=True)

    def describe(self, case: Row) -> list[str]:
        lines = [f"{case.get('error') or OUTCOMES[case['outcome']]}: {shown(case['label'])}"]
        if case["detection_id"] is not None:
            lines.append(f"{OUTCOMES[case['outcome']]}, score {shown(case['score'])}")
        if hit := self._hits.get(case["annotation_id"]):
            if case.get("error") == "duplicate":
                lines.append(f"already found with score {shown(hit[1])}")
            elif case["outcome"] == "fn":
                lines.append(f"under the cut-off, with score {shown(hit[1])}")
        if case["outcome"] == "fn" and case.get("confused_id") is not None:
            lines.append(f"taken for {shown(case['taken_for'])}")
        elif case["outcome"] == "fn" and case.get("error", "missed") is None:
            lines.append("detected too loosely, or as another class")
        if case["iou"] is not None:
            lines.append(f"truth: {shown(case['true_label'])}, {self.measure} {truncated(case['iou'])}")
        return lines

    def whole_image(self, image: Any) -> Card:
        if not is_drawn(self.geometry):
            raise InputError(
                f"show needs positions in a picture, which the geometry {self.geometry.name!r} doesn't give",
                "filter matches by image_id to see an image's outcomes",
            )
        return super().whole_image(image)

    def caption(self, image_id: Any) -> str:
        outcomes = self.records.matches.filter(image_id=image_id)["outcome"]
        counts = (counted(int((outcomes == name).sum()), OUTCOMES[name]) for name in ("tp", "fp", "fn"))
        return f"{', '.join(counts)} ({self.setting})"

    def scene(self, table: str, image_ids: pl.Series) -> pl.DataFrame:
        is_shown = pl.col("image_id").is_in(image_ids.implode())
        key = KEYS[table]
        # Of an object's records, a hit is the one that is kept.
        records = self.records.matches.filter(is_shown).sort(pl.col("outcome") == "tp")
        outcomes = records.select(key, "outcome", "iou").unique(key, keep="last")
        rows = self.frame(table).filter(is_shown).drop("outcome", "iou", strict=False)
        rows = rows.join(outcomes, on=key, how="left", maintain_order="left")
        if table == "annotations":
            return rows.with_columns(pl.col("outcome").fill_null("ignored"))
        return rows.sort("score", maintain_order=True)

    def explaining(self, case: Row) -> list[int]:
        """The detection that finds the case's object; or, if the case has none, the one that came closest."""
        if (key := case.get("annotation_id")) is None:
            return []
        if key in self._hits:
            return [self._hits[key][0]]
        if case.get("detection_id") is not None:
            return []
        others = self.records.matches.filter(image_id=case["image_id"]).remove(outcome="tp")
        pairs = self.frame("pairs").filter(annotation_id=key).join(others, on="detection_id", how="semi")
        return pairs.sort(merit(self.protocol), "detection_id")["detection_id"].tail(1).to_list()

    def counted_once(self, cases: pl.DataFrame, annotation_ids: pl.Series | None = None) -> pl.DataFrame:
        confused = pl.col("confused_id")
        is_elsewhere = (pl.col("outcome") == "fn") & confused.is_in(confused.filter(outcome="fp").implode())
        if annotation_ids is not None:
            is_elsewhere |= ~confused.is_in(annotation_ids.implode())
        return cases.with_columns(pl.when(~is_elsewhere.fill_null(False)).then(pl.col("truth", "predicted")))

    def confusion(self, cases: pl.DataFrame) -> Matrix:
        cells = cases.filter(pl.col("truth").is_not_null() | pl.col("predicted").is_not_null())
        return confusion(cells.group_by("truth", "predicted").len("count"), "(background)", self.setting)

    def heatmap(self, cells: pl.DataFrame, outcome: str) -> Heatmap:
        """`cells` has the `count` of this outcome in each `row` and `col`."""
        assert self.sizes is not None
        subtitle = f"{self.setting}; {self.plan.caption}" if self.plan else self.setting
        chart = heatmap(cells, self.sizes, f"Where the {PLACED[outcome]} are", subtitle, self.grid)
        sizeless = self.frame("images").height - self.sizes.height
        note = (
            f"These counts leave out {counted(sizeless, self.unit_noun)} of unknown size." if sizeless else ""
        )
        return replace(chart, rows=chart.rows.with_columns(outcome=pl.lit(outcome)), note=note)

    def heatmaps(self, cases: pl.DataFrame, outcomes: Sequence[str]) -> list[Chart]:
        cells = cases.group_by("outcome", "row", "col").len("count").drop_nulls().sort("row", "col")
        return [self.heatmap(cells.filter(outcome=outcome), outcome) for outcome in outcomes]

    def charts(self, cases: pl.DataFrame) -> list[Chart]:
        drawn: list[Chart] = [self.confusion(cases)] if "truth" in cases.columns else []
        if "row" in cases.columns:
            placed = [chart for chart in self.heatmaps(cases, list(PLACED)) if chart.rows.height]
            drawn += placed[:2]
        return drawn

    def found(self) -> tuple[pl.DataFrame, list[str]]:
        shape = {**self.geometry.columns, **self.geometry.truth_columns}
        numbers = [name for name in shape if shape[name].is_float()] or ["annotation_id"]
        alike = {f"_{name}": pl.col(name) for name in numbers}
        alike["_copy"] = pl.int_range(pl.len()).over("image_id", "label", *numbers)
        objects = self.frame("annotations").select("image_id", "label", "annotation_id", **alike)
        outcomes = self.cases.filter(pl.col("outcome").is_in(["tp", "fn"]))
        outcomes = outcomes.select("annotation_id", "score", found=(pl.col("outcome") == "tp").cast(pl.Int64))
        keys = ["image_id", "label", *alike]
        return objects.join(outcomes, on="annotation_id", maintain_order="left"), keys

    def failures(self) -> pl.DataFrame:
        """A run keeps only examples of its findings, so its tables are checked again."""
        protocol, findings = self.ev.protocol, self.frame("findings")
        failures = check(as_given(matcher_of(self.run).tables, protocol), protocol).failures
        return self.as_cases(
            failures.join(findings, on=["rule", "table_name"], how="semi", maintain_order="left")
        )

    def reviews(self) -> dict[str, CaseList]:
        if self.overlap_name is None or "suspects" not in self.run.table_names:
            return super().reviews()

        def suspects() -> pl.DataFrame:
            # A missing object has no label but the suggested one.
            return self.frame("suspects").with_columns(pl.coalesce("label", "suggested_label"))

        lead = "Labels that the model contradicts, the likeliest mistakes first."
        facets = {"kind": "Kind", "label": "Class"}
        return super().reviews() | {
            "suspects": CaseList("Suspect labels", suspects, facets, describe_suspect, lead)
        }
