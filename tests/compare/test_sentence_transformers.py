"""Text encoders beside those of sentence-transformers, in the environment PEERS_ENV.

STORE_RESULTS=1 also rewrites the small results that the ordinary suite holds.
"""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest

from tests.models.encoder_cases import MINILM, PUBLISHED, TINY
from tests.models.test_text_encoder import STORED, largest_difference


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoders")
    python = Path(os.environ["PEERS_ENV"]).resolve() / "bin/python"
    command = [python, "-m", "tests.compare.sentence_transformers_side", folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    if os.environ.get("STORE_RESULTS"):
        shutil.copytree(folder, STORED, dirs_exist_ok=True)
        found = np.load(folder / "embeddings.npz")
        np.savez(STORED / "embeddings.npz", **{name: found[name] for name in (*TINY, MINILM)})
    return folder


@pytest.mark.parametrize("name", [*TINY, *PUBLISHED])
def test_the_same_texts_give_the_same_embeddings(theirs, name):
    difference = largest_difference(theirs, name)
    print(f"{name}: {difference:.1e}")
    assert difference < 1e-3
