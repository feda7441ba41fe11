"""`check`: the shape checker for PyMC models."""

import warnings
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING

from pytensor_bcast.analysis.findings import distinct
from pytensor_bcast.compat import is_pymc_model
from pytensor_bcast.diagnostics.allow import Allow, allowed_names
from pytensor_bcast.ops.warning import StretchWarning

if TYPE_CHECKING:
    from pymc import Model


def check(model: "Model", *, allow: Allow = (), predictions: bool = False) -> None:
    """Check a PyMC model's shapes and dims, for the data that it holds.

    Nothing is compiled or sampled, and a healthy model gives no output.

    Parameters
    ----------
    model : pymc.Model
    allow : str, Variable or iterable of them
        The dims and variables that may stretch, or meet other dims. It silences no certain fault.
    predictions : bool, default False
        Check the model for ``pm.sample_posterior_predictive(..., predictions=True)``. Observed
        data, potentials and log-densities are then ignored, so the old outcome may stay.

    Raises
    ------
    BroadcastError
        It lists every certain fault, each with its variable, dims, lengths, line and fix.

    Warns
    -----
    StretchWarning
        For what is legal but suspect: two dims on one axis, an unknown length that stretches, one
        dim on two axes, and a group code of -1. Also for a fault in a branch that may not be taken.

    Examples
    --------
    >>> import pymc as pm
    >>> with pm.Model(coords={"school": ["A", "B", "C"], "group": ["all"]}) as model:
    ...     theta = pm.Normal("theta", dims="group")
    ...     y = pm.Normal("y", theta, observed=[4.0, 8.0, 0.0], dims="school")
    >>> check(model, allow="group")
    >>> with model:
    ...     twice = pm.Deterministic("twice", 2 * theta, dims="school")
    >>> check(model, allow="group")
    Traceback (most recent call last):
    pytensor_bcast.ops.lengths.BroadcastError: `twice`: it has length 1 on axis 0 (from `theta`)...
    """
    if not is_pymc_model(model):
        raise TypeError(
            f"check takes a PyMC model, but got a {type(model).__name__}. Use explain for a graph."
        )
    # These import PyMC.
    from pytensor_bcast.diagnostics.model_warnings import examine, names_to_allow
    from pytensor_bcast.pymc.faults import raise_faults

    allowed = _resolved(model, allowed_names(allow))
    _, faults, suspects = examine(model, predictions=predictions)
    # A filter that makes warnings errors must not hide the faults.
    with suppress(*[StretchWarning] * bool(faults)):
        for each in distinct(s for s in suspects if allowed.isdisjoint(names_to_allow(s))):
            if names := names_to_allow(each):
                each.fix += f" If it is meant, pass `allow={names[:1]}`."
            warnings.warn(str(each), StretchWarning, stacklevel=2)
    raise_faults(faults)


def _resolved(model: "Model", names: frozenset[str]) -> set[str]:
    """Return names as the model has them, which may be with the prefix of a nested model."""
    known = [*model.dim_lengths, *model.named_vars]
    found = set()
    for name in sorted(names):
        matches = {name, model.name_for(name) if model.prefix else name} & set(known)
        if not matches:
            close = [each for each in known if each.endswith(f"::{name}")]
            close = close or get_close_matches(name, known, n=1)
            hint = f" Did you mean `{close[0]}`?" if close else ""
            raise ValueError(
                f"`allow` names `{name}`, but the model has no such dim or variable.{hint}"
            )
        found |= matches
    return found
