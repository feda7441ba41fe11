"""What the audit lists. `x` is [2.] and `y` is [3., 5., 7.] unless a case says otherwise."""

from importlib.util import find_spec

import numpy as np
import pytest

from tests.diagnostics.audit.helpers import Audited

TWOS, E2 = [2.0, 2.0, 2.0], np.exp(2.0)
#: By the comment on the program's line: what stock gives, and what NumPy's rule does.
RESULTS = {
    **dict.fromkeys(["dropped", "eval", "trusted", "givens", "copy"], ([2.0], TWOS)),
    **dict.fromkeys(["printed", "inner", "taken"], ([2.0], TWOS)),
    **dict.fromkeys(["overwritten", "rewritten"], ([E2], [E2] * 3)),
    "sliced": ([3.0], [3.0] * 3),
    "update": ([3.0], [3.0] * 3),
    "masked": ([1.0], [1.0] * 3),
    "scan": ([[2.0], [3.0]], [TWOS, [3.0] * 3]),
    "gradient": ([3.0, 5.0, 7.0], [15.0]),
    "untaken but differentiated": ([1.0] * 3, [1.0]),
    "second": ([6.0, 10.0, 14.0], [30.0]),
    "shared gradient": ([6.0, 10.0, 14.0], [30.0]),
    "replaced": ([30.0] * 3, [90.0]),
}
OTHERS = {"mismatch", "draw", "jacobian", "unpickled"}


@pytest.fixture(scope="module")
def graphs():
    return Audited("graphs.py")


@pytest.fixture(scope="module")
def models():
    return Audited("models.py")


def test_the_program_runs_as_on_stock(graphs):
    assert graphs.audited.stdout == graphs.plain.stdout
    assert graphs.audited.stderr.startswith(graphs.plain.stderr)
    assert graphs.audited.returncode == 1


def test_only_what_passed_without_an_error_is_listed(graphs):
    assert set(graphs.places) == set(RESULTS) | OTHERS


@pytest.mark.parametrize("label", RESULTS)
def test_the_report_gives_stocks_result_and_the_right_one(graphs, label):
    for whose, expected in zip(["stock's", "right"], RESULTS[label], strict=True):
        [found] = graphs.results(label, whose)
        np.testing.assert_allclose(found, expected, strict=True)


def test_the_operands_are_named(graphs):
    assert "In mul, with `x` of shape (1,) and `y` of shape (3,)" in graphs.places["dropped"]
    assert "`x` was stretched from length 1 to 3 on axis 0" in graphs.places["dropped"]


def test_a_dropped_mismatch_should_be_an_error(graphs):
    assert "lengths 2 and 3 do not broadcast" in graphs.places["mismatch"]
    assert "right: an error" in graphs.places["mismatch"]


def test_a_harmless_stretch_is_reported_as_agreeing(graphs):
    assert graphs.places["draw"].endswith("The results agree.")


def test_a_jacobian_is_taken_again(graphs):
    assert graphs.results("jacobian", "right") == [[[15.0], [30.0]]]


def test_no_right_result_is_claimed_for_a_gradient_that_cannot_be_traced(graphs):
    assert "cannot take again" in graphs.places["unpickled"]


def test_an_op_with_side_effects_gets_a_note(graphs):
    [note] = graphs.notes
    assert "# side effect" in note


def test_a_wrong_gradient_is_found_on_each_compiled_back_end():
    run = Audited("backends.py")
    assert run.audited.stdout == run.plain.stdout
    assert {label: run.results(label, "right") for label in run.places} == {
        label: [[15.0]] for label in ("c", "numba", "jax")
    }


def test_models_sample_as_on_stock(models):
    assert models.audited.stdout == models.plain.stdout
    assert not models.notes


def test_wrong_gradients_of_models_are_listed(models):
    right = {"likelihood": [4 / 1 + 8 / 4], "parameter": [3.0]}
    right |= {"nutpie": [5.0]} if find_spec("nutpie") else {}
    assert {label: models.results(label, "right")[-1] for label in models.places} == right
    assert "the log-density of `y`" in models.places["likelihood"]
