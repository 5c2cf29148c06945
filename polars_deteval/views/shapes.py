"""The view of a task whose cases are shapes on pictures."""

from collections.abc import Sequence
from typing import Any

import polars as pl

from polars_deteval.geometry import Geometry, geometry_of, similarity_of
from polars_deteval.geometry.base import Plan
from polars_deteval.support.threads import in_threads
from polars_deteval.views.blocks import Card, Row
from polars_deteval.views.pictures.shapes import Drawing, Shape, draw, is_drawn
from polars_deteval.views.text import counted, shown, truncated
from polars_deteval.views.view import CaseList, View


def _describe_failure(case: Row) -> list[str]:
    words = {"label": "label", "detail": "detail", "other_file_name": "beside"}
    facts = [f"{word} {shown(case[name])}" for name, word in words.items() if case.get(name) is not None]
    return [case["rule"], f"in {case['table_name']}", *facts]


class ShapeView(View):
    """A case may name its `annotation_id`, `detection_id` and `other_annotation_id`."""

    @property
    def geometry(self) -> Geometry:
        return geometry_of(self.run.protocol)

    @property
    def measure(self) -> str:
        """What the overlap of two shapes is called."""
        return similarity_of(self.run.protocol).measure

    @property
    def object_noun(self) -> str:
        return "object"

    @property
    def plan(self) -> Plan | None:
        return self.run.cache.get(
            "plan", lambda: self.geometry.plan(self.frame("annotations"), self.frame("images"))
        )

    def scene(self, table: str, image_ids: pl.Series) -> pl.DataFrame:
        """These images' annotations or detections, each with its `outcome` and `iou`.

        A detection without an outcome, such as one under a cut-off, is drawn only where a case is about it.
        """
        raise NotImplementedError

    def explaining(self, case: Row) -> list[int]:
        """The ids of other detections that a case's tile shows."""
        return []

    def failures(self) -> pl.DataFrame:
        """A case for each failing row of the findings, with its `rule`."""
        raise NotImplementedError

    def drawing(self, image: Row, shapes: Sequence[Shape], **options: Any) -> Drawing:
        if self.plan:
            return draw({**image, "width": self.plan.width, "height": self.plan.height}, shapes, **options)
        return draw(image, shapes, self.pictures, **options)

    def _shape(self, role: str, row: Row, faint: bool) -> Shape:
        outline, label = self.geometry.outline(row), shown(row["label"])
        if role == "truth":
            return Shape(role, outline, label, row["outcome"], faint)
        outcome = "ignored" if row["outcome"] is None else row["outcome"]
        detail = f"{self.measure} {truncated(row['iou'])}" if row["iou"] else ""
        faint = faint or row["outcome"] is None
        return Shape(role, outline, f"{label} {truncated(row['score'])}", outcome, faint, detail)

    def draw(self, cases: pl.DataFrame, *, whole: bool = False, href: str | None = None) -> list[Card]:
        if not is_drawn(self.geometry):
            problem = f"the geometry {self.geometry.name!r} has no place in a picture"
            return [Card(problem=problem)] * len(cases)
        scenes = [self.scene(table, cases["image_id"]) for table in ("annotations", "detections")]
        objects, detections = (
            rows.rows_by_key("image_id", named=True, include_key=True)
            for rows in (map(self.plan.place, scenes) if self.plan else scenes)
        )
        # A class may say more of how to draw it, as a skeleton does.
        classes = self.frame("categories").rows_by_key("label", named=True, unique=True)
        if self.pictures:
            self.pictures.find(self.image_names(cases).drop_nulls())

        def card(case: Row) -> Card:
            if case["image_id"] is None:
                return Card(problem="this row is about no image")
            true_ids = {case.get("annotation_id"), case.get("other_annotation_id")}
            explaining, own, related, others = self.explaining(case), [], [], []
            for row in detections.get(case["image_id"], []):
                if row["detection_id"] == case.get("detection_id"):
                    own.append(("detection", row))
                elif row["detection_id"] in explaining:
                    related.append(("detection", row))
                elif row["outcome"] is not None:
                    others.append(("detection", row))
            for row in objects.get(case["image_id"], []):
                (own if row["annotation_id"] in true_ids else others).append(("truth", row))

            def shapes(rows: Sequence[tuple[str, Row]], faint: bool = False) -> list[Shape]:
                return [
                    self._shape(role, {**classes.get(row["label"], {}), **row}, faint) for role, row in rows
                ]

            context, focus = shapes(others, bool(own)) if whole or not own else [], shapes(own)
            # Only the case's own shapes set a tile's window, so that two runs show the same part.
            drawn, image = [*context, *shapes(related), *focus], self.image(case["image_id"])
            return Card([self.drawing(image, drawn, focus=None if whole else focus, href=href)])

        return in_threads(card, cases.to_dicts())

    def reviews(self) -> dict[str, CaseList]:
        if not (count := self.frame("findings").height):
            return {}
        lead = (
            f"The rows behind {counted(count, 'finding')}, as far as the run still holds them. "
            "A class is shown by its objects, and a finding about a whole file has no rows."
        )

        def cases() -> pl.DataFrame:
            return self.run.cache.get("failing cases", self.failures)

        facets = {"rule": "Rule", "table_name": "Table", "severity": "Severity", "label": "Class"}
        return {"findings": CaseList("Findings", cases, facets, _describe_failure, lead)}

    def as_cases(self, failures: pl.DataFrame) -> pl.DataFrame:
        """Failing rows, under the run's own types of ids. A class stands for its objects."""
        image_id = self.frame("images").schema["image_id"]
        kinds: Any = {"image_id": image_id, "label": pl.String}
        kinds |= dict.fromkeys(["annotation_id", "detection_id"], pl.Int64)
        lacking = pl.DataFrame(schema={name: kind for name, kind in kinds.items() if name not in failures})
        rows = pl.concat([failures, lacking], how="diagonal").cast(kinds, strict=False)
        objects = self.frame("annotations").select("label", "image_id", "annotation_id")
        is_class = pl.col("table_name") == "categories"
        classes = rows.filter(is_class).drop("image_id", "annotation_id")
        classes = classes.join(objects, on="label", how="left", maintain_order="left_right")
        return pl.concat([rows.remove(is_class), classes], how="diagonal")
