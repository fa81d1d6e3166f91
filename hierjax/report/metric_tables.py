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

    `by` heads the labels of the rows. What no result has is left out.
    """

    def value(results: Results, key: str) -> float | None:
        return None if key in results.custom_metrics else results.metrics.get(key)

    cells = {
        (label, name): {metric: value(results, prefix + metric.name) for metric in columns}
        for prefix, label in rows.items()
        for name, results in named.items()
    }
    shown = [x for x in columns if any(row[x] is not None for row in cells.values())]
    body = [
        [*labels, *(format_value(metric, row[metric]) for metric in shown)]
        for labels, row in cells.items()
        if any(row[metric] is not None for metric in shown)
    ]
    header = [by, "Run", *(columns[x] for x in shown)]
    if len(named) > 1:
        return TextTable(title, header, body, caption, text_columns=2)
    header, *body = ([row[0], *row[2:]] for row in [header, *body])
    return TextTable(title, header, body, caption)


def headings(metrics: Iterable[Metric]) -> dict[Metric, str]:
    """Columns whose headings say which are in percent."""
    return {metric: heading(metric) for metric in metrics}


def _labels(metrics: Iterable[Metric]) -> dict[Metric, str]:
    """Columns for a table whose title gives the unit."""
    return {metric: metric.label for metric in metrics}


def _level_labels(named: NamedResults) -> list[str]:
    """As in "2 family (44)": each level with its number of groups."""
    labels = []
    for level in range(named.num_levels):
        hierarchies = [r.hierarchy for r in named.values() if level < r.num_levels]
        sizes = dict.fromkeys(f"{len(hierarchy.levels[level]):,}" for hierarchy in hierarchies)
        labels.append(f"{named.level_title(level)} ({' or '.join(sizes)})")
    return labels


def level_table(named: NamedResults, metric: Metric) -> TextTable:
    """One metric, with a row for each level and a column for each result."""
    rows = [
        [label, *(format_value(metric, r.value(metric.at(level))) for r in named.values())]
        for level, label in enumerate(_level_labels(named))
        if named.has(metric.at(level))
    ]
    header = ["Level (groups)", *(named if len(named) > 1 else [metric.label])]
    return TextTable(f"{metric.label} at each level, %", header, rows)


def accuracy_tables(named: NamedResults) -> list[TextTable]:
    """Accuracy and calibration error at each level. A single result also gets its intervals."""
    if len(named) > 1:
        return [level_table(named, ACCURACY), level_table(named, CALIBRATION_ERROR)]
    results, rows = named.baseline, []
    for level, label in enumerate(_level_labels(named)):
        accuracy, error = ACCURACY.at(level), CALIBRATION_ERROR.at(level)
        value, gap = (format_value(x, results.value(x)) for x in (accuracy, error))
        interval = format_interval(accuracy, interval_of(results, accuracy.name))
        rows.append([label, value, interval, gap])
    header, caption = ["Level (groups)", ACCURACY.label, "95% interval"], ""
    if named.has(CALIBRATION_ERROR.at(0)):
        header.append(CALIBRATION_ERROR.label)
        caption = "The calibration error is the mean gap between confidence and accuracy."
    rows = [row[: len(header)] for row in rows]
    return [TextTable("Accuracy at each level, %", header, rows, caption)]


def multilabel_table(named: NamedResults) -> TextTable:
    caption = (
        "Over every node but the root, with labels closed upward. F1 is at a score of 0.5. An "
        "example is incoherent if a node scores higher than its parent."
    )
    rows, columns = {"": "all nodes"}, headings(registry.MULTILABEL_METRICS)
    return metric_table("Several labels per example", named, "", rows, columns, caption)


def custom_metrics_table(named: NamedResults) -> TextTable:
    rows = [
        [metric.name, *(format_value(metric, results.value(metric)) for results in named.values())]
        for metric in named.custom_metrics
    ]
    header = ["Metric", *(named if len(named) > 1 else ["Value"])]
    return TextTable("Value of each custom metric", header, rows)


def class_means_table(named: NamedResults) -> TextTable:
    """The means over classes. The bands of frequency are shown where they differ from all."""
    caption, metrics = "Every class counts equally.", registry.CLASS_MEANS
    if sum(map(named.has, registry.FREQUENCY_BANDS)) > 1:
        caption += f" {BANDS_CAPTION}"
    else:
        metrics = (registry.BALANCED_ACCURACY, registry.MACRO_F1)
    rows = {"": "all classes"}
    return metric_table("Means over classes, %", named, "", rows, _labels(metrics), caption)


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
    if accuracy:
        ways |= {"guarantee/": f"right {accuracy}", "guarantee/flat/": f"right {accuracy}, flat"}
    outcomes = metric_table(
        "Exact, vague and wrong answers, %",
        named,
        "Answer",
        ways,
        _labels([*registry.OUTCOMES, registry.THRESHOLD]),
        f"{GUARANTEE_CAPTION} Flat is the best class or the root." if accuracy else "",
    )
    rules = {"": "up from the best class", "confident_node/": "confident node", "flat/": "flat"}
    caption = "The area under the share of wrong answers as the threshold rises. Lower is better."
    areas = metric_table("hAURC", named, "Answer", rules, _labels([registry.HAURC]), caption)

    answers = {"": "as given" if is_vague else "best class", "confident_node/": "confident node"}
    columns = _labels(registry.HIERARCHICAL_SCORES)
    caption = "The answer's ancestors against the label's."
    if _has_scores(named):
        caption += " The confident node is the most specific one with a probability above 0.5."
    overlap = metric_table("Hierarchical scores, %", named, "Answer", answers, columns, caption)
    return [outcomes, overlap, areas]


def open_world_tables(named: NamedResults) -> list[TextTable]:
    """The answers for inputs of known classes, of unseen classes and of none."""
    accuracy = shared_accuracy(named)
    ways = {registry.GUARANTEED: f"right {accuracy}"} if accuracy else {}
    ways |= {registry.AT_ONE_HALF: "above 0.5", registry.AS_GIVEN: "as given"}
    rows = {
        way + kind: f"{label}: {kind.rstrip('/') or 'all'}"
        for way, label in ways.items()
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
    return TextTable(title, [*texts, *counts, *shares], rows, caption, len(texts))


def confusion_table(results: Results, *, count: int) -> TextTable:
    names = results.hierarchy.display_names
    rows = [
        [names[pair.label], names[pair.predicted], f"{len(pair.rows):,}", str(pair.distance)]
        for pair in costliest_confusions(results, count=count)
    ]
    header = ["True", "Predicted", "Examples", "Distance"]
    caption = "Ranked by examples times distance."
    return TextTable("Costliest confusions", header, rows, caption, text_columns=2)


def precision_table(named: NamedResults) -> TextTable:
    metrics = (registry.AP, registry.AP50, registry.AP75, *registry.AP_BY_SIZE)
    return _every_level("Average precision, %", named, metrics)


def recall_table(named: NamedResults) -> TextTable:
    return _every_level("Average recall, %", named, registry.AVERAGE_RECALLS)


def tide_table(named: NamedResults) -> TextTable:
    caption = (
        "What AP50 would gain without each kind of error: wrong class, poor localisation, both, "
        "duplicate, background, missed object."
    )
    return _every_level("TIDE errors, points of AP50", named, registry.TIDE_ERRORS, caption)


def _every_level(
    title: str, named: NamedResults, metrics: Iterable[Metric], caption: str = ""
) -> TextTable:
    levels = {f"level{level}/": label for level, label in enumerate(_level_labels(named))}
    return metric_table(title, named, "Level (groups)", levels, _labels(metrics), caption)
