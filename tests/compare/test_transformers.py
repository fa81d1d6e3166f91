"""Vision transformers beside those of `transformers` and timm, in the environment PEERS_ENV.

STORE_RESULTS=1 also rewrites the small results that the ordinary suite holds.
"""

import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from hierjax.data.images import centre_crop
from hierjax.training import load_config
from hierjax.training.tasks.classification import ClassificationTask
from tests.models.test_vit import STORED, features_of, largest_difference
from tests.models.transformer_cases import PHOTO, PUBLISHED, TINY, TINY_SIZES


@pytest.fixture(scope="module")
def theirs(tmp_path_factory):
    folder = tmp_path_factory.mktemp("transformers")
    python = Path(os.environ["PEERS_ENV"]).resolve() / "bin/python"
    command = [python, "-m", "tests.compare.transformers_side", folder]
    subprocess.run(command, cwd=Path(__file__).parents[2], check=True)
    if os.environ.get("STORE_RESULTS"):
        shutil.copytree(folder, STORED, dirs_exist_ok=True)
    return folder


@pytest.mark.parametrize("name", [*TINY, *PUBLISHED])
def test_the_same_pixels_give_the_same_features(theirs, name):
    difference = largest_difference(theirs, name, PUBLISHED.get(name, TINY_SIZES))
    print(f"{name}: {difference:.1e}")
    assert difference < 1e-3


@pytest.mark.parametrize("name", PUBLISHED)
def test_a_photo_is_prepared_as_the_repository_says(theirs, name):
    config = load_config("image_folder:vit", [f"--config.model.weights={name}"])
    crops = ClassificationTask(config, hierarchy=object()).crops
    (ours,) = features_of(name, [centre_crop(Image.fromarray(PHOTO), crops)])
    expected = np.load(theirs / "features.npz")[f"{name} photo"]
    # We crop and resize in one pass, so pixels differ in rounding.
    difference = np.linalg.norm(ours - expected) / np.linalg.norm(expected)
    print(f"{name}: {difference:.1e} of the norm")
    assert difference < 1e-3
