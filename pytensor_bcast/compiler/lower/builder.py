"""Build the IR from operations on whole arrays.

Tiny arrays are *cells*, which are scalars in registers. Larger ones become steps of loops.
"""

from collections.abc import Callable, Iterable, Sequence
from functools import reduce as fold
from typing import Any, cast

import numpy as np

from pytensor_bcast.compiler.ir import scalars
from pytensor_bcast.compiler.ir.arrays import (
    Array,
    Buffer,
    Operand,
    Position,
    Tensor,
    dense_strides,
    static_size,
)
from pytensor_bcast.compiler.ir.scalars import Length, Scalar, as_scalar, is_constant, symbol
from pytensor_bcast.compiler.ir.statements import Block, Call, Failure, If, Step, Store
from pytensor_bcast.compiler.lower.blocks import Blocks
from pytensor_bcast.compiler.passes.axes import MAX_ROW, arranged, memory_order

#: Work on up to so many elements is scalar code. The second limit is for operands that are cells.
TINY, SMALL = 4, 16


class Builder(Blocks):
    # Making arrays.

    def constant(self, data: Any) -> Array:
        data = np.require(data, requirements=["ALIGNED", "ENSUREARRAY"])
        data = data if data.flags.f_contiguous else np.asarray(data, order="C")
        order = range(data.ndim)[:: 1 if data.flags.c_contiguous else -1]
        buffer, strides = Buffer(data.dtype.name, data=data), dense_strides(data.shape, order)
        return Tensor(data.dtype.name, data.shape, buffer, strides, example=data).whole()

    def empty(self, dtype: str, shape: Sequence[Length], order: Any = None) -> Array:
        """Return a new array in the workspace, row-major unless `order` lists its axes."""
        buffer = Buffer(dtype, tuple(shape), self.block)
        return Tensor(dtype, tuple(shape), buffer, dense_strides(shape, order)).whole()

    def empty_for_loops(self, dtype: str, shape: Sequence[Length], *like: Array) -> Array:
        """Return a new array whose layout suits the loops over that shape."""
        return self.empty(dtype, shape, memory_order(shape, *arranged(shape, like)))

    def from_cells(self, cells: Any, dtype: str) -> Array:
        """Return an array of scalars or numbers, given as nested lists or an object array."""
        given = np.array(cells, dtype=object)
        converted = np.empty(given.shape, dtype=object)
        converted.flat = [as_scalar(x, dtype) for x in given.flat]  # type: ignore[assignment]
        return Tensor(dtype, converted.shape, cells=converted).whole()

    def filled(self, x: Any, shape: Sequence[Length], dtype: str | None = None) -> Array:
        """Return a scalar or a number, broadcast to a shape."""
        x = as_scalar(x, dtype)
        return Array(Tensor(x.dtype, (), cells=np.array(x, dtype=object)), tuple(shape), ())

    def iota(self, length: Length) -> Array:
        """Return 0, 1, 2 and so on."""
        if isinstance(length, int) and length <= SMALL:
            return self.constant(np.arange(length, dtype="int64"))
        if ("iota", length) not in self.memo:
            out = self.memo["iota", length] = self.empty("int64", [length])
            self._step("iota", [], out)
            out.tensor.buffer.is_shared = True
        return self.memo["iota", length]

    # Reading them.

    def element(self, x: Array, *indices: Length) -> Scalar:
        """Return an element. Missing indices are 0. The caller has checked the indices."""
        x = x.view((), [*map(Position, indices), *[Position()] * (x.ndim - len(indices))])
        tensor = x.tensor
        at: tuple[Any, ...] = tuple(position.offset for position in x.positions)
        is_static = all(isinstance(i, int) for i in at)
        if is_static and tensor.cells is not None:
            return cast(Scalar, tensor.cells[at])
        if is_static and tensor.is_constant and tensor.example is not None:
            return as_scalar(tensor.example[at])
        x = self.in_memory(x)
        buffer, after = x.tensor.buffer, set(x.tensor.buffer.writers)
        if after or not is_static or static_size(tensor.shape) is None or buffer.block:
            after.update(filter(None, [self.guard]))
        buffer.is_shared = True
        loaded = scalars.load(buffer, x.dtype, x.offset, frozenset(after))
        if is_static and tensor.example is not None and tensor.example[at] > 1:
            loaded.hint = int(tensor.example[at])
        return loaded

    def cells(self, x: Array) -> np.ndarray:
        """Return the elements of an array of static shape, as an object array of scalars."""
        shape: Any = x.shape
        cells = np.empty(shape, dtype=object)
        for index in np.ndindex(shape):
            cells[index] = self.element(x, *index)
        return cells

    def integer(self, x: Array, *indices: int) -> Length:
        """Return an element as a length or an index."""
        element = self.element(x, *indices)
        if element.dtype == "uint64":
            element = as_scalar(scalars.minimum(element, 2**63 - 1), "uint64")
        return self.length(as_scalar(element, "int64"))

    def in_memory(self, x: Array) -> Array:
        """Return an array whose tensor has a buffer, storing its cells if it has none."""
        if (cells := x.tensor.cells) is None:
            return x
        if x.tensor not in self.memo:
            if all(map(is_constant, cells.flat)):
                values = np.array([cell.value for cell in cells.flat], x.dtype)
                whole = self.constant(values.reshape(cells.shape))
            else:
                whole = self.empty(x.dtype, cells.shape)
                places = [whole.at(*index) for index in np.ndindex(cells.shape)]
                self.add(Store(operands=list(cells.flat), targets=places))
                whole.tensor.buffer.is_shared = True
            self.memo[x.tensor] = whole.tensor
        return x._replace(tensor=self.memo[x.tensor])

    def copy(self, x: Array, order: Any = None) -> Array:
        """Return a copy in the workspace, row-major unless `order` lists its axes."""
        self.write(out := self.empty(x.dtype, x.shape, order), x)
        return out

    def contiguous(self, x: Array) -> Array:
        x = self.in_memory(x)
        return x if x.is_contiguous() else self.copy(x)

    def reshaped(self, x: Array, shape: Sequence[Length]) -> Array:
        """Reshape in row-major order. The caller has checked the size."""
        old = [axis for axis, n in enumerate(x.shape) if n != 1]
        new = [axis for axis, n in enumerate(shape) if n != 1]
        indices = [Position()] * x.ndim
        if [x.shape[axis] for axis in old] == [shape[axis] for axis in new]:
            for axis, target in zip(old, new, strict=True):
                indices[axis] = Position(0, ((target, 1),))
        elif len(old) == 1:
            indices[old[0]] = Position(0, tuple(enumerate(dense_strides(shape))))
        elif x.used_axes:
            if self.are_small(x) and all(isinstance(n, int) for n in shape):
                return self.from_cells(self.cells(x).reshape(shape), x.dtype)
            x = self.contiguous(x)
            strides = dense_strides(shape)
            return Tensor(x.dtype, tuple(shape), x.tensor.buffer, strides, x.offset).whole()
        return x.view(shape, indices)

    def are_small(self, *arrays: Array, limit: int = SMALL) -> bool:
        """Whether moving the elements of some arrays is best done by scalar code."""
        if not all(isinstance(n, int) for x in arrays for n in x.shape):
            return False
        size = max(x.size or 0 for x in arrays)
        varying = [x.tensor for x in arrays if x.used_axes and not x.tensor.is_constant]
        return size <= TINY or (size <= limit and all(t.cells is not None for t in varying))

    # Computing them.

    def cast(self, x: Array, dtype: str) -> Array:
        return x if x.dtype == dtype else self.map("identity", [x], dtype)

    def map(
        self, function: str, operands: Sequence[Any], dtype: str, failure: Failure | None = None
    ) -> Array:
        """Apply a scalar function to arrays of one shape, and to scalars or numbers."""
        shape = next(x.shape for x in operands if isinstance(x, Array))
        if static_size(shape) == 0:
            return self.empty(dtype, shape)
        given = self._operands(operands)
        if (chosen := scalars.chosen_operand(function, given, dtype)) is not None:
            return self.cast(
                chosen if isinstance(chosen, Array) else self.filled(chosen, shape), dtype
            )
        # An axis along which all operands are broadcast stays broadcast.
        used = set().union(*(x.used_axes for x in given if isinstance(x, Array)))
        if not used:
            return self.filled(scalars.apply(function, given, dtype), shape)
        own = tuple(n if axis in used else 1 for axis, n in enumerate(shape))
        given = [x._replace(shape=own) if isinstance(x, Array) else x for x in given]
        arrays = [x for x in given if isinstance(x, Array)]
        if failure is None and self.are_small(
            *arrays, limit=SMALL if function in scalars.CHEAP else TINY
        ):
            return self.from_cells(self._cellwise(function, given, dtype), dtype).broadcast(shape)

        def build() -> Array:
            out = self.empty_for_loops(dtype, own, *arrays)
            self._step(function, given, out, failure=failure)
            return out

        return self._once((function, dtype, *given), build).broadcast(shape)

    def reduce(
        self,
        name: str,
        operands: Sequence[Array],
        axes: Iterable[int],
        dtype: str,
        function: str = "identity",
    ) -> Array:
        """Reduce a function of some arrays over `axes`, which keep the length 1."""
        shape = operands[0].shape
        axes = tuple(sorted(axis for axis in axes if shape[axis] != 1))
        kept = [1 if axis in axes else n for axis, n in enumerate(shape)]
        identity = scalars.constant(scalars.identity_of(name, dtype), dtype)
        if static_size(shape) == 0:
            return self.filled(identity, kept)
        if not axes:
            return self.map(function, operands, dtype)
        given = self._operands(operands)
        if self.are_small(*operands, limit=SMALL * TINY):
            cells = np.broadcast_to(self._cellwise(function, given, dtype), shape)  # type: ignore[arg-type]
            rows = np.moveaxis(cells, axes, range(-len(axes), 0)).reshape(
                static_size(kept) or 1, -1
            )
            totals = [fold(lambda *xy: scalars.apply(name, xy, dtype), row) for row in rows]
            return self.from_cells(np.reshape(totals, kept), dtype)

        def build() -> Array:
            order, lane = arranged(shape, operands)
            out = self.empty(dtype, kept, memory_order(shape, order, lane))
            outer = [axis in axes for axis in order[:lane]]
            is_fresh = not any(outer) or (all(outer) and order[lane] in axes)
            if not is_fresh:
                self.write(out, self.filled(identity, kept))
            target = out.broadcast(shape)
            self._step(
                function, given, target, False, (order, lane), reduce=name, is_fresh=is_fresh
            )
            return out

        return self._once((name, function, dtype, axes, shape, *given), build)

    def write(
        self, target: Array, x: Array, reduce: str | None = None, is_disjoint: bool = False
    ) -> None:
        """Copy an array to a view of the same shape, or combine it with what is there."""
        if target.size == 0:
            return
        if not self.are_small(x) or (reduce and not self.are_small(target, limit=TINY)):
            self._step("identity", self._operands([x]), target, is_disjoint, reduce=reduce)
            return
        places = [target.at(*index) for index in np.ndindex(x.shape)]  # type: ignore[arg-type]
        values = [as_scalar(cell, target.dtype) for cell in self.cells(x).flat]
        if reduce is None:
            self.add(Store(operands=values, targets=places), is_disjoint)
            return
        for place, value in zip(places, values, strict=True):
            value = scalars.apply(reduce, [self.element(place), value], target.dtype)
            self.add(Store(operands=[value], targets=[place]))

    def gather(self, table: Array, offsets: Array) -> Array:
        """Read an array in memory, with each element moved by its offset."""
        if table.size == 0:
            return self.empty(table.dtype, table.shape)
        if not offsets.used_axes:
            return _moved(table, self.integer(offsets))
        out = self.empty_for_loops(table.dtype, table.shape, table, offsets)
        self._step("gather", [table, offsets], out)
        return out

    def scatter(
        self, table: Array, offsets: Array, x: Array, reduce: str | None, in_order: bool = False
    ) -> None:
        """Write to an array with each element moved by its offset. In order, the last one wins."""
        if table.size == 0:
            return
        if all(n == 1 for n in table.shape):
            self.write(_moved(table, self.integer(offsets)), x, reduce)
            return
        axes = [axis for axis, n in enumerate(table.shape) if n != 1]
        arrangement = (axes, len(axes) - 1) if in_order else None
        operands = self._operands([x, offsets])
        self._step("scatter", operands, table, arrangement=arrangement, reduce=reduce)

    def call(
        self,
        routine: Callable[..., None],
        operands: Sequence[Any],
        targets: Sequence[Array],
        may_fail: bool = False,
    ) -> None:
        """Run hand-written code that reads `operands` and writes `targets`; see `Call`."""
        given = [self.in_memory(x) if isinstance(x, Array) else as_scalar(x) for x in operands]
        call = Call(routine=routine, operands=given, targets=targets, has_effect=may_fail)
        self.add(call).node = self.node

    def choose(
        self, condition: Scalar, branches: Sequence[Callable[[], Sequence[Operand]]]
    ) -> Sequence[Operand]:
        """Return the results of the first branch if a condition holds, and else of the second."""
        if is_constant(condition):
            return branches[not condition.value]()
        holder = If(operands=[as_scalar(condition, "bool")])
        holder.blocks, sides = [Block(owner=holder), Block(owner=holder)], []
        for block, branch in zip(holder.blocks, branches, strict=True):
            with self.inside(block):
                sides.append(branch())
        given: list[list[Operand]] = [[], []]
        results = [self._merged(holder, pair, given) for pair in zip(*sides, strict=True)]
        self._add_holder(holder, given)
        return results

    def _merged(self, holder: If, pair: Sequence[Any], given: list[list[Operand]]) -> Operand:
        """Return one result of a branch, and add to `given` what each side gives for it."""

        def either(x: Scalar, y: Scalar) -> Scalar:
            if x is y and not any(_is_inside(each, holder) for each in x.needs):
                return x
            given[0].append(x)
            given[1].append(y)
            holder.symbols = [*holder.symbols, symbol(x.dtype, holder, x.hint)]
            return holder.symbols[-1]

        x, y = pair
        if isinstance(x, Scalar):
            return either(x, y)
        if x.shape == y.shape and x.size is not None and 0 < x.size <= SMALL:
            cells = []
            for block, side in zip(holder.blocks, pair, strict=True):
                with self.inside(block):
                    cells.append(self.cells(side).ravel())
            return self.from_cells(np.reshape(list(map(either, *cells)), x.shape), x.dtype)
        lengths = map(either, map(as_scalar, x.shape), map(as_scalar, y.shape))
        out = self.empty(x.dtype, list(map(scalars.unwrapped, lengths)))
        out.tensor.buffer.shape, out.tensor.buffer.writers = None, [holder]
        for block, side, results in zip(holder.blocks, pair, given, strict=True):
            with self.inside(block):
                results.append(copy := self.copy(side))
                copy.tensor.buffer.merged = out.tensor.buffer
        return out

    # Making steps.

    def _operands(self, operands: Sequence[Any]) -> list[Any]:
        """Return operands as a step takes them: an array that is one element as a scalar."""
        return [
            (x if x.used_axes else self.element(x)) if isinstance(x, Array) else as_scalar(x)
            for x in operands
        ]

    def _cellwise(self, function: str, operands: Sequence[Operand], dtype: str) -> Any:
        cells = [self.cells(x) if isinstance(x, Array) else np.array(x, object) for x in operands]
        each = np.frompyfunc(lambda *xs: scalars.apply(function, xs, dtype), len(cells), 1)
        return np.asarray(each(*cells), dtype=object)

    def _once(self, key: Any, build: Callable[[], Array]) -> Array:
        """Reuse an equal result, unless it has been written to since."""
        out, count = self.memo.get(key, (None, 0))
        if out is not None and len(out.tensor.buffer.writers) == count:
            out.tensor.buffer.is_shared = True
            return out
        out = build()
        self.memo[key] = out, len(out.tensor.buffer.writers)
        return out

    def _step(
        self,
        function: str,
        operands: Sequence[Operand],
        target: Array,
        is_disjoint: bool = False,
        arrangement: tuple[list[int], int] | None = None,
        **fields: Any,
    ) -> None:
        arrays = [x for x in (*operands, target) if isinstance(x, Array)]
        order, lane = arrangement or arranged(target.shape, arrays)

        def placed(x: Operand) -> Operand:
            if isinstance(x, Scalar):
                return x
            x = self.in_memory(x).transposed(order)
            return x if function == "gather" else self._along_lanes(x, lane)

        target = target.transposed(order)
        step = Step(
            function=function,
            operands=list(map(placed, operands)),
            targets=[target],
            dtype=target.dtype,
            shape=target.shape,
            lane=lane,
            **fields,
        )
        self.add(step, is_disjoint)

    def _along_lanes(self, x: Array, lane: int) -> Array:
        """Store a constant with short rows so that a loop need not transpose it."""
        tensor, data = x.tensor, x.tensor.example
        axes = [i for i, position in enumerate(x.positions) if position.terms == ((lane, 1),)]
        if not tensor.is_constant or data is None or len(axes) != 1 or x.strides[lane] == 1:
            return x
        if data.size > MAX_ROW * data.shape[axis := axes[0]]:
            return x
        if (key := (tensor, axis)) not in self.memo:
            order = [*(a for a in range(data.ndim) if a != axis), axis]
            buffer = Buffer(x.dtype, data=np.ascontiguousarray(data.transpose(order)))
            strides = dense_strides(data.shape, order)
            self.memo[key] = Tensor(x.dtype, data.shape, buffer, strides, example=data)
        return x._replace(tensor=self.memo[key])


def _moved(x: Array, offset: Length) -> Array:
    old = x.tensor
    return x._replace(
        tensor=Tensor(x.dtype, old.shape, old.buffer, old.strides, old.offset + offset)
    )


def _is_inside(statement: Any, holder: If) -> bool:
    while statement is not None and statement is not holder:
        statement = statement.block and statement.block.owner
    return statement is holder
