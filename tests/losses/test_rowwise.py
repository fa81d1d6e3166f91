"""Large batches run in chunks on a CPU, and take other code on an accelerator."""

from functools import partial

import jax
import numpy as np
import pytest

import hierjax as hj
from hierjax.kernels import fast_cross_entropy, reductions, set_likelihood
from hierjax.kernels.rowwise import map_rows
from tests import plain
from tests.plain import assert_close, strict_ranks  # noqa: F401

TREE, DAG = plain.random_hierarchy(0), plain.random_hierarchy(2, dag=True)


def smoothed(z, label, hierarchy, weights):
    target = (label >= 0) * (0.9 * (np.arange(24) == label) + 0.1 / 24)
    return plain.cross_entropy(z, target, hierarchy, weights)


KERNELS = {
    "nested": (hj.multilevel_cross_entropy, plain.cross_entropy, TREE),
    "sets": (hj.multilevel_cross_entropy, plain.cross_entropy, DAG),
    "mixture": (partial(hj.multilevel_cross_entropy, label_smoothing=0.1), smoothed, DAG),
    "focal": (hj.multilevel_focal_loss, plain.focal, DAG),
}


@pytest.mark.parametrize("rows", [0, 7, 8, 13])
def test_chunks_cover_every_row_once(rows):
    values = np.arange(3.0 * rows).reshape(rows, 3)
    doubled, sums = map_rows(lambda x: (2 * x, x.sum(0)), 4, values, rows_last=True)
    assert_close(doubled, 2 * values)
    assert_close(sums, values.sum(1))


@pytest.mark.parametrize("kernel", KERNELS)
@pytest.mark.parametrize(("branch", "rows"), [("cpu", 11), ("default", 10)])
@pytest.mark.slow
def test_either_platforms_code_equals_the_definition(monkeypatch, kernel, branch, rows):
    monkeypatch.setattr(fast_cross_entropy, "_ROWS_PER_CHUNK", 2)
    monkeypatch.setattr(reductions, "_SCORES_PER_CHUNK", 64)
    monkeypatch.setattr(reductions, "_MIN_ROWS", 1)
    monkeypatch.setattr(set_likelihood, "_NUMBERS_PER_CHUNK", 64)
    monkeypatch.setattr(jax.lax, "platform_dependent", lambda *args, **code: code[branch](*args))
    (loss, definition, hierarchy), weights = KERNELS[kernel], (0.5, 0.3, 0.2)
    logits, labels = plain.hard_logits(rows, 24), np.arange(rows) - 1

    def fast(z, y):
        return loss(z, y, hierarchy, weights)

    def expected(z, label):
        return definition(z, label, hierarchy, weights)

    plain.assert_loss_equals(fast, expected, logits, labels)
    direction = np.random.default_rng(0).normal(size=logits.shape).astype("f")
    slope = jax.grad(lambda z: fast(z, labels).sum())
    curvature = jax.jit(jax.grad(lambda z: (slope(z) * direction).sum()))(logits)
    for row in (2, 3, rows - 1):
        hessian = plain.hessian(lambda z, row=row: expected(z, labels[row]), logits[row])
        assert_close(curvature[row], hessian @ direction[row], 1e-4)


@pytest.mark.parametrize("gap", [0, 30, 39, 42, 100])
@pytest.mark.parametrize("hierarchy", [TREE, DAG], ids=["tree", "dag"])
@pytest.mark.slow
def test_cross_entropy_is_exact_on_both_sides_of_its_shortcut(hierarchy, gap):
    weights = (0.5, 0.3, 0.2)
    labels = np.arange(hierarchy.num_nodes)
    logits = np.random.default_rng(0).normal(500, 0.1, size=(len(labels), 24)).astype("f")
    logits[:, 5] += gap
    logits[:, 12:] -= 3 * gap * (labels[:, None] < 12)
    plain.assert_loss_equals(
        lambda z, y: hj.multilevel_cross_entropy(z, y, hierarchy, weights, coarse_labels=True),
        lambda z, label: plain.cross_entropy(z, label, hierarchy, weights),
        logits,
        labels,
    )


@pytest.mark.parametrize(
    ("loss", "shape", "limit"),
    [(hj.multilevel_cross_entropy, (256, 3000), 1), (hj.multilevel_focal_loss, (50_000, 80), 2)],
)
def test_scratch_memory_is_about_the_size_of_the_logits(loss, shape, limit):
    if jax.default_backend() != "cpu":
        pytest.skip("only a CPU runs in chunks")
    tree = plain.random_hierarchy(0, num_classes=shape[1])
    logits = jax.ShapeDtypeStruct(shape, np.float32)
    step = jax.jit(jax.value_and_grad(lambda z, y: loss(z, y, tree, (0.8, 0.1, 0.1)).mean()))
    memory = step.lower(logits, np.zeros(shape[0], np.int32)).compile().memory_analysis()
    assert memory.temp_size_in_bytes <= limit * 4 * logits.size
