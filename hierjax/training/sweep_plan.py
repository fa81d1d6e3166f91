"""The runs that a sweep consists of, and what is checked before any of them trains."""

import dataclasses
import itertools
import os
import urllib.parse
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hierjax.config.common import RunConfig
from hierjax.config.parsing import load_config, override, split_variant
from hierjax.data.classification import TestSource
from hierjax.errors import InputError, suggest
from hierjax.evaluation.registry import KINDS, built_in_metrics
from hierjax.evaluation.results import Results
from hierjax.settings.schema import copy_config, settings

Experiment = str | os.PathLike[str] | Callable[[str], RunConfig]

_MAX_LEVELS = 1000  # Before the data are read, a metric may be of any level.


@dataclasses.dataclass(eq=False)
class SweepRun:
    variant: str  # Its name in the tables.
    row: str  # That name with the values that are varied.
    config: RunConfig
    folder: Path
    results: Results | None = None
    error: str = ""
    stage: str = ""

    @property
    def error_file(self) -> Path:
        """The file that says why it failed: the error, then the traceback."""
        return self.folder.parent / f"{self.folder.name}{self.stage}-error.txt"

    def __str__(self) -> str:
        return f"{self.row}, seed {self.config.seed}"


def plan_runs(
    experiment: Experiment,
    top: Path,
    variants: Sequence[str],
    seeds: int,
    vary: Mapping[str, Sequence[object]],
    overrides: Sequence[str],
) -> list[SweepRun]:
    """Every run with its checked config, seed by seed, so that an early stop leaves pairs."""
    if isinstance(variants, str) or not variants:
        raise InputError("A sweep needs a list of variants.")
    for name, values in vary.items():
        if name == "seed" or isinstance(values, str) or not len(values):
            raise InputError(f"Cannot vary {name}. Give a list of values, and --seeds for seeds.")
    rows: dict[str, tuple[str, Path, str, list[str]]] = {}
    known: set[str] = set()
    for text in variants:
        title, _, variant = (part.strip() for part in text.rpartition("="))
        title = title or variant or "default"
        has = {item.name for item in settings(_load(experiment, variant, overrides))}
        known |= has
        names = [name for name in vary if name in has]
        for values in itertools.product(*(vary[name] for name in names)):
            pairs = [f"{name}={value}" for name, value in zip(names, values, strict=True)]
            row, unnamed = (" ".join([x, *pairs]) for x in (title, variant or "default"))
            folder = top / urllib.parse.quote(unnamed.replace(" ", ","), safe="=,+")
            if row in rows or any(folder == other[1] for other in rows.values()):
                raise InputError(f"The sweep has {row if row in rows else unnamed!r} twice.")
            rows[row] = (
                title,
                folder,
                variant,
                [*overrides, *(f"--config.{pair}" for pair in pairs)],
            )
    for name in vary.keys() - known:
        raise InputError(f"No variant has a setting {name!r} to vary.{suggest(name, known)}")
    runs = []
    for offset, (row, (title, folder, variant, flags)) in itertools.product(
        range(seeds), rows.items()
    ):
        config = _load(experiment, variant, flags)
        config.seed += offset
        config.validate()
        runs.append(SweepRun(title, row, config, folder / f"seed{config.seed}"))
    return runs


def _load(experiment: Experiment, variant: str, flags: Sequence[str]) -> RunConfig:
    variant = variant.replace("+", ",")
    if callable(experiment):
        config = copy_config(experiment(variant))
        override(config, flags)
        return config
    file, given = split_variant(experiment)
    variants = ",".join(filter(None, [given, variant]))
    return load_config(f"{file}:{variants}" if variants else file, flags)


def check_metrics(runs: Sequence[SweepRun], columns: Sequence[str], choose_by: str) -> None:
    """Refuses, before any training, a metric that no run can have."""
    if isinstance(columns, str):
        raise InputError("A sweep needs a list of metrics.")
    custom = {name for run in runs for name in getattr(run.config, "metrics", ())}
    for text in filter(None, [*columns, choose_by]):
        way, _, name = text.rpartition("=")[2].strip().rpartition(":")
        if way not in ("", "min", "max"):
            raise InputError(f"Say which way is better: min:{name} or max:{name}.")
        if name not in custom and not any(name in built_in_metrics(x, _MAX_LEVELS) for x in KINDS):
            known = custom.union(*(built_in_metrics(kind, 3) for kind in KINDS))
            raise InputError(f"There is no metric {name!r}.{suggest(name, known)}")


def eval_split(config: RunConfig) -> str | None:
    return next((str(x.value) for x in settings(config) if x.name == "data.eval_split"), None)


def check_test_split(runs: Sequence[SweepRun], test_split: str) -> None:
    for run in {run.row: run for run in runs}.values():
        if (split := eval_split(run.config)) is None:
            data = copy_config(run.config).data  # type: ignore[attr-defined]
            if run.config.task != "classification" or test_split != "test":
                raise InputError(
                    "These data have no setting config.data.eval_split. For a third source that "
                    "config.data gives, write --test-split test."
                )
            TestSource(data)()
        elif test_split.lower() in (split.lower(), "holdout"):
            raise InputError(
                f"The settings would be chosen on {test_split!r}, and then tested on it. Choose on "
                "another split, as with --config.data.eval_split=holdout."
            )
