"""`Results`: all that an evaluation found, and the files that keep it."""

import dataclasses
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol

import jax
import numpy as np

import hierjax
from hierjax.errors import InputError, check_choice
from hierjax.evaluation.registry import KINDS, Metric, built_in_metrics
from hierjax.hierarchy import Hierarchy
from hierjax.io.arrays import read_arrays
from hierjax.io.documents import read_json, write_json
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.paths import PathLike, as_path, write_bytes, write_text
from hierjax.storage.atomic import replacing
from hierjax.storage.formats import EVALUATION, RUN

DETAILS = "evaluation"


@dataclass(eq=False)
class Results:
    """The metrics of one model on one data set, which tables, plots and comparisons are made from.

    Attributes:
      kind: "classification", "multilabel", "segmentation", "detection" or "hcoc".
      hierarchy: The hierarchy that it was scored on.
      metrics: The values under flat keys, such as "level1/accuracy". Shares are fractions.
      arrays: Outcomes, mostly one per example. One that has the key of a built-in metric has that
        metric as its mean, with NaN for the examples that do not count.
      details: What else the report shows, as JSON.
      notes: What a reader must know to interpret the metrics.
      files: JSON documents by file name, to be saved beside the metrics. They are not loaded back.
      probabilities: With `config.save_probabilities`, the "ids", "probs", "labels" and "classes"
        of evaluation/probabilities.npz. They are not loaded back either.
    """

    kind: str
    hierarchy: Hierarchy
    metrics: dict[str, float]
    arrays: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list)
    files: Mapping[str, object] = field(default_factory=dict, repr=False)
    probabilities: dict[str, Any] = field(default_factory=dict, repr=False)

    def __post_init__(self) -> None:
        check_choice(self.kind, KINDS, "kind")

    @property
    def family(self) -> str:
        """The kind, with HCOC as one more classifier. Results of a family share their metrics."""
        return KINDS[self.kind].family

    @property
    def num_levels(self) -> int:
        """How many levels were scored. A detector may be scored on fewer than its hierarchy has."""
        return len(self.details["levels"] if self.kind == "detection" else self.hierarchy.levels)

    @property
    def num_examples(self) -> int:
        """How many examples were scored. A detector's examples are images."""
        return len(self.arrays["images" if self.kind == "detection" else "indices"])

    @property
    def groups(self) -> np.ndarray:
        """The group of each example, from 0. Related examples share one."""
        return self.arrays.get("groups", np.arange(self.num_examples))

    @property
    def custom_metrics(self) -> Mapping[str, str]:
        """The names of a config's metrics, each with the key of any values among the arrays."""
        return self.details.get("custom_metrics", {})

    def metric(self, key: str) -> Metric:
        """What a key of `metrics` means. A custom metric has no unit and no direction."""
        built_in = built_in_metrics(self.kind, self.num_levels)
        return built_in[key] if key in built_in and key not in self.custom_metrics else Metric(key)

    def value(self, metric: Metric) -> float | None:
        """The metric's value, or None if it is absent or a custom metric has taken its name."""
        return self.metrics.get(metric.name) if self.metric(metric.name) == metric else None

    def per_example(self, metric: Metric) -> np.ndarray | None:
        """The values that the metric is the mean of, if it has any."""
        return self.arrays.get(self.custom_metrics.get(metric.name, metric.name))

    def record_origin(self, scored: Mapping[str, str], settings: Mapping[str, str]) -> None:
        """Keeps what was scored, how, and by which version, for the report."""
        versions = f"hierjax {hierjax.__version__}, JAX {jax.__version__}"
        self.details |= {"scored": {**scored, "Scored by": versions}, "settings": dict(settings)}

    @property
    def is_group_aware(self) -> bool:
        """Whether a run scored these with regard to related examples and to unseen classes."""
        return "unseen_share" in self.details

    def without_pictures(self) -> "Results":
        arrays = {key: x for key, x in self.arrays.items() if not key.startswith("thumbnail")}
        return dataclasses.replace(self, arrays=arrays)

    def save(self, folder: PathLike) -> None:
        """Writes metrics.json and `files` into the folder, and the rest into evaluation/ in it."""
        self.save_with(folder)

    def save_with(
        self, folder: PathLike, texts: Mapping[str, str] | None = None, remove: Sequence[str] = ()
    ) -> None:
        """Like `save`, but also writes `texts` and deletes `remove`, all in one atomic change."""
        top = as_path(folder)
        if not RUN.is_in(top):  # A run's folder is always writable, even after a crash.
            EVALUATION.check_writable(folder, "--output")
        earlier = top.glob("detections/level*.json") if EVALUATION.is_in(top) else ()
        stale = [*EVALUATION.names, *remove, *(f"detections/{file.name}" for file in earlier)]
        with replacing(top, EVALUATION.names, remove=stale) as aside:
            arrays: dict[str, Any] = self.arrays
            np.savez_compressed(archive := io.BytesIO(), **arrays)
            write_bytes(aside / DETAILS / "arrays.npz", archive.getvalue())
            if self.probabilities:
                np.savez(archive := io.BytesIO(), **self.probabilities)
                write_bytes(aside / DETAILS / "probabilities.npz", archive.getvalue())
            self.hierarchy.save(aside / DETAILS / "hierarchy.json")
            for name, document in self.files.items():
                write_json(aside / name, document, indent=None)
            for name, text in (texts or {}).items():
                write_text(aside / name, text)
            summary = {"kind": self.kind, "notes": self.notes, "details": self.details}
            write_json(aside / DETAILS / "results.json", EVALUATION.header | summary)
            write_json(aside / "metrics.json", self.metrics)

    @classmethod
    def load(cls, folder: PathLike) -> "Results":
        """Reads the results in a run folder, or in the `--output` folder of `eval.py`."""
        top = as_path(folder)
        if not EVALUATION.is_in(top):
            raise InputError(f"{folder} holds no results. Evaluating a run writes them.")
        summary = EVALUATION.read(folder)
        metrics = read_json(top / "metrics.json")
        return cls(
            summary["kind"],
            load_hierarchy(top / DETAILS / "hierarchy.json"),
            {key: math.nan if value is None else value for key, value in metrics.items()},
            dict(read_arrays(top / DETAILS / "arrays.npz")),
            summary["details"],
            summary["notes"],
        )


class Evaluator(Protocol):
    """Takes a model's outputs batch by batch, with each example's index, and then scores them."""

    def add(self, indices: np.ndarray, outputs: Any) -> None: ...

    def result(self) -> Results: ...
