"""Find the Ops that make per-example gradients quadratic in the number of examples.

Not every Op without a plan does. A transform of the group effects is needed whole too, but it is
no larger than the gradient for them.
"""

from collections.abc import Iterator

from pytensor.graph.basic import Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import walk

from pytensor_bcast.transforms.scores.one_example import Entries, OneExample


def _gradient_paths(example: OneExample) -> dict[Variable, list[Variable]]:
    """Map each variable between the cost and a source to the inputs that it backpropagates to."""
    behind: dict[Variable, list[Variable]] = {source: [] for source in example.sources}
    for node in example.nodes:
        has_pattern = hasattr(node.op, "connection_pattern")
        pattern = node.op.connection_pattern(node) if has_pattern else [[True]] * len(node.inputs)
        inputs = [
            variable
            for variable, connected in zip(node.inputs, pattern, strict=False)
            if variable in behind and any(connected)
        ]
        for output in node.outputs if inputs else ():
            if getattr(output.type, "dtype", "").startswith(("float", "complex")):
                behind.setdefault(output, inputs)
    return {v: behind[v] for v in walk([example.cost], behind.get) if v in behind}


def _variable(part: Entries | Variable) -> Variable:
    return part.variable if isinstance(part, Entries) else part


def obstacles(example: OneExample) -> Iterator[Op]:
    """Yield the Ops that make a gradient through `example` quadratic, perhaps more than once."""
    behind, lengths = _gradient_paths(example), example.lengths
    if example.cost not in behind:
        return
    uses = [(example.goal, example.cost.owner)] + [
        (part, step.node)
        for step in example.steps
        for part in step.inputs
        if any(_variable(part) in behind.get(output, ()) for output in step.node.outputs)
    ]

    # The lengths by which to recognise the examples' axis elsewhere, as a set of atoms.
    atoms = 0
    for variable, axis, positions in (part for part, _ in uses if isinstance(part, Entries)):
        is_sliced = positions not in example.in_tables and variable not in example.sources
        if positions is example.own or is_sliced:
            atoms |= lengths(variable)[axis].atoms

    def has_examples(variable: Variable) -> bool:
        return any(length.atoms & atoms for length in lengths(variable))

    def is_long(part: Entries) -> bool:
        """Whether a table has as many entries as there are examples, or as some data has rows."""
        length, count = lengths(part.variable)[part.axis], example.cost.type.shape[0]
        if length.kind == "constant":
            return count is not None and length.source >= count
        return length.kind == "axis" and all(length not in lengths(v) for v in example.sources)

    def reductions(x: Variable) -> Iterator[Op]:
        """Yield the Ops that reduce over the examples on the way to `x`."""
        for variable in walk([x], lambda v: [] if has_examples(v) else behind[v]):
            if not has_examples(variable) and any(map(has_examples, behind[variable])):
                yield variable.owner.op

    planned = {entries for step in example.steps for entries in step.outputs}
    for part, user in uses:
        if not isinstance(part, Entries):
            yield from [user.op] if has_examples(part) else reductions(part)
        elif (x := part.variable) in example.sources:
            # Each example gets a gradient for all of `x`, from which its own entry is then taken.
            if part[:2] in example.split and part.positions is not example.own:
                yield from (s.node.op for s in example.steps if s.derives(part.positions))
        elif part not in planned:
            yield from [x.owner.op] if has_examples(x) or is_long(part) else reductions(x)
