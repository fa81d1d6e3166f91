"""Plain float64 definitions that the fast kernels must equal, and random hierarchies to try.

A loss here takes logits [..., K] and one label, so that finite differences can be batched.
"""

import functools

import jax
import numpy as np
import pytest

import hierjax as hj

logsumexp = np.logaddexp.reduce

PETS = hj.Hierarchy.from_dict({"cat": ["manx", "rex"], "dog": ["pug"]}, classes="file")


@pytest.fixture(autouse=True)
def strict_ranks():
    with jax.numpy_rank_promotion("raise"):
        yield


@functools.cache
def random_hierarchy(seed, *, num_classes=24, dag=False, cut="depth"):
    """A ragged hierarchy whose class order has nothing to do with its shape."""
    rng = np.random.default_rng(seed)
    num_inner = max(num_classes // 3, 3)
    edges = {(f"n{rng.integers(node)}", f"n{node}") for node in range(1, num_inner)}
    edges |= {(f"n{rng.integers(num_inner)}", f"c{k}") for k in range(num_classes)}
    if dag:
        edges |= {(f"n{rng.integers(num_inner)}", f"c{k}") for k in range(0, num_classes, 3)}
        edges |= {(f"n{rng.integers(node)}", f"n{node}") for node in range(2, num_inner, 2)}
    classes = [f"c{k}" for k in range(num_classes)]
    hierarchy = hj.Hierarchy.from_edges(sorted(edges), classes=classes, cut=cut)
    assert hierarchy.is_tree != dag
    return hierarchy


def hierarchies(*, dags=True):
    """Parametrises a test over ragged trees and DAGs under each cut."""
    cases = {
        "tree-depth": random_hierarchy(0),
        "tree-steps": random_hierarchy(1, cut="steps"),
        "dag-depth": random_hierarchy(2, dag=True),
        "dag-height": random_hierarchy(3, dag=True, cut="height"),
        "dag-steps": random_hierarchy(4, dag=True, cut="steps"),
    }
    cases = {name: case for name, case in cases.items() if dags or case.is_tree}
    return pytest.mark.parametrize("hierarchy", cases.values(), ids=cases)


def hard_logits(rows, num_classes, seed=0):
    """Rows that take turns: mild, wide, far from zero, and with gaps of 1,000 and 2,000."""
    rng = np.random.default_rng(seed)
    logits = 2 * rng.normal(size=(rows, num_classes))
    logits[1::4] *= 10
    logits[2::4] -= 1000
    logits[3::4] += 1000 * rng.integers(-1, 2, size=logits[3::4].shape)
    return logits.astype(np.float32)


def assert_close(actual, expected, tolerance=1e-5):
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance)


def gradient(function, x, step=1e-3):
    """Central differences of fourth order."""
    x, steps = np.asarray(x, float)[..., None, :], step * np.eye(np.shape(x)[-1])
    near, far = (function(x + n * steps) - function(x - n * steps) for n in (1, 2))
    return (8 * near - far) / (12 * step)


def hessian(function, x):
    return gradient(lambda points: gradient(function, points, 1e-2), x, 1e-2)


def assert_loss_equals(loss, definition, logits, labels):
    """Holds the jitted value and gradient of `loss(logits, labels)` against a definition."""

    @jax.jit
    def value_and_gradient(logits, labels):
        values, pull_back = jax.vjp(lambda z: loss(z, labels), logits)
        return values, pull_back(np.ones(len(logits), np.float32))[0]

    values, gradients = value_and_gradient(logits, labels)
    for z, label, value, slope in zip(logits, labels, values, gradients, strict=True):
        of_logits = functools.partial(definition, label=label)
        assert_close(value, of_logits(z.astype(float)))
        assert_close(slope, gradient(of_logits, z))


def assert_hessian_equals(loss, definition, logits, labels):
    jitted = jax.jit(jax.hessian(loss))
    for z, label in zip(logits, labels, strict=True):
        assert_close(jitted(z, label), hessian(functools.partial(definition, label=label), z), 1e-4)


@functools.cache
def membership(level):
    """[groups, K] booleans."""
    matrix = np.zeros((len(level), level.num_classes), bool)
    matrix[level.group_ids, level.class_ids] = True
    return matrix


@functools.cache
def under(hierarchy, node):
    """[K] booleans."""
    return np.isin(np.arange(hierarchy.num_classes), hierarchy.classes_under(node))


def ancestors(hierarchy, node):
    return {int(node)}.union(*(ancestors(hierarchy, up) for up in hierarchy.parents(node)))


def distances(hierarchy):
    """[K, K]: the number of levels at which two classes share no group."""
    return sum(~(groups.T @ groups) for groups in map(membership, hierarchy.levels))


def log_softmax(z):
    shifted = z - z.max(-1, keepdims=True)
    return shifted - logsumexp(shifted, axis=-1, keepdims=True)


def cross_entropy(z, label, hierarchy, weights):
    if np.ndim(label):
        terms = (q * cross_entropy(z, k, hierarchy, weights) for k, q in enumerate(label) if q)
        return sum(terms, np.zeros(z.shape[:-1]))
    log_probs, loss = log_softmax(z), np.zeros(z.shape[:-1])
    for weight, level in zip(weights, hierarchy.levels, strict=False):
        groups = membership(level)
        if label >= hierarchy.num_classes:
            reached = groups[groups @ under(hierarchy, label)].any(0)
            loss -= weight * logsumexp(log_probs[..., reached], axis=-1)
        elif label >= 0:
            shared = log_probs - np.log(groups.sum(0))
            terms = [logsumexp(shared[..., group], axis=-1) for group in groups[groups[:, label]]]
            loss -= weight * np.mean(terms, axis=0)
    return loss


def log_union(z):
    """The union of sigmoids, split by which class is the first to be present."""
    softplus = np.logaddexp(0, z)
    earlier = np.cumsum(softplus, -1) - softplus
    return logsumexp(-np.logaddexp(0, -z) - earlier, axis=-1)


def focal(z, label, hierarchy, weights, alpha=0.25, gamma=2.0):
    loss = np.zeros(z.shape[:-1])
    for weight, level in zip(weights, hierarchy.levels, strict=False):
        for group in membership(level):
            if np.ndim(label):
                positive = label[group].any()
                negative = not positive
            else:
                named = under(hierarchy, label) if label >= 0 else np.zeros_like(group)
                positive, negative = label >= 0 and group[named].all(), not group[named].any()
            total = np.logaddexp(0, z[..., group]).sum(-1)
            if positive:
                loss -= weight * alpha * np.exp(-gamma * total) * log_union(z[..., group])
            if negative:
                loss += weight * (1 - alpha) * (-np.expm1(-total)) ** gamma * total
    return loss


@functools.cache
def path_to(hierarchy, node):
    return sorted(ancestors(hierarchy, node), key=lambda ancestor: hierarchy.depths[ancestor])


def hxe(z, label, hierarchy, alpha):
    path = path_to(hierarchy, label) if label >= 0 else []
    masses = [logsumexp(z[..., under(hierarchy, node)], axis=-1) for node in path]
    steps = (np.exp(-alpha * d) * (masses[d] - masses[d + 1]) for d in range(len(path) - 1))
    return sum(steps, np.zeros(z.shape[:-1]))
