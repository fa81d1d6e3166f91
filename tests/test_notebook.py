import importlib.util
import subprocess
from importlib.metadata import version
from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOK = Path(__file__).parents[1] / "notebooks" / "tour.ipynb"
CHECKS = """
assert all(result.metrics["top1_error"] < 0.25 for result in results.values())
assert not np.allclose(probs["flat"], probs["hierarchical"], atol=0.01)
assert not np.allclose(probs["flat"], probs["custom"], atol=0.01)
assert len(hedged) == 8
assert 0.92 < right < 0.98
assert estimator_accuracy > 0.75
assert hcoc_accuracy > 0.75
groups_given = {
    name: sum(n for node, n in counts.items() if node not in class_names) / counts.total()
    for name, counts in answers_for.items()
}
assert groups_given["Pullover"] > 0.5 > groups_given["Sneaker"]
assert "person" in [found.node for found in objects]
"""


@pytest.mark.slow
def test_the_notebook_runs_and_its_models_learn(tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND", raising=False)
    notebook = nbformat.read(NOTEBOOK, as_version=4)
    notebook.cells.append(nbformat.v4.new_code_cell(CHECKS))
    NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()

    outputs = [output for cell in notebook.cells for output in cell.get("outputs", [])]
    assert sum("image/png" in output.get("data", {}) for output in outputs) == 3
    assert [output.text for output in outputs if "Warning" in output.get("text", "")] == []


def test_it_installs_only_from_a_source_that_the_user_names(monkeypatch):
    cells = nbformat.read(NOTEBOOK, as_version=4).cells
    install = next(cell.source for cell in cells if cell.cell_type == "code")
    commands = []
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: None)
    monkeypatch.setattr(subprocess, "run", lambda command, check: commands.append(command))

    for source in ("", "hierjax"):
        with pytest.raises(ValueError, match="Set SOURCE"):
            exec(install.replace('SOURCE = ""', f"SOURCE = {source!r}"), {})
    exec(install.replace('SOURCE = ""', 'SOURCE = "./hierjax"'), {})
    assert [command[-2:] for command in commands] == [[f"jax=={version('jax')}", "./hierjax"]]
