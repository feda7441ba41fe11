"""Lower xtensor Ops to tensor Ops, which have gradients and batching rules.

xtensor is imported only once a graph is found to use it.
"""

from collections.abc import Callable, Collection, Sequence

import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import toposort
from pytensor.tensor.type_other import MakeSlice

from pytensor_bcast.graphs import op_of, rebuild, substitute


def is_named(value: object) -> bool:
    """Whether a value is an xtensor variable."""
    return isinstance(value, Variable) and hasattr(value.type, "dims")


def dims_of(variable: Variable) -> tuple[str, ...] | None:
    """Return the names of a variable's axes, if it has them."""
    return getattr(variable.type, "dims", None)


def named(variable: Variable, dims: Sequence[str] | None) -> Variable:
    """Give a tensor the names `dims`, unless that is None."""
    if dims is None:
        return variable
    from pytensor.xtensor.basic import xtensor_from_tensor

    return xtensor_from_tensor(variable, dims=tuple(dims))


def unnamed(variable: Variable) -> Variable:
    """Return the tensor that an xtensor holds. Any other variable is returned as it is."""
    if not is_named(variable):
        return variable
    from pytensor.xtensor.basic import XTensorFromTensor, tensor_from_xtensor

    if isinstance(variable, Constant):
        return pt.constant(variable.data, dtype=variable.type.dtype)
    if isinstance(op_of(variable), XTensorFromTensor):
        return variable.owner.inputs[0]
    return pt.as_tensor(tensor_from_xtensor(variable))


def _lower_node(node: Apply, inputs: Sequence[Variable]) -> list[Variable]:
    """Return a node's outputs as tensors, given its inputs as tensors."""
    # Rewriting works in place, so it gets a graph of its own.
    replace: dict[Variable, Variable] = {}

    def stand_in(variable: Variable) -> Variable:
        if isinstance(variable, Constant):
            return variable
        if isinstance(op_of(variable), MakeSlice):
            return MakeSlice().make_node(*map(stand_in, variable.owner.inputs)).outputs[0]
        replace[own := variable.type()] = variable
        return own

    arguments = [
        named(stand_in(new), dims_of(old)) for new, old in zip(inputs, node.inputs, strict=True)
    ]
    outputs = list(map(unnamed, node.clone_with_new_inputs(arguments, strict=False).outputs))
    fgraph = FunctionGraph(outputs=outputs, clone=False)
    rewrite_graph(fgraph, include=("lower_xtensor",))
    return substitute(fgraph.outputs, replace)


def lower(
    outputs: Sequence[Variable],
    is_selected: Callable[[Apply], bool],
    marked: Collection[Variable] = (),
) -> dict[Variable, Variable]:
    """Lower the selected nodes to tensor Ops, in a copy of the graph.

    Returns a tensor for each of `outputs` and `marked`. Each of `marked` gets a variable of its
    own, through which all its selected uses pass.
    """

    def own(old: Variable, new: Variable) -> Variable:
        return pt.as_tensor(new).copy(name=old.name) if old in marked else new

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable] | None:
        if any(map(is_named, [*node.inputs, *node.outputs])):
            results = _lower_node(node, inputs)
        elif any(output in marked for output in node.outputs):
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
        else:
            return None
        return list(map(own, node.outputs, results))

    wanted = [*outputs, *marked]
    nodes = dict.fromkeys(filter(is_selected, toposort(outputs)))
    read = dict.fromkeys([*wanted, *(variable for node in nodes for variable in node.inputs)])
    new = rebuild(outputs, {v: own(v, unnamed(v)) for v in read if v.owner not in nodes}, visit)
    return {variable: new[variable] for variable in wanted}
