"""The errors that callers can catch."""

from collections.abc import Iterable

import polars as pl


class DetevalError(Exception):
    """The base of every error raised here. Its message is one line: the cause, then the remedy."""


class InputError(DetevalError, ValueError):
    """A file or frame that can't be read as its table, or an option that makes no sense."""


class ValidationError(DetevalError):
    """The data failed a critical expectation. `findings` holds every finding, warnings too."""

    def __init__(self, findings: pl.DataFrame) -> None:
        super().__init__(findings)
        self.findings = findings

    def __str__(self) -> str:
        critical = self.findings.filter(pl.col("severity") == "critical")
        return "\n".join(
            f"{rule} ({count} in {table}): {message}"
            for rule, count, table, message in critical.select(
                "rule", "count", "table_name", "message"
            ).rows()
        )


def require_choice(option: str, value: object, choices: Iterable[str]) -> None:
    """Refuse a value that is not among an option's choices, and list them."""
    known = list(choices)
    if value not in known:
        raise InputError(f"unknown {option} {value!r}; use one of: {', '.join(known)}")
