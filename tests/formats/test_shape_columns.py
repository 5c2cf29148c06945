"""Shapes under other names, among namesakes or as Python prints them give the clean table's numbers."""

import numpy as np
import polars as pl
import pytest
from pycocotools import mask

import polars_deteval as de
from tests.formats.twins import (
    AP,
    ID,
    SIDES,
    H,
    W,
    X,
    Y,
    ap,
)
from tests.oracles import close

CORNERS, CENTRE = [X, Y, X + W, Y + H], [X + W / 2, Y + H / 2, W, H]


FRACTIONS = [number / side for number, side in zip(CENTRE, (640, 480) * 2, strict=True)]


def spelled(names, numbers):
    columns = dict(zip(names.split(), numbers, strict=True))
    return [side.select(pl.exclude(list("xywh")), **columns) for side in SIDES]


@pytest.mark.parametrize(
    ("names", "numbers"),
    [
        ("x y bw bh width height", [X, Y, W, H, 640, 480]),
        ("x y x2 y2 width height", [*CORNERS, 640, 480]),
        ("x y width height w h", [X, Y, W, H, 640, 480]),
        ("x_center y_center bbox_width bbox_height w h", [*CENTRE, 640, 480]),
        ("xmin ymin xmax ymax x y w h", [*CORNERS, *CENTRE]),
        ("xmin ymin xmax ymax x y w h", [*CORNERS, *FRACTIONS]),
        ("xmin ymin xmax ymax x y w h", [0, 0, 640, 480, X, Y, W, H]),
        ("xmin ymin w h x_center y_center", [X, Y, W, H, *FRACTIONS[:2]]),
        ("x y w h cx cy", [X, Y, W, H, X + W / 3, Y + H / 3]),
        ("x0 y0 x1 y1 w h", [*CORNERS, W, H]),
        ("x0 top x1 bottom width height", [*CORNERS, W, H]),
        ("x0 y0 x1 y1 width height", [*CORNERS, 640, 480]),
        ("x y width height x0 y0 x1 y1", [X, Y, W, H, 0, 0, 640, 480]),
        ("x y w h bw", [X, Y, W, H, H / 2]),
        ("x y w h bbox_width bbox_height", [X, Y, W, H, *FRACTIONS[2:]]),
        ("xmin ymin xmax ymax cx cy orientation", [*CORNERS, *CENTRE[:2], X / 500]),
    ],
)
def test_the_box_is_found_among_its_namesakes(names, numbers):
    assert ap(*spelled(names, numbers)) == close(AP)


def test_a_box_in_doubt_is_refused():
    with pytest.raises(de.InputError, match="look like the image's size"):
        de.evaluate(*spelled("x y across down width height", [X, Y, W, H, 640, 480]))
    sides = spelled("left top width height x y", [X, Y, W, H, X / 6, Y / 9])
    with pytest.raises(de.InputError, match="give different boxes"):
        de.evaluate(*sides)
    assert ap(*sides, columns={"left": "xmin"}) == close(AP)


def test_a_given_format_is_that_of_the_usual_columns():
    found = spelled("x y width height x0 y0 x1 y1", [*CENTRE, *CORNERS])[1]
    assert ap(SIDES[0], found, box_format="cxcywh") == close(AP)


@pytest.mark.parametrize("images", [10, 1000])
def test_image_sizes_are_told_in_a_table_of_any_length_and_order(images):
    numbers = np.random.default_rng(0).uniform(20, 350, (3 * images, 4))
    rows = pl.DataFrame(numbers, list("xywh")).with_columns(image_id=pl.row_index() % images, label=1)
    truth = rows.with_columns(width=W, height=H, w=640 + ID % 211, h=480 + ID % 97)
    assert ap(truth, rows.with_columns(score=0.5)) == close(1)


@pytest.mark.parametrize("angle", ["r", "orientation", "obb_angle"])
def test_an_angle_under_a_short_name_is_not_dropped(angle):
    sides = spelled(f"cx cy w h {angle}", [*CENTRE, X / 500])
    box = pl.struct("cx", "cy", "w", "h", angle)
    for own in (sides, [side.select(pl.exclude("cx", "cy", "w", "h", angle), bbox=box) for side in sides]):
        with pytest.raises(de.InputError, match="so they are rotated"):
            de.evaluate(*own)
    assert ap(*spelled("cx cy w h orientation", [*CENTRE, ID % 8 + 1])) == close(AP)


def printed(path, side, column, value):
    """As pandas writes Python's values."""
    rows = side.to_pandas()
    rows[column] = [value(*box) for box in side.select(list("xywh")).rows()]
    rows.drop(columns=list("xywh")).assign(width=640, height=480).to_csv(path, index=False)
    return path


def outline(x, y, w, h):
    return [(x, y), (x + w, y), (x + w / 2, y + h)]


def flat_outline(*box):
    return [[number for point in outline(*box) for number in point]]


@pytest.mark.parametrize(
    ("column", "value", "twin"),
    [
        ("bbox", lambda *box: list(np.array(box)), lambda *box: list(box)),
        ("segmentation", outline, flat_outline),
        ("segmentation", lambda *box: [[list(point)] for point in outline(*box)], flat_outline),
        ("segmentation", lambda *box: mask.frPyObjects(flat_outline(*box), 480, 640)[0], flat_outline),
        ("keypoints", outline, lambda *box: [[*point, 2] for point in outline(*box)]),
    ],
    ids=["NumPy's numbers", "tuples", "OpenCV's contour", "RLE with bytes", "points without flags"],
)
def test_shapes_as_python_prints_them(tmp_path, column, value, twin):
    def score(value):
        files = [printed(tmp_path / f"{n}.csv", side, column, value) for n, side in enumerate(SIDES)]
        return ap(*files, **({"sigmas": [0.1]} if column == "keypoints" else {}))

    assert score(value) == score(twin) > 0.1


@pytest.mark.parametrize(
    ("points", "words"), [([X / 640, Y / 480, 2], "shapes_in_fractions"), ([X, Y, -X / 999], "like depths")]
)
def test_keypoints_in_other_terms_are_refused(points, words):
    with pytest.raises(de.DetevalError, match=words):
        de.evaluate(
            *(s.with_columns(keypoints=pl.concat_list(points)) for s in SIDES),
            geometry="keypoints",
            sigmas=[0.1],
        )
