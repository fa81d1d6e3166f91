from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import hierjax as hj
from tests import plain
from tests.plain import PETS, assert_close, strict_ranks  # noqa: F401


def pair(hierarchy, weights=None, **options):
    """The fast loss and its definition, on all levels unless weights are given."""
    weights = weights or tuple(np.linspace(0.5, 0.1, len(hierarchy.levels)))
    return (
        lambda z, y: hj.multilevel_cross_entropy(z, y, hierarchy, weights, **options),
        partial(plain.cross_entropy, hierarchy=hierarchy, weights=weights),
    )


@plain.hierarchies()
def test_every_class_node_and_no_class_equal_the_definition(hierarchy):
    labels = np.repeat(np.arange(-1, hierarchy.num_nodes), 4)
    logits = plain.hard_logits(len(labels), hierarchy.num_classes)
    plain.assert_loss_equals(*pair(hierarchy, coarse_labels=True), logits, labels)


def test_coarse_labels_in_a_tree_cut_by_height_with_its_top_untrained():
    tree = plain.random_hierarchy(3, cut="height")
    labels = np.arange(24, tree.num_nodes)
    logits = plain.hard_logits(len(labels), 24)
    plain.assert_loss_equals(*pair(tree, (0.6, 0.4), coarse_labels=True), logits, labels)


@pytest.mark.parametrize("dag", [False, True])
def test_wide_hierarchies_with_padded_blocks_equal_the_definition(dag):
    hierarchy = plain.random_hierarchy(5, num_classes=200, dag=dag)
    labels = np.array([0, 3, 60, 199, 7, 8, 9, 120])
    plain.assert_loss_equals(*pair(hierarchy), plain.hard_logits(8, 200), labels)


@plain.hierarchies()
def test_mixtures_equal_the_definition(hierarchy):
    rng = np.random.default_rng(0)
    labels = rng.dirichlet(np.ones(24), 8) * (rng.random((8, 24)) < 0.3)
    labels[0] = 0
    plain.assert_loss_equals(*pair(hierarchy), plain.hard_logits(8, 24), labels.astype("f"))


@pytest.mark.parametrize("dag", [False, True])
@pytest.mark.parametrize("labels", [np.array([0, 3, 5, 9]), 0.5 * np.eye(12, dtype="f")[:4]])
def test_jitted_hessian_equals_the_definition(dag, labels):
    hierarchy = plain.random_hierarchy(6, num_classes=12, dag=dag)
    plain.assert_hessian_equals(*pair(hierarchy), plain.hard_logits(4, 12), labels)


@pytest.mark.parametrize(
    ("name", "taxonomy"),
    [("inat19", "inaturalist19_isa.txt"), ("tiered", "tiered_imagenet_isa.txt")],
)
def test_equals_the_reference(shared, name, taxonomy):
    reference = np.load(shared / f"reference/softmax_{name}.npz")
    hierarchy = hj.load_hierarchy(shared / "taxonomies" / taxonomy, classes=reference["classes"])
    weights = hj.leaf_focused_weights(len(hierarchy.levels))
    loss = hj.multilevel_cross_entropy(reference["logits"], reference["labels"], hierarchy, weights)
    assert_close(loss, reference["multilevel_leaf_focused"])


def test_one_level_is_the_flat_loss():
    logits, labels = plain.hard_logits(8, 24), np.arange(8)
    loss = hj.multilevel_cross_entropy(logits, labels, plain.random_hierarchy(0), (1,))
    assert_close(loss, optax.softmax_cross_entropy_with_integer_labels(logits, labels))


@pytest.mark.parametrize("mixed", [False, True])
def test_masked_classes_and_groups_count_as_absent(mixed):
    hierarchy = plain.random_hierarchy(2, dag=True)
    labels, logits = np.arange(8), plain.hard_logits(8, 24)
    masked = np.arange(24) != labels[:, None]
    masked[:4, ::2] = False
    logits[masked] = -np.inf
    plain.assert_loss_equals(*pair(hierarchy), logits, np.eye(24)[labels] if mixed else labels)


@pytest.mark.parametrize("labels", [[0], [[1, 0, 0]]])
def test_a_masked_label_costs_infinity_only_where_it_has_weight(labels):
    loss = partial(hj.multilevel_cross_entropy, [[-np.inf, 0, 0]], labels, PETS)
    assert loss((0.5, 0.5)) == np.inf
    assert_close(loss((0.0, 1.0)), np.log(2))


def test_no_class_is_exactly_zero_even_when_every_class_is_masked():
    logits = jnp.array([[1.0, 2.0, 1000.0], [-np.inf] * 3])
    loss, _ = pair(PETS)
    value, gradient = jax.value_and_grad(lambda z: loss(z, [-1, -1]).sum())(logits)
    assert value == 0
    assert not gradient.any()


def test_overlapping_groups_keep_the_loss_proper():
    truth = np.random.default_rng(0).dirichlet(np.ones(24)).astype("f")
    loss, _ = pair(plain.random_hierarchy(2, dag=True))

    def expected_loss(z):
        return (loss(jnp.tile(z[None], (24, 1)), np.arange(24)) * truth).sum()

    assert_close(jax.jit(jax.grad(expected_loss))(np.log(truth)), 0, 1e-6)


def test_a_mixture_is_linear_in_its_labels():
    loss, _ = pair(PETS)
    logits = jnp.array([0.5, -1.0, 2.0])
    slopes = jax.grad(loss, argnums=1)(logits, jnp.array([1.0, 0.0, 0.0]))
    assert_close(slopes, loss(jnp.tile(logits[None], (3, 1)), np.arange(3)))


@pytest.mark.parametrize("mixed", [False, True])
def test_smoothing_one_level_is_optaxs(mixed):
    logits = 3 * np.random.default_rng(0).normal(size=(3, 3)).astype("f")
    targets = np.array([[0.5, 0.5, 0], [0, 0.2, 0.8], [0, 0, 1]] if mixed else np.eye(3), "f")
    labels = targets if mixed else np.arange(3)
    loss = hj.multilevel_cross_entropy(logits, labels, PETS, (1,), label_smoothing=0.2)
    assert_close(loss, optax.softmax_cross_entropy(logits, optax.smooth_labels(targets, 0.2)))


@pytest.mark.slow
def test_smoothing_spares_masked_classes_and_padding_and_takes_coarse_labels():
    dag = plain.random_hierarchy(6, num_classes=12, dag=True)
    labels = np.arange(-1, dag.num_nodes)
    logits = plain.hard_logits(len(labels), 12)
    logits[:5, 8:] = -np.inf
    loss, unsmoothed = pair(dag, label_smoothing=0.2, coarse_labels=True)

    def definition(z, label):
        unmasked = np.isfinite(z.reshape(-1, 12)[0])
        uniform = (label >= 0) * unmasked / unmasked.sum()
        return 0.8 * unsmoothed(z, label) + 0.2 * unsmoothed(z, uniform)

    plain.assert_loss_equals(loss, definition, logits, labels)


@pytest.mark.parametrize(
    ("options", "message"),
    [({"label_smoothing": 10}, "from 0 to 1"), ({"implementation": "plain"}, "'reference'")],
)
def test_bad_options_get_a_clear_message(options, message):
    with pytest.raises(hj.InputError, match=message):
        hj.multilevel_cross_entropy(np.zeros(3), 0, PETS, (1,), **options)


@pytest.mark.parametrize(
    ("logits", "labels", "weights", "message"),
    [
        (np.zeros((2, 5)), [0, 1], (1,), r"shape \(2, 5\).*3 classes"),
        (np.zeros((2, 4)), [0, 1], (1,), "with_background"),
        (np.zeros((3, 2)), [0, 1], (1,), "class axis to the end"),
        (np.zeros((2, 3)), [0, 1], (1, 1, 1), "3 entries.*only 2 levels"),
        (np.zeros((2, 3)), [0, 1], (), "one number per level"),
        (np.zeros((2, 3)), [0, 1], 1.0, "one number per level"),
        (np.zeros((2, 3)), [0, 1], "leaf_focused", "must hold numbers"),
        (np.zeros((2, 3)), [0, 1], (1, np.nan), "must be finite"),
        (np.zeros((2, 3)), [0, 3], (1,), "id 3.*coarse_labels=True"),
        (np.zeros((2, 3)), [0, -2], (1,), "id -2"),
        (np.zeros((2, 3)), [0, 2**32], (1,), "id 4294967296"),
        (np.zeros((2, 3)), [0.0, 1.0], (1,), "integer ids"),
        (np.zeros((2, 3)), ["manx", "pug"], (1,), r"hierarchy.index\(name\)"),
        (np.zeros((2, 3)), [[0], [1]], (1,), r"needs shape \(2,\)"),
        (np.eye(3), -np.ones((3, 3)), (1,), "logits come first"),
    ],
)
def test_mistakes_get_a_clear_message(logits, labels, weights, message):
    with pytest.raises(hj.InputError, match=message):
        hj.multilevel_cross_entropy(logits, labels, PETS, weights)


def test_presets():
    assert_close(hj.leaf_focused_weights(3), (0.7, 0.15, 0.15))
    assert_close(hj.hierarchy_focused_weights(4), (0.1, 0.3, 0.3, 0.3))
    assert_close(hj.exponential_weights(3, np.log(2)), (1, 0.5, 0.25))
    presets = hj.leaf_focused_weights, hj.hierarchy_focused_weights
    for preset in (*presets, partial(hj.exponential_weights, alpha=0.5)):
        assert preset(1) == (1,)
        for n in (0, 2.5, PETS):
            with pytest.raises(hj.InputError, match="number of levels"):
                preset(n)
