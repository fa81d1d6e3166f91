"""ONNX Runtime computes what JAX does, for each primitive and at any batch size."""

import re

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import onnx
import onnxruntime
import pytest
from flax import nnx
from jax import lax

import hierjax as hj
from hierjax.storage.onnx.operators import DECOMPOSITIONS, OPERATORS
from hierjax.storage.onnx.translation import to_onnx

RNG = np.random.default_rng(0)
MATRIX, KERNEL = (RNG.normal(size=shape).astype(np.float32) for shape in ((6, 5), (3, 2, 3, 4)))
DAG = hj.Hierarchy.from_dict(
    {"a": ["u", "v", "w"], "b": {"c": ["w", "x"], "d": ["y", "z"]}}, classes="sorted"
)
PADS = [(0, 0), (0, 0), (0, 0), (1, 1)]  # Around the channels.
SPEC = jax.ShapeDtypeStruct((*jax.export.symbolic_shape("batch"), 4, 5, 6), np.float32)


def whole(x):
    return (3 * x).astype(int)


def elementwise(x):
    functions = [jnp.abs, jnp.arcsinh, jnp.ceil, jnp.cos, lax.erf, lax.erfc, jnp.exp, jnp.expm1]
    functions += [jnp.floor, jnp.negative, jnp.sign, jnp.sin, jnp.tanh, jnp.square, nnx.sigmoid]
    functions += [jnp.copy, lax.stop_gradient, nnx.relu, nnx.gelu, nnx.softplus]
    positive = jnp.abs(x) + 1
    results = [f(positive) for f in (jnp.log, jnp.log1p, jnp.sqrt, lax.rsqrt)]
    results += [positive**x, x**3, positive**-2, lax.clamp(-0.5, x, 1.0), jnp.minimum(x, 0)]
    return [*results, *(f(x) for f in functions), jnp.isfinite(x / jnp.floor(x))]


def logic(x):
    a, b, n = x > 0, x <= 0.5, whole(x)
    booleans = [a & b, a | ~b, a ^ b, jnp.where(a, b, x < -1), n != 0, n >= 1, a.all(1), b.any(2)]
    return [*booleans, n & 3, n // 2, n % 3, lax.div(n, -2), lax.rem(n, 2), a.argmax(-1)]


def shapes(x):
    count = x.shape[0]
    return [
        x.reshape(-1, 6).T,
        lax.slice_in_dim(x, 1, 5, 2, axis=3),
        lax.reshape(x, (6, 20 * count), (3, 0, 1, 2)),
        jnp.stack(jnp.unstack(x, axis=1), -1),
        *jnp.split(x, [2], 3),
        jnp.tile(MATRIX, (count, 2)),
        jnp.concatenate([x, x[:, :1]], 1)[:, 1::2, 2],
        jnp.pad(x, ((0, 1), (2, 0), (0, 0), (1, 1)), constant_values=7),
        jnp.arange(count * count + 2 * count - 1) / count,
        jnp.zeros((count // 2 + 1, 2)),
        lax.broadcasted_iota(np.int32, (count, 3), 1),
        lax.dynamic_slice_in_dim(x, whole(x).max(), 2, 3),
    ]


def gathers(x):
    ids = whole(x)[:, 0]  # Some are negative or out of range.
    return [
        jnp.asarray(MATRIX).at[ids].get(mode="clip"),
        jnp.take(MATRIX, ids, axis=1, fill_value=9),
        jnp.take(MATRIX > 0, ids, axis=0),
        x[:, np.array([[3, 0], [1, 1]])],
        x[:, np.array([3, 0]), :, np.array([1, 5])],
        lax.gather(
            x,
            ids[0, 0, :2],
            lax.GatherDimensionNumbers((0, 1, 2), (1,), (3, 1)),
            (1, 1, 5, 2),
            mode="clip",
        ),
        jnp.take_along_axis(x, whole(x)[:, :, :2], 2),
        jax.vmap(lambda rows, i: rows[:, i], (3, 2), 1)(x, jnp.abs(ids) % 4),
    ]


def reductions(x):
    tied = whole(x)
    return [
        *(f(x, (1, 3)) for f in (jnp.max, jnp.min, jnp.sum, jnp.mean)),
        *(f(tied, 2) for f in (jnp.argmax, jnp.argmin, jnp.cumsum, jnp.sum, jnp.max)),
        x.prod(1),
        lax.cumsum(x, 0, reverse=True),
        *lax.top_k(jnp.floor(x), 3),
        jnp.argsort(tied, 1),
        jnp.sort(x),
        *lax.sort((tied, x), 2, num_keys=2),
        nnx.logsumexp(jnp.where(x > -1, x, -jnp.inf), -1),
    ]


def layers(x):
    layout = ("NHWC", "HWIO", "NHWC")
    return [
        x @ MATRIX,
        jnp.einsum("bhqd,bhkd->hbkq", x, x),
        jnp.einsum("bhqd,dq->hb", x, MATRIX),
        lax.conv_general_dilated(x, KERNEL, (2, 1), ((1, 2), (0, 1)), None, (1, 2), layout, 2),
        nnx.max_pool(x, (3, 2), (2, 1), ((1, 1), (0, 1))),
        nnx.avg_pool(x, (2, 3), (1, 2), "SAME"),
    ]


def hierarchy(x):
    probs = nnx.softmax(2 * x)
    return [
        hj.confident_node(probs, DAG, 0.6),
        hj.node_probabilities(probs, DAG, scores="sigmoid"),
        hj.expected_distance(probs, DAG),
    ]


CASES = [elementwise, logic, shapes, gathers, reductions, layers, hierarchy]


@pytest.mark.parametrize("case", CASES)
def test_onnx_runtime_agrees_with_jax(case):
    def function(x):
        return {f"result {index}": result for index, result in enumerate(case(x))}

    model = to_onnx(function, {"x": SPEC})
    onnx.checker.check_model(model, full_check=True)
    session = onnxruntime.InferenceSession(model)
    for count in (1, 3):
        x = np.random.default_rng(count).normal(size=(count, 4, 5, 6)).astype(np.float32)
        expected = jax.jit(function)(x)
        for name, found in zip(expected, session.run([*expected], {"x": x}), strict=True):
            np.testing.assert_allclose(found, expected[name], 1e-5, 1e-5, err_msg=name, strict=True)


def test_the_cases_cover_every_translation():
    printed = " ".join(str(jax.make_jaxpr(case)(SPEC)) for case in CASES)
    used = set(re.findall(r"= (\w+)", printed))
    newer = {"stack", "tile", "unstack"}  # An older JAX builds these from other primitives.
    assert {*OPERATORS, *DECOMPOSITIONS} - used <= newer


@pytest.mark.parametrize(
    ("function", "words"),
    [
        (lambda x: lax.map(jnp.sin, x), "`scan`"),
        (lambda x: lax.pad(x, 0.0, [(0, 0, 1)] * 4), "`pad` between"),
        (lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 1, 1, 2), (1,) * 4, "VALID"), "image"),
        (lambda x: lax.reduce_window(x, 0.0, lax.add, (1, 2, 2, 1), (1,) * 4, PADS), "image"),
    ],
)
def test_another_primitive_is_refused_by_name_unless_its_result_is_unused(function, words):
    with pytest.raises(hj.InputError, match=words):
        to_onnx(lambda x: {"y": function(x)}, {"x": SPEC})
    assert to_onnx(lambda x: {"y": (function(x), x)[1]}, {"x": SPEC})
