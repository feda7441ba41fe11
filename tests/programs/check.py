"""Compile a program on each path, and compare each call with NumPy and with stock PyTensor."""

from collections import Counter
from contextlib import contextmanager, suppress
from itertools import product
from warnings import catch_warnings, filterwarnings

import numpy as np
import pytensor
import pytensor.tensor as pt
from pytensor import gradient
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.shape import Shape, Shape_i

import pytensor_bcast
from pytensor_bcast import compat
from pytensor_bcast.ops.lengths import AxisLength
from tests.graphs import finite_differences, stock
from tests.modes import JAX, LAZY
from tests.programs.language import Undefined
from tests.programs.program import numpy_line

_pushforward = gradient.pushforward if compat.HAS_PULLBACK else gradient.Rop


def _cost(xp, outputs):
    return sum(xp.sin(out + n).sum() for n, out in enumerate(outputs))


def _grad(cost, inputs):
    return pytensor.grad(cost, inputs, disconnected_inputs="ignore")


def _second(outputs, inputs, tangents):
    pairs = zip(_grad(_cost(pt, outputs), inputs), tangents, strict=True)
    return _grad(sum((g * t).sum() for g, t in pairs), inputs)


def _forward(outputs, inputs, tangents):
    options = {"disconnected_outputs": "ignore", "return_disconnected": "zero"}
    return _pushforward([pt.sin(out) for out in outputs], inputs, tangents, **options)


def _numpy_gradient(run, args, tangents=None, step=1e-6):
    def cost(*moved):
        return _cost(np, run(moved))

    return [finite_differences(cost, args, n, step) for n in range(len(args))]


def _along(function, args, tangents, step):
    """Return the central difference along `tangents` of a function that returns a list."""
    ahead, behind = (
        function([x + sign * step * t for x, t in zip(args, tangents, strict=True)])
        for sign in (1, -1)
    )
    return [(a - b) / (2 * step) for a, b in zip(ahead, behind, strict=True)]


#: For each goal: its graph, its value from NumPy, and the tolerance relative to the largest value.
GOALS = {
    "value": (lambda outs, xs, ts: outs, lambda run, xs, ts: run(xs), 1e-9),
    "shape": (
        lambda outs, xs, ts: [out.shape for out in outs],
        lambda run, xs, ts: [np.array(out.shape, "int64") for out in run(xs)],
        0,
    ),
    "gradient": (lambda outs, xs, ts: _grad(_cost(pt, outs), xs), _numpy_gradient, 1e-5),
    "both": (
        lambda outs, xs, ts: outs + _grad(_cost(pt, outs), xs),
        lambda run, xs, ts: run(xs) + _numpy_gradient(run, xs),
        1e-5,
    ),
    "forward": (
        _forward,
        lambda run, xs, ts: _along(lambda at: [np.sin(out) for out in run(at)], xs, ts, 1e-6),
        1e-5,
    ),
    "second": (
        _second,
        lambda run, xs, ts: _along(lambda at: _numpy_gradient(run, at, step=2e-5), xs, ts, 2e-5),
        1e-3,
    ),
}


def _evaluated(outputs):
    """Return the variables that a graph must check. A static length is read without a check."""
    found, stack = set(), list(outputs)
    while stack:
        if (variable := stack.pop()) in found:
            continue
        found.add(variable)
        if (node := variable.owner) is not None:
            reads_shape = isinstance(node.op, Shape | Shape_i | AxisLength)
            if not reads_shape or set(node.inputs[0].type.shape) == {None}:
                stack += node.inputs
    return found


def _expectation(program, call, variables, results):
    """Return what a call must give: a list of arrays, ValueError, or None if it is not defined."""
    values, indices = call.floats(), call.indices()
    try:
        for line in program.lines:
            values.append(numpy_line(line, values, indices))
    except Undefined:
        return None
    except (ValueError, IndexError) as error:
        # Stock may rewrite away other mistakes, such as an index that is out of range.
        mismatch = "broadcast" in str(error) and variables[len(values)] in _evaluated(results)
        return ValueError if mismatch else None
    for variable, value in zip(variables, values, strict=True):
        pairs = zip(variable.type.shape, value.shape, strict=True)
        assert all(static in (None, n) for static, n in pairs), f"{variable.type}: {value.shape}"

    def run(floats):
        values = program.numpy(floats, indices)
        return [values[n] for n in program.outputs]

    try:
        return GOALS[program.goal][1](run, call.floats(), call.floats(stream=1))
    except Undefined:
        return None


class WrongResult(AssertionError):
    """A compiled function's result differs from NumPy's."""


def _check_call(program, function, call, expected):
    args = [*call.floats(), *call.floats(stream=1), *call.indices()]
    given = [np.array(arg) for arg in args]
    # If lengths do not broadcast, an index or a matrix product may be invalid too, and raise first.
    others = {"[": IndexError, "@": AssertionError}
    errors = (ValueError, *(others[sign] for sign in others if sign in "".join(program.lines)))
    try:
        actual = function(*given)
    except errors:
        if expected is ValueError:
            return
        raise
    if expected is ValueError:
        raise WrongResult(f"NumPy raises, but the function returned {actual}")
    scale = max([1, *(abs(value).max(initial=0) for value in expected)])
    has_slope = "slope" in "".join(program.lines) and program.goal != "shape"
    tolerance = max(GOALS[program.goal][2] * (30 if has_slope else 1), 1e-6 * has_slope) * scale
    try:
        for before, after in zip(args, given, strict=True):
            np.testing.assert_array_equal(after, before, "An input was overwritten")
        for got, want in zip(actual, expected, strict=True):
            np.testing.assert_allclose(np.asarray(got), want, rtol=0, atol=tolerance, strict=True)
    except AssertionError as error:
        raise WrongResult(str(error)) from None
    return actual


@contextmanager
def settings(mode):
    flags = {"mode": mode, "on_opt_error": "raise", "on_shape_error": "raise"}
    if mode is LAZY:
        flags["cxx"] = ""  # Or Scan would compile its body to C.
    with pytensor.config.change_flags(**flags), np.errstate(all="ignore"), catch_warnings():
        filterwarnings("ignore", "The same einsum subscript")
        yield


def _build(program):
    """Return a program's variables, and the inputs and outputs of its goal."""
    variables, indices = program.pytensor()
    inputs = variables[: len(program.types)]
    tangents = [x.type(f"d{x.name}") for x in inputs]
    results = GOALS[program.goal][0]([variables[n] for n in program.outputs], inputs, tangents)
    return variables, [*inputs, *tangents, *indices], results


def _is_stock_error(error, program, path, call=None):
    """Whether stock PyTensor raises the same error: in compiling, or in a call of the twin.

    A wrong result or a broadcasting error never counts as stock's error.
    """

    def summary(error):
        return type(error), str(error).partition("\n")[0]

    if any(name in "".join(program.lines) for name in ("vmap", "slope")):
        return False
    if isinstance(error, WrongResult) or "broadcast" in summary(error)[1].lower():
        return False
    programs = [program if call is None else program.twin(call)]
    if "size 0" in str(error):  # Stock reshapes to -1, which fails on an empty array.
        programs.append(program)
    # Several outputs may fail, and stock may reach another one first. So try each alone too.
    choices = dict.fromkeys([program.outputs, *((n,) for n in program.outputs)])
    for each, outputs in product(programs, choices):
        with stock():
            try:
                part = each._replace(outputs=outputs)
                function = _compile(*(rewritten(part) if path == "rewritten" else _build(part)[1:]))
                if call is not None:
                    function(*call.floats(), *call.floats(stream=1), *call.indices())
            except Exception as stock_error:
                if summary(stock_error) == summary(error):
                    return True
    return False


def _compile(inputs, results):
    return pytensor.function(inputs, results, on_unused_input="ignore")


def rewritten(program):
    """Return the inputs of a program's goal, and its outputs after `rewrite_graph`."""
    _, inputs, results = _build(program)
    return inputs, rewrite_graph(results, include=("canonicalize", "stabilize"))


def _stock_results(program, expectations):
    """Return stock's results for the calls that it gets right and that have no unknown length 1."""
    calls = {
        call: expected
        for call, expected in zip(program.calls, expectations, strict=True)
        if isinstance(expected, list) and not _has_unknown_one(program, call)
    }
    results = {}
    with stock(), suppress(Exception):
        function = _compile(*_build(program)[1:]) if calls else None
        for call, expected in calls.items():
            with suppress(Exception):
                results[call] = _check_call(program, function, call, expected)
    return results


def _has_unknown_one(program, call):
    variables, _ = program.pytensor()
    values = program.numpy(call.floats(), call.indices())
    return 1 in call.integers or any(
        (static, n) == (None, 1)
        for variable, value in zip(variables, values, strict=True)
        for static, n in zip(variable.type.shape, value.shape, strict=True)
    )


def _check_bits(actual, theirs):
    for got, want in zip(actual, theirs, strict=True):
        np.testing.assert_array_equal(got, want, "Stock rounds differently", strict=True)


#: The ways to compile a program. The last is specialised too, but after `rewrite_graph`.
PATHS = ("specialised", "general", "rewritten")


def check(program, mode, paths=PATHS):
    """Raise if a program is wrong in any call on any path. Return counts of what was checked."""
    counts = Counter()
    with settings(mode):
        variables, inputs, results = _build(program)
        expectations = [_expectation(program, c, variables, results) for c in program.calls]
        for path in paths:
            pytensor_bcast.enable(specialize=path != "general")
            # Stock has neither our `vmap` nor our `grad`.
            is_compared = path == "specialised" and not program.is_nested
            theirs = _stock_results(program, expectations) if is_compared else {}
            try:
                graph = rewritten(program) if path == "rewritten" else (inputs, results)
                function = _compile(*graph)
            except Exception as error:
                if not _is_stock_error(error, program, path):
                    error.add_note(f"On the {path} path")
                    raise
                counts["stock errors"] += len(program.calls)
                continue
            for call, expected in zip(program.calls, expectations, strict=True):
                if expected is None:
                    counts["undefined"] += 1
                    continue
                try:
                    actual = _check_call(program, function, call, expected)
                    counts["errors" if expected is ValueError else "results"] += 1
                    if call in theirs:
                        _check_bits(actual, theirs[call])
                        counts["as stock"] += 1
                except Exception as error:
                    if mode is JAX and "reaches past the ends" in str(error):
                        counts["clipped slices"] += 1
                        continue
                    if not _is_stock_error(error, program, path, call):
                        error.add_note(f"On the {path} path, in {call}")
                        raise
                    counts["stock errors"] += 1
    return counts
