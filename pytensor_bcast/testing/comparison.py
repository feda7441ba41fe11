"""Compare the values and gradients of a graph's compile paths, on one pattern of lengths.

The graph may hold any Op, and so raise any exception. That is why the handlers catch `Exception`.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.testing.finite_differences import finite_differences
from pytensor_bcast.testing.paths import GENERAL, SPECIALISED, UNREWRITTEN, CompilePath, is_float
from pytensor_bcast.testing.patterns import Axis, Pattern


class Difference(NamedTuple):
    """A wrong result or an unexpected error on one compile path."""

    path: str
    #: Completes the sentence "The general graph ...": "differs from ...", "raises ...".
    problem: str
    detail: str
    cause: Exception | None = None


def label(variable: Variable, role: str, position: int) -> str:
    return f"`{variable.name}`" if variable.name else f"{role} {position}"


class Comparison:
    """The compile paths of one graph, and the tolerances to which they must agree."""

    def __init__(
        self,
        inputs: Sequence[Variable],
        outputs: Sequence[Variable],
        mode: Mode,
        gradients: bool,
        rtol: float | None,
        atol: float | None,
        seed: int,
    ) -> None:
        self.inputs, self.outputs, self.seed = inputs, outputs, seed
        self.gradients = gradients and any(map(is_float, inputs)) and any(map(is_float, outputs))
        self.reference = CompilePath(UNREWRITTEN, inputs, outputs, mode)
        self._rewritten = [CompilePath(n, inputs, outputs, mode) for n in (GENERAL, SPECIALISED)]
        self._twins: dict[frozenset[Axis], CompilePath | None] = {}
        dtypes = [v.type.dtype for v in [*inputs, *outputs] if v.type.dtype[0] in "fc"]
        self.epsilon = max(float(np.finfo(dtype).eps) for dtype in [*dtypes, "float64"])
        default = {2.0**-52: 1e-6, 2.0**-23: 1e-3}.get(self.epsilon, 5e-2)
        self.rtol = default if rtol is None else rtol
        self.atol = default / 100 if atol is None else atol

    def differences(self, pattern: Pattern, examples: Sequence[np.ndarray]) -> list[Difference]:
        """Return the differences in value, or if there are none, those in the gradient."""
        arrays = pattern.cut(examples)
        try:
            expected = self.reference.values(arrays)
        except BroadcastError as error:
            return list(self._missing_errors(error, arrays))
        except Exception:  # Stock's rewrites may remove any other error, such as a bad index.
            return []
        if pattern.ones not in self._twins:
            self._twins[pattern.ones] = self._rewritten[0].with_declared_ones(pattern.ones)
        paths = list(filter(None, [*self._rewritten, self._twins[pattern.ones]]))
        found = [d for path in paths for d in self._compare_values(path, arrays, expected)]
        if found or not self.gradients:
            return found
        return list(self._compare_gradients([self.reference, *paths], arrays, expected))

    def _missing_errors(self, error: Exception, arrays: list[np.ndarray]) -> Iterator[Difference]:
        for path in self._rewritten:
            try:
                path.values(arrays)
            except Exception:  # Any error will do: its type depends on the back end.
                continue
            problem = "returns a result where the unrewritten graph raises"
            yield Difference(path.name, problem, str(error).partition("\nApply node")[0], error)

    def _compare_values(
        self, path: CompilePath, arrays: list[np.ndarray], expected: list[np.ndarray]
    ) -> Iterator[Difference]:
        try:
            results = path.values(arrays)
        except Exception as error:
            yield _raised(path, "where the unrewritten graph returns a result", error)
            return
        for position, (actual, wanted) in enumerate(zip(results, expected, strict=True)):
            if actual.dtype != wanted.dtype or not self._agree(actual, wanted):
                output = label(self.outputs[position], "output", position)
                problem = f"differs from the unrewritten graph in {output}"
                yield Difference(path.name, problem, _show_arrays(actual, wanted))
                return

    def _compare_gradients(
        self, paths: Sequence[CompilePath], arrays: list[np.ndarray], expected: list[np.ndarray]
    ) -> Iterator[Difference]:
        rng = np.random.default_rng(self.seed)
        floats = [i for i, out in enumerate(self.outputs) if is_float(out)]
        weights = [
            np.asarray(rng.uniform(0.5, 1.5, expected[i].shape), expected[i].dtype) for i in floats
        ]

        def terms(moved: Sequence[np.ndarray]) -> np.ndarray:
            results = self.reference.values(moved)
            pairs = zip(floats, weights, strict=True)
            return np.concatenate([results[i].ravel() * w.ravel().astype(float) for i, w in pairs])

        estimates = {}
        for path in paths:
            try:
                gradients = path.gradients(arrays, weights)
            except Exception as error:
                yield _raised(path, "for the gradient", error)
                continue
            for i, actual in gradients.items():
                if i not in estimates:
                    with np.errstate(all="ignore"):
                        estimates[i] = finite_differences(terms, arrays, i, self.epsilon, rng)
                if not self._agree(actual, *estimates[i]):
                    wrt = label(self.inputs[i], "input", i)
                    problem = f"differs from finite differences in the gradient for {wrt}"
                    yield Difference(path.name, problem, _show_arrays(actual, estimates[i].value))
                    break

    def _agree(self, actual: np.ndarray, wanted: np.ndarray, slack: np.ndarray | int = 0) -> bool:
        if actual.shape != wanted.shape or wanted.dtype.kind not in "fc":
            return np.array_equal(actual, wanted)
        with np.errstate(all="ignore"):
            close = abs(actual - wanted) <= self.atol + self.rtol * abs(wanted) + slack
        # Skip what is not finite: stabilising rewrites may turn overflow or 0 / 0 into a number.
        return bool(np.all(close | ~np.isfinite(wanted)))


def _raised(path: CompilePath, when: str, error: Exception) -> Difference:
    problem = f"raises {type(error).__name__} {when}"
    return Difference(path.name, problem, str(error).partition("\nApply node")[0], error)


def _show_arrays(actual: np.ndarray, wanted: np.ndarray) -> str:
    return "\n".join(
        f"{word} {x.dtype} {x.shape}: {np.array2string(x, threshold=24)}"
        for word, x in (("got     ", actual), ("expected", wanted))
    )
