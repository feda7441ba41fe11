"""Arithmetic on run-time lengths, as source text that is valid in both C and Python."""

from typing import SupportsInt, TypeAlias

IntLike: TypeAlias = "Expression | SupportsInt"


class Expression:
    """An integer, a condition or an array in generated code.

    It overloads the operators, so a shape rule written for ints also generates source code.

    Examples
    --------
    >>> print(2 * Expression("n") - 1 >= 3)
    (((n * 2) - 1) >= 3)
    """

    def __init__(self, text: str) -> None:
        self.text = text

    def __str__(self) -> str:
        return self.text

    def __bool__(self) -> bool:
        raise TypeError(f"{self} is known only at run time")

    def item(self) -> "Expression":
        """Return the first element of the flat array that this expression stands for."""
        return Expression(f"{self}[0]")

    def _combine(self, operator: str, other: IntLike) -> "Expression":
        return Expression(f"({self} {operator} {render(other)})")

    def __add__(self, other: IntLike) -> "Expression":
        return self._combine("+", other)

    def __sub__(self, other: IntLike) -> "Expression":
        return self._combine("-", other)

    def __mul__(self, other: IntLike) -> "Expression":
        return self._combine("*", other)

    def __ge__(self, other: IntLike) -> "Expression":
        return self._combine(">=", other)

    def __eq__(self, other: IntLike) -> "Expression":  # type: ignore[override]
        return self._combine("==", other)

    __radd__ = __add__
    __rmul__ = __mul__


def render(value: "IntLike | tuple[IntLike, ...]", brackets: str = "()") -> str:
    """Write an expression, an int or a tuple of them as source; `brackets` enclose a tuple."""
    if isinstance(value, tuple):
        items = "".join(f"{render(item, brackets)}, " for item in value)
        return f"{brackets[0]}{items}{brackets[1]}"
    return str(value if isinstance(value, Expression) else int(value))
