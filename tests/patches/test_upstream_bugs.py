"""Stock still has each bug that a patch mends, and the patch mends it.

A failure on stock means that the installed release has the fix: give the row a `before`.
"""

from importlib import import_module
from importlib.util import find_spec

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import FunctionGraph
from pytensor.tensor.basic import Alloc, Choose
from pytensor.tensor.extra_ops import RavelMultiIndex, Repeat

from pytensor_bcast import disabled, releases, state, switch
from tests.modes import BACKENDS, PY, UNREWRITTEN

pytestmark = pytest.mark.filterwarnings("ignore")


def evaluated(build, *values, mode=PY, shapes=None):
    values = list(map(np.asarray, values))
    shapes = shapes or [(None,) * value.ndim for value in values]
    inputs = [pt.tensor(dtype=v.dtype.name, shape=s) for v, s in zip(values, shapes, strict=True)]
    return pytensor.function(inputs, build(*inputs), mode=mode, on_unused_input="ignore")(*values)


def empty_batch():
    return evaluated(pt.linalg.solve_triangular, *np.ones((2, 0, 2, 2))).shape == (0, 2, 2)


def product_with_one_matrix():
    values, shapes = [np.ones((0, 2, 3, 2)), np.ones((0, 1, 2, 2))], [(None,) * 4, (None, 1, 2, 2)]
    return evaluated(pt.matmul, *values, shapes=shapes).shape == (0, 2, 3, 2)


def product_of_two_batches():
    return evaluated(pt.matmul, *np.ones((2, 2, 2, 0, 0))).shape == (2, 2, 0, 0)


def fused_inversion():
    return evaluated(lambda b, v: pt.switch(~b, v, 0) + 1, [True], [1.0]) == [1]


def minimum():
    return evaluated(lambda v: pt.min(v), np.int8([5, -128]), mode=UNREWRITTEN) == -128


def large_integer_on_c(function):
    def is_right():
        x, value = pt.lvector(), np.array([2**62 + 1])
        return function(x, x[::-1]).eval({x: value}, mode=BACKENDS["c"]) == value

    return is_right


def position_of_the_minimum():
    return evaluated(lambda v: pt.argmin(v), np.int8([5, -128])) == 1


def second_derivative_of_a_scan():
    def curvature(x):
        states = pytensor.scan(pt.mul, None, [x], [x], 3, return_updates=False)
        return pt.grad(pt.grad((states**2).sum(), x), x)

    return np.isclose(evaluated(curvature, 1.0), 4 * 3 + 6 * 5 + 8 * 7)


def gradient_of(name):
    def check():
        def slope(x, y):
            return pt.grad(getattr(pt.special, name)(x, y).sum(), x)

        return evaluated(slope, [2.0], [3.0, 5.0], shapes=[(1,), (2,)]).shape == (1,)

    return check


def increment_at_one_index():
    return evaluated(lambda x, y, i: x[i].inc(y), [1.0, 2.0], [3.0], [0]).tolist() == [4, 2]


def declared_one_under_alloc():
    with state.explicit_graph():
        return Alloc()(pt.vector(), 1).owner.inputs[0].type.shape == (1,)


def choice_from_a_list():
    return Choose("raise")(
        pt.tensor(dtype="int64", shape=(1,)), [pt.ones(3), pt.ones(3)]
    ).type.shape != (1,)


def raveled_index():
    one, many = pt.tensor(dtype="int64", shape=(1,)), pt.lvector()
    return RavelMultiIndex()(one, many, (3, 3)).type.shape == (None,)


def length_of_a_repeat():
    def length(x, count):
        return Repeat(axis=0)(x, count).shape[0]

    return evaluated(length, [1.0, 2.0], [3], shapes=[(None,), (1,)]) == 6


def length_of_an_empty_range():
    return evaluated(lambda n: pt.arange(n).shape[0], -2) == 0


def merged_alloc():
    n = pt.lscalar()
    inner = Alloc().make_node(pt.scalar(), pt.constant(2) - 1).outputs[0]
    fgraph = FunctionGraph(outputs=[Alloc()(inner, n)], clone=False)
    rewrite = pt.basic.infer_shape_db["local_merge_alloc"]
    [merged] = rewrite.transform(fgraph, fgraph.outputs[0].owner) or fgraph.outputs
    inputs = list(pytensor.graph.traversal.explicit_graph_inputs(merged))
    return merged.eval(dict.fromkeys(inputs, 3), mode=UNREWRITTEN).shape == (3,)


def jacobian_of_a_zero_sum_transform():
    pm = import_module("pymc")
    with pm.Model() as model:
        transform = pm.distributions.transforms.ZeroSumTransform([-2])
        pm.Normal("x", shape=(3, 2), transform=transform)
    return model.logp(sum=False)[0].eval({model.value_vars[0]: np.zeros((2, 2))}, mode=PY).ndim < 3


#: By the end of a row's label, a function that returns whether the result is right.
BUGS = {
    "Blockwise._create_node_gufunc": empty_batch,
    "_batched_matmul_to_core_matmul": product_with_one_matrix,
    "specialize_matmul_to_batched_dot.fn": product_of_two_batches,
    "Invert.perform": fused_inversion,
    "Maximum.c_code": large_integer_on_c(pt.maximum),
    "Maximum.c_code_cache_version": large_integer_on_c(pt.maximum),
    "Minimum.c_code": large_integer_on_c(pt.minimum),
    "Minimum.c_code_cache_version": large_integer_on_c(pt.minimum),
    "math.min": minimum,
    "math.argmin": position_of_the_minimum,
    "Scan.L_op": second_derivative_of_a_scan,
    "XLogY.pullback": gradient_of("xlogy"),
    "XLog1PY.pullback": gradient_of("xlog1py"),
    "_check_runtime_broadcasting": increment_at_one_index,
    "Alloc.make_node": declared_one_under_alloc,
    "Choose.make_node": choice_from_a_list,
    "RavelMultiIndex.make_node": raveled_index,
    "Repeat.infer_shape": length_of_a_repeat,
    "ARange.infer_shape": length_of_an_empty_range,
    "[local_merge_alloc]": merged_alloc,
    "[TransformedValueRV]": jacobian_of_a_zero_sum_transform,
}


def mending_rows():
    for module in ["pytensor", *["pymc"] * bool(find_spec("pymc"))]:
        import_module(module)
        for row in switch.TABLE[module]():
            if row.upstream_bug and releases.needs(row.package, row.since, row.before):
                yield pytest.param(row, id=row.label)


@pytest.mark.parametrize("row", list(mending_rows()))
def test_stock_has_the_bug_and_the_patch_mends_it(row):
    [is_right] = [check for ending, check in BUGS.items() if row.label.endswith(ending)]
    assert is_right()
    with disabled():
        try:
            is_fixed = is_right()
        except (ValueError, TypeError, AssertionError, NotImplementedError):
            is_fixed = False
    assert not is_fixed, f"Stock no longer needs the patch of {row.label}."
