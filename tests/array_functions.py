"""One call or more of every public array function, for the properties that all of them share.

A case's name starts with its function's. It takes probabilities [..., 6], which serve as logits
too, and labels [...].
"""

import functools

import chex
import jax
import jax.numpy as jnp
import numpy as np

import hierjax as hj
from hierjax import detection

TREE = hj.Hierarchy.from_dict(
    {"a": {"b": ["u", "v"], "c": ["w"]}, "d": ["x", "y", "z"]}, classes="sorted"
)
DAG = hj.Hierarchy.from_dict({"a": ["u", "v", "w", "x"], "b": ["x", "y", "z"]}, classes="sorted")
WEIGHTS = (0.6, 0.4)
ANCHORS = np.array([[0, 0, 5, 5], [1, 1, 9, 4]], "f")
MAP = np.arange(16, dtype="f").reshape(4, 4, 1)


def examples(*shape):
    rng = np.random.default_rng(0)
    labels = rng.integers(6, size=shape, dtype=np.int32)
    labels.flat[1:2] = -1
    return rng.dirichlet(np.ones(6), shape).astype("f"), labels


def by_class(function):
    """Lets a case prepare its arguments from whole rows, however the classes are sharded."""

    def prepared(probs):
        sharding = jax.typeof(probs).sharding
        if sharding.spec[-1]:
            probs = jax.sharding.reshard(probs, jax.P(*sharding.spec[:-1]))
        return function(probs)

    return prepared


boxes = by_class(lambda p: jnp.concatenate([p[..., :2], 2 + 9 * p[..., 2:4]], -1))
first_scores = by_class(lambda p: p[..., 0])
best = by_class(lambda p: p.argmax(-1))


def loss(function, hierarchy, *args, **options):
    return lambda z, y: function(z, y, hierarchy, *args, **options)


cross_entropy = functools.partial(loss, hj.multilevel_cross_entropy, level_weights=WEIGHTS)
focal = functools.partial(loss, hj.multilevel_focal_loss, level_weights=WEIGHTS)
SIX_NODES = hj.Hierarchy.from_dict({"a": ["w", "x"], "b": ["y", "z"]}, classes="sorted")

LOSSES = {
    "multilevel_cross_entropy": cross_entropy(TREE),
    "multilevel_cross_entropy dag": cross_entropy(DAG),
    "multilevel_cross_entropy smooth": cross_entropy(TREE, label_smoothing=0.1, coarse_labels=True),
    "multilevel_cross_entropy mixture": lambda z, y: cross_entropy(DAG)(z, z),
    "multilevel_cross_entropy reference": cross_entropy(
        DAG, coarse_labels=True, implementation="reference"
    ),
    "multilevel_focal_loss": focal(DAG),
    "multilevel_focal_loss coarse": focal(TREE, coarse_labels=True, gamma=1.5, method="product"),
    "multilevel_focal_loss reference": focal(DAG, implementation="reference"),
    "multilabel_loss": lambda z, y: hj.multilabel_loss(z, z > 0.2, DAG, gamma=2),
    "hxe_loss": loss(hj.hxe_loss, TREE),
    "hxe_loss reference": loss(hj.hxe_loss, TREE, implementation="reference"),
    "soft_label_loss": loss(hj.soft_label_loss, TREE),
    "logit_sum_loss": loss(hj.logit_sum_loss, TREE, WEIGHTS),
}
PER_EXAMPLE = LOSSES | {
    "conditional_log_softmax": lambda z, y: hj.conditional_log_softmax(z, SIX_NODES),
    "aggregate_sum": lambda p, y: hj.aggregate_sum(p, DAG.levels[1]),
    "aggregate_union": lambda p, y: hj.aggregate_union(p, DAG.levels[1]),
    "log_aggregate_sum": lambda z, y: hj.log_aggregate_sum(z, DAG.levels[1]),
    "log_aggregate_union": lambda z, y: hj.log_aggregate_union(z, DAG.levels[1]),
    "node_probabilities": lambda p, y: hj.node_probabilities(p, DAG),
    "expected_distance": lambda p, y: hj.expected_distance(p, DAG),
    "confident_node": lambda p, y: hj.confident_node(p, TREE, 0.5),
    "confident_set": lambda p, y: hj.confident_set(p, DAG, 0.8, max_nodes=2),
    "adjust_probabilities": lambda p, y: hj.adjust_probabilities(p, np.arange(6), temperature=2),
    "balanced_weights": lambda p, y: hj.balanced_weights(best(p), DAG),
    "distance": jax.jit(lambda p, y: DAG.distance(np.arange(9), best(p)[..., None])),
    "lowest_common_ancestor": jax.jit(lambda p, y: DAG.lowest_common_ancestor(best(p), 3)),
    "encode_boxes": lambda p, y: detection.encode_boxes(boxes(p), ANCHORS[0]),
    "decode_boxes": lambda p, y: detection.decode_boxes(ANCHORS[0] / 9, boxes(p)),
}
METRICS = {
    "severity_metrics": lambda p, y: hj.severity_metrics(p, y, TREE),
    "severity_metrics risk": lambda p, y: hj.severity_metrics(
        p, y, DAG, rank_by="expected_distance"
    ),
    "level_accuracy": lambda p, y: hj.level_accuracy(p, y, DAG),
    "operating_curve": lambda p, y: hj.operating_curve(p, y, DAG),
    "hierarchical_scores": lambda p, y: hj.hierarchical_scores(best(p), y, DAG),
    "metrics_from_sums": lambda p, y: hj.metrics_from_sums(
        hj.level_accuracy(p, y, TREE, sums=True)
    ),
    "calibrate_threshold": jax.jit(lambda p, y: hj.calibrate_threshold(p, y, DAG, 0.6)),
}
# These take one image, whose boxes are the rows.
PER_BOX = {
    "box_iou": lambda p, y: detection.box_iou(boxes(p), ANCHORS),
    "match_anchors": lambda p, y: detection.match_anchors(boxes(p), ANCHORS),
    "roi_align": lambda p, y: detection.roi_align([MAP], boxes(p), [4], size=1),
}
PER_IMAGE = {
    "grid_anchors": lambda p, y: detection.grid_anchors((2, 2), 4, [4]),
    "nms": lambda p, y: detection.nms(boxes(p), first_scores(p), y),
    "multilevel_nms": lambda p, y: detection.multilevel_nms(boxes(p), p, DAG),
}
EVERYTHING = PER_EXAMPLE | METRICS | PER_BOX | PER_IMAGE


def assert_same(found, expected):
    chex.assert_trees_all_close(*jax.device_get((found, expected)), rtol=1e-5, atol=1e-5)


def with_gradient(function):
    def total(probs, labels):
        results = function(probs, labels)
        return jax.tree.leaves(results)[0].astype(float).sum(), results

    return jax.grad(total, has_aux=True)
