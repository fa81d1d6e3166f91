"""The built-in losses: the paper's two, and the baselines."""

from dataclasses import dataclass

import jax

from hierjax import losses
from hierjax.errors import InputError, warn
from hierjax.hierarchy import Hierarchy
from hierjax.settings.schema import setting

WEIGHTINGS = ("flat", "leaf_focused", "equal", "hierarchy_focused", "exponential")
_NAMES = ("cross_entropy", "focal", "multilabel", "hxe", "soft_labels", "conditional", "logit_sum")
# The losses that take each of these settings. The others refuse any value but its default.
_TAKEN_BY = {
    "level_weights": ("cross_entropy", "focal", "conditional", "logit_sum"),
    "label_smoothing": ("cross_entropy", "conditional"),
    "implementation": ("cross_entropy", "focal", "hxe", "conditional"),
}


@dataclass(slots=True, kw_only=True)
class LossConfig:
    """The paper's loss: the weight of each level, and the shape of the focal loss."""

    # One weight per trained level, from the classes up. If empty, `weighting` makes them.
    level_weights: tuple[float, ...] = setting((), minimum=0)
    weighting: str = setting("leaf_focused", choices=WEIGHTINGS)  # A preset of level weights.
    levels: int = setting(0, minimum=0)  # How many levels `weighting` covers; 0 is all.
    decay: float = 0.5  # Of the exponential weights, exp(-decay * level).
    focal_alpha: float = setting(0.25, minimum=0, maximum=1)  # The weight of positives.
    focal_gamma: float = setting(2.0, minimum=0)  # How much easy examples are discounted.
    union: str = setting(  # How a union of sigmoids is computed. Both give the same value.
        "inclusion_exclusion", choices=("product", "inclusion_exclusion"), on_resume="kept"
    )
    # "auto" is the fast kernel. "reference" is its formula: segment_sum, or vmapped subset masks.
    implementation: str = setting("auto", choices=("auto", "reference"), on_resume="adjustable")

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
        loss = self._focal if scores == "sigmoid" else self._cross_entropy
        return loss(outputs, labels, hierarchy, coarse_labels)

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
        same = [str(i) for i in range(1, len(weights)) if weights[i] and sizes[i] == sizes[i - 1]]
        if same:
            warn(
                f"Level {', '.join(same)} of the hierarchy merges nothing, so training on it "
                f"repeats the level below. The cut is {hierarchy.cut!r}; config.hierarchy.cut "
                "chooses another."
            )

    def _cross_entropy(
        self,
        logits: jax.Array,
        labels: jax.Array,
        hierarchy: Hierarchy,
        coarse_labels: bool,
        label_smoothing: float = 0.0,
    ) -> jax.Array:
        return losses.multilevel_cross_entropy(
            logits,
            labels,
            hierarchy,
            self.weights(hierarchy),
            coarse_labels=coarse_labels,
            label_smoothing=label_smoothing,
            implementation=self.implementation,
        )

    def _focal(
        self, logits: jax.Array, labels: jax.Array, hierarchy: Hierarchy, coarse_labels: bool
    ) -> jax.Array:
        return losses.multilevel_focal_loss(
            logits,
            labels,
            hierarchy,
            self.weights(hierarchy),
            alpha=self.focal_alpha,
            gamma=self.focal_gamma,
            method=self.union,
            coarse_labels=coarse_labels,
            implementation=self.implementation,
        )


@dataclass(slots=True, kw_only=True)
class ClassificationLossConfig(LossConfig):
    """A classifier's loss: the paper's, or a baseline."""

    name: str = setting("cross_entropy", choices=_NAMES)  # Which loss.
    hxe_alpha: float = setting(0.1, minimum=0)  # How fast HXE's weights fall towards the classes.
    soft_label_beta: float = setting(10.0, minimum=0)  # The higher, the nearer to one-hot.
    # The share of a cross-entropy's target that is spread over all classes.
    label_smoothing: float = setting(0.0, minimum=0, maximum=1)
    # The focal gamma of the multilabel loss. 0 is the binary cross-entropy.
    multilabel_gamma: float = setting(0.0, minimum=0)
    # Whether the multilabel loss gives each inner node a class. Without, it inflates siblings.
    node_classes: bool = True

    def __call__(  # type: ignore[override]
        self,
        outputs: jax.Array,
        labels: jax.Array,
        hierarchy: Hierarchy,
        *,
        coarse_labels: bool = False,
    ) -> jax.Array:
        """One loss per label."""
        inputs = self.class_logits(outputs, hierarchy), labels, hierarchy
        match self.name:
            case "focal":
                return self._focal(*inputs, coarse_labels)
            case "multilabel":
                return losses.multilabel_loss(*inputs, gamma=float(self.multilabel_gamma))
            case "hxe":
                return losses.hxe_loss(
                    *inputs,
                    alpha=self.hxe_alpha,
                    coarse_labels=coarse_labels,
                    implementation=self.implementation,
                )
            case "soft_labels":
                return losses.soft_label_loss(*inputs, beta=self.soft_label_beta)
            case "logit_sum":
                return losses.logit_sum_loss(*inputs, self.weights(hierarchy))
            case _:
                return self._cross_entropy(*inputs, coarse_labels, self.label_smoothing)

    def class_logits(self, outputs: jax.Array, hierarchy: Hierarchy) -> jax.Array:
        """What the softmax or the sigmoid, as `scores` says, turns into class probabilities."""
        if self.name == "conditional":
            return losses.conditional_log_softmax(outputs, hierarchy)
        return outputs

    def num_outputs(self, hierarchy: Hierarchy) -> int:
        return hierarchy.num_nodes - 1 if self.name == "conditional" else hierarchy.num_classes

    @property
    def scores(self) -> str:
        return "sigmoid" if self.name in ("focal", "multilabel") else "softmax"

    def check(self, hierarchy: Hierarchy) -> None:
        if self.name in _TAKEN_BY["level_weights"]:
            LossConfig.check(self, hierarchy)

    def validate(self) -> None:
        defaults = ClassificationLossConfig()
        for field, names in _TAKEN_BY.items():
            if self.name not in names and getattr(self, field) != getattr(defaults, field):
                raise InputError(
                    f"The loss {self.name!r} takes no config.loss.{field}. The losses that do "
                    f"are {', '.join(names)}."
                )
