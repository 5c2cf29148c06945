"""Decides what the numbers of a YOLO line are.

After the class come a box, a polygon's points, or a box and keypoints; then a detection's score; then perhaps
a track id. Their count settles that, except that a box with keypoints may be as long as a polygon.
"""

from collections.abc import Sequence
from typing import NamedTuple

import polars as pl

from polars_deteval.readers.base import SOURCE, Reading
from polars_deteval.readers.parsing.lines import COUNT, field, numbers

NUMBERS = COUNT - 1
"""How many follow the class."""
ENDS_IN_INTEGER = field(-1).str.contains(r"^-?[0-9]+$")

_SAMPLED_LINES = 300
_MARGIN = 0.2
"""How far outside its box a keypoint may lie, as a share of the box."""


class KeypointShape(NamedTuple):
    """Ultralytics' `kpt_shape`."""

    points: int
    dimensions: int

    @property
    def numbers(self) -> int:
        """With the box."""
        return 4 + self.points * self.dimensions


def keypoint_shape(lines: pl.DataFrame, reading: Reading) -> KeypointShape | None:
    """The keypoints on these lines, if they have any: as the data set declares, or as the numbers show."""
    long = lines.filter((5 if reading.role != "detections" else 6) < NUMBERS)
    if (declared := reading.hints.get("kpt_shape")) is not None:
        return KeypointShape(*declared)
    counts = long.select(NUMBERS).to_series()
    if not long.height or counts.n_unique() > 2 or reading.geometry.name in ("mask", "rotated"):
        return None
    shortest = long.filter(counts == counts.min())
    sample = shortest.gather_every(max(1, shortest.height // _SAMPLED_LINES))
    rows = sample.select(numbers(1, NUMBERS)).to_series().to_list()
    if any(None in row for row in rows):
        return None
    after = [0, 1] if reading.role == "detections" else [0]
    if sample.select(ENDS_IN_INTEGER.all()).item():
        after.append(len(after))
    for dimensions in (3, 2):
        for extra in reversed(after):
            points, rest = divmod(len(rows[0]) - extra - 4, dimensions)
            shape = KeypointShape(points, dimensions)
            if points > 0 and not rest and _are_keypoints(rows, shape, reading, sample[SOURCE][0]):
                return shape
    return None


def _are_keypoints(rows: list[list[float]], shape: KeypointShape, reading: Reading, file: str) -> bool:
    """Keypoints lie in their box. So may a polygon's points, so something else must rule a polygon out."""
    people = []
    for row in rows:
        points = [row[at : at + shape.dimensions] for at in range(4, shape.numbers, shape.dimensions)]
        people.append((row[:4], [point for point in points if point[0] > 0 or point[1] > 0]))
    inside = [_is_inside(point, box) for box, points in people for point in points]
    if not inside or sum(inside) < 0.8 * len(inside):
        return False
    has_visibility = any(point[2:] == [2] for _, points in people for point in points)
    if reading.geometry.name == "keypoints" or has_visibility:
        return True
    if all(map(_is_parallelogram, rows)):
        return False
    unlike = [_is_unlike_a_polygon(box, points) for box, points in people if points]
    if sum(unlike) * 2 <= len(unlike):
        return False
    if shape.points < 3:
        if "kpt_shape" in reading.hints:  # A data.yaml without one says that they are polygons.
            return False
        raise reading.error(
            "its lines could be polygons, or boxes with keypoints; give --geometry mask or --geometry "
            "keypoints, or put kpt_shape in the data.yaml",
            file,
        )
    reading.note("read_as", f"the numbers after each box are read as {shape.points} keypoints")
    return True


def _is_inside(point: Sequence[float], box: Sequence[float]) -> bool:
    return all(abs(point[axis] - box[axis]) <= box[axis + 2] * (0.5 + _MARGIN) for axis in (0, 1))


def _is_parallelogram(row: Sequence[float]) -> bool:
    """As a rotated box is, even in fractions of an image that is not square."""
    return 8 <= len(row) <= 10 and all(
        abs(row[a] + row[a + 4] - row[a + 2] - row[a + 6]) < 0.005 for a in (0, 1)
    )


def _is_unlike_a_polygon(box: Sequence[float], points: Sequence[Sequence[float]]) -> bool:
    """Read as two more vertices, the size would be far from all others, or the centre in their middle."""
    far, central = [], []
    for axis in (0, 1):
        along = [point[axis] for point in points]
        low, high = min(*along, box[axis]), max(*along, box[axis])
        far.append(max(low - box[axis + 2], box[axis + 2] - high) > 2 * max(high - low, 0.05))
        central.append(abs(box[axis] - (low + high) / 2) < 0.25 * (high - low))
    return any(far) or (len(points) > 2 and all(central))
