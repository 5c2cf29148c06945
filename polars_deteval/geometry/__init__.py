"""The shapes that can be scored. Adding one is adding a file, and an entry to `GEOMETRIES`."""

from polars_deteval.errors import require_choice
from polars_deteval.geometry.base import Geometry, Outline
from polars_deteval.geometry.box import Boxes
from polars_deteval.geometry.given import GivenPairs
from polars_deteval.geometry.keypoints import Keypoints
from polars_deteval.geometry.mask import Masks
from polars_deteval.geometry.point import Points
from polars_deteval.geometry.rotated import RotatedBoxes
from polars_deteval.protocols import Protocol, resolve
from polars_deteval.tables import Tables

__all__ = ["GEOMETRIES", "Geometry", "Outline", "geometry_of", "settled"]

GEOMETRIES: dict[str, Geometry] = {
    geometry.name: geometry
    for geometry in (Boxes(), Masks(), Keypoints(), RotatedBoxes(), Points(), GivenPairs())
}


def geometry_of(protocol: Protocol) -> Geometry:
    """The geometry that a protocol scores. An unknown one is refused."""
    require_choice("geometry", protocol.geometry, GEOMETRIES)
    return GEOMETRIES[protocol.geometry]


def settled(protocol: Protocol, tables: Tables) -> Protocol:
    """The protocol of a run, with the geometry that its tables were read as."""
    protocol = resolve(protocol, geometry=tables._provenance.geometry)
    return geometry_of(protocol).fit(protocol, tables)
