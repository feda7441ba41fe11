"""Batching rules for indexing. Indices that differ between examples become one advanced index."""

from collections.abc import Sequence

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable
from pytensor.tensor.subtensor import AdvancedIncSubtensor, IncSubtensor, Subtensor

from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.rules import Variables, batch_node, is_batched, with_batch_axis
from pytensor_bcast.compat import INDEX_READS, INDEX_WRITES, ignores_duplicates, indices_of

_ALL = slice(None)


class _Indexer:
    """The indices of a node, for a batch.

    NumPy puts the axes of an advanced index first or in place, depending on what lies between its
    arrays. So the indexed axes are moved to the front, where the batch axis can join them.
    """

    def __init__(self, node: Apply, first: int, size: TensorVariable, inputs: Variables) -> None:
        self.size = size
        self.arrays: dict[int, Variable] = {}
        self.slices: dict[int, slice] = {}
        self.mapped = False
        core_ndims = []
        pairs = zip(
            indices_of(node.op, node.inputs[first:]),
            indices_of(node.op, inputs[first:]),
            strict=True,
        )
        for old, new in pairs:
            axis = len(self.arrays) + len(self.slices)
            if isinstance(old, slice):
                if any(getattr(b, "ndim", 0) for b in (new.start, new.stop, new.step)):
                    raise NotImplementedError
                self.slices[axis] = new
                continue
            old, new = pt.as_tensor_variable(old), pt.as_tensor_variable(new)
            if old.type.dtype == "bool":
                if is_batched(new, old):
                    raise NotImplementedError
                found = new.data.nonzero() if isinstance(new, Constant) else None
                lengths = shape_of(inputs[0])[is_batched(inputs[0], node.inputs[0]) + axis :]
                found = found or pt.specify_shape(new, lengths[: old.type.ndim]).nonzero()
                self.arrays |= {axis + i: pt.as_tensor_variable(a) for i, a in enumerate(found)}
                core_ndims += [1] * old.type.ndim
            else:
                self.arrays[axis] = new
                self.mapped |= is_batched(new, old)
                core_ndims.append(old.type.ndim)

        ndim = node.inputs[0].type.ndim
        self.slices = {a: self.slices.get(a, _ALL) for a in range(ndim) if a not in self.arrays}
        #: The number of axes that the arrays give one example's result.
        self.width = max(core_ndims, default=0)
        for (axis, array), core_ndim in zip(list(self.arrays.items()), core_ndims, strict=True):
            if array.type.ndim > core_ndim:
                self.arrays[axis] = pt.expand_dims(array, range(1, 1 + self.width - core_ndim))
        axes = list(self.arrays)
        adjacent = bool(axes) and axes[-1] - axes[0] == len(axes) - 1
        #: Where those axes go in that result.
        self.position = axes[0] if adjacent else 0
        self.order = [0, *(axis + 1 for axis in [*self.arrays, *self.slices])]

    def select(self, x: TensorVariable, batched: bool) -> TensorVariable:
        """Index `x`. The result's axes are the batch's, the arrays', then the slices'."""
        index: list[Variable | slice] = [*self.arrays.values(), *self.slices.values()]
        if not batched:
            return x.transpose([axis - 1 for axis in self.order[1:]])[tuple(index)]
        rows: Variable | slice = _ALL
        if self.mapped:
            rows = pt.shape_padright(pt.arange(self.size), self.width)
        return x.transpose(self.order)[(rows, *index)]

    def result_order(self) -> list[int]:
        """Return the permutation from the axes of `select` to those of the examples' results."""
        sliced = list(range(1 + self.width, 1 + self.width + len(self.slices)))
        return [0, *sliced[: self.position], *range(1, 1 + self.width), *sliced[self.position :]]


def _read(op: Op, node: Apply, size: TensorVariable, *inputs: TensorVariable) -> Variables:
    indexer = _Indexer(node, 1, size, inputs)
    selected = indexer.select(inputs[0], is_batched(inputs[0], node.inputs[0]))
    return [selected.transpose(indexer.result_order())]


def _write_masked(
    op: IncSubtensor | AdvancedIncSubtensor,
    node: Apply,
    x: TensorVariable,
    y: TensorVariable,
    indices: Sequence[TensorVariable],
) -> TensorVariable:
    """Batch `x[..., mask].set(y)` as a select. That needs the same `y` for every chosen element."""
    old_x, old_y, *old_inputs = node.inputs
    old_indices = indices_of(op, old_inputs)
    [(axis, old_mask), *others] = [
        (i, v) for i, v in enumerate(old_indices) if not (isinstance(v, slice) and v == _ALL)
    ]
    if others or isinstance(old_mask, slice):
        raise NotImplementedError
    trailing = old_x.type.ndim - axis - old_mask.type.ndim
    if not all(old_y.type.broadcastable[: max(old_y.type.ndim - trailing, 0)]):
        raise NotImplementedError
    lengths = shape_of(x)[1:]
    mask = pt.specify_shape(indices[axis], (None, *lengths[axis : axis + old_mask.type.ndim]))
    mask = pt.shape_padright(pt.expand_dims(mask, range(1, 1 + axis)), trailing)
    if is_batched(y, old_y):
        y = pt.expand_dims(y, range(1, 1 + old_x.type.ndim - old_y.type.ndim))
    value = (y if op.set_instead_of_inc else x + y).astype(x.type.dtype)
    return pt.specify_shape(pt.where(mask, value, x), (None, *lengths))


def _write(
    op: IncSubtensor | AdvancedIncSubtensor,
    node: Apply,
    size: TensorVariable,
    *inputs: TensorVariable,
) -> Variables:
    old_x, old_y, *old_indices = node.inputs
    x, y = with_batch_axis(inputs[0], old_x, size), inputs[1]
    if any(
        new.type.dtype == "bool"
        for new, old in zip(inputs[2:], old_indices, strict=True)
        if is_batched(new, old)
    ):
        return [_write_masked(op, node, x, y, indices_of(op, inputs[2:]))]
    indexer = _Indexer(node, 2, size, inputs)
    target = indexer.select(x, batched=True)
    missing = target.type.ndim - y.type.ndim
    start = int(is_batched(y, old_y))
    y = pt.expand_dims(y, range(start, start + missing)).transpose(
        np.argsort(indexer.result_order()).tolist()
    )
    if not any(
        isinstance(index, Variable) or index != _ALL
        for index in [*indexer.arrays.values(), *indexer.slices.values()]
    ):
        target = pt.as_tensor(Subtensor([_ALL])(x))
    written = pt.inc_subtensor(
        target,
        y,
        set_instead_of_inc=op.set_instead_of_inc,
        ignore_duplicates=ignores_duplicates(op),
    )
    return [written.transpose(np.argsort(indexer.order).tolist())]


for _op in INDEX_READS:
    batch_node.register(_op, _read)
for _op in INDEX_WRITES:
    batch_node.register(_op, _write)
