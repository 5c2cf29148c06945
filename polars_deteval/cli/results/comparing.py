"""A comparison's tables, laid out for people and for `--require`."""

from typing import Any

import polars as pl

from polars_deteval.analysis.comparison.runs import Comparison
from polars_deteval.analysis.scoring.summary import COUNTS
from polars_deteval.cli.output import cell
from polars_deteval.cli.results.blocks import Block, Table, shortened
from polars_deteval.cli.results.slicing import exact_keys
from polars_deteval.geometry import geometry_of
from polars_deteval.protocols import Protocol, default_threshold
from polars_deteval.support.cutoffs import MinScore, described

_VALUES = ("a", "b", "difference", "difference_low", "difference_high", "verdict")
_LISTED_OBJECTS = 5


def _keys(table: pl.DataFrame) -> list[str]:
    return table.columns[: table.columns.index(COUNTS[0])]


def side_by_side(table: pl.DataFrame) -> pl.DataFrame:
    """A row per slice, with `AP_a`, `AP_difference` and so on for each metric."""
    values, metrics = (
        [name for name in _VALUES if name in table.columns],
        table["metric"].unique(maintain_order=True),
    )
    rows = table.filter(metric=metrics.first()).drop("metric", *values)
    return rows.with_columns(
        column.alias(f"{metric}_{column.name}")
        for metric in metrics
        for column in table.filter(metric=metric)[values]
    )


def sure_changes(comparison: Comparison, tables: dict[str, pl.DataFrame]) -> list[dict[str, Any]]:
    """The rows of these tables in which the first metric has a verdict, the largest difference first."""
    changes = []
    for by, table in tables.items():
        if "verdict" in table.columns:
            for name in comparison.names[1:]:
                rows = comparison.of_run(table, name).filter(metric=comparison.metric_names[0])
                for row in rows.drop_nulls("verdict").iter_rows(named=True):
                    values = {key: row[key] for key in ("images", "annotations", "metric", *_VALUES)}
                    changes.append(
                        {"run": name, "by": by, "slice": {k: row[k] for k in _keys(rows)}, **values}
                    )
    return sorted(changes, key=lambda change: -abs(change["difference"]))


def _signed(value: float) -> str:
    """With a further digit or two where three would show 0."""
    return f"{value:+.3f}" if value == 0 or abs(value) >= 0.0005 else f"{value:+.1g}"


def _conclusion(first: str, name: str, row: dict[str, Any], fallen: int) -> str:
    if row["difference"] is None:
        return f"{name} can't be compared with {first}: {row['metric']} is undefined."
    numbers = f"{row['metric']} {cell(row['b'])} against {cell(row['a'])}"
    numbers += f", a difference of {_signed(row['difference'])}"
    if row.get("difference_low") is None:
        return f"No verdict on {name} against {first}: {numbers}, which without an interval may be chance."
    numbers += f" ({_signed(row['difference_low'])} to {_signed(row['difference_high'])})"
    where = f"{fallen:,} classes or slices" if fallen > 1 else "one class or slice"
    if row["verdict"] is not None:
        but = f", but worse in {where}" if fallen and row["verdict"] == "better" else ""
        return f"{name} is {row['verdict']} than {first}{but}: {numbers}."
    if fallen:
        return f"{name} is worse than {first} in {where}, with no sure difference overall: {numbers}."
    return f"No sure difference between {name} and {first}: {numbers}."


def conclusions(comparison: Comparison, whole: pl.DataFrame, changes: list[dict[str, Any]]) -> list[str]:
    """A sentence on each run after the first."""
    first, *others = comparison.names
    headline = whole.filter(metric=comparison.metric_names[0]).iter_rows(named=True)
    fallen = [change["run"] for change in changes if change["verdict"] == "worse"]
    return [
        _conclusion(first, name, row, fallen.count(name)) for name, row in zip(others, headline, strict=True)
    ]


def change_blocks(comparison: Comparison, changes: list[dict[str, Any]]) -> list[Block]:
    """A table of what fell, and one of what rose."""
    blocks: list[Block] = []
    metric, (first, second, *_) = comparison.metric_names[0], comparison.names
    for verdict, verb in (("worse", "fell"), ("better", "rose")):
        rows = [
            {
                **({"run": change["run"]} if comparison.is_many else {}),
                "by": change["by"],
                "slice": ", ".join(
                    str(v) if isinstance(v, float) else cell(v) for v in change["slice"].values()
                ),
                **{key: change[key] for key in ("images", *_VALUES[:-1])},
            }
            for change in changes
            if change["verdict"] == verdict
        ]
        if rows:
            sides = f"from {first} (a) to {'each run' if comparison.is_many else second} (b)"
            blocks += shortened(f"Where {metric} surely {verb}, {sides}", pl.DataFrame(rows))
    return blocks


def readable(title: str, table: pl.DataFrame) -> Table:
    """With `thin` as a word, and only where some row is."""
    if "thin" in table.columns:
        marked = table.with_columns(thin=pl.when("thin").then(pl.lit("thin")).otherwise(pl.lit("")))
        table = marked if table["thin"].any() else table.drop("thin")
    return Table(title, exact_keys(table))


def object_blocks(
    objects: pl.DataFrame, names: tuple[str, str], protocol: Protocol, min_score: MinScore | None
) -> list[Block]:
    """How many objects only one of two runs found, and the first few."""
    geometry, iou_threshold = geometry_of(protocol), default_threshold(protocol)
    rule = "at any score" if min_score is None else f"at scores from {described(min_score)}"
    if iou_threshold is not None:
        rule += f" and {geometry.measure} {iou_threshold}"
    only_a, only_b = ((objects["found_by"] == side).sum() for side in "ab")
    title = f"Objects {rule}: {only_a:,} found only by {names[0]} (a), {only_b:,} only by {names[1]} (b)"
    if objects.is_empty():
        return [title]
    place = [name for name, kind in geometry.columns.items() if kind.is_numeric()]
    is_listed = pl.int_range(pl.len()).over("found_by") < _LISTED_OBJECTS
    rows = objects.select("found_by", "image_id", "annotation_id", "label", *place)
    return shortened(title, rows.sort(~is_listed, maintain_order=True), rows.filter(is_listed).height)
