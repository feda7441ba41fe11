"""`scores`: each observation's score and the Hessian of a PyMC model, in one call."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from pytensor.graph.basic import Variable

from pytensor_bcast import state
from pytensor_bcast.analysis.describe import listed
from pytensor_bcast.compat import is_pymc_model
from pytensor_bcast.switch import enabled

if TYPE_CHECKING:
    from pymc import Model

    from pytensor_bcast.transforms.scores.labelled import Scores


def scores(
    model: "Model",
    at: Any,
    *,
    var_names: str | Iterable[str] | None = None,
    unconstrained: bool = False,
    prior: bool = True,
    hessian: bool = True,
    each_draw: bool = False,
) -> "Scores":
    """Return each observation's score and the Hessian of a PyMC model, labelled with its dims.

    A score is the gradient of one observation's log-likelihood. The Hessian is that of the
    log-posterior without the transforms' Jacobians, which `pm.find_MAP` maximises. Both are exact,
    and come from one function that is compiled to native code, whether or not acceleration is on.

    Parameters
    ----------
    model : pymc.Model
    at : dict, Dataset or the result of `pm.sample`
        A point, with each free variable under its own name or that of its transformed value. For a
        posterior, the derivatives are taken at its mean.
    var_names : str or iterable of str, optional
        The free variables to differentiate for. The default is all continuous ones. The others are
        held fixed.
    unconstrained : bool, default False
        Whether to differentiate for transformed values, such as ``sigma_log__``. A variable whose
        transform drops elements, as a simplex's does, is always treated so.
    prior : bool, default True
        Whether the Hessian includes the priors and the potentials.
    hessian : bool, default True
        False leaves the Hessian out, for a model with an Op that has no second derivative.
    each_draw : bool, default False
        Whether to take the derivatives at every draw. All results then have the posterior's dims
        in front.

    Returns
    -------
    Scores
        It has `scores` and `hessian` by variable, `score_matrix` and `hessian_matrix`, and the
        methods `sandwich` and `influence`.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model(coords={"day": ["Mon", "Tue", "Wed"]}) as model:
    ...     rate = pm.HalfFlat("rate")
    ...     visits = pm.Poisson("visits", rate, observed=[1, 2, 9], dims="day")
    >>> fit = scores(model, {"rate": 4.0})
    >>> fit.scores["visits"]["rate"].to_series().to_dict()
    {'Mon': -0.75, 'Tue': -0.5, 'Wed': 1.25}
    >>> fit.hessian["rate"]["rate"].item()
    -0.75
    >>> fit.influence().idxmax("observation").item()
    'visits[Wed]'
    """
    if not is_pymc_model(model):
        raise TypeError(f"scores takes a PyMC model first, but got a {type(model).__name__}.")
    if not model.observed_RVs:
        raise ValueError("This model has no observed variable, so it has no scores.")
    # These import PyMC and xarray.
    from pytensor_bcast.pymc.early_errors import raise_mistakes
    from pytensor_bcast.transforms.scores.columns import Columns
    from pytensor_bcast.transforms.scores.labelled import labelled
    from pytensor_bcast.transforms.scores.points import Points

    chosen = _chosen(model, var_names)
    with enabled(specialize=state.switches.specialize, accelerate=True):
        raise_mistakes(model)
        points = Points(model, at, each_draw)
        transformed = {rv for rv in model.free_RVs if unconstrained or points.is_reshaped(rv)}
        columns = Columns(model, chosen, transformed, prior, hessian)
        found = [columns.at(values) for values in points.values(transformed)]
    return labelled(model, points, columns.names, found)


def _chosen(model: "Model", names: str | Iterable[str] | None) -> Sequence[Variable]:
    continuous = {rv.name: rv for rv in model.free_RVs if rv.dtype.startswith("float")}
    names = [names] if isinstance(names, str) else list(continuous if names is None else names)
    if not continuous:
        raise ValueError("This model has no continuous free variable to differentiate for.")
    if not names or not all(name in continuous for name in names):
        known = listed(f"`{name}`" for name in continuous)
        raise ValueError(f"var_names is {names}, but the continuous free variables are {known}.")
    return [continuous[name] for name in dict.fromkeys(names)]
