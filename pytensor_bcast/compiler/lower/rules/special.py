"""Scalar Ops that have no vector form, and rare ones that are short formulas."""

from collections.abc import Callable, Sequence
from functools import partial
from math import pi
from typing import Any

import pytensor.scalar.math as psm
from pytensor.graph.basic import Apply
from pytensor.scalar import basic as ps
from pytensor.tensor.math import MulWithoutZeros, ProdWithoutZeros

from pytensor_bcast.compat import rare_ops as compat
from pytensor_bcast.compiler.ir.arrays import Array
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.llvm.code import Value
from pytensor_bcast.compiler.llvm.special import from_scipy, polygamma, scipy_address
from pytensor_bcast.compiler.lower.graph import GraphBuilder, Unsupported, lowers
from pytensor_bcast.compiler.lower.rules.elementwise import FUNCTIONS
from pytensor_bcast.compiler.lower.rules.reductions import axes_of, dropped


def _each(b: GraphBuilder, function: Callable[..., Value], *arrays: Array) -> Array:
    """Apply a function of scalar doubles in a loop of its own.

    These functions are slow, so fusing them gains little. In a fused loop they would also be called
    for the spare lanes, whose arbitrary numbers can make an iteration run for long.
    """
    shape, used = arrays[0].shape, set().union(*(x.used_axes for x in arrays))
    own = tuple(n if axis in used else 1 for axis, n in enumerate(shape))
    out = b.empty_for_loops("float64", own, *arrays)

    def routine(callee: Callee, *memories: Memory) -> None:
        *operands, target = memories
        with callee.code.nest(target.shape) as at:
            target[at] = function(*(x[at].to("float64") for x in operands))

    b.call(routine, [x._replace(shape=own) for x in arrays], [out])
    return out.broadcast(shape)


def _scipy(b: GraphBuilder, name: str, *arrays: Array) -> Array:
    if not scipy_address(name, len(arrays)):
        raise Unsupported
    return _each(b, partial(from_scipy, name), *arrays)


def _named(b: GraphBuilder, op: Any, arrays: Sequence[Array], dtypes: list[str]) -> list[Array]:
    """Call the function of `scipy.special` that an Op of any library names in its `nfunc_spec`."""
    owner = next(c for c in type(op).__mro__ if not vars(c).keys().isdisjoint(_DEFINITIONS))
    path, *counts = vars(owner).get("nfunc_spec") or [""]
    module, _, name = path.rpartition(".")
    if module != "scipy.special" or counts != [len(arrays), 1] or len(dtypes) != 1:
        raise Unsupported
    return [b.cast(_scipy(b, name, *arrays), *dtypes)]


#: A subclass with its own `impl` may compute something other than its base's `nfunc_spec`.
_DEFINITIONS = ("nfunc_spec", "impl")
FUNCTIONS[ps.ScalarOp] = _named


def _formula(*classes: type) -> Callable[[Callable[..., Array]], None]:
    """Register ``formula(builder, dtype, *arrays)`` for some scalar Ops."""

    def register(formula: Callable[..., Array]) -> None:
        def rule(b: GraphBuilder, op: Any, arrays: Sequence[Array], dtypes: list[str]) -> Any:
            return [b.cast(formula(b, *dtypes, *arrays), *dtypes)]

        FUNCTIONS.update(dict.fromkeys(classes, rule))

    return register


def _incomplete_gamma(name: str, b: GraphBuilder, dtype: str, k: Array, x: Array) -> Array:
    return b.map("mul", [_scipy(b, name, k, x), _scipy(b, "gamma", k)], "float64")


_formula(psm.PolyGamma)(lambda b, dtype, n, x: _each(b, polygamma, n, x))
_formula(psm.TriGamma)(lambda b, dtype, x: _each(b, polygamma, b.filled(1.0, x.shape), x))
_formula(*compat.GAMMA_UPPER)(partial(_incomplete_gamma, "gammaincc"))
_formula(*compat.GAMMA_LOWER)(partial(_incomplete_gamma, "gammainc"))
_formula(*compat.DEG_TO_RAD)(lambda b, dtype, x: b.map("mul", [x, pi / 180], dtype))
_formula(*compat.RAD_TO_DEG)(lambda b, dtype, x: b.map("mul", [x, 180 / pi], dtype))
# Only real numbers get here.
_formula(ps.Real, ps.Conj)(lambda b, dtype, x: x)
_formula(ps.Imag)(lambda b, dtype, x: b.filled(0, x.shape, dtype))
_formula(*compat.ANGLE)(lambda b, dtype, x: b.map("atan2", [0.0, x], "float64"))


def _if_zero(b: GraphBuilder, x: Array, instead: Any, otherwise: Array) -> Array:
    return b.map("switch", [x, otherwise, instead], otherwise.dtype)


@_formula(*compat.X_LOG_Y)
def _x_log_y(b: GraphBuilder, dtype: str, x: Array, y: Array | None = None) -> Array:
    return _if_zero(b, x, 0, b.map("mul", [x, b.map("log", [y or x], dtype)], dtype))


@_formula(MulWithoutZeros)
def _mul_without_zeros(b: GraphBuilder, dtype: str, x: Array, y: Array) -> Array:
    return _if_zero(b, x, y, _if_zero(b, y, x, b.map("mul", [x, y], dtype)))


@lowers(ProdWithoutZeros)
def _prod_without_zeros(b: GraphBuilder, node: Apply, x: Array) -> Array:
    """Multiply the elements that are not 0. If there are none, the result is 0."""
    axes, dtype = axes_of(node.op.axis, x.ndim), node.outputs[0].type.dtype
    total = b.reduce("mul", [_if_zero(b, x, 1, x)], axes, node.op.acc_dtype or dtype)
    has_any = b.reduce("or", [b.cast(x, "bool")], axes, "bool")
    return b.cast(dropped(_if_zero(b, has_any, 0, total), axes), dtype)
