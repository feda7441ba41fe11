"""Batching rules for indexing. Indices that differ between examples become one advanced index."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable

from pytensor_bcast.batching.batch_axis import is_batched, with_batch_axis
from pytensor_bcast.batching.lengths import shape_of
from pytensor_bcast.batching.rules import Variables, batch_node
from pytensor_bcast.compat import INDEX_READS, INDEX_WRITES
from pytensor_bcast.indexing import WHOLE, Indexing, is_mask


class _BatchedIndex:
    """The indices of a node, for a batch.

    NumPy puts the axes of an advanced index first or in place, depending on what lies between its
    arrays. So the indexed axes are moved to the front, where the batch axis can join them.
    """

    def __init__(self, node: Apply, size: TensorVariable, inputs: Variables) -> None:
        old, self.new, self.size = Indexing.of(node), Indexing(node.op, inputs), size
        #: The number of axes that the index arrays give one example's result, and the first one.
        self.width = old.result_axes.count(None)
        self.position = old.result_axes.index(None) if self.width else 0
        self.arrays: dict[int, Variable] = {}
        self.slices = dict.fromkeys(old.slices, WHOLE)
        self.mapped = False
        for (own, axes), key in zip(old.indices, self.new.keys, strict=False):
            if isinstance(own, slice):
                if any(getattr(bound, "ndim", 0) for bound in (key.start, key.stop, key.step)):
                    raise NotImplementedError
                self.slices[axes.start] = key
            elif is_mask(own):
                if is_batched(key, own):
                    raise NotImplementedError
                lengths = shape_of(self.new.array)[-old.array.ndim :][axes.start : axes.stop]
                mask = key.data if isinstance(key, Constant) else pt.specify_shape(key, lengths)
                self.arrays.update(zip(axes, map(pt.as_tensor, mask.nonzero()), strict=True))
            elif is_batched(key, own):
                self.arrays[axes.start] = pt.expand_dims(key, range(1, 2 + self.width - key.ndim))
                self.mapped = True
            else:
                self.arrays[axes.start] = pt.as_tensor(key)
        self.order = [0, *(axis + 1 for axis in [*self.arrays, *self.slices])]

    def apply(
        self, x: TensorVariable, batched: bool, value: Variable | None = None
    ) -> TensorVariable:
        """Read or write `x`, transposed to the batch axis, the indexed axes, then the sliced."""
        keys: list[Variable | slice] = [*self.arrays.values(), *self.slices.values()]
        if not batched:
            return self.new.apply(x.transpose([axis - 1 for axis in self.order[1:]]), keys)
        rows = pt.shape_padright(pt.arange(self.size), self.width) if self.mapped else WHOLE
        return self.new.apply(x.transpose(self.order), [rows, *keys], value)

    def result_order(self) -> list[int]:
        """Return the permutation from the axes that `apply` reads to those of the result."""
        sliced = list(range(1 + self.width, 1 + self.width + len(self.slices)))
        return [0, *sliced[: self.position], *range(1, 1 + self.width), *sliced[self.position :]]


def _read(op: Op, node: Apply, size: TensorVariable, *inputs: TensorVariable) -> Variables:
    index = _BatchedIndex(node, size, inputs)
    selected = index.apply(inputs[0], is_batched(inputs[0], node.inputs[0]))
    return [selected.transpose(index.result_order())]


def _write_masked(old: Indexing, new: Indexing, x: TensorVariable) -> TensorVariable:
    """Batch `x[..., mask].set(y)` as a select. That needs the same `y` for every chosen element."""
    if old.sole_index is None:
        raise NotImplementedError
    axes, old_x, old_y, y = old.sole_index.axes, old.array, old.value, new.value
    trailing = old_x.type.ndim - axes.stop
    if not all(old_y.type.broadcastable[: max(old_y.type.ndim - trailing, 0)]):
        raise NotImplementedError
    lengths = shape_of(x)[1:]
    mask = pt.specify_shape(new.keys[axes.start], (None, *lengths[axes.start : axes.stop]))
    mask = pt.shape_padright(pt.expand_dims(mask, range(1, 1 + axes.start)), trailing)
    if is_batched(y, old_y):
        y = pt.expand_dims(y, range(1, 1 + old_x.type.ndim - old_y.type.ndim))
    value = (y if old.sets else x + y).astype(x.type.dtype)
    return pt.specify_shape(pt.where(mask, value, x), (None, *lengths))


def _write(op: Op, node: Apply, size: TensorVariable, *inputs: TensorVariable) -> Variables:
    old, new = Indexing.of(node), Indexing(op, inputs)
    x = with_batch_axis(new.array, old.array, size)
    pairs = zip(new.variables, old.variables, strict=True)
    if any(is_mask(key) and is_batched(key, own) for key, own in pairs):
        return [_write_masked(old, new, x)]
    index = _BatchedIndex(node, size, inputs)
    start, ndim = int(is_batched(new.value, old.value)), len(index.result_order())
    y = pt.expand_dims(new.value, range(start, start + ndim - new.value.type.ndim))
    written = index.apply(x, True, y.transpose(np.argsort(index.result_order()).tolist()))
    return [written.transpose(np.argsort(index.order).tolist())]


for _op in INDEX_READS:
    batch_node.register(_op, _read)
for _op in INDEX_WRITES:
    batch_node.register(_op, _write)
