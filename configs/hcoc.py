"""HCOC, which finds its own hierarchy: on scikit-learn's digits, on a table, or on images.

    python train.py --config configs/hcoc.py [--config.data.path=TABLE_OR_FOLDER]
    python train.py --config configs/hcoc.py:images --config.data.path=FOLDER

A node is split only where that lowers the held-out risk. Variants: sahn (the default, also called
auto), bayesian and gng are the clusterings; narrow and narrow_no_overlap have 6 levels of nodes
8 wide; images and cifar100 use a frozen ImageNet ResNet-18. docs/hcoc.md has the rest.
"""

from hierjax.config.hcoc import HCOCConfig, HCOCModelConfig, ImageFeaturesConfig
from hierjax.config.variants import choose_variant


def get_config(variant: str = "sahn") -> HCOCConfig:
    def narrow(overlap: float) -> HCOCModelConfig:
        return HCOCModelConfig(
            hidden_layer_sizes=(8,), max_depth=6, mistake_focus=10.0, overlap=overlap
        )

    table = ImageFeaturesConfig()
    images = ImageFeaturesConfig("resnet18")
    cifar100 = ImageFeaturesConfig("resnet18", image_size=96, crop=1.0, eval_split="test")
    config = HCOCConfig()
    config.model, config.data.images = choose_variant(
        variant,
        {
            "sahn": (HCOCModelConfig(), table),
            "bayesian": (HCOCModelConfig(clustering="bayesian"), table),
            "gng": (HCOCModelConfig(clustering="gng"), table),
            "auto": (HCOCModelConfig(), table),
            "narrow": (narrow(overlap=2.0), table),
            "narrow_no_overlap": (narrow(overlap=1.0), table),
            "images": (HCOCModelConfig(), images),
            "cifar100": (HCOCModelConfig(), cifar100),
        },
    )
    config.data.keep_copies = config.data.images is cifar100  # A published split.
    return config
