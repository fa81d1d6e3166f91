"""What `run.json` says of a run, and how a config compares with it.

It holds names and numbers only. A run's custom parts come from the config that the user gives.
"""

import dataclasses
import logging
import os
from collections.abc import Iterator, Sequence
from typing import Any

from hierjax.config.classification import ClassificationConfig
from hierjax.config.common import RunConfig
from hierjax.config.detection import DetectionConfig
from hierjax.config.fingerprints import PYTHON, fingerprints
from hierjax.config.hcoc import HCOCConfig
from hierjax.config.parsing import load_config, override
from hierjax.config.resolution import with_absolute_paths
from hierjax.config.stored import (
    ABSENT,
    as_json,
    from_dict,
    from_json,
    is_object,
    name_of,
    stored_value,
    to_dict,
)
from hierjax.config.table import TableConfig
from hierjax.config.text import TextConfig
from hierjax.data.holdout.partition import Partition
from hierjax.errors import InputError, as_flag, listing
from hierjax.hierarchy import Hierarchy
from hierjax.settings.parts import custom_parts
from hierjax.settings.schema import Setting, copy_config, set_all, settings
from hierjax.storage.code_digests import digest_of_version_2
from hierjax.storage.formats import RUN
from hierjax.training.signature import Signature

CONFIGS = {
    x.task: x for x in (ClassificationConfig, DetectionConfig, HCOCConfig, TableConfig, TextConfig)
}
_SCORING = ("scores", "probabilities", "unknown")

_log = logging.getLogger("hierjax")


class DifferentRunError(InputError):
    """The folder holds another experiment than the one that was asked for."""


@dataclasses.dataclass(frozen=True)
class StoredRun:
    """The content of `run.json`.

    Attributes:
      config: Every setting, nested as in the config.
      parts: The name and a digest of each custom part.
      own_settings: The fields that a subclass of the config adds.
      kind, scores, inputs: The model's `Signature`.
      sources: Digests of the weights that the run started from, by the setting that names them.
      accepted_changes: A sentence for each change that `--accept-changes` allowed during training.
      readings: How each of the user's files was read: its specs, by the file's path.
    """

    format_version: int
    task: str
    config: dict[str, Any]
    parts: dict[str, dict[str, str]]
    own_settings: list[str]
    kind: str = "classification"
    scores: str = ""
    inputs: dict[str, Any] | None = None
    sources: dict[str, str] = dataclasses.field(default_factory=dict)
    accepted_changes: list[str] = dataclasses.field(default_factory=list)
    readings: dict[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def signature(self) -> Signature:
        return Signature(self.kind, self.scores, self.inputs)

    @classmethod
    def of(cls, config: RunConfig) -> "StoredRun":
        """Describes a new run. Call it first, since a part that runs might change its values."""
        added = [item.name for item in settings(config) if item.field is None and not item.path[1:]]
        return cls(RUN.version, config.task, to_dict(config), fingerprints(config), added)

    def restore(self, name: str, given: RunConfig | None) -> tuple[RunConfig, list[str]]:
        """The run's config, and how the code in `given` differs from what it was trained with.

        The settings are put into `given`, which brings the parts.
        """
        if given is None:
            if self.parts:
                parts = listing([f"config.{key} ({x['name']})" for key, x in self.parts.items()])
                raise InputError(
                    f"{name} was trained with parts of its own: {parts}. A run folder holds no "
                    "code, so give its config again, with --config FILE or "
                    "load_run(workdir, config=...). Its metrics.json and report.html need none."
                )
            built_in = {key: x for key, x in self.config.items() if key not in self.own_settings}
            return from_dict(CONFIGS[self.task], built_in), []

        refused, values = self._other_parts(given), []
        for item, old in self._other_settings(given):
            if (old == ABSENT or is_object(old)) and item.rules.on_resume != "free":
                refused.append(_difference(item, old))
            elif not is_object(old):
                values.append((item, from_json(old, item.value)))
        if refused:
            raise InputError(
                f"This is not the config that {name} was trained with:{_lines(refused)}"
            )
        set_all(values)
        added = sorted(custom_parts(given).keys() ^ self.parts.keys())
        edited = (key for key in self._other_code(given) if self.parts[key]["python"] == PYTHON)
        changes = [f"config.{key} has other code" for key in edited]
        return given, changes + [f"config.{key} is added or left out" for key in added]

    def overridden(
        self, name: str, given: RunConfig | str | os.PathLike[str] | None, overrides: Sequence[str]
    ) -> tuple[RunConfig, list[str]]:
        """Like `restore`, from a config or its file, and with flags such as a new data path."""
        if given is not None:
            given = copy_config(given) if isinstance(given, RunConfig) else load_config(given)
        config, changes = self.restore(name, given)
        hierarchy = to_dict(config.hierarchy)
        override(config, overrides)
        if config.task != "hcoc" and to_dict(config.hierarchy) != hierarchy:
            raise InputError("A run keeps the hierarchy that it was trained with. Drop that flag.")
        config = with_absolute_paths(config)
        config.validate()
        return config, changes

    def check_resumable(
        self, name: str, config: RunConfig, *, steps_left: bool, is_scored: bool = True
    ) -> list[str]:
        """Refuses a config that differs from this run's, and copies "kept" settings into it.

        While steps are left, some settings may change, and so may the code of a part.

        Returns:
          The changes that make it a different experiment, which the user must accept.
        """

        def may_change(key: str) -> bool:  # A fault in scoring shows only after the last step.
            return steps_left or (key in _SCORING and not is_scored)

        refused, changes = self._other_parts(config), []
        for item, old in self._other_settings(config) if self.task == config.task else ():
            rule = item.rules.on_resume
            change = f"config.{item.name} changes from {old!r} to {item.value!r}"
            if config.task in ("hcoc", "table") and item.owner is config.hierarchy:
                rule = "fixed"
            if rule == "kept":
                _log.info("%s keeps its original setting config.%s = %r.", name, item.name, old)
                item.set(from_json(old, item.value))
            elif rule == "fixed" or (rule != "free" and not may_change(item.name)):
                refused.append(_difference(item, old))
            elif rule == "on purpose":
                changes.append(change)
            elif rule == "adjustable" and item.name not in ("steps", "epochs"):
                _log.info("For the steps that are left, %s.", change)
        differing_settings = 0 if self._other_parts(config) else len(refused)
        for key in self._other_code(config):
            change = f"config.{key} has other code or values than before"
            if (python := self.parts[key]["python"]) != PYTHON:
                change = f"config.{key} ran under {python}, so its code cannot be compared"
            if key.startswith("metrics."):
                continue
            if not may_change(key):
                refused.append(change)
            elif key not in _SCORING:
                changes.append(change)
        refuse(name, refused, self._flags(config) if 0 < differing_settings == len(refused) else ())
        return changes

    def _flags(self, config: RunConfig) -> list[str]:
        """The flags that give `config` this run's settings, or none if flags cannot do that."""
        differences = [
            (item, old)
            for item, old in self._other_settings(config)
            if item.rules.on_resume != "free" and item.name not in ("steps", "epochs")
        ]
        if any(old == ABSENT or is_object(old) for _, old in differences):
            return []
        return [as_flag(item.name, old) for item, old in differences]

    def _other_parts(self, config: RunConfig) -> list[str]:
        if self.task != config.task:
            return [f"task: {self.task} there, {config.task} here"]
        found, parts = [], custom_parts(config)
        for key in sorted(parts.keys() | self.parts.keys()):
            old = self.parts[key]["name"] if key in self.parts else "built in"
            new = name_of(parts[key]) if key in parts else "built in"
            if old != new and not key.startswith("metrics."):  # Those may come and go.
                found.append(f"config.{key}: {old} there, {new} here")
        return found

    def _other_settings(self, config: RunConfig) -> Iterator[tuple[Setting, Any]]:
        """Each setting that differs, with its stored value, in the parts that are the same."""
        names = {key: name_of(part) for key, part in custom_parts(config).items()}
        stored = {key: part["name"] for key, part in self.parts.items()}
        others = tuple(f"{key}." for key, _ in names.items() ^ stored.items())
        for item in settings(config):
            old = stored_value(self.config, item)
            if old != as_json(item.value) and not f"{item.name}.".startswith(others):
                yield item, old

    def _other_code(self, config: RunConfig) -> Iterator[str]:
        for key, new in fingerprints(config).items():
            if (old := self.parts.get(key)) is None or "digest" not in new:
                continue
            is_same = old.get("digest") == new["digest"]
            if "code" in old:
                is_same = old["code"] == digest_of_version_2(custom_parts(config)[key])
            if not is_same:
                yield key


def refuse(name: str, differences: Sequence[str], flags: Sequence[str] = ()) -> None:
    """Raises if there are differences. `flags` are those that would remove them all."""
    remedy = "repeat that run's settings to continue it."
    if flags:
        remedy = f"continue that run by adding:\n  {' '.join(flags)}"
    if differences:
        raise DifferentRunError(
            f"{name} holds a different run:{_lines(differences)}\n"
            f"Choose another --workdir, or {remedy}"
        )


def refuse_unless_accepted(name: str, changes: Sequence[str], accept_changes: bool) -> None:
    if changes and not accept_changes:
        raise DifferentRunError(
            f"{name} was trained differently:{_lines(changes)}\n"
            "For a new experiment, choose another --workdir. To go on from the weights that are "
            "there, and replace that run's results, add --accept-changes (in Python, "
            "accept_changes=True)."
        )


def check_known_examples(name: str, partition: Partition) -> None:
    """Refuses new evaluation examples of a run that cannot tell whether it trained on them."""
    if not partition.record.is_complete and partition.evaluation_changes.new:
        raise DifferentRunError(
            f"config.data now gives {partition.evaluation_changes.new:,} example(s) to score that "
            f"{name} did not hold out. Its training inputs are random, so it cannot tell whether "
            "it trained on them. Divide the data as before, with a fixed seed."
        )


def _lines(differences: Sequence[str]) -> str:
    return "".join(f"\n  {difference}" for difference in differences)


def _difference(item: Setting, old: object) -> str:
    def shown(value: Any) -> str:
        if is_object(value):
            return str(*value.values())
        return ABSENT if value == ABSENT else repr(from_json(value, item.value))

    return f"config.{item.name}: {shown(old)} there, {shown(as_json(item.value))} here"


def hierarchy_differences(old: Hierarchy, new: Hierarchy) -> Iterator[str]:
    if old == new:
        return
    if set(old.classes) != set(new.classes):
        for side, one, other in (("there", old, new), ("here", new, old)):
            if only := sorted(set(one.classes) - set(other.classes)):
                yield f"classes only {side}: {listing([*map(repr, only)])}"
    elif old.classes != new.classes:
        first = next(i for i, name in enumerate(old.classes) if name != new.classes[i])
        yield f"class order: {first} is {old.classes[first]!r} there, {new.classes[first]!r} here"
    elif old.cut != new.cut:
        yield f"hierarchy: cut by {old.cut} there, by {new.cut} here"
    else:
        for side, one, other in (("there", old, new), ("here", new, old)):
            if only := sorted(_edges(one) - _edges(other)):
                yield f"hierarchy edges only {side}: {listing([*map(repr, only)])}"


def _edges(hierarchy: Hierarchy) -> set[str]:
    names = hierarchy.names
    return {f"{names[parent]} > {names[child]}" for parent, child in hierarchy.edges}
