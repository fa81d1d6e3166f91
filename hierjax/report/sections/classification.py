"""The sections on a classifier's best classes: its confusions, accuracy and severity."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from hierjax.evaluation import registry
from hierjax.evaluation.confusions import (
    MAX_GROUPS,
    PICTURES_PER_CONFUSION,
    costliest_confusions,
    readable_level,
)
from hierjax.evaluation.results import Results
from hierjax.report import plots
from hierjax.report.blocks import Listing, Plot, Rows, TextTable
from hierjax.report.formatting import level_name
from hierjax.report.metric_tables import BANDS_CAPTION, headings, labels, level_table, metric_table
from hierjax.report.named import NamedResults, thumbnails
from hierjax.report.plots.classifiers import plot_precision_recall
from hierjax.report.plots.metric_plots import MIN_POINTS


def confusions(results: Results) -> Rows:
    if not (pairs := costliest_confusions(results)):
        return
    names = results.hierarchy.display_names
    table = TextTable(
        "Costliest confusions",
        ["True", "Predicted", "Examples", "Distance"],
        [[names[x.label], names[x.predicted], f"{len(x.rows):,}", str(x.distance)] for x in pairs],
        "Ranked by examples times distance.",
        text_columns=2,
    )
    shown = thumbnails(results) or thumbnails(results, "thumbnail_texts")
    pictures = [
        [shown[row] for row in pair.rows[:PICTURES_PER_CONFUSION].tolist() if row in shown]
        for pair in pairs
    ]
    yield [_confusion_matrix(results), Listing(table, pictures if shown else ())]


def _confusion_matrix(results: Results) -> Plot:
    level = readable_level(results.hierarchy)
    groups, name = len(results.hierarchy.levels[level]), level_name([results.hierarchy], level)
    title = f"Confusion at level {level} ({name})" if name else f"Confusion at level {level}"
    caption = "In tree order, on a square-root colour scale. Frames mark siblings."
    if groups > MAX_GROUPS:
        caption = f"The {MAX_GROUPS} of {groups:,} with the most mistakes. {caption}"
    side = float(np.clip(2.4 + 0.115 * groups, 3.6, 6.2))
    draw = partial(plots.plot_confusion, results, level=level)
    return Plot(title, draw, caption, (side, side), is_fixed=False)


def accuracy_and_severity(named: NamedResults) -> Rows:
    if not named.has_mistakes:
        yield [_accuracy_table(named)]
        return
    severity = [_severity_table(named)] if named.num_levels > 1 else []
    yield [_accuracy_table(named), _class_means_table(named), *severity]
    yield _curves(named)


def _accuracy_table(named: NamedResults) -> TextTable:
    columns, caption = labels([registry.ACCURACY, registry.CALIBRATION_ERROR, registry.MIOU]), ""
    if named.has(registry.CALIBRATION_ERROR.at(0)):
        caption = "The calibration error is the mean gap between confidence and accuracy."
    return level_table("At each level, %", named, columns, caption)


def _class_means_table(named: NamedResults) -> TextTable:
    """The frequency bands are shown only if the classes fall into more than one."""
    caption, metrics = "Every class counts equally.", registry.CLASS_MEANS
    if sum(map(named.has, registry.FREQUENCY_BANDS)) > 1:
        caption += f" {BANDS_CAPTION}"
    else:
        metrics = (registry.BALANCED_ACCURACY, registry.MACRO_F1)
    return metric_table("Means over classes, %", named, labels(metrics), caption)


def _severity_table(named: NamedResults) -> TextTable:
    rankings = {
        "": "probability" if named.has_array("confidence") else "label given",
        "expected_distance/": "expected distance",
    }
    columns = headings(registry.SEVERITY_METRICS) | {registry.LCA_DISTANCE: "LCA"}
    columns |= {metric: f"@{k}" for k, metric in registry.DISTANCE_AT.items()}
    caption = (
        "Distance is the number of levels at which two classes share no group. Severity is its "
        "mean over mistakes, and @k its mean over every example's top k. LCA is log2 of the "
        "classes under a mistake's lowest common ancestor. Lower is better."
    )
    return metric_table("Severity of mistakes", named, columns, caption, ("Ranked by", rankings))


def _curves(named: NamedResults) -> Iterator[Plot]:
    if named.num_levels >= MIN_POINTS:
        caption = "Level 0 is the classes, and higher levels group them."
        yield Plot("Accuracy at each level", partial(plots.plot_levels, named), caption)
        distances = np.concatenate([results.arrays["distance@1"] for results in named.values()])
        if len(np.unique(distances[distances > 0])) > 1:  # One bar would only repeat the error.
            caption = "The bars add up to the error rate."
            yield Plot("Mistakes by severity", partial(plots.plot_mistakes, named), caption)
    if named.has_array("curve/thresholds"):
        caption = (
            "The confident node as its threshold rises; the marker is at 0.5. Information is "
            "log(classes / classes under the node)."
        )
        yield Plot("Operating curve", partial(plots.plot_operating_curve, named), caption)


def multilabel_metrics(named: NamedResults) -> Rows:
    caption = (
        "Over every node but the root, with labels closed upward. F1 is at a score of 0.5. An "
        "example is incoherent if a node scores higher than its parent."
    )
    columns = headings(registry.MULTILABEL_METRICS)
    yield [
        metric_table("Several labels per example", named, columns, caption),
        Plot("Precision against recall", partial(plot_precision_recall, named)),
    ]


def segmentation_metrics(named: NamedResults) -> Rows:
    yield [_accuracy_table(named)]
