"""Compile with `accelerate=True`, and find what ran outside the compiler."""

import pytensor
from pytensor.compile.mode import Mode

import pytensor_bcast
from pytensor_bcast.compiler.ir.statements import Kernel, walk

#: Without rewrites, the compiler meets each Op as it was written.
AS_WRITTEN = Mode("numba", "None")


def accelerated(inputs, outputs, specialize=True, **options):
    with pytensor_bcast.enabled(specialize=specialize, accelerate=True):
        return pytensor.function(
            inputs, outputs, **{"mode": "NUMBA", "on_unused_input": "ignore", **options}
        )


def native_of(function):
    """Return the `NativeFunction` of the graph that was built last."""
    return getattr(function.vm, "variants", [function])[-1].vm.native


def foreign_ops(function):
    return [runner.node.op for runner in native_of(function).foreign]


def kernels(function):
    """Return the fused loops of the code that was compiled last."""
    native = native_of(function)
    program = native.program(native.versions[-1].signature)
    return [statement for statement in walk(program.body) if isinstance(statement, Kernel)]


def run_natively(inputs, outputs, *values, **options):
    """Compile and call a graph, all of whose nodes the compiler must cover."""
    function = accelerated(inputs, outputs, **options)
    results = function(*values)
    assert not foreign_ops(function)
    return results
