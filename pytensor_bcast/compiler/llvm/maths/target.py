"""Instructions that only some processors have. Every use of one has a portable twin."""

from pytensor_bcast.compiler.llvm.maths.vector import Vector

_CURRENT_ROUNDING = 4


def has_fma(x: Vector) -> bool:
    return x.code.target.triple.startswith(("aarch64", "arm64")) or x.code.target.has("fma")


def has_avx512(x: Vector) -> bool:
    return x.width * x.format.bits >= 128 and x.code.target.has("avx512vl")


def avx512(instruction: str, *operands: Vector | int) -> Vector:
    """Apply an AVX-512 instruction to vectors and immediates, one register at a time."""
    x = operands[0]
    assert isinstance(x, Vector)
    code = x.code
    size = min(512, x.width * x.format.bits)
    lanes = size // x.format.bits
    name = f"x86.avx512.mask.{instruction}.{'pd' if x.format.bits == 64 else 'ps'}.{size}"
    parts = []
    for start in range(0, x.width, lanes):
        args = [
            code.number(arg, "int32")
            if isinstance(arg, int)
            else arg.value.shuffled(range(start, start + lanes))
            for arg in operands
        ]
        args += [args[0], code.number(-1, f"int{max(8, lanes)}")]  # No lane is masked.
        args += [code.number(_CURRENT_ROUNDING, "int32")] * (size == 512)
        parts.append(code.intrinsic(name, x.value.dtype, lanes, *args))
    while len(parts) > 1:
        lanes *= 2
        parts = [a.shuffled(range(lanes), b) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return x.holding(parts[0])
