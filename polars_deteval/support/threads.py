"""Does one job on many items side by side."""

from collections.abc import Callable, Collection
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

import polars as pl

from polars_deteval.support.progress import track

A = TypeVar("A")
B = TypeVar("B")


def in_threads(
    work: Callable[[A], B], items: Collection[A], description: str | None = None, most: int = 8
) -> list[B]:
    """`work` on each item, in order. It pays where NumPy or Pillow do the work, since they release the GIL.

    With a `description`, a slow job shows a progress bar. At `most` so many items are worked on at once.
    """
    with ThreadPoolExecutor(min(pl.thread_pool_size(), most)) as pool:
        # After an error, `pool.map` cancels the work that has not begun.
        results = pool.map(work, items) if min(len(items), most) > 1 else map(work, items)
        return list(track(results, description, len(items)) if description else results)
