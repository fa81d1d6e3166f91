"""Runs one experiment over variants, seeds and values of its settings, and summarises the runs."""

import dataclasses
import functools
import gc
import logging
import math
import os
import traceback
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any

from hierjax import devices
from hierjax.config.common import RunConfig
from hierjax.config.fingerprints import fingerprints
from hierjax.data.classification import TestSource
from hierjax.errors import InputError, suggest
from hierjax.evaluation.registry import FREQUENCY_BANDS, KINDS, Metric
from hierjax.evaluation.results import Results
from hierjax.io.documents import write_json
from hierjax.paths import absolute, write_text
from hierjax.report.formatting import heading
from hierjax.report.sweep_summary import Column, Summary, save_summary
from hierjax.storage.formats import RUN, SWEEP, SWEEP_PLOT
from hierjax.training.logs import read_log
from hierjax.training.run import Run, load_run
from hierjax.training.run_folder import FolderInUseError, RunFolder
from hierjax.training.stored_run import DifferentRunError
from hierjax.training.sweep_plan import (
    Experiment,
    SweepRun,
    check_metrics,
    check_test_split,
    eval_split,
    plan_runs,
)
from hierjax.training.trainer import saved_results, train

_log = logging.getLogger("hierjax")


def sweep(
    config: Experiment,
    workdir: str | os.PathLike[str],
    *,
    variants: Sequence[str] = ("",),
    seeds: int = 3,
    vary: Mapping[str, Sequence[object]] | None = None,
    overrides: Sequence[str] = (),
    metrics: Sequence[str] = (),
    test_split: str = "",
    choose_by: str = "",
    share: tuple[int, int] = (0, 1),
    accept_changes: bool = False,
) -> Summary | None:
    """Trains every run that `workdir` does not hold finished, and writes the tables.

    Args:
      config: A config's file or bundled name, or a function from a variant to a config.
      workdir: The folder for all runs and their summary.
      variants: The rows. The first is the baseline, "a+b" combines two, and "Ours=a+b" names it.
      seeds: How many, counting from `config.seed`.
      vary: Values for settings, as in {"optimizer.learning_rate": [1e-3, 1e-2]}. Each combination
        is a row of every variant that has those settings.
      overrides: Flags for all runs, such as "--config.steps=100".
      metrics: The columns of one table, in place of the usual ones. "Error=top1_error" sets a
        heading, and "min:NAME" or "max:NAME" says which value of a custom metric is best.
      test_split: If given, each variant's best values on the evaluation split are scored on this.
      choose_by: The metric that says which are best. For a custom one, "min:NAME" or "max:NAME".
      share: (I, N) trains only every N-th run from the I-th on, as one job of an array.
      accept_changes: As for `train`, for the runs that have steps left.

    Returns:
      The metrics, with any runs that failed. None while other jobs have runs to finish.
    """
    top = absolute(workdir)
    if not (seeds >= 1 and 0 <= share[0] < share[1]):
        raise InputError("A sweep needs at least one seed, and a share I/N with I from 0 to N - 1.")
    if choose_by and not test_split:
        raise InputError("Choosing needs a split to score the choice on. Give --test-split.")
    runs = plan_runs(config, top, variants, seeds, vary or {}, overrides)
    check_metrics(runs, metrics, choose_by)
    if test_split:
        check_test_split(runs, test_split)
    _mark_folder(top)
    devices.keep_compiled(min_seconds=0.1)

    assigned = runs[share[0] :: share[1]]
    saved = functools.partial(saved_results, accept_changes=accept_changes)
    trained = functools.partial(train, report=False, accept_changes=accept_changes)
    for run in assigned:  # A folder that holds another experiment is refused before any training.
        has_failed = run.error_file.exists()  # Perhaps in a metric that was added later.
        _attempt(run, saved)
        if run.results and (has_failed or _asks_for_more(run)):
            run.results = None  # Training a finished run evaluates it again.
    for number, run in enumerate(assigned, 1):
        _log.info("Run %d of %d: %s", number, len(assigned), run)
        if not (run.results or run.error):
            _attempt(run, trained)
    is_complete = _collect([run for run in runs if not (run.results or run.error)], saved)
    failed = [run for run in assigned if run.error]
    if failed and not (is_complete and any(run.results for run in runs)):
        raise InputError(
            f"{len(failed)} of {len(assigned)} runs failed. {failed[0]}: {failed[0].error}"
        )
    if not is_complete:
        return None

    summary = _tested(runs, test_split, choose_by) if test_split else _summary(runs, "row")
    summary.columns = [_column(summary, text) for text in metrics]
    record = {"seeds": summary.seeds, "chosen": summary.chosen, "failed": summary.failed}
    validation = summary.validation.figures if summary.validation else None
    with SWEEP.writing(top, "--workdir", remove=[SWEEP_PLOT]) as aside:
        save_summary(aside, summary, top.name)
        write_json(aside / "sweep.json", {**SWEEP.header, **record, "validation": validation})
    return summary


def _asks_for_more(run: SweepRun) -> bool:
    """Whether the config has metrics, or saves probabilities, that the saved results may lack."""
    stored, parts = RunFolder(run.folder).read_run().parts, fingerprints(run.config)
    keys = [f"metrics.{name}" for name in getattr(run.config, "metrics", ())]
    is_saved = (run.folder / "evaluation" / "probabilities.npz").exists()
    is_wanted = getattr(run.config, "save_probabilities", False)
    return (is_wanted and not is_saved) or any(stored.get(x) != parts.get(x) for x in keys)


def _mark_folder(top: Path) -> None:
    if SWEEP.is_in(top):
        SWEEP.read(top)
    elif RUN.is_in(top):
        raise InputError(f"{top} is a run folder, and no sweep's. Choose another --workdir.")
    else:
        SWEEP.check_writable(top, "--workdir")
        write_json(top / "sweep.json", SWEEP.header)


def _attempt(run: SweepRun, work: Callable[[RunConfig, Path], Results | None]) -> None:
    """Records a failure so that the sweep goes on. A signal to stop is no failure."""
    run.error_file.unlink(missing_ok=True)
    gc.collect()  # The last run's data are in reference cycles, which could linger for many runs.
    try:
        run.results = work(run.config, run.folder)
        if run.results:
            run.results.probabilities = {}  # They are saved, and those of all runs may not fit.
    except FolderInUseError:
        _log.info("Another job is training %s.", run)
    except DifferentRunError:
        raise
    except Exception as error:
        run.results = None
        run.error = str(error) if isinstance(error, InputError) else repr(error)
        write_text(run.error_file, f"{run.error}\n\n{traceback.format_exc()}")
        _log.error("%s failed: %s\nThe traceback is in %s.", run, run.error, run.error_file)


def _collect(runs: Sequence[SweepRun], saved: Callable[[RunConfig, Path], Results | None]) -> bool:
    """Reads what other jobs left, if each of these runs has finished or failed.

    A run's results, or a job that is training it, take precedence over an earlier error file.
    """
    if not all(run.error_file.exists() or (run.folder / "metrics.json").exists() for run in runs):
        return False
    for run in runs:
        run.results = saved(run.config, run.folder)
        is_busy = not run.results and run.folder.exists() and RunFolder(run.folder).is_claimed()
        if not (run.results or is_busy) and run.error_file.exists():
            run.error = run.error_file.read_text().partition("\n\nTraceback")[0]
    return all(run.results or run.error for run in runs)


def _summary(runs: Sequence[SweepRun], by: str) -> Summary:
    summary = Summary({}, sorted({run.config.seed for run in runs}))
    for run in runs:
        name = getattr(run, by)
        summary.results.setdefault(name, []).append(run.results)
        if run.error:
            summary.failed[str(run)] = run.error
        elif name not in summary.logs:
            summary.logs[name] = read_log(run.folder)
    return summary


def _tested(runs: Sequence[SweepRun], split: str, choose_by: str) -> Summary:
    """Chooses each variant's row by its mean over the seeds, and only then opens the test split."""
    validation = _summary(runs, "row")
    metric, sign = _criterion(validation, choose_by)
    variant_of = {run.row: run.variant for run in runs}
    chosen: dict[str, str] = {}
    costs = {row: -sign * values.sum() for row, values in validation.values(metric).items()}
    complete = [row for row in costs if not math.isnan(costs[row])]  # No seed of theirs failed.
    for row in sorted(complete, key=costs.__getitem__):
        chosen.setdefault(variant_of[row], row)

    def test(config: RunConfig, folder: Path) -> Results:
        if eval_split(config) is None:
            restored: Any = load_run(folder, config).config
            restored.data = TestSource(restored.data)
            results = Run(RunFolder(folder), restored).evaluate()
        else:
            flag = f"--config.data.eval_split={split}"
            results = load_run(folder, config, overrides=[flag]).evaluate()
        digests = [x.details.get("examples_digest") for x in (results, Results.load(folder))]
        if digests[0] is not None and digests[0] == digests[1]:
            raise InputError(f"The split {split!r} holds the examples that the choice was made on.")
        results.save(folder / "test")
        return results

    winners = [
        dataclasses.replace(run, stage="-test") for run in runs if run.row in chosen.values()
    ]
    for run in winners:
        _log.info("Testing %s", run)
        _attempt(run, test)
    if not any(run.results for run in winners):
        reason = winners[0].error if winners else f"No row has {metric.name} for every seed."
        raise InputError(f"Nothing could be scored on {split!r}. {reason}")
    summary = _summary(winners, "variant")
    absent: list[Results | None] = [None] * len(summary.seeds)  # For a variant that always failed.
    summary.results = {name: summary.results.get(name, absent) for name in variant_of.values()}
    summary.failed |= validation.failed
    summary.validation, summary.chosen, summary.chosen_by = validation, chosen, metric
    summary.notes.append(f"The metrics are those of the split {split!r}.")
    for variant, row in chosen.items():
        rivals = (run for run in runs if run.variant == variant and run.row != row)
        if any((run.folder / "test").exists() for run in rivals):
            summary.notes.append(f"An earlier choice for {variant} was tested too.")
    return summary


def _column(summary: Summary, text: str) -> Column:
    """From [HEADING=][min:|max:]NAME."""
    title, _, rest = (part.strip() for part in text.rpartition("="))
    way, _, name = rest.rpartition(":")
    having = (x for runs in summary.results.values() for x in runs if x and name in x.metrics)
    metric = next((results.metric(name) for results in having), Metric(name))
    # The label of "level1/accuracy" is that of every level.
    is_plain = "/" not in name or metric in FREQUENCY_BANDS
    title = title or heading(metric if is_plain else dataclasses.replace(metric, label=name))
    return Column(metric, title, {"min": -1, "max": 1, "": metric.sign}.get(way, 0))


def _criterion(summary: Summary, choose_by: str) -> tuple[Metric, int]:
    """The metric to choose by, and the sign that makes higher values better."""
    baseline = summary.first_results.baseline
    metric, _, sign = _column(summary, choose_by or KINDS[baseline.kind].primary.name)
    name = metric.name
    if not summary.has(metric):
        advice = suggest(name, baseline.metrics)
        raise InputError(f"The runs have no metric {name!r} to choose by.{advice}")
    if not sign:
        raise InputError(f"Say which way is better: --choose-by min:{name} or max:{name}.")
    return metric, sign
