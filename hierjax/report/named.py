"""Several results by name, and what a report says of them as a whole."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

import numpy as np

from hierjax.errors import InputError
from hierjax.evaluation import registry
from hierjax.evaluation.comparison import Comparison, compare, same_levels
from hierjax.evaluation.registry import Metric
from hierjax.evaluation.results import Results
from hierjax.report.formatting import count_of, level_name

Log = Sequence[Mapping[str, float | None]]

MAX_DESCRIBED = 3
"""The most results that get sentences and a table of branches each."""

# The terminal and then the page show the same comparison, which may take seconds to make.
_COMPARISONS: WeakKeyDictionary[Results, WeakKeyDictionary[Results, Comparison]]
_COMPARISONS = WeakKeyDictionary()


class NamedResults(dict[str, Results]):
    """Results by the name to show. The first is the baseline.

    Args:
      results: What users pass: one result, or several by name.
      logs: The rows of training logs, by name.
    """

    def __init__(
        self, results: Results | Mapping[str, Results], logs: Mapping[str, Log] | None = None
    ) -> None:
        named = {"Results": results} if isinstance(results, Results) else results
        is_mapping = isinstance(named, Mapping) and len(named) > 0
        if not is_mapping or not all(isinstance(result, Results) for result in named.values()):
            raise InputError(
                "Give one Results, or a dict of them by name. Results.load reads a folder."
            )
        super().__init__((str(name), result) for name, result in named.items())
        self.logs = logs or {}

    @property
    def baseline_name(self) -> str:
        return next(iter(self))

    @property
    def baseline(self) -> Results:
        return self[self.baseline_name]

    @property
    def num_levels(self) -> int:
        return max(results.num_levels for results in self.values())

    @property
    def custom_metrics(self) -> list[Metric]:
        names = (name for results in self.values() for name in results.custom_metrics)
        return list(map(Metric, dict.fromkeys(names)))

    @property
    def has_mistakes(self) -> bool:
        return any(results.value(registry.TOP1_ERROR) for results in self.values())

    @property
    def has_vague_answers(self) -> bool:
        """Without them, exact and wrong answers only repeat the error rate."""
        return any(results.value(registry.VAGUE.under("answers/")) for results in self.values())

    @property
    def guaranteed_accuracy(self) -> str:
        """As in "95%", or "" if there is no guarantee or the results differ in it."""
        found = {x for results in self.values() if (x := results.metrics.get("guarantee/accuracy"))}
        return f"{100 * found.pop():g}%" if len(found) == 1 else ""

    @property
    def open_world_rules(self) -> dict[str, str]:
        """For the prefix of each rule that answers inputs of unseen classes, its label."""
        accuracy = self.guaranteed_accuracy
        rules = {registry.GUARANTEED: f"right {accuracy}"} if accuracy else {}
        return rules | {registry.AT_ONE_HALF: "above 0.5", registry.AS_GIVEN: "as given"}

    def has_array(self, key: str) -> bool:
        return any(key in results.arrays for results in self.values())

    def has(self, metric: Metric) -> bool:
        """Whether any of the results has the metric."""
        return any(results.value(metric) is not None for results in self.values())

    def level_title(self, level: int) -> str:
        """As in "2 family", or "2" if the level has no name."""
        return f"{level} {level_name((x.hierarchy for x in self.values()), level)}".strip()

    def title_suffix(self, name: str) -> str:
        """What tells one result's table from those of the others, if there are others."""
        return f": {name}" if len(self) > 1 else ""

    def comparisons(self) -> dict[str, Comparison]:
        """Each later result against the baseline."""
        _, *others = self.items()
        made = _COMPARISONS.setdefault(self.baseline, WeakKeyDictionary())
        for _, results in others:
            if results not in made:
                made[results] = compare(self.baseline, results)
        return {name: made[results] for name, results in others}

    def notes(self) -> list[str]:
        """Every result's notes, each once, and with names where it does not hold for all."""
        owners: dict[str, list[str]] = {}
        for name, results in self.items():
            for note in dict.fromkeys(results.notes):
                owners.setdefault(note, []).append(name)
        notes = [
            note if len(names) == len(self) else f"{', '.join(names)}: {note}"
            for note, names in owners.items()
        ]
        if not all(same_levels(self.baseline.hierarchy, x.hierarchy) for x in self.values()):
            notes.append(
                "Each is scored on its own hierarchy, and these differ. "
                "Distances and upper levels cannot be compared."
            )
        return notes

    def families(self) -> list["NamedResults"]:
        """The results that share tables: classifiers apart from detectors, for example."""
        by_family: dict[str, dict[str, Results]] = {}
        for name, results in self.items():
            by_family.setdefault(results.family, {})[name] = results
        return [
            NamedResults(named, {k: x for k, x in self.logs.items() if k in named or k not in self})
            for named in by_family.values()
        ]


def describe(results: Results) -> str:
    """The size of what was evaluated."""
    sizes = {
        "image" if results.kind == "detection" else "example": results.num_examples,
        "class": results.hierarchy.num_classes,
        "level": results.num_levels,
    }
    return ", ".join(count_of(size, noun) for noun, size in sizes.items())


def thumbnails(results: Results, key: str = "thumbnails") -> dict[int, np.ndarray]:
    """By row, the pictures of some examples or, under "thumbnail_texts", their texts."""
    if key not in results.arrays:
        return {}
    return dict(zip(results.arrays["thumbnail_rows"].tolist(), results.arrays[key], strict=True))
