"""Call a user's function, and tell what it built from what it closed over."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from pytensor import config
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, walk
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType


def is_rng(variable: Variable) -> bool:
    """Whether a variable is a random generator."""
    return isinstance(variable.type, RandomType)


def is_named(value: Any) -> bool:
    """Whether a value is an xtensor variable. Asking does not import xtensor."""
    return isinstance(value, Variable) and hasattr(value.type, "dims")


def as_variable(value: Any, what: str) -> Variable:
    """Return `value` as a tensor, an xtensor or a random generator."""
    if isinstance(value, Variable) and (is_named(value) or is_rng(value)):
        return value
    # PyTensor would pick the narrowest type that holds a Python number.
    if type(value) in (int, float):
        value = np.asarray(value, dtype="int64" if type(value) is int else config.floatX)
    try:
        variable = as_tensor_variable(value)
    except (TypeError, ValueError, NotImplementedError):
        variable = None
    if variable is None or type(variable.type) is not TensorType:
        found = value.type if isinstance(value, Variable) else type(value).__name__
        raise TypeError(f"{what} must be a dense tensor, an array or a number, not {found}.")
    return variable


def _serial(variable: Variable) -> int:
    """PyTensor numbers variables in the order of their creation."""
    return int(variable.auto_name.removeprefix("auto_"))


class Trace:
    """The result of calling a function, and a record of which variables the call created.

    The difference matters. A draw made inside a mapped function is made for each example, and
    one that it closes over is shared. What a branch builds runs only when the branch is taken.
    """

    def __init__(self, fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> None:
        clock = TensorType("bool", ())
        start = _serial(clock())
        self.result = fn(*args, **kwargs)
        self._span = range(start, _serial(clock()))

    def created(self, variable: Variable) -> bool:
        """Whether the call created `variable`."""
        return _serial(variable) in self._span

    def updated_rngs(self, outputs: Sequence[Variable]) -> list[Variable]:
        """Return the shared generators that the call gave a `default_update`."""
        return [
            root
            for root in graph_inputs(outputs)
            if is_rng(root)
            and (update := getattr(root, "default_update", None)) is not None
            and self.created(update)
        ]

    def captured(self, outputs: Sequence[Variable]) -> list[Variable]:
        """Return the variables that `outputs` are computed from and that the call did not compute.

        Literals are left out.
        """

        def computed_inside(variable: Variable) -> bool:
            # The caller converts what the function returns, so those nodes are newer still.
            return variable.owner is not None and _serial(variable) >= self._span.start

        def is_literal(variable: Variable) -> bool:
            return isinstance(variable, Constant) and (
                _serial(variable) >= self._span.start or not isinstance(variable.type, TensorType)
            )

        reached = walk(outputs, lambda v: v.owner.inputs if computed_inside(v) else None)
        return [v for v in reached if not computed_inside(v) and not is_literal(v)]
