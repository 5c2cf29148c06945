"""The errors that callers can catch."""

from collections.abc import Iterable
from typing import Any

import polars as pl

from polars_deteval.messages import Message, message_of


class DetevalError(Exception):
    """The base of every error raised here. Its text is one line: the `cause`, then the `remedy`."""

    def __init__(self, cause: str, remedy: str = "") -> None:
        self.message = Message(cause, remedy) if remedy or not isinstance(cause, Message) else cause
        self.cause, self.remedy = self.message.cause, self.message.remedy
        super().__init__(self.message)


class InputError(DetevalError, ValueError):
    """A file or frame that can't be read as its table, or an option that makes no sense."""

    _role: str | None = None
    """The argument that was being read, such as `detections`, if the fault is known to be in it."""


class UnknownOptionError(InputError, TypeError):
    """A keyword that the function doesn't take."""


class ValidationError(DetevalError):
    """The data failed a critical expectation. `findings` holds every finding, warnings too.

    `protocol` is the one under which the data was checked, where reading it may have decided that.
    Among many runs, a finding has its `run`.
    """

    def __init__(self, findings: pl.DataFrame, protocol: Any = None) -> None:
        lines = (
            (f"{row['run']}: " if "run" in row else "")
            + f"{row['rule']} ({row['count']} in {row['table_name']}): {message_of(row)}"
            for row in findings.filter(severity="critical").iter_rows(named=True)
        )
        super().__init__("\n".join(lines))
        self.findings, self.protocol = findings, protocol

    def __reduce__(self) -> tuple[type["ValidationError"], tuple[pl.DataFrame, Any]]:
        return type(self), (self.findings, self.protocol)


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not among an option's choices, and list them."""
    known = list(choices)
    if value not in known:
        raise InputError(f"unknown {option} {value!r}", f"use one of: {', '.join(known)}")
