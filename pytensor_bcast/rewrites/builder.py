"""Rebuild a graph so that every broadcast in it is static, explicit, or proved not to happen.

Afterwards PyTensor's assumption holds, that an unknown length never stretches, and all of its
rewrites are sound. The given graph is never changed; what needs no change is shared with it.
"""

from collections.abc import Sequence
from copy import copy

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.tensor import TensorType
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.type import DenseTensorType

from pytensor_bcast.analysis.facts import Facts, Verdict
from pytensor_bcast.analysis.regions import CheckRegion
from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.compat import IfElse
from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.checked import Checked
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck, as_length
from pytensor_bcast.rewrites import placement
from pytensor_bcast.rewrites.length_scalars import LengthScalars
from pytensor_bcast.rewrites.placement import Demand
from pytensor_bcast.rewrites.static import (
    collapse,
    declare_ones,
    inherit,
    pin_ones,
    remake,
    stretch,
)


def retyped(scope: Scope, facts: Facts, variable: Variable) -> Variable:
    """Return an input, or a replacement whose type has a static 1 wherever the facts give one."""
    if not isinstance(variable.type, DenseTensorType):
        return variable
    lengths = zip(variable.type.shape, scope.shape(variable), strict=True)
    shape = tuple(1 if facts.is_one(length) else static for static, length in lengths)
    if shape == variable.type.shape:
        return variable
    # Keep it a shared variable with the same storage: callers tell a function's inputs apart by
    # their class.
    is_shared = isinstance(variable, SharedVariable)
    new = variable.clone() if is_shared else variable.type(variable.name)
    new.type, new.tag = variable.type.clone(shape=shape), copy(variable.tag)
    return new


class Builder:
    """Builds the explicit form of one scope, on the given replacements for its inputs."""

    def __init__(
        self,
        scope: Scope,
        facts: Facts,
        inputs: Sequence[Variable],
        rebuilt: dict[tuple, Apply | None] | None = None,
    ) -> None:
        self.scope, self.facts = scope, facts
        #: For an inner graph and its node's input types, the new node, or None for no change.
        self.rebuilt = {} if rebuilt is None else rebuilt
        self.new: dict[Variable, Variable] = dict(zip(scope.inputs, inputs, strict=True))
        # A broadcast that is certain is postponed through elementwise work: the new variable is
        # statically 1 on these axes, and is stretched only for a client that needs the full shape.
        self.unstretched_axes: dict[Variable, set[int]] = {}
        self.lengths = LengthScalars(scope, facts)
        self.stretched: dict[tuple, tuple[Variable, set[int]]] = {}
        self.plan = placement.plan(scope, facts) if self._has_open_axis() else None
        for old, new in self.new.items():
            self.lengths.record(old, new)
            self.lengths.integers |= {n: (new, i) for i, n in enumerate(scope.values.get(old, ()))}

    def _has_open_axis(self) -> bool:
        return any(
            self.facts.verdict(self.scope, length, constraint.result) is Verdict.OPEN
            for constraints in self.scope.constraints.values()
            for constraint in constraints
            for length in constraint.lengths
        )

    def build(self) -> list[Variable]:
        """Return the new outputs."""
        for node in self.scope.order:
            self._visit(node)
        self.lengths.branch = None
        outputs = [self.at_full_length(out) for out in self.scope.outputs]
        for position, constraints in self.scope.state_constraints.items():
            for constraint in constraints:
                self.lengths.check(constraint, CheckRegion(None, position))
            ones = [c.axis for c in constraints if self.facts.is_one(c.result)]
            outputs[position] = declare_ones(outputs[position], ones)
        return [self.lengths.anchored(out, CheckRegion(None, i)) for i, out in enumerate(outputs)]

    # Values

    def at_full_length(self, variable: Variable) -> Variable:
        """Return the new form of a variable, at its full lengths."""
        new = self.new.get(variable, variable)
        if axes := self.unstretched_axes.get(variable):
            if (variable, None) not in self.stretched:
                shape = self.scope.shapes[variable]
                lengths = {axis: self.lengths.scalar(shape[axis], variable.owner) for axis in axes}
                full = stretch(new, lengths)
                self.stretched[variable, None] = full, set()
            return self.stretched[variable, None][0]
        return new

    def _scalar(self, variable: Variable, length: Length) -> None:
        """Note that the new form of a scalar has the value `length`."""
        self.lengths.offer(length, self.at_full_length(variable))

    def _visit(self, node: Apply) -> None:
        op, scope = node.op, self.scope
        constraints = scope.constraints.get(node, ())
        self.lengths.branch = self.lengths.branch_of(node)
        for v in node.inputs[:1] if isinstance(op, IfElse) else node.inputs:
            if v.owner is None or (
                self.lengths.branch and v in self.new and v not in self.unstretched_axes
            ):
                self.lengths.record(v, self.new.get(v, v))
        for constraint in constraints:
            if constraint.alignment is not None and constraint.alignment.target is not None:
                self._scalar(constraint.alignment.target, constraint.lengths[0])
        if isinstance(op, BroadcastTo | SumToShape):
            for axis, scalar in zip(op.axes, node.inputs[1:], strict=True):
                if not scalar.type.ndim:
                    self._scalar(scalar, scope.shapes[node.outputs[0]][axis])
                    for constraint in constraints:
                        if constraint.axis == axis:
                            self._scalar(scalar, constraint.lengths[0 if op.grows else 1])
        if isinstance(op, LengthCheck):
            for scalar, length in zip(node.inputs, scope.constraints[node][0].lengths, strict=True):
                self._scalar(scalar, length)
        for constraint in constraints:
            self.lengths.check(constraint, scope.regions.get(node))

        if placement.is_pointwise(node):
            if isinstance(op, Checked):
                self._keep_foreign_checks(node)
            if self.plan is None or () in self.plan[node]:
                [out] = node.outputs
                self._build_demanded(placement.operand_demands(scope, self.facts, node, {}))
                self.new[out], unstretched = self._pointwise(node, {})
                if unstretched:
                    self.unstretched_axes[out] = unstretched
            return
        if isinstance(op, AxisLength):
            outputs: Sequence[Variable] = [
                self.lengths.scalar(scope.shapes[node.inputs[0]][op.axis])
            ]
        elif isinstance(op, LengthCheck):
            outputs = [self.lengths.target(scope.constraints[node][0])]
        elif isinstance(op, SumToShape):
            outputs = [self._sum_to_shape(node)]
        elif node in scope.inner:
            outputs = self._with_inner_graph(node, self._operands(node))
        else:
            outputs = remake(node, self._operands(node), self._is_stale(node))
        for old, new in zip(node.outputs, outputs, strict=True):
            self.lengths.record(old, self.new.setdefault(old, new))

    def _keep_foreign_checks(self, node: Apply) -> None:
        """Re-attach those checks of a `Checked` that are not `LengthCheck` nodes."""
        for check in node.inputs[1:]:
            if check.owner is not None and not isinstance(check.owner.op, LengthCheck):
                self.lengths.anchor(self.at_full_length(check), self.scope.regions.get(node))

    def _is_stale(self, node: Apply) -> bool:
        """Whether an output is known to be 1 where its type does not say so."""
        return any(
            static is None and self.facts.is_one(length)
            for out in node.outputs
            if isinstance(out.type, TensorType)
            for static, length in zip(out.type.shape, self.scope.shapes[out], strict=True)
        )

    def _operands(self, node: Apply) -> list[Variable]:
        """Return the new inputs of a node that is not pointwise, broadcast as it needs them."""
        scope = self.scope
        if isinstance(node.op, Elemwise):
            demands = placement.operand_demands(scope, self.facts, node, {})
            self._build_demanded(demands)
            operands = [self._as_demanded(operand, demand) for operand, demand in demands]
            full = [
                stretch(
                    x, {axis: self.lengths.scalar(scope.shapes[v][axis]) for axis in unstretched}
                )
                for (v, _), (x, unstretched) in zip(demands, operands, strict=True)
            ]
            return self._declared(node, full)
        inputs = self._declared(node, [self.at_full_length(v) for v in node.inputs])
        opened: dict[int, dict[int, Variable]] = {}
        dense: dict[int, dict[int, Variable]] = {}
        for constraint in scope.constraints.get(node, ()):
            alignment = constraint.alignment
            for position, axis, verdict in self._verdicts(constraint):
                if verdict is Verdict.OPEN:
                    opened.setdefault(position, {})[axis] = self.lengths.target(constraint)
                elif verdict is Verdict.STRETCHES and alignment is not None and alignment.dense:
                    dense.setdefault(position, {})[axis] = self.lengths.target(constraint)
        for position, lengths in opened.items():
            inputs[position] = self._broadcast(inputs[position], lengths)
        for position, lengths in dense.items():
            inputs[position] = stretch(inputs[position], lengths)
        if isinstance(node.op, IfElse):
            self.lengths.check_branches(node, inputs[0])
        elif isinstance(node.op, Alloc):
            # Stock's rewrites of `Alloc` look at its length inputs and ignore its type, so make
            # each known 1 a constant.
            shape = scope.shapes[node.outputs[0]]
            ones = [axis - len(shape) for axis, n in enumerate(shape) if self.facts.is_one(n)]
            for axis in ones:
                if not isinstance(inputs[axis], Constant):
                    inputs[axis] = as_length(1)
            ndim = inputs[0].type.ndim
            inputs[0] = declare_ones(inputs[0], [axis + ndim for axis in ones if axis >= -ndim])
        return inputs

    def _verdicts(self, constraint: Constraint) -> list[tuple[int, int, Verdict]]:
        alignment = constraint.alignment
        if alignment is None or alignment.refusal is not None:
            return []
        lengths = constraint.lengths[0 if alignment.target is None else 1 :]
        return [
            (position, axis, self.facts.verdict(self.scope, length, constraint.result))
            for (position, axis), length in zip(alignment.operands, lengths, strict=True)
        ]

    def _declared(self, node: Apply, inputs: list[Variable]) -> list[Variable]:
        """Make each operand that is proved to stretch statically 1."""
        for constraint in self.scope.constraints.get(node, ()):
            for position, axis, verdict in self._verdicts(constraint):
                if verdict is Verdict.STRETCHES:
                    inputs[position] = pin_ones(inputs[position], [axis])
        return inputs

    @staticmethod
    def _broadcast(x: Variable, lengths: dict[int, Variable]) -> Variable:
        axes = sorted(lengths)
        if not axes:
            return x
        out = BroadcastTo(axes).make_node(x, *(lengths[axis] for axis in axes)).outputs[0]
        out.tag.trace = getattr(x.tag, "trace", [])
        return out

    # Chains of pointwise nodes

    def _key(self, variable: Variable, demand: Demand) -> tuple:
        return variable, *((axis, self.lengths.target(c)) for axis, c in sorted(demand.items()))

    def _as_demanded(self, variable: Variable, demand: Demand) -> tuple[Variable, set[int]]:
        """Return a variable at the lengths in `demand`, and the axes that are not stretched yet."""
        if not demand:
            return self.new.get(variable, variable), self.unstretched_axes.get(variable, set())
        return self.stretched[self._key(variable, demand)]

    def _build_demanded(self, demands: Sequence[tuple[Variable, Demand]]) -> None:
        """Build what `_as_demanded` returns, without recursion: a chain may be very long."""
        stack = list(demands)
        while stack:
            variable, demand = stack[-1]
            if not demand or (key := self._key(variable, demand)) in self.stretched:
                stack.pop()
            elif placement.key_of(demand) in (self.plan or {}).get(variable.owner, ()):
                needs = placement.operand_demands(self.scope, self.facts, variable.owner, demand)
                waiting = [(v, d) for v, d in needs if d and self._key(v, d) not in self.stretched]
                if waiting:
                    stack += waiting
                else:
                    self.stretched[key] = self._pointwise(variable.owner, demand)
            else:
                x, unstretched = self._as_demanded(variable, {})
                lengths = {
                    a: self.lengths.target(c) for a, c in demand.items() if a not in unstretched
                }
                self.stretched[key] = self._broadcast(x, lengths), unstretched

    def _pointwise(self, node: Apply, demand: Demand) -> tuple[Variable, set[int]]:
        """Build a pointwise node at the lengths in `demand`. Its operands must be built already."""
        scope, op = self.scope, node.op
        needs = placement.operand_demands(scope, self.facts, node, demand)
        operands = [self._as_demanded(operand, wanted) for operand, wanted in needs]
        x, unstretched = operands[0]
        if isinstance(op, Checked):
            return x, unstretched
        if isinstance(op, BroadcastTo):
            unstretched, lengths = set(unstretched), {}
            shape = scope.shapes[node.inputs[0]]
            own = {c.axis: c for c in scope.constraints.get(node, ())}
            for axis, constraint in (own | demand).items():
                verdict = self.facts.verdict(scope, shape[axis], constraint.result)
                if verdict is Verdict.STRETCHES:
                    x = pin_ones(x, [axis])
                    unstretched.add(axis)
                elif verdict is Verdict.OPEN and not demand and axis not in unstretched:
                    lengths[axis] = self.lengths.target(constraint)
            return self._broadcast(x, lengths), unstretched
        inputs = [value for value, _ in operands]
        if isinstance(op, DimShuffle):
            [out] = remake(node, inputs, self._is_stale(node))
            return out, {axis for axis, source in enumerate(op.new_order) if source in unstretched}
        inputs = self._declared(node, inputs)
        [out] = remake(node, inputs, self._is_stale(node))
        pending = {axis for _, axes in operands for axis in axes}
        return out, {axis for axis in pending if out.type.shape[axis] == 1}

    # Other nodes

    def _sum_to_shape(self, node: Apply) -> Variable:
        summed, lengths = [], {}
        for constraint in self.scope.constraints.get(node, ()):
            large, small = constraint.lengths
            verdict = self.facts.verdict(self.scope, small, large)
            if verdict is Verdict.STRETCHES:
                summed.append(constraint.axis)
            elif verdict is Verdict.OPEN:
                lengths[constraint.axis] = self.lengths.scalar(small)
        x = collapse(self.at_full_length(node.inputs[0]), summed)
        if lengths:
            x = SumToShape(lengths).make_node(x, *lengths.values()).outputs[0]
            inherit(node, [x])
        return x

    def _with_inner_graph(self, node: Apply, outer: list[Variable]) -> Sequence[Variable]:
        inner = self.scope.inner[node]
        graph = inner.graph
        assert graph is not None
        self.lengths.repeat_checks(inner, self.scope.regions.get(node))
        changed = any(old.type != new.type for old, new in zip(node.inputs, outer, strict=True))
        # The body of a loop or a branch is compiled separately, so the guard's constant lengths
        # have to be declared inside it too.
        if not (inner.active or (graph.exact_types and changed)):
            return remake(node, outer)
        inputs = [retyped(inner, self.facts, variable) for variable in graph.inputs]
        for variable, source in zip(inputs, graph.sources, strict=True):
            if source is not None and isinstance(variable.type, TensorType):
                extra = outer[source].type.ndim - variable.type.ndim
                ones = [axis + extra for axis, n in enumerate(variable.type.shape) if n == 1]
                outer[source] = declare_ones(outer[source], ones)
        key = (inner, *(v.type for v in outer))
        if key not in self.rebuilt:
            outputs = Builder(inner, self.facts, inputs, self.rebuilt).build()
            for read, write in graph.states:
                ones = [axis for axis, n in enumerate(inputs[read].type.shape) if n == 1]
                outputs[write] = declare_ones(outputs[write], ones)
            if inputs == graph.inputs and outputs == graph.outputs:
                self.rebuilt[key] = None
            else:
                results = graph.rebuild(outer, inputs, outputs)
                new = results[0].owner
                if new is not None and new.inputs == outer and new.outputs == list(results):
                    self.rebuilt[key] = new
                return inherit(node, results)
        if (earlier := self.rebuilt[key]) is None:
            return remake(node, outer)
        return inherit(node, Apply(earlier.op, outer, [v.type() for v in earlier.outputs]).outputs)
