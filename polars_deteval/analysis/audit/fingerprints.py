"""Decodes each picture once, and finds the pictures that are copies of one another."""

import hashlib
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

import imagehash
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from polars_deteval.analysis.audit import thumbnails
from polars_deteval.analysis.audit.candidates import PossibleCopies, by_hash, by_layout
from polars_deteval.analysis.audit.pictures import Fingerprint
from polars_deteval.formats.joining.pictures import opened, orientation, shown_size, upright
from polars_deteval.support.threads import in_threads

_HASH_SIDE = 16
_BATCH = 256
_MIN_SHARED_DETAIL = 0.7
_CROPPED = 0.02
"""How far a window's edge lies inside the picture for a copy to be called cropped."""


def _fingerprint(path: Path) -> Fingerprint:
    try:
        with opened(path) as stored:
            width, height = shown_size(stored)
            if width * height > (Image.MAX_IMAGE_PIXELS or width * height):
                return Fingerprint(f"too large to check, at {width}×{height}")
            is_turned, turn = (width, height) != stored.size, orientation(stored)
            small = upright(_small_grey(stored), turn)
        with path.open("rb") as file:
            digest = hashlib.file_digest(file, "sha256").hexdigest()
    except OSError as error:
        return Fingerprint(f"can't be opened: {error.strerror}" if error.strerror else str(error))
    bits = np.packbits(imagehash.phash(small, _HASH_SIDE).hash).tobytes()
    # Averaging blocks would alias, and a crop, whose blocks lie elsewhere, would differ from its original.
    thumbnail = small.resize((thumbnails.SIDE, thumbnails.SIDE), Image.Resampling.LANCZOS)
    return Fingerprint(None, width, height, is_turned, digest, bits, thumbnail.tobytes())


def _small_grey(stored: Image.Image) -> Image.Image:
    """The picture as a grey square of twice a thumbnail's side."""
    side = 2 * thumbnails.SIDE
    # A JPEG decodes several times faster at a fraction of its size.
    _, box = stored.draft("L", (2 * side, 2 * side)) or (None, None)
    is_deep = stored.mode.startswith(("I", "F"))
    small = stored.convert("F" if is_deep else "L").resize((side, side), Image.Resampling.BICUBIC, box)
    if is_deep:  # Converting more than 8 bits would clip them to white.
        values = np.nan_to_num(np.asarray(small, np.float64))
        small = Image.fromarray(((values - values.min()) * 255 / (np.ptp(values) or 1)).astype(np.uint8))
    return small


def fingerprints(paths: Iterable[Path]) -> dict[Path, Fingerprint]:
    """Each file's fingerprint, or its problem."""
    distinct = list(dict.fromkeys(paths))
    with warnings.catch_warnings(action="ignore"):
        return dict(zip(distinct, in_threads(_fingerprint, distinct, "Reading pictures"), strict=True))


def _stacked(rows: Iterable[bytes], *shape: int) -> NDArray[np.uint8]:
    return np.frombuffer(b"".join(rows), np.uint8).reshape(-1, *shape)


def _thumbnails(pictures: Sequence[Fingerprint]) -> thumbnails.Thumbnails:
    return _stacked((one.thumbnail for one in pictures), thumbnails.SIDE, thumbnails.SIDE)


def _kind(window: thumbnails.Floats) -> str:
    changes = ["mirrored"] if window[1, 0] > window[1, 1] else []
    if np.abs(np.sort(window) - thumbnails.WHOLE).max() > _CROPPED:
        changes.append("cropped")
    return f"{' and '.join(changes) or 'resized or recompressed'} copy"


def _confirmed(
    found: PossibleCopies, wholes: thumbnails.Thumbnails, parts: thumbnails.Thumbnails, *, align: bool
) -> Iterator[tuple[int, int, str]]:
    """The candidates that are copies, each with its kind."""
    for start in range(0, len(found.whole), _BATCH):
        rows = slice(start, start + _BATCH)
        whole, part, windows = found.whole[rows], found.part[rows], found.window[rows]
        if align:
            kept = thumbnails.may_align(wholes[whole], parts[part], windows)
            whole, part = whole[kept], part[kept]
            windows = thumbnails.aligned(wholes[whole], parts[part], windows[kept])
        alike = thumbnails.are_copies(thumbnails.overlaid(wholes[whole], parts[part], windows))
        yield from zip(whole[alike].tolist(), part[alike].tolist(), map(_kind, windows[alike]), strict=True)


def look_alikes(
    queries: Sequence[Fingerprint], references: Sequence[Fingerprint], *, reframed: bool = True
) -> dict[tuple[int, int], str]:
    """The kind of copy by the index of a query and of a reference, for a few references of each query.

    `reframed` says whether mirrored and cropped copies count. Either side may hold the crop.
    """
    own, others = _thumbnails(queries), _thumbnails(references)
    hashes = (_stacked((one.phash for one in side), _HASH_SIDE**2 // 8) for side in (queries, references))
    found = list(_confirmed(by_hash(*hashes), own, others, align=False))
    if reframed:
        found += _confirmed(by_layout(own, others), own, others, align=True)
        backwards = _confirmed(by_layout(others, own), others, own, align=True)
        found += [(part, whole, kind) for whole, part, kind in backwards]
    return {(query, reference): kind for query, reference, kind in reversed(found)}


def show_one_scene(firsts: Sequence[Fingerprint], seconds: Sequence[Fingerprint]) -> list[bool]:
    """Pair by pair, whether two pictures are as alike as frames that follow one another."""
    batches = (slice(start, start + _BATCH) for start in range(0, len(firsts), _BATCH))
    pairs = ((_thumbnails(firsts[rows]), _thumbnails(seconds[rows])) for rows in batches)
    return [bool(alike) for pair in pairs for alike in thumbnails.shared_detail(*pair) >= _MIN_SHARED_DETAIL]
