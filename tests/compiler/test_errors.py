"""A bad index or length raises as on stock Numba, touches no memory, and loses nothing."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from numpy.testing import assert_array_equal

from tests.compiler.compiling import AS_WRITTEN, accelerated, foreign_ops
from tests.compiler.memory import guarded, guarded_workspace

LOW, HIGH = -(2**63), 2**63 - 1
x, m, i, j = pt.dvector("x"), pt.dmatrix("m"), pt.lvector("i"), pt.lvector("j")
n, k = pt.lscalars("n", "k")
u, mask = pt.vector("u", dtype="uint64"), pt.vector("mask", dtype="bool")
one, three = pt.tensor("one", shape=(1,)), pt.tensor("three", shape=(3,))
GOOD = {x: np.arange(20.0), m: np.ones((20, 5)), i: np.arange(20) % 3, j: np.zeros(20, "int64")}
GOOD |= {n: 4, k: 5, u: GOOD[i].astype("uint64"), mask: GOOD[i] > 0, one: [1.0], three: np.ones(3)}


def ending_in(number, dtype="int64"):
    return np.array([0] * 19 + [number], dtype)


#: Each case is a graph, the type of stock's error, and bad inputs with numbers of the message.
CASES = {
    "element": (x[n], IndexError, [({n: v}, f"{v}.*20") for v in (20, -21, LOW, HIGH)]),
    "gather": (
        x[i],
        IndexError,
        [*(({i: ending_in(v)}, f"{v}.*20") for v in (20, -21, LOW, HIGH)), ({x: []}, "size 0")],
    ),
    "unsigned gather": (x[u], IndexError, [({u: ending_in(2**64 - 1, "uint64")}, "20")]),
    "gather from one": (one[j], IndexError, [({j: ending_in(1)}, "1.*size 1")]),
    "gather from a broadcast": (pt.full((k,), x[0])[i], IndexError, [({k: 2}, "2.*size 2")]),
    "gather from few": (three[i], IndexError, [({i: ending_in(3)}, "3.*size 3")]),
    "gather of rows": (m[i].sum(1), IndexError, [({i: ending_in(20)}, "20.*size 20")]),
    "pick": (m[pt.arange(m.shape[0]), i], IndexError, [({i: ending_in(5)}, "5.*size 5")]),
    "two indices": (m[i, j], IndexError, [({j: ending_in(-6)}, "-6.*size 5")]),
    "unequal indices": (m[i, j] + 1, ValueError, [({j: [0, 0]}, "20.*2")]),
    "constant indices": (x[np.arange(3, 20)], IndexError, [({x: np.ones(19)}, "19.*size 19")]),
    "mask": (x[mask], IndexError, [({mask: np.ones(21, bool)}, "20 and 21")]),
    "scatter": (x[i].inc(1), IndexError, [({i: ending_in(v)}, f"{v}.*20") for v in (20, LOW)]),
    "scatter to one": (one[j].inc(x), IndexError, [({j: ending_in(-2)}, "-2.*size 1")]),
    "set rows": (m[i].set(0), IndexError, [({i: ending_in(20)}, "20.*size 20")]),
    "set an element": (x[n].set(0), IndexError, [({n: 20}, "20.*size 20")]),
    "long value": (x[:n].set(x[1:k]), ValueError, [({k: 9}, "8.*4"), ({n: 0}, "4.*0")]),
    "short value": (x[i].inc(m[:, 0]), ValueError, [({m: np.ones((7, 5))}, "7.*20")]),
    "zero step": (x[::n], ValueError, [({n: 0}, "zero")]),
    "sum": (x + m[:, 0], ValueError, [({x: np.ones(7)}, "7.*20")]),
    "product": (x @ m, ValueError, [({x: np.ones(7)}, "7.*20")]),
    "join": (pt.join(1, m, x[:, None]), ValueError, [({x: np.ones(7)}, "20 and 7")]),
    "split": (
        pt.split(x, [n, k, 11], n_splits=3)[1],
        ValueError,
        [({n: 5}, "21.*20"), ({n: -1, k: 10}, "negative")],
    ),
    "reshape": (
        x.reshape((n, k)),
        ValueError,
        [({n: 3}, r"20.*\(3, 5\)"), ({n: 4 + 2**62, k: 5 + 2**62}, "20"), ({n: -1, k: 0}, "20")],
    ),
    "stated shape": (pt.specify_shape(m, (None, k)), AssertionError, [({k: 4}, "5, expected 4")]),
    "dropped axis": (m[:, n:].dimshuffle(0), ValueError, [({n: 3}, "2")]),
    "negative length": (pt.zeros((n, k)), ValueError, [({k: -1}, "-1")]),
    "overflowing size": (
        pt.ones((n, k)).cumsum(0),
        ValueError,
        [({n: 2**32, k: 2**32}, "4294967296"), ({n: HIGH, k: 0}, "too big")],
    ),
    "huge size": (pt.arange(n), MemoryError, [({n: 2**55}, "too big")]),
    "empty maximum": (m.max(0), ValueError, [({m: np.ones((0, 5))}, "length 0")]),
    "empty argmax": (x.argmax(), ValueError, [({x: []}, "length 0")]),
    "repeat": (
        pt.repeat(x, i, 0),
        ValueError,
        [({i: ending_in(-1)}, "negative"), ({i: [1, 2]}, "length 2,.*length 20")],
    ),
    "flat index": (pt.unravel_index(i, (n, k))[1], ValueError, [({i: ending_in(20)}, "20.*20")]),
}


@pytest.mark.parametrize("name", CASES)
def test_bad_input_raises_and_leaves_the_function_usable(name):
    out, kind, faults = CASES[name]
    calls = pytensor.shared(np.zeros(40))
    with guarded_workspace():
        function = accelerated(list(GOOD), out, mode=AS_WRITTEN, updates={calls: calls + 1})

        def call(changes):
            values = GOOD | changes
            return function(*(guarded(np.asarray(values[v], v.dtype)) for v in GOOD))

        before = call({})
        for changes, numbers in faults:
            with pytest.raises(kind, match=numbers) as raised:
                call(changes)
            assert "test_errors.py" in str(raised.value)
        assert_array_equal(call({}), before)
    assert_array_equal(calls.get_value(), 2)
    assert not foreign_ops(function)


def test_slices_with_extreme_bounds_match_numpy():
    bounds = pt.lscalars("start", "stop", "step")
    function = accelerated([x, *bounds], x[slice(*bounds)])
    ends = [LOW, -21, -20, -1, 0, 3, 20, HIGH]
    for values in (guarded(GOOD[x]), guarded(np.ones(0))):
        for key in ((a, b, c) for a in ends for b in ends for c in (LOW, -2, -1, 1, 7, HIGH)):
            assert_array_equal(function(values, *key), values[slice(*key)], strict=True)
