"""The cases of an audit, and where its pictures are."""

import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import Any, ClassVar

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.views.blocks import Card, Row
from polars_deteval.views.pictures.shapes import Drawing, Shape, draw
from polars_deteval.views.shapes import ShapeView
from polars_deteval.views.text import image_name, shown


class AuditCases(ShapeView):
    """A case is a true object. The tables may be broken, which is what an audit is for."""

    facets: ClassVar = {"label": "Class"}

    @property
    def cases(self) -> pl.DataFrame:
        return self.frame("annotations").select("image_id", "label", "annotation_id")

    def describe(self, case: Row) -> list[str]:
        return [shown(case["label"]), f"annotation {case['annotation_id']}"]

    def scene(self, table: str, image_ids: pl.Series) -> pl.DataFrame:
        if table not in self.run.given:
            return image_ids.clear().to_frame()
        sound = (
            pl.col(name).is_finite() if kind.is_float() else pl.col(name).is_not_null()
            for name, kind in self.geometry.columns.items()
        )
        rows = self.frame(table).filter(pl.col("image_id").is_in(image_ids.implode()), *sound)
        if table == "detections":
            rows = rows.with_columns(pl.col("score").fill_null(math.nan))
        return rows.with_columns(outcome=pl.lit(""), iou=None)

    def twins(self, table: str) -> pl.DataFrame:
        """`copies` or `leakage`, with the name of the other image's split."""
        rows, splits = self.frame(table), self.frame("splits")["split"]
        if "other_path" not in rows.columns:  # A file of an earlier release.
            rows = rows.with_columns(other_path=pl.lit(None, pl.String))
        split = splits[-1 if table == "leakage" else 0]
        return rows.with_columns(pl.col("other_image_id").cast(pl.String), other_split=pl.lit(split))

    def failures(self) -> pl.DataFrame:
        twins = pl.concat(
            self.twins(table).drop("file_name").with_columns(rule=pl.lit(rule))
            for table, rule in (("copies", "picture"), ("leakage", "leakage"))
        )
        keys, twin_keys = ["rule", "annotation_id"], ["rule", "image_id"]
        issues = self.frame("label_issues").select(*keys, "other_annotation_id").unique(keys)
        # A user's own columns may have these names.
        joined = {*twins.columns, "other_annotation_id"} - set(twin_keys)
        cases = self.as_cases(self.frame("failures").drop(joined, strict=False))
        cases = cases.join(issues, on=keys, how="left", maintain_order="left")
        return cases.join(twins.unique(twin_keys), on=twin_keys, how="left", maintain_order="left")

    @cached_property
    def _paths(self) -> dict[Any, str]:
        """The ends of the paths at which the audit found this split's pictures."""
        rows, (own, *others) = self.frame("pictures"), self.frame("splits")["split"]
        paths = dict(rows.select("image_id", "path").drop_nulls().rows()) if "path" in rows.columns else {}
        folder = None if self.pictures is None else self.pictures.folder.name
        folders = {name for path in paths.values() for name in path.split("/")[:-1]}
        if folder in others and folder not in folders and own in folders:
            raise InputError(
                f"the folder {folder} has the other split's pictures, whose names may be those of {own}'s",
                "give the folder that holds both as `image_dir=`",
            )
        return paths

    @cached_property
    def _missing(self) -> set[Any]:
        return set(self.frame("pictures").filter(fault="missing")["image_id"])

    def _own_path(self, image: Row) -> str:
        return self._paths.get(image["image_id"]) or f"{self.frame('splits')['split'][0]}/{image_name(image)}"

    def _names(self, paths: Sequence[str]) -> list[str | None]:
        """For each path, the longest end of it that finds a picture. The folder may be at any level."""
        if (pictures := self.pictures) is None:
            return [None] * len(paths)
        ends = [[path.split("/", skip)[-1] for skip in range(path.count("/") + 1)] for path in paths]
        pictures.find(end for own in ends for end in own)
        return [next((end for end in own if isinstance(pictures.find([end])[0], Path)), None) for own in ends]

    def picture_name(self, image: Row) -> str:
        path = self._own_path(image)
        # The bare name of a picture that is missing could find the other split's.
        return path if image["image_id"] in self._missing else self._names([path])[0] or path

    def drawing(self, image: Row, shapes: Sequence[Shape], **options: Any) -> Drawing:
        return super().drawing({**image, "file_name": self.picture_name(image)}, shapes, **options)

    def _twin(self, case: Row, whole: bool) -> Drawing:
        """Splits may name their files alike, so a picture that this split would find is not the other's."""
        path = case["other_path"] or f"{case['other_split']}/{case['other_file_name']}"
        [name], pictures = self._names([path]), self.pictures
        namesake = self._namesakes.get(path.rpartition("/")[2], [])
        if pictures and name and case["other_split"] != self.frame("splits")["split"][0]:
            own = filter(None, self._names([one for one in namesake if one != path]))
            name = None if pictures.find([name])[0] in pictures.find(own) else name
        drawing = draw(
            {"file_name": name or path}, [], pictures if name else None, focus=None if whole else []
        )
        return replace(drawing, problem="picture not found") if pictures and not name else drawing

    @cached_property
    def _namesakes(self) -> dict[str, list[str]]:
        """This split's paths, by their last part."""
        paths = defaultdict(list)
        for image in self.frame("images").select(pl.col("^(image_id|file_name)$")).to_dicts():
            path = self._own_path(image)
            paths[path.rpartition("/")[2]].append(path)
        return paths

    def draw(self, cases: pl.DataFrame, *, whole: bool = False, href: str | None = None) -> list[Card]:
        """An image that repeats another, of either split, has that one beside it."""
        self._names([self._own_path(self.image(image)) for image in cases["image_id"].drop_nulls()])
        cards = super().draw(cases, whole=whole, href=href)
        for number, case in enumerate(cases.to_dicts()):
            if case.get("other_file_name") is not None and cards[number].drawings:
                captions = self.frame("splits")["split"][0], case["other_split"]
                pair = zip([cards[number].drawings[0], self._twin(case, whole)], captions, strict=True)
                cards[number] = Card([replace(drawing, caption=shown(words)) for drawing, words in pair])
        return cards
