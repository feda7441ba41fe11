"""Random variables. A draw advances its generator in place, or else a copy of it."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import Length, Scalar
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.distributions import Distribution, Vector, distribution_of
from pytensor_bcast.compiler.llvm.generators import Generator, bitgen_position
from pytensor_bcast.compiler.lower.graph import Context, GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.elementwise import broadcast_shape
from pytensor_bcast.compiler.lower.rules.shapes import new_shape
from pytensor_bcast.compiler.lower.types import is_native


class CopyGenerator(Op):
    """Copies a generator in a fraction of the time that `deepcopy` takes."""

    __props__ = ()

    def make_node(self, rng: Variable) -> Apply:
        return Apply(self, [rng], [rng.type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        old = inputs[0].bit_generator
        new = type(old)(copy(old.seed_seq))
        new.state = old.state
        output_storage[0][0] = np.random.Generator(new)


#: A function is lowered several times, and each copy in it should have one runner.
_copies: WeakKeyDictionary[Context, dict[Variable, Apply]] = WeakKeyDictionary()


def own_generator(b: GraphBuilder, rng: Variable) -> Operand:
    """Return a generator that the node being lowered may advance: its input, or else a copy."""
    if b.take_over(rng):
        return b.value(rng)
    return b.foreign(
        _copies.setdefault(b.context, {}).setdefault(rng, CopyGenerator().make_node(rng))
    )[0]


@lowers(RandomVariable, takes_objects=True)
def _draw(b: GraphBuilder, node: Apply, rng: Scalar, size: Operand, *given: Array) -> list[Operand]:
    distribution, out = distribution_of(node.op), node.outputs[1]
    if distribution is None or bitgen_position() is None:
        raise Unsupported
    if not all(is_native(x.type) for x in (out, *node.inputs[2:])):
        raise Unsupported
    if distribution.dtype == "int64" and not all(np.can_cast(x.dtype, "int64") for x in given):
        raise Unsupported
    batch = _batch_shape(b, node, size, given)
    parameters = [b.resolved(x).broadcast([*batch, *x.shape[len(batch) :]]) for x in given]
    shape = [*batch, *parameters[-1].shape[len(batch) :][: node.op.ndim_supp]]
    draws = b.empty(out.type.dtype, new_shape(b, shape))
    own = rng if node.op.inplace else own_generator(b, node.inputs[0])
    operands = [own, Scalar("object", "pointer", value=np.random.Generator), *parameters]
    # Having an effect, it runs after the checks that came before it and ahead of the next draw.
    b.call(partial(_fill, distribution, len(batch)), operands, [draws], may_fail=True)
    return [own, draws]


def _batch_shape(
    b: GraphBuilder, node: Apply, size: Operand, parameters: Sequence[Array]
) -> list[Length]:
    """Check the parameters against each other and `size`. The graph has stretched them already."""
    count, pairs = node.op.batch_ndim(node), zip(node.inputs[2:], parameters, strict=True)
    if any(x.ndim != count + n for x, n in zip(parameters, node.op.ndims_params, strict=True)):
        raise Unsupported
    axes = [list(zip(v.type.shape, x.shape, strict=True))[:count] for v, x in pairs]
    if isinstance(size, Array):
        b.same(size.shape[0], count)
        axes.append([(None, b.integer(size, axis)) for axis in range(count)])
    return broadcast_shape(b, axes)


def _fill(
    distribution: Distribution, ndim: int, callee: Callee, rng: Value, cls: Value, *arrays: Memory
) -> None:
    """Draw in row-major order, once all parameters have been found fit."""
    code, generator, [*parameters, out] = callee.code, Generator(callee, rng, cls), arrays

    def items(at: tuple[Value, ...]) -> list[Any]:
        return [
            Vector(x, at) if x.array.ndim > ndim else x[at].to(distribution.dtype or x.dtype)
            for x in parameters
        ]

    if distribution.refuses is not None:
        with code.nest(out.shape[:ndim]) as at:
            failure = Failure(ValueError, distribution.message)
            callee.fail_if(distribution.refuses(*items(at)), failure)
    with code.nest(out.shape[:ndim]) as at:
        if out.array.ndim > ndim:
            distribution.draw(generator, *items(at), Vector(out, at))
        else:
            out[at] = distribution.draw(generator, *items(at))
