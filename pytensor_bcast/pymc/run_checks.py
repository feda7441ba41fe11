"""Raise before sampling starts if it would stretch stale data, or its results cannot be stored."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from contextvars import ContextVar
from inspect import signature
from typing import Any

from pymc import Model, modelcontext
from pymc.backends.arviz import find_constants
from pymc.variational import Inference
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pytensor_bcast.analysis.findings import Kind
from pytensor_bcast.pymc import reuse
from pytensor_bcast.pymc.draw_batches import batching
from pytensor_bcast.pymc.early_errors import has_unit_length
from pytensor_bcast.pymc.error_context import listing_faults
from pytensor_bcast.pymc.faults import IN_DRAWS, Faults, raise_faults
from pytensor_bcast.pymc.model_registry import model_of
from pytensor_bcast.pymc.pickles import adopt_draws

#: The faults with which forward sampling would return numbers. The others fail at the first draw.
_SILENT = frozenset({Kind.STALE, Kind.MATRIX, Kind.WEIGHTS})
#: The faults with which xarray may refuse the results.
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


def _raise_if_lost(faults: Faults, groups: Sequence[Group], with_coords: bool = True) -> None:
    """Raise if xarray would find two lengths for one dim in a group."""
    model, axes = faults.model, faults.axes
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
    raise_faults(faults.select(_RECORDING, [model.named_vars[name] for name in lost]))


def before_sampling(model: Model, given: Arguments, with_data: bool = True) -> None:
    """Raise the faults that would stop a sampler, or keep its draws from being stored.

    Parameters
    ----------
    given : mapping
        The sampler's arguments, which say what it records.
    with_data : bool
        Whether it records the constant and the observed data too.
    """
    if not (faults := Faults(model)):
        return
    # A fault may affect only draws, so evaluate the log-density. Some samplers swallow its error.
    with suppress(NotImplementedError), listing_faults(model):
        model.compile_logp(mode="FAST_COMPILE")(model.initial_point(0))
    names = given.get("var_names")
    recorded = [v for v in model.unobserved_RVs if names is None or v.name in names]
    raise_faults(faults.select(IN_DRAWS, recorded, model.basic_RVs))
    if _is_labelled(given):
        raise_faults(faults.select({Kind.DIMS}, recorded))
        _raise_if_lost(faults, _data_groups(model) if with_data else [])


def sample(stock: Callable, *args: object, **kwargs: object) -> object:
    """Check the model, and then run a sampler of the posterior."""
    given = _arguments(stock, *args, **kwargs)
    before_sampling(modelcontext(given.get("model")), given)
    with reuse.offers():
        return stock(*args, **kwargs)


def fit(stock: Callable, inference: Inference, *args: object, **kwargs: object) -> object:
    """Check that an approximation's draws could be stored, and then fit it."""
    model = inference.approx.model
    if not kwargs.get("more_replacements") and (faults := Faults(model)):
        _raise_if_lost(faults, [_group(model, model.unobserved_RVs), *_data_groups(model)])
    with listing_faults(model):
        return stock(inference, *args, **kwargs)


def predictive(source: str, stock: Callable, *args: object, **kwargs: object) -> object:
    """Run predictive sampling. `forward_function` checks it, once it is known what is computed."""
    given = _arguments(stock, *args, **kwargs)
    model = modelcontext(given.get("model"))
    token = _predictive.set((model, given, source == "prior"))
    try:
        with listing_faults(model, IN_DRAWS), batching(source == "posterior"):
            return stock(*args, **kwargs)
    finally:
        _predictive.reset(token)


def forward_function(
    stock: Callable, outputs: list[Variable], *args: object, **kwargs: object
) -> object:
    """Compile the function of a predictive run, and check what it does not take from the trace."""
    function, _ = result = stock(outputs, *args, **kwargs)
    if (run := _predictive.get()) is None or not (faults := Faults(run[0])):
        return result
    model, given, is_prior = run
    names = {spec.variable.name for spec in function.maker.inputs if not spec.implicit}
    traced = [variable for name, variable in model.named_vars.items() if name in names]
    raise_faults(faults.select(_SILENT, outputs, traced))
    if _is_labelled(given):
        observed = set(model.observed_RVs) if is_prior else set()
        drawn = [_group(model, part) for part in (set(outputs) - observed, set(outputs) & observed)]
        # In the prior's groups, PyMC drops the coords that do not fit, and warns.
        _raise_if_lost(faults, drawn, with_coords=not is_prior)
        _raise_if_lost(faults, _data_groups(model, with_observed=not given.get("predictions")))
    return result


def compute_deterministics(stock: Callable, *args: object, **kwargs: object) -> object:
    """Check that deterministics fit their data and their dims, and then compute them."""
    given = _arguments(stock, *args, **kwargs)
    model, names = modelcontext(given.get("model")), given.get("var_names")
    if faults := Faults(model):
        outputs = [v for v in model.deterministics if names is None or v.name in names]
        raise_faults(faults.select(_SILENT, outputs, model.free_RVs))
        _raise_if_lost(faults, [_group(model, outputs)])
    with listing_faults(model, IN_DRAWS):
        return stock(*args, **kwargs)


def draw(
    stock: Callable, vars: Variable | Sequence[Variable], *args: object, **kwargs: object
) -> object:
    """Draw variables. Those of a model are checked as in predictive sampling."""
    given = vars if isinstance(vars, list | tuple) else [vars]
    outputs = [each for each in given if isinstance(each, Variable)]
    adopt_draws(outputs)
    if (model := model_of(ancestors(outputs)) or Model.get_context(error_if_none=False)) is None:
        return stock(vars, *args, **kwargs)
    if has_unit_length(model):
        raise_faults(Faults(model).select(_SILENT, outputs, ()))
    with listing_faults(model, IN_DRAWS):
        return stock(vars, *args, **kwargs)
