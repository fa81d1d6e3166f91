"""All that it takes to open what earlier releases stored.

`MIGRATIONS` brings the document of a stored folder from one version to the next. Nothing is
written: a folder takes on today's version only when it is saved or trained again.
"""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from hierjax.io import read_json

Document = dict[str, Any]

# Defaults that changed: the last format version with the old value, the setting, its value then and
# today's. The command that started a run then must go on with it as it was trained.
CHANGED_DEFAULTS: list[tuple[int, str, Any, Any]] = [
    *((1, "model.weights", "imagenet", f"timm/resnet{depth}.tv_in1k") for depth in (18, 50, 101)),
    (1, "balance_coarse", False, True),
    (1, "optimizer.name", "amsgrad", "torch_amsgrad"),
    (1, "data.stretch", False, True),
    (1, "data.eval_crop", 0.875, 1.0),
    (1, "data.shapes", 1, 3),
    (1, "data.padding", "ignored", "background"),
    (1, "data.crowds", "ignored", "background"),
    (1, "data.keep_empty", True, False),
    (1, "model.anchors.tie_tolerance", 1e-5, 0.0),
    (1, "model.regions.pool_samples", 2, 0),
    (1, "model.initial_positives", 0.0, 50.0),
    (1, "inference.clip_first", True, False),
    (2, "loss.node_classes", False, True),
    (2, "data.keep_copies", False, True),
    (2, "data.keep_copies", True, False),
]


def _run_1(run: Document, folder: Any) -> Document:
    """Version 1 had no parts of the user's own, and drew coarse labels like any others."""
    if run.get("task") == "classification" and "config" in run:
        run["config"]["balance_coarse"] = False
    return run | {"parts": {}, "own_settings": [], "inputs": None, "started_with": 1}


def _run_2(run: Document, folder: Any) -> Document:
    """Version 2 left the kind of label to its results, and had a fixed cap on objects."""
    config, results = run.get("config", {}), folder / "evaluation" / "results.json"
    loss, parts = config.get("loss", {}), run.get("parts", {})
    is_multilabel = loss.get("name") == "multilabel" and "loss" not in parts
    if is_multilabel:
        loss["node_classes"] = False
    if config.get("data", {}).get("dataset") and "data" not in parts:
        config["data"]["keep_copies"] = True  # A data set by name has published splits.
    if run.get("task") == "detection" and config.get("data", {}).get("max_objects") == 100:
        config["data"]["max_objects"] = 0
    has_several = is_multilabel or (results.exists() and read_json(results)["kind"] == "multilabel")
    added = {"sources": {}, "accepted_changes": [], "readings": {}}
    return run | added | {"several_labels": has_several}


def _hcoc_1(model: Document, folder: Any) -> Document:
    """Version 1 took numbers alone, and listed the weights of classes without their labels."""
    weights = model["parameters"]["class_weight"]
    if isinstance(weights, list):
        model["parameters"]["class_weight"] = {"keys": model["classes"], "values": weights}
    return model | {"encoding": None}


def _with_columns_of_run(model: Document, folder: Any) -> Document:
    """The model of a run on a table left the names of its columns to the run."""
    inputs = folder.parent / "model_inputs.json"
    if model["columns"] is None and folder.name == "model" and inputs.exists():
        model["columns"] = read_json(inputs)["columns"]
    return model


MIGRATIONS: Mapping[tuple[str, int], Callable[[Document, Any], Document]] = {
    ("run", 1): _run_1,
    ("run", 2): _run_2,
    ("hcoc", 1): _hcoc_1,
    ("hcoc", 2): _with_columns_of_run,
    ("classifier", 1): _with_columns_of_run,
}


def with_schedule_state(state: Mapping[str, Any], expected: Mapping[str, Any]) -> dict[str, Any]:
    """A checkpoint of version 1 kept no state for the schedule, which needs only the step."""
    missing = (
        name for name in expected if name.startswith("optimizer.rate.") and name not in state
    )
    filled = {x: np.full(expected[x].shape, state["step"], expected[x].dtype) for x in missing}
    return {**state, **filled}
