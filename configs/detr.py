"""DETR, pretrained on COCO: score it, use it, or fine-tune it on your own boxes.

    hierjax predict --config detr photo.jpg --draw drawn
    hierjax eval --config detr --config.data.path=COCO --workdir runs/detr
    hierjax train --config detr --config.data.path=FOLDER

The hierarchy is COCO's `supercategory` field, unless --config.hierarchy.source names a taxonomy.
Without data it is the built-in `coco`. config.model.weights may name any DETR that `transformers`
saved.

Variants: frozen (the default) suits a CPU. It takes images of up to 640 pixels, and trains the
transformer on the ResNet's features, which are computed once. full is for an accelerator. It has
the published sizes of up to 1,333 pixels, and trains the ResNet too.
"""

from hierjax.config.common import LossConfig, OptimizerConfig
from hierjax.config.detection import BoxDataConfig, DetectionConfig, DetectorConfig
from hierjax.config.variants import choose_variant


def get_config(variant: str = "frozen") -> DetectionConfig:
    is_full = choose_variant(variant, {"frozen": False, "full": True})
    config = DetectionConfig(
        steps=400,
        batch_size=2,
        checkpoint_every=200,
        optimizer=OptimizerConfig(
            learning_rate=1.5e-4,
            logits_lr_scale=20.0,
            warmup_steps=20,
            weight_decay=1e-4,
            clip_norm=0.1,
        ),
        data=BoxDataConfig(short_sides=(480,), eval_short_side=480, max_long_side=640, flip=False),
        model=DetectorConfig(detector="detr", weights="facebook/detr-resnet-50", frozen_stages=4),
        loss=LossConfig(weighting="leaf_focused"),
    )
    if is_full:
        config.steps, config.batch_size, config.model.frozen_stages = 5000, 8, 1
        config.checkpoint_every = 1000
        config.optimizer.learning_rate, config.optimizer.backbone_lr_scale = 1e-4, 0.1
        config.data = BoxDataConfig(short_sides=tuple(range(480, 801, 32)))
    return config
