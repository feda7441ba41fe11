import pickle
import sys
import threading
import warnings
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.builders import OpFromGraph

import pytensor_bcast
from pytensor_bcast import StretchWarning, broadcast_to, cond, vmap, watch, while_loop
from tests.diagnostics.helpers import normal
from tests.graphs import op_classes, op_counts
from tests.modes import LAZY, NUMBA, PY, UNREWRITTEN, every_backend

ONE, Y = np.array([2.0]), np.array([3.0, 5.0, 7.0])


@contextmanager
def reports():
    """Collects every warning, repeats included."""
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always", StretchWarning)
        yield caught


def watched(action, inputs, outputs, mode=PY, **options):
    with watch(action):
        return pytensor.function(inputs, outputs, mode=mode, **options)


@every_backend
def test_watch_warns_once_or_raises_at_every_call(mode, specialize):
    x, y = pt.vectors("xy")
    out, line = x * y, sys._getframe().f_lineno
    warning, raising = (watched(action, [x, y], out, mode) for action in ("warn", "raise"))
    for f in (warning, raising):
        np.testing.assert_array_equal(f(Y, Y), Y * Y)
        np.testing.assert_array_equal(f(ONE, ONE), ONE * ONE)
    with reports() as caught:
        for y_value in (Y, Y, Y[:2]):
            np.testing.assert_array_equal(warning(ONE, y_value), ONE * y_value)
    [report] = caught
    assert (report.category, report.filename, report.lineno) == (StretchWarning, __file__, line)
    message = rf"(?s)`x` was stretched from length 1 to 3 on its axis 0, in mul.*line {line}"
    for _ in range(2):
        with pytest.raises(ValueError, match=message):
            raising(ONE, Y)


@pytest.mark.parametrize("mode", [PY, UNREWRITTEN, NUMBA], ids=["py", "unrewritten", "numba"])
def test_watch_sees_data_dependent_stretching(mode):
    y, limit = pt.vector("y"), pt.scalar("limit")
    f = watched("warn", [y, limit], y[y > limit] * y, mode)
    np.testing.assert_array_equal(f(Y, 0.0), Y * Y)
    with pytest.raises(StretchWarning):  # The tests' filter makes it an error, which must pass.
        f(Y, 6.0)
    with pytest.warns(StretchWarning, match=r"`y\[y > limit\]` was stretched"):
        np.testing.assert_array_equal(f(Y, 6.0), 7 * Y)


def in_scan(x, y):
    steps = {"sequences": pt.arange(2.0), "non_sequences": [x, y], "return_updates": False}
    return pytensor.scan(lambda t, u, v: (u + t) * v, **steps)


def in_op_from_graph(x, y):
    u, v = pt.vectors("uv")
    return OpFromGraph([u, v], [u * v])(x, y)


CASES = {
    "cancelled": (lambda x, y: x * y / y, [2, 2, 2]),
    "shape": (lambda x, y: (x + y).shape, [3]),
    "gradient": (lambda x, y: pt.grad(((x * y) ** 2).sum(), y), 8 * Y),
    "set": (lambda x, y: y[1:].set(x), [3, 2, 2]),
    "inc_at": (lambda x, y: y[np.array([0, 2])].inc(x), [5, 5, 9]),
    "alloc": (lambda x, y: pt.broadcast_to(x, y.shape), [2, 2, 2]),
    "broadcast_to": (lambda x, y: broadcast_to(x, y.shape), [2, 2, 2]),
    "draw": (lambda x, y: normal(x, 0 * y), [2, 2, 2]),
    "matmul": (lambda x, y: (x[:, None, None] @ y[:, None, None]).ravel(), 2 * Y),
    "einsum": (lambda x, y: pt.einsum("i,i->", x, y), 30),
    "scan": (in_scan, [2 * Y, 3 * Y]),
    "scan_gradient": (lambda x, y: pt.grad(in_scan(x, y).sum(), x), [30]),
    "cond": (lambda x, y: cond(y[0] > 0, lambda: x * y, lambda: y), 2 * Y),
    "cond_gradient": (
        lambda x, y: pt.grad(cond(y[0] > 0, lambda: x * y, lambda: y).sum(), x),
        [15],
    ),
    "mapped_cond": (
        lambda x, y: vmap(lambda t: cond(t > 4, lambda: x * y * t, lambda: y))(y),
        [Y, 10 * Y, 14 * Y],
    ),
    "while_loop": (
        lambda x, y: while_loop(lambda s: s[0] < 9, lambda s: (x * s,), (y,), max_steps=5)[0],
        4 * Y,
    ),
    "op_from_graph": (in_op_from_graph, 2 * Y),
}


@pytest.mark.parametrize("case", CASES)
def test_every_kind_of_place_warns_once(case, specialize):
    build, expected = CASES[case]
    x, y = pt.vectors("xy")
    out = build(x, y)
    with reports() as caught, watch():
        result = pytensor.function([x, y], out, mode=PY)(ONE, Y)
    np.testing.assert_allclose(result, expected)
    [report] = caught
    assert str(report.message).startswith(("`x", "`u"))
    assert Path(report.filename).parent == Path(__file__).parent


def test_each_place_and_operand_has_its_own_warning():
    x, y = pt.vectors("xy")
    product = x * y
    total = x + y
    f = watched("warn", [x, y], [product, total])
    with reports() as caught:
        f(ONE, Y)
        f(Y, ONE)
        f(ONE, Y[:0])
    assert len({(str(report.message)[1], report.lineno) for report in caught}) == len(caught) == 4


def test_the_message_names_the_source_of_the_length():
    x, y = pt.vectors("xy")
    with pytest.raises(ValueError, match=r"`exp\(x\)` was stretched.* that length from `x`"):
        watched("raise", [x, y], pt.exp(x) * y)(ONE, Y)


def test_what_is_declared_or_not_evaluated_is_not_reported(specialize):
    x, y, m, taken = pt.vector("x"), pt.vector("y"), pt.matrix("m"), pt.bscalar("taken")
    declared = pt.specify_broadcastable(x, 0) * y + m + y[:, None] + 1
    branch = pytensor_bcast.compat.ifelse(taken, x * y, y)
    f = watched("raise", [x, y, m, taken], [declared, branch], LAZY)
    np.testing.assert_array_equal(f(ONE, Y, np.eye(3), 0)[0], 2 * Y + np.eye(3) + Y[:, None] + 1)
    with pytest.raises(ValueError, match="`x` was stretched"):
        f(ONE, Y, np.eye(3), 1)
    with pytest.raises(ValueError, match="do not broadcast"):
        f(ONE, Y, np.eye(2), 0)


def test_cond_reports_only_its_taken_branch_and_only_if_watched():
    x, y, taken = pt.vector("x"), pt.vector("y"), pt.bscalar("taken")
    out = cond(taken > 0, lambda: x * y, lambda: y) + pt.specify_broadcastable(x, 0)
    f = watched("raise", [x, y, taken], out)
    np.testing.assert_array_equal(f(ONE, Y, 0), Y + 2)
    with pytest.raises(ValueError, match="`x` was stretched"):
        f(ONE, Y, 1)
    outside = pytensor.function(
        [x, y, taken], cond(taken > 0, lambda: x * y, lambda: y) + x, mode=PY
    )
    with watch("raise"):
        np.testing.assert_array_equal(outside(ONE, Y, 1), 2 * Y + 2)


def test_a_raising_call_leaves_shared_variables_unchanged():
    total, x = pytensor.shared(Y.copy(), "total"), pt.vector("x")
    f = watched("raise", [x], None, updates={total: total + x})
    with pytest.raises(ValueError, match="`x` was stretched"):
        f(ONE)
    f(Y)
    np.testing.assert_array_equal(total.get_value(), 2 * Y)


def test_functions_compiled_outside_are_untouched():
    x, y = pt.vectors("xy")
    stock_eval = pt.TensorVariable.eval
    before = pytensor.function([x, y], pt.exp(x * y), mode=PY)
    elsewhere = []
    with watch("raise"):
        out = pt.exp(x * y)
        before(ONE, Y)  # Even though it builds a variant now.
        thread = threading.Thread(
            target=lambda: elsewhere.append(pytensor.function([x, y], out, mode=PY))
        )
        thread.start()
        thread.join()
        assert "ReportStretch" in op_classes(pytensor.function([x, y], out, mode=PY).maker.fgraph)
    for f in (*elsewhere, pytensor.function([x, y], out, mode=PY)):
        assert op_counts(f.maker.fgraph) == op_counts(before.maker.fgraph)
        np.testing.assert_allclose(f(ONE, Y), np.exp(2 * Y))
    assert pt.TensorVariable.eval is stock_eval


def test_eval_keeps_watched_functions_apart():
    x, y = pt.vectors("xy")
    out, values = x * y, {x: ONE, y: Y}
    out.eval(values, mode=PY)
    with watch("raise"), pytest.raises(ValueError, match="was stretched"):
        out.eval(values, mode=PY)
    np.testing.assert_array_equal(out.eval(values, mode=PY), 2 * Y)


def test_nested_blocks_copies_and_pickles_keep_their_action(specialize):
    x, y = pt.vector("{0} %s"), pt.vector("y")
    with watch("raise"):
        inner = watched("warn", [x, y], x * y)
        outer = pytensor.function([x, y], x * y, mode=PY)
    for f in (outer, outer.copy(), pickle.loads(pickle.dumps(outer))):
        with pytest.raises(ValueError, match=r"`\{0\} %s` was stretched"):
            f(ONE, Y)
    with pytest.warns(StretchWarning):
        inner(ONE, Y)


def test_stabilisation_is_kept(specialize):
    x, y = pt.vectors("xy")
    f = watched("warn", [x, y], pt.log(pt.exp(x) + pt.exp(y)))
    with pytest.warns(StretchWarning):
        np.testing.assert_allclose(f([800.0], [800.0, 800.0]), [800 + np.log(2)] * 2)


def test_watch_rejects_a_bad_action_and_a_disabled_package():
    with pytest.raises(ValueError, match='"warn" or "raise"'):
        watch("error")
    pytensor_bcast.disable()
    with pytest.raises(RuntimeError, match="enable"), watch():
        pass
