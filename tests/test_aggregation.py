import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import hierjax as hj
from tests import plain
from tests.plain import PETS, assert_close, strict_ranks  # noqa: F401

METHODS = pytest.mark.parametrize("method", ["inclusion_exclusion", "product"])
PROBS = np.random.default_rng(0).random((2, 3, 24)).astype("f")


def union(probs, groups):
    return 1 - np.where(groups, 1 - probs[..., None, :].astype(float), 1).prod(-1)


@plain.hierarchies()
def test_levels_equal_the_definitions(hierarchy):
    for level in (hierarchy.levels[1], hierarchy.levels[-1]):
        groups = plain.membership(level)
        assert_close(hj.aggregate_sum(PROBS, level), PROBS @ groups.T)
        assert_close(hj.aggregate_union(PROBS, level), union(PROBS, groups), 1e-6)
        assert_close(hj.aggregate_union(PROBS, level, method="product"), union(PROBS, groups), 1e-6)


class TestVariants(chex.TestCase):
    """With and without `jit`, on NumPy and on device arrays."""

    level = plain.random_hierarchy(2, dag=True).levels[1]

    @chex.all_variants(with_pmap=False)
    def test_sum(self):
        found = self.variant(lambda probs: hj.aggregate_sum(probs, self.level))(PROBS)
        assert_close(found, PROBS @ plain.membership(self.level).T)

    @chex.all_variants(with_pmap=False)
    def test_union(self):
        found = self.variant(lambda probs: hj.aggregate_union(probs, self.level))(PROBS)
        assert_close(found, union(PROBS, plain.membership(self.level)), 1e-6)


@plain.hierarchies()
def test_nodes_equal_the_definitions(hierarchy):
    under = np.array([plain.under(hierarchy, node) for node in range(hierarchy.num_nodes)])
    assert_close(hj.node_probabilities(PROBS, hierarchy), PROBS @ under.T)
    assert_close(hj.node_probabilities(PROBS, hierarchy, scores="sigmoid"), union(PROBS, under))


@pytest.mark.parametrize("dag", [False, True])
def test_logarithms_and_their_gradients_are_exact_at_any_gap(dag):
    level = plain.random_hierarchy(2, dag=dag).levels[-1]
    logits = plain.hard_logits(12, 24)
    logits[4], logits[5], logits[6], logits[7] = 0, 1000, logits[0] - 42, logits[0] - 15
    logits[8:, 1::2] = -np.inf

    def ours(z):
        return jnp.stack([hj.log_aggregate_sum(z, level), *hj.log_aggregate_union(z, level)], -2)

    def definitions(z):
        return np.stack([plain.logsumexp(z, -1), plain.log_union(z), -np.logaddexp(0, z).sum(-1)])

    values = np.asarray(ours(logits.reshape(3, 4, 24))).reshape(12, 3, -1)
    slopes = np.asarray(jax.jit(jax.vmap(jax.jacrev(ours)))(logits))
    for index, group in enumerate(plain.membership(level)):
        z = logits[:, group].astype(float)
        # Near U = 1 the float64 definition itself is only good to about 1e-15.
        np.testing.assert_allclose(values[..., index].T, definitions(z), rtol=1e-5, atol=1e-13)
        present = np.isfinite(z).any(-1)
        found = slopes[present, :, index].swapaxes(0, 1)
        assert_close(found[..., group], plain.gradient(definitions, z[present]))
        assert not found[..., ~group].any()


def test_a_masked_group_is_impossible_and_has_no_gradient():
    def cats(z):
        level = PETS.levels[1]
        return jnp.stack([hj.log_aggregate_sum(z, level), *hj.log_aggregate_union(z, level)])[:, 0]

    logits = np.array([-np.inf, -np.inf, 1], "f")
    assert cats(logits).tolist() == [-np.inf, -np.inf, 0]
    assert not jax.jit(jax.jacrev(cats))(logits).any()


@pytest.mark.parametrize("cut", ["depth", "height", "steps"])
def test_a_ragged_tree_keeps_all_probability_at_every_level(cut):
    lineages = [["rock"], ["animal", "dog"], ["animal", "bird", "owl"], ["animal", "bird", "hen"]]
    tree = hj.Hierarchy.from_paths(lineages, classes="file", cut=cut)
    for level in tree.levels:
        sums = hj.aggregate_sum([0.4, 0.3, 0.2, 0.1], level)
        assert_close(sums.sum(), 1)
        assert_close(sums[level.names.index("rock")], 0.4)


@METHODS
def test_216_children_are_as_safe_as_3(method):
    children = {"wide": [f"c{k}" for k in range(216)], "narrow": ["a", "b", "c"]}
    level = hj.Hierarchy.from_dict(children, classes="file").levels[1]
    rng = np.random.default_rng(0)
    scales = np.array([0, 1e-30, 1e-8, 1e-2, 1])[:, None, None]
    probs = (scales * rng.uniform(0.9, 1, size=(5, 100, 219))).astype("f")
    result = np.asarray(hj.aggregate_union(probs, level, method=method))
    expected = -np.expm1(np.log1p(-probs.astype(float)) @ plain.membership(level).T)
    np.testing.assert_allclose(result, expected, rtol=2e-6)
    assert 0 <= result.min() <= result.max() <= 1


@METHODS
@pytest.mark.parametrize("probs", [[0, 0, 0], [1, 0.25, 1], [0.5, 0.1, 0.3]])
def test_union_gradient_is_exact_at_0_and_1(method, probs):
    def cat(probs):
        return hj.aggregate_union(probs, PETS.levels[1], method=method)[0]

    assert_close(jax.grad(cat)(np.array(probs, "f")), [1 - probs[1], 1 - probs[0], 0])


@METHODS
def test_union_equals_the_reference(shared, method):
    reference = np.load(shared / "reference/focal_coco.npz")
    taxonomy = shared / "taxonomies/coco_yolo9000.csv"
    hierarchy = hj.load_hierarchy(taxonomy, classes=reference["classes"], cut="steps")
    probs = jax.nn.sigmoid(reference["logits"])
    for level, expected in zip(hierarchy.levels, reference["union_of_own_group"], strict=False):
        assert_close(hj.aggregate_union(probs, level, method=method)[:, level.group_of], expected)


def test_half_precision_is_summed_in_float32():
    level = hj.Hierarchy.from_dict({"a": list(map(str, range(1024))), "b": ["x"]}, classes="file")
    probs = jax.numpy.full(1025, 2.0**-10, "bfloat16")
    assert hj.aggregate_sum(probs, level.levels[1])[0] == 1


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: hj.aggregate_sum([0.5, 0.5], PETS.levels[1]), "3 classes"),
        (lambda: hj.aggregate_sum([1, 0, 0], PETS), r"hierarchy.levels\[1\]"),
        (lambda: hj.aggregate_union([2.0, -1, 0], PETS.levels[1]), "If these are logits"),
        (lambda: hj.aggregate_union([1, 0, 0], PETS.levels[1], method="max"), "'product'"),
        (lambda: hj.log_aggregate_sum([0, 0], PETS.levels[1]), "log_probs has shape"),
        (lambda: hj.log_aggregate_union([0, 0, 0], 1), "Expected a Level"),
        (lambda: hj.node_probabilities([1, 0, 0], "pets.csv"), "load_hierarchy"),
        (lambda: hj.node_probabilities([1, 0, 0], PETS, scores="logits"), "'sigmoid'"),
    ],
)
def test_mistakes_get_a_clear_message(call, message):
    with pytest.raises(hj.InputError, match=message):
        call()
