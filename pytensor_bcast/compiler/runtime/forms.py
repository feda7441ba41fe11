"""The forms in which PyTensor itself can run one node: Python, Numba and C."""

import sys
import threading
from collections.abc import Callable, Sequence
from copy import copy
from typing import Any

from pytensor import config
from pytensor.compile.io import In
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph, Op
from pytensor.graph.traversal import applys_between
from pytensor.link.c.op import COp
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat, state
from pytensor_bcast.compat.draws import has_own_numba_draw
from pytensor_bcast.graphs import cloned, is_third_party
from pytensor_bcast.specialize.recipe import ExplicitMaker

#: Takes a node's inputs that are not constants, and returns its outputs. Any thread may call it.
Form = Callable[..., Sequence[Any]]


def core_op(node: Apply) -> Op:
    return getattr(node.op, "core_op", node.op)


def has_python_form(op: Op) -> bool:
    """Whether an Op has one that needs no compile. An inner graph would have to be compiled."""
    if isinstance(op, RandomVariable) and has_own_numba_draw(op):
        return False  # Its draws must be those that stock makes.
    has_own = type(op).perform is not Op.perform or _makes_own_thunk(op)
    return has_own and not isinstance(op, HasInnerGraph)


def _makes_own_thunk(op: Op) -> bool:
    cls = type(op)
    return (
        cls.make_thunk not in (Op.make_thunk, COp.make_thunk)
        or cls.make_py_thunk is not Op.make_py_thunk
    )


def compiled_form(op: Op) -> str | None:
    """Return "Numba" or "C" if an Op has such a form, and the first if it has both."""
    if isinstance(op, RandomVariable):
        return "Numba" if has_own_numba_draw(op) else None
    # Another library would have loaded PyTensor's table to add to it. Loading it is slow.
    if not is_third_party(type(op)) or "pytensor.link.numba.dispatch" in sys.modules:
        from pytensor.link.numba.dispatch.basic import numba_funcify

        if numba_funcify.dispatch(type(op)) is not numba_funcify.dispatch(object):
            return "Numba"
    return "C" if isinstance(op, COp) and config.cxx else None


def python_form(node: Apply, inputs: Sequence[Variable], owned: Sequence[Variable]) -> Form:
    if isinstance(node.op, RandomVariable) and node.inputs[0] in owned:
        node = cloned(node, node.inputs)  # It advances its generator, and not a copy.
        node.op = copy(node.op)
        vars(node.op).update(inplace=True, destroy_map={0: [0]})
    if _makes_own_thunk(node.op) or isinstance(node.op, HasInnerGraph | Blockwise):
        return _one_at_a_time(_maker(inputs, node.outputs, Mode("py", "None")).create())
    node.op.prepare_node(node, None, None, "py")
    perform, outputs = node.op.perform, range(len(node.outputs))
    constants = tuple(getattr(x, "data", None) for x in node.inputs)
    positions = [
        inputs.index(x) if x in inputs else len(inputs) + i for i, x in enumerate(node.inputs)
    ]

    def run(*given: Any) -> list[Any]:
        values = given + constants
        cells = [[None] for _ in outputs]
        perform(node, [values[i] for i in positions], cells)
        return [cell[0] for cell in cells]

    return run


def c_form(node: Apply, inputs: Sequence[Variable]) -> Form:
    return _one_at_a_time(_maker(inputs, node.outputs, Mode("c|py", "None")).create())


def numba_form(
    inputs: Sequence[Variable], outputs: Sequence[Variable], owned: Sequence[Variable]
) -> tuple[Form, Callable, str | None]:
    """Return a graph as a function for Python, as one for other Numba code, and its cache key."""
    maker = _maker(inputs, outputs, get_mode("NUMBA"), owned)
    with state.accelerated(False):
        converted = maker.linker.fgraph_convert(maker.fgraph)
    return maker.linker.jit_compile(converted), *converted


def _maker(
    inputs: Sequence[Variable],
    outputs: Sequence[Variable],
    mode: Mode,
    owned: Sequence[Variable] = (),
) -> Any:
    variables = [x.type(x.name) for x in inputs]
    nodes = applys_between(inputs, outputs)
    destroyed = [n.inputs[i] for n in nodes for each in n.op.destroy_map.values() for i in each]
    outputs = compat.clone_graph(inputs, outputs, variables)
    specs = [
        In(new, mutable=old in owned or old in destroyed)
        for old, new in zip(inputs, variables, strict=True)
    ]
    with state.accelerated(False):
        return ExplicitMaker(
            specs,
            outputs,
            mode,
            accept_inplace=True,
            trust_input=True,
            profile=False,
            on_unused_input="ignore",
        )


def _one_at_a_time(function: Form) -> Form:
    """Guard a PyTensor function, which keeps its arguments in cells that all callers share."""
    lock = threading.RLock()

    def run(*given: Any) -> Sequence[Any]:
        with lock:
            return function(*given)

    return run
