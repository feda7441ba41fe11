"""Find what each node of a graph costs, from a second build that reads a clock between statements.

Nodes that are fused share one statement. Its time is divided among them by their operations.
"""

import time
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from functools import partial
from typing import Any, NoReturn

import numpy as np
from pytensor.graph.basic import Apply

from pytensor_bcast.compiler.ir import statements as ir
from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Operand, Tensor, likely_size
from pytensor_bcast.compiler.ir.scalars import CHEAP, Scalar
from pytensor_bcast.compiler.llvm.callee import Callee, Memory
from pytensor_bcast.compiler.lower.blocks import S
from pytensor_bcast.compiler.lower.graph import GraphBuilder
from pytensor_bcast.compiler.lower.signature import Signature
from pytensor_bcast.compiler.runtime.executable import Executable
from pytensor_bcast.compiler.runtime.function import NativeFunction
from pytensor_bcast.compiler.runtime.python_entry import python_entry

#: An amount for each node. None stands for the call itself, with its inputs and outputs.
ByNode = dict[Apply | None, float]

#: Rough costs in additions: of some functions, of the others that are not cheap, and of a routine.
_COSTS, _COSTLY, _ROUTINE = {"gather": 4, "scatter": 8, "wrap": 2, "div": 4, "sqrt": 4}, 15, 50
#: A loop does so many elements for the cost of one scalar operation.
_LANES = 4
#: A measurement has up to so many rounds, of about so many seconds, and ends early after a second.
_ROUNDS, _ROUND_SECONDS, _LONG = 9, 0.002, 1.0
#: The rows of the counts: the clock's last reading, then the intervals, of which the first lies
#: between two calls and the second is empty.
_CLOCK, _BETWEEN, _EMPTY, _FIRST = range(4)


class _Recorder(GraphBuilder):
    """Notes which of the graph's own nodes each statement and each scalar is built for."""

    def __init__(self, nodes: set[Apply], owners: dict[Any, Apply | None], *args: Any) -> None:
        super().__init__(*args)
        self._nodes, self._built_for = nodes, owners
        self._current: Apply | None = None

    def add(self, statement: S, *args: Any, **kwargs: Any) -> S:
        self._built_for[statement] = self._current
        self._note(statement.scalars())
        return super().add(statement, *args, **kwargs)

    def _lowered(self, node: Apply, *args: Any, **kwargs: Any) -> Sequence[Operand]:
        before = self._current
        self._current = node if node in self._nodes else before
        try:
            results = super()._lowered(node, *args, **kwargs)
            for x in results:
                if isinstance(x, Array) and x.tensor.cells is not None:
                    self._note(x.tensor.cells.flat)
            return results
        finally:
            self._current = before

    def _note(self, scalars: Iterable[Scalar]) -> None:
        stack = list(scalars)
        while stack:
            if (x := stack.pop()) not in self._built_for:
                self._built_for[x] = self._current
                stack += x.operands


class Profiler:
    """Lowers a function again. The function itself stays as it is."""

    def __init__(self, native: NativeFunction, signature: Signature) -> None:
        self._native = native
        self._owners: dict[Any, Apply | None] = {}
        recorder = partial(_Recorder, set(native.fgraph.apply_nodes), self._owners)
        self._program = native.program(signature, recorder)
        statements = list(ir.walk(self._program.body))
        #: What runs each foreign node, and the node of the graph that this is, or lies in.
        self.foreign: dict[Any, Apply | None] = {
            s.runner: self._owners.get(s) for s in statements if isinstance(s, ir.Foreign)
        }
        #: The amount of code.
        self.sizes: ByNode = defaultdict(float)
        self._work: dict[ir.Statement, ByNode] = {}
        computed: set[Scalar] = set()
        for statement in statements:
            work = self._work[statement] = defaultdict(float)
            for part, size, times in _parts(statement, computed):
                self.sizes[self._owners.get(part)] += size
                work[self._owners.get(part)] += size * times

    def seconds(self, inputs: Sequence[Any]) -> ByNode:
        """Time one call, on copies of inputs that fit the signature. This can be done once."""
        body = self._program.body
        intervals: list[ByNode] = []
        counts = np.zeros((_FIRST + 2 * len(self._work), 2), "int64")
        rows = Tensor("int64", counts.shape, Buffer("int64", data=counts), (2, 1)).whole()

        def reading(row: int, block: ir.Block) -> ir.Call:
            return ir.Call(routine=_read, targets=[rows.at(_CLOCK), rows.at(row)], block=block)

        def instrument(block: ir.Block) -> None:
            statements: list[ir.Statement] = []
            work: ByNode = defaultdict(float)
            for statement in block.statements:
                is_branch = isinstance(statement, ir.If)
                for each in [statement] if is_branch else ir.walk(ir.Block([statement])):
                    for node, amount in self._work[each].items():
                        work[node] += amount
                is_last = statement is block.statements[-1]
                statements.append(statement)
                if is_last or not isinstance(statement, ir.Check | ir.Store | ir.Pin):
                    # A block must end in its results, and a branch has readings of its own.
                    new = reading(_FIRST + len(intervals), block)
                    if is_last:
                        statements += [new, ir.Pin(operands=statement.operands, block=block)]
                    else:
                        statements.insert(len(statements) - is_branch, new)
                    intervals.append(work)
                    work = defaultdict(float)
                for inner in statement.blocks if is_branch else ():
                    instrument(inner)
            block.statements = statements

        instrument(body)
        body.statements[:0] = [reading(_BETWEEN, body), reading(_EMPTY, body)]
        with self._native.lowering.flags():
            executable = Executable(self._program, self._native.target)
        entry = python_entry(self._program, executable, _refuse)

        whole = min(_rounds(self._native.run, inputs, counts))
        ticks, hits = np.median([counts.copy() for _ in _rounds(entry, inputs, counts)], axis=0).T
        net = np.maximum(ticks - hits * ticks[_EMPTY] / hits[_EMPTY], 0)[_BETWEEN:]
        between, _, *inside = net * whole / max(net.sum(), 1)
        found: ByNode = defaultdict(float, {None: float(between)})
        for seconds, work in zip(inside, intervals, strict=False):
            total = sum(work.values())
            for node, amount in work.items():
                found[node] += float(seconds * amount / total)
        return found


def _parts(statement: ir.Statement, computed: set[Scalar]) -> Iterator[tuple[Any, float, float]]:
    """Yield a statement's operations, each with its cost and how often it runs.

    Among them are the scalars that no earlier statement has computed.
    """
    stack = list(statement.scalars())
    while stack:
        if (x := stack.pop()) not in computed and x.operands:
            computed.add(x)
            stack += x.operands
            yield x, _cost(x.function), 1
    if isinstance(statement, ir.Kernel):
        for step in statement.steps:
            yield step, _cost(step.function), max(likely_size(step.shape) / _LANES, 1)
    elif isinstance(statement, ir.Call | ir.Foreign):
        yield statement, _ROUTINE, max([100, *(likely_size(x.shape) for x in statement.arrays())])
    else:
        yield statement, 1, 1


def _cost(function: str) -> int:
    return _COSTS.get(function, 1 if function in CHEAP or function == "load" else _COSTLY)


def _read(callee: Callee, clock: Memory, interval: Memory) -> None:
    """Emit code that ends an interval: it adds to its ticks, and to how often it has run."""
    now = callee.code.call("llvm.readcyclecounter", [], "int64")
    interval[0] += now - clock[0]
    interval[1] += 1
    clock[0] = now


def _refuse(*inputs: Any) -> NoReturn:
    raise TypeError(ir.MISFIT.message)


def _rounds(run: Callable[..., Any], inputs: Sequence[Any], counts: np.ndarray) -> Iterator[float]:
    """Yield the seconds that one call takes in each round, and leave that round's counts."""
    began, calls = time.perf_counter(), 0
    for _ in range(_ROUNDS):
        copies = deepcopy(inputs)
        start = time.perf_counter()
        run(*copies)
        calls = calls or int(_ROUND_SECONDS / (time.perf_counter() - start + 1e-6)) + 1
        counts[_BETWEEN:] = 0
        start = time.perf_counter()
        for _ in range(calls):
            run(*copies)
        yield (time.perf_counter() - start) / calls
        if time.perf_counter() - began > _LONG:
            return
