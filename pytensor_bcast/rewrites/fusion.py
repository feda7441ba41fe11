"""Keep the general graph from building arrays that only a broadcast or a sum needs."""

from collections.abc import Callable

import pytensor.tensor as pt
from pytensor import config
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.tensor.basic import Alloc
from pytensor.tensor.elemwise import Elemwise
from pytensor.tensor.math import Sum

from pytensor_bcast.graphs import call
from pytensor_bcast.ops.broadcast import BroadcastTo, SumToShape
from pytensor_bcast.ops.stretched_elemwise import StretchedElemwise

#: The C loop keeps a buffer on the stack for each input and output.
MAX_C_OPERANDS = 32


def fold_filled_sums(fgraph: FunctionGraph) -> None:
    """``SumToShape(Alloc(c, n), m)`` becomes ``Alloc(c * (n if m == 1 else 1), m)``."""
    for node in fgraph.toposort():
        filled = node.inputs[0].owner if isinstance(node.op, SumToShape) else None
        if filled is None or not isinstance(filled.op, Alloc):
            continue
        value, *shape = filled.inputs
        if all(value.type.broadcastable) and value.type.dtype == "float64":
            for axis, length in node.op.lengths(node.inputs).items():
                value = value * pt.switch(pt.eq(length, 1), shape[axis], 1)
                shape[axis] = length
            fgraph.replace(node.outputs[0], call(Alloc(), value, *shape), reason="bcast_fold_sums")


def _layout(x: Variable, open_axes: tuple[int, ...] = ()) -> str:
    shape = enumerate(x.type.shape)
    return "".join("1" if n == 1 else "?" if axis in open_axes else ":" for axis, n in shape)


def _only_sum(fgraph: FunctionGraph, out: Variable) -> Apply | None:
    """Return the node that sums a float, if nothing else needs it."""
    clients = fgraph.clients[out]
    if [position for _, position in clients] != [0] or out.type.dtype not in ("float32", "float64"):
        return None
    [(client, _)] = clients
    if type(client.op) is Sum:
        is_plain = client.outputs[0].type.dtype == out.type.dtype and client.op.acc_dtype in (
            None,
            "float64",
        )
        return client if is_plain else None
    is_lowered = isinstance(client.op, SumToShape) and not any(
        n.type.ndim for n in client.inputs[1:]
    )
    return client if is_lowered else None


def _depends(variables: list[Variable], node: Apply, position: dict[Apply, int]) -> bool:
    """Whether any of the variables might be computed from the node."""
    stack, seen = [v.owner for v in variables], set()
    while stack:
        current = stack.pop()
        if current is node:
            return True
        if current is not None and current not in seen:
            seen.add(current)
            if position.get(current, len(position)) > position[node]:
                stack += [v.owner for v in current.inputs]
    return False


def _suits_c(node: Apply) -> bool:
    variables = [*node.inputs, *node.outputs]
    return (
        len(variables) <= MAX_C_OPERANDS
        and not node.op.openmp
        and not any(v.type.dtype.startswith(("float16", "complex")) for v in variables)
        and not getattr(node.op.scalar_op, "inner_float16", False)
        and node.op.scalar_op.supports_c_code(node.inputs, node.outputs)
    )


def fuse_stretched_for_c(fgraph: FunctionGraph) -> None:
    if config.cxx:
        fuse_stretched(fgraph, _suits_c)


def fuse_stretched(fgraph: FunctionGraph, suits: Callable[[Apply], bool] | None = None) -> None:
    """``SumToShape(f(B(x), y))`` becomes one `StretchedElemwise` on `x` and `y`."""
    position = {node: i for i, node in enumerate(fgraph.toposort())}
    for node in position:
        if type(node.op) is not Elemwise or node.op.destroy_map or node not in fgraph.apply_nodes:
            continue
        operands, layouts = [], []
        lengths: dict[int, Variable] = {}
        for x in node.inputs:
            axes: tuple[int, ...] = ()
            if x.owner is not None and isinstance(x.owner.op, BroadcastTo):
                axes = x.owner.op.axes
                lengths = x.owner.op.lengths(x.owner.inputs) | lengths
                x = x.owner.inputs[0]
            operands.append(x)
            layouts.append(_layout(x, axes))

        replaced, results, targets, output_layouts = [], [], [], []
        for out in node.outputs:
            total = _only_sum(fgraph, out)
            if total is not None and _depends(total.inputs[1:], node, position):
                total = None
            replaced.append(out if total is None else total.outputs[0])
            if total is None:
                results.append(out.type())
                output_layouts.append(_layout(out))
            elif isinstance(total.op, SumToShape):
                results.append(total.outputs[0].type())
                output_layouts.append(layout := _layout(results[-1], total.op.axes))
                given = sorted(total.op.lengths(total.inputs).items(), key=lambda pair: pair[0])
                targets += [n for axis, n in given if layout[axis] == "?"]
            else:
                summed = range(out.type.ndim) if total.op.axis is None else total.op.axis
                shape = tuple(1 if i in summed else n for i, n in enumerate(out.type.shape))
                results.append(out.type.clone(shape=shape)())
                output_layouts.append(_layout(results[-1]))
        if not (lengths or targets) or (suits is not None and not suits(node)):
            continue

        axes = tuple(sorted(lengths))
        op = StretchedElemwise(node.op.scalar_op, tuple(layouts), tuple(output_layouts), axes)
        Apply(op, [*operands, *(lengths[axis] for axis in axes), *targets], results)
        for i, old in enumerate(replaced):
            if old.type.ndim < results[i].type.ndim:
                summed = old.owner.op.axis
                kept = [
                    a for a in range(results[i].type.ndim) if summed is not None and a not in summed
                ]
                results[i] = results[i].dimshuffle(kept)
        fgraph.replace_all(zip(replaced, results, strict=True), reason="bcast_fuse_stretched")
