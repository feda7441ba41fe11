"""A constraint between lengths, and the message that reports its failure."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.dims import describe
from pytensor_bcast.dims.registry import Alignment
from pytensor_bcast.dims.symbols import Length
from pytensor_bcast.ops.lengths import LengthCheck, literal

if TYPE_CHECKING:
    from pytensor_bcast.dims.analysis import Scope


@dataclass(eq=False)
class Constraint:
    """Lengths that must pass `check`, because of `node`.

    The node is a place that broadcasts (it then has an `alignment`), one of our Ops, or a Scan
    with a `state`.
    """

    check: type[LengthCheck]
    lengths: tuple[Length, ...]
    scope: "Scope" = field(repr=False)
    node: Apply = field(repr=False)
    axis: int
    alignment: Alignment | None = None
    #: The positions of the inner input and output that hold a Scan's state.
    state: tuple[int, int] | None = None

    @cached_property
    def result(self) -> Length:
        return self.scope.symbols.join(self.lengths) if self.check.stretches else self.lengths[0]

    @property
    def conditional(self) -> bool:
        """Whether the graph may be evaluated without reaching the constraint."""
        scope: Scope | None = self.scope
        # A state's constraint belongs to the inner graph as a whole.
        node = self.node if self.state is None else None
        while scope is not None:
            if node is not None and (node not in scope.regions or scope.regions[node].branch_of):
                return True
            if scope.graph is not None and not scope.graph.checked_outside:
                return True
            node = None if scope.graph is None else scope.graph.node
            scope = scope.parent
        return False

    @property
    def in_branch(self) -> bool:
        """Whether it lies in a branch of `ifelse`, at whatever depth."""
        regions = (scope.regions.get(node) for scope, node in self.scope.enclosing(self.node))
        return any(region is not None and region.branch_of is not None for region in regions)

    @property
    def line(self) -> describe.SourceLine | None:
        """The user's line. Inside a frozen inner graph, that of the node which holds the graph."""
        nodes = (node for _, node in self.scope.enclosing(self.node))
        return next(filter(None, (describe.source_line(node.outputs[0]) for node in nodes)), None)

    @property
    def operand_names(self) -> list[str]:
        positions = [i for i, _ in self.alignment.operands] if self.alignment else [0]
        names = input_names(self.scope)
        return [describe.operand_name(self.node.inputs[i], names) for i in positions]

    @property
    def message(self) -> str:
        """A template that receives the lengths."""
        op = self.node.op
        if isinstance(op, LengthCheck):
            return op.message
        if self.state is not None:
            name = describe.operand_name(self.scope.inputs[self.state[0]], input_names(self.scope))
            text = (
                f"The scan state `{literal(name)}` has length {{0}} on axis {self.axis}, but a "
                "step returns length {1}. A state cannot change shape: broadcast its initial "
                "value to the shape that a step returns."
            )
        elif self.alignment is not None:
            operation = describe.operation_name(self.node)
            text = describe.mismatch_message(operation, self.alignment, self.operand_names)
        else:
            old, new = ("{1}", "{0}") if op.grows else ("{0}", "{1}")
            axis = f"{self.axis} of `{literal(self.operand_names[0])}`"
            text = op.message.format(axis, old, new)
        return describe.located(text, self.line)


def input_names(scope: "Scope") -> dict[Variable, str]:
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
    while variable.name is None and (node := variable.owner) is not None:
        if hasattr(node.op, "set_instead_of_inc"):
            variable = node.inputs[1]
        elif hasattr(node.op, "idx_list"):
            variable = node.inputs[0]
        else:
            break
    return variable
