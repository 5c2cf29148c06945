"""YOLO: a text file for each image, with a class id and fractions of the image a line; and its data.yaml."""

from pathlib import Path
from typing import Any

import polars as pl

from polars_deteval.readers.base import SOURCE, Reading, Side, some
from polars_deteval.readers.formats.base import Probe
from polars_deteval.readers.joining.label_map import names_by_id, read_label_map
from polars_deteval.readers.joining.labels import categories_of
from polars_deteval.readers.joining.locate import PICTURE_SUFFIXES
from polars_deteval.readers.joining.pictures import picture_sizes
from polars_deteval.readers.parsing.files import (
    common_folder,
    files_under,
    read_text,
    read_yaml,
    relative_stem,
)
from polars_deteval.readers.parsing.lines import (
    COUNT,
    FIELDS,
    SLACK,
    field,
    label_files,
    number,
    read_folder,
    read_lines,
    refuse_lines,
    share_inside,
)
from polars_deteval.readers.parsing.tabular import PARQUET

_CONFIGS = ("data.yaml", "dataset.yaml")
_SPLITS = ("train", "val", "valid", "test")


def recognise(probe: Probe) -> bool:
    reading, is_truth = probe.reading, probe.reading.role != "detections"
    if _config_file(probe):
        return True
    if not probe.text_files or not probe.lines.height:
        has_other_labels = probe.first(".xml") or any(map(probe.first, PARQUET))
        return is_truth and bool(probe.first(".txt")) and not has_other_labels
    fractions = pl.all_horizontal(number(position).abs() <= 1 + SLACK for position in range(1, 5))
    if reading.box_format not in (None, "rel-cxcywh") or not probe.most_lines(
        number(0).is_not_null() & fractions
    ):
        return False
    return (
        is_truth
        or not probe.most_lines(COUNT == 6)
        or _has_score_last(probe.lines.filter(COUNT == 6), reading)
    )


def _has_score_last(lines: pl.DataFrame, reading: Reading) -> bool:
    """A class and five fractions: YOLO's score is last, plain text's first. Boxes lie within the image."""
    is_declared = reading.box_format is not None
    forms = ["rel-cxcywh"] if is_declared else ["rel-cxcywh", "rel-xywh", "rel-xyxy"]
    as_yolo, as_text = share_inside(lines, 1, "rel-cxcywh"), max(share_inside(lines, 2, f) for f in forms)
    if as_yolo > as_text or (as_yolo == as_text and not is_declared):
        return True
    if is_declared and as_text > as_yolo:
        return False
    raise reading.error(
        "has a class and five fractions a line, and the score may be the first or the last; for the first "
        "give --detections-format text and a --box-format such as rel-cxcywh, and for the last "
        "--detections-format yolo"
    )


def _config_file(probe: Probe) -> Path | None:
    if probe.is_folder and probe.reading.role != "detections":
        return next((probe.path / name for name in _CONFIGS if (probe.path / name).is_file()), None)
    return probe.path if probe.suffix in (".yaml", ".yml") else None


def read(probe: Probe) -> Side:
    path, reading = probe.path, probe.reading
    if reading.role == "detections":
        objects = _objects(read_folder(path, reading)[0], reading)
        return Side(objects, named=True, box_format="rel-cxcywh", fixed=True)

    config_file = _config_file(probe)
    if config_file is not None:
        config = _config(config_file, reading)
        files, pictures = _split(config, config_file.parent, reading)
        names = names_by_id(config["names"], reading) if "names" in config else None
    else:
        folder = path / "labels" if (path / "labels").is_dir() else path
        if reading.split is not None:
            folder = _split_folder(path, reading.split) or folder / reading.split
        config, names = _nearby_names(folder, reading)
        files = label_files(folder) if folder.exists() else []
        pictures = files_under(_twin(folder, "labels", "images"), PICTURE_SUFFIXES) if folder.is_dir() else []
        pictures = pictures or (files_under(folder, PICTURE_SUFFIXES) if folder.is_dir() else [])
    if not files and not pictures:
        raise reading.error("has no label files or pictures; check the path and --split")

    # A picture and its label file share an id, which is their path below the folders that hold them all.
    keys = [_twin(file, "images", "labels") for file in (*files, *pictures)]
    root = common_folder(keys)
    ids = [relative_stem(key, root) for key in keys]
    images = pl.DataFrame({"image_id": sorted(set(ids))})
    if pictures:
        sizes = picture_sizes(pictures, reading).with_columns(image_id=pl.Series(ids[len(files) :]))
        images = images.join(sizes, on="image_id", how="left", maintain_order="left")
    lines = read_lines(files, ids[: len(files)], reading)
    reading.keypoints = "kpt_shape" in config
    objects = _objects(lines, reading)
    categories = None if names is None else categories_of(names)
    return Side(objects, images, categories, named=True, box_format="rel-cxcywh", fixed=True)


def _objects(lines: pl.DataFrame, reading: Reading) -> pl.DataFrame:
    scored, has_keypoints = reading.role == "detections", reading.keypoints
    coordinates = COUNT - 1 - scored
    is_polygon = (coordinates >= 6) & (coordinates % 2 == 0) & (not has_keypoints)
    is_box = coordinates >= 4 if has_keypoints else coordinates == 4
    expected = "a class and four fractions, or a polygon's points"
    expected += ", then a score; predict with save_conf=True" if scored else ", and no score"
    refuse_lines(lines, ~(is_box | is_polygon), expected, reading)
    if scored:  # A tracker writes its id last, and a pose model without save_conf a keypoint.
        refuse_lines(lines, number(-1) > 1, "a score from 0 to 1 last; predict with save_conf=True", reading)
    columns = {"category_id": field(0)} | {name: field(i) for i, name in enumerate(("cx", "cy", "w", "h"), 1)}
    polygons = lines.filter(is_polygon)
    if polygons.height:
        numbers = FIELDS.list.slice(1, coordinates).cast(pl.List(pl.Float64), strict=False)
        finite = numbers.list.eval(pl.element().is_finite().fill_null(False)).list.all()
        refuse_lines(polygons, ~finite, "a polygon's points as numbers", reading)
        reading.note(
            "enclosing_box", "line " + polygons["line"].cast(pl.String) + ": polygon", file=polygons[SOURCE]
        )
        for centre, size, offset in (("cx", "w", 0), ("cy", "h", 1)):
            along = numbers.list.gather_every(2, offset)
            low, high = along.list.min(), along.list.max()
            for name, value in ((centre, (low + high) * 0.5), (size, high - low)):
                columns[name] = pl.when(is_polygon).then(value.cast(pl.String)).otherwise(columns[name])
    return lines.select("image_id", SOURCE, **columns, **({"score": field(-1)} if scored else {}))


def _twin(path: Path, old: str, new: str) -> Path:
    """The path with its last folder named `old` renamed, which is how YOLO pairs pictures with labels."""
    parts = list(path.parts)
    if old in parts and new not in parts[len(parts) - parts[::-1].index(old) :]:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def _config(file: Path, reading: Reading) -> dict[str, Any]:
    config = read_yaml(file, reading)
    if not isinstance(config, dict) or not isinstance(config.get("path", ""), str):
        raise reading.error("is not a YOLO data.yaml; it needs `names` and a split such as `val`", file)
    return config


def _nearby_names(folder: Path, reading: Reading) -> tuple[dict[str, Any], dict[int, str] | None]:
    """The class names that exports leave in or just above a labels folder."""
    for level, place in enumerate([folder.absolute(), *folder.absolute().parents][:3]):
        lists = [place / "classes.txt", *sorted(place.glob("*.names"))] if level < 2 else []
        for file in (*(place / name for name in _CONFIGS), *lists):
            if file.is_file():
                reading.note("label_join", f"class names are from {file.name}", file=file)
                return _config(file, reading) if file.suffix == ".yaml" else {}, read_label_map(file, reading)
    return {}, None


def _split_folder(home: Path, split: str) -> Path | None:
    names = ("val", "valid") if split in ("val", "valid") else (split,)
    places = (place for name in names for place in (home / "labels" / name, home / name / "labels"))
    return next((place for place in places if place.is_dir()), None)


def _split(config: dict[str, Any], home: Path, reading: Reading) -> tuple[list[Path], list[Path]]:
    """The label files and pictures of the split that was asked for."""
    split = reading.split or "val"
    entries = config.get({"valid": "val"}.get(split, split) if split not in config else split)
    entries = [entries] if isinstance(entries, str) and entries else entries
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        present = some([name for name in _SPLITS if config.get(name)])
        if present or reading.split is not None:
            raise reading.error(f"has no split {split!r}; choose --split from: {present or 'none'}")
        entries = ["labels/val"]
    files: list[Path] = []
    pictures: list[Path] = []
    for entry in entries:
        # Ultralytics reads an entry against `path`, and Roboflow writes one `../` too many.
        written = entry.replace("\\", "/")
        root = home / config.get("path", "")
        places = (root / written, home / written, home / written.removeprefix("../"))
        place = next((p for p in places if p.exists() or _twin(p, "images", "labels").is_dir()), None)
        if place is None and len(entries) == 1:
            place = _moved(home, split, entry, reading)
        if place is None:
            raise reading.error(
                f"split {split!r} is at {entry}, which doesn't exist; fix that, or give the labels folder"
            )
        if place.is_file():
            listed = [line.strip() for line in read_text(place, reading).splitlines() if line.strip()]
            paths = [place.parent / line for line in listed]
            labels = [_twin(path, "images", "labels").with_suffix(".txt") for path in paths]
            for path, label in zip(paths, labels, strict=True):
                if not path.is_file() and not label.is_file():
                    raise reading.error(f"lists {path}, which doesn't exist; fix the list", place)
            files += sorted(label for label in labels if label.is_file())
            pictures += sorted(path for path in paths if path.is_file())
        else:
            labels_folder = _twin(place, "images", "labels")
            files += label_files(labels_folder if labels_folder.is_dir() else place)
            pictures += files_under(place, PICTURE_SUFFIXES)
    return files, pictures


def _moved(home: Path, split: str, entry: str, reading: Reading) -> Path | None:
    """The pictures' folder of a data set whose data.yaml still has another machine's paths."""
    labels = _split_folder(home, split)
    if labels is None and any((home / "labels").glob("*.txt")):
        labels = home / "labels"
    if labels is None:
        return None
    reading.note("image_join", f"{entry} doesn't exist, so the labels are those in {labels}", "images")
    return _twin(labels, "labels", "images")
