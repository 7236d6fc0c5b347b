import pytest

import statsmodels_ic as ic
from statsmodels_ic.data.syntax import join_bars, split_bars


@pytest.mark.parametrize(
    ("formula", "fixed", "bars"),
    [
        ("y ~ x + (1 | g)", "y ~ x", ["(1 | g)"]),
        ("y~(1|g)", "y~ 1", ["(1 | g)"]),
        ("y ~ (0 + x | g) - 1 + z", "y ~ 1 - 1 + z", ["(0 + x | g)"]),
        ("y ~ (a + b)**2 + (x || g) + (1 + x || g)", "y ~ (a + b)**2", ["(x || g)"]),
        ("y ~ 0 + (1 | a/b/c)", "y ~ 0", ["(1 | a)", "(1 | a:b)", "(1 | a:b:c)"]),
        ("y ~ x + (1 | a/b) - (1 | b:a)", "y ~ x", ["(1 | a)"]),
        ("y ~ I(a | b) + (I(x - 1) | Q('a|b'))", "y ~ I(a | b)", ["(I(x - 1) | Q('a|b'))"]),
        ("s + f ~ x + ((a + b):c | C(g):`h i`)", "s + f ~ x", ["((a + b):c | C(g):`h i`)"]),
    ],
)
def test_bars_are_split_off(formula, fixed, bars):
    rest, found = split_bars(formula)
    assert (rest, [bar.text for bar in found]) == (fixed, bars)
    assert split_bars(join_bars(rest, found)) == (rest, found)


@pytest.mark.parametrize(
    "right",
    [
        "x + 1 | g",
        "x + (1 | g",
        "x + (| g)",
        "x + (1 | )",
        "x + (1 ||| g)",
        "x * (1 | g)",
        "(x) * (1 | g)",
        "(1 | g):(1 | h)",
        "x + (1 | g + h)",
        "x + (1 | g/)",
        "x + (1 | 2)",
        "x + (1 | g h)",
        "x (1 | g) + (1 | g) x",
    ],
)
def test_a_malformed_bar_is_named(right):
    with pytest.raises(ic.ICError, match="malformed"):
        split_bars(f"y ~ {right}")


def test_only_a_bar_of_the_model_can_be_removed():
    _, inherited = split_bars("y ~ (x | g)")
    assert split_bars(". ~ . - (1 + x | g)", inherited) == (". ~ .", [])
    with pytest.raises(ic.ICError, match="not in the model"):
        split_bars(". ~ . - (1 | g)", inherited)
