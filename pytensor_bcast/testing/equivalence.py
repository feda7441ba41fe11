"""Search for a pattern of lengths on which a graph's compile paths disagree."""

from collections.abc import Mapping, Sequence
from textwrap import indent
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
from pytensor import shared
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.replace import clone_replace
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorType

from pytensor_bcast.testing.comparison import Comparison, Difference, label
from pytensor_bcast.testing.example_values import example_values
from pytensor_bcast.testing.paths import broadcasting
from pytensor_bcast.testing.patterns import Pattern, patterns

#: The keys are variables. They are `Any` because `Mapping` is invariant in them.
Values = Mapping[Any, ArrayLike] | Sequence[ArrayLike]


def assert_rewrites_equivalent(
    inputs: Variable | Sequence[Variable],
    outputs: Variable | Sequence[Variable],
    *,
    values: Values | None = None,
    mode: Mode | str | None = None,
    gradients: bool = True,
    max_patterns: int = 32,
    rtol: float | None = None,
    atol: float | None = None,
    seed: int = 0,
) -> None:
    """Assert that rewriting keeps a graph's meaning, whichever unknown lengths are 1 or 0.

    On each pattern of lengths, three compiled graphs must agree with the unrewritten one: the
    general graph, the specialised one, and the twin, in which the 1s are declared in the types.
    They must raise for lengths that do not broadcast, and the gradients of all four must agree
    with finite differences.

    Parameters
    ----------
    inputs : TensorVariable or sequence of them
        The variables whose unknown axes are varied. A shared variable may be one of them, and is
        left unchanged.
    outputs : TensorVariable or sequence of them
    values : dict or sequence, optional
        Arrays for some inputs, by variable, or for all, in order. A pattern takes their first
        element, or none, along an axis. By default a shared variable gives its own value, and the
        others are random, with length 3 where the graph allows it.
    mode : Mode or str, optional
        The rewrites and the back end to test. The default is PyTensor's.
    gradients : bool
        Whether to check the gradient of the float outputs for each float input that has one.
    max_patterns : int
        How many choices of length-1 axes to try. If there are more, a sample is tried. Each is
        also run with other axes at length 0.
    rtol, atol : float, optional
        The tolerances. The defaults are 1e-6 and 1e-8, or 1e-3 and 1e-5 with float32 operands.
    seed : int
        The seed for the random values and for the sample of patterns.

    Raises
    ------
    AssertionError
        If the graphs differ. It names the smallest pattern that fails, and the paths that differ.
    ValueError
        If the unrewritten graph gives nothing to compare with.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, y = pt.vector("x"), pt.vector("y")
    >>> assert_rewrites_equivalent([x, y], x * y / y)
    """
    __tracebackhide__ = True
    inputs, outputs = _tensors(inputs, "inputs"), _tensors(outputs, "outputs")
    _check_graph(inputs, outputs)
    if not isinstance(max_patterns, int | np.integer) or max_patterns < 1:
        raise ValueError(f"max_patterns must be a positive integer, not {max_patterns!r}.")
    given = _given_values(inputs, values)
    with broadcasting(specialize=True):
        fresh, outputs = _private_copy(inputs, outputs)
        comparison = Comparison(fresh, outputs, get_mode(mode), gradients, rtol, atol, seed)
        arrays = example_values(comparison.reference, given, seed)
        for position, result in enumerate(comparison.reference.values(arrays)):
            if result.size and not np.isfinite(result).any():
                raise ValueError(
                    f"No element of {label(outputs[position], 'output', position)} is finite, so "
                    "there is nothing to compare. Pass arrays in the graph's domain as `values`."
                )
        axes = [
            (position, axis)
            for position, x in enumerate(inputs)
            for axis in range(-x.type.ndim, 0)
            if x.type.shape[axis] is None and arrays[position].shape[axis]
        ]
        for pattern in patterns(axes, max_patterns, np.random.default_rng(seed)):
            if found := comparison.differences(pattern, arrays):
                pattern, found = _shrink(comparison, arrays, pattern, found)
                raise AssertionError(_report(inputs, arrays, pattern, found)) from found[0].cause


def _tensors(variables: Variable | Sequence[Variable], argument: str) -> list[Variable]:
    given: list[Any] = list(variables) if isinstance(variables, list | tuple) else [variables]
    for variable in given:
        if not isinstance(getattr(variable, "type", None), TensorType):
            raise TypeError(f"{argument} must be dense tensor variables, but got {variable!r}.")
    return given


def _check_graph(inputs: list[Variable], outputs: list[Variable]) -> None:
    if not outputs:
        raise ValueError("outputs is empty, so there is nothing to compare.")
    if len(set(inputs)) < len(inputs):
        raise ValueError("inputs lists a variable twice. List each once.")
    for variable in graph_inputs(outputs, blockers=inputs):
        if variable not in inputs and not isinstance(variable, Constant | SharedVariable):
            raise ValueError(f"The outputs depend on `{variable}`. Add it to inputs.")


def _private_copy(
    inputs: list[Variable], outputs: list[Variable]
) -> tuple[list[Variable], list[Variable]]:
    """Copy the graph onto new inputs, without default updates, so every call draws the same."""
    fresh = [x.type(x.name) for x in inputs]
    frozen = {
        v: shared(v.get_value(), v.name)
        for v in graph_inputs(outputs, blockers=inputs)
        if isinstance(v, SharedVariable) and v.default_update is not None
    }
    return fresh, clone_replace(outputs, frozen | dict(zip(inputs, fresh, strict=True)))


def _given_values(inputs: list[Variable], values: Values | None) -> dict[int, np.ndarray]:
    if values is not None and not isinstance(values, Mapping):
        if len(values) != len(inputs):
            raise ValueError(
                f"values has {len(values)} arrays for {len(inputs)} inputs. To give only some, "
                "use a dict keyed by variable."
            )
        values = dict(zip(inputs, values, strict=True))
    given = {i: x.get_value() for i, x in enumerate(inputs) if isinstance(x, SharedVariable)}
    for x, value in (values or {}).items():
        if x not in inputs:
            raise ValueError(f"values has the key {x!r}, which is not one of the input variables.")
        try:
            given[inputs.index(x)] = x.type.filter(value, allow_downcast=x.type.dtype[0] in "fc")
        except (TypeError, ValueError) as error:
            raise ValueError(f"The value for `{x}` does not fit {x.type}: {error}") from error
    return given


def _shrink(
    comparison: Comparison, arrays: list[np.ndarray], pattern: Pattern, found: list[Difference]
) -> tuple[Pattern, list[Difference]]:
    """Minimise a failing pattern: restore axes to full length while the paths still disagree."""
    for smaller in pattern.smaller():
        if differences := comparison.differences(smaller, arrays):
            return _shrink(comparison, arrays, smaller, differences)
    return pattern, found


def _report(
    inputs: list[Variable], arrays: list[np.ndarray], pattern: Pattern, found: list[Difference]
) -> str:
    names = [label(x, "input", position) for position, x in enumerate(inputs)]
    changes = [
        f"axis {axis + inputs[position].type.ndim} of {names[position]} has length {length}"
        for length, axes in ((1, pattern.ones), (0, pattern.zeros))
        for position, axis in sorted(axes)
    ]
    shapes = [f"{name} {x.shape}" for name, x in zip(names, pattern.cut(arrays), strict=True)]
    lines = [
        f"Smallest failing pattern: {', '.join(changes) or 'every axis at its full length'}.",
        f"Shapes: {', '.join(shapes)}.",
    ]
    for each in found:
        lines += [f"The {each.path} graph {each.problem}:", indent(each.detail, "    ")]
    return "\n".join(lines)
