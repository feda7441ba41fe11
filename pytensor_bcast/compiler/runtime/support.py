"""The native code that all functions share: claiming a workspace, and growing its slots.

A function is known to native callers by its *record*, whose fields are 64-bit words.
"""

from functools import cache

from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.llvm.code import Code, Module, Value
from pytensor_bcast.compiler.runtime.target import Library, current_target

#: A record: the addresses of `run`, its literals and its workspaces; the number of those, which is
#: a power of two, and the words in each; and the function that grows a slot.
RUN, LITERALS, POOL, POOL_SIZE, WORKSPACE_SIZE, RESERVE = range(6)
#: Slots start at a cache line. The address that `malloc` gave is in the word before.
ALIGNMENT = 64


def claim(code: Code, record: Value, is_threaded: bool = True) -> Value:
    """Emit code that takes a workspace which no other call is using.

    Threads start their search at different places, told apart by their stacks, so each keeps
    getting its own. Under the GIL one workspace serves all.
    """
    start = code.number(0)
    if is_threaded:
        stack = code.stack("int64", 1).to("int64").to("uint64")
        start = (((stack >> 20) * 0x9E3779B97F4A7C15) >> 40).to("int64")
    pool, size = record.moved(POOL).load("pointer"), record.moved(WORKSPACE_SIZE).load()
    index, found = code.variable(start), code.variable(pool)
    with code.loop() as break_if:
        position = index.value & (record.moved(POOL_SIZE).load() - 1)
        found.value = workspace = pool.moved(position * size)
        text = f"atomicrmw xchg {workspace.moved(abi.IS_BUSY)}, i64 1 acquire"
        break_if(code.result("int64", 1, text).equals(0))
        index.value = position + 1
    workspace = found.value
    workspace.moved(abi.CALLS).store(workspace.moved(abi.CALLS).load() + 1)
    workspace.moved(abi.RESERVE).store(record.moved(RESERVE).load())
    return workspace


def release(code: Code, workspace: Value) -> None:
    code.emit(f"store atomic i64 0, {workspace.moved(abi.IS_BUSY)} release, align 8")


def run(code: Code, record: Value, inputs: Value, call: Value, is_threaded: bool = True) -> Value:
    """Emit one call of a function in a workspace of its own, and return the status."""
    workspace = claim(code, record, is_threaded)
    args = [workspace, record.moved(LITERALS).load("pointer"), inputs, call]
    status = code.call(record.moved(RUN).load("pointer"), args, "int64")
    release(code, workspace)
    return status


def _free(code: Code, slot: Value) -> None:
    with code.when((memory := slot.load("pointer")).differs(0)):
        code.call_void("free", [memory.moved(-1).load("pointer")])
    slot.store(0)
    slot.moved(1).store(0)


def _define_reserve(module: Module) -> None:
    code = Code(module)
    slot, size = code.parameter("pointer"), code.parameter()
    with code.when(size >= slot.moved(1).load(), is_rare=True):
        _free(code, slot)
        block = code.call("malloc", [size + 2 * ALIGNMENT], "pointer")
        with code.when(block.differs(0)):
            memory = block.moved(ALIGNMENT - (block.to("int64") & (ALIGNMENT - 1)), "uint8")
            memory.moved(-1).store(block)
            slot.store(memory)
            slot.moved(1).store(size + 1)
    code.emit(f"ret {slot.load('pointer')}")
    module.define(code, "ptr", "reserve")


def _define_free_slots(module: Module) -> None:
    code = Code(module)
    workspace, count = code.parameter("pointer"), code.parameter()
    text = f"atomicrmw xchg {workspace.moved(abi.IS_BUSY)}, i64 1 acquire"
    with code.when(code.result("int64", 1, text).equals(0)):  # Or a call is using it.
        with code.range(count) as index:
            _free(code, workspace.moved(abi.SLOTS + 2 * index))
        release(code, workspace)
    code.emit("ret void")
    module.define(code, name="free_slots")


@cache
def library() -> Library:
    """Return the code of ``reserve(slot, bytes)`` and ``free_slots(workspace, count)``."""
    module = Module(current_target()._replace(is_fast=False))
    _define_reserve(module)
    _define_free_slots(module)
    return Library(module)
