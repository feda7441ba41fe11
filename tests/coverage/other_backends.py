"""Run the coverage table on PyTorch or MLX: `python -m tests.coverage.other_backends PYTORCH`.

Each case is first run on stock with full lengths, to learn whether the back end has its Ops at all.
Those that pass are run with this package, for the value and the gradient, with each length at 1.
"""

import argparse
import logging
import sys
import warnings
from collections import defaultdict
from itertools import product

import numpy as np
import pytensor.tensor as pt

import pytensor_bcast
from tests.coverage.checks import assert_same, compiled, gradients
from tests.coverage.table import CASES
from tests.graphs import finite_differences


def check(case, mode, patterns, with_gradient):
    """Compare with NumPy in float32, which is all that MLX computes in."""
    inputs = case.variables(dtype="float32")
    out = case.graph(*inputs)
    floats = case.floats if with_gradient else []
    slopes = gradients(pt.sin(out).sum(), [inputs[i] for i in floats]) if floats else []
    function = compiled(inputs, [out, *slopes], mode)

    def cost(*values):
        return np.sin(case.expected(*values)).sum()

    for lengths in patterns:
        values = case.values(lengths)
        if (value := case.expected(*values)) is not None:
            expected = [value, *(finite_differences(cost, values, i) for i in floats)]
            results = function(*case.values(lengths, "float32"))
            for result, wanted in zip(results, expected, strict=True):
                assert_same(np.asarray(result), wanted, lengths, 1e-3)


def runs_on_stock(case, mode, lengths, with_gradient):
    try:
        with pytensor_bcast.disabled():
            check(case, mode, [lengths], with_gradient)
    except Exception:  # Whatever the reason, the back end cannot run it.
        return False
    return True


def outcome(case, mode, with_gradient):
    # A mask's count fits the other operands only for some lengths.
    sizes = product([3, 2, 4], repeat=len(case.letters))
    patterns = (dict(zip(case.letters, each, strict=True)) for each in sizes)
    valid = [lengths for lengths in patterns if case.expected(*case.values(lengths)) is not None]
    full = next((n for n in valid[:4] if runs_on_stock(case, mode, n, with_gradient)), None)
    if full is None:
        return "fails on stock"
    try:
        check(case, mode, [full, *(full | {letter: 1} for letter in full)], with_gradient)
    except Exception as error:
        kind = "WRONG" if isinstance(error, AssertionError) else "raises"
        return f"{kind} {type(error).__name__}: {str(error).strip().splitlines()[0][:80]}"
    return "right"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("mode", choices=["PYTORCH", "MLX"])
    mode = parser.parse_args().mode
    logging.disable()
    warnings.simplefilter("ignore")
    found = defaultdict(list)
    for name, case in CASES.items():
        for goal in ("value", "gradient"):
            found[goal, outcome(case, mode, goal == "gradient")].append(name)
    for (goal, result), names in sorted(found.items()):
        print(f"{goal}, {result}: {len(names)}", "" if result == "right" else names)
    return any(result.startswith("WRONG") for _, result in found)


if __name__ == "__main__":
    sys.exit(main())
