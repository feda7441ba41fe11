"""Read a point or a posterior, and give its values on each variable's own and transformed scale."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np
import pytensor
import xarray as xr
from pymc import Model
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pytensor_bcast.graphs import substitute

_SAMPLE_DIMS = ("chain", "draw", "sample")


class Points:
    """One value of each free variable, or one for each draw."""

    def __init__(self, model: Model, at: Any, each_draw: bool) -> None:
        at = getattr(at, "posterior", at)
        if not isinstance(at, Mapping):
            raise TypeError(
                "`at` must be a dict of values, a Dataset or the result of `pm.sample`, but is a "
                f"{type(at).__name__}."
            )
        self._model = model
        names = {rv: _name_in(at, model, rv) for rv in model.free_RVs}
        given = {rv: _in_order(model, rv, at[name]) for rv, name in names.items()}
        sampled = [x for rv, x in given.items() if _sample_dims(model, rv, x)]
        if each_draw and not sampled:
            raise ValueError("each_draw needs a posterior, but `at` has no dim `chain` or `draw`.")
        #: An array with the dims and the coordinates of the draws. It has none for one point.
        self.draws = xr.DataArray(0)
        if each_draw:
            for rv, x in given.items():
                if dims := _sample_dims(model, rv, x):
                    ones = xr.ones_like(x.sum([dim for dim in x.dims if dim not in dims]))
                    self.draws = xr.broadcast(*xr.align(self.draws, ones, join="exact"))[1]

        self._given = {rv: self._stacked(rv, x) for rv, x in given.items()}
        self._convert = _converter(model, [rv for rv in names if names[rv] != rv.name])
        # A value of length 1 would stretch silently, so compare with shapes that the model makes.
        wanted = model.initial_point(random_seed=0)
        self._shapes = {}
        for rv, (own, value) in self._both(0).items():
            if value.shape != (shape := wanted[name := model.rvs_to_values[rv].name].shape):
                raise ValueError(
                    f"`{names[rv]}` has the shape {self._given[rv].shape[1:]} in `at`, which does "
                    f"not fit the model. There `{name}` has the shape {shape}."
                )
            self._shapes[rv] = own.shape, shape

    def _stacked(self, rv: Variable, x: Any) -> np.ndarray:
        """Return a variable's values, with one axis in front for the points."""
        dims, count = _sample_dims(self._model, rv, x), self.draws.size
        if dims and self.draws.ndim:
            array = x.broadcast_like(self.draws).transpose(*self.draws.dims, ...).to_numpy()
            return array.reshape(count, *array.shape[self.draws.ndim :])
        if dims:
            x = x.mean(dims, skipna=False)
        if not rv.type.dtype.startswith("float") and np.any(np.asarray(x) % 1):
            raise ValueError(
                f"`{rv.name}` is discrete, but its value or its mean in `at` is not whole. Give "
                "one draw, as in `posterior.isel(chain=0, draw=0)`, or pass each_draw=True."
            )
        return np.broadcast_to(x, (count, *np.shape(x)))

    def _both(self, index: int) -> dict[Variable, tuple[np.ndarray, np.ndarray]]:
        inputs = []
        for (rv, stack), spec in zip(self._given.items(), self._convert.maker.inputs, strict=False):
            try:
                inputs.append(spec.variable.type.filter(np.array(stack[index], rv.dtype)))
            except TypeError:
                raise ValueError(
                    f"`{spec.variable.name}` has the shape {stack.shape[1:]} in `at`, but "
                    f"{spec.variable.type.shape} in the model."
                ) from None
        with np.errstate(all="ignore"):  # A point outside the support is reported later.
            results = self._convert(*inputs)
        return dict(zip(self._given, zip(results[::2], results[1::2], strict=True), strict=True))

    def is_reshaped(self, rv: Variable) -> bool:
        """Whether a transform changes a variable's shape, so that its elements are not all free."""
        return len(set(self._shapes[rv])) > 1

    def shape(self, rv: Variable) -> tuple[int, ...]:
        """Return a free variable's shape on its own scale."""
        return self._shapes[rv][0]

    def values(self, transformed: Collection[Variable]) -> Iterator[list[np.ndarray]]:
        """Yield the values of the free variables at each point, with some of them transformed."""
        for index in range(self.draws.size):
            yield [pair[rv in transformed] for rv, pair in self._both(index).items()]


def _name_in(at: Mapping[str, Any], model: Model, rv: Variable) -> str:
    names = dict.fromkeys([rv.name, model.rvs_to_values[rv].name])
    for name in filter(None, names):
        if name in at:
            return name
    raise ValueError(f"`at` has no value for {' or '.join(f'`{name}`' for name in names)}.")


def _sample_dims(model: Model, rv: Variable, x: Any) -> list[str]:
    own = model.named_vars_to_dims.get(rv.name, ())
    return [dim for dim in getattr(x, "dims", ()) if dim in _SAMPLE_DIMS and dim not in own]


def _in_order(model: Model, rv: Variable, x: Any) -> Any:
    """Put the dims of a labelled array, and their labels, in the model's order."""
    if not isinstance(x, xr.DataArray):
        return x
    dims = model.named_vars_to_dims.get(rv.name, ())
    if set(dims) <= set(x.dims):
        x = x.transpose(..., *dims)
    for dim in set(dims) & set(x.indexes):
        given, labels = list(x.indexes[dim]), model.coords.get(dim)
        if labels is not None and given != list(labels) and set(given) == set(labels):
            x = x.isel({dim: x.indexes[dim].get_indexer(list(labels))})
    return x


def _converter(model: Model, are_transformed: Collection[Variable]) -> Any:
    """Return a function from the given values to both values of each free variable, in turn."""
    own = {rv: model.rvs_to_values[rv] for rv in model.observed_RVs}
    inputs, outputs = [], []
    for rv in model.free_RVs:
        transform = model.rvs_to_transforms.get(rv)
        like = model.rvs_to_values[rv] if rv in are_transformed else rv
        inputs.append(x := like.type(like.name))
        pair = [x, x]
        if transform is not None:
            # A transform may read the distribution's parameters, as that to an interval does.
            convert = transform.backward if rv in are_transformed else transform.forward
            [pair[rv not in are_transformed]] = substitute([convert(x, *rv.owner.inputs)], own)
        own[rv] = pair[0]
        outputs += pair
    mode = Mode("py", "fast_compile")
    return pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
