"""The line of the user's code that defines each variable of a model."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pytensor.graph.basic import Variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import SourceLine

if TYPE_CHECKING:
    from pymc import Model


def record_line(
    stock: Callable, model: "Model", var: Variable, *args: object, **kwargs: object
) -> None:
    """Note the calling line on a variable, since PyTensor's few frames often end inside PyMC.

    A copy of a model registers copies of the variables, which keep their lines.
    """
    stock(model, var, *args, **kwargs)
    if not hasattr(var.tag, "defined_at") and (line := describe.calling_line()):
        var.tag.defined_at = tuple(line)


def line_of(model: "Model", variable: Variable) -> SourceLine | None:
    """Return the line that defines a model's variable."""
    if recorded := getattr(variable.tag, "defined_at", None):
        return SourceLine(*recorded)
    # The model is older than the import. A value is made nearer to the user than its variable.
    near = [variable, *([model.rvs_to_values[variable]] if variable in model.free_RVs else [])]
    return next(filter(None, map(describe.source_line, near)), None)
