"""Masks that annotation tools store as pixels. This loads NumPy, so it is imported only for those."""

import base64
import io
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image

from polars_deteval.formats.drawn import Annotation
from polars_deteval.geometry.mask import encode_patch

MAX_MASK_PIXELS = 100_000_000


def of_runs(rle: str, width: int, height: int) -> NDArray[Any]:
    """CVAT's runs go along the rows of the mask's own box, and start with off."""
    runs = [int(run) for run in rle.split(",")]
    if min(runs) < 0 or sum(runs) != width * height:
        raise ValueError(f"its runs add up to {sum(runs)}, not to {width} by {height}")
    return np.repeat(np.arange(len(runs)) % 2 == 1, runs).reshape(height, width)


def of_png(png: str, width: int, height: int) -> NDArray[Any]:
    """LabelMe's picture of the mask's own box."""
    try:
        with Image.open(io.BytesIO(base64.b64decode(png)), formats=["PNG"]) as picture:
            if picture.size != (width, height):
                raise ValueError(f"a mask of {picture.size} pixels has the points of one of {width, height}")
            return np.asarray(picture.convert("L")) > 0
    except (OSError, Image.DecompressionBombError):
        raise ValueError("a mask is not a PNG picture") from None


def brush(rle: Sequence[int], width: int, height: int) -> Annotation | None:
    """The pixels of Label Studio's brush that are not transparent, if there are any.

    It is the whole picture's RGBA values, as a stream of bits. A header gives the number of values, the bits
    of a value, and four widths for a run's length. Each run then says whether it repeats one value or lists
    them, which of the widths it has, and its length.
    """
    if not isinstance(rle, list) or width * height > MAX_MASK_PIXELS:
        raise ValueError(f"a brush needs a list of bytes, and at most {MAX_MASK_PIXELS:,} pixels")
    data, position = bytes(rle), 0
    bits = np.unpackbits(np.frombuffer(data, np.uint8))

    def take(count: int) -> int:
        nonlocal position
        start, position = position, position + count
        if position > len(bits):
            raise ValueError("a brush is cut short")
        return int.from_bytes(data[start // 8 : (position + 7) // 8]) >> (-position % 8) & (1 << count) - 1

    total, value_bits, length_bits = take(32), take(5) + 1, [take(4) + 1 for _ in range(4)]
    if total != 4 * width * height:
        raise ValueError(f"a brush has {total // 4:,} pixels, and its picture {width} by {height}")
    painted, start = np.zeros(width * height, bool), 0
    while start < total:
        repeats, length = take(1), take(length_bits[take(2)]) + 1
        pixels = slice(start // 4, (start + length) // 4)  # Those whose alpha is in the run.
        if repeats:
            painted[pixels] = take(value_bits) > 0
        else:
            values = bits[position : position + length * value_bits].reshape(length, value_bits)
            painted[pixels] = values[3 - start % 4 :: 4].any(axis=1)
            position += length * value_bits
        start += length
    picture = painted.reshape(height, width)
    rows, columns = np.flatnonzero(picture.any(axis=1)), np.flatnonzero(picture.any(axis=0))
    if not len(rows):
        return None
    left, top, right, bottom = int(columns[0]), int(rows[0]), int(columns[-1]) + 1, int(rows[-1]) + 1
    return Annotation((left, top, right, bottom), bitmap=lambda: picture[top:bottom, left:right])


def merged(parts: Sequence[Annotation], bounds: Sequence[float], size: Sequence[Any]) -> dict[str, Any]:
    """One mask of these bitmaps, which lie within `bounds` in an image of that `size`."""
    (left, top, right, bottom), (width, height) = map(int, bounds), map(int, size)
    if not (0 <= left < right <= width and 0 <= top < bottom <= height) or width * height >= 2**31:
        raise ValueError(f"a mask does not lie in its image of {width} by {height}")
    if (bottom - top) * (right - left) > MAX_MASK_PIXELS:
        raise ValueError(f"a mask is past the limit of {MAX_MASK_PIXELS:,} pixels; COCO's have none")
    pixels = np.zeros((bottom - top, right - left), bool)
    for part in parts:
        x0, y0, x1, y1 = map(int, part.bounds)
        if part.bitmap is not None:
            pixels[y0 - top : y1 - top, x0 - left : x1 - left] |= part.bitmap()
    return encode_patch(pixels, left, top, height, width)
