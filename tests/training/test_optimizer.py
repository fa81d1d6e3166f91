import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

from hierjax.config.common import OptimizerConfig


@pytest.mark.parametrize(
    ("name", "peer"),
    [
        ("adamw", optax.adamw(1.0, weight_decay=0.1)),
        ("amsgrad", optax.chain(optax.add_decayed_weights(0.1), optax.amsgrad(1.0))),
        ("sgd", optax.chain(optax.add_decayed_weights(0.1), optax.sgd(1.0, momentum=0.9))),
    ],
)
def test_updates_equal_optaxs_own_after_clipping(name, peer):
    ours = OptimizerConfig(
        name=name, learning_rate=1.0, schedule="constant", weight_decay=0.1, clip_norm=2.0
    )(steps=10)
    params = jnp.array([1.0, -2.0])
    state, peer_state = ours.init(params), peer.init(params)
    for grad, clipped in (([3.0, 4.0], [1.2, 1.6]), ([0.1, -0.2], [0.1, -0.2])):
        found, state = ours.update(jnp.array(grad), state, params)
        update, peer_state = peer.update(jnp.array(clipped), peer_state, params)
        np.testing.assert_allclose(found, update, rtol=1e-5)


@pytest.mark.parametrize(
    ("options", "rates"),
    [
        ({"schedule": "cosine"}, {0: 1, 50: 0.5, 100: 0}),
        ({"schedule": "constant", "warmup_steps": 4}, {0: 0.25, 3: 1, 99: 1}),
        ({"schedule": "piecewise", "drop_steps": (60, 80)}, {59: 1, 60: 0.1, 80: 0.01}),
    ],
)
def test_schedules(options, rates):
    optimizer = OptimizerConfig(name="sgd", learning_rate=1.0, momentum=0.0, **options)(steps=100)

    def step(state, _):
        update, state = optimizer.update(jnp.ones(()), state, jnp.ones(()))
        return state, -update

    applied = jax.lax.scan(step, optimizer.init(jnp.ones(())), length=101)[1]
    found = {step: float(applied[step]) for step in rates}
    assert found == pytest.approx(rates, abs=1e-6)


def test_torch_amsgrad_takes_the_maximum_before_the_bias_correction():
    optimizer = OptimizerConfig(name="torch_amsgrad", learning_rate=1.0, schedule="constant")(
        steps=30
    )
    grads = np.random.default_rng(0).normal(size=(30, 5)) * np.logspace(0, -4, 30)[:, None]
    state, mean, square, largest = optimizer.init(jnp.zeros(5)), 0, 0, 0
    for step, grad in enumerate(grads, 1):
        mean, square = 0.9 * mean + 0.1 * grad, 0.999 * square + 0.001 * grad**2
        largest = np.maximum(largest, square)
        expected = -mean / (1 - 0.9**step) / (np.sqrt(largest / (1 - 0.999**step)) + 1e-8)
        found, state = optimizer.update(jnp.asarray(grad), state, jnp.zeros(5))
        np.testing.assert_allclose(found, expected, rtol=1e-4)


def test_the_backbone_and_the_class_layer_have_rates_of_their_own():
    scales = {"backbone_lr_scale": 0.5, "logits_lr_scale": 4.0}
    optimizer = OptimizerConfig(name="sgd", learning_rate=1.0, **scales)(steps=10)
    ones = dict.fromkeys(("backbone.stem.kernel", "logits.bias", "deltas.bias"), jnp.ones(()))
    found, _ = optimizer.update(ones, optimizer.init(ones), ones)
    assert found == {"backbone.stem.kernel": -0.5, "logits.bias": -4, "deltas.bias": -1}
