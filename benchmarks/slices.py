"""Times slices and intervals, as multiples of one evaluation in the same process.

    python -m benchmarks.slices [--repeats 5]

The evaluation starts from tables in memory, so reading files doesn't flatter the ratios. Each job starts from
a fresh evaluation. A figure is the median of the rounds. The exit status is 1 if a job is over its limit.
"""

import argparse
import logging
import statistics
import sys
import time
from collections.abc import Callable

import polars_deteval as de
from benchmarks.workload import SHAPES, make

Job = Callable[[de.Evaluation], object]
JOBS: dict[str, tuple[Job, float | None]] = {
    "validation alone": (lambda ev: de.validate(ev.annotations, ev.detections, images=ev.images), None),
    "250 image slices": (lambda ev: ev.summary("sequence"), 3),
    "2 object slices": (lambda ev: ev.summary("occluded"), None),
    "1,000 resamples of all 12 metrics": (lambda ev: ev.summary(ci=0.95, resamples=1000), 30),
    "the same, clustered": (lambda ev: ev.summary(ci=0.95, cluster="sequence", resamples=1000), 30),
    "worst slices": (lambda ev: ev.worst_slices(), None),
}


def timed(function: Callable[..., object], *args: object) -> tuple[object, tuple[float, float]]:
    """A call's result, with its wall-clock and processor seconds."""
    wall, cpu = time.perf_counter(), time.process_time()
    result = function(*args)
    return result, (time.perf_counter() - wall, time.process_time() - cpu)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--repeats", type=int, default=5)
    args = parser.parse_args()
    logging.getLogger("polars_deteval").setLevel(logging.ERROR)
    tables = de.read(*make(SHAPES["coco"], 0, 1.0))

    def evaluate() -> de.Evaluation:
        return de.evaluate(tables.annotations, tables.detections, images=tables.images)

    evaluate()
    rounds: dict[str, list[tuple[float, float]]] = {name: [] for name in ("one evaluation", *JOBS)}
    for _ in range(args.repeats):
        for name, (job, _limit) in JOBS.items():
            evaluation, seconds = timed(evaluate)
            rounds["one evaluation"].append(seconds)
            rounds[name].append(timed(job, evaluation)[1])
    medians = {name: list(map(statistics.median, zip(*times, strict=True))) for name, times in rounds.items()}
    (unit_wall, unit_cpu), over = medians["one evaluation"], False
    print("| job | seconds | evaluations | by processor time | limit |\n|---|---|---|---|---|")
    for name, (wall, cpu) in medians.items():
        limit = JOBS[name][1] if name in JOBS else None
        over |= limit is not None and wall / unit_wall > limit
        print(f"| {name} | {wall:.2f} | {wall / unit_wall:.1f} | {cpu / unit_cpu:.1f} | {limit or ''} |")
    return int(over)


if __name__ == "__main__":
    sys.exit(main())
