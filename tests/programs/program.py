"""A generated program, evaluated in NumPy or built in PyTensor. Its `repr` is valid source."""

from functools import cache
from typing import NamedTuple

import numpy as np
import pytensor.tensor as pt

from tests.programs.language import NUMPY, PYTENSOR, Undefined

#: Above this magnitude, finite differences lose too many digits.
LARGEST = 200.0


class Call(NamedTuple):
    """The arguments of one call."""

    shapes: tuple[tuple[int, ...], ...]
    #: The lengths of the index vectors `i` and `j`, and the value of `k`.
    integers: tuple[int, int, int]
    seed: int

    def floats(self, stream=0):
        rng = np.random.default_rng([self.seed, stream])
        return [
            np.asarray(rng.uniform(0.3, 1.5, shape) * rng.choice([-1, 1], shape))
            for shape in self.shapes
        ]

    def indices(self):
        rng = np.random.default_rng(self.seed)
        n_i, n_j, k = self.integers
        return [rng.integers(-1, 1, n_i), rng.integers(-1, 1, n_j), np.asarray(k)]


class Program(NamedTuple):
    """A program. Its variables `v0`, `v1`, ... are the inputs, then one for each line."""

    #: The static shapes of the inputs.
    types: tuple[tuple[int | None, ...], ...]
    lines: tuple[str, ...]
    outputs: tuple[int, ...]
    #: What is compiled: a key of `check.GOALS`.
    goal: str
    calls: tuple[Call, ...]

    @property
    def is_nested(self):
        return self.lines[0].startswith("(lambda p, q:")

    def twin(self, call):
        """Return the program with each length that is 1 in `call` declared in its input types."""
        types = [
            tuple(1 if n == 1 else static for n, static in zip(*pair, strict=True))
            for pair in zip(call.shapes, self.types, strict=True)
        ]
        return self._replace(types=tuple(types))

    def numpy(self, floats, indices):
        """Return every variable's value."""
        values = list(floats)
        for line in self.lines:
            values.append(numpy_line(line, values, indices))
        return values

    def pytensor(self):
        """Return every variable, and the integer inputs."""
        variables = [pt.tensor(f"v{n}", shape=shape) for n, shape in enumerate(self.types)]
        indices = [pt.lvector("i"), pt.lvector("j"), pt.lscalar("k")]
        for line in self.lines:
            variables.append(evaluate(line, PYTENSOR, variables, indices))
        return variables, indices


@cache
def _compiled(line):
    return compile(line, line, "eval")


def evaluate(line, library, values, indices):
    names = {f"v{n}": value for n, value in enumerate(values)}
    return eval(_compiled(line), library | names | dict(zip("ijk", indices, strict=True)))


def numpy_line(line, values, indices):
    with np.errstate(all="ignore"):
        value = np.asarray(evaluate(line, NUMPY, values, indices))
    if not np.all(abs(value) < LARGEST):
        raise Undefined("a value is too large")
    return value
