"""The shapes that can be scored. Adding one is adding a file, and an entry to `GEOMETRIES`."""

from polars_deteval.errors import InputError, require_choice
from polars_deteval.geometry.base import Geometry, Outline
from polars_deteval.geometry.box import Boxes
from polars_deteval.geometry.given import GivenPairs
from polars_deteval.geometry.keypoints import Keypoints
from polars_deteval.geometry.mask import Masks
from polars_deteval.geometry.point import Points
from polars_deteval.geometry.rotated import RotatedBoxes
from polars_deteval.protocols import Protocol, resolve, varied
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
    """The protocol of a run, with the geometry that its tables were read as. An option for another is refused."""
    provenance = tables._provenance
    protocol = resolve(protocol, geometry=provenance.geometry)
    chosen = varied(protocol)
    if "sigmas" in chosen and "keypoints" not in geometry_of(protocol).columns:
        raise InputError("--sigmas is for --geometry keypoints; add that, or leave it out")
    made_boxes = protocol.geometry == "box" and "boxes_from_shapes" in provenance.notes["rule"]
    if made_boxes and "mask_area" in tables.detections.columns:
        return resolve(protocol, detection_area=protocol.detection_area or "mask")  # as in pycocotools
    if chosen.get("detection_area") == "mask" and "mask" not in geometry_of(protocol).columns:
        raise InputError("--detection-area mask is for --geometry mask; add that, or leave it out")
    return protocol
