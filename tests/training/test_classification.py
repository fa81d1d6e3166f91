import dataclasses
import os
import shutil

import jax
import numpy as np
import pytest
import safetensors.numpy
from flax import nnx
from PIL import Image

from hierjax import InputError, InputWarning
from hierjax.config.variants import classification_losses
from hierjax.data.batches import BatchRequest
from hierjax.data.features import FeatureExtractor
from hierjax.models.classifier import Classifier
from hierjax.models.pretrained_weights import read_timm_file
from hierjax.models.weights import ModelDef
from hierjax.training import load_run, train
from hierjax.training.tasks.classification import ClassificationTask
from tests.photos import TAXONOMY, tiny_classifier, write_class_folders


@pytest.mark.parametrize(
    "variant",
    [
        "flat",
        "equal_weights",
        "hierarchy_focused",
        "focal",
        "hxe_0.5",
        "soft_labels",
        "conditional",
        "logit_sum_leaf_focused",
    ],
)
def test_every_loss_teaches_a_head_its_labels(photos, variant):
    task = ClassificationTask(
        dataclasses.replace(tiny_classifier(photos), loss=classification_losses()[variant])
    )
    outputs = task.create_model(nnx.Rngs(0)).head.out_features
    model = Classifier(None, 4, outputs, dropout=0, rngs=nnx.Rngs(0))
    batch = {"inputs": np.eye(4, dtype=np.float32), "labels": np.array([2, 0, 3, 1])}
    gradient = nnx.jit(nnx.grad(lambda model: task.loss(model, batch, None)[0]))(model)
    model.head.kernel[...] -= gradient["head"]["kernel"][...]
    probs = jax.jit(lambda: task.predict(model, batch)["probs"])()
    np.testing.assert_array_equal(probs.argmax(-1), batch["labels"])


@pytest.mark.slow
def test_a_folder_on_an_inner_node_is_a_coarse_label(photos, tmp_path):
    root = shutil.copytree(photos, tmp_path / "photos")
    for seed, split in enumerate(("train", "val")):
        write_class_folders(root / split, 3, seed=seed, colours={"bird": (200, 85, 30)})
    config = tiny_classifier(root, steps=20)
    results = train(config, tmp_path / "run")
    assert results.hierarchy.classes == ("crow", "oak", "pine", "sparrow")
    assert results.metrics["level1/accuracy"] == 1
    config.loss.name = "soft_labels"
    with pytest.raises(InputError, match="coarse label 'bird'"):
        train(config, tmp_path / "soft")
    config.hierarchy.inner_labels = "class"
    assert "bird" in ClassificationTask(config).hierarchy.classes


def test_evaluation_labels_are_matched_by_name(photos, tmp_path):
    shutil.copytree(photos / "train", tmp_path / "train")
    shutil.copytree(photos / "val" / "pine", tmp_path / "val" / "Pine")
    shutil.copy(photos / "taxonomy.csv", tmp_path)
    task = ClassificationTask(tiny_classifier(tmp_path))
    (label,) = task.data.evaluation.load(BatchRequest(np.arange(1)))["labels"]
    assert task.hierarchy.classes[label] == "pine"


@pytest.mark.parametrize(
    ("taxonomy", "weights", "message"),
    [
        (TAXONOMY + "crow,bird\n", (), "cycle"),
        (TAXONOMY.replace("sparrow", "sparow"), (), "'sparrow'.*'sparow'"),
        (TAXONOMY, (1, 1, 1), "3 levels, but the hierarchy has 2"),
    ],
)
def test_mistakes_are_refused_before_a_folder_is_made(photos, tmp_path, taxonomy, weights, message):
    config = tiny_classifier(photos)
    (tmp_path / "taxonomy.csv").write_text(taxonomy)
    config.hierarchy.source, config.loss.level_weights = str(tmp_path / "taxonomy.csv"), weights
    with pytest.raises(InputError, match=message):
        train(config, tmp_path / "run")
    assert not (tmp_path / "run").exists()


def test_a_trained_level_that_merges_nothing_warns(photos, tmp_path):
    config = tiny_classifier(photos)
    (tmp_path / "taxonomy.csv").write_text(TAXONOMY + "animal,bird\nplant,tree\n")
    config.hierarchy.source = str(tmp_path / "taxonomy.csv")
    task = ClassificationTask(config)
    with pytest.warns(InputWarning, match="Level 2 of the hierarchy merges nothing"):
        task.check(ModelDef(task.create_model))


class TestFrozenBackbone:
    @pytest.fixture
    def config(self, photos, tmp_path, monkeypatch):
        monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path / "cache"))
        config = tiny_classifier(shutil.copytree(photos, tmp_path / "photos"), steps=20)
        config.model.backbone, config.model.frozen = "resnet18", True
        config.model.weights = str(tmp_path / "resnet18.safetensors")
        config.data.image_size = 32
        self.write_weights(config, 1)
        return config

    def write_weights(self, config, scale):
        tensors = read_timm_file("resnet18", "imagenet")
        tensors["bn1.bias"] = tensors["bn1.bias"] * scale
        safetensors.numpy.save_file(tensors, config.model.weights)

    def test_it_trains_predicts_and_insists_on_its_weights(self, config, tmp_path):
        assert train(config, tmp_path / "run").metrics["top1_error"] < 0.1
        answers = load_run(tmp_path / "run").predict(tmp_path / "photos" / "val" / "pine")
        assert {answer.label for answer in answers} == {"pine"}
        self.write_weights(config, 2)
        with pytest.raises(InputError, match="not the ones that the saved head was trained on"):
            load_run(tmp_path / "run")

    def test_features_are_reused_for_the_same_inputs_only(self, config, tmp_path, monkeypatch):
        calls = []
        monkeypatch.setattr(
            FeatureExtractor, "__call__", lambda _, x: calls.append(1) or np.ones((len(x), 512))
        )

        def computes():
            calls.clear()
            assert len(ClassificationTask(config).data.evaluation) == 21
            return bool(calls)

        assert [computes(), computes()] == [True, False]
        for cached in (tmp_path / "cache" / "features").rglob("*.npy"):
            cached.write_bytes(cached.read_bytes()[:500])
        assert computes()
        config.data.eval_crop = 1.0
        assert computes()
        self.write_weights(config, 2)
        assert computes()
        photo = tmp_path / "photos" / "val" / "oak" / "oak2.png"
        before = photo.stat()
        Image.new("RGB", (9, 9)).save(photo)
        os.truncate(photo, before.st_size)
        os.utime(photo, ns=(before.st_atime_ns, before.st_mtime_ns))
        assert computes()

    def test_only_new_photos_are_computed(self, config, tmp_path, monkeypatch, caplog):
        def colours(_, images):
            return np.resize(images.mean(axis=(1, 2)).T, (512, len(images))).T

        monkeypatch.setattr(FeatureExtractor, "__call__", colours)
        assert len(ClassificationTask(config).data.train) == 40
        config.data.path = str((tmp_path / "photos").rename(tmp_path / "moved"))
        config.hierarchy.source = str(tmp_path / "moved" / "taxonomy.csv")
        (tmp_path / "moved/taxonomy.csv").write_text(TAXONOMY + "bird,jay\n")
        (tmp_path / "moved/train/crow/crow0.png").rename(tmp_path / "moved/train/oak/x.png")
        write_class_folders(tmp_path / "moved/train", 3, seed=5, colours={"jay": (90, 90, 250)})
        with caplog.at_level("INFO", "hierjax"):
            cached = ClassificationTask(config).data.train
        assert "Computing the features of 3 image(s). The other 40 are cached." in caplog.text
        monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path / "empty"))
        np.testing.assert_array_equal(
            cached.features, ClassificationTask(config).data.train.features
        )
        assert np.bincount(cached.labels).tolist() == [9, 3, 11, 10, 10]
