"""Making the names of nodes unique."""

import collections
import re
from collections.abc import Sequence

import numpy as np

GROUP_SUFFIX = " (group)"
QUALIFIED = re.compile(r"(.+?) \(.+\)")  # As in "other (bird)".
_MAX_QUALIFIERS = 8


def unique_names(names: Sequence[str], is_class: np.ndarray, parent: np.ndarray) -> list[str]:
    """Qualifies each shared name by the node's ancestors. A class keeps a name if it can."""
    unique = list(names)
    if len(set(names)) == len(names):
        return unique
    counts = collections.Counter(names)
    shared = [node for node, name in enumerate(names) if counts[name] > 1]
    class_counts = collections.Counter(names[node] for node in shared if is_class[node])
    keepers = {node for node in shared if is_class[node] and class_counts[names[node]] == 1}
    namesakes = {parent[node] for node in keepers if names[parent[node]] == names[node]}
    taken = {name for name, count in counts.items() if count == 1 or class_counts[name] == 1}

    def qualified(node: int, reach: int) -> str:
        if node in namesakes and reach == 1:
            return names[node] + GROUP_SUFFIX
        ancestors: list[str] = []
        above = parent[node]
        while above >= 0 and len(ancestors) < reach:
            ancestors.append(names[above])
            above = parent[above]
        return f"{names[node]} ({', '.join(ancestors) or 'top'})"

    pending = [node for node in shared if node not in keepers]
    for reach in range(1, _MAX_QUALIFIERS + 1):
        for node in pending:
            unique[node] = qualified(node, reach)
        counts = collections.Counter(unique[node] for node in pending)
        settled = {name for name, count in counts.items() if count == 1} - taken
        pending = [node for node in pending if unique[node] not in settled]
        taken |= settled
    numbers: dict[str, int] = collections.defaultdict(int)
    for node in pending:
        name = names[node]
        while unique[node] in taken or not unique[node].startswith(f"{name} (#"):
            numbers[name] += 1
            unique[node] = f"{name} (#{numbers[name]})"
        taken.add(unique[node])
    return unique
