"""A foreign node's Numba form as a C function, which native code calls without the GIL."""

from collections.abc import Callable, Sequence
from hashlib import sha256
from typing import Any

import numba
from pytensor import config
from pytensor.graph.basic import Variable
from pytensor.link.numba.cache import compile_numba_function_src
from pytensor.scalar import ScalarType

from pytensor_bcast.compiler.llvm import abi
from pytensor_bcast.compiler.runtime.numba_words import SCOPE, dtype_source


def numba_callback(
    function: Callable, key: str | None, inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> Any:
    """Return a `cfunc` that acts as `Runner` does. It is cached if the function has a key.

    An exception cannot leave it. So it passes a call that fails to Python, which repeats it.
    """
    arguments, at = [], 0
    for x in inputs:
        ndim = getattr(x.type, "ndim", 0)
        shape = "".join(f"words[{at + 1 + axis}], " for axis in range(ndim))
        array = f"carray(as_pointer(words[{at}]), ({shape}), {dtype_source(x)})"
        arguments.append(f"{array}[()]" if isinstance(x.type, ScalarType) else array)
        at += 1 + ndim
    computing = [f"results = function({', '.join(arguments)})"]
    fits, storing = ["True"], []
    for i, out in enumerate(outputs):
        declared = getattr(out.type, "shape", ())
        computing += [f"x{i} = np.asarray(results[{i}], {dtype_source(out)})"]
        fits += [f"x{i}.ndim == {len(declared)}"]
        fits += [f"x{i}.shape[{axis}] == 1" for axis, n in enumerate(declared) if n == 1]
        storing += [
            f"words[{at}] = call_at(reserve, (words[{at}], x{i}.size * x{i}.itemsize))",
            f"if words[{at}] == 0: return {abi.NO_MEMORY_STATUS}",
            f"copy = carray(as_pointer(words[{at}]), x{i}.size, {dtype_source(out)})",
            f"for position, element in enumerate(x{i}.flat): copy[position] = element",
            *(f"words[{at + 1 + axis}] = x{i}.shape[{axis}]" for axis in range(len(declared))),
        ]
        at += 1 + len(declared)
    lines = [
        "def callback(workspace, address, cell):",
        f"words = carray(as_pointer(address), {at}, np.int64)",
        f"reserve = carray(as_pointer(workspace), {abi.SLOTS}, np.int64)[{abi.RESERVE}]",
        "try:",
        *(f"    {line}" for line in computing),
        f"    if {' and '.join(fits)}:",
        *(f"        {line}" for line in [*storing, "return 0"]),
        "except Exception:",
        "    pass",
        "return call_at(carray(as_pointer(cell), 2, np.int64)[1], (workspace, address, cell))",
    ]
    source = "\n    ".join(lines)
    if key is not None:
        key = sha256(f"{key} {config.numba__fastmath} {source}".encode()).hexdigest()
    scope = {**SCOPE, "__name__": __name__, "function": function}
    callback = compile_numba_function_src(source, "callback", scope, cache_key=key)
    return numba.cfunc("int64(int64, int64, int64)", cache=key is not None)(callback)
