"""Table 2 of "United We Learn Better": a ResNet-18 on iNaturalist-19. Not rerun in full.

    python train.py --config configs/inaturalist19.py[:VARIANT] \
        --config.data.path=IMAGES --config.hierarchy.source=inaturalist19_isa.txt \
        --config.data.train_split=SPLITS/train --config.data.eval_split=SPLITS/val
    python eval.py --workdir RUN --checkpoint best --config.data.eval_split=SPLITS/test

The paper follows Bertinetto et al., who split the images anew. Their taxonomy and their lists of
files are at github.com/fiveai/making-better-mistakes. With the challenge's own train2019.json and
val2019.json as the splits, the taxonomy in those files is the default.

    Row of the table                 Variant
    Cross-entropy                    flat
    Bertinetto et al., HXE           hxe_0.1, hxe_0.5
    Ours, as Eq. 1 and 5 state it    leaf_focused, hierarchy_focused
    Ours, as the released code does  logit_sum_leaf_focused, logit_sum_hierarchy_focused

Further baselines are soft_labels, conditional, focal, hie, ensemble, soft_max_margin and bilt.

These differences from the authors' set-up remain:
- The paper states no optimiser or schedule. These are the defaults in the authors' code.
- HXE is not divided by a constant of the tree, as it is in the code of Bertinetto et al.
- Images are stretched as they are loaded, and not saved again as JPEG. Crops are then resized
  bicubically, not bilinearly, and one that does not fit is shrunk rather than drawn again.
- Pixels are normalised with ImageNet's means and deviations, not iNaturalist's.
- Batch norms see the whole batch, not each GPU's share. The new layer starts from Flax's
  initialiser, and batches, crops and dropout are other random draws.
- Each epoch shows every image. Their code drops the last part-filled batch, in scoring too.
- A run reports its last step, or its best by top-1 error.
"""

from hierjax.config.classification import ClassificationConfig
from hierjax.config.variants import choose_variant, classification_methods


def get_config(variant: str = "leaf_focused") -> ClassificationConfig:
    config = ClassificationConfig(steps=200_000, batch_size=256, eval_every=5000, log_every=100)

    config.model.backbone = "resnet18"
    config.model.weights = "timm/resnet18.tv_in1k"
    config.model.dropout = 0.5

    config.data.keep_copies = True  # A published split is scored as it is.
    config.data.stretch, config.data.eval_crop = True, 1.0

    config.optimizer.name = "torch_amsgrad"
    config.optimizer.learning_rate = 1e-5
    config.optimizer.schedule = "constant"
    choose_variant(variant, classification_methods())(config)
    return config
