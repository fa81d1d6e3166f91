"""Decides whether a config starts a new run, resumes the one in the folder, or is refused."""

import dataclasses
import hashlib
import logging
import math
import os

import numpy as np

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.holdout.partition import NEW_RUN, NOTHING_KNOWN, Partition, Past
from hierjax.errors import warn
from hierjax.io.resolve import recording
from hierjax.storage.formats import SCAN
from hierjax.training.restore import has_steps_left
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import (
    DifferentRunError,
    StoredRun,
    check_known_examples,
    hierarchy_differences,
    refuse,
    refuse_unless_accepted,
)
from hierjax.training.tasks.create import create_task
from hierjax.training.tasks.task import Task

_log = logging.getLogger("hierjax")


def start_or_resume(
    folder: RunFolder, config: GradientConfig, *, accept_changes: bool
) -> tuple[Task, StoredRun]:
    """The task to train in `folder`, and what its `run.json` is to say. Nothing is written."""
    step = devices.ask_main_host(folder.progress)
    with recording() as readings:
        if step is None:
            task, stored = _start(config)
        else:
            task, stored = _resume(folder, config, step, accept_changes)
    return task, dataclasses.replace(stored, readings=readings)


def _start(config: GradientConfig) -> tuple[Task, StoredRun]:
    stored, past = StoredRun.of(config), NEW_RUN
    if config.init_from:
        donor = RunFolder(config.init_from)
        donor.read_run()
        past = Past(donor=donor.read_record() or NOTHING_KNOWN)
    task = create_task(config, past=past)
    if config.epochs:
        config.steps = config.epochs * math.ceil(len(task.data.partition.train) / config.batch_size)
        _log.info("%d epoch(s) are %d steps.", config.epochs, config.steps)
    sources = devices.ask_main_host(lambda: _source_digests(config))
    settings = stored.config | {"steps": config.steps}
    return task, dataclasses.replace(stored, config=settings, sources=sources)


def _resume(
    folder: RunFolder, config: GradientConfig, step: int, accept_changes: bool
) -> tuple[Task, StoredRun]:
    name, before = folder.name, folder.read_run()
    if config.epochs and not before.config.get("epochs"):
        raise DifferentRunError(f"{name} is counted in steps. Go on with config.steps, not epochs.")
    if config.epochs:  # An epoch stays as long as it was, even if the data have changed.
        config.steps = config.epochs * before.config["steps"] // before.config["epochs"]
    if config.steps < step:
        raise DifferentRunError(
            f"{name} is already at step {step}, past config.steps = {config.steps}. "
            "Raise config.steps, or choose another --workdir."
        )
    is_scored = devices.ask_main_host((folder.path / "metrics.json").exists)
    steps_left = step > 0 and devices.ask_main_host(lambda: has_steps_left(config, folder, step))
    changes = before.check_resumable(name, config, steps_left=steps_left, is_scored=is_scored)
    sources = devices.ask_main_host(lambda: _source_digests(config))
    replaced = (key for key, digest in sources.items() if before.sources.get(key, digest) != digest)
    if replaced_weights := [f"config.{key} now names other weights" for key in replaced]:
        changes += replaced_weights
        refuse(name, [] if steps_left else replaced_weights)
    refuse_unless_accepted(name, changes, accept_changes)

    stored, past = StoredRun.of(config), folder.read_past()
    if steps_left and not accept_changes:
        past = past._replace(scan=_read_scan(folder))
    task = create_task(folder.with_readable_taxonomy(config), past=past)
    refuse(name, list(hierarchy_differences(folder.read_hierarchy(), task.hierarchy)))
    is_stopped = step < before.config["steps"]
    other_data = _other_data(
        name, task.data.partition, steps_left=steps_left, is_stopped=is_stopped
    )
    if past.is_unrecorded and "data" in before.parts and steps_left:
        other_data.append("it keeps no record of how config.data divided its examples")
    refuse_unless_accepted(name, other_data, accept_changes)
    accepted = [f"from step {step:,} on, {change}" for change in changes + other_data]
    if accepted:
        _log.info("Continuing with the accepted changes: %s.", "; ".join(accepted))
    return task, dataclasses.replace(
        stored,
        sources=before.sources | sources,
        accepted_changes=before.accepted_changes + accepted,
    )


def _read_scan(folder: RunFolder) -> bytes:
    """What the run found when it last read its custom sources in full, on every host."""
    path = folder.path / SCAN
    scan = path.read_bytes() if devices.is_main_host() and path.exists() else b""
    if not (size := devices.ask_main_host(lambda: len(scan))):
        return b""
    received = devices.copy_from_main_host(np.frombuffer(scan.ljust(size), np.uint8))
    return received.astype(np.uint8).tobytes()


def _other_data(
    name: str, partition: Partition, *, steps_left: bool, is_stopped: bool
) -> list[str]:
    """The changes to the data that make it a different experiment, which the user must accept."""
    check_known_examples(name, partition)
    if not (changes := ", ".join(partition.changes)):
        return []
    if not steps_left:
        raise DifferentRunError(
            f"The data of the finished run {name} have changed: {changes}. Score it with "
            "`hierjax eval`, or choose another --workdir."
        )
    trained = partition.training_changes
    if trained.in_words and not (is_stopped and trained.is_repair):
        return trained.in_words
    warn(f"The data have changed: {changes}. The run continues on the current data.")
    return []


def _source_digests(config: GradientConfig) -> dict[str, str]:
    """Digests of the local files of weights that a run starts from, by setting."""
    digests = {}
    weights = getattr(getattr(config, "model", None), "weights", "")
    if isinstance(weights, str) and os.path.isabs(weights):
        file = weights if os.path.isfile(weights) else os.path.join(weights, "model.safetensors")
        if os.path.isfile(file):
            with open(file, "rb") as stream:
                digests["model.weights"] = hashlib.file_digest(stream, "sha256").hexdigest()[:16]
    if config.init_from and (checksum := RunFolder(config.init_from).checkpoints.latest_checksum()):
        digests["init_from"] = checksum
    return digests
