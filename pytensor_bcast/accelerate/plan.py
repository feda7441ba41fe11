"""Where a loop keeps each value of a program, for one choice of the lanes' axis."""

from collections import Counter, defaultdict

from pytensor_bcast.accelerate.program import Element, Program, Step

#: The code for nested values is emitted by recursion.
MAX_DEPTH = 32


class Plan:
    """A value with no core axis stays in a register. One with some has a vector for each element
    of a row, in scratch memory, unless its one reader can compute it on the spot."""

    def __init__(self, program: Program, choice: int | None) -> None:
        self.program = program
        #: The axes that are loops around the one over the lanes.
        self.outer = range(choice or 0)
        self.steps = [s if choice is None else s._replace(lane=choice) for s in program.steps]
        self.writers: dict[int, list[Step]] = defaultdict(list)
        #: One element of each value, with its step. It shows what part each axis plays.
        self.uses: dict[int, tuple[Step, Element]] = {}
        reads: Counter[int] = Counter(program.outputs)
        for step in self.steps:
            for element in (*step.operands, step.target):
                if element is not step.table():
                    self.uses.setdefault(element.value, (step, element))
            self.writers[step.target.value].append(step)
            for operand in step.operands:
                is_repeated = not set(self.core(step)) <= set(operand.counters())
                reads[operand.value] += 1 + is_repeated
        #: The values that are computed where they are read, and how deeply such values nest there.
        self.inlined: dict[int, int] = {}
        for value, [step, *others] in self.writers.items():
            depth = 1 + max(self.inlined.get(operand.value, 0) for operand in step.operands)
            is_needed = others or step.reduce or value in program.outputs or reads[value] != 1
            checks = step.function in ("wrap", "gather")  # Also the indices that nobody reads.
            if self.core(step) and depth <= MAX_DEPTH and not (is_needed or checks):
                self.inlined[value] = depth

    def core(self, step: Step) -> list[int]:
        """Return the core axes of a step that need a loop."""
        axes = (axis for axis in step.over if axis != step.lane and axis not in self.outer)
        return [axis for axis in axes if self.program.lengths[step.lengths[axis]] != 1]

    def lane_axis(self, value: int) -> int | None:
        """Return the axis of a value that the lanes run along."""
        step, element = self.uses[value]
        return element.axis_of(step.lane)

    def row_axes(self, value: int) -> list[int]:
        """Return the axes of a value that make up a row."""
        step, element = self.uses[value]
        shape = self.program.values[value].shape
        return [
            axis
            for axis, (index, length) in enumerate(zip(element.indices, shape, strict=True))
            if index.axis != step.lane
            and index.axis not in self.outer
            and self.program.lengths[length] != 1
        ]

    def grows(self, step: Step) -> bool:
        """Whether a step adds to its output in memory, pass after pass."""
        return step.function == "scatter" or bool(
            step.reduce
            and (
                self.program.choices
                or step.target.stretched
                or step.target.axis_of(step.lane) is None
            )
        )

    def is_total(self, step: Step) -> bool:
        """Whether a step reduces over the lanes."""
        return step.reduce is not None and step.target.axis_of(step.lane) is None

    def in_scratch(self) -> list[int]:
        """Return the values that need scratch memory: rows, and the partial results of totals."""
        staged = [
            v for v in self.program.inputs if v in self.uses and self.lane_axis(v) is not None
        ]
        written = [v for v, [step, *_] in self.writers.items() if not self.grows(step)]
        totals = [step.target.value for step in self.steps if self.is_total(step)]
        return [
            v for v in (*staged, *written) if self.row_axes(v) and v not in self.inlined
        ] + totals
