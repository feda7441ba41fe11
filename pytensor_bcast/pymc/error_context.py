"""Add the model's variables and the user's lines to shape errors that PyTensor or PyMC raise."""

from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import wraps
from typing import Any

import numpy as np
from pymc import Model
from pymc.distributions.shape_utils import convert_dims, convert_shape, convert_size
from pymc.pytensorf import PointFunc
from pytensor.compile import Function
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import walk
from pytensor.tensor import TensorVariable
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.findings import FAILS, Finding, Kind
from pytensor_bcast.graphs import op_of
from pytensor_bcast.pymc import reuse
from pytensor_bcast.pymc.faults import IN_DENSITIES, Faults, listing
from pytensor_bcast.pymc.fixes import COLUMN
from pytensor_bcast.pymc.model_axes import ModelAxes

#: What PyTensor's back ends raise for lengths that do not fit.
SHAPE_ERRORS = (ValueError, IndexError, AssertionError, TypeError)

#: Where PyTensor's account of the failing node starts.
_DETAILS = "\nApply node that caused"


def add_faults(error: Exception, model: Model, kinds: Collection[Kind] = IN_DENSITIES) -> None:
    """List a model's faults in an error's text, unless it names one. The error keeps its type."""
    if len(error.args) == 1 and isinstance(error.args[0], str):
        text, *details = error.args[0].partition(_DETAILS)
        faults = Faults(model).select(kinds)
        is_named = '\n  File "' in text and any(f"`{f.variable}`" in text for f in faults)
        if faults and not is_named:
            error.args = ("".join([text, "\n\n", listing(faults), *details]),)


@contextmanager
def listing_faults(model: Model, kinds: Collection[Kind] = IN_DENSITIES) -> Iterator[None]:
    """Apply `add_faults` to the shape errors that leave the block."""
    try:
        yield
    except SHAPE_ERRORS as error:
        add_faults(error, model, kinds)
        raise


class ListingFunc(PointFunc):
    """A compiled function whose errors list its model's faults. It pickles as a `PointFunc`."""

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


def _columns(model: Model, parameter: Variable) -> Iterator[tuple[Variable, tuple[object, ...]]]:
    """Yield the operands of an elementwise expression that are columns, each with its shape."""
    ndim = parameter.type.ndim

    def operands(variable: Variable) -> list[Variable]:
        is_plain = variable.name is None and isinstance(op_of(variable), Elemwise)
        return variable.owner.inputs if is_plain else []

    axes = ModelAxes(model, extra={parameter: parameter})
    for variable in walk([parameter], operands):
        shape = tuple(axis.length for axis in axes.of(variable))
        if not operands(variable) and len(shape) == ndim and shape[-1] == 1 != shape[0]:
            yield variable, shape


def _requested_ndim(kwargs: Mapping[str, Any]) -> int:
    """Return the number of axes that a distribution's keyword arguments ask for, or else 0."""
    for key, convert in (("size", convert_size), ("shape", convert_shape), ("dims", convert_dims)):
        if kwargs.get(key) is not None:
            return len(convert(kwargs[key]))
    return np.ndim(kwargs.get("observed", 0))


def new_variable(stock: Callable, cls: type, name: str, *args: object, **kwargs: Any) -> Variable:
    """Add a distribution to a model. If that fails because of a column, name it in the error."""
    try:
        return stock(cls, name, *args, **kwargs)
    except ValueError as error:
        model = Model.get_context(error_if_none=False)
        ndim = _requested_ndim(kwargs)
        given = [v for v in (*args, *kwargs.values()) if v is not kwargs.get("observed")]
        for each in (v for v in given if isinstance(v, TensorVariable) and v.ndim > ndim > 0):
            for column, lengths in _columns(model, each) if model is not None else ():
                problem = (
                    f"it has {ndim} {'axis' if ndim == 1 else 'axes'}, but its parameter "
                    f"`{describe.operand_name(each)}` has {each.ndim}, because "
                    f"`{describe.operand_name(column)}` has shape {lengths}"
                )
                found = Finding(FAILS, problem, COLUMN, line=describe.calling_line(), variable=name)
                error.args = (f"{found}\n\n{error}",)
                raise
        raise


def compile_fn(stock: Callable, model: Model, *args: object, **kwargs: object) -> Callable:
    """Compile a function of a model's point whose errors name the model's faults."""
    with listing_faults(model):
        function = stock(model, *args, **kwargs)
    return ListingFunc(function.f, model) if type(function) is PointFunc else function


def initial_point_fn(stock: Callable, *, model: Model, **kwargs: object) -> Callable:
    """Make a function for initial points whose errors name the model's faults."""
    if kwargs == {"return_transformed": True} and (offered := reuse.take("initial point", model)):
        return offered
    with listing_faults(model):
        function = stock(model=model, **kwargs)

    @wraps(function)
    def listing_function(*args: object, **kwargs: object) -> dict[str, np.ndarray]:
        with listing_faults(model):
            return function(*args, **kwargs)

    return listing_function
