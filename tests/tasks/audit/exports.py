"""Seeded exports and pictures for the tests of the audit."""

import json

import numpy as np
from PIL import Image

WIDTH, HEIGHT = 640, 480
CLASSES = ("cat", "dog", "fox")


def export(images=10, *, seed=0, prefix="frame", size=(WIDTH, HEIGHT), **columns):
    """A clean COCO document: twelve objects on a grid in each image. `columns` has a value for each image."""
    rng = np.random.default_rng(seed)
    scale = size[0] / WIDTH
    objects = [
        {
            "image_id": image,
            "category_id": cell % len(CLASSES) + 1,
            "bbox": [
                round(float(side) * scale, 2)
                for side in (20 + cell % 4 * 150, 20 + cell // 4 * 150, *rng.uniform(50, 90, 2))
            ],
        }
        for image in range(1, images + 1)
        for cell in range(12)
    ]
    return {
        "images": [
            {"id": n + 1, "file_name": f"{prefix}_{n + 1}.jpg", "width": size[0], "height": size[1]}
            | {name: values[n] for name, values in columns.items()}
            for n in range(images)
        ],
        "categories": [{"id": number, "name": name} for number, name in enumerate(CLASSES, 1)],
        "annotations": [{"id": number, **row} for number, row in enumerate(objects, 1)],
    }


def add(document, like, **changes):
    """Append a changed copy of the object with the id `like`, and give its id."""
    rows = document["annotations"]
    rows.append(rows[like - 1] | {"id": len(rows) + 1} | changes)
    return len(rows)


def shifted(row, across, down=0):
    x, y, w, h = row["bbox"]
    return [x + across, y + down, w, h]


def model_of(truth):
    """A detection on each object."""
    rows = truth["annotations"]
    return [
        {
            **{key: row[key] for key in ("image_id", "category_id", "bbox")},
            "score": 0.7 + row["id"] % 25 / 100,
        }
        for row in rows
    ]


def photo(seed, size=(160, 120)):
    """Smooth blotches, which survive resizing as a photograph does."""
    blotches = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return Image.fromarray(blotches).resize(size, Image.Resampling.BICUBIC)


def write(path, document):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(document))
    return path


def split_with_pictures(folder, images, first_seed, **more):
    """Write an export of 160×120 pictures, with its labels among them. Gives the labels' path."""
    document = export(images, seed=first_seed, size=(160, 120), **{"prefix": folder.name} | more)
    path = write(folder / "_annotations.coco.json", document)
    for seed, image in enumerate(document["images"], first_seed):
        photo(seed).save(folder / image["file_name"], quality=90)
    return path


def counts(validation, rule):
    return validation.findings.filter(rule=rule)["count"].to_list()
