"""The section on the taxonomy: a picture coloured by error, an outline, and the classes."""

import collections
import math
from collections.abc import Iterable, Iterator

import numpy as np

from hierjax.evaluation.nodes import NodeMetrics, node_metrics, usual_mistakes
from hierjax.evaluation.registry import KINDS
from hierjax.evaluation.results import Results
from hierjax.hierarchy.names import GROUP_SUFFIX
from hierjax.report.blocks import Cell, Icicle, Line, Listing, Outline, Rows, TextTable, folded
from hierjax.report.csv_files import downloads
from hierjax.report.formatting import level_name, percent
from hierjax.report.named import NamedResults

_MAX_LINES = 25_000
"""A DAG with more edges lists each class once. It also limits a page's further outlines."""

_MAX_CLASSES = 1000
_SHADES = 8  # As in page.html.
_STEPS = (0.0025, 0.005, 0.01, 0.02, 0.05, 0.1, 0.125)
_MIN_WIDTH, _MAX_ROWS = 0.4, 24
_UPRIGHT_WIDTHS = (0.8, 5.0)  # Such a cell has room for its name only if that is turned.
_LOW, _TALL, _ALL_TALL = 26, 112, 400  # The pixels of a row, of a tall row and of all tall rows.
_OPEN_LINES = 24


def taxonomy(named: NamedResults) -> Rows:
    all_metrics = {
        name: _with_shaded_error(results, metrics)
        for name, results in named.items()
        if (metrics := node_metrics(results))
    }
    room, by_name = _MAX_LINES, dict[str, Rows]()
    for index, (name, metrics) in enumerate(all_metrics.items()):
        results, step = named[name], _shade_step(all_metrics.values())
        view = TaxonomyView(results, metrics, step, f"{results.family}-{index}-")
        picture, outline, listing = view.picture(), None, None
        room -= len(results.hierarchy.edges)
        if room >= 0 or index == 0:
            outline = view.outline()
            if table := _class_table(results, metrics, _MAX_CLASSES // len(named)):
                listing = Listing(table, style="long")
        shown = [picture] if picture.rows and np.nanmax(metrics.error, initial=0) > 0 else []
        by_name[name] = [shown, [outline, listing], [downloads(results, len(named))]]
    return folded(by_name)


def _class_table(results: Results, metrics: NodeMetrics, count: int) -> TextTable | None:
    """The `count` classes whose mistakes cost most."""
    names, total = [*results.hierarchy.display_names, ""], results.hierarchy.num_classes
    nodes = {"Class": np.arange(total)}
    if (usual := usual_mistakes(results)) is not None:
        nodes["Mostly taken for"] = usual[0]
    counts = {"Count": metrics.examples}
    if "training_counts" in results.arrays:
        counts["In training"] = results.arrays["training_counts"]
    shares = {"Precision": metrics.precision, "Recall": metrics.recall}
    if metrics.average_precision is not None:
        shares["AP"] = metrics.average_precision
    rows = [
        [names[x[k]] for x in nodes.values()]
        + [f"{x[k]:,.0f}" for x in counts.values()]
        + [percent(x[k]) for x in shares.values()]
        for k in np.argsort(-metrics.cost[:total], kind="stable")[:count]
    ]
    title, caption = "Every class, %", "The costliest first."
    if total > count:
        title = f"The {count:,} costliest classes, %"
        caption = f"The tree and classes.csv have all {total:,}."
    return TextTable(title, [*nodes, *counts, *shares], rows, caption, len(nodes)).if_varied()


def _with_shaded_error(results: Results, metrics: NodeMetrics) -> NodeMetrics:
    """With several labels, a threshold of 0.5 may miss nearly all, so 1 - AP is the error."""
    if results.kind != "multilabel" or metrics.average_precision is None:
        return metrics
    return metrics._replace(error=1 - metrics.average_precision)


def _shade_step(all_metrics: Iterable[NodeMetrics]) -> float:
    """The error from one shade to the next, which puts the mean error near the middle."""
    mean = max(np.nansum(x.error * x.examples) / max(x.examples.sum(), 1) for x in all_metrics)
    return next((step for step in _STEPS if step * _SHADES >= 1.8 * mean), _STEPS[-1])


class TaxonomyView:
    """One result's picture and outline. `prefix` makes its anchors unique on the page."""

    def __init__(self, results: Results, metrics: NodeMetrics, step: float, prefix: str) -> None:
        self._hierarchy, self._metrics = results.hierarchy, metrics
        self._step, self._prefix = step, prefix
        self._is_multilabel = results.kind == "multilabel"
        self._is_detector = results.kind == "detection"
        self._unit = KINDS[results.kind].counted
        # With several labels, a class that stands on an inner node only repeats that node.
        self._is_shown = np.ones(self._hierarchy.num_nodes, bool)
        self._is_shown[self._hierarchy._graph.stand_ins] = not self._is_multilabel
        suffix = GROUP_SUFFIX if self._is_multilabel else ""
        self._names = [name.removesuffix(suffix) for name in self._hierarchy.display_names]
        self._anchors: dict[int, str] = {}

    def picture(self) -> Icicle:
        hierarchy, rows = self._hierarchy, list[list[Cell]]()
        spans = [(hierarchy.root, 0.0, 100.0)]
        while spans and len(rows) < _MAX_ROWS:
            parts = [part for span in spans for part in self._divide(*span)]
            rows.append([self._cell(*part) for part in parts])
            spans = [
                (run[0], left, width)
                for run, left, width in parts
                if len(run) == 1 and width >= _MIN_WIDTH
            ]
        rows = list(filter(None, rows))
        is_tall = [
            sum(c.width for c in row if _UPRIGHT_WIDTHS[0] < c.width < _UPRIGHT_WIDTHS[1]) > 25
            for row in rows
        ]
        tall = int(np.clip(_ALL_TALL / max(sum(is_tall), 1), 2 * _LOW, _TALL))
        labelled = [
            (self._row_label(depth), tall if needs_room else _LOW, row)
            for depth, (row, needs_room) in enumerate(zip(rows, is_tall, strict=True), start=1)
        ]
        legend = [f"{100 * self._step * shade:g}" for shade in range(_SHADES)]
        what, scale = "the share of them that get a wrong class", "Error, %"
        if self._is_detector:
            what += ", or none"
        if self._is_multilabel:
            what, scale = "how far its average precision (AP) is from 100%", "100 - AP"
        caption = (
            f"Each node lies under its parent, as wide as its share of the {self._unit}. Its "
            f"colour is {what}. Small siblings share a cell. A click on a cell leads to its line "
            "in the tree."
        )
        return Icicle("Where the mistakes are", labelled, scale, legend, caption)

    def _children(self, node: int) -> np.ndarray:
        children = self._hierarchy.children(node)
        return children[self._is_shown[children]]

    def _divide(
        self, node: int, left: float, width: float
    ) -> Iterator[tuple[list[int], float, float]]:
        """The children's spans, the worst first. Those too narrow to see come last, in runs."""
        children = self._children(node)
        children = children[self._metrics.examples[children] > 0]
        examples = self._metrics.examples[children]
        widths = width * examples / max(examples.sum(), 1)
        if self._is_multilabel and node != self._hierarchy.root:  # Labels may stop at the node.
            widths *= min(examples.sum() / self._metrics.examples[node], 1)
        order = np.lexsort((-self._metrics.error[children], widths < _MIN_WIDTH))
        run, taken = [], 0.0
        for index in order.tolist():
            run.append(int(children[index]))
            taken += widths[index]
            if taken >= _MIN_WIDTH or index == order[-1]:
                yield run, left, taken
                run, left, taken = [], left + taken, 0.0

    def _cell(self, run: list[int], left: float, width: float) -> Cell:
        examples = self._metrics.examples[run]
        error = self._metrics.error[run] @ examples / examples.sum()
        label = self._names[run[0]]
        names = label if len(run) == 1 else f"{label} and {len(run) - 1:,} more"
        tip = f"{names}: {error:.0%}, {examples.sum():,.0f} {self._unit}"
        anchor = self._anchors.setdefault(run[0], f"{self._prefix}{run[0]}")
        return Cell(left, width, self._shade(error), label if len(run) == 1 else "", tip, anchor)

    def _shade(self, error: float) -> int:
        return min(int(error / self._step + 1e-9), _SHADES - 1)

    def _row_label(self, depth: int) -> str:
        """Depths are levels if that is how they were cut, or if all classes lie equally deep."""
        hierarchy = self._hierarchy
        level = len(hierarchy.levels) - depth
        if hierarchy.cut != "depth" and np.ptp(hierarchy.depths[: hierarchy.num_classes]):
            return f"depth {depth}"
        return level_name([hierarchy], level) or f"level {level}"

    def outline(self) -> Outline:
        """Every node, the costliest first. Call it after `picture`, whose cells link to it."""
        hierarchy, metrics = self._hierarchy, self._metrics
        repeats, opened = len(hierarchy.edges) <= _MAX_LINES, self._open_nodes()
        last = metrics.error if metrics.average_precision is None else metrics.average_precision
        lines: list[Line] = []
        seen, stack = set[int](), [hierarchy.root]
        while stack:
            if (node := stack.pop()) < 0:  # It marks the end of a node's children.
                lines[-1] = lines[-1]._replace(closes=lines[-1].closes + 1)
                continue
            if not (is_new := node not in seen) and not repeats:
                continue
            seen.add(node)
            children = self._children(node) if is_new else np.zeros(0, int)
            count, error = metrics.examples[node], metrics.error[node]
            shares = (metrics.precision[node], metrics.recall[node], last[node])
            examples = f"{count:,.0f}" if count or node != hierarchy.root else ""
            lines.append(
                Line(
                    label=self._names[node],
                    shade=None if math.isnan(error) else self._shade(error),
                    values=[examples, *map(percent, shares)],
                    anchor=self._anchors.get(node, "") if is_new else "",
                    is_open=node in opened if len(children) else None,
                )
            )
            if len(children):
                order = np.argsort(-metrics.cost[children], kind="stable")
                stack += [-1, *children[order[::-1]].tolist()]
        header = ["Node", self._unit.capitalize(), "Precision", "Recall"]
        header.append("Error" if metrics.average_precision is None else "AP")
        return Outline("Every node, %", header, lines, self._outline_caption(repeats))

    def _open_nodes(self) -> set[int]:
        """From the top down, as many as fill the first screen."""
        root = self._hierarchy.root
        opened, queue = {root}, collections.deque(self._children(root).tolist())
        room = _OPEN_LINES - len(queue)
        while queue and len(children := self._children(queue[0])) <= room:
            opened.add(queue.popleft())
            queue += children.tolist()
            room -= len(children)
        return opened

    def _outline_caption(self, repeats: bool) -> str:
        caption = "A click unfolds a node, the costliest first. "
        if self._is_multilabel:
            caption += "Precision and recall are at a score of 0.5."
        else:
            caption += "For precision and recall, any answer within the node counts as right."
        if self._is_detector:
            caption += " They are of as many boxes as there are objects, the most confident."
        if not self._hierarchy.is_tree:
            how = "unfolds" if repeats else "is listed"
            caption += f" A node with several parents {how} under only one of them."
        return caption
