"""`while_loop`: a bounded loop in which each example stops on its own."""

from collections.abc import Callable, Sequence
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorLike, TensorVariable

from pytensor_bcast.batching.cond import (
    DisagreementError,
    agree,
    as_predicate,
    as_variable_like,
    choose,
    describe,
)
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.batching.tracing import (
    Trace,
    as_variable,
    inputs_of,
    is_integer,
    is_rng,
    states_of,
)
from pytensor_bcast.compat import move_default_update
from pytensor_bcast.ops.subgraph import Subgraph


def _as_bound(max_steps: int | Variable) -> Variable:
    if not is_integer(max_steps):
        raise TypeError(f"while_loop: max_steps must be an integer scalar, not {max_steps!r}.")
    bound = as_variable(max_steps, "while_loop: max_steps")
    if isinstance(bound, Constant) and bound.data < 0:
        raise ValueError(f"while_loop: max_steps must not be negative, but is {bound.data}.")
    return bound


def _next_state(body_fn: Callable[..., object], state: Sequence[Variable]) -> list[Variable]:
    """Call `body_fn`, and check that what it returns can take the place of `state`."""
    result = body_fn(*state)
    items = result if isinstance(result, tuple | list) else [result]
    if len(items) != len(state):
        raise DisagreementError(
            f"while_loop: init has {len(state)} items, but body_fn returns {len(items)}. Return a "
            "tuple with the next value of each."
        )
    new = [
        as_variable_like(item, old, f"while_loop: item {index} of the result of body_fn")
        for index, (item, old) in enumerate(zip(items, state, strict=True))
    ]
    for index, (old, item) in enumerate(zip(state, new, strict=True)):
        if not agree(old, item):
            raise DisagreementError(
                f"while_loop: init[{index}] is {describe(old)}, but body_fn returns "
                f"{describe(item)} for it. Cast or broadcast init[{index}] to match."
            )
    return new


def _mismatch(index: int) -> str:
    return (
        f"while_loop: body_fn gives init[{index}] the shape {{}}, but it had the shape {{}}. "
        "Broadcast its initial value to the shape that it is to keep."
    )


def while_loop(
    cond_fn: Callable[..., TensorLike],
    body_fn: Callable[..., TensorLike | Sequence[TensorLike]],
    init: Sequence[TensorLike],
    *,
    max_steps: int | Variable,
) -> tuple[TensorVariable, ...]:
    """Repeat `state = body_fn(*state)` while `cond_fn(*state)` holds, at most `max_steps` times.

    Under `vmap` each example stops on its own, and `body_fn` never runs on one that has stopped.
    The result is differentiable, for `init` and for what `body_fn` closes over.

    Parameters
    ----------
    cond_fn : callable
        Returns a scalar.
    body_fn : callable
        Returns a tuple like `init`, with the same dtypes and shapes.
    init : tuple of tensors
    max_steps : int or integer scalar
        Reaching it is no error: the state is returned as it then stands.

    Returns
    -------
    tuple
        The final state.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> from pytensor_bcast import vmap
    >>> def collatz(n):
    ...     step = lambda n, count: (pt.where(n % 2, 3 * n + 1, n // 2), count + 1)
    ...     return while_loop(lambda n, count: n > 1, step, (n, 0), max_steps=1000)[1]
    >>> vmap(collatz)(pt.as_tensor([6, 7, 27], dtype="int64")).eval()
    array([  8,  16, 111])
    """
    if not isinstance(init, tuple | list) or not init:
        raise TypeError(
            f"while_loop: init must be a tuple of one or more items, not {init!r}. For a single "
            "value, pass (value,)."
        )
    for name, fn in (("cond_fn", cond_fn), ("body_fn", body_fn)):
        if not callable(fn):
            raise TypeError(f"while_loop: {name} must be a function, not {fn!r}.")
    bound = _as_bound(max_steps)
    start = [as_variable(item, f"while_loop: init[{index}]") for index, item in enumerate(init)]
    start = [pt.constant(True, dtype="bool"), pt.constant(0, dtype="int64"), *start]
    own = [variable.type(variable.name) for variable in start]
    mismatches = ["", "", *map(_mismatch, range(len(init)))]

    def step(active: TensorVariable, count: TensorVariable, *state: Variable) -> list[Variable]:
        # A stopped example passes the test again, which it has already done without harm.
        test = as_predicate(cond_fn(*state), "while_loop: the result of cond_fn")
        active = disconnected_grad(active & test & (count < bound))
        body = Trace(_next_state, body_fn, state)
        sides = [body.result, state]
        new, _ = choose(active, sides, [body.is_inside, lambda variable: False], mismatches[2:])
        new = [old.type.filter_variable(item) for old, item in zip(state, new, strict=True)]
        return [active, count + active, *new]

    trace = Trace(step, *own)
    others = [v for v in inputs_of(trace.result, trace.is_inside) if v not in own]
    rngs = [variable for variable in others if is_rng(variable)]
    others = [variable for variable in others if not is_rng(variable)]
    nodes = list(toposort(trace.result, blockers=[*rngs, *others]))
    graph = Subgraph(
        [*own, *rngs, *others], [*trace.result, *(states_of(r, nodes)[-1] for r in rngs)]
    )
    known_bound = int(bound.data) if isinstance(bound, Constant) else None
    op = While(graph, [*mismatches, *[""] * len(rngs)], known_bound)
    outputs = op.make_node(*start, *rngs, *others).outputs

    updates = dict(zip(rngs, outputs[len(own) :], strict=True))
    for rng in trace.updated_rngs(trace.result):
        move_default_update(rng, updates[rng])
    final: list[Any] = outputs[2 : len(own)]
    return getattr(init, "_make", tuple)(final)
