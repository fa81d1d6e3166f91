"""The three ways to cut a hierarchy into levels.

Each gives the memberships of one level as two arrays: a group's node, and a class in it.
"""

from collections.abc import Callable

import numpy as np

from hierjax.hierarchy.topology import Ragged, Topology, unique_pairs

Memberships = tuple[np.ndarray, np.ndarray]


def _whole_nodes(topology: Topology, nodes: np.ndarray) -> Memberships:
    positions, classes = topology.leaves.gather(nodes)
    return nodes[positions], classes


def _by_depth(topology: Topology, stand_ins: np.ndarray, level: int) -> Memberships:
    depth = len(topology.downward) - 1 - level
    shallow = [nodes[topology.is_leaf[nodes]] for nodes in topology.reached[:depth]]
    return _whole_nodes(topology, np.unique(np.concatenate([*shallow, topology.reached[depth]])))


def _by_height(topology: Topology, stand_ins: np.ndarray, level: int) -> Memberships:
    parents, children = topology.edges.T
    crosses = (topology.heights[children] <= level) & (topology.heights[parents] > level)
    return _whole_nodes(topology, np.unique(children[crosses]))


def _by_steps(topology: Topology, stand_ins: np.ndarray, level: int) -> Memberships:
    root = topology.downward[0][0]
    classes = np.flatnonzero(topology.is_leaf)
    nodes = classes.copy()
    if level > 0:
        groups = topology.first_parent[stand_ins]
        nodes[stand_ins] = np.where(groups == root, stand_ins, groups)

    # A step onto the root stays where it is.
    if topology.is_tree:
        parent = topology.first_parent
        jump = np.where((parent == root) | (parent < 0), np.arange(len(parent)), parent)
        for bit in range(level.bit_length()):
            if level >> bit & 1:
                nodes = jump[nodes]
            jump = jump[jump]
        return nodes, classes
    # In a DAG, a path that ran out moves to a copy of its node that has no other parent.
    count = topology.num_nodes
    parents, children = topology.edges.T
    copies = count + np.arange(count)
    targets = np.where(parents == root, count + children, parents)
    step = Ragged.of(np.append(children, copies), np.append(targets, copies), 2 * count)
    for _ in range(level):
        positions, nodes = step.gather(nodes)
        nodes, classes = unique_pairs(nodes, classes[positions])
    return nodes % count, classes


CUTS: dict[str, Callable[[Topology, np.ndarray, int], Memberships]] = {
    "depth": _by_depth,
    "height": _by_height,
    "steps": _by_steps,
}
