import itertools
import subprocess

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
from matplotlib import pyplot
from matplotlib.text import Text

import statsmodels_ic as ic

ODD = [r"_a $b$ & 5% <i>c</i>", r"[x] | y~z \alpha #{1}^*", 'tab\tβé漢 "q" `k` --']


@pytest.fixture(scope="package")
def odd():
    """Three models whose names and columns hold every troublesome character."""
    rng = np.random.default_rng(0)
    design = sm.add_constant(pd.DataFrame(rng.normal(size=(40, 3)), columns=ODD))
    response = 0.4 * design[ODD[0]] + rng.normal(size=40)
    fits = {name: sm.OLS(response, design.iloc[:, : i + 2]).fit() for i, name in enumerate(ODD)}
    return ic.compare(fits)


@pytest.fixture(scope="package")
def wide():
    """Models of 40 terms with long names."""
    rng = np.random.default_rng(1)
    names = [f"MEAN_precipitation_of_the_warmest_quarter_{i}" * (1 + (i == 7)) for i in range(40)]
    data = pd.DataFrame(rng.normal(size=(400, 40)), columns=names)
    data["y"] = 0.3 * data[names[:30]].sum(axis=1) + rng.normal(size=400)
    formulas = [f"y ~ {' + '.join(names[:size])}" for size in range(29, 41)]
    return ic.compare(*formulas, data=data, criterion="bic_laplace")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    pyplot.close("all")


def labels(ax):
    return [label.get_text() for label in ax.get_yticklabels()]


def check_layout(ax):
    figure = ax.figure
    figure.draw_without_rendering()
    whole = figure.get_tightbbox()
    assert (whole.min > -0.01).all()
    assert (whole.max < figure.get_size_inches() + 0.01).all()
    low, high = sorted(ax.get_ylim())
    ticks = [label for label in ax.get_yticklabels() if low <= label.get_position()[1] <= high]
    texts = [*ticks, *ax.texts, ax.title, ax.xaxis.label]
    boxes = [Text.get_window_extent(text) for text in texts if text.get_text()]
    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))


def compile_latex(body, folder, size=10):
    preamble = rf"\documentclass[{size}pt]{{article}}\usepackage{{booktabs}}\begin{{document}}"
    (folder / "t.tex").write_text(f"{preamble}\n{body}\n\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-interaction=nonstopmode", "-halt-on-error", "t.tex"]
    run = subprocess.run(command, cwd=folder, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout
    assert "Overfull" not in run.stdout
    assert "too large" not in run.stdout
