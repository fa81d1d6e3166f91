"""The short sections that every kind of result has."""

from collections.abc import Iterator
from functools import partial

from hierjax.evaluation import registry
from hierjax.evaluation.results import Results
from hierjax.paths import relative_path
from hierjax.report import sentences
from hierjax.report.blocks import Bars, Fold, Listing, Plot, Rows, Sentences, TextTable
from hierjax.report.guaranteed import CAPTION, is_clearly_less_silent
from hierjax.report.metric_tables import headings, metric_table
from hierjax.report.named import MAX_DESCRIBED, NamedResults
from hierjax.report.plots.metric_plots import MIN_POINTS, log_title, plot_training

_MAX_CURVES, _MAX_LOSS_CURVES = 6, 4
_CURVE_METRICS = (*registry.HEADLINE_METRICS, registry.AP50.at(0), registry.AP.at(1))


def in_short(named: NamedResults) -> Rows:
    """How good each result is (of many, only the first), and how each differs from the first."""
    first, baseline = named.baseline_name, named.baseline
    described = named if len(named) <= MAX_DESCRIBED else {first: baseline}
    blocks = [
        Sentences(name if len(named) > 1 else "", list(sentences.of_result(results)))
        for name, results in described.items()
    ]
    blocks += [
        Sentences(f"{name} against {first}", list(sentences.of_comparison(comparison, baseline)))
        for name, comparison in named.comparisons().items()
    ]
    yield [*(block for block in blocks if block.sentences), *_guarantee_bars(named)]


def _guarantee_bars(named: NamedResults) -> Iterator[Bars]:
    """A bar for each result, or one result's with and without the hierarchy."""
    bars = {name: (results, "guarantee/") for name, results in named.items()}
    if len(named) == 1 and is_clearly_less_silent(named.baseline):
        prefixes = {"with the hierarchy": "guarantee/", "without": "guarantee/flat/"}
        bars = {label: (named.baseline, prefix) for label, prefix in prefixes.items()}
    shares = []
    for label, (results, prefix) in bars.items():
        if results.value(registry.EXACT.under(prefix)) is not None:
            exact, vague, root, wrong = (
                results.metrics[prefix + metric.name] for metric in registry.OUTCOMES
            )
            shares.append((label, (exact, vague - root, root, wrong)))
    if shares and (accuracy := named.guaranteed_accuracy):
        yield Bars(f"Answers that are right {accuracy} of the time, %", shares, CAPTION)


def custom_metrics(named: NamedResults) -> Rows:
    yield [metric_table("Custom metrics", named, headings(named.custom_metrics))]


def training_curves(named: NamedResults) -> Rows:
    logs = named.logs
    logged = dict.fromkeys(key for log in logs.values() for row in log for key in row)
    losses = [key for key in logged if key.startswith("train/") and "loss" in key]
    evaluated = (f"eval/{metric.name}" for metric in _CURVE_METRICS if named.has(metric))

    def has_curve(key: str) -> bool:
        values = ([x for row in log if (x := row.get(key)) is not None] for log in logs.values())
        return any(len(curve) >= MIN_POINTS and min(curve) < max(curve) for curve in values)

    keys = list(filter(has_curve, [*losses[:_MAX_LOSS_CURVES], *evaluated, "train/learning_rate"]))
    yield [
        Plot(log_title(key), partial(plot_training, logs, key=key), size=(4.0, 2.5))
        for key in keys[:_MAX_CURVES]
    ]


def origin(results: Results) -> Rows:
    """What `Results.record_origin` kept."""

    def facts(key: str) -> Listing:
        rows = [(name, relative_path(x)) for name, x in results.details.get(key, {}).items()]
        return Listing(TextTable("", (), rows, text_columns=2), style="facts")

    yield [facts("scored")]
    if (settings := facts("settings")).table.rows:
        yield [Fold("Settings", [[settings]])]
