"""Times `evaluate_segmentation` against the usual Pillow + numpy.bincount loop, and checks that they agree.

    python -m benchmarks.segmentation [--pairs 200] [--noise 0.1] [--repeats 5]

The maps are seeded, 1024 x 2048 grey PNGs of 19 classes and void, like Cityscapes'. `--noise` replaces that
share of predicted pixels at random, which breaks up the regions that make counting cheap.
"""

import argparse
import statistics
import tempfile
import time
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

import polars_deteval as de

CLASSES, VOID, SIZE, REGIONS = 19, 255, (2048, 1024), 120


def write_pairs(folder: Path, pairs: int, noise: float) -> None:
    rng = np.random.default_rng(0)
    for side in ("truth", "predictions"):
        (folder / side).mkdir()
    for number in range(pairs):
        truth, predicted = Image.new("L", SIZE), Image.new("L", SIZE)
        for radius in sorted(rng.lognormal(4.3, 0.9, REGIONS), reverse=True):
            angles = np.sort(rng.uniform(0, 2 * np.pi, 24))
            spokes = np.column_stack([np.cos(angles), np.sin(angles)]) * rng.uniform(0.6, 1, (24, 1))
            outline = rng.uniform((0, 0), SIZE) + radius * spokes
            label, other = rng.integers(CLASSES, size=2).tolist()
            ImageDraw.Draw(truth).polygon(outline.ravel().tolist(), VOID if rng.random() < 0.1 else label)
            outline += rng.normal(0, 3, outline.shape)
            ImageDraw.Draw(predicted).polygon(
                outline.ravel().tolist(), other if rng.random() < 0.1 else label
            )
        if noise:
            values = np.array(predicted)
            speckles = rng.random(values.shape) < noise
            values[speckles] = rng.integers(CLASSES, size=speckles.sum())
            predicted = Image.fromarray(values)
        truth.save(folder / "truth" / f"{number}.png")
        predicted.save(folder / "predictions" / f"{number}.png")


def usual_loop(folder: Path) -> float:
    counts = np.zeros(CLASSES**2, dtype=np.int64)
    for path in sorted((folder / "truth").iterdir()):
        truth = np.asarray(Image.open(path))
        predicted = np.asarray(Image.open(folder / "predictions" / path.name))
        counted = truth != VOID
        counts += np.bincount(CLASSES * truth[counted].astype(int) + predicted[counted], minlength=CLASSES**2)
    matrix = counts.reshape(CLASSES, CLASSES)
    return float(np.nanmean(matrix.diagonal() / (matrix.sum(0) + matrix.sum(1) - matrix.diagonal())))


def deteval(folder: Path) -> float:
    return de.evaluate_segmentation(folder / "truth", folder / "predictions").metrics["mIoU"]


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--pairs", type=int, default=200)
    parser.add_argument("--noise", type=float, default=0.0)
    parser.add_argument("--repeats", type=int, default=5)
    options = parser.parse_args()
    seconds, miou = {}, {}
    with tempfile.TemporaryDirectory() as folder:
        write_pairs(Path(folder), options.pairs, options.noise)
        for way in (usual_loop, deteval):
            timings = []
            for _ in range(options.repeats):
                wall, cpu = time.perf_counter(), time.process_time()
                miou[way] = way(Path(folder))
                timings.append((time.perf_counter() - wall, time.process_time() - cpu))
            seconds[way], cpu = map(statistics.median, zip(*timings, strict=True))
            print(f"{way.__name__:<10} {seconds[way]:6.2f} s ({cpu:.2f} s of CPU)  mIoU {miou[way]:.12f}")
    if not abs(miou[usual_loop] - miou[deteval]) < 1e-12:
        raise SystemExit("the two ways disagree")
    print(f"deteval is {seconds[usual_loop] / seconds[deteval]:.2f} times as fast")


if __name__ == "__main__":
    main()
