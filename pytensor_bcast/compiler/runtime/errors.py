"""Word the errors that native code reports."""

from collections.abc import Sequence
from itertools import islice

from pytensor.graph.basic import Apply
from pytensor.graph.traversal import ancestors

from pytensor_bcast.analysis.describe import SourceLine, operation_name, source_line
from pytensor_bcast.compiler.ir.statements import Failure


def line_of(node: Apply) -> SourceLine | None:
    """Return the user's line for a node. If a rewrite has lost it, that of a near operand."""
    near = (v for v in islice(ancestors(node.outputs), 50) if v.owner is not None)
    return next(filter(None, map(source_line, near)), None)


def exception_for(failure: Failure, numbers: Sequence[int]) -> BaseException:
    message = failure.message.format(*numbers)
    if failure.node is not None:
        message += f"\nThe operation is {operation_name(failure.node)}"
        line = line_of(failure.node)
        message += "." if line is None else f":\n  {line}"
    return failure.kind(message)
