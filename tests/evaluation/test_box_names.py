"""A guaranteed accuracy for the names of found objects, from any detector's raw scores."""

import json
import re

import numpy as np
import pytest

import hierjax as hj
from hierjax.cli import main
from hierjax.evaluation.detection.external import BoxOptions, compare_detectors
from hierjax.evaluation.guarantee import add_guarantee
from tests.boxes import detection_results, raw_problem
from tests.detection.plain import greedy_nms, iou
from tests.evaluation.test_detection import noisy_problem
from tests.evaluation.test_raw_detections import CLASSES, stacked


def scored(truth, outputs, scores="softmax"):
    return compare_detectors(truth, [outputs], None, BoxOptions(scores=scores))[0]


def matched(truth, image, boxes):
    """For boxes that come best first, the class of the object that each finds, or -1."""
    free = [x for x in truth["annotations"] if x["image_id"] == image]
    for box in boxes:
        ious = [iou(box, [x, y, x + w, y + h]) for x, y, w, h in (own["bbox"] for own in free)]
        yield free.pop(np.argmax(ious))["category_id"] - 1 if max(ious, default=0) >= 0.5 else -1


@pytest.mark.parametrize("scores", ["softmax", "sigmoid"])
def test_the_objects_that_calibrate_are_those_of_the_plain_definition(scores):
    truth, outputs = raw_problem(12, scores)
    expected = []
    for image, output in enumerate(outputs):
        boxes, probs = output["boxes"], output["probs"]
        anything = probs.sum(1) if scores == "softmax" else 1 - (1 - probs).prod(1)
        rows = [x for x in greedy_nms(boxes, anything, [0] * 20, 0.5, 100) if anything[x] > 0.5]
        pairs = zip(matched(truth, image, boxes[rows]), probs[rows], strict=True)
        expected += [(image, label, *own / own.sum()) for label, own in pairs if label >= 0]
    arrays = scored(truth, outputs, scores).arrays
    found = np.c_[arrays["objects/images"], arrays["labels"], arrays["held_out/probs"]]
    np.testing.assert_allclose(sorted(found.tolist()), sorted(expected), atol=1e-6)


def test_copies_of_an_object_within_its_image_add_no_certainty():
    truth, outputs = raw_problem(80)
    results = scored(truth, outputs)
    single = {key: np.diff(ends) for key, ends in results.details["intervals"].items()}
    shares, arrays = dict(results.metrics), results.arrays
    count = len(arrays["labels"])
    for key in ("objects/images", "labels", "predicted", "confidence"):
        arrays[key] = np.tile(arrays[key], 9)
    arrays["steps/rows"] = (arrays["steps/rows"] + count * np.arange(9)[:, None]).ravel()
    for key in ("steps/nodes", "steps/limits"):
        arrays[key] = np.tile(arrays[key], 9)
    add_guarantee(results, 0.95)
    for key in ("guarantee/exact", "guarantee/wrong", "guarantee/flat/exact"):
        low, high = results.details["intervals"][key]
        assert low < results.metrics[key] < high
        assert results.metrics[key] == pytest.approx(shares[key])
        assert high - low == pytest.approx(single[key][0], rel=0.1)


def test_finished_detections_cannot_be_calibrated():
    with pytest.raises(hj.InputError, match="Give the detector's raw scores"):
        add_guarantee(detection_results(*noisy_problem()), 0.9)


@pytest.fixture
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    truth, outputs = raw_problem(100)
    (tmp_path / "truth.json").write_text(json.dumps(truth))
    np.savez("known.npz", **stacked(outputs))
    truth, outputs = raw_problem(150, seed=1)
    np.savez("new.npz", **stacked(outputs))
    return truth


@pytest.mark.slow
def test_predict_names_new_objects_as_often_as_eval_says(files, tmp_path, capsys):
    calibration = ["--accuracy", "0.9", "--labels", "truth.json"]
    assert main(["eval", "--predictions", "known.npz", *calibration, "--output", "out"]) == 0
    assert "Asked to be right about 90% of the" in " ".join(capsys.readouterr().out.split())
    metrics = json.loads((tmp_path / "out/metrics.json").read_text())
    flags = ["--calibrate-on", "known.npz", *calibration, "--output", "answers.json"]
    assert main(["predict", "new.npz", *flags]) == 0
    threshold = float(re.findall(r"the threshold is (\d+\.\d+)", capsys.readouterr().err)[0])
    margin = 1e-5
    assert threshold == pytest.approx(metrics["guarantee/threshold"] + margin, abs=1e-6)
    answers, depths = json.loads((tmp_path / "answers.json").read_text()), []
    for image in range(150):
        own = [x for x in answers if x["input"] == str(image)]
        for answer, label in zip(own, matched(files, image, [x["box"] for x in own]), strict=True):
            if label >= 0:
                holders = [CLASSES[label], ["pet", "car"][label // 2], "root"]
                depths.append(holders.index(answer["node"]) if answer["node"] in holders else 3)
    exact, vague, root, wrong = np.bincount(depths) / len(depths)
    assert 0.05 < wrong < 0.12
    assert exact == pytest.approx(metrics["guarantee/exact"], abs=0.07)
    assert min(exact, vague) > root


def test_predict_needs_no_labels_for_a_plain_threshold(files, tmp_path, capsys):
    (tmp_path / "tree.json").write_text('{"car": ["bus", "van"], "pet": ["dog", "cat"]}')
    probs = [[[0.375, 0.25, 0, 0], [0.25, 0, 0, 0], [0, 0, 0, 0.75]]]
    boxes = [[[0, 0, 9, 9], [20, 0, 9, 9], [40, 0, 9, 9]]]
    np.savez("one.npz", image_ids=["a.jpg"], boxes=boxes, probs=probs)
    command = [
        "predict",
        "one.npz",
        "--hierarchy",
        "tree.json",
        "--scores",
        "softmax",
        "--box-format",
        "xywh",
    ]
    assert main(command) != 0
    assert "--classes FILE" in capsys.readouterr().err
    np.savez("one.npz", **np.load("one.npz"), classes=CLASSES)
    assert main([*command, "--format", "json"]) == 0
    answers = [(x["input"], x["node"], x["box"]) for x in json.loads(capsys.readouterr().out)]
    assert answers == [("a.jpg", "bus", [40, 0, 49, 9]), ("a.jpg", "pet", [0, 0, 9, 9])]
