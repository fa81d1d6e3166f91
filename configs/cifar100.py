"""CIFAR-100 with a five-level hierarchy: a head on a frozen ResNet-18, or a small CNN.

    python train.py --config configs/cifar100.py[:VARIANT,...] [--config.data.path=SHARDS]

The features are computed once, and each further loss then takes seconds; docs/results.md compares
them. Any loss combines with "mlp", a head with a hidden layer, or "cnn", a small CNN trained whole.

Without `data.path` the images come from TFDS, which needs TensorFlow once to prepare them
(`pip install tensorflow-cpu 'numpy<2.6'`).
"""

from hierjax.config.classification import ClassificationConfig
from hierjax.config.variants import choose_variants, classification_methods

MODELS = {name: name for name in ("linear", "mlp", "cnn")}


def get_config(variant: str = "leaf_focused") -> ClassificationConfig:
    method, model = choose_variants(variant, classification_methods(), MODELS)
    config = ClassificationConfig(steps=1500, batch_size=256, checkpoint_every=1500)
    config.hierarchy.source = "cifar100"

    config.data.dataset = "cifar100:3.0.2"
    config.data.eval_split = "test"
    config.data.keep_copies = True  # A published split is scored as it is.
    config.data.image_size = 96
    config.data.eval_crop = 1.0

    config.model.backbone = "resnet18"
    config.model.frozen = True
    config.model.dropout = 0.2
    config.model.hidden = (512,) if model == "mlp" else ()

    config.optimizer.learning_rate = 2e-3
    config.optimizer.weight_decay = 0.05
    if model == "cnn":
        config.steps, config.batch_size = 2000, 64
        config.data.image_size, config.data.min_crop_area = 32, 1.0
        config.model.backbone, config.model.weights, config.model.frozen = "small_cnn", "", False
        config.model.widths, config.model.dropout = (16, 32, 96), 0.0
        config.optimizer.learning_rate, config.optimizer.warmup_steps = 1e-2, 100
    method(config)
    return config
