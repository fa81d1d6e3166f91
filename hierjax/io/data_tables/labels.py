"""The labels of a training table under one spec, checked against the taxonomy."""

import dataclasses
import functools
import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from hierjax.errors import InputError
from hierjax.hierarchy.label_index import LabelIndex, as_paths
from hierjax.hierarchy.matching import NO_LABEL, whole
from hierjax.io.class_lists import read_names
from hierjax.io.data_tables.feature_columns import Cells
from hierjax.io.data_tables.label_lists import Knows
from hierjax.io.data_tables.labelled_rows import Labels, written_labels
from hierjax.io.specs import Spec, option
from hierjax.io.taxonomies.loading import TaxonomySource

NO_CLASS_LIST = "none"


@dataclasses.dataclass(frozen=True, kw_only=True)
class DataSpec(Spec):
    """Where a table's labels are. `levels` are the columns above `label`, from the top.

    Numeric labels are indices into the class list in the file `classes`, from `first_number`.
    """

    header: int | None = option(setting="data.header")
    label: str = option(setting="data.label", default="")
    levels: tuple[str, ...] = ()
    separator: str = option(setting="data.label_separator", default="")
    classes: str = option(setting="data.classes", default="")
    first_number: str = option(setting="data.first_number", default="")

    @property
    def has_class_list(self) -> bool:
        return self.classes not in ("", NO_CLASS_LIST)


class LabelReading(NamedTuple):
    """The labels of a table.

    Attributes:
      written: Each row's labels, as they are written.
      name: The name to use for each label that is a path or a class number.
      node: The name of each label's node in the taxonomy, if there is one.
    """

    written: Labels
    name: dict[str, str]
    node: dict[str, str]

    def meant(self) -> list[tuple[str, ...]]:
        """Each row's labels in a form that is the same for all readings that agree."""
        rows = ((row,) if isinstance(row, str) else row for row in self.written)
        return [tuple(self.node.get(x) or self.name.get(whole(x), x) for x in row) for row in rows]


class LabelReader:
    """Reads labels with any spec. The arguments are those of `read_labelled`."""

    def __init__(
        self, taxonomy: TaxonomySource | None, ranks: Sequence[str], is_text: bool
    ) -> None:
        self.taxonomy, self.ranks, self.is_text = taxonomy, ranks, is_text
        self.knows: Knows = functools.cache(self._knows)
        self._class_list = functools.cache(
            functools.partial(read_names, is_value=self.knows if taxonomy else None)
        )

    def _knows(self, label: str) -> bool:
        return self.taxonomy is not None and self.taxonomy.knows(label)

    def is_name(self, text: str) -> bool:
        """Whether a node has this name. A path of one step is not split at any separator."""
        return self.taxonomy is not None and self.taxonomy.knows((text,))

    def _without_full_stops(self, label: str) -> str:
        """A full stop after a name is ignored, as `one_spelling` ignores it."""
        bare = re.sub(r"\.+(?= > |$)", "", label)
        return label if self.knows(label) or not self.knows(bare) else bare

    def read(self, cells: Cells, spec: DataSpec) -> LabelReading:
        columns = [*spec.levels, spec.label]
        written = written_labels(
            cells, columns, spec.separator, self.is_name, allow_blank=self.is_text
        )
        rows = [row if isinstance(row, tuple) else (row,) for row in written]
        labels = [x for x in dict.fromkeys(itertools.chain(*rows)) if whole(x) != NO_LABEL]

        def where(position: int) -> str:
            return cells.where(
                spec.label, next(i for i, x in enumerate(rows) if labels[position] in x)
            )

        name: dict[str, str] = {}
        if spec.has_class_list:
            first = int(spec.first_number or 0)
            name = {str(n): x for n, x in enumerate(self._class_list(spec.classes), first)}
            if outside := [position for position, x in enumerate(labels) if whole(x) not in name]:
                raise InputError(
                    f"{where(outside[0])}: {spec.classes} numbers its classes from {first} to "
                    f"{first + len(name) - 1}, so it has no {labels[outside[0]]!r}."
                )
        if self.taxonomy is None:
            return LabelReading(written, name, {})
        meant = [name.get(whole(label), label) for label in labels]
        meant = list(map(self._without_full_stops, meant))
        index = self.taxonomy.select(list(filter(self.knows, meant))).labels
        nodes = index.nodes(meant, where, quiet=True).tolist()
        for label, text, node in zip(labels, meant, nodes, strict=True):
            if not (spec.has_class_list or index.has_name(text)):
                name[label] = _name_of_path(text, node, index)
        node_of = {label: index.names[node] for label, node in zip(labels, nodes, strict=True)}
        return LabelReading(written, name, node_of)


def _name_of_path(path: str, node: int, index: LabelIndex) -> str:
    """The path's last name if that is enough, or else a class's unique name.

    The unique name of an inner node depends on which classes are kept, so its path stays.
    """
    for *_, last in as_paths(path):
        if index.has_name(last) and list(index.candidates(last)) == [node]:
            return last
    return index.names[node] if index.is_class[node] else path
