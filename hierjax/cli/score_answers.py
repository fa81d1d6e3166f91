"""`hierjax predict` without a run: answers from a file of another model's scores."""

import argparse
import dataclasses
import logging
import os

import numpy as np

from hierjax.answering import AnswerOptions, AnswerRule, HeldOut
from hierjax.cli import answer_flags, boxes, predictions
from hierjax.errors import InputError, warn
from hierjax.evaluation.comparison import same_levels
from hierjax.evaluation.predictions import file_scorers, probabilities_at
from hierjax.evaluation.registry import TEMPERATURE
from hierjax.evaluation.results import Results
from hierjax.evaluation.temperature import FIT
from hierjax.hierarchy import Hierarchy
from hierjax.io.arrays import read_arrays
from hierjax.io.predictions.columns import blocks
from hierjax.io.predictions.loading import Loader
from hierjax.io.predictions.readers import Reading
from hierjax.io.predictions.scores import ORDERS_ONLY, ScoreKind, kind_of
from hierjax.io.predictions.spec import Options
from hierjax.label_sets import has_inner_classes
from hierjax.training.answers import Answer, Decision, check_fit_for, failure
from hierjax.unknown import UnknownModel, fit_unknown

_log = logging.getLogger("hierjax")


def add_arguments(parser: argparse.ArgumentParser) -> None:
    flags = parser.add_argument_group("another model's scores")
    flags.add_argument(
        "--calibrate-on", metavar="FILE", help="its scores for examples that it was not trained on"
    )
    flags.add_argument("--labels", metavar="FILE", help="the true labels of those examples")
    flags.add_argument(
        "--embeddings",
        metavar="FILE",
        help="an .npy array with a row for each row of scores, by which to tell unseen classes",
    )
    flags.add_argument(
        "--calibration-embeddings", metavar="FILE", help="the same for the rows of --calibrate-on"
    )
    predictions.add_reading(flags, short_format=False)
    boxes.add_arguments(parser)


def answers_of(args: argparse.Namespace) -> tuple[list[Answer], Hierarchy, bool]:
    """The answers, their hierarchy, and whether they are for boxes."""
    _check(args)
    if boxes.is_for_detector(args, args.files):
        from hierjax.cli import box_answers

        return *box_answers.answers_of(args), True
    loader = Loader(dataclasses.replace(Options.from_flags(args), accuracy=None))
    is_multilabel = bool(args.multilabel)
    new = loader.unlabelled(args.files[0])
    kind = _kind_of_scores(new, args)
    hierarchy, _ = loader.vocabulary.hierarchy(new.classes, new.file.path)
    # The temperature is applied to the file's own numbers, whose softmax may round to 0 and 1.
    chosen = answer_flags.keywords(args, hierarchy)
    chosen["temperature"] = 1.0
    options = AnswerOptions(**chosen)
    check_fit_for("multilabel" if is_multilabel else "", options, args.rank_by, args.top_k)
    embeddings = args.embeddings and _read_embeddings(args.embeddings, new)
    temperature, held_out, unknown = args.temperature, None, None
    if args.calibrate_on:
        (scorer,) = file_scorers([args.calibrate_on], loader)
        held_out, rows = scorer.held_out()
        _check_alike(args, scorer.results, hierarchy, kind.activation)
        temperature = scorer.results.value(TEMPERATURE) or 1.0
        if args.embeddings:
            given = _read_embeddings(args.calibration_embeddings, scorer.found)
            if given.shape[1] != embeddings.shape[1]:
                raise InputError("--embeddings and --calibration-embeddings differ in width.")
            held_out = held_out._replace(embeddings=np.asarray(given[rows], np.float32))
            unknown, held_out = _fitted_on_half(held_out, hierarchy)
    rule = AnswerRule.calibrated(
        hierarchy, options, held_out, scores=kind.activation, unknown=unknown
    )
    decision, answers = Decision(rule, args.rank_by, args.top_k), []
    are_nodes = args.multilabel == "nodes" and has_inner_classes(hierarchy)
    ids = new.example_ids or [str(row) for row in range(len(new.values))]
    for part, block in blocks(new.values):
        names, probs = ids[part], probabilities_at(block, kind, temperature)
        if is_multilabel:
            answers += decision.answers_for_label_sets(names, probs, are_nodes=are_nodes)
            continue
        is_empty = np.isnan(probs[:, 0])
        probs = np.where(is_empty[:, None], np.float32(1 / probs.shape[1]), probs)
        decided = decision.answers(names, probs, None if unknown is None else embeddings[part])
        answers += [
            failure(answer.input, "Its scores are all 0.") if lacks else answer
            for answer, lacks in zip(decided, is_empty, strict=True)
        ]
    return answers, hierarchy, False


def _check(args: argparse.Namespace) -> None:
    needing = {
        "--accuracy": args.accuracy is not None,
        "--temperature fit": args.temperature == FIT,
        "--balanced": args.balanced,
        "--embeddings": args.embeddings,
    }
    given = [flag for flag, is_given in needing.items() if is_given]
    if given and not (args.calibrate_on and args.labels):
        raise InputError(
            f"{given[0]} needs the model's scores for held-out examples as --calibrate-on FILE, "
            "and their --labels FILE."
        )
    if (args.calibrate_on or args.labels) and not given:
        raise InputError("--calibrate-on and --labels go with --accuracy, such as 0.95.")
    if bool(args.embeddings) != bool(args.calibration_embeddings):
        raise InputError("Give --embeddings and --calibration-embeddings together.")
    if args.unseen and not args.embeddings and args.unseen >= 1 - (args.accuracy or 1):
        raise InputError(
            "Scores alone do not tell unseen classes from known ones, so every such input may be "
            f"named wrongly, and with --unseen {args.unseen:g} only an accuracy below "
            f"{1 - args.unseen:g} can be promised. For more, give the model's --embeddings FILE "
            "and --calibration-embeddings FILE."
        )
    if len(args.files) > 1 or len(args.classes) > 1:
        raise InputError("Give one file of scores at a time, and --classes at most once.")


def _kind_of_scores(found: Reading, args: argparse.Namespace) -> ScoreKind:
    if not found.has_scores:
        raise InputError(
            f"{found.file.path} holds {found.how}. Answers need a score for every class."
        )
    kind = kind_of(found, args.scores, is_multilabel=bool(args.multilabel))
    if kind.name in ORDERS_ONLY and args.temperature == 1:
        raise InputError(
            f"Answers need probabilities, which {kind.name} give only at a temperature. Give the "
            "model's own, as --temperature 0.01 for CLIP, or --temperature fit."
        )
    for note in kind.notes:
        _log.info("%s", note)
    return kind


def _read_embeddings(path: str, scores: Reading) -> np.ndarray:
    array, *others = read_arrays(path).values()
    if others or array.ndim != 2 or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"{path} must hold one array [rows, width] of finite numbers.")
    if len(array) != len(scores.values):
        raise InputError(
            f"{path} has {len(array):,} rows, and {scores.file.path} has {len(scores.values):,}. "
            "Embeddings are paired with scores by position."
        )
    return array


def _fitted_on_half(held_out: HeldOut, hierarchy: Hierarchy) -> tuple[UnknownModel, HeldOut]:
    """A model of unknown classes, and the examples that it has not seen."""
    order = np.random.default_rng(0).permutation(len(held_out.labels))
    fitted, rest = map(held_out.take, np.array_split(order, 2))
    assert fitted.embeddings is not None
    model = fit_unknown(fitted.embeddings, fitted.labels, hierarchy, is_learned=True)
    if model is None:
        raise InputError(
            f"Half of the held-out examples, {len(fitted.labels):,}, are too few to learn from "
            "their embeddings what is new. Give more of each class, or drop --embeddings."
        )
    _log.info("Half of the held-out examples are used to fit the model of unseen classes.")
    return model, rest


def _check_alike(
    args: argparse.Namespace, held_out: Results, hierarchy: Hierarchy, scores: str
) -> None:
    """A threshold holds only for the model that it was calibrated on."""
    for note in held_out.notes:
        _log.info("%s: %s", args.calibrate_on, note)
    both = f"{args.calibrate_on} and {args.files[0]}"
    if not same_levels(held_out.hierarchy, hierarchy):
        raise InputError(f"{both} have scores for different classes.")
    if held_out.details["scores"] != scores:
        raise InputError(f"Of {both}, only one looks like a sigmoid's output. Give --scores.")
    paths = args.calibrate_on, args.files[0]
    if all(map(os.path.exists, paths)) and os.path.samefile(*paths):
        warn(
            "These are the examples that set the threshold, so scoring these answers would show "
            "nothing. `hierjax eval --accuracy` scores each at a threshold that others set."
        )
