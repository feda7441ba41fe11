"""A Scan's state that is read only at the end needs no buffer, whatever the number of steps."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile import optdb
from pytensor.scan.op import Scan

from tests.modes import JAX


@pytest.mark.skipif("scan_sit_sot_to_untraced" not in optdb, reason="Every state has a buffer.")
def test_the_accumulator_of_a_gradient_has_no_buffer():
    xs, w = pt.vector("xs"), pt.scalar("w")
    states = pytensor.scan(
        lambda x, s, w: w * s + x, [xs], [pt.ones((), "float64")], [w], return_updates=False
    )
    function = pytensor.function([xs, w], pt.grad(states.sum(), w), mode=JAX)
    # The states are w + a, w**2 + a w + b and w**3 + a w**2 + b w + c.
    assert function([3.0, 5.0, 7.0], 2.0) == 1 + (4 + 3) + (12 + 12 + 5)
    assert function([3.0], 2.0) == 1
    scans = [node.op for node in function.maker.fgraph.toposort() if isinstance(node.op, Scan)]
    np.testing.assert_array_equal([op.info.n_sit_sot for op in scans], [1, 0])
