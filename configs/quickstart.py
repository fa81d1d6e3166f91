"""A small CNN on 5,000 bundled Fashion-MNIST images. It needs no network.

python train.py --config configs/quickstart.py[:flat]
"""

from hierjax.config.classification import ClassificationConfig
from hierjax.config.variants import choose_variant, classification_methods


def get_config(variant: str = "leaf_focused") -> ClassificationConfig:
    config = ClassificationConfig(steps=800, batch_size=64, eval_every=200, checkpoint_every=200)
    config.hierarchy.source = "fashion_mnist"

    config.data.dataset = "fashion_mnist_sample"
    config.data.eval_split = "test"
    config.data.keep_copies = True  # A published split is scored as it is.
    config.data.image_size = 28
    config.data.min_crop_area = config.data.eval_crop = 1.0
    config.data.flip = False

    config.model.backbone = "small_cnn"
    config.model.weights = ""
    config.model.widths = (16, 32, 64)

    config.optimizer.learning_rate = 5e-3
    config.optimizer.warmup_steps = 50
    config.optimizer.weight_decay = 0.05
    choose_variant(variant, classification_methods())(config)
    return config
