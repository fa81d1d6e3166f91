"""Faster R-CNN on COCO: Table 3 of Shkodrani et al. (2021), with Detectron2's settings.

    python train.py --config configs/faster_rcnn_coco.py --config.data.path=COCO

COCO holds annotations/, train2017/ and val2017/. Without a path, TFDS provides the data.

Variants: r50_1x (the default), which trains three levels, and r50_1x_flat.

Not rerun. `make compare` holds the network, losses, optimiser and detections to Detectron2's.
These differences from the authors' set-up remain; docs/paper.md has the measured sizes:
- The ImageNet weights are torchvision's, not MSRA's, unless config.model.weights names those.
- The built-in hierarchy is not theirs.
- Above level 0, candidates for NMS are chosen by their group's score, not by their class's.
- A batch is padded to one of a few shapes, not to the larger of a GPU's two images.
- The box head's losses are a mean per image, not per GPU. They differ if an image has fewer than
  512 regions to sample.
- The warm-up is one step ahead, so its rates are up to 0.1% higher.
- Batches, flips, samples and the new layers' weights are other random draws. Each epoch shows
  every image.
"""

from hierjax.config.common import HierarchyConfig, LossConfig, OptimizerConfig
from hierjax.config.detection import (
    AnchorConfig,
    BoxDataConfig,
    DetectionConfig,
    DetectorConfig,
    InferenceConfig,
)
from hierjax.config.variants import choose_variant

VARIANTS = {"r50_1x": "exponential", "r50_1x_flat": "flat"}


def get_config(variant: str = "r50_1x") -> DetectionConfig:
    config = DetectionConfig(
        steps=90_000,
        batch_size=16,
        eval_every=10_000,
        checkpoint_every=2500,
        optimizer=OptimizerConfig(
            name="sgd",
            learning_rate=0.02,
            schedule="piecewise",
            warmup_steps=1000,
            drop_steps=(60_000, 80_000),
            weight_decay=1e-4,
        ),
        hierarchy=HierarchyConfig(source="coco"),
        data=BoxDataConfig(dataset="coco/2017:1.1.0", shapes=3),
        model=DetectorConfig(
            detector="faster_rcnn",
            weights="timm/resnet50.tv_in1k",
            pyramid=(2, 3, 4, 5, 6),
            anchors=AnchorConfig(scales=(1.0,), negative_below=0.3, positive_from=0.7),
        ),
        loss=LossConfig(weighting=choose_variant(variant, VARIANTS), levels=3, decay=0.5),
        # Room for every score above 0.05: a proposal's softmax has fewer than 20.
        inference=InferenceConfig(levels=3, max_candidates=20_000),
    )
    config.follow_detectron2()
    config.data.keep_copies = True  # A published split is scored as it is.
    return config
