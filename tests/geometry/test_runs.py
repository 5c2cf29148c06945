"""The RLE codec, the polygon filler and overlaps on runs, against pycocotools and plain arrays."""

import json

import numpy as np
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pycocotools import mask as reference

import polars_deteval as de
from polars_deteval.geometry import GEOMETRIES
from polars_deteval.geometry.kernels import masks, polygons, rle
from polars_deteval.geometry.mask import MASK, encode_patch

SHAPES = st.tuples(st.integers(1, 7), st.integers(1, 7))


def plain(mask):
    return {"size": list(mask["size"]), "counts": mask["counts"].decode()}


def encoded(array):
    return reference.encode(np.asfortranarray(array, np.uint8))


def encode_masks(pictures):
    return pl.Series([encode_patch(picture, 0, 0, *np.shape(picture)) for picture in pictures], dtype=MASK)


def filled(objects, sizes):
    height, width = np.array(sizes).T
    filled = polygons.fill(pl.Series(objects, dtype=pl.List(pl.List(pl.Float64))), height, width)
    assert filled["mask_area"].to_list() == masks.measure(filled["mask"], with_bounds=False)["area"].to_list()
    return filled["mask"].to_list()


def test_worked_values():
    square, triangle = [1, 1, 4, 1, 4, 3, 1, 3], [0, 0, 4, 0, 0, 4]
    assert [mask["counts"] for mask in filled([[square], [triangle]], [(6, 6)] * 2)] == [
        "724000;",
        "033O1Oc0",
    ]
    assert rle.compress_lists(pl.Series([[5, 40, 10, 3, 42], [], [36]])).to_list() == ["5X1:kNP1", "", "T1"]


@pytest.mark.parametrize("step", [None, 1, 0.5, 0.1])
def test_polygons_fill_as_in_pycocotools(step):
    """They cross themselves, repeat points and leave the frame. On a grid, they hit every rounding tie."""
    rng = np.random.default_rng(0)
    sizes = rng.integers(1, 60, (1500, 2)).tolist()
    objects = []
    for size in sizes:
        parts = [
            rng.uniform(-0.4, 1.4, 2 * rng.integers(3, 9)) * max(size) for _ in range(rng.integers(1, 4))
        ]
        objects.append([(part if step is None else (part / step).round() * step).tolist() for part in parts])
    expected = [
        reference.merge(reference.frPyObjects(o, *size)) for o, size in zip(objects, sizes, strict=True)
    ]
    assert filled(objects, sizes) == list(map(plain, expected))


def test_real_polygons_fill_as_in_pycocotools(public_data):
    path = public_data / "coco_val2014_100" / "instances_val2014_100.json"
    truth = json.loads(path.read_text())
    sizes = {image["id"]: (image["height"], image["width"]) for image in truth["images"]}
    ours = dict(de.read(path, geometry="mask").annotations.select("annotation_id", "mask").rows())
    for row in truth["annotations"]:
        parts = reference.frPyObjects(row["segmentation"], *sizes[row["image_id"]])
        assert ours[row["id"]] == plain(parts if row["iscrowd"] else reference.merge(parts))


@settings(max_examples=60)
@given(st.lists(SHAPES.flatmap(lambda shape: arrays(bool, shape)), max_size=5))
def test_arrays_encode_and_measure_as_in_pycocotools(pictures):
    expected = list(map(encoded, pictures))
    column = encode_masks(pictures)
    assert column.to_list() == list(map(plain, expected))
    measures = masks.measure(column, with_bounds=True).rows()
    assert measures == [(*reference.toBbox(mask), reference.area(mask)) for mask in expected]


@settings(max_examples=60)
@given(SHAPES.flatmap(lambda shape: arrays(bool, (2, *shape))), st.booleans())
def test_iou_is_that_of_the_pixels(pair, crowd):
    a, b = pair
    union = a.sum() if crowd else (a | b).sum()
    rows = pl.DataFrame({"a": encode_masks([a]), "b": encode_masks([b])})
    assert rows.select(de.mask_iou("a", "b", crowd=crowd)).item() == (a & b).sum() / max(union, 1)


def test_iou_is_null_for_what_is_no_pair_of_masks():
    good = {"size": [6, 6], "counts": "724000;"}
    others = [None, {"size": [4, 9], "counts": "724000;"}, {"size": [6, 6], "counts": "72"}, good]
    rows = pl.DataFrame({"a": [good] * 4, "b": others})
    assert rows.select(de.mask_iou("a", "b"))["iou"].to_list() == [None, None, None, 1]
    plain_runs = pl.lit({"size": [6, 6], "counts": [7, 29]})
    assert rows.select(de.mask_iou("a", plain_runs))["iou"][0] == 6 / 29
    assert rows.clear().select(de.mask_iou("a", "b")).height == 0


def slow_area(text, pixels):
    """The format's definition, a character at a time; None for corrupt text."""
    runs, groups = [], []
    for code in (ord(character) - 48 for character in text):
        groups.append(code & 31)
        if not 0 <= code < 64 or len(groups) > 7:
            return None
        if code < 32:
            number = sum(group << 5 * n for n, group in enumerate(groups)) - ((code >> 4) << 5 * len(groups))
            runs.append(number + (runs[-2] if len(runs) > 2 else 0))
            groups = []
    return None if groups or not runs or min(runs) < 0 or sum(runs) != pixels else sum(runs[1::2])


def test_fuzzed_text_is_read_by_the_definition_and_never_harms_its_neighbours():
    rng = np.random.default_rng(1)
    texts = []
    for mask in encode_masks(rng.random((500, 9, 40)) < rng.random((500, 1, 1)) ** 4):
        for _ in range(8):
            at, text = rng.integers(len(mask["counts"])), mask["counts"]
            noise = "".join(map(chr, rng.choice([*range(44, 116), 0, 233], rng.choice([0, 0, 1, 2, 9]))))
            texts.append(
                text[:at]
                + rng.choice([noise, "o" * 6 + "?", "P0"], p=(0.9, 0.05, 0.05))
                + text[at + rng.integers(2) :]
            )
    column = pl.Series([{"size": [9, 40], "counts": text} for text in texts], dtype=MASK)
    expected = [slow_area(text, 360) for text in texts]
    assert 500 < expected.count(None) < 3500
    assert masks.measure(column, with_bounds=True)["area"].to_list() == expected


def test_the_largest_mask_needs_no_picture():
    side = 65_535
    whole, half = rle.compress_lists(pl.Series([[0, side * side], [side * 32_768, side * 32_767]]))
    rows = pl.DataFrame(
        {
            name: [{"size": [side, side], "counts": text}]
            for name, text in zip("ab", (whole, half), strict=True)
        }
    )
    assert rows.select(de.mask_iou("a", "b")).item() == 32_767 / side
    rings = GEOMETRIES["mask"].outline({"mask": rows["a"][0]}).rings
    assert [set(ring) for ring in rings] == [{(0, 0), (side, 0), (side, side), (0, side)}]


@settings(max_examples=60)
@given(SHAPES.flatmap(lambda shape: arrays(bool, shape)))
def test_an_outline_encloses_exactly_the_pixels(picture):
    inside = np.zeros_like(picture)
    for ring in GEOMETRIES["mask"].outline({"mask": encode_masks([picture])[0]}).rings:
        for (x0, y0), (x1, y1) in zip(ring, [*ring[1:], ring[0]], strict=True):
            assert x0 == x1 or y0 == y1
            inside[min(y0, y1) : max(y0, y1), x0:] ^= True
    assert (inside == picture).all()


@pytest.mark.parametrize(("left", "top"), [(1, 2), (-1, -1), (5, 3), (9, 9)])
def test_a_patch_is_placed_and_clipped(left, top):
    patch, canvas = np.array([[1, 0, 1], [1, 1, 0]], bool), np.zeros((20, 20), bool)
    canvas[top + 2 : top + 4, left + 2 : left + 5] = patch
    assert encode_patch(patch, left, top, 4, 6) == plain(encoded(canvas[2:6, 2:8]))


def test_probabilities_are_not_taken_for_masks():
    with pytest.raises(de.InputError, match=r"masks > 0\.5"):
        encode_masks([[[0.2, 0.9]]])
