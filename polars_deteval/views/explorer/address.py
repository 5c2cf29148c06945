"""The state of a page. All of it is in the address, so Back and a pasted link work."""

import json
import math
import re
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Self
from urllib.parse import urlencode

from polars_deteval.errors import InputError

SLICE = "by."
"""Starts the name of a parameter that picks one value of a slice column, as in `by.weather=rain`."""

_SPELLED = {None: "(none)", "": "(empty)"}
_ESCAPED = "(lines)"
_LOOKS_SPELLED = re.compile(r"\(+((none|empty)\)|lines\).*)")


def as_text(value: Any) -> str:
    """A value as an address has it. No two values share a text, and none is empty, which means any value."""
    text = None if value is None else str(value).lower() if isinstance(value, bool) else str(value)
    if text is None or not text:
        return _SPELLED[text]
    if "\r" in text or "\n" in text:  # A form would send any line break as both.
        return f"{_ESCAPED}{json.dumps(text, ensure_ascii=False)}"
    return f"({text}" if _LOOKS_SPELLED.fullmatch(text) else text


def from_text(text: str) -> str | None:
    """The inverse of `as_text`, up to the value's type."""
    for value, spelled in _SPELLED.items():
        if text == spelled:
            return value
    if text.startswith(f'{_ESCAPED}"'):
        with suppress(ValueError):
            return str(json.loads(text.removeprefix(_ESCAPED)))
    return text[1:] if _LOOKS_SPELLED.fullmatch(text) else text


@dataclass(frozen=True)
class Address:
    parameters: Mapping[str, str]
    """None of them is empty."""

    def get(self, name: str) -> str:
        return self.parameters.get(name, "")

    def number(self, name: str) -> float | None:
        if name not in self.parameters:
            return None
        try:
            value = float(self.parameters[name])
        except ValueError:
            value = math.nan
        if not math.isfinite(value):
            raise InputError(f"{name} is {self.parameters[name]!r}", "give a number")
        return value

    def position(self, name: str, last: int) -> int:
        """A count from 1, such as a page's. One past either end is that end."""
        return max(min(int(self.number(name) or 1), last), 1)

    @property
    def slices(self) -> dict[str, str]:
        """The chosen value of each slice column."""
        return {name[len(SLICE) :]: text for name, text in self.parameters.items() if name.startswith(SLICE)}

    def with_values(self, values: Mapping[str, Any]) -> Self:
        """Further filters. None among the values picks the nulls."""
        return type(self)({**self.parameters, **{name: as_text(value) for name, value in values.items()}})

    def without(self, *names: str) -> Self:
        return type(self)({name: text for name, text in self.parameters.items() if name not in names})

    def only(self, *names: str) -> Self:
        """With no filter but these. The token always stays."""
        return self.without(*(name for name in self.parameters if name not in (*names, "token")))

    def link(self, route: str, **values: Any) -> str:
        """This state on another page, with further values. It starts at that page's beginning."""
        return f"/{route}?{urlencode(self.without('page', 'case').with_values(values).parameters)}"
