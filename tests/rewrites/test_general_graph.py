"""The general graph on the compiled back ends, and the length checks that it hoists from a Scan."""

import itertools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode
from pytensor.scan.op import Scan

import pytensor_bcast
from pytensor_bcast import sum_to_shape
from tests.graphs import all_nodes, op_classes
from tests.modes import NUMBA, PY, C


def summed(array, like):
    return array.sum(tuple(i for i, n in enumerate(like.shape) if n == 1), keepdims=True)


@pytest.mark.parametrize("mode", [NUMBA, C], ids=["numba", "c"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_general_graph_is_right_for_every_stretch_pattern(dtype, mode):
    pytensor_bcast.enable(specialize=False)
    a, b, row = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype), pt.row(dtype=dtype)
    t = a * b + row
    outputs = [t > 1, (t / b).sum(), (t * t).sum(0), (t - 1).sum(1), sum_to_shape(t * a, b.shape)]
    outputs += [pt.grad((a + b).sum(), a)]
    function = pytensor.function([a, b, row], outputs, mode=mode)

    rng = np.random.default_rng(0)
    for n, m in [(2, 19), (3, 601), (0, 3), (2, 0)]:
        shapes = list(itertools.product((1, n), (1, m)))
        for sa, sb, width in itertools.product(shapes, shapes, (1, m)):
            x, y, r = (rng.uniform(0.5, 1.5, s).astype(dtype) for s in (sa, sb, (1, width)))
            u = x * y + r
            expected = [u > 1, (u / y).sum(), (u * u).sum(0), (u - 1).sum(1), summed(u * x, y)]
            expected += [summed(np.ones_like(x + y), x)]
            for result, value in zip(function(x, np.asfortranarray(y), r), expected, strict=True):
                np.testing.assert_allclose(result, value, rtol=1e-5, atol=1e-6, strict=True)
    with pytest.raises(ValueError, match="do not broadcast"):
        function(*(np.ones(shape, dtype) for shape in [(2, 3), (3, 3), (1, 3)]))


@pytest.mark.parametrize("impl", ["c", "py"])
def test_c_code_handles_integers_strides_and_scalar_errors(impl):
    pytensor_bcast.enable(specialize=False)
    a, b = pt.ltensor3("a"), pt.ltensor3("b")
    function = pytensor.function([a, b], [a // b + 1, (a / 4 * b).sum((0, 2))], mode=C)
    if impl == "py":  # DebugMode, for one, runs the rewritten graph without its C code.
        graph = function.maker.fgraph
        assert "BroadcastTo" in op_classes(graph)
        mode = Mode("py", None)
        function = pytensor.function(graph.inputs, graph.outputs, mode=mode, accept_inplace=True)
    x = np.arange(2 * 3 * 600).reshape(2, 3, 600)[:, ::-1, ::2]
    for y in (np.array([[[3], [-4], [5]]]), np.array([[[7]]]), x[:1].copy("F") + 1):
        quotient, total = function(x, y)
        np.testing.assert_array_equal(quotient, x // y + 1, strict=True)
        np.testing.assert_allclose(total, (x / 4 * y).sum((0, 2)), strict=True)
    if impl == "c":
        with pytest.raises(ZeroDivisionError):
            function(x, [[[0]]])


def test_a_scan_checks_its_lengths_once():
    pytensor_bcast.enable(specialize=False)
    rows, start, gain = pt.matrix("rows"), pt.vector("start"), pt.vector("gain")
    states = pytensor.scan(
        lambda row, state: state * gain + row, [rows], [start], return_updates=False
    )
    function = pytensor.function([rows, start, gain], states[-1], mode=PY)
    [scan] = [node for node in all_nodes(function.maker.fgraph) if isinstance(node.op, Scan)]
    assert not {"BroadcastLengths", "EqualLengths"} & op_classes(scan.op.fgraph)

    np.testing.assert_allclose(function([[1.0], [2.0]], [1.0, 2.0], [3.0]), [14, 23])
    np.testing.assert_allclose(function([[1.0, 0], [2.0, 0]], [1.0, 2.0], [3.0, 1.0]), [14, 2])
    with pytest.raises(ValueError, match="do not broadcast"):
        function(np.ones((2, 3)), [1.0, 2.0], [3.0])
