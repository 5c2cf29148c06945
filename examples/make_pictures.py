"""Draws a picture for each image of the example's truth. `make_example.py` calls it.

They are PNGs of a few flat colours, which keeps each to a few kilobytes.
"""

import random
from pathlib import Path
from typing import Any

from PIL import Image, ImageColor, ImageDraw

Row = dict[str, Any]
Part = tuple[str, str, float, float, float, float]

# Each part's form and colour, and its left, top, right and bottom as fractions of the object's box.
PARTS: dict[str, list[Part]] = {
    "car": [
        ("block", "paint", 0.18, 0, 0.82, 0.5),
        ("block", "#cfe6f5", 0.25, 0.1, 0.75, 0.4),
        ("block", "paint", 0, 0.4, 1, 0.85),
        ("disc", "#1b1d22", 0.12, 0.68, 0.34, 1),
        ("disc", "#1b1d22", 0.66, 0.68, 0.88, 1),
    ],
    "bus": [
        ("block", "#e9b422", 0, 0, 1, 0.88),
        *(("block", "#cfe6f5", left, 0.14, left + 0.18, 0.46) for left in (0.05, 0.29, 0.53, 0.77)),
        ("disc", "#1b1d22", 0.12, 0.74, 0.29, 1),
        ("disc", "#1b1d22", 0.71, 0.74, 0.88, 1),
    ],
    "pedestrian": [
        ("block", "#27324d", 0.2, 0.55, 0.45, 1),
        ("block", "#27324d", 0.55, 0.55, 0.8, 1),
        ("block", "paint", 0, 0.2, 1, 0.6),
        ("disc", "#d9a380", 0.25, 0, 0.75, 0.21),
    ],
    "cyclist": [
        ("disc", "#1b1d22", 0, 0.72, 0.46, 1),
        ("disc", "#1b1d22", 0.54, 0.72, 1, 1),
        ("block", "#27324d", 0.4, 0.5, 0.6, 0.86),
        ("block", "paint", 0.22, 0.19, 0.8, 0.55),
        ("disc", "#d9a380", 0.35, 0, 0.72, 0.2),
    ],
    "traffic light": [
        ("block", "#1b1d22", 0, 0, 1, 1),
        ("disc", "#e5483c", 0.2, 0.05, 0.8, 0.31),
        ("disc", "#e9b422", 0.2, 0.37, 0.8, 0.63),
        ("disc", "#37b36b", 0.2, 0.69, 0.8, 0.95),
    ],
}
BUSH: Part = ("disc", "#3f7a45", -0.15, 0.4, 0.6, 1.08)
PAINTS = ("#c8443a", "#2f6fc0", "#f0f0ea", "#2f9a86", "#8552a8")
WALLS = ("#b9a793", "#8d97a5", "#6f6a73", "#d5cbb8")
SKIES = {"clear": "#9cccf0", "rain": "#8794a3", "fog": "#c9cdd1"}
HAZE = {"clear": 0.0, "rain": 0.15, "fog": 0.55}
HORIZON = 300


def draw_scene(image: Row, objects: list[tuple[str, Row]]) -> Image.Image:
    rng, width, height = random.Random(image["id"]), image["width"], image["height"]
    picture = Image.new("P", (width, height))
    pen, sky = ImageDraw.Draw(picture), ImageColor.getrgb(SKIES[image["weather"]])
    haze, light = HAZE[image["weather"]], 0.62 + 0.42 * image["brightness"]

    def paint(form: str, colour: str, *corners: float) -> None:
        hazy = (
            own * (1 - haze) + air * haze for own, air in zip(ImageColor.getrgb(colour), sky, strict=True)
        )
        (pen.ellipse if form == "disc" else pen.rectangle)(
            corners, tuple(round(part * light) for part in hazy)
        )

    paint("block", SKIES[image["weather"]], 0, 0, width, HORIZON)
    left = 0
    while left < width:
        right = left + rng.randint(90, 280)
        paint("block", rng.choice(WALLS), left, rng.randint(10, HORIZON - 30), right, HORIZON)
        left = right + rng.choice((0, 0, 80))
    paint("block", "#a6a39c", 0, HORIZON, width, height)
    paint("block", "#62666d", 0, HORIZON + rng.randint(40, 110), width, height)
    for left in range(-rng.randint(0, 200), width, 260):
        paint("block", "#e6e6e0", left, 575, left + 130, 583)
    paint("disc", "#30343c", 500, 645, 780, 860)  # the bonnet of the camera's own car
    for name, row in sorted(objects, key=lambda pair: pair[1]["bbox"][1] + pair[1]["bbox"][3]):
        (x, y, w, h), own = row["bbox"], rng.choice(PAINTS)
        for form, colour, x0, y0, x1, y1 in [*PARTS[name], BUSH] if row["occluded"] else PARTS[name]:
            paint(form, own if colour == "paint" else colour, x + x0 * w, y + y0 * h, x + x1 * w, y + y1 * h)
    return picture


def write_pictures(truth: Row, folder: Path) -> None:
    folder.mkdir(exist_ok=True)
    names = {category["id"]: category["name"] for category in truth["categories"]}
    for image in truth["images"]:
        objects = [
            (names[row["category_id"]], row) for row in truth["annotations"] if row["image_id"] == image["id"]
        ]
        draw_scene(image, objects).save((folder / image["file_name"]).with_suffix(".png"), optimize=True)
