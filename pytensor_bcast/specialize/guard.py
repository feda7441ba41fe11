"""The guard: from the inputs' shapes, pick a variant or find the constraint that fails."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from numpy import count_nonzero

from pytensor_bcast.analysis import messages
from pytensor_bcast.analysis.formulas import OPERATIONS, OVERFLOW
from pytensor_bcast.analysis.scope import Analysis, Constraint
from pytensor_bcast.analysis.symbols import Length, evaluate, in_order, lower
from pytensor_bcast.ops.lengths import (
    BroadcastLengths,
    EqualLengths,
    FitLengths,
    UnequalLengths,
    UnstretchedLengths,
)


class Guard:
    """The constraints of one graph that can be checked before it runs."""

    def __init__(self, analysis: Analysis) -> None:
        self.symbols = analysis.symbols
        self.decided = ~self.symbols.opaque_atoms
        distinct = {(c.check, c.lengths, c.conditional): c for c in analysis.constraints[::-1]}
        kept = set(distinct.values())
        ordered = [c for c in analysis.constraints if c in kept]
        #: The constraints that can be found to fail from the inputs alone.
        self.constraints = list(filter(self._is_checkable, ordered))
        #: Those in which an operand may stretch.
        self.stretching = [c for c in ordered if c.check in (BroadcastLengths, FitLengths)]
        relevant = self.constraints + self.stretching
        # With one inner length statically 1, stock multiplies instead, and its error is obscure.
        pairs = [
            p for p in dict.fromkeys(analysis.products) if all(map(self.symbols.is_decided, p))
        ]
        self._products = pairs + [pair[::-1] for pair in pairs]
        sizes = dict.fromkeys(analysis.sizes)
        #: Where something stretches, a `Reshape` that stock drops would hide a wrong size.
        self._sizes = [pair for pair in sizes if all(map(self.symbols.is_decided, pair))]
        self._has_opaque_size = len(self._sizes) < len(sizes)
        self._needed = in_order(n for each in [c.lengths for c in relevant] + pairs for n in each)
        self._evaluated = in_order([*self._needed, *(n for pair in self._sizes for n in pair)])
        #: The positions of the inputs whose values it reads, and not only their shapes.
        self.valued_inputs = {n.source[0] for n in self._evaluated if n.kind in ("item", "count")}
        #: The lengths and constraints that a variant's key refers to. A pickled key is valid only
        #: if this is unchanged.
        self.signature = (
            [(n.atoms, n.kind, n.source, [a.atoms for a in n.args]) for n in self._decided()],
            [(c.check.__name__, [n.atoms for n in c.lengths]) for c in relevant],
        )

    def _decided(self) -> list[Length]:
        return list(filter(self.symbols.is_decided, self._evaluated))

    def _is_checkable(self, constraint: Constraint) -> bool:
        lengths = constraint.lengths
        if constraint.check is BroadcastLengths:
            return len({n.atoms & self.decided for n in lengths} - {0}) > 1
        needed = lengths[:1] if constraint.check is FitLengths else lengths
        return all(map(self.symbols.is_decided, needed))

    def evaluate(self, inputs: Mapping[int, object]) -> dict[Length, int | None]:
        """Compute the lengths from inputs, given by position. What is missing is None.

        The opaque part of a length counts as 1, which broadcasts against anything.
        """
        values: dict[Length, int | None] = {}
        for length in self._evaluated:
            args = [values[arg] for arg in length.args]
            if length.kind == "join":
                values[length] = next((n for n in args if n != 1), 1)
            elif self.symbols.is_decided(length):
                values[length] = evaluate(length, args, inputs)
            else:
                values[length] = 1
        return values

    def ones(self, values: Mapping[Length, int | None]) -> int:
        """Return the key of the variant for these lengths: the atoms that it takes to be 1."""
        units = 0
        for length, value in values.items():
            if value == 1 and length.kind != "join":
                units |= length.atoms & self.decided
        ones = 0
        for constraint in self.stretching:
            if any(length.atoms & ~units for length in constraint.lengths):
                for length in constraint.lengths[0 if constraint.check.stretches else 1 :]:
                    if not length.atoms & self.decided & ~units:
                        ones |= length.atoms & self.decided
        # What must equal a 1, or fit into one, is 1 as well.
        previous = None
        while ones != previous:
            previous = ones
            for constraint in self.constraints:
                lengths = constraint.lengths
                if constraint.check in (EqualLengths, FitLengths):
                    leaders = lengths if constraint.check is EqualLengths else lengths[:1]
                    if any(not length.atoms & ~ones for length in leaders):
                        for length in lengths:
                            ones |= length.atoms & units
        return ones

    def broken(self, values: Mapping[Length, int | None]) -> Constraint | None:
        """Return the first constraint that fails, or that has a missing or negative length."""
        for constraint in self.constraints:
            lengths = [n for length in constraint.lengths if (n := values[length]) is not None]
            usable = len(lengths) == len(constraint.lengths) and min(lengths) >= 0
            if not usable or constraint.check.fold(lengths) is None:
                return constraint
        return None

    def admits(self, values: Mapping[Length, int | None], ones: int) -> bool:
        """Whether a variant is right for lengths that break no constraint.

        It is not if a length is unknown, if it would take a matrix product's inner length to be 1
        on one side only, or if it could hide a `Reshape` that must fail.
        """
        return (
            all(values[length] is not None for length in self._needed)
            and all(values[other] == 1 for other in self._unit_partners(ones))
            and not (ones and any(values[a] != values[b] for a, b in self._sizes))
        )

    def vouches_for_reshapes(self, ones: int | None) -> bool:
        """Whether stock may drop a `Reshape` from a variant, or from the general graph."""
        return not self._has_opaque_size and (ones is not None or not self._sizes)

    def _unit_partners(self, ones: int) -> list[Length]:
        return [b for a, b in self._products if a.atoms and not a.atoms & ~ones and b.atoms & ~ones]

    def raise_if_certain(self, constraint: Constraint, values: Mapping[Length, int | None]) -> None:
        """Raise a broken constraint's error, unless the graph might never reach it."""
        lengths = [n for each in constraint.lengths if (n := values[each]) is not None and n >= 0]
        certain = not constraint.conditional and len(lengths) == len(constraint.lengths)
        if certain and all(map(self.symbols.is_decided, constraint.lengths)):
            constraint.check(messages.message(constraint)).evaluate(*lengths)

    def assumptions(self, ones: int) -> list[tuple[str, Sequence[Length]]]:
        """Return a variant's assumptions, each as an operator and the lengths that it relates."""
        symbols = self.symbols
        parent: dict[Length, Length] = {}

        def root(length: Length) -> Length:
            while (above := parent.setdefault(length, length)) is not length:
                parent[length] = parent[above]
                length = above
            return length

        for atom in symbols.each_atom(ones):
            parent[root(atom)] = root(symbols.one)
        found: list[tuple[str, Sequence[Length]]] = []
        for constraint in self.constraints:
            if constraint.check is UnequalLengths:
                found += [("!=", (constraint.lengths[0], n)) for n in constraint.lengths[1:]]
                continue
            if constraint.check is UnstretchedLengths:
                continue
            # Earlier constraints made the atoms of one length equal, so test only the first.
            equal = []
            for position, length in enumerate(constraint.lengths):
                if atoms := length.atoms & self.decided & ~ones:
                    equal.append(symbols.first_atom(atoms))
                elif constraint.check is EqualLengths or (
                    constraint.check is FitLengths and position == 0
                ):
                    equal.append(symbols.one)
            for length in equal[1:]:
                parent[root(length)] = root(equal[0])
        for constraint in self.constraints:
            if constraint.check is UnstretchedLengths:
                first, *others = constraint.lengths
                # Lengths that the variant takes to be equal, or to be 1, need no test.
                passing = {root(symbols.one), *map(root, symbols.each_atom(first.atoms))}
                if all(set(map(root, symbols.each_atom(n.atoms))) - passing for n in others):
                    found.append(("unstretched", constraint.lengths))
        found += [("==", (other, symbols.one)) for other in self._unit_partners(ones)]
        found += [("==", pair) for pair in self._sizes if ones]
        not_one = {}
        for constraint in self.stretching:
            if not all(map(symbols.is_decided, constraint.lengths)):
                for length in constraint.lengths[0 if constraint.check.stretches else 1 :]:
                    if atoms := length.atoms & self.decided & ~ones & ~symbols.constant_atoms:
                        atom = symbols.first_atom(atoms)
                        not_one[root(atom)] = atom
        found += [("!=", (atom, symbols.one)) for atom in not_one.values()]
        classes: dict[Length, list[Length]] = {}
        for length in list(parent):
            classes.setdefault(root(length), []).append(length)
        return found + [("==", members) for members in classes.values() if len(members) > 1]

    def source(
        self, variants: Sequence[int], read: Callable[[int], str]
    ) -> tuple[list[str], list[str]]:
        """Return Python lines that compute lengths, and an expression that tests each variant.

        `read(position)` is the expression for an input. The code is for `define`, and holds no
        text of the user's.
        """
        assumed = [self.assumptions(ones) for ones in variants]
        lines: list[str] = []

        def emit(length: Length, args: list[str]) -> str:
            """Return an expression for a length. All but a constant are computed on a line."""
            if length.kind == "constant":
                return f"({length.source!r})"
            if length.kind == "axis":
                position, axis = length.source
                if (line := f"s{position} = {read(position)}.shape") not in lines:
                    lines.append(line)
                return f"s{position}[{axis}]"
            if length.kind == "item":
                position, index = length.source
                code = f"as_int({read(position)}{'' if index is None else [index]})"
            elif length.kind == "count":
                code = f"count_nonzero({read(length.source[0])})"
            elif length.kind == "formula":
                code = f"{length.source}({', '.join(args)})"
            else:
                code = "".join(f"{n} if {n} != 1 else " for n in args[:-1]) + args[-1]
            lines.append(f"n{length.index} = {code}")
            if length.kind == "formula":
                lines.append(
                    f"if not -{OVERFLOW} < n{length.index} < {OVERFLOW}: raise OverflowError"
                )
            return f"n{length.index}"

        names = lower((n for each in assumed for _, lengths in each for n in lengths), emit)
        tests = [
            " and ".join(_test(op, [names[n] for n in lengths]) for op, lengths in each) or "True"
            for each in assumed
        ]
        return lines, tests


def define(name: str, lines: Sequence[str], scope: Mapping[str, object]) -> Callable:
    """Compile a function from its source lines, with the names that a guard's source uses."""
    names: dict[str, Any] = {"as_int": int, "count_nonzero": count_nonzero}
    names |= {name: each.function for name, each in OPERATIONS.items()} | dict(scope)
    exec(compile("\n    ".join(lines), f"<pytensor_bcast {name}>", "exec"), names)
    return names[name]


def _test(operator: str, names: Sequence[str]) -> str:
    if operator == "unstretched":
        return f"({names[0]} != 1{''.join(f' or {name} == 1' for name in names[1:])})"
    return f" {operator} ".join(names)
