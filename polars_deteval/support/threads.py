"""Runs independent steps side by side."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

import polars as pl

A = TypeVar("A")
B = TypeVar("B")

_POOL = ThreadPoolExecutor(thread_name_prefix="deteval")
"""Its threads start on demand, and are kept: a new one would take fresh memory from the system."""
_SERIAL = ContextVar("serial", default=False)


def both(first: Callable[[], A], second: Callable[[], B]) -> tuple[A, B]:
    """The results of two calls. Many short Polars operations use one core each, but release the GIL."""
    if pl.thread_pool_size() == 1 or _SERIAL.get():
        return first(), second()
    later = _POOL.submit(second)
    return first(), later.result()


@contextmanager
def one_at_a_time() -> Iterator[None]:
    """Start no thread. Code that Polars calls back must not wait for another, which may need its worker."""
    token = _SERIAL.set(True)
    try:
        yield
    finally:
        _SERIAL.reset(token)
