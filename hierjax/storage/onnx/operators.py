"""JAX's primitives as ONNX operators, or as other primitives.

A translation takes the graph, the equation, and the values of the equation's operands.
"""

import functools
import itertools
import math
from collections.abc import Callable, Iterable

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.extend.core import JaxprEqn, Literal, Var
from jax.typing import DTypeLike

from hierjax.errors import InputError
from hierjax.storage.onnx.graph import Graph, Shape, Value

Translation = Callable[..., Value | list[Value]]


def unsupported(equation: JaxprEqn, how: str = "") -> InputError:
    return InputError(
        f"The model uses JAX's `{equation.primitive.name}`{how}, which hierjax cannot write as "
        "ONNX. Use --format stablehlo."
    )


def spec_of(atom: Var | Literal) -> jax.ShapeDtypeStruct:
    assert isinstance(atom.aval, jax.core.ShapedArray)
    return jax.ShapeDtypeStruct(atom.aval.shape, atom.aval.dtype)


def _operand(equation: JaxprEqn, index: int = 0) -> jax.ShapeDtypeStruct:
    return spec_of(equation.invars[index])


def _result(equation: JaxprEqn) -> jax.ShapeDtypeStruct:
    return spec_of(equation.outvars[0])


def _other_axes(shape: Shape, axes: Iterable[int]) -> list[int]:
    return sorted({*range(len(shape))} - {*axes})


# Elementwise


def _elementwise(kind: str, **attributes: object) -> Translation:
    return lambda graph, _, *operands: graph.op(kind, *operands, **attributes)


def _logical(kind: str) -> Translation:
    def translate(graph: Graph, equation: JaxprEqn, *operands: Value) -> Value:
        return graph.op(kind if _result(equation).dtype == bool else f"Bitwise{kind}", *operands)

    return translate


def _where(graph: Graph, mask: Value, chosen: Value, other: Value, dtype: DTypeLike) -> Value:
    if dtype != np.bool_:
        return graph.op("Where", mask, chosen, other)
    numbers = (graph.cast(x, np.uint8) for x in (chosen, other))  # It has no kernel for booleans.
    return graph.cast(graph.op("Where", mask, *numbers), bool)


def _select(graph: Graph, equation: JaxprEqn, which: Value, *cases: Value) -> Value:
    if len(cases) != 2:
        raise unsupported(equation, f" with {len(cases)} cases")
    return _where(graph, graph.cast(which, bool), cases[1], cases[0], _result(equation).dtype)


def _integer_power(x: jax.Array, *, y: int) -> jax.Array:
    power = functools.reduce(jnp.multiply, [x] * abs(y), jnp.ones((), x.dtype))
    return power if y >= 0 else 1 / power


# Shapes


def _reshape(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    order = equation.params.get("dimensions") if equation.primitive.name == "reshape" else None
    return graph.reshape(graph.transpose(x, order or ()), _result(equation).shape)


def _expand(graph: Graph, x: Value, sizes: dict[int, int], shape: Shape) -> Value:
    """Broadcasts `x`, whose axes have these positions and sizes in the result."""
    aligned = graph.reshape(x, [sizes.get(axis, 1) for axis in range(len(shape))])
    return graph.op("Expand", aligned, graph.vector(shape))


def _broadcast(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    sizes = dict(
        zip(equation.params["broadcast_dimensions"], _operand(equation).shape, strict=True)
    )
    return _expand(graph, x, sizes, _result(equation).shape)


def _scalar(graph: Graph, size: int, dtype: DTypeLike) -> Value:
    return graph.cast(graph.reshape(graph.vector([size]), ()), dtype)


def _iota(graph: Graph, equation: JaxprEqn) -> Value:
    axis, result = equation.params["dimension"], _result(equation)
    bounds = (_scalar(graph, x, np.int64) for x in (0, result.shape[axis], 1))
    counted = graph.cast(graph.op("Range", *bounds), result.dtype)
    return _expand(graph, counted, {axis: result.shape[axis]}, result.shape)


def _slice(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    params, rank = equation.params, len(_operand(equation).shape)
    steps = params["strides"] or [1] * rank
    vectors = params["start_indices"], params["limit_indices"], range(rank), steps
    return graph.op("Slice", x, *map(graph.vector, vectors))


def _window(graph: Graph, x: Value, start: Value, sizes: Shape) -> Value:
    """The slice from the vector `start`, which is moved so that the slice fits."""
    extent = graph.vector(sizes)
    start = _clipped(graph, start, graph.op("Sub", graph.op("Shape", x), extent))
    return graph.op("Slice", x, start, graph.op("Add", start, extent))


def _clipped(graph: Graph, indices: Value, last: Value) -> Value:
    return graph.op("Min", graph.op("Max", graph.cast(indices, np.int64), np.int64(0)), last)


def _dynamic_slice(graph: Graph, equation: JaxprEqn, x: Value, *starts: Value) -> Value:
    start = graph.op("Concat", *(graph.reshape(index, [1]) for index in starts), axis=0)
    return _window(graph, x, start, equation.params["slice_sizes"])


def _pad(graph: Graph, equation: JaxprEqn, x: Value, fill: Value) -> Value:
    before, after, between = zip(*equation.params["padding_config"], strict=True)
    if any(between):
        raise unsupported(equation, " between elements")
    return graph.op("Pad", x, graph.vector([*before, *after]), fill)


def _split(x: jax.Array, *, sizes: Shape, axis: int) -> list[jax.Array]:
    ends = [sum(sizes[:count]) for count in range(len(sizes) + 1)]
    return [lax.slice_in_dim(x, start, stop, axis=axis) for start, stop in itertools.pairwise(ends)]


def _gather(graph: Graph, equation: JaxprEqn, x: Value, indices: Value) -> Value:
    """Gathers one window, or many that hold one position or all positions of each axis."""
    params, result = equation.params, _result(equation)
    shape, index_shape = _operand(equation).shape, _operand(equation, 1).shape[:-1]
    numbers, sizes = params["dimension_numbers"], params["slice_sizes"]
    batched, given = numbers.operand_batching_dims, numbers.start_index_map
    fills = params["mode"] == lax.GatherScatterMode.FILL_OR_DROP
    if not index_shape and not fills:
        placement = np.eye(len(shape), dtype=np.int64)[list(given)]
        start = graph.op("MatMul", graph.cast(indices, np.int64), placement)
        return graph.reshape(_window(graph, x, start, sizes), result.shape)
    indexed = [axis for axis in given if sizes[axis] == 1]
    whole = _other_axes(shape, (*batched, *indexed))
    if not indexed or any(sizes[axis] != shape[axis] for axis in whole):
        raise unsupported(equation, " of windows")
    index_axes = [*numbers.start_indices_batching_dims]
    index_axes += _other_axes(index_shape, index_axes)
    indices = graph.cast(graph.transpose(indices, [*index_axes, len(index_axes)]), np.int64)
    clipped = _clipped(graph, indices, graph.vector([shape[a] - sizes[a] for a in given]))
    positions = graph.op("Gather", clipped, graph.vector([*map(given.index, indexed)]), axis=-1)
    x = graph.transpose(x, [*batched, *indexed, *whole])
    found: Value = graph.op("GatherND", x, positions, batch_dims=len(batched))
    if fills:
        distance = graph.op("ReduceL1", graph.op("Sub", indices, clipped), graph.vector([-1]))
        aligned = [*(index_shape[a] for a in index_axes), *[1] * len(whole)]
        is_outside = graph.cast(graph.reshape(distance, aligned), bool)
        fill = np.asarray(params["fill_value"], result.dtype)
        found = _where(graph, is_outside, fill, found, result.dtype)
    # Where each axis of `found` belongs in the result, whose other axes have the size 1.
    window_axes = _other_axes(shape, (*batched, *numbers.collapsed_slice_dims))
    result_axis_of = dict(zip(window_axes, numbers.offset_dims, strict=True))
    result_index_axes = _other_axes(result.shape, numbers.offset_dims)
    order = [result_index_axes[x] for x in index_axes] + [result_axis_of[x] for x in whole]
    return graph.reshape(graph.transpose(found, np.argsort(order).tolist()), result.shape)


# Reductions


def _reduction(kind: str) -> Translation:
    def translate(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
        axes = graph.vector(equation.params["axes"])
        return graph.op(kind, x, axes, keepdims=0, noop_with_empty_axes=1)

    return translate


def _position(kind: str) -> Translation:
    def translate(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
        x = graph.cast(x, np.int32) if _operand(equation).dtype == bool else x
        found = graph.op(kind, x, axis=equation.params["axes"][0], keepdims=0)
        return graph.cast(found, _result(equation).dtype)

    return translate


def _cumulative_sum(graph: Graph, equation: JaxprEqn, x: Value) -> Value:
    params = equation.params
    return graph.op("CumSum", x, np.int64(params["axis"]), reverse=int(params["reverse"]))


def _top_k(graph: Graph, equation: JaxprEqn, x: Value) -> list[Value]:
    count, axis = graph.vector([equation.params["k"]]), equation.params.get("axis", -1)
    values, indices = graph.op_with_outputs("TopK", 2, x, count, axis=axis)
    return [values, graph.cast(indices, np.int32)]


def _sort(graph: Graph, equation: JaxprEqn, *operands: Value) -> list[Value]:
    """`TopK` is stable, so sorting by each key, the last first, sorts by all of them."""
    axis, arrays = equation.params["dimension"], list(operands)
    count = graph.vector([_operand(equation).shape[axis]])
    for key in reversed(range(equation.params["num_keys"])):
        _, order = graph.op_with_outputs("TopK", 2, arrays[key], count, axis=axis, largest=0)
        arrays = [graph.op("GatherElements", x, order, axis=axis) for x in arrays]
    return arrays


# Layers


def _dot(graph: Graph, equation: JaxprEqn, left: Value, right: Value) -> Value:
    def matrices(operand: int, x: Value) -> Value:
        summed, batched = (axes[operand] for axes in equation.params["dimension_numbers"])
        shape = _operand(equation, operand).shape
        free = _other_axes(shape, (*batched, *summed))
        sides = (summed, free) if operand else (free, summed)
        sizes = [math.prod(shape[a] for a in axes) for axes in (*zip(batched), *sides)]
        if _operand(equation, operand).dtype != (dtype := _result(equation).dtype):
            x = graph.cast(x, dtype)
        return graph.reshape(graph.transpose(x, [*batched, *sides[0], *sides[1]]), sizes)

    product = graph.op("MatMul", matrices(0, left), matrices(1, right))
    return graph.reshape(product, _result(equation).shape)


def _pads(padding: Iterable[tuple[int, int]]) -> list[int]:
    return [int(size) for side in zip(*padding, strict=True) for size in side]


def _convolution(graph: Graph, equation: JaxprEqn, x: Value, kernel: Value) -> Value:
    params = equation.params
    if {*params["lhs_dilation"], params["batch_group_count"]} != {1}:
        raise unsupported(equation, " as a transposed convolution")
    input_order, kernel_order, output_order = params["dimension_numbers"]
    convolved = graph.op(
        "Conv",
        graph.transpose(x, input_order),
        graph.transpose(kernel, kernel_order),
        strides=params["window_strides"],
        pads=_pads(params["padding"]),
        dilations=params["rhs_dilation"],
        group=params["feature_group_count"],
    )
    return graph.transpose(convolved, np.argsort(output_order).tolist())


def _pool(graph: Graph, equation: JaxprEqn, x: Value, *, is_sum: bool) -> Value:
    """Pools over all axes but the first and the last, as Flax does."""
    params = equation.params
    window, strides, padding = (
        params[x] for x in ("window_dimensions", "window_strides", "padding")
    )
    outer = [(window[i], strides[i], *padding[i]) for i in (0, -1)] if len(window) > 2 else []
    dilations = {*params["base_dilation"], *params["window_dilation"]}
    if outer != [(1, 1, 0, 0)] * 2 or dilations != {1}:
        raise unsupported(equation, " other than over an image's rows and columns")
    order = [0, len(window) - 1, *range(1, len(window) - 1)]
    pool = functools.partial(
        graph.op, kernel_shape=window[1:-1], strides=strides[1:-1], pads=_pads(padding[1:-1])
    )
    if is_sum:
        mean = pool("AveragePool", graph.transpose(x, order), count_include_pad=1)
        pooled = graph.op("Mul", mean, np.asarray(math.prod(window), _result(equation).dtype))
    else:
        pooled = pool("MaxPool", graph.transpose(x, order))
    return graph.transpose(pooled, np.argsort(order).tolist())


_SAME_NAME = (
    "abs add asinh ceil cos div erf exp floor log max min mul neg pow sign sin sqrt sub tanh"
)

OPERATORS: dict[str, Translation] = {
    **{name: _elementwise(name.capitalize()) for name in _SAME_NAME.split()},
    **{name: _logical(name.capitalize()) for name in ("and", "not", "or", "xor")},
    "logistic": _elementwise("Sigmoid"),
    "rem": _elementwise("Mod", fmod=1),
    "eq": _elementwise("Equal"),
    "ge": _elementwise("GreaterOrEqual"),
    "gt": _elementwise("Greater"),
    "le": _elementwise("LessOrEqual"),
    "lt": _elementwise("Less"),
    "select_n": _select,
    "convert_element_type": lambda graph, equation, x: graph.cast(x, _result(equation).dtype),
    "reshape": _reshape,
    "squeeze": _reshape,
    "transpose": lambda graph, equation, x: graph.transpose(x, equation.params["permutation"]),
    "broadcast_in_dim": _broadcast,
    "iota": _iota,
    "dim_as_value": lambda graph, eq: _scalar(graph, eq.params["dim"], _result(eq).dtype),
    "concatenate": lambda graph, eq, *x: graph.op("Concat", *x, axis=eq.params["dimension"]),
    "tile": lambda graph, equation, x: graph.op("Tile", x, graph.vector(equation.params["reps"])),
    "slice": _slice,
    "dynamic_slice": _dynamic_slice,
    "pad": _pad,
    "gather": _gather,
    "reduce_max": _reduction("ReduceMax"),
    "reduce_min": _reduction("ReduceMin"),
    "reduce_prod": _reduction("ReduceProd"),
    "reduce_sum": _reduction("ReduceSum"),
    "argmax": _position("ArgMax"),
    "argmin": _position("ArgMin"),
    "cumsum": _cumulative_sum,
    "top_k": _top_k,
    "sort": _sort,
    "dot_general": _dot,
    "conv_general_dilated": _convolution,
    "reduce_window_max": functools.partial(_pool, is_sum=False),
    "reduce_window_sum": functools.partial(_pool, is_sum=True),
}

# Each takes the primitive's operands and parameters.
DECOMPOSITIONS: dict[str, Callable[..., jax.Array | list[jax.Array]]] = {
    "copy": lambda x, **_: x,
    "stop_gradient": lambda x: x,
    "ne": lambda x, y: ~(x == y),
    "clamp": lambda low, x, high: jnp.minimum(jnp.maximum(x, low), high),
    "is_finite": lambda x, **_: jnp.abs(x) < jnp.inf,
    "square": lambda x, **_: x * x,
    "integer_pow": _integer_power,
    "rsqrt": lambda x, **_: 1 / jnp.sqrt(x),
    "log1p": lambda x, **_: jnp.log(1 + x),
    "expm1": lambda x, **_: jnp.exp(x) - 1,
    "erfc": lambda x, **_: 1 - lax.erf(x),
    "reduce_and": lambda x, axes, **_: (~x).sum(axes) == 0,
    "reduce_or": lambda x, axes, **_: x.sum(axes) > 0,
    "split": _split,
    "stack": lambda *x, axis: jnp.concatenate([jnp.expand_dims(a, axis) for a in x], axis),
    "unstack": lambda x, axis: [lax.index_in_dim(x, i, axis, False) for i in range(x.shape[axis])],
}
