"""Class hierarchies: the graph, its levels and its cuts, in NumPy."""

from hierjax.hierarchy.core import Hierarchy, index_of
from hierjax.hierarchy.label_index import LabelIndex
from hierjax.hierarchy.level import Level

__all__ = ["Hierarchy", "LabelIndex", "Level", "index_of"]
