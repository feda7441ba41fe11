"""On Numba and C, the general graph runs broadcasts, elementwise work and sums in one loop."""

import itertools

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import pytensor_bcast
from pytensor_bcast import sum_to_shape
from tests.graphs import op_classes
from tests.modes import NUMBA, C


def summed(array, like):
    return array.sum(tuple(i for i, n in enumerate(like.shape) if n == 1), keepdims=True)


@pytest.mark.parametrize("mode", [NUMBA, C], ids=["numba", "c"])
@pytest.mark.parametrize("dtype", ["float64", "float32"])
def test_every_pattern(dtype, mode):
    pytensor_bcast.enable(specialize=False)
    a, b, row = pt.matrix(dtype=dtype), pt.matrix(dtype=dtype), pt.row(dtype=dtype)
    t = a * b + row
    outputs = [t > 1, (t / b).sum(), (t * t).sum(0), (t - 1).sum(1), sum_to_shape(t * a, b.shape)]
    outputs += [pt.grad((a + b).sum(), a)]
    function = pytensor.function([a, b, row], outputs, mode=mode)
    assert "StretchedElemwise" in op_classes(function.maker.fgraph)
    assert "BroadcastTo" not in op_classes(function.maker.fgraph)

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
