"""Decode `Subtensor` and the other Ops that read or write at an index, on every release."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable, subtensor

from pytensor_bcast import compat

#: Every Op that `Indexing` decodes.
INDEX_OPS = (*compat.INDEX_READS, *compat.INDEX_WRITES)
#: The index ``:``.
WHOLE = slice(None)


def is_mask(key: object) -> bool:
    """Whether an index is a boolean array."""
    return getattr(key, "dtype", None) == "bool"


def is_whole(key: object) -> bool:
    """Whether an index is ``:``."""
    return isinstance(key, slice) and key == WHOLE


class AxisIndex(NamedTuple):
    """One index, and the axes of the array that it takes: several for a mask, and else one."""

    #: A slice, an integer scalar, an integer array or a mask.
    key: Any
    axes: range


class Indexing:
    """The read ``array[keys]``, or the write of `value` there, that an Op does on given inputs.

    `keys` is decoded at first use. On PyTensor 2.38, it and all that needs it raise
    `NotImplementedError` if an advanced index holds ``None`` or a slice that is a graph input.
    """

    def __init__(self, op: Op, inputs: Sequence[Any]) -> None:
        self.op = op
        self.writes = isinstance(op, compat.INDEX_WRITES)
        #: Whether a write sets the entries. Otherwise it adds to them.
        self.sets: bool = getattr(op, "set_instead_of_inc", False)
        #: The position of the first of `variables` among the inputs.
        self.first = 2 if self.writes else 1
        self.array = inputs[0]
        #: What is written, or None for a read.
        self.value: Any = inputs[1] if self.writes else None
        #: The inputs that the indices and the bounds of the slices are made of.
        self.variables = list(inputs[self.first :])

    @classmethod
    def of(cls, node: Apply) -> "Indexing":
        """Decode a node on its own inputs."""
        return cls(node.op, node.inputs)

    @cached_property
    def keys(self) -> tuple[Any, ...]:
        """The slices and variables between the brackets."""
        return compat.indices_of(self.op, self.variables)

    @cached_property
    def indices(self) -> list[AxisIndex]:
        """Each of `keys` with its axes, followed by ``:`` for each axis that remains."""
        found, axis = [], 0
        for key in self.keys:
            stop = axis + (key.type.ndim if is_mask(key) else 1)
            found.append(AxisIndex(key, range(axis, stop)))
            axis = stop
        return found + [AxisIndex(WHOLE, range(a, a + 1)) for a in range(axis, self.array.ndim)]

    @property
    def slices(self) -> dict[int, slice]:
        """The slice on each axis of the array that has one, ``:`` included."""
        return {axes.start: key for key, axes in self.indices if isinstance(key, slice)}

    @property
    def sole_index(self) -> AxisIndex | None:
        """The only index that is not ``:``, or None if there are none or several."""
        found = [index for index in self.indices if not is_whole(index.key)]
        return found[0] if len(found) == 1 else None

    @cached_property
    def result_axes(self) -> list[int | None]:
        """For each axis of ``array[keys]``, the sliced axis of the array that it comes from.

        None marks the axes that the index arrays broadcast to. As in NumPy, these replace the
        indexed axes if no slice separates those, and come first otherwise.
        """
        keys = {i: key for i, key in enumerate(self.keys) if not isinstance(key, slice)}
        width = max((1 if is_mask(k) else getattr(k, "ndim", 0) for k in keys.values()), default=0)
        start = min(keys) if keys and max(keys) - min(keys) < len(keys) else 0
        sliced = list(self.slices)
        return [*sliced[:start], *[None] * width, *sliced[start:]]

    def per_axis(self) -> list[Any]:
        """Return a slice or an integer tensor for each axis of the array.

        A mask becomes its `nonzero`, with no check that it fits the axes that it takes.
        """
        found: list[Any] = []
        for key, _ in self.indices:
            if is_mask(key):
                found += map(
                    pt.as_tensor, (key.data if isinstance(key, Constant) else key).nonzero()
                )
            else:
                found.append(key if isinstance(key, slice) else pt.as_tensor(key))
        return found

    def region(self) -> Variable:
        """Build ``array[keys]`` for a write, with the Op that reads what this one writes."""
        op: Any = self.op
        read: Op
        if isinstance(op, subtensor.IncSubtensor):
            read = subtensor.Subtensor(op.idx_list)
        elif isinstance(op, compat.ADVANCED_INC_SUBTENSOR_1):
            read = vars(subtensor)["AdvancedSubtensor1"]()
        else:
            read = subtensor.AdvancedSubtensor(*([op.idx_list] if compat.HAS_PULLBACK else []))
        return read.make_node(self.array, *self.variables).outputs[0]

    def apply(self, array: Variable, keys: Sequence[Any], value: Any = None) -> TensorVariable:
        """Build the same read or write, never in place, on other operands.

        A write stores `value`, or its own value if none is given.
        """
        x = pt.as_tensor(array)
        if not self.writes:
            return x[tuple(keys)]
        # `x[:]` is `x` itself, which has no indices for `inc_subtensor` to write at.
        region = subtensor.Subtensor([WHOLE])(x) if all(map(is_whole, keys)) else x[tuple(keys)]
        return pt.inc_subtensor(
            region,
            self.value if value is None else value,
            set_instead_of_inc=self.sets,
            ignore_duplicates=compat.ignores_duplicates(self.op),
        )
