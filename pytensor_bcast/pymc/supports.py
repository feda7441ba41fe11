"""Refuse a free variable whose matrix or weights have length 1 where its dim is longer.

PyMC takes the support's lengths from the parameters and ignores the dims, so the variable would
have length 1, and stretch wherever it is used.
"""

from collections.abc import Iterator, Sequence

from pymc import Model
from pymc.distributions.multivariate import DirichletMultinomialRV
from pytensor.graph.basic import Variable
from pytensor.tensor.random.basic import DirichletRV, MultinomialRV

from pytensor_bcast.analysis import describe
from pytensor_bcast.ops.lengths import literal
from pytensor_bcast.pymc import covariances
from pytensor_bcast.pymc.model_lines import line_of
from pytensor_bcast.pymc.shapes import from_values
from pytensor_bcast.pymc.stretch_checks import unstretched


def _sources(rv: Variable) -> Iterator[tuple[Sequence[Variable], int, str]]:
    """Yield the parameters that give an axis of the support, the axis and the fix."""
    op, inputs = rv.owner.op, rv.owner.inputs
    for factors, axis in covariances.square_parameters(op, inputs):
        yield factors, axis, covariances.ADVICE
    if isinstance(op, DirichletRV | MultinomialRV | DirichletMultinomialRV):
        yield inputs[-1:], -1, "It is never stretched: give it one entry for each category."


def support_checks(model: Model, rv: Variable) -> list[Variable]:
    """Return the checks for one of a model's free variables, in terms of the values."""
    dims, checks = model.named_vars_to_dims.get(rv.name, ()), []
    for parameters, axis, fix in _sources(rv) if len(dims) == rv.type.ndim else ():
        message = (
            f"The parameter `{literal(describe.operand_name(parameters[0]))}` of "
            f"`{literal(rv.name or '')}` has length {{0}}, but its dim `{literal(str(dims[axis]))}`"
            f" has length {{1}}. {fix}"
        )
        message = describe.located(message, line_of(model, rv))
        checks += unstretched(
            message, covariances.order(parameters), model.dim_lengths.get(dims[axis])
        )
    return from_values(model, checks)
