"""References for the batching tests: Python loops over NumPy, and finite differences."""

import os
import warnings

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from tests.modes import BACKENDS, PY

#: Set BATCHING_SWEEP=1 to run every case on every back end. That is slow.
SWEEP = bool(os.environ.get("BATCHING_SWEEP"))


def on(*backends):
    """Run a test that takes `mode` on Python and the named back ends, or on all in a sweep."""
    names = list(BACKENDS) if SWEEP else ["py", *backends]
    return pytest.mark.parametrize("mode", [BACKENDS[name] for name in names], ids=names)


def normal(*shape, seed=0):
    return np.random.default_rng([seed, *shape]).normal(size=shape)


def symbols(*values):
    """Variables of unknown shape for the given arrays."""
    arrays = map(np.asarray, values)
    return [pt.tensor(dtype=a.dtype.name, shape=(None,) * a.ndim) for a in arrays]


def compile_for(inputs, outputs, mode=PY, **kwargs):
    with warnings.catch_warnings():
        # PyTensor's JAX back end announces that it copies generators.
        warnings.filterwarnings("ignore", "The RandomType SharedVariables")
        return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore", **kwargs)


def evaluate(fn, *values, mode=PY):
    """Call a function of symbolic variables on arrays."""
    inputs = symbols(*values)
    return compile_for(inputs, fn(*inputs), mode)(*values)


def stack(fn, values, axes):
    """Apply a NumPy function to each example."""
    [size] = {len(value) for value, axis in zip(values, axes, strict=True) if axis == 0}
    examples = [
        [value if axis is None else value[i] for value, axis in zip(values, axes, strict=True)]
        for i in range(size)
    ]
    return np.stack([fn(*example) for example in examples])


def differences(fn, values, index, step=1e-6):
    """The central-difference Jacobian of `fn` for one argument. That argument's axes come last."""
    point = np.asarray(values[index], dtype=float)

    def at(offset):
        return np.asarray(fn(*values[:index], point + offset, *values[index + 1 :]))

    steps = step * np.eye(point.size).reshape(point.size, *point.shape)
    columns = np.stack([(at(h) - at(-h)) / (2 * step) for h in steps], axis=-1)
    return columns.reshape(columns.shape[:-1] + point.shape)


def assert_close(actual, expected, tolerance=1e-6):
    """Compare values and shapes; NaN is never right."""
    assert np.shape(actual) == np.shape(expected)
    np.testing.assert_allclose(actual, expected, rtol=tolerance, atol=tolerance, equal_nan=False)


def assert_all_close(actual, expected, tolerance=1e-6):
    for got, wanted in zip(actual, expected, strict=True):
        assert_close(got, wanted, tolerance)
