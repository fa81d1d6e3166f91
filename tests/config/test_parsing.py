import json
import ntpath
import re

import pytest

from hierjax import InputError
from hierjax.config.parsing import load_config, split_variant
from hierjax.config.resolution import with_absolute_paths
from hierjax.config.stored import from_dict, to_dict
from hierjax.config.variants import classification_losses
from tests.config.overrides import apply_overrides


def quickstart(*flags):
    return apply_overrides(load_config("quickstart"), flags)


@pytest.mark.parametrize("name", ["quickstart", "cifar100", "inaturalist19", "image_folder"])
def test_every_variant_is_valid_and_survives_json(name):
    for variant in classification_losses():
        config = load_config(f"{name}:{variant}")
        config.validate()
        assert config.loss == classification_losses()[variant]
        assert from_dict(type(config), json.loads(json.dumps(to_dict(config)))) == config


@pytest.mark.parametrize("text", ["(0.7, 0.3)", "0.7,0.3", "[0.7, 0.3]", " 0.7, 0.3, "])
def test_tuples_however_they_are_typed(text):
    assert quickstart(f"--config.loss.level_weights={text}").loss.level_weights == (0.7, 0.3)


def test_flags_in_every_form():
    assert quickstart("--config.loss.level_weights=1").loss.level_weights == (1,)
    assert quickstart("--config.hierarchy.columns=order, family").hierarchy.columns == (
        "order",
        "family",
    )
    assert quickstart("--config.data.flip", "--config.steps", "7").data.flip is True
    assert quickstart("--config.data.flip=True", "--config.data.flip", "false").data.flip is False
    assert quickstart("--config.data.path=007").data.path == "007"


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("--config.stpes=3", "no setting 'stpes'. Did you mean 'steps'"),
        ("--config.learning_rate=3", "Did you mean 'optimizer.learning_rate'"),
        ("--config.steps=many", "--config.steps=many"),
        ("--config.steps=0", "at least 1"),
        ("--config.steps", "needs a value"),
        ("--config.optimizer.learning_rate=nan", "finite"),
        ("--config.loss.name=focl", "Did you mean 'focal'"),
        ("--config.loss.level_weights=leaf_focused", "level_weights"),
        ("--config.loss.level_weights=0.7 0.3", "level_weights"),
        ("--config.loss.level_weights=1,-1", "each element must be at least 0"),
        ("--config.model.widths=1.5,2", "whole number"),
        ("--config.model.frozen=True", "needs pretrained weights"),
        ("stray", "Unknown argument 'stray'"),
    ],
)
def test_bad_flags(flag, message):
    with pytest.raises(InputError, match=re.escape(message)):
        quickstart(flag)


@pytest.mark.parametrize(
    ("name", "message"),
    [
        ("configs/quikstart.py", "Did you mean 'quickstart'"),
        ("quickstart:flt", "Did you mean 'flat'"),
    ],
)
def test_bad_names(name, message):
    with pytest.raises(InputError, match=message):
        load_config(name)


def test_paths_become_absolute_but_names_stay(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for name in ("photos", "train", "fashion_mnist"):
        (tmp_path / name).mkdir()
    config = with_absolute_paths(quickstart("--config.data.path=photos"))
    assert config.data.path == str(tmp_path / "photos")
    assert (config.data.train_split, config.hierarchy.source) == ("train", "fashion_mnist")


def test_the_colon_of_a_windows_drive_starts_no_variant(monkeypatch):
    monkeypatch.setattr("os.path.splitdrive", ntpath.splitdrive)
    assert split_variant(r"C:\work\mine.py") == (r"C:\work\mine.py", "")
    assert split_variant(r"C:\mine.py:flat,D:\more.py") == (r"C:\mine.py", r"flat,D:\more.py")
    assert split_variant("quickstart:flat") == ("quickstart", "flat")
