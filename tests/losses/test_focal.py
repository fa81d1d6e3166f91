from functools import partial

import jax
import numpy as np
import optax
import pytest

import hierjax as hj
from tests import plain
from tests.plain import PETS, assert_close, strict_ranks  # noqa: F401

METHODS = pytest.mark.parametrize("method", ["product", "inclusion_exclusion"])
DAG = plain.random_hierarchy(6, num_classes=12, dag=True)


def pair(hierarchy, gamma=2.0, **options):
    """The fast loss and its definition, on all levels."""
    weights = tuple(np.linspace(0.5, 0.1, len(hierarchy.levels)))
    settings = {"alpha": 0.3, "gamma": gamma}
    return (
        lambda z, y: hj.multilevel_focal_loss(z, y, hierarchy, weights, **settings, **options),
        partial(plain.focal, hierarchy=hierarchy, weights=weights, **settings),
    )


@plain.hierarchies()
def test_every_class_node_and_background_equal_the_definition(hierarchy):
    labels = np.repeat(np.arange(-1, hierarchy.num_nodes), 4)
    logits = plain.hard_logits(len(labels), hierarchy.num_classes)
    plain.assert_loss_equals(*pair(hierarchy, coarse_labels=True), logits, labels)


@METHODS
@pytest.mark.parametrize("gamma", [0, 0.5, 2])
@pytest.mark.slow
def test_extreme_and_masked_logits_are_exact(method, gamma):
    labels = np.tile(np.arange(-1, 12), 8)
    logits = plain.hard_logits(len(labels), 12)
    others = np.arange(12) != labels[:, None]
    logits[:13], logits[13:26], logits[26:39], logits[39:52] = 1000, -1000, 0, 3
    logits[-13:][others[-13:]] = -np.inf
    plain.assert_loss_equals(*pair(DAG, gamma, method=method), logits, labels)


@METHODS
def test_multi_hot_labels_equal_the_definition(method):
    labels = np.random.default_rng(0).random((16, 12)) < 0.2
    plain.assert_loss_equals(*pair(DAG, method=method), plain.hard_logits(16, 12), labels)


@pytest.mark.parametrize(
    ("method", "gamma"), [("product", 0), ("product", 0.5), ("inclusion_exclusion", 2)]
)
def test_jitted_hessian_equals_the_definition(method, gamma):
    logits = np.concatenate([plain.hard_logits(8, 12), np.zeros((1, 12), "f")])
    logits[4] -= 15
    logits[5, 5:] = -np.inf
    labels = np.array([0, 3, 5, 9, 6, 2, -1, -1, 4])
    plain.assert_hessian_equals(*pair(DAG, gamma, method=method), logits, labels)


@METHODS
def test_equals_the_reference(shared, method):
    reference = np.load(shared / "reference/focal_coco.npz")
    taxonomy = shared / "taxonomies/coco_yolo9000.csv"
    hierarchy = hj.load_hierarchy(taxonomy, classes=reference["classes"], cut="steps")

    def loss(logits):
        weights = (0.8, 0.1, 0.1)
        return hj.multilevel_focal_loss(
            logits, reference["labels"], hierarchy, weights, method=method
        )

    assert_close(loss(reference["logits"]), reference["loss"])
    assert_close(jax.grad(lambda z: loss(z).sum())(reference["logits"]), reference["grad"])


@pytest.mark.slow
def test_one_level_is_the_flat_loss():
    logits = 3 * np.random.default_rng(0).normal(size=(13, 12)).astype("f")
    labels = np.arange(-1, 12)
    flat = optax.sigmoid_focal_loss(logits, jax.nn.one_hot(labels, 12), alpha=0.25).sum(-1)
    assert_close(hj.multilevel_focal_loss(logits, labels, DAG, (1,)), flat)


@METHODS
def test_easy_background_keeps_its_relative_accuracy(method):
    loss, definition = pair(DAG, method=method)
    logits = np.random.default_rng(0).normal(-12, 1, size=12).astype("f")
    np.testing.assert_allclose(loss(logits, -1), definition(logits.astype(float), -1), rtol=1e-5)


def test_alpha_and_gamma_may_be_traced_and_differentiated():
    logits, weights = plain.hard_logits(4, 3), (0.6, 0.4)

    def loss(settings):
        alpha, gamma = settings
        return hj.multilevel_focal_loss(logits, [0] * 4, PETS, weights, alpha=alpha, gamma=gamma)

    @partial(np.vectorize, signature="(2)->()")
    def definition(settings):
        return plain.focal(logits.astype(float), 0, PETS, weights, *settings).sum()

    settings = np.array([0.3, 1.5], "f")
    slopes = jax.jit(jax.grad(lambda settings: loss(settings).sum()))(settings)
    assert_close(slopes, plain.gradient(definition, settings))


def test_soft_labels_raise_and_give_nan_under_jit():
    loss, _ = pair(PETS)
    logits, labels = np.zeros((2, 3), "f"), np.array([[1, 0, 1], [0.5, 0.5, 0]])
    with pytest.raises(hj.InputError, match="multi-hot"):
        loss(logits, labels)
    assert np.isnan(jax.jit(loss)(logits, labels)).tolist() == [False, True]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "inclusion-exclusion"}, "Did you mean 'inclusion_exclusion'"),
        ({"alpha": 2}, "alpha must be a finite number from 0 to 1"),
        ({"gamma": -1}, "gamma must be"),
        ({"gamma": (1, 2)}, "one number"),
    ],
)
def test_mistakes_get_a_clear_message(options, message):
    with pytest.raises(hj.InputError, match=message):
        hj.multilevel_focal_loss(np.zeros(3), 0, PETS, (1,), **options)
