"""Refuse to stretch a parameter that gives a distribution's support its length.

A covariance, precision or kernel matrix of 1 by 1 that stood for a larger one would have its
log-determinant counted once, and would give draws whose entries are all the same. Stock refuses it
only when the lengths are unknown. One weight for three categories would give a density that does
not integrate to 1.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from pymc import Model
from pymc.distributions.distribution import SymbolicRandomVariable
from pymc.distributions.mixture import _BaseMixtureRV
from pymc.distributions.multivariate import DirichletMultinomialRV, KroneckerNormalRV
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import walk
from pytensor.scalar import Add, Mul, Sub, TrueDiv
from pytensor.tensor import TensorLike, TensorType, as_tensor_variable, mul
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.basic import DirichletRV, MultinomialRV, MvNormalRV
from pytensor.tensor.random.op import RandomVariable
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.utils import _parse_gufunc_signature

from pytensor_bcast.analysis import describe, rules  # noqa: F401 (registers the rules)
from pytensor_bcast.analysis.registry import Alignment, alignments
from pytensor_bcast.graphs import cloned, op_of, rebuild, scalar_op_of
from pytensor_bcast.ops.checked import checked
from pytensor_bcast.ops.lengths import axis_length, literal
from pytensor_bcast.pymc import fixes
from pytensor_bcast.pymc.model_registry import line_of
from pytensor_bcast.pymc.shapes import from_values
from pytensor_bcast.pymc.stretch_checks import UNNAMED, unstretched


class Support(NamedTuple):
    """An axis of a distribution's support, and the parameters that give it its length."""

    #: The axis of a draw, counted from the right.
    axis: int
    #: The parameters' positions among the inputs. Several matrices form a Kronecker product.
    positions: Sequence[int]
    #: What an entry of the parameter is called, or None if the parameter is a square matrix.
    noun: str | None = None
    #: The positions of the parameters that have this axis too but may stretch, such as the mean.
    means: Sequence[int] = ()

    @property
    def fix(self) -> str:
        return fixes.CATEGORIES if self.noun else fixes.MATRIX

    def length(self, inputs: Sequence[Variable]) -> Variable | None:
        """Return the length that the parameters give, or None if it cannot be 1."""
        factors = [inputs[i] for i in self.positions]
        if not all(
            isinstance(v.type, TensorType) and v.type.shape[-1] in (None, 1) for v in factors
        ):
            return None
        lengths = [axis_length(factor, -1) for factor in factors]
        return mul(*lengths) if lengths[1:] else lengths[0]


def supports(op: Any, n_inputs: int) -> Iterator[Support]:
    """Yield the axes of a distribution's support that a matrix or a vector of weights gives.

    A matrix is recognised by the signature, as in ``(n),(n,n)->(n)``.
    """
    positions: Sequence[int] = ()
    if isinstance(op, DirichletRV | MultinomialRV | DirichletMultinomialRV):
        noun = "weight" if isinstance(op, MultinomialRV) else "concentration"
        yield Support(-1, [n_inputs - 1], noun)
    elif isinstance(op, KroneckerNormalRV):
        yield Support(-1, range(4, n_inputs), means=[2])
    elif isinstance(op, RandomVariable):
        positions = range(2, n_inputs)
    elif isinstance(op, SymbolicRandomVariable) and getattr(op, "extended_signature", None):
        # A class that is only registered as one has no signature.
        (_, _, positions), _ = op.get_input_output_type_idxs(op.extended_signature)
    if positions and op.signature and op.ndim_supp and not isinstance(op, _BaseMixtureRV):
        cores, (labels, *_) = _parse_gufunc_signature(op.signature)
        found = [(i, core) for i, core in zip(positions, cores, strict=False) if i < n_inputs]
        means = [i for i, core in found if core == labels and len(set(core)) == len(core)]
        for i, core in found:
            if len(core) == 2 and core[0] == core[1] and core[0] in labels:
                yield Support(labels.index(core[0]) - len(labels), [i], means=means)


def _name(parameter: Variable) -> str:
    return literal(describe.operand_name(parameter))


def weight_checks(weights: Variable, count: Variable, noun: str, parts: str) -> list[Variable]:
    """Return a check that one weight does not stand for `count`. A static length needs none."""
    if not weights.type.ndim or weights.type.shape[-1] is not None:
        return []
    axis = weights.type.ndim - 1
    message = (
        f"The {noun}s `{_name(weights)}` of {UNNAMED} have length {{0}} on axis {axis}, but there "
        f"are {{1}} {parts}. They are never stretched, since the density would not integrate to 1. "
        f"Give one {noun} for each of the {parts}."
    )
    return unstretched(message, axis_length(weights, axis), count)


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


def _matrix_checks(
    matrix: Variable, own: Variable | None, whole: Variable, axis: int, name: str | None = None
) -> list[Variable]:
    subject = f"`{literal(name)}`" if name else UNNAMED
    message = (
        f"The matrix `{_name(matrix)}` of {subject} has length {{0}}, but must match length {{1}} "
        f"on axis {axis}. {fixes.MATRIX}"
    )
    return unstretched(message, own, whole)


def _summand_checks(matrix: Variable, axis: int, name: str | None = None) -> list[Variable]:
    """Return checks that no summand of a matrix stretches. `axis` is the one of the draw."""
    return [
        check
        for each in _summands(matrix)
        for i in (-2, -1)
        for check in _matrix_checks(each, axis_length(each, i), axis_length(matrix, -1), axis, name)
    ]


def density_checks(
    op: Op, values: Sequence[Variable], inputs: Sequence[Variable]
) -> list[Variable]:
    """Return checks that a distribution's matrices and weights are as long as its value."""
    checks = []
    for support in supports(op, len(inputs)):
        value, first = values[0], inputs[support.positions[0]]
        if not isinstance(value.type, TensorType) or value.type.ndim < -support.axis:
            continue
        axis, length = value.type.ndim + support.axis, axis_length(value, support.axis)
        if support.noun:
            checks += weight_checks(first, length, support.noun, "categories")
        elif value.type.shape[axis] != 1:
            checks += _matrix_checks(first, support.length(inputs), length, axis)
            checks += _summand_checks(first, axis)
    return checks


def dim_checks(model: Model, rv: Variable) -> list[Variable]:
    """Return checks that a free variable's matrix or weights are as long as its dim.

    PyMC takes the support's lengths from the parameters and ignores the dims. The variable would
    then have length 1, and stretch wherever it is used.
    """
    dims, inputs, checks = model.named_vars_to_dims.get(rv.name, ()), rv.owner.inputs, []
    for support in supports(rv.owner.op, len(inputs)) if len(dims) == rv.type.ndim else ():
        dim = dims[support.axis]
        message = (
            f"The parameter `{_name(inputs[support.positions[0]])}` of `{literal(rv.name or '')}` "
            f"has length {{0}}, but its dim `{literal(str(dim))}` has length {{1}}. {support.fix}"
        )
        message = describe.located(message, line_of(model, rv))
        checks += unstretched(message, support.length(inputs), model.dim_lengths.get(dim))
    return from_values(model, checks)


def with_draw_checks(inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Sequence[Variable]:
    """Return outputs whose draws raise, like densities, if a summand of a matrix stretches."""
    if not any(isinstance(v.type, RandomType) for v in inputs):
        return outputs

    def visit(node: Apply, operands: list[Variable]) -> Sequence[Variable] | None:
        draw, operands = node.outputs[-1], list(operands)
        for support in supports(node.op, len(operands)):
            for i in () if support.noun else support.positions:
                checks = _summand_checks(operands[i], draw.type.ndim + support.axis, draw.name)
                operands[i] = checked(operands[i], checks)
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
                    f"there are {{1}} points. {fixes.MATRIX}"
                )
                message = describe.located(message, describe.calling_line())
                count = axis_length(as_tensor_variable(points), 0)
                checks += unstretched(message, axis_length(factor, axis), count)
            terms[i] = checked(terms[i], checks)
    return terms


@alignments.register(MvNormalRV)
def _multivariate_normal(op: MvNormalRV, node: Apply) -> Sequence[Alignment]:
    """Require the mean to be as long as the covariance, which PyMC expects not to stretch."""
    found = list(alignments.dispatch(RandomVariable)(op, node))
    mean, cov = node.inputs[2:]
    if mean.type.shape[-1] is None or mean.type.shape[-1] != cov.type.shape[-1]:
        operands = (2, mean.type.ndim - 1), (3, cov.type.ndim - 1)
        found.append(Alignment(node.outputs[1].type.ndim - 1, operands, refusal=fixes.MATRIX))
    return found
