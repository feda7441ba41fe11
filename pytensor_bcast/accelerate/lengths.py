"""Which axes of an explicit graph have the same length, and roughly what that is."""

from collections.abc import Iterable

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor.shape import Shape_i

from pytensor_bcast.graphs import op_of


class Length:
    """A set of axes that some node requires to be equally long."""

    def __init__(self, static: int | None = None, hint: int | None = None) -> None:
        self._parent = self
        self._static, self._hint = static, hint

    @property
    def root(self) -> "Length":
        """The one object that stands for the whole set."""
        length = self
        while length._parent is not length:
            length._parent = length._parent._parent
            length = length._parent
        return length

    @property
    def static(self) -> int | None:
        """The length, if the graph raises an error for any other."""
        return self.root._static

    @property
    def likely(self) -> int | None:
        """The static length, or that of a shared variable now. It only ever steers a choice."""
        return self.root._hint if self.static is None else self.static

    def is_same(self, other: "Length") -> bool:
        return self.root is other.root or (self.static is not None and self.static == other.static)

    def equate(self, other: "Length") -> None:
        mine, theirs = self.root, other.root
        if None not in (mine._static, theirs._static) and mine._static != theirs._static:
            raise Contradiction
        theirs._parent = mine
        mine._static = theirs._static if mine._static is None else mine._static
        mine._hint = mine._hint or theirs._hint


class Contradiction(Exception):
    """The graph requires two different lengths to be equal, so that every call fails."""


def _hint(length: int) -> int | None:
    """Data of one row or none is a placeholder, which says nothing of the data to come."""
    return int(length) if length > 1 else None


class Lengths:
    """The `Length` of each axis, and of each integer that states one."""

    def __init__(self) -> None:
        self._axes: dict[Variable, list[Length]] = {}
        self._stated: dict[Variable, Length] = {}

    def of(self, variable: Variable) -> list[Length]:
        if variable not in self._axes:
            hints: Iterable[int | None] = [None] * variable.type.ndim
            if isinstance(variable, SharedVariable):
                hints = map(_hint, variable.container.storage[0].shape)
            shape = variable.data.shape if isinstance(variable, Constant) else variable.type.shape
            self._axes[variable] = list(map(Length, shape, hints))
        return self._axes[variable]

    def stated_by(self, scalar: Variable) -> Length:
        """Return the length that a scalar gives to an axis."""
        if scalar not in self._stated:
            if (read := self.read_by(scalar)) is not None:
                return read
            value = scalar.container.storage[0] if isinstance(scalar, SharedVariable) else 0
            self._stated[scalar] = Length(hint=_hint(value))
        return self._stated[scalar]

    def read_by(self, scalar: Variable) -> Length | None:
        """Return the length that a scalar is, if it is a constant or was read from an axis."""
        while isinstance(op := op_of(scalar), CheckAndRaise):
            scalar = scalar.owner.inputs[0]
        if isinstance(op, Shape_i) and hasattr(scalar.owner.inputs[0].type, "broadcastable"):
            return self.of(scalar.owner.inputs[0])[op.i]
        if isinstance(scalar, Constant):
            if scalar.data < 0:
                raise Contradiction
            return Length(int(scalar.data))
        return None
