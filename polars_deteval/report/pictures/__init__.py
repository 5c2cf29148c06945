"""Draws shapes and label maps over an image's picture. `templates/pictures.html` turns a drawing into SVG."""

from polars_deteval.report.pictures.files import Pictures, image_name
from polars_deteval.report.pictures.maps import LabelMaps, draw_maps
from polars_deteval.report.pictures.shapes import Drawing, Shape, draw, is_drawn, shapes_of

__all__ = [
    "Drawing",
    "LabelMaps",
    "Pictures",
    "Shape",
    "draw",
    "draw_maps",
    "image_name",
    "is_drawn",
    "shapes_of",
]
