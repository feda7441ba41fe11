"""The short lengths that an accelerated function takes for constants, from its first call.

Vector loops run along the long axis, and unroll the others. The first axis of an input is taken to
count rows, and is never made a constant, so a new number of rows needs no compile.
"""

from collections.abc import Mapping, Sequence
from typing import Any

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorType

#: The lengths that count as short. The guard handles a length of 1 itself.
SHORT = range(2, 33)

#: An input's position, its axis, and the length.
ShortAxes = tuple[tuple[int, int, int], ...]


def candidates(variables: Sequence[Variable]) -> list[tuple[int, int]]:
    """Return the input axes, other than the first, whose lengths only a call reveals."""
    return [
        (position, axis)
        for position, variable in enumerate(variables)
        if type(variable.type) is TensorType and not isinstance(variable, SharedVariable)
        for axis, static in enumerate(variable.type.shape)
        if axis and static is None
    ]


def short_axes(variables: Sequence[Variable], inputs: Mapping[int, Any]) -> ShortAxes:
    shapes = {position: getattr(value, "shape", ()) for position, value in inputs.items()}
    return tuple(
        (position, axis, shapes[position][axis])
        for position, axis in candidates(variables)
        if axis < len(shapes[position]) and shapes[position][axis] in SHORT
    )
