import os

from hierjax.data import cache


def test_making_room_spares_a_file_that_is_being_written(tmp_path, monkeypatch):
    monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path))
    monkeypatch.setenv("HIERJAX_CACHE_GB", "1e-9")
    (abandoned := tmp_path / "shards" / f"{'c' * 16}.tmp").parent.mkdir()
    abandoned.write_bytes(b"abandoned")
    os.utime(abandoned, (0, 0))

    def write_while_another_is_stored(file):
        file.write(b"first")
        file.flush()
        cache.store("shards", f"{'b' * 16}.bin", lambda other: other.write(b"second"))

    path = cache.store("shards", f"{'a' * 16}.bin", write_while_another_is_stored)
    assert path.read_bytes() == b"first"
    assert not abandoned.exists()
