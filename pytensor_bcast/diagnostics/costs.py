"""Where an accelerated function's compile time and run time go, by variable and by line."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from copy import deepcopy
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply, Variable
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import toposort
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast.analysis.describe import listed, operation_name
from pytensor_bcast.analysis.origins import Origin, origins, recorded_origin
from pytensor_bcast.compat import Function
from pytensor_bcast.compiler.lower.signature import Signature
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.compiler.runtime.function import NativeFunction
from pytensor_bcast.compiler.runtime.profiler import ByNode, Profiler
from pytensor_bcast.diagnostics.cost_rows import CALL, BuildRow, CostRow, Costs, OutsideRow
from pytensor_bcast.diagnostics.given_values import ShapeOnly
from pytensor_bcast.diagnostics.rows import Located
from pytensor_bcast.specialize.vm import GuardedVM

#: What a call raises for inputs that do not suit it.
REFUSALS = (ArithmeticError, AssertionError, IndexError, NotImplementedError, TypeError, ValueError)
#: A row names so many of its operations.
_MOST_OPERATIONS = 3


def function_costs(
    function: Function, written: Sequence[Variable], given: Mapping[int, Any] | None
) -> Costs:
    """Return the costs of an accelerated function, whose outputs were `written` before rewrites.

    It is timed if every input is `given`.
    """
    vm: Any = function.vm
    chosen: Any = vm.variants[-1] if isinstance(vm, GuardedVM) else function
    variables = [spec.variable for spec in function.maker.inputs]
    inputs = note = None
    if given is not None and (missing := _missing(variables, given)):
        note = f"For run times, pass `values` with an array for {listed(missing)}."
    elif given is not None:
        try:
            copies = [_as_input(x, given[i]) for i, x in enumerate(variables)]
            chosen = vm.select(dict(enumerate(copies))) if isinstance(vm, GuardedVM) else chosen
            chosen.vm.native.run(*deepcopy(copies))
            inputs = copies
        except REFUSALS as error:
            note = refusal("the call", error)

    native: NativeFunction = chosen.vm.native
    profiler = Profiler(native, _signature(native, inputs))
    running = None if inputs is None else profiler.seconds(inputs)
    where = origins(native.lowering.order, _namesakes(written))
    return Costs(
        builds=[row for each in _variants(function) for row in _builds(*each)],
        rows=_rows(where, _compiling(chosen.maker.seconds, native, profiler), running, profiler),
        outside=[_outside(*pair, where, running) for pair in profiler.foreign.items()],
        call_seconds=None if running is None else sum(running.values()),
        note=note,
    )


def refusal(what: str, error: Exception) -> str:
    """Return the note for an error that prevents a measurement."""
    reason = str(error).partition("\n")[0]
    return f"There are no run times, since {what} raises {type(error).__name__}: {reason}"


def _namesakes(written: Sequence[Variable]) -> Callable[[Apply], Origin | None]:
    """Return a function that places a node by its Op's name, if only one line has written that.

    Rewrites make new nodes for inner graphs, and for functions that they move a transpose through.
    """

    def name(node: Apply) -> str | None:
        is_function = isinstance(node.op, Elemwise) and len(node.inputs) == 1
        return operation_name(node) if is_function or isinstance(node.op, HasInnerGraph) else None

    found: dict[str | None, set[Origin]] = defaultdict(set)
    for node, origin in origins(list(toposort(written))).items():
        found[name(node)].add(origin)
    only = {key: each.pop() for key, each in found.items() if key and len(each) == 1}
    return lambda node: only.get(name(node) or "")


def _missing(variables: Sequence[Variable], given: Mapping[int, Any]) -> list[str]:
    return [
        f"`{x.name}`" if x.name else f"input {i}"
        for i, x in enumerate(variables)
        if i not in given or isinstance(given[i], ShapeOnly)
    ]


def _as_input(variable: Variable, value: Any) -> Any:
    if not is_native(variable.type):
        return variable.type.filter(value)
    return np.array(variable.type.filter(value, allow_downcast=True), variable.type.dtype)


def _signature(native: NativeFunction, inputs: Sequence[Any] | None) -> Signature:
    if inputs is not None:
        return Signature.of(native.fgraph, inputs)
    return native.versions[-1].signature if native.versions else Signature.general(native.fgraph)


def _variants(function: Function) -> list[tuple[float, NativeFunction]]:
    variants: Any = function.vm.variants if isinstance(function.vm, GuardedVM) else [function]
    return [(each.maker.seconds, each.vm.native) for each in variants]


def _builds(rewriting: float, native: NativeFunction) -> Iterator[BuildRow]:
    """Yield a row for each version of a graph. The first also has the time that they share."""
    outside = sum(runner.seconds for runner in native.lowering.runners.values())
    for version in native.versions:
        library = version.executable.library
        yield BuildRow(
            rewriting=rewriting,
            generating=version.seconds - library.seconds,
            compiling=library.seconds,
            outside=outside,
            cached=library.is_cached,
        )
        rewriting = outside = 0.0
    if not native.versions:
        yield BuildRow(rewriting=rewriting, generating=0.0, compiling=0.0, outside=0.0, cached=None)


def _compiling(rewriting: float, native: NativeFunction, profiler: Profiler) -> ByNode:
    """Divide the time for rewriting by nodes, and that for native code by the amount of code."""
    found: ByNode = defaultdict(float)
    nodes: list[Apply | None] = [*native.lowering.order] or [None]
    for node in nodes:
        found[node] += rewriting / len(nodes)
    seconds, total = sum(each.seconds for each in native.versions), sum(profiler.sizes.values())
    for node, size in profiler.sizes.items():
        found[node] += seconds * size / total
    for runner, node in profiler.foreign.items():
        found[node] += runner.seconds
    return found


def _located(origin: Origin) -> Located:
    file, line, code = origin.line or (None, None, None)
    return Located(variable=origin.variable, file=file, line=line, code=code)


def _rows(
    where: Mapping[Apply, Origin], compiling: ByNode, running: ByNode | None, profiler: Profiler
) -> list[CostRow]:
    groups: dict[Origin | None, list[Apply | None]] = defaultdict(list, {None: [None]})
    for node in where:
        groups[where[node]].append(node)
    rows = []
    for origin, nodes in groups.items():
        weights: dict[str, float] = defaultdict(float)
        for node in filter(None, nodes):
            weights[operation_name(node)] += (running or profiler.sizes)[node]
        names = sorted(filter(weights.get, weights), key=weights.__getitem__, reverse=True)
        row = CostRow(
            **_located(origin or Origin()),
            operations=names[:_MOST_OPERATIONS] if origin else [CALL],
            compile_seconds=sum(compiling[node] for node in nodes),
            run_seconds=None if running is None else sum(running[node] for node in nodes),
        )
        rows.append(row)
    return sorted(rows, key=lambda row: (-(row["run_seconds"] or 0), -row["compile_seconds"]))


def _outside(
    runner: Any, holder: Apply | None, where: Mapping[Any, Origin], running: ByNode | None
) -> OutsideRow:
    outer, own = where.get(holder, Origin()), recorded_origin(runner.node) or Origin()
    return OutsideRow(
        **_located(Origin(outer.variable, own.line or outer.line)),
        operation=str(runner.node.op),
        inside=None if holder in (runner.node, None) else operation_name(holder),
        runs_in=runner.form,
        run_seconds=running[holder] if running and holder is runner.node else None,
    )
