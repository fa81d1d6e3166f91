"""All that it takes to open what earlier releases stored.

`MIGRATIONS` brings the document of a stored folder from one version to the next. Nothing is
written: a folder takes on today's version only when it is saved or trained again.
"""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from hierjax.io.documents import read_json

Document = dict[str, Any]


def _run_1(run: Document, folder: Path) -> Document:
    """Version 1 had no custom parts, and drew coarse labels like any others."""
    if run.get("task") == "classification" and "config" in run:
        run["config"]["balance_coarse"] = False
    return run | {"parts": {}, "own_settings": [], "inputs": None}


def _run_2(run: Document, folder: Path) -> Document:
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
    if run.get("task") in ("hcoc", "table"):  # Their parameters had other spellings of None.
        model = config.get("model", {})
        model |= {name: None for name, value in model.items() if value in (-1, [-1], "")}
    kind = run["task"] if run.get("task") in ("detection", "hcoc") else "classification"
    # Results were taken for multi-label ones if a custom metric was called "incoherent".
    if kind == "classification" and results.exists() and "metrics.incoherent" not in parts:
        kind = read_json(results)["kind"]
    run.pop("started_with", None)
    added: Document = {"sources": {}, "accepted_changes": [], "readings": {}}
    return run | added | {"kind": "multilabel" if is_multilabel else kind, "scores": ""}


def _hcoc_1(model: Document, folder: Path) -> Document:
    """Version 1 took numbers alone, and listed the weights of classes without their labels."""
    weights = model["parameters"]["class_weight"]
    if isinstance(weights, list):
        model["parameters"]["class_weight"] = {"keys": model["classes"], "values": weights}
    return model | {"encoding": None}


def _with_columns_of_run(model: Document, folder: Path) -> Document:
    """The model of a run on a table left the names of its columns to the run."""
    inputs = folder.parent / "model_inputs.json"
    if model["columns"] is None and folder.name == "model" and inputs.exists():
        model["columns"] = read_json(inputs)["columns"]
    return model


def _evaluation_1(results: Document, folder: Path) -> Document:
    """Version 1 kept custom metrics under "own/", and early HCOC lacks held-out values."""
    details = results["details"]
    details["custom_metrics"] = {name: f"own/{name}" for name in details.pop("own_metrics", ())}
    if results["kind"] == "hcoc":
        absent = {"held_out_left": None, "held_out_right": None}
        details["risk"] = [absent | row for row in details["risk"]]
        details["tree"] = [{"held_out_weakness": None} | node for node in details["tree"]]
    return results


MIGRATIONS: Mapping[tuple[str, int], Callable[[Document, Path], Document]] = {
    ("run", 1): _run_1,
    ("run", 2): _run_2,
    ("evaluation", 1): _evaluation_1,
    ("hcoc", 1): _hcoc_1,
    ("hcoc", 2): _with_columns_of_run,
    ("classifier", 1): _with_columns_of_run,
}


def with_schedule_state(
    state: Mapping[str, np.ndarray], expected: Mapping[str, np.ndarray]
) -> dict[str, np.ndarray]:
    """A checkpoint of version 1 kept no state for the schedule, which needs only the step."""
    missing = (
        name for name in expected if name.startswith("optimizer.rate.") and name not in state
    )
    filled = {x: np.full(expected[x].shape, state["step"], expected[x].dtype) for x in missing}
    return {**state, **filled}
