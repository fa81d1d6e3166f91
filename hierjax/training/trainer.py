"""`train`: from a config and a folder to a trained model and its report."""

import dataclasses
import logging
import math
import os
from collections.abc import Sequence

import jax

from hierjax import devices
from hierjax.config.common import GradientConfig, RunConfig
from hierjax.config.resolution import resolved
from hierjax.config.table import EstimatorConfig
from hierjax.errors import InputError
from hierjax.evaluation.results import Results
from hierjax.io.specs import called_by
from hierjax.models.weights import ModelDef
from hierjax.report import save_evaluation
from hierjax.storage.formats import REPORT
from hierjax.training.logs import Callback, read_log
from hierjax.training.loop import train_loop
from hierjax.training.provenance import describe_run
from hierjax.training.restore import has_steps_left, starting_point
from hierjax.training.resume import start_or_resume
from hierjax.training.run import load_run
from hierjax.training.run_folder import RunFolder

_log = logging.getLogger("hierjax")


@called_by("setting")
def train(
    config: RunConfig,
    workdir: str | os.PathLike[str],
    *,
    profile: bool = False,
    report: bool = True,
    accept_changes: bool = False,
    callbacks: Sequence[Callback] = (),
) -> Results:
    """Trains in `workdir`, or goes on with the run that is there, and evaluates the result.

    Args:
      config: The experiment, such as `load_config("quickstart")` gives.
      workdir: The run folder, local or on `gs://`.
      profile: Whether to trace five steps into the folder's `profile/`.
      report: Whether to draw `report.html`, which takes a few seconds.
      accept_changes: Whether the run in `workdir` may go on although its training data, its
        learning rate or the code of its parts have changed.
      callbacks: Each is called as `f(step, metrics)` on the main host, for every new row of the
        log. An estimator on a table has no log.

    Returns:
      The final evaluation, which the folder also holds as `metrics.json` and `report.html`.
    """
    config, folder = resolved(config), RunFolder(workdir)
    config.validate()
    folder.check_main_host_is_ahead()
    with folder.claimed():
        if isinstance(config, GradientConfig):
            results, was_finished = _train_network(
                config, folder, profile, accept_changes, callbacks
            )
        else:
            from hierjax.training.fit_estimator import train_table  # It imports scikit-learn.

            assert isinstance(config, EstimatorConfig)
            was_finished, results = True, train_table(config, folder)
            describe_run(results, folder, config, None)
        if devices.is_main_host() and not report:
            results.save_with(folder.path, remove=() if was_finished else [REPORT])
        elif devices.is_main_host():
            name = folder.path.name
            save_evaluation(folder.path, {name: results}, logs={name: read_log(folder.path)})
    return results


def _train_network(
    config: GradientConfig,
    folder: RunFolder,
    profile: bool,
    accept_changes: bool,
    callbacks: Sequence[Callback],
) -> tuple[Results, bool]:
    """Returns the final results, and whether the run had already finished before this call."""
    _check_batch_size(config)
    task, stored = start_or_resume(folder, config, accept_changes=accept_changes)
    model_def = ModelDef(task.create_model, config.freeze)
    task.check(model_def)
    stored = dataclasses.replace(stored, **vars(task.signature))
    sizes = len(task.data.train), len(task.data.evaluation)  # Bad data stop the run now.
    _log.info(
        "%s examples to train on and %s to evaluate on, with %s.",
        *(f"{size:,}" for size in sizes),
        devices.describe(),
    )
    state, unlogged = starting_point(config, task, model_def, folder, stored)
    start = int(state.step)
    results, step = train_loop(
        config, task, model_def, folder, state, unlogged, profile=profile, callbacks=callbacks
    )
    if step < config.steps:
        results.notes.append(
            "Training stopped early, by its score on these examples. These are the last step's "
            "results, and `--checkpoint best` gives the best one's."
        )
    describe_run(results, folder, config, step)
    if step == start and not devices.ask_main_host(folder.holds_record):
        load_run(folder.name, config).evaluate()  # It refuses a hold-out that it cannot confirm.
    return results, step == start


@called_by("setting")
def saved_results(
    config: RunConfig, workdir: str | os.PathLike[str], *, accept_changes: bool
) -> Results | None:
    """What `train` would return, if `workdir` holds this run, finished and on the same data."""
    config, folder = resolved(config), RunFolder(workdir)
    if not (folder.path / "metrics.json").exists():
        return None
    if isinstance(config, EstimatorConfig):
        from hierjax.training.fit_estimator import score_finished

        describe_run(results := score_finished(config, folder), folder, config, None)
        return results
    assert isinstance(config, GradientConfig)
    step, results = folder.progress() or 0, Results.load(workdir)
    task, _ = start_or_resume(folder, config, accept_changes=accept_changes)
    is_current = results.details.get("examples_digest") == task.data.partition.digest
    is_current &= results.details.get("step") == step and results.is_group_aware
    if not is_current or has_steps_left(config, folder, step):
        return None
    return results if config.pictures else results.without_pictures()


def _check_batch_size(config: GradientConfig) -> None:
    """Refuses a batch that cannot be shared out evenly."""
    shares = jax.device_count() * config.accumulation
    if config.batch_size % shares:
        passes = (
            f" times {config.accumulation} accumulated passes" if config.accumulation > 1 else ""
        )
        raise InputError(
            f"config.batch_size is {config.batch_size}, which {jax.device_count()} device(s)"
            f"{passes} do not divide. Use a multiple of {shares}, such as "
            f"{math.ceil(config.batch_size / shares) * shares}."
        )
