"""Chooses the columns that hold a table's boxes, where several could, or some are the image's size."""

from typing import NamedTuple

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.columns.cells import as_number
from polars_deteval.geometry.base import Layout, Named
from polars_deteval.tables import BOX


class Spelling(NamedTuple):
    box_format: str
    names: tuple[str, ...]


# In the order in which they are looked for. `width` and `height` come last because beside corners or a list
# they are the image's.
SPELLINGS = (
    Spelling("xywh", ("x", "y", "w", "h")),
    Spelling("xyxy", ("xmin", "ymin", "xmax", "ymax")),
    Spelling("xywh", ("bbox",)),
    Spelling("xyxy", ("x0", "y0", "x1", "y1")),
    Spelling("xyxy", ("x0", "top", "x1", "bottom")),
    Spelling("xyxy", ("x", "y", "xmax", "ymax")),
    Spelling("cxcywh", ("cx", "cy", "w", "h")),
    Spelling("xywh", ("xmin", "ymin", "w", "h")),
    Spelling("xywh", ("x", "y", "width", "height")),
    Spelling("cxcywh", ("cx", "cy", "width", "height")),
    Spelling("xywh", ("xmin", "ymin", "width", "height")),
)

_SAMPLED, _FEWEST = 200, 10
_NEARLY_ONE = 1.5
_ROUNDING = 1.5
"""In pixels: corners may be whole numbers, and may count the last pixel."""


def corner_and_size(numbers: list[pl.Series], box_format: str) -> Named:
    a, b, c, d = numbers
    if box_format.endswith("xyxy"):
        numbers = [a, b, c - a, d - b]
    elif box_format.endswith("cxcywh"):
        numbers = [a - c * 0.5, b - d * 0.5, c, d]
    return dict(zip(BOX, numbers, strict=True))


def _numbers(columns: Columns, spelling: Spelling) -> list[pl.Series]:
    """Those of some rows from all over the table."""
    step = columns.height // _SAMPLED + 1
    return [as_number(columns.left[columns.find(name) or name].gather_every(step)) for name in spelling.names]


def _are_fractions(*numbers: pl.Series) -> bool:
    return all((values.abs() <= _NEARLY_ONE).all() for values in numbers)


def _has_image_sizes(columns: Columns, spelling: Spelling) -> bool:
    """Whether a few sizes serve for all the rows, and each place lies somewhere within its size."""
    if spelling.box_format == "xyxy" or len(spelling.names) == 1:
        return False
    rows = pl.DataFrame(dict(zip(BOX, _numbers(columns, spelling), strict=True))).drop_nulls()
    if rows.n_unique(["x", "y"]) < max(_FEWEST, 2 * rows.n_unique(["w", "h"])):
        return False
    shares = rows["x"] / rows["w"], rows["y"] / rows["h"]
    return all(share.is_between(-0.1, 1).all() and (share > 0.5).any() for share in shares)


def _mixes_units(columns: Columns, spelling: Spelling) -> bool:
    if len(spelling.names) == 1:
        return False
    a, b, c, d = _numbers(columns, spelling)
    return _are_fractions(a, b) != _are_fractions(c, d) and (a != a.round()).any()


def _agree(a: Named, b: Named) -> bool:
    tolerance = 0.01 if _are_fractions(*a.values(), *b.values()) else _ROUNDING
    return all(((a[side] - b[side]).abs() <= tolerance).all() for side in BOX)


def _beside_corners(columns: Columns, bare: Spelling, cornered: Spelling) -> Spelling:
    """A plain `x` and `y` are the corner, unless a named corner shows them to be a centre or fractions."""
    numbers = _numbers(columns, bare)
    box = corner_and_size(_numbers(columns, cornered), cornered.box_format)
    if _agree(corner_and_size(numbers, bare.box_format), box):
        return bare
    is_finer = _are_fractions(*numbers) and not _are_fractions(*box.values())
    if is_finer or _agree(corner_and_size(numbers, "cxcywh"), box):
        return cornered
    if bare.names[2:] == cornered.names[2:]:
        x, left = (columns.find(spelling.names[0]) for spelling in (bare, cornered))
        raise columns.reading.error(
            f"its {x!r} and {left!r} differ, and either could start the box",
            f"say which with `columns={{{left!r}: 'xmin'}}`, or drop the other",
        )
    return bare


def spelling_of(columns: Columns, layout: Layout) -> Spelling:
    """The user's choice, or else the first that makes sense. A table's later batches go by its first."""
    reading = columns.reading
    present = [spelling for spelling in SPELLINGS if columns.has(*spelling.names)]
    if not present:
        raise columns.missing("box: x y w h, xmin ymin xmax ymax, cx cy w h or a bbox list", "xmin")
    if columns.has("z"):  # Then `x` and `y` are a place in space, and any other box is the picture's.
        present.sort(key=lambda spelling: spelling.names[0] == "x")
    for spelling in present:
        if any(map(columns.chosen, spelling.names)) or spelling.names == reading.box_columns.get(
            columns.table
        ):
            return spelling
    if layout.fixed or layout.box_format or reading.box_format or not columns.height:
        return present[0]
    sound = [spelling for spelling in present if not _has_image_sizes(columns, spelling)]
    if not sound:
        width, height = map(columns.find, present[0].names[2:])
        raise reading.error(
            f"its {width!r} and {height!r} look like the image's size, and no other columns give the box's",
            "name those with `columns={'YOURS': 'w'}`; if these are the box's, say so with "
            f"`{reading.option('box_format')}={present[0].box_format!r}`",
        )
    if len(sound) > 1:
        sound = [spelling for spelling in sound if not _mixes_units(columns, spelling)] or sound
    spelling = sound[0]
    cornered = next((other for other in sound if other.names[0] in ("xmin", "x0")), None)
    if spelling.names[0] == "x" and cornered is not None:
        spelling = _beside_corners(columns, spelling, cornered)
    reading.box_columns[columns.table] = spelling.names
    return spelling
