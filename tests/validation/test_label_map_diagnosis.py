"""Renumbered, blended and empty label maps."""

import re

import numpy as np
import pytest
from PIL import Image

import polars_deteval as de


def maps(seed=0, images=6, classes=6, wrong=0.05):
    """Truth in square regions, and predictions that have a share of the regions `wrong`."""
    rng = np.random.default_rng(seed)
    truth = rng.integers(classes, size=(images, 4, 4))
    predicted = np.where(rng.random(truth.shape) < wrong, rng.integers(classes, size=truth.shape), truth)
    return [side.repeat(16, 1).repeat(16, 2).astype(np.uint8) for side in (truth, predicted)]


def rules(truth, predicted, **options):
    return (
        de.evaluate_segmentation(list(truth), list(predicted), **options).findings.collect()["rule"].to_list()
    )


def remedy(truth, predicted, **options):
    with pytest.raises(de.ValidationError) as refusal:
        rules(truth, predicted, **options)
    message = refusal.value.findings.filter(rule="label_offset")["message"].item()
    return {int(old): int(new) for old, new in re.findall(r"(\d+): (-?\d+)", message)}


@pytest.mark.parametrize("stored", [(1, 2, 3, 4, 5, 6), (7, 8, 11, 12, 17, 26), (3, 0, 5, 1, 2, 4), (1, 0)])
def test_the_remap_that_is_named_restores_the_score(stored):
    truth, predicted = maps(images=12, classes=len(stored))
    renumbered = np.array(stored, np.uint8)[truth]
    fixed = de.evaluate_segmentation(list(renumbered), list(predicted), remap=remedy(renumbered, predicted))
    assert fixed.metrics == de.evaluate_segmentation(list(truth), list(predicted)).metrics


def test_a_model_with_no_background_class_has_the_background_ignored():
    truth, predicted = maps()
    assert remedy(truth, np.maximum(predicted, 1) - 1) == {value: value - 1 for value in range(6)}


def test_the_remedy_takes_in_the_remap_that_was_given():
    truth, predicted = maps()
    given = {value + 10: value + 1 for value in range(6)}
    assert remedy(truth + 10, predicted, remap=given) == {value + 10: value for value in range(6)}


@pytest.mark.parametrize("classes", [2, 3, 20])
@pytest.mark.parametrize("wrong", [0.05, 0.5, 1])
def test_honest_models_draw_nothing(classes, wrong):
    for seed in range(2):
        truth, predicted = maps(seed, 20, classes, wrong)
        assert rules(truth, predicted) == []
    assert rules(truth, predicted * 0) == rules(truth, predicted * 0 + 1) == []


def blended(side):
    return [np.array(Image.fromarray(m).resize((100, 100), Image.Resampling.BILINEAR)) for m in side]


def test_blended_edges_on_either_side():
    truth, _ = maps(classes=2)
    sharp = [np.array(Image.fromarray(m * 200).resize((100, 100), Image.Resampling.NEAREST)) for m in truth]
    for sides in ((blended(truth * 200), sharp), (sharp, blended(truth * 200))):
        with pytest.raises(de.ValidationError, match="stray_values"):
            rules(*sides)
    few = [m // 200 * 12 for m in sharp]
    assert rules(few, blended(truth * 12)) == ["stray_values"]


def test_a_truth_of_background_alone():
    assert rules(np.zeros((2, 8, 8), int), np.eye(8, dtype=int)[None].repeat(2, 0)) == ["no_objects"]


def one_object_each(values):
    rows, columns = np.ogrid[-32:32, -32:32]
    return ((rows**2 + columns**2 < 400) * np.array(values)[:, None, None]).astype(np.uint8)


def test_gray_levels_for_classes_are_plain_in_three_images():
    truth = one_object_each([1, 3, 17])
    assert remedy(truth, truth * 10) == {1: 10, 3: 30, 17: 170}
    assert rules(truth, one_object_each([1, 4, 16])) == []


def test_blends_of_few_classes_are_told_from_noise_by_staying_under_each_images_own():
    truth = one_object_each([1, 3, 17])
    smooth = [np.array(Image.fromarray(m).resize((47, 47)).resize((64, 64))) for m in truth]
    with pytest.raises(de.ValidationError, match="blended"):
        rules(truth, smooth)
    noisy = truth.copy()
    noisy[:, 0, :21] = np.arange(21)
    assert "stray_values" in rules(truth, noisy)
