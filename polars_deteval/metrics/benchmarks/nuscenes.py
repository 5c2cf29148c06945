"""nuScenes' AP and its errors, as functions of how often each sample counts.

The devkit draws straight lines through every detection's point, and reads them at 90 recalls. Each of those
lies between a hit and the detection just before it, so only the counts at the hits are needed.
"""

import numpy as np
import polars as pl

from polars_deteval.metrics.weighted import Counts, Values, Weights, first_reaching, indices, running

_RECALLS = np.linspace(0, 1, 101)[11:]
_LEAST_PRECISION = 0.1


def _at(values: Values | Counts, places: Counts) -> Values:
    return np.take_along_axis(values, places, axis=1).astype(float)


class Stretches:
    """The stretch of a curve in which each recall lies. Arrays have a row for each resample.

    `found` counts the hits up to each hit, and `false` the false positives before each, and then all of them.
    """

    def __init__(self, found: Counts, false: Counts, objects: Values) -> None:
        self.found, self._total, self._objects = found, found[:, -1:], np.maximum(objects, 1)[:, None]
        nearest = np.rint(_RECALLS * self._objects).astype(np.int64)
        self.passed = nearest - (nearest / self._objects > _RECALLS)
        """How many hits lie at or before each recall."""
        self.next_hit = first_reaching(found, self.passed + 1)
        false_so_far = np.take_along_axis(false, self.next_hit, axis=1)
        self.before = self.passed + np.where(self.passed < self._total, false_so_far, false[:, -1:])
        """How many detections do."""

    def read(self, start: Values, end: Values) -> Values:
        """A line's value at each recall, in the arithmetic of `numpy.interp`; 0 past the curve's end."""
        low, high = self.passed / self._objects, (self.passed + 1) / self._objects
        is_last_point = (self.passed == self._total) & (low == _RECALLS)
        on_line = (end - start) / (high - low) * (_RECALLS - low) + start
        return np.where(self.passed < self._total, on_line, start * is_last_point)

    def area(self) -> Values:
        start = np.where(self.before > 0, self.passed / np.maximum(self.before, 1), 1.0)
        precision = self.read(start, (self.passed + 1) / (self.before + 1))
        return np.asarray((precision - _LEAST_PRECISION).clip(min=0).mean(axis=1) / (1 - _LEAST_PRECISION))


def _mean_errors(scores: Values, hit_scores: Values, times: Weights, errors: Values) -> Values:
    """Each error's running mean, read at the `scores` of the recalls and averaged: resamples × errors."""
    so_far = running(times)
    found, above = so_far[:, 1:], np.take_along_axis(so_far, np.searchsorted(-hit_scores, -scores), axis=1)
    # Each score lies between the first hit at or under it and the last one above it.
    ends = np.minimum(above + 1, found[:, -1:]), np.maximum(above, 1)
    places = [first_reaching(found, count) for count in ends]
    low, high = (hit_scores[place] for place in places)
    share = np.divide(scores - low, high - low, out=np.zeros_like(scores), where=high > low)
    is_reached = np.logical_or.accumulate(scores[:, ::-1] != 0, axis=1)[:, ::-1]
    results = []
    for error in errors.T:
        values, known = np.nan_to_num(error), ~np.isnan(error)
        sums, counts, means = (times * values).cumsum(axis=1), (times * known).cumsum(axis=1), []
        for count, place in zip(ends, places, strict=True):
            later = _at(found, place) - count  # copies of that hit
            total, terms = _at(sums, place) - later * values[place], _at(counts, place) - later * known[place]
            means.append(total / np.maximum(terms, 1))
        curve = (means[0] + share * (means[1] - means[0])) * is_reached
        mean = curve.sum(axis=1) / np.maximum(is_reached.sum(axis=1), 1)
        results.append(np.where(is_reached[:, 0] & (counts[:, -1] > 0), mean, 1.0))
    return np.stack(results, axis=1)


class Curve:
    """One class's detections by rank, and those that are `matched` at each `step`, with any `errors`."""

    def __init__(self, rows: pl.DataFrame, matched: pl.DataFrame, steps: int, errors: list[str]) -> None:
        self._units, self._scores = indices(rows["unit"]), rows["score"].to_numpy()
        self._hits, self._ignored, self._errors = [], [], []
        rank, uncounted = rows["rank"].to_numpy(), ~rows["counted"].to_numpy()
        places, is_hit = np.searchsorted(rank, matched["rank"].to_numpy()), matched["tp"].to_numpy()
        step_of, values = matched["step"].to_numpy(), matched.select(errors).to_numpy()
        for own in (step_of == step for step in range(steps)):
            is_ignored = uncounted.copy()
            is_ignored[places[own]] = ~is_hit[own]
            self._hits.append(places[own & is_hit])
            self._ignored.append(np.flatnonzero(is_ignored))
            self._errors.append(values[own & is_hit] if errors else values)

    def values(
        self, weights: Weights, objects: Values, error_step: int | None
    ) -> tuple[Values, Values | float]:
        """AP by resample and step, and the errors at one step."""
        every = weights.take(self._units, axis=1)
        areas, all_seen = np.zeros((len(weights), len(self._hits))), every.cumsum(axis=1)
        errors: Values | float = 1.0
        for step, (hits, ignored) in enumerate(zip(self._hits, self._ignored, strict=True)):
            if not len(hits):
                continue
            times, ends = every[:, hits], np.append(hits, len(self._units) - 1)
            found = times.cumsum(axis=1)
            seen = all_seen[:, ends] - running(every[:, ignored])[:, np.searchsorted(ignored, ends, "right")]
            lines = Stretches(found, seen - np.c_[found, found[:, -1]], objects)
            areas[:, step] = lines.area()
            if step == error_step:
                counted = every.copy()
                counted[:, ignored] = 0
                before = first_reaching(counted.cumsum(axis=1), np.maximum(lines.before, 1))
                hit_scores = self._scores[hits]
                scores = lines.read(self._scores[before], hit_scores[lines.next_hit])
                errors = _mean_errors(scores, hit_scores, times, self._errors[step])
        return areas, errors
