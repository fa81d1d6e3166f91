"""The built-in losses: the paper's two, and the baselines."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax

from hierjax import losses
from hierjax.config.fields import setting
from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy


@dataclass(slots=True)
class LossConfig:
    """The paper's loss: the weight of each level, and the shape of the focal loss."""

    # One weight per trained level, from the classes up. If empty, `weighting` makes them.
    level_weights: tuple[float, ...] = setting((), minimum=0)
    weighting: str = setting(  # A preset for the weights of the levels.
        "leaf_focused",
        choices=("flat", "leaf_focused", "equal", "hierarchy_focused", "exponential"),
    )
    levels: int = setting(0, minimum=0)  # How many levels `weighting` covers; 0 is all.
    decay: float = 0.5  # Of the exponential weights, exp(-decay * level).
    focal_alpha: float = setting(0.25, minimum=0, maximum=1)  # The weight of positives.
    focal_gamma: float = setting(2.0, minimum=0)  # How far easy examples are turned down.
    union: str = setting(  # Two ways to compute one function.
        "inclusion_exclusion", choices=("product", "inclusion_exclusion"), on_resume="kept"
    )

    def __call__(
        self,
        outputs: jax.Array,
        labels: jax.Array,
        hierarchy: Hierarchy,
        *,
        coarse_labels: bool = False,
        scores: str = "sigmoid",
    ) -> jax.Array:
        """A detector's class loss: the focal loss of sigmoids, or a softmax's cross-entropy."""
        function = _focal if scores == "sigmoid" else _cross_entropy
        return function(self, outputs, labels, hierarchy, coarse_labels=coarse_labels)

    def weights(self, hierarchy: Hierarchy) -> tuple[float, ...]:
        """The configured weights, or those of the configured preset."""
        available = len(hierarchy.levels)
        count = len(self.level_weights) or self.levels or available
        if count > available:
            field = "level_weights" if self.level_weights else "levels"
            raise InputError(
                f"config.loss.{field} asks for {count} levels, but the hierarchy has {available}. "
                f"Give at most {available}."
            )
        presets = {
            "flat": (1.0,),
            "leaf_focused": losses.leaf_focused_weights(count),
            "equal": (1 / count,) * count,
            "hierarchy_focused": losses.hierarchy_focused_weights(count),
            "exponential": losses.exponential_weights(count, self.decay),
        }
        weights = tuple(map(float, self.level_weights or presets[self.weighting]))
        if not any(weights):
            raise InputError("config.loss.level_weights are all 0, so nothing would be learned.")
        return weights

    def check(self, hierarchy: Hierarchy) -> None:
        """Warns of trained levels that merge nothing, and so only repeat the level below."""
        weights = self.weights(hierarchy)
        sizes = [(len(level), len(level.class_ids)) for level in hierarchy.levels[: len(weights)]]
        idle = [str(i) for i in range(1, len(weights)) if weights[i] and sizes[i] == sizes[i - 1]]
        if idle:
            warn(
                f"Level {', '.join(idle)} of the hierarchy merges nothing, so training on it "
                f"repeats the level below. The cut is {hierarchy.cut!r}; config.hierarchy.cut "
                "chooses another."
            )


def _cross_entropy(config: LossConfig, z: Any, y: Any, hierarchy: Hierarchy, **more: Any) -> Any:
    return losses.multilevel_cross_entropy(z, y, hierarchy, config.weights(hierarchy), **more)


def _smoothed(config: Any, z: Any, y: Any, hierarchy: Hierarchy, **coarse: Any) -> Any:
    return _cross_entropy(config, z, y, hierarchy, label_smoothing=config.label_smoothing, **coarse)


def _focal(config: LossConfig, z: Any, y: Any, hierarchy: Hierarchy, **coarse: Any) -> Any:
    shape: Any = {"alpha": config.focal_alpha, "gamma": config.focal_gamma, "method": config.union}
    return losses.multilevel_focal_loss(
        z, y, hierarchy, config.weights(hierarchy), **shape, **coarse
    )


def _multilabel(config: Any, z: Any, y: Any, hierarchy: Hierarchy, **_: Any) -> Any:
    return losses.multilabel_loss(z, y, hierarchy, gamma=float(config.multilabel_gamma))


def _hxe(config: Any, z: Any, y: Any, hierarchy: Hierarchy, **coarse: Any) -> Any:
    return losses.hxe_loss(z, y, hierarchy, alpha=config.hxe_alpha, **coarse)


def _soft_labels(config: Any, z: Any, y: Any, hierarchy: Hierarchy, **_: Any) -> Any:
    return losses.soft_label_loss(z, y, hierarchy, beta=config.soft_label_beta)


def _logit_sum(config: LossConfig, z: Any, y: Any, hierarchy: Hierarchy, **_: Any) -> Any:
    return losses.logit_sum_loss(z, y, hierarchy, config.weights(hierarchy))


class _Method(NamedTuple):
    """A loss of class logits, and the head that it asks of a model."""

    loss: Callable[..., jax.Array]
    scores: str = "softmax"
    has_level_weights: bool = True
    num_outputs: Callable[[Hierarchy], int] = lambda hierarchy: hierarchy.num_classes
    logits: Callable[[jax.Array, Hierarchy], jax.Array] = lambda outputs, hierarchy: outputs


_METHODS = {
    "cross_entropy": _Method(_smoothed),
    "focal": _Method(_focal, scores="sigmoid"),
    "multilabel": _Method(_multilabel, scores="sigmoid", has_level_weights=False),
    "hxe": _Method(_hxe, has_level_weights=False),
    "soft_labels": _Method(_soft_labels, has_level_weights=False),
    "conditional": _Method(
        _smoothed,
        num_outputs=lambda hierarchy: hierarchy.num_nodes - 1,
        logits=losses.conditional_log_softmax,
    ),
    "logit_sum": _Method(_logit_sum),
}


@dataclass(slots=True)
class ClassificationLossConfig(LossConfig):
    """A classifier's loss: the paper's, or a baseline."""

    name: str = setting("cross_entropy", choices=tuple(_METHODS))  # Which loss.
    hxe_alpha: float = setting(0.1, minimum=0)  # How fast HXE's weights fall towards the classes.
    soft_label_beta: float = setting(10.0, minimum=0)  # The higher, the nearer to one-hot.
    # The share of a cross-entropy's target that is spread over all classes.
    label_smoothing: float = setting(0.0, minimum=0, maximum=1, kw_only=True)
    # The focal gamma of the multilabel loss. 0 is the binary cross-entropy.
    multilabel_gamma: float = setting(0.0, minimum=0, kw_only=True)
    # Whether the multilabel loss gives each inner node a class. Without, it inflates siblings.
    node_classes: bool = setting(True, kw_only=True)

    def __call__(  # type: ignore[override]
        self,
        outputs: jax.Array,
        labels: jax.Array,
        hierarchy: Hierarchy,
        *,
        coarse_labels: bool = False,
    ) -> jax.Array:
        """One loss per label."""
        logits = self.class_logits(outputs, hierarchy)
        return self._method.loss(self, logits, labels, hierarchy, coarse_labels=coarse_labels)

    def class_logits(self, outputs: jax.Array, hierarchy: Hierarchy) -> jax.Array:
        """What the softmax or the sigmoid, as `scores` says, turns into class probabilities."""
        return self._method.logits(outputs, hierarchy)

    def num_outputs(self, hierarchy: Hierarchy) -> int:
        return self._method.num_outputs(hierarchy)

    @property
    def scores(self) -> str:
        return self._method.scores

    def check(self, hierarchy: Hierarchy) -> None:
        if self._method.has_level_weights:
            LossConfig.check(self, hierarchy)

    def validate(self) -> None:
        if self.level_weights and not self._method.has_level_weights:
            raise InputError(f"The loss {self.name!r} takes no config.loss.level_weights.")
        if self.label_smoothing and self._method.loss is not _smoothed:
            raise InputError(f"The loss {self.name!r} takes no config.loss.label_smoothing.")

    @property
    def _method(self) -> _Method:
        return _METHODS[self.name]
