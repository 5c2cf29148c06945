"""What the columns of a source need of whatever reads it."""

import os
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.messages import Message

MAX_COLUMNS = 1000

SOURCE = "__source__"
"""The column that holds each row's file while a table is read from many files."""


@dataclass
class Reader:
    """One argument being read: its name for messages, and the files and notes that it gathers."""

    role: str
    name: str
    renames: Mapping[str, str] = field(default_factory=dict)
    renamed: set[str] = field(default_factory=set)
    """The keys of `renames` that named a column."""
    box_format: str | None = None
    """As the user declared it."""
    first_has_box: bool | None = None
    """Whether the first detection came with a box. Later batches of the table go by it."""
    box_columns: dict[str, tuple[str, ...]] = field(default_factory=dict)
    """Likewise, those that held each table's boxes."""
    hints: dict[str, Any] = field(default_factory=dict)
    """What one step of reading tells a later one, such as a data.yaml's `kpt_shape`."""
    rows_before: int = 0
    """Where a table is read in batches, how many of its rows came before this one."""
    files: list[tuple[Path, int, int]] = field(default_factory=list)
    notes: list[pl.DataFrame] = field(default_factory=list)

    @classmethod
    def of(cls, role: str, source: object, **settings: Any) -> Self:
        path = as_path(source)
        return cls(role, str(path) if path else type(source).__name__, **settings)

    @property
    def table(self) -> str:
        """The table that the argument's objects go to."""
        return "detections" if self.role == "detections" else "annotations"

    def option(self, name: str) -> str:
        """This side's keyword for `format` or `box_format`."""
        if self.role != "detections":
            return f"truth_{name}"
        return "detections_format" if name == "format" else name

    def error(self, cause: str, remedy: str = "", *, file: object = None) -> InputError:
        """An error that names the file, or else the argument."""
        is_path = self.files or Path(self.name).exists()
        where = file or (self.name if is_path else f"{self.role} ({self.name})")
        error = InputError(*(" ".join(text.splitlines()) for text in (f"{where}: {cause}", remedy)))
        error._role = self.role
        return error

    @contextmanager
    def malformed(self, what: str, remedy: str = "export it again", file: object = None) -> Iterator[None]:
        """Turn the failure to walk a parsed document, whose parts may be of any type, into one line."""
        try:
            yield
        except InputError:
            raise
        except (AttributeError, LookupError, OverflowError, TypeError, ValueError) as error:
            cause = f"{error} is missing" if isinstance(error, KeyError) else str(error)[:200]
            raise self.error(f"{what} ({cause})", remedy, file=file) from None

    def note(
        self, rule: str, details: str | Sequence[str] | pl.Series, table: str | None = None, file: Any = None
    ) -> None:
        """Record one occurrence for each detail. `file` is one file, or a Series with one for each.

        Where the remedy depends on the case, `details` is a `Message`. Otherwise the rule's suite has it.
        """
        remedy = None
        if isinstance(details, Message):
            remedy = details.remedy or None
            details = details.cause
        if len(details):
            self.notes.append(
                pl.DataFrame({"detail": [details] if isinstance(details, str) else details}).select(
                    rule=pl.lit(rule),
                    table_name=pl.lit(table or self.table),
                    source=file if isinstance(file, pl.Series) else pl.lit(str(file or self.name)),
                    detail="detail",
                    remedy=pl.lit(remedy, pl.String),
                )
            )


def as_path(source: object) -> Path | None:
    return Path(source) if isinstance(source, str | os.PathLike) else None
