"""The floating-point formats in which the functions compute."""

from dataclasses import dataclass, replace

from pytensor_bcast.compiler.llvm.maths import coefficients


@dataclass(frozen=True)
class Format:
    """How a lane is stored, and the approximations that are accurate enough for it."""

    name: str
    bits: int
    fraction_bits: int
    #: Coefficients by name, the constant term first.
    tables: dict[str, tuple[float, ...]]

    @property
    def bias(self) -> int:
        return 2 ** (self.bits - self.fraction_bits - 2) - 1

    @property
    def integers_from(self) -> float:
        """The number from which on neighbours are 1 apart, so that adding it rounds."""
        return 2.0**self.fraction_bits


DOUBLE = Format("f64", 64, 52, coefficients.DOUBLE)
SINGLE = Format("f32", 32, 23, coefficients.SINGLE)
#: Doubles on their way to a float32 result: short polynomials, and no rounding error to speak of.
WIDENED = replace(DOUBLE, name="widened", tables=coefficients.WIDENED)
