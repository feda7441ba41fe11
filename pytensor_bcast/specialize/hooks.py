"""Hooks through which the checks on PyMC models, and the compiler, reach compiled functions."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor.graph.basic import Variable

#: `monitors` watch the shared variables whose container has this attribute.
HISTORY = "length_history"

#: Changes whenever a watched variable is set. It is a list, so that generated code can read it.
data_clock = [0]

#: Each takes a graph's inputs and outputs, and returns outputs with more checks.
preparers: list[Callable[[Sequence[Variable], Sequence[Variable]], Sequence[Variable]]] = []

#: Each takes a `Source` and its inputs' values by position, before a call in which something may
#: stretch. It raises, or returns whether all calls will pass until `data_clock` changes.
monitors: list[Callable[[Any, dict[int, Any]], bool]] = []

#: Takes the mode that a graph was rewritten in, and `allow_gc`. Returns the compiler's linker.
new_linker: Callable[[Any, Any], Any]

#: Returns the compiler's replacement for `nutpie.compile_pymc_model`, if it fits that nutpie.
nutpie_compiler: Callable[[], Callable]


def is_watched(variable: Variable) -> bool:
    return hasattr(getattr(variable, "container", None), HISTORY)
