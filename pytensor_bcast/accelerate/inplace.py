"""Let a vector loop overwrite the arrays that nothing needs after it, as stock's loops do."""

from collections.abc import Iterator
from contextlib import suppress

from pytensor.graph.basic import Apply, Constant
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.utils import InconsistencyError

from pytensor_bcast.accelerate.op import VectorLoop
from pytensor_bcast.accelerate.plan import Plan


def reuse_inputs(fgraph: FunctionGraph) -> None:
    if not hasattr(fgraph, "destroyers"):
        return
    protected = {x for feature in fgraph._features for x in getattr(feature, "protected", ())}
    for node in fgraph.toposort():
        if not isinstance(node.op, VectorLoop):
            continue
        for output, source in list(_candidates(node)):
            op, x = node.op, node.inputs[source]
            is_taken = any(output == other or source == used for other, used in op.reused)
            if is_taken or x in protected or fgraph.has_destroyers([x]):
                continue
            reusing = VectorLoop(op.program, op.shapes, (*op.reused, (output, source)))
            new = reusing.make_node(*node.inputs)
            with suppress(InconsistencyError):
                pairs = zip(node.outputs, new.outputs, strict=True)
                fgraph.replace_all_validate(pairs, reason="bcast_reuse_inputs")
                node = new


def _candidates(node: Apply) -> Iterator[tuple[int, int]]:
    """Yield each output with each input of which a pass reads just the rows that it writes."""
    program = node.op.program
    plan = Plan(program, next(iter(program.choices), None))
    for output, value in enumerate(program.outputs):
        step = plan.writers[value][0]
        for source, read in enumerate(program.inputs):
            x = node.inputs[source]
            if isinstance(x, Constant) or program.values[read] != program.values[value]:
                continue
            if plan.grows(step):
                fits = step.function == "scatter" and step.operands[0].value == read
                fits = fits and sum(o.value == read for s in plan.steps for o in s.operands) == 1
            elif read not in plan.uses:
                fits = False
            elif program.choices:
                fits = plan.uses[read][1].indices == step.target.indices
            else:
                fits = plan.lane_axis(read) == plan.lane_axis(value)
            if fits and node.inputs.count(x) == 1:
                yield output, source
