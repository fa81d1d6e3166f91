"""A model's weights as one flat dict, the form in which they are trained, stored and exchanged."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from flax import nnx
from flax.typing import PathParts

from hierjax.checks import Array
from hierjax.errors import InputError, listing, suggest

Weights = dict[str, Any]
Shaped = Array | jax.ShapeDtypeStruct
Leaf = TypeVar("Leaf")  # Of a module's state: a variable, or a bare array.


class Frozen(nnx.Variable):
    """A weight that is saved with the model but never trained."""


def freeze(module: nnx.Module) -> None:
    """Takes every parameter in `module` out of training."""
    for _, layer in list(nnx.iter_graph(module)):
        if isinstance(layer, nnx.Module):
            for name, value in list(vars(layer).items()):
                if isinstance(value, nnx.Param):
                    setattr(layer, name, Frozen(value[...]))


def weights_of(model: nnx.Module) -> Weights:
    """Every array in `model`, under a dotted name such as "backbone.stem.conv.kernel".

    Random streams are left out, since each step derives them from the seed.
    """
    state = nnx.state(model, nnx.Not(nnx.Any(nnx.RngState, nnx.Intermediate)))
    return {_name(path): _array(leaf) for path, leaf in nnx.to_flat_state(state)}


def set_weights(model: nnx.Module, weights: Mapping[str, Array]) -> None:
    """Puts these arrays into `model`, under the names of `weights_of`."""
    leaves = nnx.to_flat_state(nnx.state(model))
    given = [(p, _with_value(leaf, weights[_name(p)])) for p, leaf in leaves if _name(p) in weights]
    nnx.update(model, nnx.from_flat_state(given))


class ModelDef:
    """A model's structure without its weights, which is traced and allocates nothing.

    `loaded` has only the weights that `create` read from a file. `frozen` has those at or below
    the names in `freeze`. They never change, and their modules stay in evaluation mode.
    """

    def __init__(
        self, create: Callable[[nnx.Rngs], nnx.Module], freeze: Sequence[str] = ()
    ) -> None:
        def trace() -> tuple[nnx.State, Weights]:
            model = create(nnx.Rngs(0))
            self._graphdef, state = nnx.split(model)
            self.loaded = _loaded(weights := weights_of(model))
            return state, weights

        state, self.shapes = jax.eval_shape(trace)
        self._leaves = list(nnx.to_flat_state(state))
        self._freeze = freeze
        self.frozen = frozenset(name for prefix in freeze for name in self._names_under(prefix))
        params = (_name(path) for path, leaf in self._leaves if isinstance(leaf, nnx.Param))
        self.trained = frozenset(params) - self.frozen

    def _names_under(self, prefix: str) -> list[str]:
        if names := [name for name in self.shapes if f"{name}.".startswith(f"{prefix}.")]:
            return names
        tops = list(dict.fromkeys(name.partition(".")[0] for name in self.shapes))
        raise InputError(
            f"config.freeze names {prefix!r}, and no weight lies under that. The model has "
            f"{listing(tops)}.{suggest(prefix, [*tops, *self.shapes])}"
        )

    def zeros(self) -> Weights:
        return {name: np.zeros(shape.shape, shape.dtype) for name, shape in self.shapes.items()}

    def merge(
        self,
        weights: Mapping[str, Array],
        *,
        key: jax.Array | None = None,
        axis_name: str | None = None,
    ) -> Any:
        """The model with these weights: to evaluate or, given a `key`, to train.

        In training, dropout draws from `key`, and batch norms share the batch over `axis_name`.
        """

        def fill(index: int, path: PathParts, leaf: object) -> object:
            if _name(path) in self.shapes:
                return _with_value(leaf, weights[_name(path)])
            if isinstance(leaf, nnx.RngKey):
                stream = jax.random.fold_in(jax.random.key(0) if key is None else key, index)
                return leaf.replace(jax.random.split(stream, _array(leaf).shape))
            return jax.tree.map(lambda shape: jnp.zeros(shape.shape, shape.dtype), leaf)

        leaves = [(path, fill(i, path, leaf)) for i, (path, leaf) in enumerate(self._leaves)]
        model = nnx.merge(self._graphdef, nnx.from_flat_state(leaves), copy=True)
        if key is None:
            model.eval()
            return model
        model.train()
        for path, layer in nnx.iter_graph(model):
            if isinstance(layer, nnx.Module) and _name(path) in self._freeze:
                layer.eval()
            if isinstance(layer, nnx.BatchNorm) and layer.axis_name is None:
                layer.axis_name = axis_name
        return model


def initial_weights(
    create: Callable[[nnx.Rngs], nnx.Module], seed: int, given: Mapping[str, Array] | None = None
) -> Weights:
    """The weights of a new model, of which the `given` ones are not initialised."""
    known = dict(given or {})

    def random_weights(seed: jax.Array) -> Weights:
        # This generator compiles many times faster than the default.
        weights = weights_of(create(nnx.Rngs(jax.random.key(seed, impl="unsafe_rbg"))))
        known.update(_loaded(weights) | known)  # They are too large to be constants.
        return {name: array for name, array in weights.items() if name not in known}

    return jax.jit(random_weights)(seed) | known


def _loaded(weights: Weights) -> Weights:
    """Of a traced model's weights, those that no initialiser made."""
    arrays = {k: np.asarray(x) for k, x in weights.items() if not isinstance(x, jax.core.Tracer)}
    return {k: x.astype(jax.dtypes.canonicalize_dtype(x.dtype)) for k, x in arrays.items()}


def check_shapes(
    expected: Mapping[str, Shaped],
    found: Mapping[str, Shaped],
    problem: str = "The checkpoint is of another model",
) -> None:
    """Refuses arrays whose names or shapes are not just the expected ones."""
    for name in sorted(expected.keys() | found.keys()):
        wanted, shape = (x[name].shape if name in x else "absent" for x in (expected, found))
        if shape != wanted:
            raise InputError(f"{problem}: {name} is {shape}, and should be {wanted}.")


def _name(path: PathParts) -> str:
    return ".".join(map(str, path))


def _array(leaf: object) -> jax.Array:
    (array,) = jax.tree.leaves(leaf)
    return array


def _with_value(leaf: Leaf, array: Array) -> Leaf:
    return jax.tree.map(lambda _: array, leaf)
