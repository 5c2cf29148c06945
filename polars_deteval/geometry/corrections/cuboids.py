"""How 3-D boxes may have been misread: by the conventions in which their libraries differ."""

import math
from collections.abc import Iterator, Mapping
from itertools import permutations

import polars as pl

from polars_deteval.geometry.corrections import Correction, Examples, with_columns
from polars_deteval.messages import Message

PARTS = {
    name: pl.col("box3d").list.get(place, null_on_oob=True)
    for place, name in enumerate(("x", "y", "z", "length", "width", "height", "yaw"))
}
_X, _Y, _Z, _LENGTH, _WIDTH, _HEIGHT, _YAW = PARTS.values()
_TURN = "give the length along the heading, and the yaw in radians from x towards y"
_LEVEL = "give the centre on both sides; in KITTI's files, the centre of the bottom"
_AXES = "give both sides in one coordinate system, with z up"


def _correction(cause: str, remedy: str, parts: Mapping[str, pl.Expr]) -> Correction:
    change = with_columns(box3d=pl.concat_list(*(PARTS | dict(parts)).values()))
    # A model that is unsure of headings turns some boxes by itself.
    return Correction(
        Message(cause, remedy),
        change,
        in_honest_runs="sometimes" if remedy == _TURN else "never",
        either_side=True,
    )


def yaw_corrections() -> Iterator[Correction]:
    """Those that leave a car on the road ahead as it is."""
    yield _correction("with the sign of the yaw reversed", _TURN, {"yaw": -_YAW})
    seen = "with the yaw as the angle at which the sensor sees each, like KITTI's alpha"
    yield _correction(seen, _TURN, {"yaw": _YAW + pl.arctan2(_Y, _X)})._replace(either_side=False)


def cuboid_corrections(examples: Examples) -> Iterator[Correction]:
    yield _correction("with length and width exchanged", _TURN, {"length": _WIDTH, "width": _LENGTH})
    yield from yaw_corrections()
    yield _correction("with the yaw measured clockwise from y", _TURN, {"yaw": math.pi / 2 - _YAW})
    yield _correction("with the yaw in degrees", _TURN, {"yaw": _YAW.radians()})._replace(either_side=False)
    yield _correction("raised by half their height, from bottom to centre", _LEVEL, {"z": _Z + _HEIGHT / 2})
    yield _correction("lowered by half their height, from centre to bottom", _LEVEL, {"z": _Z - _HEIGHT / 2})
    if examples.is_one_class:  # All the classes share their axes.
        return
    yield _correction("mirrored in y", _AXES, {"y": -_Y, "yaw": -_YAW})
    axes, sides = ("x", "y", "z"), ("length", "width", "height")
    for order in list(permutations(range(3)))[1:]:
        centre, size = (
            {names[place]: PARTS[name] for place, name in zip(order, names, strict=True)}
            for names in (axes, sides)
        )
        yield _correction(f"with the axes in the order {', '.join(centre)}", _AXES, centre | size)
        yield _correction(f"with the centre in the order {', '.join(centre)}", _AXES, centre)
        if order != (1, 0, 2):
            yield _correction(f"with the sizes in the order {', '.join(size)}", "put them in order", size)
