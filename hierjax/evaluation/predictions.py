"""Scoring another classifier: from files of predictions, labels and a taxonomy to `Results`."""

import functools
import os
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path, PurePath

import jax
import numpy as np
import scipy  # It loads each submodule on first use, which shortens a command's start.

from hierjax.answering import AnswerOptions, HeldOut, rows_to_keep
from hierjax.errors import InputError, listing, warn
from hierjax.evaluation import misreading, open_world
from hierjax.evaluation.classification import ClassificationEvaluator
from hierjax.evaluation.guarantee import add_guarantee, check_scores
from hierjax.evaluation.held_out import note_unseen
from hierjax.evaluation.multilabel import MultilabelEvaluator
from hierjax.evaluation.registry import AS_GIVEN, TEMPERATURE
from hierjax.evaluation.results import Evaluator, Results
from hierjax.evaluation.temperature import TemperatureScaling, rescaled
from hierjax.io.images.image_files import BRIGHTEST, SUFFIXES, load_image
from hierjax.io.predictions.columns import blocks
from hierjax.io.predictions.loading import Loader, Paired
from hierjax.io.predictions.readers import MAX_RANKS, Reading
from hierjax.io.predictions.scores import ORDERS_ONLY, ScoreKind, kind_of
from hierjax.io.predictions.spec import Options
from hierjax.io.predictions.vocabulary import NONE, ROOT, Vocabulary
from hierjax.io.taxonomies.unseen import lowest_known
from hierjax.label_sets import has_inner_classes

_THUMBNAIL_DRAFT = 192


def evaluate_predictions(paths: Sequence[str], options: Options) -> list[Results]:
    """The results of each file, all against the same labels."""
    return [scorer.results for scorer in file_scorers(paths, Loader(options))]


def file_scorers(paths: Sequence[str], loader: Loader) -> Iterator["FileScorer"]:
    """Reads every file before any is scored, since those without a list of classes share one."""
    files = loader.paired(paths)
    shared = next((x.predictions.classes for x in files if x.predictions.classes), None)
    if shared is None:
        answers = np.concatenate([x.predictions.values.ravel() for x in files])
        shared = loader.vocabulary.classes_for(files[0].labels.values, answers)
    return (FileScorer(x, x.predictions.classes or shared, loader.vocabulary) for x in files)


def probabilities_at(block: np.ndarray, kind: ScoreKind, temperature: float = 1) -> np.ndarray:
    """Rows of a file's scores as probabilities at a temperature."""
    form, values = kind.convert(block)
    if temperature != 1:
        return rescaled(values, form, temperature, kind.activation)
    if form == "probs":
        return values
    is_sigmoid = kind.activation == "sigmoid"
    return scipy.special.expit(values) if is_sigmoid else np.asarray(jax.nn.softmax(values))


class FileScorer:
    """Scores one file of predictions. The results index examples by their row among the labels."""

    def __init__(self, paired: Paired, classes: Sequence[str], vocabulary: Vocabulary) -> None:
        self.paired, self.classes, self.vocabulary = paired, classes, vocabulary
        self.found, self.labels, self.rows = paired.predictions, paired.labels, paired.pairing.rows
        self.options, self.path = vocabulary.options, self.found.file.path
        self.is_multilabel = self.labels.is_multilabel or bool(self.options.multilabel)
        self.hierarchy, self.ids = vocabulary.hierarchy(classes, self.path)
        self.notes = list(paired.pairing.notes)

    @functools.cached_property
    def kind(self) -> ScoreKind:
        return kind_of(self.found, self.options.scores, is_multilabel=self.is_multilabel)

    @functools.cached_property
    def results(self) -> Results:
        results = self._multilabel_results() if self.is_multilabel else self._single_label_results()
        results.notes[:0] = [*(self.kind.notes if self.found.has_scores else ()), *self.notes]
        if ids := self.labels.example_ids:
            results.arrays["ids"] = np.array(ids)[results.arrays["indices"]]
        elif ids := self.found.example_ids:
            results.arrays["ids"] = np.array(ids)[self._file_rows(results)]
        return results

    def held_out(self) -> tuple[HeldOut, np.ndarray]:
        """The examples to calibrate on, and their rows in the file of predictions."""
        check_scores(results := self.results)
        rows, kept = self._file_rows(results), rows_to_keep(results.num_examples, len(self.classes))
        kept = kept[np.argsort(rows[kept])]
        return self._examples(rows[kept], results.arrays["labels"][kept], results), rows[kept]

    def _file_rows(self, results: Results) -> np.ndarray:
        """The row in the file of predictions of each example that was scored."""
        order = np.argsort(self.rows)
        return order[np.searchsorted(self.rows[order], results.arrays["indices"])]

    def _examples(self, rows: np.ndarray, labels: np.ndarray, results: Results) -> HeldOut:
        """Some rows of the file as probabilities, at the temperature of its results."""
        temperature = results.value(TEMPERATURE) or 1
        is_wanted = np.isin(np.arange(len(self.found.values)), rows)
        parts = (block[is_wanted[part]] for part, block in blocks(self.found.values))
        probs = np.concatenate([probabilities_at(x, self.kind, temperature) for x in parts])
        return HeldOut(probs[np.searchsorted(np.sort(rows), rows)], labels)

    def _single_label_results(self) -> Results:
        found, labels, options = self.found, self.labels, self.options
        is_trusted = options.trust_order or options.pair_by
        if self.path != labels.file.path and not is_trusted:
            misreading.check_carried_labels(self.paired, self.vocabulary)
        nodes, is_unseen = self._label_nodes()
        nodes = self._without_failures(nodes)
        targets, unseen = np.where(is_unseen, -1, nodes), np.where(is_unseen, nodes, -1)
        results = self._of_scores(targets) if found.has_scores else self._of_answers(targets)
        outcomes = results.arrays["predicted"], results.arrays["labels"]
        depends_on_order = found.has_scores or found.spec.numbers or labels.spec.numbers
        if depends_on_order and not options.trust_order:
            misreading.check_class_order(self.path, *outcomes, self.hierarchy)
        if self.paired.pairing.is_by_position and not is_trusted:
            self.notes += misreading.near_chance(*outcomes)
        if options.accuracy is not None:
            add_guarantee(results, options.accuracy)
        if (unseen >= 0).any():
            self._add_unseen(results, unseen)
        return results

    def _label_nodes(self) -> tuple[np.ndarray, np.ndarray]:
        """For each prediction, its label's node or -1, and whether the model lacks that class.

        The node of such an unseen class is its lowest ancestor that the model has.
        """
        nodes, selection = self.labels.values[:, 0], self.vocabulary.selection
        ids, is_lacking = self.ids[nodes], (nodes >= 0) & (self.ids[nodes] < 0)
        lacking, positions = np.unique(nodes[is_lacking], return_inverse=True)
        if len(lacking):
            ids[is_lacking] = lowest_known(selection, lacking, self.hierarchy)[positions]
        is_unseen = is_lacking & (ids >= self.hierarchy.root)  # Below a class, it is that class.
        if names := [selection.names[node] for node in np.unique(nodes[is_unseen])]:
            self.notes.append(f"The model has no class {listing(names)}.")
            if (ids[~is_unseen] < 0).all():
                raise InputError(f"No label is one of the model's classes. {self.notes[-1]}")
        if count := np.sum(ids[self.rows[self.rows >= 0]] < 0):
            self.notes.append(
                f"Left out {count:,} of the examples, whose label is empty, -1 or -100."
            )
        return np.where(self.rows >= 0, ids[self.rows], -1), is_unseen[self.rows]

    def _without_failures(self, labels: np.ndarray) -> np.ndarray:
        """The labels with -1 where the model failed. Every other row must have a prediction."""
        file = self.found.file
        if self.found.has_scores:
            is_failed, why = self.kind.is_empty, "whose row of scores is empty (all 0)"
        else:
            is_blank = self.found.values[:, 0] == NONE
            is_failed, why = is_blank & file.failures(), "on which the model failed"
            for row in np.flatnonzero(is_blank & ~is_failed & (labels >= 0))[:1]:
                raise InputError(
                    f"{file.where(row)} has no prediction. If that stands for no answer, give "
                    "--no-answer ''"
                )
        if count := is_failed.sum():
            first = file.where(int(is_failed.argmax()))
            self.notes.append(
                f"Left out {count:,} of {len(labels):,} examples, {why}. The first: {first}."
            )
        return np.where(is_failed, -1, labels)

    def _add_unseen(self, results: Results, unseen: np.ndarray) -> None:
        """Scores the examples of classes that the model lacks, whose `unseen` node is not -1."""
        new, labels = np.flatnonzero(unseen >= 0), results.arrays["labels"]
        note_unseen(results, len(new))
        if not self.found.has_scores:
            answers = np.append(results.arrays["predicted"], self.ids[self.found.values[new, 0]])
            is_new = np.arange(len(answers)) >= len(labels)
            labels = np.append(labels, unseen[new])
            found = open_world.outcomes(answers, labels, is_new, self.hierarchy)
            results.metrics |= {AS_GIVEN + name: value for name, value in found.items()}
        elif "steps/rows" in results.arrays:
            kept = rows_to_keep(len(labels), len(self.classes))
            new = new[rows_to_keep(len(new), len(self.classes))]
            known = self._examples(self._file_rows(results)[kept], labels[kept], results)
            others = self._examples(new, unseen[new], results)
            open_world.score_answers(results, known, others, None, AnswerOptions())

    def _of_scores(self, targets: np.ndarray) -> Results:
        options, kind = self.options, self.kind
        image_of = _image_finder(self.labels, options.images)
        evaluator: Evaluator = ClassificationEvaluator(
            self.hierarchy, scores=kind.activation, image_of=image_of
        )
        if options.temperature != 1:
            evaluator = TemperatureScaling(evaluator, options.temperature, scores=kind.activation)
        for part, block in blocks(self.found.values):
            form, values = kind.convert(block)
            if kind.name in ORDERS_ONLY and options.temperature == 1:
                form, values = "ranking", np.argsort(-values, kind="stable")[:, :MAX_RANKS]
            evaluator.add(self.rows[part], {form: values, "labels": targets[part]})
        results = evaluator.result()
        if not options.scores:
            misreading.check_kind(self.path, kind, kind.lowest[self._file_rows(results)], results)
        return results

    def _of_answers(self, targets: np.ndarray) -> Results:
        found, options = self.found, self.options
        if options.temperature != 1:
            raise InputError(f"--temperature needs scores, and {self.path} has {found.how}.")
        ranking, counted = self._ranking(targets), targets >= 0
        if not options.rank_order:
            misreading.check_direction(self.path, ranking[counted], targets[counted])
        if not options.prediction_column:
            misreading.check_not_the_truth(found, ranking[counted, 0], targets[counted])
        image_of = _image_finder(self.labels, options.images)
        evaluator = ClassificationEvaluator(self.hierarchy, image_of=image_of)
        evaluator.add(self.rows, {"ranking": ranking, "labels": targets})
        return evaluator.result()

    def _ranking(self, targets: np.ndarray) -> np.ndarray:
        """The answers as ids [n, k], as far as every labelled example's list goes."""
        found, nodes = self.found, self.vocabulary.nodes
        ranking, best = self.ids[found.values], found.values[:, 0]
        for row in np.flatnonzero((best >= 0) & (ranking[:, 0] < 0))[:1]:
            raise InputError(
                f"{found.file.where(row)}: {self.vocabulary.selection.names[best[row]]!r} is in "
                "the taxonomy, but is none of the model's classes."
            )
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

    def _multilabel_results(self) -> Results:
        """A label that the model has no column for counts as missed."""
        found, options, nodes = self.found, self.options, self.labels.values
        if not found.has_scores:
            raise InputError(f"{self.path} holds {found.how}. Several labels need scores for all.")
        if options.accuracy is not None or options.temperature != 1:
            raise InputError("--accuracy and --temperature are for one label per example.")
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
            probs = probabilities_at(block[rows >= 0], self.kind)
            truth = np.zeros((len(probs), hierarchy.num_nodes + 1), bool)  # The last is padding.
            np.put_along_axis(truth, ids[nodes[rows[rows >= 0]]], True, axis=1)
            probs = np.pad(probs, [(0, 0), (0, len(missed))])
            scores = {"node_probs" if are_nodes else "probs": probs}
            evaluator.add(rows[rows >= 0], {**scores, "labels": truth[:, :-1]})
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
