"""Call a user's function, and tell what it built from what it closed over."""

import sys
from collections.abc import Callable, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from pytensor import config
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, walk
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType, integer_dtypes

from pytensor_bcast.batching import trees
from pytensor_bcast.batching.lowering import dims_of, is_named, lower
from pytensor_bcast.compat import move_default_update


def is_rng(variable: Variable) -> bool:
    """Whether a variable is a random generator."""
    return isinstance(variable.type, RandomType)


def as_variable(value: Any, what: str) -> Variable:
    """Return `value` as a tensor or a random generator."""
    if isinstance(value, Variable) and is_rng(value):
        return value
    if is_named(value):
        raise TypeError(f"{what} has named axes, which are not supported here. Use its `.values`.")
    # PyTensor would pick the narrowest type that holds a Python number.
    if dtype := {bool: "bool", int: "int64", float: config.floatX}.get(type(value)):
        value = np.asarray(value, dtype=dtype)
    try:
        variable = as_tensor_variable(value)
    except (TypeError, ValueError, NotImplementedError):
        variable = None
    if variable is None or type(variable.type) is not TensorType:
        found = value.type if isinstance(value, Variable) else type(value).__name__
        raise TypeError(f"{what} must be a dense tensor, an array or a number, not {found}.")
    return variable


def is_integer(value: object) -> bool:
    """Whether a value is an integer, or a scalar variable that holds one. A bool is not."""
    if isinstance(value, Variable):
        return getattr(value.type, "ndim", None) == 0 and value.type.dtype in integer_dtypes
    return isinstance(value, Integral) and not isinstance(value, bool)


def states_of(rng: Variable, nodes: Sequence[Apply]) -> list[Variable]:
    """Return a generator, then each state that `nodes`, which are in order, take it to."""
    states = [rng]
    for node in nodes:
        for state in [variable for variable in node.inputs if variable in states]:
            before, after = ([v for v in side if is_rng(v)] for side in (node.inputs, node.outputs))
            updates = node.op.update(node) if hasattr(node.op, "update") else {}
            if state in updates:
                states.append(updates[state])
            elif len(before) == len(after):
                states.append(after[before.index(state)])
            else:
                raise ValueError(
                    f"{node.op} draws from a generator without returning its next state, so it "
                    "would repeat its draws. Add that state to its outputs."
                )
    return states


def inputs_of(outputs: Sequence[Variable], is_inside: Callable[[Variable], bool]) -> list[Variable]:
    """Return the variables from which the inside of a graph computes `outputs`."""
    reached = walk(outputs, lambda v: v.owner.inputs if v.owner and is_inside(v) else None)
    return [v for v in reached if not is_inside(v) or not (v.owner or isinstance(v, Constant))]


def _serial(variable: Variable) -> int:
    """Return a variable's place in the order of creation, by which PyTensor numbers them."""
    return int(variable.auto_name.removeprefix("auto_"))


def _now() -> int:
    return _serial(TensorType("bool", ())())


class Trace:
    """The result of calling a function, and a record of which variables the call created.

    The call should include any conversion of what the function returns.

    The difference matters. A draw made inside a mapped function is made for each example, and
    one that it closes over is shared. What a branch builds runs only when the branch is taken.
    """

    def __init__(self, fn: Callable[..., Any], /, *args: object, **kwargs: object) -> None:
        start = _now()
        #: What the function returned, with the names of any xtensor removed from its graph.
        self.result = fn(*args, **kwargs)
        self._span = range(start, _now())
        leaves = trees.leaves(self.result)
        #: For each leaf of the result, the names that it had.
        self.dims = [dims_of(leaf) if isinstance(leaf, Variable) else None for leaf in leaves]
        if "pytensor.xtensor" in sys.modules:
            outputs = [leaf for leaf in leaves if isinstance(leaf, Variable)]
            updates = self.updated_rngs(outputs)
            outputs += updates.values()
            lowered = lower(outputs, lambda node: self.created(node.outputs[0]))
            leaves = [lowered[leaf] if isinstance(leaf, Variable) else leaf for leaf in leaves]
            self.result = trees.unflatten(self.result, leaves)
            for rng, update in updates.items():
                move_default_update(rng, lowered[update])
            self._span = range(start, _now())

    def created(self, variable: Variable) -> bool:
        """Whether the call created `variable`."""
        return _serial(variable) in self._span

    def updated_rngs(self, outputs: Sequence[Variable]) -> dict[Variable, Variable]:
        """Return the default updates that the call gave to shared generators."""
        return {
            root: update
            for root in graph_inputs(outputs)
            if is_rng(root)
            and (update := getattr(root, "default_update", None)) is not None
            and self.created(update)
        }

    def is_inside(self, variable: Variable) -> bool:
        """Whether `variable` belongs to the function, and is not one that it closed over."""
        if isinstance(variable, Constant) and not isinstance(variable.type, TensorType):
            return True
        reads_names = variable.owner is not None and any(map(is_named, variable.owner.inputs))
        return self.created(variable) and not reads_names
