import functools
import os
import re
import subprocess
import sys

import chex
import jax
import jax.export
import numpy as np
import pytest
from scipy.special import log_softmax

from hierjax.estimators import mlp, vmapped_training
from tests.hcoc.problems import planted, small_model

OPTIMIZATION = vmapped_training.Optimization(steps=60, batch_size=32, learning_rate=0.01)


def job(labels, classes, seed):
    rng = np.random.default_rng(seed)
    rows = np.flatnonzero(np.isin(labels, classes))
    layers = mlp.initial_layers([13, 16, len(classes)], rng)
    ids = np.searchsorted(classes, labels[rows])
    return vmapped_training.Job(
        layers,
        rows,
        ids,
        rng.random(len(rows)),
        vmapped_training.Regularisation(0.5 * seed, 0.1),
        rng,
    )


def test_the_ensemble_equals_its_nodes_trained_one_at_a_time():
    features, labels, _, _ = planted(4, 5)
    fitter = vmapped_training.Fitter(features[:, :13].astype(np.float32), np.random.default_rng(0))
    # Alone, the small nodes are padded to 16 outputs; together, to the largest one's 20.
    problems = [np.arange(20), np.array([1, 7]), np.arange(3, 12)]

    def jobs():
        return [job(labels, classes, seed) for seed, classes in enumerate(problems)]

    together = fitter.train(jobs(), OPTIMIZATION)
    for single, joint in zip(jobs(), together, strict=True):
        (alone,) = fitter.train([single], OPTIMIZATION)
        assert np.abs(alone[1][0] - single.layers[1][0]).max() > 0.05
        chex.assert_trees_all_close(alone, joint, rtol=1e-7, atol=1e-5)


def test_batches_follow_the_weights():
    chosen = job(np.arange(4), np.arange(4), 0)
    chosen.weights = np.array([1.0, 2, 0.001, 5])
    fitter = vmapped_training.Fitter(np.eye(4, dtype=np.float32), chosen.rng)
    segment = fitter._draw(chosen, np.ones(10, np.float32), OPTIMIZATION, 10)
    np.testing.assert_allclose(np.bincount(segment.rows[:10].ravel()), [40, 80, 0, 200], atol=1)


def test_padded_networks_that_share_a_call_equal_plain_ones(monkeypatch):
    rng, step, calls = np.random.default_rng(0), mlp.prediction_step, []
    monkeypatch.setattr(mlp, "prediction_step", lambda *x: calls.append(1) or step(*x))
    features = rng.standard_normal((1500, 5), np.float32)
    networks = [
        [(kernel, bias + 1) for kernel, bias in mlp.initial_layers([5, 16, count], rng)]
        for count in (3, 16, 2, 7)
    ]
    rows = [rng.permutation(1500)[:count] for count in (300, 1, 1500, 256)]
    found = mlp.outputs(networks, features, rows)
    assert len(calls) == 1
    for (first, second), ids, log_probs in zip(networks, rows, found, strict=True):
        hidden = features[ids].astype(np.float64) @ first[0] + first[1]
        logits = hidden / (1 + np.exp(-hidden)) @ second[0] + second[1]
        np.testing.assert_allclose(log_probs, log_softmax(logits, axis=1), atol=1e-5)


def test_other_rows_columns_classes_and_steps_compile_nothing(caplog):
    features, labels, _, _ = planted()
    small_model(max_depth=1).fit(features, labels)
    with jax.log_compiles():
        small_model(max_depth=1, steps=333).fit(features[labels < 4, :9], labels[labels < 4])
        assert "Compiling" not in caplog.text
        jax.jit(lambda x: x + 1)(0)
        assert "Compiling" in caplog.text


@pytest.mark.slow
def test_three_devices_give_the_tree_of_one(tmp_path):
    script = (
        "import sys, jax, numpy; from tests.hcoc.problems import planted, small_model;"
        "assert jax.local_device_count() == 3; X, y = planted()[:2];"
        "numpy.save(sys.argv[1], small_model(max_depth=2).fit(X, y).predict_proba(X))"
    )
    environment = os.environ | {"JAX_NUM_CPU_DEVICES": "3", "JAX_PLATFORMS": "cpu"}
    command = [sys.executable, "-c", script, tmp_path / "probs.npy"]
    subprocess.run(command, env=environment, check=True, cwd=os.path.dirname(__file__) + "/../..")
    features, labels, _, _ = planted()
    here = small_model(max_depth=2).fit(features, labels).predict_proba(features)
    np.testing.assert_allclose(np.load(tmp_path / "probs.npy"), here, atol=1e-4)


@pytest.fixture(scope="module")
def steps():
    """The two device programs, with the arguments that a real fit gives them."""
    on_devices, calls = vmapped_training._on_devices(vmapped_training.cross_entropy, False), []

    def record(*args):
        calls.append(jax.tree.map(lambda x: np.array(x)[0], args))
        return on_devices(*args)

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(vmapped_training, "_on_devices", lambda *_: record)
        model = small_model(max_depth=2).fit(*planted()[:2])
    layers = jax.tree.map(lambda x: x[None], mlp.pad_layers(model.nodes_[0].layers, 12))
    inputs = np.zeros((1, 256, 16), np.float32)
    one = functools.partial(vmapped_training.training_steps, vmapped_training.cross_entropy, False)
    return [
        (jax.jit(jax.vmap(one, in_axes=(0, 0, None, None))), calls[-1]),
        (jax.jit(functools.partial(mlp.prediction_step, normalised=True)), (layers, inputs)),
    ]


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_steps_lower_for_accelerators(steps, platform):
    for step, args in steps:
        text = jax.export.export(step, platforms=[platform])(*args).mlir_module()
        assert not re.search(r"custom_call @\w*callback", text)
        assert "f64>" not in text
        products = [line for line in text.splitlines() if "dot_general " in line]
        assert products
        assert all("precision = [HIGHEST, HIGHEST]" in line for line in products)
