"""Time `vmap` and `cond` on Numba beside jitted JAX, on one core, in float64.

Run `python -m benchmarks batching`. Results are compared before anything is timed. A time is the
least CPU time of interleaved calls.
"""

import time

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
from jax import lax

import pytensor_bcast as pb

REPEATS = 50


def per_example_gradients(rng):
    shapes = [(64, 128), (128,), (128, 10), (10,), (256, 64), (256, 10)]
    values = [rng.normal(size=shape) / 8 for shape in shapes]
    axes = (None, None, None, None, 0, 0)

    def loss(xp, w1, b1, w2, b2, x, y):
        return ((xp.tanh(x @ w1 + b1) @ w2 + b2 - y) ** 2).sum()

    ours = pb.vmap(lambda *a: pt.grad(loss(pt, *a), a[:4]), axes)
    theirs = jax.vmap(jax.grad(lambda *a: loss(jnp, *a), argnums=range(4)), axes)
    return values, ours, {"vmap(grad)": theirs}


def rare_costly_branch(rng):
    values = [
        rng.permutation(4096) < 205,
        rng.normal(size=(4096, 64)),
        rng.normal(size=(64, 64)) / 8,
    ]

    def example(xp, cond, w):
        def costly(x):
            for _ in range(8):
                x = xp.tanh(x @ w)
            return x

        return lambda chosen, x: cond(chosen, costly, lambda x: x, x)

    def ours(chosen, x, w):
        return [pb.vmap(example(pt, pb.cond, w))(chosen, x)]

    def with_vmap(chosen, x, w):
        return [jax.vmap(example(jnp, lax.cond, w))(chosen, x)]

    def with_map(chosen, x, w):
        return [lax.map(lambda row: example(jnp, lax.cond, w)(*row), (chosen, x))]

    def with_tuned_map(chosen, x, w):
        # XLA multiplies a 1 x 64 matrix far faster than a vector.
        return [with_map(chosen, x[:, None], w)[0][:, 0]]

    forms = {"vmap(cond)": with_vmap, "lax.map": with_map, "tuned lax.map": with_tuned_map}
    return values, ours, forms


def compare(title, values, build, baselines):
    inputs = [pt.tensor(dtype=v.dtype.name, shape=(None,) * v.ndim) for v in values]
    outputs = build(*inputs)
    on_device = [jnp.asarray(value) for value in values]
    on_numba = pytensor.function(inputs, outputs, mode="NUMBA")
    on_jax = pytensor.function(inputs, outputs, mode="JAX", trust_input=True)
    calls = {
        "Numba": lambda: on_numba(*values),
        "JAX": lambda: jax.block_until_ready(on_jax(*on_device)),
    }
    for name, baseline in baselines.items():
        calls[name] = lambda fn=jax.jit(baseline): jax.block_until_ready(fn(*on_device))  # noqa: B008

    reference = calls[next(iter(baselines))]()
    for call in calls.values():
        for result, expected in zip(call(), reference, strict=True):
            np.testing.assert_allclose(result, expected, rtol=1e-8, atol=1e-10)

    best = dict.fromkeys(calls, np.inf)
    for _ in range(REPEATS):
        for name, call in calls.items():
            start = time.process_time()
            call()
            best[name] = min(best[name], time.process_time() - start)

    print(title)
    for name in baselines:
        print(f"  JAX's own {name}: {best[name] * 1e3:.2f} ms")
    for backend in ("Numba", "JAX"):
        ratios = ", ".join(f"{best[backend] / best[name]:.3f} of {name}" for name in baselines)
        print(f"  pytensor_bcast on {backend}: {best[backend] * 1e3:.2f} ms, {ratios}")


def main() -> None:
    generator = np.random.default_rng(0)
    compare(
        "Per-example gradients, 64-128-10 network, batch 256", *per_example_gradients(generator)
    )
    compare("cond on 4096 x 64, 5% of rows through 8 layers", *rare_costly_branch(generator))
