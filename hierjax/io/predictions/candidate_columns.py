"""`Candidate`: columns that may hold the predictions or the labels, and their properties."""

import dataclasses
import functools

import numpy as np

from hierjax.hierarchy.affixes import only_counts, without_affixes
from hierjax.io.predictions.cell_values import NO_LABELS, integer
from hierjax.io.predictions.columns import Columns, as_texts, blocks
from hierjax.io.predictions.headings import role_of
from hierjax.io.predictions.readers import MAX_RANKS
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.tabular.rows import SAMPLE_ROWS


@dataclasses.dataclass(frozen=True)
class Candidate:
    """One column or array, a numbered series of columns, or the levels of a path."""

    file: Columns
    vocabulary: Vocabulary
    keys: tuple[str, ...]

    def of(self, *keys: str) -> "Candidate":
        """Other columns of the same file."""
        return dataclasses.replace(self, keys=keys)

    @property
    def role(self) -> str:
        return role_of(self.keys[0])

    @property
    def width(self) -> int:
        return sum(self.file.fields[key].shape[1] for key in self.keys)

    @functools.cached_property
    def sample(self) -> list[str]:
        """The distinct cells near the top, which starts at each column's first filled row."""
        found: list[str] = []
        for values in (self.file.fields[key] for key in self.keys):
            start = int((values[:, 0] != "").argmax()) if values.dtype == object else 0
            found += as_texts(values[start : start + SAMPLE_ROWS, :SAMPLE_ROWS]).flat
        return list(filter(None, dict.fromkeys(found)))

    @functools.cached_property
    def kinds(self) -> set[str]:
        """The kinds of the cells near the top. Words for no answer are ignored."""
        answers = [cell for cell in self.sample if not self.vocabulary.abstains(cell)]
        return set(map(self.vocabulary.kind, answers or self.sample))

    @functools.cached_property
    def rows(self) -> list[list[str]]:
        """The distinct rows, without their padding."""
        rows = set(map(tuple, as_texts(self.file.values(self.keys)[:, :MAX_RANKS]).tolist()))
        padding = {cell for cell in set().union(*rows) if not cell or integer(cell) in NO_LABELS}
        return [[cell for cell in row if cell not in padding] for row in rows]

    @property
    def has_names(self) -> bool:
        return "name" in self.kinds

    @property
    def is_numeric(self) -> bool:
        return not self.has_names and bool(self.kinds - {"text"})

    @property
    def is_integer(self) -> bool:
        return self.kinds == {"integer"}

    @property
    def has_class_header(self) -> bool:
        """Whether the headings name classes, rather than count the columns."""
        header, knows = self.file.headers.get(self.keys[0], ()), self.vocabulary.knows
        known = list(map(knows, without_affixes(header, knows)))
        return all(known) if only_counts(header) else any(known)

    @property
    def is_distinct(self) -> bool:
        """Whether each row has a value of its own, as ids have."""
        return self.width == 1 and len(set(self.file.values(self.keys).flat)) == len(self.file)

    @property
    def has_repeats(self) -> bool:
        """Whether some row has a value twice, which no ranking has."""
        if (values := self.file.values(self.keys)).dtype == object:
            return any(len(set(row)) < len(row) for row in self.rows)
        rows = (np.sort(block + 0, axis=1) for _, block in blocks(values))
        return any(((row[:, 1:] == row[:, :-1]) & (row[:, 1:] >= 0)).any() for row in rows)

    @property
    def is_sorted(self) -> bool:
        """Whether the numbers fall in every row, or rise in every row."""
        steps = (np.diff(block.astype(float)) for _, block in blocks(self.file.numbers(self.keys)))
        return all((step <= 0).all() or (step >= 0).all() for step in steps)

    @functools.cached_property
    def holds_paths(self) -> bool:
        """Whether the known names of each row lie on one lineage, and some row has two."""
        nodes = functools.cache(self.vocabulary.nodes)
        paths = [tuple(filter(nodes, row)) for row in self.rows] if self.has_names else []
        return any(path[1:] for path in paths) and all(map(nodes, filter(None, paths)))

    def in_level_order(self) -> "Candidate":
        """The columns from the top rank down, if they form paths in that order."""
        depths, nodes = self.vocabulary.selection.topology.depths, self.vocabulary.nodes

        def depth(key: str) -> float:
            known = [found[0] for found in map(nodes, self.of(key).sample) if found]
            return depths[known].mean() if known else 0

        levels = self.of(*sorted(self.keys, key=depth))
        return levels if self.keys[1:] and levels.holds_paths else self

    def encodes(self, names: "Candidate") -> bool:
        """Whether this is a column of numbers that correspond one to one to those names."""
        if self.width > 1 or not self.is_integer or not names.has_names:
            return False
        rows = self.of(*self.keys, names.keys[-1]).rows
        pairs = {(integer(row[0]), row[-1]) for row in rows if row[1:]}
        return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))
