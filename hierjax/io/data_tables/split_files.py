"""Finding the tables of a data set's splits: in a folder, or by the start of their names."""

import itertools
import re
from collections.abc import Sequence
from pathlib import PurePath
from typing import NamedTuple

from hierjax.errors import InputError, as_flag, listing
from hierjax.io.resolve import report_reading
from hierjax.io.splits import ROLES, names_of_split, split_of
from hierjax.io.tabular.grid import TABLE_SUFFIXES
from hierjax.paths import PathLike, as_path, file_of, stem_of, suffix_of

TABLE_FILES = tuple(x + zipped for x in (*TABLE_SUFFIXES, ".arff") for zipped in ("", ".gz"))

# Hugging Face numbers the files of a split, as in train-00000-of-00001.parquet.
_SPLIT = re.compile(
    rf"(.*?)(?:^|[-_. ])({'|'.join(ROLES)})(?:-\d+-of-(\d+)(?:-[\da-f]+)?)?", re.IGNORECASE
)


class SplitFiles(NamedTuple):
    """The files of the training table, of a val table that joins it, and of the one to score."""

    train: Sequence[PurePath]
    also_train: Sequence[PurePath]
    evaluation: Sequence[PurePath]


def find_splits(
    path: PathLike,
    eval_split: str = "",
    *,
    train_on_validation: bool = False,
    preferred: tuple[str, str] = ("test", "val"),
    suffixes: tuple[str, ...] = TABLE_FILES,
) -> SplitFiles:
    """Finds the tables to train on and to score.

    Args:
      path: A table; a folder with train.csv, val.csv and test.csv, whose names may all start alike,
        as in yeast.train.arff; or such a folder and that start, as in data/yeast.
      eval_split: "val", "test", "train", "holdout" or a table. Empty is the first `preferred` one.
      train_on_validation: Whether the val table joins the training one, if another is evaluated.
      preferred: The splits to score by default, in order.
      suffixes: The endings of the files in a folder that count as tables.
    """
    root, is_file = as_path(path), as_path(file_of(path)).is_file()
    splits, files = {"train": [root]}, []
    if not is_file:
        folder, prefix = (root, None) if root.is_dir() else (root.parent, root.name)
        files = sorted(folder.iterdir()) if folder.is_dir() else []
        files = [file for file in files if file.name.lower().endswith(suffixes)]
        splits = _splits_among(files, prefix, path)
        files = files if prefix is None else [*itertools.chain(*splits.values())]
    if not eval_split:
        evaluation = splits.get(preferred[0]) or splits.get(preferred[1], [])
    elif role := ROLES.get(eval_split.lower()):
        evaluation = splits.get(role, [])
    else:
        evaluation = [] if eval_split == "holdout" else [as_path(eval_split)]
    val = splits.get("val", [])
    also_train = val if train_on_validation and evaluation and val != evaluation else []
    found = SplitFiles(splits["train"], also_train, evaluation)
    if not is_file:
        how = f"tables: training on {_names(splits['train'] + also_train)}"
        how += f", scoring {_names(evaluation)}" if evaluation else ""
        report_reading(path, how, [x.name for x in files if x not in itertools.chain(*found)])
    return found


def _names(files: Sequence[PurePath]) -> str:
    names = [file.name for file in files]
    return listing(names) if names[2:] else " and ".join(names)


def _splits_among(
    files: Sequence[PurePath], prefix: str | None, path: PathLike
) -> dict[str, list[PurePath]]:
    """The table of each split, as one file or as its numbered parts."""
    # The files of each data set, by their split's word and by the table that they are part of.
    sets: dict[str, dict[tuple[str, str], list[PurePath]]] = {}
    for file in files:
        if match := _SPLIT.fullmatch(stem_of(file)):
            name, word, count = match.groups()
            table = f"{count}{suffix_of(file)}" if count else file.name
            sets.setdefault(name, {}).setdefault((word, table), []).append(file)
    sets = {name: x for name, x in sets.items() if any(split_of(word) == "train" for word, _ in x)}
    names = [name for name in sets if prefix in (None, name)]
    if not names and prefix is not None:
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
