"""One table of the operations that broadcast. Each is written once, for PyTensor and for NumPy."""

from collections.abc import Callable
from functools import partial
from itertools import product
from types import SimpleNamespace
from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.special
from pytensor.compile.builders import OpFromGraph
from pytensor.graph.replace import vectorize_graph
from pytensor.tensor.extra_ops import concat_with_broadcast
from pytensor.tensor.random.utils import broadcast_params

from pytensor_bcast.compat import ifelse


class Case(NamedTuple):
    #: One word per operand, with a letter for a free length and a digit for a fixed one. An
    #: operand that starts with "#" holds indices or counts: 0 or 1.
    operands: str
    #: Takes `TENSOR` or `NUMPY`, then the operands.
    function: Callable
    #: The kinds of dtype, besides floats, that the other operands may have.
    kinds: str = "ib"
    #: Whether a length depends on the data, so that a variant keeps the general Ops.
    data_dependent: bool = False
    #: Stock's Blockwise refuses an empty batch on the Python linker.
    shortest: int = 0

    @property
    def words(self):
        return [word.lstrip("#") for word in self.operands.split()]

    @property
    def floats(self):
        return [i for i, word in enumerate(self.operands.split()) if word[0] != "#"]

    @property
    def letters(self):
        return sorted(set(filter(str.isalpha, self.operands)))

    def patterns(self, lengths=(0, 1, 2, 3)):
        for chosen in product([n for n in lengths if n >= self.shortest], repeat=len(self.letters)):
            yield dict(zip(self.letters, chosen, strict=True))

    def shapes(self, lengths):
        """The operands' shapes. A letter that is not among `lengths` is unknown."""
        return [tuple(int(c) if c.isdigit() else lengths.get(c) for c in w) for w in self.words]

    def variables(self, declared=None, dtype="float64"):
        return [
            pt.tensor(f"x{i}", shape=shape, dtype=dtype if i in self.floats else "int64")
            for i, shape in enumerate(self.shapes(declared or {}))
        ]

    def values(self, lengths, dtype="float64", seed=0):
        rng, values = np.random.default_rng(seed), []
        for i, shape in enumerate(self.shapes(lengths)):
            if i not in self.floats or dtype == "bool":
                value = (np.arange(np.prod(shape, dtype=int)).reshape(shape) + 1) % 2
            else:
                value = rng.uniform(0.5, 1.5, shape) * (4 if dtype == "int32" else 1)
            values.append(value.astype(dtype if i in self.floats else "int64"))
        return values

    def graph(self, *variables):
        return self.function(TENSOR, *variables)

    def expected(self, *values):
        """NumPy's result, or None if it refuses the lengths."""
        try:
            return np.asarray(self.function(NUMPY, *values))
        except (ValueError, IndexError):
            return None


class Namespace(SimpleNamespace):
    def __getattr__(self, name):
        return getattr(self.module, name)


def numpy_write(x, index, value, add):
    x = x.copy()
    value = np.broadcast_to(value, x[index].shape)
    if add:
        np.add.at(x, index, value)
    else:
        x[index] = value
    return x


def numpy_concat(arrays):
    [rows] = np.broadcast_shapes(*(x.shape[:1] for x in arrays))
    return np.concatenate([np.broadcast_to(x, (rows, x.shape[1])) for x in arrays], axis=1)


def numpy_scan(step, sequences=(), initial=None, fixed=(), n_steps=2, taps=1):
    states, results = [] if initial is None else [initial] if taps == 1 else list(initial), []
    for t in range(len(sequences[0]) if sequences else n_steps):
        results.append(step(*(s[t] for s in sequences), *states[-taps:], *fixed))
        if states:
            if np.shape(results[-1]) != np.shape(states[-1]):
                raise ValueError("The state changed shape")
            states.append(results[-1])
    return np.stack(results)


def tensor_scan(step, sequences=(), initial=None, fixed=(), n_steps=2, taps=1):
    return pytensor.scan(
        step,
        sequences=list(sequences),
        outputs_info=[initial if taps == 1 else {"initial": initial, "taps": [-2, -1]}],
        non_sequences=list(fixed),
        n_steps=None if sequences else n_steps,
        return_updates=False,
    )


def tensor_call(function, *args, inline=False):
    inner = [x.type() for x in args]
    return OpFromGraph(inner, [function(*inner)], inline=inline)(*args)


def tensor_rows(function, *args):
    cores = [x[0].type() for x in args]
    return vectorize_graph(function(*cores), dict(zip(cores, args, strict=True)))


def numpy_rows(function, *args):
    [n] = np.broadcast_shapes(*(x.shape[:1] for x in args))
    one = function(*(np.ones(x.shape[1:], x.dtype) for x in args))
    rows = zip(*(np.broadcast_to(x, (n, *x.shape[1:])) for x in args), strict=True)
    return np.array([function(*row) for row in rows], one.dtype).reshape(n, *one.shape)


TENSOR = Namespace(
    module=pt,
    set=lambda x, index, value: x[index].set(value),
    inc=lambda x, index, value: x[index].inc(value),
    concat=lambda arrays: concat_with_broadcast(arrays, axis=1),
    params=lambda x, y: broadcast_params([x, y], [0, 1])[0],
    ones_of_both=lambda x, y: pt.ones(pt.broadcast_shape(x, y)),
    # PyTensor 2.38 has none.
    xlogy=getattr(pt.special, "xlogy", lambda x, y: x * pt.log(y)),
    solve=lambda a, b: pt.linalg.solve(a, b, b_ndim=1),
    scan=tensor_scan,
    call=tensor_call,
    rows=tensor_rows,
    ifelse=lambda condition, a, b: ifelse(condition, a(), b()),
)
NUMPY = Namespace(
    module=np,
    set=partial(numpy_write, add=False),
    inc=partial(numpy_write, add=True),
    concat=numpy_concat,
    params=lambda x, y: np.broadcast_to(x, np.broadcast_shapes(x.shape, y.shape[:1])),
    ones_of_both=lambda x, y: np.ones(np.broadcast_shapes(x.shape, y.shape)),
    xlogy=scipy.special.xlogy,
    solve=lambda a, b: np.linalg.solve(a, b[..., None])[..., 0],
    scan=numpy_scan,
    call=lambda function, *args, inline=False: function(*args),
    rows=numpy_rows,
    ifelse=lambda condition, a, b: a() if condition else b(),
    vectorize=lambda function, signature: partial(numpy_rows, function),
)

S = np.s_
Floats = partial(Case, kinds="")
Numbers = partial(Case, kinds="i")
Masked = partial(Case, kinds="", data_dependent=True)


def grown(m, x, y):
    return m.broadcast_arrays(x, y)[0]


CASES = {
    # Elementwise, Alloc and Blockwise
    "multiply": Case("a b", lambda m, x, y: x * y),
    "where": Case("a b", lambda m, x, y: m.where(y > 0.9, x, y)),
    "broadcast_to": Case("a b", lambda m, x, y: m.broadcast_to(x, y.shape)),
    "matmul": Numbers("a22 b22", lambda m, x, y: x @ y),
    "solve": Floats("a22 b2", lambda m, x, y: m.solve(x + 3 * np.eye(2), y), shortest=1),
    # Indexing
    "set slice": Case("a b", lambda m, x, y: m.set(x, S[:], y)),
    "inc slice": Numbers("a2 b2", lambda m, x, y: m.inc(x, S[1:], y)),
    "set row": Case("2a b", lambda m, x, y: m.set(x, 1, y)),
    "set array": Case("3 a #b", lambda m, x, y, i: m.set(x, m.arange(i.shape[0]), y)),
    "inc array": Numbers("22 a2 #b", lambda m, x, y, i: m.inc(x, i, y)),
    "inc array, last axis": Numbers("2a b #3", lambda m, x, y, i: m.inc(x, i, y)),
    "inc two arrays": Numbers("22 a #b #c", lambda m, x, y, i, j: m.inc(x, (i, j), y)),
    "set mask": Masked("a b", lambda m, x, y: m.set(x, x > 0.7, y)),
    "inc mask": Masked("a2 b", lambda m, x, y: m.inc(x, x > 0.7, y)),
    "index arrays": Case("22 #a #b", lambda m, x, i, j: x[i, j]),
    "index arrays apart": Case("222 #a2 #b", lambda m, x, i, j: x[i, :, j]),
    "mask and array": Masked("a2 #b", lambda m, x, j: x[x[:, 0] > 0.7, j]),
    "two masks": Masked("ab", lambda m, x: x[x.sum(1) > 0.9, x.sum(0) > 0.9]),
    "inc mask and array": Masked("a2 #b c", lambda m, x, j, y: m.inc(x, (x[:, 0] > 0.7, j), y)),
    "take_along_axis": Case("a2 #b3", lambda m, x, i: m.take_along_axis(x, i, 1)),
    "choose": Case("#a 2b", lambda m, i, x: m.choose(i, x)),
    "choose from a list": Case("#a b c", lambda m, i, x, y: m.choose(i, [x, y])),
    "ravel_multi_index": Case("#a #b", lambda m, i, j: m.ravel_multi_index((i, j), (2, 2))),
    "item of a result": Numbers("a b", lambda m, x, y: (x + y)[-1:].sum() + (x * y)[1:].sum()),
    "slice of a result": Case("a b", lambda m, x, y: (x * y)[1:]),
    # Helpers
    "broadcast_arrays": Case("a b", grown),
    "broadcast_shape": Case("a b", lambda m, x, y: m.ones_of_both(x, y)),
    "broadcast_params": Case("a b2", lambda m, x, y: m.params(x, y)),
    "full_like": Case("a b", lambda m, x, y: m.full_like(x, y)),
    "concat_with_broadcast": Case("a2 b3", lambda m, x, y: m.concat([x, y])),
    "repeat": Case("a2 #b", lambda m, x, n: m.repeat(x, n + 1, axis=0), data_dependent=True),
    "linspace": Floats("a b", lambda m, x, y: m.linspace(x, y, 3)),
    "einsum, contracted": Numbers("a b", lambda m, x, y: m.einsum("i,i->", x, y)),
    "einsum, batched": Numbers("a23 b3", lambda m, x, y: m.einsum("...ij,...j->...i", x, y)),
    "einsum, three": Numbers("a b2 c", lambda m, x, y, z: m.einsum("i,ij,i->j", x, y, z)),
    "einsum, diagonal": Numbers("ab c", lambda m, x, y: m.einsum("ii,i->i", x, y)),
    "batched join": Case("a2 b3", lambda m, *xs: m.rows(lambda *r: m.concatenate(r), *xs)),
    "batched stack": Case("a b", lambda m, *xs: m.rows(lambda *r: m.stack(r), *xs)),
    "batched set": Case("a3 b", lambda m, *xs: m.rows(lambda x, y: m.set(x, S[1:], y), *xs)),
    "batched core set": Case("2a 2b", lambda m, *xs: m.rows(lambda x, y: m.set(x, S[:], y), *xs)),
    "vectorize": Numbers(
        "a2 b2", lambda m, *xs: m.vectorize(lambda x, y: x.dot(y), "(n),(n)->()")(*xs)
    ),
    # Inner graphs
    "logaddexp": Floats("a b", lambda m, x, y: m.logaddexp(x, y)),
    "xlogy": Floats("a b", lambda m, x, y: m.xlogy(x, y)),
    "OpFromGraph": Case("a b", lambda m, x, y: m.call(lambda a, b: a * b, x, y)),
    "inlined": Floats("a b", lambda m, *xs: m.call(lambda a, b: a * b / b, *xs, inline=True)),
    "batched OpFromGraph": Floats(
        "2a 2b", lambda m, *xs: m.rows(partial(m.call, lambda a, b: (a * b).sum()), *xs)
    ),
    "ifelse": Masked(
        "a b",
        lambda m, x, y: m.ifelse(x.shape[0] > 1, lambda: x.sum() * y.cumsum(), lambda: x * y) * y,
    ),
    "scan, no state": Case("2a b", lambda m, x, y: m.scan(lambda s, c: s * c, [x], None, [y])),
    "scan, state": Floats("a b", lambda m, x, y: m.scan(lambda h, c: m.sin(h * c), (), x, [y])),
    "scan, grown state": Floats(
        "2a b", lambda m, x, y: m.scan(lambda s, h: s * h + 1, [x], grown(m, y, x[0]))
    ),
    "scan, taps": Floats(
        "2a b", lambda m, x, y: m.scan(lambda g, h, c: g * c + h, (), x, [y], taps=2)
    ),
    # Lengths that appear inside the graph
    "slices": Case("a b", lambda m, x, y: x[1:] * y[::2]),
    "mask": Masked("a b", lambda m, x, y: x[x > 0.7] * y),
    "nonzero": Masked("a b", lambda m, x, y: x[m.nonzero(x > 0.7)[0]] * y),
    "unique": Masked("#a b", lambda m, i, y: m.unique(i) * y),
    "reshape": Case("ab c", lambda m, x, y: x.reshape((-1,)) * y),
    "integer input": Case("#1 a", lambda m, n, y: m.arange(n[0]) * y),
}
