import dataclasses
import json
import shutil

import numpy as np
import pytest

from hierjax import InputError, InputWarning
from hierjax.training import load_run, train
from hierjax.training.logs import read_log
from hierjax.training.run_folder import RunFolder
from tests.photos import TAXONOMY, tiny_classifier
from tests.training.processes import assert_same_run, final_state, logged_steps


@pytest.fixture(scope="module")
def trained(photos, tmp_path_factory):
    workdir = tmp_path_factory.mktemp("runs") / "trained"
    return workdir, train(tiny_classifier(photos, steps=20, eval_every=4), workdir)


@pytest.fixture
def workdir(trained, tmp_path):
    return shutil.copytree(trained[0], tmp_path / "run")


@pytest.fixture
def config(photos):
    return tiny_classifier(photos, steps=20, eval_every=4)


def contents(folder):
    return {
        path: path.read_bytes()
        for path in folder.rglob("*")
        if path.is_file() and path.name != ".lock"
    }


def test_a_run_learns_and_describes_itself(trained):
    workdir, results = trained
    assert results.metrics["top1_error"] < 0.1
    assert json.loads((workdir / "metrics.json").read_text())["level1/accuracy"] == 1
    assert json.loads((workdir / "run.json").read_text())["format_version"] == 3
    assert logged_steps(workdir) == list(range(2, 21, 2))
    assert read_log(workdir)[-1]["train/examples_per_second"] > 0
    assert (workdir / "report.html").exists()


def test_a_restored_run_evaluates_and_predicts(trained, photos):
    run = load_run(trained[0])
    assert run.evaluate().metrics == pytest.approx(trained[1].metrics, nan_ok=True)
    answers = run.predict(photos / "val" / "oak")
    assert [answer.label for answer in answers] == ["oak"] * 5
    (unsure,) = run.predict(np.zeros((9, 9), np.uint8), threshold=1.0)
    assert unsure.node == run.hierarchy.names[run.hierarchy.root]


@pytest.mark.parametrize("batch_size", [1, 64])
def test_evaluation_counts_each_example_once(trained, batch_size):
    metrics = (
        load_run(trained[0], overrides=[f"--config.batch_size={batch_size}"]).evaluate().metrics
    )
    assert metrics == pytest.approx(trained[1].metrics, nan_ok=True, abs=1e-6)


def test_the_latest_and_the_best_checkpoints_are_kept(workdir, config):
    rows = read_log(workdir)
    next(row for row in rows if row["step"] == 12)["eval/top1_error"] = -1
    (workdir / "log.jsonl").write_text(
        "".join(json.dumps(row) + "\n" for row in rows) + '{"step": 2'
    )
    train(dataclasses.replace(config, steps=28, keep_checkpoints=2), workdir)
    assert RunFolder(workdir).checkpoints.steps() == [12, 24, 28]
    assert (load_run(workdir).step, load_run(workdir, checkpoint="best").step) == (28, 12)


def test_a_damaged_checkpoint_falls_back_to_the_one_before(trained, workdir, config):
    for path in (workdir / "checkpoints" / "20").rglob("d/*"):
        path.write_bytes(path.read_bytes()[:10])
    with pytest.warns(InputWarning, match="20 is .*damaged.*Falling back"):
        train(config, workdir)
    assert_same_run(workdir, trained[0], tolerance=0)
    assert (workdir / "checkpoints" / "20.damaged").exists()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda c: setattr(c.model, "widths", (4,)), r"model.widths: \(8,\) there, \(4,\) here"),
        (lambda c: setattr(c.loss, "weighting", "flat"), "loss.weighting"),
        (lambda c: setattr(c.optimizer, "learning_rate", 0.5), "learning_rate: 0.1 there"),
        (lambda c: setattr(c.hierarchy, "cut", "steps"), "by depth there, by steps here"),
        (lambda c: setattr(c, "steps", 8), "already at step 20"),
    ],
)
def test_other_settings_are_refused_and_nothing_is_touched(workdir, config, change, message):
    before = contents(workdir)
    change(config)
    with pytest.raises(InputError, match=message):
        train(config, workdir)
    assert contents(workdir) == before


def test_a_finished_run_without_its_checkpoints_is_not_replaced(workdir, config):
    shutil.rmtree(workdir / "checkpoints")
    before = contents(workdir)
    with pytest.raises(InputError, match="seed: 0 there, 1 here"):
        train(dataclasses.replace(config, seed=1), workdir)
    assert contents(workdir) == before


def test_another_hierarchy_is_refused(workdir, config, tmp_path):
    (tmp_path / "other.csv").write_text(TAXONOMY.replace("tree,oak", "bird,oak"))
    config.hierarchy.source = str(tmp_path / "other.csv")
    with pytest.raises(InputError, match=r"only there: 'tree > oak'\n.*only here: 'bird > oak'"):
        train(config, workdir)


@pytest.fixture
def reordered(config, tmp_path):
    """The same classes in another order."""
    (tmp_path / "shards").mkdir()
    (tmp_path / "shards" / "classes.txt").write_text("oak\ncrow\npine\nsparrow\n")
    np.savez(
        tmp_path / "shards" / "train.npz",
        images=np.random.default_rng(0).integers(0, 256, (20, 8, 8), np.uint8),
        labels=np.arange(20) % 4,
    )
    return dataclasses.replace(
        config, data=dataclasses.replace(config.data, path=str(tmp_path / "shards"))
    )


def test_another_class_order_is_refused(workdir, reordered):
    with pytest.raises(InputError, match="class order: 0 is 'crow' there, 'oak' here"):
        train(dataclasses.replace(reordered, steps=24), workdir)


@pytest.mark.parametrize("same_order", [True, False])
@pytest.mark.slow
def test_starting_from_another_run_takes_its_head_in_any_class_order(
    trained, config, reordered, tmp_path, same_order
):
    config = dataclasses.replace(
        config if same_order else reordered, steps=1, init_from=str(trained[0])
    )
    config.optimizer.learning_rate = 0.0
    train(config, tmp_path / "run")
    state, donor = final_state(tmp_path / "run"), final_state(trained[0])
    stem = "params.backbone.stages.0.0.conv.kernel"
    np.testing.assert_array_equal(state[stem], donor[stem])
    ours, theirs = (RunFolder(x).read_hierarchy().classes for x in (tmp_path / "run", trained[0]))
    assert (ours == theirs) == same_order
    head = "params.head.kernel"
    np.testing.assert_array_equal(state[head], donor[head][:, [*map(theirs.index, ours)]])


@pytest.mark.slow
def test_a_loss_that_is_not_finite_stops_the_run(workdir, config):
    before = contents(workdir / "checkpoints")
    config.steps, config.optimizer.learning_rate = 40, 1e38
    with pytest.raises(InputError, match=r"is (nan|inf) at step 22\. The checkpoint of step 20 is"):
        train(config, workdir, accept_changes=True)
    assert contents(workdir / "checkpoints") == before


def test_a_restored_run_cannot_be_given_another_hierarchy(trained):
    with pytest.raises(InputError, match="keeps the hierarchy"):
        load_run(trained[0], overrides=["--config.hierarchy.cut=height"])


def test_a_folder_in_use_is_refused(workdir, config):
    with RunFolder(workdir).claimed(), pytest.raises(InputError, match="Another run is using"):
        train(config, workdir)


def test_somebody_elses_folder_is_refused(config, tmp_path):
    (tmp_path / "checkpoints").mkdir()
    with pytest.raises(InputError, match="checkpoints would be overwritten"):
        train(config, tmp_path)
    with pytest.raises(InputError, match="not a run folder"):
        load_run(tmp_path)


def test_a_newer_format_is_refused(workdir):
    (workdir / "run.json").write_text('{"format_version": 99}')
    with pytest.raises(InputError, match="Upgrade hierjax"):
        load_run(workdir)


def test_an_unreadable_image_is_named(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "photos")
    (root / "train" / "oak" / "broken.jpg").write_bytes(b"no image")
    with pytest.raises(InputError, match=r"Cannot read the image .*broken\.jpg"):
        train(tiny_classifier(root), tmp_path / "run")


@pytest.mark.slow
def test_bfloat16_keeps_float32_weights_and_the_profiler_leaves_a_trace(photos, tmp_path):
    results = train(
        tiny_classifier(photos, steps=20, compute_dtype="bfloat16"), tmp_path, profile=True
    )
    assert results.metrics["top1_error"] < 0.1
    assert {array.dtype.name for array in final_state(tmp_path).values()} == {"float32", "int32"}
    assert list((tmp_path / "profile").rglob("*.xplane.pb"))
