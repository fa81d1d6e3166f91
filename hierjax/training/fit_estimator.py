"""The run of an estimator on rows. It has no steps to resume, so its folder holds one model."""

import dataclasses
import warnings

import jax

from hierjax.config.table import EstimatorConfig
from hierjax.errors import InputError, InputWarning
from hierjax.evaluation.open_world import add_open_world
from hierjax.evaluation.results import Results
from hierjax.io.documents import write_json
from hierjax.io.resolve import recording
from hierjax.training.predictors.estimator import EstimatorPredictor
from hierjax.training.run import Run
from hierjax.training.run_folder import RunFolder
from hierjax.training.signature import Signature
from hierjax.training.stored_run import DifferentRunError, StoredRun, hierarchy_differences, refuse
from hierjax.training.tasks.tables import TableTask


def train_table(config: EstimatorConfig, folder: RunFolder) -> Results:
    """Fits the model, saves it and evaluates it. One that is already there is only evaluated."""
    if jax.process_count() > 1:
        raise InputError("An estimator trains on the devices of one host. Start it on one.")
    if (folder.path / "hierarchy.json").exists():
        return score_finished(config, folder)
    stored, task = StoredRun.of(config), TableTask(config)
    with recording() as readings:
        model, layout = task.fit(), task.data.description
    signature = Signature("hcoc" if config.task == "hcoc" else "classification", "softmax")
    if layout["separator"]:
        signature = Signature("multilabel", "sigmoid")
    stored = dataclasses.replace(stored, **vars(signature), readings=readings)
    with folder.describing(stored, model.hierarchy_, task.data.splits[2].record) as aside:
        model.save(aside / "model")
        write_json(aside / "model_inputs.json", layout)
    add_open_world(results := task.evaluate(model), model.unknown_)
    return results


def score_finished(config: EstimatorConfig, folder: RunFolder) -> Results:
    """The results of the model in `folder`, if that is what `config` would train."""
    folder.read_run().check_resumable(folder.name, config, steps_left=False)
    run = Run(folder, config)
    assert isinstance(run.predictor, EstimatorPredictor)
    task = run.predictor.task
    task.data.hierarchy = folder.with_readable_taxonomy(config).hierarchy
    with warnings.catch_warnings(action="ignore", category=InputWarning):
        results = run.evaluate()
    if run.changes:
        raise DifferentRunError(
            f"{folder.name} is finished, and its results stay as they are. {' '.join(run.changes)} "
            "Score it on those with `hierjax eval`, or choose another --workdir."
        )
    if (hierarchy := task.hierarchy()) is not None:
        refuse(folder.name, list(hierarchy_differences(run.hierarchy, hierarchy)))
    return results
