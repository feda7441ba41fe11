"""The graphs inside `cond` and `while_loop` are compiled with the graph around them."""

import pickle
import sys

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode

from pytensor_bcast import cond, vmap, while_loop
from pytensor_bcast.batching.bodies import rewrite_bodies
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.lengths import LengthCheck
from tests.batching.helpers import assert_all_close, assert_close, compile_for, evaluate, normal
from tests.core.processes import run
from tests.modes import JAX, LAZY, NUMBA, PY, UNREWRITTEN


def nodes_of(fgraph):
    """The nodes that run, at whatever depth."""
    for node in fgraph.apply_nodes:
        yield node
        for body in getattr(node.op, "bodies", ()):
            yield from nodes_of(body.fgraph)


@pytest.mark.parametrize("mode", ["FAST_COMPILE", PY, UNREWRITTEN], ids=["fast", "py", "none"])
def test_a_loop_that_negates_its_flag_stops_in_every_mode(mode):
    def count_to(n):
        step = lambda done, k: (k + 1 >= n, k + 1)  # noqa: E731
        return while_loop(lambda done, k: ~done, step, (False, 0), max_steps=50)[1]

    assert evaluate(count_to, np.array(3), mode=mode) == 3
    assert_close(evaluate(vmap(count_to), np.array([3, 7]), mode=mode), [3, 7])


def test_bodies_get_exactly_the_rewrites_of_the_callers_mode():
    x = pt.scalar("x")
    y = cond(x > 0, lambda: pt.log(1 + x), lambda: x)
    assert compile_for([x], y, PY)(1e-30) == 1e-30
    assert compile_for([x], y, UNREWRITTEN)(1e-30) == 0


@pytest.mark.parametrize("mode, backend", [(NUMBA, "NUMBA"), (JAX, "JAX"), (LAZY, "VM")])
def test_a_subclass_of_a_linker_gets_the_bodies_of_its_parent(mode, backend):
    linker = type("Custom", (type(mode.linker),), {})()
    vars(linker).update(vars(mode.linker))
    x = pt.vector("x")
    node = cond(x[0] > 0, lambda: pt.exp(x) + 1, lambda: x).owner
    modes = [Mode(each, mode.provided_optimizer) for each in (mode.linker, linker)]
    parent, child = (rewrite_bodies(node, each)[0] for each in modes)
    assert parent.backend == child.backend == backend
    assert [n.op for n in parent.fgraph.toposort()] == [n.op for n in child.fgraph.toposort()]


def test_a_copy_and_a_pickle_keep_the_bodies():
    x = pt.scalar("x")
    fn = compile_for([x], cond(x > 0, lambda: pt.log(1 + x), lambda: x), UNREWRITTEN)
    assert fn.copy()(1e-30) == pickle.loads(pickle.dumps(fn))(1e-30) == 0


def test_large_max_steps_works_with_32_bit_jax():
    script = f"""
        import pytensor.tensor as pt, pytensor_bcast as pb
        x = pt.vector()
        for steps in ({sys.maxsize}, 2**31, 10**30):
            loop = lambda v: pb.while_loop(lambda v: v < 9, lambda v: 2 * v, v, max_steps=steps)
            print(pb.vmap(loop)(x).eval({{x: [1, 3]}}, mode="JAX").tolist())
    """
    assert run(script, flags="floatX=float32,cxx=") == "[16.0, 12.0]\n" * 3


def scaled(v, w):
    halve = lambda v: v * w / 2  # noqa: E731
    v = cond(v[0] > 0, lambda: v * w, lambda: v)
    return while_loop(lambda v: abs(v).max() > 0.5, halve, v, max_steps=9) * w


def scaled_reference(v, w):
    v = v * w if v[0] > 0 else v
    while abs(v).max() > 0.5:
        v = v * w / 2
    return v * w


def test_bodies_are_specialised():
    x, w = pt.matrix("x"), pt.vector("w")
    fn = compile_for([x, w], vmap(scaled, (0, None))(x, w))
    for rows, weights in [
        (normal(5, 3), [1, 0.5, 1.5]),
        (normal(5, 3), [0.5]),
        (normal(1, 1), [1]),
    ]:
        assert_close(fn(rows, weights), [scaled_reference(v, np.array(weights)) for v in rows])
    assert len(fn.vm.variants) > 1
    for variant in fn.vm.variants:
        ops = [node.op for node in nodes_of(variant.maker.fgraph)]
        assert not any(isinstance(op, Resize | LengthCheck) for op in ops)


def test_a_batch_of_static_length_can_be_split_between_branches():
    x, w = pt.matrix("x", shape=(5, 3)), pt.vector("w")
    y = vmap(scaled, (0, None))(x, w)
    rows, weights = normal(5, 3), np.array([0.5])
    assert y.type.shape[0] == 5
    assert_close(compile_for([x, w], y)(rows, weights), [scaled_reference(v, 0.5) for v in rows])


def test_lengths_are_checked_in_the_branch_that_runs():
    x, w = pt.matrix("x"), pt.vector("w")
    y = vmap(lambda v: cond(v[0] > 0, lambda: (v * w / w).sum(), lambda: v.max()))(x)
    fn = compile_for([x, w], y)
    assert_close(fn([[-1.0, 2.0]], np.ones(3)), [2])
    with pytest.raises(ValueError, match="broadcast"):
        fn([[1.0, 2.0], [-1.0, 2.0]], np.ones(3))


def test_a_gradient_sums_over_what_stretches_in_a_body():
    def outputs(x, w):
        y = vmap(lambda v: cond(v[0] > 0, lambda: v * w, lambda: v + w**2))(x)
        return [pt.grad(y.sum(), w)]

    x = np.array([[1.0, 2.0], [-1.0, 5.0]])
    assert_all_close(evaluate(outputs, x, np.array([3.0])), [[3 + 2 * 6]])


@pytest.mark.parametrize("mode", [PY, Mode("py", "fast_compile"), JAX], ids=["py", "fast", "jax"])
def test_pymc_turns_an_invalid_parameter_into_minus_infinity(mode):
    pm = pytest.importorskip("pymc")

    def density(sigma):
        logp = lambda: pm.logp(pm.Normal.dist(0, sigma), 0.0)  # noqa: E731
        return cond(sigma < 5, logp, lambda: 0.0)

    def looped(sigma):
        step = lambda i, total: (i + 1, total + density(sigma))  # noqa: E731
        return while_loop(lambda i, total: i < 2, step, (0, 0.0), max_steps=5)[1]

    with pm.Model() as model:
        pm.Potential("p", density(pm.Flat("s")))
    assert model.compile_logp(mode=mode)({"s": np.array(-1.0)}) == -np.inf

    sigma, at_one = pt.vector("sigma"), -np.log(2 * np.pi) / 2
    fn = pm.compile([sigma], [vmap(density)(sigma), vmap(looped)(sigma)], mode=mode)
    expected = np.array([at_one, -np.inf, 0])
    assert_all_close(fn([1.0, -1.0, 7.0]), [expected, 2 * expected])
    with pytest.raises(ValueError, match="sigma > 0"):
        pytensor.function([sigma], vmap(density)(sigma), mode=PY)([1.0, -1.0])
