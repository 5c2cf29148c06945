"""Times the explorer on the `coco` workload, as ratios to a whole `deteval evaluate` in the same run.

    python -m benchmarks.explorer [--repeats 5] [--data DIR]

The first page is timed from the start of the process, and may take 3. A filter's gallery is timed the first
time that it is asked for, and may take 0.5. Each image has a generated picture of its size.
"""

import argparse
import statistics
import subprocess
import time
import urllib.request
from collections import defaultdict
from pathlib import Path
from urllib.parse import urlencode

import polars as pl
from PIL import Image

from benchmarks.speed import ROWS, commands, measure, python
from polars_deteval import load

_LOCAL = urllib.request.build_opener(urllib.request.ProxyHandler({}))


def filters(label: str) -> dict[str, dict[str, object]]:
    return {
        "class": {"label": label},
        "outcome": {"outcome": "fn"},
        "error type": {"error": "localization"},
        "image slice": {"by.weather": "rain"},
        "object slice": {"by.size": "small"},
        "score": {"min_score": 0.5},
        "threshold": {"threshold": 0.75},
        "SQL": {"where": "score > 0.5 and iou < 0.4"},
    }


def make_pictures(images: pl.DataFrame, folder: Path) -> None:
    """Noise, which decodes no faster than a photograph. Images of one size share a file."""
    folder.mkdir()
    for (width, height), rows in images.group_by("width", "height"):
        first, *others = (folder / name for name in rows["file_name"])
        Image.effect_noise((width, height), 40).convert("RGB").save(first, quality=85)
        for other in others:
            other.hardlink_to(first)


def explore(run: Path, pictures: Path, label: str) -> dict[str, float]:
    """The seconds to the first page, and then to each gallery."""
    seconds, start = {}, time.perf_counter()
    command = python("polars_deteval", "explore", run, "--image-dir", pictures)
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, text=True) as server:
        try:
            address = server.stdout.readline().strip()
            galleries = {
                name: f"{address.replace('/?', '/gallery?')}&{urlencode(chosen)}"
                for name, chosen in filters(label).items()
            }
            for name, page in {"first page": address, **galleries}.items():
                if b"<image" not in _LOCAL.open(page).read():
                    raise SystemExit(f"{name}: the page has no picture")
                seconds[name], start = time.perf_counter() - start, time.perf_counter()
        finally:
            server.terminate()
    return seconds


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--repeats", type=int, default=5)
    parser.add_argument("--data", type=Path, default=Path("benchmarks/data"), help="where workloads are kept")
    args = parser.parse_args()
    evaluate, _ = commands(ROWS["json"], args.data)
    run, pictures = args.data / "coco" / "explored.duckdb", args.data / "coco" / "pictures"
    measure([*evaluate, "--out", str(run), "--force"])
    saved = load(run)
    if not pictures.exists():
        make_pictures(saved.images.collect(), pictures)
    times = defaultdict(list)
    for _ in range(args.repeats):
        times["evaluate"].append(measure(evaluate).seconds)
        for name, seconds in explore(run, pictures, saved.categories.collect()["label"][0]).items():
            times[name].append(seconds)
    medians = {name: statistics.median(seconds) for name, seconds in times.items()}
    for name, seconds in medians.items():
        print(f"| {name} | {seconds:.2f} s | {seconds / medians['evaluate']:.2f} |")


if __name__ == "__main__":
    main()
