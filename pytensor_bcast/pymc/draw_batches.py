"""Let PyMC's loops over a posterior take a batch of draws in each step.

PyMC turns a dataset into a list of points, calls a function on each, and inserts the results in a
trace. Here a point's values are `Batch`es, which the function and the trace learn to take.
"""

from collections import deque
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, replace
from itertools import count, pairwise, repeat
from math import prod
from operator import setitem
from typing import Any

import numpy as np
import pymc.backends.arviz
import pymc.util
from pymc.pytensorf import PointFunc
from pytensor.compile import Function
from xarray import Dataset

from pytensor_bcast import releases, state
from pytensor_bcast.pymc.error_context import ListingFunc
from pytensor_bcast.specialize.repeated_calls import call_on_rows, rows_of

#: A progress bar moves, and an interrupt is seen, once for each batch.
_BATCHES = 100

_is_batching: ContextVar[bool] = ContextVar("batching", default=False)


@dataclass(frozen=True)
class Batch:
    """The values of one variable in consecutive draws."""

    values: Any
    #: The position of the first of them among all draws, and the number of all draws.
    start: int
    total: int


def is_possible() -> bool:
    """Whether PyMC's loops are as this module expects. If not, they take one draw at a time."""
    names = ("dataset_to_point_list", "apply_function_over_dataset", "_DefaultTrace")
    has_names = all(hasattr(pymc.backends.arviz, name) for name in names)
    is_known = releases.is_between("pymc", *releases.SUPPORTED["pymc"])
    return is_known and has_names and hasattr(pymc.util, "point_wrapper")


def is_batching() -> bool:
    return _is_batching.get()


@contextmanager
def batching(value: bool = True) -> Iterator[None]:
    """Batch the points that are made inside, if acceleration is on."""
    token = _is_batching.set(value and state.switches.accelerate)
    try:
        yield
    finally:
        _is_batching.reset(token)


def point_list(stock: Callable, ds: Any, sample_dims: Sequence[str]) -> tuple[list[dict], dict]:
    """Return batches in place of points, and the coordinates of the draws."""
    arrays = {name: x.transpose(*sample_dims, ...) for name, x in ds.items()}
    ndim, first = len(sample_dims), next(iter(arrays.values()), None)
    total = 0 if first is None else prod(first.shape[:ndim])
    if first is None or total < 2 * _BATCHES or not all(isinstance(name, str) for name in arrays):
        return stock(ds, sample_dims)
    stacks = {name: x.values.reshape(total, *x.shape[ndim:]) for name, x in arrays.items()}
    edges = [total * i // _BATCHES for i in range(_BATCHES + 1)]
    points = [
        {name: Batch(x[start:stop], start, total) for name, x in stacks.items()}
        for start, stop in pairwise(edges)
    ]
    return points, {dim: first[dim] for dim in sample_dims}


def _evaluated(call: Callable[[dict], Any], function: Function, point: dict[str, Any]) -> Any:
    """Return the outputs for a point, as batches if it holds batches."""
    if not isinstance(batch := next(iter(point.values()), None), Batch):
        return call(point)
    stacks = {name: each.values for name, each in point.items()}
    with batching(False):
        # An ordinary call checks the names, types and shapes, which all the draws share.
        first = call({name: x[0, ...] for name, x in stacks.items()})
        rest = {name: x[1:] for name, x in stacks.items()}
        columns = call_on_rows(function, rest) or _called_on_each(call, rest)
    return [replace(batch, values=[x, *others]) for x, others in zip(first, columns, strict=True)]


def _called_on_each(call: Callable[[dict], Any], stacks: Mapping[str, np.ndarray]) -> Iterator[Any]:
    rows = zip(*map(rows_of, stacks.values()), strict=True)
    return zip(*(call(dict(zip(stacks, row, strict=True))) for row in rows), strict=True)


def _returns_own_arrays(function: Any) -> bool:
    """Whether a function returns a list of arrays that its next call leaves alone."""
    return (
        isinstance(function, Function)
        and not function.unpack_single
        and not any(spec.borrow for spec in function.maker.outputs)
    )


def point_wrapper(stock: Callable, core_function: Function) -> Callable:
    """Return a function of keywords that takes batches too."""
    wrapped = stock(core_function)
    return lambda **point: _evaluated(lambda each: wrapped(**each), core_function, point)


class _BatchFunc:
    """A `PointFunc` that takes batches too."""

    def __init__(self, point_func: Any) -> None:
        self._point_func, self.f = point_func, point_func.f

    def __call__(self, point: dict[str, Any]) -> Any:
        return _evaluated(self._point_func, self.f, point)


def over_dataset(stock: Callable, fn: Any, dataset: Dataset, **kwargs: Any) -> object:
    """Apply a compiled function to each draw of a dataset. Other callables get single points."""
    dataset = _in_order(dataset, kwargs.get("dims") or {})
    is_plain = type(fn) in (PointFunc, ListingFunc) and _returns_own_arrays(fn.f)
    with batching(is_plain):
        return stock(_BatchFunc(fn) if is_batching() else fn, dataset, **kwargs)


def _in_order(dataset: Dataset, dims: Mapping[str, Sequence[str]]) -> Dataset:
    """Give each variable's axes the model's order. Stock ignores their labels; Bambi sorts them."""
    moved = {}
    for name, own in dims.items():
        if name in dataset and len(set(own) & set(dataset[name].dims)) == len(own) > 1:
            moved[name] = dataset[name].transpose(..., *own)
    return dataset.assign(moved) if moved else dataset


def insert(stock: Callable, trace: Any, k: str, v: Any, idx: int) -> None:
    """Store a value, or each of a batch's values at its own position."""
    if not isinstance(v, Batch):
        stock(trace, k, v, idx)
        return
    if k not in trace.trace_dict:
        first = np.asarray(v.values[0])
        trace.trace_dict[k] = np.empty((v.total, *first.shape), first.dtype)
    deque(map(setitem, repeat(trace.trace_dict[k]), count(v.start), v.values), maxlen=0)
