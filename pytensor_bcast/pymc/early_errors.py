"""Evaluate a log-density's checks early: before a sampler hides them, or freezing drops them."""

import warnings
from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor
from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant, Variable

from pytensor_bcast.analysis.regions import find_regions
from pytensor_bcast.ops.lengths import BroadcastError, UnstretchedLengths
from pytensor_bcast.pymc.data_history import history_of
from pytensor_bcast.pymc.faults import Faults
from pytensor_bcast.pymc.fixes import FORGOTTEN
from pytensor_bcast.specialize.hooks import HISTORY

#: The attribute in which a frozen model keeps, by variable, the errors that its source raised.
INHERITED = "_bcast_inherited_errors"


def has_unit_length(model: Model) -> bool:
    """Whether a container or a dim has length 1. If none has, the search for one is skipped."""
    data = (v for v in model.named_vars.values() if isinstance(v, SharedVariable))
    dims = (v for v in model.dim_lengths.values() if isinstance(v, SharedVariable))
    return any(1 in getattr(v.get_value(borrow=True), "shape", ()) for v in data) or any(
        v.get_value(borrow=True) == 1 for v in dims
    )


def _evaluator(inputs: Sequence[Variable], checks: Sequence[Variable]) -> Callable:
    """Compile checks for the Python linker, without rewrites. Errors omit PyTensor's details."""
    function = pytensor.function(
        list(inputs), list(checks), mode=Mode("py", "None"), on_unused_input="ignore"
    )

    def evaluate(*values: np.ndarray) -> None:
        try:
            function(*values)
        except BroadcastError as error:
            raise BroadcastError(str(error).partition("\nApply node")[0]) from None

    return evaluate


def _any_point(model: Model) -> dict[str, np.ndarray]:
    """Return values of the right shapes. PyMC's warnings about a poor start do not concern them."""
    with warnings.catch_warnings(action="ignore"):
        return model.initial_point(0)


def find_mistakes(model: Model) -> dict[str, str]:
    """Return the error of each variable whose log-density would stretch what it may not."""
    mistakes = dict(getattr(model, INHERITED, {}))
    if not has_unit_length(model):
        return mistakes
    factors = [*model.basic_RVs, *model.potentials]
    faults = Faults(model)
    # The log-density has no check for a forgotten container: only a call's guard has.
    faults.all = [fault for fault in faults.all if fault.fix == FORGOTTEN]
    for factor in factors if faults else ():
        if own := faults.select(outputs=[factor]):
            mistakes[factor.name] = str(own[0])
    point = None
    for factor, term in zip(factors, model.logp(factors, sum=False), strict=True):
        checks = [
            node.outputs[0]
            for node, region in find_regions([], [term]).items()
            if isinstance(node.op, UnstretchedLengths) and region.branch_of is None
        ]
        if checks:
            point = _any_point(model) if point is None else point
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
    for name, variable in frozen.named_vars.items():
        if isinstance(variable, Constant) and (history := history_of(model.named_vars.get(name))):
            setattr(variable.tag, HISTORY, history | {"dims": ()})
    if mistakes := _mistakes_if_any_density(model):
        # An error that the frozen model raises itself is not kept: `set_data` may still mend it.
        own = _mistakes_if_any_density(frozen)
        setattr(frozen, INHERITED, {k: text for k, text in mistakes.items() if k not in own})
    return frozen
