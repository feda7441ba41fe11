"""Check a small sample of generated programs, and test that the checker detects bugs."""

import numpy as np
import pytest

import pytensor_bcast
from pytensor_bcast.ops.broadcast import SumToShape
from tests.modes import LAZY
from tests.programs.__main__ import MODES
from tests.programs.check import GOALS, PATHS, check
from tests.programs.language import PYTENSOR
from tests.programs.program import Call, Program
from tests.programs.search import for_programs
from tests.programs.strategies import nested_programs


@pytest.mark.parametrize("seed", [0, 2])
def test_generated_programs_match_numpy(seed):
    for_programs(lambda program: check(program, LAZY), 25, seed, shrink=True)


@pytest.mark.parametrize("backend, count", [("py", 15), ("jax", 10), ("numba", 2)])
def test_generated_programs_that_nest_transforms_match_numpy(backend, count):
    def visit(program):
        check(program, MODES[backend], PATHS if backend == "py" else PATHS[:1])

    for_programs(visit, count, 0, shrink=False, strategy=nested_programs)


def test_the_same_seed_generates_the_same_programs():
    first, again, other = [], [], []
    for drawn, seed in [(first, 0), (again, 0), (other, 1)]:
        for_programs(drawn.append, 5, seed, shrink=False)
    assert first == again != other


def _vectors(line, goal, *lengths):
    calls = tuple(Call(((m,), (n,)), (2, 2, 2), 0) for m, n in lengths)
    return Program(((None,), (None,)), (line,), (2,), goal, calls)


@pytest.mark.parametrize("goal", GOALS)
def test_results_and_errors_are_both_checked(goal):
    program = _vectors("v0 * v1", goal, (1, 3), (1, 0), (2, 3))
    assert check(program, LAZY) == {"results": 6, "errors": 3}


@pytest.mark.parametrize(
    ("lengths", "words"), [((1, 3), "shapes .* mismatch"), ((2, 3), "NumPy raises")]
)
def test_stock_pytensor_fails_the_check(monkeypatch, lengths, words):
    with monkeypatch.context() as patch, pytest.raises(AssertionError, match=words):
        patch.setattr(pytensor_bcast, "enable", lambda specialize: None)
        pytensor_bcast.disable()
        check(_vectors("v0 + 0 * v1", "value", lengths), LAZY)


def test_a_slightly_wrong_gradient_fails_the_check(monkeypatch):
    right = SumToShape.perform

    def perform(self, node, inputs, outputs):
        right(self, node, inputs, outputs)
        outputs[0][0] = outputs[0][0] * 1.001

    monkeypatch.setattr(SumToShape, "perform", perform)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        check(_vectors("v0 * v1", "gradient", (1, 3)), LAZY)


def test_a_result_that_differs_from_stock_by_one_bit_fails_the_check(monkeypatch):
    program = _vectors("nonzero(v0) * v1", "value", (3, 3))
    assert check(program, LAZY) == {"results": 3, "as stock": 1}
    nudge = {True: np.nextafter(1.0, 2), False: 1.0}
    monkeypatch.setitem(PYTENSOR, "nonzero", lambda x: x * nudge[pytensor_bcast.is_enabled()])
    with pytest.raises(AssertionError, match="Stock rounds differently"):
        check(program, LAZY)
