"""What the result of any task offers."""

from __future__ import annotations

import logging
import os
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, Generic, TypeVar

import polars as pl

from polars_deteval.analysis.dimensions import By
from polars_deteval.analysis.scorer import Scorer
from polars_deteval.analysis.slices import Slices
from polars_deteval.analysis.summary import COUNTS, summary_table
from polars_deteval.tables import Input

if TYPE_CHECKING:
    from _typeshed import DataclassInstance

    from polars_deteval import store

P = TypeVar("P", bound="DataclassInstance")
logger = logging.getLogger("polars_deteval")


def log_findings(findings: pl.DataFrame) -> None:
    """Log each warning, so that a caller who reads only the metrics still hears of it."""
    warnings = findings.filter(pl.col("severity") == "warning")
    for finding in warnings.select("rule", "count", "table_name", "message").rows():
        logger.warning("%s (%d in %s): %s", *finding)


@dataclass(frozen=True, eq=False, repr=False)
class Result(ABC, Generic[P]):
    """A run's tables, and the queries that every task shares."""

    protocol: P
    _inputs: tuple[Input, ...]
    _tables: Mapping[str, pl.LazyFrame]
    """The tables at hand. Any other is derived on first use; a loaded run has them all."""

    _task: ClassVar[str]
    _table_names: ClassVar[tuple[str, ...]]
    """The tables of a saved file."""

    @property
    @abstractmethod
    def _scorer(self) -> Scorer: ...

    def _derive(self, name: str) -> pl.DataFrame:
        """A table that was not given."""
        return summary_table(self._scorer)

    @cached_property
    def _known(self) -> dict[str, pl.LazyFrame]:
        return dict(self._tables)

    def _table(self, name: str) -> pl.LazyFrame:
        if name not in self._known:
            self._known[name] = self._derive(name).lazy()
        return self._known[name].clone()

    @property
    def images(self) -> pl.LazyFrame:
        """A row per evaluated image."""
        return self._table("images")

    @property
    def categories(self) -> pl.LazyFrame:
        """A row per class."""
        return self._table("categories")

    @property
    def findings(self) -> pl.LazyFrame:
        """A row per expectation that failed."""
        return self._table("findings")

    @property
    def metrics(self) -> dict[str, float | None]:
        """The metrics of the whole run, by name. An undefined one is None."""
        return self.summary().drop(COUNTS).row(0, named=True)

    def summary(self, by: By | None = None, **options: Any) -> pl.DataFrame:
        """The metrics of the whole run, or of each slice."""
        if by is None or (isinstance(by, str) and by == "label"):
            rows, whole = self._table("summary").collect(), pl.col("label").is_null()
            return rows.filter(whole).drop("label") if by is None else rows.remove(whole)
        slices = Slices(self._scorer, by)
        table = slices.scores()
        return pl.DataFrame([*slices.keys(table.columns), *table])

    def report(
        self,
        path: str | os.PathLike[str],
        *,
        by: By | Sequence[By] = (),
        ci: float | None = 0.95,
        cluster: str | None = None,
        image_dir: str | os.PathLike[str] | None = None,
    ) -> None:
        """Write one HTML file that works offline, with a table for each item of `by`; none lets it choose.

        `ci` and `cluster` are those of `summary`. With `image_dir`, the worst errors are drawn on the pictures.
        """
        from polars_deteval.report import write_report

        tables = [by] if isinstance(by, str | pl.Expr) else list(by)
        write_report(self, path, by=tables, ci=ci, cluster=cluster, image_dir=image_dir)

    def _repr_html_(self) -> str:
        from polars_deteval.report import notebook_html

        return notebook_html(self)

    def _run(self) -> store.Run:
        from polars_deteval import store

        tables = {name: self._table(name) for name in self._table_names}
        return store.Run(self._task, asdict(self.protocol), self._inputs, tables)

    def save(self, path: str | os.PathLike[str], *, force: bool = False) -> None:
        """Write the run as one DuckDB file. Only with `force` does it replace a file that isn't a saved run."""
        from polars_deteval import store

        store.save(self._run(), path, force=force)

    @cached_property
    def _database(self) -> store.Database:
        from polars_deteval import store

        return store.Database(self._run())

    def sql(self, query: str) -> pl.DataFrame:
        """Run DuckDB SQL on the tables and macros that a saved file has."""
        return self._database.query(query)

    def __getstate__(self) -> dict[str, Any]:
        return {key: value for key, value in vars(self).items() if key != "_database"}

    def __eq__(self, other: object) -> bool:
        if type(other) is not type(self) or self.protocol != other.protocol:
            return False
        return all(
            self._table(name).collect().equals(other._table(name).collect()) for name in self._table_names
        )

    __hash__ = None  # type: ignore[assignment]

    def __repr__(self) -> str:
        shown = ", ".join(
            f"{name}={value if value is None else round(value, 3)}" for name, value in self.metrics.items()
        )
        return f"<{type(self).__name__} {self.protocol}: {shown}>"
