"""Refuse a derived log-density in which a draw stretches: its copies are not independent.

PyMC's own guards look at static types only. The checks here are read off the graph as the user
built it, before any rewrite can drop the broadcast, and are tied to the finished density.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence

from pymc.logprob.abstract import MeasurableOp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.graph.basic import Apply, Variable
from pytensor.scan.op import Scan
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast.analysis import describe, messages
from pytensor_bcast.analysis.scope import Constraint, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.analysis.walk import may_broadcast
from pytensor_bcast.ops.lengths import literal
from pytensor_bcast.pymc.draw_paths import random_paths
from pytensor_bcast.pymc.fixes import COPIES
from pytensor_bcast.pymc.shapes import has_draws
from pytensor_bcast.pymc.stretch_checks import UNNAMED, GraphLengths, unstretched, with_checks


def _is_derived(node: Apply) -> bool:
    """Whether PyMC works out a node's density from the graph, and has no formula for it."""
    return not isinstance(node.op, MeasurableOp) or getattr(node.op, "inline_logprob", False)


def random_operands(
    scope: Scope, roots: Sequence[Variable], valued: Collection[Variable], drawn: Iterable[Variable]
) -> Iterator[tuple[Constraint, Variable, Length]]:
    """Yield each broadcast that has a random operand, with that operand and its length."""
    for node, random in reversed(random_paths(roots, valued, drawn).items()):
        if not _is_derived(node):
            continue
        for constraint in scope.constraints.get(node, ()):
            for position, axis in constraint.alignment.operands if constraint.alignment else ():
                if (operand := node.inputs[position]) in random:
                    yield constraint, operand, scope.shape(operand)[axis]
        if (inner := scope.inner.get(node)) is not None and inner.graph is not None:
            sources = zip(inner.inputs, inner.graph.sources, strict=True)
            passed = [v for v, i in sources if i is not None and node.inputs[i] in random]
            # Each output of a step gets a density of its own.
            outputs = inner.outputs if isinstance(node.op, Scan) else ()
            yield from random_operands(inner, inner.outputs, outputs, passed)


def _checks(rv: Variable, valued: Collection[Variable]) -> list[Variable]:
    """Return the checks that no draw behind `rv` stretches."""
    if rv.owner is None or isinstance(rv.owner.op, RandomVariable):
        return []
    if not may_broadcast(filter(_is_derived, random_paths([rv], valued))):
        return []
    lengths = GraphLengths([rv])
    symbols, checks, seen = lengths.symbols, [], set()
    for constraint, operand, own in random_operands(lengths.scope, [rv], valued, ()):
        if own.atoms & symbols.constant_atoms:
            continue
        for atom in symbols.each_atom(constraint.result.atoms & ~own.atoms):
            if (own, atom) not in seen:
                seen.add((own, atom))
                operation = literal(describe.operation_name(constraint.node))
                message = (
                    f"The log-density of {UNNAMED} cannot be derived: the draw "
                    f"`{literal(describe.operand_name(operand, depth=0))}` has length {{0}} on "
                    f"axis {constraint.axis}, and {operation} "
                    f"would stretch it to length {{1}}{lengths.origin(atom)}. {COPIES}"
                )
                message = describe.located(message, messages.source_line(constraint))
                checks += unstretched(message, lengths.scalar(own), lengths.scalar(atom))
    return checks


def _checked(density: Variable, checks: Sequence[Variable]) -> Variable:
    return with_checks(density, [(None, check) for check in checks if not has_draws(check)])


def add_checks(
    terms: dict[Variable, Variable],
    rv_values: Mapping[Variable, Variable],
    transforms: Mapping[Variable, object],
) -> None:
    """Make log-density terms raise if a draw stretches. Terms and transforms go by their values."""
    for rv, value in rv_values.items():
        checks = _checks(rv, rv_values)
        if any(map(has_draws, checks)):
            checks = replace_rvs_by_values(
                checks,
                rvs_to_values=rv_values,
                rvs_to_transforms={k: transforms.get(v) for k, v in rv_values.items()},
            )
        terms[value] = _checked(terms[value], checks)


def checked_density(stock: Callable, rv: Variable, *args: object, **kwargs: object) -> Variable:
    """Return `logp`, `logcdf`, `logccdf` or `icdf`, with a check that no draw stretches."""
    density = stock(rv, *args, **kwargs)
    checks = _checks(rv, ())
    return _checked(density, checks) if checks else density
