"""PyTensor's compile caches, which outlive a release and are shared with stock processes."""

import shutil

import pytensor
import pytest

from tests.core.processes import ROOT, run

needs_compiler = pytest.mark.skipif(not pytensor.config.cxx, reason="There is no C++ compiler.")

C_KEYS = """
    import pytensor, pytensor.tensor as pt, pytensor_bcast

    x, y = pt.vectors("x", "y")
    outputs = [x * y, pytensor_bcast.sum_to_shape(y, x.shape), pytensor_bcast.nonzero(x, size=1)[0]]
    fgraph = pytensor.graph.FunctionGraph([x, y], outputs)
    pytensor.Mode("cvm", "fast_run").optimizer.rewrite(fgraph)
    for node in fgraph.toposort():
        if type(node.op).__module__.startswith("pytensor_bcast"):
            print(type(node.op).__name__, node.op.c_code_cache_version_apply(node))
"""


def edited_copy(folder, name, old, new):
    """Copy the package, as an upgrade that changes one file."""
    package = shutil.copytree(
        ROOT / "pytensor_bcast", folder / "pytensor_bcast", dirs_exist_ok=True
    )
    [path] = [path for path in package.rglob(name) if old in path.read_text()]
    path.write_text(path.read_text().replace(old, new))


def c_keys(folder):
    return dict(line.split(" ", 1) for line in run(C_KEYS, cwd=folder).splitlines())


@needs_compiler
def test_c_keys_follow_the_code(tmp_path):
    before = c_keys(ROOT)
    edited_copy(tmp_path / "a", "broadcast.py", "PyArray_CopyInto(", "PyArray_CopyInto( ")
    edited_copy(tmp_path / "b", "loop_source.py", "bool done", "bool  done")
    for folder, op in (("a", "BroadcastTo"), ("b", "StaticNonzero")):
        after = c_keys(tmp_path / folder)
        assert [name for name in before if before[name] != after[name]] == [op]


def test_numba_keys_follow_code_outside_the_back_end(tmp_path):
    script = """
        import pytensor.link.numba.dispatch
        from pytensor_bcast.link.numba.source import jit
        print(jit("f", ["x"], ["return x"])[1])
    """
    shutil.copytree(ROOT / "pytensor_bcast", tmp_path / "same" / "pytensor_bcast")
    edited_copy(tmp_path / "edited", "lengths.py", "BROADCAST_RULE = ", "BROADCAST_RULE = '' + ")
    assert run(script) == run(script, cwd=tmp_path / "same") != run(script, cwd=tmp_path / "edited")


@needs_compiler
def test_reading_the_c_cache_does_not_import_us(tmp_path):
    flags = f"base_compiledir={tmp_path}"
    ours = """
    import pytensor_bcast

    pytensor_bcast.enable(specialize=False)
    x, y = pt.vectors("x", "y")
    stretched = pytensor_bcast.BroadcastTo.like(x, y, [0])
    function = pytensor.function([x, y], stretched, mode=pytensor.Mode("c", None))
    assert function([2.0], [1.0, 1.0]).tolist() == [2, 2]
    print(get_module_cache().stats[2])
    """
    stock = """
    import sys, pytensor, pytensor.tensor as pt
    from pytensor.link.c.basic import get_module_cache

    get_module_cache().refresh()
    assert not [name for name in sys.modules if "pytensor_bcast" in name]
    """
    compiled = [int(run(stock + ours, flags=flags)) for _ in range(2)]
    assert any(b"pytensor_bcast" in key.read_bytes() for key in tmp_path.rglob("key.pkl"))
    assert compiled[0] > 0 and compiled[1] == 0  # The second process still finds the module.
