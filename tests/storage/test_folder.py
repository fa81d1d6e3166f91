"""Whenever a writer is killed or fails, a folder is whole: all old or all new."""

import contextlib
import os
import shutil
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas
import pytest

from hierjax import InputError
from hierjax.cli import main
from hierjax.estimators import HierarchicalClassifier
from hierjax.paths import write_text
from hierjax.storage.atomic import finish_interrupted, replacing
from tests.vectors import tiny_flags

NAMES = ("arrays", "other.txt", "marker.json")
FILES = ("arrays/a", "arrays/deep/b", "other.txt", "marker.json")


def write(folder, text):
    with replacing(folder, NAMES, remove=NAMES) as aside:
        for name in FILES:
            write_text(aside / name, text)


def content(folder):
    files = (
        x
        for x in folder.rglob("*")
        if x.is_file() and "/." not in str(x.relative_to(folder.parent))
    )
    return {str(file.relative_to(folder)): file.read_text() for file in files}


@contextlib.contextmanager
def before_each_renaming(monkeypatch, action):
    def hooked(usual):
        return lambda *args, **options: (action(), usual(*args, **options))[1]

    with monkeypatch.context() as patch:
        for name in ("rename", "replace"):
            patch.setattr(os, name, hooked(getattr(os, name)))
        yield


@contextlib.contextmanager
def moments(monkeypatch, top):
    """Copies of `top` as a kill before each renaming would leave it."""
    copies = []

    def copy():
        copies.append(top.with_name(f"{top.name}-{len(copies)}"))
        with contextlib.suppress(shutil.Error):  # Orbax's threads may be moving a file.
            shutil.copytree(top, copies[-1], symlinks=True)

    with before_each_renaming(monkeypatch, copy):
        yield copies


@pytest.mark.parametrize("own", [{}, {"notes.txt": "mine"}], ids=["alone", "among other files"])
def test_a_kill_at_any_moment_leaves_the_old_or_the_new(tmp_path, monkeypatch, own):
    write(tmp_path / "top/model", "old")
    for name, text in own.items():
        (tmp_path / "top/model" / name).write_text(text)
    with moments(monkeypatch, tmp_path / "top") as copies:
        write(tmp_path / "top/model", "new")
    outcomes = []
    for folder in (copy / "model" for copy in copies):
        if (folder / "marker.json").exists():  # Even a reader that knows nothing sees no mixture.
            assert len({content(folder)[name] for name in FILES}) == 1
        finish_interrupted(folder)
        outcomes.append(content(folder)["marker.json"])
        assert content(folder) == dict.fromkeys(FILES, outcomes[-1]) | own
        write(folder, "again")
        assert content(folder) == dict.fromkeys(FILES, "again") | own
        assert not list(folder.parent.rglob(".*"))
    assert outcomes == sorted(outcomes, reverse=True)
    assert set(outcomes) == {"old", "new"}


@pytest.mark.parametrize("own", [{}, {"notes.txt": "mine"}], ids=["alone", "among other files"])
def test_an_error_at_any_moment_leaves_the_old(tmp_path, monkeypatch, own):
    write(tmp_path / "model", "old")
    for name, text in own.items():
        (tmp_path / "model" / name).write_text(text)
    for failing in range(100):
        calls = iter(range(100))

        def fail(calls=calls, failing=failing):
            if next(calls) == failing:
                raise RuntimeError("The disk is gone.")

        with contextlib.suppress(RuntimeError), before_each_renaming(monkeypatch, fail):
            write(tmp_path / "model", "new")
            break
        assert content(tmp_path / "model") == dict.fromkeys(FILES, "old") | own
    assert failing > len(FILES)


def test_a_first_write_that_fails_leaves_no_folder(tmp_path):
    def write_half():
        with replacing(tmp_path / "model", NAMES) as aside:
            write_text(aside / "other.txt", "new")
            raise RuntimeError("The model is gone.")

    with pytest.raises(RuntimeError):
        write_half()
    assert not list(tmp_path.iterdir())


def test_writers_take_turns(tmp_path):
    write(tmp_path / "model", "first")
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda text: write(tmp_path / "model", text), "abcdefgh"))
    assert len(set(content(tmp_path / "model").values())) == 1


def test_links_stay_links_and_the_working_directory_stays_where_it_is(tmp_path, monkeypatch):
    write(tmp_path / "real", "old")
    (tmp_path / "link").symlink_to("real")
    (tmp_path / "real/other.txt").rename(tmp_path / "elsewhere.txt")
    (tmp_path / "real/other.txt").symlink_to(tmp_path / "elsewhere.txt")
    write(tmp_path / "link", "new")
    assert (tmp_path / "link").is_symlink()
    assert (tmp_path / "elsewhere.txt").read_text() == "new"
    write_text(tmp_path / "real/other.txt", "newer")
    assert (tmp_path / "elsewhere.txt").read_text() == "newer"

    write(tmp_path / "here", "old")
    monkeypatch.chdir(tmp_path / "here")
    write(".", "new")
    assert sorted(os.listdir()) == sorted(NAMES)


def test_a_failed_save_leaves_the_model_that_was_there(tmp_path, monkeypatch):
    features, labels = np.eye(4).repeat(5, axis=0), np.arange(20) // 5
    model = HierarchicalClassifier(hidden_layer_sizes=(), steps=20).fit(features, labels)
    model.save(tmp_path)
    expected = model.predict_proba(features)

    def full_disk(*args, **options):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("hierjax.estimators.base.write_json", full_disk)
    with pytest.raises(InputError, match="No space left"):
        model.fit(features, labels[::-1]).save(tmp_path)
    loaded = HierarchicalClassifier.load(tmp_path)
    np.testing.assert_array_equal(loaded.predict_proba(features), expected)


@pytest.mark.usefixtures("without_pages")
@pytest.mark.parametrize("kind", ["table", "sweep", "export"])
def test_the_same_command_goes_on_after_a_kill_at_any_moment(kind, vectors, tmp_path, monkeypatch):
    arrays, flags = np.load(vectors / "train.npz"), tiny_flags(vectors, steps=2)
    table = pandas.DataFrame(arrays["features"], columns=[*"abcdef"]).assign(label=arrays["labels"])
    table.to_csv(tmp_path / "t.csv", index=False)
    command = {
        "table": f"train --config table:linear --config.data.path={tmp_path}/t.csv "
        "--config.model.steps=5 --workdir",
        "sweep": f"sweep --config embeddings --seeds 1 {' '.join(flags)} --workdir",
        "export": f"export --workdir {tmp_path}/run --output",
    }[kind].split()
    if kind == "export":
        assert main(["train", "--config=embeddings", f"--workdir={tmp_path}/run", *flags]) == 0
    (tmp_path / "top").mkdir()
    with moments(monkeypatch, tmp_path / "top") as copies:
        assert main([*command, f"{tmp_path}/top/out"]) == 0
    result = {"table": "metrics.json", "sweep": "summary.json", "export": "model.safetensors"}[kind]
    assert len(copies) > 5
    for copy in copies:
        assert main([*command, f"{copy}/out"]) == 0
        assert (copy / "out" / result).read_bytes() == (tmp_path / "top/out" / result).read_bytes()
