"""What was stored with a release still opens, evaluates and resumes."""

import json
import shlex
import shutil
import sys

import numpy as np
import pandas
import pytest

import hierjax as hj
from hierjax import InputError, InputWarning
from hierjax.cli import main
from hierjax.config.parsing import override
from hierjax.estimators import HierarchicalClassifier
from hierjax.evaluation import Results, compare
from hierjax.hcoc import HCOCClassifier
from hierjax.io.taxonomies.loading import TaxonomySource
from hierjax.training import load_config, load_run, train
from hierjax.training.logs import read_log
from hierjax.training.run_folder import RunFolder
from tests.release import examples
from tests.release.examples import FITTED, STEPPED, config_of
from tests.training.processes import final_state

FIRST, LATEST = "a0b402e", "53394c6"
FIRST_RECIPES = json.loads((examples.HERE / f"{FIRST}.json").read_text())["configs"]
ACROSS_MACHINES = 1e-3


def each(*tables):
    return [(release, name) for table in tables for release in table for name in table[release]]


@pytest.fixture
def stored(release, tmp_path, without_pages):
    return examples.unpack(release, tmp_path)


def as_it_began(config, workdir):
    """The config, with the flags that a refusal prints where a default has changed."""
    try:
        RunFolder(workdir).read_run().check_resumable("run", config, steps_left=True)
    except InputError as refusal:
        override(config, shlex.split(str(refusal).partition("by adding:")[2]))
    return config


def assert_same_figures(metrics, folder):
    saved = Results.load(folder).metrics
    assert {key: metrics[key] for key in saved} == pytest.approx(saved, abs=1e-6, nan_ok=True)


def assert_same_training(workdir, reference):
    state = final_state(workdir)
    for name, array in final_state(reference).items():
        np.testing.assert_allclose(state[name], array, 0, ACROSS_MACHINES, err_msg=name)
    for row, expected in zip(read_log(workdir), read_log(reference), strict=True):
        for key in ("step", "train/loss", "train/learning_rate"):
            assert row[key] == pytest.approx(expected[key], rel=ACROSS_MACHINES)


@pytest.mark.parametrize(("release", "name"), each(STEPPED, FITTED))
def test_a_finished_run_evaluates_and_predicts_as_it_did(stored, name):
    has_parts = name in ("own_parts", "multilabel")
    run = load_run(stored / name, config_of(name, stored) if has_parts else None)
    assert_same_figures(run.evaluate().metrics, stored / name)
    answers = run.predict(examples.inputs_of(name, stored), threshold=0.0)[:5]
    expected = json.loads((stored / "answers.json").read_text())[name]
    assert [[a.label, pytest.approx(a.probability, abs=1e-4), a.node] for a in answers] == expected


@pytest.mark.filterwarnings("ignore:.* keeps no record of its hold-out")
@pytest.mark.parametrize(("release", "name"), each(STEPPED))
def test_a_stopped_run_resumes_as_it_was_trained(stored, name):
    # Code can be compared only under the Python that ran it.
    is_in_doubt = name == "own_parts" and sys.version_info[:2] != (3, 11)
    config = as_it_began(config_of(name, stored), stored / f"{name}-half")
    train(config, stored / f"{name}-half", accept_changes=is_in_doubt)
    assert_same_training(stored / f"{name}-half", stored / name)


@pytest.mark.parametrize("release", [LATEST])
def test_a_run_keeps_its_hierarchy_where_its_file_is_refused_today(stored, monkeypatch):
    def refuse_files(self, source, **given):
        if isinstance(source, str):
            raise InputError(f"{source} can be read in 2 ways that differ.")
        open_source(self, source, **given)

    open_source = TaxonomySource.__init__
    monkeypatch.setattr(TaxonomySource, "__init__", refuse_files)
    with pytest.raises(InputError, match="2 ways"):
        train(config_of("classifier", stored), stored / "new")
    train(config_of("classifier", stored), stored / "classifier-half")
    assert_same_training(stored / "classifier-half", stored / "classifier")
    assert_same_figures(
        train(config_of("table", stored), stored / "table").metrics, stored / "table"
    )


@pytest.mark.parametrize("release", [LATEST])
def test_a_resumed_run_records_its_signature_and_how_its_files_were_read(stored):
    config = config_of("classifier", stored)
    train(config, stored / "classifier-half")
    run = json.loads((stored / "classifier-half/run.json").read_text())
    assert (run["kind"], run["scores"]) == ("classification", "softmax")
    assert run["readings"][config.hierarchy.source]["TaxonomySpec"]["format"] == "parent-id"


@pytest.mark.parametrize(
    ("release", "name"), [(FIRST, "classifier"), (FIRST, "hcoc"), (LATEST, "table")]
)
@pytest.mark.slow
def test_the_same_config_gives_the_same_run(stored, name):
    results = train(config_of(name, stored), stored / "new")
    assert results.metrics["top1_error"] == Results.load(stored / name).metrics["top1_error"]
    if name == "classifier":
        assert_same_training(stored / "new", stored / name)


@pytest.mark.parametrize("release", [FIRST])
@pytest.mark.slow
def test_a_hold_out_without_a_record_is_refused_where_it_cannot_be_confirmed(stored, capsys):
    with pytest.raises(InputError, match=r"keeps no record.*Resume it first"):
        load_run(stored / "classifier-half").evaluate()
    header, *rows = (stored / "table.csv").read_text().splitlines(keepends=True)
    (stored / "table.csv").write_text("".join([header, *sorted(rows)]))
    before = (stored / "hcoc" / "metrics.json").read_text()
    assert main(["eval", f"--workdir={stored}/hcoc"]) == 2
    assert "no saved metrics confirm this hold-out" in capsys.readouterr().err
    assert (stored / "hcoc" / "metrics.json").read_text() == before
    oaks = sorted((stored / "photos/train/oak").iterdir())
    for file, pine in zip(oaks, sorted((stored / "photos/train/pine").iterdir()), strict=True):
        shutil.copy(pine, file)
    with pytest.raises(InputError, match="Restore its data"):
        train(
            as_it_began(config_of("classifier", stored), stored / "classifier"),
            stored / "classifier",
        )


@pytest.mark.parametrize("release", [LATEST])
def test_the_copies_in_a_stored_hold_out_are_neither_scored_nor_calibrated_on(stored):
    record, run = np.load(stored / "copies/examples.npz"), load_run(stored / "copies")
    contents, is_held = record["identities"][:, 0], record["roles"] == 1
    unseen = np.sum(~np.isin(contents[is_held], contents[~is_held]))
    assert len(run.evaluate().arrays["labels"]) == unseen < 19 < is_held.sum()
    with pytest.warns(InputWarning, match="only the root is safe"):
        answers = run.predict(examples.inputs_of("copies", stored), accuracy=0.95)
    assert {answer.node for answer in answers} == {"root"}


@pytest.mark.parametrize("release", [LATEST])
def test_the_model_of_a_stored_table_run_finds_columns_by_name(stored):
    frame = pandas.read_csv(stored / "table_rows.csv")
    probs = HierarchicalClassifier.load(stored / "table/model").predict_proba(frame.iloc[:, ::-1])
    expected = load_run(stored / "table").probabilities(stored / "table_rows.csv")
    np.testing.assert_allclose(probs, expected, atol=1e-6)


@pytest.mark.parametrize("release", [FIRST])
def test_a_hold_out_without_a_record_does_not_resume_on_fewer_photos(stored):
    (stored / "photos/train/pine/pine3.png").unlink()
    config = as_it_began(config_of("classifier", stored), stored / "classifier-half")
    with pytest.raises(InputError, match="no record of its hold-out, so restore"):
        train(config, stored / "classifier-half")


@pytest.mark.parametrize(
    ("release", "name", "kind"),
    [
        (FIRST, "hcoc", HCOCClassifier),
        (LATEST, "hcoc", HCOCClassifier),
        (LATEST, "classifier", HierarchicalClassifier),
    ],
)
def test_an_estimator_gives_its_probabilities_and_answers(stored, name, kind):
    expected, model = np.load(stored / f"{name}-model.npz"), kind.load(stored / f"{name}-model")
    np.testing.assert_allclose(model.predict_proba(expected["rows"]), expected["probs"], atol=1e-5)
    if "nodes" in expected:
        assert model.predict(expected["rows"]).tolist() == expected["nodes"].tolist()


@pytest.mark.parametrize("release", [LATEST])
def test_a_sweep_is_summed_up_again_without_training(stored):
    before = json.loads((stored / "sweep/summary.json").read_text())
    log = (stored / "sweep/flat/seed0/log.jsonl").read_text()
    assert main(examples.sweep_command(stored)) == 0
    after = json.loads((stored / "sweep/summary.json").read_text())
    for metrics in after.values():  # The release had no means over classes.
        del metrics["balanced_accuracy"], metrics["macro_f1"], metrics["middle/accuracy"]
    assert after == before
    assert (stored / "sweep/flat/seed0/log.jsonl").read_text() == log


@pytest.mark.parametrize("release", [LATEST])
def test_an_export_is_written_again_as_it_was(stored):
    files = [file for file in (stored / "export").iterdir() if file.name != "config.json"]
    before = [file.read_bytes() for file in files]
    assert main(["export", f"--workdir={stored}/classifier", f"--output={stored}/export"]) == 0
    assert [file.read_bytes() for file in files] == before


@pytest.mark.parametrize("release", [FIRST, LATEST])
def test_a_hierarchy_opens_whole(stored):
    hierarchy = hj.load_hierarchy(stored / "hierarchy.json")
    assert (hierarchy.classes, hierarchy.cut) == (("z", "a", "x", "y"), "steps")
    hierarchy.save(stored / "again.json")
    assert (stored / "again.json").read_text() == (stored / "hierarchy.json").read_text()


@pytest.mark.parametrize("release", [FIRST, LATEST])
def test_an_evaluation_opens_and_compares_with_a_new_one(stored):
    assert main([*examples.eval_command(stored), f"--output={stored}/new"]) == 0
    old, new = Results.load(stored / "evaluation"), Results.load(stored / "new")
    assert_same_figures(new.metrics, stored / "evaluation")
    assert compare(old, new).differences["top1_error"] == (0, 0, 0)


@pytest.mark.parametrize("name", FIRST_RECIPES)
def test_a_run_that_began_with_an_old_recipe_is_told_the_flags_that_resume_it(name, tmp_path):
    config = load_config(name)
    document = {"format_version": 1, "task": config.task, "config": FIRST_RECIPES[name]}
    (tmp_path / "run.json").write_text(json.dumps(document))
    stored, config = RunFolder(tmp_path).read_run(), as_it_began(config, tmp_path)
    assert stored.check_resumable("run", config, steps_left=True) == []
    assert config == stored.restore("run", None)[0]
    assert config.model.weights == "imagenet"
    assert not getattr(config, "balance_coarse", False)


def test_the_stored_examples_stay_small():
    assert sum(file.stat().st_size for file in examples.HERE.glob("*.*")) < 2_000_000
