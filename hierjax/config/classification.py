"""A classification experiment, and its built-in data and model."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

from jax.typing import DTypeLike

from hierjax.config.common import GradientConfig
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.settings.data import ImageDataSettings
from hierjax.settings.loss import ClassificationLossConfig
from hierjax.settings.models import ClassifierSettings
from hierjax.settings.parts import Part, named_parts, part
from hierjax.settings.schema import setting

if TYPE_CHECKING:  # These are slow to import, and reading a config does not need them.
    from flax import nnx

    from hierjax.data.images import ImageExamples
    from hierjax.models.classifier import Classifier


@dataclass(slots=True, kw_only=True)
class ImageDataConfig(ImageDataSettings):
    """The built-in `data` part: labelled images or embeddings."""

    def __call__(self) -> tuple["ImageExamples", "ImageExamples"]:
        """The sources to train and to evaluate on."""
        from hierjax.data.images import open_images

        return open_images(self)


@dataclass(slots=True, kw_only=True)
class ClassifierConfig(ClassifierSettings):
    """The built-in `model` part: a backbone with a head."""

    def __call__(
        self,
        hierarchy: Hierarchy,
        rngs: "nnx.Rngs",
        *,
        num_outputs: int | None = None,
        scores: str = "softmax",
        dtype: DTypeLike = "float32",
        pretrained: bool = True,
        input_shape: tuple[int, ...] | None = None,
        is_last: bool = True,
    ) -> "Classifier":
        """The NNX module. If `frozen`, it is the head alone, and takes the backbone's features."""
        from hierjax.models.classifier import create_classifier

        outputs = num_outputs or hierarchy.num_classes
        return create_classifier(
            self, hierarchy, outputs, scores, dtype, pretrained, input_shape, is_last, rngs
        )


@dataclass(slots=True, kw_only=True)
class ClassificationConfig(GradientConfig):
    """A classification experiment. Each part may be a custom one: see docs/extending.md."""

    task: ClassVar[str] = "classification"

    data: ImageDataConfig = part(ImageDataConfig)
    model: ClassifierConfig = part(ClassifierConfig)
    loss: ClassificationLossConfig = part(ClassificationLossConfig)
    assemble: Part | None = part()  # Builds the network from `model`. By default it is that.
    probabilities: Part | None = part()  # By default those of the loss, or else the softmax.
    # Probabilities over `hierarchy.with_unknown()`. By default, they come from the embeddings.
    unknown: Part | None = part()
    augment: Part | None = part()
    metrics: dict[str, Part] = named_parts()
    # Keep the evaluation examples' probabilities and ids in evaluation/probabilities.npz.
    save_probabilities: bool = setting(False, on_resume="free")
    # Mix pairs of examples, in shares drawn from Beta(mixup, mixup). 0 mixes none.
    mixup: float = setting(0.0, minimum=0)
    balance_classes: bool = False  # Draw every class equally often.
    # In a branch where most labels are coarse, draw its fine ones as often as those.
    balance_coarse: bool = True
    # Whether classes exclude one another. If empty, the probabilities tell.
    scores: str = setting("", choices=("", "softmax", "sigmoid"), on_resume="adjustable")

    def validate(self) -> None:
        GradientConfig.validate(self)
        data, model = self.data, self.model
        if not isinstance(data, ImageDataConfig):
            return
        backbone = model.backbone if isinstance(model, ClassifierConfig) else ""
        if not (data.image_size and data.eval_crop) and backbone != "vit":
            raise InputError(
                "config.data.image_size and eval_crop may be 0 only for a transformer, which "
                "stores them. Set them, for example to 224 and 0.875."
            )
        if data.views > 1 and backbone and (model.frozen or backbone == "none"):
            raise InputError(
                "config.data.views crops images, but this head is trained on fixed features. Make "
                "views of those in config.augment."
            )
        if data.views > 1 and backbone and self.assemble is None:
            raise InputError("config.data.views needs a config.model or assemble that takes them.")
        if data.rand_augment and backbone and (model.frozen or backbone == "none"):
            raise InputError(
                "config.data.rand_augment changes pixels, but this head is trained on fixed "
                "features. Train a backbone too, or use config.mixup."
            )
