"""Adds the hashes of a saved file's view and macros to sql/file/released.txt.

    python tests/store/record_release.py [RUN.duckdb]

Without a file it records today's. Run it before a release, so that later releases know these as ours.
"""

import sys
from pathlib import Path
from tempfile import TemporaryDirectory

import polars_deteval as de
from polars_deteval.store.opening import open_saved, stored_definitions

ROOT = Path(__file__).parents[2]

if __name__ == "__main__":
    with TemporaryDirectory() as folder:
        saved = Path(sys.argv[1]) if sys.argv[1:] else Path(folder) / "run.duckdb"
        if not sys.argv[1:]:
            de.evaluate(ROOT / "examples/truth.json", ROOT / "examples/detections.json").save(saved)
        with open_saved(saved) as connection:
            definitions = stored_definitions(connection)
    listed = ROOT / "sql/file/released.txt"
    known = listed.read_text()
    with listed.open("a") as file:
        file.writelines(f"{key} {text.split()[2]}\n" for key, text in definitions.items() if key not in known)
