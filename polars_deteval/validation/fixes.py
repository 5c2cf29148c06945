"""The remedies that are certain. An expectation names its own as `fix` in its `meta`.

Each gets the failing rows and gives the tables that it changes. A row about which there is doubt stays as it
is, and so stays a finding.
"""

from collections.abc import Callable
from typing import NamedTuple

import polars as pl

from polars_deteval.geometry.bounded import BOX_AREA, OUTLINES, Bounded, own_areas
from polars_deteval.geometry.kernels.outlines import clipped, in_order
from polars_deteval.geometry.parsing.lists import put_where
from polars_deteval.tables import BOX, OBJECT_KEYS, Tables
from polars_deteval.validation.checks import FOLDED_LABEL
from polars_deteval.validation.shapes import image_sizes

ROW = "__row__"
"""While tables are being fixed, each row's place in its table as it was read."""
Changed = dict[str, pl.DataFrame]

_X, _Y, _W, _H = map(pl.col, BOX)
_MANY, _WIDESPREAD = 20, 0.4


class Case(NamedTuple):
    """The rows of one table that fail a rule."""

    tables: Tables
    table: str
    failing: pl.Series
    """Whether each row does."""
    shapes: list[Bounded]
    """The finer shapes that some rows have."""
    judged: Bounded | None
    """The one of those that the rule is about; None for the boxes."""

    @property
    def rows(self) -> pl.DataFrame:
        rows: pl.DataFrame = getattr(self.tables, self.table)
        return rows

    @property
    def is_widespread(self) -> bool:
        """So many failures are no slips. They show that the numbers mean something else."""
        return self.failing.sum() >= max(_MANY, _WIDESPREAD * len(self.failing))

    def has(self, shapes: list[Bounded]) -> pl.Expr:
        """Whether a row has any of these shapes."""
        return pl.any_horizontal(False, *(pl.col(shape.column).is_not_null() for shape in shapes))


def _with_boxes(case: Case, chosen: pl.Expr, *box: pl.Expr) -> pl.DataFrame:
    """The rows, with another box in the `chosen` ones. An area that was its box's follows it."""
    rows, chosen = case.rows, (chosen & case.failing).fill_null(False)
    changes = {side: pl.when(chosen).then(new).otherwise(side) for side, new in zip(BOX, box, strict=True)}
    if "area" in rows.columns and (case.table == "annotations" or case.shapes):
        is_of_box = (pl.col("area").abs() - BOX_AREA.abs()).abs() <= 1 + 0.01 * BOX_AREA.abs()
        follows = chosen & is_of_box & ~case.has([shape for shape in case.shapes if shape.covers_area])
        changes["area"] = pl.when(follows).then(box[2] * box[3]).otherwise("area")
    return rows.with_columns(**changes)


def _with_areas(case: Case, rows: pl.DataFrame, chosen: pl.Series) -> pl.DataFrame:
    """The `chosen` rows get the area that they would have had with none given."""
    if "area" not in rows.columns or not chosen.any():
        return rows
    areas = own_areas(rows.filter(chosen), case.shapes, case.table)
    return rows.with_columns(put_where(chosen, areas, rows["area"]))


def order_corners(case: Case) -> Changed:
    """Puts a box's corners in order, unless 40 % of the rows fail, given 20."""
    if case.is_widespread:
        return {}
    corner = pl.min_horizontal(_X, _X + _W), pl.min_horizontal(_Y, _Y + _H)
    rows = _with_boxes(case, pl.all_horizontal(pl.col(BOX).is_finite()), *corner, _W.abs(), _H.abs())
    if case.table == "annotations":
        rows = _with_areas(case, rows, case.failing & (rows["area"] < 0).fill_null(False))
    return {case.table: rows}


def uncross(case: Case) -> Changed:
    """Puts a quadrilateral's corners in order."""
    assert case.judged is not None
    given = case.rows[case.judged.column]
    rows = case.rows.with_columns(put_where(case.failing, in_order(given.filter(case.failing)), given))
    return {case.table: _with_areas(case, rows, case.failing)}


def clip(case: Case) -> Changed:
    """Clips a box and its polygons. Not a rotated box, a box wholly outside, or any on an image that has
    two of those.
    """
    sizes = image_sizes(case.tables.images)
    sizes = case.rows.select("image_id").join(sizes, "image_id", "left", maintain_order="left")
    box, is_outside = [], pl.lit(False)
    for start, size, limit in ((_X, _W, pl.lit(sizes["width"])), (_Y, _H, pl.lit(sizes["height"]))):
        is_outside |= (start >= limit) | (start + size <= 0)
        cut = (start + size).clip(0, limit) - start.clip(0, limit)
        box += [start.clip(0, limit), pl.when(start >= 0, start + size <= limit).then(size).otherwise(cut)]
    # The bounds of a rotated box follow from its corners, and cutting those would turn it.
    is_spanned = case.has([shape for shape in case.shapes if shape.numbers_a_point and shape.spans_its_box])
    lost = case.rows.select("image_id", lost=is_outside).select(pl.sum("lost").over("image_id"))["lost"]
    is_sure = ~is_outside & (lost < 2) & ~is_spanned & (_W > 0) & (_H > 0)
    x, w, y, h = box
    rows = _with_boxes(case, is_sure, x, y, w, h)
    is_drawn = (
        case.has([shape for shape in case.shapes if shape.covers_area]) & pl.col(OUTLINES).is_not_null()
    )
    is_cut = case.rows.select((is_drawn & is_sure & case.failing).fill_null(False)).to_series()
    outlines = put_where(is_cut, clipped(rows[OUTLINES].filter(is_cut), sizes.filter(is_cut)), rows[OUTLINES])
    return {case.table: _with_areas(case, rows.with_columns(outlines), outlines.ne_missing(rows[OUTLINES]))}


def drop(case: Case) -> Changed:
    """Drops the row. It is for your own rules."""
    return {case.table: case.rows.filter(~case.failing)}


def drop_empty(case: Case) -> Changed:
    """Drops the row, unless the object has another shape, or 40 % of the rows fail, given 20."""
    others = case.has([shape for shape in case.shapes if shape is not case.judged])
    return {} if case.is_widespread else {case.table: case.rows.remove(~others & case.failing)}


def drop_copies(case: Case) -> Changed:
    """Drops all but the first of rows that differ in nothing but their own ids."""
    values = case.rows.drop(ROW, "source_id", *OBJECT_KEYS.values(), strict=False).filter(case.failing)
    plain = pl.DataFrame({str(number): column for number, column in enumerate(values)})
    firsts = plain.with_row_index().unique(plain.columns, keep="first")["index"]
    is_kept = (~case.failing).scatter(case.failing.arg_true().gather(firsts), True)
    return {case.table: case.rows.filter(is_kept)}


def recompute_area(case: Case) -> Changed:
    """Computes the area from the shape."""
    return {case.table: _with_areas(case, case.rows, case.failing)}


def merge_labels(case: Case) -> Changed:
    """Takes the commonest tidy spelling and the lowest id. Single letters, as `k` and `K`, stay apart."""
    tables, label = case.tables, pl.col("label")
    counts = pl.concat([tables.annotations["label"], tables.detections["label"]]).value_counts()
    similar = case.rows[["label"]].filter(case.failing).join(counts, "label", "left", maintain_order="left")
    is_untidy = label != label.str.strip_chars().str.replace_all(r"\s+", " ")
    ranked = similar.sort(is_untidy, -pl.col("count").cast(pl.Int64).fill_null(0), maintain_order=True)
    kin = pl.when(FOLDED_LABEL.str.len_chars() > 1).then(FOLDED_LABEL).otherwise(label.str.strip_chars())
    old, new = ranked.select(label, new=label.first().over(kin)).filter(label != pl.col("new"))
    changed = {name: getattr(tables, name).with_columns(label.replace(old, new)) for name in OBJECT_KEYS}
    categories = case.rows.with_columns(pl.col("^category_id$").min().over(label.replace(old, new)))
    return changed | {"categories": categories.remove(label.is_in(old.implode()))}


def renumber(case: Case) -> Changed:
    """Gives an id's repeats, and id 0, new ids after the highest."""
    rows, key = case.rows, OBJECT_KEYS[case.table]
    given = rows.get_column("source_id", default=rows[key])
    if not given.dtype.is_integer():
        return {case.table: rows.with_columns(source_id=pl.when(given.is_first_distinct()).then(given))}
    is_kept = (given.is_first_distinct() & (given != 0)).fill_null(False)
    highest = given.clip(0).max() or 0
    if not isinstance(highest, int) or highest + len(given) >= 2**63:
        return {}
    ids = given.zip_with(is_kept, (~is_kept).cum_sum().cast(pl.Int64) + highest)
    return {case.table: rows.drop("source_id", strict=False).with_columns(ids.alias(key))}


_ALL = order_corners, uncross, merge_labels, drop, drop_empty, clip, recompute_area, drop_copies, renumber
FIXES: dict[str, Callable[[Case], Changed]] = {fix.__name__: fix for fix in _ALL}
"""In the order in which they are applied: merging and clipping can make copies."""
