"""Time the static-size operations on Numba against jitted JAX, on one core, in float64.

Run `python -m benchmarks static_size`. Each workload is written in JAX in several ways, and the
fastest is the baseline. Results are compared before anything is timed. A time is the least CPU
time of interleaved calls.
"""

import time
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytensor
import pytensor.tensor as pt
from jax import lax

import pytensor_bcast as pb

REPEATS = 30


def nonzero(rng):
    x = rng.normal(size=(1024, 256)) * (rng.random((1024, 256)) < 0.2)

    def by_scatter(row):
        slots = jnp.where(row != 0, jnp.cumsum(row != 0) - 1, 64)
        return jnp.zeros(64, int).at[slots].set(jnp.arange(256), mode="drop")

    def by_search(row):
        index = jnp.searchsorted(jnp.cumsum(row != 0), jnp.arange(1, 65))
        return jnp.where(index < 256, index, 0)

    def by_sort(row):
        index = jnp.sort(jnp.where(row != 0, jnp.arange(256), 256))[:64]
        return jnp.where(index < 256, index, 0)

    forms = {
        "jnp.nonzero": lambda row: jnp.nonzero(row, size=64)[0],
        "cumsum and scatter": by_scatter,
        "cumsum and search": by_search,
        "sort": by_sort,
    }
    ours = pb.vmap(lambda row: pb.nonzero(row, size=64)[0])
    return [x], ours, {name: jax.vmap(form) for name, form in forms.items()}


def unique(rng, distinct):
    shape = (1024, 256)
    x = rng.normal(size=shape) if distinct else rng.integers(0, 100, shape).astype(float)

    def by_sort(row):
        row = jnp.sort(row, stable=False)
        is_first = jnp.ones(256, bool).at[1:].set(row[1:] != row[:-1])
        slots = jnp.where(is_first, jnp.cumsum(is_first) - 1, 64)
        return jnp.full(64, row[0]).at[slots].set(row, mode="drop")

    forms = {"jnp.unique": partial(jnp.unique, size=64), "sort and scatter": by_sort}
    ours = pb.vmap(partial(pb.unique, size=64))
    return [x], ours, {name: jax.vmap(form) for name, form in forms.items()}


def window_mean_gradient(rng):
    def ours(x):
        return pt.grad((pb.sliding_window_view(x, 32, axis=-1).mean(-1) ** 2).sum(), x)

    def cost(x):
        return ((lax.reduce_window(x, 0.0, lax.add, (1, 32), (1, 1), "VALID") / 32) ** 2).sum()

    return [rng.normal(size=(64, 4096))], ours, {"reduce_window": jax.grad(cost)}


def nms(rng):
    corners = rng.uniform(0, 100, (32, 500, 2))
    boxes = np.concatenate([corners, corners + rng.uniform(5, 40, corners.shape)], -1)

    def overlap(a, b):
        sides = jnp.minimum(a[..., 2:], b[..., 2:]) - jnp.maximum(a[..., :2], b[..., :2])
        shared = sides[..., 0].clip(0) * sides[..., 1].clip(0)
        areas = [(v[..., 2] - v[..., 0]) * (v[..., 3] - v[..., 1]) for v in (a, b)]
        return shared / (areas[0] + areas[1] - shared)

    def greedy(boxes, scores, with_matrix):
        matrix = overlap(boxes[:, None], boxes) > 0.5 if with_matrix else None

        def step(left, _):
            best = jnp.argmax(left)
            gone = matrix[best] if with_matrix else overlap(boxes[best], boxes) > 0.5
            return jnp.where(gone, -jnp.inf, left), jnp.where(left[best] > -jnp.inf, best, -1)

        return lax.scan(step, scores, length=100)[1]

    forms = {
        "vmap of scan": jax.vmap(partial(greedy, with_matrix=False)),
        "map of scan": lambda *xs: lax.map(lambda x: greedy(*x, with_matrix=False), xs),
        "matrix of overlaps": jax.vmap(partial(greedy, with_matrix=True)),
    }
    ours = pb.vmap(lambda boxes, scores: pb.nms(boxes, scores, 0.5, size=100))
    return [boxes, rng.random((32, 500))], ours, forms


WORKLOADS = [
    ("`nonzero`, 1024 x 256, 20% dense, size 64", nonzero),
    ("`unique`, 1024 x 256, all distinct, size 64", partial(unique, distinct=True)),
    ("`unique`, 1024 x 256, 100 values, size 64", partial(unique, distinct=False)),
    ("Gradient through a window mean, 64 x 4096, window 32", window_mean_gradient),
    ("`nms`, 32 x 500 boxes, size 100", nms),
]


def measure(values, ours, forms):
    """Return the milliseconds for each JAX form by name, and for ours under the key None."""
    inputs = [pt.tensor(dtype="float64", shape=(None,) * value.ndim) for value in values]
    calls = {None: partial(pytensor.function(inputs, ours(*inputs), mode="NUMBA"), *values)}
    on_device = jax.device_put(values)
    for name, form in forms.items():
        calls[name] = lambda form=jax.jit(form): form(*on_device).block_until_ready()  # noqa: B008
        np.testing.assert_allclose(calls[None](), calls[name](), atol=1e-12, err_msg=name)

    best = dict.fromkeys(calls, np.inf)
    for _ in range(REPEATS):
        for name, call in calls.items():
            start = time.process_time()
            call()
            best[name] = min(best[name], 1e3 * (time.process_time() - start))
    return best


def main() -> None:
    print(f"PyTensor {pytensor.__version__}, JAX {jax.__version__}\n")
    print("| Work | Numba, ms | Best JAX form | JAX, ms | Ratio |")
    print("|---|---|---|---|---|")
    for title, workload in WORKLOADS:
        times = measure(*workload(np.random.default_rng(0)))
        ours = times.pop(None)
        form = min(times, key=times.get)
        ratio = ours / times[form]
        print(f"| {title} | {ours:.2f} | {form} | {times[form]:.2f} | {ratio:.2f} |")
