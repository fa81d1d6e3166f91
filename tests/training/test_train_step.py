import chex
import jax.numpy as jnp
import optax
import pytest

from hierjax.training import train
from tests.vectors import tiny_head


@pytest.mark.parametrize("changes", [{}, {"ema_decay": 0.9, "compute_dtype": "bfloat16"}])
@pytest.mark.usefixtures("without_pages")
def test_the_step_is_traced_once_in_a_run(vectors, tmp_path, changes):
    chex.clear_trace_counter()
    sgd = optax.sgd(0.1, momentum=0.9)

    @chex.assert_max_traces(n=1)
    def update(grads, state, params=None):
        return sgd.update(grads, state, params)

    def loss(outputs, labels, hierarchy):
        losses = optax.softmax_cross_entropy_with_integer_labels(outputs, labels)
        return losses.astype(jnp.dtype(config.compute_dtype))

    config = tiny_head(vectors, **changes)
    config.optimizer = lambda steps: optax.GradientTransformation(sgd.init, update)
    config.loss = loss
    assert train(config, tmp_path).metrics["top1_error"] < 0.5
