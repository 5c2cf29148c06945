"""Writes examples/segmentation/: eight synthetic street scenes and a model that does worse in rain."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

FOLDER = Path(__file__).parent / "segmentation"
CLASSES = {"background": (0, 0, 0), "road": (128, 64, 128), "car": (0, 0, 142), "pedestrian": (220, 20, 60)}
VOID = 255


def scene(horizon: int, car: int, pedestrian: int, *, void: bool) -> Image.Image:
    picture = Image.new("P", (96, 64))
    picture.putpalette([*np.ravel(list(CLASSES.values())).tolist(), *[255] * 3 * (256 - len(CLASSES))])
    draw = ImageDraw.Draw(picture)
    draw.rectangle((0, horizon, 95, 63), fill=1)
    draw.rounded_rectangle((car, 30, car + 30, 48), 5, fill=2, outline=VOID if void else None)
    draw.ellipse((pedestrian, 22, pedestrian + 8, 46), fill=3)
    return picture


def main() -> None:
    rng = np.random.default_rng(0)
    rows = ["image_id,weather,sequence"]
    for side in ("truth", "predictions"):
        (FOLDER / side).mkdir(parents=True, exist_ok=True)
    for number in range(8):
        name, weather = f"street_{number}", ("clear", "rain")[number % 2]
        layout = rng.integers((28, 5, 65), (40, 30, 85))
        slip = rng.choice((-1, 1), 3) * rng.integers(*((2, 6) if weather == "rain" else (0, 2)), 3)
        scene(*layout.tolist(), void=True).save(FOLDER / "truth" / f"{name}.png")
        scene(*(layout + slip).tolist(), void=False).save(FOLDER / "predictions" / f"{name}.png")
        rows.append(f"{name},{weather},{number // 2}")
    (FOLDER / "metadata.csv").write_text("\n".join(rows) + "\n")
    (FOLDER / "classes.txt").write_text("\n".join(CLASSES) + "\n")


if __name__ == "__main__":
    main()
