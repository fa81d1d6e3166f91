import asyncio
import gc

import numpy as np
import pytest
from etils import epath
from orbax import checkpoint

from hierjax import InputError
from hierjax.storage.checkpoints import Checkpoints, load_tree, save_tree


def test_a_tree_comes_back_with_its_types(tmp_path):
    tree = {
        "a.b": np.float32([[1.5, -0.0]]),
        "deep": {"id": np.int64([2**40]), "step": np.int32(3)},
    }
    save_tree(tmp_path / "tree", tree)
    loaded = load_tree(tmp_path / "tree")
    np.testing.assert_array_equal(loaded["a.b"], tree["a.b"], strict=True)
    np.testing.assert_array_equal(loaded["deep"]["id"], tree["deep"]["id"], strict=True)
    assert loaded["deep"]["step"] == 3


def test_one_flipped_bit_is_noticed(tmp_path):
    save_tree(tmp_path / "tree", {"x": np.random.default_rng(0).integers(0, 256, 50_000, np.uint8)})
    largest = max((tmp_path / "tree").rglob("d/*"), key=lambda path: path.stat().st_size)
    data = bytearray(largest.read_bytes())
    data[len(data) // 2] ^= 1
    largest.write_bytes(data)
    with pytest.raises(InputError, match="damaged"):
        load_tree(tmp_path / "tree")


def test_a_run_whose_only_checkpoint_is_damaged_does_not_start_again_in_silence(tmp_path):
    checkpoints = Checkpoints(epath.Path(tmp_path))
    assert checkpoints.load_latest() is None
    (tmp_path / "5").mkdir()
    with pytest.raises(InputError, match="no earlier checkpoint"):
        checkpoints.load_latest()


@pytest.mark.slow
def test_only_the_failed_tasks_of_orbax_go_unreported(tmp_path, caplog):
    save_tree(tmp_path / "tree", {"x": np.zeros(1)})

    async def abandon(file):
        names = {}
        exec(compile("async def write(): raise ValueError('disk full')", file, "exec"), names)
        await asyncio.wait([asyncio.create_task(names["write"]())])

    for file in (checkpoint.__file__, "users_own.py"):
        asyncio.run(abandon(file))
    gc.collect()
    assert "users_own.py" in caplog.text
    assert checkpoint.__file__ not in caplog.text
