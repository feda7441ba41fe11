"""Symbolic lengths.

An *atom* is a length that is not itself a broadcast: a constant, an input's axis, a formula. Any
length is represented by the set of atoms whose broadcast it is.
"""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypeVar

from pytensor_bcast.analysis.formulas import compute

T = TypeVar("T")
Kind = Literal["constant", "axis", "item", "count", "formula", "join", "opaque"]


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class Length:
    """A length, or another integer from which one is computed. Equal ones are identical.

    Attributes
    ----------
    atoms : int
        A bit set. It is empty for the constant 1, and has several bits only for a join.
    kind, source
        A "constant" has its value. An "axis" has an input's position and axis. An "item" has an
        integer input's position and an index, None for a scalar. A "count" has the position of a
        shared mask, and is the number of its true entries. A "formula" has the name of an
        operation on `args`. A "join" is the broadcast of `args`. An "opaque" one depends on the
        data.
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


def in_order(lengths: Iterable[Length]) -> list[Length]:
    """Return the lengths and all that they are computed from, each after its arguments."""
    found, stack = set(), list(lengths)
    while stack:
        if (length := stack.pop()) not in found:
            found.add(length)
            stack += length.args
    return sorted(found, key=lambda length: length.index)


def lower(lengths: Iterable[Length], emit: Callable[[Length, list[T]], T]) -> dict[Length, T]:
    """Fold the expression trees of lengths, calling ``emit(length, results for its args)``."""
    forms: dict[Length, T] = {}
    for length in in_order(lengths):
        forms[length] = emit(length, [forms[arg] for arg in length.args])
    return forms


def evaluate(length: Length, args: Sequence[Any], inputs: Mapping[int, Any]) -> Any:
    """Return an atom's value, given those of its `args` and the inputs, or None if it has none."""
    with suppress(LookupError, TypeError, ValueError, ArithmeticError, AttributeError):
        if length.kind == "constant":
            return length.source
        if length.kind == "formula" and None not in args:
            return compute(length.source, args)
        if length.kind == "count":
            return int(inputs[length.source[0]].sum())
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

    def count(self, position: int) -> Length:
        return self._atom("count", (position, None))

    def opaque(self, key: Hashable, nonnegative: bool = True) -> Length:
        return self._atom("opaque", key, nonnegative=nonnegative)

    def formula(self, operation: str, args: Sequence[Length], nonnegative: bool = False) -> Length:
        if all(arg.kind == "constant" for arg in args):
            try:
                return self.constant(compute(operation, [arg.source for arg in args]))
            except ArithmeticError:
                return self.opaque((operation, *args), False)
        return self._atom("formula", operation, args, nonnegative)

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
