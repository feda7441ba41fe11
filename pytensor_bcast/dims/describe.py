"""Words for operations, operands and source lines, and the messages built from them."""

import os
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.shape import SpecifyShape

from pytensor_bcast.dims.registry import Alignment
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import BROADCAST_RULE, literal

_LIBRARIES = ("pytensor", "pytensor_bcast", "pymc")
_LIBRARY_DIRECTORIES = tuple(f"{os.sep}{name}{os.sep}" for name in _LIBRARIES)
_OWN_DIRECTORY = os.path.dirname(os.path.dirname(__file__)) + os.sep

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


class SourceLine(NamedTuple):
    file: str
    line: int
    text: str

    def __str__(self) -> str:
        return f'File "{self.file}", line {self.line}' + (f": {self.text}" if self.text else "")


def _in_library(file: str) -> bool:
    if file.startswith((_OWN_DIRECTORY, "<frozen")) or file.endswith("functools.py"):
        return True
    # Only an installed package counts: a user's own directory may have any name.
    _, packages, rest = file.rpartition("-packages")
    return bool(packages) and rest.startswith(_LIBRARY_DIRECTORIES)


def source_line(variable: Variable) -> SourceLine | None:
    """Return the innermost line of the user's code that was running when `variable` was made."""
    for stack in getattr(variable.tag, "trace", ()):
        for file, line, _, text in reversed(stack):
            if not _in_library(file):
                return SourceLine(file, line, text or "")
    return None


def operation_name(node: Apply) -> str:
    """Return the name by which a user knows a node's operation."""
    op = getattr(node.op, "core_op", node.op)
    if hasattr(op, "set_instead_of_inc"):
        return "set_subtensor" if op.set_instead_of_inc else "inc_subtensor"
    op = getattr(op, "scalar_op", op)
    kind = type(op).__name__
    name = getattr(op, "name", None)
    return _OPERATIONS.get(kind) or (name if isinstance(name, str) and name else kind.lower())


def operand_name(
    variable: Variable, names: Mapping[Variable, str] | None = None, depth: int = 2
) -> str:
    """Return a variable's name, or a short expression over the named variables behind it."""
    while (name := (names or {}).get(variable) or variable.name) is None:
        node = variable.owner
        if node is None:
            if isinstance(variable, Constant):
                return str(variable.data) if getattr(variable, "ndim", 1) == 0 else "<constant>"
            return "<unnamed>"
        if not isinstance(node.op, DimShuffle | SpecifyShape | Checked):
            if depth == 0:
                return "..."
            shown = [v for v in node.inputs if hasattr(v, "dtype")][:3]
            parts = ", ".join(operand_name(v, names, depth - 1) for v in shown)
            return f"{operation_name(node)}({parts})"
        variable = node.inputs[0]
    return str(name)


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
