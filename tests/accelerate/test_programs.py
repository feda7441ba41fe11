"""Generated programs give NumPy's values, and gradients that agree with finite differences.

`python -m tests.accelerate.test_programs FIRST LAST` runs more of them.
"""

import sys
from random import Random

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest

from tests.accelerate.compiling import accelerated, loops
from tests.accelerate.test_loops import NUMPY, PYTENSOR

AXES = ["n", "nk", "kn", "k", "kj", "nj", "nkj", "g", "gk", "", "n1", "1k", "nm", "m"]


def program(m, seed, values, groups, picks):
    """Apply seeded random operations to arrays with named axes, and return some of the results."""
    random, xp, pool = Random(seed), m.np, list(values)

    def lined_up(x, axes, target):
        order = sorted(range(len(axes)), key=lambda i: target.find(axes[i]))
        x = x.transpose(order)[tuple(0 if axes[i] == "1" else slice(None) for i in order)]
        return x[tuple(slice(None) if axis in axes else None for axis in target)]

    def having(axis):
        return random.choice([pair for pair in pool if axis in pair[1]] or [(None, "")])

    for _ in range(random.randrange(6, 22)):
        x, axes = pool[-1] if random.random() < 0.5 else random.choice(pool)
        axis = random.randrange(len(axes)) if axes else None
        name = "" if axis is None else axes[axis]
        rest = axes if axis is None else axes[:axis] + axes[axis + 1 :]
        before = (slice(None),) * (axis or 0)
        kind = random.choice("uubbbbrrsgdjpcw")
        if kind == "u":
            choices = [xp.tanh, xp.sin, lambda x: xp.log1p(x * x), lambda x: xp.exp(-x * x)]
            pool.append((random.choice(choices)(x), axes))
        elif kind in "bw":
            y, others = random.choice(pool)
            both = "".join(dict.fromkeys((axes + others).replace("1", "")))
            if len(both) <= 3:
                x, y = lined_up(x, axes, both), lined_up(y, others, both)
                choices = [x + y, x * xp.tanh(y), x / (2 + y * y), xp.where(x > y + 0.01, x, -y)]
                checked = xp.where((x < 1e9).all(), y - 2 * x, -np.inf)
                pool.append((checked if kind == "w" else random.choice(choices), both))
        elif not name or name == "1":
            continue
        elif kind == "r":
            pool.append(
                (random.choice([x.sum(axis) / 9, x.mean(axis), m.logsumexp(x, axis)]), rest)
            )
        elif kind == "s":
            pool.append((random.choice([m.softmax, m.log_softmax])(x, axis=axis), axes))
        elif kind == "c":
            pool.append((xp.cumsum(x, axis) / 9, axes))
        elif kind == "g" and "g" in axes and "n" not in axes:
            at = (slice(None),) * axes.index("g")
            pool.append((x[(*at, groups)], axes.replace("g", "n")))
        elif kind == "p" and axes == "nk":
            pool.append((x[xp.arange(x.shape[0]), picks], "n"))
        elif kind == "j" and name in "kj":
            parts = [x[(*before, slice(1, None))], 2 * x[(*before, slice(1))]]
            pool += [(xp.concatenate(parts, axis), axes), (x[(*before, -1)], rest)]
        elif kind == "d":
            y, others = having(name)
            kept = rest + others.replace(name, "")
            if len(axes) <= 2 and len(others) <= 2 and len(set(kept)) == len(kept):
                x, y = xp.moveaxis(x, axis, -1), xp.moveaxis(y, others.index(name), 0)
                pool.append((x @ y / 9, kept))
    made = [x for x, _ in pool[len(values) :]] or [pool[0][0]]
    return [sum(xp.sin(x).sum() for x in made[-4:]), *random.sample(made, min(2, len(made)))]


def check(seed):
    """Run one program, and return its number of vector loops."""
    random, rng = Random(seed), np.random.default_rng(seed)
    sizes = {"1": 1, "g": 6, "k": random.choice([2, 3, 5]), "j": 4, "m": random.choice([9, 40])}
    named = ["n", "nk", "g", *random.sample(AXES, 3)]
    style = random.choice(["static", "short", "none", "shared"])

    def draw(rows):
        arrays = [rng.normal(size=[sizes.get(axis, rows) for axis in axes]) for axes in named]
        return [*arrays, rng.integers(-6, 6, rows), rng.integers(sizes["k"], size=rows)]

    def declared(x, axes):
        if style == "shared":
            return pytensor.shared(x)
        known = {"static": "1ngkjm", "short": "1kj", "none": ""}[style]
        shape = [n if axis in known else None for axis, n in zip(axes, x.shape, strict=True)]
        return pt.tensor(dtype=x.dtype.name, shape=shape)

    def run(m, arrays):
        return program(m, seed, list(zip(arrays, named, strict=False)), *arrays[-2:])

    first = draw(random.choice([37, 300]))
    inputs = list(map(declared, first, [*named, "n", "n"]))
    outputs = run(PYTENSOR, inputs)
    gradients = pt.grad(outputs[0], inputs[:-2], disconnected_inputs="ignore")
    given = [] if style == "shared" else inputs
    function = accelerated(given, outputs + gradients, specialize=random.random() < 0.75)
    for arrays in [first] if style == "static" else [first, draw(5)]:
        for variable, value in zip([] if given else inputs, arrays, strict=False):
            variable.set_value(value)
        results = function(*(arrays if given else []))
        for result, expected in zip(results, run(NUMPY, arrays), strict=False):
            np.testing.assert_allclose(result, expected, rtol=1e-9, atol=1e-9, strict=True)
        steps = [1e-7 * rng.normal(size=x.shape) for x in arrays[:-2]]
        ends = [
            run(NUMPY, [*(x + sign * h for x, h in zip(arrays, steps, strict=False)), *arrays[-2:]])
            for sign in (1, -1)
        ]
        slope = sum((g * h).sum() for g, h in zip(results[len(outputs) :], steps, strict=True))
        np.testing.assert_allclose(slope, (ends[0][0] - ends[1][0]) / 2, rtol=1e-4, atol=1e-10)
    return len(loops(function))


@pytest.mark.parametrize("seed", range(6))
def test_generated_program_matches_numpy(seed):
    assert check(seed)


if __name__ == "__main__":
    pytensor.config.on_opt_error = "raise"
    for seed in range(*map(int, sys.argv[1:])):
        print(seed, check(seed), flush=True)
