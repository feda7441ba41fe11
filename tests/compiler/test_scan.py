"""Scan in native code, against loops in NumPy and finite differences."""

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.scan import until

from pytensor_bcast.compiler.ir.statements import Foreign, Loop, walk
from tests.compiler.compiling import accelerated, foreign_ops, native_of, run_natively

#: Rows that are one register, several, a loop, and a loop with a core.
ROWS = [(), (3,), (20,), (19, 2)]


def scan(*args, **options):
    return pytensor.scan(*args, return_updates=False, **options)


def looped(function):
    """Return the statements inside the loops of a function that has run."""
    native = native_of(function)
    loops = (
        s for s in walk(native.program(native.versions[-1].signature).body) if isinstance(s, Loop)
    )
    return [statement for loop in loops for statement in walk(loop.blocks[0])]


def normal(*shape):
    return np.random.default_rng(len(shape)).normal(size=shape)


def steps_of(row):
    return pt.tensor(shape=(None, *row))


def recur(xs, start, taps, library=np):
    """Return the new rows of a recurrence in which each tap has its own weight."""

    def step(x, *past):
        return library.tanh(x + sum(old / (2 + i) for i, old in enumerate(past)))

    if library is pt:
        initial = start[0] if taps == [-1] else {"initial": start, "taps": taps}
        return scan(step, [xs], [initial])
    rows = list(start)
    for x in xs:
        rows.append(step(x, *(rows[tap] for tap in taps)))
    return np.array(rows)[len(start) :]


def slope(function, values, position):
    """Return a direction, and the derivative along it by central differences."""
    direction = np.random.default_rng(1).normal(size=np.shape(values[position]))
    ends = [
        function(*values[:position], values[position] + h * direction, *values[position + 1 :])
        for h in (1e-6, -1e-6)
    ]
    return direction, (ends[0] - ends[1]) / 2e-6


def assert_gradients(gradients, function, values):
    for position, gradient in enumerate(gradients):
        direction, expected = slope(function, values, position)
        np.testing.assert_allclose((gradient * direction).sum(), expected, rtol=1e-6, atol=1e-7)


@pytest.mark.parametrize(
    ("row", "taps"),
    [
        *((row, [-1]) for row in ROWS),
        ((), [-3, -1]),
        ((), [-30, -2]),
        ((3,), [-2, -1]),
        ((20,), [-1, -3]),
    ],
    ids=str,
)
def test_taps_and_their_gradients(row, taps):
    xs, start = steps_of(row), steps_of(row)
    trace = recur(xs, start, taps, pt)
    function = accelerated([xs, start], [trace, *pytensor.grad((trace**2).sum(), [xs, start])])
    for count in (40, 2, 1):
        values = [normal(count, *row), normal(-min(taps), *row) / 2]
        result, *gradients = function(*values)
        np.testing.assert_allclose(result, recur(*values, taps))
        assert_gradients(gradients, lambda *v: (recur(*v, taps) ** 2).sum(), values)
    assert not foreign_ops(function)


@pytest.mark.parametrize("kept", [-1, slice(-4, None), slice(3, None)], ids=str)
@pytest.mark.parametrize(
    ("row", "taps"), [((), [-1]), ((20,), [-1]), ((), [-2, -1]), ((20,), [-6])]
)
def test_shortened_buffers(row, taps, kept):
    xs, start = steps_of(row), steps_of(row)
    function = accelerated([xs, start], recur(xs, start, taps, pt)[kept])
    for count in (11, 12, 4, 2, 1):
        values = [normal(count, *row), normal(-min(taps), *row)]
        np.testing.assert_allclose(function(*values), recur(*values, taps)[kept])
    assert not foreign_ops(function)


@pytest.mark.parametrize("kept", [-1, slice(-3, None), slice(None)], ids=str)
@pytest.mark.parametrize("row", [(), (20,)], ids=str)
def test_until(row, kept):
    start, limit = pt.tensor(shape=row), pt.scalar()
    outputs = scan(lambda x: ([2 * x, -x], until(x.max() >= limit)), None, [start, None], n_steps=9)
    function = accelerated([start, limit], [x[kept] for x in outputs])
    # With fewer steps than a slice asks for, stock's rewrites give the initial value too.
    for last in (2, 3, 4, 5, 8, 20):
        powers = np.multiply.outer(2.0 ** np.arange(min(last + 1, 9)), np.ones(row))
        doubled, negated = function(np.ones(row), 2.0**last)
        np.testing.assert_array_equal(doubled, 2 * powers[kept])
        np.testing.assert_array_equal(negated, -powers[kept])
    assert not foreign_ops(function)


def test_gradient_of_until():
    x = pt.scalar()
    trace = scan(lambda y: (y * x, until(y * x > 10)), None, [pt.ones_like(x)], n_steps=50)
    np.testing.assert_allclose(run_natively([x], pytensor.grad(trace[-1], x), 2.0), 4 * 2.0**3)


def test_truncated_gradient():
    xs = pt.vector()
    trace = scan(lambda x, y: y / 2 + x, [xs], [pt.zeros(())], truncate_gradient=3)
    gradient = run_natively([xs], pytensor.grad(trace[-1], xs), normal(6))
    np.testing.assert_allclose(gradient, [0, 0, 0, 0.25, 0.5, 1])


def test_second_derivative():
    x = pt.scalar()
    power = scan(lambda y: y * x, None, [pt.ones_like(x)], n_steps=5)[-1]
    second = pytensor.grad(pytensor.grad(power, x), x)
    np.testing.assert_allclose(run_natively([x], second, 1.5), 20 * 1.5**3)


def test_no_steps():
    xs, start = pt.matrix(), pt.vector()
    outputs = scan(lambda x, y: (x + y, x * y), [xs], [start, None])
    function = accelerated([xs, start], outputs)
    function(normal(3, 2), normal(2))
    assert [len(x) for x in function(normal(0, 2), normal(2))] == [0, 0]


@pytest.mark.parametrize("size", [2, 20])
def test_states_that_trade_places(size):
    x, y, count = pt.vector(shape=(size,)), pt.vector(shape=(size,)), pt.lscalar()
    traces = scan(lambda x, y: (y[::-1], x + y), None, [x, y], n_steps=count)
    first, second = values = normal(2, size)
    results = run_natively([x, y, count], [trace[-1] for trace in traces], *values, 5)
    for _ in range(5):
        first, second = second[::-1], first + second
    np.testing.assert_allclose(results, [first, second])


def test_state_that_is_read_and_written_at_an_index():
    start = pt.vector()

    def step(i, x):
        return x[i].set(x[i - 1] + x[i - 2])[0].inc(x[i]), x[:2]

    last, heads = scan(step, [pt.arange(2, start.shape[0])], [start, None])
    x, expected = normal(30), []
    results = run_natively([start], [last[-1], heads], given := x.copy())
    np.testing.assert_array_equal(given, x)
    for i in range(2, 30):
        expected.append(x[:2].copy())
        x[i], x[0] = x[i - 1] + x[i - 2], x[0] + x[i]
    np.testing.assert_allclose(results[0], x)
    np.testing.assert_allclose(results[1], expected)


def test_state_that_changes_shape_raises():
    x = pt.vector()
    function = accelerated([x], scan(lambda y: y[y > y.min()], None, [x], n_steps=2)[-1])
    with pytest.raises(ValueError, match="change"):
        function(np.arange(30.0))


def test_output_whose_shape_only_a_step_can_tell():
    xs = pt.matrix()
    function = accelerated([xs], scan(lambda x: x[x > 0], [xs]))
    np.testing.assert_array_equal(function([[1, -1, 2], [-3, 4, 5]]), [[1, 2], [4, 5]])
    with pytest.raises(ValueError, match=r"changed shape: it has \(2,\), but a step gives \(3,\)"):
        function([[1, -1, 2], [3, 4, 5]])
    assert not foreign_ops(function)


def test_nested_scans_and_their_gradient():
    xs = pt.matrix()

    def outer(row, y):
        return recur(row, y[None], [-1], pt)[-1]

    def expected(xs):
        return recur(xs.ravel(), [0.0], [-1])[-1]

    last = scan(outer, [xs], [pt.zeros(())])[-1]
    result, gradient = run_natively([xs], [last, pytensor.grad(last, xs)], value := normal(3, 2))
    np.testing.assert_allclose(result, expected(value))
    assert_gradients([gradient], expected, [value])


def test_draws_follow_the_generator_and_leave_the_given_one_alone():
    rng = pt.random.type.RandomGeneratorType()()

    def step(x, rng):
        following, draw = pt.random.normal.make_node(rng, (), x, pt.ones(())).outputs
        return draw, following

    trace, last = scan(step, None, [pt.zeros(()), rng], n_steps=50)
    function = accelerated([rng], [trace, last])
    given, reference = np.random.default_rng(3), np.random.default_rng(3)
    walk, advanced = function(given)
    np.testing.assert_allclose(walk, reference.normal(size=50).cumsum())
    assert advanced.random() == reference.random()
    assert given.random() == np.random.default_rng(3).random()
    assert not any(isinstance(statement, Foreign) for statement in looped(function))


def test_bad_lengths_and_indices_raise_and_leave_the_function_usable():
    xs, table, count = pt.lvector(), pt.vector(), pt.lscalar()
    trace = scan(lambda i, y: y * table[i], [xs], [pt.ones(())], n_steps=count)
    function = accelerated([xs, table, count], trace)
    with pytest.raises(IndexError):
        function([0, 5], [2.0, 3.0], 2)
    with pytest.raises(ValueError, match="required number of steps is 3"):
        function([0, 1], [2.0, 3.0], 3)
    np.testing.assert_array_equal(function([0, 1], [2.0, 3.0], 2), [2, 6])


def test_last_value_needs_no_memory_for_the_steps():
    x, count = pt.vector(), pt.lscalar()
    last = scan(lambda y: pt.sin(y) + y.mean(), None, [x], n_steps=count)[-1]
    function, sizes = accelerated([x, count], last), []
    for steps in (10, 10_000):
        function(normal(200), steps)
        sizes.append(native_of(function).versions[-1].executable.workspace_bytes)
    assert sizes[0] == sizes[1]


@pytest.mark.parametrize("index", [slice(None), slice(1, 6), np.arange(6), np.array([4, 1, 1])])
@pytest.mark.parametrize("columns", [6, 50])
def test_a_state_that_is_incremented_in_place_keeps_its_elements(index, columns):
    start, steps = pt.tensor(shape=(6, columns)), pt.tensor(shape=(None, 6, columns))
    states = pytensor.scan(
        lambda x, state: state[index].inc(pt.exp(x[index])), steps, start, return_updates=False
    )
    values = np.random.default_rng(0).normal(size=(5, 6, columns))
    expected = values[0].copy()
    np.add.at(expected, index, np.exp(values[1:, index]).sum(0))
    found = accelerated([start, steps], states[-1])(values[0], values[1:])
    np.testing.assert_allclose(found, expected, rtol=1e-12)
