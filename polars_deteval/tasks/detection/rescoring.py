"""Scores runs again on another truth, from the detections that they hold."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.formats import Source
from polars_deteval.formats.joining.images import is_named
from polars_deteval.formats.joining.locate import ids_for_unknown_images, locate
from polars_deteval.formats.reading import Reading, ReadOptions, Side, gather_notes
from polars_deteval.formats.sources import Sources
from polars_deteval.geometry import geometry_of
from polars_deteval.matching.marks import as_given
from polars_deteval.messages import Message
from polars_deteval.protocols import rules_of
from polars_deteval.run import Run
from polars_deteval.tables import Provenance, Tables
from polars_deteval.tasks.detection.many import evaluate_runs
from polars_deteval.tasks.detection.task import INPUT_TABLES
from polars_deteval.tasks.many.shared_images import with_empty_images
from polars_deteval.validation.detection import built_in_suites


def _new_ids(images: pl.DataFrame, truth: Side, reading: Reading) -> pl.Series:
    """Each image's id in the truth, or null. Names outrank ids, since exports renumber images."""
    given = images["image_id"]
    if truth.images is None or not (truth.listed or "file_name" in truth.images.columns):
        return given
    if "file_name" in images.columns and images["file_name"].is_duplicated().any():
        images = images.drop("file_name")
    ids = locate(images, truth.images, reading, "images", named=is_named(images))
    if truth.listed or not ids.count():
        return ids
    # A flat truth has no row for an empty image, whose false positives must still count.
    new_ids = ids_for_unknown_images(given.filter(ids.is_null()), truth.images["image_id"])
    return ids.clone().scatter(ids.is_null().arg_true(), new_ids)


def _read_as_before(truth: Source, first: Run, given: ReadOptions) -> tuple[Side, Reading, ReadOptions]:
    """The new truth, with the runs' split and columns if it has them. Its boxes' form is never guessed."""
    before = next((one.options for one in first.inputs if one.role == "truth"), {})
    if isinstance(truth, Tables):
        before = {}
    options: ReadOptions = {"columns": before.get("columns", {})}
    side, reading = Sources(first.protocol, options | given).side("truth", truth)
    earlier_form = before.get("box_format", side.box_format)
    if earlier_form != side.box_format and not side.fixed and "truth_box_format" not in given:
        raise InputError(
            f"the runs' truth had its boxes as {earlier_form}, and the new one may have them so too",
            "say how it has them, by reading it with `truth_box_format=`",
        )
    options = {"columns": reading.input.options.get("columns", {})}  # those that it has
    options |= given
    if "split" in before and "split" not in given and len(reading.splits) > 1:
        return _read_as_before(truth, first, options | {"split": before["split"]})
    return side, reading, options


def _allowed(runs: Mapping[str, Run]) -> set[str]:
    """The rules that these detections were let past before."""
    findings = pl.concat(run.frame("findings").select("rule", "table_name") for run in runs.values())
    known = {
        e.rule for suite in built_in_suites(next(iter(runs.values())).protocol) for e in suite.expectations
    }
    return known & set(findings.filter(table_name="detections")["rule"])


def rescored(runs: Mapping[str, Run], truth: Source, options: ReadOptions) -> tuple[dict[str, Run], Message]:
    """The runs on the truth's images that all of them have, and a note on what is left out."""
    runs = with_empty_images(runs)
    first, *others = runs.values()
    protocol = first.protocol
    if not geometry_of(protocol).columns:
        raise InputError("runs made from pairs have no shapes to score again", "use `shared_images=True`")
    needed = [one.role for one in first.inputs if one.role in rules_of(protocol).companions]
    if needed and not isinstance(truth, Tables):
        raise InputError(
            f"the new truth needs its {needed[0]} too", "evaluate again, or give what de.read makes of both"
        )
    side, reading, options = _read_as_before(truth, first, options)
    images = first.frame("images")
    for run in others:
        theirs = run.frame("images")["image_id"].cast(pl.String)
        images = images.filter(pl.col("image_id").cast(pl.String).is_in(theirs.implode()))
    ids = _new_ids(images, side, reading)
    images, ids = images.filter(ids.is_not_null()), ids.drop_nulls()
    if images.is_empty():
        raise InputError("the new truth has no image that all the runs have", "check its ids or file names")

    detections, losses, provenance = {}, [], Provenance(box_format=None, protocol=protocol)
    for name, run in runs.items():
        tables = as_given(
            Tables(**{table: run.frame(table) for table in INPUT_TABLES}, _provenance=provenance), protocol
        )
        new_id = (
            pl.col("image_id")
            .cast(pl.String)
            .replace_strict(images["image_id"].cast(pl.String), ids, default=None)
        )
        rows = tables.detections.with_columns(new_id).drop_nulls("image_id").drop("category_id", strict=False)
        detections[name] = replace(tables, detections=rows, _provenance=provenance)
        lost = tables.images.height - images.height, tables.detections.height - rows.height
        if any(lost):
            losses.append("{:,} images and {:,} detections of {}".format(*lost, name))
    own = [name for table in (side.images, side.objects) if table is not None for name in table.columns]
    listed = (
        images.drop(own, strict=False).with_columns(ids.alias("image_id"))
        if set(images.columns) - set(own)
        else ids
    )
    options = options | {"images": listed}
    again = evaluate_runs(truth, detections, protocol=protocol, allow=_allowed(runs), **options)

    kept = ids.cast(pl.String).implode()
    unseen = side.objects.remove(pl.col("image_id").cast(pl.String).is_in(kept))
    named = side.objects if side.images is None else side.images
    absent = named.select(pl.col("image_id").cast(pl.String).unique()).remove(pl.col("image_id").is_in(kept))
    if absent.height:
        losses.insert(0, f"{absent.height:,} images and {unseen.height:,} annotations of that truth")
    note = (
        f"scored again on the {len(ids):,} images that the new truth and all the runs have, which leaves out "
    )
    remarks = gather_notes(reading).filter(rule="image_join")["detail"].head(1).to_list()
    was_labelled = images["image_id"].is_in(first.frame("annotations")["image_id"].implode())
    is_labelled = ids.cast(pl.String).is_in(side.objects["image_id"].cast(pl.String).implode())
    if emptied := (was_labelled & ~is_labelled).sum():
        remarks.append(f"{emptied:,} of them have lost all their labels, and count as empty")
    return dict(again._runs), Message("; ".join([note + ("; ".join(losses) or "nothing"), *remarks]))
