"""A detector for your own boxes, small enough to train from scratch on a CPU.

    python train.py --config configs/small_detector.py --config.data.path=FOLDER

FOLDER holds images with COCO JSON, Pascal VOC or YOLO labels. The hierarchy is COCO's
`supercategory` field, unless --config.hierarchy.source names a taxonomy.

Variants: hierarchical (the default) and flat, both RetinaNet, and faster_rcnn.
docs/results.md has their results on a data set of chess pieces.
"""

from hierjax.config.common import LossConfig, OptimizerConfig
from hierjax.config.detection import (
    AnchorConfig,
    BoxDataConfig,
    DetectionConfig,
    DetectorConfig,
    InferenceConfig,
    RegionConfig,
)
from hierjax.config.variants import choose_variant

VARIANTS = {
    "hierarchical": ("retinanet", "leaf_focused"),
    "flat": ("retinanet", "flat"),
    "faster_rcnn": ("faster_rcnn", "exponential"),
}


def get_config(variant: str = "hierarchical") -> DetectionConfig:
    detector, weighting = choose_variant(variant, VARIANTS)
    anchors = AnchorConfig(size=16.0, scales=(1.0, 2**0.5), ratios=(2 / 3, 3 / 2))
    if detector == "faster_rcnn":
        anchors.negative_below, anchors.positive_from = 0.3, 0.6
    return DetectionConfig(
        steps=3000,
        batch_size=4,
        checkpoint_every=500,
        optimizer=OptimizerConfig(
            learning_rate=4e-3, warmup_steps=100, weight_decay=0.05, clip_norm=10.0
        ),
        # Many sizes put each object at many offsets from the anchors, which a small data set needs.
        data=BoxDataConfig(
            short_sides=tuple(range(172, 193)), eval_short_side=184, max_long_side=288
        ),
        model=DetectorConfig(
            detector=detector,
            backbone="small_cnn",
            widths=(16, 32, 48, 64, 64),
            depth=1,
            weights="",
            frozen_norm=False,
            frozen_stages=0,
            pyramid=(3, 4, 5, 6),
            pyramid_width=48,
            head_depth=1,
            anchors=anchors,
            regions=RegionConfig(
                anchor_samples=128,
                train_candidates=128,
                eval_candidates=256,
                proposals=128,
                samples=64,
                pool_size=5,
                pool_samples=1,
                width=128,
            ),
        ),
        loss=LossConfig(weighting=weighting),
        inference=InferenceConfig(score_threshold=0.01),
    )
