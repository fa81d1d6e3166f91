"""A hold-out never moves, whatever happens to the data."""

import dataclasses
import json
import shutil

import numpy as np
import pytest
from PIL import Image

from hierjax import InputError, InputWarning
from hierjax.cli import main
from hierjax.data.boxes import partition_boxes
from hierjax.data.holdout.partition import Past
from hierjax.evaluation import compare
from hierjax.io.boxes.find_splits import read_box_splits
from hierjax.training import load_run, train
from hierjax.training.run_folder import RunFolder
from tests.boxes import tiny_config, write_coco
from tests.photos import COLOURS, TAXONOMY, tiny_classifier, write_class_folders
from tests.training.test_hcoc import small_config
from tests.training.test_own_parts import EXAMPLES, cut_back, tiny

pytestmark = pytest.mark.usefixtures("without_pages")


@pytest.fixture(scope="module")
def trained_on_noise(tmp_path_factory):
    folder = tmp_path_factory.mktemp("noise")
    write_class_folders(folder / "photos", 60, colours=dict.fromkeys(COLOURS, (128, 128, 128)))
    (folder / "photos" / "taxonomy.csv").write_text(TAXONOMY)
    return folder, train(tiny_classifier(folder / "photos"), folder / "run")


@pytest.fixture
def noise(trained_on_noise, tmp_path):
    """A copy of the run and of its photos, which have thereby moved."""
    folder, results = trained_on_noise
    shutil.copytree(folder, tmp_path, dirs_exist_ok=True)
    description = tmp_path / "run" / "run.json"
    description.write_text(description.read_text().replace(str(folder), str(tmp_path)))
    config = tiny_classifier(tmp_path / "photos")
    files = [[tmp_path / part.source.paths[i] for i in part.indices] for part in config.data()]
    return config, results, *files


def test_moving_and_renaming_photos_changes_nothing(noise, tmp_path):
    _, results, trained, held = noise
    for number, file in enumerate(trained + held):
        file.rename(file.with_name(f"{number * 37 % 101}.png"))
    run = load_run(tmp_path / "run")
    again = run.evaluate()
    assert again.metrics == results.metrics
    assert compare(results, again).differences["top1_error"] == (0, 0, 0)
    assert not run.changes


def test_eval_says_how_the_photos_changed_and_leaves_the_figures_alone(noise, tmp_path, capsys):
    _, results, trained, held = noise
    trained[0].unlink()
    held[0].unlink()
    (tmp_path / "photos" / "yew").mkdir()
    shutil.copy(trained[1], tmp_path / "photos" / "yew")
    Image.open(held[2]).save(held[2], compress_level=0)
    before = (tmp_path / "run" / "metrics.json").read_bytes()
    assert main(["eval", f"--workdir={tmp_path}/run"]) == 0
    said = capsys.readouterr().err
    assert (
        "1 training example is gone, 1 training example is new, 1 held-out example is gone" in said
    )
    assert "1 held-out example is edited" in said
    assert main(["eval", f"--workdir={tmp_path}/run", f"--output={tmp_path}/run"]) == 2
    assert (tmp_path / "run" / "metrics.json").read_bytes() == before
    with np.load(tmp_path / "run/other-evaluation/evaluation/arrays.npz") as arrays:
        np.testing.assert_allclose(arrays["confidence"], results.arrays["confidence"][1:], 1e-5)


def test_a_run_goes_on_without_a_removed_photo_but_a_finished_one_stays(noise, tmp_path):
    config, results, trained, _ = noise
    Image.open(trained[5]).save(trained[5], compress_level=0)
    with pytest.raises(InputError, match=r"finished run .* 1 training example is edited"):
        train(config, tmp_path / "run")
    trained[5].unlink()
    with pytest.raises(InputError, match=r"(?s)1 training example is gone.*--accept-changes"):
        train(dataclasses.replace(config, steps=14), tmp_path / "run")
    cut_back(tmp_path / "run", tmp_path / "stopped")
    with pytest.warns(InputWarning, match="1 training example is gone"):
        longer = train(config, tmp_path / "stopped")
    assert longer.details["examples_digest"] == results.details["examples_digest"]
    assert load_run(tmp_path / "stopped").evaluate().metrics == longer.metrics


def test_training_photos_in_another_split_are_left_out(noise, tmp_path):
    _, _, trained, held = noise
    for file in trained[:3] + held[:2]:
        (tmp_path / "test" / file.parent.name).mkdir(parents=True, exist_ok=True)
        shutil.copy(file, tmp_path / "test" / file.parent.name)
    flags = [f"--config.data.eval_split={tmp_path}/test"]
    results = load_run(tmp_path / "run", overrides=flags).evaluate()
    assert len(results.arrays["labels"]) == 2
    assert results.notes[-1].startswith("Left out 3 evaluation example(s) that were trained on")


def test_another_hold_out_is_not_paired(noise, tmp_path):
    config, results, _, _ = noise
    config.data.holdout_seed, config.steps = 1, 1
    other = train(config, tmp_path / "other")
    np.testing.assert_array_equal(other.arrays["labels"], results.arrays["labels"])
    assert compare(results, other).notes == ["The examples differ, so there is no paired interval."]


@pytest.mark.slow
def test_a_sorted_table_gives_the_same_figures(tmp_path):
    rng = np.random.default_rng(0)
    rows = [f"{a},{b},k{rng.integers(3)}\n" for a, b in rng.normal(size=(90, 2))]
    table = tmp_path / "table.csv"
    table.write_text("a,b,label\n" + "".join(rows))
    results = train(small_config(table), tmp_path / "run")
    table.write_text("a,b,label\n" + "".join(sorted(rows)))
    assert load_run(tmp_path / "run").evaluate().metrics == results.metrics
    table.write_text("a,b,label\n0,0,k0\n" + "".join(rows))
    with pytest.warns(InputWarning, match="1 training example is new"):
        metrics = load_run(tmp_path / "run").evaluate().metrics
    # The table no longer says how often each class was trained on.
    assert metrics == {k: x for k, x in results.metrics.items() if k != "middle/accuracy"}
    with pytest.raises(InputError, match="results stay as they are"):
        train(small_config(table), tmp_path / "run")


def test_boxes_keep_their_hold_out(tmp_path):
    def held_ids(record):
        source, _ = read_box_splits(config.data)
        divided = partition_boxes(source, None, config.data, Past(record))
        return {source.image_ids[row] for row in divided.evaluation}, divided

    file = tmp_path / "boxes" / "boxes.json"
    document = write_coco(file, file.parent, range(20))
    config = tiny_config("retinanet", file.parent)
    held, first = held_ids(None)
    gone = min(set(range(20)) - held)
    document["images"] = [x for x in document["images"] if x["id"] != gone]
    document["annotations"] = [x for x in document["annotations"] if x["image_id"] != gone][::-1]
    next(x for x in document["annotations"] if x["image_id"] in held)["bbox"][0] -= 1
    file.write_text(json.dumps(document))
    (file.parent / f"{gone}.png").unlink()
    assert held_ids(None)[0] != held
    again, divided = held_ids(first.record)
    assert again == held
    assert divided.changes == [
        "1 training example is gone",
        "1 held-out example is labelled differently",
    ]


def test_own_data_that_are_split_anew_are_not_scored_on_trained_examples(tmp_path):
    examples = list(EXAMPLES)
    config = tiny(data=lambda: (examples[:40], examples[40:]))
    train(config, tmp_path)
    examples[:] = examples[5:] + examples[:5]
    with pytest.warns(InputWarning, match="5 held-out examples are gone"):
        assert len(load_run(tmp_path, config).evaluate().arrays["labels"]) == 15


def test_a_log_survives_a_power_cut(noise, tmp_path):
    with open(tmp_path / "run" / "log.jsonl", "ab") as log:
        log.write(b"\0" * 300 + b"\n" + b"\0" * 20)
    train(dataclasses.replace(noise[0], steps=14), tmp_path / "run")
    assert RunFolder(tmp_path / "run").checkpoints.steps()[-1] == 14


def test_predict_flags_an_unreadable_image_and_eval_reads_its_answers(noise, tmp_path, capsys):
    _, _, trained, _ = noise
    trained[1].write_bytes(b"damaged")
    output, photos = tmp_path / "answers.json", tmp_path / "photos"
    folders = [str(photos / name) for name in sorted(COLOURS)]
    for file in (output, output.with_suffix(".csv"), output.with_suffix(".xlsx")):
        assert main(["predict", f"--workdir={tmp_path}/run", f"--output={file}", *folders]) == 0
        flags = [f"--labels={photos}", f"--hierarchy={photos}/taxonomy.csv"]
        assert main(["eval", f"--predictions={file}", *flags]) == 0
        assert "59 examples" in capsys.readouterr().out
    answers = json.loads(output.read_text())
    assert [a["input"] for a in answers] == sorted(map(str, photos.glob("*/*.png")))
    assert [(a["input"], a["label"]) for a in answers if a["error"]] == [(str(trained[1]), None)]
    assert main(["predict", f"--workdir={tmp_path}/run", str(trained[1])]) == 2
