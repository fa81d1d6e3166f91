"""Divides examples so that a run is never scored on what it was trained on, or on its relatives.

A hold-out is drawn once. From then on the run's record decides, whatever happens to the data.
"""

import dataclasses
import logging
from typing import NamedTuple

import numpy as np

from hierjax.data.holdout.draw import hold_out
from hierjax.data.holdout.groups import Groups, Split, find_groups
from hierjax.data.holdout.identities import CONTENT, hash_of
from hierjax.data.holdout.record import (
    HELD_OUT,
    INHERITED,
    TRAINED,
    Changes,
    History,
    SplitRecord,
)
from hierjax.errors import InputError
from hierjax.unknown.fitting import unseen_share

_NOTHING = SplitRecord(np.zeros((0, 3), np.uint64), np.zeros(0, np.int8), np.zeros(0, np.uint64))
NOTHING_KNOWN = dataclasses.replace(_NOTHING, is_complete=False)  # Of a run without a record.

_log = logging.getLogger("hierjax")


class Rules(NamedTuple):
    """The settings `holdout`, `holdout_seed` and `keep_copies` of a config's data.

    With `trains_unlabelled`, a group without any label is never held out.
    """

    share: float = 0.2
    seed: int = 0
    keep_copies: bool = False
    trains_unlabelled: bool = False

    @classmethod
    def of(cls, data: object) -> "Rules":
        """Custom data may have any of these settings, or none."""
        default = cls()
        return cls(
            getattr(data, "holdout", default.share),
            getattr(data, "holdout_seed", default.seed),
            getattr(data, "keep_copies", default.keep_copies),
        )


class Past(NamedTuple):
    """What a run's weights have already seen.

    Attributes:
      record: The run's own record, unless it is new.
      donor: For a new run, the record of the run that it starts from.
      is_unrecorded: Whether the run was trained without keeping a record. Its hold-out is then
        drawn as it was at the time, without regard to groups.
      scan: For a run that goes on training, the `scan` of its earlier partition.
    """

    record: SplitRecord | None = None
    donor: SplitRecord | None = None
    is_unrecorded: bool = False
    scan: bytes = b""


NEW_RUN = Past()


@dataclasses.dataclass(frozen=True, eq=False)
class Partition:
    """The examples as they are now, divided into those to train on and those to score.

    Attributes:
      train: Indices into the training data.
      evaluation: Indices into the evaluation data, or into the training data if `is_held_out`.
      record: What a run that trains on these must remember.
      training_groups: The group of each training example.
      training_keys: The digest of the group that the user gave it, or 0.
      groups: The group of each evaluation example.
      is_copy: Whether each is related to a training example, and scored all the same.
      left_out: How many more would have been scored, were they not related to one.
      unseen_share: The share of new inputs from classes which no hold-out can show.
      digest: A digest of the examples that are scored.
      training_changes: How the training examples differ from the run's.
      evaluation_changes: How the evaluation examples differ from the run's.
      former_hold_out: Indices into the training data that the run held out. They are among `train`
        when it is scored on another split.
      notes: What a reader of the results must know.
      all_groups: The groups of all the training data and then all the evaluation data.
      scan: A new scan of large custom sources, which a restart then need not read again.
    """

    train: np.ndarray
    evaluation: np.ndarray
    is_held_out: bool
    record: SplitRecord
    training_groups: np.ndarray
    training_keys: np.ndarray
    groups: np.ndarray
    is_copy: np.ndarray
    left_out: int = 0
    unseen_share: float = 0.0
    digest: str = ""
    training_changes: Changes = dataclasses.field(default_factory=Changes)
    evaluation_changes: Changes = dataclasses.field(default_factory=Changes)
    former_hold_out: np.ndarray = dataclasses.field(default_factory=lambda: np.arange(0))
    notes: tuple[str, ...] = ()
    all_groups: Groups | None = None
    scan: bytes = b""

    @classmethod
    def for_scoring(cls, count: int) -> "Partition":
        """For a model that was trained elsewhere: no training examples, and `count` to score."""
        none, every = np.arange(0), np.arange(count)
        return cls(none, every, False, _NOTHING, none, none, every, np.zeros(count, bool))

    def narrowed(self, trained: np.ndarray, scored: np.ndarray) -> "Partition":
        """With only these indices into `train` and `evaluation`. The record stays whole."""
        fields = {
            x: getattr(self, x)[trained] for x in ("train", "training_groups", "training_keys")
        }
        fields |= {x: getattr(self, x)[scored] for x in ("evaluation", "groups", "is_copy")}
        return dataclasses.replace(self, **fields)

    @property
    def was_trained(self) -> np.ndarray:
        """Whether the run learns from each example of `train`."""
        return ~np.isin(self.train, self.former_hold_out)

    @property
    def changes(self) -> list[str]:
        return self.training_changes.in_words + self.evaluation_changes.in_words


def partition(
    train: Split,
    evaluation: Split | None,
    rules: Rules,
    past: Past = NEW_RUN,
    groups: Groups | None = None,
) -> Partition:
    """Divides the examples.

    Args:
      train: The training data.
      evaluation: The evaluation data. None draws a hold-out, and `train` itself scores that.
      rules: How to draw, and whether to score the copies in a given split.
      past: What the run has seen so far.
      groups: The `all_groups` of an earlier partition of the very same data, to save time.
    """
    pool = train if evaluation is None or evaluation is train else train.joined(evaluation)
    groups = find_groups(pool) if groups is None else groups
    _log.info("%s", groups.description)
    before = past.record or _NOTHING
    inherited = before.take(before.roles == INHERITED)
    if past.donor is not None:
        inherited = past.donor.take(past.donor.roles != HELD_OUT, INHERITED)
    history = History(pool.identities, before.take(before.roles != INHERITED))
    is_inherited = inherited.holds(pool.identities)
    is_seen = is_inherited | inherited.holds_group(pool.keys) | _is_seen(pool, groups, history)

    if evaluation is None:
        kept, held = _hold_out(train, groups, history, is_seen, rules, past)
    else:
        kept = np.arange(len(train))
        held = kept if evaluation is train else np.arange(len(train), len(pool))
    kept, held = history.in_order(kept), history.in_order(held)
    # Scoring a run on another split does not make training examples of its hold-out.
    trained = kept[history.role[kept] != HELD_OUT]
    is_copy = groups.holding(np.append(trained, np.flatnonzero(is_seen)))

    if evaluation is train:
        is_copy[:], is_left_out = True, np.zeros(len(pool), bool)
    elif rules.keep_copies and (evaluation is not None or past.is_unrecorded):
        # What is in a published split stays, but not what this run itself has brought into it.
        is_left_out = is_inherited & ~groups.holding(trained)
        is_left_out |= history.was_trained
    else:
        is_left_out = is_copy
    scored = held[~is_left_out[held]]
    if not len(scored):
        raise InputError(_why_none_is_left(len(held), evaluation is None))
    if past.donor is not None and not rules.keep_copies:
        _check_known_to(past.donor, pool.identities[scored])

    today = SplitRecord(
        pool.identities, np.zeros(len(pool), np.int8), pool.keys, train.is_deterministic
    )
    parts = today.take(kept, TRAINED), today.take(held, HELD_OUT), history.retired(kept)
    classes = train.classes if evaluation is None else None
    compares_held_out = past.record is not None and evaluation is not train
    return Partition(
        train=kept,
        evaluation=scored - (0 if evaluation is None else len(pool) - len(evaluation)),
        is_held_out=evaluation is None,
        record=SplitRecord.joined(*parts, dataclasses.replace(inherited, is_complete=True)),
        training_groups=groups.ids[kept],
        training_keys=pool.keys[kept],
        groups=groups.ids[scored],
        is_copy=is_copy[scored],
        left_out=len(held) - len(scored),
        unseen_share=0.0 if classes is None else unseen_share(classes, groups.ids),
        digest=f"{hash_of(pool.identities[scored, CONTENT]):016x}",
        training_changes=history.changes(TRAINED, trained) if past.record else Changes(),
        evaluation_changes=history.changes(HELD_OUT, held) if compares_held_out else Changes(),
        former_hold_out=np.sort(kept[history.role[kept] == HELD_OUT]),
        notes=_notes(len(held) - len(scored), is_copy[scored].sum(), evaluation is train),
        all_groups=groups,
    )


def _is_seen(pool: Split, groups: Groups, history: History) -> np.ndarray:
    """Whether the run has trained on each example, on a copy of it, or on its group."""
    trained = history.record.take(history.record.roles != HELD_OUT)
    is_copy = trained.holds_content(pool.identities)
    return history.was_trained | (is_copy & ~groups.by_chance) | trained.holds_group(pool.keys)


def _hold_out(
    train: Split, groups: Groups, history: History, is_seen: np.ndarray, rules: Rules, past: Past
) -> tuple[np.ndarray, np.ndarray]:
    """The recorded hold-out, or else a new one."""
    if len(held := np.flatnonzero(history.role == HELD_OUT)):
        # A new example is trained on, unless that would spoil a held-out one.
        is_kept = (history.role != HELD_OUT) & (is_seen | ~groups.holding(held))
        return np.flatnonzero(is_kept), held
    if past.record is not None:  # They may be the same examples, saved in another way.
        raise InputError(
            "None of the examples that the run held out is among these, so a new hold-out might "
            "hold what it trained on. Restore its data, name a split of new examples with "
            "--config.data.eval_split, or train in another --workdir."
        )
    labels = np.zeros(len(train)) if train.classes is None else train.classes
    if past.is_unrecorded:
        return hold_out(labels, rules.share, rules.seed)
    if rules.trains_unlabelled and (labels < 0).any():
        is_seen = is_seen | ~groups.holding(np.flatnonzero(labels >= 0))
    if past.donor is None:
        return hold_out(labels, rules.share, rules.seed, groups.ids, is_seen)
    # The earlier run's hold-out comes first, so that the two runs can be compared.
    was_held = past.donor.take(past.donor.roles == HELD_OUT).holds(train.identities)
    return hold_out(labels, rules.share, rules.seed, groups.ids, is_seen, was_held)


def _check_known_to(donor: SplitRecord, scored: np.ndarray) -> None:
    """Where a run cannot say what it trained on, only what it held out is known to be unseen."""
    if not (donor.is_complete or donor.take(donor.roles == HELD_OUT).holds(scored).all()):
        raise InputError(
            "The run in config.init_from has no record of what it trained on, so it may have "
            "trained on these evaluation examples. If it has not, say so with the setting "
            "--config.data.keep_copies=True, which data of your own can have as a field."
        )


def _why_none_is_left(count: int, is_held_out: bool) -> str:
    problem = (
        f"Each of the {count:,} evaluation examples has been trained on, or is related to one "
        "that has."
    )
    if is_held_out:
        return f"{problem} Restore the held-out ones, or name others with --config.data.eval_split."
    return (
        f"{problem} Draw a hold-out of whole groups with --config.data.eval_split=holdout, or "
        "score a published split as it is with --config.data.keep_copies=True."
    )


def _notes(left_out: int, copies: int, is_training_set: bool) -> tuple[str, ...]:
    if is_training_set:
        return ("These are the training examples, so the results do not hold for new ones.",)
    notes = []
    if left_out:
        notes.append(
            f"Left out {left_out:,} evaluation example(s) that were trained on, or are "
            "related to one that was."
        )
    if copies:
        notes.append(
            f"The split is scored with {copies:,} (near) duplicate(s) of training examples."
        )
    return tuple(notes)
