"""Class hierarchies: the graph, its levels and its cuts, in NumPy."""

from hierjax.hierarchy.core import Hierarchy, match_names
from hierjax.hierarchy.level import Level

__all__ = ["Hierarchy", "Level", "match_names"]
