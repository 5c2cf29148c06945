"""The `Exchange` of one machine: datasets are files in the system's temporary folder."""

import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator
from tempfile import TemporaryFile, gettempdir
from threading import Lock

from polars_deteval.engines.shards.exchange import Datasets, Exchange, Frames, Partition, Work, pack, unpack
from polars_deteval.errors import InputError
from polars_deteval.support.progress import track


class _DiskDataset:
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
                f"{gettempdir()} can't hold the shards ({error.strerror})", "set TMPDIR to a larger disk"
            ) from None

    def read(self, key: int) -> Iterator[bytes]:
        for start, length in self.spans.get(key, ()):
            with self._lock:
                self._file.seek(start)
                data = self._file.read(length)
            yield data


def _keys(datasets: Datasets) -> list[int]:
    return sorted({key for dataset in datasets.values() for key in dataset.spans})


def _group(datasets: Datasets, key: int) -> Frames:
    return unpack((name, data) for name, dataset in datasets.items() for data in dataset.read(key))


class DiskExchange(Exchange):
    """Works on one group at a time, with all of Polars' threads."""

    def put(self, partitions: Iterable[Partition]) -> Datasets:
        datasets: dict[str, _DiskDataset] = defaultdict(_DiskDataset)
        for name, key, frame in partitions:
            datasets[name].add(key, pack(frame))
        return dict(datasets)

    def run(self, description: str, work: Work, datasets: Datasets) -> Datasets:
        keys = track(_keys(datasets), description)
        return self.put(sent for key in keys for sent in work(key, _group(datasets, key)))

    def groups(self, datasets: Datasets) -> Iterator[tuple[int, Frames]]:
        return ((key, _group(datasets, key)) for key in _keys(datasets))
