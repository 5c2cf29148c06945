"""How an audit is shown: its findings, the pictures behind them, and the profile of its splits."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import cast

import polars as pl

from polars_deteval.analysis.question import By, Question
from polars_deteval.tasks.audit.result import Audit
from polars_deteval.tasks.audit.view.cases import AuditCases
from polars_deteval.tasks.audit.view.profile import differences_section, profile_section
from polars_deteval.views.blocks import Block, Fact, Gallery, Page, Section, Table
from polars_deteval.views.pictures.shapes import is_drawn
from polars_deteval.views.report import findings_section
from polars_deteval.views.text import counted, shown

_PAIRS, _OBJECTS_OF_A_RULE = 24, 12


class AuditView(AuditCases):
    @property
    def setting(self) -> str:
        return f"audit, {self.scope}"

    @property
    def headings(self) -> dict[str, str]:
        images = {"file_name": "image", "other_file_name": "other image"}
        return {**images, "label": "class", "annotations": "objects", "detail": "issue"}

    def files_read(self) -> Iterator[Path]:
        yield from super().files_read()
        for split in cast(Audit, self.run.task).pictures:
            yield from split.values()

    def _side_by_side(self, table: str) -> list[Block]:
        """The first rows of `copies` or `leakage` as pairs of pictures, then all of them as a table."""
        rows = self.twins(table)
        listed = Table(rows.select("file_name", "other_file_name", "reason"))
        if self.pictures is None or not is_drawn(self.geometry):
            return [listed]
        # Each reason gets its turn, so that a rare one is seen too.
        turn = pl.int_range(pl.len()).over(pl.col("reason").str.split(":").list.first())
        chosen = rows.sort(turn, maintain_order=True).head(_PAIRS)
        cards = [
            replace(
                card,
                title=shown(row["reason"]),
                lines=[shown(row["file_name"]), shown(row["other_file_name"])],
            )
            for card, row in zip(self.draw(chosen), chosen.to_dicts(), strict=True)
        ]
        cut = [f"{len(cards)} of the {rows.height:,} pairs are shown."] if rows.height > len(cards) else []
        return [Gallery(cards), *cut, listed]

    def _leakage(self) -> Section:
        splits, rows = self.frame("splits"), self.frame("leakage")
        own, other = splits["split"]
        is_partial = "unchecked_leakage" in self.frame("findings")["rule"]
        if rows.height:
            images, verb = counted(splits["images"][0], "image"), "is" if rows.height == 1 else "are"
            news = f"At least {rows.height:,} of the {images} of {own} {verb} given away by {other}."
            lead = f"{news} A model that has seen one of a pair scores too well on the other."
            blocks = self._side_by_side("leakage")
            if is_partial:
                blocks.append("Not all images could be compared, so there may be more. The findings say why.")
            return Section("Leakage", lead, blocks, [("Leakage", news)], warns=True)
        if is_partial:
            news = f"Whether {other} gives away images of {own} is unknown: not all could be compared."
            return Section("Leakage", f"{news} The findings say why.", [], [("Leakage", news)], warns=True)
        lead = f"No image of {own} was found in {other}. A rotated or heavily cropped copy would be missed."
        return Section("Leakage", lead)

    def _pictures(self) -> Section:
        pictures, copies = self.frame("pictures"), self.frame("copies")
        if pictures.is_empty():
            return Section("Pictures", "None were found beside the labels, so none were checked.")
        faulty = pictures.drop_nulls("fault").select("file_name", "problem")
        found = f"{faulty.height:,} with a fault, and {copies.height:,} copied"
        section = Section("Pictures", f"Of {counted(pictures.height, 'picture')}: {found}.")
        if faulty.height:
            section.blocks.append(Table(faulty))
        if copies.height:
            section.blocks += self._side_by_side("copies")
        return section

    def _labels(self) -> Section:
        issues = self.frame("label_issues").with_columns(pl.col("rule").str.replace_all("_", " "))
        copies = self.frame("findings").filter(rule="duplicate_box", table_name="annotations")["count"].max()
        exact = (
            f" The findings list {counted(cast(int, copies), 'object')} with an exact copy." if copies else ""
        )
        if issues.is_empty():
            words = "other object" if copies else "object"
            lead = f"{exact} No {words} is labelled twice, or far unlike the rest of its class."
            return Section("Labels", lead.strip())
        section = Section(
            "Labels", f"{counted(issues['annotation_id'].n_unique(), 'object')} to look at again.{exact}"
        )
        if is_drawn(self.geometry):
            # A conflict has a row for each of its two objects, and one picture shows both.
            pair = pl.concat_list("annotation_id", "other_annotation_id").list.sort()
            once = issues.filter(pair.is_first_distinct())
            chosen = once.filter(pl.int_range(pl.len()).over("rule") < _OBJECTS_OF_A_RULE)
            cards = self.cards(chosen, lambda issue: [issue["rule"], shown(issue["detail"])])
            totals = once.group_by("rule", maintain_order=True).len("count")
            section.blocks.append(Gallery([replace(one, tags={"rule": one.title}) for one in cards], totals))
        section.blocks.append(Table(issues.select("rule", self.image_names(issues), "detail")))
        return section

    def page(self, question: Question, by: Sequence[By]) -> Page:
        splits, findings = self.frame("splits"), self.frame("findings")
        sections = [self._labels(), self._pictures(), profile_section(self.run)]
        if splits.height > 1:
            sections = [self._leakage(), *sections, differences_section(self.run)]
        own = splits.row(0, named=True)
        facts = [
            Fact("Images", own["images"]),
            Fact("Objects", own["annotations"]),
            Fact("Classes", own["classes"], "with objects"),
            Fact("Critical", findings.filter(severity="critical").height, "findings"),
            Fact("Warnings", findings.filter(severity="warning").height),
        ]
        # A critical finding bears on all the rest. The others repeat the sections, so they come last.
        sections.insert(
            0 if "critical" in findings["severity"] else len(sections), findings_section(findings)
        )
        return Page(
            "Data set audit", " against ".join(splits["split"]), self.geometry.plural, facts, sections
        )
