from pathlib import Path

import nbformat
import pytest
from nbclient import NotebookClient

NOTEBOOKS = sorted((Path(__file__).parents[2] / "notebooks").glob("*.ipynb"))
SIMULATED = """
cohort = cz.simulate("panel", tumors=600, genes=60, factors=3)[0]
cohort.clinical["cancer_type"] = ["BRCA", "LGG", "LUAD"] * 200
"""

each_notebook = pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)


def code_cells(notebook):
    return [cell for cell in notebook.cells if cell.cell_type == "code"]


def kinds_of_output(notebook):
    outputs = [output for cell in code_cells(notebook) for output in cell.outputs]
    return {kind for output in outputs for kind in output.get("data", [output.output_type])}


@each_notebook
def test_readers_see_outputs_and_only_public_names(path):
    notebook = nbformat.read(path, 4)
    assert all(cell.execution_count for cell in code_cells(notebook))
    assert "image/png" in kinds_of_output(notebook)
    assert "error" not in kinds_of_output(notebook)
    assert not [
        c.source for c in code_cells(notebook) if "bayes_cozinb." in c.source or ".posterior" in c.source
    ]


@pytest.mark.slow
@each_notebook
def test_it_runs_on_simulated_data(path, tmp_path):
    notebook = nbformat.read(path, 4)
    (choice,) = (cell for cell in code_cells(notebook) if "cohort" in cell.metadata.get("tags", ()))
    if "cz.read" in choice.source:
        choice.source = SIMULATED
    NotebookClient(notebook, timeout=900, resources={"metadata": {"path": tmp_path}}).execute()
    assert "image/png" in kinds_of_output(notebook)
