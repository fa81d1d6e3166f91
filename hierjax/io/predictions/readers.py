"""Reading scores or labels from a file's columns with a complete spec. Nothing here guesses."""

import dataclasses
from collections.abc import Mapping, Sequence

import numpy as np

from hierjax.errors import InputError
from hierjax.hierarchy.affixes import only_counts, without_affixes
from hierjax.hierarchy.label_index import Label, LabelIndex
from hierjax.io.predictions.cell_values import NO_LABELS, folder_of, integer, read_numbers
from hierjax.io.predictions.columns import UNNAMED, Columns, as_texts, blocks, padded
from hierjax.io.predictions.headings import role_of, series
from hierjax.io.predictions.ids import Ids
from hierjax.io.predictions.spec import FileSpec
from hierjax.io.predictions.speciesnet import read_taxa
from hierjax.io.predictions.vocabulary import NONE, ROOT, UNKNOWN, Vocabulary
from hierjax.io.specs import argument

MAX_RANKS = 20

_GIVE_CLASSES = (
    "Give --classes FILE with one name per line, in the order of the model's outputs (or "
    "--classes sorted, for the order of image folders). A guessed order would give wrong metrics "
    "that look right."
)


@dataclasses.dataclass(frozen=True, eq=False)
class Reading:
    """The scores or labels that one spec reads from a file.

    Attributes:
      used: The columns that were read.
      how: A description of the reading, for the user.
      values: Scores [examples, classes], or else nodes of the taxonomy [examples, n], padded with
        `NONE`: one label, a set of true labels, or predicted ones with the best first.
      classes: The model's classes in the order of its columns, if that is known.
      rolled_up: For an answer that names a group, the class that stands for that group itself.
      ids: The columns that may identify the examples. The loader adds them to the chosen reading.
    """

    file: Columns
    spec: FileSpec
    used: tuple[str, ...]
    how: str
    values: np.ndarray
    classes: Sequence[str]
    rolled_up: Mapping[str, str] = dataclasses.field(default_factory=dict)
    ids: Sequence[Ids] = ()

    @property
    def example_ids(self) -> list[str]:
        """The most distinct column of ids, if there is one. Names are preferred to numbers."""
        columns = (ids.cells for ids in self.ids)
        return min(columns, key=lambda ids: (-len(set(ids)), ids[0].isdecimal()), default=[])

    @property
    def has_scores(self) -> bool:
        return self.spec.format == "scores"

    @property
    def is_multilabel(self) -> bool:
        return self.spec.format in ("lists", "multi-hot")


def read(file: Columns, spec: FileSpec, vocabulary: Vocabulary, listed: Sequence[str]) -> Reading:
    """Reads a file. The classes `listed` by --classes apply if the file does not name its own."""
    used, rolled_up = spec.columns, dict[str, str]()
    if spec.format == "scores":
        values = file.numbers(used)
        classes = _column_classes(file, spec, values, vocabulary, listed)
        how = f"scores for {len(classes):,} classes{_found_in(used)}"
        return Reading(file, spec, used, how, values, classes)
    if spec.format in ("one-hot", "multi-hot"):
        labels = _hot_classes(file, spec, vocabulary, listed)
        how = f"{spec.format} labels{_found_in(used)}"
    elif spec.format == "ranking":
        labels, used, how = _ranked(file, spec)
    elif spec.format == "row-per-rank":
        file, labels, used, how = _row_per_rank(file, spec, vocabulary)
    elif spec.format == "lists":
        labels, how = as_texts(file.values(used)), f"lists of labels{_found_in(used)}"
    elif spec.format == "paths":
        labels = padded([folder_of(path)] for path in as_texts(file.values(used))[:, 0])
        used, how = (), "files, labelled by their folders"  # They are ids as well.
    elif spec.format == "speciesnet":
        labels, rolled_up, remark = read_taxa(file, spec, vocabulary)
        how = f"SpeciesNet's taxa{_found_in(used)}{remark}"
    else:
        labels = _paths(file, used, vocabulary)
        how = {
            "labels": f"{'predicted' if spec.is_predicted else 'true'} labels{_found_in(used)}",
            "hierjax": f"answers of hierjax predict{_found_in(used)}",
            "images": f"images ({file.layout})",
        }[spec.format]
    if spec.numbers.startswith("columns"):
        how += f", as columns counted from {int(spec.numbers != 'columns')}"
    order = file.order or listed
    nodes = _nodes(labels, file, spec, vocabulary, order)
    return Reading(file, spec, used, how, nodes, order, rolled_up)


def _column_classes(
    file: Columns, spec: FileSpec, values: np.ndarray, vocabulary: Vocabulary, listed: Sequence[str]
) -> Sequence[str]:
    """The class of each column of a matrix."""
    path, index, nodes = file.path, vocabulary.selection.labels, vocabulary.nodes
    headings = file.headers.get(spec.columns[0]) or (spec.columns if spec.columns[1:] else ())
    header = [] if file.has_header is False else without_affixes(headings, vocabulary.knows)
    if only_counts(header) and header != list(listed):
        # A header such as 0, 1, 2 names classes only if it names exactly all of them.
        named = sorted(node for name in header for node in nodes(name))
        are_all = named == sorted(vocabulary.selection.listed) or not header[0].isdecimal()
        if len(named) != len(header) or not are_all:
            header = []
        elif listed and header[0].isdecimal():
            raise InputError(
                f"The header of {path} counts {header[0]}, {header[1]}, ..., which may name the "
                "classes or only number the columns, and --classes gives another order. Drop the "
                "header or --classes."
            )
    is_table, header = bool(header), header or list(file.order)
    if not (classes := header or listed):
        raise InputError(f"{path} does not say which class each column is. {_GIVE_CLASSES}")
    if len(classes) != values.shape[1]:
        message = f"{path} has {values.shape[1]:,} columns for {len(classes):,} classes."
        if len(classes) == len(values):
            message += " It looks transposed: each row must be one example."
        raise InputError(message)
    if unknown := [column for column, name in enumerate(header) if not nodes(name)]:
        advice = ""
        if is_table:
            skip = argument(tuple(headings[i].strip() for i in unknown), flag="--skip-columns")
            advice = f" To leave out columns that are not classes, give {skip}"
        _refuse(index, header[unknown[0]], f"The header of {path}", advice)
    odd = {*map(nodes, header)} ^ {*map(nodes, listed)} if header and listed else ()
    if odd and spec.is_predicted:
        raise InputError(
            f"Of the header of {path} and --classes, only one has {index.names[min(odd)[0]]!r}. "
            "The header is enough, so drop --classes."
        )
    return classes


def _hot_classes(
    file: Columns, spec: FileSpec, vocabulary: Vocabulary, listed: Sequence[str]
) -> np.ndarray:
    """The classes of each row's 1s."""
    values, rows = file.numbers(spec.columns, allow_booleans=True), []
    classes = np.array(_column_classes(file, spec, values, vocabulary, listed), object)
    for part, block in blocks(values):
        is_valid = np.isin(block, (0, 1)).all(axis=1)
        is_valid &= (block.sum(axis=1) == 1) | (spec.format == "multi-hot")
        if not is_valid.all():
            raise InputError(
                f"{file.where(part.start + int(is_valid.argmin()))} is not {spec.format}. Give "
                "each example one 1 among 0s, or any number of them with --label-format multi-hot. "
                "Scores and rankings go to --predictions."
            )
        rows += [classes[row > 0] for row in block]
    return padded(rows)


def _paths(file: Columns, columns: Sequence[str], vocabulary: Vocabulary) -> np.ndarray:
    """One label for each row. Several columns, or the items of a list, are its path."""
    if (texts := as_texts(file.values(columns))).shape[1] == 1:
        return texts

    def path(row: list[str]) -> Label:
        # A model that gives no answer at the lowest levels has still answered above them.
        answers = [cell for cell in row if cell and not vocabulary.abstains(cell)]
        *above, last = answers or [max(row)]
        # A table may have ranks that the taxonomy leaves out.
        above = list(filter(vocabulary.knows, above)) if columns[1:] else above
        return (*above, last) if above else last

    return np.fromiter(map(path, texts.tolist()), object, len(texts))[:, None]


def scores_beside(file: Columns, ranked: Sequence[str]) -> tuple[str, ...]:
    """The scores of a top-k list: as many in another field, or prob_1 for label_1 and so on."""
    if ranked[1:] and tuple(ranked) not in series(ranked).values():
        return ()
    fields = {key: (key,) for key in file.fields} | series(file.fields)
    widths = {key: values.shape[1] for key, values in file.fields.items()}
    for name, keys in fields.items():
        is_alike = sum(map(widths.__getitem__, keys)) == sum(map(widths.__getitem__, ranked))
        if role_of(name) == "score" and is_alike and keys != tuple(ranked):
            return keys
    return ()


def _ranked(file: Columns, spec: FileSpec) -> tuple[np.ndarray, tuple[str, ...], str]:
    """Lists in the order of any scores beside them, since `numpy.argsort` puts the best last."""
    values, order = file.values(spec.columns), None
    how = f"top {min(values.shape[1], MAX_RANKS)}{_found_in(spec.columns)}"
    is_padding = (values == "") if values.dtype == object else np.isin(values, NO_LABELS)
    if beside := () if spec.rank_order else scores_beside(file, spec.columns):
        order = -file.numbers(beside, allow_booleans=True).astype(float)
        how += f", ordered by the scores{_found_in(beside)}"
    elif spec.rank_order == "best-last":
        order, how = -np.arange(values.shape[1]), f"{how}, the best last"
    if order is not None:
        columns = np.argsort(np.where(is_padding, np.inf, order), axis=1, kind="stable")
        values = np.take_along_axis(values, columns, axis=1)
    return as_texts(values[:, :MAX_RANKS]), spec.columns + beside, how


def rank_columns(file: Columns) -> tuple[str, str] | None:
    """The columns of ids and of ranks or scores, if ids repeat and there are such columns."""
    ranks = [key for key, cells in file.plain("rank").items() if integer(cells[0]) is not None]
    # Row numbers are not ids, and timm calls its column of class numbers "index".
    ids = {k: len(set(x)) for k, x in file.plain("id").items() if k not in ("index", "Unnamed: 0")}
    order = ranks or list(file.plain("score"))
    if not order or not ids or max(ids.values()) == len(file):
        return None
    return max(ids, key=ids.__getitem__), order[0]


def _row_per_rank(
    file: Columns, spec: FileSpec, vocabulary: Vocabulary
) -> tuple[Columns, np.ndarray, tuple[str, ...], str]:
    """The file with one row for each id, and each id's labels, the best first."""
    if not (found := rank_columns(file)):
        raise InputError(f"{file.path} needs an 'id' that repeats, and a 'score' or a 'rank'.")
    (key, order), cells = found, file.plain()
    numbers = read_numbers(cells[order], lambda row: f"{file.where(row)}, column {order!r}")
    if np.isnan(numbers).any():
        raise InputError(f"{file.where(int(np.isnan(numbers).argmax()))} has a NaN as {order!r}.")
    ranked: dict[str, list[int]] = {name: [] for name in cells[key]}
    ranks = numbers if role_of(order) == "rank" else -numbers
    for row in np.argsort(ranks, kind="stable").tolist():
        ranked[cells[key][row]].append(row)
    width = min(max(map(len, ranked.values())), MAX_RANKS)
    rows = np.array([(rows + [-1] * width)[:width] for rows in ranked.values()])
    labels = np.append(_paths(file, spec.columns, vocabulary), "")[rows]
    examples = dataclasses.replace(
        file,
        fields={name: values[rows[:, 0]] for name, values in file.fields.items()},
        lines=file.lines and [file.lines[row] for row in rows[:, 0]],
    )
    how = f"top {width}{_found_in(spec.columns)}, a row for each, ordered by {order!r}"
    return examples, labels, (*spec.columns, order), how


def _nodes(
    labels: np.ndarray, file: Columns, spec: FileSpec, vocabulary: Vocabulary, order: Sequence[str]
) -> np.ndarray:
    """The node of each label. Only the runners-up of a ranking may be unknown."""
    index, topology = vocabulary.selection.labels, vocabulary.selection.topology
    if are_columns := spec.numbers.startswith("columns"):
        if not order:
            raise InputError(
                f"{file.path} holds numbers, and nothing says which class each is. {_GIVE_CLASSES}"
            )
        index = index.with_class_list(order, first=int(spec.numbers != "columns"))
    classes = np.array([node for name in order for node in vocabulary.nodes(name)], int)
    of_model = {*classes.tolist(), *np.flatnonzero(topology.above(classes)).tolist()}

    def node_of(label: Label) -> int:
        if vocabulary.abstains(label) and (spec.is_predicted or label == "root"):
            return ROOT if spec.is_predicted else NONE
        nodes = index.candidates(label) if label else ()
        if not nodes and (not label or integer(label) in NO_LABELS):
            return NONE
        # Of several nodes with one name, those that the model lacks are not meant.
        nodes = [node for node in nodes if len(nodes) == 1 or node in of_model]
        return nodes[0] if len(nodes) == 1 else UNKNOWN

    found = {label: node_of(label) for label in dict.fromkeys(labels.flat)}
    nodes = np.array([found[label] for label in labels.flat], np.int32).reshape(labels.shape)
    nodes[:, 1:][labels[:, 1:] == ""] = NONE  # Padding, even with --no-answer ''.
    for row, column in np.argwhere(nodes[:, : 1 if spec.is_predicted else None] == UNKNOWN)[:1]:
        label, advice = labels[row, column], ""
        word = label if isinstance(label, str) else label[-1]
        if are_columns and integer(label) == len(order) and 0 not in map(integer, found):
            advice = " If they count from 1, give --labels-are columns-from-1."
        elif spec.is_predicted and not index.knows(word):
            advice = f" If it stands for no answer, give {argument(word, flag='--no-answer')}"
        elif are_columns:
            advice = " Write -1 for no label."
        _refuse(index, label, file.where(row), advice)
    if (nodes == NONE).all():
        raise InputError(f"{file.path} holds no label.")
    index.nodes(label for label in found if len(index.candidates(label)) == 1)  # Logs spellings.
    return nodes


def _refuse(index: LabelIndex, label: Label, where: str, advice: str) -> None:
    """Raises the index's error for a label that has no single node, with its location."""
    try:
        index.node(label)
    except InputError as error:
        raise InputError(f"{where}: {error}{advice}") from None


def _found_in(headings: Sequence[str]) -> str:
    """The end of a line on how a file was read."""
    if tuple(headings) == (UNNAMED,):
        return ""
    return f" in {headings[0]!r}" + (f" to {headings[-1]!r}" if headings[1:] else "")
