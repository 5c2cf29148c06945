"""The lists of cases that the explorer offers, given one run or two."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial

import polars as pl

from polars_deteval.explorer.address import Setting
from polars_deteval.explorer.runs import Case, Picture, Run
from polars_deteval.report.text import counted, shown

_OF_SECOND = "_b"
"""Ends the name of a column of differences that is the second run's own."""


@dataclass(frozen=True)
class View:
    title: str
    runs: Sequence[Run]
    """The ids of the cases are those of the first."""
    cases: Callable[[Setting], pl.DataFrame]
    facets: Mapping[str, str]
    describe: Callable[[Case], list[str]]
    lead: str = ""
    is_scored: bool = True
    """Whether it has metrics, and its cases depend on the setting."""

    @property
    def run(self) -> Run:
        return self.runs[0]

    def draw(self, cases: pl.DataFrame, setting: Setting, href: str | None = None) -> list[Picture]:
        """Each case in each run, side by side."""
        if len(self.runs) == 1:
            return self.run.draw(cases, setting, href)
        own = {name.removesuffix(_OF_SECOND): name for name in cases.columns if name.endswith(_OF_SECOND)}
        sides = (
            self.run.draw(cases, setting, href),
            self.runs[1].draw(cases.with_columns(**own), setting, href),
        )
        return [self._together(pictures) for pictures in zip(*sides, strict=True)]

    def _together(self, pictures: Sequence[Picture]) -> Picture:
        drawings = [
            replace(drawing, caption=": ".join(filter(None, [run.name, drawing.caption])))
            for run, picture in zip(self.runs, pictures, strict=True)
            for drawing in picture.drawings
        ]
        legend = list(dict.fromkeys(entry for picture in pictures for entry in picture.legend))
        return Picture(drawings, legend, pictures[0].problem or pictures[1].problem)


def _differences(a: Run, b: Run, setting: Setting) -> pl.DataFrame:
    (first, keys), (second, _) = a.found(setting), b.found(setting)
    gain = pl.col(f"found{_OF_SECOND}") - pl.col("found")
    rows = first.join(second, on=keys, suffix=_OF_SECOND, nulls_equal=True, maintain_order="left").filter(
        gain != 0
    )
    order = pl.coalesce("score", f"score{_OF_SECOND}") if "score" in rows.columns else gain.abs()
    found_by = pl.when(gain > 0).then(pl.lit(b.name)).otherwise(pl.lit(a.name))
    rows = rows.sort(order, descending=True, maintain_order=True).drop("copy", strict=False)
    return rows.with_columns(found_by=found_by)


def _describe_difference(a: Run, b: Run, case: Case) -> list[str]:
    if "annotation_id" not in case:
        first, second = shown(case["found"]), shown(case[f"found{_OF_SECOND}"])
        counts = f"{first} right pixels in {a.name}, {second} in {b.name}"
        return [f"{shown(case['label'])}: better in {case['found_by']}", counts]
    scores = [case[name] for name in ("score", f"score{_OF_SECOND}") if case.get(name) is not None]
    return [
        f"{shown(case['label'])}: only {case['found_by']} found it",
        *(f"score {shown(s)}" for s in scores),
    ]


def _describe_failure(case: Case) -> list[str]:
    facts = [f"{name} {shown(case[name])}" for name in ("label", "detail") if case.get(name) is not None]
    return [case["rule"], f"in {case['table_name']}", *facts]


def _describe_suspect(case: Case) -> list[str]:
    lines = [f"suspicion {shown(case['suspicion'])}"]
    if case["suggested_label"] is not None:
        lines.append(f"the model says {shown(case['suggested_label'])}, score {shown(case['score'])}")
    return [f"{case['kind'].replace('_', ' ')}: {shown(case['label'])}", *lines]


def _reviews(run: Run) -> dict[str, View]:
    """The views of what may be wrong with a run's data."""
    views = {}
    if run.has_failures and (count := run.tables["findings"]().height):
        lead = (
            f"The rows behind {counted(count, 'finding')}, as far as the run still holds them. "
            "A class is shown by its objects."
        )
        facets = {"rule": "Rule", "table_name": "Table", "label": "Class"}
        views["findings"] = View(
            "Findings", [run], lambda _: run.failures, facets, _describe_failure, lead, False
        )
    if (suspects := run.suspects()) is not None:
        lead = "Labels that the model contradicts, the likeliest mistakes first."
        # A missing object has no label but the suggested one.
        label = pl.coalesce("label", "suggested_label")
        facets = {"kind": "Kind", "label": "Class"}
        views["suspects"] = View(
            "Suspect labels",
            [run],
            lambda _: suspects().with_columns(label),
            facets,
            _describe_suspect,
            lead,
            False,
        )
    return views


def views_of(runs: Sequence[Run]) -> dict[str, View]:
    """By the name that an address gives them. The first is the one that opens."""
    own = [View(run.name, [run], run.cases, run.facets, run.describe) for run in runs]
    if len(runs) == 1:
        return {"run": own[0], **_reviews(runs[0])}
    a, b = runs
    facets = {"label": "Class", "found_by": "Found by"}
    lead = f"What one run found and the other lost. {a.name} is drawn first, then {b.name}."
    differences = View(
        "Differences", runs, partial(_differences, a, b), facets, partial(_describe_difference, a, b), lead
    )
    return {"differences": differences, "run": own[0], "second": own[1], **_reviews(a)}
