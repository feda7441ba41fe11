"""Enumerate patterns of lengths: which unknown axes get length 1, and which length 0."""

from collections.abc import Iterator, Sequence
from itertools import combinations
from typing import NamedTuple

import numpy as np

#: An input's position, and one of its axes counted from the end, as broadcasting aligns them.
Axis = tuple[int, int]


class Pattern(NamedTuple):
    """The axes that are cut to length 1, and to 0. The others keep their full length."""

    ones: frozenset[Axis] = frozenset()
    zeros: frozenset[Axis] = frozenset()

    def cut(self, arrays: Sequence[np.ndarray]) -> list[np.ndarray]:
        """Return copies of full-length arrays, cut to this pattern."""
        indices = [[slice(None)] * array.ndim for array in arrays]
        for length, axes in ((1, self.ones), (0, self.zeros)):
            for position, axis in axes:
                indices[position][axis] = slice(length)
        return [np.array(x[tuple(index)]) for x, index in zip(arrays, indices, strict=True)]

    def smaller(self) -> Iterator["Pattern"]:
        """Yield the patterns that give one or two axes their full length back."""
        changed = sorted(self.ones | self.zeros)
        for count in (1, 2):
            for restored in combinations(changed, count):
                yield Pattern(self.ones.difference(restored), self.zeros.difference(restored))


def patterns(axes: Sequence[Axis], limit: int, rng: np.random.Generator) -> list[Pattern]:
    """Return up to `limit` choices of 1s, each with several choices of 0s, the smallest first."""
    found: dict[Pattern, None] = {}
    for ones in _subsets(axes, limit, rng):
        rest = [axis for axis in axes if axis not in ones]
        aligned = [[other for other in rest if other[1] == axis[1]] for axis in rest]
        for zeros in [[], *([axis] for axis in rest), *aligned, rest]:
            found[Pattern(ones, frozenset(zeros))] = None
    return sorted(found, key=lambda each: (len(each.ones) + len(each.zeros), len(each.zeros)))


def _subsets(axes: Sequence[Axis], limit: int, rng: np.random.Generator) -> list[frozenset[Axis]]:
    if 2 ** len(axes) <= limit:
        return [frozenset(s) for n in range(len(axes) + 1) for s in combinations(axes, n)]
    # Most bugs show with one stretched axis, so such patterns get up to half of the sample.
    singles = [frozenset([axes[i]]) for i in rng.permutation(len(axes))[: limit // 2]]
    chosen = dict.fromkeys([frozenset(), *singles, frozenset(axes)][:limit])
    while len(chosen) < limit:
        share = rng.random()
        chosen[frozenset(axis for axis in axes if rng.random() < share)] = None
    return list(chosen)
