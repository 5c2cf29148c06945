"""The shapes that can be scored, and how they are compared. Adding either is a file and an entry here."""

from typing import Any

import polars as pl

from polars_deteval.columns import Columns
from polars_deteval.errors import InputError, require_choice
from polars_deteval.geometry.base import Geometry, Outline, Similarity
from polars_deteval.geometry.boundary import BoundaryIoU
from polars_deteval.geometry.bounded import Bounded
from polars_deteval.geometry.box import Boxes, BoxIoU
from polars_deteval.geometry.box3d import IN_SPACE, Boxes3D
from polars_deteval.geometry.given import Given, GivenPairs
from polars_deteval.geometry.keypoints import OKS, Keypoints
from polars_deteval.geometry.mask import MaskIoU, Masks
from polars_deteval.geometry.point import Hit, Points
from polars_deteval.geometry.rotated import ProbIoU, RotatedBoxes, RotatedIoU
from polars_deteval.protocols import Protocol, resolve, rules_of
from polars_deteval.protocols.protocol import require_thresholds
from polars_deteval.tables import Tables, has_bounds

__all__ = ["GEOMETRIES", "SIMILARITIES", "Geometry", "Outline", "Similarity"]

GEOMETRIES: dict[str, Geometry] = {
    geometry.name: geometry
    for geometry in (Boxes(), Masks(), Keypoints(), RotatedBoxes(), Points(), Boxes3D(), GivenPairs())
}

_ALL = BoxIoU(), MaskIoU(), BoundaryIoU(), OKS(), RotatedIoU(), ProbIoU(), Hit(), *IN_SPACE, Given()
SIMILARITIES: dict[tuple[str, str], Similarity] = {(one.geometry, one.name): one for one in _ALL}
"""By geometry and name. A geometry's first is its default."""


def geometry_of(protocol: Protocol) -> Geometry:
    """The geometry that a protocol scores. An unknown one is refused."""
    require_choice("geometry", protocol.geometry, GEOMETRIES)
    return GEOMETRIES[protocol.geometry]


def if_finer(geometry: Geometry) -> Bounded | None:
    """The geometry, if its shapes are finer than the bounds that they come with."""
    return geometry if isinstance(geometry, Bounded) else None


def shapes_in(columns: Columns) -> list[Bounded]:
    """The finer geometries that a source has shapes of. Without boxes, it is scored by the first."""
    known = filter(None, map(if_finer, reversed(GEOMETRIES.values())))
    return [geometry for geometry in known if geometry.is_in(columns)]


def stored_geometry(name: str | None, rows: pl.DataFrame) -> str:
    """That of tables that were read before. Before geometries had names, there were two."""
    if name not in (None, Boxes.name):
        return str(name)
    return Boxes.name if has_bounds(rows) else Points.name


def default_similarity(geometry: Geometry) -> Similarity:
    return next(similarity for similarity in SIMILARITIES.values() if similarity.geometry == geometry.name)


def similarity_of(protocol: Protocol) -> Similarity:
    """How a protocol compares two shapes. One that its geometry doesn't have is refused."""
    geometry, name = geometry_of(protocol), protocol.similarity
    if name is None:
        return default_similarity(geometry)
    require_choice("similarity", name, dict.fromkeys(known for _, known in SIMILARITIES))
    if (geometry.name, name) not in SIMILARITIES:
        owners = [GEOMETRIES[owner].option for owner, known in SIMILARITIES if known == name]
        raise InputError(
            f"the similarity {name!r} can't compare {geometry.plural}",
            f"pass {' or '.join(owners)}, or leave out `similarity=`",
        )
    similarity = SIMILARITIES[geometry.name, name]
    if not similarity.lower_is_better:
        require_thresholds(protocol.iou_thresholds, 1)
    return similarity


def overlap_of(protocol: Protocol) -> Similarity:
    """The protocol's similarity or, where that is a distance, its geometry's overlap."""
    similarity = similarity_of(protocol)
    return default_similarity(geometry_of(protocol)) if similarity.lower_is_better else similarity


def scope(protocol: Any) -> str:
    """Any task's protocol and what it scores, as they stand beside every number: `coco on boxes`."""
    if not isinstance(protocol, Protocol):
        return f"{protocol} on {protocol._scored}"
    geometry = geometry_of(protocol)
    return f"{protocol} on {geometry.plural if geometry.columns else 'given pairs'}"


def fitted(protocol: Protocol, tables: Tables) -> Protocol:
    """The protocol with the settings that its geometry takes from the tables. Misfits are refused."""
    geometry = geometry_of(protocol)
    if similarity_of(protocol) is default_similarity(geometry) and rules_of(protocol).similarity is None:
        protocol = resolve(protocol, similarity=None)  # Naming the default changes nothing.
    return geometry.fit(protocol, tables)
