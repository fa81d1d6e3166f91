"""Every public array function works in float64, and exports with a symbolic batch size."""

import functools
import inspect

import jax
import jax.export
import numpy as np
import pytest

import hierjax as hj
from tests import plain
from tests.array_functions import (
    DAG,
    EVERYTHING,
    LOSSES,
    PER_BOX,
    PER_IMAGE,
    TREE,
    WEIGHTS,
    assert_same,
    examples,
    with_gradient,
)

WITHOUT_ARRAYS = {"load_hierarchy", "exponential_weights"}
WITHOUT_ARRAYS |= {"leaf_focused_weights", "hierarchy_focused_weights"}

every_case = pytest.mark.parametrize("name", EVERYTHING)


@functools.cache
def case(name):
    return jax.jit(with_gradient(EVERYTHING[name]) if name in LOSSES else EVERYTHING[name])


def test_every_public_function_has_a_case():
    exports = {name: getattr(m, name) for m in (hj, hj.detection) for name in m.__all__}
    public = {name for name, it in exports.items() if callable(it) and not inspect.isclass(it)}
    for name, method in inspect.getmembers(hj.Hierarchy, inspect.isfunction):
        annotations = method.__annotations__.values()
        if not name.startswith("_") and np.typing.ArrayLike in annotations:
            public.add(name)
    assert public - WITHOUT_ARRAYS == {name.split()[0] for name in EVERYTHING}


@every_case
def test_x64_gives_the_same_results_from_either_precision(name):
    function, (probs, labels) = case(name), examples(4)
    expected = function(probs, labels)
    with jax.enable_x64():
        assert_same(function(probs, labels), expected)
        assert_same(function(probs.astype(float), labels.astype(int)), expected)


@pytest.mark.parametrize(
    ("name", "definition"),
    [
        ("multilevel_focal_loss", lambda z, y: plain.focal(z, y, DAG, WEIGHTS)),
        ("multilevel_cross_entropy", lambda z, y: plain.cross_entropy(z, y, TREE, WEIGHTS)),
        ("multilevel_cross_entropy dag", lambda z, y: plain.cross_entropy(z, y, DAG, WEIGHTS)),
        ("hxe_loss", lambda z, y: plain.hxe(z, y, TREE, 0.1)),
        ("hxe_loss reference", lambda z, y: plain.hxe(z, y, TREE, 0.1)),
        ("multilevel_focal_loss reference", lambda z, y: plain.focal(z, y, DAG, WEIGHTS)),
    ],
)
def test_x64_has_the_precision_of_float64(name, definition):
    logits, labels = np.random.default_rng(0).normal(0, 3, (4, 6)), examples(4)[1]
    with jax.enable_x64():
        found = np.asarray(LOSSES[name](logits, labels))
    plain.assert_close(found, list(map(definition, logits, labels)), 1e-12)


@every_case
def test_an_export_with_a_symbolic_batch_gives_the_same_results(name):
    is_of_one_image = name in PER_BOX | PER_IMAGE
    function = jax.jit(jax.vmap(case(name))) if is_of_one_image else case(name)
    rest = (4,) if is_of_one_image else ()
    shape = *jax.export.symbolic_shape("batch"), *rest
    specs = jax.ShapeDtypeStruct((*shape, 6), "float32"), jax.ShapeDtypeStruct(shape, "int32")
    exported = jax.export.export(function)(*specs)
    assert_same(exported.call(*examples(4, *rest)), function(*examples(4, *rest)))
