"""Remember each model's variables: the model that they belong to, and the line that defines them.

This module does not import PyMC.
"""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary, ref

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import SourceLine
from pytensor_bcast.pymc import data_history

if TYPE_CHECKING:
    from pymc import Model

#: The model that last registered each named variable, value and dim length. Neither is kept alive.
_models: "WeakKeyDictionary[Variable, ref[Model]]" = WeakKeyDictionary()


def register_variable(
    stock: Callable, model: "Model", var: Variable, *args: object, **kwargs: object
) -> None:
    """Add a variable to a model, record its model and line, and start tracking its lengths.

    The line is kept on the variable, since PyTensor's short stack traces often end inside PyMC.
    A copy of a model registers copies of the variables, which keep their lines.
    """
    stock(model, var, *args, **kwargs)
    own = [var, model.rvs_to_values.get(var, var), *model.dim_lengths.values()]
    _models.update(dict.fromkeys(own, ref(model.root)))
    if recorded_line(var) is None and (line := describe.calling_line()):
        var.tag.defined_at = tuple(line)
    data_history.track(model, var)


def model_of(variables: Iterable[Variable]) -> "Model | None":
    """Return the model of the first variable that has one, outside its `with` block too."""
    models = (_models[variable]() for variable in variables if variable in _models)
    return next((model for model in models if model is not None), None)


def recorded_line(variable: Variable) -> SourceLine | None:
    """Return the line at which a variable was added to a model, if that was after the import."""
    recorded = getattr(variable.tag, "defined_at", None)
    return SourceLine(*recorded) if recorded else None


def line_of(model: "Model", variable: Variable) -> SourceLine | None:
    """Return the line that defines a model's variable."""
    if line := recorded_line(variable):
        return line
    # The model is older than the import. The first nodes that PyMC built for the variable have
    # the shortest stack traces, which are the likeliest to reach the user's code.
    others = [v for v in model.named_vars.values() if v is not variable]
    parts = (v for v in ancestors([variable], others) if v not in others)
    value = [model.rvs_to_values[variable]] if variable in model.free_RVs else []
    return next(filter(None, map(describe.source_line, [variable, *value, *parts])), None)
