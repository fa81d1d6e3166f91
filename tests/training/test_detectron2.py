"""Detectron2's weights, and what it computes with them. `make compare` made the stored results."""

import json
from pathlib import Path

import numpy as np
import pytest
from safetensors.numpy import save_file

import hierjax as hj
from hierjax.cli import main
from hierjax.models.detection.detectron2 import read_detectron2_weights
from hierjax.models.weights import ModelDef
from hierjax.training import load_config
from hierjax.training.tasks.detection import DetectionTask
from tests.compare import our_detectors as ours
from tests.compare.detector_case import seeded_weights


@pytest.fixture(scope="module", params=["retinanet", "faster_rcnn"])
def case(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    theirs = dict(np.load(Path(__file__).with_name(f"detectron2_{request.param}.npz")))
    tensors = seeded_weights(json.loads(theirs.pop("shapes").item()))
    save_file(tensors, folder / "model.safetensors")
    ours.write_data(folder / "data/train")
    return request.param, folder, tensors, theirs


def read(detector, file, classes, *flags):
    flags = [f"--config.model.weights={file}", "--config.model.weights_format=detectron2", *flags]
    config = load_config(f"{detector}_coco", [*flags, "--config.inference.levels=0"])
    hierarchy = hj.Hierarchy.from_dict({"all": classes}, classes="file")
    shapes = ModelDef(DetectionTask(config, hierarchy).create_model).shapes
    return read_detectron2_weights(config.model, shapes, classes)


@pytest.mark.slow
def test_a_detector_computes_what_detectron2_did(case):
    detector, folder, _, theirs = case
    found = ours.thinned(ours.outputs(folder, detector, "small", theirs))
    largest = ours.differences(found, theirs)
    assert len(largest) == len(ours.TOLERANCES) - (detector == "retinanet")  # It has no proposals.
    assert not ours.too_large(largest)


def test_classes_are_matched_by_name_and_new_ones_start_untrained(case):
    detector, folder, tensors, _ = case
    with pytest.warns(hj.InputWarning, match="not COCO's, and start untrained: 'tram'"):
        weights = read(detector, folder / "model.safetensors", ["Traffic_Light", "tram", "person"])
    if detector == "retinanet":
        found, theirs = weights["logits.conv.bias"].reshape(9, 3), tensors["head.cls_score.bias"]
        assert (found[:, [0, 2]] == theirs.reshape(9, 80)[:, [9, 0]]).all()
        assert found[:, 1] == pytest.approx(-np.log(99))
    else:
        theirs = tensors["roi_heads.box_predictor.cls_score.bias"]
        assert weights["logits.bias"].tolist() == [theirs[9], 0, theirs[0], theirs[80]]
        theirs = tensors["roi_heads.box_predictor.bbox_pred.weight"]
        assert (weights["deltas.kernel"][:, :4] == theirs[36:40].T).all()


@pytest.mark.slow
def test_weights_of_another_network_are_refused(case):
    detector, folder, _, _ = case
    other = "faster_rcnn" if detector == "retinanet" else "retinanet"
    for name, flags in ((other, []), (detector, ["--config.model.backbone=resnet101"])):
        with pytest.raises(hj.InputError, match="is missing or has another shape"):
            read(name, folder / "model.safetensors", ["person", "car"], *flags)


def test_the_wrong_kind_of_resnet_is_noticed(case):
    detector, folder, _, _ = case
    flag = "--config.model.weights_format=detectron2_torchvision"
    with pytest.warns(hj.InputWarning, match="looks like --config.model.weights_format=detectron2"):
        read(detector, folder / "model.safetensors", ["person", "car"], flag)


@pytest.mark.slow
def test_a_pickle_is_never_opened_and_the_message_converts_it(tmp_path, capsys):
    ours.write_data(tmp_path / "data/train")
    pickle = tmp_path / "my model.pkl"
    pickle.write_bytes(b"")
    flags = [*ours.flags(tmp_path, "small"), f"--config.model.weights={pickle}"]
    assert main(["eval", "--config", "retinanet_coco", *flags]) != 0
    assert f"python - '{pickle}' '{tmp_path}/my model.safetensors'" in capsys.readouterr().err
