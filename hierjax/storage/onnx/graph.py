"""An ONNX graph under construction, whose shapes may be symbolic."""

import ast
from collections.abc import Mapping, Sequence

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import onnx
from jax.typing import DTypeLike

Value = str | np.ndarray | np.generic | jax.Array  # A tensor's name in the graph, or a constant.
Shape = Sequence[int]  # As in JAX, a size may also be symbolic, such as 3*batch.

_OPSET, _IR_VERSION = 18, 8  # Those of ONNX 1.13.
_ARITHMETIC = {ast.Add: "Add", ast.Sub: "Sub", ast.Mult: "Mul", ast.Pow: "Pow"}
_FUNCTIONS = {"floordiv": "Div", "mod": "Mod", "min": "Min", "max": "Max"}


class Graph:
    """Collects operators. Each symbolic size must be a whole axis of one of the `inputs`."""

    def __init__(self, inputs: Mapping[str, jax.ShapeDtypeStruct]) -> None:
        self._inputs = inputs
        self._nodes: list[onnx.NodeProto] = []
        self._constants: dict[tuple[int, Shape, bytes], str] = {}
        self._sizes = {
            str(size): self.op("Shape", name, start=axis, end=axis + 1)
            for name, spec in inputs.items()
            for axis, size in enumerate(spec.shape)
            if jax.export.is_symbolic_dim(size)
        }

    def op(self, kind: str, *inputs: Value, **attributes: object) -> str:
        """Adds an operator with one output."""
        return self.op_with_outputs(kind, 1, *inputs, **attributes)[0]

    def op_with_outputs(
        self, kind: str, count: int, *inputs: Value, **attributes: object
    ) -> list[str]:
        """Adds an operator with `count` outputs."""
        names = [f"{kind}_{len(self._nodes)}_{index}" for index in range(count)]
        node = onnx.helper.make_node(kind, [*map(self._name, inputs)], names)
        node.attribute.extend(onnx.helper.make_attribute(*x) for x in sorted(attributes.items()))
        self._nodes.append(node)
        return names

    def cast(self, value: Value, dtype: DTypeLike) -> Value:
        return self.op("Cast", value, to=_element_type(dtype))

    def transpose(self, value: Value, order: Sequence[int]) -> Value:
        if list(order) == sorted(order):
            return value
        if not isinstance(value, str):
            return np.transpose(value, order)
        return self.op("Transpose", value, perm=list(map(int, order)))

    def reshape(self, value: Value, shape: Shape) -> Value:
        if not isinstance(value, str) and is_static(shape):
            return np.reshape(value, shape)
        return self.op("Reshape", value, self.vector(shape), allowzero=1)

    def vector(self, sizes: Shape) -> Value:
        """Sizes, axes or positions, as a vector of int64."""
        if is_static(sizes):
            return np.array(sizes, np.int64)
        trees = (ast.parse(str(size).replace("^", "**"), mode="eval").body for size in sizes)
        return self.op("Concat", *map(self._size, trees), axis=0)

    def model(self, outputs: Mapping[str, tuple[Value, jax.ShapeDtypeStruct]]) -> onnx.ModelProto:
        """The model with these outputs, each given with its shape and type."""
        for name, (value, _) in outputs.items():
            self._nodes.append(onnx.helper.make_node("Identity", [self._name(value)], [name]))
        graph = onnx.helper.make_graph(
            self._nodes,
            "hierjax",
            [_declaration(name, spec) for name, spec in self._inputs.items()],
            [_declaration(name, spec) for name, (_, spec) in outputs.items()],
            [
                onnx.helper.make_tensor(name, element_type, shape, data, raw=True)
                for (element_type, shape, data), name in self._constants.items()
            ],
        )
        opsets = [onnx.helper.make_opsetid("", _OPSET)]
        return onnx.helper.make_model(
            graph, opset_imports=opsets, ir_version=_IR_VERSION, producer_name="hierjax"
        )

    def _name(self, value: Value) -> str:
        if isinstance(value, str):
            return value
        array = np.asarray(value, _widened(value.dtype))
        key = _element_type(array.dtype), array.shape, array.tobytes()
        return self._constants.setdefault(key, f"constant_{len(self._constants)}")

    def _size(self, tree: ast.expr) -> Value:
        """The value [1] of a size, from the syntax tree of the way that JAX prints it."""
        match tree:
            case ast.Name(name):
                return self._sizes[name]
            case ast.BinOp(left, operator, right):
                return self.op(_ARITHMETIC[type(operator)], self._size(left), self._size(right))
            case ast.UnaryOp(ast.USub(), operand):
                return self.op("Neg", self._size(operand))
            case ast.Call(ast.Name(name), arguments):
                return self.op(_FUNCTIONS[name], *map(self._size, arguments))
        return np.array([ast.literal_eval(tree)], np.int64)


def is_static(shape: Shape) -> bool:
    return not any(map(jax.export.is_symbolic_dim, shape))


def _widened(dtype: DTypeLike) -> np.dtype:
    """ONNX Runtime has few CPU kernels in half precision."""
    return np.dtype(np.float32 if dtype in (jnp.bfloat16, jnp.float16) else dtype)


def _element_type(dtype: DTypeLike) -> int:
    return onnx.helper.np_dtype_to_tensor_dtype(_widened(dtype))


def _declaration(name: str, spec: jax.ShapeDtypeStruct) -> onnx.ValueInfoProto:
    shape = [str(size) if jax.export.is_symbolic_dim(size) else size for size in spec.shape]
    return onnx.helper.make_tensor_value_info(name, _element_type(spec.dtype), shape)
