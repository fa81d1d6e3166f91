"""`Results`: all that an evaluation found, and the files that keep it."""

import dataclasses
import io
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import jax
import numpy as np

import hierjax
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.io import (
    PathLike,
    as_path,
    read_arrays,
    read_json,
    write_bytes,
    write_json,
    write_text,
)
from hierjax.io.taxonomies.loading import load_hierarchy
from hierjax.storage.folder import replacing
from hierjax.storage.formats import EVALUATION, RUN

OWN = "own/"  # Before the name of a user's metric among the arrays, where others may be taken.
DETAILS = "evaluation"


@dataclass(eq=False)
class Results:
    """The figures of one model on one data set, which tables, plots and comparisons are made from.

    Attributes:
      kind: "classification", "multilabel", "segmentation", "detection" or "hcoc".
      hierarchy: The hierarchy that it was scored on.
      metrics: The figures under flat keys, such as "level1/accuracy". Shares are fractions.
      arrays: Outcomes, mostly one per example. One that has the key of a metric has that metric
        as its mean, with NaN for the examples that do not count.
      details: What else the report shows, as JSON.
      notes: What a reader must know to read the figures rightly.
      files: JSON documents by file name, to be saved beside the figures. They are not loaded back.
    """

    kind: str
    hierarchy: Hierarchy
    metrics: dict[str, float]
    arrays: dict[str, np.ndarray] = field(default_factory=dict, repr=False)
    details: dict[str, Any] = field(default_factory=dict, repr=False)
    notes: list[str] = field(default_factory=list)
    files: Mapping[str, Any] = field(default_factory=dict, repr=False)

    def record_origin(self, scored: Mapping[str, str], settings: Mapping[str, str]) -> None:
        """Keeps what was scored, how, and by which version, for the report."""
        versions = f"hierjax {hierjax.__version__}, JAX {jax.__version__}"
        self.details |= {"scored": {**scored, "Scored by": versions}, "settings": dict(settings)}

    @property
    def knows_relatives(self) -> bool:
        """Whether these are a run's, scored with regard to related examples and rare classes."""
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
        """Saves these further text files too, and removes those, in the same single change."""
        top = as_path(folder)
        if not RUN.is_in(top):  # A run's folder is ours, whatever a kill has left in it.
            EVALUATION.check_writable(folder, "--output")
        earlier = top.glob("detections/level*.json") if EVALUATION.is_in(top) else ()
        stale = [*EVALUATION.names, *remove, *(f"detections/{file.name}" for file in earlier)]
        with replacing(top, EVALUATION.names, remove=stale) as aside:
            arrays: dict[str, Any] = self.arrays
            np.savez_compressed(archive := io.BytesIO(), **arrays)
            write_bytes(aside / DETAILS / "arrays.npz", archive.getvalue())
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
