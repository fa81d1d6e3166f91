"""Divides a user's two sources, and keeps what reading them found for when the run restarts.

A restart then reads only a sample of the examples. Each other one is compared with its stored
digest when it is read, so that nothing is trained on or scored that the hold-out does not know.
"""

import dataclasses
import io
import logging
import zipfile

import numpy as np

from hierjax.data.cache import write_arrays
from hierjax.data.holdout.groups import Groups
from hierjax.data.holdout.partition import Partition, Past, Rules, partition
from hierjax.data.sources import SAMPLE, CheckedSource
from hierjax.errors import InputError

_log = logging.getLogger("hierjax")


class SourcePair:
    """What `config.data` gave, checked. `scan` is a restarting run's `Partition.scan`."""

    def __init__(self, sources: object, scan: bytes = b"") -> None:
        if not isinstance(sources, tuple | list) or len(sources) != 2:
            raise InputError(
                "config.data must give two sources, one to train on and one to evaluate on, but "
                f"gives {sources!r:.80}."
            )
        self.train = self.evaluation = CheckedSource(sources[0], "training")
        self._named = {"train": self.train}
        if sources[1] is not sources[0]:
            self.evaluation = self._named["evaluation"] = CheckedSource(sources[1], "evaluation")
        _check_pair(self.train, self.evaluation)
        self._groups = self._restore(scan) if scan else None
        for source in self._named.values() if self._groups is None else ():
            source.scan()

    def divide(self, rules: Rules, past: Past) -> Partition:
        divided = partition(self.train.split, self.evaluation.split, rules, past, self._groups)
        if self._groups is not None or max(map(len, self._named.values())) <= 2 * SAMPLE:
            return divided
        assert divided.all_groups is not None
        arrays = divided.all_groups._asdict() | {"sources": np.array([*self._named])}
        for name, source in self._named.items():
            arrays |= {f"{name}.{key}": array for key, array in source.scan_results().items()}
        write_arrays(archive := io.BytesIO(), arrays)
        return dataclasses.replace(divided, scan=archive.getvalue())

    def _restore(self, scan: bytes) -> Groups | None:
        """Restores the sources and gives their groups, unless they differ from those scanned."""
        try:
            with np.load(io.BytesIO(scan)) as archive:
                arrays = dict(archive)
        except (OSError, ValueError, EOFError, zipfile.BadZipFile):  # It only saves time.
            return None
        found = {
            name: {k.partition(".")[2]: x for k, x in arrays.items() if k.startswith(f"{name}.")}
            for name in arrays["sources"].tolist()
        }
        is_same = found.keys() == self._named.keys()
        if not (is_same and all(x.matches_scan(found[name]) for name, x in self._named.items())):
            _log.info("config.data has changed, so all its examples are read again.")
            return None
        for name, source in self._named.items():
            source.restore(found[name])
        _log.info("A sample of config.data is unchanged. The rest is checked as it is read.")
        return Groups(arrays["ids"], arrays["by_chance"])


def _check_pair(train: CheckedSource, evaluation: CheckedSource) -> None:
    if not evaluation.is_deterministic:
        raise InputError(
            "The evaluation source of config.data gives another input each time it is read, so "
            "its examples cannot be recognised again, or told from those trained on. Make it "
            "deterministic, and do what is random in config.augment."
        )
    if (train.label_form == "names") != (evaluation.label_form == "names"):
        raise InputError("One source of config.data gives lists of labels, and the other does not.")
    if (
        evaluation.names_are_numbers
        and train.label_form == "number"
        and not train.names_are_numbers
    ):
        raise InputError(
            "The evaluation source of config.data needs `classes`, as the training one has."
        )
    if train.spec.keys() != evaluation.spec.keys():
        raise InputError("The two sources of config.data give inputs of different kinds.")
