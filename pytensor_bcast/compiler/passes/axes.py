"""Choose the part that each axis of a loop nest plays: outer loop, SIMD lanes or core loop."""

from collections.abc import Iterable, Sequence

from pytensor_bcast.compiler.ir.arrays import Array, likely_size
from pytensor_bcast.compiler.ir.scalars import Length

#: The most elements that the core may have, in all and along one axis. Beyond that, a loop along
#: each row is quicker than turning rows into lanes.
MAX_ROW, MAX_CORE = 192, 32
#: An axis of this length fills the lanes well enough.
LONG_ENOUGH = 16


def arranged(shape: Sequence[Length], arrays: Iterable[Array] = ()) -> tuple[list[int], int]:
    """Return the axes whose length is not 1, outermost first, and the lanes' position among them.

    The lanes take the longest axis if the others make a short row. Otherwise they take a long axis
    along which the arrays are contiguous.
    """
    sizes = {axis: likely_size([n]) for axis, n in enumerate(shape) if n != 1}
    if len(sizes) < 2:
        return list(sizes), 0
    votes = dict.fromkeys(sizes, 0)
    for x in arrays:
        if len(x.used_axes) > 1 and x.tensor.buffer is not None:
            for axis, stride in enumerate(x.strides):
                if stride == 1 and axis in votes:
                    votes[axis] += 1
    lane = max(sizes, key=lambda axis: (sizes[axis], votes[axis], axis))
    row = [n for axis, n in sizes.items() if axis != lane]
    if max(row) > MAX_CORE or likely_size(row) > MAX_ROW:
        enough = min(LONG_ENOUGH, sizes[lane])
        lane = max(sizes, key=lambda axis: (sizes[axis] >= enough, votes[axis], axis))
    core: list[int] = []
    for axis in reversed(sizes):
        size = likely_size(sizes[each] for each in (axis, *core))
        if axis != lane and sizes[axis] <= MAX_CORE and size <= MAX_ROW:
            core.insert(0, axis)
    outer = [axis for axis in sizes if axis != lane and axis not in core]
    return [*outer, lane, *core], len(outer)


def memory_order(shape: Sequence[Length], axes: Sequence[int], lane: int) -> list[int]:
    """Return an order of all axes in memory, the slowest first, in which the lanes' is last."""
    others = [axis for axis in range(len(shape)) if axis not in axes]
    return [*others, *axes[:lane], *axes[lane + 1 :], *axes[lane : lane + 1]]
