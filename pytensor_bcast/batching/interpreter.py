"""Batch a graph node by node, and fall back on a loop over the examples where no rule applies."""

from collections.abc import Container, Mapping, Sequence
from functools import cached_property

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.op import Op
from pytensor.graph.rewriting.basic import copy_stack_trace
from pytensor.graph.traversal import ancestors, toposort
from pytensor.scalar import ScalarType
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.type import TensorType

from pytensor_bcast.adoption import adopt_released
from pytensor_bcast.analysis.inner import has_inner_graph
from pytensor_bcast.batching.batch_axis import is_batched
from pytensor_bcast.batching.expected_shapes import expected_shapes, with_typical_lengths
from pytensor_bcast.batching.fixed_lengths import with_fixed_lengths
from pytensor_bcast.batching.ifelse import as_conds
from pytensor_bcast.batching.lengths import ShapeComparison, length_if_empty, windows
from pytensor_bcast.batching.ops.examplewise import Examplewise, RowLoop
from pytensor_bcast.batching.ops.results import Result
from pytensor_bcast.batching.ragged import FOUND, RaggedError, Raggedness, counts_data, stays_ragged
from pytensor_bcast.batching.rules import batch_node, has_rule, has_stock_rule
from pytensor_bcast.batching.subgraphs import is_dense
from pytensor_bcast.batching.traversal import (
    Predicate,
    downstream,
    free_inputs,
    is_rng,
    states_of,
    upstream,
)
from pytensor_bcast.graphs import op_of, substitute
from pytensor_bcast.marks import copy_mark, mark_of
from pytensor_bcast.ops.lengths import static_length
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.rewrites.draws import is_draw


def _is_stackable(variable: Variable) -> bool:
    """Whether a variable's values for several examples can be held in one tensor."""
    return is_dense(variable) or isinstance(variable.type, ScalarType)


def _window_arithmetic(region: Sequence[Apply], inputs: Container[Variable]) -> list[Apply]:
    """Return the scalar nodes that compute the bounds of windows, and are not in `region`.

    Inside the loop, they show JAX that a window has a fixed length.
    """
    bounds = [b for node in region for s in windows(node).values() for b in (s.start, s.stop)]
    given = [
        v
        for v in ancestors(bounds)
        if v in inputs
        or not (isinstance(op_of(v), Elemwise | ScalarFromTensor) and not v.type.ndim)
    ]
    return [node for node in toposort(bounds, blockers=given) if node not in region]


def _typical_lengths(region: Sequence[Apply]) -> list[Apply]:
    """Return the `if_empty` nodes that give the inner loops in `region` their expected lengths.

    They must be inside the new loop, or such a length would be taken to hold for any batch.
    """
    loops = [node for node in region if isinstance(node.op, RowLoop)]
    lengths = [n for node in loops for n in node.inputs if length_if_empty(n) is not None]
    nodes = dict.fromkeys(v.owner for n in lengths for v in (n.owner.inputs[0], n))
    return [node for node in nodes if node not in region]


class _Batcher:
    """Batch one graph. It may visit a node twice, which `graphs.rebuild` cannot do.

    A variable ends up shared or batched (in `env`), or ragged. A node that makes or reads a ragged
    variable, or that no rule can batch, is deferred. All deferred nodes and whatever lies between
    them then go into a single loop, so that no draw and no costly step is made twice.
    """

    def __init__(
        self,
        outputs: Sequence[Variable],
        replace: Mapping[Variable, Variable],
        size: Variable,
        is_own: Predicate,
    ) -> None:
        self.outputs, self.replace, self.size, self.is_own = outputs, replace, size, is_own
        self.nodes = list(toposort(outputs, blockers=replace))
        adopt_released(self.nodes)
        self.env = dict(replace)
        self.varying = {old for old, new in replace.items() if is_batched(new, old)}
        self.ragged: dict[Variable, Raggedness] = {}
        self.deferred: set[Apply] = set()

    def draws(self, node: Apply) -> bool:
        """Whether a node makes draws that must be independent for each example."""
        for result in node.op.results if isinstance(node.op, Examplewise) else ():
            if result.origin is not None and not self.is_own(result.origin):
                if self.varying.intersection(node.inputs):
                    raise ValueError(
                        "vmap: cannot batch the backward pass through random draws that a cond "
                        "or a loop made outside the mapped function. Draw before that cond or "
                        "loop, and pass the draws in."
                    )
                return False
        return is_draw(node) and self.is_own(node.outputs[0])

    def visit(self, node: Apply) -> None:
        """Batch a node by its rule, copy it if the examples share it, or defer it."""
        if any(variable in self.ragged for variable in node.inputs):
            self.defer(node)
            return
        inputs = [self.env.get(variable, variable) for variable in node.inputs]
        if self.draws(node) or self.varying.intersection(node.inputs):
            try:
                results = self.apply_rule(node, inputs)
            except NotImplementedError:
                self.defer(node)
                return
            except RaggedError as error:
                self.defer(node, error.cause.op)
                return
            if not mark_of(node):
                copy_mark(node, inputs, results)
            for old, new in zip(node.outputs, results, strict=True):
                if new not in inputs:
                    copy_stack_trace(old, new)
                    new.name = new.name or old.name
        elif inputs != node.inputs:
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
        else:
            results = node.outputs
        self.record(dict(zip(node.outputs, results, strict=True)))

    def record(self, results: Mapping[Variable, Variable]) -> None:
        """Record the new forms of variables, and which of them differ between the examples."""
        for old, new in results.items():
            if old not in self.replace:
                self.env[old] = new
                if is_batched(new, old):
                    self.varying.add(old)

    def may_be_ragged(self, node: Apply) -> bool:
        """Whether a node's outputs may differ in shape, in a way that its rule would not notice."""
        op = node.op
        if has_inner_graph(op) and has_rule(op) and not has_stock_rule(op):
            return False  # Our rule batches the inner graph, which checks each of its nodes.
        if not any(None in getattr(output.type, "shape", ()) for output in node.outputs):
            return False
        shapes = ShapeComparison(dict.fromkeys(node.inputs), self.varying)
        verdicts = set(map(shapes.verdict, node.outputs))
        return "differs" in verdicts or ("unknown" in verdicts and not has_rule(op))

    def apply_rule(self, node: Apply, inputs: Sequence[Variable]) -> Sequence[Variable]:
        """Return a node's batched outputs, or raise NotImplementedError if it needs a loop."""
        if not isinstance(node.op, Elemwise | DimShuffle | CAReduce):
            checked = node.outputs if has_rule(node.op) else [*node.inputs, *node.outputs]
            if not all(_is_stackable(variable) or is_rng(variable) for variable in checked):
                raise NotImplementedError
            # `Blockwise` would stretch or cut later examples to the shape of the first.
            if self.may_be_ragged(node):
                raise NotImplementedError
        return batch_node(node.op, node, self.size, *inputs)

    @cached_property
    def boundary(self) -> list[Variable]:
        """The inputs, and the variables that the examples read but cannot affect."""
        affected = downstream(self.nodes, self.replace, self.draws)
        return list(dict.fromkeys([*self.replace, *free_inputs(affected)]))

    @cached_property
    def shapes(self) -> ShapeComparison:
        return ShapeComparison(self.boundary, self.varying, self.env)

    def defer(self, node: Apply, inner_op: Op | None = None) -> None:
        """Leave a node to the loop over the examples, and give its outputs placeholders."""
        self.deferred.add(node)
        inherited = [self.ragged[variable] for variable in node.inputs if variable in self.ragged]
        op = inherited[0].op if inherited else inner_op or node.op
        self.varying.update(variable for variable in node.outputs if not is_rng(variable))
        for output in node.outputs:
            if is_rng(output):
                self.env[output] = output.type()
            elif not _is_stackable(output) or self.shapes.verdict(output) != "same":
                certain = not _is_stackable(output) or (
                    stays_ragged(node, self.ragged)
                    if inherited
                    else counts_data(node, self.varying, self.replace)
                )
                self.ragged[output] = Raggedness(op, certain)
            else:
                shape = (static_length(self.size), *getattr(output.type, "shape", ()))
                self.env[output] = TensorType(output.type.dtype, shape)()

    def run(self, check_at_run_time: bool) -> list[Variable]:
        """Batch the whole graph, and return its outputs."""
        for node in self.nodes:
            self.visit(node)
        for output in self.outputs:
            if (cause := self.ragged.get(output)) and (cause.certain or not check_at_run_time):
                raise RaggedError(cause)
        while self.deferred:
            self.loop_over_deferred()
        return [self.env.get(output, output) for output in self.outputs]

    def loop_over_deferred(self) -> None:
        """Compute the deferred nodes in one loop, then redo the nodes that depend on them."""
        after = downstream(self.nodes, (), self.deferred.__contains__)
        region = upstream(after, self.deferred)
        # What the examples share, such as a shape, must not come back with a batch axis.
        done = {n for n in region if self.varying.intersection(n.outputs) or n in self.deferred}
        redo = [node for node in after if node not in done]
        needed = {*self.outputs, *(variable for node in redo for variable in node.inputs)}
        self.deferred = set()
        self.record(
            self.loop(region, [v for n in region if n in done for v in n.outputs if v in needed])
        )
        self.ragged = {}
        vars(self).pop("shapes", None)  # The loop has checked that its results are not ragged.
        for variable in (variable for node in redo for variable in node.outputs):
            if variable not in self.replace:
                self.env.pop(variable, None)
        for node in redo:
            self.visit(node)

    def loop(self, region: Sequence[Apply], wanted: Sequence[Variable]) -> dict[Variable, Variable]:
        """Return the batched values of `wanted`, from a loop that runs `region` on each example."""
        region = [*_window_arithmetic(region, self.replace), *_typical_lengths(region), *region]
        inputs = [
            v for v in free_inputs(region) if v in self.replace or not isinstance(v, Constant)
        ]
        operands = [self.env.get(variable, variable) for variable in inputs]
        mapped = [variable in self.varying for variable in inputs]

        arrays = [variable for variable in wanted if not is_rng(variable)]
        outputs: list[Variable] = [pt.as_tensor_variable(variable) for variable in arrays]
        results = [
            Result("rows", self.ragged.get(v, Raggedness(v.owner.op, False)).explain(FOUND))
            for v in arrays
        ]
        for index, variable in enumerate(inputs):
            if is_rng(variable):
                outputs.append(states_of(variable, region)[-1])
                results.append(Result("rng", operand=index))

        # The loop passes rows as tensors, so convert the inputs of `ScalarType`.
        scalars = {
            v: pt.scalar(dtype=v.type.dtype) for v in inputs if isinstance(v.type, ScalarType)
        }
        outputs = substitute(
            outputs,
            {v: pt.scalar_from_tensor(t) for v, t in scalars.items()}
            | {v: v for v in inputs if v not in scalars},
        )
        operands = [
            pt.as_tensor_variable(x) if v in scalars else x
            for v, x in zip(inputs, operands, strict=True)
        ]
        graph = Subgraph([scalars.get(variable, variable) for variable in inputs], outputs)
        given = {v: self.env.get(v, v) for v in self.boundary}
        shapes = expected_shapes(graph, operands, mapped)
        shapes[: len(arrays)] = with_typical_lengths(shapes, arrays, given, self.varying, self.size)
        expected = [[shape] for shape in shapes]
        stacked = RowLoop([graph], mapped, results).apply(self.size, operands, expected)

        found = dict(zip(arrays, stacked, strict=False))
        states = {
            state: new
            for result, new in zip(results, stacked, strict=True)
            if result.kind == "rng"
            for state in states_of(inputs[result.operand], region)
        }
        return found | {variable: states[variable] for variable in wanted if is_rng(variable)}


def batch_graph(
    outputs: Sequence[Variable],
    replace: Mapping[Variable, Variable],
    size: Variable,
    is_own: Predicate = lambda variable: True,
    *,
    check_at_run_time: bool = False,
) -> list[Variable]:
    """Rebuild a graph for a batch. An output that the examples share gets no batch axis.

    Parameters
    ----------
    outputs : sequence of Variable
    replace : mapping
        New values for variables of the graph. Those with one more axis hold the examples.
    size : Variable
        The length of that axis.
    is_own : callable
        Whether a variable belongs to the function being mapped. Only its own draws are repeated.
    check_at_run_time : bool
        Whether to accept outputs of unknown shape, and raise when they turn out to be ragged.

    Raises
    ------
    RaggedError
    """
    outputs, is_own = as_conds(outputs, replace, is_own)
    mapped = [old for old, new in replace.items() if is_batched(new, old)]
    outputs, is_own = with_fixed_lengths(outputs, replace, mapped, is_own)
    return _Batcher(outputs, replace, size, is_own).run(check_at_run_time)
