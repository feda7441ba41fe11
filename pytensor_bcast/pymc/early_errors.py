"""Report a model's mistakes where its log-density cannot: before it runs, or after freezing."""

from collections.abc import Callable, Mapping, Sequence

import numpy as np
import pytensor
from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Constant, Variable

from pytensor_bcast.analysis.regions import find_regions
from pytensor_bcast.ops.lengths import BroadcastError, UnstretchedLengths
from pytensor_bcast.pymc.data_history import FIX, history_of
from pytensor_bcast.pymc.faults import Kind, find_faults, own_nodes
from pytensor_bcast.specialize.hooks import HISTORY

#: The attribute in which a frozen model keeps, by variable, the errors that its source raised.
INHERITED = "_bcast_inherited_errors"


def has_unit_length(model: Model) -> bool:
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


def find_mistakes(model: Model) -> dict[str, str]:
    """Return the error of each variable whose log-density would stretch what it may not."""
    mistakes = dict(getattr(model, INHERITED, {}))
    if not has_unit_length(model):
        return mistakes
    factors = [*model.basic_RVs, *model.potentials]
    if stale := [f for f in find_faults(model, {Kind.STALE}) if f.fix == FIX]:
        for factor in factors:
            nodes = own_nodes(model, [factor])
            if own := [fault for fault in stale if fault.node in nodes]:
                mistakes[factor.name] = str(own[0])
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
    for name, variable in frozen.named_vars.items():
        if isinstance(variable, Constant) and (history := history_of(model.named_vars.get(name))):
            setattr(variable.tag, HISTORY, history | {"dims": ()})
    if mistakes := _mistakes_if_any_density(model):
        # What the frozen model still finds for itself can be put right with `set_data`.
        own = _mistakes_if_any_density(frozen)
        setattr(frozen, INHERITED, {k: text for k, text in mistakes.items() if k not in own})
    return frozen
