"""The architectures of the built-in classifier and detectors."""

from collections.abc import Callable
from dataclasses import dataclass, field

from hierjax.errors import InputError
from hierjax.settings.schema import setting

BACKBONES = ("small_cnn", "resnet18", "resnet34", "resnet50", "resnet101")
PICKLES = (".pkl", ".pth")  # As Detectron2 saves them.

PixelStatistics = tuple[tuple[float, ...], tuple[float, ...]]  # Each channel's mean and deviation.
IMAGENET_STATISTICS: PixelStatistics = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


@dataclass(slots=True, kw_only=True)
class PixelSettings:
    """How a convolutional backbone standardises RGB values from 0 to 1."""

    # For a new run, empty takes that of a timm config.json beside the weights, or else ImageNet's.
    pixel_mean: tuple[float, ...] = setting((), on_resume="kept")
    pixel_std: tuple[float, ...] = setting((), above=0, on_resume="kept")  # Likewise.

    @property
    def pixel_statistics(self) -> PixelStatistics:
        mean, std = self.pixel_mean, self.pixel_std
        if {len(mean), len(std)} - {0, 3}:
            raise InputError("pixel_mean and pixel_std take three numbers: red, green and blue.")
        return tuple(mean) or IMAGENET_STATISTICS[0], tuple(std) or IMAGENET_STATISTICS[1]


@dataclass(slots=True, kw_only=True)
class ClassifierSettings(PixelSettings):
    """A backbone with a head."""

    # "vit" is the vision transformer in `weights`, and "none" takes the inputs as features.
    backbone: str = setting("resnet18", choices=(*BACKBONES, "vit", "none"), or_else=Callable)
    widths: tuple[int, ...] = setting((16, 32, 64), minimum=1)  # Of the small CNN's stages.
    # "imagenet", a Hugging Face repository, a folder, a .safetensors file, or "" for random ones.
    weights: str = setting("imagenet", path=True)
    frozen: bool = False  # Train the head alone, on features that are computed once.
    hidden: tuple[int, ...] = setting((), minimum=1)  # The head's hidden widths.
    dropout: float = setting(0.0, minimum=0, maximum=0.99)  # Before each layer of the head.

    def validate(self) -> None:
        if self.backbone == "vit" and not self.weights:
            raise InputError("A transformer takes its architecture from config.model.weights.")
        if self.backbone == "vit" and (self.pixel_mean or self.pixel_std):
            raise InputError("A transformer takes pixel_mean and pixel_std from its config files.")
        can_freeze = self.weights and str(self.backbone).startswith(("resnet", "vit"))
        if self.frozen and not (can_freeze or self.backbone == "none"):
            raise InputError(
                "A frozen backbone needs pretrained weights. Choose a ResNet or vit and set "
                "config.model.weights, or set --config.model.frozen=False."
            )


@dataclass(slots=True, kw_only=True)
class AnchorConfig:
    """The anchors of RetinaNet, or of Faster R-CNN's proposal network."""

    size: float = setting(32.0, minimum=1)  # On the finest map. It doubles on each coarser one.
    # Factors on the size.
    scales: tuple[float, ...] = setting((1.0, 2 ** (1 / 3), 2 ** (2 / 3)), minimum=0.01)
    ratios: tuple[float, ...] = setting((0.5, 1.0, 2.0), minimum=0.01)  # Height over width.
    negative_below: float = setting(0.4, minimum=0, maximum=1)  # The IoU of background.
    positive_from: float = setting(0.5, minimum=0.01, maximum=1)  # The IoU of a match.
    # An object's best anchors are those within this share of its best IoU. At 0, rounding decides.
    tie_tolerance: float = setting(1e-5, minimum=0, maximum=1)


@dataclass(slots=True, kw_only=True)
class RegionConfig:
    """Faster R-CNN's proposals and box head. Counts are per image."""

    anchor_samples: int = setting(256, minimum=2)  # To train on. Up to half are positive.
    train_candidates: int = setting(2000, minimum=1)  # From each map, before NMS.
    eval_candidates: int = setting(1000, minimum=1, on_resume="adjustable")  # Likewise.
    iou_threshold: float = setting(0.7, minimum=0, maximum=1)  # Of the proposals' NMS.
    proposals: int = setting(1000, minimum=1)  # After NMS.
    samples: int = setting(512, minimum=4)  # Of those, to train on. Up to a quarter are positive.
    pool_size: int = setting(7, minimum=1)  # The side of RoIAlign's grid of bins.
    pool_samples: int = setting(2, minimum=0)  # Along each side of a bin. 0 is one per cell.
    width: int = setting(1024, minimum=1)  # Of the head's two hidden layers.


@dataclass(slots=True, kw_only=True)
class DetectorSettings(PixelSettings):
    """A backbone, a feature pyramid and the heads on it. Or a DETR, which has no pyramid."""

    # One stage with sigmoids, two with a softmax, or the DETR that `weights` describes.
    detector: str = setting("retinanet", choices=("retinanet", "faster_rcnn", "detr"))
    # A name, or a function that builds a custom backbone.
    backbone: str = setting("resnet50", choices=BACKBONES, or_else=Callable)
    widths: tuple[int, ...] = setting((16, 32, 64, 96, 128), minimum=1)  # The small CNN's stages.
    depth: int = setting(2, minimum=1)  # The convolutions in each of them.
    # "imagenet", a Hugging Face repository, a .safetensors file, or "" for random weights.
    weights: str = setting("imagenet", path=True)
    # Detectron2's own ResNets take BGR and stride in the 1 x 1 convolution; torchvision's do not.
    weights_format: str = setting("timm", choices=("timm", "detectron2", "detectron2_torchvision"))
    frozen_norm: bool = True  # Whether batch norms stay as they were pretrained.
    # Stages that do too. The stem goes with the first, and DETR's encoder is the fifth.
    frozen_stages: int = setting(1, minimum=0)
    pyramid: tuple[int, ...] = setting((3, 4, 5, 6, 7), minimum=1)  # Map l has stride 2 ** l.
    pyramid_width: int = setting(256, minimum=1)  # The channels of each map.
    head_depth: int = setting(4, minimum=0)  # The convolutions before RetinaNet's outputs.
    # Where RetinaNet's running mean of positive anchors per image starts. 0 is at the first count.
    initial_positives: float = setting(0.0, minimum=0)
    anchors: AnchorConfig = field(default_factory=AnchorConfig)
    regions: RegionConfig = field(default_factory=RegionConfig)

    @property
    def is_from_detectron2(self) -> bool:
        return self.weights_format != "timm" or (
            self.detector != "detr" and self.weights.endswith(PICKLES)
        )
