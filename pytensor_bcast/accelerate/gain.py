"""Whether a vector loop is quicker than the code that stock has for the same nodes."""

from collections.abc import Container, Sequence
from math import inf, prod

from pytensor.graph.basic import Apply, Constant

from pytensor_bcast import compat
from pytensor_bcast.accelerate.assembly import LONG_ENOUGH
from pytensor_bcast.accelerate.nest import MAX_CORE, Nest
from pytensor_bcast.accelerate.program import Step
from pytensor_bcast.accelerate.views import viewed

#: With fewer elements than this, stock's loop is as quick: for cheap work, and for costly.
FEWEST, FEWEST_COSTLY = 32, 8
#: Gathers and scatters go one element at a time. It takes this many steps around them to gain.
FEWEST_STEPS = 20
#: BLAS multiplies a vector by a wider matrix sooner than a loop turns its rows into lanes.
MOST_COLUMNS = 12
_SIMPLE = {"identity", "add", "sub", "neg", "mul", "sqr", "div", "gather", "scatter"}


def pays(group: Sequence[Nest]) -> bool:
    """Whether some nodes are quicker as one vector loop."""
    size = max(prod(n.static or FEWEST for n in nest.lengths) for nest in group)
    if any(nest.is_costly() for nest in group):
        return size >= FEWEST_COSTLY
    if size < FEWEST:
        return False
    if len(group) == 1:
        # Stock calls BLAS for each matrix of a batch, however small.
        return group[0].is_product() and group[0].node.outputs[0].type.ndim > 2
    return not (compat.FUSES_SUMS and _is_simple(group))


def is_better_alone(nest: Nest, nests: Container[Apply]) -> bool:
    """Whether stock is quicker for a node that reads an array which no loop makes."""
    if nest.is_product():
        row = [n.likely or 0 for axis, n in enumerate(nest.lengths) if axis != nest.lane]
        matrices = (x for _, x in nest.operands() if len(x.counters()) == 2)
        is_stored = any(x.value.owner not in nests for x in matrices)
        is_tall = (
            nest.lengths[nest.lane or 0].static or inf
        ) > MAX_CORE  # Or the call is the cost.
        return len(row) == 1 and row[0] > MOST_COLUMNS and is_stored and is_tall
    if type(nest.node.op) not in compat.INDEX_READS + compat.INDEX_WRITES or nest.steps[-1].table():
        return False
    # A loop would go through all of the array, to read or write a part.
    whole = viewed(nest.node.inputs[0])
    return whole.owner not in nests and not (isinstance(whole, Constant) and whole.data.size == 1)


def _is_simple(group: Sequence[Nest]) -> bool:
    """Whether a loop is only arithmetic and sums along a long last axis, which LLVM does well."""
    lasts = (nest.lengths[-1].likely for nest in group if len(nest.lengths) > 1)
    if any(length is not None and length < LONG_ENOUGH for length in lasts):
        return False
    if not all(nest.is_plain or nest.steps[0].table() for nest in group):
        return False
    steps = [step for nest in group for step in nest.steps]
    if any(step.table() for step in steps):
        divides = any(step.function == "div" and step.operands[1].counters() for step in steps)
        if divides or len(steps) >= FEWEST_STEPS or sum(bool(s.table()) for s in steps) > 2:
            return False
    return all(map(_is_arithmetic, steps))


def _is_arithmetic(step: Step) -> bool:
    is_check = step.function == "switch" and not step.operands[0].counters()
    is_stretched = any(element.stretched for element in (*step.operands, step.target))
    return (
        (is_check or step.function in _SIMPLE) and step.reduce in (None, "add") and not is_stretched
    )
