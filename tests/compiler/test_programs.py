"""Generated programs give NumPy's results, and touch no memory but their own.

`python -m tests.compiler.test_programs FIRST LAST` runs more of them.
"""

import sys
from contextlib import suppress
from itertools import combinations

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.compile.mode import Mode

from tests.compiler.compiling import AS_WRITTEN, accelerated, foreign_ops
from tests.compiler.control_programs import CONTROL_OPERATIONS
from tests.compiler.memory import LAYOUTS, guarded, guarded_workspace
from tests.compiler.processors import PROCESSORS, compiling_for
from tests.compiler.programs import Program


def gradients(program):
    """Return the gradients of a program's floats, and their values on the Python linker."""
    floats = [x.variable for x in program.outputs if x.variable.dtype == "float64"]
    inputs = [x.variable for x in program.inputs]
    wrt = [x for x in inputs if x.dtype == "float64"]
    if not (floats and wrt) or any(x.error > 1e-9 for x in program.pool):
        return [], []
    try:
        cost = pt.add(*((x * x).sum() for x in floats), 0)
        found = pt.grad(cost, wrt, disconnected_inputs="ignore")
        function = pytensor.function(inputs, found, Mode("py", "None"), on_unused_input="ignore")
        with np.errstate(all="raise", under="ignore"):
            calls = zip(*(x.arrays for x in program.inputs), strict=True)
            return found, list(zip(*(function(*arrays) for arrays in calls), strict=True))
    except Exception:  # Stock has no gradient for some programs, and fails in many ways.
        return [], []


def spoilt(program, arrays):
    """Return arguments in which one array is shorter, or holds a wild integer."""
    arrays, random = list(arrays), program.random
    i = random.randrange(len(arrays))
    x, static = arrays[i].copy(), program.inputs[i].variable.type.shape
    if x.dtype.kind in "iu" and x.size and random.random() < 0.7:
        limits = np.iinfo(x.dtype)
        x.flat[random.randrange(x.size)] = random.choice([limits.min, limits.max, 99])
    elif None in static:
        axis = random.choice([axis for axis, n in enumerate(static) if n is None])
        x = x[(slice(None),) * axis + (slice(random.choice([0, -1])),)]
    arrays[i] = x
    return arrays


@pytensor.config.change_flags(cxx="")
def check(seed):
    """Run one program, and return its function. Those of odd seeds have loops and branches."""
    program = Program(seed, operations=CONTROL_OPERATIONS if seed % 2 else None)
    random, outputs = program.random, [x.variable for x in program.outputs]
    expected = [(x.arrays, x.error) for x in program.outputs]
    if program.chance(0.3):
        found, values = gradients(program)
        outputs, expected = outputs + found, expected + [(each, 1e-5) for each in values]
    at_end, mode = program.chance(0.7), "NUMBA" if program.chance(0.25) else AS_WRITTEN
    inputs = [x.variable for x in program.inputs]
    is_trusted = program.chance()  # Otherwise PyTensor refuses unaligned arrays.
    layouts = LAYOUTS[: None if is_trusted else -1] if program.chance(0.4) else ["C"]
    with guarded_workspace(at_end):
        function = accelerated(inputs, outputs, specialize=program.chance(0.6), mode=mode)
        function.trust_input = is_trusted
        for call in [*range(program.calls), 0]:
            arrays = [x.arrays[call] for x in program.inputs]
            given = [guarded(x, random.choice(layouts), at_end) for x in arrays]
            results = function(*given)
            for result, (values, error) in zip(results, expected, strict=True):
                tolerance = error * np.abs(values[call], dtype=float).max(initial=1)
                np.testing.assert_allclose(result, values[call], 0, tolerance, strict=True)
            assert all(map(np.array_equal, given, arrays))
            assert not any(np.may_share_memory(x, y) for x in results for y in given)
            assert not any(np.may_share_memory(*pair) for pair in combinations(results, 2))
            if arrays and call == program.calls - 1:
                with suppress(IndexError, ValueError, AssertionError):
                    function(*(guarded(x, "C", at_end) for x in spoilt(program, arrays)))
    return function


@pytest.mark.parametrize("processor", PROCESSORS)
@pytest.mark.parametrize("first", range(0, 30, 10))
def test_generated_programs_match_numpy(processor, first):
    start = 100 * list(PROCESSORS).index(processor) + first
    with compiling_for(processor):
        for seed in range(start, start + 10):
            print("seed", seed)
            check(seed)


if __name__ == "__main__":
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, *foreign_ops(check(seed)), flush=True)
