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


_STARTS = {("x", "y"): "xywh", ("cx", "cy"): "cxcywh", ("xmin", "ymin"): "xywh"}
_HIDDEN_SIZES = (("bbox_w", "bbox_h"), ("bbox_width", "bbox_height"), ("box_width", "box_height"))
"""These are `w` and `h`, unless the table has those too."""

# In the order in which they are looked for. `width` and `height` come late because beside corners or a list
# they are the image's.
SPELLINGS = (
    Spelling("xywh", ("x", "y", "w", "h")),
    Spelling("xyxy", ("xmin", "ymin", "xmax", "ymax")),
    Spelling("xywh", ("bbox",)),
    Spelling("cxcywh", ("cx", "cy", "w", "h")),
    Spelling("xywh", ("xmin", "ymin", "w", "h")),
    Spelling("xywh", ("x", "y", "width", "height")),
    Spelling("cxcywh", ("cx", "cy", "width", "height")),
    Spelling("xyxy", ("x0", "y0", "x1", "y1")),
    Spelling("xyxy", ("x0", "top", "x1", "bottom")),
    Spelling("xyxy", ("x", "y", "xmax", "ymax")),
    Spelling("xywh", ("xmin", "ymin", "width", "height")),
    *(Spelling(form, start + size) for size in _HIDDEN_SIZES for start, form in _STARTS.items()),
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


def _names(columns: Columns, spelling: Spelling) -> list[str]:
    """As the table has them."""
    return [columns.find(name) or name for name in spelling.names]


def _numbers(columns: Columns, spelling: Spelling) -> list[pl.Series]:
    """Those of some rows from all over the table."""
    step = columns.height // _SAMPLED + 1
    return [as_number(columns.left[name].gather_every(step)) for name in _names(columns, spelling)]


def are_fractions(*numbers: pl.Series) -> bool:
    return all((values.abs() <= _NEARLY_ONE).all() for values in numbers)


def _has_image_sizes(columns: Columns, spelling: Spelling) -> bool:
    """Whether a few sizes serve for all the rows, and each place lies somewhere within its size."""
    if spelling.box_format == "xyxy" or len(spelling.names) == 1:
        return False
    x, y, w, h = _numbers(columns, spelling)
    if not all(share.is_between(-0.1, 1).all() and (share > 0.5).any() for share in (x / w, y / h)):
        return False
    rows = pl.DataFrame(dict(zip(BOX, map(columns.get, spelling.names), strict=True))).drop_nulls()
    return rows.n_unique(["x", "y"]) >= max(_FEWEST, 2 * rows.n_unique(["w", "h"]))


def _mixes_units(columns: Columns, spelling: Spelling) -> bool:
    if len(spelling.names) == 1:
        return False
    a, b, c, d = _numbers(columns, spelling)
    return are_fractions(a, b) != are_fractions(c, d) and (a != a.round()).any()


def _agree(numbers: list[pl.Series], box: Named) -> bool:
    tolerance = 0.01 if are_fractions(*numbers, *box.values()) else _ROUNDING
    pairs = zip(numbers, box.values(), strict=True)
    return all(((one - other).abs() <= tolerance).all() for one, other in pairs)


def _beside_corners(columns: Columns, sized: Spelling, cornered: Spelling) -> Spelling:
    """A place and a size are the box, unless named corners show a centre, a far corner or fractions."""
    x, y, w, h = numbers = _numbers(columns, sized)
    box = corner_and_size(_numbers(columns, cornered), cornered.box_format)
    if _agree([x, y, w, h], box):
        return sized
    is_finer = are_fractions(*numbers) and not are_fractions(*box.values())
    if is_finer or _agree([x - w / 2, y - h / 2, w, h], box) or _agree([x - w, y - h, w, h], box):
        return cornered
    first, second = _names(columns, sized), _names(columns, cornered)
    if set(first) & set(second):
        raise columns.reading.error(
            f"its columns {' '.join(first)} and {' '.join(second)} give different boxes",
            "drop the columns that are not the box's",
        )
    return sized


def spelling_of(columns: Columns, layout: Layout) -> Spelling:
    """The user's choice, or else the first that makes sense. A table's later batches go by its first."""
    reading = columns.reading
    present = [spelling for spelling in SPELLINGS if columns.has(*spelling.names)]
    if not present:
        raise columns.missing("box: x y w h, xmin ymin xmax ymax, cx cy w h or a bbox list", "xmin")
    if columns.has("z"):  # Then `x` and `y` are a place in space, and any other box is the picture's.
        present.sort(key=lambda spelling: spelling.names[0] == "x")
    earlier = reading.box_columns.get(columns.table)
    for spelling in present:
        if any(map(columns.chosen, spelling.names)) or spelling.names == earlier:
            return spelling
    if layout.fixed or layout.box_format or reading.box_format or not columns.height:
        return present[0]
    sound = [spelling for spelling in present if not _has_image_sizes(columns, spelling)]
    if not sound:
        width, height = _names(columns, present[0])[2:]
        raise reading.error(
            f"its {width!r} and {height!r} look like the image's size, and no other columns give the box's",
            "name those with `columns={'YOURS': 'w'}`; if these are the box's, say so with "
            f"`{reading.option('box_format')}={present[0].box_format!r}`",
        )
    if len(sound) > 1:
        sound = [spelling for spelling in sound if not _mixes_units(columns, spelling)] or sound
    spelling, *others = sound
    cornered = [other for other in others if other.box_format == "xyxy" or other.names[0] == "xmin"]
    if spelling.box_format == "xywh" and len(spelling.names) == 4 and cornered:
        spelling = _beside_corners(columns, spelling, cornered[0])
    reading.box_columns[columns.table] = spelling.names
    return spelling
