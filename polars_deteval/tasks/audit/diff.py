"""Compares two exports of one data set."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any, Unpack

import polars as pl

from polars_deteval.analysis.audit.changes import CHANGES, agreement, compare_exports
from polars_deteval.analysis.audit.shapes import is_in_pixels
from polars_deteval.errors import InputError, require_choice
from polars_deteval.formats import ReadOptions, Source, read
from polars_deteval.geometry import geometry_of
from polars_deteval.protocols import Protocol, protocol_of, resolve, rules_of
from polars_deteval.support.options import takes
from polars_deteval.tables import Input, Tables, has_bounds
from polars_deteval.tasks.audit.reading import read_sized, stayed_fractions
from polars_deteval.validation.detection import validated
from polars_deteval.validation.running.suites import shipped_suite
from polars_deteval.validation.shapes import image_sizes


@dataclass(frozen=True, eq=False, repr=False)
class Diff:
    """What changed from one export to another, and how far the two agree."""

    geometry: str
    images: pl.DataFrame
    """A row per image that was `added`, `removed` or `resized`."""
    classes: pl.DataFrame
    """A row per class that was `added` or `removed`."""
    findings: pl.DataFrame
    """What was left out of either export, such as rows, splits or finer shapes."""
    _objects: pl.DataFrame
    _inputs: tuple[Input, ...]

    @property
    def changes(self) -> pl.DataFrame:
        """A row per object that changed, with its ids, class and bounds in each export.

        `change` is the first that applies of `added`, `removed`, `relabelled`, `moved` and
        `attribute_changed`. The columns `shift` and `attributes` show the others.
        """
        return self._objects.remove(change="unchanged").drop("agree")

    @property
    def counts(self) -> dict[str, int]:
        """The objects by their change, then the images and the classes by theirs."""
        counts = {change: int((self._objects["change"] == change).sum()) for change in CHANGES}
        for change in ("added", "removed", "resized"):
            counts[f"images_{change}"] = int((self.images["change"] == change).sum())
        for change in ("added", "removed"):
            counts[f"classes_{change}"] = int((self.classes["change"] == change).sum())
        return counts

    def agreement(self, by: str | None = None) -> pl.DataFrame:
        """`F1`, `mean_iou` and Cohen's `kappa` over the shared images: one row, or one `by="label"`.

        They are the same whichever export comes first. An undefined one is null.

        >>> de.diff("examples/truth.json", "examples/truth.json").agreement()["F1"].item()
        1.0
        """
        if by is not None:
            require_choice("by", by, ["label"])
        return agreement(self._objects, per_class=by is not None)

    def __repr__(self) -> str:
        return f"Diff({', '.join(f'{name}={count}' for name, count in self.counts.items() if count)})"


@takes(ReadOptions)
def diff(
    old: Source,
    new: Source,
    *,
    protocol: str | Protocol | None = None,
    geometry: str | None = None,
    sigmas: Sequence[float] | None = None,
    tolerance: float = 2.0,
    iou_threshold: float = 0.5,
    allow: Iterable[str] = (),
    **options: Unpack[ReadOptions],
) -> Diff:
    """Compare two exports, of any formats. Images are paired by name, and objects by their shapes.

    protocol, geometry, sigmas: Which shapes are compared, and how they overlap, as in `evaluate`.
    tolerance: An object has moved if an edge lies this many pixels or more from where it was. Less is a
        format's rounding. A 3-D box has moved if it has lost so many hundredths of its overlap.
    iou_threshold: Two annotators agree on an object's place if their shapes overlap by this much.
    allow: Critical rules to make warnings. Any other critical finding raises `ValidationError`.

    These say how both exports are read:

    {options}

    >>> old = pl.DataFrame({"image_id": [1, 1], "label": "cat", "x": [0, 90], "y": 0, "w": 40, "h": 30})
    >>> diff(old, old.with_columns(x=pl.Series([4.0, 90.3])))
    Diff(moved=1, unchanged=1)
    """
    if not (isinstance(tolerance, Real) and 0 < tolerance <= 1000):
        raise InputError(f"the tolerance is {tolerance!r}", "give a number of pixels above 0, such as 2")
    if not (isinstance(iou_threshold, Real) and 0 < iou_threshold <= 1):
        raise InputError(f"IoU threshold {iou_threshold!r} is not in (0, 1]", "give a fraction such as 0.5")
    shape: dict[str, Any] = {"geometry": geometry, "sigmas": sigmas}
    given = {name: value for name, value in shape.items() if value is not None}
    settings = resolve(protocol, ignore_labels=(), **given)  # Regions change like any other object.
    if not geometry_of(settings).columns:
        raise InputError(f"the geometry {settings.geometry!r} has no shapes to compare", "choose another")
    allow = [allow] if isinstance(allow, str) else list(allow)
    sides = _read_both(old, new, settings, options)
    if len(shapes := {protocol_of(side).geometry for side in sides}) > 1:
        raise InputError(
            f"the exports hold different shapes ({', '.join(sorted(shapes))})", "choose one with `geometry=`"
        )
    settings = protocol_of(sides[0])
    (before, old_findings), (after, new_findings) = (validated(side, settings, allow=allow) for side in sides)
    filled = [side.annotations for side in (before, after) if side.annotations.height]
    if tolerance >= 1 and any(has_bounds(rows) and not is_in_pixels(rows) for rows in filled):
        form = "" if rules_of(settings).takes_fractions else "their form with `truth_box_format=` and "
        raise InputError(
            "the boxes are fractions of their images, so none could move by pixels",
            f"give {form}the images' sizes with `images=`, or a fraction such as `tolerance=0.002`",
        )
    # Other warnings are about scores, and would only bury the changes.
    on_reading = [*allow, *(expectation.rule for expectation in shipped_suite("notes").expectations)]
    is_shown = pl.col("rule").is_in(on_reading) & (pl.col("severity") == "warning")
    is_shown |= pl.col("rule").is_in(["unread_split", "unused_geometry"])  # These go uncompared.
    findings = pl.concat(
        rows.filter(is_shown).with_columns(table_name=f"{side} " + pl.col("table_name"))
        for side, rows in (("old", old_findings), ("new", new_findings))
    )
    objects, images, classes = compare_exports(before, after, settings, tolerance, iou_threshold)
    inputs = before._provenance.inputs + after._provenance.inputs
    return Diff(settings.geometry, images, classes, findings, objects, inputs)


def _read_both(old: Source, new: Source, protocol: Protocol, options: ReadOptions) -> tuple[Tables, Tables]:
    """An export that doesn't give its images' sizes, as YOLO's may not, takes them from the other."""

    def sizes(tables: Tables) -> pl.DataFrame | None:
        known = tables.images.join(image_sizes(tables.images), on="image_id", how="semi")
        columns = [name for name in ("image_id", "file_name", "width", "height") if name in known.columns]
        return known.select(columns) if known.height else None

    try:
        before = read(old, protocol=protocol, **options)
    except InputError as error:
        try:
            after = read(new, protocol=protocol, **options)
        except InputError:
            raise error from None
        return read_sized(old, None, protocol, options, sizes(after)), after
    after = read_sized(new, None, protocol, options, sizes(before))
    if stayed_fractions(before) and not stayed_fractions(after):
        before = read_sized(old, None, protocol, options, sizes(after))
    return before, after
