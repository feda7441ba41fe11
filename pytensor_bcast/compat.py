"""Every difference between the PyTensor releases that we support (2.38 to 3.4)."""

import inspect
import sys
from collections.abc import Sequence
from typing import Any

import pytensor
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor import subtensor
from pytensor.tensor.elemwise import Elemwise

#: 3.0 renamed `L_op` and `R_op`, and marks a missing tangent as disconnected instead of None.
HAS_PULLBACK = hasattr(Op, "pullback")
#: Releases before 3.3 pass `infer_shape` the function graph.
INFER_SHAPE_TAKES_FGRAPH = "fgraph" in inspect.signature(Elemwise.infer_shape).parameters


def is_disconnected(variable: Variable | None) -> bool:
    """Whether a tangent or cotangent is absent."""
    return variable is None or isinstance(variable.type, DisconnectedType)


def infer_shape(node: Apply, input_shapes: Sequence[Any]) -> Sequence[Any]:
    """Call the `infer_shape` of the node's Op."""
    if INFER_SHAPE_TAKES_FGRAPH:
        return node.op.infer_shape(None, node, input_shapes)
    return node.op.infer_shape(node, input_shapes)


class PortableOp:
    """Mixin, listed before `Op` or `COp`, that lets one Op definition serve every release.

    Define `output_shapes(node, input_shapes)` in place of `infer_shape`, and `pullback` and
    `pushforward` as PyTensor 3 spells them.
    """

    output_shapes: Any
    pullback: Any
    pushforward: Any

    def infer_shape(self, *args: Any) -> Any:
        return self.output_shapes(*args[-2:])

    if not HAS_PULLBACK:

        def L_op(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
            return self.pullback(inputs, outputs, cotangents)

        def R_op(self: Any, inputs: Any, eval_points: Any) -> Any:
            if not hasattr(self, "pushforward"):
                raise NotImplementedError(f"{self} has no forward derivative")
            tangents = [disconnected_type() if t is None else t for t in eval_points]
            results = self.pushforward(inputs, self.make_node(*inputs).outputs, tangents)
            return [None if is_disconnected(r) else r for r in results]


def inner_graph(op: Any) -> tuple[list[Variable], list[Variable]]:
    """Return the inputs and outputs of an Op's inner graph, in a form that can be built upon."""
    fgraph = op.fgraph.unfreeze() if hasattr(op.fgraph, "unfreeze") else op.fgraph
    return list(fgraph.inputs), list(fgraph.outputs)


def rewritten_graph(
    inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Any, copies: bool
) -> Any:
    """Return a rewritten copy of a graph. With `copies`, no output shares memory with an input."""
    from pytensor import In, Out, config
    from pytensor.graph.fg import FunctionGraph

    if HAS_PULLBACK:
        from pytensor.compile.aliasing import add_supervisor_to_fgraph, insert_deepcopy
    else:
        from pytensor.compile.function.types import add_supervisor_to_fgraph, insert_deepcopy

    # Before inner graphs were frozen, linking rewrote them in place.
    options = {"clone_inner_graphs": True} if INFER_SHAPE_TAKES_FGRAPH else {}
    fgraph = FunctionGraph(list(inputs), list(outputs), clone=True, **options)
    specs = [In(variable, borrow=True, mutable=False) for variable in fgraph.inputs]
    add_supervisor_to_fgraph(fgraph=fgraph, input_specs=specs, accept_inplace=True)
    fgraph._compile_mode = mode
    with config.change_flags(mode=mode):
        mode.optimizer.rewrite(fgraph)
    if copies:
        insert_deepcopy(fgraph, specs, [Out(variable, borrow=False) for variable in fgraph.outputs])
    return fgraph


def with_pullback(pullback: Any) -> dict[str, Any]:
    """Return the keyword that gives an `OpFromGraph` a hand-written pullback."""
    return {"pullback" if HAS_PULLBACK else "lop_overrides": pullback}


def has_own_pullback(op: Any) -> bool:
    """Whether an `OpFromGraph` is differentiated by other rules than those of its inner graph."""
    from pytensor.compile.builders import OpFromGraph

    overrides = ("pullback_overrides",) if HAS_PULLBACK else ("lop_overrides", "grad_overrides")
    return any(getattr(op, name) not in (None, "default") for name in overrides) or any(
        getattr(type(op), name, None) is not getattr(OpFromGraph, name, None)
        for name in ("pullback", "L_op", "grad")
    )


def _indexing_ops(*names: str) -> tuple[type, ...]:
    return tuple(getattr(subtensor, name) for name in names if name in vars(subtensor))


#: The Ops that read or write at an index. Those that end in 1 are gone from recent releases.
INDEX_READS = _indexing_ops("Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
INDEX_WRITES = _indexing_ops("IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")


def indices_of(op: Op, variables: Sequence[Variable]) -> tuple[Any, ...]:
    """Return the slices and variables that an indexing Op indexes with, given its index inputs."""
    if getattr(op, "idx_list", None) is not None and not type(op).__name__.endswith("1"):
        return tuple(subtensor.indices_from_subtensor(list(variables), op.idx_list))

    def decode(index: Any) -> Any:
        # Before 3.0, slices and None were inputs of the advanced Ops.
        if hasattr(index.type, "dtype"):
            return index
        if index.owner is not None:
            return slice(*(v if hasattr(v.type, "dtype") else None for v in index.owner.inputs))
        if not isinstance(getattr(index, "data", None), slice):
            raise NotImplementedError(f"{op} has the index {index}")
        return index.data

    return tuple(map(decode, variables))


#: The Op of `pytensor.ifelse`, whose module has moved.
IfElse: Any = vars(sys.modules[pytensor.ifelse.__module__])["IfElse"]


def move_default_update(shared: Variable, update: Variable) -> None:
    """Replace a default update. Setting one warns from 3.0, but `RandomStream` still does it."""
    shared._default_update = update
