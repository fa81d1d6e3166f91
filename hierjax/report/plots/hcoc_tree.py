"""The tree that HCOC found."""

from __future__ import annotations

from collections.abc import Iterator
from typing import TYPE_CHECKING, TypedDict

import numpy as np

from hierjax.errors import InputError
from hierjax.evaluation.results import Results
from hierjax.report.plots import style

if TYPE_CHECKING:
    from matplotlib.axes import Axes

MAX_NODES = 45
_MAX_LABELS = 40
_FAILING = "#EE6677"


class Node(TypedDict):
    """An entry of `details["tree"]`."""

    id: int
    name: str
    parent: int | None
    depth: int
    classes: list[str]
    weakness: float
    held_out_weakness: float | None
    threshold: float
    is_weak: bool


def top_nodes(results: Results, limit: int) -> list[Node]:
    """Whole depths from the root down, as many as `limit` nodes allow, in depth-first order."""
    nodes = sorted(results.details["tree"], key=lambda node: node["depth"])
    if len(nodes) > limit:
        whole_depths = [node for node in nodes if node["depth"] < nodes[limit]["depth"]]
        nodes = whole_depths if len(whole_depths) > 1 else nodes[:limit]
    children: dict[int | None, list[Node]] = {}
    for node in nodes:
        children.setdefault(node["parent"], []).append(node)

    def below(parent: int | None) -> Iterator[Node]:
        for node in children.get(parent, []):
            yield node
            yield from below(node["id"])

    return list(below(None))


def plot_hcoc_tree(results: Results, *, ax: Axes | None = None) -> Axes:
    """The top of the tree, with one row per node that marks the node's classes.

    A class that is marked in two sibling rows is an overlap. A node in red is not at least weak.
    """
    from matplotlib.colors import to_rgba

    if results.kind != "hcoc":
        raise InputError(f"This plot is for the results of HCOC, and these are of {results.kind}.")
    nodes = top_nodes(results, MAX_NODES)
    classes = [str(name) for name in nodes[0]["classes"]]
    holds = np.array([np.isin(classes, [str(name) for name in n["classes"]]) for n in nodes])
    depths = np.array([node["depth"] for node in nodes]) - nodes[0]["depth"]
    # Classes that go down the same branches stand together.
    order = np.lexsort(~holds[np.argsort(depths, kind="stable")][::-1])

    ax = style.prepare(ax, "Class", "", size=(6.4, 1.4 + 0.16 * len(nodes)))
    ax.grid(False)
    ax.spines[:].set_visible(False)
    is_small = len(classes) <= _MAX_LABELS
    cells = np.full((len(nodes), len(classes), 4), to_rgba("#F3F3F3"))
    indent = len(classes) / 22
    left = -0.5 - indent * (depths.max() + 1)
    row_of = {node["id"]: row for row, node in enumerate(nodes)}
    for row, (node, depth) in enumerate(zip(nodes, depths, strict=True)):
        colour = style.colour(0) if node["is_weak"] else _FAILING
        cells[row, holds[row, order]] = to_rgba(colour, max(1 - 0.25 * depth, 0.35))
        x = left + indent * depth
        if node["parent"] is not None:
            corner = [x - indent, x - indent, x], [row_of[node["parent"]], row, row]
            ax.plot(*corner, color=style.INK, linewidth=0.7, zorder=1)
        ax.plot(x, row, "o", color=colour, markersize=4)
    ax.pcolormesh(
        np.arange(len(classes) + 1) - 0.5,
        np.arange(len(nodes) + 1) - 0.5,
        cells,
        edgecolors="white" if is_small else "none",
        linewidth=0.8,
        rasterized=True,
    )
    names = [classes[i] for i in order] if is_small else []
    style.label_ticks(ax.xaxis, names, rotation=90 if max(map(len, classes)) > 2 else 0)
    ax.yaxis.tick_right()
    style.label_ticks(ax.yaxis, [node["name"] for node in nodes])
    ax.set(xlim=(left - indent / 2, len(classes) - 0.5), ylim=(len(nodes) - 0.5, -0.5))
    ax.tick_params(length=0)
    return ax
