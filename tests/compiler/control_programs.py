"""Scans, branches, `while_loop` and `vmap` for the generated programs.

A body is drawn once, on placeholders. NumPy then runs its operations again for each step.
"""

from contextlib import contextmanager, suppress

import numpy as np
import pytensor
from pytensor.graph.traversal import ancestors
from pytensor.scan.utils import until

import pytensor_bcast as pb
from pytensor_bcast.compat import ifelse
from pytensor_bcast.graphs import substitute
from tests.compiler.programs import OPERATIONS, Rejected, Value, write

MOST_STEPS = 5


def replay(p, x, given):
    """Return a value as it is when some variables have the given values, which are added to."""
    if x.variable not in given:
        again, operands = p.recipes.get(x.variable, (None, ()))
        changed = [replay(p, operand, given) for operand in operands]
        is_same = all(a.arrays is b.arrays for a, b in zip(changed, operands, strict=True))
        given[x.variable] = x if is_same else again(*changed)
    if given[x.variable].lengths != x.lengths:
        raise Rejected
    return given[x.variable]


class Body:
    """Random operations on placeholders, which may also read what is outside."""

    def __init__(self, p, examples):
        self.p, self.outside = p, list(p.pool)
        self.inputs = [x._replace(variable=x.variable.type()) for x in examples]

    @contextmanager
    def drawing(self):
        p = self.p
        p.pool = [*self.outside, *self.inputs * 3]
        try:
            for _ in range(p.random.randint(1, 4)):
                with suppress(Rejected):
                    operation = p.random.choice(CONTROL if p.chance(0.2) else OPERATIONS)
                    p.pool.append(operation(p, self.pick()))
            yield
        finally:
            p.pool = self.outside

    def pick(self):
        return self.p.random.choice(self.p.pool[len(self.outside) :])

    def like(self, old):
        """Return a next value for a state."""
        p, dtype = self.p, old.variable.dtype
        if p.chance(0.15):
            return p.pick(
                lambda y: y.variable.type == old.variable.type and y.lengths == old.lengths
            )
        if old.ndim and p.chance(0.4):
            new = write(p, old)
            return write(p, new) if p.chance(0.3) else new
        y = p.aligned(old.lengths, lambda y: y is p.pool[-1] or p.chance(0.3))
        if dtype == "float64" and p.chance():
            return p.apply(lambda m, old, y: y - old, old, y)
        return p.apply(lambda m, old, y: ((2 + old + y) % 5).astype(dtype), old, y, jumps=True)

    def flag(self):
        return self.p.apply(lambda m, x: (x > 0).sum() % 3 == 0, self.pick(), jumps=True)

    def finish(self, outputs):
        """Fix the outputs, and return the outer values that they read."""
        self.outputs, known = outputs, {x.variable: x for x in self.outside}
        self.outer = [
            known[v] for v in ancestors([x.variable for x in outputs], known) if v in known
        ]
        return self.outer

    def graph(self, *inputs):
        pairs = zip(self.inputs, inputs, strict=True)
        swaps = {old.variable: old.variable.type.filter_variable(new) for old, new in pairs}
        return substitute([x.variable for x in self.outputs], swaps)

    def run(self, inputs, outer):
        pairs = zip([*self.inputs, *self.outer], [*inputs, *outer], strict=True)
        given = {old.variable: new for old, new in pairs}
        return [replay(self.p, x, given) for x in self.outputs]


def results(p, build, run, operands):
    """Add the outputs of `build()` to the pool, with the values of `run(*operands)`. Return one."""
    found = run(*operands)
    try:
        variables = build()
    except (TypeError, ValueError, NotImplementedError):  # A state changes its type, for one.
        raise Rejected from None
    values = [x._replace(variable=v) for x, v in zip(found, variables, strict=True)]
    for i, x in enumerate(values):
        if x.variable.owner and x.variable not in p.recipes:
            again = lambda *new, i=i, v=x.variable: run(*new)[i]._replace(variable=v)  # noqa: E731
            p.recipes[x.variable] = again, operands
    p.random.shuffle(values)
    p.pool += values[1 : p.random.randint(1, 4)]
    return values[0]


def row(x, t):
    """Return a row of a value. A call that has fewer rows repeats its last."""
    return Value(x.variable[0], [np.asarray(a[min(t, len(a) - 1)]) for a in x.arrays], x.error)


def collected(rows, keys):
    """Stack some values, and index each call's array by its key."""
    arrays = [np.stack([x.arrays[call] for x in rows])[key] for call, key in enumerate(keys)]
    return Value(None, list(map(np.asarray, arrays)), max(x.error for x in rows))


def sequence(p, x):
    """Return a few rows of a value, whose number may differ between calls."""
    n = p.random.randint(1, MOST_STEPS)
    if not x.ndim or p.chance(0.4):
        x = p.leaf([p.lengths["k"], *x.lengths[-2:]])
    if 0 in x.lengths[0]:
        raise Rejected
    return p.apply(lambda m, x: x[:n], x)


def scan(p, x):
    xs = sequence(p, p.pick())
    taps = [p.random.choice([[-1], [-1], [-1], [-2, -1], [-3, -1], [-2]]) for _ in range(2)]
    taps = taps[: p.random.choice([0, 1, 1, 2])]
    starts = [
        p.apply(lambda m, x, n=-own[0]: m.stack([x, 0 * x, x][:n]).astype(x.dtype), start)
        for own, start in zip(taps, [x, p.pick()], strict=False)
    ]
    pasts = [
        row(start, tap - own[0]) for own, start in zip(taps, starts, strict=True) for tap in own
    ]
    body, may_stop, is_backwards = Body(p, [row(xs, 0), *pasts]), p.chance(0.25), p.chance(0.2)
    with body.drawing():
        outputs = [body.like(body.inputs[i]) for i in np.cumsum(list(map(len, taps)), dtype=int)]
        outputs += [body.pick() for _ in range(p.random.randint(not taps, 2))]
        outer = body.finish(outputs + [body.flag() for _ in range(may_stop)])
    kept = [p.random.choice([slice(None), slice(None), -1, -1, slice(-2, None)]) for _ in outputs]

    def run(xs, *rest):
        xs = p.apply(lambda m, x: x[::-1], xs) if is_backwards else xs
        traces = [[row(x, t) for t in range(-own[0])] for own, x in zip(taps, rest, strict=False)]
        counts, steps = list(xs.lengths[0]), []
        for t in range(max(counts)):
            pasts = [trace[tap] for own, trace in zip(taps, traces, strict=True) for tap in own]
            steps.append(body.run([row(xs, t), *pasts], rest[len(taps) :]))
            for trace, new in zip(traces, steps[-1], strict=False):
                trace.append(new)
            for call in np.flatnonzero(may_stop and steps[-1][-1].arrays):
                counts[call] = min(counts[call], t + 1)
        if min(counts) < 2 and slice(-2, None) in kept:
            raise Rejected  # Stock's rewrites pad such a trace with zeros.
        return [
            collected([step[i] for step in steps], [np.arange(n)[key] for n in counts])
            for i, key in enumerate(kept)
        ]

    def step(*inputs):
        new = body.graph(*inputs)
        return (new[:-1], until(new[-1])) if may_stop else new

    def build():
        info = [
            x.variable[0] if own == [-1] else {"initial": x.variable, "taps": own}
            for own, x in zip(taps, starts, strict=True)
        ]
        info += [None] * (len(outputs) - len(taps))
        made = pytensor.scan(
            step, xs.variable, info, go_backwards=is_backwards, return_updates=False
        )
        return [x[key] for x, key in zip(made if len(kept) > 1 else [made], kept, strict=True)]

    return results(p, build, run, [xs, *starts, *outer])


def branch(p, x):
    body, is_cond = Body(p, [x]), p.chance()
    with body.drawing():
        outer = body.finish([body.flag(), body.like(body.inputs[0]), body.like(body.inputs[0])])

    def run(x, *outer):
        flag, *sides = body.run([x], outer)
        return [collected(sides, [int(not each) for each in flag.arrays])]

    def build():
        flag, first, second = body.graph(x.variable)
        if is_cond:
            return [pb.cond(flag, *(lambda x, i=i: body.graph(x)[i] for i in (1, 2)), x.variable)]
        return [ifelse(flag, first, second)]

    return results(p, build, run, [x, *outer])


def while_loop(p, x):
    count = p.apply(lambda m, x: (x > 0).sum() % MOST_STEPS, x, jumps=True)
    starts = [x, p.pick()][: p.random.randint(1, 2)]
    body = Body(p, starts)
    with body.drawing():
        outer = body.finish(list(map(body.like, body.inputs)))

    def run(count, *rest):
        states = [rest[: len(starts)]]
        for _ in range(max(count.arrays)):
            states.append(body.run(states[-1], rest[len(starts) :]))
        return [collected(each, count.arrays) for each in zip(*states, strict=True)]

    def build():
        return pb.while_loop(
            lambda n, *states: n > 0,
            lambda n, *states: (n - 1, *body.graph(*states)),
            [each.variable for each in (count, *starts)],
            max_steps=MOST_STEPS,
        )[1:]

    return results(p, build, run, [count, *starts, *outer])


def vmap(p, x):
    xs = sequence(p, x)
    body = Body(p, [row(xs, 0)])
    with body.drawing():
        outer = body.finish([p.random.choice(CONTROL)(p, body.pick())])

    def run(xs, *outer):
        rows = [body.run([row(xs, t)], outer)[0] for t in range(max(xs.lengths[0]))]
        return [collected(rows, list(map(slice, xs.lengths[0])))]

    return results(p, lambda: pb.vmap(body.graph)(xs.variable), run, [xs, *outer])


CONTROL = [scan, scan, branch, while_loop, vmap]
CONTROL_OPERATIONS = [*CONTROL * 6, *OPERATIONS]
