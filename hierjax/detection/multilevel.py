"""Non-maximum suppression at every level of a hierarchy."""

import functools
import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike

from hierjax.aggregation import REDUCTIONS, aggregate_sum, aggregate_union
from hierjax.checks import widen
from hierjax.detection.geometry import as_boxes
from hierjax.detection.suppression import nms
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy, Level
from hierjax.kernels.reductions import best_of_each_level
from hierjax.sharding import sharded_like

Aggregate = Callable[[jax.Array, Level], jax.Array]


class Detections(NamedTuple):
    """One image's detections at one level, best first. Unused slots hold zeros and label -1."""

    boxes: jax.Array  # [D, 4]
    scores: jax.Array  # [D]
    labels: jax.Array  # [D] groups of the level
    valid: jax.Array  # [D]


def multilevel_nms(
    boxes: ArrayLike,
    probs: ArrayLike,
    hierarchy: Hierarchy,
    *,
    aggregate: Aggregate = aggregate_union,
    score_threshold: float = 0.05,
    iou_threshold: float = 0.5,
    max_candidates: int = 1000,
    max_detections: int = 100,
    num_levels: int | None = None,
    sections: Sequence[int] | None = None,
) -> tuple[Detections, ...]:
    """Detections at each level of the hierarchy (Shkodrani et al. 2021, section 2.4).

    Each level aggregates every box's class probabilities *before* it applies the threshold and
    picks candidates, so siblings that are each too weak can make one confident parent.

    Args:
      boxes: `[N, 4]`, or `[N, K, 4]` with a box per class. A group then takes the box of its most
        probable class.
      probs: `[N, K]` class probabilities, without a background column.
      hierarchy: The hierarchy over the K classes.
      aggregate: `aggregate_union` for sigmoid scores, `aggregate_sum` for a softmax. Any other
        function must treat each row by itself.
      score_threshold: A candidate's score must exceed this.
      iou_threshold: As in `nms`, which runs per group.
      max_candidates: How many of the best (box, group) pairs enter `nms`, from each section.
      max_detections: The length of each level's result.
      num_levels: How many levels to decode, from level 0 up. All by default.
      sections: Lengths of the runs of boxes that each get their own `max_candidates`, such as the
        maps of a feature pyramid. One run by default.

    Returns:
      One `Detections` per level.

    Example:
      >>> pets = Hierarchy.from_dict({"pet": ["cat", "dog"], "car": ["van"]}, classes="file")
      >>> classes, groups = multilevel_nms([[0, 0, 9, 9]], [[0.04, 0.04, 0.0]], pets)
      >>> int(classes.valid.sum()), int(groups.valid.sum()), round(float(groups.scores[0]), 4)
      (0, 1, 0.0784)
    """
    boxes, probs = as_boxes(boxes, "boxes"), jnp.asarray(probs)
    _check_shapes(boxes, probs, hierarchy)
    if num_levels is not None and not 1 <= num_levels <= len(hierarchy.levels):
        raise InputError(
            f"`num_levels` must be from 1 to {len(hierarchy.levels)}, not {num_levels}."
        )
    if sections is not None and (sum(sections) != len(boxes) or min(sections) < 0):
        raise InputError(f"`sections` {list(sections)} must add up to the {len(boxes)} boxes.")
    if max_candidates < 1:
        raise InputError(f"`max_candidates` must be at least 1, not {max_candidates}.")
    if not len(boxes):
        boxes, probs = jnp.zeros((1, 4)), jnp.full((1, probs.shape[1]), jnp.nan)
    probs, levels = widen(probs), hierarchy.levels[:num_levels]
    lengths = tuple(length for length in sections or () if length) or (len(boxes),)
    # The best pairs lie in the rows with the best groups, and only those rows are kept.
    rows, shortlists = _shortlist(
        probs, _best_groups(probs, levels, aggregate), lengths, max_candidates
    )
    select = functools.partial(
        _candidates,
        score_threshold=score_threshold,
        max_candidates=max_candidates,
        sections=tuple(min(length, max_candidates) for length in lengths),
    )
    candidates = [
        select(boxes, ids, probs, aggregate(probs, level) if index else probs, level)
        for index, (level, ids, probs) in enumerate(zip(levels, rows, shortlists, strict=True))
    ]
    return _suppress(candidates, iou_threshold, max_detections)


def _best_groups(probs: jax.Array, levels: tuple[Level, ...], aggregate: Aggregate) -> jax.Array:
    """[N, levels]: the probability of each box's most probable group."""
    function = aggregate.func if isinstance(aggregate, functools.partial) else aggregate
    if function in (aggregate_sum, aggregate_union):
        reduce = REDUCTIONS["softmax" if function is aggregate_sum else "sigmoid"]
        return best_of_each_level(probs, levels, reduce)
    groups = [probs, *(aggregate(probs, level) for level in levels[1:])]
    return jnp.stack([jnp.nanmax(scores, axis=1) for scores in groups], axis=1)


@functools.partial(jax.jit, static_argnames=("sections", "count"))
@sharded_like()
def _shortlist(
    probs: jax.Array, best: jax.Array, sections: tuple[int, ...], count: int
) -> tuple[list[jax.Array], list[jax.Array]]:
    """For each level, the `count` best rows of every section in their order, and their `probs`."""
    best = jnp.where(jnp.isnan(best), -jnp.inf, best).T
    rows = [start + jnp.sort(top) for start, _, top in top_of_sections(best, sections, count)]
    by_level = list(jnp.concatenate(rows, axis=1))
    return by_level, [probs[ids] for ids in by_level]


def top_of_sections(
    values: jax.Array, sections: Sequence[int], count: int
) -> Iterator[tuple[int, jax.Array, jax.Array]]:
    """Each section's start on the last axis, its largest values, and their indices within it."""
    for start, stop in itertools.pairwise(itertools.accumulate(sections, initial=0)):
        yield start, *jax.lax.top_k(values[..., start:stop], min(count, stop - start))


@functools.partial(jax.jit, static_argnames=("max_candidates", "sections"))
@sharded_like()
def _candidates(
    boxes: jax.Array,
    rows: jax.Array,
    probs: jax.Array,
    group_probs: jax.Array,
    level: Level,
    *,
    score_threshold: float,
    max_candidates: int,
    sections: tuple[int, ...],
) -> Detections:
    """The probabilities are those of `rows`, and `sections` divides these."""
    pairs = jnp.where(group_probs > score_threshold, group_probs, -jnp.inf).ravel()
    best = list(top_of_sections(pairs, [n * len(level) for n in sections], max_candidates))
    scores = jnp.concatenate([top for _, top, _ in best])
    indices, groups = jnp.divmod(
        jnp.concatenate([start + top for start, _, top in best]), len(level)
    )
    if boxes.ndim == 3:
        candidates = boxes[rows[indices], _most_probable_members(probs[indices], groups, level)]
    else:
        candidates = boxes[rows[indices]]
    return Detections(candidates, scores, groups, scores > -jnp.inf)


@functools.partial(jax.jit, static_argnames="max_detections")
@sharded_like()
def _suppress(
    levels: Sequence[Detections], iou_threshold: float, max_detections: int
) -> tuple[Detections, ...]:
    """NMS on every level's candidates in one loop, so that the program does not grow with them."""

    def padded(array: jax.Array) -> jax.Array:
        missing = max(len(level.valid) for level in levels) - len(array)
        return jnp.pad(array, [(0, missing)] + [(0, 0)] * (array.ndim - 1))

    def suppress(candidates: Detections) -> Detections:
        boxes, scores, groups, is_candidate = candidates
        kept, valid = nms(
            boxes,
            jnp.where(is_candidate, scores, -jnp.inf),
            groups,
            iou_threshold=iou_threshold,
            max_detections=max_detections,
        )
        return Detections(
            boxes=jnp.where(valid[:, None], boxes[kept], 0),
            scores=jnp.where(valid, scores[kept], 0),
            labels=jnp.where(valid, groups[kept], -1),
            valid=valid,
        )

    stacked = jax.tree.map(lambda *arrays: jnp.stack([*map(padded, arrays)]), *levels)
    found = jax.vmap(suppress)(stacked)
    return tuple(Detections(*(array[index] for array in found)) for index in range(len(levels)))


def _most_probable_members(probs: jax.Array, groups: jax.Array, level: Level) -> jax.Array:
    """For each row of `probs`, the most probable class in that row's group."""
    class_ids, group_ids = jnp.asarray(level.class_ids), jnp.asarray(level.group_ids)
    member_probs = jnp.where(group_ids[None, :] == groups[:, None], probs[:, class_ids], -1)
    return class_ids[member_probs.argmax(axis=1)]


def _check_shapes(boxes: jax.Array, probs: jax.Array, hierarchy: Hierarchy) -> None:
    classes = hierarchy.num_classes
    if probs.ndim != 2 or probs.shape[1] != classes:
        raise InputError(
            f"`probs` must have shape [N, {classes}], a column for each class of the hierarchy and "
            f"none for background, not {list(probs.shape)}. Batch images with jax.vmap."
        )
    if boxes.shape not in ((len(probs), 4), (len(probs), classes, 4)):
        raise InputError(
            f"`boxes` must have shape [{len(probs)}, 4] or [{len(probs)}, {classes}, 4] to go "
            f"with `probs`, not {list(boxes.shape)}."
        )
