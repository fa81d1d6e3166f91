"""RetinaNet on COCO: Table 1 of Shkodrani et al. (2021), with Detectron2's settings.

    python train.py --config configs/retinanet_coco.py:r50_1x --config.data.path=COCO

COCO holds annotations/, train2017/ and val2017/. Without a path, TFDS provides the data.

Variants: r50_1x (the default), r50_3x and r101_3x train three levels; each has a twin that ends in
_flat. Unions follow the paper's Eq. 4, so r50_1x_inclusion_exclusion is the same as r50_1x.

Not rerun. `make compare` holds the network, losses, optimiser and detections to Detectron2's.
These differences from the authors' set-up remain; docs/paper.md has the measured sizes:
- The ImageNet weights are torchvision's, not MSRA's, unless config.model.weights names those.
- The built-in hierarchy is not theirs, and a shallow class stays below the root.
- Above level 0, candidates for NMS are chosen by their group's score, not by their class's.
- Unions are taken three classes at a time, which is Eq. 4 without its rounding.
- A batch is padded to one of a few shapes, not to the larger of a GPU's two images.
- The running mean of positive anchors is over the whole batch, not over each GPU's.
- The warm-up is one step ahead, so its rates are up to 0.1% higher.
- Batches, flips and the new layers' weights are other random draws. Each epoch shows every image.
- The paper gives no schedule for ResNet-101. It is 3x here.
"""

from hierjax.config.common import HierarchyConfig, LossConfig, OptimizerConfig
from hierjax.config.detection import (
    BoxDataConfig,
    DetectionConfig,
    DetectorConfig,
    InferenceConfig,
)
from hierjax.config.variants import choose_variant

# The steps, and those at which the learning rate falls.
SHORT = 90_000, (60_000, 80_000)
LONG = 270_000, (210_000, 250_000)
FLAT, THREE_LEVELS = (1.0,), (0.8, 0.1, 0.1)

VARIANTS = {
    "r50_1x": ("resnet50", SHORT, THREE_LEVELS),
    "r50_1x_flat": ("resnet50", SHORT, FLAT),
    "r50_1x_inclusion_exclusion": ("resnet50", SHORT, THREE_LEVELS),
    "r50_3x": ("resnet50", LONG, THREE_LEVELS),
    "r50_3x_flat": ("resnet50", LONG, FLAT),
    "r101_3x": ("resnet101", LONG, THREE_LEVELS),
    "r101_3x_flat": ("resnet101", LONG, FLAT),
}


def get_config(variant: str = "r50_1x") -> DetectionConfig:
    backbone, (steps, drop_steps), level_weights = choose_variant(variant, VARIANTS)
    config = DetectionConfig(
        steps=steps,
        batch_size=16,
        eval_every=10_000,
        checkpoint_every=2500,
        optimizer=OptimizerConfig(
            name="sgd",
            learning_rate=0.01,
            schedule="piecewise",
            warmup_steps=1000,
            drop_steps=drop_steps,
            weight_decay=1e-4,
        ),
        hierarchy=HierarchyConfig(source="coco"),
        data=BoxDataConfig(dataset="coco/2017:1.1.0", shapes=3),
        model=DetectorConfig(backbone=backbone, weights=f"timm/{backbone}.tv_in1k"),
        loss=LossConfig(level_weights=level_weights),
        inference=InferenceConfig(levels=8),
    )
    config.follow_detectron2()
    config.data.keep_copies = True  # A published split is scored as it is.
    return config
