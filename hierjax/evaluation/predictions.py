"""Scoring another classifier: from files of predictions, labels and a taxonomy to `Results`."""

import os
from collections.abc import Callable, Sequence
from pathlib import Path, PurePath

import numpy as np

from hierjax.answering import AnswerOptions, HeldOut, rows_to_keep
from hierjax.errors import InputError, listing, warn
from hierjax.evaluation import evidence
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.guarantee import add_guarantee, check_scores
from hierjax.evaluation.held_out import note_unseen
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.open_world import add_outcomes, score_answers
from hierjax.evaluation.registry import AS_GIVEN, TEMPERATURE
from hierjax.evaluation.results import Evaluator, Results
from hierjax.evaluation.temperature import TemperatureScaling, rescaled
from hierjax.io.images.image_files import BRIGHTEST, SUFFIXES, load_image
from hierjax.io.predictions.columns import blocks
from hierjax.io.predictions.loading import Loader, Paired
from hierjax.io.predictions.options import Options
from hierjax.io.predictions.readers import MAX_RANKS, Reading
from hierjax.io.predictions.scores import ORDERS_ONLY, as_batch, as_probabilities, kind_of
from hierjax.io.predictions.vocabulary import NONE, ROOT
from hierjax.io.taxonomies.unseen import lowest_known
from hierjax.label_sets import has_inner_classes

_THUMBNAIL_DRAFT = 192


def evaluate_predictions(
    paths: Sequence[str], options: Options, loader: Loader | None = None
) -> list[Results]:
    """The results of each file, all against the same labels.

    Every file is read before any is scored, since those without a list of classes share one.
    """
    loader = loader or Loader(options)
    files = loader.paired(paths)
    labels, readings = files[0].labels, [paired.predictions for paired in files]
    shared = next((x.classes for x in readings if x.classes), None)
    if shared is None:
        answers = np.concatenate([reading.values.ravel() for reading in readings])
        shared = loader.vocabulary.classes_for(labels.values, answers)
    results = []
    for paired in files:
        scoring = _Scoring(paired, paired.predictions.classes or shared, loader)
        found = (
            scoring.of_sets() if labels.is_several or options.multilabel else scoring.of_labels()
        )
        found.notes[:0] = scoring.notes
        if ids := loader.example_ids(labels):
            found.arrays["ids"] = np.array(ids)[found.arrays["indices"]]
        elif ids := loader.example_ids(paired.predictions):
            found.arrays["ids"] = np.array(ids)[scoring.file_rows(found)]
        results.append(found)
    return results


def held_out_scores(
    path: str, options: Options, loader: Loader
) -> tuple[Results, HeldOut, np.ndarray, Reading]:
    """A file's results, its examples to calibrate on, their rows in it, and the file as read."""
    (paired,) = loader.paired([path])
    found = paired.predictions
    if not found.has_scores or paired.labels.is_several or options.multilabel:
        check_scores(evaluate_predictions([path], options, loader)[0])
    scoring = _Scoring(paired, found.classes, loader)
    check_scores(results := scoring.of_labels())
    results.notes[:0] = scoring.notes
    kept = rows_to_keep(results.num_examples, len(found.classes))
    kept = kept[np.argsort(scoring.file_rows(results)[kept])]
    rows, labels = scoring.file_rows(results)[kept], results.arrays["labels"][kept]
    return results, HeldOut(scoring.probabilities(rows, results), labels), rows, found


def probabilities_at(
    block: np.ndarray, kind: str, temperature: float, *, is_several: bool = False
) -> np.ndarray:
    """Rows of a file's scores as probabilities at a temperature."""
    if temperature == 1:
        return as_probabilities(block, kind, is_several=is_several)
    ((form, values),) = as_batch(block, kind).items()
    scores = "sigmoid" if kind == "sigmoid" or is_several else "softmax"
    return rescaled(values, form, temperature, scores)


class _Scoring:
    """One file of predictions on its way to `Results`, and the notes that it gathers."""

    def __init__(self, paired: Paired, classes: Sequence[str], loader: Loader) -> None:
        self.paired, self.classes, self.options = paired, classes, loader.options
        self.found, self.labels, self.rows = paired.predictions, paired.labels, paired.pairing.rows
        self.vocabulary, self.path = loader.vocabulary, self.found.file.path
        self.hierarchy, self.ids = self.vocabulary.hierarchy(classes, self.path)
        self.notes = list(paired.pairing.notes)

    def file_rows(self, results: Results) -> np.ndarray:
        """The row in the file of predictions of each example that was scored."""
        order = np.argsort(self.rows)
        return order[np.searchsorted(self.rows[order], results.arrays["indices"])]

    def of_labels(self) -> Results:
        """With one label per example."""
        found, labels, options = self.found, self.labels, self.options
        is_trusted = options.trust_order or options.pair_by
        if self.path != labels.file.path and not (is_trusted or options.label_column):
            evidence.check_own_labels(self.paired, self.vocabulary)
        targets, self._unseen = (np.where(self.rows >= 0, x[self.rows], -1) for x in self._labels())
        if count := np.sum((targets < 0) & (self._unseen < 0) & (self.rows >= 0)):
            self.notes.append(
                f"Left out {count:,} of the examples, whose label is empty, -1 or -100."
            )
        results = self._of_scores(targets) if found.has_scores else self._of_answers(targets)
        outcomes = results.arrays["predicted"], results.arrays["labels"]
        if not options.trust_order and (
            found.has_scores or found.spec.numbers or labels.spec.numbers
        ):
            evidence.check_class_order(self.path, *outcomes, self.hierarchy)
        if self.paired.pairing.is_by_position and not is_trusted:
            self.notes += evidence.near_chance(*outcomes)
        if options.accuracy is not None:
            add_guarantee(results, options.accuracy)
        if (self._unseen >= 0).any():
            self._add_unseen(results)
        return results

    def _labels(self) -> tuple[np.ndarray, np.ndarray]:
        """Each label's node or -1, and for a class that the model lacks, its lowest ancestor."""
        nodes, selection = self.labels.values[:, 0], self.vocabulary.selection
        ids, is_lacking = self.ids[nodes], (nodes >= 0) & (self.ids[nodes] < 0)
        lacking, positions = np.unique(nodes[is_lacking], return_inverse=True)
        if len(lacking):
            ids[is_lacking] = lowest_known(selection, lacking, self.hierarchy)[positions]
        is_unseen = is_lacking & (ids >= self.hierarchy.root)  # Below a class, it is that class.
        if names := [selection.names[node] for node in np.unique(nodes[is_unseen])]:
            self.notes.append(f"The model has no class {listing(names)}.")
        if names and (ids[~is_unseen] < 0).all():
            raise InputError(f"No label is one of the model's classes. {self.notes[-1]}")
        return np.where(is_unseen, -1, ids), np.where(is_unseen, ids, -1)

    def _add_unseen(self, results: Results) -> None:
        """Scores the examples of classes that the model lacks."""
        new, known = np.flatnonzero(self._unseen >= 0), self.file_rows(results)
        note_unseen(results, len(new))
        if not self.found.has_scores:
            answers = self._first_ids(self.found)[new]
            answers = np.where(answers < 0, self.hierarchy.root, answers)
            nodes = np.append(results.arrays["predicted"], answers)
            labels = np.append(results.arrays["labels"], self._unseen[new])
            add_outcomes(results, AS_GIVEN, nodes, labels, np.arange(len(nodes)) >= len(known))
        elif "steps/rows" in results.arrays:
            kept = rows_to_keep(len(known), len(self.classes))
            new = new[rows_to_keep(len(new), len(self.classes))]
            examples = HeldOut(
                self.probabilities(known[kept], results), results.arrays["labels"][kept]
            )
            unseen = HeldOut(self.probabilities(new, results), self._unseen[new])
            score_answers(results, examples, unseen, None, AnswerOptions())

    def probabilities(self, rows: np.ndarray, results: Results) -> np.ndarray:
        """Those of some rows of the file, at the temperature of its results."""
        kind, temperature = (
            kind_of(self.found, self.options.scores).name,
            results.value(TEMPERATURE),
        )
        is_wanted = np.isin(np.arange(len(self.found.values)), rows)
        parts = (block[is_wanted[part]] for part, block in blocks(self.found.values))
        probs = np.concatenate([probabilities_at(part, kind, temperature or 1.0) for part in parts])
        return probs[np.searchsorted(np.sort(rows), rows)]

    def _first_ids(self, reading: Reading) -> np.ndarray:
        """The id in the hierarchy of each row's first answer, or -1 if it has none."""
        nodes = reading.values[:, 0]
        for row in np.flatnonzero((nodes >= 0) & (self.ids[nodes] < 0))[:1]:
            raise InputError(
                f"{reading.file.where(row)}: {self.vocabulary.selection.names[nodes[row]]!r} is in "
                "the taxonomy, but is none of the model's classes."
            )
        return self.ids[nodes]

    def _without(self, is_failed: np.ndarray, targets: np.ndarray, why: str) -> np.ndarray:
        if count := is_failed.sum():
            first = self.found.file.where(int(is_failed.argmax()))
            self.notes.append(
                f"Left out {count:,} of {len(targets):,} examples, {why}. The first: {first}."
            )
        return np.where(is_failed, -1, targets)

    def _of_scores(self, targets: np.ndarray) -> Results:
        options, kind = self.options, kind_of(self.found, self.options.scores)
        self.notes[:0] = kind.notes
        self._unseen = np.where(kind.is_empty, -1, self._unseen)
        targets = self._without(kind.is_empty, targets, "whose row of scores is empty (all 0)")
        scores = "sigmoid" if kind.name == "sigmoid" else "softmax"
        image_of = _image_finder(self.labels, options.images)
        evaluator: Evaluator = ClassificationEvaluator(
            self.hierarchy, scores=scores, image_of=image_of
        )
        if options.temperature != 1:
            evaluator = TemperatureScaling(evaluator, options.temperature, scores=scores)
        for part, block in blocks(self.found.values):
            batch = as_batch(block, kind.name)
            if kind.name in ORDERS_ONLY and options.temperature == 1:
                batch = {"ranking": np.argsort(-batch["logits"], kind="stable")[:, :MAX_RANKS]}
            evaluator.add(self.rows[part], {**batch, "labels": targets[part]})
        results = evaluator.result()
        if not options.scores:
            evidence.check_kind(self.path, kind, kind.lowest[self.file_rows(results)], results)
        return results

    def _of_answers(self, targets: np.ndarray) -> Results:
        found, options, is_blank = self.found, self.options, self.found.values[:, 0] == NONE
        if options.temperature != 1:
            raise InputError(f"--temperature needs scores, and {self.path} has {found.how}.")
        targets = self._without(
            is_blank & found.file.failures(), targets, "on which the model failed"
        )
        counted = targets >= 0
        for row in np.flatnonzero(is_blank & counted)[:1]:
            raise InputError(
                f"{found.file.where(row)} has no prediction. If that stands for no answer, give "
                "--no-answer ''"
            )
        ranking = self._ranking(targets)
        if not options.rank_order:
            evidence.check_direction(self.path, ranking[counted], targets[counted])
        if not options.prediction_column:
            evidence.check_not_the_truth(found, ranking[counted, 0], targets[counted])
        image_of = _image_finder(self.labels, options.images)
        evaluator = ClassificationEvaluator(self.hierarchy, image_of=image_of)
        evaluator.add(self.rows, {"ranking": ranking, "labels": targets})
        return evaluator.result()

    def _ranking(self, targets: np.ndarray) -> np.ndarray:
        """The answers as ids [n, k], as far as every labelled example's list goes."""
        found, nodes = self.found, self.vocabulary.nodes
        ranking = np.column_stack([self._first_ids(found), self.ids[found.values[:, 1:]]])
        # "Some bird" is exactly right where the label too is the class that stands for that.
        for group, members in found.rolled_up.items():
            is_right = np.isin(targets, self.ids[list(nodes(members))]) & (targets >= 0)
            is_right = is_right[:, None] & np.isin(found.values, nodes(group) or ROOT)
            ranking = np.where(is_right, targets[:, None], ranking)
        for rank, column in enumerate(ranking.T):
            is_repeat = (ranking[:, :rank] == column[:, None]).any(axis=1)
            for row in np.flatnonzero((targets >= 0) & ((column < 0) | is_repeat))[:1]:
                what = "no further class of the model" if column[row] < 0 else "a class twice"
                where = found.file.where(row)
                self.notes.append(f"Only the top {rank} could be scored: {where} names {what}.")
                return ranking[:, :rank]
        return ranking

    def of_sets(self) -> Results:
        """With several labels per example. A label that the model has no column for is missed."""
        found, options, nodes = self.found, self.options, self.labels.values
        if not found.has_scores:
            raise InputError(f"{self.path} holds {found.how}. Several labels need scores for all.")
        if options.accuracy is not None or options.temperature != 1:
            raise InputError("--accuracy and --temperature are for one label per example.")
        kind = kind_of(found, options.scores, is_several=True)
        self.notes[:0] = kind.notes
        lacking = np.unique(nodes[(nodes >= 0) & (self.ids[nodes] < 0)])
        missed = [self.vocabulary.selection.names[node] for node in lacking]
        hierarchy, ids = self.hierarchy, self.ids
        if missed:
            hierarchy, ids = self.vocabulary.hierarchy([*self.classes, *missed], self.path)
            self.notes.append(
                f"The model has no score for {listing(missed)}, which count as missed."
            )
        if are_nodes := options.multilabel != "classes" and has_inner_classes(self.hierarchy):
            self.notes.append(
                "A column with an inner node's name was taken for that node's score. If it stands "
                "for the labels that end there, as in run.probabilities, give --multilabel classes."
            )
        evaluator = MultilabelEvaluator(hierarchy)
        for part, block in blocks(found.values):
            rows = self.rows[part]
            probs = as_probabilities(block[rows >= 0], kind.name, is_several=True)
            marks = np.zeros((len(probs), hierarchy.num_nodes + 1), bool)  # The last is padding.
            np.put_along_axis(marks, ids[nodes[rows[rows >= 0]]], True, axis=1)
            probs = np.pad(probs, [(0, 0), (0, len(missed))])
            scores = {"node_probs" if are_nodes else "probs": probs}
            evaluator.add(rows[rows >= 0], {**scores, "labels": marks[:, :-1]})
        return evaluator.result()


def _image_finder(labels: Reading, folder: str | None) -> Callable[[int], np.ndarray] | None:
    """Loads the image of a row of the labels, if their ids are the names of image files."""
    path = labels.file.path
    base = Path(folder).expanduser() if folder else Path(path).parent
    files = (
        ids for ids in labels.file.plain().values() if PurePath(ids[0]).suffix.lower() in SUFFIXES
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
        # A missing picture must not fail the evaluation.
        warn(f"Cannot read the image {path}, so the report shows a blank for it.")
        return np.full((1, 1, 3), 230, np.uint8)
