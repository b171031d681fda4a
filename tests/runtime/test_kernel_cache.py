"""The kernels' cache on disk, tried on a small kernel in a copy of the package, by new processes."""

import functools
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import plboost
from plboost.runtime.numba_internals import HAS_SHORT_CUTS

# Wine 8 lacks the call by which `copy2` copies.
copy_folder = functools.partial(shutil.copytree, copy_function=shutil.copy)
PACKAGE = Path(plboost.__file__).parent
CALL = """
import sys, numpy
sys.modules["scipy"] = None  # Numba would import it, which takes longer than the rest
from plboost.outer import outer
print(outer(numpy.arange(2.0)[:1]), "loaded" if outer.stats.cache_hits else "compiled")
"""


class Install:
    def __init__(self, root):
        self.root, self.package = root, root / "plboost"
        copy_folder(PACKAGE / "runtime", self.package / "runtime", ignore=shutil.ignore_patterns("__pycache__"))
        shutil.copy(PACKAGE / "errors.py", self.package)
        (self.package / "__init__.py").touch()
        self.write("outer", "kernel", "min(middle(x), 9)", uses="middle")
        self.write("middle", "helper", "inner(x)", uses="inner")
        self.write("inner", "inline", "max(x[0], 0) + 1")

    def write(self, name, decorator, body, uses=None):
        imports = f"from plboost.{uses} import {uses}\n" if uses else ""
        definition = f"@{decorator}\ndef {name}(x):\n    return {body}\n"
        (self.package / f"{name}.py").write_text(
            f"{imports}from plboost.runtime.jit import {decorator}\n{definition}"
        )

    def start(self, script=CALL, stderr=subprocess.PIPE, **variables):
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("NUMBA_")}
        home = {"HOME": str(self.root / "home"), "XDG_CACHE_HOME": str(self.root / "home")}
        command, environment = [sys.executable, "-B", "-c", script], inherited | home | variables
        return subprocess.Popen(
            command, cwd=self.root, env=environment, stdout=subprocess.PIPE, stderr=stderr, text=True
        )

    def run(self, script=CALL, **variables):
        return output_of(self.start(script, **variables))

    def entries(self):
        return sorted(self.root.rglob("*.nbc"))


def output_of(process):
    """Nothing may be said in a pipe."""
    output, errors = process.communicate()
    assert (process.returncode, errors or "") == (0, "")
    return output.strip()


@pytest.fixture
def install(tmp_path):
    return Install(tmp_path)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    original = Install(tmp_path_factory.mktemp("built"))
    assert original.run() == "1.0 compiled"
    return original


@pytest.fixture
def warm(install, built):
    """With the cache of an install at another path."""
    copy_folder(built.package / "__pycache__", install.package / "__pycache__")
    return install


def test_editing_a_helper_two_imports_away_leaves_no_stale_code_even_from_a_running_process(install):
    edit = """
from plboost import inner
source = open(inner.__file__).read()
with open(inner.__file__, "w") as file:
    file.write(source.replace("+ 1", "+ 2"))
"""
    assert install.run(edit + CALL) == "1.0 compiled"
    assert install.run() == "2.0 compiled"
    assert len(install.entries()) == 1


def test_each_processor_has_its_own_code(warm):
    assert warm.run(NUMBA_CPU_NAME="generic") == "1.0 compiled"
    assert warm.run() == "1.0 loaded"


def test_bounds_are_checked_when_asked_for_whatever_is_cached(warm):
    assert "IndexError" in warm.start(CALL.replace("[:1]", "[:0]"), NUMBA_BOUNDSCHECK="1").communicate()[1]


def test_a_damaged_entry_is_replaced(warm):
    [entry] = warm.entries()
    whole = entry.read_bytes()
    at = whole.index(b"outer", 1000)  # inside the machine code, where unpickling notices nothing
    entry.write_bytes(whole[:at] + b"other" + whole[at + 5 :])
    assert warm.run() == "1.0 compiled"
    assert warm.run() == "1.0 loaded"


def test_the_file_of_a_killed_save_goes_with_the_next(install):
    (install.package / "__pycache__").mkdir()
    (abandoned := install.package / "__pycache__" / ".plboost-0.tmp").touch()
    os.utime(abandoned, (0, 0))
    assert install.run() == "1.0 compiled"
    assert not abandoned.exists()


def test_processes_that_start_at_once_share_a_cache(install):
    dtypes, cache = ["float64", "int64"], {"NUMBA_CACHE_DIR": str(install.root / "shared")}
    scripts = [CALL.replace("2.0", f"2, dtype='{dtype}'") for dtype in dtypes]
    processes = [install.start(script, **cache) for script in [*scripts, scripts[0]]]
    assert [output_of(process).split()[0] for process in processes] == ["1.0", "1", "1.0"]
    assert [install.run(script, **cache) for script in scripts] == ["1.0 loaded", "1 loaded"]
    assert sorted((install.root / "shared" / "plboost").iterdir()) == install.entries()


@pytest.mark.skipif(sys.platform == "win32", reason="no variable moves the user's cache folder")
def test_a_read_only_install_uses_the_home_folder_or_else_none(install):
    # Files stand where the folders would be, because permissions do not stop root.
    (install.package / "__pycache__").touch()
    (install.root / "home").touch()
    assert install.run() == "1.0 compiled"
    assert install.entries() == []
    (install.root / "home").unlink()
    assert install.run() == "1.0 compiled"
    assert install.run() == "1.0 loaded"


def test_a_read_only_image_loads_its_kernels_without_setting_up_the_compiler(warm):
    no_writing = """
import os, sys
def refuse(event, args):
    if event == "os.mkdir" or (event == "open" and args[2] & (os.O_WRONLY | os.O_RDWR)):
        raise PermissionError
sys.addaudithook(refuse)
"""
    report = "print('numba.np.linalg' in sys.modules)"
    assert warm.run(no_writing + CALL + report).split() == ["1.0", "loaded", "False"]


@pytest.mark.skipif(sys.platform == "win32", reason="needs a pseudo-terminal")
def test_only_a_compile_is_announced_in_a_terminal(install):
    def shown():
        ours, theirs = os.openpty()
        with open(ours, "rb", 0) as screen, open(theirs, "wb", 0) as terminal:
            output_of(install.start(CALL + "outer(numpy.arange(2))", stderr=terminal))
            terminal.write(b"end")
            text = b""
            while not text.endswith(b"end"):
                text += screen.read(4096)
            return text.decode().splitlines()[:-1]

    [line] = shown()
    assert line.startswith("plboost: compiling")
    assert str(install.package / "__pycache__") in line
    assert shown() == []


@pytest.mark.parametrize(
    "switch",
    [
        "import numba; numba.version_info = numba.version_info._replace(short=(9, 9))",
        "import os; os.environ['PLBOOST_PLAIN_NUMBA'] = '1'",
    ],
    ids=["unknown", "switched off"],
)
def test_plain_numba_imports_no_short_cut(install, switch):
    report = "print(*sorted(name.split('.')[-1] for name in sys.modules if 'numba_internals.' in name))"
    assert install.run(switch + CALL + report).split() == ["1.0", "compiled", "caching"]


@pytest.mark.skipif(not HAS_SHORT_CUTS, reason="this Numba is plain anyway")
def test_plain_numba_has_its_own_code(warm):
    assert warm.run(PLBOOST_PLAIN_NUMBA="1") == "1.0 compiled"
    assert warm.run() == "1.0 loaded"


def test_editing_a_short_cut_leaves_no_stale_code(warm):
    with (warm.package / "runtime" / "numba_internals" / "lowering.py").open("a") as file:
        file.write("# edited")
    assert warm.run() == "1.0 compiled"
