"""The seam between a task and all that shows it."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import polars as pl

from polars_deteval.analysis.question import By, Question
from polars_deteval.analysis.summary import count_names
from polars_deteval.errors import InputError
from polars_deteval.geometry import scope
from polars_deteval.metrics.base import Metric
from polars_deteval.run import Run
from polars_deteval.support.cutoffs import MinScore
from polars_deteval.tables import paths_of
from polars_deteval.views.blocks import Card, Page, Row, Section
from polars_deteval.views.pictures.files import Pictures
from polars_deteval.views.report import Report, findings_section
from polars_deteval.views.text import counted, image_name, plural, shown

if TYPE_CHECKING:
    from polars_deteval.views.charts.kinds import Chart

Describe = Callable[[Row], list[str]]
"""From a case to its title, then a few short lines."""

OUTCOMES = {"fp": "false positive", "fn": "miss", "tp": "true positive", "ignored": "ignored"}


class CaseList(NamedTuple):
    """Things to look at: a row for each, with an `image_id`."""

    title: str
    cases: Callable[[], pl.DataFrame]
    facets: Mapping[str, str]
    """The columns that a reader can filter by, with their names."""
    describe: Describe
    lead: str = ""


def errors_first(cases: pl.DataFrame) -> pl.DataFrame:
    """False positives and misses take turns, and the other outcomes follow. Each keeps its order."""
    fp, fn, tp, ignored = ((cases["outcome"] == outcome).arg_true() for outcome in OUTCOMES)
    turns = min(len(fp), len(fn))
    alternating = pl.select(pl.concat_arr(fp[:turns], fn[:turns]).explode(empty_as_null=False)).to_series()
    return cases[pl.concat([alternating, fp[turns:], fn[turns:], tp, ignored])]


@dataclass(frozen=True, eq=False)
class View:
    """How a run is shown. As it is, it gives any task terminal output, a report and a notebook display.

    A task's subclass has its own words and sections. With `cases`, it gets galleries and the explorer too.
    """

    run: Run
    pictures: Pictures | None = None
    threshold: float | None = None
    """With `min_score`, what decides the outcomes of scored detections. None is the usual one."""
    min_score: MinScore | None = None
    grid: tuple[int, int] = (12, 16)
    """The rows and columns of heatmaps."""

    title: ClassVar[str] = "Report"
    annotation_noun: ClassVar[str] = "annotation"
    """What a summary's `annotations` count."""
    facets: ClassVar[Mapping[str, str]] = {}
    """As in `CaseList`. A task without them has no cases."""
    facet_notes: ClassVar[Mapping[str, str]] = {}
    """What to say under the counts of a facet's values."""
    class_columns: ClassVar[Sequence[str]] = ("label",)
    """A case belongs to each class that one of these columns names."""
    case_amount: ClassVar[str | None] = None
    """The column that says how much a case counts for, unless each counts once."""
    tiles_per_page: ClassVar[int] = 24
    has_scores: ClassVar[bool] = False
    """Whether scored detections are matched to objects, which can be sliced."""

    def frame(self, name: str) -> pl.DataFrame:
        return self.run.cache.get(("frame", name), lambda: self.run.frame(name))

    def files_read(self) -> Iterable[Path]:
        """Those that no output may replace."""
        return paths_of(self.run.inputs)

    @property
    def metric(self) -> Metric:
        """At the view's threshold and cut-off."""
        return self.run.metric

    # Words

    @property
    def scope(self) -> str:
        """The protocol and the geometry, which stand beside every number."""
        return scope(self.run.protocol)

    @property
    def setting(self) -> str:
        """The scope, with what the cases depend on besides."""
        return self.scope

    @property
    def rules(self) -> str:
        """The protocol in words."""
        return str(self.run.protocol.description)

    @property
    def meanings(self) -> Mapping[str, str]:
        """A few words for each metric, and for the values of facets."""
        return {}

    @property
    def unit_noun(self) -> str:
        return self.run.metric.unit.table.removesuffix("s")

    @property
    def object_noun(self) -> str:
        """A page's word for an annotation."""
        return self.annotation_noun

    @property
    def headings(self) -> dict[str, str]:
        """A page's words for columns."""
        return {
            "label": "class",
            "images": plural(self.unit_noun),
            "annotations": plural(self.object_noun),
            "tp": "true positives",
            "fp": "false positives",
            "fn": "misses",
        }

    def counts(self, whole: pl.DataFrame) -> list[str]:
        """What the run holds, given its summary."""
        nouns = self.unit_noun, self.object_noun, "class"
        return list(map(counted, whole.select(count_names(whole)).row(0), nouns))

    # Sections

    def ranked_classes(self) -> pl.DataFrame:
        """The rows of the summary by class that may be called weak."""
        return self.run.summary("label").table

    def weakest(self, count: int = 5) -> list[tuple[Any, ...]]:
        """The label and first metric of the lowest classes, but for those as good as the best."""
        metric = next(iter(self.run.metrics))
        lower = self.ranked_classes().filter(pl.col(metric) < pl.col(metric).max())
        return lower.sort(metric, maintain_order=True).head(count).select("label", metric).rows()

    def remarks(self) -> list[str]:
        """Lines under the summary in a terminal."""
        return []

    def terminal_sections(self, question: Question) -> list[Section]:
        """Further tables for a terminal. JSON has each one's `data` under its title."""
        return []

    def sections(self, report: Report) -> list[Section]:
        """Those of the report, in order. The findings come after them."""
        return [report.classes(self.run.summary("label").table.drop("classes")), report.slices()]

    def page(self, question: Question, by: Sequence[By]) -> Page:
        """The report."""
        report = Report(self.run, question, by, self.scope, self.unit_noun)
        sections, whole = self.sections(report), report.summary(None)
        return Page(
            self.title if self.run.name is None else f"{self.title}: {shown(self.run.name)}",
            " · ".join(self.counts(whole.table)),
            self.scope,
            report.facts(whole, self.meanings),
            [*sections, findings_section(self.frame("findings"))],
            report.method(whole, self.rules),
        )

    # Cases

    @property
    def cases(self) -> pl.DataFrame:
        """A row for each thing to look at, the worst first, with its `image_id` and `label`."""
        raise NotImplementedError

    def describe(self, case: Row) -> list[str]:
        """A title for one of `cases`, then a few short lines."""
        raise NotImplementedError

    def draw(self, cases: pl.DataFrame, *, whole: bool = False, href: str | None = None) -> list[Card]:
        """A tile for each case, or its `whole` image. One that has only an `image_id` is all of that image.

        The picture is embedded, unless `href` gives the address that serves it.
        """
        raise NotImplementedError

    def counted_once(self, cases: pl.DataFrame, annotation_ids: pl.Series | None = None) -> pl.DataFrame:
        """Where two cases are one confusion, only one keeps its `truth` and `predicted`.

        Neither does if the confused object is not among `annotation_ids`.
        """
        return cases

    def charts(self, cases: pl.DataFrame) -> list[Chart]:
        """Charts that count some of the cases."""
        return []

    def reviews(self) -> dict[str, CaseList]:
        """Lists of what may be wrong with the run's data, by the name that an address gives them."""
        return {}

    def found(self) -> tuple[pl.DataFrame, list[str]]:
        """A case for each true thing, with whether it was `found`; and the columns that identify it.

        Without such things, it has how much is `wrong` in each image and class. Columns that serve only to
        identify it start with `_`.
        """
        raise NotImplementedError

    @property
    def overlap_name(self) -> str | None:
        """What an overlap is called, if the run can be matched at another threshold."""
        return None

    def best_cut_off(self) -> float | None:
        """That with the best F1."""
        return None

    def image(self, image_id: Any) -> Row:
        """The row of `images`, or as much as is known of an image that it lacks."""
        images = self.frame("images")
        place = images["image_id"].index_of(image_id)
        return {"image_id": image_id} if place is None else images.row(place, named=True)

    def image_names(self, cases: pl.DataFrame) -> pl.Series:
        names = [None if key is None else image_name(self.image(key)) for key in cases["image_id"]]
        return pl.Series("image", names, pl.String)

    def picture_name(self, image: Row) -> str:
        """The name that finds an image's photograph."""
        return image_name(image)

    def cards(
        self, cases: pl.DataFrame, describe: Describe, *, whole: bool = False, href: str | None = None
    ) -> list[Card]:
        """The cases, drawn and described."""
        cards, drawn = [], self.draw(cases, whole=whole, href=href)
        for case, card, name in zip(cases.to_dicts(), drawn, self.image_names(cases), strict=True):
            title, *lines = describe(case)
            cards.append(replace(card, title=title, lines=[*lines, shown(name or "")]))
        return cards

    def caption(self, image_id: Any) -> str:
        """What to say under one whole image."""
        return self.setting

    def whole_image(self, image: Any) -> Card:
        """The image that has this id, or else this file name."""
        images = self.frame("images")
        for column in images.select(pl.col("^(image_id|file_name)$")).columns:
            if (rows := images.filter(pl.col(column).cast(pl.String) == str(image))).height:
                break
        else:
            examples = ", ".join(map(repr, images["image_id"].head(3)))
            raise InputError(f"no image has the id or file name {image!r}", f"the ids are such as {examples}")
        [card] = self.draw(rows.head(1).select("image_id"), whole=True)
        if card.problem:
            raise InputError(f"image {image!r} can't be drawn: {card.problem}")
        lines = [self.caption(rows["image_id"][0]), *filter(None, [card.drawings[0].problem])]
        return replace(card, title=shown(self.image_names(rows)[0]), lines=lines)


def view_of(run: Run, image_dir: str | os.PathLike[str] | None = None) -> View:
    """The view of the run's task, which draws on the pictures in `image_dir`."""
    view: View = resolve_name(run.task.view)(run, None if image_dir is None else Pictures(image_dir))
    return view
