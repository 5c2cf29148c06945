"""Asks each question of one sample, in turn."""

from collections.abc import Iterator

from polars_deteval.geometry.corrections.boxes import in_other_units
from polars_deteval.protocols import Protocol, rules_of
from polars_deteval.tables import Tables
from polars_deteval.validation.check import Derived, marked, noted
from polars_deteval.validation.diagnosis.classes.detections import diagnose_classes
from polars_deteval.validation.diagnosis.groups import disagreeing_images
from polars_deteval.validation.diagnosis.sample import Sample, count_by_image
from polars_deteval.validation.diagnosis.scores import PROOFS, SIGNS, Sign, truth_joined_twice
from polars_deteval.validation.diagnosis.several_runs import several_annotators, several_runs
from polars_deteval.validation.diagnosis.shapes.by_class import misread_classes
from polars_deteval.validation.diagnosis.shapes.finer import (
    apart_from_own_boxes,
    only_upright,
    wrong_bounds,
    wrong_shapes,
)
from polars_deteval.validation.diagnosis.shapes.misreading import find_misreading, find_subtle_misreading
from polars_deteval.validation.diagnosis.shapes.units import truth_alone
from polars_deteval.validation.diagnosis.significance import beats_chance
from polars_deteval.validation.diagnosis.uncovered import uncovered_classes, uncovered_images

_FEWEST_TO_TELL = 10


def derive(tables: Tables, protocol: Protocol) -> Iterator[Derived]:
    if tables.annotations.is_empty():
        yield noted("no_objects", "annotations")
        return
    if tables.detections.is_empty():
        if tables._provenance.has_detections:
            yield noted("no_detections", "detections")
        yield from _truth_alone(tables, protocol)
        return
    # Files list an image's detections together, so this is far quicker than `unique`.
    detected = tables.detections["image_id"].rle().struct.field("value")
    counts = count_by_image(tables, protocol, detected)
    sample = Sample.of(tables, protocol, counts)
    is_moot = protocol.class_agnostic or rules_of(protocol).drops_undetected_classes
    on_classes = {} if is_moot else uncovered_classes(tables, counts, sample)
    yield Derived({"images": uncovered_images(counts, sample), "categories": on_classes})
    if sample.objects.is_empty() or sample.detections.is_empty():
        yield from _truth_alone(tables, protocol)
    else:
        yield from _shown({"several_runs": several_runs}, sample)
        if detail := several_annotators(sample):
            yield noted("several_annotators", "annotations", detail)
        elif detail := truth_joined_twice(sample):
            yield noted("truth_joined_twice", "annotations", detail)
        yield from _agreement(sample)


def _shown(signs: dict[str, Sign], sample: Sample) -> list[Derived]:
    details = {rule: sign(sample) for rule, sign in signs.items()}
    return [noted(rule, "detections", detail) for rule, detail in details.items() if detail is not None]


def _agreement(sample: Sample) -> Iterator[Derived]:
    """A misreading explains whatever else is odd, so it is looked for first, and reported alone."""
    failing, share = disagreeing_images(sample)
    misread = (
        find_subtle_misreading(sample) if sample.agrees_plainly and not failing else find_misreading(sample)
    )
    if not (misread and misread.correction.table == "annotations"):
        yield from _truth_alone(sample.tables, sample.protocol)
    if not (misread and misread.is_certain) and (upright := only_upright(sample)):
        yield noted("shape_and_box", "detections", upright)
        misread = None if misread and misread.correction.in_honest_runs == "always" else misread
    if misread:
        # What seems to hold for some rows or images may hold for all those of some classes.
        is_vague = misread.correction.rule == "shape_format" and not misread.is_proved
        yield (is_vague and misread_classes(sample)) or misread.finding()
        yield diagnose_classes(sample, misread.pairs)
    elif sample.is_bounded and in_other_units(sample.best_scored, sample.objects):
        yield marked("detections", "_fractions")
    else:
        yield from _shown(PROOFS, sample) or _shown(SIGNS, sample)
        if sample.geometry.columns:
            yield from _partial_agreement(sample, failing, share)


def _truth_alone(tables: Tables, protocol: Protocol) -> Iterator[Derived]:
    yield (of_boxes := truth_alone(tables, protocol))
    if not of_boxes.columns and (detail := apart_from_own_boxes(tables, protocol)):
        yield noted("shape_and_box", "annotations", detail)


def _partial_agreement(sample: Sample, failing: list[int], share: float) -> Iterator[Derived]:
    """With no misreading: what disagrees, be it the bounds, the shapes, the classes or some images."""
    apart = sample.finer and (wrong_shapes(sample) or wrong_bounds(sample))
    if not sample.agrees_plainly and _is_at_chance(sample):
        if not apart and min(sample.objects["weight"].sum(), sample.best_scored.height) >= _FEWEST_TO_TELL:
            yield marked("detections", "_no_overlap")
    elif (renumbered := diagnose_classes(sample, sample.given_pairs)).columns:
        yield renumbered
    elif classes := misread_classes(sample):
        yield classes
        return
    elif failing:
        yield marked("images", "_no_overlap", sample.is_on(failing), failing_share=f"{share:.0%}")
    if apart:
        yield noted("shape_and_box", "detections", apart)


def _is_at_chance(sample: Sample) -> bool:
    """Whether the shapes agree so poorly that they tell nothing of classes or of groups of images."""
    chance = sample.chance(sample.best_scored, sample.objects, sample.given)
    return not beats_chance(sample.objects, sample.given, chance)
