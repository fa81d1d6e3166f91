"""What was written against the release's manual still runs."""

import importlib
import inspect
import json

import pytest

from hierjax.training import load_config
from tests.release import pin

INTERFACE = json.loads((pin.HERE / "53394c6.json").read_text())
# Defaults that have changed on purpose: the released value, and today's. See CHANGELOG.md.
CHANGED = {
    "max_depth": [("None", "'auto'"), ("-1", "'auto'")],
    "max_objects": [("100", "0")],
}
# In an estimator's config these defaulted to -1 or "", which stood for None and still do.
NOW_NONE = {"steps", "batch_size", "learning_rate", "weight_decay", "noise", "dropout"}
NOW_NONE |= {"hidden_layer_sizes", "n_networks", "max_clusters", "class_weight"}


def is_as_released(name, released, today):
    if today == "None" and released in ("-1", "-1.0", "(-1,)", "[-1]", "''"):
        return name.rpartition(".")[2] in NOW_NONE
    return today == released or (released, today) in CHANGED.get(name.rpartition(".")[2], ())


def assert_takes(function, released):
    """Every call that fitted the released parameters fits today's, and means the same."""
    today = pin.parameters_of(function)
    by_name = {name: (kind, default) for name, kind, default in today}
    positional = [name for name, kind, _ in released if kind != "KEYWORD_ONLY"]
    now = [name for name, kind, _ in today if kind != "KEYWORD_ONLY"]
    assert now[: len(positional)] == positional
    for name, _, default in released:
        assert default is None or is_as_released(name, default, by_name[name][1]), name
    added = by_name.keys() - {name for name, _, _ in released}
    assert all(by_name[name][1] is not None or "VAR" in by_name[name][0] for name in added)


@pytest.mark.parametrize("name", INTERFACE["names"])
def test_names_and_signatures(name):
    module, _, attribute = name.partition(":")
    value, released = getattr(importlib.import_module(module), attribute), INTERFACE["names"][name]
    parameters = released["parameters"]
    if attribute.endswith("Config") and attribute != "ImageFeaturesConfig":
        # On purpose, a config's fields are given by keyword alone. See CHANGELOG.md.
        parameters = [[field, "KEYWORD_ONLY", default] for field, _, default in parameters]
    if parameters:
        assert_takes(value, parameters)
    assert inspect.isclass(value) == ("methods" in released)
    assert [member for member in released.get("attributes", ()) if not hasattr(value, member)] == []
    for method, parameters in released.get("methods", {}).items():
        assert_takes(getattr(value, method), parameters)


@pytest.mark.parametrize("command", INTERFACE["flags"])
def test_flags(command):
    today = pin.flags_of(command)
    for flag, choices in INTERFACE["flags"][command].items():
        assert set(choices) <= set(today[flag] or choices), flag


@pytest.mark.parametrize("name", INTERFACE["configs"])
def test_bundled_configs_keep_their_variants_fields_and_values(name):
    released = INTERFACE["configs"][name.partition(":")[0]] | INTERFACE["configs"][name]
    today = pin.settings_of(load_config(name))
    is_replaced = name.endswith(("bilt", "ensemble", "hie", "soft_max_margin"))  # Their loss.
    kept = (key for key in released if key in today or not is_replaced)
    assert [k for k in kept if not is_as_released(k, repr(released[k]), repr(today[k]))] == []
