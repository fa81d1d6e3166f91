"""The training step and the evaluation step, as they run on each device.

Both take a flag that says whether this host was asked to stop, and return whether any was. So the
hosts agree on where to stop at no extra cost.
"""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax

from hierjax import devices
from hierjax.config.common import GradientConfig
from hierjax.data.batches import Batch
from hierjax.errors import InputError
from hierjax.models.weights import ModelDef, Weights, weights_of
from hierjax.settings.parts import call_part, running
from hierjax.training.tasks.task import StepContext, Task

# The names of a step's scalars and their values, in one array because each transfer has a cost.
Metrics = dict[tuple[str, ...], jax.Array]
# What a loss also returns: the variables that the model changed, and the scalars to log.
_Aux = tuple[Weights, dict[str, jax.Array]]


class TrainState(NamedTuple):
    """`params` are trained. `variables` are the other weights, such as batch statistics.

    `average` is the moving average of the weights, if the run keeps one.
    """

    step: jax.Array | np.int32
    seed: jax.Array | np.int32
    params: Weights
    variables: Weights
    optimizer: optax.OptState
    average: Weights

    @property
    def weights(self) -> Weights:
        """The weights to evaluate."""
        return self.params | self.variables | self.average


def make_train_step(
    task: Task, model_def: ModelDef, config: GradientConfig
) -> Callable[..., tuple[TrainState, Metrics]]:
    """One update on a global batch, over all devices. It donates the state's buffers."""
    optimizer = create_optimizer(config)

    def loss_fn(
        params: Weights, variables: Weights, batch: Batch, key: jax.Array, state: TrainState
    ) -> tuple[jax.Array, _Aux]:
        keys = jax.vmap(jax.random.fold_in, (None, 0))(key, batch["position"])
        model = model_def.merge(params | variables, key=keys[0], axis_name=devices.AXIS)
        teacher = model_def.merge(state.weights) if config.ema_decay else None
        loss, metrics = task.loss(model, batch, keys, StepContext(state.step, teacher))
        chex.assert_rank([loss, *metrics.values()], 0)
        chex.assert_type(loss, float)
        after = weights_of(model) | {name: variables[name] for name in model_def.frozen}
        changed = {name: after[name] for name, old in variables.items() if after[name] is not old}
        return loss, (changed, {"loss": loss, **metrics})

    def train_step(state: TrainState, batch: Batch, stop: jax.Array) -> tuple[TrainState, Metrics]:
        key = jax.random.fold_in(jax.random.key(state.seed), state.step)
        batch = task.augment(batch, jax.random.fold_in(key, config.batch_size))
        chex.assert_equal_shape_prefix(jax.tree.leaves(batch), 1)

        def gradients(params: Weights) -> tuple[tuple[Weights, _Aux], jax.Array]:
            def microbatch_gradients(variables: Weights, microbatch: Batch) -> tuple[Weights, _Aux]:
                return jax.grad(loss_fn, has_aux=True)(params, variables, microbatch, key, state)

            local = _accumulate(microbatch_gradients, state.variables, batch, config.accumulation)
            return devices.pmean((local, stop))

        (grads, (changed, metrics)), stop = gradients(state.params)
        extras = {"value": metrics["loss"], "grad": grads, "value_fn": _value_fn(gradients)}
        updates, opt_state = optimizer.update(grads, state.optimizer, state.params, **extras)
        params = optax.apply_updates(state.params, updates)
        changed = {name: x.astype(state.variables[name].dtype) for name, x in changed.items()}
        variables = state.variables | changed
        norm = jnp.sqrt(sum(jnp.sum(jnp.square(grad)) for grad in grads.values()))
        metrics |= {"gradient_norm": norm, **_learning_rate(opt_state), "stop": stop}
        packed = {tuple(metrics): jnp.array(list(metrics.values()), jnp.float32)}
        average = _moving_average(state, params | changed, config.ema_decay)
        return TrainState(state.step + 1, state.seed, params, variables, opt_state, average), packed

    return devices.pmap(train_step, donate=(0,))


def make_eval_step(task: Task, model_def: ModelDef) -> Callable[..., tuple[object, jax.Array]]:
    """The task's predictions for a global batch, on every device of every host."""

    def eval_step(weights: Weights, batch: Batch, stop: jax.Array) -> tuple[object, jax.Array]:
        with devices.full_precision():
            outputs = task.predict(model_def.merge(weights), batch)
        return devices.all_gather(outputs), devices.pmean(stop)

    return devices.pmap(eval_step)


def create_train_state(model_def: ModelDef, weights: Weights, config: GradientConfig) -> TrainState:
    """The state before the first step."""
    params = {name: x for name, x in weights.items() if name in model_def.trained}
    variables = {name: x for name, x in weights.items() if name not in model_def.trained}
    if not params:
        raise InputError("config.model has no nnx.Param, so there is nothing to train.")
    opt_state = jax.jit(create_optimizer(config).init)(params)
    floats = {name: x for name, x in weights.items() if jnp.issubdtype(x.dtype, jnp.floating)}
    average = floats if config.ema_decay else {}
    return TrainState(np.int32(0), np.int32(config.seed), params, variables, opt_state, average)


def create_optimizer(config: GradientConfig) -> optax.GradientTransformationExtraArgs:
    """`config.optimizer`, with the random keys in its state stored as integer arrays."""
    given = call_part("optimizer", config.optimizer, config.steps)
    if not (hasattr(given, "init") and hasattr(given, "update")):
        raise InputError(
            f"config.optimizer must give an optax transformation, not a {type(given).__name__}."
        )
    optimizer = optax.with_extra_args_support(given)

    def is_key(array: jax.Array) -> bool:
        return jnp.issubdtype(jnp.result_type(array), jax.dtypes.prng_key)

    def unwrap_keys(state: optax.OptState) -> optax.OptState:
        return jax.tree.map(lambda x: jax.random.key_data(x) if is_key(x) else x, state)

    def update(
        grads: Weights, state: optax.OptState, params: Weights | None = None, **extras: Any
    ) -> tuple[optax.Updates, optax.OptState]:
        like = jax.eval_shape(optimizer.init, params)
        state = jax.tree.map(
            lambda x, y: jax.random.wrap_key_data(x) if is_key(y) else x, state, like
        )
        with running("optimizer", config.optimizer):
            updates, state = optimizer.update(grads, state, params, **extras)
        return updates, unwrap_keys(state)

    return optax.GradientTransformationExtraArgs(lambda p: unwrap_keys(optimizer.init(p)), update)


def _moving_average(state: TrainState, updated: Weights, decay: float) -> Weights:
    """The weights' exponential moving average after this step, bias-corrected as in Adam."""
    if not decay:
        return {}
    step_size = (1 - decay) / -jnp.expm1((state.step + 1) * math.log(decay))
    return {
        name: optax.incremental_update(updated[name], old, step_size).astype(old.dtype)
        if name in updated
        else old
        for name, old in state.average.items()
    }


def _accumulate(
    gradient: Callable[[Weights, Batch], tuple[Weights, _Aux]],
    variables: Weights,
    batch: Batch,
    count: int,
) -> tuple[Weights, _Aux]:
    """Averages `gradient` over microbatches, each of which may change the variables."""
    if count == 1:
        return gradient(variables, batch)
    chex.assert_is_divisible(len(jax.tree.leaves(batch)[0]), count)
    # A microbatch is every n-th example, so it is the same on any number of devices.
    stacked = jax.tree.map(lambda x: x.reshape(-1, count, *x.shape[1:]).swapaxes(0, 1), batch)

    def add_microbatch(carry: Any, microbatch: Batch) -> tuple[Any, None]:
        changed, means = carry
        grads, (changed, metrics) = gradient(variables | changed, microbatch)
        return (changed, optax.tree.add_scale(means, 1 / count, (grads, metrics))), None

    first = jax.tree.map(lambda x: x[0], stacked)
    grads, (changed, metrics) = jax.eval_shape(gradient, variables, first)
    start = {name: variables[name] for name in changed}, optax.tree.zeros_like((grads, metrics))
    changed, (grads, metrics) = jax.lax.scan(add_microbatch, start, stacked)[0]
    return grads, (changed, metrics)


def _value_fn(gradients: Callable[[Weights], Any]) -> Callable[[Weights], jax.Array]:
    """The whole batch's loss as a function that a line search can differentiate."""

    def loss(params: Weights) -> jax.Array:
        fixed = jax.lax.stop_gradient(params)
        (grads, (_, metrics)), _ = gradients(fixed)
        return metrics["loss"] + optax.tree.vdot(grads, optax.tree.sub(params, fixed))

    return loss


def _learning_rate(opt_state: optax.OptState) -> dict[str, jax.Array]:
    """The rate to log, if the optimiser keeps one as `optax.inject_hyperparams` does."""
    found = optax.tree.get_all_with_path(opt_state, "learning_rate")
    rates = [rate for _, rate in found if getattr(rate, "shape", None) == ()]
    return {"learning_rate": rates[0]} if len(rates) == 1 else {}
