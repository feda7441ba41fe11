"""`fn.vm.jit_fn` of an accelerated function: a Numba function that calls the native code."""

from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import numba
import numpy as np
from pytensor.graph.basic import Variable
from pytensor.tensor import TensorType

from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.llvm.code import Code, Module
from pytensor_bcast.compiler.lower.signature import Signature
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.compiler.runtime import forms, support
from pytensor_bcast.compiler.runtime.executable import Executable
from pytensor_bcast.compiler.runtime.function import NativeFunction
from pytensor_bcast.compiler.runtime.numba_words import SCOPE, dtype_source, uncached_word
from pytensor_bcast.compiler.runtime.target import Library, current_target
from pytensor_bcast.specialize.guard import define

#: An output's words: its memory, its itemsize, its rank and its shape. The call has their address
#: and how many there are for each output.
_MEMORY, _ITEMSIZE, _NDIM, _SHAPE = range(4)
#: Numba copies addresses into its callers' code and never frees that, so these are never freed.
_kept: dict[int, tuple[NativeFunction, Executable]] = {}


def _define_new_output(module: Module) -> None:
    code = Code(module)
    call, position, shape = code.parameter("pointer"), code.parameter(), code.parameter("pointer")
    own = call.moved(abi.CALLERS_OWN)
    output = own.load("pointer").moved(position * own.moved(1).load())
    size = code.variable(output.moved(_ITEMSIZE).load().to("float64"))  # It cannot wrap.
    with code.range(output.moved(_NDIM).load()) as axis:
        output.moved(_SHAPE + axis).store(length := shape.moved(axis).load())
        size.value = size.value * length.to("float64")
    memory = code.call("malloc", [code.minimum(size.value, 2.0**62).to("int64") + 1], "pointer")
    output.store(memory)
    code.emit(f"ret {memory}")
    module.define(code, "ptr", "new_output")


@cache
def _library() -> Library:
    module = Module(current_target()._replace(is_fast=False))
    _define_new_output(module)
    code = Code(module)
    record, inputs, call = (code.parameter("pointer") for _ in range(3))
    code.emit(f"ret {support.run(code, record, inputs, call)}")
    module.define(code, "i64", "run")
    code = Code(module)
    code.call_void("free", [code.parameter("pointer")])
    code.emit("ret i64 0")
    module.define(code, "i64", "free_output")
    return Library(module)


def failure(index: int, *inputs: Any) -> tuple[int, str]:
    """Repeat a failed call from Python. Return its error's position in `_kinds`, and its text.

    Compiled callers cannot catch what is raised in Python, so `jit_fn` raises the error itself.
    """
    native, executable = _kept[index]
    kinds = _kinds(executable)
    try:
        native.run(*inputs)
    except Exception as error:  # A foreign node may raise anything.
        kind = next(kind for kind in type(error).__mro__ if kind in kinds)
        return kinds.index(kind), str(error)
    return 0, "A compiled function failed, but succeeded when it was called again."


def _kinds(executable: Executable) -> list[type[BaseException]]:
    own = (each.kind for each in executable.failures if each is not None)
    return list(dict.fromkeys([RuntimeError, Exception, ValueError, *own]))


def numba_entry(native: NativeFunction) -> Callable:
    """Return a Numba function from the graph's inputs to a tuple of its outputs."""
    fgraph, signature = native.fgraph, Signature.general(native.fgraph)
    with native.lowering.flags():
        if not all(is_native(x.type) for x in (*fgraph.inputs, *fgraph.outputs)):
            # Numba has its own forms of generators and sparse matrices, so it compiles it all.
            return forms.numba_form(fgraph.inputs, fgraph.outputs, native.lowering.owned)[0]
    program = native.program(signature)
    with native.lowering.flags():
        executable = Executable(program, native.target)
    _kept[index := id(executable)] = native, executable
    addresses = {name: _library().address(name) for name in ("run", "new_output", "free_output")}
    addresses |= {"record": executable.record.ctypes.data}
    scope = {name: uncached_word(address) for name, address in addresses.items()}
    scope |= {**SCOPE, "objmode": numba.objmode, "failure": failure}
    kinds = {f"error{i}": kind for i, kind in enumerate(_kinds(executable))}
    is_read = [layout is not None for layout in signature.layouts]
    lines = _source(fgraph.inputs, is_read, fgraph.outputs, index, list(kinds))
    return numba.njit(define("jit_fn", lines, {**scope, **kinds, "__name__": __name__}))


def _source(
    inputs: Sequence[Variable],
    is_read: Sequence[bool],
    outputs: Sequence[Variable],
    index: int,
    errors: Sequence[str],
) -> list[str]:
    """Write the function. Its words are the inputs, the call, the outputs, and input lengths."""
    call = 3 * len(inputs)
    step = _SHAPE + max((_ndim(x) for x in outputs), default=0)
    places = [call + abi.CALL_SIZE + step * i for i in range(len(outputs) + 1)]
    words = {call + abi.NEW_OUTPUT: "new_output()", call + abi.CALLERS_OWN + 1: str(step)}
    words[call + abi.CALLERS_OWN] = f"start + {8 * places[0]}"
    end, converting, fits = places.pop(), [], ["True"]
    for i, x in enumerate(inputs):
        if is_read[i]:
            array = f"np.asarray(x{i}, {dtype_source(x)})"
            converting += [f"a{i} = {f'np.ascontiguousarray({array})' if _ndim(x) else array}"]
            fits += [f"a{i}.ndim == {_ndim(x)}"]
            words[3 * i] = f"a{i}.ctypes.data"
            for position, name in enumerate(["shape", "strides"], 3 * i + 1):
                words[position] = f"start + {8 * end}"
                words |= {end + axis: f"a{i}.{name}[{axis}]" for axis in range(_ndim(x))}
                end += _ndim(x)
    copying = []
    for i, (x, at) in enumerate(zip(outputs, places, strict=True)):
        words |= {at + _ITEMSIZE: str(np.dtype(x.type.dtype).itemsize), at + _NDIM: str(_ndim(x))}
        shape = "".join(f"words[{at + _SHAPE + axis}], " for axis in range(_ndim(x)))
        view = f"carray(as_pointer(words[{at}]), ({shape}), {dtype_source(x)})"
        copying += [f"y{i} = {view}{'.copy()' if isinstance(x.type, TensorType) else '[()]'}"]
    freeing = [f"call_at(free_output(), (words[{at + _MEMORY}],))" for at in places]
    given = "".join(f", a{i}" if read else ", None" for i, read in enumerate(is_read))
    return [
        f"def jit_fn({', '.join(f'x{i}' for i in range(len(inputs)))}):",
        *converting,
        f"words = np.zeros({end}, np.int64)",
        "start = np.int64(words.ctypes.data)",
        *(f"words[{position}] = {word}" for position, word in words.items()),
        f"if not ({' and '.join(fits)}) or call_at(run(), (record(), start, start + {8 * call})):",
        *(f"    {line}" for line in freeing),
        # Reading the inputs here also keeps them alive during the call.
        "    with objmode(kind='int64', text='unicode_type'):",
        f"        kind, text = failure({index}{given})",
        *(f"    if kind == {i}: raise {name}(text)" for i, name in enumerate(errors)),
        *copying,
        *freeing,
        f"return ({''.join(f'y{i}, ' for i in range(len(outputs)))})",
    ]


def _ndim(x: Variable) -> int:
    return getattr(x.type, "ndim", 0)
