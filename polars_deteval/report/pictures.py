"""Finds an image's picture below one folder, and cuts out the part around an error."""

from __future__ import annotations

import base64
import io
import logging
import os
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from polars_deteval.geometry.base import Outline, Position
from polars_deteval.readers.joining.pictures import PictureFolder

_CARD = (400, 300)
_CONTEXT = 1.8
_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP", "GIF", "PPM")


@dataclass(frozen=True)
class Card:
    """A picture with shapes over it, in the card's own pixels; or the `problem` that left it without one."""

    title: str
    lines: Sequence[str]
    jpeg: str = ""
    paths: Sequence[tuple[str, str]] = ()
    """`truth` or `detection`, and the SVG path of its shape."""
    problem: str = ""
    size: tuple[int, int] = _CARD


class _NoPictureError(Exception):
    """Its message is shown in place of the picture."""


def image_name(image: dict[str, Any]) -> str:
    """What a row of `images` is called."""
    return str(image.get("file_name") or image["image_id"])


def _path(outline: Outline, left: float, top: float, zoom: float) -> str:
    def line(positions: Sequence[Position]) -> str:
        return "M" + " ".join(f"{(x - left) * zoom:.1f},{(y - top) * zoom:.1f}" for x, y in positions)

    closed = [*outline.rings, *([point] for point in outline.points)]
    return "".join([*(f"{line(ring)}Z" for ring in closed), *map(line, outline.lines)])


def _window(outlines: Iterable[Outline], width: float, height: float) -> tuple[float, float, float, float]:
    """A region of the card's shape around the outlines, inside the frame as far as it fits."""
    aspect = _CARD[0] / _CARD[1]
    positions = [at for one in outlines for line in (*one.rings, *one.lines, one.points) for at in line]
    xs, ys = zip(*positions or [(0, 0), (width, height)], strict=True)
    left, right = (min(max(x, 0), width) for x in (min(xs), max(xs)))
    top, bottom = (min(max(y, 0), height) for y in (min(ys), max(ys)))
    across = max((right - left) * _CONTEXT, (bottom - top) * _CONTEXT * aspect, _CARD[0] / 2)
    across = min(across, max(width, height * aspect))

    def start(middle: float, size: float, extent: float) -> float:
        return (extent - size) / 2 if size > extent else min(max(middle - size / 2, 0), extent - size)

    down = across / aspect
    return start((left + right) / 2, across, width), start((top + bottom) / 2, down, height), across, down


def _decoded(path: Path) -> Image.Image:
    try:
        with warnings.catch_warnings(action="ignore"), Image.open(path, formats=_FORMATS) as stored:
            picture = ImageOps.exif_transpose(stored)
            if picture.mode.startswith(
                ("I", "F")
            ):  # over 8 bits, which a plain conversion would clip to white
                picture = picture.convert("F")
                extrema: Any = picture.getextrema()
                scale = 255 / ((extrema[1] - extrema[0]) or 1)
                picture = picture.point(lambda value: value * scale - extrema[0] * scale)
            return picture.convert("RGB")
    except (OSError, ValueError, SyntaxError, Image.DecompressionBombError):
        raise _NoPictureError("picture can't be read") from None


class Pictures:
    """The pictures below a folder. No name or link leads outside it."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self._folder = PictureFolder(folder)

    def card(
        self, image: dict[str, Any], title: str, lines: Sequence[str], shapes: Mapping[str, Outline]
    ) -> Card:
        """The part of a row of `images` around the shapes, or all of it. A resized copy serves as well."""
        [found] = self._folder.find([image_name(image)])
        if isinstance(found, str):
            return Card(title, lines, problem=found)
        try:
            picture = _decoded(found)
        except _NoPictureError as problem:
            return Card(title, lines, problem=str(problem))
        width, height = image.get("width") or 0, image.get("height") or 0
        if width <= 0 or height <= 0 or not shapes:
            width, height = picture.size
        scale = picture.width / width
        if abs(height * scale - picture.height) > 1 + 0.01 * picture.height:
            sizes = f"picture is {picture.width}×{picture.height}, but the truth says {width}×{height}"
            return Card(title, lines, problem=sizes)
        left, top, across, down = _window(shapes.values(), width, height)
        zoom = _CARD[0] / across
        # Only the part inside the frame is resampled; the rest of the card stays blank.
        x0, y0, x1, y1 = max(left, 0), max(top, 0), min(left + across, width), min(top + down, height)
        source = (x0 * scale, y0 * picture.height / height, x1 * scale, y1 * picture.height / height)
        source = (source[0], source[1], min(source[2], picture.width), min(source[3], picture.height))
        size = (max(round((x1 - x0) * zoom), 1), max(round((y1 - y0) * zoom), 1))
        canvas, jpeg = Image.new("RGB", _CARD, "#1c2430"), io.BytesIO()
        canvas.paste(picture.resize(size, box=source), (round((x0 - left) * zoom), round((y0 - top) * zoom)))
        canvas.save(jpeg, "JPEG", quality=80)
        paths = [(kind, _path(outline, left, top, zoom)) for kind, outline in shapes.items()]
        return Card(title, lines, base64.b64encode(jpeg.getvalue()).decode(), paths)


def missing_note(cards: Sequence[Card]) -> list[str]:
    """A sentence on the cards that have no picture, if there are any. It is logged too."""
    lacking = [card for card in cards if card.problem]
    if not lacking:
        return []
    example = f"{lacking[0].lines[-1]}: {lacking[0].problem}"
    note = f"{len(lacking)} of {len(cards)} pictures can't be shown, such as {example}."
    logging.getLogger("polars_deteval").warning("%s", note)
    return [note]
