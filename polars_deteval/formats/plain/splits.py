"""The splits in a folder of tables, as the Hugging Face Hub and its library lay them out."""

import re
from collections.abc import Collection
from fnmatch import fnmatchcase
from pathlib import Path

from polars_deteval.formats.parsing.files import MAX_YAML_BYTES, files_under, parse_yaml, read_text
from polars_deteval.formats.parsing.tabular import PARQUET, read_document
from polars_deteval.formats.reading import Reading
from polars_deteval.formats.yolo.dataset import spellings
from polars_deteval.messages import some

METADATA = ("metadata.jsonl", "metadata.parquet")
_SPLIT_WORDS = re.compile("train(ing|val)?|(mini)?val(id|idation)?|dev|test(ing)?|eval(uation)?|holdout")
HUB_SHARD = re.compile(r"(.+)-[0-9]{5}-of-[0-9]{5}.*")
_PART_NUMBER = re.compile(r"[-_.]?(?<![0-9])(?!(19|20)[0-9]{2}$)[0-9]+$")
"""A number at the end of a name, unless it is a year."""


def _words(name: str) -> set[str]:
    return set(re.findall("[a-z]+", name.lower()))


def is_usual_split(name: str) -> bool:
    return any(map(_SPLIT_WORDS.fullmatch, _words(name)))


def are_several_splits(names: Collection[str]) -> bool:
    """Whether the parts are of different splits, or one is for training and another is not named as any.

    Three letters tell a split: `val`, `validation` and `val_added` are one.
    """
    kinds = {min(filter(_SPLIT_WORDS.fullmatch, _words(name)), default="")[:3] for name in names}
    return len(kinds - {""}) > 1 or kinds == {"tra", ""}


def choose_split(splits: Collection[str], reading: Reading) -> str:
    """Scoring the training images with the others would flatter any model, so several need a choice."""
    reading.splits = [name for name in splits if name]
    if reading.split is None and len(splits) == 1:
        return next(iter(splits))
    # Detections that have splits too are read for the truth's.
    wanted = reading.split or reading.truth_hints().get("split") or "val"
    found = [name for name in spellings(wanted) if name in splits][:1]
    found = found or [name for name in splits if _words(name) & set(spellings(wanted))]
    named = some(reading.splits) or "none"
    if len(found) != 1:
        raise reading.error(f"has no split {wanted!r}", f"choose `split=` from: {named}")
    reading.hints["split"] = found[0]
    if reading.split is None:
        reading.note("read_as", f"of the splits {named}, {found[0]} is read")
    return found[0]


def data_files(folder: Path) -> list[Path]:
    """The files that may hold rows. The library's `map` and `filter` leave caches beside them."""
    metadata = [file for file in files_under(folder, METADATA) if file.name in METADATA]
    arrow = [file for file in files_under(folder, (".arrow",)) if not file.name.startswith("cache-")]
    if (folder / "dataset_dict.json").is_file() or (folder / "state.json").is_file():
        return arrow or metadata or files_under(folder, PARQUET)
    return metadata or files_under(folder, PARQUET) or arrow


def files_of_split(folder: Path, reading: Reading) -> list[Path]:
    """The files of the split that was asked for: as the data set lists them, or else by their names."""
    files = data_files(folder)
    if not files:
        raise reading.error("holds neither Parquet files nor a metadata.jsonl", "check the path")
    with reading.malformed("its list of splits and files can't be read", "save the data set again"):
        listed = _saved(folder, reading) if files[0].suffix == ".arrow" else _on_card(folder, files, reading)
    splits = listed or splits_by_name(folder, files)
    split = choose_split(splits, reading)
    if not splits[split]:
        raise reading.error(f"has no files of the split {split!r}", "download or save it again")
    homes = sorted({_place(file, folder)[0] for file in splits[split]})
    if not listed and len(homes) > 1 and files[0].name not in METADATA:
        raise reading.error(f"has the split {split!r} in each of {some(homes)}", "give one of those folders")
    return splits[split]


def _saved(folder: Path, reading: Reading) -> dict[str, list[Path]]:
    """What `save_to_disk` wrote: `dataset_dict.json` lists the splits, and each `state.json` its files."""
    homes = {folder.absolute().name: folder} if (folder / "state.json").is_file() else {}
    if (listing := folder / "dataset_dict.json").is_file():
        homes = {name: folder / name for name in read_document(listing, reading)["splits"]}
    return {
        name: [home / part["filename"] for part in read_document(home / "state.json", reading)["_data_files"]]
        for name, home in homes.items()
        if home.is_dir()
    }


def _on_card(folder: Path, files: list[Path], reading: Reading) -> dict[str, list[Path]]:
    """The Parquet files of each split, where the head of a README.md lists them for its default subset."""
    card = folder / "README.md"
    if files[0].name in METADATA or not card.is_file():
        return {}
    head = re.match(r"(?s)---\s*\n(.*?)\n---", read_text(card, reading, MAX_YAML_BYTES))
    if head is None or "data_files" not in head[1]:
        return {}
    subsets = parse_yaml(head[1], reading, card).get("configs", [])
    if len(subsets) > 1:
        subsets = [one for one in subsets if one.get("default") == "true" or one["config_name"] == "default"]
    if len(subsets) != 1 or not isinstance(entries := subsets[0].get("data_files"), list):
        return {}
    splits, names = {}, {file.relative_to(folder).as_posix(): file for file in files}
    for entry in entries:
        if isinstance(entry, dict):
            patterns = [entry["path"]] if isinstance(entry["path"], str) else entry["path"]
            paths = [Path(subsets[0].get("data_dir", ""), pattern).as_posix() for pattern in patterns]
            splits[entry["split"]] = [
                names[name] for name in names if any(fnmatchcase(name, p) for p in paths)
            ]
    return splits if any(splits.values()) else {}


def splits_by_name(folder: Path, files: list[Path]) -> dict[str, list[Path]]:
    splits: dict[str, list[Path]] = {}
    for file in files:
        splits.setdefault(_place(file, folder)[1], []).append(file)
    return splits


def _place(file: Path, root: Path) -> tuple[str, str]:
    """The folder that holds a file's split, and that split's name. Both are empty where nothing names one."""
    folders = file.relative_to(root).parts[:-1]
    shard = HUB_SHARD.fullmatch(file.stem)
    stem = shard[1] if shard else _PART_NUMBER.sub("", file.stem)
    for depth, name in enumerate((*folders, stem)):
        if is_usual_split(name):
            return "/".join(folders[:depth]), name
    if shard and stem != "data":  # data/holdout-00000-of-00002.parquet
        return "/".join(folders), stem
    if folders and "=" not in folders[-1] and (shard or not stem):  # default/holdout/0000.parquet
        return "/".join(folders[:-1]), folders[-1]
    return "", ""
