"""The direction of imports, and the public names as a type checker sees them."""

import ast
import inspect
import subprocess
import sys
from graphlib import TopologicalSorter
from pathlib import Path

import pytest

import pytensor_bcast

PACKAGE = Path(pytensor_bcast.__file__).parent
SOURCES = {
    ".".join(path.relative_to(PACKAGE).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}

#: Each part may import those before it.
CORE = [
    "state",
    "imports",
    "releases",
    "moved",
    "marks",
    "graphs",
    "adoption",
    "compat",
    "indexing",
    "ops",
    "analysis",
    "gradient",
]
CORE += ["rewrites", "link", "specialize", "patches", "pymc", "switch"]
TOOLS = {
    "compiler",
    "batching",
    "static_size",
    "transforms",
    "diagnostics",
    "testing",
    "launch",
}


def imports_of(module):
    """The package's modules that one imports, inside functions and for types too."""
    for node in ast.walk(ast.parse(SOURCES[module].read_text(encoding="utf-8"))):
        if isinstance(node, ast.ImportFrom) and node.module.startswith("pytensor_bcast"):
            base = node.module.partition(".")[2]
            for alias in node.names:
                name = f"{base}.{alias.name}".lstrip(".")
                yield name if name in SOURCES else base or "__init__"


def part(module):
    return module.partition(".")[0]


def test_every_top_level_module_is_listed_as_core_or_tool():
    assert set(map(part, SOURCES)) == {"__init__", "__main__", *CORE, *TOOLS}


@pytest.mark.parametrize("name", CORE)
def test_a_core_module_imports_only_those_listed_before_it(name):
    imported = {part(each) for m in SOURCES if part(m) == name for each in imports_of(m)}
    assert imported <= set(CORE[: CORE.index(name) + 1])


def test_batching_does_not_import_the_transforms():
    imported = {part(each) for m in SOURCES if part(m) == "batching" for each in imports_of(m)}
    assert "transforms" not in imported


def test_no_import_circle():
    order = TopologicalSorter({module: set(imports_of(module)) for module in SOURCES})
    assert set(order.static_order()) == set(SOURCES)


def test_a_gradient_loads_no_tool():
    code = """if True:
        import sys, pytensor.tensor as pt, pytensor_bcast
        from pytensor.compile.mode import Mode
        x, y = pt.vectors("x", "y")
        pt.grad((x * y).sum(), x).eval({x: [2.0], y: [3.0, 5.0]}, mode=Mode("py", "fast_compile"))
        print(*(n for n, m in sys.modules.items() if "__file__" in getattr(m, "__dict__", ())))
    """
    loaded = subprocess.check_output([sys.executable, "-c", code], cwd=PACKAGE.parent, text=True)
    parts = {name.split(".")[1] for name in loaded.split() if name.startswith("pytensor_bcast.")}
    assert "gradient" in parts
    assert parts & TOOLS == {"compiler"}  # Its hook, and none of its code.
    assert "pytensor_bcast.compiler." not in loaded


def test_type_checkers_see_the_names_that_load_lazily():
    declared = {
        alias.name: node.module
        for node in ast.walk(ast.parse(SOURCES["__init__"].read_text(encoding="utf-8")))
        if isinstance(node, ast.ImportFrom)
        for alias in node.names
    }
    for name in pytensor_bcast.__all__:
        assert declared[name] == getattr(
            getattr(pytensor_bcast, name), "__module__", "pytensor_bcast"
        )


@pytest.mark.parametrize("name", sorted(set(pytensor_bcast.__all__) - {"testing"}))
def test_each_public_name_has_an_example(name):
    assert ">>>" in (inspect.cleandoc(getattr(pytensor_bcast, name).__doc__))
