"""Makes sure that a saved run, which may have been edited, does not come back with stale results."""

from collections.abc import Callable, Collection, Mapping

import polars as pl

from polars_deteval.errors import InputError

Tables = Mapping[str, pl.LazyFrame]

_TOLERANCE = 1e-9


def sources(saved: Tables, names: Collection[str], derived: Collection[str]) -> dict[str, pl.LazyFrame]:
    """The saved tables from which the `derived` ones follow. Those among `names` must be there."""
    for name in names:
        if name not in saved and (name == "summary" or name not in derived):
            raise InputError(f"it has no table {name}")
    return {name: rows for name, rows in saved.items() if name not in derived}


def require_same_summary(saved: pl.LazyFrame, recompute: Callable[[], pl.LazyFrame]) -> None:
    """Refuse a run whose tables no longer give its metrics. An edit of its metadata is harmless."""
    from polars.testing import assert_frame_equal

    try:
        before, now = (rows.sort("label").collect() for rows in (saved, recompute()))
        shared = [name for name in before.columns if name in now.columns]
        assert_frame_equal(before[shared], now[shared], check_dtypes=False, rel_tol=0, abs_tol=_TOLERANCE)
    except (Exception, pl.exceptions.PanicException) as error:  # no validation has seen the edited rows
        raise InputError(
            "its tables were edited after it was saved, and no longer give its metrics"
        ) from error
