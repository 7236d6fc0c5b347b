"""Imports point one way."""

import ast
import importlib.util
from pathlib import Path

import pytest

import statsmodels_ic

ROOT = Path(statsmodels_ic.__file__).parent
LAYERS = [
    {"errors", "flags", "information", "_compat"},
    {"numerics"},
    {"registry", "priors", "report"},
    {"likelihoods", "data", "models", "adapters"},
    {"bayes", "validation"},
    {"averaging", "selection"},
    {"searching"},
    {"storage"},
    {"mixins"},
    {"__init__"},
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts}
FILES = sorted(str(path.relative_to(ROOT)) for path in ROOT.rglob("*.py"))


def imports(node, package):
    """The dotted names that a module imports at run time."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        base = importlib.util.resolve_name("." * node.level + (node.module or ""), package)
        yield from (f"{base}.{alias.name}" for alias in node.names)
    elif not (isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"):
        for child in ast.iter_child_nodes(node):
            yield from imports(child, package)


@pytest.mark.parametrize("file", FILES)
def test_imports_point_down(file):
    parts = Path(file).with_suffix("").parts
    package = ".".join([ROOT.name, *parts[:-1]])
    for name in imports(ast.parse((ROOT / file).read_text(encoding="utf-8")), package):
        top, part, *_ = [*name.split("."), ""]
        if top == ROOT.name and part != parts[0]:
            assert LEVEL[part] <= LEVEL[parts[0]], name
        if top in ("patsy", "formulaic") or (top == "statsmodels" and part != "formula"):
            assert parts[0] in {*LAYERS[3], "_compat", "registry", "mixins"}, name
