"""How much of the truth the detections cover, and what the run would score on that part."""

from collections.abc import Mapping

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.matching.marks import is_counted
from polars_deteval.messages import some
from polars_deteval.run import Run


def _is_detected(run: Run, key: str) -> pl.DataFrame:
    """Each image or class that has objects, and whether it is `detected`."""
    objects = run.table("annotations").filter(is_counted(run.protocol))
    true, found = pl.collect_all(
        rows.select(pl.col(key).unique()) for rows in (objects, run.table("detections"))
    )
    return true.with_columns(detected=pl.col(key).is_in(found[key].implode()))


def coverage_line(run: Run) -> str:
    images, classes = (_is_detected(run, key)["detected"] for key in ("image_id", "label"))
    return (
        f"Coverage: detections for {images.sum():,} of {len(images):,} images and {classes.sum():,} of "
        f"{len(classes) + len(run.metric.unscored_classes()):,} classes that have objects"
    )


def refuse_parts_of_one_run(runs: Mapping[str, Run]) -> None:
    """Refuse runs that divide the images among them, as the files of several GPUs do. A few may overlap."""
    if len(runs) < 2 or not all("uncovered_images" in run.frame("findings")["rule"] for run in runs.values()):
        return
    each = [_is_detected(run, "image_id").filter("detected")["image_id"] for run in runs.values()]
    repeats = sum(map(len, each)) - pl.concat(each).n_unique()
    if repeats < 0.25 * min(map(len, each)):
        raise InputError(
            f"{some(runs, 4)} have detections on different images, and each would miss the others' objects",
            "if they are parts of one run, join them; else score each on its own `images=`, or pass "
            "`allow=['uncovered_images']`",
        )


def with_covered_scores(findings: pl.DataFrame, run: Run) -> pl.DataFrame:
    """The findings, where one about images or classes with no detection says what the others score."""
    for rule, key in (("uncovered_images", "image_id"), ("uncovered_classes", "label")):
        if rule not in findings["rule"]:
            continue
        left_out, headline = _is_detected(run, key).remove("detected")[key], next(iter(run.metrics))
        rows = run.summary((~pl.col(key).is_in(left_out.implode())).alias("covered")).table.filter("covered")
        if rows.height and (value := rows[headline].item()) is not None:
            cause = pl.col("cause") + f" (without them, {headline} is {value:.3f})"
            findings = findings.with_columns(
                message=pl.when(rule=rule).then(cause + "; " + pl.col("remedy")).otherwise("message"),
                cause=pl.when(rule=rule).then(cause).otherwise("cause"),
            )
    return findings
