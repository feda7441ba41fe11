"""A pickled graph of static-size Ops compiles in a process that has not imported the package."""

import pickle

import pytensor.tensor as pt
import pytest

from pytensor_bcast import sliding_window_view
from tests.core.processes import run

SCRIPT = """
    import pickle, sys
    from pathlib import Path
    import pytensor

    x, sums = pickle.loads(Path(sys.argv[1]).read_bytes())
    function = pytensor.function([x], sums, mode="JAX")
    print(function([1.0, 2.0, 4.0]).tolist())
    print(*(type(node.op).__name__ for node in function.maker.fgraph.apply_nodes))
"""


def test_unpickling_registers_the_rewrites_and_the_jax_code(tmp_path):
    pytest.importorskip("jax")  # Unlike Numba, it cannot fall back on `perform`.
    x = pt.vector("x")
    (tmp_path / "graph.pkl").write_bytes(pickle.dumps((x, sliding_window_view(x, 2).sum(-1))))
    values, ops = run(SCRIPT, tmp_path / "graph.pkl").splitlines()
    assert values == "[3.0, 6.0]"
    assert "WindowSum" in ops.split()
    assert "SlidingWindows" not in ops.split()
