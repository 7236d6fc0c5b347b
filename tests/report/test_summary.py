import re
import shutil
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from hypothesis import given
from hypothesis import strategies as st

import statsmodels_ic as ic
from statsmodels_ic.report.latex import to_latex
from statsmodels_ic.report.summary import Summary, to_markdown
from statsmodels_ic.report.table import Table, format_number, one_line
from tests import datasets

from .conftest import ODD, compile_latex

FORMATS = ("as_text", "as_html", "as_latex", "as_markdown")
CEMENT = smf.ols("y ~ X1 + X2 + X3 + X4", datasets.load("cement")).fit()
CARS = smf.ols("mpg ~ wt * hp + qsec + am + C(cyl) + disp", datasets.load("mtcars")).fit()
TROUBLE = st.text("ab \\{}$&#%_^~<>|[]*`", max_size=20)


def both(comparison):
    return comparison.summary(), comparison.average().summary()


@pytest.mark.parametrize("method", FORMATS)
def test_every_format_states_how_the_models_were_weighed(method):
    comparison = ic.search(CEMENT, top=3, prior=ic.priors.HyperG(3))
    for summary in both(comparison):
        text = getattr(summary, method)().replace("\\", "")
        criterion = "bic_laplace" if method == "as_text" else "Laplace BIC"
        assert ("bic_laplace" in text) == (method == "as_text")
        for fact in (criterion, "HyperG(a=3", "BetaBinomial(", "n = 13", "weighed: 16"):
            assert fact in text
        assert "inclusion probability" in text


def test_summed_weights_are_not_called_probabilities():
    for summary in both(ic.search(CEMENT, top=3)):
        assert "summed AICc weight" in str(summary)
        assert "probab" not in str(summary)


def test_rounding_is_for_display_only():
    comparison = ic.search(CEMENT)
    summary = comparison.summary(top=2, digits=1, columns=["aicc", "weight"])
    assert re.search(r"y ~ X1 \+ X2 +69\.3 +0\.6\n", str(summary))
    assert "best 2, with 68.4%" in str(summary)
    assert summary.tables[0]["aicc"].equals(comparison.table["aicc"][:2])


@pytest.mark.parametrize(
    ("value", "style", "text"),
    [
        (100.0, "count", "100"),
        (4.281, "count", "4.28"),
        (1e-9, "share", "<0.001"),
        (0.0, "share", "<0.001"),
        (-0.001234, "estimate", "-0.00123"),
        (2.5e-8, "estimate", "2.500e-08"),
        (float("inf"), "fixed", "inf"),
        (float("nan"), "fixed", "-"),
    ],
)
def test_small_numbers_never_read_as_zero(value, style, text):
    assert format_number(value, style, 3) == text


def test_the_three_criteria_stand_side_by_side():
    for criterion in ("aicc", "bic_laplace", "hqic"):
        assert re.search("aicc +bic +bic_laplace", repr(ic.search(CEMENT, criterion=criterion)))


def test_some_of_the_models_never_hold_all_the_weight():
    comparison = ic.search(CEMENT)
    assert 0.9995 < comparison.weights[:12].sum() < 1
    assert "with over 99.9% of the weight" in str(comparison.summary(top=12))


def test_an_underflowed_weight_reads_as_small():
    data = pd.DataFrame({"x": np.arange(400.0)}).eval("y = x + sin(x)")
    comparison = ic.compare("y ~ x", "y ~ 1", data=data)
    assert comparison.weights["y ~ 1"] == 0
    assert str(comparison).endswith("<0.001")


def test_notes_become_footnotes():
    data = datasets.load("cement").assign(copy=lambda frame: frame["y"])
    with pytest.warns(ic.ICWarning):
        comparison = ic.compare("y ~ X1", "y ~ copy", data=data)
    assert re.search(r"y ~ copy .* 0\.000 +\(1\)\n", str(comparison))
    assert comparison.table.loc["y ~ copy", "note"] in " ".join(str(comparison).split())


@pytest.mark.parametrize("width", [80, 100])
def test_text_fits_the_terminal_and_loses_nothing(wide, width):
    summary = wide.summary()
    text = summary.as_text(width)
    assert max(map(len, text.splitlines())) <= width
    assert all(name.replace(" ", "") in "".join(text.split()) for name in wide.table.index)


def test_names_stay_text_in_html(odd):
    for summary in both(odd):
        assert summary._repr_html_() == summary.as_html()
        root = ElementTree.fromstring(summary.as_html().replace("<br>", "<br/>"))
        assert set(map(one_line, ODD)) <= {cell.text for cell in root.iter("td")}
        assert "tex2jax_ignore" in root.get("class")


def test_names_stay_in_their_cells(odd):
    for summary in both(odd):
        rows = [line for line in summary.as_markdown().splitlines() if line.startswith("|")]
        assert len({len(re.findall(r"(?<!\\)\|", row)) for row in rows}) == 1
        rows = [line for line in summary.as_latex().splitlines() if line.endswith(r"\\")]
        assert len({len(re.findall(r"(?<!\\)&", row)) for row in rows}) == 1
        assert r"\_a \$b\$ \& 5\% \textless{}i\textgreater{}c" in summary.as_latex()


@given(TROUBLE)
def test_markdown_escapes_read_back(text):
    escaped = to_markdown(text)
    entities = {"&lt;": "<", "&gt;": ">", "&amp;": "&"}
    token = r"\\(.)|&\w+;"
    assert re.sub(token, lambda m: m[1] or entities[m[0]], escaped) == text
    assert set(re.sub(token, "", escaped)) <= set("ab {}%^")


@given(TROUBLE)
def test_latex_leaves_no_special_character(text):
    token = r"\\[{}$&#%_]|\\text[a-z]+\{\}|\{[][*]\}|\\`\{\}|\\ensuremath\{\\sim\}"
    assert re.sub(token, "?", to_latex(text)) == re.sub("[^ab ]", "?", text)


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
def test_latex_compiles_within_the_page(odd, wide, tmp_path):
    summaries = [*both(odd), *both(wide), *both(ic.search(CEMENT))]
    summaries += [comparison.summary(style="terms") for comparison in (odd, wide)]
    body = "\n\n".join(summary.as_latex() for summary in summaries)
    long = ic.search(CARS).summary(style="terms", columns=["k", "llf", "delta", "r2", "log_bf"])
    compile_latex(body + long.as_latex("100 models, 5% of $x$", "tab:long"), tmp_path, size=12)


def test_units_are_typeset():
    assert to_latex("CO₂ m⁻¹") == (
        r"CO\textsubscript{2} m\textsuperscript{\ensuremath{-}}\textsuperscript{1}"
    )
    assert to_latex("1½") == "1½"
    assert "U+6F22" in to_latex("漢")


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs pdflatex")
@pytest.mark.parametrize("label", ["δ¹⁵N ‰ € ¥ “½” — № 5\xa0kg·m⁻² ≈ √∞ ≠ ș ℃ …", "þþþ ðð ąę «a»"])
def test_labels_with_signs_fit_the_page(label, tmp_path):
    comparison, labels = ic.search(CEMENT, "bic_laplace"), {"X1": label, "X2": label[:7]}
    summaries = [comparison.summary(style=style, labels=labels) for style in ("models", "terms")]
    summaries.append(comparison.average().summary(labels=labels))
    body = "\n\n".join(summary.as_latex() for summary in summaries)
    assert ("U+" in body) == ("þ" in label)
    compile_latex(body, tmp_path)


def test_long_names_all_stand_beside_their_numbers_or_all_above():
    names = ["word " * 30, "word " * 9, "short"]
    fits = [smf.ols(f"y ~ X{i}", CEMENT.model.data.frame).fit() for i in (1, 2, 3)]
    source = ic.compare(dict(zip(names, fits, strict=True))).summary().as_latex()
    assert source.count(r"\multicolumn") == 2


@pytest.mark.parametrize("options", [{"top": 0}, {"digits": -1}, {"columns": ["aiccc"]}])
def test_bad_options_are_named(odd, options):
    with pytest.raises(ic.ICError, match=next(iter(options)).removesuffix("s")):
        odd.summary(**options)


def test_advice_takes_no_room_on_the_page():
    table, advice = Table(pd.DataFrame({"k": [1, 2]}), {}), "word " * 1000
    plain, advised = (Summary("Title", {}, [table], own, advice=own) for own in ([], [advice]))
    assert advised.as_latex(caption="Models") == plain.as_latex(caption="Models")
