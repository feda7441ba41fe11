"""Symbolic integers. A length is the set of atoms that it is the broadcast of."""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cache
from typing import Any, Literal

Kind = Literal["constant", "axis", "item", "formula", "join", "opaque"]


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Length:
    """A length, or another integer from which one is computed. Equal ones are identical.

    Attributes
    ----------
    atoms : int
        A bit set. It is empty for the constant 1, and has several bits only for a join.
    kind, source
        A "constant" has its value. An "axis" has an input's position and axis. An "item" has an
        integer input's position and an index, None for a scalar. A "formula" has a template over
        `args`. A "join" is the broadcast of `args`. An "opaque" one depends on the data.
    """

    index: int
    atoms: int
    kind: Kind
    source: Any
    args: tuple["Length", ...]
    nonnegative: bool

    def __repr__(self) -> str:
        return f"{self.kind}#{self.index}({self.source})"

    def is_constant(self, value: int | None) -> bool:
        return self.kind == "constant" and self.source == value


def slice_length(n: int, start: int | None, stop: int | None, step: int) -> int:
    """The length of `range(n)[start:stop:step]`, written so that Numba can compile it too."""
    low, high = (0, n) if step > 0 else (-1, n - 1)
    first, last = (low, high) if step > 0 else (high, low)
    if start is not None:
        first = min(max(start + n if start < 0 else start, low), high)
    if stop is not None:
        last = min(max(stop + n if stop < 0 else stop, low), high)
    return max(0, -((first - last) // step))


#: What a formula may call, besides built-in functions.
FORMULA_FUNCTIONS = {"slice_length": slice_length}
#: A formula whose magnitude reaches this has no value. The graph's integers may have wrapped, and
#: stock's rewrites round the constants of a sum or a product as if they were floats.
OVERFLOW = 2**53


@cache
def formula_function(template: str, n_args: int) -> Callable[..., Any]:
    """Compile a formula's template. Templates come from our own tables, never from a user."""
    names = [f"a{i}" for i in range(n_args)]
    return eval(f"lambda {', '.join(names)}: {template.format(*names)}", dict(FORMULA_FUNCTIONS))


def _computed(template: str, args: Sequence[int]) -> int:
    value = formula_function(template, len(args))(*args)
    if abs(value) >= OVERFLOW:
        raise OverflowError
    return value


def evaluate(length: Length, args: Sequence[Any], inputs: Mapping[int, Any]) -> Any:
    """Return an atom's value from those of its `args` and the inputs, by position, or else None."""
    with suppress(LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
        if length.kind == "constant":
            return length.source
        if length.kind == "formula" and None not in args:
            return _computed(length.source, args)
        if length.kind in ("axis", "item"):
            position, index = length.source
            given = inputs[position]
            if length.kind == "axis":
                return given.shape[index]
            return int(given if index is None else given[index])
    return None


class Symbols:
    """The table in which the lengths of one graph, inner graphs included, are interned."""

    def __init__(self) -> None:
        self.lengths: list[Length] = []
        #: The atoms that the inputs' shapes and integer values do not decide.
        self.opaque_atoms = 0
        #: The atoms that are constants, and so are not 1.
        self.constant_atoms = 0
        self._atoms: list[Length] = []
        self._by_key: dict[Hashable, Length] = {}
        self.one = self._add(("constant", 1), 0, "constant", 1)

    def _add(
        self,
        key: Hashable,
        atoms: int,
        kind: Kind,
        source: Any,
        args: Sequence[Length] = (),
        nonnegative: bool = True,
    ) -> Length:
        length = Length(len(self.lengths), atoms, kind, source, tuple(args), nonnegative)
        self.lengths.append(length)
        self._by_key[key] = length
        return length

    def _atom(
        self, kind: Kind, source: Any, args: Sequence[Length] = (), nonnegative: bool = True
    ) -> Length:
        key = (kind, source, *args)
        if (length := self._by_key.get(key)) is None:
            length = self._add(key, 1 << len(self._atoms), kind, source, args, nonnegative)
            self._atoms.append(length)
            if kind == "constant":
                self.constant_atoms |= length.atoms
            elif kind == "opaque" or not all(map(self.is_decided, args)):
                self.opaque_atoms |= length.atoms
        return length

    def constant(self, value: int) -> Length:
        return self._atom("constant", int(value), nonnegative=value >= 0)

    def axis(self, position: int, axis: int) -> Length:
        return self._atom("axis", (position, axis))

    def item(self, position: int, index: int | None) -> Length:
        return self._atom("item", (position, index), nonnegative=False)

    def opaque(self, key: Hashable, nonnegative: bool = True) -> Length:
        return self._atom("opaque", key, nonnegative=nonnegative)

    def formula(self, template: str, args: Sequence[Length], nonnegative: bool = False) -> Length:
        if all(arg.kind == "constant" for arg in args):
            try:
                return self.constant(_computed(template, [arg.source for arg in args]))
            except ArithmeticError:
                return self.opaque((template, *args), False)
        return self._atom("formula", template, args, nonnegative)

    def join(self, lengths: Sequence[Length]) -> Length:
        """Return the broadcast of lengths, given that they do broadcast."""
        atoms = 0
        for length in lengths:
            if length.atoms & self.constant_atoms:
                return length
            atoms |= length.atoms
        for length in lengths:
            if length.atoms == atoms:
                return length
        return self._by_key.get(atoms) or self._add(atoms, atoms, "join", None, lengths)

    def is_decided(self, length: Length) -> bool:
        """Whether the function's inputs give the length without running the graph."""
        return not length.atoms & self.opaque_atoms

    def first_atom(self, atoms: int) -> Length:
        return self._atoms[(atoms & -atoms).bit_length() - 1]

    def each_atom(self, atoms: int) -> Iterator[Length]:
        while atoms:
            atom = self.first_atom(atoms)
            atoms ^= atom.atoms
            yield atom
