"""Whether a vector loop is quicker than the code that stock has for the same nodes."""

from collections.abc import Sequence
from math import inf, prod

from pytensor_bcast import compat
from pytensor_bcast.accelerate.assembly import lane_choices
from pytensor_bcast.accelerate.nest import MAX_CORE, Nest
from pytensor_bcast.accelerate.program import Step

#: With fewer elements than this, stock's loop is as quick: for cheap work, and for costly.
FEWEST, FEWEST_COSTLY = 32, 8
#: Gathers and scatters go one element at a time. It takes this many steps around them to gain.
FEWEST_STEPS = 20
_SIMPLE = {"identity", "add", "sub", "neg", "mul", "sqr", "div", "gather", "scatter"}


def pays(group: Sequence[Nest]) -> bool:
    size = max(prod(n.static or FEWEST for n in nest.lengths) for nest in group)
    if any(nest.is_costly() for nest in group):
        return size >= FEWEST_COSTLY
    if size < FEWEST:
        return False
    if len(group) == 1:
        # Stock calls BLAS for each matrix of a batch, however small.
        return group[0].is_product() and group[0].node.outputs[0].type.ndim > 2
    return not (compat.FUSES_SUMS and _is_simple(group))


def _is_simple(group: Sequence[Nest]) -> bool:
    """Whether a loop is only arithmetic and sums along a long last axis, which LLVM does well."""
    last = max(len(nest.lengths) for nest in group) - 1
    is_short = (group[0].lengths[-1].likely or inf) <= MAX_CORE
    if last and (is_short or lane_choices(group)[:1] != (last,)):
        return False
    if not all(nest.is_plain or nest.steps[0].table() for nest in group):
        return False
    steps = [step for nest in group for step in nest.steps]
    if any(step.table() for step in steps):
        divides = any(step.function == "div" and step.operands[1].counters() for step in steps)
        if divides or len(steps) >= FEWEST_STEPS:
            return False
    return all(map(_is_arithmetic, steps))


def _is_arithmetic(step: Step) -> bool:
    is_check = step.function == "switch" and not step.operands[0].counters()
    is_stretched = any(element.stretched for element in (*step.operands, step.target))
    return (
        (is_check or step.function in _SIMPLE) and step.reduce in (None, "add") and not is_stretched
    )
