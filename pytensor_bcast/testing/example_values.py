"""Find full-length input arrays that a graph accepts. Each pattern takes slices of them."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import ancestors

from pytensor_bcast.testing.paths import CompilePath

DEFAULT_LENGTH = 3


def example_values(
    reference: CompilePath, given: Mapping[int, np.ndarray], seed: int
) -> list[np.ndarray]:
    """Return arrays that the graph accepts: those given by position, and random ones."""
    failure, best = None, None
    for length in _likely_lengths(reference, given):
        # Mixed signs find more bugs, but many graphs are defined only between 0 and 1.
        for signed in (True, False):
            rng = np.random.default_rng(seed)
            arrays = [
                given[i] if i in given else _random(x, length, signed, rng)
                for i, x in enumerate(reference.inputs)
            ]
            try:
                results = reference.values(arrays)
            except Exception as error:  # Any Op may reject these values, with any exception.
                failure = failure or error
                continue
            best = arrays
            if all(np.isfinite(result).all() for result in results):
                break
        if best is not None:
            return best
    raise ValueError(
        "The unrewritten graph fails on the example values, before any axis is cut. Pass arrays "
        f"that it accepts as `values`. It raised: {failure!r}"
    ) from failure


def _likely_lengths(reference: CompilePath, given: Mapping[int, np.ndarray]) -> Iterator[int]:
    """Yield candidates for the unknown lengths: the default, then those that the graph holds."""
    yield DEFAULT_LENGTH
    variables = list(ancestors(reference.outputs))
    shapes = [getattr(v.type, "shape", ()) for v in variables]
    shared = [v.get_value() for v in variables if isinstance(v, SharedVariable)]
    shapes += [getattr(array, "shape", ()) for array in [*given.values(), *shared]]
    yield from sorted({n for shape in shapes for n in shape} - {None, 0, 1, DEFAULT_LENGTH})


def _random(x: Variable, length: int, signed: bool, rng: np.random.Generator) -> np.ndarray:
    shape: Sequence[int] = [length if n is None else n for n in x.type.shape]
    kind = np.dtype(x.type.dtype).kind
    if kind == "b":
        return np.asarray(rng.random(shape) < 0.5)
    if kind in "iu":  # Valid as an index, a length and a divisor.
        return np.asarray(rng.integers(1, max(length, 2), shape), x.type.dtype)
    array = rng.uniform(0.1, 0.9, shape)
    if signed:
        array = array * rng.choice([-2, 2], shape)
    if kind == "c":
        array = array * np.exp(1j * rng.random(shape))
    return np.asarray(array, x.type.dtype)
