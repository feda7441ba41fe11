"""Build the error message for a constraint that fails, with the user's names and line."""

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis import describe, subjects
from pytensor_bcast.analysis.registry import Alignment
from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.indexing import INDEX_OPS, Indexing
from pytensor_bcast.ops.lengths import BROADCAST_RULE, LengthCheck, literal


def source_line(constraint: Constraint) -> describe.SourceLine | None:
    """Return the user's line for a constraint. A frozen inner graph uses its outer node's."""
    nodes = (node for _, node in constraint.scope.enclosing(constraint.node))
    return next(filter(None, (describe.source_line(node.outputs[0]) for node in nodes)), None)


def operand_names(constraint: Constraint) -> list[str]:
    """Return the names of the operands whose lengths a constraint compares."""
    positions = [i for i, _ in constraint.alignment.operands] if constraint.alignment else [0]
    names = input_names(constraint.scope)
    return [describe.operand_name(constraint.node.inputs[i], names) for i in positions]


def message(constraint: Constraint) -> str:
    """Return the error message, as a template to be formatted with the lengths."""
    op = constraint.node.op
    if isinstance(op, LengthCheck):
        return op.message
    if (worded := subjects.message(constraint)) is not None:
        return worded
    if constraint.state is not None:
        name = describe.operand_name(
            constraint.scope.inputs[constraint.state[0]], input_names(constraint.scope)
        )
        text = (
            f"The scan state `{literal(name)}` has length {{0}} on axis {constraint.axis}, but a "
            "step returns length {1}. A state cannot change shape: broadcast its initial "
            "value to the shape that a step returns."
        )
    elif constraint.alignment is not None:
        operation = describe.operation_name(constraint.node)
        text = _mismatch(operation, constraint.alignment, operand_names(constraint))
    else:
        old, new = ("{1}", "{0}") if op.grows else ("{0}", "{1}")
        axis = f"{constraint.axis} of `{literal(operand_names(constraint)[0])}`"
        text = op.message.format(axis, old, new)
    return describe.located(text, source_line(constraint))


def _mismatch(operation: str, alignment: Alignment, operands: list[str]) -> str:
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


def input_names(scope: Scope) -> dict[Variable, str]:
    """Name the inputs of an inner graph after the outer variables that feed them."""
    if scope.graph is None or scope.parent is None:
        return {}
    outer_names, names = input_names(scope.parent), {}
    for variable, source in zip(scope.inputs, scope.graph.sources, strict=True):
        if source is not None:
            names[variable] = describe.operand_name(
                _origin(scope.graph.node.inputs[source]), outer_names
            )
    return names


def _origin(variable: Variable) -> Variable:
    """Look through the slices and buffers in which `scan` wraps the user's variables."""
    while variable.name is None and variable.owner and isinstance(variable.owner.op, INDEX_OPS):
        indexing = Indexing.of(variable.owner)
        variable = indexing.value if indexing.writes else indexing.array
    return variable
