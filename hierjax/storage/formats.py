"""The kinds of folder that hierjax writes: how each is recognised, read and safely replaced."""

import contextlib
import dataclasses
import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from hierjax.errors import InputError, check_version
from hierjax.io.documents import read_json
from hierjax.paths import PathLike, as_path
from hierjax.storage import migrations
from hierjax.storage.atomic import finish_interrupted, replacing


@dataclasses.dataclass(frozen=True)
class FolderFormat:
    """A kind of stored folder.

    Attributes:
      key: Its name in the table of migrations.
      noun: What messages call it.
      version: The version that is written.
      names: Its files and subfolders. The last marks the folder as complete.
      document: The JSON file that describes it.
      tag: What that file has under "format", if it says.
      version_key: Where that file has its version.
      stands_alone: Whether it is written whole, and only to an empty folder or over its own kind.
    """

    key: str
    noun: str
    version: int
    names: tuple[str, ...]
    document: str
    tag: str | None = None
    version_key: str = "version"
    stands_alone: bool = False

    @property
    def header(self) -> migrations.Document:
        """What the document starts with."""
        return ({"format": self.tag} if self.tag else {}) | {self.version_key: self.version}

    def is_in(self, folder: PathLike) -> bool:
        return self._stored(folder) is not None

    def read(self, folder: PathLike) -> migrations.Document:
        """The document, brought up to today's version."""
        if (stored := self._stored(folder)) is None:
            path = as_path(folder) / self.document
            if path.exists():
                read_json(path)  # Its error says what is damaged.
            why = (
                f"its {self.document} describes none" if path.exists() else f"it has no {path.name}"
            )
            raise InputError(f"{folder} is not {self.noun}: {why}.")
        check_version(stored[self.version_key], self.version, folder)
        for version in range(stored[self.version_key], self.version):
            stored = migrations.MIGRATIONS[self.key, version](stored, as_path(folder))
        return stored | self.header

    def check_writable(self, folder: PathLike, flag: str) -> None:
        """Refuses a folder in which this format would overwrite something of another kind."""
        path = as_path(folder)
        if self.is_in(folder):
            return
        if path.exists() and not path.is_dir():
            raise InputError(f"{folder} is a file, and a folder is needed. Choose another {flag}.")
        entries = path.iterdir() if self.stands_alone and path.exists() else ()
        if any(not entry.name.startswith(".") for entry in entries):
            raise InputError(f"{folder} exists and is not {self.noun}. Choose another {flag}.")
        for name in self.names:
            if (path / name).exists():
                raise InputError(
                    f"{folder} is not {self.noun}, and its {name} would be overwritten. "
                    f"Choose another {flag}."
                )

    @contextlib.contextmanager
    def writing(
        self, folder: PathLike, flag: str = "folder", *, remove: Sequence[str] = ()
    ) -> Iterator[Path]:
        """Gives a folder to write in, whose content then replaces that of `folder` all at once."""
        self.check_writable(folder, flag)
        removed = [*remove, *self.names] if self.stands_alone else remove
        with replacing(folder, self.names, remove=removed) as aside:
            yield aside

    def _stored(self, folder: PathLike) -> migrations.Document | None:
        finish_interrupted(folder)
        try:
            stored = read_json(as_path(folder) / self.document)
        except InputError:
            return None
        if not isinstance(stored, dict) or stored.get("format") != self.tag:
            return None
        version = stored.get(self.version_key)
        return stored if isinstance(version, int) and version > 0 else None


REPORT = "report.html"
SCAN = "sources.npz"
SWEEP_PLOT = "error_severity.pdf"
_SUMMARIES = tuple(f"summary.{suffix}" for suffix in ("txt", "csv", "tex", "json"))
_DETAILS = ("classes.csv", "examples.csv", "arrays.npz", "hierarchy.json", "results.json")
_MODEL = ("arrays", "hierarchy.json", "model.json")
_MODEL_FILES = ("model.safetensors", "model.onnx", "model.stablehlo", "tokenizer.json")
_EXPORT = (*_MODEL_FILES, "classes.txt", "nodes.txt", "hierarchy.json", "preprocessing.json")
_RUN = ("checkpoints", "log.jsonl", "tensorboard", "model", "model_inputs.json", "examples.npz")
_RUN_RESULTS = ("evaluation", "detections", "metrics.json", REPORT)

RUN = FolderFormat(
    "run",
    "a run folder",
    3,
    (*_RUN, SCAN, *_RUN_RESULTS, "hierarchy.json", "run.json"),
    "run.json",
    version_key="format_version",
)
EVALUATION = FolderFormat(
    "evaluation",
    "a folder of results",
    2,
    (*(f"evaluation/{name}" for name in ("probabilities.npz", *_DETAILS)), "metrics.json"),
    "evaluation/results.json",
)
SWEEP = FolderFormat(
    "sweep", "a sweep's folder", 1, (REPORT, SWEEP_PLOT, *_SUMMARIES, "sweep.json"), "sweep.json"
)
EXPORT = FolderFormat(
    "export",
    "an export",
    1,
    (*_EXPORT, "config.json"),
    "config.json",
    "hierjax-export",
    stands_alone=True,
)
CLASSIFIER = FolderFormat(
    "classifier",
    "a saved HierarchicalClassifier",
    2,
    _MODEL,
    "model.json",
    "hierjax-classifier",
    stands_alone=True,
)
HCOC = FolderFormat(
    "hcoc", "a saved HCOC model", 3, _MODEL, "model.json", "hierjax-hcoc", stands_alone=True
)
FORMATS = (RUN, EVALUATION, SWEEP, EXPORT, CLASSIFIER, HCOC)


def owner_of(file: PathLike) -> tuple[Path, FolderFormat] | None:
    """The stored folder that a local file is part of, if there is one."""
    path = as_path(os.path.realpath(as_path(file)))
    for folder in path.parents:
        inner = f"{path.relative_to(folder).as_posix()}/"
        for kind in FORMATS:
            if inner.startswith(tuple(f"{name}/" for name in kind.names)) and kind.is_in(folder):
                return folder, kind
    return None
