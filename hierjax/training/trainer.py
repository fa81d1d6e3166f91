"""`train`, and the one training loop of every task."""

import collections
import contextlib
import logging
import math
import os
import signal
import sys
import time

import jax
import numpy as np
from tqdm.auto import tqdm

from hierjax import devices
from hierjax.config.common import GradientConfig, RunConfig
from hierjax.config.parsing import with_absolute_paths
from hierjax.data.batches import training_batches
from hierjax.errors import InputError
from hierjax.evaluation.results import Results
from hierjax.io.progress import progress
from hierjax.io.specs import called_by
from hierjax.models.weights import ModelDef
from hierjax.report import save_evaluation
from hierjax.storage.formats import REPORT
from hierjax.training.checkpoints import has_steps_left, starting_point, to_checkpoint
from hierjax.training.eval_loop import EvalLoop
from hierjax.training.logs import STALLED, Log, best_step, count_stalled, read_log
from hierjax.training.preemption import Interrupted, StopRequest
from hierjax.training.resume import start_or_resume
from hierjax.training.run import describe_run, load_run
from hierjax.training.run_folder import RunFolder
from hierjax.training.stored_run import StoredRun
from hierjax.training.task import Task
from hierjax.training.train_step import Metrics, make_train_step

# A step's metrics are read once this many later steps are queued, so the devices never wait.
_STEPS_AHEAD = 2
_PROFILED_STEPS = (5, 10)  # Counted from where the run starts, so that compiling is over.

_log = logging.getLogger("hierjax")


@called_by("setting")
def train(
    config: RunConfig,
    workdir: str | os.PathLike[str],
    *,
    profile: bool = False,
    report: bool = True,
    accept_changes: bool = False,
) -> Results:
    """Trains in `workdir`, or goes on with the run that is there, and evaluates the result.

    Args:
      config: The experiment, such as `load_config("quickstart")` gives.
      workdir: The run folder, local or on `gs://`.
      profile: Whether to trace five steps into the folder's `profile/`.
      report: Whether to draw `report.html`, which takes a few seconds.
      accept_changes: Whether the run in `workdir` may go on although its training data, its
        learning rate or the code of its parts have changed.

    Returns:
      The final evaluation, which the folder also holds as `metrics.json` and `report.html`.
    """
    config, folder = with_absolute_paths(config), RunFolder(workdir)
    config.validate()
    folder.check_main_host_is_ahead()
    with folder.claimed():
        if isinstance(config, GradientConfig):
            _check_batch_size(config)
            task, stored = start_or_resume(folder, config, accept_changes=accept_changes)
            trainer = Trainer(config, task, folder, stored)
            was_finished = trainer.is_finished
            results = trainer.run(profile=profile)
            describe_run(results, folder, config, trainer.step)
            if was_finished and not devices.ask_main_host(folder.holds_record):
                load_run(workdir, config).evaluate()  # It refuses a hold-out that is in doubt.
        else:
            from hierjax.training.tables import train_table  # The others do without scikit-learn.

            was_finished, results = True, train_table(config, folder)
            describe_run(results, folder, config, None)
        if devices.is_main_host() and not report:
            results.save_with(folder.path, remove=() if was_finished else [REPORT])
        elif devices.is_main_host():
            name = folder.path.name
            save_evaluation(folder.path, {name: results}, logs={name: read_log(folder.path)})
    return results


@called_by("setting")
def saved_results(
    config: RunConfig, workdir: str | os.PathLike[str], *, accept_changes: bool
) -> Results | None:
    """What `train` would give, if `workdir` holds this very run, finished and on the same data."""
    config, folder = with_absolute_paths(config), RunFolder(workdir)
    if not (folder.path / "metrics.json").exists():
        return None
    if not isinstance(config, GradientConfig):
        from hierjax.training.tables import score_finished

        describe_run(results := score_finished(config, folder), folder, config, None)
        return results
    step, results = folder.progress() or 0, Results.load(workdir)
    task, _ = start_or_resume(folder, config, accept_changes=accept_changes)
    is_current = results.details.get("examples_digest") == task.partition.digest
    is_current &= results.details.get("step") == step and results.knows_relatives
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


class Trainer:
    """Takes a task from where its claimed folder stands to `config.steps`."""

    def __init__(
        self, config: GradientConfig, task: Task, folder: RunFolder, stored: StoredRun
    ) -> None:
        self.config, self.task, self.folder = config, task, folder
        model_def = ModelDef(task.create_model)
        task.check(model_def)
        sizes = len(task.train_examples), len(task.eval_examples)  # Bad data stop the run now.
        _log.info(
            "%d examples to train on and %d to evaluate on, with %s.", *sizes, devices.describe()
        )
        state, unlogged = starting_point(config, task, model_def, folder, stored)
        self.step = self._saved_step = int(state.step)
        self.is_finished = not devices.ask_main_host(
            lambda: has_steps_left(config, folder, self.step)
        )
        steps_per_epoch = math.ceil(sizes[0] / config.batch_size)
        self._eval_every = config.eval_every or (
            steps_per_epoch if config.patience else config.steps
        )
        self.state = devices.replicate(state)
        self.train_step = make_train_step(task, model_def, config)
        self._eval_loop = EvalLoop(task, model_def, config)
        self._stop, self._stopping = StopRequest(), False
        self._in_flight: collections.deque[tuple[int, Metrics]] = collections.deque()
        self._unlogged = collections.defaultdict(float, unlogged)  # Sums since the last row.
        self._speed: dict[str, float] = {}
        self._log: Log | None = None
        self._results: Results | None = None

    def run(self, *, profile: bool = False) -> Results:
        """Trains, and returns the evaluation of the last step."""
        with self._stop.listening(), contextlib.ExitStack() as stack:
            stack.callback(self.folder.checkpoints.wait)
            if devices.is_main_host():
                log = Log(self.folder.path, self.step)
                self._log = stack.enter_context(contextlib.closing(log))
            self._bar = stack.enter_context(_progress_bar(self.step, self.config.steps))
            self._restart_clock()
            self._finish_resumed_step()
            if not (self._stopping or self.is_finished):
                self._train(profile)
            if self._log is not None:
                self._log.flush()
        if self._stopping:
            raise Interrupted(self.step, self._stop.signal_number or signal.SIGTERM)
        assert self._results is not None
        if self.step < self.config.steps:
            self._results.notes.append(
                "Training stopped early, by its score on these examples. The figures are those of "
                "the last step, not of the best one, which `--checkpoint best` gives."
            )
        return self._results

    def _finish_resumed_step(self) -> None:
        """A checkpoint is saved before its step is evaluated and logged, so do what is missing."""
        is_logged = devices.ask_main_host(
            lambda: (
                self._log is not None and any(row["step"] == self.step for row in self._log.rows)
            )
        )
        if is_logged:
            self._unlogged.clear()
        if self.is_finished or (self.step and not is_logged):
            self._record(self.step)

    def _train(self, profile: bool) -> None:
        config, start = self.config, self.step
        with (
            training_batches(
                self.task.train_examples,
                config.batch_size,
                seed=config.seed,
                steps=range(start, config.steps),
                threads=config.data_threads,
            ) as batches,
            contextlib.ExitStack() as profiler,
        ):
            for batch in batches:
                if profile and self.step - start in _PROFILED_STEPS:
                    self._toggle_profiler(profiler, on=self.step - start == _PROFILED_STEPS[0])
                self.state, metrics = self.train_step(
                    self.state, devices.shard(batch), self._stop.flag
                )
                self.step += 1
                self._in_flight.append((self.step, metrics))
                self._read_metrics(leave=_STEPS_AHEAD)
                if self.step == start + 1:
                    self._restart_clock()  # Compiling says nothing of the speed.
                if (
                    self._stopping
                    or self._evaluates(self.step)
                    or self.step % config.checkpoint_every == 0
                ):
                    self._read_metrics(leave=0)
                    self._save()
                    self._record(self.step)
                if self._stopping or self.is_finished:
                    return

    def _evaluates(self, step: int) -> bool:
        return self.is_finished or step == self.config.steps or step % self._eval_every == 0

    def _read_metrics(self, *, leave: int) -> None:
        while len(self._in_flight) > leave:
            step, pending = self._in_flight.popleft()
            ((names, values),) = devices.unreplicate(pending).items()
            metrics = dict(zip(names, values.tolist(), strict=True))
            self._stopping |= metrics.pop("stop") > 0
            for name in ("loss", "gradient_norm"):
                if not math.isfinite(metrics[name]):
                    raise self._diverged(f"The {name.replace('_', ' ')} is {metrics[name]}", step)
            for name, value in {**metrics, "steps": 1}.items():
                self._unlogged[name] += value
            self._bar.update()
            if self._in_flight:  # The newest step is recorded after its checkpoint.
                self._record(step)

    def _diverged(self, what: str, step: int) -> InputError:
        kept = (
            f"The checkpoint of step {self._saved_step} is intact"
            if self._saved_step
            else "No checkpoint was saved"
        )
        return InputError(
            f"{what} at step {step}. {kept}. Run again with a lower "
            "learning rate (config.optimizer.learning_rate), or clip the gradients"
            + (", and add --accept-changes to go on from there." if self._saved_step else ".")
        )

    def _save(self) -> None:
        state = devices.unreplicate(self.state)
        if not all(np.isfinite(array).all() for array in state.weights.values()):
            raise self._diverged("A weight is not finite", self.step)
        if self._log is not None:
            self.folder.check_claim()
            self._log.flush()
            checkpoints = self.folder.checkpoints
            checkpoints.wait()
            best = best_step(self.task, self._log.rows, checkpoints.steps())
            checkpoints.save(
                self.step,
                to_checkpoint(state, self._unlogged, self.task),
                keep_latest=self.config.keep_checkpoints,
                keep=() if best is None else (best,),
            )
        self._saved_step = self.step

    def _record(self, step: int) -> None:
        """Evaluates and logs `step`, if it is due."""
        if not self._evaluates(step) and step % self.config.log_every:
            return
        self.folder.checkpoints.check()
        timed_steps, seconds = self.step - self._clock_step, time.perf_counter() - self._clock
        if timed_steps > 0:  # Rows that are read together before a pause share one measurement.
            self._speed["train/examples_per_second"] = (
                timed_steps * self.config.batch_size / seconds
            )
        row = dict(self._speed)
        if self._evaluates(step):
            self._results = (
                None if self._stopping else self._eval_loop(self.state.weights, self._stop)
            )
            if self._results is None:
                self._stopping = True
                return
            row |= {f"eval/{name}": value for name, value in self._results.metrics.items()}
            self._show_evaluation(step, self._results)
            if self.config.patience and not self.is_finished:
                row[STALLED] = self._count_stalled({"step": step, **row})
                self.is_finished = row[STALLED] >= self.config.patience
        if steps := self._unlogged.pop("steps", 0):
            means = {f"train/{name}": total / steps for name, total in self._unlogged.items()}
            self._bar.set_postfix(loss=f"{means['train/loss']:.4f}", refresh=False)
            if self._log is not None:
                self._log.write(step, means | row)
        self._unlogged.clear()
        self._restart_clock()

    def _count_stalled(self, newest: dict[str, float]) -> int:
        earlier = [] if self._log is None else self._log.rows
        rows = [*(row for row in earlier if row["step"] < newest["step"]), newest]
        return devices.ask_main_host(lambda: count_stalled(self.task, rows))

    def _show_evaluation(self, step: int, results: Results) -> None:
        if step < self.config.steps:
            name, _ = self.task.score(results.metrics)
            with tqdm.external_write_mode(sys.stderr):
                _log.info("Step %d: %s is %.4f.", step, name, results.metrics[name])

    def _restart_clock(self) -> None:
        self._clock_step, self._clock = self.step, time.perf_counter()

    def _toggle_profiler(self, profiler: contextlib.ExitStack, *, on: bool) -> None:
        jax.block_until_ready(self.state)
        if on and devices.is_main_host():
            profiler.enter_context(jax.profiler.trace(os.fspath(self.folder.path / "profile")))
        else:
            profiler.close()


def _progress_bar(done: int, total: int) -> tqdm:
    is_hidden = done == total or not devices.is_main_host()
    return progress("Training", total, "step", initial=done, disable=is_hidden)
