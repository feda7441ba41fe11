"""Map lengths into and out of inner graphs, and rebuild an Op with another inner graph."""

from collections.abc import Sequence
from functools import singledispatch
from typing import NamedTuple

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.replace import vectorize_graph
from pytensor.scan.op import Scan, ScanInfo
from pytensor.tensor import TensorType
from pytensor.tensor.blockwise import Blockwise

from pytensor_bcast import compat, state
from pytensor_bcast.analysis.registry import has_rule
from pytensor_bcast.imports import when_imported
from pytensor_bcast.marks import copy_mark
from pytensor_bcast.ops.broadcast import Resize


class Origin(NamedTuple):
    """Where the lengths of an outer output come from."""

    #: The inner output that gives its trailing axes, if one does.
    inner_output: int | None = None
    #: The outer input whose shape it has, if it has the shape of one.
    outer_input: int | None = None
    #: The outer input whose value is the length of its first axis, if there is one.
    count_input: int | None = None
    #: For each axis, an outer input and its axis that has the length, or None for its value.
    given: Sequence[tuple[int, int | None] | None] = ()


class InnerGraph:
    """The graph inside a node. This base class maps inputs and outputs one to one.

    An inner input has the trailing axes of its outer input.
    """

    #: Whether the node can run without running its inner graph.
    conditional = False
    #: Whether the Op refuses an outer input that is statically 1 where the inner one is not.
    exact_types = False

    @property
    def checked_outside(self) -> bool:
        """Whether the inner checks also apply when only the node's shape is needed."""
        return not self.conditional

    def __init__(self, node: Apply, inputs: Sequence[Variable], outputs: Sequence[Variable]):
        self.node, self.inputs, self.outputs = node, list(inputs), list(outputs)
        #: For each inner input, its outer position, or None if its lengths may vary.
        self.sources: list[int | None] = list(range(len(inputs)))
        #: The inner inputs that always hold the value of their outer input.
        self.invariant = set(range(len(inputs)))
        #: The inner inputs that hold only some of their outer input's rows, all the same ones.
        self.some_rows: set[int] = set()
        self.origins = [Origin(inner_output=i) for i in range(len(node.outputs))]
        #: Pairs of an inner input and an inner output that must have the same shape.
        self.states: list[tuple[int, int]] = []

    def rebuild(
        self, outer: Sequence[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Sequence[Variable]:
        """Return the outputs of a node like this one, on `outer`, that holds the given graph."""
        op = compat.with_inner_graph(self.node.op, inputs, outputs)
        return Apply(op, outer, [out.type() for out in outputs]).outputs


@singledispatch
def inner_graph(op: Op, node: Apply) -> InnerGraph | None:
    """Return the graph inside a node. Add an Op with `inner_graph.register`."""
    return None


def has_inner_graph(op: Op) -> bool:
    if isinstance(op, Blockwise):
        return isinstance(op.core_op, Resize) or has_rule(op.core_op) or has_inner_graph(op.core_op)
    return inner_graph.dispatch(type(op)) is not inner_graph.dispatch(object)


@inner_graph.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply) -> InnerGraph | None:
    # An Op with a rule has its outer inputs broadcast, because it may rebuild its body at will.
    return None if has_rule(op) else InnerGraph(node, *compat.inner_variables(op))


class _ScanBody(InnerGraph):
    conditional = True
    # Also for zero steps: with static shapes, the same Scan could not be built.
    checked_outside = True
    exact_types = True

    def __init__(self, op: Scan, node: Apply) -> None:
        super().__init__(node, *compat.inner_variables(op))
        maps = op.get_oinp_iinp_iout_oout_mappings()
        n_inputs = len(self.inputs)
        self.sources = [maps["outer_inp_from_inner_inp"][i] for i in range(n_inputs)]
        self.invariant = set(range(n_inputs - op.info.n_non_seqs, n_inputs))
        self.origins = []
        for position in range(len(node.outputs)):
            outer = maps["outer_inp_from_outer_out"][position]
            reads = maps["inner_inp_from_outer_out"][position]
            writes = maps["inner_out_from_outer_out"][position]
            if not reads:
                self.origins.append(Origin(writes[0], None, None if op.info.as_while else outer))
            elif self._is_buffered(reads[0], outer):
                self.states += [(reads[0], write) for write in writes]
                self.origins.append(Origin(writes[0]) if op.info.as_while else Origin(None, outer))
            else:  # Without a buffer, a state may change shape from step to step.
                self.sources[reads[0]] = None
                self.origins.append(Origin())

    def _is_buffered(self, inner: int, outer: int) -> bool:
        inner_type = self.inputs[inner].type
        return isinstance(inner_type, TensorType) and (
            self.node.inputs[outer].type.ndim > inner_type.ndim
        )

    def rebuild(
        self, outer: Sequence[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Sequence[Variable]:
        return scan_with(self.node.op, inputs, outputs).make_node(*outer).outputs


def scan_with(
    op: Scan, inputs: Sequence[Variable], outputs: Sequence[Variable], info: ScanInfo | None = None
) -> Scan:
    """Return a Scan like `op` with another inner graph."""
    names = ("mode", "truncate_gradient", "name", "profile", "allow_gc", "strict")
    options = {name: getattr(op, name) for name in names}
    return Scan(list(inputs), list(outputs), info or op.info, **options)


inner_graph.register(Scan, _ScanBody)


class _BlockwiseCore(InnerGraph):
    conditional = True  # The batch may be empty.
    checked_outside = True

    def __init__(self, op: Blockwise, node: Apply) -> None:
        batch_ndim = op.batch_ndim(node)
        inputs = [TensorType(v.type.dtype, v.type.shape[batch_ndim:])() for v in node.inputs]
        outputs = op.core_op.make_node(*inputs).outputs
        copy_mark(node, inputs, outputs)
        super().__init__(node, inputs, outputs)

    def rebuild(
        self, outer: Sequence[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Sequence[Variable]:
        core = outputs[0].owner
        if core is not None and core.inputs == list(inputs) and core.outputs == list(outputs):
            return Blockwise(core.op, self.node.op.signature).make_node(*outer).outputs
        with state.explicit_graph():  # The batch axes of `outer` have been broadcast.
            return vectorize_graph(list(outputs), dict(zip(inputs, outer, strict=True)))


@inner_graph.register(Blockwise)
def _blockwise(op: Blockwise, node: Apply) -> InnerGraph | None:
    return _BlockwiseCore(op, node) if has_inner_graph(op) else None


class _Objective(InnerGraph):
    """The function that `minimize` or `root` works on. Its first input is the unknown."""

    exact_types = True

    def __init__(self, op: Op, node: Apply) -> None:
        super().__init__(node, *compat.inner_variables(op))
        self.invariant.discard(0)
        self.origins = [Origin(outer_input=0), Origin()]

    def rebuild(
        self, outer: Sequence[Variable], inputs: Sequence[Variable], outputs: Sequence[Variable]
    ) -> Sequence[Variable]:
        op = compat.with_inner_graph(self.node.op, inputs, outputs)
        return Apply(op, outer, [inputs[0].type(), self.node.outputs[1].type()]).outputs


def _register_optimize() -> None:
    from pytensor.tensor.optimize import ScipyWrapperOp

    inner_graph.register(ScipyWrapperOp, _Objective)


when_imported("pytensor.tensor.optimize", _register_optimize)
