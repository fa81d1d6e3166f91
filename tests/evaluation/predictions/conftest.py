import pytest

from hierjax.io.specs import called_by
from tests.evaluation.samples import CLASSES, LINEAGES


@pytest.fixture(autouse=True)
def _taxonomy(tmp_path, monkeypatch):
    """Each test runs in a folder with a taxonomy and a list of its classes, as a command would."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "tree.csv").write_text("\n".join(map(",".join, LINEAGES.values())))
    (tmp_path / "classes.txt").write_text("\n".join(CLASSES))
    with called_by("flag"):
        yield
