"""Both detectors beside Detectron2's, which runs in the environment PEERS_ENV.

STORE_RESULTS=1 also rewrites the small results that the ordinary suite holds.
"""

import json
import os
import subprocess
from pathlib import Path

import jax
import numpy as np
import pytest

import hierjax as hj
from hierjax.models.backbones import normalise_pixels
from hierjax.models.weights import ModelDef
from hierjax.training import load_config
from hierjax.training.tasks.detection import DetectionTask
from tests.compare import our_detectors as ours

ROOT = Path(__file__).parents[2]


def in_their_environment(script):
    path = f"{Path(os.environ['PEERS_ENV']).resolve()}/bin:{os.environ['PATH']}"
    subprocess.run(["bash", "-ec", script], cwd=ROOT, env=os.environ | {"PATH": path}, check=True)


def converted(pickle):
    """Runs the lines that hierjax prints when it is given a pickle."""
    config = load_config("retinanet_coco", [f"--config.model.weights={pickle}"])
    with pytest.raises(hj.InputError, match="never opens") as refusal:
        DetectionTask(config, hj.load_hierarchy("coco")).starting_weights()[0]
    in_their_environment(str(refusal.value).split("\n\n")[1])
    return pickle.with_suffix(".safetensors")


@pytest.mark.parametrize("size", ["small", "full"])
@pytest.mark.parametrize("detector", ["retinanet", "faster_rcnn"])
def test_a_detector_computes_what_detectron2_does(tmp_path, detector, size):
    data = os.environ.get("HIERJAX_TEST_DATA") if size == "full" else None
    ours.write_data(tmp_path / "data/train", data and Path(data) / "data/coco-mini")
    in_their_environment(f"python -m tests.compare.detectron2_side {tmp_path} {detector} {size}")
    converted(tmp_path / "model.pth")
    described = json.loads((tmp_path / "model.json").read_text())
    assert tuple(described["classes"]) == hj.load_hierarchy("coco").classes

    theirs = dict(np.load(tmp_path / "theirs.npz"))
    names = ModelDef(ours.create_task(tmp_path, detector, size).create_model).trained
    assert len(names) == described["trained"]

    def read(file):
        with ours.training_precision(size):
            weights = ours.create_task(tmp_path, detector, size, file).starting_weights()[0]
        return {name: weights[name] for name in names}

    for kind in ("gradients", "momentum"):
        theirs |= ours.named(kind, read(kind))
    theirs |= ours.updates(read("trained"), read("model"))
    assert len(theirs["detections/0"]) > 20
    if size == "small" and os.environ.get("STORE_RESULTS"):
        shapes = json.dumps(described["shapes"])
        stored = ROOT / f"tests/training/detectron2_{detector}.npz"
        np.savez_compressed(stored, shapes=shapes.encode(), **ours.thinned(theirs))

    largest = ours.differences(ours.outputs(tmp_path, detector, size, theirs), theirs)
    print(f"\n{detector}, {size}:", *(f"{kind} {error:.0e}" for kind, error in largest.items()))
    assert not ours.too_large(largest, size)


def test_both_forms_of_imagenet_backbone_give_detectron2s_features(tmp_path):
    in_their_environment(f"python -m tests.compare.detectron2_side {tmp_path} backbones")
    theirs = np.load(tmp_path / "theirs.npz")
    for form in ("detectron2", "detectron2_torchvision"):
        config = load_config("retinanet_coco")
        config.model.weights = str(converted(tmp_path / f"{form}.pkl"))
        config.model.weights_format = form
        task = DetectionTask(config, hj.load_hierarchy("coco"))
        model_def = ModelDef(task.create_model)

        def features(weights, model_def=model_def):
            return model_def.merge(weights).backbone(normalise_pixels(theirs["pixels"]))[-1]

        found = jax.jit(features)(model_def.zeros() | task.starting_weights()[0])
        assert np.abs(found - theirs[form]).max() < 1e-5 * theirs[form].max()
