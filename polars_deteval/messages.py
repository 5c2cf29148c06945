"""What a person is told: a cause, and a remedy that each caller words in its own terms."""

import logging
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Any, Self

_OPTION = re.compile(r"`([a-z_]+)=([^`]*)`")


class Message(str):
    """A cause and its remedy. As text, it is both of them in Python's terms.

    An option is written as a keyword between backticks, with or without a value: `images=`, `ci=0.95`. The
    command line shows it as a flag, and a page shows only the cause, since its reader gave no options.

    >>> note = Message("two classes are rare", "pass `min_images=5`")
    >>> note.worded(lambda name, value: f"--{name} {value}")
    'two classes are rare; pass --min_images 5'
    """

    cause: str
    remedy: str

    def __new__(cls, cause: str, remedy: str = "") -> Self:
        message = super().__new__(cls, f"{cause}; {remedy}" if remedy else cause)
        message.cause, message.remedy = cause, remedy
        return message

    def __reduce__(self) -> tuple[type[Self], tuple[str, str]]:
        return type(self), (self.cause, self.remedy)

    def about(self, subject: str) -> Self:
        """The same message, after what it is about."""
        return type(self)(f"{subject}: {self.cause}", self.remedy)

    def worded(self, option: Callable[[str, str], str]) -> str:
        """The text, with each option as `option(name, value)` words it."""
        return _OPTION.sub(lambda found: option(found[1], found[2]), self)


def some(names: Iterable[object], most: int = 12) -> str:
    """The first few names, and how many more there are."""
    rest = iter(names)
    shown = ", ".join(str(name)[:60] for name in islice(rest, most))
    more = sum(1 for _ in rest)
    return f"{shown} and {more:,} more" if more else shown


def message_of(finding: Mapping[str, Any]) -> Message:
    """That of a row of findings. In a file of format 1 or 2, a semicolon divides it."""
    if finding.get("cause") is not None:
        return Message(finding["cause"], finding["remedy"] or "")
    cause, _, remedy = finding["message"].partition("; ")
    return Message(cause, remedy)


def log(messages: Iterable[str]) -> None:
    """Tell a Python caller, who is given only a table or a number."""
    for message in messages:
        logging.getLogger("polars_deteval").warning("%s", message)
