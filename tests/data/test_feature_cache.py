import os
import socket

import numpy as np
import pytest

from hierjax.data import feature_cache
from hierjax.data.cache import cached
from hierjax.data.feature_cache import cached_features
from hierjax.errors import InputError, InputWarning
from tests.training.processes import LOOPBACK, started


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path / "cache"))
    return tmp_path / "cache"


def encode(keys, width=4):
    return (np.asarray(keys)[:, None] + np.arange(width) / 4).astype(np.float32)


def fetch(keys, encoder="ab", width=4, stop_after=np.inf):
    """The features of these keys, checked, and the keys that had to be computed."""
    keys, computed = np.asarray(keys, np.uint64), []

    def compute(indices):
        for block in np.array_split(keys[indices], 3):
            if len(computed) >= stop_after:
                raise KeyboardInterrupt
            computed.extend(block.tolist())
            yield encode(block, width)

    rows = cached_features(encoder, keys, compute, "text")
    np.testing.assert_array_equal(rows, encode(keys, width))
    return rows, computed


def test_each_example_is_computed_once_for_each_encoder():
    assert fetch([5, 3, 5, 9])[1] == [5, 3, 9]
    assert fetch([9, 1, 3, 20, 5])[1] == [1, 20]
    assert fetch([20, 3])[1] == []
    assert fetch([20, 3], encoder="cd")[1] == [20, 3]


def test_an_interrupted_job_goes_on_after_its_last_shard():
    with pytest.raises(KeyboardInterrupt):
        fetch(range(2000), stop_after=1100)
    assert fetch(range(2000))[1] == [*range(1024, 2000)]


def test_a_damaged_shard_is_computed_again(folder):
    fetch(range(600))
    shard = min(folder.rglob("*.npy"), key=os.path.getsize)
    shard.write_bytes(shard.read_bytes()[:-8])
    assert fetch(range(600))[1] == [*range(512, 600)]


def test_many_features_stay_on_disk_in_few_shards(folder, monkeypatch):
    monkeypatch.setattr(feature_cache, "_BYTES_IN_MEMORY", 1 << 20)
    keys = np.random.default_rng(0).permutation(512 * 40)
    for rows, _ in fetch(keys, width=256), fetch(keys, width=256):
        assert all(isinstance(block, np.memmap) for block in rows.blocks)
        assert len(rows.blocks) < 30
        np.testing.assert_array_equal(rows[np.array([9000, 2, 2])], encode(keys[[9000, 2, 2]], 256))


def test_the_limit_drops_what_was_used_longest_ago_and_only_our_files(folder, monkeypatch):
    monkeypatch.setenv("HIERJAX_CACHE_GB", "1e-5")
    cached("sketches", "0" * 16, lambda: {"x": np.zeros(300)})
    (folder / "sketches" / "mine.npy").write_bytes(bytes(20_000))
    fetch(range(150), "aa"), fetch(range(150), "bb")
    for path in folder.rglob("*.np?"):
        os.utime(path, (1, 1))
    fetch(range(150), "aa"), fetch(range(200), "cc")
    left = sorted(path.parent.name for path in folder.rglob("*.np?"))
    assert left == ["aa", "cc", "sketches"]
    assert (folder / "sketches" / "mine.npy").exists()
    with pytest.raises(InputError, match="Set HIERJAX_CACHE_GB=1"):
        fetch(range(5000), stop_after=600)
    monkeypatch.setenv("HIERJAX_CACHE_GB", "lots")
    with pytest.raises(InputError, match="positive number of gigabytes, not 'lots'"):
        fetch([1], "dd")


def test_a_cache_that_cannot_be_written_only_warns(folder):
    folder.write_text("")
    with pytest.warns(InputWarning, match="Could not cache the features"):
        assert fetch([1, 2])[1] == [1, 2]


_HOST = """
import sys, numpy as np
from hierjax.cli import cluster
from hierjax.data.feature_cache import cached_features

cluster.join(sys.argv[1], 2, int(sys.argv[2]))
keys, counts = np.arange(1501, dtype=np.uint64), []

def compute(indices):
    counts.append(len(indices))
    yield indices[:, None] + np.zeros(4)

for _ in range(2):
    assert (cached_features("ab", keys, compute, "text")[:] == keys[:, None]).all()
print("computed", sum(counts))
"""


@pytest.mark.slow
@pytest.mark.parametrize("second_cache", ["cache", "other"])
def test_two_hosts_compute_half_each(tmp_path, second_cache):
    fetch([2000])  # So that their caches differ, unless they are one.
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        command = ["-c", LOOPBACK + _HOST, f"127.0.0.1:{probe.getsockname()[1]}"]
    with (
        started([*command, 0]) as first,
        started([*command, 1], HIERJAX_CACHE=str(tmp_path / second_cache)) as second,
    ):
        assert "computed 751" in first.finish()
        assert "computed 751" in second.finish()
