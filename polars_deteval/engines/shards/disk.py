"""The `Exchange` of one machine: piles are files in the system's temporary folder."""

from __future__ import annotations

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile, gettempdir
from threading import Lock

from polars_deteval.engines.shards.exchange import Exchange, Frames, Partition, Shuffled, Work, pack, unpack
from polars_deteval.errors import InputError
from polars_deteval.support.progress import track


class _Pile:
    """Its file has no name, so nothing is left behind, however the process ends."""

    def __init__(self) -> None:
        self._file = TemporaryFile(prefix="deteval-")  # noqa: SIM115
        weakref.finalize(self, self._file.raw.close)
        self._lock = Lock()
        self.spans: dict[int, list[tuple[int, int]]] = defaultdict(list)

    def add(self, key: int, data: bytes) -> None:
        self.spans[key].append((self._file.tell(), len(data)))
        try:
            self._file.write(data)
            self._file.flush()
        except OSError as error:
            raise InputError(
                f"{gettempdir()} can't hold the shards ({error.strerror}); set TMPDIR to a larger disk"
            ) from None

    def read(self, key: int) -> Iterator[bytes]:
        for start, length in self.spans.get(key, ()):
            with self._lock:
                self._file.seek(start)
                data = self._file.read(length)
            yield data


def _keys(piles: Shuffled) -> list[int]:
    return sorted({key for pile in piles.values() for key in pile.spans})


def _group(piles: Shuffled, key: int) -> Frames:
    return unpack((name, data) for name, pile in piles.items() for data in pile.read(key))


def _stored(parcels: Iterable[Partition]) -> Shuffled:
    piles: dict[str, _Pile] = defaultdict(_Pile)
    for name, key, frame in parcels:
        piles[name].add(key, pack(frame))
    return dict(piles)


class DiskExchange(Exchange):
    """Works on one group at a time, with all of Polars' threads."""

    def put(self, parcels: Iterable[Partition]) -> Shuffled:
        return _stored(parcels)

    def run(self, description: str, work: Work, piles: Shuffled) -> Shuffled:
        return _stored(
            sent for key in track(_keys(piles), description) for sent in work(key, _group(piles, key))
        )

    def groups(self, piles: Shuffled) -> Iterator[tuple[int, Frames]]:
        return ((key, _group(piles, key)) for key in _keys(piles))
