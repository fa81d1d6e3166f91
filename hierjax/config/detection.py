"""The settings of an object detector. The defaults make a RetinaNet-50."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, ClassVar

import jax.numpy as jnp
from jax.typing import DTypeLike

from hierjax.config.common import GradientConfig
from hierjax.errors import InputError
from hierjax.hierarchy import Hierarchy
from hierjax.settings.data import BoxDataConfig
from hierjax.settings.loss import LossConfig
from hierjax.settings.models import AnchorConfig, DetectorSettings, RegionConfig
from hierjax.settings.parts import part
from hierjax.settings.schema import setting

if TYPE_CHECKING:  # It is slow to import, and reading a config does not need it.
    from flax import nnx

__all__ = [
    "AnchorConfig",
    "BoxDataConfig",
    "DetectionConfig",
    "DetectorConfig",
    "InferenceConfig",
    "RegionConfig",
]


@dataclass(slots=True, kw_only=True)
class DetectorConfig(DetectorSettings):
    """The built-in detectors, as a part."""

    def __call__(
        self,
        hierarchy: Hierarchy,
        rngs: "nnx.Rngs",
        *,
        dtype: DTypeLike = jnp.float32,
        pretrained: bool = True,
        padding: str = "ignored",
    ) -> "nnx.Module":
        """The NNX module. `padding` is `config.data.padding`."""
        from hierjax.models.backbones import create_backbone  # A config is read without Flax.

        if self.detector == "detr":
            return self.module_class(self, hierarchy, pretrained=pretrained, dtype=dtype, rngs=rngs)
        backbone = create_backbone(
            self.backbone,
            weights=self.weights if pretrained and not self.is_from_detectron2 else "",
            widths=self.widths,
            depth=self.depth,
            frozen_norm=self.frozen_norm,
            frozen_stages=self.frozen_stages,
            stride_first=self.weights_format == "detectron2",
            hierarchy=hierarchy,
            dtype=dtype,
            rngs=rngs,
        )
        return self.module_class(
            self, backbone, hierarchy.num_classes, padding=padding, dtype=dtype, rngs=rngs
        )

    @property
    def module_class(self) -> Any:
        from hierjax.models.detection import detr, faster_rcnn, retinanet

        return {
            "retinanet": retinanet.RetinaNet,
            "faster_rcnn": faster_rcnn.FasterRCNN,
            "detr": detr.Detr,
        }[self.detector]

    def validate(self) -> None:
        anchors = self.anchors
        required = {
            "model.widths": self.widths,
            "model.pyramid": self.pyramid,
            "model.anchors.scales": anchors.scales,
            "model.anchors.ratios": anchors.ratios,
        }
        for name, values in required.items():
            if not values:
                raise InputError(f"config.{name} needs at least one value.")
        first, last = self.pyramid[0], self.pyramid[-1]
        if self.pyramid != tuple(range(first, last + 1)):
            raise InputError(f"config.model.pyramid is {self.pyramid}, but must count up by one.")
        if anchors.negative_below > anchors.positive_from:
            raise InputError("config.model.anchors.negative_below must not exceed positive_from.")
        is_random = self.backbone == "small_cnn" or not (self.weights or callable(self.backbone))
        if is_random and (self.frozen_norm or self.frozen_stages):
            raise InputError(
                "A backbone without pretrained weights cannot be frozen. Set "
                "--config.model.frozen_norm=False --config.model.frozen_stages=0."
            )
        if self.weights_format != "timm" and self.backbone not in ("resnet50", "resnet101"):
            raise InputError("Detectron2's weights need the backbone resnet50 or resnet101.")
        is_described = self.weights not in ("", "imagenet") and not self.is_from_detectron2
        if self.detector == "detr" and not (is_described and self.backbone == "resnet50"):
            raise InputError(
                "A DETR takes its architecture from config.model.weights, such as "
                "facebook/detr-resnet-50. Do not set model.backbone or model.weights_format."
            )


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

    # Updates of the weights. The run of a detector that was scored without training has 0.
    steps: int = setting(1000, minimum=0, on_resume="adjustable")
    data: BoxDataConfig = field(default_factory=BoxDataConfig)
    model: DetectorConfig = part(DetectorConfig)
    loss: LossConfig = part(LossConfig)
    inference: InferenceConfig = field(default_factory=InferenceConfig)

    def validate(self) -> None:
        GradientConfig.validate(self)
        if not isinstance(self.data, BoxDataConfig):
            raise InputError(
                "The parts of a detector that may be custom are config.model, its backbone, "
                "config.loss and config.optimizer."
            )
        if self.hierarchy.withhold:
            raise InputError("config.hierarchy.withhold is for classifiers.")
        if not self.data.short_sides:
            raise InputError("config.data.short_sides needs at least one value.")

    def follow_detectron2(self) -> None:
        """Matches Detectron2's behaviour wherever the defaults differ from it."""
        is_retinanet = self.model.detector == "retinanet"
        self.data.padding = self.data.crowds = "background"
        self.data.keep_empty = False
        self.model.anchors.tie_tolerance = 0.0
        self.model.regions.pool_samples = 0
        self.model.initial_positives = 50.0  # 100 for the two images of each of its GPUs.
        self.inference.clip_first = not is_retinanet
