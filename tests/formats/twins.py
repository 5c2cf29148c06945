"""One scene as COCO documents and as flat tables, with pycocotools' numbers for it."""

import polars as pl

import polars_deteval as de
from tests.oracles import coco_metrics, cocoeval
from tests.validation.scenes import scene

TRUTH, DETECTIONS = scene(images=24)
NAMES = {row["id"]: row["name"] for row in TRUTH["categories"]}
IDS = [image["id"] for image in TRUTH["images"]]
for image in TRUTH["images"]:
    image["file_name"] = f"p{image['id']}.jpg"
for row in TRUTH["annotations"]:
    row |= {"iscrowd": 0, "area": row["bbox"][2] * row["bbox"][3]}
ID = pl.col("image_id")
FILE = pl.format("p{}.jpg", ID)
WEATHER = pl.when(ID % 2 == 0).then(pl.lit("rain")).otherwise(pl.lit("sun"))
IMAGES = pl.DataFrame({"image_id": IDS}).with_columns(weather=WEATHER)


def official(ids=IDS):
    truth = TRUTH | {"images": [image for image in TRUTH["images"] if image["id"] in ids]}
    truth["annotations"] = [row for row in TRUTH["annotations"] if row["image_id"] in ids]
    return coco_metrics(cocoeval(truth, [row for row in DETECTIONS if row["image_id"] in ids]))["AP"]


AP = official()
BY_WEATHER = {name: official(IMAGES.filter(weather=name)["image_id"].to_list()) for name in ("rain", "sun")}


def flat(rows):
    box = {side: pl.col("bbox").list.get(place) for place, side in enumerate("xywh")}
    label = pl.col("category_id").replace_strict(NAMES)
    return pl.DataFrame(rows, strict=False).select(ID, pl.col("^score$"), label=label, **box)


SIDES = flat(TRUTH["annotations"]), flat(DETECTIONS)
CLASS_ID = pl.col("label").replace_strict({name: number for number, name in NAMES.items()})
X, Y, W, H = map(pl.col, "xywh")


def ap(*sides, **options):
    return de.evaluate(*sides, **options).metrics["AP"]


def by_weather(*sides, **options):
    return dict(de.evaluate(*sides, **options).summary("weather")["weather", "AP"].rows())


def as_csv(path, rows, **options):
    rows.write_csv(path, **options)
    return path
