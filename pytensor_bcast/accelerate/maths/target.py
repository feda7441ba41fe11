"""Instructions that only some processors have. Every use of one has a portable twin."""

from llvmlite import ir
from numba.core.registry import cpu_target

from pytensor_bcast.accelerate.maths.vector import Vector, call_external

_INT = ir.IntType(32)
_CURRENT_ROUNDING = _INT(4)


def _x86_has(x: Vector, feature: str) -> bool:
    # Numba's target may be less than the host, and its cache is keyed by the same tuple.
    _, _, features = cpu_target.target_context.codegen().magic_tuple()
    return x.builder.module.triple.startswith("x86_64") and f"+{feature}" in features.split(",")


def has_fma(x: Vector) -> bool:
    return x.builder.module.triple.startswith(("aarch64", "arm64")) or _x86_has(x, "fma")


def has_avx512(x: Vector) -> bool:
    return x.width * x.format.bits >= 128 and _x86_has(x, "avx512vl")


def avx512(instruction: str, *operands: Vector | int) -> Vector:
    """Apply an AVX-512 instruction to vectors and immediates, one register at a time."""
    x = operands[0]
    assert isinstance(x, Vector)
    builder = x.builder
    size = min(512, x.width * x.format.bits)
    lanes = size // x.format.bits
    name = f"llvm.x86.avx512.mask.{instruction}.{'pd' if x.format.bits == 64 else 'ps'}.{size}"

    def shuffle(a: ir.Value, b: ir.Value, start: int, count: int) -> ir.Value:
        indices = ir.Constant(ir.VectorType(_INT, count), list(range(start, start + count)))
        return builder.shuffle_vector(a, b, indices)

    parts = []
    for start in range(0, x.width, lanes):
        args = [
            shuffle(arg.value, arg.value, start, lanes) if isinstance(arg, Vector) else _INT(arg)
            for arg in operands
        ]
        args += [args[0], ir.IntType(max(8, lanes))(-1)]  # No lane is masked.
        parts.append(call_external(builder, name, args + [_CURRENT_ROUNDING] * (size == 512)))
    while len(parts) > 1:
        lanes *= 2
        parts = [shuffle(a, b, 0, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return x.holding(parts[0])
