"""The specs that fit a file's headings, the kinds of its cells, and what the user has said.

A *field* is the columns of one reading: a single one, a numbered series, or the levels of a path.
Headings say which fields may be meant, and the cells of a field say which formats it may have.
"""

import dataclasses
import functools
from collections.abc import Collection, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.io.cells import is_file_name
from hierjax.io.predictions.columns import Columns, as_texts, blocks, integer, kind_of_cell
from hierjax.io.predictions.headings import is_ranked, role_of, series
from hierjax.io.predictions.options import FileSpec
from hierjax.io.predictions.readers import MAX_RANKS, rank_columns, scores_beside
from hierjax.io.predictions.speciesnet import is_taxon
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.rows import SAMPLE_ROWS

_OWN_FIELDS = {"input", "label", "probability", "node", "node_probability"}
_NUMBERS = {"integer", "fraction"}

Field = tuple[str, ...]


@dataclasses.dataclass(eq=False)
class Proposer:
    """Proposes the specs of one file.

    Attributes:
      given: What the user said, which is final.
      taken: The headings that have another role: ids, or the other half of a shared file.
      count: The number of classes.
      has_list: Whether the user listed the classes, and so may have got their order wrong.
    """

    file: Columns
    vocabulary: Vocabulary
    given: FileSpec
    taken: Collection[str]
    count: int
    has_list: bool

    def specs(self) -> tuple[list[FileSpec], str]:
        """The specs, and why none of them may be accepted unaided, if that is so."""
        file, given, doubt = self.file, self.given, ""
        if named := self._named_format():
            shapes = [(named[0], file.named(given.columns or named[1:]))]
        else:
            fields, doubt = (
                ([self._as_levels(file.named(given.columns))], "")
                if given.columns
                else self._fields()
            )
            shapes = [(format, field) for field in fields for format in self._formats(field)]
        if given.format:
            stated = [(given.format, field) for _, field in shapes]
            shapes = [shape for shape in shapes if shape in stated] or stated
        if not shapes:
            first = [cells[0] for cells in file.plain().values()]
            raise InputError(
                f"Cannot tell which column of {file.path} holds the {given.noun}s. It has "
                f"{[*file.fields]!r:.200}, and its first row is {first!r:.200}. Name it with "
                f"--{given.noun}-column."
            )
        specs = [
            dataclasses.replace(given, format=format, columns=field, numbers=numbers)
            for format, field in shapes
            for numbers in self._number_forms(format, field)
        ]
        keys = ("format", "columns", "numbers")
        shared = tuple(key for key in keys if len({getattr(x, key) for x in specs} - {""}) < 2)
        return [dataclasses.replace(spec, unsaid=shared) for spec in specs], doubt

    def _named_format(self) -> tuple[str, str] | None:
        """A format that has its own column, if the user or its signature names it."""
        file, given, first = self.file, self.given, next(iter(self.file.fields))
        taxa = ("prediction", "classifications.classes") if given.is_predicted else ("label",)
        key = next((key for key in taxa if key in file.fields), first)
        # A path of seven ranks is a label like any other.
        unknown = [cell for cell in self._top((key,)) if not self.vocabulary.nodes(cell)]
        is_alone = len(file.fields) == 1 and not given.is_predicted
        signatures = {
            ("lists" if file.layout == "arff" else "images", "label"): file.layout,
            ("speciesnet", key): key in taxa and any(map(is_taxon, unknown)),
            ("hierjax", "label"): given.is_predicted and file.fields.keys() >= _OWN_FIELDS,
            ("paths", first): is_alone
            and unknown == self._top((key,))
            and any(map(is_file_name, unknown)),
        }
        fitting = (
            x
            for x, fits in signatures.items()
            if x[0] == given.format or (fits and not given.format)
        )
        return next(fitting, None)

    def _fields(self) -> tuple[list[Field], str]:
        """The fields that may be meant, and a doubt if nothing tells several of them apart."""
        given, labels = self.given, self._label_fields()
        if matrices := [x for x in self._matrices() if self._outranks(x, labels)]:
            return matrices + [
                x for x in labels if any(x == y[1:] for y in matrices)
            ], ""  # After ids.
        # Numbers that go one to one with names are no rivals, but a check on the listed order.
        twins = [field for field in labels if any(self._repeats(field, x) for x in labels)]
        fields = [field for field in labels if field not in twins]
        has_rivals = fields[1:] and not (given.is_predicted and self._width(fields[0]) > 1)
        return fields + (
            twins if self.has_list else []
        ), "no heading says that this column is the one" if has_rivals else ""

    def _matrices(self) -> list[Field]:
        """The fields of several numbers. Those that a heading vouches for replace the others."""
        wanted = ("score", "output", "predicted") if self.given.is_predicted else ("true", "label")
        keys = [key for key in self._free(*wanted, "") if self._kinds((key,)) & _NUMBERS]
        keys = [key for key in keys if "name" not in self._kinds((key,))]
        fields = [(key,) for key in keys if self._width((key,)) > 1] + self._runs(keys)
        fields = [x for x in fields if self._formats(x)[0] in ("scores", "one-hot", "multi-hot")]
        return [x for x in fields if role_of(x[0]) in wanted or self._is_headed(x)] or fields

    def _outranks(self, matrix: Field, labels: Sequence[Field]) -> bool:
        """Whether a matrix is what the file is for, rather than something beside its labels."""
        if self.given.format:
            return self.given.format in ("scores", "one-hot", "multi-hot")
        others = [x for x in labels if set(x).isdisjoint(matrix)]
        if not self.given.is_predicted:  # Beside a column of labels, marks may be predictions.
            return not any(role_of(field[0]) for field in others)
        if self._is_headed(matrix) or not labels:
            return True
        if self._width(matrix) != self.count:
            is_vouched = any(role_of(x[0]) or self._width(x) > 1 for x in labels)
            return "fraction" in self._kinds(matrix) and not is_vouched
        # Sorted scores, as torch.sort gives them, belong to the ranking beside them.
        steps = (np.diff(block.astype(float)) for _, block in blocks(self.file.numbers(matrix)))
        is_beside = any(scores_beside(self.file, field) == matrix for field in others)
        return not (is_beside and all((x <= 0).all() or (x >= 0).all() for x in steps))

    def _label_fields(self) -> list[Field]:
        """The fields of names or whole numbers that have the best claim by their headings."""
        file, is_predicted = self.file, self.given.is_predicted
        role = "predicted" if is_predicted else "true"
        keys = self._free(role, "label", "", *(("output", "score") if is_predicted else ()))
        if len(file.fields) == 1 and role_of(*file.fields) not in ("true", "predicted"):
            keys = [key for key in file.fields if key not in self.taken]
        keys = [x for x in keys if self._kinds((x,)) != {"fraction"} and not self._is_headed((x,))]
        names = [key for key in keys if "name" in self._kinds((key,))]
        numbers = [x for x in keys if self._kinds((x,)) == {"integer"} and role_of(x) != "score"]
        own = [x for x in keys if role_of(x) == role or (not is_predicted and x.lower() == "label")]
        general = [key for key in keys if role_of(key) == "label"]
        known = [x for x in numbers if all(map(self.vocabulary.knows, self._top((x,))))]
        runs = self._runs(names + known if names else numbers)
        rankings = [x for x in runs if is_predicted and "ranking" in self._formats(x)]
        if rankings := list(filter(self._may_rank, rankings)):
            after_ids = [x for x in runs if len(x) == 1]
            return rankings + after_ids + [(key,) for key in own if key not in rankings[0]]
        # Beside a heading of labels, another column counts only if it has nothing but names.
        pure = [key for key in names if self._kinds((key,)) == {"name"}]
        outputs = [key for key in numbers if role_of(key) == "output"]
        repeating = [key for key in numbers if not self._are_ids(key)] or numbers[-1:]
        found = own or (general and general + pure + outputs) or names or repeating or keys[-1:]
        if not is_predicted:  # A name says more than the number beside it.
            found = found + [x for x in pure if any(self._repeats((key,), (x,)) for key in found)]
        found = list(dict.fromkeys(found))
        levels = self._as_levels(tuple(key for key in found if key in names))
        if levels[1:] and self._are_paths(levels):
            return [levels, *((key,) for key in found if key in numbers)]
        found = [key for key in found if key in names + numbers] or found
        return [(key,) for key in found] + [
            x for x in runs if not is_predicted and x[1:] and x[0] in found
        ]

    def _free(self, *roles: str) -> list[str]:
        keys = [key for key in self.file.fields if key not in self.taken]
        # timm heads the number of the predicted class "index". Unlike a row's index, it repeats.
        return [
            x
            for x in keys
            if role_of(x) in roles
            or (x == "index" and "predicted" in roles and not self._are_ids(x))
        ]

    def _runs(self, keys: Sequence[str]) -> list[Field]:
        """The series among these columns. Without a header, the first column may hold ids."""
        plain = series(key for key in keys if self._width((key,)) == 1)
        runs = [run for stem, run in plain.items() if is_ranked(stem) or role_of(stem) == "score"]
        return runs + [
            run[1:]
            for run in runs
            if run[0] == "column 1"
            and self._are_ids(run[0])
            and self._kinds(run[:1]) == {"integer"}
        ]

    def _as_levels(self, field: Field) -> Field:
        """The columns from the top rank down, if they form paths in that order."""
        depths = self.vocabulary.selection.topology.depths

        def depth(key: str) -> float:
            nodes = [found[0] for found in map(self.vocabulary.nodes, self._top((key,))) if found]
            return depths[nodes].mean() if nodes else 0

        levels = tuple(sorted(field, key=depth))
        return levels if field[1:] and self._are_paths(levels) else field

    def _formats(self, field: Field) -> list[str]:
        """The formats that the cells of a field allow."""
        kinds, width = self._kinds(field), self._width(field)
        is_numeric = "name" not in kinds and bool(kinds & _NUMBERS)
        if width == 1 or ("name" in kinds and self._are_paths(field)):
            return ["row-per-rank" if self._has_row_per_rank(field) else "labels"]
        are_amounts = self._is_headed(field) or (is_numeric and "fraction" in kinds)
        if self.given.is_predicted:
            if are_amounts or not self._may_rank(field):
                return ["scores" if is_numeric else "ranking"]
            is_open = is_numeric and width == self.count and not scores_beside(self.file, field)
            return ["scores", "ranking"] if is_open else ["ranking"]
        if not (
            are_amounts or (is_numeric and set(map(integer, self._top(field))) <= {0, 1, None})
        ):
            return ["lists"]
        marks = blocks(self.file.numbers(field, are_marks=True))
        return ["multi-hot" if any((x == 1).sum(1).max() > 1 for _, x in marks) else "one-hot"]

    def _number_forms(self, format: str, field: Field) -> list[str]:
        """What the labels may mean if they are numbers."""
        kinds = self._kinds(field)
        if (
            format in ("scores", "one-hot", "multi-hot")
            or "name" in kinds
            or "integer" not in kinds
        ):
            return [""]
        known = set(filter(self.vocabulary.nodes, set().union(*self._rows(field))))
        if None in map(integer, known):
            return [""]
        # The flag speaks for both files, though only one of them may have numbers that are names.
        is_moot = self.given.numbers == "names" and self.given.is_predicted and not known
        if self.given.numbers and not is_moot:
            return [self.given.numbers]
        return ["names", "columns"] if known else ["columns"]

    def _width(self, field: Field) -> int:
        return sum(self.file.fields[key].shape[1] for key in field)

    def _top(self, field: Field) -> list[str]:
        """The distinct cells near the top, which starts at each column's first filled row."""
        found: list[str] = []
        for values in (self.file.fields[key] for key in field):
            start = int((values[:, 0] != "").argmax()) if values.dtype == object else 0
            found += as_texts(values[start : start + SAMPLE_ROWS, :SAMPLE_ROWS]).flat
        return list(filter(None, dict.fromkeys(found)))

    @functools.cache  # noqa: B019
    def _kinds(self, field: Field) -> set[str]:
        """The kinds of the cells near the top. An answer that abstains is like any other."""
        cells = self._top(field)
        answers = [cell for cell in cells if not self.vocabulary.abstains(cell)]
        return {kind_of_cell(cell, self.vocabulary.knows) for cell in answers or cells}

    def _rows(self, field: Field) -> list[list[str]]:
        """The distinct rows, without their padding."""
        rows = set(map(tuple, as_texts(self.file.values(field)[:, :MAX_RANKS]).tolist()))
        return [[cell for cell in row if cell and cell[0] != "-"] for row in rows]

    def _is_headed(self, field: Field) -> bool:
        """Whether classes, and not a count, head these numbers."""
        header = self.file.headers.get(field[0], ())
        return bool(header) and (
            tuple(header) not in series(header).values() or all(map(self.vocabulary.knows, header))
        )

    def _are_ids(self, key: str) -> bool:
        return self._width((key,)) == 1 and len(set(self.file.fields[key].flat)) == len(self.file)

    def _are_paths(self, field: Field) -> bool:
        """Whether the known names of each row lie on one lineage, and some row has two."""
        nodes = functools.cache(self.vocabulary.nodes)
        paths = [tuple(filter(nodes, row)) for row in self._rows(field)]
        return any(path[1:] for path in paths) and all(map(nodes, filter(None, paths)))

    def _may_rank(self, field: Field) -> bool:
        """Whether no row names a class twice, unless the user or the file says that it ranks."""
        if self.given.format == "ranking" or field[0].lower().startswith("top"):
            return True
        if (values := self.file.values(field)).dtype == object:
            return all(len(set(row)) == len(row) for row in self._rows(field))
        rows = (np.sort(block + 0, axis=1) for _, block in blocks(values))
        return not any(((x[:, 1:] == x[:, :-1]) & (x[:, 1:] >= 0)).any() for x in rows)

    def _repeats(self, numbers: Field, names: Field) -> bool:
        """Whether a column of numbers goes one to one with a column of names."""
        if self._width(numbers) > 1 or (self._kinds(numbers), "name" in self._kinds(names)) != (
            {"integer"},
            True,
        ):
            return False
        pairs = {(integer(row[0]), row[-1]) for row in self._rows((*numbers, names[-1])) if row[1:]}
        return all(len(set(side)) == len(pairs) for side in zip(*pairs, strict=True))

    def _has_row_per_rank(self, field: Field) -> bool:
        """Whether ids repeat, but never with the same answer."""
        if not self.given.is_predicted or not (found := rank_columns(self.file)):
            return False
        return len(set(map(tuple, self.file.values([found[0], *field]).tolist()))) == len(self.file)
