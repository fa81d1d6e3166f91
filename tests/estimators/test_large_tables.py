"""What keeps the estimator quick and small on many rows, columns, categories and classes."""

import tracemalloc

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import sparse
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression

from hierjax import InputError
from hierjax.estimators import HierarchicalClassifier, tuning
from hierjax.estimators.column_encoder import Encoding
from hierjax.estimators.discriminant import discriminant
from hierjax.estimators.mlp import SparseRows


def gaussians(rows, columns, classes, seed):
    centres = np.random.default_rng(0).normal(0, 0.25, (classes, columns))
    rng = np.random.default_rng(seed)
    labels = rng.integers(classes, size=rows)
    return np.float32(centres[labels] + rng.normal(size=(rows, columns))), labels


def test_the_discriminant_is_scikit_learns():
    X, y = gaussians(3000, 16, 4, seed=1)
    X[:, 1:] += 0.5 * X[:, :1]
    ((kernel, bias),) = discriminant(X, y, np.ones(len(y)), 4)
    peer = LinearDiscriminantAnalysis(solver="lsqr", shrinkage=0.1).fit(X, y)
    np.testing.assert_allclose(jax.nn.softmax(X @ kernel + bias), peer.predict_proba(X), atol=1e-3)


def test_a_class_without_rows_and_constant_columns_leave_it_finite():
    X, y = np.repeat(np.eye(2, 5, dtype="f"), 10, axis=0), np.repeat([0, 2], 10)
    ((kernel, bias),) = discriminant(X, y, np.ones(20), 3)
    np.testing.assert_array_equal((X @ kernel + bias).argmax(1), y)


@pytest.mark.slow
def test_many_wide_rows_take_few_steps_to_match_a_logistic_regression():
    train, test = gaussians(5000, 128, 50, seed=1), gaussians(4000, 128, 50, seed=2)
    model = HierarchicalClassifier(random_state=0).fit(*train)
    assert (model.settings_[0]["hidden_layer_sizes"], model.settings_[0]["steps"]) == ((), 200)
    assert model.score(*test) >= LogisticRegression().fit(*train).score(*test)


@pytest.mark.parametrize("count", [7, 64])
def test_sparse_rows_have_the_product_and_the_gradient_of_dense_ones(count):
    rng = np.random.default_rng(0)
    entries = rng.integers(5, size=count), rng.integers(9, size=count), rng.random(count, "f")
    dense = sparse.coo_array((entries[2], entries[:2]), (5, 9)).toarray()
    kernel, cotangent = rng.random((9, 3), "f"), rng.random((5, 3), "f")
    rows = SparseRows(*map(jax.numpy.asarray, entries), 5)
    product, pull_back = jax.vjp(rows.__matmul__, jax.numpy.asarray(kernel))
    np.testing.assert_allclose(product, dense @ kernel, rtol=1e-5)
    np.testing.assert_allclose(
        pull_back(jax.numpy.asarray(cotangent))[0], dense.T @ cotangent, rtol=1e-5
    )


def test_one_long_cell_takes_no_more_memory_than_its_text():
    cells = np.resize(np.array(["a", "b", "1.0", "1"], object), (10_000, 1))
    cells[0] = "x" * 5000
    tracemalloc.start()
    encoded = Encoding(["column"], ["category"]).fit(cells)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10e6
    np.testing.assert_array_equal(
        encoded / 2, pd.get_dummies(pd.Series(cells[:, 0]).replace("1.0", "1"))
    )


def test_a_model_with_too_many_weights_is_refused(monkeypatch):
    monkeypatch.setattr(tuning, "_MAX_WEIGHTS", 2999)
    with pytest.raises(InputError, match="would have 3,000 weights, and the limit is 2,999"):
        HierarchicalClassifier().fit(sparse.eye_array(300, format="csr"), np.arange(300) % 10)
