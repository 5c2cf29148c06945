"""What the commands that score do with a run: slice it, print it, judge it and save it."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from typing import TYPE_CHECKING, Any, NamedTuple

import click
import polars as pl

from polars_deteval import store
from polars_deteval.analysis.question import USUAL_CI, Question, asked, without_intervals
from polars_deteval.analysis.summary import Summary, count_names
from polars_deteval.cli import gates, options
from polars_deteval.cli.output import print_json, print_notes, show
from polars_deteval.cli.targets import OutputPath, check_outputs, force_option
from polars_deteval.cli.words import in_flags
from polars_deteval.errors import InputError, ValidationError
from polars_deteval.messages import Message
from polars_deteval.run import Run
from polars_deteval.support.files.targets import Target
from polars_deteval.support.slice_names import will_slice_by
from polars_deteval.tasks.result import Result, notes_about
from polars_deteval.views import View, html, view_of
from polars_deteval.views.blocks import Block, Findings, Section, Table
from polars_deteval.views.summaries import gate_block, slice_blocks, summary_blocks, worst_slices_section

if TYPE_CHECKING:
    from polars_deteval.tasks.many.runs import Runs


class _RunPath(OutputPath):
    """The file of `--out`, which `--append` adds to."""

    def __init__(self) -> None:
        super().__init__(store.RUN)

    def target(self, path: str, parameters: Mapping[str, Any]) -> Target:
        return Target(path, store.HISTORY if parameters["append"] else store.RUN)


def _tags(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> dict[str, str]:
    tags: dict[str, str] = {}
    for text in texts:
        key, equals, value = text.partition("=")
        if not (key.strip() and equals):
            raise click.BadParameter(f"{text!r} is not of the form KEY=VALUE.")
        if tags.setdefault(key, value) != value:
            raise click.BadParameter(f"{key!r} has two values.")
    return tags


result_options = options.together(
    options.slice_options,
    options.flag("ci", type=float, metavar="LEVEL"),
    options.resampling_options,
    click.option(
        "--worst-slices", is_flag=True, help="Scan the metadata for slices where the model is worse."
    ),
    gates.require_option("AP50 >= 0.6"),
    click.option("--name", metavar="TEXT", help="What to call the run; compare shows it."),
    click.option("--out", type=_RunPath(), metavar="FILE", help="Save the run as a DuckDB file."),
    click.option("--append", is_flag=True, help="Add the run to those in --out, which share its truth."),
    click.option(
        "--tag",
        "tags",
        multiple=True,
        callback=_tags,
        metavar="KEY=VALUE",
        help="Save this with the run, as in epoch=12. Repeatable.",
    ),
    force_option,
    click.option("--report", type=OutputPath(html.REPORT), metavar="FILE", help="Write an HTML report."),
    options.image_dir_option("The pictures, to draw the report's worst errors on."),
    options.json_option,
    options.markdown_option,
)

run_by_option = click.option(
    "--run-by", metavar="COL[,COL]", help="The column that names each row's run, in a table of many runs."
)


def asks_for_many(paths: Sequence[str], run_by: str | None, single: Mapping[str, object]) -> bool:
    """Whether a command has many runs to score. The flags in `single` are then refused."""
    if run_by is None and len(paths) == 1:
        return False
    if given := [flag for flag, value in single.items() if value is not None]:
        raise InputError(f"{given[0]} is for a single run", "leave it out, or evaluate that run alone")
    return True


def one_or_many(
    evaluate: Callable[..., Result[Any]], truth: str, paths: Sequence[str], run_by: str | None, **flags: Any
) -> "Result[Any] | Runs":
    """Gives many runs to the command of any task that reads its sources with `formats`."""
    if not asks_for_many(paths, run_by, {"--name": flags.get("name")}):
        return evaluate(truth, paths[0], **flags)
    from polars_deteval.tasks.many.evaluating import columns_of, each_run, named_sources
    from polars_deteval.tasks.many.runs import Runs

    columns = columns_of(run_by)
    sources = named_sources(paths, columns)
    return Runs(each_run(lambda *sides: evaluate(*sides, **flags)._run, truth, sources, columns))


@dataclass(frozen=True)
class Request:
    """The flags of `result_options`."""

    by: tuple[str, ...]
    question: Question
    """That of the tables."""
    with_intervals: Question
    """That of the report and the worst slices, which always have intervals."""
    worst_slices: bool
    require: tuple[str, ...]
    out: str | None
    append: bool
    tags: dict[str, str]
    force: bool
    report: str | None
    image_dir: str | None
    as_json: bool
    markdown: bool


def take_request(flags: dict[str, Any]) -> Request:
    """Remove the flags of a `Request` from `flags`. Refuse what can be refused before any file is read."""
    if flags["image_dir"] and not flags["report"]:
        raise InputError("--image-dir is for the report's pictures", "give --report FILE as well")
    if (flags["append"] or flags["tags"]) and not flags["out"]:
        raise InputError("--append and --tag are for a saved run", "give --out FILE as well")
    options.require_one_format(flags["as_json"], flags["markdown"])
    question = options.take_question(flags)
    with_intervals = asked(question | {"ci": USUAL_CI if question["ci"] is None else question["ci"]})
    if question["ci"] is None and (flags["report"] or flags["worst_slices"]):
        question = without_intervals(question)
    own = {field.name: flags.pop(field.name) for field in fields(Request) if field.name in flags}
    return Request(question=asked(question), with_intervals=with_intervals, **own)


class _Answer(NamedTuple):
    """What the flags ask about one run."""

    view: View
    summaries: dict[str | None, Summary]
    sections: list[Section]
    notes: list[Message]


def _answer(run: Run, request: Request, more_sections: Callable[[Any], list[Section]]) -> _Answer:
    view, question = view_of(run, request.image_dir), request.question
    summaries = {by: run.summary(by, question, frequent=True) for by in dict.fromkeys([*request.by, None])}
    sections = [*view.terminal_sections(question), *more_sections(view)]
    if request.worst_slices:
        sections.append(worst_slices_section(view, request.with_intervals))
    notes = [note for by, own in summaries.items() for note in notes_about(by, own.notes)]
    notes += run.notes(request.with_intervals if request.worst_slices else question)
    return _Answer(view, summaries, sections, notes)


def present(
    evaluate: Callable[[], "Result[Any] | Runs"],
    protocol: Any,
    request: Request,
    more_sections: Callable[[Any], list[Section]] = lambda view: [],
    write_more: Callable[[Any, list[Section]], None] = lambda view, sections: None,
) -> int:
    """Run an evaluation, or many, do what the flags ask, and give the exit status.

    The last two take a run's view, and serve the flags that only one command has.
    """
    logger = logging.getLogger("polars_deteval")
    logger.handlers = logger.handlers or [logging.NullHandler()]  # findings are printed below, in full
    try:
        with will_slice_by(request.by):
            result = evaluate()
    except ValidationError as error:
        from polars_deteval.views.leaderboard import findings_once

        show([findings := Findings(findings_once(error.findings))])
        if request.as_json:
            print_json({"protocol": asdict(error.protocol or protocol), "findings": error.findings})
        if request.markdown:
            show(["Not scored: the data failed validation.", findings], as_markdown=True)
        return 1
    if not isinstance(result, Result):
        return _present_many(result, request, more_sections)
    answer = _answer(result._run, request, more_sections)
    show([findings := Findings(result._run.frame("findings"))])
    notes, checked = print_notes(answer.notes), _checked(request, answer.summaries, {None: result._run})
    check_outputs(answer.view.files_read())
    write_more(answer.view, answer.sections)
    _write(result, answer.view, request)
    if request.as_json:
        print_json(_document(answer, checked, notes))
        return gates.exit_status(checked)
    blocks = summary_blocks(answer.view, request.question, answer.summaries, brief=request.markdown)
    blocks += [block for section in answer.sections for block in section.blocks]
    return _print(blocks, request, checked, findings, notes)


def _present_many(runs: "Runs", request: Request, more_sections: Callable[[Any], list[Section]]) -> int:
    """A leaderboard, and each table with the rows of all the runs."""
    from polars_deteval.views.leaderboard import Leaderboard, side_by_side

    board = Leaderboard.of(runs._runs)
    answers = {name: _answer(run, request, more_sections) for name, run in board.runs.items()}
    show([findings := Findings(board.findings)])
    # Verdicts take resampling, which a program gets only by asking for intervals.
    standings = board.standings(request.question if request.as_json else request.with_intervals)
    notes = print_notes([*(note for own in answers.values() for note in own.notes), *standings.notes])
    summaries = {
        by: side_by_side({name: own.summaries[by] for name, own in answers.items()})
        for by in (None, *request.by)
    }
    checked = _checked(request, summaries, board.runs)
    check_outputs(board.files_read())
    _write(runs, board, request)
    if request.as_json:
        documents = [
            _document(own, _of_run(checked, name), list(map(in_flags, own.notes)))
            for name, own in answers.items()
        ]
        whole = {"protocol": asdict(runs.protocol), "runs": documents, "leaderboard": standings.table}
        print_json({**whole, "requirements": checked, "notes": notes})
        return gates.exit_status(checked)
    slices = {by or "run": own for by, own in summaries.items() if by or request.question["ci"] is not None}
    blocks: list[Block] = [board.table(standings, request.with_intervals)]
    blocks += slice_blocks(board, request.question, slices, brief=request.markdown)
    for name, own in answers.items():
        for block in (block for section in own.sections for block in section.blocks):
            if isinstance(block, Table):
                blocks.append(replace(block, title=f"{name}: {block.title}"))
            elif isinstance(block, str):
                blocks.append(f"{name}: {block}")
    return _print(blocks, request, checked, findings, notes)


def _checked(
    request: Request, summaries: Mapping[str | None, Summary], runs: Mapping[Any, Run]
) -> list[gates.Gate]:
    """A class that is left out of the mean for want of a detection has a row of nulls, and so fails."""
    tables = {by: summaries[by].table for by in (None, *request.by)}
    if unscored := [(name, label) for name, run in runs.items() for label in run.metric.unscored_classes()]:
        keys = pl.DataFrame(unscored, ["run", "label"], orient="row").select(pl.exclude(pl.Null))
        tables["undetected class"] = pl.concat([keys, tables[None].clear()], how="diagonal_relaxed")
    return gates.required(request.require, tables)


def _of_run(checked: list[gates.Gate], name: str) -> list[gates.Gate]:
    return [
        gates.gate(own["condition"], [row for row in own["failures"] if row["slice"]["run"] == name])
        for own in checked
    ]


def _write(result: "Result[Any] | Runs", view: View, request: Request) -> None:
    if request.out:
        result.save(request.out, append=request.append, tags=request.tags, force=request.force)
    if request.report:
        html.write_report(view, request.report, request.with_intervals, request.by, force=request.force)


def _print(
    blocks: list[Block], request: Request, checked: list[gates.Gate], findings: Findings, notes: list[str]
) -> int:
    if request.markdown:
        blocks = [*map(gate_block, checked), *blocks, findings, *(f"Note: {note}" for note in notes)]
    show(blocks, as_markdown=request.markdown)
    return gates.exit_status(checked)


def _document(answer: _Answer, checked: list[gates.Gate], notes: list[str]) -> dict[str, Any]:
    view, summaries = answer.view, answer.summaries
    whole, slices = summaries[None], {by: own for by, own in summaries.items() if by is not None}
    metrics = whole.table.drop(count_names(whole.table)).row(0, named=True)
    optional = {
        "name": view.run.name,
        "cluster": whole.cluster,
        "thin": metrics.pop("thin", None),
        "frequent": whole.frequent,
        "frequent_by": {by: own.frequent for by, own in slices.items() if own.frequent is not None} or None,
        **{section.title: section.data for section in answer.sections},
        "requirements": checked or None,
        "notes": notes or None,
    }
    return {
        "protocol": asdict(view.run.protocol),
        "metrics": metrics,
        "by": {by: own.table for by, own in slices.items()},
        "findings": view.frame("findings"),
        **{key: value for key, value in optional.items() if value is not None},
    }
