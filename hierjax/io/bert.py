"""A text encoder as `transformers` or sentence-transformers saves it: configs, tokens, tensors."""

import dataclasses
import json
import os
from typing import Any

import numpy as np

from hierjax.errors import InputError, check_choice
from hierjax.io.documents import read_json
from hierjax.io.hub import find_model_folder, interpreting_config, read_config
from hierjax.io.torch_weights import join_attention, read_flax_tensors

_FILES = ("config.json", "*_config.json", "config_*.json", "*/config.json", "modules.json")
# Each kind of model, and whether its positions count on from the id of its padding token.
_MODEL_TYPES = {
    "bert": False,
    "distilbert": False,
    "roberta": True,
    "xlm-roberta": True,
    "camembert": True,
    "mpnet": True,
}
_DISTILBERT_KEYS = {
    "dim": "hidden_size",
    "n_layers": "num_hidden_layers",
    "n_heads": "num_attention_heads",
    "hidden_dim": "intermediate_size",
    "activation": "hidden_act",
}
_POOLINGS = {"mean_tokens": "mean", "cls_token": "cls", "max_tokens": "max"}
# From their names to ours, in this order.
_RENAMINGS = {
    r"^(bert|distilbert|roberta|mpnet)\.": "",
    r"^embeddings\.(word|position|token_type)_embeddings\.weight": r"\1s",
    r"^encoder\.relative_attention_bias\.weight": "offsets",
    r"^embeddings\.LayerNorm": "norm",
    r"^(encoder|transformer)\.layer": "blocks",
    r"attention\.(self\.query|attn\.q|q_lin)": "query",
    r"attention\.(self\.key|attn\.k|k_lin)": "key",
    r"attention\.(self\.value|attn\.v|v_lin)": "value",
    r"attention\.(output\.dense|attn\.o|out_lin)": "mix",
    r"attention\.(output\.)?LayerNorm|sa_layer_norm": "norm1",
    r"output\.LayerNorm|output_layer_norm": "norm2",
    r"intermediate\.dense|ffn\.lin1": "widen",
    r"output\.dense|ffn\.lin2": "narrow",
    r"(norm\d?)\.(weight|gamma)": r"\1.scale",
    r"beta$": "bias",
    r"weight$": "kernel",
}
_UNUSED = r"(pooler|cls|lm_head|(pre_)?classifier|qa_outputs)\.|vocab_|.*_ids$"


@dataclasses.dataclass(frozen=True, kw_only=True)
class EncoderSpec:
    """A text encoder's architecture, and how its tokens become one vector."""

    width: int
    depth: int
    heads: int
    mlp_width: int
    epsilon: float
    vocabulary: int
    first_position: int  # The row of the stored positions that the first token takes.
    offset_buckets: int  # Of MPNet's relative positions. 0 for none.
    max_length: int  # In tokens. The rest of a text is cut off.
    lower_case: bool
    pooling: str  # "mean", "cls" or "max"
    normalise: bool


def read_encoder_spec(source: str) -> EncoderSpec:
    """From a repository or a folder. Without a pipeline of its own, tokens are averaged."""
    folder = find_model_folder(source, _FILES) or os.curdir
    config = {_DISTILBERT_KEYS.get(key, key): x for key, x in read_config(folder).items()}
    with interpreting_config(source, "text encoder"):
        return _spec_of(config, folder)


def read_tokenizer(source: str, spec: EncoderSpec) -> str:
    """The text of a `tokenizer.json` that also strips, lower-cases and cuts as `spec` says."""
    document = read_config(source, "tokenizer.json")
    steps = [{"type": "Strip", "strip_left": True, "strip_right": True}]
    steps += [{"type": "Lowercase"}] if spec.lower_case else []
    steps += filter(None, [document.get("normalizer")])
    document["normalizer"] = {"type": "Sequence", "normalizers": steps}
    document["truncation"] = {"direction": "Right", "strategy": "LongestFirst", "stride": 0}
    document["truncation"]["max_length"] = spec.max_length
    return json.dumps(document | {"padding": None})


def read_encoder_tensors(source: str, spec: EncoderSpec) -> dict[str, np.ndarray]:
    """The weights under our names and in Flax's layouts."""
    tensors = read_flax_tensors(source, _RENAMINGS, _UNUSED)
    try:
        join_attention(tensors)
        # A text is a single segment, so its token type is a constant of every position.
        positions = tensors["positions"][spec.first_position :][: spec.max_length]
        tensors["positions"] = positions + tensors.pop("token_types", [0])[0]
    except (KeyError, ValueError) as error:
        raise InputError(f"The weights of {source} do not fit its config.json: {error}.") from None
    return tensors


def _spec_of(config: dict[str, Any], folder: str) -> EncoderSpec:
    kind = config.get("model_type", "")
    check_choice(kind, _MODEL_TYPES, "model_type")
    check_choice(config.get("hidden_act", "gelu"), ("gelu",), "hidden_act")
    check_choice(
        config.get("position_embedding_type", "absolute"), ("absolute",), "position_embedding_type"
    )
    if config.get("is_decoder") or config["hidden_size"] % config["num_attention_heads"]:
        raise InputError("it is a decoder, or its heads do not divide its width.")
    if _optional(folder, "config_sentence_transformers.json").get("default_prompt_name"):
        raise InputError("it puts a prompt before every text.")
    first = int(config.get("pad_token_id", 1)) + 1 if _MODEL_TYPES[kind] else 0
    sentences = _optional(folder, "sentence_bert_config.json")
    length = sentences.get("max_seq_length")
    length = length or _optional(folder, "tokenizer_config.json").get("model_max_length", np.inf)
    pooling, normalise = _pipeline(folder)
    return EncoderSpec(
        width=int(config["hidden_size"]),
        depth=int(config["num_hidden_layers"]),
        heads=int(config["num_attention_heads"]),
        mlp_width=int(config["intermediate_size"]),
        epsilon=float(config.get("layer_norm_eps", 1e-12)),
        vocabulary=int(config["vocab_size"]),
        first_position=first,
        offset_buckets=int(config["relative_attention_num_buckets"]) if kind == "mpnet" else 0,
        max_length=int(min(length, config["max_position_embeddings"] - first)),
        lower_case=bool(sentences.get("do_lower_case")),
        pooling=pooling,
        normalise=normalise,
    )


def _pipeline(folder: str) -> tuple[str, bool]:
    """The pooling, and whether a unit norm follows it."""
    if not os.path.exists(path := os.path.join(folder, "modules.json")):
        return "mean", False
    modules = read_json(path)
    steps = [module["type"].rpartition(".")[2] for module in modules]
    if steps[:2] != ["Transformer", "Pooling"] or steps[2:] not in ([], ["Normalize"]):
        raise InputError(
            f"its steps are {', '.join(steps)}. Only Transformer, Pooling and Normalize are read."
        )
    config = read_config(folder, f"{modules[1]['path']}/config.json")
    flags = [key for key, is_set in config.items() if key.startswith("pooling_mode_") and is_set]
    modes = [key.removeprefix("pooling_mode_") for key in flags] or np.ravel(config["pooling_mode"])
    pooling = " and ".join(_POOLINGS.get(mode, mode) for mode in modes)
    check_choice(pooling, _POOLINGS.values(), "pooling")
    return pooling, "Normalize" in steps


def _optional(folder: str, name: str) -> dict[str, Any]:
    return read_config(folder, name) if os.path.exists(os.path.join(folder, name)) else {}
