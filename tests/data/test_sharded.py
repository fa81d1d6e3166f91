"""Shards give what the same examples give as files or arrays."""

import shutil

import numpy as np
import pytest
from etils.epath import backend

from hierjax import InputError
from hierjax.data.batches import BatchRequest
from hierjax.data.images import open_images
from hierjax.io.images.shard_files import Shard
from hierjax.settings.data import ImageDataSettings
from hierjax.training import train
from tests.photos import COLOURS, tiny_classifier
from tests.shards import WRITERS, write_parquet, write_webdataset
from tests.training.processes import final_state, train_command, two_hosts
from tests.training.test_buckets import Bucket

CLASSES = list(COLOURS)
every_format = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


def as_shards(photos, folder, write, splits=("train", "val"), **options):
    folder.mkdir(exist_ok=True)
    for split in splits:
        files = sorted((photos / split).glob("*/*"))
        for number, some in enumerate(np.array_split(files, 3)):
            labels = [CLASSES.index(file.parent.name) for file in some]
            columns = {name: list(map(of_file, some)) for name, of_file in options.items()}
            name = f"pets-{split.replace('val', 'validation')}-{number:05}-of-00003"
            write(folder / name, [file.read_bytes() for file in some], labels, CLASSES, **columns)
    return folder


def opened(path, **settings):
    return open_images(ImageDataSettings(path=str(path), image_size=8, **settings))


def assert_same_examples(ours, theirs):
    for first, second in zip(ours, theirs, strict=True):
        request = BatchRequest(np.arange(len(second))[::-1], training=True, seed=3)
        assert (len(first), first.classes) == (len(second), second.classes)
        np.testing.assert_equal(first.load(request), second.load(request))


@every_format
@pytest.mark.parametrize("eval_split", ["", "holdout"])
def test_images_equal_those_in_folders(photos, tmp_path, write, eval_split):
    shards = as_shards(photos, tmp_path, write)
    assert_same_examples(*(opened(x, eval_split=eval_split) for x in (shards, photos)))


def test_runs_and_hidden_files_among_the_shards_are_not_data(photos, tmp_path):
    as_shards(photos, tmp_path, write_parquet)
    run, scores = ("run.json", "examples.npz"), ("metrics.json", "evaluation/arrays.npz")
    names = [*(f"runs/pets/{x}" for x in run), *(f"scores/{x}" for x in scores)]
    for name in (*names, ".cache/a.npz", "._a.jpg"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).touch()
    assert_same_examples(opened(tmp_path), opened(photos))


@every_format
def test_embeddings_equal_those_in_an_array(tmp_path, write):
    rng = np.random.default_rng(0)
    vectors, labels = rng.normal(size=(60, 100)).astype("f4"), rng.integers(-1, 4, 60)
    vectors[1], labels[:2] = vectors[0] + 1e-3, 0
    (tmp_path / "shards").mkdir()
    write(tmp_path / "shards/all", list(vectors), labels.tolist(), CLASSES)
    np.savez(tmp_path / "all.npz", features=vectors, labels=np.array([*CLASSES, "-100"])[labels])
    assert_same_examples(opened(tmp_path / "shards"), opened(tmp_path / "all.npz"))


@pytest.mark.parametrize("write", [write_parquet, write_webdataset])
def test_a_bucket_gives_the_same(photos, tmp_path, write, monkeypatch):
    bucket = Bucket()
    bucket.store, bucket.pseudo_dirs = {}, [""]
    for file in as_shards(photos, tmp_path, write).iterdir():
        bucket.pipe(f"gs://bucket/pets/{file.name}", file.read_bytes())
    monkeypatch.setenv("EPATH_USE_TF", "false")
    monkeypatch.setattr(backend.fsspec_backend, "fs", lambda path: bucket)
    monkeypatch.setattr("fsspec.filesystem", {"gs": bucket}.__getitem__)
    assert_same_examples(opened("gs://bucket/pets"), opened(photos))


@every_format
def test_a_column_keeps_groups_together(photos, tmp_path, write):
    as_shards(photos, tmp_path, write, ["train"], site=lambda file: file.stem[-1])
    trained, held = (
        set(x.source.columns["site"][x.indices]) for x in opened(tmp_path, group="site")
    )
    assert held
    assert trained.isdisjoint(held)


def test_a_column_may_give_the_split(photos, tmp_path):
    splits = {"0": "test", "1": "val"}
    as_shards(
        photos, tmp_path, write_parquet, ["train"], split=lambda x: splits.get(x.stem[-1], "train")
    )
    assert [*map(len, opened(tmp_path))] == [32, 4]


def test_copies_of_training_images_are_not_scored(photos, tmp_path):
    as_shards(photos, tmp_path, write_webdataset)
    shutil.copy(tmp_path / "pets-train-00000-of-00003.tar", tmp_path / "pets-validation-9.tar")
    assert [*map(len, opened(tmp_path))] == [40, 21]


def test_a_second_start_reads_one_record_of_each_split(photos, tmp_path, monkeypatch):
    opened(as_shards(photos, tmp_path, write_webdataset))
    records, read = Shard.records, []
    monkeypatch.setattr(Shard, "records", lambda x: (read.append(x) or y for y in records(x)))
    opened(tmp_path)
    assert len(read) == 2


def test_two_labels_are_refused_with_settings_that_work(photos, tmp_path):
    as_shards(photos, tmp_path, write_parquet, category=lambda file: "pet")
    with pytest.raises(InputError, match=r"(?s)data\.label=label.*data\.label=category"):
        opened(tmp_path)
    assert_same_examples(opened(tmp_path, label="label"), opened(photos))


@every_format
@pytest.mark.parametrize("size", [1000, 4096])
def test_a_file_that_was_cut_short_is_refused(photos, tmp_path, write, size):
    shard = sorted(as_shards(photos, tmp_path, write).glob("*train*"))[1]
    shard.write_bytes(shard.read_bytes()[:size])
    with pytest.raises(InputError, match=shard.name):
        opened(tmp_path)


def test_a_shard_that_changes_under_a_run_is_refused(photos, tmp_path):
    examples, _ = opened(as_shards(photos, tmp_path, write_webdataset))
    shutil.copy(*sorted(tmp_path.glob("*train*"))[1::-1])
    with pytest.raises(InputError, match="has changed"):
        examples[0]


def test_parquet_beyond_the_cache_is_refused(photos, tmp_path, monkeypatch):
    monkeypatch.setenv("HIERJAX_CACHE", str(tmp_path / ".cache"))
    monkeypatch.setenv("HIERJAX_CACHE_GB", "1e-5")
    with pytest.raises(InputError, match="Raise HIERJAX_CACHE_GB"):
        opened(as_shards(photos, tmp_path, write_parquet))


@pytest.mark.slow
def test_two_hosts_on_shards_resume_and_match_one_on_folders(photos, tmp_path):
    config = tiny_classifier(photos, steps=6)
    train(config, tmp_path / "folders", report=False)
    config.data.path, config.steps = str(as_shards(photos, tmp_path / "data", write_webdataset)), 4
    train(config, tmp_path / "shards", report=False)
    command = [*train_command(config, tmp_path / "shards"), "--config.steps=6"]
    with two_hosts(command, HIERJAX_CACHE=str(tmp_path / "cache")) as hosts:
        for host in hosts:
            host.finish()
    np.testing.assert_allclose(
        *(
            np.concatenate([np.ravel(x) for x in final_state(tmp_path / run).values()])
            for run in ("shards", "folders")
        ),
        atol=1e-5,
    )
    assert len(list((tmp_path / "cache/shards").iterdir())) == 6
