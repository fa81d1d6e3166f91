"""Distances and common ancestors of any nodes, concrete or traced."""

import jax
import numpy as np
import pytest

import hierjax as hj
from tests import plain
from tests.plain import PETS, strict_ranks  # noqa: F401


@plain.hierarchies()
def test_traced_ids_equal_the_definition(hierarchy):
    classes = np.arange(24)
    found = jax.jit(hierarchy.distance)(classes[:, None], classes.astype(np.uint8))
    assert found.dtype == np.int32
    assert (found == plain.distances(hierarchy)).all()


@plain.hierarchies()
def test_inner_nodes_are_apart_wherever_no_group_holds_both(hierarchy):
    nodes = np.arange(hierarchy.num_nodes)
    under = np.array([plain.under(hierarchy, node) for node in nodes])
    both = (under[:, None] | under)[:, :, None]
    expected = sum(~(both <= plain.membership(level)).all(-1).any(-1) for level in hierarchy.levels)
    np.fill_diagonal(expected, 0)
    for distance in (hierarchy.distance, jax.jit(hierarchy.distance)):
        np.testing.assert_array_equal(distance(nodes[:, None], nodes), expected)


@plain.hierarchies()
def test_ancestors_and_the_lowest_common_one_equal_the_definition(hierarchy):
    def lowest_first(node):
        return -hierarchy.depths[node], plain.under(hierarchy, node).sum(), node

    nodes = np.arange(hierarchy.num_nodes)
    above = [plain.ancestors(hierarchy, node) for node in nodes]
    for node in nodes:
        assert hierarchy.ancestors(node).tolist() == sorted(above[node] - {node}, key=lowest_first)
    expected = [[min(a & b, key=lowest_first) for b in above] for a in above]
    for common in (hierarchy.lowest_common_ancestor, jax.jit(hierarchy.lowest_common_ancestor)):
        np.testing.assert_array_equal(common(nodes[:, None], nodes), expected)
    assert hierarchy.names[hierarchy.lowest_common_ancestor(3, 3)] == "c3"
    assert hierarchy.lowest_common_ancestor([], []).shape == (0,)


def test_concrete_ids_stay_numpy_and_mix_with_traced_ones():
    assert isinstance(PETS.distance(jax.numpy.arange(3), 0), np.ndarray)
    assert jax.vmap(lambda a: PETS.distance(a, [0, 2]))(np.arange(2)).tolist() == [[0, 2], [1, 2]]


@pytest.mark.parametrize("hierarchy", [PETS, plain.random_hierarchy(2, dag=True)])
def test_a_traced_id_that_is_no_class_gives_no_plausible_distance(hierarchy):
    ids = np.array([-1, -2, hierarchy.num_nodes, 999, 0])
    for found in jax.jit(lambda a: (hierarchy.distance(a, 0), hierarchy.distance(0, a)))(ids):
        assert found.tolist() == [-(10**9)] * 4 + [0]
    assert jax.jit(hierarchy.lowest_common_ancestor)(ids, 0).tolist() == [-1] * 4 + [0]


@pytest.mark.parametrize(("a", "b", "message"), [(0.0, 0, "integers"), (0, -1, "from 0 to 5")])
def test_what_can_be_checked_under_jit_is(a, b, message):
    with pytest.raises(hj.InputError, match=message):
        jax.jit(lambda a: PETS.distance(a, b))(a)
