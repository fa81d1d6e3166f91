"""A classification experiment, and its built-in data and model."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, ClassVar

from jax.typing import DTypeLike

from hierjax.config.common import BACKBONES, GradientConfig
from hierjax.config.fields import setting
from hierjax.config.losses import ClassificationLossConfig
from hierjax.config.parts import Part, part
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy


@dataclass(slots=True)
class ImageDataConfig:
    """Where labelled images or embeddings lie, and how images are cropped."""

    path: str = setting("", path=True, on_resume="adjustable")  # A folder, or one split.
    dataset: str = ""  # A TFDS name or "fashion_mnist_sample", read when `path` is empty.
    # A layout, such as "folders" or "list", for a split that is there twice.
    format: str = setting("", on_resume="adjustable", kw_only=True)
    train_split: str = setting("train", path=True)  # A name within `path`, or a path of its own.
    # Empty takes a validation split if there is one, and otherwise acts as "holdout".
    eval_split: str = setting("", path=True, on_resume="adjustable")
    # The column of a list that holds the class, or one for each level, as in "group,species".
    label: str = setting("", on_resume="adjustable", kw_only=True)
    image_column: str = setting("", on_resume="adjustable", kw_only=True)  # Of a list.
    # For labels that are numbers: the list that names them, "none" if they are the taxonomy's ids,
    # or "folders" if each image's folder does. Empty takes classes.txt or labels.txt.
    classes: str = setting("", path=True, on_resume="adjustable", kw_only=True)
    # The number of that list's first class.
    first_number: str = setting("", choices=("", "0", "1"), on_resume="adjustable", kw_only=True)
    holdout: float = setting(0.2, minimum=0.001, maximum=0.9)  # The share of each class held out.
    holdout_seed: int = setting(0, minimum=0)  # Apart from `seed`, so that runs can be compared.
    image_size: int = setting(224, minimum=0)  # In pixels. 0 takes a transformer's own.
    min_crop_area: float = setting(0.08, minimum=0.001, maximum=1)  # 1 turns random crops off.
    flip: bool = True  # Mirror half of the training images.
    # The centre's share of the short side. 0 takes a transformer's own crop, or its stretch.
    eval_crop: float = setting(0.875, minimum=0, maximum=1)
    stretch: bool = setting(False, kw_only=True)  # To `image_size` square, before any crop.
    rand_augment: int = setting(0, minimum=0, kw_only=True)  # RandAugment's operations per image.
    rand_magnitude: float = setting(9.0, minimum=0, maximum=30, kw_only=True)  # Their strength.
    # Examples of one group stay on one side: a column, or a regular expression on the path.
    group: str = setting("", kw_only=True)
    # Score a given split as it is, with any copies of training examples, as benchmarks do.
    keep_copies: bool = setting(False, on_resume="adjustable", kw_only=True)
    # The value of white in images of floats or of more than 8 bits. 0 is 1 or 65,535.
    white_level: float = setting(0.0, minimum=0, kw_only=True)

    def validate(self) -> None:
        if 0 < self.eval_crop < 0.1:
            raise InputError(
                f"config.data.eval_crop is {self.eval_crop}, but must be at least 0.1."
            )

    def __call__(self) -> tuple[Any, Any]:
        """The sources to train and to evaluate on."""
        from hierjax.data.images import open_images

        return open_images(self)


@dataclass(slots=True)
class ClassifierConfig:
    """A backbone with a head."""

    # "vit" is the vision transformer in `weights`, and "none" takes the inputs as features.
    backbone: str = setting("resnet18", choices=(*BACKBONES, "vit", "none"), or_else=Callable)
    widths: tuple[int, ...] = setting((16, 32, 64), minimum=1)  # Of the small CNN's stages.
    # "imagenet", a Hugging Face repository, a folder, a .safetensors file, or "" for random ones.
    weights: str = setting("imagenet", path=True)
    frozen: bool = False  # Train the head alone, on features that are computed once.
    dropout: float = setting(0.0, minimum=0, maximum=0.99)  # Before each layer of the head.
    hidden: tuple[int, ...] = setting((), minimum=1, kw_only=True)  # The head's hidden widths.

    def __call__(
        self,
        hierarchy: Hierarchy,
        rngs: Any,
        *,
        num_outputs: int | None = None,
        scores: str = "softmax",
        dtype: DTypeLike = "float32",
        pretrained: bool = True,
        input_shape: tuple[int, ...] | None = None,
        is_last: bool = True,
    ) -> Any:
        """The NNX module. If `frozen`, it is the head alone, and takes the backbone's features."""
        from hierjax.models.classifier import create_classifier

        outputs = num_outputs or hierarchy.num_classes
        return create_classifier(
            self, hierarchy, outputs, scores, dtype, pretrained, input_shape, is_last, rngs
        )

    def validate(self) -> None:
        if self.backbone == "vit" and not self.weights:
            raise InputError("A transformer takes its architecture from config.model.weights.")
        can_freeze = self.weights and str(self.backbone).startswith(("resnet", "vit"))
        if self.frozen and not (can_freeze or self.backbone == "none"):
            raise InputError(
                "A frozen backbone needs pretrained weights. Choose a ResNet or vit and set "
                "config.model.weights, or set --config.model.frozen=False."
            )


@dataclass(slots=True)
class ClassificationConfig(GradientConfig):
    """A classification experiment. Each part may be your own: see docs/extending.md."""

    task: ClassVar[str] = "classification"

    data: ImageDataConfig = part(ImageDataConfig)
    model: ClassifierConfig = part(ClassifierConfig)
    loss: ClassificationLossConfig = part(ClassificationLossConfig)
    assemble: Part | None = part()  # Builds the network from `model`. By default it is that.
    probabilities: Part | None = part()  # By default those of the loss, or else the softmax.
    augment: Part | None = part()
    metrics: dict[str, Part] = field(default_factory=dict, metadata={"parts": True}, kw_only=True)
    # Mix pairs of examples, in shares drawn from Beta(mixup, mixup). 0 mixes none.
    mixup: float = setting(0.0, minimum=0, kw_only=True)
    balance_classes: bool = setting(False, kw_only=True)  # Draw every class equally often.
    # In a branch where most labels are coarse, draw its fine ones as often as those.
    balance_coarse: bool = setting(True, kw_only=True)
    # Whether classes exclude one another. If empty, the probabilities tell.
    scores: str = setting(
        "", choices=("", "softmax", "sigmoid"), on_resume="adjustable", kw_only=True
    )

    def validate(self) -> None:
        GradientConfig.validate(self)
        data, model = self.data, self.model
        if not isinstance(data, ImageDataConfig):
            return
        backbone = model.backbone if isinstance(model, ClassifierConfig) else ""
        if not (data.image_size and data.eval_crop) and backbone != "vit":
            raise InputError(
                "config.data.image_size and eval_crop may be 0 only for a transformer, which "
                "brings its own. Set them, as to 224 and 0.875."
            )
        if data.rand_augment and backbone and (model.frozen or backbone == "none"):
            raise InputError(
                "config.data.rand_augment changes pixels, but this head is trained on fixed "
                "features. Train a backbone too, or use config.mixup."
            )
