"""Options that several commands share. Their help is the library's own."""

from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast, get_args

import click

from polars_deteval.analysis.question import Cluster, Question
from polars_deteval.cli.words import help_in_flags
from polars_deteval.errors import InputError
from polars_deteval.formats import ReadOptions
from polars_deteval.formats.reading import BOX_FORMATS
from polars_deteval.formats.registry import DETECTION_FORMATS, TRUTH_FORMATS
from polars_deteval.geometry import GEOMETRIES, SIMILARITIES
from polars_deteval.protocols import PROTOCOLS, Average, Protocol, ProtocolOptions, resolve
from polars_deteval.support.options import declared

F = TypeVar("F", bound=Callable[..., Any])

_DECLARED = declared(ReadOptions) | declared(ProtocolOptions) | declared(Question)


def together(*options: Callable[[Any], Any]) -> Callable[[F], F]:
    """One decorator that adds the options in the order given."""

    def decorate(function: F) -> F:
        for option in reversed(options):
            function = option(function)
        return function

    return decorate


def flag(name: str, spelled: str | None = None, **parsing: Any) -> Callable[[F], F]:
    """The flag for one of the library's options."""
    text = help_in_flags(_DECLARED[name][1].help) + (" Repeatable." if parsing.get("multiple") else "")
    return click.option(spelled or f"--{name.replace('_', '-')}", name, help=text, **parsing)


def _take(flags: dict[str, Any], options: type) -> dict[str, Any]:
    """Remove these options from `flags`, and give those that were set. The rest keep their defaults."""
    own = {name: flags.pop(name) for name in declared(options) if name in flags}
    return {
        name: value for name, value in own.items() if not (value is None or value is False or value == ())
    }


def _level(context: click.Context, option: click.Parameter, text: str) -> float | None:
    return None if text.lower() == "none" else click.FLOAT(text, option, context)


def _numbers(context: click.Context, option: click.Parameter, text: str | None) -> list[float] | None:
    if text is None:
        return None
    return [click.FLOAT(part, option, context) for part in text.strip("[]() ").replace(",", " ").split()]


def cluster_column(context: click.Context, option: click.Parameter, text: str | None) -> Cluster:
    return False if text is not None and text.lower() == "none" else text


def image_dir_option(text: str) -> Callable[[F], F]:
    return click.option(
        "--image-dir", type=click.Path(exists=True, file_okay=False), metavar="DIR", help=text
    )


json_option = click.option("--json", "as_json", is_flag=True, help="Print one JSON object instead of tables.")
markdown_option = click.option("--markdown", is_flag=True, help="Print a short summary for a pull request.")
memory_option = click.option(
    "--memory-limit", metavar="SIZE", help="Such as 4GB. Detections that need more are taken in shards."
)

geometry_option = flag(
    "geometry", type=click.Choice([name for name, one in GEOMETRIES.items() if one.columns])
)
sigmas_option = flag("sigmas", metavar="S,S,...", callback=_numbers)
_INTERPOLATIONS = dict.fromkeys(name for rules in PROTOCOLS.values() for name in rules.interpolations)
_SIMILARITIES = dict.fromkeys(name for geometry, name in SIMILARITIES if GEOMETRIES[geometry].columns)
similarity_option = flag("similarity", type=click.Choice(_SIMILARITIES))

protocol_options = together(
    click.option(
        "--protocol", type=click.Choice(PROTOCOLS), help="[default: that of the truth's benchmark; else coco]"
    ),
    geometry_option,
    similarity_option,
    sigmas_option,
    flag("detection_area", type=click.Choice(["box", "mask"])),
    flag("iou_thresholds", "--iou", type=float, multiple=True, metavar="T"),
    flag("max_detections", metavar="N|none"),
    flag("interpolation", type=click.Choice(_INTERPOLATIONS)),
    flag("average", type=click.Choice(get_args(Average))),
    flag("class_agnostic", is_flag=True),
    flag("ignore_labels", "--ignore-label", multiple=True, metavar="NAME"),
    flag("count_ignored", is_flag=True),
)

truth_options = together(
    flag("columns", "--column", multiple=True, metavar="YOURS=OURS"),
    flag("truth_box_format", type=click.Choice(BOX_FORMATS)),
    flag("truth_format", type=click.Choice(TRUTH_FORMATS)),
    flag("label_map", metavar="FILE"),
    flag("split", metavar="NAME"),
)

read_options = together(
    flag("images", metavar="FILE"),
    flag("metadata", metavar="FILE"),
    truth_options,
    flag("box_format", type=click.Choice(BOX_FORMATS)),
    flag("detections_format", type=click.Choice(DETECTION_FORMATS)),
    flag("label_offset", type=int, metavar="N"),
    flag("excluded_findings", metavar="FILE"),
    flag("image_labels", metavar="FILE"),
    flag("hierarchy", metavar="FILE"),
)

check_options = together(
    click.option(
        "--allow",
        multiple=True,
        metavar="RULE",
        help="Make a critical rule a warning, and leave out the rows that can't be scored. Repeatable.",
    ),
    click.option(
        "--suite",
        "suites",
        multiple=True,
        type=click.Path(exists=True, dir_okay=False, path_type=Path),
        metavar="FILE",
        help="A Great Expectations suite of your own, with its table named in its meta. Repeatable.",
    ),
)

slice_options = together(
    click.option(
        "--by",
        multiple=True,
        metavar="COL[,COL]",
        help="Add a table of slices; commas cross columns. Bin with COL:q5 or COL:0.3:0.6. Repeatable.",
    ),
    flag("common_classes", is_flag=True),
    flag("min_images", type=int, metavar="N"),
)
default_ci_option = flag("ci", default="0.95", show_default=True, callback=_level, metavar="LEVEL|none")
resampling_options = together(
    flag("cluster", metavar="COL|none", callback=cluster_column),
    flag("resamples", type=int, metavar="N"),
    flag("seed", type=int, default=0, show_default=True, metavar="N"),
)


def take_protocol(flags: dict[str, Any]) -> Protocol:
    """Remove the flags of `protocol_options` from `flags`, and give their protocol."""
    options = _take(flags, ProtocolOptions)
    if (cap := options.get("max_detections")) is not None:
        options["max_detections"] = None if cap.lower() == "none" else int(cap) if cap.isdecimal() else cap
    return resolve(flags.pop("protocol"), **options)


def take_read_options(flags: dict[str, Any]) -> ReadOptions:
    """Remove the flags of `read_options` from `flags`, and give those that were set."""
    options = _take(flags, ReadOptions)
    if "columns" in options:
        pairs = [text.rpartition("=") for text in options["columns"]]
        for yours, equals, ours in pairs:
            if not (yours and ours):
                raise click.UsageError(f"--column {yours + equals + ours!r} is not of the form YOURS=OURS.")
        options["columns"] = {yours: ours for yours, _, ours in pairs}
    return cast(ReadOptions, options)


def take_question(flags: dict[str, Any]) -> Question:
    """Remove a question's flags from `flags`."""
    return cast(Question, {name: flags.pop(name) for name in declared(Question) if name in flags})


def require_one_format(as_json: bool, markdown: bool) -> None:
    if as_json and markdown:
        raise InputError("--json and --markdown both print to stdout", "give one of them")
