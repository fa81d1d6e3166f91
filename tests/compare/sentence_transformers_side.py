"""Runs beside PyTorch: saves tiny text encoders, and the embeddings that they and real ones give.

python -m tests.compare.sentence_transformers_side FOLDER
"""

import string
import sys
from pathlib import Path

import numpy as np
import tokenizers
import torch
import transformers as hf
from sentence_transformers import SentenceTransformer, models

from tests.compare.transformers_side import shaken
from tests.models.encoder_cases import PUBLISHED, TEXTS, TINY

PIECES = [start + x for start in ("", "##") for x in string.ascii_lowercase]
TOKENS = ["[CLS]", "[PAD]", "[SEP]", "[UNK]", *PIECES]
SHAPE = {"hidden_size": 8, "num_hidden_layers": 2, "num_attention_heads": 2}
SHAPE |= {"vocab_size": len(TOKENS), "max_position_embeddings": 160, "pad_token_id": 1}


def letter_tokenizer():
    """It keeps the letter case, so that a pipeline's own lower-casing shows."""
    vocabulary = {token: index for index, token in enumerate(TOKENS)}
    letters = tokenizers.BertWordPieceTokenizer(vocabulary, lowercase=False)
    return hf.PreTrainedTokenizerFast(
        tokenizer_object=letters._tokenizer,
        pad_token="[PAD]",
        model_max_length=150,
        model_input_names=["input_ids", "attention_mask"],
    )


def save_tiny_encoder(kind, pipeline, folder):
    mlp = {"hidden_dim" if kind == "distilbert" else "intermediate_size": 12}
    config = hf.AutoConfig.for_model(kind, **SHAPE, **mlp)
    shaken(hf.AutoModelForMaskedLM.from_config(config)).save_pretrained(folder)
    letter_tokenizer().save_pretrained(folder)
    if pipeline:
        pooling, normalise = pipeline
        length = 140 if kind == "mpnet" else 40
        network = models.Transformer(
            str(folder), max_seq_length=length, do_lower_case=kind == "bert"
        )
        steps = [network, models.Pooling(8, pooling), *[models.Normalize()] * normalise]
        SentenceTransformer(modules=steps).save(str(folder), create_model_card=False)
    return str(folder)


@torch.no_grad()
def main(folder):
    torch.manual_seed(0)
    sources = {kind: save_tiny_encoder(kind, x, folder / kind) for kind, x in TINY.items()}
    sources |= {name: name for name in PUBLISHED}
    found = {
        name: SentenceTransformer(x, device="cpu").encode(TEXTS, batch_size=2)
        for name, x in sources.items()
    }
    np.savez(folder / "embeddings.npz", **found)


if __name__ == "__main__":
    main(Path(sys.argv[1]))
