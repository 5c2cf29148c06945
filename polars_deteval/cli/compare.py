"""`deteval compare`."""

from dataclasses import asdict
from typing import Any

import click
import polars as pl

from polars_deteval.analysis.comparison.pair import verdict
from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.analysis.uncertainty.resampling import Bootstrap
from polars_deteval.cli import slicing
from polars_deteval.cli.options import default_ci_option, json_option
from polars_deteval.cli.output import plain, print_json, print_table
from polars_deteval.geometry import geometry_of
from polars_deteval.protocols import Protocol, default_threshold
from polars_deteval.tasks.base import log_notes
from polars_deteval.tasks.compare import paired

_LISTED_OBJECTS = 5


@click.command("compare", short_help="Compare two saved runs.")
@click.argument("a")
@click.argument("b")
@slicing.slice_options
@default_ci_option
@slicing.resampling_options
@json_option
def command(a: str, b: str, by: tuple[str, ...], as_json: bool, **flags: Any) -> int:
    """Compare the saved runs A and B, which share their truth and protocol. A difference is B less A."""
    bootstrap = Bootstrap.asked(*(flags.pop(name) for name in ("ci", "cluster", "resamples", "seed")))
    protocol, pair = paired(a, b)
    tables = {}
    with slicing.shown_notes() as notes:
        for key in dict.fromkeys([*by, None, "label"]):
            asked = flags if key in by else flags | {"common_classes": False}
            tables[key], own = pair.metrics(key, bootstrap, headline=key is not None, **asked)
            log_notes(own, key)
    whole, thresholds, objects = (
        tables.pop(None),
        pair.thresholds(bootstrap),
        pair.objects(flags["min_score"]),
    )
    changes, sentence = (False, None) if thresholds is None else verdict(thresholds)
    if as_json:
        document = {"protocol": asdict(protocol), "a": a, "b": b, "metrics": whole, "by": tables}
        document |= {"thresholds": thresholds, "winner_changes": changes, "verdict": sentence}
        print_json(document | {"objects": objects, "notes": notes})
        return 0
    intervals = "" if bootstrap is None else f", with paired {slicing.level(bootstrap.ci, bootstrap.cluster)}"
    click.echo(plain(f"a is {a} and b is {b}. A difference is b less a{intervals}."))
    _print(whole.drop(COUNTS), f"{protocol}: {slicing.counts_of(whole, protocol)}")
    if thresholds is not None and sentence:
        _print(thresholds, f"AP by IoU threshold, {protocol}")
        click.echo(f"{sentence[0].upper() if changes else sentence[0]}{sentence[1:]}.")
    for key in dict.fromkeys(["label", *by]):
        _print(tables[key], f"By {key}, {protocol}")
    if objects is not None:
        _print_objects(objects, protocol, flags["min_score"])
    return 0


def _print(table: pl.DataFrame, title: str) -> None:
    if "thin" in table.columns:
        marked = table.with_columns(thin=pl.when("thin").then(pl.lit("thin")).otherwise(pl.lit("")))
        table = marked if table["thin"].any() else table.drop("thin")
    click.echo()
    print_table(slicing.exact_keys(table), title)


def _print_objects(objects: pl.DataFrame, protocol: Protocol, min_score: float | None) -> None:
    geometry, iou_threshold = geometry_of(protocol), default_threshold(protocol)
    rule = "at any score" if min_score is None else f"at scores from {min_score}"
    rule += "" if iou_threshold is None else f" and {geometry.measure} {iou_threshold}"
    only_a, only_b = ((objects["found_by"] == name).sum() for name in "ab")
    title = f"Objects {rule}: {only_a:,} found only by a, {only_b:,} only by b"
    shown = objects.filter(pl.int_range(pl.len()).over("found_by") < _LISTED_OBJECTS)
    place = [name for name, kind in geometry.columns.items() if kind.is_numeric()]
    click.echo()
    if shown.is_empty():
        click.echo(title)
        return
    print_table(shown.select("found_by", "image_id", "annotation_id", "label", *place), title)
    if shown.height < objects.height:
        click.echo(f"and {objects.height - shown.height:,} more; --json lists them all")
