"""The steps that programs are made of: expressions that both NumPy and PyTensor evaluate."""

from typing import NamedTuple

import numpy as np
import pytensor
import pytensor.tensor as pt
import scipy.special
from pytensor.compile.builders import OpFromGraph
from pytensor.graph import vectorize_graph

import pytensor_bcast
from pytensor_bcast.compat import ifelse


class Step(NamedTuple):
    """An expression in the operands {a}, {b} and {c}.

    It may also use the index vectors `i` and `j`, and the integer `k`.
    """

    source: str
    #: Whether finite differences can check its derivatives.
    smooth: bool = True
    #: Another expression that must be valid for the operands, if `source` alone accepts too much.
    requires: str = "None"


def _steps(*sources):
    return [source if isinstance(source, Step) else Step(source) for source in sources]


FAMILIES = {
    "elementwise": _steps(
        "{a} * {b}",
        "{a} + {b}",
        "{a} - {b} * {c}",
        "{a} / (1 + {b} ** 2)",
        "xp.tanh({a}) * xp.exp(xp.sin({b}))",
        "xp.where(above({a}), {b}, {c})",
        "above({a}) * {b}",
        "(2 + xp.cos({a})) ** {b}",
        "xp.logaddexp({a}, {b})",
        "xlogy({a}, 1 + {b} ** 2)",
        "xp.log(xp.exp({a}) + xp.exp({b}))",
        Step("xp.maximum({a}, {b})", smooth=False),
    ),
    "cancellation": _steps(
        "{a} * {b} / nonzero({b})",
        "{a} / nonzero({b}) * {b}",
        "{a} + {b} - {b}",
        "{a} + 0 * {b}",
        "({a} - {a}) + {b}",
        "{a} * xp.ones_like({b})",
        "{a} + xp.zeros_like({b})",
        "xp.where(above({b}), {a}, {a})",
        "xp.where(1, {a}, {b})",
        "{a} * {b} ** 0",
        "xp.log(xp.exp({a} + {b})) - {b}",
        "({a} * {b}) / nonzero({b} * {c})",
    ),
    "reduction": _steps(
        "{a}.sum()",
        "{a}.sum(axis=0)",
        "({a} * {b}).sum(axis=-1)",
        "{a}.sum(axis=-1, keepdims=True)",
        "nonempty({a} + {b}).mean(axis=0)",
        "{a}.cumsum(axis=-1)",
        Step("({a} + {b}).prod(axis=0)", smooth=False),
        Step("nonempty({a}).max(axis=-1)", smooth=False),
    ),
    "shape": _steps(
        "{a}.T",
        "{a}[..., None]",
        "{a}.ravel()",
        "xp.broadcast_to({a}, {b}.shape)",
        "xp.broadcast_arrays({a}, {b})[0]",
        "xp.full_like({b}, 2.0) * {a}",
        "xp.ones(k) * {a}",
        "{a} * ({a} + {b}).shape[-1]",
    ),
    "reshape": _steps(
        "{a}.reshape({b}.shape) * {b}",
        "({a} + {b}).reshape({a}.shape)",
        "{a}.reshape((-1, 1)) * {b}",
        "nonempty({a} * {b}).reshape((k, -1))",
        "xp.broadcast_to({a}, {b}.shape)[..., :1] + {c}",
        "xp.broadcast_to(xp.ones({a}.shape), {b}.shape) * {c}",
        "xp.broadcast_to({a}, (k, *{b}.shape))",
    ),
    # NumPy pads a scalar, and PyTensor does not.
    "pad": [
        Step(source, requires="len({a})")
        for source in (
            "xp.pad({a}, 1) * {b}",
            "xp.pad({a}[..., 1:], (1, 0)) * {b}",
            "xp.pad({a} * {b}, 1, constant_values=2.0) + xp.pad({a}, 1)",
            "xp.pad(nonempty({a} + {b}), (0, 1), mode='edge')",
        )
    ],
    "arithmetic on lengths": _steps(
        "{a}[: {a}.shape[0] // 2] * {b}",
        "{a}[: truncate({a}.shape[0] * 70 / 100)] * {b}",
        "{a}[..., : truncate(k / 49 * 49)] * {b}",
        "{a}[..., : xp.clip(k, 0, 3)] * {b}",
        "{a}[..., k - 2 :] + {b}",
        "xp.arange({a}.shape[-1] - 1) + {a}[..., 1:] * {b}",
        "xp.ones(k * 3 % 4) * {a}",
        "xp.ones(xp.maximum({a}.shape[-1] - k, 1)) * {b}",
        "xp.tile({a}, k) * {b}",
    ),
    "sorting": _steps(
        "xp.sort(distinct({a} * {b}), axis=-1)",
        "xp.sort(distinct({a}), axis=-1) * {b}",
        "xp.argsort(distinct({a}), axis=-1) * {b}",
        "({a} + {b})[..., xp.argsort(distinct({a}.ravel()))[:2]]",
        Step("xp.sort({a} + {b}, axis=0)", smooth=False),
    ),
    "slice": _steps(
        "{a}[1:]",
        "{a}[..., :1]",
        "{a}[..., :k] * {b}",
        "{a}[::-2]",
        "({a} + {b})[-1]",
        "({a} * {b})[..., 1:]",
        "({a} - {b})[i]",
        "{a}[i, j]",
    ),
    "write": _steps(
        "put({a}, at[:], {b})",
        "put({a}, at[1:], {b})",
        "put({a}, at[0], {b})",
        "put({a}, at[xp.arange(k)], {b})",
        "add({a}, at[..., :2], {b})",
        "add(xp.zeros_like({a}), at[:], {b})",
        "add({a}, at[i], {b})",
        "add({a}, at[i, j], {b})",
        "put({a}, at[:k], {b})[:k]",
    ),
    "matmul": _steps(
        "{a} @ {b}",
        "{c} + {a} @ {b}",
        "{c} - 0.5 * ({a} @ {a}.swapaxes(-1, -2))",
        "{a}[..., None] @ {b}[..., None, :]",
        "({a} * {b}) @ ({a} + {b}).swapaxes(-1, -2)",
        "xp.einsum('...i,...i->...', {a}, {b})",
    ),
    "einsum": _steps(
        "xp.einsum('...i,...i,...i->...', {a}, {b}, {c})",
        "xp.einsum('...i,...j,...j->...i', {a}, {b}, {c})",
        "xp.einsum('ij,ij,kj->ik', *map(xp.atleast_2d, ({a}, {b}, {c})))",
        "xp.einsum('ij,kj,kl->il', *map(xp.atleast_2d, ({a}, {b}, {c})))",
        "xp.einsum('ij,ij,ij->j', *map(xp.atleast_2d, ({a}, {b}, {c})))",
    ),
    "linear algebra": _steps(
        "xp.linalg.solve(definite({a}), {b}[..., None])[..., 0]",
        "xp.linalg.cholesky(definite({a})) * {b}[..., None]",
        "xp.log(xp.linalg.det(definite({a} * {b})))",
        "xp.linalg.inv(definite({a})) @ ({a} + {b})[..., None]",
        "xp.diagonal({a}, 1, -2, -1) * {b}",
        "xp.diag({a}.ravel()) * {b}",
        "xp.outer({a}, {b}) + {c}",
    ),
    "concatenation": _steps(
        "xp.concatenate([{a}, {b}])",
        "xp.concatenate([{a}, {a} * {b}], axis=-1)",
        "xp.stack([{a} + {b}, {a} * {b}])",
    ),
    # PyTensor has no scalar masks.
    "mask": [
        Step(source, requires="len({a})")
        for source in (
            "{a}[above({a})]",
            "{a}[above({a})] * {b}",
            "({a} * {b})[above({a} + {b})]",
            "put({a}, above({a}), {b})",
            "add({a}, above({a}), {b})",
        )
    ],
    "inner graph": _steps(
        "call(lambda p, q: p * q / (1 + q**2), {a}, {b}, inline=False)",
        "call(lambda p, q: p + q - q, {a}, {b}, inline=True)",
        "call(lambda p, q: (p * q).sum(axis=0), {a}, {b}, inline=True)",
        "call(lambda p, q: p + 0 * q, {a}, {b}, inline=False)",
        "choose(above({a}.sum()), lambda: {a} * {b}, lambda: {a} + {b})",
        # A gradient evaluates both branches, and so hits the mismatch that the condition avoids.
        Step(
            "choose(equal({a}.shape[-1], {b}.shape[-1]), lambda: ({a} * {b}).sum(), {a}.sum)",
            smooth=False,
            requires="{a} * {b}",
        ),
        "each(lambda s, w: xp.sin(s * w), {a}, {b})",
        "fold(lambda s, h, w: xp.tanh(h * w + s), {a}, {c} + 0 * {a}[0] * {b}, {b})",
        "fold(lambda s, h, w: h + s - w, {a}, xp.zeros_like({a}[0] * {b}), {b})[-1]",
    ),
}

#: Steps that apply a transform to a function of the parameters `p` and `q`.
_BODIES = [
    "p * q",
    "xp.sin(p * q).sum(axis=-1)",
    "p + q - q",
    "xp.einsum('...i,...i->...', p, q)",
    "xp.einsum('...i,...i,...j->...j', p, q, q)",
    "p[..., 1:] * q",
    "p[..., :k] + q[..., :1]",
    "window(p, k, 2) * q",
    "window(p * q, k - 2, 1)",
    "put(p, at[..., :2], q)",
    "p[..., i] * q",
    "xp.concatenate([p, p * q], axis=-1)",
    "p.reshape((1, *p.shape)) * q",
    "p[..., None] @ q[..., None, :]",
    "choose(above(p.sum()), lambda: p * q, lambda: p + q)",
    "call(lambda r, s: xp.tanh(r * s), p, q, inline=False)",
]
#: Each makes a function of `p` and `q` from another, {f}.
_TRANSFORMS = [
    "vmap({f}, (0, None))(p, q)",
    "vmap({f}, (0, None))(p, q)",
    "vmap({f}, (None, 0))(p, q)",
    "vmap({f}, (0, 0))(p, p * q.sum())",
    "vectorize({f}, p, q)",
    "slope({f}, p, q)",
    "slope({f}, p, q)",
    "each({f}, p, q)",
    "fold(lambda r, h, s: xp.tanh(h + ({f})(r, s).sum()), p, xp.zeros_like(q), q)",
]


def nested_step(body, transforms):
    """Return the step that applies transforms to a body, each by its index, innermost first."""
    source = _BODIES[body]
    for index in transforms:
        source = _TRANSFORMS[index].format(f=f"lambda p, q: {source}")
    return Step(f"(lambda p, q: {source})({{a}}, {{b}})")


N_BODIES, N_TRANSFORMS = len(_BODIES), len(_TRANSFORMS)

#: The threshold of `above`. Many steps produce exactly 0 or 1, but none produces this.
THRESHOLD = 0.2371


class Undefined(Exception):
    """The result is ill-conditioned, or stock PyTensor and NumPy are known to differ."""


def _definite(xp, x):
    """Return a positive definite matrix for each vector along the last axis."""
    return xp.eye(x.shape[-1]) + xp.sin(x)[..., None] * xp.sin(x)[..., None, :]


class _NumPy:
    xp, at, equal = np, np.s_, np.equal
    xlogy = scipy.special.xlogy

    def truncate(x):
        if int(x) != int(x + 1e-9):  # Stock's rewrites may round the other way.
            raise Undefined("a length is nearly an integer")
        return int(x)

    def definite(x):
        return _definite(np, _NumPy.nonempty(x))

    def distinct(x):
        if np.any(np.diff(np.sort(x)) < 2e-3):
            raise Undefined("an order is nearly a tie")
        return x

    def above(x):
        if np.any(abs(x - THRESHOLD) < 2e-3):
            raise Undefined("a comparison is nearly a tie")
        return x > THRESHOLD

    def nonzero(x):
        if np.any(abs(x) < 2e-2):
            raise Undefined("a divisor is nearly 0")
        return x

    def nonempty(x):
        if not x.size:
            raise Undefined("a reduction has no identity")
        return x

    def put(x, index, value):
        x = np.array(x)
        x[index] = np.broadcast_to(value, x[index].shape)
        return x

    def add(x, index, value):
        x = np.array(x)
        np.add.at(x, index, np.broadcast_to(value, x[index].shape))
        return x

    def call(body, *args, inline):
        return body(*args)

    def choose(condition, then, otherwise):
        return then() if condition else otherwise()

    def each(body, sequence, fixed):
        if not len(sequence):
            raise Undefined("a scan has no steps")
        return np.stack([body(item, fixed) for item in sequence])

    def fold(body, sequence, state, fixed):
        if not len(sequence):
            raise Undefined("a scan has no steps")
        return np.stack([state := body(item, state, fixed) for item in sequence])

    def window(x, start, length):
        return x[..., start : start + length]

    def vmap(body, in_axes):
        def loop(*args):
            pairs = list(zip(args, in_axes, strict=True))
            [size] = {len(x) for x, axis in pairs if axis == 0}
            if size:
                rows = ([x if axis is None else x[n] for x, axis in pairs] for n in range(size))
                return np.stack([body(*row) for row in rows])
            try:  # An empty batch has the lengths of any example.
                example = body(*(x if axis is None else np.ones(x.shape[1:]) for x, axis in pairs))
            except (ValueError, IndexError):
                raise Undefined("no example would be valid") from None
            return np.empty((0, *np.shape(example)))

        return loop

    def vectorize(body, rows, fixed):
        return _NumPy.vmap(body, (0, None))(rows, fixed)

    def slope(body, x, fixed):
        """Return the gradient of `sin(body(x, fixed)).sum()`, by central differences of order 6."""
        body(x, fixed)
        weights, step, gradient = {1: 45 / 60, 2: -9 / 60, 3: 1 / 60}, 5e-4, np.zeros(np.shape(x))
        for index in np.ndindex(gradient.shape):
            move = np.zeros(gradient.shape)
            move[index] = step
            for n, weight in weights.items():
                ahead, behind = (np.sin(body(x + s * move, fixed)).sum() for s in (n, -n))
                gradient[index] += weight * (ahead - behind) / step
        return gradient


class _PyTensor:
    xp, at, equal = pt, np.s_, pt.eq
    xlogy = getattr(pt.special, "xlogy", lambda x, y: x * pt.log(y))

    def above(x):
        return x > THRESHOLD

    def nonzero(x):
        return x

    nonempty = distinct = nonzero

    def definite(x):
        return _definite(pt, x)

    def truncate(x):
        return x.astype("int64")

    def put(x, index, value):
        return pt.set_subtensor(x[index], value)

    def add(x, index, value):
        return pt.inc_subtensor(x[index], value)

    def call(body, *args, inline):
        inner = [arg.type() for arg in args]
        return OpFromGraph(inner, [body(*inner)], inline=inline)(*args)

    def choose(condition, then, otherwise):
        return ifelse(condition, then(), otherwise())

    def each(body, sequence, fixed):
        return pytensor.scan(body, [sequence], non_sequences=[fixed], return_updates=False)

    def fold(body, sequence, state, fixed):
        return pytensor.scan(body, [sequence], [state], [fixed], return_updates=False)

    window, vmap = _NumPy.window, pytensor_bcast.vmap

    def vectorize(body, rows, fixed):
        row = pt.tensor(shape=rows.type.shape[1:])
        out = body(row, fixed)
        batch = vectorize_graph(out, {row: rows})
        return batch if batch.ndim > out.ndim else pt.alloc(batch, rows.shape[0], *batch.shape)

    def slope(body, x, fixed):
        return pytensor_bcast.grad(lambda moved: pt.sin(body(moved, fixed)).sum())(x)


NUMPY, PYTENSOR = dict(vars(_NumPy)), dict(vars(_PyTensor))
