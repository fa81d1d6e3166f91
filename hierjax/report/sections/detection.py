"""The sections on a detector: its worst mistakes, and its average precision at each level."""

from functools import partial

import numpy as np

from hierjax.evaluation import registry
from hierjax.evaluation.results import Results
from hierjax.report.blocks import Gallery, Plot, Rows
from hierjax.report.formatting import capitalised
from hierjax.report.metric_tables import labels, level_table
from hierjax.report.named import NamedResults, thumbnails
from hierjax.report.plots.metric_plots import MIN_POINTS, plot_levels


def worst_boxes(results: Results) -> Rows:
    arrays, names = results.arrays, results.hierarchy.display_names
    pictures, shown = thumbnails(results), []
    for row in arrays.get("boxes/worst", np.zeros(0, int)).tolist():
        label, answer, score, image = (
            arrays[f"boxes/{key}"][row] for key in ("labels", "predicted", "scores", "images")
        )
        where = f"image {arrays['images'][image]}"
        if answer < 0:
            text = f"{names[label]}, missed"
        else:
            text = f"{names[label] if label >= 0 else 'Nothing'} taken for {names[answer]}"
            where += f", score {score:.2f}"
        shown.append((pictures.get(row), text, where))
    caption = (
        "The farthest confusions, the most confident boxes around no labelled object, and the "
        "largest missed objects, once for each pair of classes. Only as many boxes count as "
        "there are objects, so a missed one may have a box with a lower score."
    )
    if not pictures:
        caption += " The images were not found; give their folder as --images."
    if shown:
        yield [Gallery("Confused, invented and missed", shown, caption)]


def average_precision(named: NamedResults) -> Rows:
    precision = labels([registry.AP, registry.AP50, registry.AP75, *registry.AP_BY_SIZE])
    caption = (
        "What AP50 would gain without each kind of error: wrong class, poor localisation, both, "
        "duplicate, background, missed object."
    )
    yield [
        level_table("Average precision, %", named, precision),
        level_table("TIDE errors, points of AP50", named, labels(registry.TIDE_ERRORS), caption),
        level_table("Average recall, %", named, labels(registry.AVERAGE_RECALLS)),
    ]
    if named.num_levels >= MIN_POINTS:
        errors = registry.TIDE_ERRORS[:2]  # Those that change most with the level.
        metrics = {"AP at each level": registry.AP} | {capitalised(x.phrase): x for x in errors}
        yield [
            Plot(title, partial(plot_levels, named, metric=metric.name), size=(4.0, 2.5))
            for title, metric in metrics.items()
        ]
