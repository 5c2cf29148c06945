"""Finding the pictures, and placing boxes on them."""

import base64
import io
import re

import numpy as np
import polars as pl
import pytest
from PIL import Image

import polars_deteval as de
from polars_deteval.geometry import Outline
from polars_deteval.report.pictures import Pictures

OBJECT = Outline(rings=[[(600, 40), (720, 40), (720, 120), (600, 120)]])


def scene():
    picture = Image.new("L", (800, 400))
    picture.paste(255, (600, 40, 720, 120))
    return picture


def card(folder, name):
    return Pictures(folder).card(
        {"image_id": 1, "file_name": name, "width": 800, "height": 400}, "", [], {"truth": OBJECT}
    )


def assert_box_is_on_the_object(shown):
    bright = (
        Image.open(io.BytesIO(base64.b64decode(shown.jpeg))).convert("L").point(lambda v: 255 * (v > 128))
    )
    [(_, path)] = shown.paths
    corners = [float(number) for number in re.findall(r"[\d.]+", path)]
    assert bright.getbbox() == pytest.approx((*corners[:2], *corners[4:6]), abs=2)


@pytest.mark.parametrize("form", ["plain", "half size", "turned", "16 bits"])
def test_a_box_lands_on_its_object(tmp_path, form):
    picture, exif = scene(), Image.Exif()
    if form == "half size":
        picture = picture.resize((400, 200))
    elif form == "turned":
        picture, exif[0x0112] = picture.rotate(90, expand=True), 6
    elif form == "16 bits":
        picture = Image.fromarray(np.asarray(picture).astype(np.uint16) * 8 + 1000)
    picture.save(tmp_path / "a.png", exif=exif)
    assert_box_is_on_the_object(card(tmp_path, "a.png"))


@pytest.mark.parametrize(
    "name", ["day/a.png", "a.png", "a", "a.jpg", "C:\\data\\day\\a.png", "/data/day/a.png"]
)
def test_a_name_finds_its_picture(tmp_path, name):
    (tmp_path / "day").mkdir()
    scene().save(tmp_path / "day" / "a.png")
    assert_box_is_on_the_object(card(tmp_path, name))


def test_each_picture_that_is_not_shown_says_why(tmp_path):
    folder = tmp_path / "pictures"
    for name in ("outside.png", "pictures/day/a.png", "pictures/night/a.png"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        scene().save(tmp_path / name)
    scene().resize((100, 100)).save(folder / "square.png")
    (folder / "cut.png").write_bytes((tmp_path / "outside.png").read_bytes()[:100])
    (folder / "link.png").symlink_to(tmp_path / "outside.png")
    (folder / "up").symlink_to(tmp_path)
    problems = {
        "../outside.png": "not found",
        str(tmp_path / "outside.png"): "not found",
        "link.png": "link out of the folder",
        "up/outside.png": "link out of the folder",
        "dusk/a.png": "not found",
        "a\x00": "not found",
        "a" * 5000: "not found",
        "a.png": "several pictures",
        "cut.png": "can't be read",
        "square.png": "is 100×100, but the truth says 800×400",
    }
    for name, problem in problems.items():
        shown = card(folder, name)
        assert problem in shown.problem
        assert not shown.jpeg


def test_the_report_draws_the_worst_errors(tmp_path, visit, caplog):
    scene().save(tmp_path / "a.png")
    truth = pl.DataFrame(
        {"image_id": ["a.png", "b.png"], "label": "cat", "x": 600, "y": 40, "w": 120, "h": 80}
    )
    ev = de.evaluate(truth, truth.head(1).with_columns(x=660, score=0.5))
    ev.report(tmp_path / "report.html", image_dir=tmp_path, ci=None)
    assert "1 of 2 pictures can't be shown, such as b.png: picture not found" in caplog.text
    page = visit(tmp_path / "report.html")
    assert page.locator(".card strong").all_inner_texts() == ["localization", "missed"]
    assert [page.locator(f".card {part}").count() for part in ("image", ".truth", ".detection")] == [1, 1, 1]
    assert page.inner_text(".absent") == "picture not found"
