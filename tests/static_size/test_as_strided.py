"""Values, gradients and bounds checks of `as_strided`."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph.replace import vectorize_graph

import pytensor_bcast as pb
from pytensor_bcast.static_size.ops.as_strided import AsStrided, OverlapAdd
from tests.modes import BACKENDS, JAX, every_backend
from tests.static_size import reference
from tests.static_size.helpers import assert_same, compiled, run

EXTREMES = [2**62, -(2**62), 2**63 - 1, -(2**63), (2**64 + 2) // 3]


def test_offset_is_relative_to_each_example():
    x = np.arange(12).reshape(3, 4)
    expected = [[[1, 2], [2, 3]], [[5, 6], [6, 7]], [[9, 10], [10, 11]]]
    for axis, value in enumerate([x, x.T]):
        mapped = pb.vmap(lambda row: pb.as_strided(row, (2, 2), (1, 1), 1), in_axes=axis)
        assert run(mapped, value)[0].tolist() == expected


def test_as_strided_and_overlap_add_are_each_others_gradient():
    x, cotangent = pt.vector(), pt.matrix()
    view = pb.as_strided(x, (2, 2), (1, 1))
    gradient = pt.grad(None, x, known_grads={view: cotangent})
    assert isinstance(gradient.owner.op, OverlapAdd)
    assert isinstance(pt.grad(None, cotangent, known_grads={gradient: x}).owner.op, AsStrided)


@every_backend
def test_random_layouts_match_numpy_or_raise_when_out_of_bounds(mode):
    def build(x, cotangent, offset, *strides):
        view = pb.as_strided(x, (4, 3), strides, offset)
        return view, pt.grad(None, x, known_grads={view: cotangent})

    rng = np.random.default_rng(0)
    x, cotangent = rng.normal(size=(6, 8))[::-2, ::2], rng.normal(size=(4, 3))
    function = compiled(build, x, cotangent, 0, 0, 0, mode=mode)
    layouts = [[rng.integers(-1, 13), *rng.integers(-2, 3, 2)] for _ in range(80)]
    layouts += [np.roll([big, 1, 1], i) for big in EXTREMES for i in range(3)]
    layouts += [[0, 3, 1], [1, 3, 1], [11, -3, -1], [10, -3, -1], [0, 2**63 - 1, -(2**63)]]
    refused = 0
    for offset, *strides in layouts:
        layout = [np.array(n, "int64") for n in (offset, *strides)]
        try:
            where = reference.as_strided(np.arange(12), (4, 3), strides, int(offset))
        except IndexError:
            refused += 1
            with pytest.raises((ValueError, RuntimeError), match="reach outside `x`"):
                np.asarray(function(x, cotangent, *layout)[0])
        else:
            gradient = np.bincount(where.ravel(), cotangent.ravel(), 12).reshape(x.shape)
            assert_same(function(x, cotangent, *layout), [x.ravel()[where], gradient])
    assert 20 < refused < len(layouts) - 20


@pytest.mark.parametrize("backend", ["py", "jax"])
@pytest.mark.parametrize("stride", [2, -1, *EXTREMES])
def test_constant_layout_out_of_bounds_raises_in_value_and_gradient(backend, stride):
    def view(x):
        return pb.as_strided(x, (4,), (stride,))

    for build in (view, lambda x: pt.grad(view(x).sum(), x)):
        with pytest.raises(ValueError, match="reach outside `x`"):
            run(pb.vmap(build), np.zeros((2, 6)), mode=BACKENDS[backend])


def test_empty_views_and_unused_strides_are_not_out_of_bounds():
    [empty] = run(lambda x: pb.as_strided(x, (0, 3), (9, 9), 99), np.zeros(0))
    assert empty.shape == (0, 3)
    assert run(lambda x: pb.as_strided(x, (1,), (2**62,), 1), [1, 2]) == [2]


def test_in_place_ops_do_not_write_through_overlaps():
    def build(x):
        return (pb.as_strided(pt.exp(x), (2, 2), (1, 1))[0, 1].inc(10) * 2), pt.exp(x)

    assert_same(run(build, np.zeros(3)), [np.array([[2.0, 22.0], [2.0, 2.0]]), np.ones(3)])


def test_jax_takes_a_shape_from_lengths_but_not_from_values():
    x = np.arange(12.0).reshape(3, 4)
    pairs = pb.vmap(lambda row: pb.as_strided(row, (row.shape[0] - 1, 2), (1, 1)))
    assert_same(run(pairs, x, mode=JAX), reference.sliding_window_view(x, 2, 1))
    with pytest.raises(NotImplementedError, match="`shape`"):
        run(lambda x, n: pb.as_strided(x, (n,), (1,)), x, 2, mode=JAX)


def test_a_shape_that_differs_between_examples_raises():
    x, n = pt.vector(), pt.lscalar()
    with pytest.raises(ValueError, match="`shape` differs between the examples"):
        vectorize_graph(pb.as_strided(x, (n,), (1,)), {n: pt.lvector()})


def test_a_negative_symbolic_length_raises():
    x, n = pt.vector(), pt.lscalar()
    function = pytensor.function([x, n], pb.as_strided(x, (n,), (1,)), mode=BACKENDS["py"])
    with pytest.raises(ValueError, match="`shape` must not be negative"):
        function([1.0], -1)
