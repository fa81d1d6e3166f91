import dataclasses

import numpy as np
import pytest

import hierjax as hj
from tests.boxes import detection_results
from tests.evaluation.samples import boxes, evaluate, sample

ODD_NAMES = ("<script>", "=1+1", "$a_b$", "[red]", "NA", "007", "no", "$\\oops{$", "鳥 & 魚")


@pytest.fixture(scope="package")
def classifiers():
    """Two results, a baseline first."""
    picture = {"image_of": lambda index: np.full((8, 8, 3), index % 256, np.uint8)}
    return {
        "flat": evaluate(*sample(300), **picture),
        "focused": evaluate(*sample(300, seed=1, skill=2.5), **picture),
    }


@pytest.fixture(scope="package")
def detectors():
    return {name: detection_results(*boxes(jitter=j)) for name, j in [("rough", 4), ("fine", 1)]}


@pytest.fixture(scope="package")
def odd():
    """Results in which every class has an awkward name and is among the costliest confusions."""
    paths = [["odd" if i % 2 else "even", name] for i, name in enumerate(ODD_NAMES)]
    labels = np.arange(len(ODD_NAMES))
    logits = np.eye(len(labels), dtype=np.float32)[np.roll(labels, 1)]
    return evaluate(logits, labels, hj.Hierarchy.from_paths(paths, classes=ODD_NAMES))


@pytest.fixture(scope="package")
def hcoc(odd):
    root = {"id": 0, "name": "root", "parent": None, "depth": 0, "classes": list(ODD_NAMES)}
    left = {"id": 1, "name": "left", "parent": 0, "depth": 1, "classes": list(ODD_NAMES[:4])}
    right = {"id": 2, "name": "right", "parent": 0, "depth": 1, "classes": list(ODD_NAMES[3:7])}
    tree = [
        node
        | {"weakness": weakness, "threshold": 0.333, "is_weak": weakness > 0.333}
        | {"held_out_weakness": None}
        for node, weakness in [(root, 0.5), (left, 0.875), (right, 0.25)]
    ]
    risk = [
        {"depth": 1, "risk": 0.4321}
        | dict.fromkeys(["left", "right", "held_out_left", "held_out_right"])
    ]
    metrics = {
        "single_path/accuracy": 0.9,
        "single_path/log_loss": 0.25,
        "single_path/nodes_run": 2,
    }
    details = {"tree": tree, "risk": risk, "rule": "single_path"}
    return dataclasses.replace(odd, kind="hcoc", metrics=odd.metrics | metrics, details=details)
