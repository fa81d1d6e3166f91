"""Documented uses of a run that the ordinary runs of the other tests do not reach."""

import json
import shutil

import jax
import numpy as np
import optax
import pytest
import safetensors.numpy
from PIL import Image
from scipy import optimize, special

from hierjax import InputError
from hierjax.config.classification import ImageDataConfig
from hierjax.models.pretrained_weights import read_timm_file
from hierjax.models.weights import ModelDef
from hierjax.training import load_config, load_run, train
from hierjax.training.export import export_run
from hierjax.training.tasks.classification import ClassificationTask
from tests.photos import tiny_classifier
from tests.vectors import NAMES, tiny_head, write_vectors


def test_answers_at_a_fitted_temperature_have_the_likeliest_one(vectors, tmp_path):
    shutil.copytree(vectors, data := tmp_path / "data")
    labels = np.resize(NAMES, 4000)
    write_vectors(data / "val.npz", labels, seed=5)
    train(tiny_head(data, steps=3), tmp_path / "run", report=False)
    run, inputs = load_run(tmp_path / "run"), np.load(data / "val.npz")["features"]
    logits, ids = np.log(run.probabilities(inputs)), [*map(run.hierarchy.index, labels)]
    best = optimize.minimize_scalar(
        lambda t: -special.log_softmax(logits / t, axis=1)[range(len(ids)), ids].mean(),
        bounds=(0.05, 20),
    ).x
    assert not 0.7 < best < 1.4
    fitted = run.answer_rule(temperature="fit").temperature
    assert fitted == pytest.approx(best, rel=0.1)  # It is fitted on a quarter of the examples.
    answers = run.predict(inputs[:5], temperature="fit")
    expected = special.softmax(logits[:5] / fitted, axis=1).max(axis=1)
    assert [x.probability for x in answers] == pytest.approx(expected, abs=1e-4)


@pytest.mark.parametrize("keeps_groups", [True, False])
def test_an_augmentation_that_makes_rows_of_labels_must_keep_coarse_ones(
    vectors, tmp_path, keeps_groups
):
    shutil.copytree(vectors, tmp_path, dirs_exist_ok=True)
    write_vectors(tmp_path / "train.npz", np.resize([*NAMES, "bird"], 60))

    def augment(inputs, labels, key, hierarchy):
        return inputs, jax.nn.one_hot(labels, hierarchy.num_nodes if keeps_groups else 4)

    config = tiny_head(tmp_path)
    config.augment = augment
    config.loss = lambda logits, rows, hierarchy: optax.softmax_cross_entropy(logits, rows[:, :4])
    task = ClassificationTask(config)
    if keeps_groups:
        task.check(ModelDef(task.create_model))
        assert task.data.coarse_labels.tolist() == [task.hierarchy.index("bird")]
    else:
        with pytest.raises(InputError, match="loses the coarse label 'bird'"):
            task.check(ModelDef(task.create_model))


def test_a_part_that_wraps_the_built_in_images_predicts_on_their_crops(photos, tmp_path):
    plain, wrapped = tiny_classifier(photos, steps=2), tiny_classifier(photos, steps=2)
    images = wrapped.data
    wrapped.data = lambda: ImageDataConfig.__call__(images)
    found = []
    for name, config in {"plain": plain, "wrapped": wrapped}.items():
        train(config, tmp_path / name, report=False)
        found.append(load_run(tmp_path / name, config).probabilities(photos / "val" / "oak"))
    np.testing.assert_array_equal(*found)


def test_the_categories_of_an_inaturalist_file_are_the_default_taxonomy(photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path / "images")
    genera = {"crow": "Bird", "sparrow": "Bird", "oak": "Tree", "pine": "Tree"}
    files = sorted(path.relative_to(tmp_path) for path in tmp_path.glob("images/*/*.png"))
    document = {
        "categories": [
            {"id": k, "name": name, "genus": genus, "family": "Life"}
            for k, (name, genus) in enumerate(genera.items())
        ],
        "images": [{"id": k, "file_name": str(file)} for k, file in enumerate(files)],
        "annotations": [
            {"id": k, "image_id": k, "category_id": [*genera].index(file.parent.name)}
            for k, file in enumerate(files)
        ],
    }
    (tmp_path / "train2019.json").write_text(json.dumps(document))
    config = tiny_classifier(tmp_path)
    config.hierarchy.source, config.data.format = "", "inaturalist"
    hierarchy = ClassificationTask(config).hierarchy
    birds = hierarchy.classes_under(hierarchy.index("Bird"))
    assert {hierarchy.display_names[k] for k in birds} == {"crow", "sparrow"}


@pytest.mark.slow
def test_a_frozen_backbone_takes_a_source_with_lists_of_labels(photos, tmp_path):
    def source(split):
        files = sorted(photos.glob(f"{split}/*/*.png"))
        return [(np.asarray(Image.open(x).resize((32, 32))), [x.parent.name]) for x in files]

    config = tiny_classifier(photos, steps=30)
    config.model.backbone, config.model.frozen, config.loss.name = "resnet18", True, "multilabel"
    config.data = lambda: (source("train"), source("val"))
    assert train(config, tmp_path, report=False).metrics["auprc"] > 0.9


@pytest.mark.slow
def test_hcoc_on_photos_is_exported_with_its_backbone(photos, tmp_path):
    flags = {"data.path": photos, "data.images.backbone": "resnet18", "model.steps": 20}
    flags |= {"data.images.image_size": 32, "model.max_depth": 1}
    config = load_config("hcoc", [f"--config.{name}={value}" for name, value in flags.items()])
    train(config, tmp_path / "run", report=False)
    export_run(load_run(tmp_path / "run"), tmp_path / "export")
    tensors = safetensors.numpy.load_file(tmp_path / "export" / "model.safetensors")
    expected = read_timm_file("resnet18", "imagenet")["layer2.0.conv1.weight"]
    np.testing.assert_array_equal(tensors["backbone.layer2.0.conv1.weight"], expected)
    preprocessing = json.loads((tmp_path / "export" / "preprocessing.json").read_text())
    assert preprocessing["input_size"] == [3, 32, 32]
