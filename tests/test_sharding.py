"""Array functions on scores that are sharded along the batch, the classes or both.

JAX fixes its number of devices at the start, so this file also runs as the process that has four.
"""

import re
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from jax.sharding import AxisType
from jax.sharding import PartitionSpec as P

from tests.array_functions import (
    EVERYTHING,
    LOSSES,
    METRICS,
    PER_BOX,
    PER_EXAMPLE,
    PER_IMAGE,
    assert_same,
    examples,
    with_gradient,
)


@pytest.mark.skipif(jax.__version_info__ < (0, 10), reason="see the conventions in docs/api.md")
@pytest.mark.slow
@pytest.mark.parametrize("axis", ["batch", "classes", "classes_by_the_compiler"])
def test_sharded_scores_give_the_same_results(axis):
    command = [sys.executable, "-m", "tests.test_sharding", axis]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[1])
    assert done.returncode == 0, done.stdout + done.stderr


def four_devices():
    return jax.set_mesh(jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Explicit,) * 2))


def check(function, probs, labels, spec, result_spec, *, shard_labels=False):
    """Holds a call on sharded probabilities against a plain one."""
    expected = function(probs, labels)
    with four_devices():
        labels = jax.device_put(labels, spec) if shard_labels else labels
        found = function(jax.device_put(probs, spec), labels)
    assert_same(found, expected)
    for result in jax.tree.leaves(found) if result_spec is not None else ():
        assert result.sharding.spec == P(*result_spec, *[None] * (result.ndim - len(result_spec)))


def check_nothing_is_gathered(loss):
    with four_devices():
        logits = jax.device_put(np.zeros((4, 2**17, 6), "f"), P("a", "b"))
        labels = jax.device_put(np.zeros((4, 2**17), np.int32), P("a", "b"))
        program = jax.jit(with_gradient(loss)).lower(logits, labels).compile().as_text()
    assert not re.search("all-gather|all-to-all|collective-permute", program)


def batch():
    both, first = P("a", "b"), P(("a", "b"))
    for functions, inputs, spec, result_spec in [
        (PER_EXAMPLE, examples(4, 2), both, both),
        (METRICS, examples(4, 2), both, P()),
        (PER_BOX, examples(4), first, first),
        (PER_IMAGE, examples(4), first, P()),
    ]:
        for name, function in functions.items():
            print(name)
            check(function, *inputs, spec, result_spec)
    check(jax.vmap(PER_IMAGE["nms"]), *examples(4, 2), P("a"), P("a"), shard_labels=True)
    check(with_gradient(PER_EXAMPLE["log_aggregate_union"]), *examples(4, 2), both, both)
    for loss in (LOSSES["multilevel_cross_entropy dag"], LOSSES["multilevel_focal_loss"]):
        check(jax.jit(with_gradient(loss)), *examples(4, 2), both, both, shard_labels=True)
        check_nothing_is_gathered(loss)


def classes():
    for name, function in EVERYTHING.items():
        print(name)
        result_spec = P("a") if name in PER_EXAMPLE | PER_BOX else P()
        check(function, *examples(4), P("a", "b"), result_spec)
        if name in LOSSES:
            gradient = jax.jit(with_gradient(function))
            check(gradient, *examples(4), P("a", "b"), None)


def classes_by_the_compiler():
    """Nothing that is traced shows this sharding."""
    mesh = jax.make_mesh((2, 2), ("a", "b"), axis_types=(AxisType.Auto,) * 2)
    shardings = jax.NamedSharding(mesh, P("a", "b")), None
    for name, function in EVERYTHING.items():
        print(name)
        function = with_gradient(function) if name in LOSSES else function
        found = jax.jit(function, in_shardings=shardings)(*examples(4))
        assert_same(found, jax.jit(function)(*examples(4)))


if __name__ == "__main__":
    jax.config.update("jax_num_cpu_devices", 4)
    jax.config.update("jax_disable_most_optimizations", True)
    globals()[sys.argv[1]]()
