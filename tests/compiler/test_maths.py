"""The vectorised maths functions match mpmath, NumPy and SciPy."""

from functools import cache, partial

import numpy as np
import pytest
from llvmlite import binding

from benchmarks.accuracy import (
    CASES,
    DTYPES,
    arguments,
    error_floor,
    evaluate,
    exact_values,
    loop,
    ulps,
)
from pytensor_bcast.compiler.llvm.code import Module, Target
from pytensor_bcast.compiler.llvm.maths import FUNCTIONS
from pytensor_bcast.compiler.runtime.target import current_target

every_function = pytest.mark.parametrize("name", FUNCTIONS)
both_dtypes = pytest.mark.parametrize("dtype", DTYPES)


@cache
def sample(name, dtype):
    args = arguments(name, dtype, 60)
    return args, exact_values(name, *args)


def special_arguments(name, dtype):
    info = np.finfo(dtype)
    values = [0, info.smallest_subnormal, info.tiny, 0.5, 1, 2, 3, 2000.5, 2.0**info.nmant + 1]
    values += [2.0 ** (info.nmant + 1) + 2, 1e30, info.max, np.inf, np.nan]
    x = np.array([*values, *(-value for value in values)], dtype)
    return tuple(each.ravel() for each in np.meshgrid(x, x)) if name == "pow" else (x,)


def check_accuracy(name, dtype, function=evaluate):
    args, exact = sample(name, dtype)
    errors = ulps(function(name, *args), exact, error_floor(name, args[0]))
    assert errors.max() <= 4, (name, dtype, [arg[errors.argmax()] for arg in args])


def check_special_values(name, dtype, function=evaluate):
    args = special_arguments(name, dtype)
    with np.errstate(all="ignore"):
        expected = CASES[name].scipy(*(arg.astype(float) for arg in args)).astype(dtype)
    result, info = function(name, *args), np.finfo(dtype)
    floor = np.nan_to_num(error_floor(name, args[0]), posinf=0)
    tolerance = 4 * info.eps * floor + info.smallest_subnormal
    close = np.isclose(result, expected, rtol=16 * info.eps, atol=tolerance, equal_nan=True)
    assert close.all(), (name, [arg[~close] for arg in args], result[~close], expected[~close])
    zeros = expected == 0
    assert not result[zeros].any()
    np.testing.assert_array_equal(np.signbit(result[zeros]), np.signbit(expected[zeros]))


@pytest.fixture(params=["host", "AVX2", "SSE2"])
def target(request):
    host = current_target()
    if request.param == "host":
        return None
    if not host.has(request.param.lower()):
        pytest.skip(f"This processor has no {request.param}.")
    cpu, features = ("generic", "")
    if request.param == "AVX2":
        cpu, features = "haswell", "+avx,+avx2,+fma"
    return host._replace(cpu=cpu, features=features)


@every_function
@pytest.mark.parametrize("width", [8, 1], ids=["vector", "scalar"])
def test_error_is_within_four_ulp_and_special_values_match_scipy(name, width, target):
    for dtype in DTYPES:
        check_accuracy(name, dtype, partial(evaluate, width=width, target=target))
        check_special_values(name, dtype, partial(evaluate, width=width, target=target))


@both_dtypes
@pytest.mark.parametrize(
    "spoil",
    [
        lambda y: y + 6 * np.spacing(y),
        lambda y: np.where(y < np.finfo(y.dtype).tiny, 0, y),
        lambda y: np.where(y == y.min(), np.nan, y),
        lambda y: np.minimum(y, np.finfo(y.dtype).max / 2),
    ],
    ids=["six ulp", "flushed subnormals", "NaN", "no overflow"],
)
def test_the_checker_fails_a_slightly_wrong_function(dtype, spoil):
    def wrong(name, x):
        y = evaluate(name, x)
        with np.errstate(all="ignore"):
            return np.where(np.isnan(spoil(y)) & np.isinf(y), y, spoil(y))

    with pytest.raises(AssertionError):
        check_accuracy("exp", dtype, wrong)


@both_dtypes
@pytest.mark.parametrize(
    ("name", "zero"), [("gammaln", 1), ("gammaln", 2), ("digamma", 1.4616321449683622)]
)
def test_relative_error_is_small_near_the_positive_roots(name, zero, dtype):
    x = (zero + np.arange(-40, 40) * float(np.finfo(dtype).eps)).astype(dtype)
    assert ulps(evaluate(name, x), exact_values(name, x), np.zeros(len(x))).max() <= 4


@every_function
@both_dtypes
def test_result_does_not_depend_on_the_other_simd_lanes(name, dtype):
    pairs = zip(sample(name, dtype)[0], special_arguments(name, dtype), strict=True)
    args = [np.concatenate(pair) for pair in pairs]
    alone = evaluate(name, *(arg.repeat(8) for arg in args))[::8]
    order = np.random.default_rng(0).permutation(len(alone))
    np.testing.assert_array_equal(evaluate(name, *(arg[order] for arg in args)), alone[order])


@both_dtypes
@pytest.mark.parametrize("width", [2, 4, 32])
@pytest.mark.parametrize("name", ["softplus", "gammaln"])
def test_result_does_not_depend_on_the_vector_width(name, dtype, width):
    (x,), _ = sample(name, dtype)
    np.testing.assert_array_equal(evaluate(name, x, width=width), evaluate(name, x))


@both_dtypes
def test_integer_powers_and_logarithms_are_exact(dtype):
    largest = 2 ** np.finfo(dtype).nmant
    powers = [(x, y, x**y) for x in range(-300, 300) for y in range(53) if abs(x**y) <= largest]
    x, y, expected = np.array(powers, dtype).T
    np.testing.assert_array_equal(evaluate("pow", x, y), expected)
    k = np.arange(-140, 128).astype(dtype)
    np.testing.assert_array_equal(evaluate("exp2", k), np.ldexp(1.0, k.astype(int)))
    np.testing.assert_array_equal(evaluate("log2", evaluate("exp2", k)), k)
    k = np.arange(23 if dtype == "float64" else 11)
    np.testing.assert_array_equal(evaluate("log10", np.array([10 ** int(i) for i in k], dtype)), k)


def test_compiles_for_arm():
    module = Module(Target("aarch64-unknown-linux-gnu", "generic", ""))
    for name in FUNCTIONS:
        for dtype in DTYPES:
            loop(module, name, dtype, 4)
    assert "llvm.x86" not in module.text()
    binding.initialize_all_targets()
    binding.initialize_all_asmprinters()
    try:
        machine = binding.Target.from_triple(module.target.triple).create_target_machine()
    except RuntimeError:
        pytest.skip("This llvmlite was built without the Arm target.")
    assert "fmla" in machine.emit_assembly(binding.parse_assembly(module.text()))
