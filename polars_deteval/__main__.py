"""The `deteval` process, which `python -m polars_deteval` starts too."""

import gc
import os
import sys

from polars_deteval.support.scratch import exit_on_interrupt, take_signals


def run() -> None:
    """Run the command and exit."""
    exit_on_interrupt()
    # With fewer arenas, Polars' threads reuse each other's freed memory instead of taking more.
    os.environ.setdefault("_RJEM_MALLOC_CONF", f"narenas:{max((os.cpu_count() or 1) // 2, 1)}")
    # NumPy's BLAS threads would otherwise spin on a core for 70 ms after loading, waiting for work.
    os.environ.setdefault("OPENBLAS_THREAD_TIMEOUT", "20")
    # Importing makes many objects and no garbage, so collecting meanwhile, and again at exit, is wasted.
    gc.disable()
    from polars_deteval.cli import main

    take_signals()
    gc.freeze()
    gc.enable()
    status = main()
    gc.freeze()
    sys.exit(status)


if __name__ == "__main__":
    run()
