"""A hierarchy as text: its tree, folded to fit, and its shape."""

import collections
from collections.abc import Iterator

import numpy as np

from hierjax.hierarchy import Hierarchy
from hierjax.io.text_files import printable
from hierjax.report.formatting import count_of

_MAX_LABEL = 60
_CHAIN_ENDS = 2


def _label(hierarchy: Hierarchy, node: int) -> str:
    """The display name, with the id beside it where there is one."""
    name, shown = hierarchy.names[node], hierarchy.display_names[node]
    return printable(_cut(name) if shown == name else f"{_cut(shown)} [{_cut(name)}]")


def _cut(name: str) -> str:
    return name if len(name) <= _MAX_LABEL else f"{name[: _MAX_LABEL - 3]}..."


def tree_lines(hierarchy: Hierarchy, *, top: int, max_lines: int) -> Iterator[str]:
    """The tree under `top` in at most `max_lines` lines, unfolded from the top down."""
    unfolded = _unfold(hierarchy, top, max_lines)
    stack: list[tuple[int | str, str, str]] = [(top, "", "")]
    while stack:
        node, branch, indent = stack.pop()
        if isinstance(node, str):
            yield branch + node
            continue
        chain = _chain(hierarchy, node)
        names = [_label(hierarchy, link) for link in chain]
        if len(names) > 2 * _CHAIN_ENDS + 1:
            names[_CHAIN_ENDS:-_CHAIN_ENDS] = ["..."]
        end, text = chain[-1], " > ".join(names)
        # In a DAG, a node is unfolded where it first appears.
        below: list[int | str] = list(unfolded.pop(end, []))
        if end >= hierarchy.num_classes:
            size = count_of(hierarchy.class_counts[end], "class")
            text += f"  ({size})" if below else f"  ({size}, folded)"
        yield branch + text
        if below and (hidden := len(hierarchy.children(end)) - len(below)):
            below.append(f"... and {hidden:,} more")
        for index, child in enumerate(reversed(below)):
            fork, margin = ("└─ ", "   ") if index == 0 else ("├─ ", "│  ")
            stack.append((child, indent + fork, indent + margin))


def _chain(hierarchy: Hierarchy, node: int) -> list[int]:
    """The node and its line of only children, which share one line."""
    chain = [node]
    while len(children := hierarchy.children(chain[-1])) == 1:
        chain.append(int(children[0]))
    return chain


def _unfold(hierarchy: Hierarchy, top: int, max_lines: int) -> dict[int, list[int]]:
    """The children to show of each node, largest first, breadth first while lines remain."""
    most = max_lines if hierarchy.num_nodes <= max_lines else max(3, max_lines // 5)
    unfolded: dict[int, list[int]] = {}
    queue, remaining = collections.deque([top]), max_lines - 1
    while queue:
        node = _chain(hierarchy, queue.popleft())[-1]
        children = hierarchy.children(node)
        limit = most if unfolded else max(most, remaining // 2)
        lines = min(len(children), limit)
        if node in unfolded or lines > remaining:
            continue
        order = np.argsort(-hierarchy.class_counts[children], kind="stable")
        shown = lines if lines == len(children) else lines - 1
        unfolded[node] = children[order[:shown]].tolist()
        queue.extend(unfolded[node])
        remaining -= lines
    return unfolded


def shape_lines(hierarchy: Hierarchy) -> Iterator[str]:
    """The groups per level, and the deepest and widest nodes."""
    named = zip(hierarchy.levels, hierarchy.level_names, strict=True)
    sizes = ", ".join(
        f"{len(level)} ({printable(x)})" if x else str(len(level)) for level, x in named
    )
    yield f"Groups per level, from the classes up (cut by {hierarchy.cut}): {sizes}"

    depths = hierarchy.depths[: hierarchy.num_classes]
    deepest, shallowest = int(depths.argmax()), int(depths.argmin())
    yield f"Deepest: {_label(hierarchy, deepest)}, at depth {depths[deepest]}"
    if depths[shallowest] < depths[deepest]:
        yield f"Shallowest: {_label(hierarchy, shallowest)}, at depth {depths[shallowest]}"

    fan_out = np.bincount(hierarchy.edges[:, 0])
    widest = int(fan_out.argmax())
    yield f"Widest: {_label(hierarchy, widest)}, with {count_of(fan_out[widest], 'child node')}"

    first = [_label(hierarchy, node) for node in range(min(hierarchy.num_classes, 3))]
    yield f"Class order: {', '.join(first)}{', ...' if hierarchy.num_classes > 3 else ''}"
