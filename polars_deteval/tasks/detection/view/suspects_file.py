"""Writes the suspect labels as a file to work through in a labelling tool."""

import polars as pl

from polars_deteval.support.files.table_files import table_kind, write_table
from polars_deteval.tables import BOX, has_bounds
from polars_deteval.tasks.detection.evaluation import Evaluation

SUSPECTS = table_kind(
    "suspects",
    ("kind", "suspicion", "image_id", "annotation_id", "detection_id", "label", "suggested_label"),
    optional=("score", "iou", "file_name", *BOX),
)


def write_suspects(evaluation: Evaluation, path: str) -> None:
    """Write `suspect_labels`, with what finds a row in a labelling tool: its file name and its bounds.

    The bounds are the annotation's, or the detection's for an object that is missing.
    """
    rows = evaluation.suspect_labels().lazy()
    if "file_name" in evaluation.images.collect_schema():
        names = evaluation.images.select("image_id", "file_name")
        rows = rows.join(names, on="image_id", how="left", maintain_order="left")
    sides = {"annotation_id": evaluation.annotations, "detection_id": evaluation.detections}
    if has_bounds(*(side.head(0).collect() for side in sides.values())):
        for key, side in sides.items():
            rows = rows.join(side.select(key, *BOX), on=key, how="left", maintain_order="left")
        rows = rows.with_columns(pl.coalesce(name, f"{name}_right") for name in BOX)
        rows = rows.drop(f"{name}_right" for name in BOX)
    write_table(rows.collect(), path)
