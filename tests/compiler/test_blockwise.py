"""`Blockwise` of any core Op that has a rule."""

import numpy as np
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.op import Op
from pytensor.tensor.blockwise import Blockwise

from tests.compiler.compiling import accelerated, foreign_ops, run_natively

rng = np.random.default_rng(0)


def batched(inputs, outputs, signature):
    return Blockwise(OpFromGraph(inputs, outputs), signature=signature)


@pytest.mark.parametrize("batch", [(3, 5), (1, 5), (1, 1), (0, 5), (3, 0)])
def test_blockwise_applies_its_core_to_each_item(batch):
    u, v, x, y = pt.vector(), pt.vector(), pt.tensor3(), pt.tensor(shape=(1, None, None))
    op = batched([u, v], [pt.outer(u, v), u.sum()], "(m),(n)->(m,n),()")
    xs, ys = rng.normal(size=(*batch, 7)), rng.normal(size=(1, batch[1], 3))
    outer, total = run_natively([x, y], op(x, y), xs, ys)
    np.testing.assert_allclose(outer, xs[..., None] * ys[..., None, :], strict=True)
    np.testing.assert_allclose(total, xs.sum(-1), strict=True)


def test_core_shapes_may_depend_on_the_items_but_must_agree():
    u, x = pt.vector(), pt.matrix()
    f = accelerated([x], batched([u], [u[u > 0]], "(m)->(n)")(x))
    for _ in range(2):
        np.testing.assert_array_equal(f([[1, -1, 2], [-1, 3, 4]]), [[1, 2], [3, 4]])
        with pytest.raises(ValueError, match="different shapes"):
            f([[1, -1, -2], [-1, 3, 4]])
    assert f(np.zeros((0, 3))).shape == (0, 0)
    assert not foreign_ops(f)


def test_a_core_op_without_a_rule_makes_the_whole_blockwise_foreign():
    class Double(Op):
        itypes = otypes = (pt.dvector,)

        def perform(self, node, inputs, outputs):
            outputs[0][0] = 2 * inputs[0]

    x = pt.matrix()
    f = accelerated([x], Blockwise(Double(), signature="(n)->(n)")(x))
    assert [type(op) for op in foreign_ops(f)] == [Blockwise]
