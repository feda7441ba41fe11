"""The PyTensor Ops whose output shape depends on input values, and what to use in their place."""

import sys
from typing import NamedTuple

from pytensor.graph.op import Op

from pytensor_bcast.compat import HAS_PULLBACK, IfElse


class Entry(NamedTuple):
    """One row of the table."""

    #: The Op's class, as `subpackage.Name` below `pytensor`.
    op: str
    #: The module that defines the class, below that subpackage.
    module: str
    #: The values that decide the shape.
    depends_on: str
    #: The fixed-size form, or the reason that there is none.
    advice: str

    def op_class(self) -> type | None:
        """Return the class if its module is loaded. This avoids importing sparse and xtensor."""
        *subpackage, name = self.op.split(".")
        module = sys.modules.get(".".join(["pytensor", *subpackage, self.module]))
        return getattr(module, name, None)


def _none(reason: str) -> str:
    return f"There is no fixed-size form: {reason}."


def _requested(what: str) -> str:
    return _none(f"the shape is what the caller asks for, so give every example the same {what}")


_SLICE = (
    "For a window of fixed length at a varying start, use "
    "`pytensor_bcast.sliding_window_view(x, length)[start]`; otherwise mask with `where`."
)

TABLE: tuple[Entry, ...] = (
    Entry(
        "tensor.Nonzero",
        "basic",
        "the number of nonzero elements",
        "Use `pytensor_bcast.nonzero(x, size=...)`, or `flatnonzero`, `argwhere` or `compress` "
        "with `size=`.",
    ),
    Entry(
        "tensor.Unique",
        "extra_ops",
        "the number of distinct elements",
        "Use `pytensor_bcast.unique(x, size=...)`.",
    ),
    Entry(
        "tensor.Repeat",
        "extra_ops",
        "the sum of the repeats",
        "Use `pytensor_bcast.repeat(x, repeats, total_repeat_length=...)`.",
    ),
    Entry(
        "tensor.AdvancedSubtensor",
        "subtensor",
        "a boolean mask, or the bounds of a slice",
        "For `x[mask]`, use `pytensor_bcast.compress(mask, x, size=...)`, or keep the shape with "
        "`where(mask, x, fill)`.",
    ),
    Entry("tensor.Subtensor", "subtensor", "the bounds of a slice", _SLICE),
    Entry(
        "tensor.Alloc",
        "basic",
        "the lengths; in `bincount`, the largest element",
        "For `bincount`, use `pytensor_bcast.bincount(x, length=...)`; for `repeat`, "
        "`pytensor_bcast.repeat(x, repeats, total_repeat_length=...)`. Otherwise give every "
        "example the same lengths.",
    ),
    Entry(
        "tensor.ARange",
        "basic",
        "start, stop and step",
        "Use `start + step * arange(size)` with a fixed `size`, and mask what lies past `stop`.",
    ),
    Entry("tensor.Split", "basic", "the sizes of the parts", _SLICE),
    Entry("tensor.AllocEmpty", "basic", "the lengths", _requested("lengths")),
    Entry("tensor.Eye", "basic", "the numbers of rows and columns", _requested("numbers")),
    Entry("tensor.Reshape", "shape", "the new shape", _requested("shape")),
    Entry("tensor.SplitDims", "reshape", "the new lengths", _requested("lengths")),
    Entry(
        "tensor.Join", "basic", "the axis, in releases where it may be symbolic", _requested("axis")
    ),
    Entry("tensor.Pad", "pad", "the widths", _requested("widths")),
    Entry("tensor.Bartlett", "extra_ops", "the number of points", _requested("number")),
    Entry(
        "tensor.Fourier",
        "fourier",
        "the number of points and the axis",
        _requested("number and axis"),
    ),
    Entry("tensor.RFFTOp", "fft", "the lengths of the transform", _requested("lengths")),
    Entry("tensor.IRFFTOp", "fft", "the lengths of the transform", _requested("lengths")),
    Entry("tensor.Convolve1d", "signal.conv", "the mode", _requested("mode")),
    Entry("tensor.Convolve2d", "signal.conv", "the mode", _requested("mode")),
    Entry(
        "tensor.Lstsq",
        "linalg.solvers.lstsq" if HAS_PULLBACK else "nlinalg",
        "the rank: the residuals are empty when it is deficient",
        "Compute the residuals from the solution: `((a @ x - b) ** 2).sum(0)`.",
    ),
    Entry(
        "tensor.RandomVariable",
        "random.op",
        "`size`, or a parameter such as the `n` of `permutation`",
        "Draw a fixed `size` and mask the draws that are not needed.",
    ),
    Entry(
        "scan.Scan",
        "op",
        "the number of steps, or an `until` condition",
        "Use `pytensor_bcast.while_loop(..., max_steps=...)` for the final state, or scan for a "
        "fixed number of steps and mask.",
    ),
    Entry(
        "IfElse",
        IfElse.__module__.removeprefix("pytensor."),
        "the condition, when the branches differ in shape",
        "Pad the branches to one shape and use `pytensor_bcast.cond`.",
    ),
    Entry(
        "sparse.CSMProperties",
        "basic",
        "the number of stored elements",
        "Make the matrix dense and use `pytensor_bcast.nonzero(x, size=...)`.",
    ),
    Entry("sparse.CSM", "basic", "the shape", _requested("shape")),
    Entry("sparse.GetItem2d", "basic", "the bounds of a slice", _requested("bounds")),
    Entry(
        "typed_list.GetItem",
        "basic",
        "the index, when the items differ in shape",
        _none("a typed list is ragged by design, so pad its items and `stack` them"),
    ),
    Entry(
        "xtensor.Index",
        "indexing",
        "a boolean mask, or the bounds of a slice",
        "Keep the shape with `where`, or use `pytensor_bcast.compress(mask, x, size=...)` on "
        "`.values`.",
    ),
    Entry("xtensor.UnStack", "shape", "the new lengths", _requested("lengths")),
    Entry("xtensor.XRV", "vectorization", "the lengths of the extra dims", _requested("lengths")),
)


def find_entry(op_class: type) -> Entry | None:
    """Return the row for a class of Op or for its nearest listed base class, if there is one."""
    entries = {entry.op_class(): entry for entry in TABLE}
    return next((entries[cls] for cls in op_class.__mro__ if cls in entries), None)


def static_size_alternative(op: Op) -> str | None:
    """Return advice on what to use in place of an Op whose output shape depends on values.

    Parameters
    ----------
    op : Op
        Any Op. For a `Blockwise`, its core Op is looked up.

    Returns
    -------
    str or None
        Whole sentences that give the fixed-size form or the reason that there is none. None if
        the Op is not in the table.

    Examples
    --------
    >>> from pytensor.tensor.extra_ops import Unique
    >>> static_size_alternative(Unique())
    'Use `pytensor_bcast.unique(x, size=...)`.'
    """
    entry = find_entry(type(op))
    if entry is not None:
        return entry.advice
    core_op = getattr(op, "core_op", None)
    return None if core_op is None else static_size_alternative(core_op)
