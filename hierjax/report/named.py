"""Several results by name, and what a report says of them as a whole."""

from collections.abc import Mapping, Sequence
from weakref import WeakKeyDictionary

from hierjax.errors import InputError
from hierjax.evaluation.comparison import Comparison, compare, same_levels
from hierjax.evaluation.registry import TOP1_ERROR, Metric
from hierjax.evaluation.results import Results
from hierjax.report.formatting import count_of, level_name

Log = Sequence[Mapping[str, float | None]]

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
        return any(results.value(TOP1_ERROR) for results in self.values())

    def has(self, metric: Metric) -> bool:
        """Whether any of the results has the metric."""
        return any(results.value(metric) is not None for results in self.values())

    def level_title(self, level: int) -> str:
        """As in "2 family", or "2" if the level has no name."""
        return f"{level} {level_name((x.hierarchy for x in self.values()), level)}".strip()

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
