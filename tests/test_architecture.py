"""The rules of CONTRIBUTING.md. Each must hold in the package, and catch a planted breach."""

import ast
import graphlib
import importlib.util
import re
from collections import defaultdict
from pathlib import Path

import pytest

import statsmodels_ic

PACKAGE, ROOT = statsmodels_ic.__name__, Path(statsmodels_ic.__file__).parent
LAYERS = [
    "errors flags information _compat",
    "numerics",
    "registry priors report",
    "likelihoods",
    "data",
    "models",
    "adapters",
    "bayes validation",
    "selection",
    "searching",
    "storage stored_fits",
    "averaging",
    "api",
    "mixins",
    "__init__",
]
LEVEL = {part: level for level, parts in enumerate(LAYERS) for part in parts.split()}
KNOW_STATSMODELS = {"_compat", "registry", "data", "models", "adapters", "mixins"}
METAPHORS = re.compile(
    r"(climb|scout|survey|witness|trouble|blame|rival|patient)\w*|vocabular(y|ies)|astray|"
    r"(summit|peak|ledger|outlook|law|shortfall|wall|valley|cliff|effort|verdict)s?"
)


class Module:
    """A file of the package, under a name such as ``data.frames``."""

    def __init__(self, name, text):
        self.name, self.text, self.layer = name, text, name.partition(".")[0]
        self.tree = ast.parse(text)
        self.nodes = list(ast.walk(self.tree))
        self.imports = list(self._imports())

    def of_type(self, kind):
        return [node for node in self.nodes if isinstance(node, kind)]

    def _imports(self):
        """The dotted names that are imported at run time, inside functions and by name too."""
        guards = (n for n in self.of_type(ast.If) if getattr(n.test, "id", "") == "TYPE_CHECKING")
        for_annotations = {node for guard in guards for node in guard.body}
        folder = f"{PACKAGE}.{self.name}".rpartition(".")[0]
        for node in set(self.of_type(ast.Import | ast.ImportFrom)) - for_annotations:
            start = ""
            if isinstance(node, ast.ImportFrom):
                source = "." * node.level + (node.module or "")
                start = importlib.util.resolve_name(source, folder) + "."
            yield from (start + alias.name for alias in node.names)
        yield from map(".".join, re.findall(rf"""["']({PACKAGE}[.\w]+):(\w+)""", self.text))


@pytest.fixture(scope="module")
def package():
    return [
        Module(".".join(path.relative_to(ROOT).with_suffix("").parts), path.read_text("utf-8"))
        for path in sorted(ROOT.rglob("*.py"))
    ]


def edges(modules):
    """Each pair of a module and one of the package that it imports."""
    known = {f"{PACKAGE}.{m.name}".removesuffix(".__init__"): m.name for m in modules}
    for module in modules:
        for name in module.imports:
            target = known.get(name) or known.get(name.rpartition(".")[0])
            if target:
                yield module.name, target


def imports_that_point_up(modules):
    for source, target in edges(modules):
        if LEVEL[target.partition(".")[0]] > LEVEL[source.partition(".")[0]]:
            yield f"{source} imports {target}"


def import_cycles(modules):
    graph = graphlib.TopologicalSorter()
    for source, target in edges(modules):
        graph.add(source, target)
    try:
        graph.prepare()
    except graphlib.CycleError as error:
        yield " <- ".join(error.args[1])


def statsmodels_in_other_layers(modules):
    for module in modules:
        for name in () if module.layer in KNOW_STATSMODELS else module.imports:
            if name.partition(".")[0] in ("statsmodels", "patsy", "formulaic"):
                yield f"{module.name} imports {name}"


def classes_that_share_a_name(modules):
    homes = defaultdict(list)
    for module in modules:
        for node in module.of_type(ast.ClassDef):
            homes[node.name.lstrip("_")].append(module.name)
    yield from (f"{name} in {found}" for name, found in homes.items() if len(found) > 1)


def private_names_outside_compat(modules):
    """A private name is another library's unless the package defines it."""
    modules = [m for m in modules if m.name not in ("_compat", "storage")]  # it reads old pickles
    own = {"_replace", "_make", "_asdict", "_fields"}  # of named tuples
    for node in (node for module in modules for node in module.nodes):
        match node:
            case ast.FunctionDef(name=name) | ast.Name(id=name, ctx=ast.Store()):
                own.add(name)
            case ast.Attribute(value=ast.Name(id="self"), attr=name, ctx=ast.Store()):
                own.add(name)
    for module in modules:
        foreign = (name for name in module.imports if not name.startswith(PACKAGE))
        used = [part for name in foreign for part in name.split(".")]
        for node in module.nodes:
            match node:
                case ast.Attribute(attr=name):
                    used += {name} - own
                case ast.Call(ast.Name("getattr" | "hasattr"), [_, ast.Constant(name), *_]):
                    used += {name} - own
        yield from (f"{module.name} reads {name}" for name in used if re.match("_[^_]", name))


def further_looks_at_frames(modules):
    for module in modules:
        looks = re.findall(r"currentframe|_getframe|inspect\.stack|extract_stack", module.text)
        yield from (
            f"{module.name} calls {name}" for name in looks[module.name == "data.formula" :]
        )


def logic_that_reads_a_message(modules):
    """A test of the text of a note, an error or a warning."""
    is_text = re.compile(r"note|message|remark|reason|refusal|str\((error|warning)").search
    for module in modules:
        for node in module.nodes:
            match node:
                case ast.Compare(
                    ast.Constant(str()) | ast.Call(), [ast.In() | ast.NotIn()], [text]
                ):
                    pass
                case ast.Compare(text, [ast.Eq() | ast.NotEq()], [ast.Constant(str(word))]) if word:
                    pass
                case ast.Call(ast.Attribute(text, "startswith" | "endswith" | "contains")):
                    pass
                case ast.Call(ast.Attribute(ast.Name("re"), "search" | "match"), [_, text, *_]):
                    pass
                case _:
                    continue
            if is_text(ast.unparse(text)):
                yield f"{module.name}:{node.lineno}"


def tolerances_without_a_name(modules):
    """A number from 1e-15 to 1e-4 that is compared, given as a tolerance, or a constant.

    The step of a finite difference is no tolerance.
    """
    for module in modules:
        if module.name == "numerics.tolerances" or module.layer == "report":  # it formats numbers
            continue
        constants = (node for node in module.tree.body if isinstance(node, ast.Assign))
        places = [node for node in constants if not ast.unparse(node.targets).endswith("STEP")]
        for node in module.nodes:
            match node:
                case ast.Compare():
                    places.append(node)
                case ast.keyword(str(name)) if re.search("tol|rcond", name):
                    places.append(node)
                case ast.Call(ast.Attribute(attr="isclose" | "allclose" | "pinv")):
                    places.append(node)
        for node in {node for place in places for node in ast.walk(place)}:
            if isinstance(value := getattr(node, "value", None), float) and 1e-15 <= value <= 1e-4:
                yield f"{module.name}:{node.lineno} has {value}"


def metaphors(modules):
    for module in (module for module in modules if module.name != "storage"):  # old pickles' names
        words = {word.lower() for word in re.findall("[A-Z]?[a-z]+|[A-Z]+", module.text)}
        found = set(filter(METAPHORS.fullmatch, words))
        names = [node.id for node in module.of_type(ast.Name)]
        names += [node.name for node in module.of_type(ast.FunctionDef)]
        found |= {name for name in names if {"few", "many"} & {*name.lower().split("_")}}
        yield from (f"{module.name} says {word}" for word in sorted(found))


BREACHES = [
    (imports_that_point_up, {"data.a": "def f():\n from ..models import b", "models.b": ""}),
    (imports_that_point_up, {"data.a": f"find('{PACKAGE}.storage:dump')", "storage": ""}),
    (import_cycles, {"data.a": "from .b import x", "data.b": "def f():\n from . import a"}),
    (statsmodels_in_other_layers, {"likelihoods.a": "from statsmodels.api import OLS"}),
    (statsmodels_in_other_layers, {"numerics.a": "import statsmodels.formula"}),
    (classes_that_share_a_name, {"data.a": "class Rows: ...", "bayes.b": "class _Rows: ..."}),
    (private_names_outside_compat, {"data.a": "model._init_keys"}),
    (private_names_outside_compat, {"data.a": "getattr(fit, '_results', None)"}),
    (private_names_outside_compat, {"data.a": "from statsmodels.base._penalized import Mixin"}),
    (further_looks_at_frames, {"selection.a": "sys._getframe(1)"}),
    (logic_that_reads_a_message, {"data.a": "'lost' in note"}),
    (logic_that_reads_a_message, {"data.a": "str(error).startswith('The fit')"}),
    (tolerances_without_a_name, {"data.a": "gap < 1e-9 * size"}),
    (tolerances_without_a_name, {"data.a": "SMALL = 1e-9"}),
    (metaphors, {"data.a": "def find_peak(): ..."}),
    (metaphors, {"data.a": "FEW_ROWS = 3"}),
]


@pytest.mark.parametrize("rule", dict(BREACHES))
def test_the_package_has_no(rule, package):
    found = sorted(rule(package))
    assert not found, "\n".join(found)


@pytest.mark.parametrize(("rule", "files"), BREACHES)
def test_a_breach_is_caught(rule, files):
    assert list(rule([Module(name, text) for name, text in files.items()]))


def test_each_folder_has_a_folder_of_tests():
    folders = {path.parent.name for path in ROOT.glob("*/__init__.py")}
    assert folders <= {path.parent.name for path in Path(__file__).parent.glob("*/test_*.py")}


def test_what_contributing_names_exists(package):
    repository = Path(__file__).parents[1]
    quoted = re.findall(r"`([^`\n]+)`", (repository / "CONTRIBUTING.md").read_text("utf-8"))
    paths = [name for name in quoted if re.fullmatch(r"[\w/-]+(/|\.py|\.md)", name)]
    assert [p for p in paths if not ((ROOT / p).exists() or (repository / p).exists())] == []
    classes = {node.name for module in package for node in module.of_type(ast.ClassDef)}
    assert {name for name in quoted if re.fullmatch(r"[A-Z]\w+", name)} <= classes


def test_each_private_name_has_a_test(package):
    (compat,) = (module for module in package if module.name == "_compat")
    tests = Path(__file__).with_name("test_compat.py").read_text("utf-8")
    functions = [node.name for node in compat.tree.body if isinstance(node, ast.FunctionDef)]
    assert [name for name in functions if f"_compat.{name}" not in tests] == []
