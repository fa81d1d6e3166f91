"""The stored models and embeddings are written by tests/compare/test_sentence_transformers.py."""

import json
import shutil
from pathlib import Path

import jax
import jax.export
import numpy as np
import pytest

from hierjax import InputError
from hierjax.data.text_features import TextExtractor
from hierjax.models.text_encoder import padded
from tests.models.encoder_cases import MINILM, TEXTS, TINY

STORED = Path(__file__).with_name("encoders")


def largest_difference(folder, name):
    ours = TextExtractor(str(folder / name) if name in TINY else name)(TEXTS)
    return np.abs(ours - np.load(folder / "embeddings.npz")[name]).max()


@pytest.mark.parametrize("name", [*TINY, MINILM])
def test_embeddings_are_those_of_sentence_transformers(name):
    assert largest_difference(STORED, name) < 1e-3


@pytest.mark.slow
def test_it_traces_with_any_batch_and_length_and_ignores_what_is_masked():
    extractor = TextExtractor(str(STORED / "mpnet"))
    shape = jax.export.symbolic_shape("texts, tokens", constraints=["tokens <= 140"])
    inputs = [jax.ShapeDtypeStruct(shape, np.int32)] * 2
    exported = jax.export.export(jax.jit(extractor.embed))(extractor.weights, *inputs)
    ids = padded(extractor.tokenizer(TEXTS[:3]), 37)
    found = exported.call(extractor.weights, np.where(ids < 0, 9, ids), np.int32(ids >= 0))
    np.testing.assert_allclose(found, np.load(STORED / "embeddings.npz")["mpnet"][:3], atol=1e-4)


@pytest.mark.parametrize(
    ("file", "change", "message"),
    [
        ("modules.json", [{"type": "x.Dense"}], "steps are Transformer, Pooling, Normalize, Dense"),
        ("config.json", {"model_type": "t5"}, "no text encoder that hierjax knows.*'t5'"),
        ("config.json", {"hidden_act": "relu"}, "hidden_act"),
        ("config.json", {"position_embedding_type": "relative_key"}, "position_embedding_type"),
        ("config.json", {"num_hidden_layers": 1}, "do not fit its config.json: blocks.1"),
        ("config.json", {"hidden_size": None}, "lacks a setting, or has a bad one"),
        ("1_Pooling/config.json", {"pooling_mode_cls_token": True}, "not 'cls and mean'"),
        ("config_sentence_transformers.json", {"default_prompt_name": "query"}, "a prompt"),
        ("tokenizer.json", {"model": {"type": "Unheard"}}, "Cannot read the tokenizer.json"),
    ],
)
def test_what_would_give_other_embeddings_is_refused(tmp_path, file, change, message):
    path = shutil.copytree(STORED / "bert", tmp_path / "bert") / file
    old = json.loads(path.read_text())
    path.write_text(json.dumps(old + change if isinstance(old, list) else old | change))
    with pytest.raises(InputError, match=message):
        TextExtractor(str(tmp_path / "bert"))
