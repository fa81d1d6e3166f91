"""Walks a jaxpr: inlines its calls, computes what is constant, and translates the rest."""

import functools
from collections.abc import Callable, Mapping, Sequence

import jax
import numpy as np
from jax.extend.core import ClosedJaxpr, JaxprEqn, Literal, Var
from jax.interpreters.partial_eval import dce_jaxpr

from hierjax.errors import InputError
from hierjax.storage.onnx.graph import Graph, Value, is_static
from hierjax.storage.onnx.operators import DECOMPOSITIONS, OPERATORS, spec_of, unsupported

_CALLS = {"jit": "jaxpr", "custom_jvp_call": "call_jaxpr", "custom_vjp_call": "call_jaxpr"}
_MAX_BYTES = 2**31 - 2**24  # A protocol buffer holds 2 GB.


def to_onnx(
    function: Callable[..., Mapping[str, jax.Array]], inputs: Mapping[str, jax.ShapeDtypeStruct]
) -> bytes:
    """The ONNX file of a function that takes `inputs` in their order, and names its results."""
    traced, results = jax.make_jaxpr(function, return_shape=True)(*inputs.values())
    if sum(constant.nbytes for constant in traced.consts) > _MAX_BYTES:
        raise InputError("This model is larger than an ONNX file's 2 GB. Use --format stablehlo.")
    graph = Graph(inputs)
    # JAX narrows int64, which is what tokenizers and NumPy give.
    arguments = [graph.cast(x, like.dtype) for x, like in zip(inputs, traced.in_avals, strict=True)]
    values = dict(zip(sorted(results), _call(graph, traced, arguments), strict=True))
    return graph.model({x: (values[x], results[x]) for x in results}).SerializeToString()


def _call(graph: Graph, traced: ClosedJaxpr, arguments: Sequence[Value]) -> list[Value]:
    jaxpr, _ = dce_jaxpr(traced.jaxpr, [True] * len(traced.jaxpr.outvars), instantiate=True)
    values = dict(zip([*jaxpr.constvars, *jaxpr.invars], [*traced.consts, *arguments], strict=True))

    def read(atom: Var | Literal) -> Value:
        if isinstance(atom, Literal):
            return np.asarray(atom.val, spec_of(atom).dtype)
        return values[atom]

    for equation in jaxpr.eqns:
        results = _translate(graph, equation, [*map(read, equation.invars)])
        values.update(zip(equation.outvars, results, strict=True))
    return [*map(read, jaxpr.outvars)]


def _translate(graph: Graph, equation: JaxprEqn, inputs: list[Value]) -> Sequence[Value]:
    name, params = equation.primitive.name, equation.params
    if name in _CALLS:
        return _call(graph, params[_CALLS[name]], inputs)
    if name == "platform_index":  # The last branch is the one for any platform.
        return [np.int32(len(params["platforms"]) - 1)]
    if name == "cond" and not isinstance(inputs[0], str):
        return _call(graph, params["branches"][np.asarray(inputs[0]).item()], inputs[1:])
    is_constant = name != "dim_as_value" and not any(isinstance(x, str) for x in inputs)
    if is_constant and all(is_static(spec_of(result).shape) for result in equation.outvars):
        return jax.tree.leaves(equation.primitive.bind(*inputs, **params))
    if name in DECOMPOSITIONS:
        decomposition = functools.partial(DECOMPOSITIONS[name], **params)
        return _call(graph, jax.make_jaxpr(decomposition)(*map(spec_of, equation.invars)), inputs)
    if name not in OPERATORS:
        raise unsupported(equation)
    return jax.tree.leaves(OPERATORS[name](graph, equation, *inputs))
