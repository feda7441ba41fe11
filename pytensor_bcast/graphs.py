"""Walk and rebuild graphs. Every pass that copies nodes goes through `rebuild`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from copy import copy
from types import UnionType
from typing import cast

from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import Op
from pytensor.graph.traversal import toposort
from pytensor.tensor.variable import TensorVariable

from pytensor_bcast.marks import mark_of, set_marks

#: Takes a node and its new inputs. Returns its new outputs, or None to have it copied.
Visitor = Callable[[Apply, list[Variable]], Sequence[Variable] | None]


class Replacements(dict[Variable, Variable]):
    """The new form of each variable. One that has none stands for itself."""

    def __missing__(self, variable: Variable) -> Variable:
        return variable

    def of(self, variables: Iterable[Variable]) -> list[Variable]:
        return [self[variable] for variable in variables]


def rebuild(
    outputs: Iterable[Variable],
    replace: Mapping[Variable, Variable] | None = None,
    visit: Visitor = lambda node, inputs: None,
) -> Replacements:
    """Rebuild a graph from the keys of `replace` onwards, and leave the given one as it is.

    A node for which `visit` returns None is copied if an input has changed, with its types
    inferred anew, and is shared with the old graph otherwise.
    """
    new = Replacements(replace or {})
    for node in list(toposort(list(outputs), blockers=list(new))):
        inputs = new.of(node.inputs)
        results = visit(node, inputs)
        if results is None and inputs != node.inputs:
            results = node.clone_with_new_inputs(inputs, strict=False).outputs
        for old, result in zip(node.outputs, results or node.outputs, strict=True):
            new.setdefault(old, result)
    return new


def substitute(outputs: Sequence[Variable], replace: Mapping[Variable, Variable]) -> list[Variable]:
    """Return `outputs` as computed from the values of `replace`, and not from its keys."""
    return rebuild(outputs, replace).of(outputs)


def cloned(node: Apply, inputs: Sequence[Variable]) -> Apply:
    """Return a copy of a node on other inputs, which keeps its output types."""
    clone = node.clone()
    clone.inputs = list(inputs)
    return clone


def inherit(node: Apply, outputs: Sequence[Variable]) -> Sequence[Variable]:
    """Give new outputs the names, source lines and mark of the node that they replace."""
    set_marks((new.owner for new in outputs if new.owner), mark_of(node))
    for old, new in zip(node.outputs, outputs, strict=True):
        if new is not old:
            new.name, new.tag = old.name, copy(old.tag)
    return outputs


def call(op: Op, *inputs: object) -> TensorVariable:
    """Return the one output of an Op. Calling the Op is typed as giving a variable or a list."""
    return cast(TensorVariable, op(*inputs))


def op_of(variable: Variable) -> Op | None:
    """Return the Op that computes a variable, if any does."""
    return variable.owner and variable.owner.op


def scalar_op_of(node: Apply | None) -> Op | None:
    """Return the scalar Op of an elementwise node or of a reduction, and None for any other."""
    return None if node is None else getattr(node.op, "scalar_op", None)


def holds(nodes: Iterable[Apply], op_classes: type | UnionType | tuple[type, ...]) -> bool:
    """Whether any of the nodes, or of those in their inner graphs, has such an Op."""
    pending, entered = list(nodes), set()
    while pending:
        op = pending.pop().op
        op = getattr(op, "core_op", op)
        if isinstance(op, op_classes):
            return True
        if (inner := getattr(op, "fgraph", None)) is not None and id(inner) not in entered:
            entered.add(id(inner))
            pending += inner.toposort()
    return False


def package_of(cls: type) -> str:
    """Return the top-level package that defines a class.

    Nothing else tells PyTensor's Ops and ours from another library's: they share no base class.
    """
    return cls.__module__.partition(".")[0]


def is_our_op(op: Op) -> bool:
    return package_of(type(op)) == __package__


def is_third_party(cls: type) -> bool:
    """Whether a class is neither PyTensor's nor ours."""
    return package_of(cls) not in ("pytensor", __package__)
