"""Your own texts and taxonomy: a head on MiniLM. It can start from the classes' names alone.

    python train.py --config configs/text.py[:VARIANT,...] \
        --config.data.path=TABLE_OR_FOLDER --config.hierarchy.source=TAXONOMY

The table has a column of texts and one of labels, which may be blank. A loss combines with
"finetune", which trains the encoder too and wants an accelerator. docs/text.md has the rest.
"""

from hierjax.config.text import TextConfig
from hierjax.config.variants import choose_variants, classification_methods


def get_config(variant: str = "leaf_focused") -> TextConfig:
    method, is_frozen = choose_variants(
        variant, classification_methods(), {"frozen": True, "finetune": False}
    )
    config = TextConfig(steps=1000, batch_size=512, balance_classes=True)

    config.optimizer.learning_rate = 2e-3
    config.optimizer.weight_decay = 0.05
    config.optimizer.backbone_lr_scale = 1.0 if is_frozen else 0.01
    if not is_frozen:
        config.model.frozen, config.model.dropout = False, 0.1
        config.steps, config.batch_size, config.checkpoint_every = 1500, 32, 500
        config.optimizer.warmup_steps = 100
    method(config)
    return config
