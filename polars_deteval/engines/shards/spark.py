"""The `Exchange` of a Spark cluster: a step's partitions are the rows of one persisted DataFrame.

A partition travels as Arrow bytes, so Spark shuffles a few large rows and never converts a Polars type.
"""

import os
import re
import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import partial, reduce
from itertools import groupby
from pathlib import Path
from typing import Any, NamedTuple

import polars as pl
import pyarrow as pa
from pyspark import StorageLevel
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as sql

from polars_deteval.engines.shards.exchange import (
    HEAD_ROWS,
    Datasets,
    Exchange,
    Frames,
    Partition,
    Remote,
    Work,
    pack,
    unpack,
)
from polars_deteval.engines.shards.source import parquet_files
from polars_deteval.errors import InputError
from polars_deteval.formats.reading import Reading

_SCHEMA = pa.schema({"name": pa.string(), "key": pa.int64(), "origin": pa.int64(), "data": pa.binary()})
_DDL = "name string, key long, origin long, data binary"
_POSITION = "__position__"
_REFUSAL = "refusal"
_SPARK_TYPES = {pl.Int64(): "long", pl.Float64(): "double", pl.String(): "string"}


def _record(partition: Partition, origin: int) -> pa.RecordBatch:
    return pa.record_batch(
        [[partition.name], [partition.key], [origin], [pack(partition.frame)]], schema=_SCHEMA
    )


def _applied(work: Work, partitions: DataFrame, groups: int) -> DataFrame:
    def apply(table: Any) -> Any:
        table, key = table.sort_by("origin"), table["key"][0].as_py()
        frames = unpack(zip(table["name"].to_pylist(), table["data"].to_pylist(), strict=True))
        try:
            sent = [_record(partition, key) for partition in work(key, frames)]
        except InputError as error:  # Spark would retry it, and bury it in a traceback
            words = pl.DataFrame({"cause": [error.cause], "remedy": [error.remedy]})
            sent = [_record(Partition(_REFUSAL, key, words), key)]
        return pa.Table.from_batches(sent, _SCHEMA)

    apply.__annotations__ = {}  # Spark chooses how to call a function by its annotations
    # A stated number of partitions keeps adaptive execution from putting every group on one worker.
    return partitions.repartition(groups, "key").groupBy("key").applyInArrow(apply, _DDL)


def _cut(rows: int, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Stretches of consecutive rows as partitions, each under the position of its first row."""
    held: list[pl.DataFrame] = []

    def flush() -> Iterator[pa.RecordBatch]:
        if held:
            frame = pl.concat(held)
            held.clear()
            start = frame[_POSITION][0]
            yield _record(Partition("rows", start, frame.drop(_POSITION)), start)

    for batch in batches:
        frame = pl.DataFrame(batch)
        offsets = (frame[_POSITION] - pl.int_range(frame.height, eager=True)).rle()
        for length in offsets.struct.field("len"):
            stretch, frame = frame[:length], frame[length:]
            if held and (held[-1][_POSITION][-1] + 1 != stretch[_POSITION][0] or sum(map(len, held)) >= rows):
                yield from flush()
            held.append(stretch)
    yield from flush()


class _Step:
    """Owns a persisted DataFrame of partitions."""

    def __init__(self, partitions: DataFrame) -> None:
        self.partitions = partitions.persist(StorageLevel.DISK_ONLY)
        weakref.finalize(self, _release, partitions).atexit = False


def _release(partitions: DataFrame) -> None:
    with suppress(Exception):  # the session may have stopped, which frees it all
        partitions.unpersist()


class _SparkDataset(NamedTuple):
    step: _Step
    keys: int


@contextmanager
def _plain_errors(context: object) -> Iterator[None]:
    try:
        yield
    except PySparkException as error:
        raise InputError(f"{context}: {str(error).strip().partition(chr(10))[0]}") from error


def _is_url(source: object) -> bool:
    return isinstance(source, str) and "://" in source


class SparkExchange(Exchange):
    """Uses the session of a Spark DataFrame among the inputs, or else the active one, or else starts one."""

    def __init__(self, *sources: object) -> None:
        sessions = [source.sparkSession for source in sources if isinstance(source, DataFrame)]
        with _plain_errors("Spark, which needs Java 17 or later, didn't start"):
            self._spark = sessions[0] if sessions else SparkSession.builder.appName("deteval").getOrCreate()

    def local(self, source: Any) -> Any:
        with _plain_errors(source):
            rows = self._spark.read.parquet(source) if _is_url(source) else source
            return pl.DataFrame(rows.toArrow()) if isinstance(rows, DataFrame) else source

    def remote(self, source: Any, reading: Reading) -> Remote | None:
        with _plain_errors(reading.name):
            if isinstance(source, DataFrame):
                table, positioned = source, source.withColumn(_POSITION, sql.monotonically_increasing_id())
            elif _is_url(source) or parquet_files(source, "detections"):
                table = self._scan(source)
                positioned = self._in_file_order(table)
            else:
                return None
            return Remote(
                pl.DataFrame(table.limit(HEAD_ROWS).toArrow()),
                lambda rows: self._keep(positioned.mapInArrow(partial(_cut, rows), _DDL)),
            )

    def _scan(self, source: Any) -> DataFrame:
        if _is_url(source):
            return self._spark.read.parquet(source)
        files, root = [file.resolve() for file in parquet_files(source, "detections")], Path(source).resolve()
        reader = self._spark.read.option("basePath", f"file:{root}") if root.is_dir() else self._spark.read
        # Spark takes a path for a pattern.
        return reader.parquet(*("file:" + re.sub(r"([\\*?\[\]{}])", r"\\\1", str(file)) for file in files))

    def _in_file_order(self, table: DataFrame) -> DataFrame:
        """Spark reads the largest files first. Ties go by the order of the files' names, as elsewhere."""
        path = sql.col("_metadata.file_path")
        paths = sorted(
            (row[0] for row in table.select(path).distinct().collect()), key=lambda p: p.split("/")
        )
        firsts = self._spark.createDataFrame(
            [(p, n << 40) for n, p in enumerate(paths)], "__path__ string, __first__ long"
        )
        rows = table.select("*", path.alias("__path__"), sql.col("_metadata.row_index").alias(_POSITION))
        rows = rows.join(sql.broadcast(firsts), "__path__")
        return rows.withColumn(_POSITION, sql.col(_POSITION) + sql.col("__first__")).drop(
            "__path__", "__first__"
        )

    def _keep(self, partitions: DataFrame) -> Datasets:
        step = _Step(partitions)
        counts = step.partitions.groupBy("name").agg(sql.count_distinct("key")).collect()
        datasets = {name: _SparkDataset(step, keys) for name, keys in counts}
        for refusal in self.frames(datasets, _REFUSAL):
            raise InputError(*refusal.row(0))
        return datasets

    def _union(self, datasets: Datasets) -> DataFrame:
        names: dict[_Step, list[str]] = {}
        for name, dataset in datasets.items():
            names.setdefault(dataset.step, []).append(name)
        return reduce(
            DataFrame.union, (step.partitions.where(sql.col("name").isin(own)) for step, own in names.items())
        )

    def _apply(self, work: Work, datasets: Datasets) -> DataFrame:
        return _applied(work, self._union(datasets), max(dataset.keys for dataset in datasets.values()))

    def put(self, partitions: Iterable[Partition]) -> Datasets:
        records = [_record(partition, origin) for origin, partition in enumerate(partitions)]
        if not records:
            return {}
        return self._keep(self._spark.createDataFrame(pa.Table.from_batches(records)))

    def run(self, description: str, work: Work, datasets: Datasets) -> Datasets:
        """Spark shows its own progress, so the description goes unused."""
        return self._keep(self._apply(work, datasets)) if datasets else {}

    def groups(self, datasets: Datasets) -> Iterator[tuple[int, Frames]]:
        rows = self._union(datasets).orderBy("key", "origin").toLocalIterator() if datasets else ()
        for key, partitions in groupby(rows, lambda row: row.key):
            yield key, unpack((row.name, bytes(row.data)) for row in partitions)

    def write_parquet(
        self, work: Work, datasets: Datasets, schema: pl.Schema, path: str | os.PathLike[str]
    ) -> None:
        """Have the executors write the rows that `work` sends, as a new folder."""

        def opened(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for data in (data for batch in batches for data in batch["data"].to_pylist()):
                yield from pl.read_ipc_stream(data).to_arrow().to_batches()

        columns = ", ".join(f"{name} {_SPARK_TYPES[kind]}" for name, kind in schema.items())
        rows = (
            self._apply(work, datasets).mapInArrow(opened, columns)
            if datasets
            else self._spark.createDataFrame([], columns)
        )
        with _plain_errors(f"{path} was not written"):
            rows.write.parquet(path if _is_url(path) else f"file:{Path(path).resolve()}")
