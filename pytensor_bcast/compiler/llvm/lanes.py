"""Move elements between memory and the lanes of vectors.

The last pass of a loop may have fewer rows than lanes. Its spare lanes hold arbitrary numbers,
and no access to memory is made for them, so nothing past an array's end is touched.
"""

from typing import Any

from pytensor_bcast.compiler.llvm import functions
from pytensor_bcast.compiler.llvm.code import ITEMSIZE, Code, Value, stored, suffix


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
        code, width = self.code, self.width
        if self.mask is None:
            return pointer.load(dtype, width)
        if self._has_masks(dtype):
            zeros = code.number(0, stored(dtype)).splat(width)
            args = [pointer, code.number(1, "int32"), self.mask, zeros]
            name = f"llvm.masked.load.{suffix(zeros)}.p0"
            return code.call(name, args, stored(dtype), width).to(dtype)
        spare = self._spare(dtype)
        with code.when(is_last := code.compare("<", self.count, width), is_rare=True):
            spare.store(code.number(0, dtype).splat(width))
            self._copy(spare, pointer, dtype)
        return code.select(is_last, spare, pointer).load(dtype, width)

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

    def _each(self, x: Value) -> list[Value]:
        """Return the lanes of a vector as scalars. Memory is quicker for that than shuffles."""
        if self.width <= 2 or x.is_fixed:
            return [x.lane(lane) for lane in range(self.width)]
        code, dtype = self.code, stored(x.dtype)
        (spare := self._spare(dtype)).store(x)
        kind = code.number(0, dtype).type
        places = (spare.moved(lane, dtype) for lane in range(self.width))
        return [code.result(dtype, 1, f"load volatile {kind}, {p}").to(x.dtype) for p in places]

    def gather(self, pointer: Value, offsets: Value, dtype: str) -> Value:
        """Load each lane from its own offset. The instruction for it is no quicker."""
        offsets = self.masked(offsets, 0)
        items = [pointer.moved(n, dtype).load(stored(dtype)) for n in self._each(offsets)]
        return self.code.vector(items).to(dtype)

    def addresses(self, pointer: Value, offsets: Value, dtype: str) -> Value:
        """Return the address of each lane's element, as integers."""
        return offsets.splat(self.width) * ITEMSIZE[dtype] + pointer.to("int64")

    def scatter(self, pointer: Value, offsets: Value, x: Value, reduce: str | None) -> None:
        """Store each lane at its own offset, or combine it with what is there, in order."""
        code, dtype, x = self.code, x.dtype, x.splat(self.width)
        sink = self._spare(dtype)
        unused = self.addresses(sink, self.indices, dtype)
        addresses = self.masked(self.addresses(pointer, offsets, dtype), unused)
        if reduce is not None:
            sink.store(code.number(0, dtype).splat(self.width))
            x, is_last = self._running(reduce, x, addresses)
            addresses = code.select(is_last, addresses, unused)
        for address, item in zip(self._each(addresses), self._each(x), strict=True):
            place = address.to("pointer")
            if reduce is not None:
                item = functions.apply(reduce, [place.load(dtype), item], dtype)
            place.store(item)

    def _running(self, reduce: str, x: Value, keys: Value) -> tuple[Value, Value]:
        """Reduce each run of equal keys into its last lane, and say which lanes those are.

        Rows are often sorted by group, and each add to memory would wait for the one before it.
        """
        code, width = self.code, self.width
        nothing = code.number(0).splat(width)
        is_last = keys.differs(keys.shuffled(range(1, width + 1), nothing))
        distance = 1
        # The lanes whose run reaches `distance` back, as bits, which shift faster than lanes do.
        bits = f"i{width}"
        joined = code.result("bool", 1, f"bitcast {~is_last} to {bits}").name
        joined = code.result("bool", 1, f"shl {bits} {joined}, 1").name
        while distance < width:
            mask = code.result("bool", width, f"bitcast {bits} {joined} to <{width} x i1>")
            earlier = x.shuffled([max(lane - distance, 0) for lane in range(width)])
            x = code.select(mask, functions.apply(reduce, [earlier, x], x.dtype), x)
            further = code.result("bool", 1, f"shl {bits} {joined}, {min(distance, width - 1)}")
            joined = code.result("bool", 1, f"and {bits} {joined}, {further.name}").name
            distance *= 2
        return x, is_last
