import re
import subprocess
import sys

import pytest

import hierjax
from hierjax.cli import main
from hierjax.config.help import meaning
from hierjax.io import progress
from hierjax.settings.schema import settings
from hierjax.training import load_config


@pytest.mark.slow
def test_the_version_and_each_help_load_no_heavy_package():
    script = """
import contextlib, sys
from hierjax.cli.main import _COMMANDS, main
for words in [["--version"], *([command, "--help"] for command in _COMMANDS)]:
    with contextlib.suppress(SystemExit):
        main(words)
print(*{name.partition(".")[0] for name in sys.modules})
"""
    output = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert output.startswith(f"hierjax {hierjax.__version__}\n")
    assert re.search(r"dinov2.*optimizer\.learning_rate=0\.002 +At its peak", output, re.DOTALL)
    heavy = {"flax", "optax", "orbax", "grain", "pandas", "sklearn", "matplotlib"}
    assert not heavy & set(output.splitlines()[-1].split())


def test_print_config_shows_variants_flags_and_the_settings_of_own_parts(capsys):
    assert main(["train", "--config=cifar100:bilt", "--config.loss.gamma=3", "--print-config"]) == 0
    output = capsys.readouterr().out
    assert "linear, mlp, cnn" in output
    assert re.search(r"loss\.gamma=3\.0 +The sharpness", output)


@pytest.mark.parametrize("name", ["image_folder", "embeddings:soft_max_margin", "hcoc", "table"])
def test_every_setting_has_a_meaning(name):
    assert not [item.name for item in settings(load_config(name)) if not meaning(item)]


def test_a_log_file_gets_progress_as_plain_lines(monkeypatch, capsys):
    monkeypatch.setattr(progress, "_SECONDS_BETWEEN_LINES", 0)
    with progress.progress("Training", 2000, "step") as bar:
        for steps in (1, 999, 1000):
            bar.update(steps)
    lines = capsys.readouterr().err
    assert re.fullmatch(r"(Training: [12],000 of 2,000 steps in [\d:]+, [\d:]+ left\n){2}", lines)
