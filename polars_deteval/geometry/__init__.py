"""The shapes that can be scored. Adding one is adding a file, and an entry to `GEOMETRIES`."""

from polars_deteval.errors import require_choice
from polars_deteval.geometry.base import Geometry, Outline
from polars_deteval.geometry.box import Boxes
from polars_deteval.geometry.given import GivenPairs
from polars_deteval.geometry.point import Points
from polars_deteval.protocols import Protocol

__all__ = ["GEOMETRIES", "Geometry", "Outline", "geometry_of"]

GEOMETRIES: dict[str, Geometry] = {geometry.name: geometry for geometry in (Boxes(), Points(), GivenPairs())}


def geometry_of(protocol: Protocol) -> Geometry:
    """The geometry that a protocol scores. An unknown one is refused."""
    require_choice("geometry", protocol.geometry, GEOMETRIES)
    return GEOMETRIES[protocol.geometry]
