"""The published DETR beside that of `transformers`, in the environment PEERS_ENV.

Both compute in float64, because an undecided query can magnify the rounding of float32 past the
tolerance. STORE_RESULTS=1 also rewrites the small result that the ordinary suite holds.
"""

import os

import numpy as np
import pytest

from tests.compare.our_detectors import in_float64
from tests.models import detr_case as case

BATCHES = {"small": case.small_batch, "photos": lambda: case.photo_batch((640, 427), (450, 480))}


@pytest.mark.parametrize("name", BATCHES)
def test_a_padded_batch_gives_the_same_outputs_and_losses(name, tmp_path):
    batch = BATCHES[name]()
    theirs = case.their_results(os.environ["PEERS_ENV"], batch, tmp_path)
    if name == "small" and os.environ.get("STORE_RESULTS"):
        some = {key: x[:, case.STORED_QUERIES] if x.ndim else x for key, x in theirs.items()}
        np.savez_compressed(case.STORED, **some)
    with in_float64():
        ours = case.our_results(batch, "float64")
    differences = {key: np.abs(ours[key] - x).max() for key, x in theirs.items()}
    print(name, *(f"{key}: {x:.1e}" for key, x in differences.items()))
    assert max(differences.values()) < 1e-3
