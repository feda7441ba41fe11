"""Add the model's variables and the user's lines to a shape error that was raised without them."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps

import numpy as np
from pymc import Model
from pymc.pytensorf import PointFunc
from pytensor.compile import Function

from pytensor_bcast.pymc.faults import Kind, find_faults, listing

#: What PyTensor's back ends raise for lengths that do not fit.
SHAPE_ERRORS = (ValueError, IndexError, AssertionError, TypeError)
#: The faults that may make a log-density fail, and those that may make a draw fail.
IN_DENSITIES = frozenset(Kind) - {Kind.DIMS, Kind.DATA}
IN_DRAWS = IN_DENSITIES - {Kind.OBSERVED, Kind.COPIES, Kind.DENSITY}

#: Where PyTensor's account of the failing node starts.
_DETAILS = "\nApply node that caused"


def add_faults(error: Exception, model: Model, kinds: Collection[Kind] = IN_DENSITIES) -> None:
    """List a model's faults in an error's text, unless it names one. The error keeps its type."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        text, *details = error.args[0].partition(_DETAILS)
        faults = find_faults(model, kinds)
        is_named = '\n  File "' in text and any(f"`{f.variable}`" in text for f in faults)
        if faults and not is_named:
            error.args = ("".join([text, "\n\n", listing(faults), *details]),)


@contextmanager
def naming_faults(model: Model, kinds: Collection[Kind] = IN_DENSITIES) -> Iterator[None]:
    """Apply `add_faults` to the shape errors that leave the block."""
    try:
        yield
    except SHAPE_ERRORS as error:
        add_faults(error, model, kinds)
        raise


class _NamingFunc(PointFunc):
    """A model's compiled function. It is pickled as stock's, without the model."""

    __slots__ = ("model",)

    def __init__(self, f: Function, model: Model) -> None:
        super().__init__(f)
        self.model = model

    def __call__(self, state: Mapping[str, object]) -> object:
        try:
            return self.f(**state)
        except SHAPE_ERRORS as error:
            add_faults(error, self.model)
            raise

    def __reduce__(self) -> tuple[type, tuple[Function]]:
        return PointFunc, (self.f,)


def compile_fn(stock: Callable, model: Model, *args: object, **kwargs: object) -> Callable:
    """Compile a function of a model's point whose errors name the model's faults."""
    with naming_faults(model):
        function = stock(model, *args, **kwargs)
    return _NamingFunc(function.f, model) if type(function) is PointFunc else function


def initial_point_fn(stock: Callable, *, model: Model, **kwargs: object) -> Callable:
    """Make a function for initial points whose errors name the model's faults."""
    with naming_faults(model):
        function = stock(model=model, **kwargs)

    @wraps(function)
    def naming_function(*args: object, **kwargs: object) -> dict[str, np.ndarray]:
        with naming_faults(model):
            return function(*args, **kwargs)

    return naming_function
