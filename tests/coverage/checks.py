"""Compare a case of the table with NumPy."""

import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from tests.graphs import finite_differences


def compiled(inputs, outputs, mode):
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")


def assert_same(result, expected, lengths, tolerance=1e-6):
    assert np.shape(result) == np.shape(expected), lengths
    np.testing.assert_allclose(result, expected, tolerance, tolerance, err_msg=str(lengths))


def check_values(case, function, patterns, dtype="float64", view=np.asarray):
    """Where NumPy has a result, `function` returns `view` of it. Elsewhere it raises."""
    for lengths in patterns:
        values = case.values(lengths, dtype)
        if (expected := case.expected(*values)) is None:
            with pytest.raises((ValueError, IndexError)):
                pytest.fail(f"{lengths} gave {function(*values)}")
        else:
            assert_same(function(*values), view(expected), lengths, 1e-5)


def pushforward(*args, **kwargs):
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Rop is deprecated")
        return pytensor.gradient.Rop(*args, disconnected_outputs="ignore", **kwargs)


def gradients(cost, wrt):
    return pytensor.grad(cost, wrt, disconnected_inputs="ignore")


def check_derivatives(case, mode, patterns, second_order=True):
    """Check the value, the gradients, a tangent and a Hessian-vector product in one function."""
    inputs = case.variables()
    out = case.graph(*inputs)
    wrt = [inputs[i] for i in case.floats]
    directions = [pt.cos(x) for x in wrt]
    first = gradients(pt.sin(out).sum(), wrt)
    outputs = [out, *first]
    if second_order:
        constant = map(pytensor.gradient.disconnected_grad, directions)
        slope = sum((g * v).sum() for g, v in zip(first, constant, strict=True))
        outputs += [pushforward(out, wrt, directions), *gradients(slope, wrt)]
    function = compiled(inputs, outputs, mode)

    def cost(*values):
        return np.sin(case.expected(*values)).sum()

    checked = 0
    for lengths in patterns:
        values = case.values(lengths)
        if (value := case.expected(*values)) is None:
            continue
        expected = [value, *(finite_differences(cost, values, i) for i in case.floats)]
        if second_order:
            step = 1e-4
            ahead, behind = (
                [x + h * np.cos(x) if i in case.floats else x for i, x in enumerate(values)]
                for h in (step, -step)
            )
            expected.append((case.expected(*ahead) - case.expected(*behind)) / (2 * step))
            for i in case.floats:
                high, low = (finite_differences(cost, at, i, step) for at in (ahead, behind))
                expected.append((high - low) / (2 * step))
        for result, wanted in zip(function(*values), expected, strict=True):
            assert_same(result, wanted, lengths, 1e-4)
        checked += 1
    assert checked
