"""The specs that fit a file's headings, the kinds of its cells, and what the user has said.

Headings say which fields may be meant, and the cells of a field say which formats it may have.
"""

import dataclasses
import re
from collections.abc import Collection, Sequence

from hierjax.errors import InputError
from hierjax.io.cells import column_key, is_file_name
from hierjax.io.predictions.columns import Columns, as_texts, blocks, integer
from hierjax.io.predictions.fields import Field
from hierjax.io.predictions.headings import is_ranked, role_of, series
from hierjax.io.predictions.options import FileSpec
from hierjax.io.predictions.readers import MAX_RANKS, rank_columns, scores_beside
from hierjax.io.predictions.speciesnet import is_taxon
from hierjax.io.predictions.vocabulary import Vocabulary

_OWN_FIELDS = {"input", "label", "probability", "node", "node_probability"}
_MATRIX_FORMATS = ("scores", "one-hot", "multi-hot")
_TOP_K = re.compile(r"top(k|\d+)?")


class Proposer:
    """Proposes the specs of one file.

    Args:
      given: What the user said, which is final.
      taken: The headings that have another role: ids, or the other half of a shared file.
      count: The number of classes.
      has_list: Whether the user listed the classes, and so may have got their order wrong.

    Attributes:
      doubt: After `specs`, why none of them may be accepted unaided, if that is so.
    """

    def __init__(
        self,
        file: Columns,
        vocabulary: Vocabulary,
        given: FileSpec,
        *,
        taken: Collection[str],
        count: int,
        has_list: bool,
    ) -> None:
        self.file, self.vocabulary, self.given = file, vocabulary, given
        self.count, self.has_list, self.doubt = count, has_list, ""
        self.field = Field(file, vocabulary, ()).of
        self.free = [self.field(key) for key in file.fields if key not in taken]

    def specs(self) -> list[FileSpec]:
        file, given = self.file, self.given
        if named := self._named_format():
            shapes = [(named[0], self.field(*file.named(given.columns or named[1:])))]
        else:
            shapes = [(name, field) for field in self._fields() for name in self._formats(field)]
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
            dataclasses.replace(given, format=name, columns=field.keys, numbers=numbers)
            for name, field in shapes
            for numbers in ([""] if name in _MATRIX_FORMATS else self._number_forms(field))
        ]
        keys = ("format", "columns", "numbers")
        shared = tuple(key for key in keys if len({getattr(x, key) for x in specs} - {""}) < 2)
        return [dataclasses.replace(spec, unsaid=shared) for spec in specs]

    def _named_format(self) -> tuple[str, str] | None:
        """A format that has its own column, if the user or its signature names it."""
        file, given = self.file, self.given
        taxa = ("prediction", "classifications.classes") if given.is_predicted else ("label",)
        key = next((key for key in taxa if key in file.fields), next(iter(file.fields)))
        cells = self.field(key).top
        # A path of seven ranks is a label like any other, and a class may be named like a file.
        unknown = [cell for cell in cells if not self.vocabulary.nodes(cell)]
        is_alone = len(file.fields) == 1 and not given.is_predicted
        signatures = {
            ("lists" if file.layout == "arff" else "images", "label"): file.layout,
            ("speciesnet", key): key in taxa and any(map(is_taxon, unknown)),
            ("hierjax", "label"): given.is_predicted and file.fields.keys() >= _OWN_FIELDS,
            ("paths", key): is_alone and unknown == cells and any(map(is_file_name, cells)),
        }
        for (name, column), fits in signatures.items():
            if name == given.format or (fits and not given.format):
                return name, column
        return None

    def _fields(self) -> list[Field]:
        """The fields that may be meant."""
        given = self.given
        if given.columns:
            return [self.field(*self.file.named(given.columns)).as_levels()]
        labels = self._label_fields()
        if matrices := [field for field in self._matrices() if self._outranks(field, labels)]:
            if given.format or not given.is_predicted or _is_vouched_for(matrices[0]):
                return matrices
            # Numbers under no telling heading may start with ids, or be features.
            after_ids = matrices[0].keys[1:]
            return matrices + [x for x in labels if x.keys == after_ids or x.role == "predicted"]
        # Numbers that go one to one with names are no rivals, but a check on the listed order.
        twins = [field for field in labels if any(map(field.numbers, labels))]
        fields = [field for field in labels if field not in twins]
        if fields[1:] and not (given.is_predicted and fields[0].width > 1):
            self.doubt = "no heading says that this column is the one"
        return fields + twins if self.has_list else fields

    def _matrices(self) -> list[Field]:
        """The fields of several numbers. Those that a heading vouches for replace the others."""
        roles = ("score", "output", "predicted") if self.given.is_predicted else ("true", "label")
        numeric = [
            field
            for field in self.free
            if field.is_numeric
            and (field.role in (*roles, "") or field.keys[0] in self.file.headers)
        ]
        fields = [
            x for x in numeric + self._runs(numeric) if self._formats(x)[0] in _MATRIX_FORMATS
        ]
        return list(filter(_is_vouched_for, fields)) or fields

    def _outranks(self, matrix: Field, labels: Sequence[Field]) -> bool:
        """Whether a matrix is what the file is for, rather than something beside its labels."""
        if self.given.format:
            return self.given.format in _MATRIX_FORMATS
        others = [field for field in labels if set(field.keys).isdisjoint(matrix.keys)]
        if not self.given.is_predicted:  # Beside a column of labels, marks may be predictions.
            return not any(field.role for field in others)
        if matrix.is_headed or not labels:
            return True
        if matrix.width == self.count:
            # Scores belong to a list beside them if they are sorted, or if it never changes.
            lists = [x for x in others if scores_beside(self.file, x.keys) == matrix.keys]
            return not any(matrix.is_sorted or (x.has_names and not x.rows[1:]) for x in lists)
        # Scores of the wrong width must be an error, unless the labels are beyond doubt.
        are_clear = any(x.role or x.width > 1 or x.keys == matrix.keys[:-1] for x in labels)
        return not are_clear and not matrix.is_whole

    def _label_fields(self) -> list[Field]:
        """The fields of names or whole numbers that have the best claim by their headings."""
        fields = self._label_columns()
        names = [field for field in fields if field.has_names]
        numbers = [field for field in fields if field.is_whole and field.role != "score"]
        own = sorted(filter(self._is_own, fields), key=lambda field: -field.width)
        known = [field for field in numbers if all(map(self.vocabulary.knows, field.top))]
        runs = self._runs(names + known if names else numbers)
        if rankings := [x for x in runs if "ranking" in self._formats(x) and self._may_rank(x)]:
            after_ids = [field for field in runs if field.width == 1]
            return rankings + after_ids + [x for x in own if x.keys[0] not in rankings[0].keys]

        # Beside a heading of labels, another column counts only if it has nothing but names.
        pure = [field for field in names if field.kinds == {"name"}]
        if general := [field for field in fields if field.role == "label"]:
            general += pure + [field for field in numbers if field.role == "output"]
        if headed := own or general:
            found = [field for field in headed if field in names + numbers] or headed
        else:
            found = names or [field for field in fields if not field.is_distinct] or fields[-1:]
        if not self.given.is_predicted:  # A name says more than the number beside it.
            found += [field for field in pure if any(x.numbers(field) for x in found)]
        found = list(dict.fromkeys(found))

        levels = self.field(*(field.keys[0] for field in found if field.has_names)).as_levels()
        if levels.keys[1:] and levels.holds_paths:
            return [levels, *(field for field in found if field.is_whole)]
        sets = [x for x in runs if x.width > 1 and self.field(x.keys[0]) in found]
        return found if self.given.is_predicted else found + sets

    def _label_columns(self) -> list[Field]:
        """The single columns that neither their heading nor their cells rule out."""
        roles = ("predicted", "output", "score") if self.given.is_predicted else ("true",)

        def may_hold_labels(field: Field) -> bool:
            if field.role in (*roles, "label", ""):
                return field.has_names or field.role != "score"
            # timm heads the number of the predicted class "index". Unlike a row's, it repeats.
            is_timm = column_key(field.keys[0]) == "index" and not field.is_distinct
            return (is_timm and self.given.is_predicted) or (
                len(self.file.fields) == 1 and field.role not in ("true", "predicted")
            )

        fields = [field for field in self.free if may_hold_labels(field) and not field.is_headed]
        # A stray fraction in a file's only column is a fault to report.
        return [
            x
            for x in fields
            if x.has_names or "fraction" not in x.kinds or x.width == len(self.free) == 1
        ]

    def _is_own(self, field: Field) -> bool:
        """Whether the heading says that it holds just what is wanted."""
        key = column_key(field.keys[0])
        if self.given.is_predicted:
            return field.role == "predicted" or (field.width > 1 and bool(_TOP_K.fullmatch(key)))
        return field.role == "true" or key == "label"

    def _runs(self, fields: Sequence[Field]) -> list[Field]:
        """The series among these columns. Without a header, the first column may hold ids."""
        runs, whole = [], series(x.keys[0] for x in self.free if x.width == 1)
        for stem, some in series(x.keys[0] for x in fields if x.width == 1).items():
            # A faulty column must not drop out of a series, or the second best would be the best.
            keys = some if stem == "column" else whole.get(stem, some)
            if is_ranked(stem) or role_of(stem) == "score" or scores_beside(self.file, keys):
                runs.append(self.field(*keys))
            first = self.field(keys[0])
            if keys[0] == "column 1" and first.is_whole and first.is_distinct:
                runs.append(self.field(*keys[1:]))
        return runs

    def _formats(self, field: Field) -> list[str]:
        """The formats that the cells of a field allow."""
        if field.width == 1 or field.holds_paths:
            return ["row-per-rank" if self._has_row_per_rank(field) else "labels"]
        are_amounts = field.is_headed or (field.is_numeric and "fraction" in field.kinds)
        if not self.given.is_predicted:
            are_marks = field.is_numeric and set(map(integer, field.top)) <= {0, 1, None}
            if not (are_amounts or are_marks):
                return ["lists"]
            marks = blocks(self.file.numbers(field.keys, are_marks=True))
            return ["multi-hot" if any((x == 1).sum(1).max() > 1 for _, x in marks) else "one-hot"]
        if are_amounts or (field.is_numeric and not self._may_rank(field)):
            return ["scores"]
        is_full = field.is_numeric and field.width == self.count
        is_open = is_full and not scores_beside(self.file, field.keys)
        return ["scores", "ranking"] if is_open else ["ranking"]

    def _may_rank(self, field: Field) -> bool:
        is_stated = self.given.format == "ranking" or field.keys[0].lower().startswith("top")
        return is_stated or not field.has_repeats

    def _has_row_per_rank(self, field: Field) -> bool:
        """Whether ids repeat, but never with the same answer."""
        if not self.given.is_predicted or not (found := rank_columns(self.file)):
            return False
        answers = self.file.values([found[0], *field.keys]).tolist()
        return len(set(map(tuple, answers))) == len(answers)

    def _number_forms(self, field: Field) -> list[str]:
        """What the labels may mean if they are numbers."""
        if field.has_names or "integer" not in field.kinds:
            return [""]
        known = set(
            filter(
                self.vocabulary.nodes,
                set(as_texts(self.file.values(field.keys)[:, :MAX_RANKS]).flat),
            )
        )
        if None in map(integer, known):
            return [""]
        # The flag speaks for both files, though only one of them may have numbers that are names.
        is_moot = self.given.numbers == "names" and self.given.is_predicted and not known
        if self.given.numbers and not is_moot:
            return [self.given.numbers]
        return ["names", "columns"] if known else ["columns"]


def _is_vouched_for(matrix: Field) -> bool:
    return matrix.is_headed or matrix.role != ""
