"""Signs in the labels that another model's predictions were misread. Most are refusals."""

import itertools
from collections.abc import Iterator

import numpy as np
import scipy  # It loads each submodule on first use, which shortens a command's start.
from scipy import sparse

from hierjax.errors import InputError
from hierjax.evaluation import per_example
from hierjax.evaluation.results import Results
from hierjax.hierarchy import Hierarchy
from hierjax.io.predictions.cell_values import NO_LABELS, folder_of, integer
from hierjax.io.predictions.columns import as_texts, best_columns
from hierjax.io.predictions.headings import role_of
from hierjax.io.predictions.loading import Paired
from hierjax.io.predictions.readers import Reading
from hierjax.io.predictions.scores import ScoreKind, which_kind
from hierjax.io.predictions.spec import FileSpec, FlagSpec
from hierjax.io.predictions.vocabulary import NONE, Vocabulary
from hierjax.io.resolve import ambiguous
from hierjax.io.tabular.cells import is_file_name

_STANDARD_ERRORS, _SIGNIFICANCE = 2.5, 0.001
_REVERSED_RATIO = 3
_ENOUGH_EXAMPLES = 100
_TOO_MANY_TO_BE_PERFECT = 30
_TRUST = "If the files are right as they stand, give --trust-order."


def _is_clearly_positive(gains: np.ndarray) -> bool:
    """McNemar's test, on what each example gains by another reading."""
    return bool(gains.sum() > _STANDARD_ERRORS * np.sqrt(np.square(gains).sum()))


def _hits_above_chance(predicted: np.ndarray, labels: np.ndarray) -> tuple[float, bool]:
    """How many more hits there are than with shuffled labels, and whether clearly more.

    The binomial test is exact, since a normal approximation errs on few examples.
    """
    chances = np.bincount(labels, minlength=predicted.max(initial=0) + 1)[predicted] / len(labels)
    hits = int(np.sum(predicted == labels))
    is_clear = (
        hits > 0 and scipy.special.bdtrc(hits - 1, len(labels), chances.mean()) < _SIGNIFICANCE
    )
    return hits - chances.sum(), bool(is_clear)


def _is_reversed(last: np.ndarray, first: np.ndarray, labels: np.ndarray) -> bool:
    """Whether the classes that rank last predict the labels far better than the first ones.

    Hits alone do not show that: a biased model may put a frequent class last in every row.
    """
    (skill, is_clear), (first_skill, _) = (
        _hits_above_chance(last, labels),
        _hits_above_chance(first, labels),
    )
    has_more_hits = _is_clearly_positive((last == labels).astype(float) - (first == labels))
    return has_more_hits and is_clear and skill > _REVERSED_RATIO * first_skill


def check_carried_labels(paired: Paired, vocabulary: Vocabulary) -> None:
    """Refuses predictions that carry other true labels than those they were paired with."""
    found, labels, pairing = paired
    rows, names = np.flatnonzero(pairing.rows >= 0), vocabulary.selection.names
    truth = labels.values[pairing.rows[rows], 0].tolist()
    written = as_texts(labels.file.values(labels.spec.columns)[pairing.rows[rows], -1])
    for cells in _carried_labels(paired, vocabulary):
        first_rows: dict[tuple[str, int, str], int] = {}
        for row, node, text in zip(rows.tolist(), truth, written, strict=True):
            first_rows.setdefault((cells[row], node, text), row)
        node_of: dict[int, int] = {}
        for (carried, node, text), row in first_rows.items():
            if node == NONE or carried == text or (number := integer(carried)) in NO_LABELS:
                continue
            if number is None:  # One of the two may be coarser.
                lineages = [(carried, names[node]), (names[node], carried)]
                agrees = not vocabulary.nodes(carried) or any(map(vocabulary.nodes, lineages))
            elif labels.spec.numbers:
                agrees = number == integer(text)
            else:  # However the file numbers its classes, each number is one class.
                agrees = node_of.setdefault(number, node) == node
            if not agrees:
                raise InputError(
                    f"{found.file.where(row)} carries the label {carried!r}, but the one used is "
                    f"{names[node]!r}, from {labels.file.where(pairing.rows[row])}. Check that the "
                    f"files list the same examples. {_TRUST}"
                )


def _carried_labels(paired: Paired, vocabulary: Vocabulary) -> Iterator[list[str]]:
    """The true labels in a file of predictions: in a column, or as the folders of its images."""
    found, file = paired.predictions, paired.predictions.file
    # Beside predicted labels, a "class" may be one more thing that was predicted.
    headed = file.plain("true") or (file.plain("label") if found.has_scores else {})
    if len(keys := [key for key in headed if key not in found.used]) == 1:
        cells = headed[keys[0]]
        if role_of(keys[0]) == "true" or not _are_best_classes(cells, found, vocabulary):
            yield cells
    for cells in file.plain().values():
        if paired.pairing.is_by_position and is_file_name(cells[0]):
            folders = list(map(folder_of, cells))
            if len(set(folders)) > 1 and all(map(vocabulary.nodes, set(folders))):
                yield folders


def _are_best_classes(cells: list[str], found: Reading, vocabulary: Vocabulary) -> bool:
    """Whether a column beside scores only says which of them is the highest."""
    pairs, nodes = set(zip(cells, best_columns(found.values), strict=True)), vocabulary.nodes
    return all(integer(cell) == k or nodes(cell) == nodes(found.classes[k]) for cell, k in pairs)


def check_not_the_truth(found: Reading, answers: np.ndarray, labels: np.ndarray) -> None:
    """Refuses a "label" that is right in every row, if another column may hold the predictions."""
    file, heading = found.file, found.spec.columns[-1]
    is_neutral = found.spec.format == "labels" and role_of(heading) == "label"
    if not (is_neutral and np.array_equal(answers, labels)):
        return
    others = {k: x for k, x in file.plain("", "output").items() if k not in found.used}
    numbers = set(range(len(found.classes)))
    if len(labels) < _TOO_MANY_TO_BE_PERFECT:
        others = {k: x for k, x in others.items() if numbers.issuperset(map(integer, x))}
    if others:
        choices = [
            (FileSpec(is_predicted=True, columns=(key,)), f"{key}, such as {cells[0]!r:.60}")
            for key, cells in (others | {heading: file.plain()[heading]}).items()
        ]
        cause = f"{file.path}: {heading!r} is right in every row, so it may hold the true labels"
        raise ambiguous(cause, choices)


def check_direction(path: str, ranking: np.ndarray, labels: np.ndarray) -> None:
    """Refuses lists that end with the best class, as `argsort(scores)[:, -5:]` does."""
    first, last = ranking[:, 0], ranking[:, -1]
    if _is_reversed(last, first, labels):
        cause = (
            f"In {path}, the last class of a list is right {np.sum(last == labels):,} times, and "
            f"the first only {np.sum(first == labels):,} times"
        )
        choices = [
            (FlagSpec(rank_order=f"best-{x}"), f"The {x} is the best") for x in ("last", "first")
        ]
        raise ambiguous(cause, choices)


def check_kind(path: str, kind: ScoreKind, lowest: np.ndarray, results: Results) -> None:
    """Refuses scores that were taken for probabilities or logits, if another kind fits better."""
    labels, predicted = results.arrays["labels"], results.arrays["predicted"]
    if _is_reversed(lowest, predicted, labels):
        renamed, _ = _renamed(predicted, labels, results.hierarchy)
        if np.sum(lowest == labels) > np.sum(renamed == labels):
            cause = f"The lowest score of {path} is right far more often than the highest"
            raise which_kind(cause, "distances", kind.name)
    if not (kind.may_be_cosines and _hits_above_chance(predicted, labels)[1]):
        return
    # Cosines are far from 0 for every class, so their union favours the largest group.
    hits = per_example.of_rankings(predicted[:, None], labels, results.hierarchy)["correct"]
    for level, by_class in enumerate(hits.T):
        gains = by_class - results.arrays[f"level{level}/accuracy"]
        if _is_clearly_positive(gains[~np.isnan(gains)]):
            cause = (
                f"As sigmoids, the scores of {path} find the right group at level {level} far less "
                "often than their best class does"
            )
            raise which_kind(cause, "similarities", "sigmoid")


def check_class_order(
    path: str, predicted: np.ndarray, labels: np.ndarray, hierarchy: Hierarchy
) -> None:
    """Refuses predictions that do far better with their classes in another order."""
    renamed, is_better = _renamed(predicted, labels, hierarchy)
    if is_better:
        row = int(np.argmax((renamed == labels) & (predicted != labels)))
        said, meant = (hierarchy.display_names[nodes[row]] for nodes in (predicted, labels))
        raise InputError(
            f"{path} is right {np.sum(predicted == labels):,} times, but "
            f"{np.sum(renamed == labels):,} times with its classes in another order, in which "
            f"{said!r} is {meant!r}. Correct the order of --classes or of the header. For numbers "
            f"that count from 1, give --labels-are columns-from-1. {_TRUST}"
        )


def _renamed(
    predicted: np.ndarray, labels: np.ndarray, hierarchy: Hierarchy
) -> tuple[np.ndarray, bool]:
    """The predictions with their classes in the best order, and whether that is clearly better.

    Each half of the examples chooses the order by which the other half is judged. Every class
    weighs the same, so a model that merely favours the wrong classes gains nothing.
    """
    count, renamed, verdicts = hierarchy.num_classes, predicted.copy(), []
    rows = np.flatnonzero((predicted < count) & (labels < count))
    rows = rows[np.argsort(labels[rows], kind="stable")]
    weights = 1 / np.bincount(labels)[labels]
    for chosen, judged in itertools.permutations([rows[::2], rows[1::2]]):
        confusions = sparse.csr_array(
            (weights[chosen], (predicted[chosen], labels[chosen])), (count, count)
        )
        renamed[judged] = _best_order(confusions)[predicted[judged]]
        other, current = (answers[judged] == labels[judged] for answers in (renamed, predicted))
        verdicts.append(_is_clearly_positive(weights[judged] * (other.astype(float) - current)))
    return renamed, all(verdicts)


def _best_order(confusions: sparse.csr_array) -> np.ndarray:
    """The label for each predicted class that gets the most right. On a tie a class stays."""
    graph = (confusions * 1e6 + sparse.eye_array(confusions.shape[0])).tocsr()
    graph.data = np.ceil(graph.data)
    graph.indices, graph.indptr = (x.astype(np.int32) for x in (graph.indices, graph.indptr))
    return sparse.csgraph.min_weight_full_bipartite_matching(graph, maximize=True)[1]


def near_chance(predicted: np.ndarray, labels: np.ndarray) -> list[str]:
    """A note if shuffled labels would do about as well.

    This is not refused, since no other reading is shown to be better, and a baseline may be random.
    """
    is_varied = min(len(np.unique(predicted)), len(np.unique(labels))) > 1
    if len(labels) < _ENOUGH_EXAMPLES or not is_varied or _hits_above_chance(predicted, labels)[1]:
        return []
    return [
        "The predictions are little better than chance. Their rows were paired with the labels by "
        "position, so check that both files have the same order, or give both a column 'id'."
    ]
