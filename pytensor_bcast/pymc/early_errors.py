"""Report a model's mistakes where its log-density cannot: before it runs, or after freezing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cache, wraps

import numpy as np
import pytensor
from pymc import Model
from pymc.distributions.distribution import SymbolicRandomVariable
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Apply, Variable
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast.analysis.regions import find_regions
from pytensor_bcast.ops.lengths import BroadcastError, FitLengths, UnstretchedLengths, literal
from pytensor_bcast.pymc.shapes import has_draws
from pytensor_bcast.pymc.stretch_checks import GraphLengths, open_axes_of, unstretched
from pytensor_bcast.pymc.values import FREE

#: The attribute in which a frozen model keeps, by variable, the errors that its source raised.
INHERITED = "_bcast_inherited_errors"


def _has_unit_length(model: Model) -> bool:
    """Whether a container or a dim has length 1. If not, the work here is not worth its time."""
    data = (v for v in model.named_vars.values() if isinstance(v, SharedVariable))
    dims = (v for v in model.dim_lengths.values() if isinstance(v, SharedVariable))
    return any(1 in getattr(v.get_value(borrow=True), "shape", ()) for v in data) or any(
        v.get_value(borrow=True) == 1 for v in dims
    )


def _evaluator(inputs: Sequence[Variable], checks: Sequence[Variable]) -> Callable:
    """Compile checks so that they start at once, draw nothing, and raise a bare error."""
    function = pytensor.function(
        list(inputs), list(checks), mode=Mode("py", "None"), on_unused_input="ignore"
    )

    def evaluate(*values: np.ndarray) -> None:
        try:
            function(*values)
        except BroadcastError as error:
            raise BroadcastError(str(error).partition("\nApply node")[0]) from None

    return evaluate


def _distribution_nodes(rv: Variable, model: Model) -> Iterator[Apply]:
    """Yield a variable's node and those of the unregistered distributions that it is made of."""
    if rv.owner is not None and isinstance(rv.owner.op, RandomVariable | SymbolicRandomVariable):
        yield rv.owner
        for part in rv.owner.inputs:
            if part not in model.rvs_to_values:
                yield from _distribution_nodes(part, model)


def _shape_checks(model: Model) -> list[Variable]:
    """Return checks that no parameter is longer than a free variable of length 1."""
    lengths, checks = GraphLengths(model.free_RVs), []
    fits = [c for c in lengths.scope.analysis.constraints if c.check is FitLengths]
    for rv in model.free_RVs:
        nodes = set(_distribution_nodes(rv, model))
        for axis in open_axes_of(rv):
            own, atoms = lengths.of(rv, axis), 0
            for constraint in fits:
                if constraint.lengths[0] is own and lengths.place(constraint)[0] in nodes:
                    for length in constraint.lengths:
                        atoms |= length.atoms & ~own.atoms
            for atom in lengths.symbols.each_atom(atoms):
                message = (
                    f"The value of `{literal(rv.name)}` has length {{0}} on axis {axis}"
                    f"{lengths.origin(own)}, but its distribution has length {{1}} there"
                    f"{lengths.origin(atom)}. {FREE}"
                )
                checks += unstretched(message, lengths.scalar(own), lengths.scalar(atom))
    return [check for check in checks if not has_draws(check)]


def initial_point_fn(stock: Callable, *, model: Model, **kwargs: object) -> Callable:
    """Make a function for initial points that first checks the free variables' lengths.

    It runs before any log-density, and would otherwise fail without naming the variable.
    """
    function = stock(model=model, **kwargs)
    checker = cache(lambda: _evaluator([], _shape_checks(model)))

    @wraps(function)
    def checked_function(*args: object, **kwargs: object) -> dict[str, np.ndarray]:
        if _has_unit_length(model):
            checker()()
        return function(*args, **kwargs)

    return checked_function


def find_mistakes(model: Model) -> dict[str, str]:
    """Return the error of each variable whose log-density would stretch what it may not."""
    mistakes = dict(getattr(model, INHERITED, {}))
    if not _has_unit_length(model):
        return mistakes
    factors = [*model.basic_RVs, *model.potentials]
    point = None
    for factor, term in zip(factors, model.logp(factors, sum=False), strict=True):
        checks = [
            node.outputs[0]
            for node, region in find_regions([], [term]).items()
            if isinstance(node.op, UnstretchedLengths) and region.branch_of is None
        ]
        if checks:
            point = model.initial_point(0) if point is None else point
            try:
                _evaluator(model.value_vars, checks)(*(point[v.name] for v in model.value_vars))
            except BroadcastError as error:
                mistakes[factor.name] = str(error)
    return mistakes


def raise_mistakes(model: Model) -> None:
    """Raise the first error that `find_mistakes` finds, if any."""
    for message in find_mistakes(model).values():
        raise BroadcastError(message)


def _mistakes_if_any_density(model: Model) -> Mapping[str, str]:
    try:
        return find_mistakes(model)
    except BroadcastError as error:
        return dict.fromkeys(model.named_vars, str(error))
    except (NotImplementedError, RuntimeError, TypeError, ValueError):
        return {}  # A model without a log-density may still be frozen, to draw from it.


def freeze(stock: Callable, model: Model, *args: object, **kwargs: object) -> Model:
    """Freeze a model and keep its errors: a frozen length of 1 looks declared, and stretches."""
    frozen = stock(model, *args, **kwargs)
    if mistakes := _mistakes_if_any_density(model):
        # What the frozen model still finds for itself can be put right with `set_data`.
        own = _mistakes_if_any_density(frozen)
        setattr(frozen, INHERITED, {k: text for k, text in mistakes.items() if k not in own})
    return frozen
