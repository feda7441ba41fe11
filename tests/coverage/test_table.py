"""Every case of the table against NumPy, over lengths, static types, dtypes and back ends."""

from functools import partial

import numpy as np
import pytest
from pytensor.graph.replace import clone_replace, graph_replace

import pytensor_bcast
from tests.coverage.checks import check_derivatives, check_values, compiled
from tests.coverage.table import CASES
from tests.graphs import OUR_OPS, op_classes, op_counts, stock
from tests.modes import LAZY

every_case = pytest.mark.parametrize("name", CASES)
NO_GRADIENT = {"choose", "choose from a list", "ravel_multi_index", "broadcast_shape"}


def accepted(case, patterns):
    return [each for each in patterns if case.expected(*case.values(each)) is not None]


def stretching(case):
    """The patterns that NumPy accepts in which one letter is 1 and the others are 3."""
    patterns = ({c: 1 if c == one else 3 for c in case.letters} for one in case.letters)
    return accepted(case, patterns)


@every_case
def test_value_matches_numpy(name, specialize):
    case = CASES[name]
    inputs = case.variables()
    function = compiled(inputs, case.graph(*inputs), LAZY)
    check_values(case, function, case.patterns())
    if specialize and not case.data_dependent:
        for variant in getattr(function.vm, "variants", [function]):
            if getattr(variant, "ones", 0) is not None:
                assert not op_classes(variant.maker.fgraph) & OUR_OPS


@every_case
def test_inferred_shape_matches_numpy(name, specialize):
    case = CASES[name]
    inputs = case.variables()
    out = case.graph(*inputs)
    patterns = case.patterns()
    if None not in out.type.shape:  # A static shape is read unchecked.
        patterns = accepted(case, patterns)
    check_values(case, compiled(inputs, out.shape, LAZY), patterns, view=np.shape)


@pytest.mark.parametrize("name", [name for name in CASES if name not in NO_GRADIENT])
def test_derivatives_match_finite_differences(name, specialize):
    case = CASES[name]
    patterns = stretching(case)[-1:] if specialize else case.patterns((0, 1, 3))
    if name == "ifelse":  # The gradient runs through both branches, so both must broadcast.
        patterns = accepted(CASES["multiply"], patterns)
    check_derivatives(case, LAZY, patterns)


@every_case
@pytest.mark.filterwarnings("ignore:The same einsum subscript")
def test_case_is_right_with_static_lengths(name):
    """One length is declared, before the graph is built or by replacing an input afterwards."""
    case = CASES[name]
    pytensor_bcast.enable(specialize=False)
    first, last = case.letters[0], case.letters[-1]
    rebuild = partial(clone_replace, rebuild_strict=False)
    plans = [(first, 1, graph_replace), (last, 1, rebuild), (first, 3, None), (last, 0, None)]
    for letter, n, late in plans:
        patterns = accepted(case, (each for each in case.patterns() if each[letter] == n))
        if not patterns:
            continue
        inputs = case.variables({letter: n})
        if late:
            unknown = case.variables()
            pairs = dict(zip(unknown, inputs, strict=True))
            out = late(case.graph(*unknown), pairs)
        else:
            out = case.graph(*inputs)
        check_values(case, compiled(inputs, out, LAZY), patterns)
        for lengths in patterns:
            shape = case.expected(*case.values(lengths)).shape
            assert all(a in (None, b) for a, b in zip(out.type.shape, shape, strict=True))


@every_case
def test_case_is_right_for_each_dtype(name):
    case = CASES[name]
    pytensor_bcast.enable(specialize=False)
    for dtype in ["float32", *({"i": "int32", "b": "bool"}[kind] for kind in case.kinds)]:
        inputs = case.variables(dtype=dtype)
        function = compiled(inputs, case.graph(*inputs), LAZY)
        check_values(case, function, case.patterns((0, 1, 3)), dtype)
        with stock():
            stock_dtype = case.graph(*inputs).dtype
        assert function(*case.values(stretching(case)[0], dtype)).dtype == stock_dtype


# These differ by design: stock checks the first in the graph, where we use a guard, and puts the
# second in a typed list.
DIFFERENT = {"broadcast_shape", "choose from a list"}
DIFFERENT |= {name for name, case in CASES.items() if case.data_dependent}


@pytest.mark.parametrize("name", [name for name in CASES if name not in DIFFERENT])
def test_stock_graph_when_nothing_stretches(name):
    case = CASES[name]
    inputs = case.variables()
    ours = compiled(inputs, case.graph(*inputs), LAZY)
    with stock():
        theirs = compiled(inputs, case.graph(*inputs), LAZY)
    assert op_counts(ours.maker.fgraph) == op_counts(theirs.maker.fgraph)
