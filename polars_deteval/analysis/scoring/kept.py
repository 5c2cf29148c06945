"""Results that several questions about a run share."""

from collections.abc import Callable, Hashable
from threading import Lock
from typing import Any, TypeVar

T = TypeVar("T")


class Kept:
    """Makes each result once. A thread that asks for one which another is making waits for it."""

    def __init__(self) -> None:
        self._results: dict[Hashable, Any] = {}
        self._locks: dict[Hashable, Lock] = {}

    def get(self, key: Hashable, make: Callable[[], T]) -> T:
        with self._locks.setdefault(key, Lock()):
            if key not in self._results:
                self._results[key] = make()
        result: T = self._results[key]
        return result
