"""Call an accelerated function on each row of some arrays, without running Python in between."""

from collections import deque
from collections.abc import Iterable, Iterator, Mapping
from itertools import repeat
from operator import getitem, itemgetter
from typing import Any

import numpy as np
from pytensor.compile import Function
from pytensor.tensor.random.type import RandomType

from pytensor_bcast.specialize.vm import GuardedVM


def rows_of(x: np.ndarray) -> Iterator[np.ndarray]:
    """Iterate over the first axis. A vector gives arrays without axes, not scalars."""
    return map(getitem, repeat(x), zip(range(len(x)), repeat(...)))  # type: ignore[arg-type]


def call_on_rows(function: Function, stacks: Mapping[str, np.ndarray]) -> list[list[Any]] | None:
    """Return, for each output, its value for each row. Return None if that needs ordinary calls.

    The function must have accepted a row of the same shapes, since only its native code runs.
    Arrays that it has no input for are ignored.
    """
    specs, cells = function.maker.inputs, [each.storage for each in function.input_storage]
    updated = [i for i, spec in enumerate(specs) if spec.update is not None]
    if function.profile or not all(isinstance(specs[i].variable.type, RandomType) for i in updated):
        return None
    if (given := _by_position(function, stacks)) is None:
        return None
    first = {i: given[i][0, ...] if i in given else cell[0] for i, cell in enumerate(cells)}
    vm = function.vm
    if isinstance(vm, GuardedVM):
        if not vm.recipe.source.guard.valued_inputs.isdisjoint(given):
            return None
        vm = vm.select(first).vm
    if (native := getattr(vm, "native", None)) is None:
        return None

    # Each call takes its generators from the result before it, which `results` has by then.
    count, length = len(function.maker.outputs), len(next(iter(stacks.values())))
    results = [[None] * count + [first[i] for i in updated]]
    columns: dict[int, Iterable[Any]] = {i: repeat(x, length) for i, x in first.items()}
    columns |= {i: rows_of(x) for i, x in given.items()}
    columns |= {i: map(itemgetter(k), results) for k, i in enumerate(updated, count)}
    try:
        deque(map(results.append, map(native.run, *columns.values())), maxlen=0)
    finally:
        for i, generator in zip(updated, results[-1][count:], strict=True):
            cells[i][0] = generator
    return [list(map(itemgetter(k), results[1:])) for k in range(count)]


def _by_position(
    function: Function, stacks: Mapping[str, np.ndarray]
) -> dict[int, np.ndarray] | None:
    """Return the rows of each explicit input in its dtype. None if there is none, or one lacks."""
    given = {}
    for i, spec in enumerate(function.maker.inputs):
        if spec.implicit:
            continue
        dtype = getattr(spec.variable.type, "dtype", None)
        if spec.name not in stacks or dtype is None or spec.update is not None:
            return None
        if not (spec.allow_downcast or np.can_cast(stacks[spec.name].dtype, dtype)):
            return None
        given[i] = np.require(stacks[spec.name], dtype, ["ALIGNED", "ENSUREARRAY"])
    return given or None
