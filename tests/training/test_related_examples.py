"""Runs on bursts, groups and copies print the accuracy that new examples get."""

import json

import numpy as np
import pytest
from PIL import Image

from hierjax import InputError, InputWarning
from hierjax.data.boxes import partition_boxes
from hierjax.data.holdout.partition import NEW_RUN
from hierjax.evaluation.intervals import interval_of
from hierjax.io.boxes.find_splits import read_box_splits
from hierjax.training import load_run, train
from tests.boxes import tiny_config, write_coco
from tests.photos import TAXONOMY, scene, tiny_classifier
from tests.training.test_own_parts import EXAMPLES, Listed, cut_back, tiny
from tests.vectors import NAMES, tiny_head

pytestmark = pytest.mark.usefixtures("without_pages")


def noise(count, seed=0):
    """Nothing in them tells the label, and a linear head learns them by heart."""
    features = np.random.default_rng(seed).normal(size=(count, 200)).astype(np.float32)
    return features, np.resize(NAMES, count)


@pytest.fixture
def head(tmp_path):
    (tmp_path / "taxonomy.csv").write_text(TAXONOMY)
    return lambda **changes: tiny_head(tmp_path, **{"steps": 150, **changes})


def bursts(count, jitter):
    features, labels = (np.repeat(x, 3, axis=0) for x in noise(count))
    return features + jitter * np.random.default_rng(1).normal(size=features.shape), labels


def share_right(run, features, labels, accuracy):
    answers = run.predict(features, accuracy=accuracy)
    under = (run.hierarchy.classes_under(run.hierarchy.index(answer.node)) for answer in answers)
    return np.mean([run.hierarchy.index(y) in x for y, x in zip(labels, under, strict=True)])


@pytest.mark.parametrize("jitter", [0, 0.2])
def test_bursts_are_scored_like_new_examples_and_the_guarantee_holds(head, tmp_path, jitter):
    features, labels = bursts(200, jitter)
    np.savez(tmp_path / "train.npz", features=features, labels=labels)
    results = train(head(), tmp_path / "run")
    low, high = interval_of(results, "level0/accuracy")
    assert low < 0.25 < high
    assert high - low > 0.2  # That of 40 examples, and not of 120.
    assert share_right(load_run(tmp_path / "run"), *noise(400, 2), accuracy=0.8) > 0.7


def test_an_array_of_sites_groups_embeddings_and_an_array_of_splits_divides_them(head, tmp_path):
    features, labels = noise(120)
    sites, marks = np.arange(120) // 12, np.where(np.arange(120) < 90, "train", "val")
    np.savez(tmp_path / "train.npz", features=features, labels=labels, site=sites)
    kept, held = head(**{"data.group": "site"}).data()
    assert len(held) == 24
    assert not set(sites[kept.indices]) & set(sites[held.indices])
    np.savez(tmp_path / "train.npz", features=features, labels=labels, site=sites, split=marks)
    assert [*map(len, head().data())] == [90, 30]
    assert [*map(len, head(**{"data.group": "site"}).data())] == [90, 24]


def test_photos_are_grouped_by_their_paths_and_by_their_looks(tmp_path):
    for number in range(48):
        folder = tmp_path / NAMES[number % 4]
        folder.mkdir(exist_ok=True)
        scene(number).save(folder / f"cam{number // 4}_{number}.png")
        scene(number).crop((2, 1, 62, 61)).save(folder / f"cam{number // 4}_{number}_again.jpg")
    config = tiny_classifier(tmp_path)
    for group, part in [("", 1), (r"(cam\d+)_", 0)]:
        config.data.group = group
        kept, held = (
            {x.source.paths[i].rpartition("/")[2][:-4].split("_")[part] for i in x.indices}
            for x in config.data()
        )
        assert held
        assert not kept & held


def test_frames_with_boxes_are_grouped_by_their_looks_and_by_a_field(tmp_path):
    document = write_coco(tmp_path / "boxes.json", tmp_path, range(30))
    for image in list(document["images"]):
        image["video"] = image["id"] // 5
        Image.open(tmp_path / image["file_name"]).save(tmp_path / f"{image['id']}b.jpg")
        again = {"id": image["id"] + 100, "file_name": f"{image['id']}b.jpg"}
        document["images"].append(image | again)
    for box in list(document["annotations"]):
        again = {"id": box["id"] + 1000, "image_id": box["image_id"] + 100}
        document["annotations"].append(box | again)
    (tmp_path / "boxes.json").write_text(json.dumps(document))
    for group, size in [("", 1), ("video", 5)]:
        data = tiny_config("retinanet", tmp_path, f"--config.data.group={group}").data
        boxes, _ = read_box_splits(data)
        divided, scenes = (
            partition_boxes(boxes, None, data, NEW_RUN),
            np.array(boxes.image_ids) % 100,
        )
        assert not set(scenes[divided.train] // size) & set(scenes[divided.evaluation] // size)


def test_copies_in_a_given_split_are_left_out_or_at_least_not_calibrated_on(head, tmp_path):
    (features, labels), (new, truth) = noise(160), noise(40, 1)
    np.savez(tmp_path / "train.npz", features=features, labels=labels)
    np.savez(tmp_path / "val.npz", features=np.r_[features, new], labels=np.r_[labels, truth])
    results = train(head(), tmp_path / "run")
    assert len(results.arrays["labels"]) == 40
    assert "Left out 160" in results.notes[-1]
    as_it_is = load_run(tmp_path / "run", overrides=["--config.data.keep_copies=True"])
    whole = as_it_is.evaluate(accuracy=0.8).metrics
    assert whole["level0/accuracy"] > 0.7
    left_out = load_run(tmp_path / "run").evaluate(accuracy=0.8).metrics
    assert whole["guarantee/threshold"] == pytest.approx(left_out["guarantee/threshold"])


def test_nothing_is_calibrated_on_the_training_split(head, tmp_path):
    features, labels = noise(160)
    np.savez(tmp_path / "train.npz", features=features, labels=labels)
    results = train(head(**{"data.eval_split": "train"}), tmp_path / "run")
    assert not [key for key in results.metrics if key.startswith("guarantee/")]
    for choice in ({"accuracy": 0.9}, {"temperature": "fit"}):
        with pytest.raises(InputError, match="were all trained on"):
            load_run(tmp_path / "run").predict(features, **choice)


def test_a_run_that_starts_from_another_is_not_scored_on_its_examples(head, tmp_path):
    features, labels = noise(220)
    np.savez(tmp_path / "train.npz", features=features[:200], labels=labels[:200])
    train(head(), tmp_path / "first")
    np.savez(tmp_path / "train.npz", features=features[::-1], labels=labels[::-1])
    config = head(init_from=tmp_path / "first", steps=4, **{"data.holdout_seed": 5})
    results = train(config, tmp_path / "second")
    assert len(results.arrays["labels"]) == 44
    assert results.metrics["level0/accuracy"] < 0.5
    assert load_run(tmp_path / "second").evaluate().metrics == results.metrics
    (tmp_path / "first" / "examples.npz").unlink()
    with pytest.raises(InputError, match="no record of what it trained on"):
        train(config, tmp_path / "third")


@pytest.mark.slow
def test_the_classes_that_a_long_tail_lacks_are_allowed_for(tmp_path):
    rng, labels = np.random.default_rng(0), np.r_[np.arange(480) % 4, 4 + np.arange(60)]
    centres = 4 * rng.normal(size=(664, 8))
    features = centres[labels] + rng.normal(size=(540, 8))
    np.savez(tmp_path / "train.npz", features=features, labels=[f"s{k}" for k in labels])
    rows = "".join(f"g{k % 2},s{k}\n" for k in range(64))
    (tmp_path / "taxonomy.csv").write_text(f"parent,child\n{rows}")
    metrics = train(tiny_head(tmp_path, steps=100), tmp_path / "run").metrics
    assert metrics["unseen_share"] == pytest.approx(60 / 540)
    assert metrics["accuracy_with_unseen"] == pytest.approx(metrics["level0/accuracy"] * 480 / 540)
    run = load_run(tmp_path / "run")
    # Like the training data, a ninth of these inputs are each of a class of their own.
    labels = np.r_[np.arange(4800) % 4, 64 + np.arange(600)]
    answers = run.predict(centres[labels] + rng.normal(size=(5400, 8)), accuracy=0.95)
    nodes = np.array([answer.node for answer in answers])
    is_exact = nodes == [f"s{k}" for k in labels]
    assert np.mean(is_exact | (nodes == [f"g{k % 2}" for k in labels]) | (nodes == "root")) > 0.95
    assert is_exact[:4800].mean() > 0.8


class Jittered(list):
    def __getitem__(self, index):
        inputs, label = super().__getitem__(index)
        return inputs + np.float32(np.random.default_rng().normal(0, 0.01)), label


@pytest.mark.slow
def test_a_random_source_is_scored_only_on_the_hold_out_that_it_had(tmp_path):
    examples = list(EXAMPLES)
    config = tiny(data=lambda: (Jittered(examples[:40]), examples[40:]))
    results = train(config, tmp_path / "run")
    assert load_run(tmp_path / "run", config).evaluate().metrics == results.metrics
    stopped = cut_back(tmp_path / "run", tmp_path / "stopped")
    examples.reverse()
    with pytest.raises(InputError, match="did not hold out"):
        load_run(tmp_path / "run", config).evaluate()
    with pytest.raises(InputError, match="did not hold out"):
        train(config, stopped, accept_changes=True)
    with pytest.raises(InputError, match="cannot be recognised again"):
        train(tiny(data=lambda: (examples[:40], Jittered(examples[40:]))), tmp_path / "other")


def test_own_sources_can_name_their_groups(tmp_path):
    class Visits(list):
        pass

    trained, scored = Visits(EXAMPLES[:40]), Visits(EXAMPLES[40:])
    trained.groups, scored.groups = np.arange(40), np.arange(35, 55)
    results = train(tiny(data=lambda: (trained, scored)), tmp_path)
    assert results.arrays["ids"].tolist() == list(range(5, 20))


def test_embeddings_are_known_again_after_rounding(head, tmp_path):
    (features, labels), order = noise(200), np.random.default_rng(0).permutation(200)
    np.savez(tmp_path / "train.npz", features=features, labels=labels)
    first = train(head(), tmp_path / "first")
    np.savez(tmp_path / "train.npz", features=features[order].round(4), labels=labels[order])
    with pytest.warns(InputWarning, match="edited"):
        assert load_run(tmp_path / "first").evaluate().metrics["top1_error"] == pytest.approx(
            first.metrics["top1_error"]
        )
    second = train(head(init_from=str(tmp_path / "first"), steps=2), tmp_path / "second")
    assert second.metrics["top1_error"] > 0.6


def test_an_array_called_groups_needs_no_setting(head, tmp_path):
    (features, labels), groups = noise(120), np.arange(120) // 12
    np.savez(tmp_path / "train.npz", features=features, labels=labels, groups=groups)
    kept, held = head().data()
    assert not set(groups[kept.indices]) & set(groups[held.indices])


def test_the_intervals_of_a_run_with_a_label_per_pixel_respect_its_groups(tmp_path):
    def width(groups, workdir):
        random = np.random.default_rng(0)
        pixels = random.normal(size=(136, 4, 3))
        labels = (pixels.argmax(-1) + np.arange(136)[:, None] // 8 % 2) % 3
        labels[:16] = pixels[:16].argmax(-1)  # Every other scored video is all wrong.
        frames = list(zip(pixels, labels, strict=True))
        trained, scored = Listed(frames[:16]), Listed(frames[16:])
        trained.groups, scored.groups = groups[:16], groups[16:]
        low, high = interval_of(train(tiny(data=lambda: (trained, scored)), workdir), "level0/mIoU")
        return high - low

    assert width(np.arange(136) // 8, tmp_path / "a") > 2 * width(np.arange(136), tmp_path / "b")
