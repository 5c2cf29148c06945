"""Puts a geometry's corrections to the one test, and picks the best."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from functools import cache, partial
from typing import NamedTuple

import polars as pl

from polars_deteval.errors import InputError
from polars_deteval.geometry.corrections import Correction, Examples
from polars_deteval.messages import Message
from polars_deteval.validation.check import Derived, marked
from polars_deteval.validation.diagnosis.sample import Sample
from polars_deteval.validation.diagnosis.significance import (
    CLOSE,
    HIT,
    MARGIN,
    Evidence,
    by_count,
    compare,
    judge,
)

_SCREENED_PAIRS = 300
_FEWEST_SCREENED, _MOST_SCREENED = 12, 60
_PROMISING = 0.1
"""The share of the screened detections that a correction must win to be worth a full test."""
_AS_GOOD = 0.97
"""An earlier correction is named if it gains this share of what the best one does."""
_MATERIAL = 0.1
"""The share of the found objects that a fault in scattered rows must touch."""
_HARMLESS = 0.02
"""The objects that a correction of a whole table may lose, as a share of those that it wins."""


class Misreading(NamedTuple):
    """A correction that passed the test on a sample."""

    sample: Sample
    correction: Correction
    evidence: Evidence
    pairs: pl.DataFrame
    """The sample's pairs under it."""
    agreement: pl.Series
    is_scattered: bool = False
    """Whether it holds for some rows, in images whose other rows are right."""

    @property
    def outcomes(self) -> tuple[pl.Series, pl.Series]:
        """Whether it wins each object, and whether it loses it."""
        return _wins(self.agreement, self.sample.given), _wins(self.sample.given, self.agreement)

    @property
    def is_certain(self) -> bool:
        """Whether no honest model would show it."""
        if self.correction.in_honest_runs != "sometimes":
            return self.correction.in_honest_runs == "never"
        wins, losses = self.outcomes
        evidence = by_count(self.sample.objects, wins, losses)
        return evidence.is_significant() and evidence.share == 1 and 9 * losses.sum() <= wins.sum()

    @property
    def is_proved(self) -> bool:
        """Whether it is exact, and certain for every row."""
        wins, losses = self.outcomes
        is_whole = self.evidence.share == 1 and losses.sum() <= _HARMLESS * int(wins.sum())
        return is_whole and self.is_certain and not self.correction.is_fitted

    def finding(self) -> Derived:
        """It marks every row of the side or, for a part of a file, those of the images that show it."""
        rule, words = self.correction.rule, self.evidence.qualified(self.correction.words)
        if self.correction.either_side:
            words = Message(words.cause, f"{words.remedy}; either side may be at fault")
        found = marked(
            self.correction.table,
            f"_{rule}" if rule == "box_bias" or self.is_certain else "_likely_shape_format",
            None if self.evidence.share == 1 else self.sample.is_on(self.evidence.images),
            misreading=words,
            shapes=self.sample.geometry.plural,
        )
        return found | Derived(corrections=[self.correction] if self.is_proved else [])


def find_misreading(
    sample: Sample, classes: int = 1, propose: Callable[[Examples], Iterable[Correction]] | None = None
) -> Misreading | None:
    """The correction that gains most, of those that pass. The sample may be of one of so many `classes`.

    The corrections are the geometry's, unless others are proposed.
    """
    examples = _examples(sample, is_one_class=classes > 1)
    if examples.misses.is_empty():
        return None
    corrections = list((propose or sample.geometry.corrections)(examples))
    passed: list[Misreading] = []
    for correction in corrections:
        with suppress(InputError):  # A wrong reading may make masks that are too long to compare.
            if correction.one_of or _is_promising(sample, examples, correction):
                tried = classes * (correction.one_of or len(corrections))
                passed += filter(None, [_judged(sample, correction, tried)])
    fault = _best([m for m in passed if m.correction.in_honest_runs != "always"])
    habit = _best([m for m in passed if m.correction.in_honest_runs == "always" and not m.is_scattered])
    if fault is None or habit is None:
        return fault or _best(passed)
    # Loose boxes gain a little from many a correction, but more from taking out their bias.
    favoured = sample.objects["image"].is_in(fault.evidence.images)
    as_habit, as_fault = (float(m.agreement.filter(favoured).pow(2).sum()) for m in (habit, fault))
    # A fit, or a frame for a shape whose bias is only roughly known, yields to a habit that explains as much.
    is_exact = not fault.correction.is_fitted and not (sample.finer and fault.correction.rule == "box_format")
    margin = 1.1 if is_exact else 0.95
    return habit if as_habit * habit.correction.preference > margin * as_fault else fault


def find_subtle_misreading(sample: Sample) -> Misreading | None:
    """Under some misreadings most shapes still hit, so those are tried even where the sides agree plainly."""
    loose = (sample.expected_hits["iou"] < CLOSE - MARGIN).sum()
    if sample.geometry.encloses_others or loose < _FEWEST_SCREENED:
        return None
    return find_misreading(sample, propose=sample.geometry.subtle_corrections)


def _judged(sample: Sample, correction: Correction, tried: int) -> Misreading | None:
    """One of so many `tried`, if the two sides agree better under it than as given, and than by chance."""
    sides = _corrected(sample, correction, sample.best_scored, sample.objects)
    pairs = sample.pairs(*sides)
    agreement = sample.agreement(pairs)
    found = partial(Misreading, sample, pairs=pairs, agreement=agreement)
    if correction.is_evident:
        return found(correction, compare(sample.objects, agreement, sample.given))
    chance = cache(partial(sample.chance, *sides, None if correction.is_fitted else agreement))
    evidence = judge(sample.objects, agreement, sample.given, chance, tried)
    if evidence and evidence.images:
        whole = found(correction, evidence)
        # A model that guesses has close hits both ways, so only the numbers of wins and losses tell.
        if (
            correction.in_honest_runs != "sometimes"
            or by_count(sample.objects, *whole.outcomes).is_significant()
        ):
            return whole
    if sample.geometry.encloses_others or correction.in_honest_runs == "always":
        return None
    in_rows = _in_some_rows(sample, correction, agreement, chance, tried)
    return found(*in_rows, is_scattered=True) if in_rows else None


def _in_some_rows(
    sample: Sample, correction: Correction, agreement: pl.Series, chance: Callable[[], pl.Series], tried: int
) -> tuple[Correction, Evidence] | None:
    """If it mends most of the objects that a detection lies on and misses, the one test on the missed ones.

    A model that guesses has any correction mend some of them, but under half.
    """
    missed = sample.given < HIT
    wins = _wins(agreement, sample.given) & missed
    best = agreement.zip_with(agreement > sample.given, sample.given)
    share = int(wins.sum()) / max(int((best >= HIT).sum()), 1)
    if share < _MATERIAL or 2 * wins.sum() < 3 * best.is_between(MARGIN, HIT, "left").sum():
        return None
    evidence = compare(sample.objects, agreement * wins, chance() * missed)
    if not evidence.is_significant(tried):
        return None
    words = Message(
        f"{correction.words.cause}, for about {share:.0%} of the objects that are found",
        f"unless the model errs so by itself, {correction.words.remedy}",
    )
    return correction._replace(words=words, in_honest_runs="always"), evidence._replace(share=1)


def _examples(sample: Sample, *, is_one_class: bool = False) -> Examples:
    """Its misses are the best-scored detections that fit no object well, in the images that agree least."""
    agreement = pl.col("iou").mean().over("image")
    rows = sample.expected_hits.filter(agreement <= pl.max_horizontal(agreement.median(), 0.3))
    rows = rows.filter(pl.col("iou") < CLOSE - MARGIN / 2)
    affordable = int((sample.images["objects"][rows["image"]].cum_sum() <= _SCREENED_PAIRS).sum())
    misses = rows.head(min(max(affordable, _FEWEST_SCREENED), _MOST_SCREENED))
    pairs = sample.given_pairs.join(sample.expected_hits, on="row", how="semi")
    return Examples(
        sample.tables, sample.images, sample.objects, sample.best_scored, misses, pairs, is_one_class
    )


def _corrected(
    sample: Sample, correction: Correction, detections: pl.DataFrame, objects: pl.DataFrame
) -> tuple[pl.DataFrame, pl.DataFrame]:
    def corrected(rows: pl.DataFrame) -> pl.DataFrame:
        rows = correction.applied(rows, sample.images[rows["image"]])
        return rows.filter(sample.geometry.are_sound(rows))  # A frame needs the image's size.

    if correction.table == "annotations":
        return detections, corrected(objects)
    return corrected(detections), objects


def _wins(agreement: pl.Series, rival: pl.Series) -> pl.Series:
    return (agreement >= HIT) & (agreement > rival + MARGIN)


def _is_promising(sample: Sample, examples: Examples, correction: Correction) -> bool:
    pairs = sample.pairs(*_corrected(sample, correction, examples.misses, examples.beside_misses))
    pairs = pairs.join(examples.misses.select("row", given="iou"), on="row")
    won = pairs["row"].filter(_wins(pairs["iou"], pairs["given"])).n_unique()
    return won >= _PROMISING * examples.misses.height


def _best(passed: list[Misreading]) -> Misreading | None:
    gains = [
        m.correction.preference * float((m.agreement**2 - m.sample.given**2).clip(0).sum()) for m in passed
    ]
    return next((m for m, gain in zip(passed, gains, strict=True) if gain >= _AS_GOOD * max(gains)), None)
