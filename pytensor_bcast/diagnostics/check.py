"""`check`: the shape checker for PyMC models."""

import warnings
from contextlib import suppress
from difflib import get_close_matches
from typing import TYPE_CHECKING

from pytensor_bcast.compat import is_pymc_model
from pytensor_bcast.diagnostics.allow import Allow, allowed_names
from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.ops.warning import StretchWarning

if TYPE_CHECKING:
    from pymc import Model


def check(model: "Model", *, allow: Allow = ()) -> None:
    """Check a PyMC model's shapes and dims, for the data that it holds.

    Nothing is compiled or sampled, and a healthy model gives no output.

    Parameters
    ----------
    model : pymc.Model
    allow : str, Variable or iterable of them
        The dims and variables that may stretch, or meet other dims. It silences no fault.

    Raises
    ------
    BroadcastError
        It lists every certain fault, each with its variable, dims, lengths, line and fix.

    Warns
    -----
    StretchWarning
        For what is legal but suspect: two dims on one axis, an unknown length that stretches, and
        one dim on two axes.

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
    from pytensor_bcast.diagnostics.suspects import find_suspects
    from pytensor_bcast.pymc.dim_names import ModelAxes
    from pytensor_bcast.pymc.fault_finder import all_faults
    from pytensor_bcast.pymc.faults import distinct, listing

    allowed = _resolved(model, allowed_names(allow))
    axes = ModelAxes(model)
    faults = all_faults(axes)
    # A filter that makes warnings errors must not hide the faults.
    with suppress(*[StretchWarning] * bool(faults)):
        for suspect in find_suspects(axes, allowed, faults):
            warnings.warn(suspect, StretchWarning, stacklevel=2)
    if faults:
        raise BroadcastError(listing(distinct(faults)))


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
