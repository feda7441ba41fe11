"""Move elements between memory and the lanes of vectors.

The last pass of a loop may have fewer rows than lanes. Its spare lanes hold arbitrary numbers,
and no access to memory is made for them, so nothing past an array's end is touched.
"""

from collections.abc import Callable, Iterable
from typing import Any

from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Code, Value, stored, suffix

#: Emits the offset of one lane, which is 0 for a spare one. Each use emits it again, since a load
#: costs less than a spilled register.
Offsets = Callable[[int], Value]


def either(condition: Value, x: Value, y: Value) -> Value:
    """Choose a pointer as an integer. Otherwise LLVM chooses again for each access through it."""
    return condition.code.select(condition, x.to("int64"), y.to("int64")).to("pointer")


class Lanes:
    """One pass, in which the first `count` lanes are in use. A larger count means all."""

    def __init__(self, code: Code, width: int, count: Any) -> None:
        self.code, self.width, self.count = code, width, count
        self.indices = code.numbers(range(width))
        #: Which lanes are in use, or None if all are.
        self.mask: Value | None = None
        if isinstance(count, Value):
            self.mask = self.indices < count
        elif count < width:
            self.mask = code.numbers([lane < count for lane in range(width)], "bool")

    def masked(self, x: Any, otherwise: Any) -> Value:
        if self.mask is None:
            return self.code.alike(x, otherwise)[0].splat(self.width)
        return self.code.select(self.mask, x, otherwise)

    def load(self, pointer: Value, dtype: str) -> Value:
        """Load elements that lie side by side."""
        if self.mask is None or not self._has_masks(dtype):
            return self.padded(pointer, dtype).load(dtype, self.width)
        zeros = self.code.number(0, stored(dtype)).splat(self.width)
        args = [pointer, self.code.number(1, "int32"), self.mask, zeros]
        name = f"llvm.masked.load.{suffix(zeros)}.p0"
        return self.code.call(name, args, stored(dtype), self.width).to(dtype)

    def padded(self, pointer: Value, dtype: str) -> Value:
        """Return the address of these elements, or in the last pass of a copy that ends in 0s."""
        if self.mask is None:
            return pointer
        code, spare = self.code, self._spare(dtype)
        with code.when(is_last := code.compare("<", self.count, self.width), is_rare=True):
            if self._has_masks(dtype):
                spare.store(self.load(pointer, dtype))
            else:
                spare.store(code.number(0, dtype).splat(self.width))
                self._copy(spare, pointer, dtype)
        return either(is_last, spare, pointer)

    def store(self, pointer: Value, x: Value) -> None:
        code, x = self.code, x.splat(self.width).to(stored(x.dtype))
        if self.mask is None:
            pointer.store(x)
        elif self._has_masks(x.dtype) and code.target.has("avx512f"):
            self._store_masked(pointer, x)
        else:  # A masked store is slow on some processors with AVX2.
            for is_last in code.branches(code.compare("<", self.count, self.width)):
                if not is_last:
                    pointer.store(x)
                elif self._has_masks(x.dtype):
                    self._store_masked(pointer, x)
                else:
                    (spare := self._spare(x.dtype)).store(x)
                    self._copy(pointer, spare, x.dtype)

    def _store_masked(self, pointer: Value, x: Value) -> None:
        args = [x, pointer, self.code.number(1, "int32"), self.mask]
        self.code.call_void(f"llvm.masked.store.{suffix(x)}.p0", args)

    def _has_masks(self, dtype: str) -> bool:
        target = self.code.target
        return target.has("avx512bw") or (target.has("avx") and ITEMSIZE[dtype] >= 4)

    def _spare(self, dtype: str) -> Value:
        return self.code.stack(dtype, self.width)

    def _copy(self, target: Value, source: Value, dtype: str) -> None:
        self.code.call("memcpy", [target, source, self.count * ITEMSIZE[dtype]], "pointer")

    def _each(self, x: Value) -> Callable[[int], Value]:
        """Return the lanes of a vector as scalars. Memory is quicker for that than shuffles."""
        if self.width <= 2 or x.is_fixed:
            return x.lane
        code, dtype = self.code, stored(x.dtype)
        (spare := self._spare(dtype)).store(x)
        kind = code.number(0, dtype).type

        def loaded(lane: int) -> Value:
            text = f"load volatile {kind}, {spare.moved(lane, dtype)}"
            return code.result(dtype, 1, text).to(x.dtype)

        return loaded

    def offsets(self, x: Value) -> Offsets:
        """Return the lanes of a vector of offsets, with 0 for the spare ones."""
        return self._each(self.masked(x, 0))

    def gather(self, pointer: Value, offsets: Offsets, dtype: str) -> Value:
        """Load each lane from its own offset. The instruction for it is slower."""
        items = [pointer.moved(offsets(i), dtype).load(stored(dtype)) for i in range(self.width)]
        return self.code.vector(items).to(dtype)

    def addresses(self, pointer: Value, offsets: Value, dtype: str) -> Value:
        """Return the address of each lane's element, as integers."""
        return offsets.splat(self.width) * ITEMSIZE[dtype] + pointer.to("int64")

    def scatter(self, pointer: Value, offsets: Value, x: Value, reduce: str | None) -> None:
        """Store each lane at its own offset, or combine it with what is there, in order."""
        sink = self._spare(x.dtype)
        if self.mask is not None and reduce is not None:
            sink.store(self.code.number(0, x.dtype))
        addresses = self.masked(self.addresses(pointer, offsets, x.dtype), sink.to("int64"))
        each = self._each(addresses)
        self._update((each(lane).to("pointer") for lane in range(self.width)), x, reduce)

    def neutral(self, x: Value) -> Value:
        """Give the spare lanes a number that changes nothing when it is added."""
        return self.masked(x, self.code.number(-0.0, x.dtype))

    def add(self, places: Iterable[Value], x: Value) -> None:
        """Add each lane to its own element, in order. Spare lanes need a valid address too."""
        self._update(places, self.neutral(x), "add")

    def _update(self, places: Iterable[Value], x: Value, reduce: str | None) -> None:
        each = self._each(x.splat(self.width))
        for lane, place in enumerate(places):
            item = each(lane)
            if reduce is not None:
                item = functions.apply(reduce, [place.load(x.dtype), item], x.dtype)
            place.store(item)
