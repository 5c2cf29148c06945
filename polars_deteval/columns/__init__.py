"""Recognises a table's columns by their usual names, and keeps the rest as metadata."""

import re
from collections.abc import Callable, Collection, Iterable
from functools import lru_cache

import polars as pl

from polars_deteval.columns.cells import EXPECTED
from polars_deteval.columns.reader import SOURCE, Reader
from polars_deteval.errors import InputError
from polars_deteval.messages import some

FRAME_NAMES = ("frame", "frameid", "frameindex", "frameidx", "framenumber", "framenum", "frameno")
TRACK_NAMES = ("trackid", "trackerid", "trackingid", "track")
SUBJECTS = ("patient", "subject", "video", "sequence", "study", "clip", "scene")
"""The names of columns whose images are related. Of several, the earlier usually holds the later."""
RUN_NAMES = "(model|run|checkpoint|ckpt|epoch|experiment)[ _-]?(name|id|version|path)?|version"
"""The pattern of the names of columns that tell runs apart. `sql/inputs.sql` has it too."""

# Each column's usual names, best first, as `simplify` leaves them.
ALIASES = {
    column: names.split()
    for column, names in {
        "image_id": "imageid imgid seriesuid scanid",
        "file_name": "filename imagename imagepath imagefile filepath",
        "image": f"image img file path stem {' '.join(FRAME_NAMES)}",
        "image_width": "imagewidth imgwidth",
        "image_height": "imageheight imgheight",
        "label": "label labelname classname categoryname class category name cls labels",
        "category_id": "categoryid classid labelid",
        "score": "score confidence conf probability prob scores",
        "bbox": "bbox box boxes boundingbox",
        "x": "x bboxx",
        "y": "y bboxy",
        "z": "z",
        "w": "w bboxw bboxwidth boxwidth boxw bw",
        "h": "h bboxh bboxheight boxheight boxh bh",
        "width": "width",
        "height": "height",
        "xmin": "xmin x1 left xtl",
        "ymin": "ymin y1 top ytl",
        "xmax": "xmax x2 right xbr",
        "ymax": "ymax y2 bottom ybr",
        "cx": "cx xc xcenter centerx xcentre centrex coordx",
        "cy": "cy yc ycenter centery ycentre centrey coordy",
        "cz": "cz zc zcenter centerz zcentre centrez coordz",
        "zmin": "zmin z1",
        "zmax": "zmax z2",
        "diameter": "diameter diametermm",
        "annotation_id": "annotationid",
        "detection_id": "detectionid",
        "id": "id",
        "area": "area",
        "iscrowd": "iscrowd",
        "ignore": "ignore",
        "difficult": "difficult",
    }.items()
}
_MEANINGS = {alias: column for column, aliases in ALIASES.items() for alias in aliases}


@lru_cache(maxsize=1024)
def simplify(name: str) -> str:
    """A name without its letter case, spaces, underscores and hyphens."""
    return re.sub(r"[\s_-]", "", name).lower()


def subject_of(name: str) -> str:
    """`patient` for `patient_id`, `PatientName` and `Patient no`. A sequence number is a place in one."""
    words = re.sub(r"^seq(?=id|name)", "sequence", re.sub(r"^detected_|[\W_]+", "", name.casefold()))
    return re.sub(
        r"((instance)?u?id|(file)?name|file|path|(?<!sequence)(no|num|number|idx|index))$", "", words
    )


def meaning(name: str, reading: Reader | None = None) -> str | None:
    """The column of `ALIASES` that a name stands for, after the user's renames."""
    for old, new in reading.renames.items() if reading else ():
        if simplify(old) == simplify(name):
            return _MEANINGS.get(simplify(new))
    return _MEANINGS.get(simplify(name))


def free_name(name: str, taken: Iterable[str]) -> str:
    """`name`, or `name_2` and so on, such that it differs from every taken name in more than letter case."""
    lowered = {other.lower() for other in taken}
    candidate, number = name or "column", 1
    while candidate.lower() in lowered:
        number += 1
        candidate = f"{name or 'column'}_{number}"
    return candidate


def set_aside(name: str, taken: Iterable[str], reading: Reader, table: str | None = None) -> str:
    """The `free_name` for a column, with a note if that is not its own."""
    free = free_name(name, taken)
    if free != name:
        reading.note("renamed_column", f"{name!r} is now {free!r}", table)
    return free


class Columns:
    """The columns of a frame that are not yet taken.

    They are held as Series under a neutral name, since Polars would read a name such as `*` as a pattern.
    """

    def __init__(self, frame: pl.DataFrame, reading: Reader, table: str, *, keep_own: bool = True) -> None:
        """With `keep_own`, a rename meant for another input never displaces a column of this one."""
        self.reading, self.table, self.height = reading, table, frame.height
        self.left = {series.name: series.alias("value") for series in frame.get_columns()}
        self.files = self.left.pop(SOURCE, None)
        self.names = list(self.left)
        moved = {}
        for old, new in self.reading.renames.items():
            found = [old] if old in self.left else [n for n in self.left if simplify(n) == simplify(old)]
            displaces = new in self.left or old == "image_id" or self.table == "categories"
            if found and not (keep_own and displaces):
                moved[new] = self.left.pop(found[0])
                self.reading.renamed.add(old)
        for new, values in moved.items():
            if new in self.left:
                free = set_aside(new, [*self.left, *moved], self.reading, self.table)
                self.left[free] = self.left.pop(new)
            self.left[new] = values
        self._chosen = list(moved)

    def find(self, column: str) -> str | None:
        """The name under which the frame holds a column: the user's choice first, then the most usual."""
        aliases = ALIASES.get(column, [simplify(column)])
        return min(
            (name for name in self.left if simplify(name) in aliases),
            key=lambda name: (name not in self._chosen, aliases.index(simplify(name)), name != column),
            default=None,
        )

    def get(self, column: str) -> pl.Series | None:
        """A column's values, which stay among those left."""
        return None if (name := self.find(column)) is None else self.left[name]

    def chosen(self, column: str) -> bool:
        """Whether the user's renames gave this column."""
        return self.find(column) in self._chosen

    def has(self, *columns: str) -> bool:
        return all(self.find(column) is not None for column in columns)

    def take(self, column: str, kind: Callable[[pl.Series], pl.Series] | None = None) -> pl.Series | None:
        """Remove a column and give it, converted by `kind`; None where there is no such column."""
        name = self.find(column)
        if name is None:
            return None
        values = self.left.pop(name)
        return values if kind is None else self.convert(values, kind, name)

    def require(self, column: str, kind: Callable[[pl.Series], pl.Series] | None = None) -> pl.Series:
        values = self.take(column, kind)
        if values is None:
            raise self.missing(f"{column} column", column)
        return values

    def convert(self, values: pl.Series, kind: Callable[[pl.Series], pl.Series], column: str) -> pl.Series:
        """The values as that `kind`. Those that don't fit become null, with a note."""
        typed = kind(values)
        if typed.null_count() > values.null_count():
            wrong = typed.is_null() & values.is_not_null()
            if values.dtype == pl.String:
                wrong &= values.str.strip_chars() != ""
            self.reject(values, wrong, column, EXPECTED[kind])
        return typed

    def reject(self, values: pl.Series, wrong: pl.Series, column: str, expected: str) -> None:
        rows = wrong.arg_true()
        details = [
            f"row {self.reading.rows_before + row + 1}, column {column}: {value!r:.80} is not {expected}"
            for row, value in zip(rows.to_list(), values.gather(rows).to_list(), strict=True)
        ]
        files = None if self.files is None else self.files.gather(rows)
        self.reading.note("column_type", details, self.table, files)

    def missing(self, what: str, example: str) -> InputError:
        return self.reading.error(
            f"has no {what} (its columns: {some(self.names, 20) or 'none'})",
            f"add it, or name it with `columns={{'YOURS': '{example}'}}`",
        )

    def finish(self, known: dict[str, pl.Series], reserved: Collection[str]) -> pl.DataFrame:
        """The known columns, then the rest as metadata under names that collide with nothing."""
        result = dict(known)
        for name, values in self.left.items():
            if values.dtype == pl.Object:
                values = pl.Series([None if v is None else str(v) for v in values], dtype=pl.String)
            if isinstance(values.dtype, pl.BaseExtension):  # A saved run couldn't restore it.
                values = values.ext.storage()
            free = set_aside(name, [*result, *reserved], self.reading, self.table)
            result[free] = values.cast(pl.String) if values.dtype == pl.Null else values
        if self.files is not None:
            result[SOURCE] = self.files
        return pl.DataFrame([values.alias(name) for name, values in result.items()])
