"""Compile and compare graphs in the tests of the static-size operations."""

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from pytensor_bcast.compat import HAS_PULLBACK
from tests import graphs
from tests.modes import PY


def as_list(result):
    return list(result) if isinstance(result, tuple | list) else [result]


def input_like(value):
    """Return an input that fits `value`, with every length unknown."""
    value = np.asarray(value)
    return pt.tensor(dtype=value.dtype.name, shape=(None,) * value.ndim)


def compiled(build, *values, mode=PY):
    inputs = [input_like(value) for value in values]
    return pytensor.function(inputs, as_list(build(*inputs)), mode=mode, on_unused_input="ignore")


def run(build, *values, mode=PY):
    return [np.asarray(out) for out in compiled(build, *values, mode=mode)(*values)]


def assert_same(results, expected, rtol=1e-12):
    for result, value in zip(as_list(results), as_list(expected), strict=True):
        np.testing.assert_allclose(np.asarray(result), value, rtol=rtol, atol=rtol, strict=True)


def stacked(function, *batches):
    """Apply a function to each example in turn, and stack each of its results."""
    results = [as_list(function(*example)) for example in zip(*batches, strict=True)]
    return [np.stack(parts) for parts in zip(*results, strict=True)]


def finite_differences(function, x):
    return graphs.finite_differences(function, [x], 0)


def op_names(function):
    variables = ancestors(function.maker.fgraph.outputs)
    return {type(v.owner.op).__name__ for v in variables if v.owner}


def pushforward(out, x, tangent, own_rules=True):
    """Return the forward derivative, by the Ops' own rules or else by two pullbacks."""
    if HAS_PULLBACK:
        return pytensor.gradient.pushforward(out, x, tangent, use_op_pushforward=own_rules)
    return pytensor.gradient.Rop(out, x, tangent, use_op_rop_implementation=own_rules)
