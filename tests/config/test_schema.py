import copy
import pickle
import re

import numpy as np
import pytest

from hierjax import InputError
from hierjax.config.hcoc import HCOCConfig, HCOCModelConfig
from hierjax.config.parsing import load_config
from hierjax.config.table import TableModelConfig
from hierjax.estimators import HierarchicalClassifier
from hierjax.hcoc import HCOCClassifier


@pytest.mark.parametrize(
    ("name", "value", "rule"),
    [
        ("steps", 0, "must be at least 1."),
        ("steps", 2.0, "must be a whole number or None."),
        ("steps", True, "must be a whole number or None."),
        ("learning_rate", 0, "must be above 0."),
        ("noise", float("inf"), "must be finite."),
        ("overlap", -1, "must be at least 1."),
        ("max_clusters", 1, "must be at least 2."),
        ("max_depth", "atuo", "must be a whole number or 'auto' or None. Did you mean 'auto'?"),
        ("competence", None, "must be one of 'sum', 'max'."),
        ("hidden_layer_sizes", "64", "must be a tuple"),
        ("hidden_layer_sizes", (8, 0), "each element must be at least 1."),
        ("class_weight", {"cat": -2}, "each element must be at least 0."),
    ],
)
def test_a_config_and_its_estimator_refuse_a_value_in_the_same_words(name, value, rule):
    message = re.escape(f"{name} is {value!r}, but {rule}")
    with pytest.raises(InputError, match=rf"^config\.model\.{message}"):
        HCOCConfig(model=HCOCModelConfig(**{name: value})).validate()
    with pytest.raises(InputError, match=f"^{message}"):
        HCOCClassifier(**{name: value}).fit(np.eye(2), [0, 1])


def test_numpy_scalars_from_a_parameter_grid_are_valid():
    numbers = {"steps": np.int64(3), "noise": np.float32(0.1), "hidden_layer_sizes": [np.int32(4)]}
    HCOCConfig(model=HCOCModelConfig(**numbers)).validate()
    HierarchicalClassifier(**numbers, balance_coarse=np.True_)._check_parameters()


@pytest.mark.parametrize(
    ("name", "estimator"), [("hcoc", HCOCClassifier), ("table", HierarchicalClassifier)]
)
def test_the_defaults_of_a_config_are_those_of_its_estimator(name, estimator):
    parameters = load_config(name).estimator_parameters()
    assert len(parameters) > 10
    assert parameters.items() <= estimator().get_params().items()


def test_minus_one_and_an_empty_string_stand_for_none():
    released = {"steps": -1, "noise": -1.0, "hidden_layer_sizes": (-1,), "class_weight": ""}
    assigned = TableModelConfig(steps=5)
    assigned.steps = -1
    assert TableModelConfig(**released) == assigned == TableModelConfig()
    flags = ["max_depth=-1", "steps=-1", "noise=-1", "max_clusters=None", "class_weight="]
    config = load_config("hcoc", [f"--config.model.{flag}" for flag in flags])
    assert config.model == HCOCModelConfig(max_depth=None)
    with pytest.raises(InputError, match="must be a whole number or None"):
        load_config("hcoc", ["--config.model.steps=many"])


def test_a_misspelt_field_of_an_estimators_config_raises():
    with pytest.raises(AttributeError):
        HCOCModelConfig().stpes = 3


def test_estimators_are_hashable_and_equal_only_to_themselves():
    model = HierarchicalClassifier("coco", steps=3)
    assert len({model, copy.copy(model)}) == 2
    assert repr(pickle.loads(pickle.dumps(model))) == (
        "HierarchicalClassifier(hierarchy='coco', steps=3)"
    )
