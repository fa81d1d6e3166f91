import itertools
import os
from pathlib import Path

import jax
import pytest

# Compiling is most of the suite's time. The tests of runs do without XLA's slower optimisations;
# those of kernels, the notebook and the wheel compile as a user's program does.
QUICKLY_COMPILED = {"cli", "estimators", "evaluation", "models", "release", "report", "training"}
QUICKLY_COMPILED |= {"storage"}
# Here a test's cases are file formats and settings, which cost next to nothing.
WITH_EVERY_CASE = {"config", "data", "hierarchy", "io", "predictions"}
MODULES_RUN = itertools.count(1)


def pytest_addoption(parser):
    parser.addoption(
        "--quick",
        action="store_true",
        help="leave out slow tests, those on real data, and all but one case of those that compile",
    )


def pytest_collection_modifyitems(config, items):
    if not config.getoption("--quick"):
        return
    kept = {}
    for item in items:
        if not (item.get_closest_marker("slow") or "shared" in item.fixturenames):
            is_cheap = item.path.parent.name in WITH_EVERY_CASE
            kept.setdefault(item.nodeid if is_cheap else item.nodeid.partition("[")[0], item)
    config.hook.pytest_deselected(items=list({*items} - {*kept.values()}))
    items[:] = kept.values()


@pytest.fixture(scope="session")
def shared():
    """The folder of real data sets, taxonomies and reference values."""
    if not os.environ.get("HIERJAX_TEST_DATA"):
        pytest.skip("needs real data: set HIERJAX_TEST_DATA")
    return Path(os.environ["HIERJAX_TEST_DATA"]).resolve()


@pytest.fixture(scope="session", autouse=True)
def _private_cache(tmp_path_factory):
    """Keeps features and compiled programs out of the user's own cache."""
    os.environ.setdefault("HIERJAX_CACHE", str(tmp_path_factory.mktemp("cache")))
    jax.config.update("jax_compilation_cache_dir", str(tmp_path_factory.mktemp("programs")))
    # Many tests compile the same small programs.
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.03)


@pytest.fixture(scope="module", autouse=True)
def _compile_effort(request):
    is_quick = request.config.getoption("--quick") or request.path.parent.name in QUICKLY_COMPILED
    jax.config.update("jax_disable_most_optimizations", is_quick)
    # Each loaded program takes memory mappings, and XLA crashes when Linux has none left to give.
    if next(MODULES_RUN) % 20 == 0:
        jax.clear_caches()


@pytest.fixture
def without_pages(monkeypatch):
    """Drawing report.html takes longer than training a tiny model."""
    monkeypatch.setattr("hierjax.report._page", lambda *args: "<footer>Report by hierjax")


@pytest.fixture(scope="session")
def photos(tmp_path_factory):
    """A folder with train/, val/ and taxonomy.csv, which tests must not change."""
    from tests.photos import write_photos

    return write_photos(tmp_path_factory.mktemp("photos"))


@pytest.fixture(scope="session")
def vectors(tmp_path_factory):
    """A folder with train.npz, val.npz, test.npz and taxonomy.csv, which tests must not change."""
    from tests.vectors import write_splits

    return write_splits(tmp_path_factory.mktemp("vectors"))
