"""The one training loop of every task."""

import collections
import contextlib
import logging
import math
import os
import signal
import sys
import time
from collections.abc import Iterator, Sequence

import jax
import numpy as np
from tqdm import tqdm

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.batches import training_batches
from hierjax.errors import InputError
from hierjax.evaluation.results import Results
from hierjax.io.progress import progress
from hierjax.models.weights import ModelDef
from hierjax.training.eval_loop import EvalLoop, EvaluationStopped
from hierjax.training.logs import STALLED, Callback, Log, best_step, count_stalled
from hierjax.training.preemption import Interrupted, StopRequest
from hierjax.training.restore import has_steps_left, to_checkpoint
from hierjax.training.run_folder import RunFolder
from hierjax.training.tasks.task import Task
from hierjax.training.train_step import Metrics, TrainState, make_train_step

# A step's metrics are read once this many later steps are queued, so the devices never wait.
_STEPS_AHEAD = 2
_PROFILED_STEPS = (5, 10)  # Counted from where the run starts, so that compiling is over.

_log = logging.getLogger("hierjax")


def train_loop(
    config: GradientConfig,
    task: Task,
    model_def: ModelDef,
    folder: RunFolder,
    state: TrainState,
    unlogged: dict[str, float],
    *,
    profile: bool = False,
    callbacks: Sequence[Callback] = (),
) -> tuple[Results, int]:
    """Trains from `state` until `config.steps` or an early stop.

    Each round evaluates and logs the current step, trains until the next pause, and saves. A step
    is saved before it is evaluated, so a resumed run may begin with that evaluation.

    Returns:
      The evaluation of the last step, and that step.
    """
    step = start = int(state.step)
    is_finished = not devices.ask_main_host(lambda: has_steps_left(config, folder, step))
    steps_per_epoch = math.ceil(len(task.data.train) / config.batch_size)
    eval_every = config.eval_every or (steps_per_epoch if config.patience else config.steps)
    metric = task.signature.primary_metric
    train_step = make_train_step(task, model_def, config)
    state, stop = devices.replicate(state), StopRequest()
    evaluate = EvalLoop(task, model_def, config, stop)

    with (
        stop.listening(),
        contextlib.ExitStack() as cleanup,
        contextlib.closing(Log(folder.path, start, callbacks)) as log,
        _progress_bar(start, config.steps) as bar,
        contextlib.ExitStack() as profiler,
        training_batches(
            task.data.train,
            config.batch_size,
            seed=config.seed,
            steps=range(start, start if is_finished else config.steps),
            threads=config.data_threads,
        ) as batches,
    ):
        cleanup.callback(folder.checkpoints.wait)
        is_logged = not step or any(row["step"] == step for row in log.rows)
        meter = _Meter(start, {} if is_logged else unlogged, config.batch_size, bar)
        while True:
            # Evaluate and log.
            is_due = not is_logged and (step % eval_every == 0 or step == config.steps)
            if is_finished or is_due:
                folder.checkpoints.check()
                means = meter.means()
                if meter.stop_requested:
                    break
                try:
                    is_last = is_finished or step == config.steps
                    results = (evaluate.final if is_last else evaluate)(state.weights)
                    row = {f"eval/{name}": value for name, value in results.metrics.items()}
                    if config.patience and not is_finished:
                        row[STALLED] = count_stalled(metric, log.rows, {"step": step, **row})
                        is_finished = row[STALLED] >= config.patience
                    if is_finished and not is_last:
                        results = evaluate.final(state.weights)
                except EvaluationStopped:
                    break
                if not is_logged:
                    log.write(step, means | row)
                if step < config.steps:
                    meter.show_score(metric.name, step, results.metrics[metric.name])
                if is_finished or step == config.steps:
                    log.flush()
                    return results, step
                meter.restart_clock()
            elif not is_logged and step % config.log_every == 0:
                log.write(step, meter.means())
            if meter.stop_requested:
                break

            # Train until a checkpoint or an evaluation is due, or a host is asked to stop.
            for batch in batches:
                if profile and step - start in _PROFILED_STEPS:
                    _toggle_profiler(profiler, folder, state, step - start == _PROFILED_STEPS[0])
                state, metrics = train_step(state, devices.shard(batch), stop.flag)
                step += 1
                meter.add(metrics)
                is_pause = step % eval_every == 0 or step % config.checkpoint_every == 0
                for done in meter.read(everything=is_pause or step == config.steps):
                    if done < step and done % config.log_every == 0:
                        folder.checkpoints.check()
                        log.write(done, meter.means())
                if meter.is_idle:
                    break

            # Save.
            _save(config, task, folder, state, meter, log)
            is_logged = False
        log.flush()
    raise Interrupted(step, stop.signal_number or signal.SIGTERM)


class _Meter:
    """Reads the metrics of queued steps, and averages them for the next row of the log.

    Attributes:
      sums: The sums since the last row. A checkpoint keeps them.
      stop_requested: Whether a step that was read says that some host was asked to stop.
      saved_step: The step of the latest checkpoint.
    """

    def __init__(self, step: int, sums: dict[str, float], batch_size: int, bar: tqdm) -> None:
        self.sums = collections.defaultdict(float, sums)
        self.stop_requested, self.saved_step = False, step
        self._queue: collections.deque[Metrics] = collections.deque()
        self._start = self._queued_step = step
        self._batch_size, self._bar = batch_size, bar
        self._speed: dict[str, float] = {}
        self._shown: dict[str, str] = {}
        self.restart_clock()

    def add(self, metrics: Metrics) -> None:
        self._queue.append(metrics)
        self._queued_step += 1
        if self._queued_step == self._start + 1:
            self.restart_clock()  # The first step's time is spent on compiling.

    @property
    def is_idle(self) -> bool:
        return not self._queue

    def read(self, *, everything: bool) -> Iterator[int]:
        """Adds up the oldest queued steps, or all after a request to stop, and yields each."""
        while len(self._queue) > (0 if everything or self.stop_requested else _STEPS_AHEAD):
            ((names, values),) = devices.unreplicate(self._queue.popleft()).items()
            step = self._queued_step - len(self._queue)
            metrics = dict(zip(names, values.tolist(), strict=True))
            self.stop_requested |= metrics.pop("stop") > 0
            for name in ("loss", "gradient_norm"):
                if not math.isfinite(metrics[name]):
                    raise self.diverged(f"The {name.replace('_', ' ')} is {metrics[name]}", step)
            for name, value in {**metrics, "steps": 1}.items():
                self.sums[name] += value
            self._bar.update()
            yield step

    def means(self) -> dict[str, float]:
        """The means and the speed since the last call."""
        timed_steps = self._queued_step - self._clock_step
        if timed_steps > 0:  # Rows that are read together before a pause share one measurement.
            speed = timed_steps * self._batch_size / (time.perf_counter() - self._clock)
            self._speed = {"train/examples_per_second": speed}
        steps = self.sums.pop("steps", 0)
        means = {f"train/{name}": total / steps for name, total in self.sums.items()}
        if means:
            self._show("loss", means["train/loss"])
        self.sums.clear()
        self.restart_clock()
        return means | self._speed

    def show_score(self, name: str, step: int, value: float) -> None:
        """Puts the latest held-out score on the bar. Only a verbose log has a line for each."""
        self._show(name, value)
        with tqdm.external_write_mode(sys.stderr):
            _log.debug("Step %d: %s is %.4f.", step, name, value)

    def _show(self, name: str, value: float) -> None:
        self._shown[name] = f"{value:.4f}"
        self._bar.set_postfix(self._shown, refresh=False)

    def restart_clock(self) -> None:
        self._clock_step, self._clock = self._queued_step, time.perf_counter()

    def diverged(self, what: str, step: int) -> InputError:
        advice = "Run again with a lower learning rate (config.optimizer.learning_rate), or clip"
        if not self.saved_step:
            return InputError(
                f"{what} at step {step}. No checkpoint was saved. {advice} the gradients."
            )
        return InputError(
            f"{what} at step {step}. The checkpoint of step {self.saved_step} is intact. {advice} "
            "the gradients, and add --accept-changes to go on from there."
        )


def _save(
    config: GradientConfig,
    task: Task,
    folder: RunFolder,
    replicated: TrainState,
    meter: _Meter,
    log: Log,
) -> None:
    """Starts to write a checkpoint in the background, and keeps the best one beside the latest."""
    state = devices.unreplicate(replicated)
    step = int(state.step)
    if not all(np.isfinite(array).all() for array in state.weights.values()):
        raise meter.diverged("A weight is not finite", step)
    if devices.is_main_host():
        folder.check_claim()
        log.flush()
        folder.checkpoints.wait()
        best = best_step(task.signature.primary_metric, log.rows, folder.checkpoints.steps())
        folder.checkpoints.save(
            step,
            to_checkpoint(state, meter.sums, task),
            keep_latest=config.keep_checkpoints,
            keep=() if best is None else (best,),
        )
    meter.saved_step = step


def _toggle_profiler(
    profiler: contextlib.ExitStack, folder: RunFolder, state: TrainState, on: bool
) -> None:
    jax.block_until_ready(state)
    if on and devices.is_main_host():
        profiler.enter_context(jax.profiler.trace(os.fspath(folder.path / "profile")))
    else:
        profiler.close()


def _progress_bar(done: int, total: int) -> tqdm:
    is_hidden = done == total or not devices.is_main_host()
    return progress("Training", total, "step", initial=done, disable=is_hidden)
