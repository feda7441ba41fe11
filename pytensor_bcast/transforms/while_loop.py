"""`while_loop`: a bounded loop in which each example stops on its own."""

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import pytensor.tensor as pt
from pytensor.gradient import disconnected_grad
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorLike, TensorVariable

from pytensor_bcast.batching.branches import build_cond
from pytensor_bcast.batching.ops.while_loop import While
from pytensor_bcast.batching.traversal import inputs_of, is_rng, states_of
from pytensor_bcast.compat import move_default_update
from pytensor_bcast.ops.lengths import literal
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.transforms import trees
from pytensor_bcast.transforms.cond import (
    DisagreementError,
    agree,
    as_predicate,
    as_variable_like,
    describe,
)
from pytensor_bcast.transforms.tracing import Trace, as_variable, is_integer
from pytensor_bcast.transforms.trees import Tree


def _as_bound(max_steps: int | Variable) -> Variable:
    if not is_integer(max_steps):
        raise TypeError(f"while_loop: max_steps must be an integer scalar, not {max_steps!r}.")
    if not isinstance(max_steps, Variable):
        max_steps = min(int(max_steps), sys.maxsize)
    bound = as_variable(max_steps, "while_loop: max_steps")
    if isinstance(bound, Constant) and bound.data < 0:
        raise ValueError(f"while_loop: max_steps must not be negative, but is {bound.data}.")
    return bound


def _as_limit(bound: Variable) -> Variable:
    """Return a large `max_steps` as a float, since JAX's 32-bit integers would overflow."""
    if isinstance(bound, Constant) and bound.data >= 2**31:
        return pt.constant(float(bound.data), dtype="float64")
    return bound


def _next_state(
    body_fn: Callable[..., object], init: object, state: Sequence[Variable]
) -> list[Variable]:
    """Call `body_fn`, and check that what it returns can take the place of `state`."""
    result = body_fn(*state)
    if isinstance(init, tuple | list):
        result = result if isinstance(result, tuple | list) else [result]
        if len(result) != len(init):
            raise DisagreementError(
                f"while_loop: init has {len(init)} items, but body_fn returns {len(result)}. "
                "Return a tuple with the next value of each."
            )
    try:
        found = trees.pairs(init, result, "init")
        for path, first, item in found:
            if first is None and item is not None:
                raise trees.StructureError(path, first, item)
    except trees.StructureError as error:
        raise DisagreementError(
            f"while_loop: {error.path} has {trees.describe(error.first)}, but body_fn returns "
            f"{trees.describe(error.second)} for it. Return the same structure."
        ) from None
    items = [(path, item) for path, first, item in found if first is not None]
    new = []
    for (path, item), old in zip(items, state, strict=True):
        new.append(as_variable_like(item, old, f"while_loop: what body_fn returns for {path}"))
        if not agree(old, new[-1]):
            advice = f"Cast or broadcast {path} to match."
            if isinstance(item, tuple):
                advice = f"For body_fn to return a tuple there, {path} must be a tuple."
            raise DisagreementError(
                f"while_loop: {path} is {describe(old)}, but body_fn returns "
                f"{describe(new[-1])} for it. {advice}"
            )
    return new


def _mismatch(path: str) -> str:
    return (
        literal(f"while_loop: body_fn gives {path}")
        + " the shape {}, but it had the shape {}. "
        + "Broadcast its initial value to the shape that it is to keep."
    )


def _accepts(fn: Callable[..., object], count: int) -> bool:
    """Whether a function's signature, if it has one, allows `count` positional arguments."""
    try:
        signature = inspect.signature(fn, follow_wrapped=False)
    except (TypeError, ValueError):
        return True
    try:
        signature.bind(*range(count))
    except TypeError:
        return False
    return True


def _unpacks(init: object, *functions: Callable[..., object]) -> bool:
    """Whether the functions take each item of the state as an argument, and not the whole."""
    return isinstance(init, tuple | list) and (
        all(_accepts(fn, len(init)) for fn in functions)
        or not all(_accepts(fn, 1) for fn in functions)
    )


def _with_arrays(init: object) -> Any:
    """Return `init` with each nested tuple or list as one array, or None if there is none."""
    if isinstance(init, tuple | list) and any(isinstance(item, tuple | list) for item in init):
        with suppress(TypeError):
            return getattr(init, "_make", tuple)(as_variable(item, "init") for item in init)
    return None


def while_loop(
    cond_fn: Callable[..., TensorLike],
    body_fn: Callable[..., Tree[TensorLike]],
    init: Tree[TensorLike],
    *,
    max_steps: int | Variable,
) -> Any:
    """Repeat `state = body_fn(*state)` while `cond_fn(*state)` holds, at most `max_steps` times.

    Under `vmap` each example stops on its own, and `body_fn` never runs on one that has stopped.
    The result is differentiable, for `init` and for what `body_fn` closes over.

    Parameters
    ----------
    cond_fn : callable
        Returns a scalar.
    body_fn : callable
        Returns a state like `init`, with the same structure, dtypes and shapes.
    init : tensor, or nested tuples, lists and dicts of them
        The functions get each item of a tuple or a list as an argument. If they take only one
        argument, or `init` is anything else, they get the whole state, as in JAX.
    max_steps : int or integer scalar
        Reaching it is no error: the state is returned as it then stands.

    Returns
    -------
    tensor, or nested tuples, lists and dicts of them
        The final state. Items that were passed as separate arguments come back in a tuple.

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
    if not trees.leaves(init):
        raise TypeError(f"while_loop: init must be a tuple of one or more items, not {init!r}.")
    for name, fn in (("cond_fn", cond_fn), ("body_fn", body_fn)):
        if not callable(fn):
            raise TypeError(f"while_loop: {name} must be a function, not {fn!r}.")
    bound = _as_bound(max_steps)
    if isinstance(init, list) and _unpacks(init, cond_fn, body_fn):
        init = tuple(init)
    try:
        return _loop(cond_fn, body_fn, init, bound)
    except Exception:
        # An item such as `[1.0, 2.0]` may be two leaves or one vector. Only the user's functions
        # can tell, and they may fail with any exception. If both fail, the first error is raised.
        if (arrays := _with_arrays(init)) is not None:
            with suppress(Exception):
                return _loop(cond_fn, body_fn, arrays, bound)
        raise


def _loop(
    cond_fn: Callable[..., object], body_fn: Callable[..., object], init: object, bound: Variable
) -> Any:
    """Build the loop, and return its final state."""
    unpacks = _unpacks(init, cond_fn, body_fn)

    def call(fn: Callable[..., object], *leaves: Variable) -> object:
        state = trees.unflatten(init, leaves)
        return fn(*state) if unpacks else fn(state)

    found = trees.flatten(init, "init")
    start = [as_variable(item, f"while_loop: {path}") for path, item in found]
    own = [variable.type(variable.name) for variable in start]
    mismatches = [_mismatch(path) for path, _ in found]

    test = Trace(lambda: as_predicate(call(cond_fn, *own), "while_loop: the result of cond_fn"))
    body = Trace(_next_state, partial(call, body_fn), init, own)
    tested = inputs_of([test.result], test.is_inside)
    read = dict.fromkeys([*tested, *inputs_of(body.result, body.is_inside)])
    rngs = [v for v in read if is_rng(v) and v not in own]
    others = [v for v in read if not is_rng(v) and v not in own]
    nodes = list(toposort([test.result], blockers=tested))
    passes = Subgraph(
        [*own, *rngs, *others], [test.result, *(states_of(rng, nodes)[-1] for rng in rngs)]
    )

    def with_test(
        count: TensorVariable, state: Sequence[Variable], generators: Sequence[Variable]
    ) -> list[Variable]:
        goes_on, *generators = passes(*state, *generators, *others)
        return [disconnected_grad(goes_on & (count < limit)), count, *state, *generators]

    # A step ends with the condition, so that the next one knows which examples are active.
    active, count = pt.scalar(dtype="bool"), pt.lscalar()
    limit = _as_limit(bound)
    sides, is_inside = [body.result, own], [body.is_inside, lambda variable: False]
    new, drawn = build_cond(active, sides, is_inside, mismatches, tested)
    new = [old.type.filter_variable(item) for old, item in zip(own, new, strict=True)]
    # A stopped example evaluates the condition again. That is safe: it has done so before.
    goes_on, *rest = with_test(count + 1, new, [drawn.get(rng, rng) for rng in rngs])
    closed_over = [*others, *([] if isinstance(limit, Constant) or limit in read else [limit])]
    graph = Subgraph([active, count, *own, *rngs, *closed_over], [active & goes_on, *rest])
    known_bound = int(bound.data) if limit is bound and isinstance(bound, Constant) else None
    op = While(graph, ["", "", *mismatches, *[""] * len(rngs)], known_bound)
    first = with_test(pt.constant(0, dtype="int64"), start, rngs)
    outputs = op.make_node(*first, *closed_over).outputs[2:]

    updates = dict(zip(rngs, outputs[len(own) :], strict=True))
    for rng in test.updated_rngs([test.result]) | body.updated_rngs(body.result):
        move_default_update(rng, updates[rng])
    return trees.unflatten(init, outputs[: len(own)])
