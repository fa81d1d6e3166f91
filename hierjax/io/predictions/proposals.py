"""The specs that fit a file's headings, the kinds of its cells, and what the user has said.

Headings say which columns may be meant, and their cells say which formats they may have.
"""

import dataclasses
import functools
import re
from collections.abc import Collection, Sequence

from hierjax.errors import InputError
from hierjax.io.predictions.candidate_columns import Candidate
from hierjax.io.predictions.cell_values import integer
from hierjax.io.predictions.columns import Columns, as_texts, blocks
from hierjax.io.predictions.headings import is_ranked, role_of, series
from hierjax.io.predictions.readers import MAX_RANKS, rank_columns, scores_beside
from hierjax.io.predictions.spec import FileSpec
from hierjax.io.predictions.speciesnet import is_taxon
from hierjax.io.predictions.vocabulary import Vocabulary
from hierjax.io.tabular.cells import column_key, is_file_name

_PREDICT_COLUMNS = {"input", "label", "probability", "node", "node_probability"}
_MATRIX_FORMATS = ("scores", "one-hot", "multi-hot")
_TOP_K = re.compile(r"top(k|\d+)?")


@dataclasses.dataclass(frozen=True)
class Proposer:
    """Proposes the specs of one file.

    Attributes:
      given: The flags for this file, which are final.
      taken: The headings that have another role: ids, or the other half of a shared file.
    """

    file: Columns
    vocabulary: Vocabulary
    given: FileSpec
    taken: Collection[str]
    num_classes: int

    def specs(self) -> tuple[list[FileSpec], str]:
        """The specs, and why the user must choose one even if only one is valid, or else ""."""
        file, given, doubt = self.file, self.given, ""
        if named := self._named_format():
            pairs = [(named[0], self._candidate(*file.named(given.columns or named[1:])))]
        else:
            candidates, doubt = self._candidates()
            pairs = [(name, x) for x in candidates for name in self._formats(x)]
        if given.format:
            stated = [(given.format, x) for _, x in pairs]
            pairs = [pair for pair in pairs if pair in stated] or stated
        if not pairs:
            first = [cells[0] for cells in file.plain().values()]
            raise InputError(
                f"Cannot tell which column of {file.path} holds the {given.noun}s. It has "
                f"{[*file.fields]!r:.200}, and its first row is {first!r:.200}. Name it with "
                f"--{given.noun}-column."
            )
        specs = [
            dataclasses.replace(given, format=name, columns=candidate.keys, numbers=numbers)
            for name, candidate in pairs
            for numbers in ([""] if name in _MATRIX_FORMATS else self._number_forms(candidate))
        ]
        keys = ("format", "columns", "numbers")
        shared = tuple(key for key in keys if len({getattr(x, key) for x in specs} - {""}) < 2)
        return [dataclasses.replace(spec, hidden=shared) for spec in specs], doubt

    def _candidate(self, *keys: str) -> Candidate:
        return Candidate(self.file, self.vocabulary, keys)

    @functools.cached_property
    def _free(self) -> list[Candidate]:
        return [self._candidate(key) for key in self.file.fields if key not in self.taken]

    def _named_format(self) -> tuple[str, str] | None:
        """A format that has its own column, if the user or its signature names it."""
        file, given = self.file, self.given
        taxa = ("prediction", "classifications.classes") if given.is_predicted else ("label",)
        key = next((key for key in taxa if key in file.fields), next(iter(file.fields)))
        cells = self._candidate(key).sample
        # A path of seven ranks is a label like any other, and a class may be named like a file.
        unknown = [cell for cell in cells if not self.vocabulary.nodes(cell)]
        is_alone = len(file.fields) == 1 and not given.is_predicted
        signatures = {
            ("lists" if file.layout == "arff" else "images", "label"): file.layout,
            ("speciesnet", key): key in taxa and any(map(is_taxon, unknown)),
            ("hierjax", "label"): given.is_predicted and file.fields.keys() >= _PREDICT_COLUMNS,
            ("paths", key): is_alone and unknown == cells and any(map(is_file_name, cells)),
        }
        for (name, column), fits in signatures.items():
            if name == given.format or (fits and not given.format):
                return name, column
        return None

    def _candidates(self) -> tuple[list[Candidate], str]:
        """The columns that may be meant, and any doubt about them."""
        given = self.given
        if given.columns:
            return [self._candidate(*self.file.named(given.columns)).in_level_order()], ""
        labels = self._label_candidates()
        if matrices := [x for x in self._matrices() if self._is_preferred(x, labels)]:
            if given.is_predicted and not given.format and not _is_identified(matrices[0]):
                # Numbers that no heading identifies may start with ids, or be features.
                after_ids = matrices[0].keys[1:]
                matrices += [x for x in labels if x.keys == after_ids or x.role == "predicted"]
            return matrices, ""
        # Numbers that encode a column of names matter only as a check on the order of --classes.
        codes = [x for x in labels if any(map(x.encodes, labels))]
        labels = [x for x in labels if x not in codes]
        is_certain = len(labels) < 2 or (given.is_predicted and labels[0].width > 1)
        doubt = "" if is_certain else "no heading says that this column is the one"
        return labels + codes if self.vocabulary.options.classes else labels, doubt

    def _matrices(self) -> list[Candidate]:
        """The candidates of several numbers. If some are identified by a heading, only those."""
        roles = ("score", "output", "predicted") if self.given.is_predicted else ("true", "label")
        allowed = [
            x for x in self._free if x.role in (*roles, "") or x.keys[0] in self.file.headers
        ]
        numeric = [x for x in allowed if x.is_numeric]
        found = [
            x for x in numeric + self._series(numeric) if self._formats(x)[0] in _MATRIX_FORMATS
        ]
        return list(filter(_is_identified, found)) or found

    def _is_preferred(self, matrix: Candidate, labels: Sequence[Candidate]) -> bool:
        """Whether to read this matrix rather than the file's columns of labels."""
        if self.given.format:
            return self.given.format in _MATRIX_FORMATS
        others = [x for x in labels if set(x.keys).isdisjoint(matrix.keys)]
        if not self.given.is_predicted:  # Beside a column of labels, 0s and 1s may be predictions.
            return not any(x.role for x in others)
        if matrix.has_class_header or not labels:
            return True
        if matrix.width == self.num_classes:
            # Scores belong to a list beside them if they are sorted, or if it never changes.
            lists = [x for x in others if scores_beside(self.file, x.keys) == matrix.keys]
            return not any(matrix.is_sorted or (x.has_names and not x.rows[1:]) for x in lists)
        # Scores of the wrong width must be an error, unless the labels are beyond doubt.
        are_clear = any(x.role or x.width > 1 or x.keys == matrix.keys[:-1] for x in labels)
        return not are_clear and not matrix.is_integer

    def _label_candidates(self) -> list[Candidate]:
        """The candidates of names or whole numbers: rankings, paths, single columns or sets."""
        columns = list(filter(self._may_hold_labels, self._free))
        names = [x for x in columns if x.has_names]
        numbers = [x for x in columns if x.is_integer and x.role != "score"]
        known = [x for x in numbers if all(map(self.vocabulary.knows, x.sample))]
        runs = self._series(names + known if names else numbers)
        exact = sorted(filter(self._has_exact_heading, columns), key=lambda x: -x.width)
        if rankings := [x for x in runs if "ranking" in self._formats(x) and self._may_rank(x)]:
            after_ids = [x for x in runs if x.width == 1]
            return rankings + after_ids + [x for x in exact if x.keys[0] not in rankings[0].keys]

        # Beside a heading such as "class", another column counts only if it has nothing but names.
        only_names = [x for x in names if x.kinds == {"name"}]
        if generic := [x for x in columns if x.role == "label"]:
            generic += only_names + [x for x in numbers if x.role == "output"]
        if headed := exact or generic:
            found = [x for x in headed if x in names + numbers] or headed
        else:
            found = names or [x for x in columns if not x.is_distinct] or columns[-1:]
        if not self.given.is_predicted:  # A name says more than the number beside it.
            found += [name for name in only_names if any(x.encodes(name) for x in found)]
        found = list(dict.fromkeys(found))

        levels = self._candidate(*(x.keys[0] for x in found if x.has_names)).in_level_order()
        if levels.keys[1:] and levels.holds_paths:
            return [levels, *(x for x in found if x.is_integer)]
        sets = [x for x in runs if x.width > 1 and self._candidate(x.keys[0]) in found]
        return found if self.given.is_predicted else found + sets

    def _may_hold_labels(self, column: Candidate) -> bool:
        """Whether neither its heading nor its cells rule the column out."""
        is_predicted, role = self.given.is_predicted, column.role
        if role in ("true", "predicted"):
            fits = is_predicted == (role == "predicted")
        elif is_predicted and role == "score":
            fits = column.has_names
        elif role in ("label", "") or (is_predicted and role == "output"):
            fits = True
        else:  # timm calls the predicted class's number "index". Unlike a row's, it repeats.
            is_index = is_predicted and column_key(column.keys[0]) == "index"
            fits = len(self.file.fields) == 1 or (is_index and not column.is_distinct)
        if not fits or column.has_class_header:
            return False
        # A stray fraction in a file's only column is a fault to report.
        is_alone = column.width == len(self._free) == 1
        return column.has_names or "fraction" not in column.kinds or is_alone

    def _has_exact_heading(self, column: Candidate) -> bool:
        """Whether the heading says "predicted" for predictions, or "true" for labels."""
        key = column_key(column.keys[0])
        if self.given.is_predicted:
            return column.role == "predicted" or (column.width > 1 and bool(_TOP_K.fullmatch(key)))
        return column.role == "true" or key == "label"

    def _series(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """The series among these columns. Without a header, the first column may hold ids."""
        runs, whole = [], series(x.keys[0] for x in self._free if x.width == 1)
        for stem, some in series(x.keys[0] for x in candidates if x.width == 1).items():
            # A faulty column must not drop out of a series, or the second best would be the best.
            keys = some if stem == "column" else whole.get(stem, some)
            if is_ranked(stem) or role_of(stem) == "score" or scores_beside(self.file, keys):
                runs.append(self._candidate(*keys))
            first = self._candidate(keys[0])
            if keys[0] == "column 1" and first.is_integer and first.is_distinct:
                runs.append(self._candidate(*keys[1:]))
        return runs

    def _formats(self, candidate: Candidate) -> list[str]:
        """The formats that the cells of a candidate allow."""
        if candidate.width == 1 or candidate.holds_paths:
            return ["row-per-rank" if self._has_row_per_rank(candidate) else "labels"]
        has_fractions = candidate.is_numeric and "fraction" in candidate.kinds
        are_scores = candidate.has_class_header or has_fractions
        if not self.given.is_predicted:
            is_binary = candidate.is_numeric and set(map(integer, candidate.sample)) <= {0, 1, None}
            if not (are_scores or is_binary):
                return ["lists"]
            rows = blocks(self.file.numbers(candidate.keys, allow_booleans=True))
            return ["multi-hot" if any((x == 1).sum(1).max() > 1 for _, x in rows) else "one-hot"]
        if are_scores or (candidate.is_numeric and not self._may_rank(candidate)):
            return ["scores"]
        is_full = candidate.is_numeric and candidate.width == self.num_classes
        is_open = is_full and not scores_beside(self.file, candidate.keys)
        return ["scores", "ranking"] if is_open else ["ranking"]

    def _may_rank(self, candidate: Candidate) -> bool:
        is_stated = self.given.format == "ranking" or candidate.keys[0].lower().startswith("top")
        return is_stated or not candidate.has_repeats

    def _has_row_per_rank(self, candidate: Candidate) -> bool:
        """Whether ids repeat, but never with the same answer."""
        if not self.given.is_predicted or not (found := rank_columns(self.file)):
            return False
        answers = self.file.values([found[0], *candidate.keys]).tolist()
        return len(set(map(tuple, answers))) == len(answers)

    def _number_forms(self, candidate: Candidate) -> list[str]:
        """What the labels may mean if they are numbers."""
        if candidate.has_names or "integer" not in candidate.kinds:
            return [""]
        cells = set(as_texts(self.file.values(candidate.keys)[:, :MAX_RANKS]).flat)
        known = set(filter(self.vocabulary.nodes, cells))
        if None in map(integer, known):
            return [""]
        # --labels-are applies to both files, but perhaps only the labels' numbers are names.
        is_for_labels = self.given.numbers == "names" and self.given.is_predicted and not known
        if self.given.numbers and not is_for_labels:
            return [self.given.numbers]
        return ["names", "columns"] if known else ["columns"]


def _is_identified(matrix: Candidate) -> bool:
    """Whether its headings name classes or have a role, such as "logits"."""
    return matrix.has_class_header or matrix.role != ""
