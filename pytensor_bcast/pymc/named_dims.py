"""Keep `pymc.dims` strict: in a log-density, too, one dim name has one length.

PyMC lowers xtensor while it derives a density, where a check next to a draw would stop it. So the
checks are read off the model's own graph, and are tied to the finished terms.
"""

from collections.abc import Iterator, Mapping

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between
from pytensor.xtensor.basic import XOp
from pytensor.xtensor.shape import Transpose
from pytensor.xtensor.vectorization import XRV

from pytensor_bcast.analysis import messages
from pytensor_bcast.analysis.xtensor_rules import one_length
from pytensor_bcast.ops.checked import carries_checks, checked
from pytensor_bcast.ops.lengths import EqualLengths, axis_length, literal
from pytensor_bcast.pymc.shapes import has_draws
from pytensor_bcast.pymc.stretch_checks import GraphLengths


def _equal(message: str, lengths: list[Variable | None]) -> Iterator[Variable]:
    """Yield a check that lengths are equal, if all can be read without a draw."""
    readable = [n for n in lengths if n is not None and not has_draws(n)]
    if readable == lengths:
        yield EqualLengths(message).output(*readable)


def _graph_checks(
    lengths: GraphLengths, rv: Variable, others: list[Variable]
) -> Iterator[Variable]:
    for node in applys_between(others, [rv]):
        if isinstance(node.op, XOp):
            for constraint in lengths.scope.constraints.get(node, ()):
                if not constraint.conditional:
                    scalars = list(map(lengths.scalar, constraint.lengths))
                    yield from _equal(messages.message(constraint), scalars)


def _value_checks(lengths: GraphLengths, rv: Variable, value: Variable) -> Iterator[Variable]:
    """Yield checks that a value has its variable's batch dims. A transform may change others."""
    node = rv.owner
    while node is not None and isinstance(node.op, Transpose):
        node = node.inputs[0].owner
    if node is None or not isinstance(node.op, XRV):
        return
    for axis, dim in enumerate(getattr(value.type, "dims", ())):
        if dim in rv.type.dims and dim not in node.op.core_dims[1]:
            own = rv.type.dims.index(dim)
            if rv.type.shape[own] is None or value.type.shape[axis] is None:
                message = (
                    f"The distribution of `{literal(rv.name or 'a variable')}` has length {{0}}, "
                    f"but its value has length {{1}}. {literal(one_length(dim))}"
                )
                scalars = [lengths.scalar(lengths.of(rv, own)), axis_length(value, axis)]
                yield from _equal(message, scalars)


def add_checks(terms: dict[Variable, Variable], rv_values: Mapping[Variable, Variable]) -> None:
    """Make log-density terms, given by their values, raise if one dim name has two lengths."""
    rvs = list(rv_values)
    if not any(isinstance(node.op, XOp) for node in applys_between([], rvs)):
        return
    lengths = GraphLengths(rvs)
    for rv, value in rv_values.items():
        others = [other for other in rvs if other is not rv]
        checks = [*_graph_checks(lengths, rv, others), *_value_checks(lengths, rv, value)]
        if carries_checks(terms[value]):
            terms[value] = checked(terms[value], checks)
