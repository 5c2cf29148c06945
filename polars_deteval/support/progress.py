"""A progress bar on a terminal's stderr, which appears only once a job has proved slow."""

import sys
import time
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import TypeVar

T = TypeVar("T")
_QUIET_SECONDS = 0.5


@contextmanager
def progress(description: str, total: float | None) -> Iterator[Callable[[float], None]]:
    """Yield a function that advances the bar by an amount of `total`."""
    show_at = time.monotonic() + _QUIET_SECONDS
    done = 0.0
    update: Callable[..., None] | None = None

    with ExitStack() as stack:

        def advance(amount: float) -> None:
            nonlocal done, update
            done += amount
            if update is None and time.monotonic() >= show_at and sys.stderr.isatty():
                from rich.console import Console
                from rich.markup import escape
                from rich.progress import Progress

                bar = Progress(console=Console(stderr=True), transient=True, redirect_stdout=False)
                update = partial(
                    stack.enter_context(bar).update, bar.add_task(escape(description), total=total)
                )
            if update is not None:
                update(completed=done)

        yield advance


def track(items: Collection[T], description: str) -> Iterator[T]:
    """Iterate over `items` under a progress bar."""
    with progress(description, len(items)) as advance:
        for item in items:
            yield item
            advance(1)
