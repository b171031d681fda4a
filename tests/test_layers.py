"""Imports point down the table of folders in docs/architecture.md."""

import ast
import graphlib
import re
import subprocess
import sys
from pathlib import Path

import polars as pl
import pytest

import plboost

PACKAGE = Path(plboost.__file__).parent
TABLE = (
    (PACKAGE.parent / "docs" / "architecture.md").read_text(encoding="utf-8").split("## Folders")[1].split("##")[0]
)
ROWS = [
    ["__init__", "__main__"],
    *(
        re.findall(r"`(\w+)(?:/|\.py)`", line.split("|")[1])
        for line in TABLE.splitlines()
        if line.startswith("| `")
    ),
    ["errors"],
]
DEPTHS = {name: number for number, row in enumerate(ROWS) for name in row}
TRAINING = {"training", "tree", "backends"}


def imports(node, skipped=None):
    """The dotted names that a module imports, except for the type checker alone or in a `skipped` function."""
    if isinstance(node, ast.FunctionDef) and node.name == skipped:
        return
    if isinstance(node, ast.Import):
        yield from (alias.name for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        assert not node.level, "relative imports are hidden from the kernel cache"
        yield from (f"{node.module}.{alias.name}" for alias in node.names)
    is_for_types = isinstance(node, ast.If) and ast.unparse(node.test) == "TYPE_CHECKING"
    for child in node.orelse if is_for_types else ast.iter_child_nodes(node):
        yield from imports(child, skipped)


TREES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts): ast.parse(path.read_bytes())
    for path in PACKAGE.rglob("*.py")
}
IMPORTS = {module: set(imports(tree)) for module, tree in TREES.items()}


def home(name):
    """The module of ours that an imported name is, or comes from."""
    name = name.removeprefix("plboost").removeprefix(".")
    parent = name.rpartition(".")[0]
    return next(m for m in (name, f"{name}.__init__", parent, f"{parent}.__init__", "__init__") if m in IMPORTS)


def layer(module):
    return module.partition(".")[0]


def depth(module):
    return DEPTHS[layer(module)]


USES = {module: {home(name) for name in names if layer(name) == "plboost"} for module, names in IMPORTS.items()}


def importers(library):
    return {module for module, names in IMPORTS.items() if library in map(layer, names)}


def test_every_module_has_a_layer():
    assert set(map(layer, IMPORTS)) == set(DEPTHS)


def test_imports_point_downward():
    """But for a worker, which reads the package's version."""
    upward = {(module, used) for module in USES for used in USES[module] if depth(used) < depth(module)}
    assert upward == {("dask.worker", "__init__")}


@pytest.mark.parametrize("folder", ["explain", "interop", "ingest"])
def test_what_the_api_is_built_on_does_not_import_it(folder):
    used = {layer(used) for module in USES if layer(module) == folder for used in USES[module]}
    assert "model" in used and not used & {"api", "__init__"}


def test_there_are_no_cycles():
    assert set(graphlib.TopologicalSorter(USES).static_order()) == set(USES)


def test_nothing_below_ingest_imports_polars_but_the_expression_of_an_encoding():
    below = {module for module in importers("polars") if depth(module) > depth("ingest")} - {"unstable"}
    assert set(map(layer, below)) == {"encodings"}
    assert [module for module in below if "polars" in map(layer, imports(TREES[module], "expression"))] == []


def test_one_module_makes_the_unstable_calls_to_polars():
    calls = r"\.(collect_batches\(chunk|bin_intervals|extract_many|ext\.|ext_storage|CompatLevel|dtype_of)"
    assert [module for module, tree in TREES.items() if re.search(calls, ast.unparse(tree))] == ["unstable"]


def test_only_its_own_package_imports_dask():
    assert set(map(layer, importers("dask") | importers("distributed"))) == {"dask"}


def test_only_the_dispatcher_knows_the_backends():
    users = {module for module in USES if any(used.startswith("backends.cpu.") for used in USES[module])}
    assert {module for module in users if not module.startswith("backends.cpu.")} == {"backends.__init__"}


def test_modules_are_imported_in_the_form_that_the_kernel_cache_follows():
    """It reads `from plboost... import ...`, so a helper behind `import plboost.x` could go stale."""
    plain = [
        alias.name
        for tree in TREES.values()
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
