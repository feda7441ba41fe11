"""Which inputs of an Op JAX needs the values of while it traces."""

from collections.abc import Iterable, Iterator, Sequence
from functools import singledispatch
from typing import NamedTuple

from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.link.jax.dispatch import jax_funcify
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType, basic, extra_ops
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.pad import Pad
from pytensor.tensor.random.basic import ChoiceWithoutReplacement, PermutationRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.shape import Reshape, SpecifyShape
from pytensor.tensor.signal.conv import Convolve1d

from pytensor_bcast import compat
from pytensor_bcast.indexing import INDEX_OPS, Indexing, is_mask
from pytensor_bcast.ops.broadcast import Resize
from pytensor_bcast.ops.lengths import AxisLength, LengthOp

#: Ops whose JAX code looks for constants in the graph, and takes no other concrete value.
NEED_CONSTANTS = (
    *(basic.ARange, basic.Split, Convolve1d, Pad, RandomVariable, Reshape),
    extra_ops.RavelMultiIndex,
)
#: Ops that have no JAX code, since their shapes depend on the data. NumPy can run them instead.
NEED_NUMPY = (basic.Nonzero, extra_ops.Unique)
_BLOCKWISE: tuple[type[Op], ...] = (Blockwise, *compat.JAX_BLOCKWISE)


@singledispatch
def static_inputs(op: Op, node: Apply) -> Iterable[int]:
    """Return the positions of those inputs. Our other Ops list them as `length_inputs`."""
    return getattr(op, "length_inputs", ())


def _register(classes: Iterable[type], part: slice) -> None:
    for cls in classes:
        static_inputs.register(cls, lambda op, node: range(len(node.inputs))[part])


_register([basic.AllocEmpty, basic.ARange, extra_ops.Bartlett, LengthOp], slice(None))
_register(NEED_NUMPY, slice(None))
_register([basic.Alloc, basic.Split, extra_ops.Repeat, Reshape, SpecifyShape], slice(1, None))
_register([Convolve1d, extra_ops.RavelMultiIndex], slice(-1, None))
_register([basic.Eye], slice(2))
_register([AxisLength], slice(0))


@static_inputs.register(Resize)
def _resize(op: Op, node: Apply) -> Iterable[int]:
    return [i for i, target in enumerate(node.inputs) if i and not target.type.ndim]


@static_inputs.register(Pad)
def _pad(op: Pad, node: Apply) -> Iterable[int]:
    return [1] if op.pad_mode in ("constant", "linear_ramp") else range(1, len(node.inputs))


@static_inputs.register(RandomVariable)
def _random_variable(op: RandomVariable, node: Apply) -> Iterator[int]:
    if None in node.outputs[1].type.shape[: op.batch_ndim(node)]:
        yield 1
    if isinstance(op, ChoiceWithoutReplacement):
        yield len(node.inputs) - 1
    if isinstance(op, ChoiceWithoutReplacement | PermutationRV) and not op.ndims_params[0]:
        yield 2  # A number stands for its range.


@static_inputs.register(Scan)
def _scan(op: Scan, node: Apply) -> Iterable[int]:
    return [0, *range(op.nit_sot_arg_offset, op.nit_sot_arg_offset + op.info.n_nit_sot)]


def _indexing(op: Op, node: Apply) -> Iterable[int]:
    """Masks and the bounds of slices."""
    indexing = Indexing.of(node)
    try:
        bounds = {b for key in indexing.slices.values() for b in (key.start, key.stop, key.step)}
    except NotImplementedError:
        return ()
    variables = enumerate(indexing.variables, indexing.first)
    return [i for i, v in variables if v in bounds or is_mask(v)]


for _op_class in INDEX_OPS:
    static_inputs.register(_op_class, _indexing)


def core_node(node: Apply) -> Apply | None:
    """Return the node for one example of a `Blockwise`, and None for any other node."""
    if (op := compat.blockwise_of(node.op)) is None:
        return None
    pairs = zip(node.inputs, map(len, op.inputs_sig), strict=True)
    types = (TensorType(v.type.dtype, v.type.shape[v.type.ndim - ndim :]) for v, ndim in pairs)
    return op.core_op.make_node(*(each() for each in types))


def _blockwise(op: Op, node: Apply) -> Iterable[int]:
    core = core_node(node)
    assert core is not None
    return static_inputs(core.op, core)


for _op_class in _BLOCKWISE:
    static_inputs.register(_op_class, _blockwise)


class Body(NamedTuple):
    """A graph inside a node."""

    inputs: Sequence[Variable]
    outputs: Sequence[Variable]
    #: For each of its inputs, the node's input whose value it always has, if there is one.
    sources: Sequence[int | None]


@singledispatch
def bodies(op: Op, node: Apply) -> Iterable[Body]:
    """Return the inner graphs that JAX traces for a node. Add an Op with `bodies.register`."""
    return ()


@bodies.register(OpFromGraph)
def _op_from_graph(op: OpFromGraph, node: Apply) -> Iterable[Body]:
    if jax_funcify.dispatch(type(op)) is not jax_funcify.dispatch(OpFromGraph):
        return ()
    return [Body(*compat.inner_variables(op), range(len(node.inputs)))]


@bodies.register(Scan)
def _scan_body(op: Scan, node: Apply) -> Iterable[Body]:
    inputs, outputs = compat.inner_variables(op)
    count = op.info.n_non_seqs
    sources = [None] * (len(inputs) - count) + [*range(len(node.inputs) - count, len(node.inputs))]
    return [Body(inputs, outputs, sources)]


def _core_bodies(op: Op, node: Apply) -> Iterator[Body]:
    core = core_node(node)
    assert core is not None
    shared = {
        i
        for i, (v, own) in enumerate(zip(node.inputs, core.inputs, strict=True))
        if all(v.type.broadcastable[: v.type.ndim - own.type.ndim])
    }
    for body in bodies(core.op, core):
        yield body._replace(sources=[i if i in shared else None for i in body.sources])


def _branches(op: Op, node: Apply) -> Iterable[Body]:
    sources = range(1, len(node.inputs))
    return [Body(*compat.inner_variables(each), sources) for each in compat.branches_of(op)]


for _op_class in _BLOCKWISE:
    bodies.register(_op_class, _core_bodies)
for _op_class in compat.LAZY_IF_ELSE:
    bodies.register(_op_class, _branches)
