"""A seeded COCO scene with metadata, ties, crowds and contested matches."""

import copy
from dataclasses import replace

import numpy as np
import polars as pl

import polars_deteval as de
from benchmarks.coverage import population
from benchmarks.workload import SHAPES, make
from tests.oracles import coco_metrics, cocoeval


def scene(images=36, seed=3):
    truth, detections = make(replace(SHAPES["tiny"], images=images, classes=4, crowd_share=0.08), seed, 1.0)
    rng = np.random.default_rng(seed)
    for number, image in enumerate(truth["images"]):
        image["site"] = ["north", "south", None][number % 3]
        image["blur"] = round(float(rng.random()), 3)
        image["tags"] = [tag for tag in ("night", "wet") if rng.random() < 0.5]
        image["patient"] = number // 3
    for category in truth["categories"]:
        category["supercategory"] = "odd" if category["id"] % 2 else "even"
    for detection in detections:
        detection["score"] = round(detection["score"], 2)
    return truth, detections


def oracle(truth, detections, image=None, annotation=None, **params):
    """pycocotools on the images that pass one test, with the objects that fail another out of every range."""
    truth = copy.deepcopy(truth)
    for row in truth["annotations"]:
        if annotation and not annotation(row):
            row["area"] = 1e11
    ids = sorted(row["id"] for row in truth["images"] if image is None or image(row))
    return coco_metrics(cocoeval(truth, detections, imgIds=ids, **params))


def metrics(row):
    """A summary row without its keys and counts."""
    return {name: row[name] for name in list(row)[list(row).index("classes") + 1 :]}


def simulated(shape, seed, samples=1):
    """The tables of `benchmarks.coverage`'s population."""
    return population(shape, samples, np.random.default_rng(seed))


def evaluated(tables, **options):
    images = tables.images.drop("sample", strict=False)
    return de.evaluate(tables.annotations, tables.detections, images=images, **options)


def repeated(table, counts):
    """Each image's rows so many times, under ids that keep the copies next to each other in rank."""
    copies = counts.select("image_id", copy=pl.int_ranges("count")).explode("copy", empty_as_null=False)
    rows = table.lazy().collect().join(copies, on="image_id", maintain_order="left_right")
    renamed = rows.with_columns(image_id=pl.col("image_id") * 1000 + pl.col("copy"))
    return renamed.drop("copy", "annotation_id", "detection_id", "file_name", strict=False)
