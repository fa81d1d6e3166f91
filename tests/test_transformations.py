"""What every array function promises: it composes with JAX, and runs on any accelerator."""

import re

import chex
import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import hierjax as hj
from tests import plain
from tests.plain import assert_close, strict_ranks  # noqa: F401

NESTED = {"animal": {"cat": ["manx", "rex"], "dog": ["pug"]}, "plant": ["oak", "elm"]}
TREE = hj.Hierarchy.from_dict(NESTED, classes="file")
WEIGHTS = np.array([0.5, 0.3, 0.2], "f")
PROBS = np.random.default_rng(0).dirichlet(np.ones(5), (2, 3)).astype("f")
LABELS = np.array([[0, 4, -1], [2, 1, 3]], np.int32)

# Each takes scores, labels, a hierarchy and level weights. Probabilities serve as logits too.
WEIGHTED_LOSSES = {
    "cross_entropy": hj.multilevel_cross_entropy,
    "focal": hj.multilevel_focal_loss,
    "logit_sum": hj.logit_sum_loss,
}
LOSSES = WEIGHTED_LOSSES | {
    "hxe": lambda z, y, h, w: hj.hxe_loss(z, y, h, alpha=w[0]),
    "soft_labels": lambda z, y, h, w: hj.soft_label_loss(z, y, h, beta=w[0]),
}
PER_EXAMPLE = LOSSES | {
    "mixture": lambda z, y, h, w: hj.multilevel_cross_entropy(z, z, h, w),
    "multi_hot": lambda z, y, h, w: hj.multilevel_focal_loss(z, z > 0.3, h, w, method="product"),
    "conditional": lambda z, y, h, w: hj.conditional_log_softmax(z[..., np.arange(9) % 5], h),
    "sum": lambda p, y, h, w: hj.aggregate_sum(p, h.levels[1]),
    "union": lambda p, y, h, w: hj.aggregate_union(p, h.levels[2]),
    "expected_distance": lambda p, y, h, w: hj.expected_distance(p, h, level_costs=w),
    "confident_node": lambda p, y, h, w: hj.confident_node(p, h, w[0]),
}
EVERYTHING = PER_EXAMPLE | {
    "severity": lambda p, y, h, w: hj.severity_metrics(p, y, h, rank_by="expected_distance"),
    "accuracy": lambda p, y, h, w: hj.level_accuracy(p, y, h),
    "curve": lambda p, y, h, w: hj.operating_curve(p, y, h, thresholds=w),
    "f1": lambda p, y, h, w: hj.hierarchical_scores(p.argmax(-1), y, h),
}


def each(functions):
    return pytest.mark.parametrize("function", functions.values(), ids=functions)


@each(PER_EXAMPLE)
def test_vmap_inside_pmap_equals_leading_axes(function):
    def of_example(probs, label, weights):
        return function(probs, label, TREE, weights)

    mapped = jax.pmap(jax.vmap(of_example, (0, 0, None)), in_axes=(0, 0, None))
    assert_close(mapped(PROBS[:1], LABELS[:1], WEIGHTS), function(PROBS, LABELS, TREE, WEIGHTS)[:1])


class TestVariants(chex.TestCase):
    """With and without `jit`, on NumPy and on device arrays."""

    def check(self, loss, definition):
        found = self.variant(lambda z, y, w: loss(z, y, TREE, w))(PROBS[0], LABELS[0], WEIGHTS)
        rows = zip(PROBS[0].astype(float), LABELS[0], strict=True)
        assert_close(found, [definition(z, y, TREE, WEIGHTS) for z, y in rows])

    @chex.all_variants(with_pmap=False)
    def test_cross_entropy(self):
        self.check(hj.multilevel_cross_entropy, plain.cross_entropy)

    @chex.all_variants(with_pmap=False)
    def test_focal_loss(self):
        self.check(hj.multilevel_focal_loss, plain.focal)


@each(EVERYTHING)
def test_an_equal_hierarchy_and_new_values_compile_nothing(function, caplog):
    function(PROBS, LABELS, TREE, WEIGHTS)
    equal = hj.Hierarchy.from_dict(NESTED, classes="file")
    with jax.log_compiles():
        function(PROBS[::-1].copy(), LABELS[::-1].copy(), equal, WEIGHTS / 2)
        assert "Compiling" not in caplog.text
        jax.jit(lambda: 0)()
        assert "Compiling" in caplog.text


@each(EVERYTHING)
def test_lowers_for_accelerators(function):
    def step(probs, labels, weights):
        if function in LOSSES.values():
            return jax.value_and_grad(lambda z: function(z, labels, TREE, weights).sum())(probs)
        return function(probs, labels, TREE, weights)

    shapes = jax.ShapeDtypeStruct((10**4, 5), "bfloat16"), jax.ShapeDtypeStruct((10**4,), "int32")
    exported = jax.export.export(jax.jit(step), platforms=["tpu", "cuda"])(*shapes, WEIGHTS)
    module = exported.mlir_module()
    assert not re.search(r"callback|[<x]f64>|stablehlo.while", module)
    if function in (hj.multilevel_cross_entropy, hj.multilevel_focal_loss):
        assert "stablehlo.scatter" not in module
    assert all("HIGHEST" in line for line in module.splitlines() if "stablehlo.dot" in line)
    assert not any(output.dtype == "bfloat16" for output in exported.out_avals[:1])


@each(LOSSES)
def test_half_precision_is_computed_in_float32(function):
    logits = jnp.asarray(20 * PROBS, "bfloat16")
    loss = function(logits, LABELS, TREE, WEIGHTS)
    chex.assert_type(loss, np.float32)
    assert_close(loss, function(np.asarray(logits, "f"), LABELS, TREE, WEIGHTS), 1e-6)


@each(LOSSES)
def test_bad_labels_raise_or_give_nan_in_their_row_only(function):
    labels = np.array([[0, 5, -1], [-2, 1, 99]], np.int32)
    with pytest.raises(hj.InputError, match="ids run from 0 to 4"):
        function(PROBS, labels, TREE, WEIGHTS)
    loss = jax.jit(function)(PROBS, labels, TREE, WEIGHTS)
    assert np.isnan(loss).tolist() == [[False, True, False], [True, False, True]]


@each({name: loss for name, loss in LOSSES.items() if name != "focal"})
def test_padding_rows_cost_nothing_whatever_their_logits(function):
    logits, labels = PROBS.copy(), np.array([[0, 4, -1], [-1, -1, 3]], np.int32)
    logits[labels < 0] = [[np.nan], [np.inf], [-np.inf]]

    @jax.jit
    def value_and_gradient(logits):
        loss, pull_back = jax.vjp(lambda z: function(z, labels, TREE, WEIGHTS), logits)
        return loss, pull_back(jnp.ones_like(loss))[0]

    results = value_and_gradient(logits)
    assert not any(np.asarray(result)[labels < 0].any() for result in results)
    chex.assert_trees_all_close(results, value_and_gradient(PROBS), rtol=1e-5, atol=1e-5)


@each(LOSSES)
def test_an_empty_batch_has_no_losses(function):
    assert function(np.zeros((0, 5)), np.zeros(0, int), TREE, WEIGHTS).shape == (0,)


@each(WEIGHTED_LOSSES)
def test_forward_mode_in_logits_and_weights(function):
    def loss(logits, weights):
        return function(logits, LABELS, TREE, weights)

    @jax.jit
    def both_ways(direction, weight_direction):
        forward = jax.jvp(loss, (PROBS, WEIGHTS), (direction, weight_direction))[1].sum()
        slope, weight_slope = jax.grad(lambda *a: loss(*a).sum(), (0, 1))(PROBS, WEIGHTS)
        return forward, (slope * direction).sum(), weight_slope

    forward, along_logits, weight_slope = both_ways(PROBS[::-1], np.array([1, 0, -2], "f"))
    terms = np.array([loss(PROBS, unit).sum() for unit in np.eye(3, dtype="f")])
    assert_close(weight_slope, terms)
    assert_close(forward, along_logits + terms @ [1, 0, -2])


@pytest.mark.parametrize(
    ("loss", "definition"),
    [(hj.multilevel_cross_entropy, plain.cross_entropy), (hj.multilevel_focal_loss, plain.focal)],
)
def test_gradients_under_shard_map(loss, definition):
    mesh, rows = jax.sharding.Mesh(jax.devices()[:1], "rows"), jax.sharding.PartitionSpec("rows")
    gradient = jax.grad(lambda z, y: loss(z, y, TREE, WEIGHTS).sum())
    sharded = jax.jit(jax.shard_map(gradient, mesh=mesh, in_specs=rows, out_specs=rows))
    result = sharded(np.tile(PROBS[0, 0], (10**4, 1)), np.zeros(10**4, np.int32))
    assert_close(result[-1], plain.gradient(lambda z: definition(z, 0, TREE, WEIGHTS), PROBS[0, 0]))


@pytest.mark.parametrize("function", [hj.multilevel_cross_entropy, hj.multilevel_focal_loss])
def test_a_flat_list_of_one_class_works(function):
    assert np.isfinite(function([[0.5]], [0], hj.Hierarchy.flat(["only"]), (1,))).all()
