"""Imports point downward only."""

import ast
import graphlib
import subprocess
import sys
from pathlib import Path

import polars as pl

import plboost

PACKAGE = Path(plboost.__file__).parent
TOP = {"__init__", "__main__", "namespace", "api", "interop", "sklearn", "dask"}
BELOW = [
    *("training", "model", "tree", "backends", "metrics", "objectives"),
    *("index", "data", "options", "runtime", "errors"),
]
TRAINING = {"training", "tree", "backends"}


def imports(node):
    """The dotted names that a module imports anywhere, except for the type checker alone."""
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "relative imports are hidden from the kernel cache"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imports(child)


IMPORTS = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): set(imports(ast.parse(path.read_bytes())))
    for path in PACKAGE.rglob("*.py")
}


def home(name):
    """The module of ours that an imported name is, or comes from."""
    name = name.removeprefix("plboost").removeprefix(".")
    parent = name.rpartition(".")[0]
    return next(m for m in (name, f"{name}.__init__", parent, f"{parent}.__init__", "__init__") if m in IMPORTS)


def layer(module):
    return module.partition(".")[0]


def height(module):
    return 1 if layer(module) in TOP else -BELOW.index(layer(module))


USES = {module: {home(name) for name in names if layer(name) == "plboost"} for module, names in IMPORTS.items()}


def importers(library):
    return {module for module, names in IMPORTS.items() if library in map(layer, names)}


def test_every_module_has_a_layer():
    assert set(map(layer, IMPORTS)) == TOP | set(BELOW)


def test_imports_point_downward():
    assert [(module, used) for module in USES for used in USES[module] if height(used) > height(module)] == []


def test_there_are_no_cycles():
    assert set(graphlib.TopologicalSorter(USES).static_order()) == set(USES)


def test_only_the_top_imports_polars():
    assert {"api"} <= set(map(layer, importers("polars"))) <= TOP


def test_only_its_own_package_imports_dask():
    assert set(map(layer, importers("dask") | importers("distributed"))) == {"dask"}


def test_only_the_dispatcher_knows_the_backends():
    users = {module for module in USES if any(used.startswith("backends.cpu.") for used in USES[module])}
    assert {module for module in users if not module.startswith("backends.cpu.")} == {"backends.__init__"}


def test_modules_are_imported_in_the_form_that_the_kernel_cache_follows():
    """It reads `from plboost... import ...`, so a helper behind `import plboost.x` could go stale."""
    trees = [ast.parse(path.read_bytes()) for path in PACKAGE.rglob("*.py")]
    plain = [
        alias.name
        for tree in trees
        for node in ast.walk(tree)
        if isinstance(node, ast.Import)
        for alias in node.names
    ]
    assert "numpy" in plain
    assert [name for name in plain if name.startswith("plboost.")] == []


def test_scoring_imports_nothing_of_training():
    assert [
        used for module in USES if layer(module) == "model" for used in USES[module] if layer(used) in TRAINING
    ] == []
    model = plboost.fit(pl.DataFrame({"x": range(20), "y": range(20)}), "y", n_estimators=2)
    script = """
import sys, plboost, polars as pl
pl.DataFrame({"x": [1]}).boost.predict(plboost.load(sys.stdin.buffer))
print(*(name.split(".")[1] for name in sys.modules if name.startswith("plboost.")))
"""
    output = subprocess.check_output([sys.executable, "-c", script], input=model.to_bytes(), cwd=PACKAGE.parent)
    loaded = set(output.decode().split())
    assert "model" in loaded
    assert not loaded & TRAINING
