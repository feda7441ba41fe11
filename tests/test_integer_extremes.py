"""The static-size operations and our rewrites match NumPy on the extreme values of each dtype.

CI runs a few dtypes on the back ends that are slow to compile. Set `ALL_DTYPES=1` to run them all.
"""

import os

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

import pytensor_bcast as pb
from tests.modes import BACKENDS, UNREWRITTEN
from tests.static_size import reference
from tests.static_size.helpers import as_list

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
DTYPES = ["bool", *INTEGERS, "float32", "float64"]
QUICK = {"c": ["uint64"], "numba": ["int64"], "accelerated": ["int8"]}
MODES = {**BACKENDS, "unrewritten": UNREWRITTEN, "accelerated": BACKENDS["numba"]}


def extremes(dtype):
    """Return values from both ends of a dtype, and ones that a narrower dtype would wrap."""
    if dtype == "bool":
        return np.array([True, False, False, True, True, False, True, False])
    if dtype.startswith("float"):
        info = np.finfo(dtype)
        return np.array([info.max, -np.inf, 0, 5, info.min, info.tiny, np.inf, 2], dtype)
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    return np.array([high, low, 0, 5, min(2**32 + 1, high - 1), low + 1, high, 2], dtype)


def total(x, axis):
    """Sum in the dtype that PyTensor uses."""
    return x.sum(axis, dtype=pt.vector(dtype=x.dtype.name).sum().dtype)


def static_sizes(ops, v):
    """Apply the static-size operations of `ops`: this package, or its NumPy reference."""
    windows = ops.sliding_window_view(v, 2)
    found = {
        "nonzero": ops.nonzero(v, size=7)[0],
        "argwhere": ops.argwhere(v, size=3),
        "compress": ops.compress(v, v, size=8, fill_value=1),
        "unique": ops.unique(v, True, True, True, size=8),
        "repeat": ops.repeat(v, 2, total_repeat_length=17),
        "as_strided": ops.as_strided(v, (2, 3), (4, -1), 2),
        "window max": windows.max(-1),
        "window min": windows.min(-1),
        "window min, kept": windows.min(-1, keepdims=True),
        "min of all windows": windows.min(),
        "nms": ops.nms(
            np.arange(8.0)[:, None] * 3 + [0, 0, 1, 1] + 0 * (v > 0)[:, None], v, 0.5, size=8
        ),
    }
    if "float" not in str(v.dtype):
        found["window sum"] = total(windows, -1) if ops is reference else windows.sum(-1)
    return found


def as_counts(ops, v):
    """Apply the operations that take `v` as counts or indices."""
    if ops is pb:
        # Not `v * (v > 0)`: inside a fused loop, stock's Numba code gives an int64 for uint64.
        counts = pt.where(v > 0, v, pt.zeros_like(v))
        return {
            "bincount": pb.bincount(v, length=6),
            "repeat": pb.repeat(pt.arange(8), counts, total_repeat_length=9),
        }
    small = np.array([min(max(int(n), 0), 9) for n in v])
    return {
        "bincount": reference.bincount(small, length=6),
        "repeat": reference.repeat(np.arange(8), small, total_repeat_length=9),
    }


def rewritten(v, one):
    """Build graphs that trigger our rewrites. `one` has length 1."""
    rows = v.reshape((4, 2))
    return {
        "stretched maximum": pt.maximum(v, one),
        "stretched select": pt.where(v > one, v, one),
        "stretched comparison": (v >= one).sum(),
        "hoisted": abs(one) * pt.ones_like(v),
        "broadcast_to": pb.broadcast_to(one, v.shape),
        "cheap cond": pb.vmap(lambda x: pb.cond(x > 2, lambda: x, lambda: one[0]))(v),
        "masked maximum": pb.vmap(lambda r: r[r <= r[1]].max())(rows),
        "masked minimum": pb.vmap(lambda r: r[r >= r[1]].min())(rows),
        "maximum": (v * pt.ones_like(one)).max(),
        "minimum": (v * pt.ones_like(one)).min(),
        "position of the minimum": pt.argmin(v),
    }


def in_numpy(v, one):
    """Return the expected values of `rewritten`."""
    rows = v.reshape((4, 2))
    return {
        "stretched maximum": np.maximum(v, one),
        "stretched select": np.where(v > one, v, one),
        "stretched comparison": (v >= one).sum(),
        "hoisted": abs(one) * np.ones_like(v),
        "broadcast_to": np.broadcast_to(one, v.shape),
        "cheap cond": np.where(v > 2, v, one),
        "masked maximum": np.array([r[r <= r[1]].max() for r in rows]),
        "masked minimum": np.array([r[r >= r[1]].min() for r in rows]),
        "maximum": v.max(),
        "minimum": v.min(),
        "position of the minimum": v.argmin(),
    }


def every_backend_and_dtype(test):
    everything = os.environ.get("ALL_DTYPES")
    cases = [(b, d) for b in MODES for d in (DTYPES if everything else QUICK.get(b, DTYPES))]
    return pytest.mark.parametrize("backend, dtype", cases)(test)


def assert_agree(inputs, outputs, backend, values, expected):
    flat = [(name, out) for name, each in outputs.items() for out in as_list(each)]
    function = pytensor.function(inputs, [out for _, out in flat], mode=MODES[backend])
    wanted = [value for name in outputs for value in as_list(expected[name])]
    results = zip(flat, function(*values), wanted, strict=True)
    wrong = {
        name: (a, b)
        for (name, _), a, b in results
        if np.asarray(a).tolist() != np.asarray(b).tolist()
    }
    assert wrong == {}


@every_backend_and_dtype
def test_static_size_operations_match_numpy_on_extreme_values(backend, dtype):
    pb.enable(accelerate=backend == "accelerated")
    v, values = pt.vector("v", dtype=dtype), extremes(dtype)
    outputs, expected = static_sizes(pb, v), static_sizes(reference, values)
    if dtype in INTEGERS:
        outputs |= {f"{name} by": out for name, out in as_counts(pb, v).items()}
        expected |= {f"{name} by": out for name, out in as_counts(reference, values).items()}
    assert_agree([v], outputs, backend, [values], expected)


@every_backend_and_dtype
def test_general_graph_matches_numpy_on_extreme_values(backend, dtype):
    if (backend, dtype) == ("py", "uint64"):
        pytest.skip("Stock's fused `maximum` raises OverflowError on the Python linker.")
    pb.enable(specialize=False, accelerate=backend == "accelerated")
    v, one, values = pt.vector("v", dtype=dtype), pt.vector("one", dtype=dtype), extremes(dtype)
    outputs, expected = rewritten(v, one), in_numpy(values, values[1:2])
    if "float" not in dtype:
        outputs["sum_to_shape"] = pb.sum_to_shape(v, one.shape)
        expected["sum_to_shape"] = values.sum(dtype=dtype, keepdims=True)
    assert_agree([v, one], outputs, backend, [values, values[1:2]], expected)
