"""The sections of a report, in order. The terminal and the page both go through `SECTIONS`."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from hierjax.evaluation import registry
from hierjax.evaluation.confusions import (
    MAX_GROUPS,
    PICTURES_PER_CONFUSION,
    costliest_confusions,
    readable_level,
)
from hierjax.evaluation.nodes import node_metrics
from hierjax.evaluation.results import Results
from hierjax.paths import relative_path
from hierjax.report import metric_tables as tables
from hierjax.report import plots, sentences
from hierjax.report.advice import branch_table
from hierjax.report.blocks import (
    Bars,
    Block,
    Fold,
    Gallery,
    Listing,
    Plot,
    Row,
    Sentences,
    TextTable,
)
from hierjax.report.csv_files import downloads
from hierjax.report.differences import difference_tables
from hierjax.report.formatting import capitalised, level_name
from hierjax.report.hcoc_tables import risk_table, rule_table, top_nodes, tree_table
from hierjax.report.named import NamedResults
from hierjax.report.plots.by_level import level_metric
from hierjax.report.plots.classifiers import plot_precision_recall
from hierjax.report.plots.hcoc_tree import MAX_NODES
from hierjax.report.plots.training_curves import in_words
from hierjax.report.taxonomy_view import MAX_LINES, TaxonomyView, shade_step, with_shaded_error

Rows = Iterable[Iterable[Block]]

_MAX_DESCRIBED = 3
_MAX_CURVES = 6
_MIN_POINTS = 3  # A table says all that a plot of fewer would.
_CLASSES_LISTED = 1000
_CURVE_METRICS = (*registry.HEADLINE_METRICS, registry.AP50.at(0), registry.AP.at(1))


class Section(NamedTuple):
    """A heading, the families of results that have it, and what makes its rows of blocks.

    A verbose terminal prints the sentences and tables of a section that is `in_terminal`. Plots
    and folded rows are for the page.
    """

    heading: str
    families: Collection[str]
    rows: Callable[[NamedResults], Rows]
    in_terminal: bool = True


def sections_of(named: NamedResults, *, is_terminal: bool) -> Iterator[tuple[str, list[Row]]]:
    """For results of one family, each heading that has any rows, with those."""
    if not named.baseline.num_examples:
        yield "Summary", [[Sentences("", list(sentences.of_result(named.baseline)))]]
        return
    for section in SECTIONS:
        is_wanted = section.in_terminal or not is_terminal
        if is_wanted and named.baseline.family in section.families:
            rows = _without_empty(section.rows(named))
            if rows:
                yield section.heading, rows


def _without_empty(rows: Rows) -> list[Row]:
    kept = ([x for x in row if not isinstance(x, Listing) or x.table.rows] for row in rows)
    return list(filter(None, kept))


def _folded(by_name: Mapping[str, Rows]) -> list[Row]:
    """One result's rows as they are. Of several, each folds away, and the first is open."""
    filled = {name: _without_empty(rows) for name, rows in by_name.items()}
    if len(filled) == 1:
        return next(iter(filled.values()))
    folds = [(name, rows) for name, rows in filled.items() if rows]
    return [[Fold(name, rows, index == 0)] for index, (name, rows) in enumerate(folds)]


def _of_each(rows_of: Callable[[Results], Rows]) -> Callable[[NamedResults], Rows]:
    return lambda named: _folded({name: rows_of(results) for name, results in named.items()})


# For every family


def _in_short(named: NamedResults) -> Rows:
    """How good each result is (of many, only the first), and how each differs from the first."""
    first, baseline = named.baseline_name, named.baseline
    described = named if len(named) <= _MAX_DESCRIBED else {first: baseline}
    blocks = [
        Sentences(name if len(named) > 1 else "", list(sentences.of_result(results)))
        for name, results in described.items()
    ]
    blocks += [
        Sentences(f"{name} against {first}", list(sentences.of_comparison(comparison, baseline)))
        for name, comparison in named.comparisons().items()
    ]
    yield [*(block for block in blocks if block.sentences), *_guarantee_bars(named)]


def _guarantee_bars(named: NamedResults) -> Iterator[Block]:
    ways = {"guarantee/": "with the hierarchy", "guarantee/flat/": "without"}
    if len(named) > 1 or not sentences.is_clearly_less_silent(named.baseline):
        ways = {"guarantee/": ""}
    shares = []
    for name, results in named.items():
        for prefix, way in ways.items():
            if results.value(registry.EXACT.under(prefix)) is not None:
                values = (results.metrics[prefix + metric.name] for metric in registry.OUTCOMES)
                exact, vague, root, wrong = values
                shares.append((way or name, (exact, vague - root, root, wrong)))
    if shares and (accuracy := tables.shared_accuracy(named)):
        title = f"Answers that are right {accuracy} of the time, %"
        yield Bars(title, shares, tables.GUARANTEE_CAPTION)


def _differences(named: NamedResults) -> Rows:
    row: Row = list(map(Listing, difference_tables(named)))
    key = level_metric(named).at(_MIN_POINTS - 1).name
    if any(key in comparison.differences for comparison in named.comparisons().values()):
        caption = f"Against {named.baseline_name}. Bars are 95% intervals."
        row.insert(0, Plot("Gain at each level", partial(plots.plot_differences, named), caption))
    yield row


def _taxonomy(named: NamedResults) -> Rows:
    all_metrics = {
        name: with_shaded_error(results, metrics)
        for name, results in named.items()
        if (metrics := node_metrics(results))
    }
    room, by_name = MAX_LINES, dict[str, Rows]()
    for index, (name, metrics) in enumerate(all_metrics.items()):
        results, step = named[name], shade_step(all_metrics.values())
        view = TaxonomyView(results, metrics, step, f"{results.family}-{index}-")
        picture, lists = view.picture(), list[Block]()
        room -= len(results.hierarchy.edges)
        if room >= 0 or index == 0:
            classes = tables.class_table(results, metrics, count=_CLASSES_LISTED // len(named))
            lists += [view.outline(), Listing(classes, style="long")]
        has_picture = picture.rows and np.nanmax(metrics.error, initial=0) > 0
        by_name[name] = [[picture] if has_picture else [], lists, [downloads(results, len(named))]]
    return _folded(by_name)


def _custom_metrics(named: NamedResults) -> Rows:
    columns = tables.headings(named.custom_metrics)
    yield [Listing(tables.metric_table("Custom metrics", named, "", {"": ""}, columns))]


def _training(named: NamedResults) -> Rows:
    logs = named.logs
    logged = dict.fromkeys(key for log in logs.values() for row in log for key in row)
    losses = [key for key in logged if key.startswith("train/") and "loss" in key]
    evaluated = (f"eval/{metric.name}" for metric in _CURVE_METRICS if named.has(metric))

    def has_curve(key: str) -> bool:
        values = ([x for row in log if (x := row.get(key)) is not None] for log in logs.values())
        return any(len(curve) >= _MIN_POINTS and min(curve) < max(curve) for curve in values)

    keys = list(filter(has_curve, [*losses[:4], *evaluated, "train/learning_rate"]))
    yield [
        Plot(in_words(key), partial(plots.plot_training, logs, key=key), size=(4.0, 2.5))
        for key in keys[:_MAX_CURVES]
    ]


def _origin(results: Results) -> Rows:
    def facts(key: str) -> Listing:
        rows = [(name, relative_path(x)) for name, x in results.details.get(key, {}).items()]
        return Listing(TextTable("", (), rows, "", 2), style="facts")

    yield [facts("scored")]
    if (settings := facts("settings")).table.rows:
        yield [Fold("Settings", [[settings]])]


def _thumbnails(results: Results, key: str = "thumbnails") -> dict[int, Any]:
    """The pictures of some examples or, under "thumbnail_texts", their texts."""
    if key not in results.arrays:
        return {}
    rows, thumbnails = results.arrays["thumbnail_rows"].tolist(), results.arrays[key]
    return dict(zip(rows, thumbnails, strict=True))


# For classifiers


def _confusions(results: Results) -> Rows:
    if not (confusions := costliest_confusions(results)):
        return
    level = readable_level(results.hierarchy)
    groups, name = len(results.hierarchy.levels[level]), level_name([results.hierarchy], level)
    caption = "In tree order, on a square-root colour scale. Frames mark siblings."
    if groups > MAX_GROUPS:
        caption = f"The {MAX_GROUPS} of {groups:,} with the most mistakes. {caption}"
    side = float(np.clip(2.4 + 0.115 * groups, 3.6, 6.2))
    draw = partial(plots.plot_confusion, results, level=level)
    title = f"Confusion at level {level} ({name})" if name else f"Confusion at level {level}"
    picture_of = _thumbnails(results) or _thumbnails(results, "thumbnail_texts")
    pictures = [
        [
            picture_of[row]
            for row in pair.rows[:PICTURES_PER_CONFUSION].tolist()
            if row in picture_of
        ]
        for pair in (confusions if picture_of else ())
    ]
    pairs = Listing(tables.confusion_table(results), pictures)
    yield [Plot(title, draw, caption, (side, side), is_fixed=False), pairs]


def _accuracy_and_severity(named: NamedResults) -> Rows:
    accuracy = tables.accuracy_table(named)
    if not named.has_mistakes:
        yield [Listing(accuracy)]
        return
    severity = [tables.severity_table(named)] if named.num_levels > 1 else []
    yield map(Listing, [accuracy, tables.class_means_table(named), *severity])
    curves: Row = []
    if named.num_levels >= _MIN_POINTS:
        curves += [
            Plot(
                "Accuracy at each level",
                partial(plots.plot_levels, named),
                "Level 0 is the classes, and higher levels group them.",
            ),
            Plot(
                "Mistakes by severity",
                partial(plots.plot_mistakes, named),
                "The bars add up to the error rate.",
            ),
        ]
    if any("curve/thresholds" in results.arrays for results in named.values()):
        caption = (
            "The confident node as its threshold rises; the marker is at 0.5. Information is "
            "log(classes / classes under the node)."
        )
        curves.append(Plot("Operating curve", partial(plots.plot_operating_curve, named), caption))
    yield curves


def _vaguer_answers(named: NamedResults) -> Rows:
    yield map(Listing, tables.answer_tables(named))
    described = list(named.items())[:_MAX_DESCRIBED]
    yield [Listing(branch_table(x, name if len(named) > 1 else "")) for name, x in described]


def _open_world(named: NamedResults) -> Rows:
    yield map(Listing, tables.open_world_tables(named))


def _hcoc(named: NamedResults) -> Rows:
    def titled(title: str, name: str) -> str:
        return f"{title}: {name}" if len(named) > 1 else title

    trees = {name: results for name, results in named.items() if results.kind == "hcoc"}
    if trees:
        risks = [risk_table(titled("Risk at each depth", n), r) for n, r in trees.items()]
        yield map(Listing, [rule_table(NamedResults(trees)), *risks])
    for name, results in trees.items():
        top = Plot(
            titled("The top of the tree", name),
            partial(plots.plot_hcoc_tree, results),
            "A row is a node and marks its classes, so a class marked in two sibling rows is an "
            "overlap. A node in red is not at least weak.",
            size=(5.2, 0.8 + 0.2 * len(top_nodes(results, MAX_NODES))),
            is_fixed=False,
        )
        nodes = Listing(tree_table(titled("Nodes", name), results), style="tree")
        yield [top, nodes] if len(results.details["tree"]) > 1 else [nodes]


# For several labels per example, and a label per pixel


def _multilabel_metrics(named: NamedResults) -> Rows:
    curve = Plot("Precision against recall", partial(plot_precision_recall, named))
    yield [Listing(tables.multilabel_table(named)), curve]


def _segmentation_metrics(named: NamedResults) -> Rows:
    yield [Listing(tables.accuracy_table(named))]


# For detectors


def _worst_boxes(results: Results) -> Rows:
    arrays, names = results.arrays, results.hierarchy.display_names
    pictures, shown = _thumbnails(results), []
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
    caption += "" if pictures else " The images were not found; give their folder as --images."
    if shown:
        yield [Gallery("Confused, invented and missed", shown, caption)]


def _average_precision(named: NamedResults) -> Rows:
    yield map(Listing, tables.detection_tables(named))
    if named.num_levels >= _MIN_POINTS:
        draw = partial(plots.plot_levels, named)
        yield [
            Plot("AP at each level", draw, size=(4.0, 2.5)),
            *(
                Plot(capitalised(x.phrase), partial(draw, metric=x.name), size=(4.0, 2.5))
                for x in registry.TIDE_ERRORS[:2]  # Those that change most with the level.
            ),
        ]


_ALL = {kind.family for kind in registry.KINDS.values()}
SECTIONS = (
    Section("In short", _ALL, _in_short),
    Section("Differences", _ALL, _differences),
    Section("Taxonomy", _ALL, _taxonomy, in_terminal=False),
    Section("Confusions", {"classification"}, _of_each(_confusions)),
    Section("Accuracy and severity", {"classification"}, _accuracy_and_severity),
    Section("Vaguer answers", {"classification"}, _vaguer_answers),
    Section("Unseen classes", {"classification"}, _open_world),
    Section("HCOC", {"classification"}, _hcoc),
    Section("Metrics", {"multilabel"}, _multilabel_metrics),
    Section("Metrics", {"segmentation"}, _segmentation_metrics),
    Section("Worst mistakes", {"detection"}, _of_each(_worst_boxes), in_terminal=False),
    Section("Average precision", {"detection"}, _average_precision),
    Section("Custom metrics", _ALL, _custom_metrics),
    Section("Training", _ALL, _training, in_terminal=False),
    Section("What was scored", _ALL, _of_each(_origin), in_terminal=False),
)
