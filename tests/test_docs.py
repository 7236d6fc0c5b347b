"""Every example in the README, the manual and the notebooks runs."""

import re
import runpy
import sys
import types
from pathlib import Path

import matplotlib.pyplot as plt
import nbformat
import pytest
from nbclient import NotebookClient

import statsmodels_ic as ic
from statsmodels_ic.registry import ADAPTERS

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]


def code_blocks(page, language="python"):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.S | re.M)


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    """Examples may write files, draw figures and register classes."""
    monkeypatch.chdir(tmp_path)
    registered = dict(ADAPTERS)
    yield
    ADAPTERS.clear()
    ADAPTERS.update(registered)
    plt.close("all")


@pytest.mark.parametrize("page", list(filter(code_blocks, PAGES)), ids=lambda page: page.stem)
def test_examples_run(page, scratch, monkeypatch):
    module = types.ModuleType("page")
    monkeypatch.setitem(sys.modules, "page", module)
    for block in code_blocks(page):
        exec(compile(block, str(page), "exec"), vars(module))
    assert any(not name.startswith("__") for name in vars(module))


def test_the_readme_shows_the_example_and_its_real_output(scratch, capsys):
    script = ROOT / "examples" / "quickstart.py"
    assert code_blocks(PAGES[0])[0] == script.read_text("utf-8")
    runpy.run_path(str(script))
    assert capsys.readouterr().out == code_blocks(PAGES[0], "text")[0]


def test_ci_runs_the_readmes_test_command():
    (command,) = (block for block in code_blocks(PAGES[0], "sh") if "pytest" in block)
    assert command in (ROOT / ".ci" / "run").read_text("utf-8")


def test_the_api_page_lists_every_public_name():
    page = (ROOT / "docs" / "api.md").read_text("utf-8")
    assert set(re.findall(r"\.\. auto\w+:: statsmodels_ic\.(\w+)(?:\(\))?$", page, re.M)) == set(
        ic.__all__
    )
    (priors,) = re.findall(r"statsmodels_ic\.priors\n +:members:([^`]*)", page)
    assert set(re.findall(r"\w+", priors)) == set(ic.priors.__all__)


def test_the_table_of_models_matches_the_registry():
    generator = runpy.run_path(str(ROOT / "docs" / "supported.py"))
    assert generator["PAGE"].read_text("utf-8") == generator["page"]()


@pytest.mark.parametrize("path", sorted(ROOT.glob("notebooks/*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_hold_outputs_and_run(path, monkeypatch):
    def outputs():
        return [output for cell in notebook.cells for output in cell.get("outputs", ())]

    notebook = nbformat.read(path, as_version=4)
    assert any("image/png" in output.get("data", ()) for output in outputs())
    monkeypatch.delenv("MPLBACKEND", raising=False)
    NotebookClient(notebook, timeout=300, resources={"metadata": {"path": path.parent}}).execute()
    assert any("image/png" in output.get("data", ()) for output in outputs())
