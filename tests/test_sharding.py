"""Array functions on batches that are sharded along explicit mesh axes.

JAX fixes its number of devices at the start, so this file also runs as the process that has four.
"""

import re
import subprocess
import sys
from pathlib import Path

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

import hierjax as hj
from hierjax import detection
from tests.plain import PETS

DAG = hj.Hierarchy.from_dict({"a": ["x", "y"], "b": ["y", "z"]}, classes="file")
WEIGHTS = (0.6, 0.4)
PROBS = np.random.default_rng(0).dirichlet(np.ones(3), (4, 2)).astype("f")
LABELS = np.array([[0, 2], [-1, 1], [1, 0], [2, 2]], np.int32)
ANCHORS = np.array([[0, 0, 5, 5], [1, 1, 9, 4]], "f")
MAP = np.arange(16, dtype="f").reshape(4, 4, 1)


def boxes(probs):
    return jnp.concatenate([probs[..., :2], 2 + 9 * probs[..., 1:]], -1)


# Each takes probabilities, which serve as logits too, and labels.
LOSSES = {
    "multilevel_cross_entropy": lambda z, y: hj.multilevel_cross_entropy(z, y, DAG, WEIGHTS),
    "multilevel_focal_loss": lambda z, y: hj.multilevel_focal_loss(z, y, DAG, WEIGHTS),
}
PER_EXAMPLE = LOSSES | {
    "hxe_loss": lambda z, y: hj.hxe_loss(z, y, PETS, implementation="reference"),
    "soft_label_loss": lambda z, y: hj.soft_label_loss(z, y, PETS),
    "logit_sum_loss": lambda z, y: hj.logit_sum_loss(z, y, PETS, WEIGHTS),
    "conditional_log_softmax": lambda z, y: hj.conditional_log_softmax(
        jnp.concatenate([z, z[..., :2]], -1), PETS
    ),
    "aggregate_sum": lambda p, y: hj.aggregate_sum(p, DAG.levels[1]),
    "aggregate_union": lambda p, y: hj.aggregate_union(p, DAG.levels[1]),
    "log_aggregate_sum": lambda z, y: hj.log_aggregate_sum(z, DAG.levels[1]),
    "log_aggregate_union": lambda z, y: hj.log_aggregate_union(z, DAG.levels[1]),
    "node_probabilities": lambda p, y: hj.node_probabilities(p, DAG),
    "expected_distance": lambda p, y: hj.expected_distance(p, DAG),
    "confident_node": lambda p, y: hj.confident_node(p, DAG, 0.5),
    "distance": jax.jit(lambda p, y: DAG.distance(np.arange(3), p.argmax(-1, keepdims=True))),
    "encode_boxes": lambda p, y: detection.encode_boxes(boxes(p), ANCHORS[0]),
    "decode_boxes": lambda p, y: detection.decode_boxes(ANCHORS[0] / 9, boxes(p)),
}
METRICS = {
    "severity_metrics": lambda p, y: hj.severity_metrics(p, y, DAG, rank_by="expected_distance"),
    "level_accuracy": lambda p, y: hj.level_accuracy(p, y, DAG),
    "operating_curve": lambda p, y: hj.operating_curve(p, y, DAG),
    "hierarchical_scores": lambda p, y: hj.hierarchical_scores(p.argmax(-1), y, DAG),
}
PER_BOX = {
    "box_iou": lambda p, y: detection.box_iou(boxes(p), ANCHORS),
    "match_anchors": lambda p, y: detection.match_anchors(boxes(p), ANCHORS),
    "roi_align": lambda p, y: detection.roi_align([MAP], boxes(p), [4], size=1),
}
PER_IMAGE = {
    "grid_anchors": lambda p, y: detection.grid_anchors((2, 2), 4, [4]),
    "nms": lambda p, y: detection.nms(boxes(p), p[:, 0], y),
    "multilevel_nms": lambda p, y: detection.multilevel_nms(boxes(p), p, DAG, num_levels=1),
}


@pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="see the conventions in docs/api.md")
@pytest.mark.slow
def test_sharded_batches_give_the_same_results():
    command = [sys.executable, "-m", "tests.test_sharding"]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stdout + done.stderr


def four_devices():
    return jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Explicit,) * 2))


def with_gradient(function):
    def total(probs, labels):
        results = function(probs, labels)
        return jax.tree.leaves(results)[0].astype(float).sum(), results

    return jax.grad(total, has_aux=True)


def check(function, probs, labels, spec, result_spec, *, shard_labels=False):
    """Holds a call on sharded probabilities against a plain one."""
    expected = function(probs, labels)
    with four_devices():
        labels = jax.device_put(labels, spec) if shard_labels else labels
        found = function(jax.device_put(probs, spec), labels)
    chex.assert_trees_all_close(*jax.device_get((found, expected)), rtol=1e-5, atol=1e-5)
    for result in jax.tree.leaves(found):
        assert result.sharding.spec == P(*result_spec, *[None] * (result.ndim - len(result_spec)))


def check_nothing_is_gathered(loss):
    with four_devices():
        logits = jax.device_put(np.zeros((4, 2**17, 3), "f"), P("a", "b"))
        labels = jax.device_put(np.zeros((4, 2**17), np.int32), P("a", "b"))
        program = jax.jit(with_gradient(loss)).lower(logits, labels).compile().as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", program)


def main():
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_disable_most_optimizations", True)
    both, first = P("a", "b"), P(("a", "b"))
    for functions, probs, labels, spec, result_spec in [
        (PER_EXAMPLE, PROBS, LABELS, both, both),
        (METRICS, PROBS, LABELS, both, P()),
        (PER_BOX, PROBS[:, 0], LABELS[:, 0], first, first),
        (PER_IMAGE, PROBS[:, 0], LABELS[:, 0], first, P()),
    ]:
        for name, function in functions.items():
            print(name)
            check(function, probs, labels, spec, result_spec)
    check(jax.vmap(PER_IMAGE["nms"]), PROBS, LABELS, P("a"), P("a"), shard_labels=True)
    check(with_gradient(PER_EXAMPLE["log_aggregate_union"]), PROBS, LABELS, both, both)
    for loss in LOSSES.values():
        check(jax.jit(with_gradient(loss)), PROBS, LABELS, both, both, shard_labels=True)
        check_nothing_is_gathered(loss)


if __name__ == "__main__":
    main()
