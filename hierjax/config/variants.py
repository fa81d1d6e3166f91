"""Variants: the named alternatives that a config file offers, as in `--config FILE:VARIANT`."""

import functools
from collections.abc import Callable, Mapping
from typing import Any, TypeVar

from hierjax.config.classification import ClassificationConfig
from hierjax.config.parsing import apply_file, bundled_folder
from hierjax.errors import InputError, suggest
from hierjax.settings.loss import ClassificationLossConfig

T = TypeVar("T")


class UnknownVariant(InputError):
    """`groups` are the variants that the config does have."""

    groups: list[list[str]]


def choose_variant(variant: str, variants: Mapping[str, T]) -> T:
    """The entry of `variants` that the user named after the colon in `--config FILE:VARIANT`."""
    return variants[variant] if variant in variants else choose_variants(variant, variants)[0]


def choose_variants(variant: str, *groups: Mapping[str, Any]) -> list[Any]:
    """An entry of each group: the one named in `variant`, as in "dinov2,flat", or its first."""
    names, known = [name.strip() for name in variant.split(",")], [*map(list, groups)]
    for name in filter(None, names):
        if not any(name in group for group in groups):
            listed = "; and ".join(map(", ".join, groups))
            error = UnknownVariant(
                f"This config has no variant {name!r}. It has {listed}."
                + suggest(name, (other for group in groups for other in group))
            )
            error.groups = known
            raise error
    chosen = []
    for group in groups:
        if len(named := [name for name in group if name in names]) > 1:
            raise InputError(f"The variants {' and '.join(named)} do not combine. Choose one.")
        chosen.append(group[(named or list(group))[0]])
    return chosen


def classification_methods() -> dict[str, Callable[[ClassificationConfig], None]]:
    """Each loss, and each file of configs/baselines, as a function that puts it into a config."""

    def set_loss(loss: ClassificationLossConfig, config: ClassificationConfig) -> None:
        config.loss = loss

    losses = classification_losses()
    losses = {"leaf_focused": losses["leaf_focused"]} | losses  # The first is the default.
    files = sorted((bundled_folder() / "baselines").glob("*.py"))
    return {name: functools.partial(set_loss, loss) for name, loss in losses.items()} | {
        file.stem: functools.partial(apply_file, file) for file in files
    }


def classification_losses() -> dict[str, ClassificationLossConfig]:
    """The losses that every classification config offers as variants."""
    loss = ClassificationLossConfig
    return {
        "flat": loss(weighting="flat"),
        "leaf_focused": loss(weighting="leaf_focused"),
        "equal_weights": loss(weighting="equal"),
        "hierarchy_focused": loss(weighting="hierarchy_focused"),
        "focal": loss(name="focal", weighting="leaf_focused"),
        "hxe_0.1": loss(name="hxe", hxe_alpha=0.1),
        "hxe_0.5": loss(name="hxe", hxe_alpha=0.5),
        "soft_labels": loss(name="soft_labels", soft_label_beta=10.0),
        "conditional": loss(name="conditional", weighting="flat"),
        "logit_sum_leaf_focused": loss(name="logit_sum", weighting="leaf_focused"),
        "logit_sum_hierarchy_focused": loss(name="logit_sum", weighting="hierarchy_focused"),
    }
