"""A watched function needs no import of ours in the process that opens it."""

import pickle

import pytensor
import pytensor.tensor as pt
import pytest

from pytensor_bcast import watch
from tests.core.processes import run

SCRIPT = """
    import pickle, sys
    from pathlib import Path

    function = pickle.loads(Path(sys.argv[1]).read_bytes())
    print(function([1.0, 2.0], [3.0, 4.0]).tolist())
    try:
        function([2.0], [3.0, 4.0])
    except ValueError as error:
        print(error)
"""


def test_unpickling_registers_the_jax_code(tmp_path):
    pytest.importorskip("jax")  # Unlike Numba, it cannot fall back on `perform`.
    x, y = pt.vectors("x", "y")
    with watch("raise"):
        function = pytensor.function([x, y], x * y, mode="JAX")
    (tmp_path / "f.pkl").write_bytes(pickle.dumps(function))
    printed = run(SCRIPT, tmp_path / "f.pkl")
    assert printed.startswith("[3.0, 8.0]\n`x` was stretched from length 1 to 2")
