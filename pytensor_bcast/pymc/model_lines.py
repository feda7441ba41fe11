"""Where a variable was defined: on which line of the user's code, and in which model."""

from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING
from weakref import WeakValueDictionary

from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import SourceLine

if TYPE_CHECKING:
    from pymc import Model

#: The models that are alive, by identity, oldest first.
_models: "WeakValueDictionary[int, Model]" = WeakValueDictionary()


def record_line(
    stock: Callable, model: "Model", var: Variable, *args: object, **kwargs: object
) -> None:
    """Note the calling line on a variable, since PyTensor's few frames often end inside PyMC.

    A copy of a model registers copies of the variables, which keep their lines.
    """
    stock(model, var, *args, **kwargs)
    _models[id(model.root)] = model.root
    if not hasattr(var.tag, "defined_at") and (line := describe.calling_line()):
        var.tag.defined_at = tuple(line)


def models_with(inputs: Iterable[Variable]) -> Iterator["Model"]:
    """Yield the models whose values, data or dims are among a graph's inputs, latest first."""
    wanted = set(inputs)
    for model in reversed(list(_models.values())):
        own = [*model.value_vars, *model.data_vars, *model.dim_lengths.values()]
        if not wanted.isdisjoint(own):
            yield model


def line_of(model: "Model", variable: Variable) -> SourceLine | None:
    """Return the line that defines a model's variable."""
    if recorded := getattr(variable.tag, "defined_at", None):
        return SourceLine(*recorded)
    # The model is older than the import. What PyMC made first for a variable is nearer the user.
    others = [v for v in model.named_vars.values() if v is not variable]
    parts = (v for v in ancestors([variable], others) if v not in others)
    value = [model.rvs_to_values[variable]] if variable in model.free_RVs else []
    return next(filter(None, map(describe.source_line, [variable, *value, *parts])), None)
