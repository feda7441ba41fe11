"""Drop dead statements, put the others in order, and fuse steps into kernels."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from heapq import heappop, heappush
from typing import Any

from pytensor_bcast.compiler.ir.arrays import Array, Buffer, Tensor, likely_size
from pytensor_bcast.compiler.ir.statements import (
    Block,
    Kernel,
    Statement,
    Step,
    buffers_of,
    walk,
)
from pytensor_bcast.compiler.passes.axes import MAX_ROW

#: LLVM takes more than linear time over one loop.
MAX_STEPS = 300

Edges = Mapping[Any, set[Any]]


def schedule(block: Block) -> None:
    """Replace the statements of a block, and of those inside it, by those that will run."""
    for statement in block.statements:
        for inner in statement.blocks:
            schedule(inner)
    needs = _live(block)
    order = [statement for statement in block.statements if statement in needs]
    users: dict[Buffer, set[Statement]] = defaultdict(set)
    for statement in order:
        for each in walk(Block([statement])):
            for buffer in buffers_of(each):
                users[buffer].add(statement)

    block.statements = []
    written: set[Buffer] = set()
    for group in _groups(order, needs, _rows, _reads_own_rows):
        parts = _parts(group, needs) if isinstance(group[0], Step) else [group]
        for part in parts:
            new = _kernel(part, needs, users, written) if isinstance(part[0], Step) else part[0]
            block.statements.append(new)
            written.update(x.tensor.buffer for s in walk(Block([*part])) for x in s.targets)


def _live(block: Block) -> dict[Statement, set[Statement]]:
    """Return each statement that must run, with those of the block that it waits for."""

    def in_block(statement: Any) -> Statement | None:
        while statement is not None and statement.block is not block:
            statement = statement.block.owner
        return statement

    def is_root(statement: Statement) -> bool:
        inner = {b for s in walk(Block([statement])) for b in s.blocks} | {block}
        return any(
            s.has_effect or any(x.tensor.buffer.block not in inner for x in s.targets)
            for s in walk(Block([statement]))
        )

    needs: dict[Statement, set[Statement]] = {}
    stack = [*filter(is_root, block.statements), block.statements[-1]]
    roots = stack[:-1]
    while stack:
        if (statement := stack.pop()) not in needs:
            after = {in_block(each) for s in walk(Block([statement])) for each in s.after}
            needs[statement] = {each for each in after if each is not None} - {statement}
            stack += needs[statement]
    needs[last := block.statements[-1]].update(root for root in roots if root is not last)
    return needs


def _rows(statement: Statement) -> Hashable:
    return statement.rows if isinstance(statement, Step) else None


def _accesses(step: Step, source: Step) -> list[Array] | None:
    """Return the arrays by which a step uses what `source` writes, if it has no other way to."""
    written = source.target.tensor
    arrays = [x for x in step.arrays() if x.tensor.buffer is written.buffer]
    is_indirect = (
        source.function == "scatter"
        or (step.function == "gather" and step.operands[0] in arrays)
        or (step.function == "scatter" and step.target in arrays)
        or any(source in x.needs for x in step.scalars())
    )
    return None if is_indirect or any(x.tensor is not written for x in arrays) else arrays


def _reads_own_rows(step: Step, source: Step) -> bool:
    """Whether each pass of a step needs no more of `source` than the same pass computes."""
    axes, arrays = source.row_axes(source.target), _accesses(step, source)
    return axes is not None and arrays is not None and all(step.row_axes(x) == axes for x in arrays)


def _reads_own_element(step: Step, source: Step) -> bool:
    """The same for each iteration of a core loop."""
    is_final = not (source.reduce and source.core)
    arrays = _accesses(step, source) or ()
    return is_final and all(x.positions == source.target.positions for x in arrays)


def _groups(
    order: Sequence[Any],
    needs: Edges,
    key: Callable[[Any], Any],
    is_near: Callable[[Any, Any], bool],
) -> Iterator[list[Any]]:
    """Yield the statements in an order that respects `needs`, in groups that can share a loop.

    A group's members have one key, and `is_near` holds for the dependencies among them. Statements
    without a key come alone, as early as they can. Short loops come before long ones, so that those
    take in as much as possible. A statement waits until a member of its group needs it, unless
    something outside the group does, which saves storing its result.
    """
    position = {statement: i for i, statement in enumerate(order)}
    keys = {statement: key(statement) for statement in order}
    near: dict[Any, list[Any]] = defaultdict(list)
    far: dict[Any, list[Any]] = defaultdict(list)
    waiting = dict.fromkeys(order, 0)
    for statement in order:
        for source in needs[statement] & position.keys():
            is_fused = keys[source] is not None and keys[source] == keys[statement]
            (near if is_fused and is_near(statement, source) else far)[source].append(statement)
            waiting[statement] += 1

    alone: list[int] = []
    ready: dict[Any, list[Any]] = defaultdict(list)

    def release(statements: Iterable[Any]) -> None:
        stack = list(statements)
        while stack:
            waiting[statement := stack.pop()] -= 1
            if waiting[statement] > 0:
                continue
            stack += near[statement]
            if keys[statement] is None:
                heappush(alone, position[statement])
            elif far[statement] or not near[statement]:
                ready[keys[statement]].append(statement)

    release([statement for statement in order if not waiting[statement]])
    pending = set(order)
    while pending:
        if alone:
            stack = [order[heappop(alone)]]
        else:
            rank = {
                k: (likely_size(k), min(map(position.__getitem__, v))) for k, v in ready.items()
            }
            stack = ready.pop(min(rank, key=rank.__getitem__))
        group = []
        while stack:
            if (statement := stack.pop()) in pending:
                pending.remove(statement)
                group.append(statement)
                stack += needs[statement]
        yield sorted(group, key=position.__getitem__)
        release(user for statement in group for user in far[statement])


def _parts(steps: Sequence[Step], needs: Edges) -> Iterator[list[Step]]:
    """Split a group where its steps share no work. Equal parts then share their code."""
    parent: dict[Any, Any] = {step: step for step in steps}

    def root(x: Any) -> Any:
        while parent.setdefault(x, x) is not x:
            parent[x] = parent[parent[x]]
            x = parent[x]
        return x

    for step in steps:
        # Rows of a matrix are transposed once for all their readers.
        shared = [x.tensor for x in step.arrays() if step.core and len(x.used_axes) > 1]
        for other in [*(needs[step] & parent.keys()), *shared]:
            parent[root(other)] = root(step)
    parts: dict[Any, list[Step]] = defaultdict(list)
    for step in steps:
        parts[root(step)].append(step)
    for part in parts.values():
        yield from (part[i : i + MAX_STEPS] for i in range(0, len(part), MAX_STEPS))


def _kernel(steps: Sequence[Step], needs: Edges, users: Edges, written: set[Buffer]) -> Kernel:
    """Decide which targets of fused steps need no memory, and which steps share a core loop."""
    block, members = steps[0].block, set(steps)
    writers: dict[Tensor, list[Step]] = defaultdict(list)
    for step in steps:
        writers[step.target.tensor].append(step)
    local = {}
    for tensor, [first, *others] in writers.items():
        axes = first.row_axes(first.target)
        if axes is None or tensor.buffer in written or tensor.buffer.block is not block:
            continue
        if tensor.buffer.merged is not None:  # It may hold a loop's state, which steps add to.
            continue
        row = likely_size(n for axis, n in enumerate(tensor.shape) if axis not in axes)
        if row <= MAX_ROW and all(
            step.function != "scatter" and step.row_axes(step.target) == axes
            for step in (first, *others)
        ):
            local[tensor] = axes
    stored = {t for t in writers if t not in local or not users[t.buffer] <= members}
    operands = [x for step in steps for x in step.operands]
    return Kernel(
        loops=list(_groups(steps, needs, lambda step: step.core, _reads_own_element)),
        local=local,
        stored=stored,
        operands=[
            *(x for x in operands if not isinstance(x, Array) or x.tensor not in local),
            *(x for step in steps for array in step.arrays() for x in array.scalars()),
        ],
        targets=[step.target for step in steps if step.target.tensor in stored],
        after=set().union(*(step.after for step in steps)),
        block=block,
    )
