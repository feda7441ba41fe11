"""Decide whether an operand stretches, from the analysis and from what a guard has checked."""

from enum import Enum
from functools import reduce
from operator import or_
from typing import NoReturn

from pytensor_bcast.analysis.scope import Analysis, Constraint, Scope
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.ops.lengths import (
    BroadcastLengths,
    EqualLengths,
    UnequalLengths,
    UnstretchedLengths,
)


class Verdict(Enum):
    """Whether an operand's axis stretches."""

    STRETCHES = "stretches"
    KEEPS = "does not stretch"
    OPEN = "decided at run time"

    def __bool__(self) -> NoReturn:
        raise TypeError("A verdict may be open. Compare it with a member of Verdict.")


class Facts:
    """What may be assumed about the lengths of one graph.

    Parameters
    ----------
    ones : int or None
        None for the general graph. For a variant, the atoms that its guard finds to be 1. The
        guard finds the other decided atoms to be equal where they meet, and not to be 1 where they
        meet a length that depends on the data. Either way, they do not stretch.
    """

    def __init__(self, analysis: Analysis, ones: int | None = None) -> None:
        self.symbols = analysis.symbols
        self.guarded = ones is not None
        self.ones = ones or 0

    def is_one(self, length: Length) -> bool:
        return not length.atoms & ~self.ones

    def verdict(self, scope: Scope, operand: Length, result: Length) -> Verdict:
        """Return whether an operand of length `operand` stretches to the length `result`."""
        if operand is result:
            return Verdict.KEEPS
        operand, result = scope.find(operand), scope.find(result)
        if self.is_one(operand):
            return Verdict.KEEPS if self.is_one(result) else Verdict.STRETCHES
        own = operand.atoms & ~self.ones
        if not result.atoms & ~self.ones & ~own or own & self.symbols.constant_atoms:
            return Verdict.KEEPS
        if self.guarded and own & ~self.symbols.opaque_atoms:
            return Verdict.KEEPS
        if any(not scope.find(length).atoms & ~operand.atoms for length in scope.not_one):
            return Verdict.KEEPS
        return Verdict.OPEN

    def needs_check(self, constraint: Constraint) -> bool:
        """Whether the graph must check a constraint, because no proof and no guard does."""
        lengths = constraint.lengths
        if self.guarded and all(map(self.symbols.is_decided, lengths)):
            return False
        if constraint.check is UnequalLengths:
            return True
        if constraint.check is UnstretchedLengths:
            first = lengths[0]
            may_be_one = not first.atoms & self.symbols.constant_atoms
            return may_be_one and all(n.atoms & ~first.atoms & ~self.ones for n in lengths[1:])
        if constraint.check is EqualLengths:
            return len(set(lengths)) > 1
        result = constraint.result
        if self.guarded and constraint.check is BroadcastLengths:
            # The guard compares the atoms that the inputs decide. No check is needed if one length
            # already includes all the data-dependent ones.
            opaque = self.symbols.opaque_atoms
            rest = reduce(or_, (length.atoms for length in lengths)) & opaque
            if any(n.atoms & ~opaque & ~self.ones and not rest & ~n.atoms for n in lengths):
                return False
        if constraint.check is BroadcastLengths and result not in lengths:
            return sum(not self.is_one(length) for length in set(lengths)) > 1
        # A length that went into the result has been checked against it already.
        return any(length.atoms & ~result.atoms & ~self.ones for length in lengths)


class FactsAfterChecks(Facts):
    """The facts of the general graph, assuming that every `UnstretchedLengths` check passes.

    Use them only for a graph that is rewritten again before it runs. At run time an Op could meet
    the forbidden lengths before the check does, and raise a less helpful error.
    """

    def __init__(self, analysis: Analysis) -> None:
        super().__init__(analysis)
        #: By the atoms of a length, the atoms that are 1 whenever it is.
        self.followers: dict[int, int] = {}
        for each in analysis.constraints:
            if each.check is UnstretchedLengths and len(each.lengths) == 2 and not each.conditional:
                first, other = (length.atoms for length in each.lengths)
                self.followers[first] = self.followers.get(first, 0) | other

    def verdict(self, scope: Scope, operand: Length, result: Length) -> Verdict:
        verdict = super().verdict(scope, operand, result)
        if verdict is not Verdict.OPEN:
            return verdict
        covered, previous = operand.atoms, None
        while covered != previous:
            previous = covered
            for first, others in self.followers.items():
                covered |= 0 if first & ~covered else others
        return Verdict.OPEN if result.atoms & ~covered else Verdict.KEEPS
