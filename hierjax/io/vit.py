"""A vision transformer as `transformers` or timm saves it: its config, and its tensors."""

import dataclasses
import math
import re
from typing import Any

import numpy as np

from hierjax.errors import InputError, check_choice
from hierjax.io.hub import interpreting_config, per_channel, read_config
from hierjax.io.torch_weights import join_attention, read_flax_tensors

_MODEL_TYPES = ("vit", "dinov2", "dinov2_with_registers")
# timm's config gives only a name. For each size in it: the width, the depth and the heads.
_TIMM_SIZES = {
    "tiny": (192, 12, 3),
    "small": (384, 12, 6),
    "base": (768, 12, 12),
    "large": (1024, 24, 16),
    "huge": (1280, 32, 16),
}
_TIMM_NAME = re.compile(rf"vit_({'|'.join(_TIMM_SIZES)})_patch(\d+)_(\d+|dinov2|reg4_dinov2)")
# From either library's names to ours, in this order.
_RENAMINGS = {
    r"^(vit|dinov2|dinov2_with_registers)\.": "",
    r"^(embeddings\.patch_embeddings\.projection|patch_embed\.proj)": "patches",
    r"^(embeddings\.position_embeddings|pos_embed)": "positions",
    r"^(embeddings\.register_tokens|reg_token)": "registers",
    r"^embeddings\.": "",
    r"^encoder\.layer": "blocks",
    r"^layernorm": "norm",
    r"layernorm_before": "norm1",
    r"layernorm_after": "norm2",
    r"attention\.attention\.": "",
    r"attn\.qkv": "qkv",
    r"attention\.output\.dense|attn\.proj": "mix",
    r"intermediate\.dense|mlp\.(fc1|weights_in)": "widen",
    r"output\.dense|mlp\.(fc2|weights_out)": "narrow",
    r"(?:layer_scale|ls)(\d)\.\w+": r"gain\1",
    r"(norm\d?)\.weight": r"\1.scale",
    r"weight$": "kernel",
}
_UNUSED = r"(classifier|head|pooler)\.|mask_token"


@dataclasses.dataclass(frozen=True, kw_only=True)
class ViTSpec:
    """A transformer's architecture, and the preprocessing that its weights expect."""

    width: int
    depth: int
    heads: int
    mlp_width: int
    patch: int
    grid: int  # The patches along each side for which positions were learned.
    registers: int
    layer_scale: bool
    swiglu: bool = False
    qkv_bias: bool = True
    epsilon: float = 1e-6
    antialias: bool  # In resizing the positions.
    mean: tuple[float, ...]
    std: tuple[float, ...]
    image_size: int
    eval_crop: float
    stretch: bool

    def __post_init__(self) -> None:
        if self.width % self.heads:
            raise InputError(f"its {self.heads} heads do not divide its width, {self.width}.")


def read_vit_spec(source: str) -> ViTSpec:
    """From the config files of a repository, of a folder, or beside a `.safetensors` file."""
    config = read_config(source)
    with interpreting_config(source, "vision transformer"):
        return _of_timm(config) if "architecture" in config else _of_transformers(config, source)


def read_vit_tensors(source: str, spec: ViTSpec) -> dict[str, np.ndarray]:
    """The weights under our names and in Flax's layouts."""
    tensors = read_flax_tensors(source, _RENAMINGS, _UNUSED)
    try:
        join_attention(tensors)
        (positions,), (token,) = tensors["positions"], tensors.pop("cls_token")
        if len(positions) == spec.grid**2 + 1:  # The class token's position is a constant of it.
            token, positions = token + positions[:1], positions[1:]
        tensors["positions"] = positions.reshape(spec.grid, spec.grid, -1)
        tensors["tokens"] = np.concatenate([token, *tensors.pop("registers", ())])
        tensors["patches.kernel"] = tensors["patches.kernel"].reshape(-1, spec.width)
    except (KeyError, ValueError) as error:
        raise InputError(f"The weights of {source} do not fit its config.json: {error}.") from None
    return tensors


def _of_transformers(config: dict[str, Any], source: str) -> ViTSpec:
    kind = config.get("model_type", "")
    check_choice(kind, _MODEL_TYPES, "model_type")
    check_choice(config["hidden_act"], ("gelu",), "hidden_act")
    width, swiglu = int(config["hidden_size"]), bool(config.get("use_swiglu_ffn"))
    mlp_width = int(config["intermediate_size"] if kind == "vit" else width * config["mlp_ratio"])

    pixels = read_config(source, "preprocessor_config.json")
    is_cropped, size = pixels.get("do_center_crop"), pixels["size"]
    if (
        not pixels.get("do_rescale", True)
        or abs(255 * pixels.get("rescale_factor", 1 / 255) - 1) > 1e-6
    ):
        raise InputError("its pixels are not divided by 255.")
    side = _side(pixels["crop_size"] if is_cropped else size)
    is_normalised = pixels.get("do_normalize", True)
    return ViTSpec(
        width=width,
        depth=int(config["num_hidden_layers"]),
        heads=int(config["num_attention_heads"]),
        mlp_width=8 * math.ceil(int(mlp_width * 2 / 3) / 8) if swiglu else mlp_width,
        patch=int(config["patch_size"]),
        grid=int(config["image_size"]) // int(config["patch_size"]),
        registers=int(config["num_register_tokens"]) if kind.endswith("registers") else 0,
        layer_scale=kind != "vit",
        swiglu=swiglu,
        qkv_bias=bool(config.get("qkv_bias", True)),
        epsilon=float(config["layer_norm_eps"]),
        antialias=kind.endswith("registers"),
        mean=per_channel(pixels["image_mean"] if is_normalised else 0),
        std=per_channel(pixels["image_std"] if is_normalised else 1),
        image_size=side,
        eval_crop=min(side / _side(size), 1.0),
        stretch="height" in size if isinstance(size, dict) else not is_cropped,
    )


def _of_timm(config: dict[str, Any]) -> ViTSpec:
    name, pixels = config["architecture"], config["pretrained_cfg"]
    if not (parts := _TIMM_NAME.fullmatch(name)):
        raise InputError(
            f"{name} is not named like vit_base_patch16_224 or vit_base_patch14_dinov2."
        )
    if config.get("global_pool", "token") != "token":
        raise InputError("it does not classify by its class token.")
    width, depth, heads = _TIMM_SIZES[parts[1]]
    changed = dict(config.get("model_args", {}))
    width, depth = int(changed.pop("embed_dim", width)), int(changed.pop("depth", depth))
    heads = int(changed.pop("num_heads", heads))
    side = int(changed.pop("img_size", parts[3] if parts[3].isdecimal() else 518))
    if changed:
        raise InputError(f"its model_args set {', '.join(changed)}.")
    return ViTSpec(
        width=width,
        depth=depth,
        heads=heads,
        mlp_width=4 * width,
        patch=int(parts[2]),
        grid=side // int(parts[2]),
        registers=4 if "reg4" in name else 0,
        layer_scale="dinov2" in name,
        antialias=True,
        mean=per_channel(pixels["mean"]),
        std=per_channel(pixels["std"]),
        image_size=int(pixels["input_size"][-1]),
        eval_crop=min(float(pixels["crop_pct"]), 1.0),
        stretch=pixels.get("crop_mode") == "squash",
    )


def _side(size: int | dict[str, int | None]) -> int:
    sides = {side for side in size.values() if side} if isinstance(size, dict) else {size}
    if len(sides) != 1:
        raise InputError(f"its images are not square, but {size}.")
    return int(sides.pop())
