"""A DETR as `transformers` saves it: its architecture, and its weights under our names."""

import dataclasses

import numpy as np

from hierjax.errors import InputError
from hierjax.io.hub import interpreting_config, read_config
from hierjax.io.torch_weights import read_flax_tensors
from hierjax.settings.models import BACKBONES

_SUPPORTED = {
    "model_type": ("detr",),
    "activation_function": ("relu",),
    "position_embedding_type": ("sine",),
    "dilation": (False,),
    "use_timm_backbone": (True,),
    "backbone": tuple(name for name in BACKBONES if name.startswith("resnet")),
}
# From their names to ours, in this order. The ResNet keeps timm's names.
_RENAMINGS = {
    r"^model\.": "",
    r"^backbone\.conv_encoder\.model": "backbone",
    r"^input_projection": "projection",
    r"^query_position_embeddings\.weight": "queries",
    r"^decoder\.layernorm": "norm",
    r"^(encoder|decoder)\.layers": r"\1",
    r"^class_labels_classifier": "logits",
    r"^bbox_predictor\.layers": "box_layers",
    r"_attn_layer_norm": "_attn.norm",
    r"self_attn": "self_attention",
    r"encoder_attn": "cross_attention",
    r"q_proj": "query",
    r"k_proj": "key",
    r"v_proj": "value",
    r"out_proj": "mix",
    r"fc1": "widen",
    r"fc2": "narrow",
    r"final_layer_norm": "norm",
    r"norm\.weight": "norm.scale",
    r"^(?!backbone)(.*)\.weight": r"\1.kernel",
}


@dataclasses.dataclass(frozen=True, kw_only=True)
class DetrSpec:
    """A DETR's architecture, and the classes that its weights were trained on."""

    backbone: str
    width: int
    queries: int
    encoder: tuple[int, int, int]  # The layers, their heads, and the width of their MLPs.
    decoder: tuple[int, int, int]
    classes: tuple[str, ...]


def read_detr_spec(source: str) -> DetrSpec:
    """From the `config.json` of a repository, of a folder, or beside a `.safetensors` file."""
    config = read_config(source)
    config.setdefault("use_timm_backbone", True)
    with interpreting_config(source, "DETR"):
        for name, values in _SUPPORTED.items():
            if config.get(name) not in values:
                allowed = " or ".join(map(repr, values))
                raise InputError(f"its {name} is {config.get(name)!r}, and must be {allowed}.")
        encoder, decoder = (
            (config[f"{x}_layers"], config[f"{x}_attention_heads"], config[f"{x}_ffn_dim"])
            for x in ("encoder", "decoder")
        )
        names = config["id2label"]
        return DetrSpec(
            backbone=config["backbone"],
            width=config["d_model"],
            queries=config["num_queries"],
            encoder=encoder,
            decoder=decoder,
            classes=tuple(names[str(index)] for index in range(len(names))),
        )


def read_detr_tensors(source: str) -> dict[str, np.ndarray]:
    """The weights in Flax's layouts."""
    return read_flax_tensors(source, _RENAMINGS, unused=r".*num_batches_tracked$")
