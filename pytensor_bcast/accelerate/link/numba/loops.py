"""Emit the loops that run a program's steps."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from typing import Any

import numpy as np
from llvmlite import ir

from pytensor_bcast.accelerate.link.numba.builder import I64, ZERO, counting, smaller, variable
from pytensor_bcast.accelerate.link.numba.memory import Array, Memory
from pytensor_bcast.accelerate.link.numba.scalars import Lanes
from pytensor_bcast.accelerate.plan import Plan
from pytensor_bcast.accelerate.program import Element, Index, Step

#: The passes after which partial sums go to the total, so that rounding errors grow slowly.
PASSES = 64

#: The counter of each axis of a step. On the lanes' axis it is that of the first lane.
Counters = Mapping[Any, ir.Value]


class Loops:
    """Emits one plan. `fail` is given a condition under which an index is out of range."""

    def __init__(
        self,
        plan: Plan,
        memory: Memory,
        arrays: Mapping[int, Array],
        lengths: Sequence[ir.Value],
        scratch: Mapping[int, ir.Value],
        fail: Callable[[ir.Value], None],
    ) -> None:
        self.plan, self.values, self.arrays, self.lengths = (
            plan,
            plan.program.values,
            arrays,
            lengths,
        )
        self.scalars, self.builder, self.memory = memory.scalars, memory.builder, memory
        self.scratch, self.fail = scratch, fail
        self.registers: dict[int, Lanes] = {}
        #: The outer loops' counters, the first row of this pass, and its number of rows.
        self.outer: Counters = {}
        self.start = self.count = ZERO

    def emit(self) -> None:
        plan, builder, width = self.plan, self.builder, self.scalars.width
        first = plan.steps[0]
        rows = self.lengths[first.lengths[first.lane]]
        totals = list(filter(plan.is_total, plan.steps))
        # A total over the outer loops too goes on from one of their turns to the next.
        lasting = [s for s in totals if plan.outer and not set(plan.outer) & {*s.target.counters()}]
        others = [step for step in totals if step not in lasting]
        inputs = [value for value in plan.program.inputs if value in plan.uses]
        builder.store(ZERO, pending := variable(builder, I64))
        self._clear(lasting)
        with self._over(first, plan.outer, {}) as self.outer, ExitStack() as blocks:
            for value in inputs:
                if plan.lane_axis(value) is None and not plan.row_axes(value):
                    self.registers[value] = self._read(plan.uses[value][1], self.outer)
            begin, end = ZERO, rows
            if totals:
                begin = blocks.enter_context(counting(builder, rows, step=PASSES * width))
                end = smaller(builder, builder.add(begin, I64(PASSES * width)), rows)
            self._clear(others)
            with counting(builder, end, begin, width) as self.start:
                self.count = smaller(builder, builder.sub(rows, self.start), I64(width))
                self._pass([value for value in inputs if plan.lane_axis(value) is not None])
            self._flush(others)
            builder.store(
                done := builder.add(builder.load(pending), builder.sub(end, begin)), pending
            )
            with builder.if_then(builder.icmp_signed(">=", done, I64(PASSES * width // 2))):
                builder.store(ZERO, pending)
                self._flush(lasting)
                self._clear(lasting)
        self._flush(lasting)

    def _clear(self, totals: Iterable[Step]) -> None:
        for step in totals:
            with self._over_row(step, step.target) as at:
                self._write(step.target, at, self._identity(step))

    def _flush(self, totals: Iterable[Step]) -> None:
        """Combine the lanes' partial results with those in the output."""
        for step in totals:
            with self._over_row(step, step.target) as at:
                partial = self._kept(step.target, at)
                self.memory.combine(step.reduce or "add", self._address(step.target, at), partial)

    def _pass(self, inputs: Iterable[int]) -> None:
        """Emit one vector of rows. Stores come last, so that an output may overwrite an input."""
        for value in inputs:
            self._transfer(value, inward=True)
        for step in self.plan.steps:
            if step.target.value not in self.plan.inlined:
                self._run(step)
        for value in self.plan.program.outputs:
            if not self.plan.grows(self.plan.writers[value][0]):
                self._transfer(value, inward=False)

    @contextmanager
    def _over(self, step: Step, axes: Iterable[int], at: Counters) -> Iterator[Counters]:
        """Loop over some more axes of a step."""
        with ExitStack() as loops:
            lengths = {axis: self.lengths[step.lengths[axis]] for axis in axes}
            yield {
                **at,
                **{a: loops.enter_context(counting(self.builder, n)) for a, n in lengths.items()},
            }

    @contextmanager
    def _over_row(self, step: Step, element: Element) -> Iterator[Counters]:
        """Loop over the core axes of a step that an element depends on."""
        axes = [axis for axis in self.plan.core(step) if axis in element.counters()]
        with self._over(step, axes, {**self.outer, step.lane: self.start}) as at:
            yield at

    def _positions(self, element: Element, at: Counters) -> list[ir.Value]:
        counters = ((at.get(axis, ZERO), offset) for axis, offset in element.indices)
        return [self.builder.add(n, I64(offset)) if offset else n for n, offset in counters]

    def _address(self, element: Element, at: Counters) -> ir.Value:
        return self.memory.address(self.arrays[element.value], self._positions(element, at))

    def _slot(self, value: int, positions: Sequence[ir.Value]) -> ir.Value:
        """Return the place in scratch memory of an element of a row."""
        index, shape = ZERO, self.values[value].shape
        for axis in self.plan.row_axes(value):
            index = self.builder.add(
                self.builder.mul(index, self.lengths[shape[axis]]), positions[axis]
            )
        return self.builder.gep(self.scratch[value], [index], inbounds=True)

    def _transfer(self, value: int, inward: bool) -> None:
        """Copy this pass's rows of an input from its array, or those of an output to it."""
        array, (step, element) = self.arrays[value], self.plan.uses[value]
        stride = array.strides[element.indices.index(Index(step.lane))]
        at: Counters = {**self.outer, step.lane: self.start}
        pointer = self.memory.address(array, [at.get(i.axis, ZERO) for i in element.indices])
        if not (axes := self.plan.row_axes(value)):
            if inward:
                self.registers[value] = self.memory.load(pointer, stride, self.count, array.dtype)
            else:
                self.memory.store(pointer, stride, self.count, self.registers[value])
            return
        shape = [self.values[value].shape[axis] for axis in axes]
        rows = Array(pointer, [stride, *(array.strides[axis] for axis in axes)], array.dtype)
        lengths = [self.lengths[length] for length in shape]
        self.memory.transpose(rows, self.count, lengths, self.scratch[value], inward)

    def _kept(self, element: Element, at: Counters) -> Lanes:
        vector = self.builder.load(self._slot(element.value, self._positions(element, at)))
        return self.scalars.loaded(vector, self.values[element.value].dtype)

    def _write(self, element: Element, at: Counters, x: Lanes) -> None:
        x = self.scalars.cast(x, self.values[element.value].dtype)
        if element.value in self.scratch:
            slot = self._slot(element.value, self._positions(element, at))
            self.builder.store(self.scalars.stored(x), slot)
        else:
            self.registers[element.value] = x

    def _read(self, element: Element, at: Counters) -> Lanes:
        value = self.values[element.value]
        if value.constant is not None:
            return self.scalars.constant(np.frombuffer(value.constant, value.dtype)[0], value.dtype)
        if element.value in self.registers:
            return self.registers[element.value]
        if element.value in self.scratch:
            return self._kept(element, at)
        if element.value in self.plan.inlined:
            [step] = self.plan.writers[element.value]
            pairs = zip(step.target.indices, self._positions(element, at), strict=True)
            return self._compute(step, {i.axis: n for i, n in pairs if i.axis is not None})
        return self.memory.repeated(self._address(element, at), value.dtype)

    def _identity(self, step: Step) -> Lanes:
        return self.scalars.identity(step.reduce or "add", step.dtype)

    def _run(self, step: Step) -> None:
        scalars, target = self.scalars, step.target
        if step.function == "scatter":
            with self._over(step, self.plan.core(step), {step.lane: self.start}) as at:
                x = scalars.select(
                    self.memory.first(self.count),
                    scalars.cast(self._read(step.operands[1], at), step.dtype),
                    self._identity(step),
                )
                self.memory.scatter(*self._located(step, target, step.operands[2:], at), x)
            return
        with self._over_row(step, target) as at:
            if step.reduce is None:
                self._write(target, at, self._compute(step, at))
            elif self.plan.is_total(step):
                old = self._kept(target, at)
                new = self._reduced(step, at, old)
                self._write(target, at, scalars.select(self.memory.first(self.count), new, old))
            elif self.plan.grows(step):
                self._grow(step, at, self._reduced(step, at))
            else:
                self._write(target, at, self._reduced(step, at))

    def _reduced(self, step: Step, at: Counters, start: Lanes | None = None) -> Lanes:
        """Reduce over the core axes that the target lacks."""
        builder, name = self.builder, step.reduce or "add"
        axes = [axis for axis in self.plan.core(step) if axis not in at]
        if start is None and not axes:
            return self._compute(step, at)
        start = start or self._identity(step)
        total = variable(builder, start.vector.type)
        builder.store(start.vector, total)
        with self._over(step, axes, at) as at:
            operands = [Lanes(builder.load(total), step.dtype), self._compute(step, at)]
            builder.store(self.scalars.apply(name, operands, step.dtype).vector, total)
        return Lanes(builder.load(total), step.dtype)

    def _grow(self, step: Step, at: Counters, x: Lanes) -> None:
        """Combine lanes with the elements that an output has so far."""
        memory, name, axis = (
            self.memory,
            step.reduce or "add",
            step.target.indices.index(Index(step.lane)),
        )
        pointer, stride = (
            self._address(step.target, at),
            self.arrays[step.target.value].strides[axis],
        )
        with ExitStack() as branches:
            if axis in step.target.stretched:
                is_one = self.builder.icmp_signed("==", stride, ZERO)
                summed, kept = branches.enter_context(self.builder.if_else(is_one))
                with summed:
                    memory.combine(
                        name,
                        pointer,
                        self.scalars.select(self.memory.first(self.count), x, self._identity(step)),
                    )
                branches.enter_context(kept)
            old = memory.load(pointer, stride, self.count, x.dtype)
            memory.store(pointer, stride, self.count, self.scalars.apply(name, [old, x], x.dtype))

    def _compute(self, step: Step, at: Counters) -> Lanes:
        scalars = self.scalars
        if step.function == "gather":
            located = self._located(step, step.operands[0], step.operands[1:], at)
            return self.memory.gather(*located, step.dtype)
        operands = [self._read(operand, at) for operand in step.operands]
        if step.function == "wrap":
            return self._wrapped(operands[0], self.lengths[step.lengths[step.along[0]]])
        if step.function == "at":
            here = Lanes(scalars.splat(at.get(step.along[0], ZERO)), "int64")
            is_here = scalars.apply("==", [operands[0], here], "bool")
            return scalars.apply("switch", [is_here, *operands[1:]], step.dtype)
        return scalars.apply(step.function, operands, step.dtype)

    def _wrapped(self, index: Lanes, length: ir.Value) -> Lanes:
        """Return an index as counted from the start, and fail if it is out of range."""
        builder, scalars = self.builder, self.scalars
        vector, bound = scalars.cast(index, "int64").vector, scalars.splat(length)
        if not index.dtype.startswith("uint"):
            is_negative = builder.icmp_signed("<", vector, vector.type(None))
            vector = builder.select(is_negative, builder.add(vector, bound), vector)
        self.fail(scalars.any(builder.icmp_unsigned(">=", vector, bound)))
        return Lanes(vector, "int64")

    def _located(
        self, step: Step, table: Element, indices: Sequence[Element], at: Counters
    ) -> tuple[ir.Value, ir.Value]:
        """Return a pointer into a table, and the offset of each lane's element from it."""
        builder, scalars = self.builder, self.scalars
        shape, strides = self.values[table.value].shape, self.arrays[table.value].strides
        steps = {
            axis: self._wrapped(self._read(index, at), self.lengths[shape[axis]]).vector
            for axis, index in zip(step.along, indices, strict=True)
        }
        if (axis := table.axis_of(step.lane)) is not None:
            lanes = ir.Constant(scalars.type("int64"), list(range(scalars.width)))
            steps[axis] = smaller(builder, lanes, scalars.splat(builder.sub(self.count, I64(1))))
        offsets = scalars.constant(0, "int64").vector
        for axis, vector in steps.items():
            offsets = builder.add(offsets, builder.mul(vector, scalars.splat(strides[axis])))
        return self._address(table, at), offsets
