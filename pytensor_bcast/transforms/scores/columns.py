"""A model's scores and its Hessian, a column at a time, from one small function.

Let g be the gradient of ``sum(w * log_likelihood) + log_prior``. At ``w = 1``, the gradient of
``g @ v`` is ``scores @ v`` for `w`, and ``hessian @ v`` for the parameters. So a column of both
costs two backward passes. That is linear in the observations whatever the Ops, and batches nothing.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pymc import Model, pytensorf
from pymc.logprob.basic import transformed_conditional_logp
from pymc.logprob.utils import replace_rvs_by_values
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor.random.type import RandomType

from pytensor_bcast.analysis.describe import listed
from pytensor_bcast.graphs import substitute
from pytensor_bcast.transforms.jacobians import pull
from pytensor_bcast.transforms.xtensors import dims_of, lower, named


class Derivatives(NamedTuple):
    """The results at one point. Parameters and observations are flattened, in the model's order."""

    #: The value of each parameter, and the log-likelihood of each observed variable.
    values: list[np.ndarray]
    log_likelihoods: list[np.ndarray]
    scores: np.ndarray
    hessian: np.ndarray | None


class Columns:
    """Differentiates for `chosen`. The variables in `transformed` have their transformed values."""

    def __init__(
        self,
        model: Model,
        chosen: Sequence[Variable],
        transformed: Collection[Variable],
        prior: bool,
        hessian: bool,
    ) -> None:
        inputs, likelihoods, priors = _densities(model, transformed)
        if any(isinstance(x.type, RandomType) for x in graph_inputs([*likelihoods, *priors])):
            raise ValueError(
                "This model's log-density is random, as with `pm.Minibatch` or `pm.Simulator`. "
                "Take the scores of a model of all the data."
            )
        self._positions = list(map(model.free_RVs.index, chosen))
        self._terms = [x.name for x in (*model.observed_RVs, *model.free_RVs, *model.potentials)]
        self._count, self._has_hessian = len(likelihoods), hessian
        wrt = [inputs[i] for i in self._positions]
        #: The name of each chosen variable's value.
        self.names = {rv: x.name for rv, x in zip(chosen, wrt, strict=True)}

        direction = pt.dvector("direction")
        curved = priors if prior and hessian else []
        products = _products(likelihoods, curved, wrt, direction, hessian)
        self._function = pytensorf.compile(
            [direction, *inputs],
            [*products, *likelihoods, *(term.sum() for term in priors)],
            mode="NUMBA",
            on_unused_input="ignore",
        )

    def at(self, point: Sequence[np.ndarray]) -> Derivatives:
        values = [point[i] for i in self._positions]
        direction = np.zeros(size := sum(x.size for x in values))
        # The first call checks the point, and gives the lengths.
        column, _, *terms = self._function(direction, *point)
        pairs = zip(self._terms, terms, strict=True)
        if bad := [f"`{name}`" for name, term in pairs if not np.isfinite(term).all()]:
            raise ValueError(f"The log-density of {listed(bad)} is not finite at this point.")
        scores, hessian = np.empty((size, len(column))), np.empty((size, size))
        for i in range(size):
            direction[i] = 1
            scores[i], hessian[i], *_ = self._function(direction, *point)
            direction[i] = 0
        symmetric = (hessian + hessian.T) / 2 if self._has_hessian else None
        return Derivatives(values, terms[: self._count], scores.T, symmetric)


def _densities(model: Model, transformed: Collection[Variable]) -> tuple[list[Any], ...]:
    """Return the free variables' values, the pointwise log-likelihoods, and the other terms."""
    values, transforms = dict(model.rvs_to_values), dict(model.rvs_to_transforms)
    for rv in model.free_RVs:
        if rv not in transformed and transforms.get(rv) is not None:
            values[rv], transforms[rv] = rv.type(rv.name), None
    maps = {"rvs_to_values": values, "rvs_to_transforms": transforms}
    rvs = [*model.observed_RVs, *model.free_RVs]
    terms = transformed_conditional_logp(rvs, jacobian=False, **maps)
    terms += replace_rvs_by_values(model.potentials, **maps) if model.potentials else []
    # Variables with named dims become plain tensors, the inputs too.
    free = [values[rv] for rv in model.free_RVs]
    inputs = [pt.tensor(x.name, dtype=x.type.dtype, shape=x.type.shape) for x in free]
    terms = substitute(terms, dict(zip(free, map(named, inputs, map(dims_of, free)), strict=True)))
    plain = lower(terms, lambda node: True)
    terms = pytensorf.rewrite_pregrad([plain[term] for term in terms])
    return inputs, terms[: len(model.observed_RVs)], terms[len(model.observed_RVs) :]


def _products(
    likelihoods: Sequence[Any], priors: Sequence[Any], wrt: Sequence[Any], v: Any, hessian: bool
) -> list[Variable]:
    """Return ``scores @ v``, and ``hessian @ v`` or else zeros."""
    weights = [term.type() for term in likelihoods]
    slopes = pull([*likelihoods, *priors], wrt, [*weights, *map(pt.ones_like, priors)])
    live, parts, start = [], [], 0
    for x, slope in zip(wrt, slopes, strict=True):
        if slope is not None:
            live.append(slope)
            parts.append(v[start : start + x.size].reshape(x.shape, ndim=x.ndim).astype(x.dtype))
        start = start + x.size
    try:
        found = pull(live, [*weights, *(wrt if hessian else ())], parts)
    except (NotImplementedError, NullTypeGradError) as error:
        if hessian:
            error.add_note("There is no second derivative. For the scores, pass hessian=False.")
        raise
    found += [] if hessian else [None] * len(wrt)
    flat = [
        (pt.zeros_like(like) if each is None else pt.as_tensor(each)).ravel()
        for like, each in zip([*likelihoods, *wrt], found, strict=True)
    ]
    ones = {w: pt.ones_like(term) for w, term in zip(weights, likelihoods, strict=True)}
    return substitute([pt.concatenate(flat[: len(ones)]), pt.concatenate(flat[len(ones) :])], ones)
