"""The settings of an object detector. The defaults make a RetinaNet-50."""

from dataclasses import dataclass, field
from typing import ClassVar

from hierjax.config.common import GradientConfig
from hierjax.errors import InputError
from hierjax.settings.data import BoxDataConfig
from hierjax.settings.loss import LossConfig
from hierjax.settings.models import AnchorConfig, DetectorConfig, RegionConfig
from hierjax.settings.parts import part
from hierjax.settings.schema import setting

__all__ = [
    "AnchorConfig",
    "BoxDataConfig",
    "DetectionConfig",
    "DetectorConfig",
    "InferenceConfig",
    "RegionConfig",
]


@dataclass(slots=True, kw_only=True)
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
    clip_first: bool = setting(True, on_resume="adjustable")


@dataclass(slots=True, kw_only=True)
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
                "The parts of a detector that may be custom are config.model.backbone, "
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
        """Matches Detectron2's behaviour wherever the defaults differ from it."""
        is_retinanet = self.model.detector == "retinanet"
        self.data.padding = self.data.crowds = "background"
        self.data.keep_empty = False
        self.model.anchors.tie_tolerance = 0.0
        self.model.regions.pool_samples = 0
        self.model.initial_positives = 50.0  # 100 for the two images of each of its GPUs.
        self.inference.clip_first = not is_retinanet
