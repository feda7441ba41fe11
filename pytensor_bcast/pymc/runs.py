"""Raise before a run starts if it would stretch stale data, or be lost when it is recorded."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from inspect import signature
from typing import Any

from pymc import Model, modelcontext
from pymc.backends.arviz import find_constants
from pymc.variational import Inference
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc.dim_names import ModelAxes
from pytensor_bcast.pymc.early_errors import has_unit_length
from pytensor_bcast.pymc.faults import (
    Kind,
    all_faults,
    distinct,
    find_faults,
    listing,
    raise_faults,
)
from pytensor_bcast.pymc.naming import IN_DRAWS, naming_faults
from pytensor_bcast.pymc.owners import owner_of
from pytensor_bcast.pymc.pickles import adopt_draws

#: The faults with which forward work would give numbers. The others fail at the first draw.
_SILENT = frozenset({Kind.STALE, Kind.MATRIX, Kind.WEIGHTS})
_RECORDING = frozenset({Kind.DIMS, Kind.DATA, Kind.OBSERVED})

#: A call's arguments by name.
Arguments = Mapping[str, Any]
#: The arrays of one group of the results, by the name under which they are recorded.
Group = Mapping[str, Variable]

#: The predictive run that is under way: its model, its arguments, and whether it is the prior's.
_predictive: ContextVar[tuple[Model, Arguments, bool] | None] = ContextVar("run", default=None)


def _arguments(stock: Callable, *args: object, **kwargs: object) -> Arguments:
    return {**kwargs, **signature(stock).bind(*args, **kwargs).arguments}


def _is_labelled(given: Arguments) -> bool:
    """Whether a run's results get the model's own dims and coords."""
    own = {"dims", "coords"}.isdisjoint(given.get("idata_kwargs") or ())
    return own and given.get("return_inferencedata", True)


def _group(model: Model, variables: Iterable[Variable]) -> Group:
    chosen = set(variables)
    return {name: variable for name, variable in model.named_vars.items() if variable in chosen}


def _data_groups(model: Model, with_observed: bool = True) -> list[Group]:
    observed = {rv.name: model.rvs_to_values[rv] for rv in model.observed_RVs if with_observed}
    return [observed, {name: model.named_vars[name] for name in find_constants(model)}]


def _raise_if_lost(model: Model, groups: Sequence[Group], with_coords: bool = True) -> None:
    """Raise if xarray would find two lengths for one dim in a group."""
    axes = ModelAxes(model)
    lost: set[str] = set()
    for group in groups:
        on_dim: dict[str, dict[str, int]] = {}
        for name, variable in group.items():
            dims = model.named_vars_to_dims.get(name, ())
            for dim, axis in zip(dims, axes.of(variable), strict=False):
                if dim is not None and axis.length is not None:
                    on_dim.setdefault(dim, {})[name] = axis.length
        for dim, lengths in on_dim.items():
            coords = model.coords.get(dim) if with_coords else None
            if len({*lengths.values(), *([] if coords is None else [len(coords)])}) > 1:
                lost.update(lengths)
    if lost:
        raise_faults(model, _RECORDING, lost)


def _raise_in_graph(
    model: Model, outputs: Iterable[Variable], given: Collection[Variable], kinds: Collection[Kind]
) -> None:
    """Raise the faults in what is computed between `given` and `outputs`."""
    computed = set(ancestors(outputs, given)).difference(given)
    nodes = {variable.owner for variable in computed}
    # An observed variable's own faults are with its data, which no draw reads.
    names = _group(model, computed.difference(model.observed_RVs))
    faults = distinct(
        fault
        for fault in all_faults(ModelAxes(model))
        if fault.kind in kinds and (fault.node in nodes if fault.node else fault.variable in names)
    )
    if faults:
        raise BroadcastError(listing(faults))


def before_sampling(model: Model, given: Arguments, with_data: bool = True) -> None:
    """Raise what would stop a sampler, or lose its draws.

    Parameters
    ----------
    given : mapping
        The sampler's arguments, which say what it records.
    with_data : bool
        Whether it records the constant and the observed data too.
    """
    if not find_faults(model):
        return
    # Only a draw may have the fault, so the log-density decides. Some samplers swallow its error.
    with suppress(NotImplementedError), naming_faults(model):
        model.compile_logp(mode="FAST_COMPILE")(model.initial_point(0))
    names = given.get("var_names")
    recorded = [v for v in model.unobserved_RVs if names is None or v.name in names]
    _raise_in_graph(model, recorded, model.basic_RVs, IN_DRAWS)
    if _is_labelled(given):
        raise_faults(model, {Kind.DIMS}, _group(model, recorded))
        _raise_if_lost(model, _data_groups(model) if with_data else [])


def sample(stock: Callable, *args: object, **kwargs: object) -> object:
    """Run a sampler of the posterior, once the model is found fit for it."""
    given = _arguments(stock, *args, **kwargs)
    before_sampling(modelcontext(given.get("model")), given)
    return stock(*args, **kwargs)


def fit(stock: Callable, inference: Inference, *args: object, **kwargs: object) -> object:
    """Fit an approximation, once it is found that its draws could be recorded."""
    model = inference.approx.model
    if not kwargs.get("more_replacements") and find_faults(model, _RECORDING):
        _raise_if_lost(model, [_group(model, model.unobserved_RVs), *_data_groups(model)])
    with naming_faults(model):
        return stock(inference, *args, **kwargs)


def predictive(source: str, stock: Callable, *args: object, **kwargs: object) -> object:
    """Run predictive sampling. `forward_function` checks it, once it is known what is computed."""
    given = _arguments(stock, *args, **kwargs)
    model = modelcontext(given.get("model"))
    token = _predictive.set((model, given, source == "prior"))
    try:
        with naming_faults(model, IN_DRAWS):
            return stock(*args, **kwargs)
    finally:
        _predictive.reset(token)


def forward_function(
    stock: Callable, outputs: list[Variable], *args: object, **kwargs: object
) -> object:
    """Compile the function of a predictive run, and check what it does not take from the trace."""
    function, _ = result = stock(outputs, *args, **kwargs)
    if (run := _predictive.get()) is None or not find_faults(run[0]):
        return result
    model, given, is_prior = run
    names = {spec.variable.name for spec in function.maker.inputs if not spec.implicit}
    traced = [variable for name, variable in model.named_vars.items() if name in names]
    _raise_in_graph(model, outputs, traced, _SILENT)
    if _is_labelled(given):
        observed = set(model.observed_RVs) if is_prior else set()
        drawn = [_group(model, part) for part in (set(outputs) - observed, set(outputs) & observed)]
        # In the prior's groups, PyMC drops the coords that do not fit, and warns.
        _raise_if_lost(model, drawn, with_coords=not is_prior)
        _raise_if_lost(model, _data_groups(model, with_observed=not given.get("predictions")))
    return result


def compute_deterministics(stock: Callable, *args: object, **kwargs: object) -> object:
    """Compute deterministics, once they are found to fit their data and their dims."""
    given = _arguments(stock, *args, **kwargs)
    model, names = modelcontext(given.get("model")), given.get("var_names")
    if find_faults(model):
        outputs = [v for v in model.deterministics if names is None or v.name in names]
        _raise_in_graph(model, outputs, model.free_RVs, _SILENT)
        _raise_if_lost(model, [_group(model, outputs)])
    with naming_faults(model, IN_DRAWS):
        return stock(*args, **kwargs)


def draw(
    stock: Callable, vars: Variable | Sequence[Variable], *args: object, **kwargs: object
) -> object:
    """Draw variables. Those of a model are checked as in predictive sampling."""
    given = vars if isinstance(vars, list | tuple) else [vars]
    outputs = [each for each in given if isinstance(each, Variable)]
    adopt_draws(outputs)
    if (model := owner_of(ancestors(outputs))) is None:
        return stock(vars, *args, **kwargs)
    if has_unit_length(model) and find_faults(model, _SILENT):
        _raise_in_graph(model, outputs, (), _SILENT)
    with naming_faults(model, IN_DRAWS):
        return stock(vars, *args, **kwargs)
