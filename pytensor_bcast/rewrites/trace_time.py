"""Keep computed lengths concrete on JAX.

JAX takes a shape only as Python ints, and PyTensor turns most arithmetic on lengths into tracers.
Gradients and batching add such arithmetic through reshapes, ranges and the buffers of
Scan. Where a length that JAX would refuse depends on shapes alone, NumPy computes it instead::

    Alloc(0, maximum(Shape_i(x), 1))    becomes    Alloc(0, TraceTime(Shape_i(x)))

A graph that stock PyTensor can run is left as it is.
"""

from collections.abc import Iterator
from itertools import accumulate, pairwise

import pytensor.scalar as ps
import pytensor.tensor as pt
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.scan.op import Scan
from pytensor.tensor import basic
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, Shape, Shape_i, SpecifyShape
from pytensor.tensor.variable import TensorVariable

from pytensor_bcast.analysis.inner import scan_with
from pytensor_bcast.analysis.integers import ARITHMETIC_OPS
from pytensor_bcast.compat import (
    INDEX_READS,
    INDEX_WRITES,
    axis_and_operands,
    indices_of,
    inner_variables,
)
from pytensor_bcast.graphs import call, holds, substitute
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.lengths import AxisLength, LengthCheck, LengthOp
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.ops.trace_time import TraceTime

#: Ops that give JAX a Python int whatever their inputs are.
_CONCRETE = (Shape_i, LengthOp, TraceTime)
#: Scalar Ops that PyTensor runs with Python's operators.
_OPERATORS = (ps.Add, ps.Sub, ps.Mul, ps.IntDiv, ps.Mod)


def _is_concrete(length: Variable) -> bool:
    node = length.owner
    if node is None or isinstance(node.op, _CONCRETE):
        return node is not None or isinstance(length, Constant)
    is_operator = isinstance(getattr(node.op, "scalar_op", None), _OPERATORS)
    return is_operator and length.type.ndim == 0 and all(map(_is_concrete, node.inputs))


def _at_trace_time(value: Variable) -> Variable | None:
    """Return `value` as NumPy computes it, or None if it depends on more than shapes."""
    is_range = value.owner is not None and isinstance(value.owner.op, basic.ARange)
    leaves, pending, seen = {}, list(value.owner.inputs) if is_range else [value], set()
    while pending:
        if (variable := pending.pop()) in seen or isinstance(variable, Constant):
            continue
        seen.add(variable)
        op = getattr(variable.owner, "op", None)
        if isinstance(op, Shape):
            [x] = variable.owner.inputs
            leaves[variable] = [Shape_i(axis)(x) for axis in range(x.type.ndim)]
        elif isinstance(op, _CONCRETE) and variable.type == pt.lscalar:
            leaves[variable] = [variable]
        elif isinstance(op, ARITHMETIC_OPS):
            pending += variable.owner.inputs
        else:
            return None
    own = {leaf: [pt.lscalar() for _ in lengths] for leaf, lengths in leaves.items()}
    replace = {
        leaf: call(basic.MakeVector("int64"), *v) if leaf.type.ndim else v[0]
        for leaf, v in own.items()
    }
    graph = Subgraph([n for lengths in own.values() for n in lengths], substitute([value], replace))
    return call(TraceTime(graph), *(n for lengths in leaves.values() for n in lengths))


def _length_inputs(node: Apply, shape_tuple: type) -> Iterator[int]:
    """Yield the positions of the scalar inputs that JAX needs as Python ints.

    An Op from outside the core lists them in its attribute `length_inputs`.
    """
    op = node.op
    if isinstance(op, AxisLength):
        return
    if isinstance(op, basic.AllocEmpty | basic.Eye | LengthOp | shape_tuple):
        yield from range(len(node.inputs))
    elif isinstance(op, basic.Alloc | Resize | SpecifyShape):
        yield from range(1, len(node.inputs))
    elif hasattr(op, "length_inputs"):
        yield from op.length_inputs
    elif isinstance(op, Scan):
        start = op.nit_sot_arg_offset
        yield from (0, *range(start, start + op.info.n_nit_sot))
    elif isinstance(op, INDEX_READS + INDEX_WRITES) and getattr(op, "idx_list", None):
        first = 1 if isinstance(op, INDEX_READS) else 2
        slices = [i for i in indices_of(op, node.inputs[first:]) if isinstance(i, slice)]
        bounds = {bound for index in slices for bound in (index.start, index.stop, index.step)}
        yield from (i for i in range(first, len(node.inputs)) if node.inputs[i] in bounds)


def _entries(vector: TensorVariable) -> list[Variable] | None:
    entries = [_at_trace_time(vector[i]) for i in range(pt.get_vector_length(vector))]
    found = [entry for entry in entries if entry is not None]
    return found if len(found) == len(entries) else None


def make_lengths_concrete(fgraph: FunctionGraph) -> None:
    """Apply the rewrite to a whole graph."""
    from pytensor.link.jax.dispatch.shape import JAXShapeTuple

    def change(node: Apply, index: int, new: Variable | None) -> None:
        if new is not None:
            fgraph.change_node_input(node, index, new, reason="concrete_lengths", check=False)

    for node in fgraph.toposort():
        op = node.op
        if node not in fgraph.apply_nodes:
            continue
        for index in _length_inputs(node, JAXShapeTuple):
            if not _is_concrete(node.inputs[index]):
                change(node, index, _at_trace_time(node.inputs[index]))
        if isinstance(op, Reshape | RandomVariable):
            source = node.inputs[1].owner
            accepted = source is None or isinstance(source.op, Shape | JAXShapeTuple)
            if not accepted and (entries := _entries(pt.as_tensor(node.inputs[1]))):
                change(node, 1, call(JAXShapeTuple(), *entries))
        elif isinstance(op, basic.ARange):
            accepted = all(v.owner is None or isinstance(v.owner.op, Shape_i) for v in node.inputs)
            if not accepted and (new := _at_trace_time(node.outputs[0])) is not None:
                fgraph.replace(node.outputs[0], new, reason="concrete_lengths")
        elif isinstance(op, basic.Split) and not isinstance(node.inputs[-1], Constant):
            _split(fgraph, node)
        elif isinstance(op, Scan) and holds([node], (Resize, LengthCheck)):
            _carry_as_shapes(fgraph, node)


def _carry_as_shapes(fgraph: FunctionGraph, node: Apply) -> None:
    """Pass a length into a Scan as the shape of an empty array: JAX traces every value passed."""
    op, outer = node.op, list(node.inputs)
    inputs, outputs = inner_variables(op)
    replace: dict[Variable, Variable] = {}
    for i in range(-op.info.n_non_seqs, 0):
        if outer[i].type == pt.lscalar:
            length = outer[i] if _is_concrete(outer[i]) else _at_trace_time(outer[i])
            if length is not None:
                outer[i] = call(basic.AllocEmpty("int8"), length, 0)
                carrier = outer[i].type()
                replace[inputs[i]], inputs[i] = call(Shape_i(0), carrier), carrier
    if replace:
        new = scan_with(op, inputs, substitute(outputs, replace)).make_node(*outer)
        fgraph.replace_all(zip(node.outputs, new.outputs, strict=True), reason="concrete_lengths")


def _split(fgraph: FunctionGraph, node: Apply) -> None:
    """Turn a `Split`, which is the gradient of a concatenation, into slices."""
    axis, operands = axis_and_operands(node)
    x, sizes = map(pt.as_tensor, operands)
    if axis is None:
        return
    before = [slice(None)] * (axis % x.type.ndim)
    ends = accumulate(sizes[index] for index in range(len(node.outputs)))
    bounds = [_at_trace_time(pt.scalar_from_tensor(end)) for end in ends]
    if all(bound is not None for bound in bounds):
        for old, (start, stop) in zip(node.outputs, pairwise([None, *bounds]), strict=True):
            fgraph.replace(old, x[(*before, slice(start, stop))], reason="concrete_lengths")
