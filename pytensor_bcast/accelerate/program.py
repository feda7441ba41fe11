"""What a vector loop computes, as plain data that can be compared, hashed and pickled.

A program is a list of steps in index notation, such as ``t[i, k] = exp(x[i, k])`` or
``s[k] += t[i, k]``. One axis of each step is its *lane* axis, along which a register holds several
elements. The *core* axes are short loops inside the loop over the lanes.
"""

from typing import Any, NamedTuple


class Index(NamedTuple):
    """A position on one axis of a value: the counter of a step's axis, if any, plus an offset."""

    axis: int | None
    offset: int = 0


#: The position on an axis of length 1.
FIRST = Index(None)


class Element(NamedTuple):
    """The element of a value that a step reads or writes."""

    #: A position in `Program.values`. Until a program is assembled, a variable.
    value: Any
    indices: tuple[Index, ...]
    #: The axes that may have length 1 at run time, whatever the length of the step's axis.
    stretched: tuple[int, ...] = ()

    def axis_of(self, counter: int | None) -> int | None:
        """Return the value's axis that a step's axis runs along, if there is one."""
        axes = (axis for axis, index in enumerate(self.indices) if index.axis == counter)
        return None if counter is None else next(axes, None)

    def counters(self) -> list[int]:
        """Return the step's axes that the element depends on."""
        return [index.axis for index in self.indices if index.axis is not None]


class Step(NamedTuple):
    """``target = function(*operands)``, for each position on the axes in `over`.

    Besides the names of scalar functions, `function` may be:

    - "wrap": an index, made positive and checked against the length of the axis in `along`.
    - "at": operand 1 where operand 0 equals the counter of the axis in `along`, or else operand 2.
    - "gather": operand 0, with the other operands as its indices on its axes in `along`.
    - "scatter": the target starts as operand 0, and operand 1 is added at the indices that follow.
    """

    function: str
    operands: tuple[Element, ...]
    target: Element
    #: The type that the function gives, and in which a reduction accumulates.
    dtype: str
    over: tuple[int, ...]
    #: The function that combines the results for the axes that the target lacks.
    reduce: str | None = None
    along: tuple[int, ...] = ()
    #: For each of the step's axes, a position in `Program.lengths`.
    lengths: tuple[int, ...] = ()
    lane: int = 0

    def table(self) -> Element | None:
        """Return the operand that is read as a whole array, and not element by element."""
        return self.operands[0] if self.function in ("gather", "scatter") else None


class Value(NamedTuple):
    """An array, or a constant if `constant` holds a number's bytes."""

    dtype: str
    #: For each axis, a position in `Program.lengths`.
    shape: tuple[int, ...]
    #: The axes of an input on which it may have length 1 in place of that in `shape`.
    stretched: tuple[int, ...] = ()
    constant: bytes | None = None


class Program(NamedTuple):
    """One loop. The inputs of its node are the arrays in `inputs`, then the scalars in `given`."""

    values: tuple[Value, ...]
    #: Each length that is known when the loop is compiled, or else None.
    lengths: tuple[int | None, ...]
    steps: tuple[Step, ...]
    inputs: tuple[int, ...]
    #: The lengths that scalar inputs state.
    given: tuple[int, ...]
    outputs: tuple[int, ...]
    #: If all steps share their axes, those that may be the lanes', in order of preference. The
    #: axes before the chosen one are then outer loops, and the steps' own `lane` is unused.
    choices: tuple[int, ...] = ()
