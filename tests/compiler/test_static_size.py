"""The static-size operations run in native code, and match their NumPy references."""

import numpy as np
import pytensor.tensor as pt
import pytest

import pytensor_bcast as pb
from tests.compiler.compiling import accelerated, foreign_ops, run_natively
from tests.static_size.helpers import as_list, assert_same, input_like, stacked
from tests.static_size.test_cases import cases, expected_gradient, gradient


@cases()
def test_values_and_gradients_match_numpy(case):
    inputs = list(map(input_like, values := case.draw()))
    outputs, expected = as_list(case.build(*inputs)), as_list(case.expect(*values))
    results = run_natively(
        inputs, [*outputs, gradient(case, *inputs)] if case.smooth else outputs, *values
    )
    assert_same(results[: len(expected)], expected)
    if case.smooth:
        assert_same(results[-1], expected_gradient(case, *values), rtol=1e-5)


@cases(lambda case: case.on_jax)
def test_a_batch_matches_its_examples(case):
    inputs = list(map(input_like, values := case.draw(3)))
    outputs = as_list(pb.vmap(case.build)(*inputs))
    assert_same(run_natively(inputs, outputs, *values), stacked(case.expect, *values))


def test_invalid_lengths_and_values_raise():
    x, counts, step = pt.dvector(), pt.lvector(), pt.lscalar()
    outputs = [
        pb.sliding_window_view(x, 3).sum(-1),
        pb.repeat(x, counts, total_repeat_length=4),
        pb.as_strided(x, (3,), (step,)),
    ]
    f = accelerated([x, counts, step], outputs)
    for arguments, message in [
        (([1.0, 2], [1], 0), "longer than its axis"),
        (([1.0, 2, 3], [1, 1], 0), "one for each element"),
        (([1.0, 2, 3], [1, -1, 1], 0), "must not be negative"),
        *((([1.0, 2, 3], [1], bad), "reach outside") for bad in (2, -1, -(2**63), 2**63 - 1)),
    ]:
        with pytest.raises(ValueError, match=message):
            f(*arguments)
    assert_same(f([1.0, 2, 3], [2**62], 1), [[6.0], np.ones(4), [1.0, 2, 3]])
    assert not foreign_ops(f)
