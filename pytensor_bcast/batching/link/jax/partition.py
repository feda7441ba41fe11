"""Run the branches of a batched `cond` on blocks of their own rows, or on all if they are cheap."""

from collections.abc import Callable, Mapping, Sequence
from math import inf, prod
from typing import Any

import jax
import jax.numpy as jnp

#: The mapped operands, by their positions.
Rows = Mapping[int, jax.Array]
#: Takes any number of rows, and returns the results for them.
Branch = Callable[[Rows], list[jax.Array]]

#: The cost per output element, in additions. An unlisted primitive may loop or call LAPACK.
_COSTS = {
    name: cost
    for cost, names in {
        0: "broadcast_in_dim convert_element_type copy iota reshape slice squeeze stop_gradient",
        1: "abs add add_any and ceil clamp concatenate eq floor ge gt is_finite le lt max min mul "
        "ne neg not or pad rev round select_n shift_left shift_right_arithmetic sign split square "
        "stack sub transpose xor",
        4: "div dynamic_slice dynamic_update_slice gather integer_pow rem rsqrt scatter "
        "scatter-add sqrt",
        12: "acos acosh asin asinh atan atan2 atanh cos cosh erf erfc exp exp2 expm1 log log1p "
        "logistic pow sin sinh tan tanh",
    }.items()
    for name in names.split()
}
# These are twice the real costs, since gathering saves only half a branch's work on average.
_COST_OF_FINDING_A_ROW, _COST_OF_MOVING_A_NUMBER = 100, 24


def _size(variables: Sequence[Any]) -> int:
    return sum(prod(variable.aval.shape) for variable in variables)


def _work(jaxpr: Any) -> float:
    """Estimate the cost of a traced function. It is infinite unless it is known to be bounded."""
    total = 0.0
    for equation in jaxpr.eqns:
        name, options = equation.primitive.name, equation.params
        if name in ("jit", "pjit", "custom_jvp_call", "scan"):
            inner = options.get("jaxpr") or options["call_jaxpr"]
            total += options.get("length", 1) * _work(getattr(inner, "jaxpr", inner))
        elif name == "dot_general":
            shape, axes = equation.invars[0].aval.shape, options["dimension_numbers"][0][0]
            total += _size(equation.outvars) * prod(shape[axis] for axis in axes) / 2
        elif name.startswith(("reduce_", "arg", "cum")):
            total += _size(equation.invars)
        else:
            total += _COSTS.get(name, inf) * max(_size(equation.outvars), 1)
    return total


def examine(branch: Branch, rows: Rows, size: int) -> tuple[list[Any], bool]:
    """Return a branch's result types, and whether it is cheap enough to run on all rows."""
    traced, types = jax.make_jaxpr(branch, return_shape=True)(rows)
    moved = _size(traced.jaxpr.invars) + _size(traced.jaxpr.outvars)
    budget = _COST_OF_FINDING_A_ROW * size + _COST_OF_MOVING_A_NUMBER * moved
    return types, _work(traced.jaxpr) <= budget


def on_all_rows(
    branch: Branch, rows: Rows, mask: jax.Array, results: Sequence[jax.Array]
) -> list[jax.Array]:
    """Return `results` with the branch's values in the rows of `mask`."""
    return [
        jnp.where(mask.reshape(-1, *[1] * (old.ndim - 1)), new, old)
        for new, old in zip(branch(rows), results, strict=True)
    ]


def on_own_rows(
    branch: Branch, rows: Rows, mask: jax.Array, results: list[jax.Array], sums: Sequence[bool]
) -> list[jax.Array]:
    """Run a branch on blocks of the rows of `mask` only. Results flagged in `sums` accumulate."""
    size = len(mask)
    block = min(max(size // 128, 32), 1024, size)
    places = jnp.cumsum(mask, dtype="int32")
    count = places[-1]
    chosen = jnp.zeros(size, "int32").at[jnp.where(mask, places - 1, size)]
    positions = chosen.set(jnp.arange(size, dtype="int32"), mode="drop")

    def run(wanted: jax.Array, results: list[jax.Array]) -> list[jax.Array]:
        # Past the end a block repeats the last row, which is as safe as any of the branch's own.
        index = positions[jnp.minimum(wanted, count - 1)]
        parts = branch({i: x.at[index].get(mode="promise_in_bounds") for i, x in rows.items()})
        return [
            old + new if is_sum else old.at[index].set(new, mode="promise_in_bounds")
            for old, new, is_sum in zip(results, parts, sums, strict=True)
        ]

    blocks = count // block if any(sums) else -(-count // block)
    steps = jnp.arange(block, dtype="int32")
    results = jax.lax.fori_loop(0, blocks, lambda i, old: run(i * block + steps, old), results)
    if any(sums):  # A repeated row would count twice.
        results = jax.lax.fori_loop(blocks * block, count, lambda i, x: run(i[None], x), results)
    return results
