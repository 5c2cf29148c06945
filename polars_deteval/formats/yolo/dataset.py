"""Finds the label files and pictures of a YOLO data set, where Ultralytics would look for them."""

from pathlib import Path
from typing import Any

from polars_deteval.formats.classes.label_map import names_by_id, read_label_map
from polars_deteval.formats.joining.locate import PICTURE_SUFFIXES
from polars_deteval.formats.parsing.files import files_under, read_text, read_yaml
from polars_deteval.formats.parsing.lines import label_files
from polars_deteval.formats.reading import Reading
from polars_deteval.messages import some

CONFIGS = ("data.yaml", "dataset.yaml")
MARK = "README.deteval.txt"
"""The file by which a folder of labels is known for one that we wrote."""
IMAGE_LIST = "images.parquet"
"""Beside a data.yaml that we wrote: the `split`, `label_file`, `file_name` and size of each image."""
VALIDATION_NAMES = ("val", "valid", "validation")
Config = dict[str, Any]
Files = tuple[list[Path], list[Path]]
"""Label files, and pictures."""


def twin(path: Path, old: str, new: str) -> Path:
    """The path with its last folder named `old` renamed, which is how YOLO pairs pictures with labels."""
    parts = list(path.parts)
    if old in parts and new not in parts[len(parts) - parts[::-1].index(old) :]:
        parts[len(parts) - 1 - parts[::-1].index(old)] = new
    return Path(*parts)


def read_config(file: Path, reading: Reading) -> Config:
    config = read_yaml(file, reading)
    if not isinstance(config, dict) or not isinstance(config.get("path", ""), str):
        raise reading.error("is not a YOLO data.yaml", "give it `names` and a split", file=file)
    return config


def splits_of(config: Config) -> list[str]:
    return [name for name in ("train", *VALIDATION_NAMES, "test") if config.get(name)]


def spellings(split: str) -> tuple[str, ...]:
    return (split, *VALIDATION_NAMES) if split in VALIDATION_NAMES else (split,)


def class_names(config: Config, reading: Reading) -> dict[int, str] | None:
    """None if `names` is absent or empty, as it may be beside `nc`."""
    names = config.get("names")
    return names_by_id(names, reading) if names and names not in ("~", "null", "Null", "NULL") else None


def nearby_names(folder: Path, reading: Reading) -> tuple[Config, dict[int, str] | None]:
    """The data.yaml or the class names that exports leave in or just above a labels folder."""
    for level, place in enumerate([folder.absolute(), *folder.absolute().parents][:3]):
        lists = [place / "classes.txt", *sorted(place.glob("*.names"))] if level < 2 else []
        for file in (*(place / name for name in CONFIGS), *lists, *_other_config(place, folder)):
            if file.is_file():
                reading.note("label_join", f"class names are from {file.name}", file=file)
                config = read_config(file, reading) if file.suffix == ".yaml" else {}
                return config, class_names(config, reading) if config else read_label_map(file, reading)
    return {}, None


def _other_config(place: Path, folder: Path) -> list[Path]:
    """A data set's only YAML file, whatever its name, if it says that the lines have keypoints."""
    files = list(place.glob("*.yaml")) if (place / "labels") in folder.absolute().parents else []
    return files if len(files) == 1 and b"kpt_shape" in files[0].read_bytes()[:100_000] else []


def split_folder(home: Path, split: str) -> Path | None:
    places = (home / place for name in spellings(split) for place in (f"labels/{name}", f"{name}/labels"))
    return next(filter(Path.is_dir, places), None)


def files_beside(labels: Path) -> Files:
    """A folder's label files, and the pictures in its twin or else among them."""
    if not labels.is_dir():
        return label_files(labels) if labels.exists() else [], []
    pictures = files_under(twin(labels.absolute(), "labels", "images"), PICTURE_SUFFIXES)
    return label_files(labels), pictures or files_under(labels, PICTURE_SUFFIXES)


def files_of_split(config: Config, home: Path, reading: Reading) -> Files:
    """The files of the split that was asked for. `home` is the folder of the data.yaml."""
    roots = _roots(config.get("path", "").replace("\\", "/"), home)
    reading.splits = [name for name in splits_of(config) if _is_there(name, config[name], roots, home)]
    is_sole = len(splits_of(config)) == len(reading.splits) == 1
    split = reading.split or (reading.splits[0] if is_sole else "val")
    if reading.split is None and split not in VALIDATION_NAMES:
        reading.note("read_as", f"its only split, {split}, is read")
    entries = next((config[name] for name in spellings(split) if config.get(name)), None)
    entries = [entries] if isinstance(entries, str) else entries
    if not isinstance(entries, list) or not all(isinstance(entry, str) for entry in entries):
        if (present := some(splits_of(config))) or reading.split is not None:
            raise reading.error(f"has no split {split!r}", f"choose `split=` from: {present or 'none'}")
        entries = ["labels/val"]
    labels: list[Path] = []
    pictures: list[Path] = []
    for entry in entries:
        place = _place_of(entry.replace("\\", "/"), roots)
        if place is None and len(entries) == 1:
            place = _moved(home, split, entry, reading)
        if place is None:
            raise reading.error(
                f"split {split!r} is at {entry}, which doesn't exist", "fix that, or give the labels folder"
            )
        if (beside := _place_of(entry, [home])) is not None and beside.resolve() != place.resolve():
            reading.note("read_as", f"by `path`, the split is at {place}, and not at {beside}", "images")
        if place.is_file():
            listed = _listed(place, roots, reading)
            labels += sorted(label for label in map(_label_of, listed) if label.is_file())
            pictures += sorted(picture for picture in listed if picture.is_file())
        else:
            folder = twin(place, "images", "labels")
            labels += label_files(folder if folder.is_dir() else place)
            pictures += files_under(place, PICTURE_SUFFIXES)
    return labels, pictures


def _is_there(split: str, entries: object, roots: list[Path], home: Path) -> bool:
    """Roboflow names a test split whether or not it exports one."""
    if not isinstance(entries, str):
        return True
    return bool(_place_of(entries.replace("\\", "/"), roots) or split_folder(home, split))


def _roots(path: str, home: Path) -> list[Path]:
    """Where the data set may be, likeliest first.

    Ultralytics reads `path` against the working folder, and then against its `datasets` folder. Users move
    data sets and run from elsewhere, so the data.yaml's own folder and those above it come next.
    """
    root = Path(path).expanduser() if path.startswith("~/") else Path(path)
    if root == Path():
        return [home, Path()] if path else [home]
    above = [home, *home.absolute().parents[:3]]
    return [root, "datasets" / root, *(folder / root for folder in above), home]


def _place_of(entry: str, roots: list[Path]) -> Path | None:
    # Roboflow writes one `../` too many.
    places = (root / written for written in (entry, entry.removeprefix("../")) for root in roots)
    return next((one for one in places if one.exists() or twin(one, "images", "labels").is_dir()), None)


def _label_of(picture: Path) -> Path:
    return twin(picture, "images", "labels").with_suffix(".txt")


def _listed(file: Path, roots: list[Path], reading: Reading) -> list[Path]:
    """To Ultralytics `./` is the list's folder, and others start at the working one."""
    pictures = []
    lines = read_text(file, reading).replace("\\", "/").splitlines()
    for line in filter(None, map(str.strip, lines)):
        folders = [file.parent] if line.startswith("./") else [Path(), file.parent, *roots]
        places = (folder / line for folder in (*folders, *file.absolute().parents[1:4]))
        found = next((p for p in places if p.name and (p.is_file() or _label_of(p).is_file())), None)
        if found is None:
            raise reading.error(f"lists {line}, which doesn't exist", "fix the list", file=file)
        pictures.append(found)
    return pictures


def _moved(home: Path, split: str, entry: str, reading: Reading) -> Path | None:
    """The pictures' folder of a data set whose data.yaml still has another machine's paths."""
    labels = split_folder(home, split)
    if labels is None and any((home / "labels").glob("*.txt")):
        labels = home / "labels"
    if labels is None:
        return None
    reading.note("image_join", f"{entry} doesn't exist, so the labels are those in {labels}", "images")
    return twin(labels, "labels", "images")
