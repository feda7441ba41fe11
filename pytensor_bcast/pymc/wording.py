"""Words for the places and axes of a model, in the user's own names."""

import os
from collections.abc import Iterator

from pymc.logprob.abstract import MeasurableOp
from pytensor.graph.basic import Variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import SourceLine
from pytensor_bcast.analysis.messages import input_names
from pytensor_bcast.pymc.axes import Axis
from pytensor_bcast.pymc.dim_names import Meeting, ModelAxes, Step
from pytensor_bcast.pymc.model_lines import line_of


def callers(step: Step) -> Iterator[str | None]:
    """Yield the files that had PyTensor build a node, innermost first. None is the user's."""
    for frame in describe.frames(step.node.outputs[0]):
        path = describe.library_path(frame.file)
        if path is None:
            yield frame.file if f"{os.sep}site-packages{os.sep}" in frame.file else None
        elif path.startswith("pymc/") and path != "pymc/math.py":
            yield path


def is_by_user(step: Step) -> bool:
    return next(callers(step), "") is None


def is_in_density(step: Step) -> bool:
    """Whether one of PyMC's log-densities built a node, for `pm.logp` or a GP's likelihood."""
    caller = next(callers(step), None) or ""
    return caller.startswith(("pymc/distributions/", "pymc/logprob/", "pymc/gp/gp.py"))


def line_at(model: ModelAxes, step: Step) -> SourceLine | None:
    """Return the user's line for a node, or else that of the variable which needs it."""
    if (line := describe.source_line(step.node.outputs[0])) is not None:
        return line
    return line_at(model, step.parent) if step.parent else line_of(model.model, step.owner)


def operation(step: Step) -> str:
    """Return the words for where a node's operands meet."""
    if isinstance(step.outermost.node.op, MeasurableOp) or is_in_density(step):
        return "its distribution"
    return describe.operation_name(step.node)


def name_of(step: Step, meeting: Meeting, axis: Axis) -> str:
    """Return the words for the operand that has an axis, and for where its length comes from."""
    variable: Variable | None = next((o.variable for o in meeting.operands if o.axis == axis), None)
    # A product's operands have been reshaped by PyTensor.
    is_written = is_by_user(step) and not meeting.strict
    if variable is not None and step.parent is None and (is_written or not axis.names):
        text = describe.operand_name(variable)
    elif axis.names:
        text = axis.names[-1]
    elif variable is not None:
        text = describe.operand_name(variable, input_names(step.scope))
    else:
        return f"`{step.owner.name}`" if step.node is step.owner.owner else "the target"
    if axis.names and ("..." in text or len(text) > 40):
        text = axis.names[-1]
    source = axis.misfit.name if axis.misfit else next(iter(axis.names), text)
    return f"`{text}`" + ("" if source == text else f" (through `{source}`)")


def source_of(axis: Axis) -> str:
    return f" (from `{axis.names[0]}`)" if axis.names else ""


def length_of(axis: Axis) -> str:
    return f"length {axis.length}" + (f" on the dim `{axis.dim}`" if axis.dim else "")
