"""Converts between train states and checkpoints, and finds the state that a run starts from."""

import functools
import json
import logging
from collections.abc import Mapping

import jax
import numpy as np

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy
from hierjax.models.weights import ModelDef, Weights, check_shapes, initial_weights
from hierjax.paths import write_bytes
from hierjax.storage.checkpoints import Tree
from hierjax.storage.formats import SCAN
from hierjax.storage.migrations import with_schedule_state
from hierjax.training.logs import out_of_patience, read_log
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import DifferentRunError, StoredRun
from hierjax.training.tasks.task import Donor, Task
from hierjax.training.train_step import TrainState, create_train_state

_log = logging.getLogger("hierjax")


def to_checkpoint(state: TrainState, unlogged: dict[str, float], task: Task) -> Tree:
    """The stored form of a state, with the sums that the next row of the log is made from."""
    return {
        "state": {name: array for name, array in _flatten(state).items() if array.size},
        "unlogged": np.frombuffer(json.dumps(unlogged).encode(), np.uint8),
        "examples": {"train": len(task.data.train), "eval": len(task.data.evaluation)},
    }


def from_checkpoint(like: TrainState, checkpoint: Tree) -> TrainState:
    """A state of this structure, with the checkpoint's arrays."""
    expected = _flatten(like)
    empty = {name: array for name, array in expected.items() if not array.size}  # Never stored.
    stored = empty | with_schedule_state(checkpoint["state"], expected)
    check_shapes(expected, stored)
    return jax.tree.unflatten(jax.tree.structure(like), [stored[name] for name in expected])


def stored_weights(checkpoint: Tree) -> Weights:
    """The model's weights in a checkpoint, averaged if the run keeps a moving average."""
    return {
        name.removeprefix(kind): array
        for kind in ("params.", "variables.", "average.")
        for name, array in checkpoint["state"].items()
        if name.startswith(kind)
    }


def _flatten(state: TrainState) -> Mapping[str, np.ndarray]:
    """Each array under a dotted name, so that no class of Flax or optax is stored."""
    leaves = jax.tree.leaves_with_path(state)
    return {jax.tree_util.keystr(path, simple=True, separator="."): x for path, x in leaves}


def has_steps_left(config: GradientConfig, folder: RunFolder, step: int) -> bool:
    """Whether a run at `step` is neither at its end nor out of patience. It reads the folder."""
    return step < config.steps and not out_of_patience(read_log(folder.path), step, config.patience)


def starting_point(
    config: GradientConfig, task: Task, model_def: ModelDef, folder: RunFolder, stored: StoredRun
) -> tuple[TrainState, dict[str, float]]:
    """The state to go on from, in NumPy on every host, and its unlogged sums.

    Only the main host reads the folder, and it writes nothing until every check has passed.
    """
    shapes = jax.eval_shape(
        lambda weights: create_train_state(model_def, weights, config), model_def.shapes
    )
    state = jax.tree.map(lambda shape: np.zeros(shape.shape, shape.dtype), shapes)

    def prepare() -> dict[str, float]:
        nonlocal state
        step, checkpoint = folder.checkpoints.load_latest() or (0, {})
        steps_left = has_steps_left(config, folder, step)
        if checkpoint:
            if task.data.partition.is_held_out and not folder.holds_record():
                _check_sizes(task, folder, checkpoint, steps_left=steps_left)
            state = from_checkpoint(state, checkpoint)
            _log.info("Resuming %s at step %d of %d.", folder.name, step, config.steps)
        else:
            weights = _starting_weights(config, task, model_def)
            state = jax.device_get(create_train_state(model_def, weights, config))
        task.check_restored(state.weights)
        record = task.data.partition.record if steps_left else None
        with folder.describing(stored, task.hierarchy, record) as aside:
            if steps_left and task.data.partition.scan:
                write_bytes(aside / SCAN, task.data.partition.scan)
            folder.checkpoints.tidy(step)
        return json.loads(checkpoint["unlogged"].tobytes()) if checkpoint else {}

    unlogged = devices.ask_main_host(prepare)
    return devices.copy_from_main_host(state), unlogged


def _check_sizes(task: Task, folder: RunFolder, checkpoint: Tree, *, steps_left: bool) -> None:
    """A hold-out without a record is drawn again, which works only if the data are the same."""
    sizes = len(task.data.train), len(task.data.evaluation) + task.data.partition.left_out
    before = tuple(int(checkpoint["examples"][split]) for split in ("train", "eval"))
    if before != sizes:
        raise DifferentRunError(
            "The data of {} have changed: {} and {} examples have become {} and {}. It keeps no "
            "record of its hold-out, so restore the data, or choose another --workdir.".format(
                folder.name, *before, *sizes
            )
        )
    if steps_left:
        warn(
            f"{folder.name} keeps no record of its hold-out. It is drawn again, and is the "
            "same only if no example has been replaced, renamed or sorted since."
        )


def _starting_weights(config: GradientConfig, task: Task, model_def: ModelDef) -> Weights:
    """A new model's weights, with those of the run `init_from` that fit."""
    create = functools.partial(task.create_model, pretrained=True)
    if not config.init_from:
        return initial_weights(create, config.seed, task.starting_weights()[0])
    folder = RunFolder(config.init_from)
    if (latest := folder.checkpoints.load_latest()) is None:
        raise InputError(f"config.init_from names {folder.name}, which has no checkpoint.")
    settings = folder.read_run().config.get("model", {})
    theirs = folder.read_hierarchy()
    donor = Donor(stored_weights(latest[1]), theirs.classes, settings)
    given, offered = task.starting_weights(donor)
    shapes = {name: shape.shape for name, shape in model_def.shapes.items()}
    borrowed = {name: array for name, array in offered.items() if shapes.get(name) == array.shape}
    weights = initial_weights(create, config.seed, given | borrowed)
    matched: dict[str, np.ndarray] = {}
    for name in sorted(donor.weights.keys() & weights.keys()):
        if theirs != task.hierarchy and (name not in borrowed or name.startswith("head.")):
            array = _by_class_name(donor.weights[name], theirs, weights[name], task.hierarchy)
            matched |= {} if array is None else {name: array}
    borrowed |= matched
    if not borrowed.keys() & model_def.trained:
        raise InputError(f"No weight of {folder.name} fits this model. Check config.init_from.")
    _log.info("Starting from %d of %d arrays of %s.", len(borrowed), len(shapes), folder.name)
    if matched:
        kept = len({*theirs.classes} & {*task.hierarchy.classes})
        _log.info("%d of %d classes keep their weights.", kept, task.hierarchy.num_classes)
    return weights | matched


def _by_class_name(
    old: np.ndarray, theirs: Hierarchy, new: np.ndarray, ours: Hierarchy
) -> np.ndarray | None:
    """The array `new`, with the entries of `old` for the names that both hierarchies have.

    It is None unless their last axes, and only those, run over the classes or over the nodes.
    """
    below_root = ([*x.names[: x.root], *x.names[x.root + 1 :]] for x in (theirs, ours))
    for before, now in ((theirs.classes, ours.classes), below_root):
        others = old.shape[:-1]
        if (old.shape, new.shape) == ((*others, len(before)), (*others, len(now))):
            _, source, target = np.intersect1d(before, now, return_indices=True)
            merged = np.array(new)
            merged[..., target] = old[..., source]
            return merged if len(target) else None
    return None
