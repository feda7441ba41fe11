"""`Scores`: a model's derivatives with its dims, and the statistics that follow from them."""

import warnings
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import product
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr
from numpy.typing import ArrayLike
from pymc import Model
from pytensor.graph.basic import Variable

from pytensor_bcast.transforms.scores.columns import Derivatives
from pytensor_bcast.transforms.scores.points import Points

#: Ends the name of a dim that is on an array a second time.
_AGAIN = "_bis"
_SQUARE = ("parameter", f"parameter{_AGAIN}")


class _Block(NamedTuple):
    """One variable's part of a flat axis."""

    name: str
    #: The labels of each of its dims.
    axes: dict[str, pd.Index]
    span: slice

    def labels(self) -> Iterator[str]:
        entries = product(*(map(str, labels) for labels in self.axes.values()))
        return (f"{self.name}[{', '.join(each)}]" if each else self.name for each in entries)


class Scores:
    """The result of `scores`.

    On the flat dims "observation" and "parameter", labels have the form ``beta[age]``. Where a dim
    comes twice, the second has "_bis" added to its name.
    """

    def __init__(
        self,
        draws: xr.DataArray,
        observed: Sequence[_Block],
        parameters: Sequence[_Block],
        found: Sequence[Derivatives],
    ) -> None:
        def stacked(arrays: Sequence[Any]) -> np.ndarray:
            return np.reshape(arrays if draws.ndim else arrays[0], (*draws.shape, *arrays[0].shape))

        self._draws, self._observed, self._parameters = draws, observed, parameters
        self._point = stacked([np.concatenate([x.ravel() for x in one.values]) for one in found])
        self._scores = stacked([one.scores for one in found])
        hessians = [one.hessian for one in found if one.hessian is not None]
        self._optional_hessian = stacked(hessians) if hessians else None

    @property
    def _hessian(self) -> np.ndarray:
        if self._optional_hessian is None:
            raise ValueError("These scores have no Hessian. Call `scores` without hessian=False.")
        return self._optional_hessian

    @cached_property
    def point(self) -> xr.DataArray:
        """Where the derivatives were taken, on the dim "parameter"."""
        return self._flat(self._point, "parameter")

    @cached_property
    def scores(self) -> dict[str, xr.Dataset]:
        """``scores[observed][parameter]``, with the dims of the one and then of the other."""
        return self._by_variable(self._scores, self._observed)

    @cached_property
    def hessian(self) -> dict[str, xr.Dataset]:
        """``hessian[first][second]``, with the dims of the one parameter and then of the other."""
        return self._by_variable(self._hessian, self._parameters)

    @cached_property
    def score_matrix(self) -> xr.DataArray:
        """All the scores, on the dims "observation" and "parameter"."""
        return self._flat(self._scores, "observation", "parameter")

    @cached_property
    def hessian_matrix(self) -> xr.DataArray:
        """The whole Hessian, on the dims "parameter" and "parameter_bis"."""
        return self._flat(self._hessian, *_SQUARE)

    def influence(self) -> xr.DataArray:
        """Return how far each observation moves each estimate: ``-scores @ inv(hessian)``.

        To first order, leaving the observation out changes the estimate by minus this.
        """
        return self._flat(self._influence(), "observation", "parameter")

    def sandwich(self, clusters: ArrayLike | None = None) -> xr.DataArray:
        """Return the robust covariance ``inv(hessian) @ scores.T @ scores @ inv(hessian)``.

        Parameters
        ----------
        clusters : array, optional
            A label for each observation. The scores of those with equal labels are summed first,
            which allows for dependence among them.
        """
        moves = self._influence()
        if clusters is not None:
            codes, labels = pd.factorize(np.ravel(clusters))
            if len(codes) != moves.shape[-2] or (codes < 0).any():
                raise ValueError(
                    f"`clusters` needs a label for each of the {moves.shape[-2]} observations, "
                    f"but has {(codes >= 0).sum()}."
                )
            sums = np.zeros((*moves.shape[:-2], len(labels), moves.shape[-1]))
            np.add.at(np.moveaxis(sums, -2, 0), codes, np.moveaxis(moves, -2, 0))
            moves = sums
        return self._flat(moves.swapaxes(-1, -2) @ moves, *_SQUARE)

    def _influence(self) -> np.ndarray:
        precision = -self._hessian
        try:
            inverse = np.linalg.inv(precision)
        except np.linalg.LinAlgError:
            raise np.linalg.LinAlgError(
                "The Hessian is singular. Keep the prior, or leave the parameters that the data "
                "do not identify out of `var_names`."
            ) from None
        try:
            np.linalg.cholesky(precision)
        except np.linalg.LinAlgError:
            message = "The Hessian is not negative definite, so this point is not near a maximum."
            warnings.warn(message, RuntimeWarning, stacklevel=3)
        return self._scores @ inverse

    @cached_property
    def _labels(self) -> dict[str, pd.Index]:
        observations, parameters = (
            pd.Index([label for block in blocks for label in block.labels()], dtype=object)
            for blocks in (self._observed, self._parameters)
        )
        return {"observation": observations, **dict.fromkeys(_SQUARE, parameters)}

    def _flat(self, array: np.ndarray, *dims: str) -> xr.DataArray:
        return self._array(array, {dim: self._labels[dim] for dim in dims})

    def _array(self, array: np.ndarray, axes: Mapping[str, pd.Index]) -> xr.DataArray:
        shape = (*self._draws.shape, *map(len, axes.values()))
        labelled = xr.DataArray(array.reshape(shape), axes, (*self._draws.dims, *axes))
        return labelled.assign_coords(self._draws.coords) if self._draws.ndim else labelled

    def _by_variable(self, matrix: np.ndarray, rows: Sequence[_Block]) -> dict[str, xr.Dataset]:
        taken = {dim for block in (*rows, *self._parameters) for dim in block.axes}

        def part(row: _Block, column: _Block) -> xr.DataArray:
            axes = dict(row.axes)
            for dim, labels in column.axes.items():
                axes[_unused(dim, {*taken, *axes}) if dim in axes else dim] = labels
            return self._array(matrix[..., row.span, column.span], axes)

        return {
            row.name: xr.Dataset({column.name: part(row, column) for column in self._parameters})
            for row in rows
        }

    def __repr__(self) -> str:
        def listing(blocks: Sequence[_Block]) -> str:
            return f"{blocks[-1].span.stop} ({', '.join(block.name for block in blocks)})"

        return (
            f"Scores(observations: {listing(self._observed)}, "
            f"parameters: {listing(self._parameters)}, points: {self._draws.size})"
        )


def labelled(
    model: Model, points: Points, names: Mapping[Variable, str], found: Sequence[Derivatives]
) -> Scores:
    """Give derivatives the model's dims. `names` has the name of each parameter's value."""
    observed = {rv: rv.name for rv in model.observed_RVs}
    return Scores(
        points.draws,
        list(_blocks(model, observed, found[0].log_likelihoods, points)),
        list(_blocks(model, names, found[0].values, points)),
        found,
    )


def _blocks(
    model: Model, names: Mapping[Variable, str], arrays: Sequence[np.ndarray], points: Points
) -> Iterator[_Block]:
    """Label arrays with their variables' leading dims, as far as those have the right lengths."""
    start = 0
    for (rv, name), array in zip(names.items(), arrays, strict=True):
        dims = model.named_vars_to_dims.get(rv.name, ())
        axes: dict[str, Any] = {}
        for axis, length in enumerate(array.shape):
            dim = dims[axis] if axis < len(dims) else None
            labels = model.coords.get(dim)
            full = points.shape(rv)[axis] if name != rv.name and dim else length
            if dim is None or full != length or len(labels or range(length)) != length:
                dim, labels = f"{name}_dim_{axis}", None
            axes[_unused(dim, axes)] = pd.Index(labels or range(length), tupleize_cols=False)
        yield _Block(name, axes, slice(start, start := start + prod(array.shape)))


def _unused(dim: str, taken: Collection[str]) -> str:
    while dim in taken:
        dim += _AGAIN
    return dim
