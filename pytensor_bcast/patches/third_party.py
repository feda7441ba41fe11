"""Give run-time broadcasting to an Op from another library."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import TensorType
from pytensor.tensor.utils import _parse_gufunc_signature

from pytensor_bcast import compat
from pytensor_bcast.analysis.registry import Alignment, align_leading, alignments, has_rule
from pytensor_bcast.gradient import stretched_pullback, stretched_pushforward
from pytensor_bcast.ops.lengths import axis_length, broadcast_lengths
from pytensor_bcast.patches.base import Changes, Condition, always, while_implicit
from pytensor_bcast.patches.shapes import stretched_infer_shape
from pytensor_bcast.rewrites.static import stretch

OpClass = TypeVar("OpClass", bound=type)
CoreNdims = Sequence[int | None]

_ATTRIBUTE = "_bcast_declaration"
_registered: dict[type, "_Declaration"] = {}
# The `Changes` of the current `enable()`, if any. A later registration adds to it.
_current: list[Changes] = []


def register_broadcasting(
    op_class: OpClass, core_ndims: CoreNdims | None = None, *, copy: bool = True
) -> OpClass:
    """Declare that an Op broadcasts its inputs as a generalised ufunc does.

    The inputs' leading axes are aligned from the right, and every output must begin with their
    broadcast. The Op's code, shape inference and derivatives need only be right for equal lengths.
    The registration covers subclasses, and lasts through `disable` and `enable`.

    Parameters
    ----------
    op_class : subclass of Op
    core_ndims : sequence of int or None, optional
        For each input, the number of trailing axes that do not broadcast, or None if the input
        takes no part. By default it follows the Op's `gufunc_signature`, and is 0 for every
        tensor if there is none.
    copy : bool
        Whether an operand of length 1 is always copied to the full length. Pass False if the Op
        handles an axis that is statically 1 by itself, as `Elemwise` does.

    Returns
    -------
    op_class
        So that the function can be a class decorator.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> @register_broadcasting
    ... class Larger(Op):
    ...     itypes, otypes = [pt.dvector, pt.dvector], [pt.dvector]
    ...
    ...     def perform(self, node, inputs, outputs):
    ...         outputs[0][0] = inputs[0].copy()
    ...         outputs[0][0][inputs[1] > inputs[0]] = inputs[1][inputs[1] > inputs[0]]
    >>> x, y = pt.dvectors("x", "y")
    >>> Larger()(x, y).eval({x: [4.0], y: [3.0, 5.0, 7.0]})
    array([4., 5., 7.])
    """
    if not (isinstance(op_class, type) and issubclass(op_class, Op)) or op_class is Op:
        raise TypeError(f"register_broadcasting takes a subclass of Op, not {op_class!r}.")
    if has_rule(op_class) and not issubclass(op_class, tuple(_registered)):
        raise ValueError(f"{op_class.__name__} has a broadcasting rule of its own already.")
    if core_ndims is not None:
        if not isinstance(core_ndims, list | tuple) or not all(
            n is None or (type(n) is int and n >= 0) for n in core_ndims
        ):
            raise TypeError(
                f"core_ndims must list a number of axes or None for each input, not {core_ndims!r}."
            )
        core_ndims = tuple(core_ndims)

    declaration = _Declaration(op_class, core_ndims, copy)
    is_covered = issubclass(op_class, tuple(_registered))
    _registered[op_class] = declaration
    for changes in _current:
        changes.set(op_class, _ATTRIBUTE, declaration)
        if not is_covered:
            _cover_family(changes, op_class)
    return op_class


class _Declaration:
    """The rule of a registered class. Creating or unpickling one registers the rule.

    cloudpickle stores a class from a script or a notebook by value, with its wrapped methods. The
    class holds this object as an attribute, so that its rule is stored too.
    """

    def __init__(self, op_class: type, core_ndims: CoreNdims | None, copy: bool) -> None:
        self.op_class, self.core_ndims, self.copy = op_class, core_ndims, copy
        alignments.register(op_class, self.rule)

    def __reduce__(self) -> tuple[type, tuple[type, CoreNdims | None, bool]]:
        return type(self), (self.op_class, self.core_ndims, self.copy)

    def rule(self, op: Op, node: Apply) -> Sequence[Alignment]:
        cores = _default_cores(op, node) if self.core_ndims is None else self.core_ndims
        _validate(node, cores)
        return align_leading(node, cores, dense=self.copy)


def _default_cores(op: Op, node: Apply) -> CoreNdims:
    if signature := getattr(op, "gufunc_signature", None):
        return [len(core) for core in _parse_gufunc_signature(signature)[0]]
    return [0 if isinstance(x.type, TensorType) else None for x in node.inputs]


def _validate(node: Apply, cores: CoreNdims) -> None:
    problem = f"{type(node.op).__name__} is registered with core_ndims={list(cores)}, but"
    if len(cores) != len(node.inputs):
        raise ValueError(f"{problem} has {len(node.inputs)} inputs. Give one entry per input.")
    batch_ndim = 0
    for position, (x, core) in enumerate(zip(node.inputs, cores, strict=True)):
        if core is not None:
            if not isinstance(x.type, TensorType) or x.type.ndim < core:
                raise ValueError(f"{problem} its input {position} has the type {x.type}.")
            batch_ndim = max(batch_ndim, x.type.ndim - core)
    for out in node.outputs:
        if getattr(out.type, "ndim", -1) < batch_ndim:
            raise ValueError(
                f"{problem} an output has the type {out.type}. Every output must begin with the "
                f"{batch_ndim} axes that broadcast."
            )


def _make_node(stock: Callable, op: Op, *args: object, **kwargs: object) -> Apply:
    """Build a node, broadcasting operands that are statically 1. The first pass does the others."""
    node = stock(op, *args, **kwargs)
    inputs = list(node.inputs)
    for each in alignments(node.op, node):
        ones = [(i, axis) for i, axis in each.operands if node.inputs[i].type.shape[axis] == 1]
        if each.dense and 0 < len(ones) < len(each.operands):
            others = [axis_length(node.inputs[i], axis) for i, axis in each.operands]
            length = broadcast_lengths(*others)
            for i, axis in ones:
                inputs[i] = stretch(inputs[i], {axis: length})
    return node if inputs == node.inputs else stock(node.op, *inputs, **kwargs)


_WRAPPERS: dict[str, tuple[Callable, Condition]] = {
    "make_node": (_make_node, always),
    "infer_shape": (stretched_infer_shape, while_implicit),
    compat.PULLBACK: (stretched_pullback, always),
    compat.PUSHFORWARD: (stretched_pushforward, always),
}


def _cover_family(changes: Changes, op_class: type) -> None:
    """Wrap the methods of a class, and those that its present and future subclasses override."""
    _cover(op_class, op_class)
    changes.each_subclass(op_class, partial(_cover, op_class))


def _cover(op_class: type, cls: type) -> None:
    # A class that is pickled by value includes this function, so it must not close over `Changes`.
    for changes in _current:
        for name, (wrapper, when) in _WRAPPERS.items():
            if name in vars(cls) or (cls is op_class and hasattr(cls, name)):
                changes.method(cls, name, wrapper, when)


def cover_registered(changes: Changes) -> None:
    """Wrap the Ops that are registered, and those that will be until the changes are reverted."""
    _current.append(changes)
    changes.on_revert(_current.clear)
    covered: tuple[type, ...] = ()
    for op_class, declaration in _registered.items():
        changes.set(op_class, _ATTRIBUTE, declaration)
        if not issubclass(op_class, covered):
            _cover_family(changes, op_class)
            covered += (op_class,)
