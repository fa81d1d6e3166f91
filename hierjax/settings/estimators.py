"""The parameters that the estimators share with their configs.

An estimator and its config's `model` section inherit the same fields. None lets `fit` choose a
value that suits the data. The empty `__slots__` let the config have slots, which catch a misspelt
name, while the estimator has the `__dict__` that scikit-learn needs.
"""

import types
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields
from typing import Any

from hierjax.settings.schema import setting, union_members

CLUSTERINGS = ("sahn", "bayesian", "gng")
COMPETENCES = ("sum", "max")
COMBINATIONS = ("geometric", "sum")
HCOC_RULES = ("all_subtrees", "restricted", "alpha_restricted", "single_path")


@dataclass(kw_only=True, eq=False, repr=False)
class NetworkParameters:
    """How both estimators train each of their networks."""

    __slots__ = ()

    steps: int | None = setting(None, minimum=1)  # Per network. A None is chosen from the data.
    learning_rate: float | None = setting(None, above=0)  # AdamW's peak rate.
    # AdamW's decay times the rate and the steps. On sparse rows, a logistic regression's 1 / C.
    weight_decay: float | None = setting(None, minimum=0)
    noise: float | None = setting(None, minimum=0)  # Gaussian, on dense and scaled features.
    # "balanced" gives all classes the same total weight. A dict gives each label's weight.
    class_weight: str | Mapping[Any, float] | None = setting(None, choices=("balanced",), minimum=0)


@dataclass(kw_only=True, eq=False, repr=False)
class ClassifierParameters(NetworkParameters):
    """Those of `HierarchicalClassifier`."""

    __slots__ = ()

    hidden_layer_sizes: Sequence[int] | None = setting(None, minimum=1)  # () is linear.
    n_networks: int | None = setting(None, minimum=1)  # How many are averaged.
    batch_size: int | None = setting(None, minimum=1)  # Rows per step.
    dropout: float | None = setting(None, minimum=0, below=1)  # The share of hidden units dropped.
    balance_coarse: bool = True  # Whether a branch's fine labels weigh as much as its coarse ones.


@dataclass(kw_only=True, eq=False, repr=False)
class HCOCParameters(NetworkParameters):
    """Those of `HCOCClassifier`."""

    __slots__ = ()

    hidden_layer_sizes: Sequence[int] = setting((128, 128), minimum=1)  # Of each node's network.
    batch_size: int = setting(128, minimum=1)  # Rows per node and step.
    mistake_focus: float = setting(0.0, minimum=0)  # The extra weight of a parent's mistakes.
    extra_rounds: int = setting(2, minimum=0)  # For a node that is not yet at least weak.
    clustering: str = setting("sahn", choices=CLUSTERINGS)  # How clusters are formed.
    max_clusters: int | None = setting(None, minimum=2)  # The most clusters per node.
    overlap: float = setting(2.0, minimum=1)  # The mean number of clusters that a class is in.
    # Levels of networks. "auto" keeps the splits that lower the held-out risk.
    max_depth: int | str | None = setting("auto", choices=("auto",), minimum=1)
    competence: str = setting("sum", choices=COMPETENCES)  # How a cluster's weight is computed.
    combination: str = setting("geometric", choices=COMBINATIONS)  # Of overlapping clusters.
    evaluation: str = setting("all_subtrees", choices=HCOC_RULES)  # Which clusters are run.


class EstimatorSection:
    """The `model` section of an estimator's config, where -1 and "" may be written for None."""

    __slots__ = ()

    def __setattr__(self, name: str, value: object) -> None:
        if isinstance(value, int | float | str | tuple) and value in (-1, (-1,), ""):
            declared = {field.name: field.type for field in fields(self)}  # type: ignore[arg-type]
            value = None if types.NoneType in union_members(declared.get(name)) else value
        super().__setattr__(name, value)
