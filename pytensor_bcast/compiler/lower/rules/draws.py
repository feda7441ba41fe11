"""Random variables. A draw advances its generator in place, or else a copy of it."""

from collections.abc import Sequence
from copy import copy
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from pytensor.compile.ops import DeepCopyOp, TypeCastingOp
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.tensor import linalg, matrix
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomGeneratorType

from pytensor_bcast.compat.draws import REFUSES_INDEFINITE_COVARIANCE
from pytensor_bcast.compiler.ir.arrays import Array, Operand
from pytensor_bcast.compiler.ir.scalars import Length, Scalar, equal, product
from pytensor_bcast.compiler.ir.statements import Failure
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.distributions import Distribution, Vector, distribution_of
from pytensor_bcast.compiler.llvm.generators import Generator, bitgen_position
from pytensor_bcast.compiler.lower.graph import Context, GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.blockwise import mapped
from pytensor_bcast.compiler.lower.rules.elementwise import broadcast_shape
from pytensor_bcast.compiler.lower.rules.products import matmul
from pytensor_bcast.compiler.lower.rules.shapes import new_shape
from pytensor_bcast.compiler.lower.types import is_native

_UNEQUAL_LENGTHS = "The mean has length {}, but the covariance has an axis of length {}."
_INDEFINITE = 'The covariance is not positive definite. For a singular one, use method="svd".'


class CopyGenerator(Op):
    """Copies a generator in a fraction of the time that `deepcopy` takes."""

    __props__ = ()

    def make_node(self, *inputs: Variable) -> Apply:
        return Apply(self, inputs, [inputs[0].type()])

    def perform(self, node: Apply, inputs: Sequence[Any], output_storage: Any) -> None:
        old = inputs[0].bit_generator
        new = type(old)(copy(old.seed_seq))
        new.state = old.state
        output_storage[0][0] = np.random.Generator(new)


#: A function is lowered several times, and each copy in it should have one runner.
_copies: WeakKeyDictionary[Context, dict[Variable, Apply]] = WeakKeyDictionary()


def own_generator(b: GraphBuilder, rng: Variable) -> Operand:
    """Return a generator that the node being lowered may advance: its input, or else a copy."""
    return b.value(rng) if b.take_over(rng) else copied_generator(b, rng, b.value(rng))


def copied_generator(b: GraphBuilder, rng: Variable, value: Operand) -> Scalar:
    """Return a copy of a generator. Each variable `rng` stands for one place that copies."""
    node = _copies.setdefault(b.context, {}).setdefault(rng, CopyGenerator().make_node(rng))
    return b.graph([rng], node.outputs, [value])[0]


@lowers(DeepCopyOp, TypeCastingOp, takes_objects=True)
def _copy(b: GraphBuilder, node: Apply, x: Operand) -> Operand:
    """An array is never changed once it has been read, so its copy is the array itself."""
    old, new = node.inputs[0].type, node.outputs[0].type
    if (
        isinstance(x, Array)
        and is_native(new)
        and (new.dtype, getattr(new, "ndim", 0)) == (x.dtype, x.ndim)
    ):
        return x
    if old == new and isinstance(node.op, TypeCastingOp):
        return x
    if not isinstance(old, RandomGeneratorType):
        raise Unsupported
    if b.block is b.body:
        return copied_generator(b, node.inputs[0], x)
    return own_generator(b, node.inputs[0])


@lowers(RandomVariable, takes_objects=True)
def _draw(b: GraphBuilder, node: Apply, rng: Scalar, size: Operand, *given: Array) -> list[Operand]:
    distribution, out = distribution_of(node.op), node.outputs[1]
    if distribution is None or bitgen_position() is None:
        raise Unsupported
    if not all(is_native(x.type) for x in (out, *node.inputs[2:])):
        raise Unsupported
    if distribution.dtype == "int64" and not all(np.can_cast(x.dtype, "int64") for x in given):
        raise Unsupported
    batch, given = _batch_shape(b, node, size, given), tuple(map(b.resolved, given))
    if isinstance(node.op, MvNormalRV):
        return _multivariate_normal(b, node, distribution, batch, *given)
    parameters = [x.broadcast([*batch, *x.shape[len(batch) :]]) for x in given]
    shape = [*batch, *parameters[-1].shape[len(batch) :][: node.op.ndim_supp]]
    draws = b.empty(out.type.dtype, new_shape(b, shape))
    return [_fill_with_draws(b, node, distribution, len(batch), parameters, draws), draws]


def _fill_with_draws(
    b: GraphBuilder,
    node: Apply,
    distribution: Distribution,
    ndim: int,
    parameters: Sequence[Array],
    draws: Array,
) -> Operand:
    """Draw for each index of the first `ndim` axes, and return the next generator."""
    rng = node.inputs[0]
    own = b.value(rng) if node.op.inplace else own_generator(b, rng)
    operands = [own, Scalar("object", "pointer", value=np.random.Generator), *parameters]
    # Having an effect, it runs after the checks that came before it and ahead of the next draw.
    b.call(partial(_fill, distribution, ndim), operands, [draws], may_fail=True)
    return own


def _multivariate_normal(
    b: GraphBuilder, node: Apply, normal: Distribution, batch: list[Length], mean: Array, cov: Array
) -> list[Operand]:
    """Multiply standard normal draws by a root of the covariance, found once for each matrix."""
    for length in cov.shape[-2:]:
        n = b.same(mean.shape[-1], length, b.failure(ValueError, _UNEQUAL_LENGTHS))
    root_of = partial(_square_root, b, node.op.method)
    [root] = mapped(b, root_of, [b.resolved(cov)], len(batch), [(None, None)])
    shape = new_shape(b, [*batch, n])
    noise = b.empty("float64", shape)
    own = _fill_with_draws(b, node, normal, len(shape), [], noise)
    root = b.resolved(b.cast(root, "float64"))
    if all(length == 1 for length in cov.shape[:-2]):
        rows = b.reshaped(noise, [product(batch), n])
        total = matmul(b, rows, root.at(*[0] * len(batch)).transposed([1, 0]), "float64")
    else:
        columns = noise.transposed([*range(len(shape)), None])
        total = matmul(b, root.broadcast([*batch, n, n]), columns, "float64")
    total = b.map("add", [b.reshaped(total, shape), b.resolved(mean).broadcast(shape)], "float64")
    return [own, b.cast(total, node.outputs[1].type.dtype)]


def _square_root(b: GraphBuilder, method: str, items: Sequence[Array]) -> list[Array]:
    """Return a matrix whose product with its transpose is the one given."""
    x = matrix(dtype="float32" if items[0].dtype == "float32" else "float64")
    given = [b.cast(items[0], x.type.dtype)]
    if method == "cholesky":
        [root] = b.by_rule(linalg.cholesky(x).owner, [x], given)
        if REFUSES_INDEFINITE_COVARIANCE:
            flawed = b.reduce("or", [b.map("isnan", [root], "bool")], [0, 1], "bool")
            b.check(equal(b.integer(flawed), 0), b.failure(np.linalg.LinAlgError, _INDEFINITE))
        return [root]
    if method == "svd":
        vectors, values, _ = b.by_rule(linalg.svd(x)[0].owner, [x], given)
    else:
        values, vectors = b.by_rule(linalg.eigh(x)[0].owner, [x], given)
    scales = b.map("sqrt", [values], x.type.dtype).transposed([None, 0])
    return [b.map("mul", [vectors, scales.broadcast(vectors.shape)], x.type.dtype)]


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
