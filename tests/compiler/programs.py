"""Seeded random programs, each built at once as a graph and as NumPy's results for a few calls.

An operation is drawn at random, and kept if NumPy accepts it in every call. Inputs are small whole
numbers, so most results are exact, and only exact ones go into comparisons, sorts and indices.
"""

import operator
from contextlib import suppress
from functools import partial
from random import Random
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.basic import Constant
from pytensor.graph.traversal import ancestors
from scipy import special

from pytensor_bcast.graphs import substitute

DTYPES = ["bool", "float32", *(f"{u}int{n}" for u in ("", "u") for n in (8, 16, 32, 64))]
SHAPES = [
    "",
    "n",
    "n",
    "k",
    "nk",
    "nk",
    "kn",
    "kj",
    "nj",
    "nkj",
    "knj",
    "m",
    "mk",
    "nm",
    "n1",
    "1k",
]
ALL = slice(None)


class Rejected(Exception):
    """An operation does not suit its operands."""


class Value(NamedTuple):
    variable: Any
    #: Its value in each call.
    arrays: list[np.ndarray]
    #: The rounding error that it may have, relative to its largest element.
    error: float = 0.0

    @property
    def lengths(self):
        """For each axis, its length in each call."""
        return list(zip(*(x.shape for x in self.arrays), strict=True))

    @property
    def ndim(self):
        return self.variable.ndim


class Program:
    def __init__(self, seed, calls=3, operations=None):
        self.random = random = Random(seed)
        self.rng, self.calls = np.random.default_rng(seed), calls
        self.inputs, self.pool, self.operations = [], [], operations or OPERATIONS
        #: For each computed variable, a function that computes it again, and that one's operands.
        self.recipes = {}
        self.static = random.choice(["", "", "kj", "kj", "nkjm", "km", "n"])
        self.stretches = random.random() < 0.25
        self.lengths = {name: self._lengths(name) for name in "nkjm1"}
        for axes in ["n", "nk", *random.sample(SHAPES, random.randrange(4))]:
            self.pool.append(self.leaf([self.lengths[name] for name in axes]))
        count = random.randrange(2, 8 if operations else 25)
        for _ in range(10 * count):
            with suppress(Rejected):
                x = self.pool[-1] if random.random() < 0.5 else self.pick()
                self.pool.append(random.choice(self.operations)(self, x))
                if (count := count - 1) == 0:
                    break
        read = {
            x for value in self.pool if value.variable.owner for x in value.variable.owner.inputs
        }
        unread = [x for x in self.pool if x.variable.owner and x.variable not in read]
        self.outputs = [*unread[-5:], *random.choices(self.pool, k=random.choice([0, 0, 1, 3]))]

    def _lengths(self, name):
        random = self.random
        usual = {"n": [(2, 40), (2, 40), (100, 400)], "m": [(2, 9), (10, 45)], "1": [(1, 1)]}
        ranges = usual.get(name, [(2, 5), (2, 5), (2, 5), (6, 13)]) * 5 + [(1, 1), (0, 1)]
        lengths = [random.randint(*random.choice(ranges)) for _ in range(self.calls)]
        is_fixed = name in self.static or (name != "n" and random.random() < 0.6)
        return (lengths[0],) * self.calls if is_fixed else tuple(lengths)

    def leaf(self, lengths, dtype=None, draw=None):
        """Return a new input or constant. `draw` takes the number of a call and the shape."""
        random = self.random
        dtype = dtype or random.choice([*DTYPES, *["float64"] * 15])
        if self.stretches and draw is None:
            lengths = [tuple(random.choice([n, n, 1]) for n in axis) for axis in lengths]
        low = {"b": 0, "u": 0}.get(dtype[0], -4)
        draw = draw or (lambda _, shape: self.rng.integers(low, 2 if dtype == "bool" else 5, shape))
        shapes = [[axis[call] for axis in lengths] for call in range(self.calls)]
        arrays = [np.asarray(draw(*pair)).astype(dtype) for pair in enumerate(shapes)]
        if all(shape == shapes[0] for shape in shapes) and random.random() < 0.3:
            data = arrays[0].copy(random.choice("CCF"))
            return Value(pt.constant(data, dtype=dtype), [data] * self.calls)
        declared = [self.lengths[name] for name in f"{self.static}1"]
        static = [axis[0] if axis in declared and len({*axis}) == 1 else None for axis in lengths]
        self.inputs.append(Value(pt.tensor(dtype=dtype, shape=static), arrays))
        return self.inputs[-1]

    def pick(self, is_wanted=lambda x: True):
        if not (found := list(filter(is_wanted, self.pool))):
            raise Rejected
        return self.random.choice(found)

    def axis(self, x):
        if not x.ndim:
            raise Rejected
        return self.random.randrange(x.ndim)

    def axes(self, x):
        return tuple(sorted({self.axis(x) for _ in range(self.random.randint(1, 3))}))

    def apply(self, function, *operands, rounds=False, jumps=False):
        """Return ``function(module, *operands)``, where the module is `pt` or `np`."""
        error = max(x.error for x in operands)
        if jumps and error:
            raise Rejected
        calls = zip(*(x.arrays for x in operands), strict=True)
        try:
            with np.errstate(all="raise", under="ignore"):
                wide = [np.asarray(function(np, *map(_widened, arrays))) for arrays in calls]
            variable = pt.as_tensor(function(pt, *(x.variable for x in operands)))
        except (ValueError, IndexError, TypeError, ArithmeticError, NotImplementedError):
            raise Rejected from None
        if rounds or error:
            error = max(error, 1e-9 if variable.dtype == "float64" else 1e-3)
        is_small = all(x.size < 50_000 and (abs(x) < (99 if error else 3000)).all() for x in wide)
        if not is_small or variable.dtype == "float16" or variable.ndim > 4:
            raise Rejected
        arrays = [x.astype(variable.dtype) for x in wide]
        if not (error or all(map(np.array_equal, arrays, wide))):
            raise Rejected  # It overflows, which a rewrite need not preserve.
        if not any(variable is x.variable for x in operands):
            again = partial(self.apply, function, rounds=rounds, jumps=jumps)
            self.recipes[variable] = again, operands
        return Value(variable, arrays, error)

    def aligned(self, lengths, is_wanted=lambda x: True):
        """Return some value whose axes are arranged to broadcast against `lengths`."""
        y, places = self.pick(is_wanted), {}
        for axis, own in enumerate(y.lengths):
            free = [i for i, other in enumerate(lengths) if i not in places and _fit(own, other)]
            if free:
                places[self.random.choice(free)] = axis
        key = tuple(ALL if axis in places.values() else -1 for axis in range(y.ndim))
        kept = sorted(places.values())
        order = [kept.index(places[i]) for i in sorted(places)]
        new = tuple(ALL if i in places else None for i in range(len(lengths)))
        return self.apply(lambda m, y: y[key].transpose(order)[new], y)

    def index(self, bounds, lengths):
        """Return integers of some lengths, which lie within each call's bound."""
        dtype = self.random.choice(
            ["int64", "int64", "int64", "int32", "int16", "uint16", "uint64"]
        )
        is_negative, is_sorted = dtype[0] == "i" and self.random.random() < 0.5, self.chance(0.3)

        def draw(call, shape):
            n = max(min(bounds) if len({*zip(*lengths, strict=True)}) < 2 else bounds[call], 1)
            drawn = self.rng.integers(-n * is_negative, n, shape)
            return np.sort(drawn) if is_sorted and shape else drawn

        return self.leaf(lengths, dtype, draw)

    def chance(self, probability=0.5):
        return self.random.random() < probability


def _widened(x):
    return x.astype({"b": "bool", "f": "float64"}.get(x.dtype.kind, "int64"))


def _fit(lengths, others):
    return all(n in (1, other) for n, other in zip(lengths, others, strict=True))


def _either(m, numpy, symbolic):
    return numpy if m is np else symbolic


# Each operation takes the program and its first operand.


def exact_unary(p, x):
    dtype = p.random.choice([*DTYPES, "float64"])
    function = p.random.choice(
        [
            *(lambda m, x: -x, lambda m, x: abs(x), lambda m, x: x * x, lambda m, x: 2 * x + 1),
            *(lambda m, x: m.sign(x), lambda m, x: x // 3, lambda m, x: x % 5, lambda m, x: x > 0),
            *(lambda m, x: m.clip(x, -2, 3), lambda m, x: x.astype(dtype), lambda m, x: x.copy()),
            *(lambda m, x: m.ones_like(x), lambda m, x: m.zeros_like(x), lambda m, x: x * 1),
        ]
    )
    return p.apply(function, x, jumps=True)


def smooth(p, x):
    axis = p.axis(x)
    function = p.random.choice(
        [
            *(lambda m, x: m.tanh(x), lambda m, x: m.log1p(x * x), lambda m, x: m.exp(-abs(x))),
            *(
                lambda m, x: m.sqrt(1 + x * x),
                lambda m, x: x / (1 + x * x).sum(axis, keepdims=True),
            ),
            lambda m, x: _either(m, special, pt.special).softmax(x, axis=axis),
            lambda m, x: _either(m, special, pt.special).log_softmax(x, axis=axis),
            lambda m, x: _either(m, special, pt).logsumexp(x, axis=axis),
        ]
    )
    if x.variable.dtype[0] != "f" or 0 in x.lengths[axis]:
        raise Rejected
    return p.apply(function, x, rounds=True)


def binary(p, x):
    y, z = p.aligned(x.lengths), p.aligned(x.lengths)
    if p.chance(0.1):
        x, y = p.apply(lambda m, x: x[..., None], x), p.pick(lambda y: y.ndim == 1)
    if x.variable.dtype == y.variable.dtype == "bool":
        raise Rejected  # Stock's rewrites turn a sum of booleans in a sum of floats into a count.
    if p.chance(0.7):
        function = p.random.choice([operator.add, operator.sub, operator.mul])
        return p.apply(lambda m, x, y: function(x, y), *p.random.sample([x, y], 2))
    function = p.random.choice(
        [
            *(lambda m, x, y, z: m.maximum(x, y), lambda m, x, y, z: m.minimum(x, y)),
            *(lambda m, x, y, z: m.where(x > y, z, x), lambda m, x, y, z: (x <= y) & ~(z > 0)),
            lambda m, x, y, z: m.where((z < 9).all(), x + y, -1.0).sum(),
        ]
    )
    return p.apply(function, x, y, z, jumps=True)


def reduction(p, x):
    name = p.random.choice(["sum"] * 6 + ["prod", "max", "min", "any", "all"])
    axes, keepdims = None if p.chance(0.2) else p.axes(x), p.chance(0.3)
    if name == "prod":
        x = p.apply(lambda m, x: m.where(x > 0, 1, -1), x, jumps=True)
    function = operator.methodcaller(name, axis=axes, keepdims=keepdims)
    return p.apply(lambda m, x: function(x), x, jumps=name[0] == "a")


def ordering(p, x):
    axis = p.axis(x) if p.chance(0.8) else None
    function = p.random.choice(
        [
            *(lambda m, x: m.cumsum(x, axis), lambda m, x: m.cumprod(m.where(x > 0, 1, -1), axis)),
            *(
                lambda m, x: m.sort(x, axis, kind="stable"),
                lambda m, x: m.argsort(x, axis, kind="stable"),
            ),
            *(lambda m, x: m.argmax(x, axis), lambda m, x: m.argmin(x, axis)),
            lambda m, x: m.nonzero(x)[axis or 0],
        ]
    )
    return p.apply(function, x, jumps=True)


def rearrangement(p, x):
    axis, other, k = p.axis(x), p.axis(x), p.random.randint(-2, 2)
    order = p.random.sample(range(x.ndim), x.ndim)
    function = p.random.choice(
        [
            *(lambda m, x: x.transpose(order), lambda m, x: x.ravel(), lambda m, x: x[None]),
            *(lambda m, x: x.reshape((-1, x.shape[axis])), lambda m, x: x.reshape((2, -1))),
            *(lambda m, x: x.reshape([x.shape[a] for a in order]), lambda m, x: m.roll(x, k, axis)),
            *(lambda m, x: m.diagonal(x, k, axis, other), lambda m, x: m.repeat(x, 2, axis)),
            *(
                lambda m, x: m.tile(x, 2),
                lambda m, x: m.triu(x, k),
                lambda m, x: m.diff(x, 1, axis),
            ),
            *(lambda m, x: m.squeeze(x, axis), lambda m, x: x * m.ones(x.shape, x.dtype)),
            lambda m, x: m.broadcast_to(x, (3, *(x.shape[a] for a in range(x.ndim)))),
            lambda m, x: m.arange(k, x.shape[axis], abs(k) or 1),
            lambda m, x: m.eye(x.shape[axis], x.shape[other], k),
            lambda m, x: m.stack([x.shape[a] for a in order]),
        ]
    )
    return p.apply(function, x)


def join(p, x):
    axis = p.axis(x)

    def is_joinable(y):
        pairs = enumerate(zip(x.lengths, y.lengths, strict=True))
        return y.ndim == x.ndim and all(i == axis or own == other for i, (own, other) in pairs)

    parts = [x, *(p.pick(is_joinable) for _ in range(p.random.randint(1, 3)))]
    name = p.random.choice(["concatenate", "concatenate", "stack"])
    return p.apply(
        lambda m, *parts: getattr(m, name)(parts, axis),
        *p.random.sample(parts, 2 + (len(parts) > 2)),
    )


def product(p, x):
    axis = p.axis(x)
    y = p.pick(lambda y: x.lengths[axis] in y.lengths)
    other = y.lengths.index(x.lengths[axis])
    if "bool" in (x.variable.dtype, y.variable.dtype):
        raise Rejected
    if x.ndim > 2 and p.chance():
        return p.apply(lambda m, x, y: m.moveaxis(x, axis, -1) @ m.moveaxis(y, other, -2), x, y)
    return p.apply(lambda m, x, y: m.tensordot(x, y, [[axis], [other]]), x, y)


def _key(p, x):
    """Return the values that an index is made of, and a function that makes it from them."""
    random, values, makers = p.random, [], []
    is_basic, shared = p.chance(0.4), [p.lengths[name] for name in random.choice(SHAPES[1:8])]

    def given(value):
        values.append(value)
        position = len(values) - 1
        return lambda m, x, vs: vs[position]

    def bound(choices):
        if p.chance(0.85):
            n = random.choice(choices)
            return lambda *_: n
        numbers = [n for n in choices if n is not None]
        return given(p.leaf([], "int64", lambda *_: random.choice(numbers)))

    axis = 0
    while axis < x.ndim and (not makers or p.chance(0.7)):
        kind = random.choice("::ssi" if is_basic else "::siaaaacrm")
        lengths = x.lengths[axis]
        if kind == ":":
            makers.append(lambda *_: ALL)
        elif kind == "s":
            ends = [None, None, None, 0, 1, 1, 2, -1, -1, -3, 7, -50]
            parts = bound(ends), bound(ends), bound([None, None, None, None, 1, -1, 2, -2, 3])
            makers.append(lambda *args, parts=parts: slice(*(part(*args) for part in parts)))
        elif kind == "i":
            makers.append(given(p.index(lengths, [])) if p.chance(0.3) else bound([0, 1, -1]))
        elif kind == "a":
            own = [n if p.chance(0.85) else p.lengths["1"] for n in shared]
            makers.append(given(p.index(lengths, own)))
        elif kind == "c":
            y = p.pick(lambda y: y.ndim in (1, 2) and not y.error)
            wrap = lambda m, x, y, axis=axis: y.astype("int64") % x.shape[axis]  # noqa: E731
            makers.append(given(p.apply(wrap, x._replace(error=0), y)))
            shared = y.lengths
        elif kind == "r":
            makers.append(lambda m, x, vs, axis=axis: m.arange(x.shape[axis]))
            shared = [lengths]
        else:
            covered = x.lengths[axis : axis + random.randint(1, 2)]
            makers.append(given(p.leaf(covered, "bool", lambda _, s: p.rng.random(s) < 0.6)))
            axis, is_basic = axis + len(covered) - 1, True
        axis += 1
    return values, lambda m, x, vs: tuple(make(m, x, vs) for make in makers)


def read(p, x):
    values, key = _key(p, x)
    return p.apply(lambda m, x, *vs: x[key(m, x, vs)], x, *values)


def write(p, x):
    values, key = _key(p, x)
    region = p.apply(lambda m, x, *vs: x[key(m, x, vs)], x, *values)
    how = p.random.choice(["set", "inc", "inc", "inc once"])
    if p.chance():
        y = p.apply(lambda m, y: 1 + y.astype("int64").cumsum(-1) % 7, region, jumps=True)
    else:
        y = p.aligned(region.lengths)
    y = p.apply(lambda m, y: y.astype(x.variable.dtype), y, jumps=x.variable.dtype[0] != "f")
    # Stock stretches the value only along axes that are declared to have length 1.
    found = zip(y.lengths, region.lengths, y.variable.type.shape, strict=True)
    if any(own != wanted and static != 1 for own, wanted, static in found):
        raise Rejected

    def written(m, x, y, *vs):
        at = key(m, x, vs)
        if m is pt:
            options = {"set_instead_of_inc": how == "set", "ignore_duplicates": how == "inc once"}
            return pt.inc_subtensor(x[at], y, **options)
        x = np.array(x)
        if how == "inc":
            np.add.at(x, at, y)
        else:
            x[at] = y if how == "set" else x[at] + y
        return x

    if region.variable is x.variable:
        raise Rejected
    return p.apply(written, x, y, *values)


def inner_graph(p, x):
    """Wrap a few operations on `x` in an `OpFromGraph`."""
    y = x
    for operation in p.random.choices(OPERATIONS[:-1], k=2):
        y = operation(p, y)
    known = {value.variable for value in (*p.pool, *p.inputs)}
    outer = [
        v for v in ancestors([y.variable], known) if v in known and not isinstance(v, Constant)
    ]
    inner = [v.type() for v in outer]
    if not outer:
        raise Rejected
    [out] = substitute([y.variable], dict(zip(outer, inner, strict=True)))
    out = OpFromGraph(inner, [out], on_unused_input="ignore")(*outer)
    p.recipes[out] = (lambda y: y), [y]
    return y._replace(variable=out)


OPERATIONS = [
    *[binary] * 5,
    *[reduction, read, write] * 3,
    *[exact_unary, smooth, rearrangement] * 2,
    *[ordering, join, product, inner_graph],
]
