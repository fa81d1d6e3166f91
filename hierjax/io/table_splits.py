"""Finding the tables of a data set's splits: in a folder, or by the start of their names."""

import re
from typing import Any

from hierjax.errors import InputError, listing
from hierjax.io.formats import report_reading
from hierjax.io.paths import PathLike, as_path, file_of
from hierjax.io.splits import ROLES

_SUFFIXES = (".csv", ".tsv", ".xlsx", ".arff")
_SPLIT = re.compile(rf"(.*?)(?:^|[-_. ])({'|'.join(ROLES)})", re.IGNORECASE)


def find_splits(
    path: PathLike, eval_split: str = "", *, train_on_validation: bool = False
) -> tuple[list[Any], Any]:
    """The tables to train on, and the one to evaluate on if there is one.

    Args:
      path: A table; a folder with train.csv, val.csv and test.csv, whose names may all start alike,
        as in yeast.train.arff; or such a folder and that start, as in data/yeast.
      eval_split: "val", "test", "train", "holdout" or a table. Empty is the test table, or else the
        val table.
      train_on_validation: Whether the val table joins the training one, if another is evaluated.
    """
    place, role = as_path(path), ROLES.get(eval_split.lower())
    splits, files, is_file = {"train": place}, [place], as_path(file_of(path)).is_file()
    if not is_file:
        folder, start = (place, None) if place.is_dir() else (place.parent, place.name)
        files = sorted(folder.iterdir()) if folder.is_dir() else []
        files = [file for file in files if file.name.lower().endswith(_SUFFIXES)]
        splits = _splits_among(files, start, path)
        files = files if start is None else list(splits.values())
    evaluation = splits.get("test") or splits.get("val")
    if eval_split:
        evaluation = splits.get(role) if role else as_path(eval_split)
        evaluation = None if eval_split == "holdout" else evaluation
    training = [splits["train"]]
    if train_on_validation and evaluation and splits.get("val", evaluation) != evaluation:
        training.append(splits["val"])
    if not is_file:
        how = f"tables: training on {' and '.join(file.name for file in training)}"
        others = [file.name for file in files if file not in (*training, evaluation)]
        report_reading(path, how + (f", scoring {evaluation.name}" if evaluation else ""), others)
    return training, evaluation


def _splits_among(files: list[Any], start: str | None, path: PathLike) -> dict[str, Any]:
    sets: dict[str, dict[str, list[Any]]] = {}
    for file in files:
        if match := _SPLIT.fullmatch(file.stem):
            sets.setdefault(match[1], {}).setdefault(ROLES[match[2].lower()], []).append(file)
    names = [name for name, roles in sets.items() if "train" in roles and start in (None, name)]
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
            f"--config.data.path={as_path(path) / names[0]}."
        )
    splits = {}
    for role, found in sets[min(names)].items():
        first, *others = [file for file in found if file.stem.lower() == role] or found
        if others:
            raise InputError(f"Both {first} and {others[0].name} are the {role} table. Keep one.")
        splits[role] = first
    return splits
