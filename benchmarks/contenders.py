"""One evaluator on one pair of files, in a process of its own. The last line printed is its result as JSON.

    python -m benchmarks.contenders NAME TRUTH DETECTIONS CAP [--loaded]

A peer's `seconds` cover evaluate, accumulate and summarize; ours cover `evaluate(...).metrics`, validation
included. With `--loaded`, those are the seconds of a second pass over data that is already in memory.
"""

import json
import sys
import time
from collections.abc import Callable
from importlib import import_module

PEERS = {
    "hotcoco": ("hotcoco", "COCO", "hotcoco", "COCOeval"),
    "ultrafast-pycocotools": ("ultrafast_pycocotools", "COCO", "ultrafast_pycocotools", "COCOeval"),
    "faster-coco-eval": ("faster_coco_eval", "COCO", "faster_coco_eval", "COCOeval_faster"),
    "pycocotools": ("pycocotools.coco", "COCO", "pycocotools.cocoeval", "COCOeval"),
}
Score = Callable[[], list[float]]


def load_peer(name: str, truth: str, detections: str, cap: int) -> Score:
    data_module, data_class, run_module, run_class = PEERS[name]
    objects = getattr(import_module(data_module), data_class)(truth)
    results = objects.loadRes(detections)

    def score() -> list[float]:
        run = getattr(import_module(run_module), run_class)(objects, results, "bbox")
        if cap != 100:
            run.params.maxDets = [1, 10, cap]
        run.evaluate()
        run.accumulate()
        run.summarize()
        numbers = [float(number) for number in run.stats[:12]]
        if name == "pycocotools":  # its AP is -1 at any cap but 100
            precision = run.eval["precision"][..., 0, -1]
            numbers[0] = float(precision[precision > -1].mean())
        return numbers

    return score


def load_ours(truth: str, detections: str, cap: int) -> Score:
    import polars_deteval as de

    tables = de.read(truth, detections)

    def score() -> list[float]:
        ev = de.evaluate(tables.annotations, tables.detections, images=tables.images, max_detections=cap)
        return [-1 if value is None else value for value in ev.metrics.values()]

    return score


def main() -> None:
    name, truth, detections, cap, *loaded = sys.argv[1:]
    files = truth, detections, int(cap)
    score = load_ours(*files) if name == "deteval" else load_peer(name, *files)
    if loaded:
        score()
    start = time.perf_counter()
    numbers = score()
    print(json.dumps({"seconds": time.perf_counter() - start, "numbers": numbers}))


if __name__ == "__main__":
    main()
