"""Carrying ground truth and finished detections up to a level."""

import dataclasses

import numpy as np
from scipy import sparse, spatial

from hierjax.evaluation.detection.overlaps import paired_iou
from hierjax.hierarchy import Hierarchy, Level
from hierjax.io.boxes.annotations import Annotations, Federation, ScoredBoxes, numbered
from hierjax.io.boxes.conventions import to_corners
from hierjax.kernels import sets

_IOU_THRESHOLD = 0.5
_LARGE_SEGMENT = 500


class LevelMap:
    """The groups of one level that each category falls in.

    A category is a class or, for coarse labels, an inner node; `nodes` has its id.
    """

    def __init__(self, nodes: np.ndarray, hierarchy: Hierarchy, level: Level) -> None:
        self._level, self._class_counts = level, hierarchy.class_counts[nodes]
        self._shared_classes = sets.classes_under(hierarchy)[nodes] @ sets.members(level).T

    def ground_truth(self, truth: Annotations) -> Annotations:
        """An object counts in each group that holds all its classes.

        In a group that holds only some, it is a crowd box: finding it neither helps nor hurts.
        """
        rows, groups, is_inside = self._spread(truth.labels)
        return dataclasses.replace(
            truth,
            categories=numbered(self._level.names, start=1),
            images=truth.images[rows],
            labels=groups,
            xywh=truth.xywh[rows],
            areas=truth.areas[rows],
            crowd=truth.crowd[rows] | ~is_inside,
            federation=truth.federation and self._federation(truth, truth.federation),
        )

    def _federation(self, truth: Annotations, lists: Federation) -> Federation:
        """A group is absent from an image if all its categories are.

        It is complete if each of them is absent or has all its boxes.
        """
        shape = len(truth.image_ids), len(truth.categories)
        absent, incomplete = (table.astype(int) for table in lists)
        absent.resize(shape)  # A detector may have classes that the ground truth lacks.
        incomplete.resize(shape)
        present = sparse.csr_array(
            (np.ones(len(truth.labels)), (truth.images, truth.labels)), shape
        )
        holds = (self._shared_classes > 0).astype(int)

        def all_of(table: sparse.csr_array) -> sparse.csr_array:
            counts = sparse.csr_array((table > 0).astype(int) @ holds)
            counts.data = counts.data == np.ravel(holds.sum(axis=0))[counts.indices]
            return counts > 0

        is_known = absent + ((present > 0) > (incomplete > 0))
        return Federation(all_of(absent > present), (present @ holds > 0) > all_of(is_known))

    def detections(self, found: ScoredBoxes) -> ScoredBoxes:
        """A detection counts in each group that holds all its classes."""
        rows, groups, is_inside = self._spread(found.labels)
        return found.take(rows[is_inside])._replace(labels=groups[is_inside])

    def _spread(self, labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each (box, group) that shares a class, and whether the group holds all the box's."""
        pairs = self._shared_classes[labels].tocoo()
        return pairs.row, pairs.col, pairs.data == self._class_counts[labels[pairs.row]]


def merge_and_suppress(found: ScoredBoxes) -> ScoredBoxes:
    """Joins by union the detections of one image, group and box, and then runs NMS again."""
    keys = np.column_stack([found.images, found.labels, found.xywh])
    _, first, merged = np.unique(keys, axis=0, return_index=True, return_inverse=True)
    missed = np.ones(len(first))
    np.multiply.at(missed, merged.ravel(), 1 - found.scores)
    found = found.take(first)._replace(scores=1 - missed)
    found = found.take(np.lexsort([first, -found.scores, found.labels, found.images]))
    is_new = np.diff(found.cells, prepend=-1) != 0
    return found.take(_greedy(to_corners(found.xywh), np.cumsum(is_new)))


def _greedy(boxes: np.ndarray, segments: np.ndarray) -> np.ndarray:
    """The rows that NMS keeps. Rows of one image and group share a segment, and come best first."""
    sizes, kept = np.bincount(segments), np.zeros(len(boxes), bool)
    for segment in np.flatnonzero(sizes > _LARGE_SEGMENT):
        rows = slice(*np.searchsorted(segments, [segment, segment + 1]))
        kept[rows] = _greedy_among_neighbours(boxes[rows])
    # All small segments are processed together, one kept box at a time.
    alive = np.flatnonzero(sizes[segments] <= _LARGE_SEGMENT)
    while len(alive):
        is_best = np.diff(segments[alive], prepend=-1) != 0
        best = alive[is_best][np.cumsum(is_best) - 1]
        kept[best] = True
        alive = alive[~is_best & (paired_iou(boxes[alive], boxes[best]) <= _IOU_THRESHOLD)]
    return np.flatnonzero(kept)


def _greedy_among_neighbours(boxes: np.ndarray) -> np.ndarray:
    """A mask of the boxes that NMS keeps. An IoU above a half puts each centre in the other box."""
    halves = (boxes[:, 2:] - boxes[:, :2]) / 2
    centres, reach = boxes[:, :2] + halves, halves.max(axis=1)
    tree, kept = spatial.KDTree(centres), np.ones(len(boxes), bool)
    for best in range(len(boxes)):
        if kept[best]:
            near = np.array(tree.query_ball_point(centres[best], reach[best], p=np.inf), int)
            if len(near := near[(near > best) & kept[near]]):
                kept[near] = paired_iou(boxes[near], boxes[best][None]) <= _IOU_THRESHOLD
    return kept
