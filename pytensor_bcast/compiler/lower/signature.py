"""What compiled code assumes of its inputs beyond their types, and what it only expects."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from pytensor.graph.fg import FunctionGraph

from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.compiler.passes.axes import MAX_CORE


class Layout(NamedTuple):
    """One input array."""

    #: The lengths that are compiled in.
    fixed: tuple[int | None, ...]
    #: The likely lengths, which only steer choices.
    likely: tuple[int | None, ...]
    #: "C" for row-major, "F" for column-major, or "A" for any strides.
    order: str = "C"
    #: The likely values of a few integers, which may be lengths.
    example: np.ndarray | None = None


class Signature(NamedTuple):
    #: None for an object, and for an input that the graph does not read.
    layouts: tuple[Layout | None, ...]
    #: Whether the code may assume that lengths which could broadcast are equal, if they were.
    speculates: bool = False

    @classmethod
    def general(cls, fgraph: FunctionGraph, order: str = "C") -> "Signature":
        """Return the signature that all inputs of one memory order fit."""
        shapes = (getattr(v.type, "shape", ()) for v in fgraph.inputs)
        is_read = (is_native(v.type) and fgraph.clients[v] for v in fgraph.inputs)
        pairs = zip(shapes, is_read, strict=True)
        return cls(tuple(Layout(shape, shape, order) if read else None for shape, read in pairs))

    @classmethod
    def of(cls, fgraph: FunctionGraph, inputs: Sequence[Any]) -> "Signature":
        """Return the signature for some inputs, with their short axes fixed.

        The first axis is taken to count rows. It is never fixed, so new data needs no compile.
        """
        pairs = zip(cls.general(fgraph).layouts, inputs, strict=True)
        return cls(tuple(layout and _layout(layout.fixed, x) for layout, x in pairs), True)

    def widened(self, new: "Signature", misses: int) -> "Signature":
        """Return a signature for inputs that did not fit. It assumes less with every miss."""
        layouts = []
        for old, layout in zip(self.layouts, new.layouts, strict=True):
            if old is not None and layout is not None:
                pairs = zip(old.fixed, layout.fixed, strict=True)
                is_settled = misses == 1 or old.order == layout.order
                layout = layout._replace(
                    fixed=tuple(n if n == m else None for n, m in pairs),
                    order=layout.order if is_settled else "A",
                )
            layouts.append(layout)
        return Signature(tuple(layouts))


def _layout(static: Sequence[int | None], x: np.ndarray) -> Layout:
    fixed = [n if axis > 0 and 0 < n <= MAX_CORE else None for axis, n in enumerate(x.shape)]
    fixed = [short if n is None else n for n, short in zip(static, fixed, strict=True)]
    # Data of one row or none is a placeholder, which says nothing of the data to come.
    likely = [n if n > 1 else known for n, known in zip(x.shape, fixed, strict=True)]
    order = "C" if x.flags.c_contiguous else "F" if x.flags.f_contiguous else "A"
    example = x.copy() if x.dtype.kind in "iu" and x.size <= MAX_CORE else None
    return Layout(tuple(fixed), tuple(likely), order, example)
