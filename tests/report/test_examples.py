"""The three analyses go from data to a compiled page, with no editing."""

import runpy
import shutil
from pathlib import Path

import pytest

from .conftest import check_layout, compile_latex

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.mark.parametrize(
    ("name", "stated", "hidden"),
    [
        ("ticks", r"In every model: (1 \textbar{} Brood)", "C(year)"),
        ("guns", "In every model: State + Year", "np.log"),
        ("unemployment", r"$\Delta$AICc", ".rank("),
    ],
)
def test_an_analysis_gives_a_table_and_a_figure(name, stated, hidden, tmp_path, monkeypatch):
    from matplotlib import pyplot

    monkeypatch.chdir(tmp_path)
    runpy.run_path(str(EXAMPLES / f"{name}.py"))
    table = (tmp_path / f"{name}.tex").read_text("utf-8")
    assert stated in table
    assert hidden not in table
    assert (tmp_path / f"{name}.pdf").read_bytes().startswith(b"%PDF")
    check_layout(pyplot.gcf().axes[0])
    if shutil.which("pdflatex"):
        compile_latex(table, tmp_path)
