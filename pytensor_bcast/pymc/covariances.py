"""Refuse to stretch a covariance, precision or kernel matrix.

A matrix of 1 by 1 that stood for a larger one would have its log-determinant counted once, and
would give draws whose entries are all the same. Stock refuses only when the lengths are unknown.
"""

from collections.abc import Callable, Iterator, Sequence

from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.multivariate import KroneckerNormalRV
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import walk
from pytensor.scalar import Add, Mul, Sub, TrueDiv
from pytensor.tensor import TensorLike, TensorType, as_tensor_variable, mul
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.basic import MvNormalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.utils import _parse_gufunc_signature

from pytensor_bcast.analysis import describe, rules  # noqa: F401 (registers the rules)
from pytensor_bcast.analysis.registry import Alignment, alignments
from pytensor_bcast.graphs import cloned, op_of, rebuild, scalar_op_of
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import axis_length, literal
from pytensor_bcast.pymc.stretch_checks import UNNAMED, unstretched

ADVICE = (
    "A covariance, precision or kernel matrix is never stretched. Build it at its full size, as in "
    "`variance * pt.eye(n)`."
)


def _name(matrix: Variable) -> str:
    return literal(describe.operand_name(matrix))


def _may_be_one(variable: Variable, axis: int) -> bool:
    return isinstance(variable.type, TensorType) and variable.type.shape[axis] in (None, 1)


def square_parameters(op: Op, inputs: Sequence[Variable]) -> Iterator[tuple[list[Variable], int]]:
    """Yield a distribution's square matrices, each with the axis of a draw that it gives.

    The signature tells, as in ``(n),(n,n)->(n)``. Several matrices are a Kronecker product.
    """
    if isinstance(op, KroneckerNormalRV):
        yield list(inputs[4:]), -1
        return
    if isinstance(op, RandomVariable):
        parameters = list(inputs[2:])
    elif isinstance(op, SymbolicRandomVariable) and op.extended_signature is not None:
        (_, _, positions), _ = op.get_input_output_type_idxs(op.extended_signature)
        parameters = [inputs[i] for i in positions if i < len(inputs)]
    else:
        return
    if op.signature and op.ndim_supp and not isinstance(op, _BaseMixtureRV):
        cores, (support, *_) = _parse_gufunc_signature(op.signature)
        for parameter, core in zip(parameters, cores, strict=False):
            if len(core) == 2 and core[0] == core[1] and core[0] in support:
                yield [parameter], support.index(core[0]) - len(support)


def order(factors: Sequence[Variable]) -> Variable | None:
    """Return the number of rows of a Kronecker product, or None if it cannot be 1."""
    if not all(_may_be_one(factor, -1) for factor in factors):
        return None
    lengths = [axis_length(factor, -1) for factor in factors]
    return mul(*lengths) if lengths[1:] else lengths[0]


def _summands(matrix: Variable) -> Iterator[Variable]:
    """Yield the matrices of unknown size that are added up in one. Each is a covariance too."""

    def operands(variable: Variable) -> Sequence[Variable]:
        if isinstance(op := op_of(variable), DimShuffle) and op.input_ndim > 1:
            return variable.owner.inputs if op.is_left_expand_dims else ()
        arithmetic = isinstance(scalar_op_of(variable.owner), Add | Sub | Mul | TrueDiv)
        return variable.owner.inputs if arithmetic and isinstance(op_of(variable), Elemwise) else ()

    for total in walk([matrix], operands):
        if isinstance(scalar_op_of(total.owner), Add | Sub):
            yield from (v for v in operands(total) if v.type.shape[-2:] == (None, None))


def _fits(
    matrix: Variable, own: Variable | None, whole: Variable, axis: int, name: str | None = None
) -> list[Variable]:
    subject = f"`{literal(name)}`" if name else UNNAMED
    message = (
        f"The matrix `{_name(matrix)}` of {subject} has length {{0}}, but must match length {{1}} "
        f"on axis {axis}. {ADVICE}"
    )
    return unstretched(message, own, whole)


def _summand_checks(matrix: Variable, axis: int, name: str | None = None) -> list[Variable]:
    """Return checks that no summand of a matrix stretches. `axis` is the one of the draw."""
    return [
        check
        for each in _summands(matrix)
        for i in (-2, -1)
        for check in _fits(each, axis_length(each, i), axis_length(matrix, -1), axis, name)
    ]


def density(
    stock: Callable, op: Op, values: Sequence[Variable], *inputs: Variable, **kwargs: object
) -> Variable | Sequence[Variable]:
    """Return any distribution's log-density, checked for matrices as large as the value."""
    result, checks = stock(op, values, *inputs, **kwargs), []
    for factors, axis in square_parameters(op, inputs):
        value = values[0]
        if not isinstance(value.type, TensorType) or value.type.ndim < -axis:
            continue
        if value.type.shape[axis] != 1:
            position = value.type.ndim + axis
            checks += _fits(factors[0], order(factors), axis_length(value, axis), position)
            checks += _summand_checks(factors[0], position)
    return checked(result, checks)


def with_draw_checks(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Sequence[Variable]:
    """Return outputs whose draws raise, like densities, if a summand of a matrix stretches."""
    if not any(isinstance(v.type, RandomType) for v in inputs):
        return outputs

    def visit(node: Apply, operands: list[Variable]) -> Sequence[Variable] | None:
        draw, tied = node.outputs[-1], {}
        for factors, axis in square_parameters(node.op, operands):
            for factor in factors:
                checks = _summand_checks(factor, draw.type.ndim + axis, draw.name)
                tied[factor] = checked(factor, checks)
        operands = [tied.get(v, v) for v in operands]
        return None if operands == node.inputs else cloned(node, operands).outputs

    return rebuild(outputs, {v: v for v in inputs}, visit).of(outputs)


def kernel_factors(
    stock: Callable, kernel: object, X: TensorLike, Xs: TensorLike | None = None, diag: bool = False
) -> list[object]:
    """Return the terms of a sum or product of kernels, with each plain matrix checked."""
    terms = stock(kernel, X, Xs, diag)
    for i, factor in enumerate(vars(kernel)["_factor_list"]):
        if isinstance(factor, Variable) and factor.type.shape == (None, None):
            checks = []
            for axis, points in enumerate([X, X if Xs is None else Xs]):
                message = (
                    f"The kernel matrix `{_name(factor)}` has length {{0}} on axis {axis}, but "
                    f"there are {{1}} points. {ADVICE}"
                )
                message = describe.located(message, describe.calling_line())
                count = axis_length(as_tensor_variable(points), 0)
                checks += unstretched(message, axis_length(factor, axis), count)
            terms[i] = checked(terms[i], checks)
    return terms


@alignments.register(MvNormalRV)
def _multivariate_normal(op: MvNormalRV, node: Apply) -> Sequence[Alignment]:
    """The mean is as long as the covariance. PyMC counts on a refusal to stretch the latter."""
    found = list(alignments.dispatch(RandomVariable)(op, node))
    mean, cov = node.inputs[2:]
    if mean.type.shape[-1] is None or mean.type.shape[-1] != cov.type.shape[-1]:
        operands = (2, mean.type.ndim - 1), (3, cov.type.ndim - 1)
        found.append(Alignment(node.outputs[1].type.ndim - 1, operands, refusal=ADVICE))
    return found
