"""Keypoints, compared by object keypoint similarity (OKS)."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_whole
from polars_deteval.errors import InputError
from polars_deteval.geometry import kernels
from polars_deteval.geometry.base import Layout, Named, Outline, Similarity, Taken
from polars_deteval.geometry.bounded import BOUNDS, BOUNDS_COMMENTS, BOX_AREA, Bounded, lacks_box, with_bounds
from polars_deteval.geometry.box import Box, sides_of
from polars_deteval.geometry.corrections import Correction, Examples
from polars_deteval.geometry.parsing.boxes import sizing_box
from polars_deteval.geometry.parsing.lists import (
    NUMBERS,
    as_nested_numbers,
    depth_of,
    holds_lists,
    take_numbers,
)
from polars_deteval.geometry.parsing.masks import take_runs_and_polygons
from polars_deteval.protocols import PROTOCOLS, Protocol, resolve, rules_of
from polars_deteval.protocols.benchmarks.coco import AREA_FROM_BOX
from polars_deteval.protocols.protocol import checked_sigmas, refuse_large_sigmas
from polars_deteval.support.expressions import Column, as_expression, by_row
from polars_deteval.support.resources import shipped
from polars_deteval.tables import BOX, Tables

# pycocotools divides each of these by 10, which decides the last bit.
_COCO_PARTS = {
    "eye": 0.25,
    "ear": 0.35,
    "shoulder": 0.79,
    "elbow": 0.72,
    "wrist": 0.62,
    "hip": 1.07,
    "knee": 0.87,
    "ankle": 0.89,
}
COCO_SIGMAS = {"nose": 0.26 / 10} | {
    f"{side}_{part}": sigma / 10 for part, sigma in _COCO_PARTS.items() for side in ("left", "right")
}
_PAIR_IN_TEXT = r"[\[(]\s*([-+.\w]+[\s,]+[-+.\w]+)\s*[\])]"


def oks(
    detection: Column,
    truth: Column,
    area: Column | float,
    *,
    sigmas: Iterable[float] | None = None,
    box: Box | None = None,
) -> pl.Expr:
    """Object keypoint similarity: the labelled points' mean of exp(-d² / (2 * area * (2 * sigma)²)).

    Keypoints are lists of x, y and visibility, and a true point is labelled if its visibility is above 0.
    `sigmas` has a number for each point, by default COCO's 17. For an object with no labelled point, d is the
    distance to its `box`, tripled about its centre. That is null without a `box`, as is the OKS of a list
    that is missing, not finite or of another length than the sigmas call for.

    >>> rows = pl.DataFrame({"found": [[3, 4, 1]], "truth": [[0, 0, 2]], "area": [10_000]})
    >>> round(rows.select(oks("found", "truth", "area", sigmas=[0.026])).item(), 6)
    0.629847
    """
    spreads = tuple(COCO_SIGMAS.values()) if sigmas is None else checked_sigmas(sigmas)
    refuse_large_sigmas(spreads)
    sides = [pl.lit(None, pl.Float64)] * 4 if box is None else sides_of(box)
    return by_row(
        lambda rows: kernels.poses.oks_by_row(rows, spreads),
        **dict(zip(BOX, sides, strict=True)),
        a=as_expression(detection).cast(NUMBERS),
        b=as_expression(truth).cast(NUMBERS),
        area=as_expression(area).cast(pl.Float64),
    ).alias("oks")


def point_count(*tables: pl.DataFrame) -> int | None:
    """How many points most rows have, in the first of the tables that has any."""
    for rows in tables:
        lengths = rows["keypoints"].list.len()
        if len(whole := lengths.filter((lengths > 0) & (lengths % 3 == 0))):
            usual = whole[0] if (whole == whole[0]).all() else whole.mode().sort()[-1]
            return int(usual) // 3
    return None


def points_by_class(objects: pl.DataFrame) -> dict[str, int]:
    """How many points most objects of each class have. It is empty unless the classes differ in that."""
    numbers = pl.col("numbers")
    rows = objects.select("label", numbers=pl.col("keypoints").list.len()).filter(
        numbers > 0, numbers % 3 == 0
    )
    if rows["numbers"].n_unique() < 2:
        return {}
    counts = (
        rows.drop_nulls()
        .group_by("label", "numbers")
        .len()
        .sort("len", pl.sum("len").over("numbers"), numbers)
    )
    usual = dict(counts.select("label", numbers // 3).rows())  # A class's commonest comes last.
    return usual if len(set(usual.values())) > 1 else {}


def by_point_count(rows: pl.DataFrame) -> list[pl.DataFrame]:
    """The rows, in groups whose lists of keypoints are equally long."""
    lengths = rows["keypoints"].list.len()
    if lengths.n_unique() < 2:
        return [rows]
    return [group for _, group in rows.group_by(pl.col("keypoints").list.len().alias("_length"))]


def sigmas_for(protocol: Protocol, count: int | None) -> Sequence[float]:
    """The sigmas of a run whose objects have `count` points."""
    sigmas = protocol.sigmas or tuple(COCO_SIGMAS.values())
    if len(sigmas) == 1:
        sigmas *= count or 1
        refuse_large_sigmas(sigmas)
    if count not in (None, len(sigmas)):
        if count and not protocol.sigmas and rules_of(protocol).equal_sigmas:
            return (1 / count,) * count
        known = (
            f"there are {len(sigmas)} sigmas" if protocol.sigmas else "the default sigmas are for COCO's 17"
        )
        fitting = [name for name, rules in PROTOCOLS.items() if len(rules.sigmas or ()) == count]
        hint = (
            f". `protocol={fitting[0]!r}` has {count} of its own" if fitting and not protocol.sigmas else ""
        )
        raise InputError(
            f"the objects have {count} keypoints, but {known}",
            "give `sigmas=` one for each point, or one for all, as classes that differ in their points need. "
            f"COCO's range from 0.025 for an eye to 0.107 for a hip{hint}",
        )
    return sigmas


def _names_in(examples: Examples) -> Sequence[str]:
    """Those of the points of the commonest class: its own, else COCO's, else their numbers."""
    count, classes = point_count(examples.objects) or 1, examples.tables.categories
    if classes.schema.get("keypoints") == pl.List(pl.String):
        commonest = examples.objects["label"].mode().sort().head(1)
        for names in classes.filter(pl.col("label").is_in(commonest.implode()))["keypoints"].drop_nulls():
            if names.count() == count:
                return list(names.drop_nulls())
    return list(COCO_SIGMAS) if count == len(COCO_SIGMAS) else [f"point_{number}" for number in range(count)]


def _take_triples(columns: Columns) -> pl.Series:
    """x, y, v, ...; a point that is given as a list of x and y alone is labelled."""
    name = columns.find("keypoints") or ""
    if depth_of(columns.left[name].dtype) == 2:
        point = pl.element()
        with_flag = pl.when(point.list.len() == 2).then(pl.concat_list(point, pl.lit(2.0))).otherwise(point)
        columns.left[name] = as_nested_numbers(columns.left[name]).list.eval(with_flag)
    elif columns.left[name].dtype == pl.String:
        columns.left[name] = columns.left[name].str.replace_all(_PAIR_IN_TEXT, "[${1}, 2]")
    triples = take_numbers(columns, "keypoints")
    thirds = triples.head(100).filter(triples.head(100).list.len() % 3 == 0).list.gather_every(3, 2).explode()
    if columns.table == "annotations" and ((thirds < 0) & (thirds != thirds.round())).any():
        raise columns.reading.error(
            "its keypoints' third numbers look like depths, and those under 0 would count as not labelled",
            "give x, y and visibility, or a list of x and y for each point",
        )
    return triples


class Keypoints(Bounded):
    """The bounds are the box that came with the points, or else their extent."""

    name = column = "keypoints"
    spans_its_box = covers_area = False
    noun = "pose"
    plural = "keypoints"
    columns = pl.Schema({**BOUNDS, "keypoints": NUMBERS})
    truth_columns = pl.Schema({"num_keypoints": pl.Int64()})
    comments = BOUNDS_COMMENTS | {
        "keypoints": "x, y and visibility of each point. A true point is labelled if that is above 0.",
        "keypoint_dimensions": "2 where a YOLO data set declares 17 points without visibility.",
        "num_keypoints": "As given, or else how many points are labelled.",
    }
    suites = (shipped("expectations") / "geometry" / "keypoints.json",)
    settings = ("sigmas",)
    waived_rules = ("zero_size", "inside_image", "area_plausible")
    has_parts = True
    spellings = ("keypoints",)
    numbers_a_point = 3

    def take(self, columns: Columns, layout: Layout) -> Taken:
        taken = super().take(columns, layout)
        if columns.table == "annotations" and columns.height and not columns.has("area"):
            columns.reading.note("estimated_area", "0.53 of the box")
        return taken

    def take_shapes(self, columns: Columns, box: Named) -> Named:
        self.require_shapes(columns)
        box = sizing_box(box, columns)
        taken = {"keypoints": _take_triples(columns)} if columns.has("keypoints") else {}
        if columns.table == "annotations":
            if (count := columns.take("num_keypoints", as_whole)) is not None:
                taken["num_keypoints"] = count
        elif not box and holds_lists(columns, "segmentation"):  # pycocotools sizes by a mask first.
            masks = take_runs_and_polygons(columns)["mask"]
            taken["area"] = kernels.masks.measure(masks, with_bounds=False)["area"]
        return box | taken

    def fit(self, protocol: Protocol, tables: Tables) -> Protocol:
        """A protocol without sigmas takes those of the data set."""
        protocol, config = super().fit(protocol, tables), tables._provenance.data_config
        if protocol.sigmas is not None:
            is_one_value = len(protocol.sigmas) > 1 and len(set(protocol.sigmas)) == 1
            if is_one_value and points_by_class(tables.annotations):
                return resolve(protocol, sigmas=protocol.sigmas[:1])
            return protocol
        if sigmas := config.get("kpt_oks_sigmas"):
            if (count := point_count(tables.annotations)) not in (None, len(sigmas)):
                raise InputError(
                    f"the objects have {count} keypoints, but the data set has {len(sigmas)} kpt_oks_sigmas",
                    "give one for each point, there or with `sigmas=`",
                )
            refuse_large_sigmas(sigmas, "data set's kpt_oks_sigmas")
            return resolve(protocol, sigmas=sigmas)
        # Ultralytics takes COCO's sigmas for the shape [17, 3] alone.
        dimensions = tables.annotations.get_column("keypoint_dimensions", default=pl.Series())
        if rules_of(protocol).equal_sigmas and 2 in dimensions.head(1).to_list():
            return resolve(protocol, sigmas=[1 / 17] * 17)
        return protocol

    def are_sound(self, rows: pl.DataFrame) -> pl.Series:
        is_whole = (rows["keypoints"].list.len() == 3 * (point_count(rows) or 1)).fill_null(False)
        return super().are_sound(rows) & is_whole & kernels.poses.are_finite(rows["keypoints"])

    def reflection(self, examples: Examples) -> Correction | None:
        from polars_deteval.geometry.corrections.poses import left_for_right

        return left_for_right(_names_in(examples))

    def own_corrections(self, examples: Examples) -> Iterable[Correction]:
        from polars_deteval.geometry.corrections.poses import pose_corrections

        return pose_corrections(self, examples, _names_in(examples))

    def completed(self, rows: pl.DataFrame, table: str) -> pl.DataFrame:
        is_truth = table == "annotations"
        if lacks_box(rows).any() or (is_truth and rows["num_keypoints"].has_nulls()):
            groups = by_point_count(rows[["keypoints"]].with_row_index("row"))
            measure = partial(kernels.poses.measure, only_labelled=is_truth)
            parts = (measure(own["keypoints"], point_count(own) or 1).hstack(own[["row"]]) for own in groups)
            measures = pl.concat(parts).sort("row")
            rows = with_bounds(rows, measures)
            if is_truth:
                rows = rows.with_columns(pl.col("num_keypoints").fill_null(measures["labelled"]))
        return rows.with_columns(pl.col("area").fill_null(AREA_FROM_BOX if is_truth else BOX_AREA))

    def columns_from(self, tables: Tables) -> dict[str, pl.Expr]:
        expected = pl.lit(point_count(tables.annotations, tables.detections) or len(COCO_SIGMAS))
        if counts := points_by_class(tables.annotations):
            expected = pl.col("label").replace_strict(counts, default=None, return_dtype=pl.Int64)
        numbers = pl.col("keypoints").list.len()
        has_all = (numbers == 3 * expected).fill_null(numbers % 3 == 0)
        return {"_expected_points": expected, "_has_all_points": has_all}

    def derived_columns(self, rows: pl.DataFrame, images: pl.DataFrame) -> dict[str, pl.Expr | pl.Series]:
        numbers = pl.col("keypoints").list.len()
        columns: dict[str, pl.Expr | pl.Series] = {
            "_has_shape": numbers.is_not_null(),
            "_shape": pl.col("keypoints").list.sum(),
            "_points": (numbers / 3).round(2),
            "_finite": kernels.poses.are_finite(rows["keypoints"]),
        }
        if "annotation_id" in rows.columns:
            columns["_scaled"] = (pl.col("area") != 0) | (pl.col("num_keypoints") == 0)
            columns |= kernels.poses.odd_labels(rows["keypoints"], point_count(rows) or 1).to_dict()
        return columns

    def as_coco(self, rows: pl.DataFrame, table: str) -> Named:
        """COCO's visibility is an integer, and readers test it as one."""
        members = super().as_coco(rows, table)
        return members | {"keypoints": members["keypoints"].str.replace_all(r"\.0\b", "")}

    def outline(self, row: Mapping[str, Any]) -> Outline:
        """A true object shows its labelled points. Its class's `skeleton` joins them, counting from 1."""
        numbers, is_truth = row["keypoints"], "annotation_id" in row
        triples = zip(numbers[0::3], numbers[1::3], numbers[2::3], strict=True)
        shown = {n: (x, y) for n, (x, y, seen) in enumerate(triples, 1) if seen > 0 or not is_truth}
        limbs = [limb for limb in row.get("skeleton") or () if isinstance(limb, list)]
        lines = [[shown[end] for end in limb] for limb in limbs if all(end in shown for end in limb)]
        return Outline(lines=lines, points=list(shown.values()))


class OKS(Similarity):
    name = "oks"
    geometry = "keypoints"
    measure = "OKS"

    def find_pairs(
        self, detections: pl.DataFrame, objects: pl.DataFrame, min_iou: float, protocol: Protocol
    ) -> pl.DataFrame:
        found, pairs = detections.select("row", "cell", "keypoints"), []
        lengths = found["keypoints"].list.len()
        for group in by_point_count(objects.select("object", "cell", "keypoints", "area", *BOX)):
            sigmas = sigmas_for(protocol, point_count(group, found))
            fitting = lengths == 3 * len(sigmas)
            poses = found if fitting.all() else found.filter(fitting)
            pairs.append(kernels.poses.find_pairs(poses, group, min_iou, sigmas))
        return pl.concat(pairs)
