"""Trace a user's function, and record which variables it created and which it closed over."""

import sys
from collections.abc import Callable, Mapping, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from pytensor import config
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor import as_tensor_variable
from pytensor.tensor.type import TensorType, integer_dtypes

from pytensor_bcast.batching.traversal import is_rng
from pytensor_bcast.compat import move_default_update
from pytensor_bcast.graphs import Replacements, rebuild
from pytensor_bcast.rewrites.draws import is_draw
from pytensor_bcast.state import originals
from pytensor_bcast.transforms import trees
from pytensor_bcast.transforms.xtensors import dims_of, is_named, lower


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
    return variable.owner is not None and is_draw(variable.owner)


def _serial(variable: Variable) -> int:
    """Return the serial number that PyTensor gave a variable when it was created."""
    return int(variable.auto_name.removeprefix("auto_"))


def _now() -> int:
    """Return the serial number of a variable created at this moment."""
    return _serial(TensorType("bool", ())())


class Trace:
    """The result of calling a function, and a record of which variables the call created.

    A draw made inside a mapped function is made for each example, while one that it closes over
    is shared. Likewise, what a branch creates runs only when the branch is taken. So `fn` should
    include any conversion of its result to tensors.
    """

    def __init__(self, fn: Callable[..., Any], /, *args: object, **kwargs: object) -> None:
        self._span = range(_now(), sys.maxsize)
        # An enclosing trace needs the same record.
        outer = originals.get()
        self._originals: dict[Variable, Variable] = {} if outer is None else outer
        token = originals.set(self._originals)
        try:
            #: What the function returned, with any xtensor Ops lowered to tensor Ops.
            self.result = fn(*args, **kwargs)
            leaves = trees.leaves(self.result)
            #: For each leaf of the result, its dims if it was an xtensor.
            self.dims = [dims_of(leaf) if isinstance(leaf, Variable) else None for leaf in leaves]
            if self._originals:
                self.result = self.replace_in(self.result, self._with_outer_draws)
            if "pytensor.xtensor" in sys.modules:
                self.result = self.replace_in(self.result, self._without_names)
        finally:
            originals.reset(token)
        self._span = range(self._span.start, _now())

    def replace_in(
        self, tree: object, change: Callable[[list[Variable]], Mapping[Variable, Variable]]
    ) -> Any:
        """Replace the variables of a tree, and their default updates, as `change` maps them."""
        leaves = trees.leaves(tree)
        outputs = [leaf for leaf in leaves if isinstance(leaf, Variable)]
        updates = self.updated_rngs(outputs)
        new = change([*outputs, *updates.values()])
        for rng, update in updates.items():
            move_default_update(rng, new[update])
        return trees.unflatten(tree, (new[v] if isinstance(v, Variable) else v for v in leaves))

    def _without_names(self, outputs: list[Variable]) -> Mapping[Variable, Variable]:
        """Lower the xtensor nodes that the call created to tensor nodes."""
        return lower(outputs, lambda node: self.created(node.outputs[0]))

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
