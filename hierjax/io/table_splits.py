"""Finding the tables of a data set's splits: in a folder, or by the start of their names."""

import itertools
import re
from typing import Any

from hierjax.errors import InputError, as_flag, listing
from hierjax.io.resolve import report_reading
from hierjax.io.splits import ROLES, names_of_split, split_of
from hierjax.io.table import TABLE_SUFFIXES
from hierjax.paths import PathLike, as_path, file_of, stem_of, suffix_of

TABLE_FILES = tuple(x + zipped for x in (*TABLE_SUFFIXES, ".arff") for zipped in ("", ".gz"))

# Hugging Face numbers the files of a split, as in train-00000-of-00001.parquet.
_SPLIT = re.compile(
    rf"(.*?)(?:^|[-_. ])({'|'.join(ROLES)})(?:-\d+-of-(\d+)(?:-[\da-f]+)?)?", re.IGNORECASE
)


def find_splits(
    path: PathLike,
    eval_split: str = "",
    *,
    train_on_validation: bool = False,
    usual: tuple[str, str] = ("test", "val"),
    suffixes: tuple[str, ...] = TABLE_FILES,
) -> tuple[list[Any], list[Any], list[Any]]:
    """The files of the training table, of a val table that joins it, and of the one to score.

    Args:
      path: A table; a folder with train.csv, val.csv and test.csv, whose names may all start alike,
        as in yeast.train.arff; or such a folder and that start, as in data/yeast.
      eval_split: "val", "test", "train", "holdout" or a table. Empty is the first `usual` one.
      train_on_validation: Whether the val table joins the training one, if another is evaluated.
      usual: The roles of the tables to score by default, in order.
      suffixes: The endings of the files in a folder that count as tables.
    """
    place, role = as_path(path), ROLES.get(eval_split.lower())
    splits, files, is_file = {"train": [place]}, [place], as_path(file_of(path)).is_file()
    if not is_file:
        folder, start = (place, None) if place.is_dir() else (place.parent, place.name)
        files = sorted(folder.iterdir()) if folder.is_dir() else []
        files = [file for file in files if file.name.lower().endswith(suffixes)]
        splits = _splits_among(files, start, path)
        files = files if start is None else [*itertools.chain(*splits.values())]
    evaluation = splits.get(usual[0]) or splits.get(usual[1], [])
    if eval_split:
        evaluation = splits.get(role, []) if role else [as_path(eval_split)]
        evaluation = [] if eval_split == "holdout" else evaluation
    training, joining = splits["train"], []
    if train_on_validation and evaluation and splits.get("val", evaluation) != evaluation:
        joining = splits["val"]
    if not is_file:
        how = f"tables: training on {_names(training + joining)}"
        others = [file.name for file in files if file not in (*training, *joining, *evaluation)]
        report_reading(
            path, how + (f", scoring {_names(evaluation)}" if evaluation else ""), others
        )
    return training, joining, evaluation


def _names(files: list[Any]) -> str:
    names = [file.name for file in files]
    return listing(names) if names[2:] else " and ".join(names)


def _splits_among(files: list[Any], start: str | None, path: PathLike) -> dict[str, list[Any]]:
    """The table of each role, as one file or as its numbered parts."""
    sets: dict[str, dict[tuple[str, str], list[Any]]] = {}
    for file in files:
        if match := _SPLIT.fullmatch(stem_of(file)):
            key = match[2], f"{match[3]}{suffix_of(file)}" if match[3] else file.name
            sets.setdefault(match[1], {}).setdefault(key, []).append(file)
    sets = {name: x for name, x in sets.items() if any(split_of(word) == "train" for word, _ in x)}
    names = [name for name in sets if start in (None, name)]
    if not names and start is not None:
        raise InputError(f"{path} does not exist.")
    if not names:
        raise InputError(
            f"{path} holds no train.csv. Name the table itself or, for images, set "
            "config.data.images.backbone."
        )
    if names[1:] and "" not in names:
        raise InputError(
            f"{path} holds several data sets: {listing(names)}. Name one, as in "
            f"{as_flag('data.path', str(as_path(path) / names[0]))}."
        )
    tables, splits = sets[min(names)], {}
    for role in ("train", "val", "test"):
        words = names_of_split(role, [word for word, _ in tables])
        found = [files for (word, _), files in tables.items() if word in words]
        if found[1:]:
            raise InputError(
                f"Both {found[0][0]} and {found[1][0].name} are the {role} table. Keep one, or "
                "name the files in config.data.path and config.data.eval_split."
            )
        if found:
            splits[role] = found[0]
    return splits
