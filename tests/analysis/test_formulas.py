"""Formulas over lengths give what Python and PyTensor give."""

from itertools import product

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from pytensor_bcast.analysis.formulas import OPERATIONS, compute
from pytensor_bcast.analysis.integers import sliced
from pytensor_bcast.analysis.symbols import Symbols, evaluate, lower
from tests.modes import UNREWRITTEN


@pytest.mark.parametrize("are_constants", [False, True])
def test_slice_length_formula_matches_python(are_constants):
    bounds = [None, -7, -2, 0, 1, 3, 9]
    for n, *parts in product([0, 1, 4], bounds, bounds, [None, 1, 2, -1, -3]):
        symbols = Symbols()
        lengths = [
            None if k is None else symbols.constant(k) if are_constants else symbols.item(i, None)
            for i, k in enumerate(parts, 1)
        ]
        length = sliced(symbols, symbols.axis(0, 0), *lengths)
        inputs = dict(enumerate([np.empty(n), *parts]))
        values = lower([length], lambda each, args, given=inputs: evaluate(each, args, given))
        assert values[length] == len(range(n)[slice(*parts)]), (n, parts)


@pytest.mark.parametrize("name", OPERATIONS)
def test_operation_agrees_with_its_op(name):
    count = {"neg": 1, "abs": 1, "select": 3}.get(name, 2)
    inputs = [pt.lscalar() for _ in range(count)]
    function = pytensor.function(inputs, OPERATIONS[name].op(*inputs), mode=UNREWRITTEN)
    for args in product([-7, 1, 3], repeat=count):
        assert compute(name, args) == function(*args)
