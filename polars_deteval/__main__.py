"""The `deteval` process, which `python -m polars_deteval` starts too."""

import gc
import io
import sys
import traceback
from pathlib import Path

from polars_deteval.support.files.scratch import exit_on_interrupt, take_signals


def _files_read_whole(arguments: list[str]) -> list[Path]:
    """A guess, made before the flags can be parsed. A wrong one costs only some work on another core."""
    may_shard = any(argument.startswith(("--memory-limit", "--engine")) for argument in arguments)
    return list(map(Path, arguments[1:])) if arguments[:1] == ["evaluate"] and not may_shard else []


def _run_command() -> int:
    exit_on_interrupt()
    gc.set_threshold(100_000)  # A command's objects are mostly modules, and no garbage.
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    from polars_deteval.support.database.json_parse import parsing_ahead

    take_signals()
    with parsing_ahead(_files_read_whole(sys.argv[1:])):
        from polars_deteval.cli import main

        return main()


def run() -> None:
    """Run the command and exit. Python's own status for a crash is 1, which here means a failed check."""
    try:
        status = _run_command()
    except SystemExit as stop:  # as from Click and Rich, when the reader of a pipe has gone
        status = 2 if stop.code else 0
    except BaseException:  # a panic in Polars is no Exception
        traceback.print_exc()
        print("deteval: an unexpected error; please report it, with the lines above", file=sys.stderr)
        status = 2
    gc.freeze()  # Collecting garbage so seldom, and not on the way out, saves an eighth of a short command.
    sys.exit(status)


if __name__ == "__main__":
    run()
