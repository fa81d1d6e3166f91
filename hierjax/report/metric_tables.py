"""The tables of a report. Each is empty if no result has its metrics."""

from collections.abc import Iterable, Mapping

import numpy as np

from hierjax.evaluation import registry
from hierjax.evaluation.confusions import costliest_confusions
from hierjax.evaluation.intervals import interval_of
from hierjax.evaluation.nodes import NodeMetrics, usual_mistakes
from hierjax.evaluation.registry import ACCURACY, CALIBRATION_ERROR, Metric
from hierjax.evaluation.results import Results
from hierjax.report.blocks import TextTable
from hierjax.report.formatting import format_interval, format_value, heading, percent
from hierjax.report.named import NamedResults

GUARANTEE_CAPTION = (
    "A vague answer is a group that holds the true class, and the root says nothing. Each half of "
    "the examples is scored at the threshold that the other half calibrates."
)
BANDS_CAPTION = (
    "Head classes have over 100 training examples, middle ones 20 to 100, and tail ones fewer."
)


def metric_table(
    title: str,
    named: NamedResults,
    by: str,
    rows: Mapping[str, str],
    columns: Mapping[Metric, str],
    caption: str = "",
) -> TextTable:
    """Each metric of `columns` under each key prefix of `rows`. Both map to their labels.

    `by` heads the labels of the rows, which are not shown without it. What no result has is left
    out.
    """

    def value(results: Results, key: str, metric: Metric) -> float | None:
        """A custom metric may have the key of another kind's built-in one."""
        is_same = (key in results.custom_metrics) == (metric == Metric(key))
        return results.metrics.get(key) if is_same else None

    cells = {
        (label, name): {x: value(results, prefix + x.name, x) for x in columns}
        for prefix, label in rows.items()
        for name, results in named.items()
    }
    shown = [x for x in columns if any(row[x] is not None for row in cells.values())]
    texts = slice(0 if by else 1, 2 if len(named) > 1 else 1)
    body = [
        [*labels[texts], *(format_value(metric, row[metric]) for metric in shown)]
        for labels, row in cells.items()
        if any(row[metric] is not None for metric in shown)
    ]
    header = [by, "Run"][texts]
    return TextTable(title, [*header, *map(columns.__getitem__, shown)], body, caption, len(header))


def headings(metrics: Iterable[Metric]) -> dict[Metric, str]:
    """Columns whose headings say which are in percent."""
    return {metric: heading(metric) for metric in metrics}


def _labels(metrics: Iterable[Metric]) -> dict[Metric, str]:
    """Columns for a table whose title gives the unit."""
    return {metric: metric.label for metric in metrics}


def level_table(
    title: str, named: NamedResults, columns: Mapping[Metric, str], caption: str = ""
) -> TextTable:
    """A row for each level, as in "2 family (44)". A single result's accuracy has its interval."""
    levels = {}
    for level in range(named.num_levels):
        hierarchies = [r.hierarchy for r in named.values() if level < r.num_levels]
        sizes = dict.fromkeys(f"{len(hierarchy.levels[level]):,}" for hierarchy in hierarchies)
        levels[f"level{level}/"] = f"{named.level_title(level)} ({' or '.join(sizes)})"
    table = metric_table(title, named, "Level (groups)", levels, columns, caption)
    if len(named) > 1 or ACCURACY not in columns or named.baseline.family != "classification":
        return table
    ends = (interval_of(named.baseline, prefix + ACCURACY.name) for prefix in levels)
    cells = ["95% interval", *(format_interval(ACCURACY, interval) for interval in ends)]
    header, *rows = (
        [*row[:2], cell, *row[2:]]
        for row, cell in zip([table.header, *table.rows], cells, strict=False)
    )
    return TextTable(title, header, rows, caption)


def accuracy_table(named: NamedResults) -> TextTable:
    caption = "The calibration error is the mean gap between confidence and accuracy."
    columns = _labels([ACCURACY, CALIBRATION_ERROR, registry.MIOU])
    is_calibrated = named.has(CALIBRATION_ERROR.at(0))
    return level_table("At each level, %", named, columns, caption if is_calibrated else "")


def multilabel_table(named: NamedResults) -> TextTable:
    caption = (
        "Over every node but the root, with labels closed upward. F1 is at a score of 0.5. An "
        "example is incoherent if a node scores higher than its parent."
    )
    columns = headings(registry.MULTILABEL_METRICS)
    return metric_table("Several labels per example", named, "", {"": ""}, columns, caption)


def class_means_table(named: NamedResults) -> TextTable:
    """The means over classes. The bands of frequency are shown where they differ from all."""
    caption, metrics = "Every class counts equally.", registry.CLASS_MEANS
    if sum(map(named.has, registry.FREQUENCY_BANDS)) > 1:
        caption += f" {BANDS_CAPTION}"
    else:
        metrics = (registry.BALANCED_ACCURACY, registry.MACRO_F1)
    return metric_table("Means over classes, %", named, "", {"": ""}, _labels(metrics), caption)


def severity_table(named: NamedResults) -> TextTable:
    rankings = {
        "": "probability" if _has_scores(named) else "label given",
        "expected_distance/": "expected distance",
    }
    columns = headings(registry.SEVERITY_METRICS) | {registry.LCA_DISTANCE: "LCA"}
    columns |= {metric: f"@{k}" for k, metric in registry.DISTANCE_AT.items()}
    caption = (
        "Distance is the number of levels at which two classes share no group. Severity is its "
        "mean over mistakes, and @k its mean over every example's top k. LCA is log2 of the "
        "classes under a mistake's lowest common ancestor. Lower is better."
    )
    return metric_table("Severity of mistakes", named, "Ranked by", rankings, columns, caption)


def _has_scores(named: NamedResults) -> bool:
    return any("confidence" in results.arrays for results in named.values())


def has_vague_answers(named: NamedResults) -> bool:
    """Without them, exact and wrong answers only repeat the error rate."""
    return any(results.value(registry.VAGUE.under("answers/")) for results in named.values())


def shared_accuracy(named: NamedResults) -> str:
    """The accuracy that the "guarantee/" metrics are for, or "" if the results differ in it."""
    found = {x.metrics.get("guarantee/accuracy") for x in named.values()} - {None}
    return "".join(f"{100 * accuracy:g}%" for accuracy in found if accuracy and len(found) == 1)


def answer_tables(named: NamedResults) -> list[TextTable]:
    """The metrics of answers that may be inner nodes."""
    is_vague, accuracy = has_vague_answers(named), shared_accuracy(named)
    ways = {"answers/": "as given"} if is_vague else {}
    ways["confident_node/"] = "above 0.5"
    caption = GUARANTEE_CAPTION
    if accuracy:
        ways["guarantee/"] = f"right {accuracy}"
    if accuracy and named.num_levels > 1:
        ways["guarantee/flat/"] = f"right {accuracy}, flat"
        caption += " Flat is the best class or the root."
    outcomes = metric_table(
        "Exact, vague and wrong answers, %",
        named,
        "Answer",
        ways,
        _labels([*registry.OUTCOMES, registry.THRESHOLD]),
        caption if accuracy else "",
    )
    if named.num_levels == 1 or not named.has_mistakes:
        return [outcomes]
    answers = {"": "as given" if is_vague else "best class", "confident_node/": "confident node"}
    answers["flat/"] = "flat"
    columns = headings([*registry.HIERARCHICAL_SCORES, registry.HAURC])
    caption = "The answer's ancestors against the label's."
    if _has_scores(named):
        caption += (
            " The confident node is the most specific one with a probability above 0.5. hAURC is "
            "the area under the share of wrong answers as a rising threshold moves each kind of "
            "answer up the hierarchy. Lower is better."
        )
    return [
        outcomes,
        metric_table("Hierarchical scores", named, "Answer", answers, columns, caption),
    ]


def way_labels(named: NamedResults) -> dict[str, str]:
    """By their prefix, the ways to answer inputs that may be of unseen classes."""
    accuracy = shared_accuracy(named)
    ways = {registry.GUARANTEED: f"right {accuracy}"} if accuracy else {}
    return ways | {registry.AT_ONE_HALF: "above 0.5", registry.AS_GIVEN: "as given"}


def open_world_tables(named: NamedResults) -> list[TextTable]:
    """The answers for inputs of known classes, of unseen classes and of none."""
    rows = {
        way + kind: f"{label}: {kind.rstrip('/') or 'all'}"
        for way, label in way_labels(named).items()
        for kind in (*(f"{kind}/" for kind in registry.INPUT_KINDS), "")
    }
    caption = (
        "An input of an unseen class is placed if the answer is its lowest ancestor that training "
        "knows. A foreign one has none, and is placed by the root. The distance is in edges."
    )
    if shares := {x.value(registry.ALLOWED_UNSEEN) for x in named.values()} - {None}:
        allowed = " or ".join(f"{share:.1%}" for share in sorted(filter(None, shares)))
        caption += (
            f" The answers allow for {allowed} of unseen inputs."
            if allowed
            else " Nothing is promised for unseen inputs."
        )
    title, columns = "Known, unseen and foreign inputs, %", _labels(registry.OPEN_WORLD_OUTCOMES)
    outcomes = metric_table(title, named, "Answer: inputs", rows, columns, caption)

    kinds = {f"open_world/{kind}/": kind for kind in registry.INPUT_KINDS}
    caption = (
        "By the novelty score or, without one, by the best class's probability. FPR is the share "
        "that passes for known where 95% of the known inputs do."
    )
    title, columns = "Telling them from known inputs, %", _labels(registry.NOVELTY_METRICS)
    return [outcomes, metric_table(title, named, "Inputs", kinds, columns, caption)]


def class_table(results: Results, metrics: NodeMetrics, *, count: int) -> TextTable:
    """The classes whose mistakes cost most."""
    names, total = [*results.hierarchy.display_names, ""], results.hierarchy.num_classes
    classes = np.argsort(-metrics.cost[:total], kind="stable")[:count]
    texts, shares = {"Class": classes}, {"Precision": metrics.precision, "Recall": metrics.recall}
    if (usual := usual_mistakes(results)) is not None:
        texts["Mostly taken for"] = usual[0][classes]
    if metrics.average_precision is not None:
        shares["AP"] = metrics.average_precision
    counts = {"Count": metrics.examples}
    if "training_counts" in results.arrays:
        counts["In training"] = results.arrays["training_counts"]
    rows = [
        [names[ids[row]] for ids in texts.values()]
        + [f"{x[k]:,.0f}" for x in counts.values()]
        + [percent(x[k]) for x in shares.values()]
        for row, k in enumerate(classes)
    ]
    title, caption = "Every class, %", "The costliest first."
    if total > count:
        title = f"The {count:,} costliest classes, %"
        caption = f"The tree and classes.csv have all {total:,}."
    return TextTable(title, [*texts, *counts, *shares], rows, caption, len(texts)).if_varied()


def confusion_table(results: Results) -> TextTable:
    names = results.hierarchy.display_names
    rows = [
        [names[pair.label], names[pair.predicted], f"{len(pair.rows):,}", str(pair.distance)]
        for pair in costliest_confusions(results)
    ]
    header = ["True", "Predicted", "Examples", "Distance"]
    caption = "Ranked by examples times distance."
    return TextTable("Costliest confusions", header, rows, caption, text_columns=2)


def detection_tables(named: NamedResults) -> list[TextTable]:
    precision = _labels([registry.AP, registry.AP50, registry.AP75, *registry.AP_BY_SIZE])
    caption = (
        "What AP50 would gain without each kind of error: wrong class, poor localisation, both, "
        "duplicate, background, missed object."
    )
    return [
        level_table("Average precision, %", named, precision),
        level_table("TIDE errors, points of AP50", named, _labels(registry.TIDE_ERRORS), caption),
        level_table("Average recall, %", named, _labels(registry.AVERAGE_RECALLS)),
    ]
