"""Reads the numbers that a label map file stores, never the picture that a viewer would show."""

from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np
from numpy.typing import NDArray
from PIL import Image, UnidentifiedImageError

from polars_deteval.errors import InputError

# Pillow stretches 2- and 4-bit grey to 0..255, inverts a TIFF whose zero is white, and drops a byte's sign.
_STRETCH = {"L;2": 85, "L;4": 17}
_PHOTOMETRIC, _WHITE_IS_ZERO = 262, 0
_SAMPLE_FORMAT, _SIGNED = 339, (2,)
_SUBFILE_TYPE, _OVERVIEW = 254, 1
_SHORT_PALETTE = 64


def read_map(path: Path) -> NDArray[Any]:
    """A file's grey values or palette indices, or (rows, columns, 3) colours."""
    try:
        return _read_array(path) if path.suffix.lower() == ".npy" else _read_image(path)
    except UnidentifiedImageError:
        cause = "it is not a PNG or TIFF of a known kind (JPEG is lossy, and invents labels)"
        remedy = "save it as PNG"
    except Image.DecompressionBombError:
        cause, remedy = f"it has over {2 * (Image.MAX_IMAGE_PIXELS or 0):,} pixels", "cut it into tiles"
    except InputError as error:
        cause, remedy = error.cause, error.remedy
    except (OSError, ValueError, SyntaxError, EOFError, OverflowError, TypeError, TokenError) as error:
        cause, remedy = str(error), "save it again"
    raise InputError(f"{path} can't be read as a label map: {cause}", remedy)


def _read_array(path: Path) -> NDArray[Any]:
    try:
        # Mapping refuses pickles, and a header that promises more than the file holds.
        return np.asarray(np.lib.format.open_memmap(path, mode="r"))
    except ValueError as error:
        raise InputError(f"it is cut short, pickled or not .npy ({error})", "save a plain array") from None


def _pages(image: Image.Image) -> int:
    """The number of pictures in a file. A GeoTIFF's overviews (reduced copies) don't count."""
    pages = 1
    for page in range(1, getattr(image, "n_frames", 1)):
        image.seek(page)
        if not getattr(image, "tag_v2", {}).get(_SUBFILE_TYPE, 0) & _OVERVIEW:
            pages += 1
    image.seek(0)
    return pages


def _read_image(path: Path) -> NDArray[Any]:
    with Image.open(path, formats=["PNG", "TIFF"]) as image:
        image.verify()  # decoding alone skips a PNG's checksums
    with Image.open(path, formats=["PNG", "TIFF"]) as image:
        if (pages := _pages(image)) > 1:
            raise InputError(f"it has {pages} pages", "save each as a file of its own")
        arguments = image.tile[0].args if image.tile else ""
        layout = str(arguments[0] if isinstance(arguments, tuple) else arguments)
        tags = getattr(image, "tag_v2", {})
        if "jpeg" in image.info.get("compression", ""):
            raise InputError("its JPEG compression is lossy, and invents labels", "save it as PNG")
        if len(image.getbands()) > 1 and (";16" in layout or image.mode not in ("LA", "PA", "RGB", "RGBA")):
            raise InputError(f"its pixels are {layout}", "save it as grey, palette or 8-bit RGB")
        values = np.asarray(image)
        if image.mode in ("1", "L") and tags.get(_PHOTOMETRIC) == _WHITE_IS_ZERO:
            values = ~values
        if image.mode == "L" and tags.get(_SAMPLE_FORMAT) == _SIGNED:
            values = values.view(np.int8)
        if layout[:3] in _STRETCH:
            values = values // _STRETCH[layout[:3]]
        return _without_alpha(values) if image.mode.endswith("A") else values


def _short_palette(path: Path) -> dict[int, tuple[int, ...]]:
    """The colour of each index that has one of its own, if a PNG has few. Only its header is read."""
    unreadable = OSError, ValueError, SyntaxError, Image.DecompressionBombError
    with suppress(*unreadable), Image.open(path, formats=["PNG"]) as image:
        data = bytes(image.palette.palette) if image.palette else b""
        colours = [tuple(data[start : start + 3]) for start in range(0, len(data), 3)]
        counts = Counter(colours)
        if len(counts) <= _SHORT_PALETTE:
            return {index: colour for index, colour in enumerate(colours) if counts[colour] == 1}
    return {}


def clashing_palettes(paths: Sequence[Path]) -> list[str]:
    """Indices that change their colour from file to file, as when an optimiser drops the unused colours."""
    first: dict[int, tuple[tuple[int, ...], Path]] = {}
    clashes = {}
    for path in paths:
        for index, colour in _short_palette(path).items():
            known, where = first.setdefault(index, (colour, path))
            if known != colour:
                clashes[index] = f"{index} is {known} in {where.name} and {colour} in {path.name}"
    return list(clashes.values())


def _without_alpha(values: NDArray[Any]) -> NDArray[Any]:
    """Drop transparency that adds nothing: none at all, or a clear black background under opaque labels."""
    colours, alpha = values[..., :-1], values[..., -1]
    if alpha.min() != 255 and not np.array_equal(alpha > 0, colours.any(axis=-1)):
        raise InputError("its transparency may hold labels", "save the labels alone, with no alpha channel")
    return colours if colours.shape[-1] == 3 else colours[..., 0]
