"""Each loss's formula equals its fast kernel and the float64 definition, on every kind of label."""

from functools import partial

import jax
import numpy as np
import pytest

import hierjax as hj
from hierjax.kernels.subsets import SUBSET_MASKS
from tests import plain
from tests.plain import PETS, assert_close, strict_ranks  # noqa: F401

DAG = plain.random_hierarchy(6, num_classes=12, dag=True)
TREE = plain.random_hierarchy(1, num_classes=12, cut="steps")
WEIGHTS = (0.6, 0.4)
SHARES = np.random.default_rng(0).dirichlet(np.full(12, 0.3), 16).astype("f")
SHARES[(SHARES < 0.1) | (np.arange(16) == 0)[:, None]] = 0


def every_node(hierarchy):
    return np.repeat(np.arange(-1, hierarchy.num_nodes), 4)


def cross_entropy(labels):
    loss = partial(hj.multilevel_cross_entropy, level_weights=WEIGHTS)
    return loss, partial(plain.cross_entropy, weights=WEIGHTS), DAG, labels


def focal(labels, gamma, **options):
    loss = partial(hj.multilevel_focal_loss, level_weights=WEIGHTS, gamma=gamma, **options)
    return loss, partial(plain.focal, weights=WEIGHTS, gamma=gamma), DAG, labels


CASES = {
    "cross_entropy": cross_entropy(every_node(DAG)),
    "mixtures": cross_entropy(SHARES),
    "focal": focal(every_node(DAG), 0.5),
    "multi_hot": focal(SHARES > 0, 0, method="product"),
    "hxe": (hj.hxe_loss, partial(plain.hxe, alpha=0.1), TREE, every_node(TREE)),
}


def value_and_gradient(loss, logits):
    values, pull_back = jax.vjp(loss, logits)
    return values, pull_back(np.ones(len(logits), "f"))[0]


@pytest.mark.parametrize(("loss", "definition", "hierarchy", "labels"), CASES.values(), ids=CASES)
@pytest.mark.slow
def test_formula_kernel_and_definition_agree(loss, definition, hierarchy, labels):
    logits = plain.hard_logits(len(labels), 12)
    for row in range(0, len(labels), 5):
        label = labels[row]
        named = label > 0 if label.ndim else plain.under(hierarchy, max(label, 0))
        logits[row, ~named & (np.arange(12) > row % 7)] = -np.inf

    @partial(jax.jit, static_argnums=2)
    def run(logits, labels, implementation):
        options = {"coarse_labels": True, "implementation": implementation}
        return value_and_gradient(lambda z: loss(z, labels, hierarchy, **options), logits)

    of_rows = [partial(definition, label=label, hierarchy=hierarchy) for label in labels]
    values = [of_row(z.astype(float)) for of_row, z in zip(of_rows, logits, strict=True)]
    slopes = [plain.gradient(of_row, z) for of_row, z in zip(of_rows, logits, strict=True)]
    formula, kernel = run(logits, labels, "reference"), run(logits, labels, "auto")
    # The formulas start from log-probabilities, and float32 rounds one of -2,000 by 6e-5.
    has_gap = np.arange(len(labels)) % 4 == 3
    for of_formula, of_kernel, expected in zip(formula, kernel, (values, slopes), strict=True):
        assert_close(of_kernel, expected)
        for other in (np.array(expected), np.asarray(of_kernel)):
            assert_close(of_formula[~has_gap], other[~has_gap])
            assert_close(of_formula[has_gap], other[has_gap], 1e-4)


@pytest.mark.parametrize("case", ["cross_entropy", "focal", "hxe"])
def test_only_the_default_runs_a_kernel(case):
    loss = partial(CASES[case][0], labels=0, hierarchy=PETS)
    formula = jax.make_jaxpr(partial(loss, implementation="reference"))(np.zeros(3))
    # `rowwise_loss` gives each kernel to JAX under this name.
    assert "name=value" in str(jax.make_jaxpr(loss)(np.zeros(3)))
    assert "name=value" not in str(formula)


@pytest.mark.parametrize("implementation", ["auto", "reference"])
def test_formula_and_kernel_read_one_table_of_subset_masks(monkeypatch, implementation):
    def loss(group):
        """A new name for the group makes JAX trace the loss again."""
        tree = hj.Hierarchy.from_dict({group: ["a", "b"], "rest": ["c"]}, classes="file")
        return hj.multilevel_focal_loss(
            np.zeros(3), -1, tree, (0, 1), implementation=implementation
        )

    def expected(union):
        return 0.75 * np.log(2) * (2 * union**2 + 0.5**2)

    assert_close(loss("with every subset"), expected(0.5 + 0.5 - 0.25))
    monkeypatch.setitem(SUBSET_MASKS, 2, np.eye(2, dtype=bool))
    assert_close(loss("without the pair"), expected(0.5 + 0.5))


@pytest.mark.parametrize(
    ("loss", "labels"),
    [
        (partial(hj.hxe_loss, implementation="reference"), [-1, -1]),
        (partial(hj.multilevel_cross_entropy, level_weights=(0.5, 0.5)), np.zeros((2, 3))),
        (
            partial(
                hj.multilevel_cross_entropy,
                level_weights=(0.5, 0.5),
                label_smoothing=0.1,
                implementation="reference",
            ),
            [-1, -1],
        ),
    ],
)
def test_padding_rows_cost_nothing_whatever_their_logits(loss, labels):
    logits = np.array([[np.nan] * 3, [-np.inf] * 3], "f")
    results = jax.jit(partial(value_and_gradient, lambda z: loss(z, labels, PETS)))(logits)
    assert not any(result.any() for result in results)
