"""A hierarchy as sparse matrices, from which the kernels build their index tables.

Each row of a matrix is a set: the classes of a group, say, or the ancestors of a node. All of this
runs in NumPy while a kernel is traced, and takes memory in proportion to the memberships.
"""

import functools
import itertools
from types import ModuleType
from typing import TYPE_CHECKING, TypeAlias

import numpy as np

from hierjax.hierarchy import Hierarchy, Level

if TYPE_CHECKING:
    from scipy.sparse import csr_array, sparray

Sets: TypeAlias = "csr_array"


def _sparse() -> ModuleType:
    # Importing it takes longer than the rest of `import hierjax`.
    import scipy.sparse

    return scipy.sparse


def from_pairs(rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Sets:
    """Sets from (set, member) pairs."""
    # JAX fails on an int64 index table that it has met both with and without x64.
    pairs = np.asarray(rows, np.int32), np.asarray(columns, np.int32)
    return _sparse().csr_array((np.ones(len(rows)), pairs), shape=shape)


def partition(set_of: np.ndarray, count: int | None = None) -> Sets:
    """Sets from the one set that each member lies in."""
    shape = set_of.max() + 1 if count is None else count, len(set_of)
    return from_pairs(set_of, np.arange(len(set_of)), shape)


def select(members: np.ndarray, count: int) -> Sets:
    """A set for each of some members, out of `count`."""
    return partition(members, count).T.tocsr()


def stack(parts: list[Sets]) -> Sets:
    """The sets of all parts, one part after another."""
    return _sparse().vstack(parts, format="csr")


def support(matrix: "sparray") -> Sets:
    """The sets of non-zero columns of any sparse matrix."""
    return (matrix != 0).astype(float).tocsr().sorted_indices()


def sizes(sets: Sets) -> np.ndarray:
    """The number of members of each set."""
    return np.diff(sets.indptr)


def owners(sets: Sets) -> np.ndarray:
    """For each entry of `sets.indices`, the set that it belongs to."""
    return np.repeat(np.arange(sets.shape[0], dtype=np.int32), sizes(sets))


def first_members(sets: Sets) -> np.ndarray:
    """One member of each set. None may be empty."""
    return sets.indices[sets.indptr[:-1]]


def distinct(sets: Sets) -> tuple[Sets, np.ndarray]:
    """The sets without repeats, and the index of each given set among those."""
    sets = sets.tocsr().sorted_indices()
    seen: dict[bytes, int] = {}
    keys = (
        sets.indices[start:stop].tobytes() + sets.data[start:stop].tobytes()
        for start, stop in itertools.pairwise(sets.indptr.tolist())
    )
    indices = np.array([seen.setdefault(key, len(seen)) for key in keys], np.int32)
    return sets[np.unique(indices, return_index=True)[1]], indices


def members(level: Level) -> Sets:
    """[groups, classes]: the classes of each group."""
    return from_pairs(level.group_ids, level.class_ids, (len(level), level.num_classes))


def shares(level: Level) -> Sets:
    """[groups, classes]: a class in n groups gives 1 / n of itself to each."""
    groups = members(level)
    groups.data /= np.bincount(level.class_ids)[groups.indices]
    return groups


def children(hierarchy: Hierarchy) -> Sets:
    """[nodes, nodes]: the children of each node."""
    parent, child = hierarchy.edges.T
    return from_pairs(parent, child, (hierarchy.num_nodes, hierarchy.num_nodes))


@functools.lru_cache(maxsize=16)
def ancestors(hierarchy: Hierarchy) -> Sets:
    """[nodes, nodes]: each node with all that lies above it, the root included."""
    nodes = np.arange(hierarchy.num_nodes)
    reach = support(children(hierarchy).T + from_pairs(nodes, nodes, (len(nodes), len(nodes))))
    while (further := support(reach @ reach)).nnz > reach.nnz:
        reach = further
    return reach


def classes_under(hierarchy: Hierarchy) -> Sets:
    """[nodes, classes]: the classes at or below each node."""
    return support(ancestors(hierarchy)[: hierarchy.num_classes].T)


def holders(hierarchy: Hierarchy, level: Level) -> Sets:
    """[nodes, groups]: the groups that hold all the classes of each node."""
    return from_pairs(*level._holders, (hierarchy.num_nodes, len(level)))
