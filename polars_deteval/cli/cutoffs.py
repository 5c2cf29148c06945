"""The flags that find, save and apply confidence cut-offs."""

import json
from pathlib import Path

import click
import polars as pl

from polars_deteval.cli.options import together
from polars_deteval.cli.targets import OutputPath
from polars_deteval.columns import simplify
from polars_deteval.columns.cells import as_number
from polars_deteval.formats.parsing.tabular import DELIMITED, PARQUET, read_document, read_table
from polars_deteval.formats.reading import Reading
from polars_deteval.messages import some
from polars_deteval.support.cutoffs import MinScore, described
from polars_deteval.support.files.outputs import atomic_write
from polars_deteval.support.files.targets import Kind

_TARGETS = ("max_fp_per_image", "min_precision", "min_recall")


def _as_json(cutoffs: dict[str, float | None]) -> bytes:
    return f"{json.dumps(cutoffs, indent=2, ensure_ascii=False)}\n".encode()


def _is_saved_cutoffs(path: Path) -> bool:
    """The file has no mark of ours, so it must be laid out to the byte as we write it."""
    content = path.read_bytes()
    cutoffs = json.loads(content)
    if not isinstance(cutoffs, dict) or not all(isinstance(one, float | None) for one in cutoffs.values()):
        return False
    return content == _as_json(cutoffs)


CUTOFFS = Kind("a file of cut-offs", "cutoffs.json", _is_saved_cutoffs, suffixes=(".json",))


def _read(path: Path) -> MinScore:
    """What `--save-cutoffs` wrote, or a table with `label` and `min_score`."""
    reading = Reading.of("min_score", path, renames={"min_score": "score"})  # so that it is read as numbers
    if path.suffix.lower() not in (*DELIMITED, *PARQUET):
        cutoffs: MinScore = read_document(path, reading)
        return cutoffs
    table = read_table(path, reading)
    ours = {"label": "label", "minscore": "min_score"}
    table = pl.DataFrame({ours.get(simplify(column.name), column.name): column for column in table})
    if (texts := table.get_column("min_score", default=pl.Series())).dtype == pl.String:
        wrong = texts.filter(as_number(texts).is_null()).drop_nulls()
        raise reading.error(
            f"its min_score has {some(map(repr, wrong), 1) or 'text'}", "give numbers, such as 0.4"
        )
    return table


def _min_score(context: click.Context, option: click.Parameter, texts: tuple[str, ...]) -> MinScore | None:
    by_label: dict[str, float] = {}
    whole: list[MinScore] = []
    for text in texts:
        label, equals, number = text.rpartition("=")
        try:
            score = float(number)
        except ValueError:
            if not Path(text).is_file():
                raise click.BadParameter(f"{text!r} is not a number, LABEL=NUMBER or a file.") from None
            whole.append(_read(Path(text)))
            continue
        if not equals:
            whole.append(score)
        elif by_label.setdefault(label, score) != score:
            raise click.BadParameter(f"{label!r} has two cut-offs.")
    if whole and by_label:
        raise click.BadParameter("give one number or file for all classes, or LABEL=NUMBER for each.")
    if not texts:
        return None
    min_score = whole[-1] if whole else by_label
    described(min_score)  # refuses a bad one before any run is read
    return min_score


def _target(context: click.Context, option: click.Parameter, text: str | None) -> dict[str, float] | None:
    """The arguments of `operating_point`."""
    if text is None:
        return None
    if text.upper() == "F1":
        return {}
    name, _, number = text.replace("-", "_", text.partition("=")[0].count("-")).partition("=")
    if name not in _TARGETS:
        raise click.BadParameter(f"{text!r} is not F1, {'=X, '.join(_TARGETS)}=X.")
    return {name: click.FLOAT(number, option, context)}


min_score_option = click.option(
    "--min-score",
    multiple=True,
    callback=_min_score,
    metavar="S|LABEL=S|FILE",
    help="Add precision, recall, F1 and fp_per_image at a confidence cut-off: one for all classes, one for a "
    "class (repeatable), or a file of them.",
)

cutoff_options = together(
    min_score_option,
    click.option(
        "--operating-point",
        callback=_target,
        metavar="TARGET",
        help="Find each class's cut-off for F1, min_precision=X, min_recall=X or max_fp_per_image=X.",
    ),
    click.option(
        "--save-cutoffs",
        type=OutputPath(CUTOFFS),
        metavar="FILE.json",
        help="Write --operating-point's cut-offs, or the best F1's, for --min-score.",
    ),
)


def write_cutoffs(points: pl.DataFrame, path: str) -> None:
    """A JSON object from label to cut-off, with null where the target was not reached."""
    with atomic_write(path) as file:
        file.write(_as_json(dict(points.select("label", "min_score").iter_rows())))
