"""A run folder never shows old results for a new experiment."""

import json
import shutil
import sys

import numpy as np
import pandas
import pytest

from hierjax import InputError
from hierjax.cli import main
from hierjax.config.fingerprints import fingerprints
from hierjax.training import load_config, load_run, sweep, train
from hierjax.training.run_folder import RunFolder
from tests.photos import TAXONOMY
from tests.training.test_own_parts import cut_back
from tests.vectors import NAMES, tiny_flags, tiny_head, write_vectors

pytestmark = pytest.mark.usefixtures("without_pages")

CONFIG = """
import dataclasses, os, types
import jax.numpy as jnp, numpy as np, optax
from hierjax.training import load_config
import neighbour
{definitions}
def get_config():
    config = load_config("embeddings")
    config.loss = loss
    return config
"""
# Each holds the number X, which an edit changes.
EDITS = {
    "a list": "W = [X, 2]\ndef loss(z, y, h): return W",
    "a nested dict": "W = {'a': {'b': [X]}}\ndef loss(z, y, h): return W",
    "an array": "W = np.arange(9000) * (np.arange(9000) == 4000) * X\ndef loss(z, y, h): return W",
    "a JAX array": "W = jnp.array([X])\nloss = lambda z, y, h: W",
    "a closure": "def make(w): return lambda z, y, h: w\nloss = make([X])",
    "a default": "def loss(z, y, h, w=[X]): return w",
    "a helper's list": "W = [X]\ndef f(): return [lambda: W for _ in 'a']\nloss = lambda *a: f()",
    "a namespace": "P = types.SimpleNamespace(w=X)\ndef loss(z, y, h): return P.w",
    "a dataclass": "@dataclasses.dataclass\nclass P:\n  w: int\nS = P(X)\nloss = lambda *a: S.w",
    "a class's list": "class L:\n  W = [X]\n  def __call__(s, *a): return s.W\nloss = L()",
    "an object's list": "class L:\n  def __call__(s, *a): return s.w\nloss = L()\nloss.w = [X]",
    "an annotated class": "class L:\n  w: int = X\n  def __call__(s, *a): return s.w\nloss = L()",
    "a local class": "def loss(*a):\n  class P:\n    w = X\n  return P.w",
    "a constant": "def loss(z, y, h): return jnp.sum(z, axis=None) * X.5",
    "an inner constant": "def loss(*a):\n  def f(z): return jnp.sum(z, axis=X)\n  return f",
    "a schedule": "S = optax.linear_schedule(X, 0, 9)\ndef loss(z, y, h): return S(0)",
    "an imported list": "neighbour.W[0] = X\ndef loss(z, y, h): return neighbour.W",
    "imported code": "neighbour.W[0] = X\nfrom neighbour import f\ndef loss(z, y, h): return f()",
    "a late import": "open(neighbour.__file__, 'w').write('K = X')\ndef loss(): import neighbour",
    "a variable": "os.environ['OWN_RATE'] = 'X'\nloss = lambda *a: os.environ['OWN_RATE']",
}


@pytest.mark.parametrize("kind", EDITS)
def test_an_edited_value_changes_a_parts_digest_and_a_comment_does_not(kind, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(tmp_path), *sys.path])
    monkeypatch.setitem(sys.modules, "neighbour", None)  # So that the import is undone afterwards.
    del sys.modules["neighbour"]
    monkeypatch.setenv("OWN_RATE", "")
    (tmp_path / "neighbour.py").write_text("W = [0]\ndef f(): return W\n")

    def digest(value, comment=""):
        definitions = comment + EDITS[kind].replace("X", value)
        (tmp_path / "mine.py").write_text(CONFIG.format(definitions=definitions))
        return fingerprints(load_config(tmp_path / "mine.py"))["loss"]["digest"]

    assert digest("3") == digest("3", "# A comment.\n\n") != digest("4")


def test_a_docstring_does_not_change_a_parts_digest(tmp_path):
    def digest(docstring):
        definitions = f"def loss(z, y, h):\n  {docstring}\n  return z[:, None] * 2.5"
        source = CONFIG.replace("import neighbour", "").format(definitions=definitions)
        (tmp_path / "mine.py").write_text(source)
        return fingerprints(load_config(tmp_path / "mine.py"))["loss"]["digest"]

    assert digest("") == digest("'A docstring.'") == digest("'Another, longer one.'")


@pytest.fixture(scope="module")
def finished(vectors, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("finished")
    train(tiny_head(vectors, checkpoint_every=6), workdir, report=False)
    return workdir


@pytest.mark.parametrize("is_stopped", [True, False])
@pytest.mark.parametrize("change", ["data", "subset", "rate"])
def test_another_experiment_goes_on_only_when_asked(
    finished, vectors, tmp_path, change, is_stopped
):
    workdir = (cut_back if is_stopped else shutil.copytree)(finished, tmp_path / "run")
    root = shutil.copytree(vectors, tmp_path / "data")
    flags = tiny_flags(root, steps=12 if is_stopped else 14)
    if change == "rate":
        flags.append("--config.optimizer.learning_rate=0.01")
    else:
        write_vectors(root / "train.npz", np.resize(NAMES, 40), seed=9 if change == "data" else 0)
    command = ["train", "--config=embeddings:flat", f"--workdir={workdir}", *flags]
    before = (workdir / "run.json").read_text()
    with pytest.raises(InputError, match=r"(?s)--workdir.*--accept-changes"):
        train(load_config("embeddings:flat", flags), workdir)
    assert (workdir / "run.json").read_text() == before
    assert main([*command, "--accept-changes"]) == 0
    assert "changed during training" in load_run(workdir).evaluate().notes[-1]


def test_other_starting_weights_make_another_run(finished, vectors, tmp_path):
    donor = shutil.copytree(finished, tmp_path / "donor")
    with pytest.raises(InputError, match=r"config\.init_from"):
        train(tiny_head(vectors, init_from=finished), donor)
    config = tiny_head(vectors, init_from=donor, steps=2)
    train(config, tmp_path / "run")
    train(config, tmp_path / "run")
    train(tiny_head(vectors, steps=14), donor)
    with pytest.raises(InputError, match="init_from now names other weights"):
        train(config, tmp_path / "run")


@pytest.mark.parametrize("name", ["table:linear", "hcoc"])
def test_a_run_on_a_table_notices_an_edited_taxonomy(name, vectors, tmp_path):
    arrays, taxonomy = np.load(vectors / "train.npz"), tmp_path / "taxonomy.csv"
    table = pandas.DataFrame(arrays["features"], columns=[*"abcdef"]).assign(label=arrays["labels"])
    table.to_csv(tmp_path / "t.csv", index=False)
    taxonomy.write_text(TAXONOMY)
    flags = [f"data.path={tmp_path}/t.csv", f"hierarchy.source={taxonomy}", "model.steps=20"]
    config = load_config(name, [f"--config.{flag}" for flag in flags])
    results = train(config, tmp_path / "run")
    taxonomy.write_text(TAXONOMY + "tree,yew\n")  # No class of this run.
    assert train(config, tmp_path / "run").metrics == pytest.approx(results.metrics, nan_ok=True)
    taxonomy.write_text(TAXONOMY.replace("bird,crow", "tree,crow"))
    with pytest.raises(InputError, match=r"(?s)'tree > crow'.*--workdir"):
        train(config, tmp_path / "run")

    model = type(load_run(tmp_path / "run").model).load(tmp_path / "run/model")
    np.testing.assert_array_equal(model.predict(table.iloc[:, ::-1]), model.predict(table))
    trained = table.drop(results.arrays["ids"])
    with pytest.raises(InputError, match="were trained on"):
        model.calibrate(trained, trained.label)


@pytest.mark.slow
def test_the_name_of_a_metric_does_not_change_the_answers(finished, vectors, tmp_path):
    config = tiny_head(vectors, checkpoint_every=6)
    config.metrics = {"incoherent": lambda probs, labels, hierarchy: probs.max(-1)}
    train(config, tmp_path)
    inputs = np.load(vectors / "test.npz")["features"]
    assert load_run(tmp_path, config).predict(inputs) == load_run(finished).predict(inputs)


class TestSweeps:
    @pytest.fixture
    def run_sweep(self, vectors, tmp_path):
        def run(**changes):
            flags = tiny_flags(vectors, **changes.pop("flags", {}))
            return sweep(
                "embeddings", tmp_path, variants=["flat"], seeds=2, overrides=flags, **changes
            )

        return run

    def test_a_run_that_another_sweep_is_training_has_not_failed(self, run_sweep, tmp_path):
        (tmp_path / "flat").mkdir()
        with RunFolder(tmp_path / "flat/seed1").claimed():
            assert run_sweep() is None
            (tmp_path / "flat/seed1-error.txt").write_text("Last week, the disk was full.")
            assert run_sweep(share=(0, 2)) is None
        assert not (tmp_path / "summary.json").exists()
        assert not run_sweep().failed

    def test_a_finished_run_outranks_an_old_error(self, run_sweep, tmp_path):
        figures = run_sweep().figures
        (tmp_path / "flat/seed1-error.txt").write_text("Last week, the disk was full.")
        summary = run_sweep(share=(0, 2))
        assert (summary.failed, summary.figures["flat"]["top1_error"]) == (
            {},
            figures["flat"]["top1_error"],
        )

    def test_another_sweep_in_the_folder_is_refused_and_changes_nothing(self, run_sweep, tmp_path):
        run_sweep()
        before = json.loads((tmp_path / "summary.json").read_text())
        with pytest.raises(InputError, match="holds a different run"):
            run_sweep(flags={"batch_size": 8})
        assert json.loads((tmp_path / "summary.json").read_text()) == before
        assert not list(tmp_path.rglob("*error.txt"))
