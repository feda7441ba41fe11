"""The table of patches: it applies whole or not at all, and `disable()` undoes it."""

import inspect
import pickle
import sys
import tomllib
import warnings
from pathlib import Path
from types import ModuleType

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.tensor import extra_ops
from pytensor.tensor.elemwise import Elemwise

import pytensor_bcast
from pytensor_bcast import compat, releases, state, switch
from pytensor_bcast.patches.base import Changes, Function, Method, while_explicit, while_implicit
from tests.core import patches_page
from tests.core.processes import run
from tests.modes import PY

RANGE = "pytensor>=2.38,<3.5"


def is_patched():
    return hasattr(getattr(Elemwise, compat.PULLBACK), "__wrapped__")


def test_a_missing_target_reverts_everything(monkeypatch):
    pytensor_bcast.disable()
    with monkeypatch.context() as patch:
        patch.delattr(extra_ops, "concat_with_broadcast")
        for _ in range(2):
            with pytest.raises(ImportError) as error:
                pytensor_bcast.enable()
            assert not pytensor_bcast.is_enabled() and not is_patched()
            for part in ("concat_with_broadcast", f"pytensor {pytensor.__version__}", RANGE):
                assert part in str(error.value)
    pytensor_bcast.enable()
    assert is_patched()


@pytest.mark.parametrize("name", ["tensor.extra_ops.concat_with_broadcast", "gradient._is_zero"])
def test_a_second_import_fails_too(name):
    """One name is a target, and one of our modules imports the other."""
    run(f"""
        import pytensor, pytest
        from pytensor.compile.mode import optdb
        from pytensor.tensor.elemwise import Elemwise

        before = dict(vars(Elemwise)), set(optdb._names)
        del pytensor.{name}
        for _ in range(2):
            with pytest.raises(ImportError, match="{name.rpartition(".")[2]}.*{RANGE}"):
                import pytensor_bcast
            assert before == (dict(vars(Elemwise)), set(optdb._names))
    """)


@pytest.fixture
def library(tmp_path, monkeypatch):
    """Gives the rows for a package `library`, which has not been imported yet."""
    source = "__version__ = '1.2'\ndef f(*args): return 'stock'\nclass C: f = lambda self: 'stock'"
    (tmp_path / "library.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setitem(releases.SUPPORTED, "library", ("1.0", "2.0"))
    releases.warn_if_unsupported.cache_clear()

    def with_rows(rows):
        monkeypatch.setitem(switch.TABLE, "library", rows)
        pytensor_bcast.disable()
        pytensor_bcast.enable()

    yield with_rows
    pytensor_bcast.disable()
    sys.modules.pop("library", None)


def row(name="f", **options):
    return Function(f"library.{name}", lambda stock: "ours", "A reason.", **options)


def rows_that_fail_to_import():
    from library import gone  # noqa: F401


@pytest.mark.parametrize("rows", [lambda: [row(), row("gone")], rows_that_fail_to_import])
def test_a_late_failure_switches_off(library, rows):
    library(rows)
    with pytest.warns(
        RuntimeWarning, match=r"off.*library 1\.2.*gone.*library>=1\.0,<2\.0"
    ) as seen:
        import library as module
    assert len(seen) == 1
    assert module.f() == "stock"
    assert not pytensor_bcast.is_enabled() and not is_patched()
    with pytest.raises(ImportError, match="gone"):
        pytensor_bcast.enable()
    assert module.f() == "stock" and not is_patched()


def test_a_failure_that_was_imported_in_a_disabled_block_switches_off(library):
    library(lambda: [row("gone")])
    with pytest.warns(RuntimeWarning, match="off.*gone"), pytensor_bcast.disabled():
        import library as _  # noqa: F401
    assert not pytensor_bcast.is_enabled()


def test_rows_that_wait_are_cancelled_by_disable(library):
    library(lambda: [row()])
    pytensor_bcast.disable()
    import library as module

    assert module.f() == "stock"
    pytensor_bcast.enable()
    assert module.f() == "ours"


@pytest.mark.parametrize(
    "limits, applies",
    [({"since": "1.2"}, True), ({"since": "1.10"}, False), ({"before": "1.2"}, False)],
)
def test_a_row_applies_to_its_releases(library, limits, applies):
    library(lambda: [row(**limits), row("gone", before="1.1")])
    import library as module

    assert module.f() == ("ours" if applies else "stock")


@pytest.mark.parametrize("version", ["2.0.0rc1", "0.9", "0+untagged.7.gabc"])
def test_an_unsupported_release_warns_once(library, version):
    import library as module

    module.__version__ = version
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always")
        for _ in range(2):
            library(lambda: [row(since="1.1"), row("gone", before="1.1")])
    [warning] = seen
    assert f"library {version}" in str(warning.message)
    assert module.f() == "ours"


def test_a_function_keeps_its_identity_and_signature():
    offset = 10

    def add(a, b=1, *, c=2):
        return a + b + c + offset

    signature, changes = inspect.signature(add), Changes()
    for factor in (2, 3):
        changes.function(add, lambda stock, *a, factor=factor, **k: factor * stock(*a, **k))
    assert (add(0), add(0, c=0), inspect.signature(add)) == (78, 66, signature)
    changes.revert()
    assert (add(0), vars(add), add.__kwdefaults__) == (13, {}, {"c": 2})


@pytest.mark.parametrize("kind, name", [(Function, "f"), (Method, "C.f")])
@pytest.mark.parametrize(
    "when, expected", [(while_implicit, ["ours", "stock"]), (while_explicit, ["stock", "ours"])]
)
def test_a_row_applies_to_its_kind_of_graph(library, kind, name, when, expected):
    library(lambda: [kind(f"library.{name}", lambda *args: "ours", "A reason.", when=when)])
    import library as module

    f = module.f if kind is Function else module.C().f
    assert [f(), state.explicit_graph()(f)()] == expected


def test_patch_reaches_aliases_of_a_function():
    with pytensor_bcast.disabled():
        alias = ModuleType("alias")
        alias.join = pickle.loads(pickle.dumps(extra_ops.concat_with_broadcast))
    a, b = pt.matrices("a", "b")
    joined = alias.join([a, b], axis=1).eval({a: [[1.0]], b: [[2.0], [3.0]]}, mode=PY)
    assert joined.tolist() == [[1, 2], [1, 3]]
    assert pickle.loads(pickle.dumps(alias.join)) is alias.join


def test_the_supported_releases_are_those_that_pip_installs_and_the_manual_names():
    ranges = {name: f"{name}>={a},<{b}" for name, (a, b) in releases.SUPPORTED.items()}
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    assert ranges["pytensor"] in project["dependencies"]
    assert ranges["pymc"] in project["optional-dependencies"]["pymc"]
    assert all(f"`{text}`" in patches_page.PAGE.read_text() for text in ranges.values())


def test_the_manual_shows_the_current_rows():
    pytest.importorskip("nutpie")
    assert patches_page.PAGE.read_text() == patches_page.current_page(), patches_page.__doc__


def test_a_registered_op_that_is_pickled_by_value_keeps_its_rule(tmp_path):
    cloudpickle = pytest.importorskip("cloudpickle")

    @pytensor_bcast.register_broadcasting
    class Larger(pytensor.graph.Op):
        itypes, otypes = [pt.dvector, pt.dvector], [pt.dvector]

        def perform(self, node, inputs, outputs):
            outputs[0][0] = np.array(list(map(max, *inputs)))

    x, y = pt.dvectors("x", "y")
    function = pytensor.function([x, y], Larger()(x, y), mode=PY)
    (tmp_path / "function").write_bytes(cloudpickle.dumps(function))
    script = "import pickle, sys; print(*pickle.load(open(sys.argv[1], 'rb'))([4], [3, 5, 7]))"
    assert run(script, tmp_path / "function").split() == ["4.0", "5.0", "7.0"]
