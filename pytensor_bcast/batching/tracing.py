"""Call a user's function, and tell what it built from what it closed over."""

import sys
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from pytensor import config
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort, walk
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.type import TensorType, integer_dtypes

from pytensor_bcast.batching.lowering import dims_of, is_named, lower
from pytensor_bcast.compat import move_default_update
from pytensor_bcast.graphs import Replacements, rebuild
from pytensor_bcast.state import originals
from pytensor_bcast.transforms import trees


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


def _is_draw(variable: Variable) -> bool:
    return variable.owner is not None and any(map(is_rng, variable.owner.inputs))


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
        self._span = range(_now(), sys.maxsize)
        # An enclosing trace needs the same record.
        outer = originals.get()
        self._originals: dict[Variable, Variable] = {} if outer is None else outer
        token = originals.set(self._originals)
        try:
            #: What the function returned, with the names of any xtensor removed from its graph.
            self.result = fn(*args, **kwargs)
            leaves = trees.leaves(self.result)
            #: For each leaf of the result, the names that it had.
            self.dims = [dims_of(leaf) if isinstance(leaf, Variable) else None for leaf in leaves]
            if self._originals:
                self._rebuild(self._with_outer_draws)
            if "pytensor.xtensor" in sys.modules:
                self._rebuild(lambda outs: lower(outs, lambda node: self.created(node.outputs[0])))
        finally:
            originals.reset(token)
        self._span = range(self._span.start, _now())

    def _rebuild(self, change: Callable[[list[Variable]], Mapping[Variable, Variable]]) -> None:
        """Replace the variables of the result, and the default updates, as `change` maps them."""
        leaves = trees.leaves(self.result)
        outputs = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        updates = self.updated_rngs(outputs)
        new = change([*outputs, *updates.values()])
        leaves = [new[leaf] if isinstance(leaf, Variable) else leaf for leaf in leaves]
        self.result = trees.unflatten(self.result, leaves)
        for rng, update in updates.items():
            move_default_update(rng, new[update])

    def _with_outer_draws(self, outputs: list[Variable]) -> Mapping[Variable, Variable]:
        """Put back each closed-over draw that the function cloned without changing it."""
        unchanged = Replacements()
        for node in toposort(outputs):
            old = self._originals.get(node.outputs[0])
            if old is not None and not self.created(old):
                if unchanged.of(node.inputs) == old.owner.inputs:
                    unchanged.update(zip(node.outputs, old.owner.outputs, strict=True))
        return rebuild(outputs, {new: old for new, old in unchanged.items() if _is_draw(new)})

    def created(self, variable: Variable) -> bool:
        """Whether the call created `variable`."""
        return _serial(variable) in self._span

    def is_own(self, variable: Variable) -> bool:
        """Whether the call created `variable`, other than as a clone of an outer draw."""
        if not _is_draw(variable) or self.created(self._originals.get(variable, variable)):
            return self.created(variable)
        return any(is_rng(rng) and self.is_own(rng) for rng in variable.owner.inputs)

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
