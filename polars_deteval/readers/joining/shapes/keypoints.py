"""Takes keypoints."""

import polars as pl

from polars_deteval.readers.joining.shapes.lists import as_nested_numbers, depth_of, take_numbers
from polars_deteval.readers.parsing.cells import as_whole
from polars_deteval.readers.parsing.columns import Columns

NAMES = ("keypoints",)


def take_keypoints(columns: Columns) -> dict[str, pl.Series]:
    """`keypoints` as x, y, v, ...; a point that is given as a list of x and y alone is labelled."""
    if (name := columns.find("keypoints")) is None:
        return {}
    if depth_of(columns.left[name].dtype) == 2:
        point = pl.element()
        with_flag = pl.when(point.list.len() == 2).then(pl.concat_list(point, pl.lit(2.0))).otherwise(point)
        columns.left[name] = as_nested_numbers(columns.left[name]).list.eval(with_flag)
    taken = {"keypoints": take_numbers(columns, "keypoints")}
    if columns.table == "annotations" and (count := columns.take("num_keypoints", as_whole)) is not None:
        taken["num_keypoints"] = count
    return taken
