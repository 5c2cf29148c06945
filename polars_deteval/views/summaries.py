"""A run's summaries, and the gates on them, as blocks for a terminal or for Markdown."""

from collections.abc import Iterator, Mapping
from typing import Any

import polars as pl

from polars_deteval.analysis.question import Question, asked
from polars_deteval.analysis.summary import Summary, count_names, key_names
from polars_deteval.analysis.uncertainty.clusters import clusters_of
from polars_deteval.messages import some
from polars_deteval.metrics.counts import RATES
from polars_deteval.support.cutoffs import described
from polars_deteval.views.blocks import Block, Row, Section, Table
from polars_deteval.views.report import worst_slices
from polars_deteval.views.text import cell, counted, interval
from polars_deteval.views.view import View

_NAMED_CLASSES = 10


def caption(question: Question, cluster: str | None) -> str:
    """What a title must add to the protocol. `cluster` is the column that was resampled."""
    text, min_images, min_score, ci = "", question["min_images"], question["min_score"], question["ci"]
    if min_images is not None:
        text += f"; classes in {counted(min_images, 'image')} or more"
    if min_score is not None:
        text += f"; scores from {described(min_score)}"
    if ci is not None:
        text += f"; {100 * ci:g} % intervals" + ("" if cluster is None else f", clustered by {cluster}")
    return text


def scope_with_counts(view: View, whole: pl.DataFrame) -> str:
    """The title of a summary of the whole run."""
    names = count_names(whole)
    nouns = names[0].removesuffix("s"), view.annotation_noun, "class"
    return f"{view.scope}: {', '.join(map(counted, whole.select(names).row(0), nouns))}"


def _parts(table: pl.DataFrame) -> tuple[list[str], list[str]]:
    """A summary's keys and counts, and its metrics."""
    leading = [*key_names(table), *count_names(table)]
    rest = table.columns[len(leading) :]
    return leading, rest[:-1:3] if rest[-1:] == ["thin"] else rest


def _with_frequent(summary: Summary) -> Iterator[tuple[Row, Row | None]]:
    """Each row, with that of its frequent classes if it has one."""
    keys = key_names(summary.table)
    others = [] if summary.frequent is None else summary.frequent.to_dicts()
    frequent = {tuple(repr(row[key]) for key in keys): row for row in others}
    for row in summary.table.iter_rows(named=True):
        yield row, frequent.get(tuple(repr(row[key]) for key in keys))


def _covers(frequent: Row) -> str:
    return f"{counted(frequent['classes'], 'class')} in {frequent['min_images']}+ images"


def _full(summary: Summary) -> pl.DataFrame:
    """For a terminal. Bounds go on two lines under their row, which keeps the table narrow."""
    table = summary.table
    if table.columns[-1] != "thin":
        return table
    leading, metrics = _parts(table)
    widths = {name: len(name) if table[name].dtype.is_integer() else 0 for name in leading}
    lines, blanks = [], [""] * len(leading)
    for row, frequent in _with_frequent(summary):
        texts = [cell(row[name], verbatim=True).rjust(width) for name, width in widths.items()]
        lines.append([*texts, "thin" if row["thin"] else "", *(row[name] for name in metrics)])
        if frequent is not None:
            lines.append([*blanks, _covers(frequent), *(frequent[name] for name in metrics)])
        if not (bounded := frequent or row)["thin"]:
            for end in ("low", "high"):
                lines.append([*blanks, end, *(bounded[f"{name}_{end}"] for name in metrics)])
    blank = " " * (1 + max(map(len, (name for name in leading if name.isspace())), default=0))
    schema = dict.fromkeys([*leading, blank], pl.String) | {name: table[name].dtype for name in metrics}
    return pl.DataFrame(lines, schema, orient="row")


def _brief(summary: Summary) -> pl.DataFrame:
    """For Markdown: bounds are in their metric's cell, and the lowest first metric comes first.

    Slices keep only that metric, and those of a cut-off.
    """
    leading, metrics = _parts(summary.table)
    if key_names(summary.table):
        metrics = [name for name in metrics if name == metrics[0] or name in RATES]

    def bounded(row: Row, name: str) -> str:
        return f"{cell(row[name])} ({ends})" if (ends := interval(row, name)) else cell(row[name])

    def text(row: Row, frequent: Row | None, name: str) -> str:
        if frequent is None or name != metrics[0]:
            return bounded(row, name)
        return f"{cell(row[name])}; {bounded(frequent, name)} for the {_covers(frequent)}"

    rows = list(_with_frequent(summary))
    texts = [pl.Series(name, [text(*both, name) for both in rows], pl.String) for name in metrics]
    table = pl.DataFrame([*summary.table[:, : len(leading)], *texts])
    return table[summary.table[metrics[0]].arg_sort(nulls_last=True)]


def _on_classes(view: View) -> Iterator[str]:
    if weakest := view.weakest():
        names = ", ".join(f"{label} {cell(value)}" for label, value in weakest)
        yield f"Weakest by {next(iter(view.run.metrics))}: {names}"
    if absent := view.run.summary("label").table.filter(annotations=0)["label"].to_list():
        yield f"No truth: {some(absent, _NAMED_CLASSES)}"


def summary_blocks(
    view: View, question: Question, summaries: Mapping[str | None, Summary], *, brief: bool = False
) -> list[Block]:
    """The summary of the whole (None), a few lines on the classes, and each table of slices."""
    whole, laid_out = summaries[None], _brief if brief else _full
    named, options = "" if view.run.name is None else f"{view.run.name}, ", caption(question, whole.cluster)
    title = f"{named}{scope_with_counts(view, whole.table)}{options}"
    blocks: list[Block] = [Table(laid_out(whole).drop(count_names(whole.table)), title)]
    blocks += [*view.remarks(), *_on_classes(view)]
    slices = {by: own for by, own in summaries.items() if by is not None}
    return blocks + slice_blocks(view, question, slices, brief=brief)


def slice_blocks(
    view: View, question: Question, slices: Mapping[str, Summary], *, brief: bool
) -> list[Block]:
    blocks: list[Block] = []
    for by, own in slices.items():
        title = f"By {by}, {view.scope}{caption(question, own.cluster)}"
        title += "; common classes" if question["common_classes"] else ""
        title += "; lowest first" if brief else ""
        blocks.append(Table(_brief(own) if brief else _full(own), title, verbatim=key_names(own.table)))
    return blocks


def worst_slices_section(view: View, question: Question) -> Section:
    metric, rows = view.run.metric, worst_slices(view.run, question)
    cluster = clusters_of(metric.units, metric.unit, question["cluster"]).column
    setting = f"{view.scope}{caption(asked({'ci': question['ci']}), cluster)}"
    block: Block = Table(rows, f"Worst slices, against the rest within classes, {setting}")
    if rows.is_empty():
        block = f"No slice is clearly worse than the rest, of those large enough to judge ({setting})"
    return Section("worst_slices", blocks=[block], data=rows)


def failed_rows(gate: Row, digits: int | None = None) -> list[tuple[str, str]]:
    """Where a gate failed, and the values there. By default in full, since 0.5996 fails a test for 0.6."""

    def spelled(value: Any, digits: int | None) -> str:
        if digits and isinstance(value, float):
            return f"{value:.{digits}g}"
        return "null" if value is None else cell(value, verbatim=True)

    def listed(values: Row, digits: int | None) -> str:
        return ", ".join(f"{name}={spelled(value, digits)}" for name, value in values.items())

    return [
        (listed(row["slice"], None) or "overall", listed(row["values"], digits)) for row in gate["failures"]
    ]


def gate_block(gate: Row) -> Block:
    """A gate has a `condition`, whether it `passed`, and `failures`, each with its `slice` and `values`."""
    if gate["passed"]:
        return f"Passed: {gate['condition']}"
    rows = pl.DataFrame(failed_rows(gate, 5), ["where", "values"], orient="row")
    return Table(rows, f"Failed: {gate['condition']}")
