"""`Nest`: one node of a graph, written as steps over numbered axes."""

from collections.abc import Iterable, Sequence
from math import inf, prod
from typing import Any

from pytensor.graph.basic import Apply, Variable
from pytensor.tensor import TensorType

from pytensor_bcast.accelerate import views
from pytensor_bcast.accelerate.functions import COSTLY
from pytensor_bcast.accelerate.lengths import Length, Lengths
from pytensor_bcast.accelerate.program import FIRST, Element, Index, Step
from pytensor_bcast.accelerate.views import Unsupported as Unsupported

#: The most elements that a row may have, in all and along one axis. Beyond that, BLAS or a loop
#: along the row is quicker than turning rows into lanes.
MAX_ROW, MAX_CORE = 192, 32


class Nest:
    """The steps of one node. Their elements name variables, with views looked through."""

    def __init__(self, node: Apply, known: Lengths) -> None:
        self.node, self.known = node, known
        self.lengths: list[Length] = []
        self.steps: list[Step] = []
        self.stated: views.Stated = []
        #: The axes that cannot be the lanes'.
        self.barred: set[int | None] = set()
        #: Whether this is an elementwise function or a reduction, in which all axes are alike.
        self.is_plain = False
        #: The lanes' axis. None if the rows would be too long, or if there is no telling.
        self.lane: int | None = None

    def axis(self, length: Length) -> Index:
        """Add an axis."""
        self.lengths.append(length)
        return Index(len(self.lengths) - 1)

    def axes_of(self, variable: Variable) -> list[Index]:
        """Add an axis for each of a variable's that is not statically 1."""
        pairs = zip(variable.type.shape, self.known.of(variable), strict=True)
        return [FIRST if static == 1 else self.axis(length) for static, length in pairs]

    def length(self, index: Index) -> Length:
        return Length(1) if index.axis is None else self.lengths[index.axis]

    def equate(self, variable: Variable, indices: Sequence[Index]) -> None:
        for length, index in zip(self.known.of(variable), indices, strict=True):
            length.equate(self.length(index))

    def read(self, variable: Variable, indices: Sequence[Index]) -> Element:
        """Return an element of a variable whose lengths the caller has seen to."""
        return views.element(variable, indices, self.known, self.stated, self.length)

    def broadcast(self, variable: Variable, indices: Sequence[Index]) -> Element:
        """Return an element of an operand that is as long as the last axes, or statically 1."""
        pairs = zip(variable.type.shape, indices[len(indices) - variable.type.ndim :], strict=True)
        indices = [FIRST if static == 1 else index for static, index in pairs]
        self.equate(variable, indices)
        return self.read(variable, indices)

    def result(self, indices: Sequence[Index]) -> Element:
        """Return an element of the node's output."""
        self.equate(self.node.outputs[0], indices)
        return Element(self.node.outputs[0], tuple(indices))

    def temporary(self, dtype: str, indices: Iterable[Index]) -> Element:
        """Return an element of a new value, which exists only inside the loop."""
        indices = tuple(index for index in indices if index.axis is not None)
        variable = TensorType(dtype, shape=(None,) * len(indices))()
        self.equate(variable, indices)
        return Element(variable, indices)

    def add(
        self,
        function: str,
        operands: Iterable[Element],
        target: Element,
        over: Iterable[Index] | None = None,
        **fields: Any,
    ) -> Element:
        """Add a step, by default over the target's axes and of its type. Return the target."""
        indices = target.indices if over is None else over
        axes = tuple(index.axis for index in indices if index.axis is not None)
        fields.setdefault("dtype", target.value.type.dtype)
        self.steps.append(Step(function, tuple(operands), target, over=axes, **fields))
        return target

    def operands(self) -> list[tuple[Step, Element]]:
        """Return what the steps read from other nodes."""
        own = {step.target.value for step in self.steps}
        return [(s, each) for s in self.steps for each in s.operands if each.value not in own]

    def choose_lane(self) -> None:
        """Put the lanes on the longest axis, if the others make a short row."""
        sizes = [length.likely for length in self.lengths]
        unknown = [axis for axis, size in enumerate(sizes) if size is None]
        if not sizes:
            return
        # Of equal axes, the last needs no transposing. In a product it is the one that is summed.
        axes = range(len(sizes))[:: -1 if self.is_plain else 1]
        lane = max(axes, key=lambda axis: sizes[axis] or 0)
        is_long = (sizes[lane] or 0) > MAX_ROW
        if unknown and not is_long:
            lane = unknown[0]
        # Beside an axis that is known to be long, an unknown one is a parameter's. That guess is
        # cheap if it is wrong, except in a matrix product, which BLAS would do much better.
        guess = 1 if is_long and not self.is_product() else inf
        row = [guess if n is None else n for axis, n in enumerate(sizes) if axis != lane]
        if prod(row) <= MAX_ROW and max(row, default=0) <= MAX_CORE and lane not in self.barred:
            self.lane = lane

    def is_cheap(self) -> bool:
        """Whether this is elementwise work with no costly function."""
        return self.is_plain and not (self.steps[-1].reduce or self.is_costly())

    def is_costly(self) -> bool:
        return any(step.function in COSTLY.values() for step in self.steps)

    def is_product(self) -> bool:
        return any(step.function == "mul" and step.reduce for step in self.steps)

    def lane_of_result(self) -> int | None:
        """Return the output's axis that the lanes run along, if each pass of the loop ends some."""
        last = self.steps[-1]
        if last.function == "scatter" or last.target.stretched:
            return None
        return last.target.axis_of(self.lane)
