"""Words for operations, operands and source lines, and the messages built from them."""

import linecache
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import cache
from importlib.util import find_spec
from types import FrameType
from typing import NamedTuple

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast import compat
from pytensor_bcast.analysis.registry import Alignment
from pytensor_bcast.ops.broadcast import BroadcastTo
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import BROADCAST_RULE, literal

_PASSES = ("pytensor_bcast/analysis/", "pytensor_bcast/rewrites/", "pytensor/graph/rewriting/")

_OPERATIONS = {
    "Alloc": "broadcast_to",
    "Second": "broadcast_arrays",
    "Dot": "matmul",
    "Subtensor": "indexing",
    "AdvancedSubtensor": "indexing",
    "AdvancedSubtensor1": "indexing",
    "SumToShape": "sum_to_shape",
    "BroadcastTo": "broadcast_to",
}
_INFIX = {"Add": "+", "Sub": "-", "Mul": "*", "TrueDiv": "/", "IntDiv": "//", "Pow": "**"}
_INFIX |= {"LT": "<", "GT": ">", "LE": "<=", "GE": ">=", "AND": "&", "OR": "|", "Dot": "@"}


class SourceLine(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}' + (f": {self.text}" if self.text else "")


@cache
def _directories() -> dict[str, str]:
    """Where the libraries are. A user's own directory may have any name, theirs included."""
    specs = filter(None, map(find_spec, ("pytensor", "pytensor_bcast", "pymc")))
    return {s.name: os.path.join(os.path.dirname(s.origin), "") for s in specs if s.origin}


@cache
def library_path(file: str) -> str | None:
    """Return a path such as "pymc/math.py" for a library's file, and None for the user's."""
    for name, directory in _directories().items():
        if file.startswith(directory):
            return f"{name}/{file.removeprefix(directory).replace(os.sep, '/')}"
    folder, name = os.path.split(file)
    if file.startswith("<frozen") or folder == os.path.dirname(linecache.__file__):
        return name
    return None


def frames(variable: Variable) -> Iterator[SourceLine]:
    """Yield the lines that were running when `variable` was made, innermost first."""
    for stack in getattr(variable.tag, "trace", ()):
        for file, line, _, text in reversed(stack):
            if (library_path(file) or "").startswith(_PASSES):
                break  # The outer lines only show who asked for the pass.
            yield SourceLine(file, line, text or "")


def source_line(variable: Variable) -> SourceLine | None:
    """Return the innermost line of the user's code that was running when `variable` was made."""
    return next((line for line in frames(variable) if library_path(line.file) is None), None)


def calling_line() -> SourceLine | None:
    """Return the innermost line of the user's code that is running now."""
    frame: FrameType | None = sys._getframe()
    while frame is not None and library_path(frame.f_code.co_filename) is not None:
        frame = frame.f_back
    if frame is None:
        return None
    file, line = frame.f_code.co_filename, frame.f_lineno
    return SourceLine(file, line, linecache.getline(file, line, frame.f_globals).strip())


def operation_name(node: Apply) -> str:
    """Return the name by which a user knows a node's operation."""
    op = getattr(node.op, "core_op", node.op)
    if hasattr(op, "set_instead_of_inc"):
        return "set_subtensor" if op.set_instead_of_inc else "inc_subtensor"
    if not isinstance(op, CAReduce):
        op = getattr(op, "scalar_op", op)
    kind = type(op).__name__
    name = getattr(op, "name", None)
    return _OPERATIONS.get(kind) or (name if isinstance(name, str) and name else kind.lower())


def is_padding(node: Apply) -> bool:
    """Whether a node only puts axes in front, as PyTensor does to an operand of lower rank."""
    if not isinstance(node.op, DimShuffle):
        return False
    ndim, order = node.inputs[0].type.ndim, list(node.op.new_order)
    return order == ["x"] * (len(order) - ndim) + list(range(ndim))


def operand_name(
    variable: Variable, names: Mapping[Variable, str] | None = None, depth: int = 2
) -> str:
    """Return a variable's name, or a short expression over the named variables behind it."""
    return _expression(variable, names or {}, depth)[0]


def _expression(variable: Variable, names: Mapping[Variable, str], depth: int) -> tuple[str, bool]:
    """Return the text, and whether it needs brackets as part of a longer one."""
    while (name := names.get(variable) or variable.name) is None:
        node = variable.owner
        if node is None:
            if isinstance(variable, Constant):
                if getattr(variable.data, "size", 0) != 1 or not hasattr(variable.data, "flat"):
                    return "<constant>", False
                return str(variable.data.flat[0]).removesuffix(".0"), False
            return "<unnamed>", False
        passes = isinstance(node.op, SpecifyShape | Checked | ScalarFromTensor | BroadcastTo)
        if not passes and not is_padding(node):
            last = depth == 0 and all(v.name or v.owner is None for v in node.inputs)
            return _applied(node, names, depth) if depth > 0 or last else ("...", False)
        variable = node.inputs[0]
    return str(name), False


def _applied(node: Apply, names: Mapping[Variable, str], depth: int) -> tuple[str, bool]:
    def part(value: Variable, depth: int = depth - 1) -> str:
        text, compound = _expression(value, names, depth)
        return f"({text})" if compound else text

    def index(value: object) -> str:
        if isinstance(value, slice):
            bounds = [value.start, value.stop, *([] if value.step is None else [value.step])]
            return ":".join("" if bound is None else index(bound) for bound in bounds)
        return operand_name(value, names, depth - 1) if isinstance(value, Variable) else str(value)

    op = getattr(node.op, "core_op", node.op)
    if isinstance(op, DimShuffle):
        stacked = isinstance(getattr(node.inputs[0].owner, "op", None), DimShuffle)
        x, order = part(node.inputs[0], depth - stacked), list(op.new_order)
        axes = list(range(node.inputs[0].type.ndim))
        if [axis for axis in order if axis != "x"] == axes:
            return f"{x}[{', '.join('None' if axis == 'x' else ':' for axis in order)}]", False
        return f"{x}.T" if order == axes[::-1] else f"{x}.dimshuffle({order})", False
    if isinstance(node.op, compat.INDEX_READS):
        with suppress(NotImplementedError):
            indices = compat.indices_of(op, node.inputs[1:])
            return f"{part(node.inputs[0])}[{', '.join(map(index, indices))}]", False
    symbol = _INFIX.get(type(getattr(op, "scalar_op", op)).__name__)
    if symbol is not None and len(node.inputs) == 2:
        return f" {symbol} ".join(map(part, node.inputs)), True
    shown = [v for v in node.inputs if hasattr(v, "dtype")][:3]
    parts = ", ".join(operand_name(v, names, depth - 1) for v in shown)
    return f"{operation_name(node)}({parts})", False


def located(text: str, line: SourceLine | None) -> str:
    """Add a source line to a message template."""
    return text if line is None else f"{text}\n  {literal(str(line))}"


def mismatch_message(operation: str, alignment: Alignment, operands: Sequence[str]) -> str:
    """Return the template for lengths that do not fit. A target's length comes first."""
    first = 0 if alignment.target is None else 1
    lengths = " and ".join(
        f"`{literal(name)}` has length {{{i}}}" for i, name in enumerate(operands, first)
    )
    where = f"{literal(operation)}, axis {alignment.axis}"
    if alignment.refusal is not None:
        return f"Lengths differ in {where}: {lengths}. {literal(alignment.refusal)}"
    if alignment.target is None:
        return f"Lengths do not broadcast in {where}: {lengths}. {BROADCAST_RULE}"
    return (
        f"Lengths do not broadcast in {where}: {lengths}, but the target has length {{0}}. "
        "Give the operand the target's length, or length 1."
    )
