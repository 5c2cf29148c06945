"""Scores runs again on another truth, from the detections that they hold."""

from collections.abc import Mapping
from dataclasses import replace

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.formats import Source
from polars_deteval.formats.reading import Side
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


def _new_ids(images: pl.DataFrame, truth: Side) -> pl.Series:
    """Each image's id in the truth, or null. File names decide if they can, since exports renumber images."""
    if truth.images is None:
        return images["image_id"]
    key = "image_id"
    if all(
        "file_name" in own.columns and own["file_name"].is_unique().all() for own in (images, truth.images)
    ):
        key = "file_name" if images["file_name"].is_in(truth.images["file_name"].implode()).any() else key
    if not truth.listed and key == "image_id":  # It has no row for an empty image.
        return images["image_id"]
    known = truth.images.select("image_id", key=pl.col(key).cast(pl.String)).unique("key")
    own = images.select(key=pl.col(key).cast(pl.String))
    return own.join(known, on="key", how="left", maintain_order="left")["image_id"]


def _allowed(runs: Mapping[str, Run]) -> set[str]:
    """The rules that these detections were let past before."""
    findings = pl.concat(run.frame("findings").select("rule", "table_name") for run in runs.values())
    known = {
        e.rule for suite in built_in_suites(next(iter(runs.values())).protocol) for e in suite.expectations
    }
    return known & set(findings.filter(table_name="detections")["rule"])


def rescored(runs: Mapping[str, Run], truth: Source) -> tuple[dict[str, Run], Message]:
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
    side, _ = Sources(protocol, {}).side("truth", truth)
    images = first.frame("images")
    for run in others:
        theirs = run.frame("images")["image_id"].cast(pl.String)
        images = images.filter(pl.col("image_id").cast(pl.String).is_in(theirs.implode()))
    ids = _new_ids(images, side)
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
    again = evaluate_runs(truth, detections, protocol=protocol, images=listed, allow=_allowed(runs))

    kept = ids.cast(pl.String).implode()
    unseen = side.objects.remove(pl.col("image_id").cast(pl.String).is_in(kept))
    named = side.objects if side.images is None else side.images
    absent = named.select(pl.col("image_id").cast(pl.String).unique()).remove(pl.col("image_id").is_in(kept))
    if absent.height:
        losses.insert(0, f"{absent.height:,} images and {unseen.height:,} annotations of that truth")
    note = (
        f"scored again on the {len(ids):,} images that the new truth and all the runs have, which leaves out "
    )
    return dict(again._runs), Message(note + ("; ".join(losses) or "nothing"))
