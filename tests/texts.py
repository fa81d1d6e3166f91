"""A few texts of our own, for MiniLM, and made-up ones that a tiny encoder can tell apart."""

import csv
import json
import shutil

import numpy as np
import safetensors.numpy

from tests.models.test_text_encoder import STORED

TOPICS = {"bank": ["lost_card", "transferMoney"], "home": ["cooking", "gardening"]}
SENTENCES = {
    "lost_card": "I cannot find my visa anywhere",
    "transferMoney": "wire fifty dollars to my sister",
    "cooking": "how long should I roast a chicken",
    "gardening": "when do I prune my roses",
}

# Each class's texts mostly repeat the letter of its name, since the tiny encoder reads letters.
LETTERS = {"front": ["aaa", "ddd"], "back": ["ooo", "xxx"]}


def letter_texts(count, seed=0, classes=("aaa", "ddd", "ooo", "xxx")):
    rng, labels = np.random.default_rng(seed), np.resize(classes, count).tolist()
    words = ([*[label] * 4, "".join(rng.choice([*"ghjkmpquvw"], 3))] for label in labels)
    return [" ".join(rng.permutation(own)) for own in words], labels


def write_letter_encoder(folder):
    """A BERT of one small block, whose embedding of a text is about the counts of its letters."""
    shutil.copytree(STORED / "bert", folder, dirs_exist_ok=True)
    config = json.loads((folder / "config.json").read_text())
    config |= {"hidden_size": 32, "num_hidden_layers": 1}
    (folder / "config.json").write_text(json.dumps(config))
    rng, tensors = np.random.default_rng(0), {}
    for name, old in safetensors.numpy.load_file(folder / "model.safetensors").items():
        noise = 0.005 * rng.standard_normal([32 if side == 8 else side for side in old.shape])
        if "word_embeddings" in name:  # After four special tokens, each letter comes twice.
            noise[4:] += np.tile(np.eye(26, 32), (2, 1))
        if ".layer.1." not in name:
            tensors[name] = (noise + name.endswith("LayerNorm.weight")).astype(np.float32)
    safetensors.numpy.save_file(tensors, folder / "model.safetensors")
    return folder


def write_table(path, **columns):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([columns, *zip(*columns.values(), strict=True)])
    return path


def write_taxonomy(folder, taxonomy=LETTERS):
    (path := folder / "taxonomy.json").write_text(json.dumps(taxonomy))
    return path
