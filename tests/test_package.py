import graphlib
import importlib.metadata
import os
import re
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import grimp
import pytest

ROOT = Path(__file__).parents[1]


def python(*arguments, **options):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, **options)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_importing_is_light_and_leaves_jax_alone():
    script = """
import sys, jax
from jax._src import xla_bridge
settings = dict(jax.config.values)
import hierjax
assert not xla_bridge.backends_are_initialized()
assert settings.items() <= jax.config.values.items()
print(*{name.partition(".")[0] for name in sys.modules})
"""
    heavy = {"flax", "orbax", "tensorflow_datasets", "grain", "pandas", "sklearn", "matplotlib"}
    heavy |= {"chex", "optax"}
    assert not heavy & set(python("-c", script).split())


def test_no_modules_import_each_other_in_a_cycle():
    """Imports inside functions and for type checking count too."""
    graph = grimp.build_graph("hierjax", cache_dir=None)
    imports = {name: graph.find_modules_directly_imported_by(name) for name in graph.modules}
    assert "hierjax.data.images" in imports["hierjax.config.classification"]
    graphlib.TopologicalSorter(imports).prepare()  # Raises a CycleError that names the cycle.


@pytest.fixture(scope="module")
def site(tmp_path_factory):
    """A folder with nothing but the unpacked wheel, which must hold every file."""
    tmp_path = tmp_path_factory.mktemp("wheel")
    source, site = tmp_path / "source", tmp_path / "site"
    for folder in ("hierjax", "configs"):
        shutil.copytree(
            ROOT / folder, source / folder, ignore=shutil.ignore_patterns("__pycache__", ".*")
        )
    for file in ("pyproject.toml", "requirements.txt", "README.md", "LICENSE"):
        shutil.copy(ROOT / file, source)
    expected = {
        path.relative_to(source).as_posix() for path in source.glob("*/**/*") if path.is_file()
    }
    python("-m", "build", "--wheel", "--no-isolation", "--outdir", tmp_path, source)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        packed = {name for name in wheel.namelist() if ".dist-info/" not in name}
        wheel.extractall(site)
    assert packed == {f"hierjax/{name.removeprefix('hierjax/')}" for name in expected}
    return site


@pytest.mark.slow
def test_the_array_functions_need_only_what_jax_brings(site, tmp_path):
    for name in ("jax", "jaxlib", "numpy", "scipy", "ml_dtypes", "opt_einsum"):
        installed = importlib.metadata.distribution(name)
        for folder in {file.parts[0] for file in installed.files} - {".."}:
            (tmp_path / folder).symlink_to(installed.locate_file(folder))
    example = re.search(r"```python\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL)[1]
    script = f"""{example}
import importlib.util
assert importlib.util.find_spec("flax") is None
hj.multilevel_focal_loss(logits, labels, hierarchy, weights)
hj.detection.multilevel_nms(logits[:, :4], jax.nn.sigmoid(logits), hierarchy, num_levels=1)
"""
    python("-S", "-c", script, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})


@pytest.mark.slow
def test_the_wheel_trains_outside_the_checkout(site, tmp_path):
    script = """
import hierjax.cli, hierjax.config.parsing as parsing
print(parsing.find_config("quickstart")[0])
short = ["--config.steps=1", "--config.model.widths=4"]
raise SystemExit(hierjax.cli.main(["train", "--config", "quickstart", *short]))
"""
    output = python("-c", script, cwd=tmp_path, env={**os.environ, "PYTHONPATH": str(site)})
    assert output.startswith(str(site / "hierjax" / "configs"))
