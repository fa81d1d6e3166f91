"""The settings of an object detector. The defaults make a RetinaNet-50."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import ClassVar

from hierjax.config.common import BACKBONES, GradientConfig, LossConfig
from hierjax.config.fields import setting
from hierjax.config.parts import part
from hierjax.errors import InputError


@dataclass(slots=True)
class BoxDataConfig:
    """Where images and their boxes lie, and how they are resized."""

    path: str = setting("", path=True, on_resume="adjustable")  # COCO, VOC, YOLO or prepared TFDS.
    dataset: str = ""  # A TFDS name, read when `path` is empty.
    # "coco", "voc" or "yolo", for a folder that holds several.
    format: str = setting("", on_resume="adjustable", kw_only=True)
    train_split: str = "train"  # The split to train on.
    # Empty takes a validation split if there is one. Without one, or if "holdout", it is held out.
    eval_split: str = setting("", on_resume="adjustable")
    holdout: float = setting(0.2, minimum=0.001, maximum=0.9)  # The share of images held out.
    holdout_seed: int = setting(0, minimum=0)  # Apart from `seed`, so that runs can be compared.
    # Each training image is resized to one of these.
    short_sides: tuple[int, ...] = setting((640, 672, 704, 736, 768, 800), minimum=8)
    eval_short_side: int = setting(800, minimum=8)  # In evaluation and prediction.
    max_long_side: int = setting(1333, minimum=8)  # An image shrinks to stay within this.
    flip: bool = True  # Whether half the training images are mirrored.
    # The most objects of an image to train on. The others are background. 0 takes all.
    max_objects: int = setting(0, minimum=0)
    # Padded shapes per orientation, each compiled once. 0 gives every image its own.
    shapes: int = setting(1, minimum=0, kw_only=True)
    # What anchors on padding are. As "background", it is zeros up to a multiple of 32.
    padding: str = setting("ignored", choices=("ignored", "background"), kw_only=True)
    # What anchors and regions in a crowd box are, in training.
    crowds: str = setting("ignored", choices=("ignored", "background"), kw_only=True)
    keep_empty: bool = setting(True, kw_only=True)  # Whether to train on images without objects.
    # Images of one group stay on one side: a field of COCO's images, or a regex on the path.
    group: str = setting("", kw_only=True)
    # Score a given split as it is, with any copies of training images, as benchmarks do.
    keep_copies: bool = setting(False, on_resume="adjustable", kw_only=True)
    # The value of white in images of floats or of more than 8 bits. 0 is 1 or 65,535.
    white_level: float = setting(0.0, minimum=0, kw_only=True)


@dataclass(slots=True)
class AnchorConfig:
    """The anchors of RetinaNet, or of Faster R-CNN's proposal network."""

    size: float = setting(32.0, minimum=1)  # On the finest map. It doubles on each coarser one.
    # Factors on the size.
    scales: tuple[float, ...] = setting((1.0, 2 ** (1 / 3), 2 ** (2 / 3)), minimum=0.01)
    ratios: tuple[float, ...] = setting((0.5, 1.0, 2.0), minimum=0.01)  # Height over width.
    negative_below: float = setting(0.4, minimum=0, maximum=1)  # The IoU of background.
    positive_from: float = setting(0.5, minimum=0.01, maximum=1)  # The IoU of a match.
    # An object's best anchors are those within this share of its best IoU. At 0, rounding decides.
    tie_tolerance: float = setting(1e-5, minimum=0, maximum=1, kw_only=True)


@dataclass(slots=True)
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


@dataclass(slots=True)
class DetectorConfig:
    """A backbone, a feature pyramid and the heads on it."""

    # One stage with sigmoids, or two with a softmax.
    detector: str = setting("retinanet", choices=("retinanet", "faster_rcnn"))
    # A name, or a function that makes your own.
    backbone: str = setting("resnet50", choices=BACKBONES, or_else=Callable)
    widths: tuple[int, ...] = setting((16, 32, 64, 96, 128), minimum=1)  # The small CNN's stages.
    depth: int = setting(2, minimum=1)  # The convolutions in each of them.
    # "imagenet", a Hugging Face repository, a .safetensors file, or "" for random weights.
    weights: str = setting("imagenet", path=True)
    # Detectron2's own ResNets take BGR and stride in the 1 x 1 convolution; torchvision's do not.
    weights_format: str = setting(
        "timm", choices=("timm", "detectron2", "detectron2_torchvision"), kw_only=True
    )
    frozen_norm: bool = True  # Whether batch norms stay as they were pretrained.
    frozen_stages: int = setting(1, minimum=0)  # Stages that do too. The stem goes with the first.
    pyramid: tuple[int, ...] = setting((3, 4, 5, 6, 7), minimum=1)  # Map l has stride 2 ** l.
    pyramid_width: int = setting(256, minimum=1)  # The channels of each map.
    head_depth: int = setting(4, minimum=0)  # The convolutions before RetinaNet's outputs.
    # Where RetinaNet's running mean of positive anchors per image starts. 0 is at the first count.
    initial_positives: float = setting(0.0, minimum=0, kw_only=True)
    anchors: AnchorConfig = field(default_factory=AnchorConfig)
    regions: RegionConfig = field(default_factory=RegionConfig)


@dataclass(slots=True)
class InferenceConfig:
    """The arguments of `multilevel_nms`."""

    levels: int = setting(0, minimum=0, on_resume="adjustable")  # How many to evaluate; 0 is all.
    # What a detection's score must exceed.
    score_threshold: float = setting(0.05, minimum=0, maximum=1, on_resume="adjustable")
    # The most that two detections of one group may overlap.
    iou_threshold: float = setting(0.5, minimum=0, maximum=1, on_resume="adjustable")
    max_candidates: int = setting(1000, minimum=1, on_resume="adjustable")  # Per map, before NMS.
    max_detections: int = setting(100, minimum=1, on_resume="adjustable")  # Per image and level.
    # Whether boxes are clipped to the image before NMS, as well as after.
    clip_first: bool = setting(True, on_resume="adjustable", kw_only=True)


@dataclass(slots=True)
class DetectionConfig(GradientConfig):
    """An object detection experiment."""

    task: ClassVar[str] = "detection"

    data: BoxDataConfig = field(default_factory=BoxDataConfig)
    model: DetectorConfig = field(default_factory=DetectorConfig)
    loss: LossConfig = part(LossConfig)
    inference: InferenceConfig = field(default_factory=InferenceConfig)

    def validate(self) -> None:
        GradientConfig.validate(self)
        if not isinstance(self.model, DetectorConfig) or not isinstance(self.data, BoxDataConfig):
            raise InputError(
                "The parts of a detector that may be your own are config.model.backbone, "
                "config.loss and config.optimizer."
            )
        model, anchors = self.model, self.model.anchors
        required = {
            "data.short_sides": self.data.short_sides,
            "model.widths": model.widths,
            "model.pyramid": model.pyramid,
            "model.anchors.scales": anchors.scales,
            "model.anchors.ratios": anchors.ratios,
        }
        for name, values in required.items():
            if not values:
                raise InputError(f"config.{name} needs at least one value.")
        first, last = model.pyramid[0], model.pyramid[-1]
        if model.pyramid != tuple(range(first, last + 1)):
            raise InputError(f"config.model.pyramid is {model.pyramid}, but must count up by one.")
        if anchors.negative_below > anchors.positive_from:
            raise InputError("config.model.anchors.negative_below must not exceed positive_from.")
        is_random = model.backbone == "small_cnn" or not (model.weights or callable(model.backbone))
        if is_random and (model.frozen_norm or model.frozen_stages):
            raise InputError(
                "A backbone without pretrained weights cannot be frozen. Set "
                "--config.model.frozen_norm=False --config.model.frozen_stages=0."
            )
        if model.weights_format != "timm" and model.backbone not in ("resnet50", "resnet101"):
            raise InputError("Detectron2's weights need the backbone resnet50 or resnet101.")

    def follow_detectron2(self) -> None:
        """Chooses Detectron2's way wherever the defaults differ from it."""
        is_retinanet = self.model.detector == "retinanet"
        self.data.padding = self.data.crowds = "background"
        self.data.keep_empty = False
        self.model.anchors.tie_tolerance = 0.0
        self.model.regions.pool_samples = 0
        self.model.initial_positives = 50.0  # 100 for the two images of each of its GPUs.
        self.inference.clip_first = not is_retinanet
