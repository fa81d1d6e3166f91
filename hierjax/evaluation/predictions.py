"""Scoring another classifier: from files of predictions, labels and a taxonomy to `Results`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from hierjax.errors import InputError, listing, warn
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.guarantee import add_guarantee
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import TemperatureScaling
from hierjax.hierarchy import Hierarchy
from hierjax.io.images.decoding import BRIGHTEST, SUFFIXES, load_image
from hierjax.io.predictions import naming
from hierjax.io.predictions.columns import Labels, Scores, blocks, failures
from hierjax.io.predictions.containers import refuse_pickle
from hierjax.io.predictions.loading import example_ids, read_files
from hierjax.io.predictions.options import ClassSource, Options
from hierjax.io.predictions.pairing import compare_own_labels, pair_rows
from hierjax.io.predictions.roles import whole_number
from hierjax.io.predictions.scores import as_batch, as_probabilities, kind_of
from hierjax.kernels import sets
from hierjax.label_sets import has_inner_classes

_ENOUGH_EXAMPLES = 100
_THUMBNAIL_DRAFT = 192

Names = list[list[str | None]]


def evaluate_predictions(
    paths: Sequence[str], options: Options, source: ClassSource | None = None
) -> list[Results]:
    """The results of each file, all against the same labels.

    Every file is read before any is scored, since column numbers must mean the same in all.
    """
    for path in [*paths, options.labels]:
        refuse_pickle(path)
    if len(options.classes) not in (0, 1, len(paths)):
        raise InputError("Give --classes once, or once for each --predictions in the same order.")
    source = source or ClassSource(options)
    lists, vocabulary, choose = source.lists * len(paths), source.vocabulary, source.choose
    counts = [len(listed or vocabulary.taxonomy.classes) for listed in lists[: len(paths)]]
    requests = [options.request(vocabulary, count, predicted=True) for count in counts]
    wanted = options.request(vocabulary, counts[0], predicted=False)
    files, labels = read_files(list(zip(paths, requests, strict=True)), options.labels, wanted)

    orders = list(map(naming.class_order, files, lists))
    if labels.is_several or options.multilabel:
        pairs = zip(files, orders, strict=True)
        return [_score_sets(found, order, labels, options, source) for found, order in pairs]
    (truth,), notes = naming.as_names(labels, [*filter(None, orders + lists)], options.labels_are)
    answers = [
        naming.as_names(found, [order] if order else [], options.labels_are)
        if isinstance(found, Labels)
        else ([], [])
        for found, order in zip(files, orders, strict=True)
    ]
    answered = {name for ranks, _ in answers for names in ranks for name in names if name}
    classes = next(filter(None, orders), None) or naming.classes_for_answers(
        set(filter(None, truth)), answered, vocabulary
    )
    results = []
    for found, order, (ranks, reading) in zip(files, orders, answers, strict=True):
        hierarchy = choose(order or classes, found.file.path)
        results.append(_score(found, ranks, labels, truth, hierarchy, options))
        results[-1].notes[:0] = reading + notes
        if order and labels.again:
            _check_order(results[-1], labels, labels.again, found.file.path)
    return results


def _score(
    found: Scores | Labels,
    ranks: Names,
    labels: Labels,
    truth: list[str | None],
    hierarchy: Hierarchy,
    options: Options,
) -> Results:
    rows, notes = pair_rows(found, labels)
    compare_own_labels(found, rows, labels)
    targets = np.where(rows >= 0, naming.node_ids(truth, labels.file, hierarchy)[rows], -1)
    if unlabelled := np.sum((targets < 0) & (rows >= 0)):
        notes.append(f"Left out {unlabelled:,} of the examples, whose label is empty, -1 or -100.")
    image_of = _image_finder(labels, options.images)

    def without(is_failed: np.ndarray, why: str) -> np.ndarray:
        if count := is_failed.sum():
            first = found.file.where(int(is_failed.argmax()))
            notes.append(
                f"Left out {count:,} of {len(rows):,} examples, {why}. The first: {first}."
            )
        return np.where(is_failed, -1, targets)

    if isinstance(found, Scores):
        kind = kind_of(found, options.scores)
        notes[:0] = kind.notes
        targets = without(kind.is_empty, "whose row of scores is empty (all 0)")
        scores = "sigmoid" if kind.name == "sigmoid" else "softmax"
        evaluator: Any = ClassificationEvaluator(hierarchy, scores=scores, image_of=image_of)
        if options.temperature != 1:
            evaluator = TemperatureScaling(evaluator, options.temperature, scores=scores)
        for part, block in blocks(found.values):
            evaluator.add(rows[part], {**as_batch(block, kind.name), "labels": targets[part]})
    else:
        is_blank = np.array([name is None for name in ranks[0]])
        targets = without(is_blank & failures(found.file), "on which the model failed")
        if (is_blank := is_blank & (targets >= 0)).any():
            raise InputError(
                f"{found.file.where(int(is_blank.argmax()))} has no prediction. Where the model "
                f"abstained, write the root, {hierarchy.names[hierarchy.root]!r}."
            )
        ranking, cut = naming.ranking_of(found, ranks, targets, hierarchy)
        notes += cut + _doubt_direction(ranking[targets >= 0], targets[targets >= 0])
        evaluator = ClassificationEvaluator(hierarchy, image_of=image_of)
        evaluator.add(rows, {"ranking": ranking, "labels": targets})
        if options.temperature != 1:
            raise InputError(f"--temperature needs scores, and {found.file.path} has {found.how}.")
    results: Results = evaluator.result()
    if options.accuracy is not None:
        add_guarantee(results, options.accuracy)
    if ids := example_ids(labels) or example_ids(found):
        results.arrays["ids"] = np.array(ids)[results.arrays["indices"]]
    results.notes = [*notes, *results.notes, *_doubt_order(results)]
    return results


def _score_sets(
    found: Scores | Labels, order: list[str], labels: Labels, options: Options, source: ClassSource
) -> Results:
    """With several labels per example. A label that the model has no column for is missed."""
    path, taxonomy = found.file.path, source.vocabulary.taxonomy
    if not isinstance(found, Scores):
        raise InputError(f"{path} holds {found.how}. Several labels need a score for every class.")
    if options.accuracy is not None or options.temperature != 1:
        raise InputError("--accuracy and --temperature are for one label per example.")
    if labels.width not in (0, len(labels.file.order or order)):
        raise InputError(
            f"{labels.file.path} has {labels.width:,} columns for {len(order):,} classes. "
            "Head its columns with their names."
        )
    form = "columns" if labels.width else options.labels_are
    ranks, notes = naming.as_names(labels, [order], form)
    named = np.array([naming.node_ids(names, labels.file, taxonomy) for names in ranks])
    scored = sets.ancestors(taxonomy)[naming.quiet_match(order, taxonomy)].indices
    missed = [taxonomy.names[node] for node in np.setdiff1d(named[named >= 0], scored)]
    hierarchy = source.choose([*order, *missed], path)
    truth = np.array([naming.node_ids(names, labels.file, hierarchy) for names in ranks]).T

    (rows, pairing), kind = (
        pair_rows(found, labels),
        kind_of(found, options.scores, is_several=True),
    )
    notes += kind.notes + pairing
    if missed:
        notes.append(f"The model has no score for {listing(missed)}, which count as missed.")
    are_nodes = options.multilabel != "classes" and has_inner_classes(source.choose(order, path))
    if are_nodes:
        notes.append(
            "A column with an inner node's name was taken for that node's score. If it stands for "
            "the labels that end there, as in run.probabilities, give --multilabel classes."
        )
    evaluator = MultilabelEvaluator(hierarchy)
    for part, block in blocks(found.values):
        own = rows[part][rows[part] >= 0]
        probs = as_probabilities(block[rows[part] >= 0], kind.name, is_several=True)
        marks = np.zeros((len(own), hierarchy.num_nodes + 1), bool)  # The last is for the padding.
        np.put_along_axis(marks, truth[own], True, axis=1)
        scores = {"node_probs" if are_nodes else "probs": np.pad(probs, [(0, 0), (0, len(missed))])}
        evaluator.add(own, {**scores, "labels": marks[:, :-1]})
    results = evaluator.result()
    if ids := example_ids(labels) or example_ids(found):
        results.arrays["ids"] = np.array(ids)[results.arrays["indices"]]
    results.notes[:0] = notes
    return results


def _check_order(results: Results, labels: Labels, again: Sequence[str], path: str) -> None:
    """Refuses an order of classes if the numbers beside the true names fit the model far better."""
    true, predicted, rows = (results.arrays[key] for key in ("labels", "predicted", "indices"))
    numbers = np.array(list(map(whole_number, again)), float)[rows]
    for first in (0, 1):
        by_name, by_number = true == predicted, numbers - first == predicted
        if by_number.sum() - by_name.sum() > 2 * np.sqrt(np.sum(by_name != by_number)):
            name, number = labels.used[:2]
            raise InputError(
                f"Names and numbers disagree: {path} is right {by_number.sum():,} times by the "
                f"{number!r} of {labels.file.path}, and {by_name.sum():,} times by its {name!r}. "
                "List the model's classes in the order of those numbers, in --classes or its "
                f"header. If they are right as they stand, give --label-column {name!r}."
            )


def _doubt_direction(ranking: np.ndarray, labels: np.ndarray) -> list[str]:
    """`argsort(scores)[:, -5:]` puts the best class last."""
    first, last = np.sum(ranking[:, [0, -1]] == labels[:, None], axis=0)
    if last - first <= 3 * np.sqrt(first + last):
        return []
    return [
        f"The last class of a list is right {last:,} times and the first only {first:,} times. "
        "The lists were read best first; if they run the other way, reverse them."
    ]


def _doubt_order(results: Results) -> list[str]:
    """A note if the same predictions would do about as well on shuffled labels."""
    counted = ~np.isnan(results.arrays["top1_error"])
    labels, predicted = (results.arrays[key][counted] for key in ("labels", "predicted"))
    if len(labels) < _ENOUGH_EXAMPLES or results.metrics.get("answers/vague", 0) > 0.5:
        return []
    nodes = results.hierarchy.num_nodes
    by_chance = np.bincount(labels, None, nodes) @ np.bincount(predicted, None, nodes) / len(labels)
    # A wrong order still leaves a class or two in place.
    if np.sum(labels == predicted) > min(3 * by_chance + 3, 0.6 * len(labels)):
        return []
    return [
        "The predictions are little better than chance. Check the order of the classes, the order "
        "of the rows, and that column numbers count from 0."
    ]


def _image_finder(labels: Labels, folder: str | None) -> Callable[[int], np.ndarray] | None:
    """Loads the image of a row of the labels, if their ids are the names of image files."""
    path = labels.file.path
    base = Path(folder).expanduser() if folder else Path(path).parent
    files = (
        ids for ids in labels.file.texts.values() if PurePath(ids[0]).suffix.lower() in SUFFIXES
    )
    if names := next((ids for ids in files if os.path.isfile(base / ids[0])), None):
        return lambda row: _picture(base / names[row])
    if folder:
        raise InputError(
            f"--images needs a column of {path} with the names of image files in {folder}, "
            "and its first row names none."
        )
    return None


def _picture(path: Path) -> np.ndarray:
    try:
        return np.asarray(load_image(path, at_least=_THUMBNAIL_DRAFT, white_level=BRIGHTEST))
    except InputError:
        # A picture is no reason to lose the figures.
        warn(f"Cannot read the image {path}, so the report shows a blank for it.")
        return np.full((1, 1, 3), 230, np.uint8)
