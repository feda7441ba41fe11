"""Validate the `values` argument of `explain`, and match it to a graph's inputs."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np
from numpy.typing import ArrayLike
from pytensor.graph.basic import Variable

from pytensor_bcast.specialize.input_assumptions import assumption_chain

#: Arrays or shapes, by input or by its name. The keys are `Any` as `Mapping` is invariant in them.
Given = Mapping[Any, ArrayLike | tuple[int | None, ...]]


class Shaped(Protocol):
    """An array, dense or sparse, or a `ShapeOnly`."""

    @property
    def shape(self) -> tuple[int | None, ...]: ...


@dataclass(frozen=True)
class ShapeOnly:
    """Stands in for an array of which only the shape is given."""

    shape: tuple[int | None, ...]


def bind(inputs: Sequence[Variable], values: Given) -> dict[int, Shaped]:
    """Return the user's arrays and shapes by the position of their input."""
    bound = {}
    for key, value in values.items():
        position = _position(inputs, key)
        bound[position] = _checked(inputs[position], value)
    return bound


def _position(inputs: Sequence[Variable], key: object) -> int:
    if isinstance(key, str):
        found = [i for i, v in enumerate(inputs) if v.name == key]
    elif isinstance(key, Variable):
        root = assumption_chain(key)[-1]
        found = [i for i, v in enumerate(inputs) if v is key]
        found = found or [i for i, v in enumerate(inputs) if assumption_chain(v)[-1] is root]
    else:
        raise TypeError(f"The keys of `values` are input variables or their names, not {key!r}.")
    if len(found) > 1:
        raise ValueError(f"Several inputs are called `{key}`. Use the variable itself as the key.")
    if not found:
        names = ", ".join(f"`{name}`" for v in inputs if (name := v.name)) or "none with a name"
        raise ValueError(f"`values` has an entry for `{key}`, which is not an input ({names}).")
    return found[0]


def _checked(variable: Variable, value: Any) -> Shaped:
    if isinstance(value, tuple):
        if not all(n is None or (isinstance(n, int | np.integer) and n >= 0) for n in value):
            raise ValueError(
                f"A tuple in `values` is a shape, but the one for `{variable}` is {value!r}. "
                "Give lengths that are not negative, or give data as a list or an array."
            )
        value = ShapeOnly(tuple(None if n is None else int(n) for n in value))
    elif isinstance(value, Variable):
        raise TypeError(f"`values` needs an array or a shape for `{variable}`, not a variable.")
    elif not hasattr(value, "shape") or variable.type.ndim <= 1:
        value = np.asarray(value)
    declared = getattr(variable.type, "shape", ())
    if len(declared) != len(value.shape) or any(
        a != b and None not in (a, b) for a, b in zip(declared, value.shape, strict=True)
    ):
        raise ValueError(
            f"`{variable}` is declared with shape {declared}, but its entry in `values` has shape "
            f"{tuple(value.shape)}. A tuple is read as a shape, and anything else as an array."
        )
    return value
