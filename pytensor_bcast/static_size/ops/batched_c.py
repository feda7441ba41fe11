"""The loop over examples around the C kernel of a `BatchedOp`."""

import json
from collections.abc import Sequence
from math import prod

from pytensor.graph.basic import Apply, Variable

from pytensor_bcast.static_size.ops.expression import Expression, render

_C_TYPES = {"complex64": "std::complex<float>", "complex128": "std::complex<double>"}


def _c_type(variable: Variable) -> str:
    return _C_TYPES.get(variable.type.dtype, f"npy_{variable.type.dtype}")


def loop_source(node: Apply, inputs: Sequence[str], outputs: Sequence[str], fail: str) -> str:
    """Return C code that checks the shapes, allocates the outputs and runs the kernel."""
    op = node.op
    setup, operands, cores = [], [], []
    for i, ndim in enumerate(op.core_ndims):
        setup.append(f"bcast::Operand in{i}({inputs[i]}, {ndim});")
        operands.append(Expression(f"in{i}.example<{_c_type(node.inputs[i])}>(b)"))
        cores.append(tuple(Expression(f"in{i}.core[{axis}]") for axis in range(ndim)))
    lengths = tuple(Expression(f"bcast::length({n})") for n in inputs[len(cores) :])
    for condition, message in op.requirements(cores, lengths):
        setup.append(f"bcast::require({render(condition)}, {json.dumps(message)});")
    pointers = ", ".join(f"&in{i}" for i in range(len(cores)))
    setup.append(f"bcast::Batch batch({{{pointers}}}, {json.dumps(op.batch_mismatch)});")

    arguments = list(op.kernel_arguments(tuple(operands), cores, lengths))
    for i, core in enumerate(op.core_output_shapes(cores, lengths)):
        out = node.outputs[i]
        setup.append(
            f"auto out{i} = batch.allocate<{_c_type(out)}>"
            f"({outputs[i]}, {out.type.dtype_specs()[2]}, {render(core, '{}')});"
        )
        arguments.append(Expression(f"out{i} + b * {render(prod(core))}"))
    call = f"bcast::{op.kernel}({', '.join(render(a, '{}') for a in arguments)})"
    if op.refusal is not None:
        call = f"bcast::require({call}, {json.dumps(op.refusal)})"
    body = "\n".join(setup)
    return f"""
    {{
        bool done = false;
        try {{
            {body}
            for (npy_intp b = 0; b < batch.count; ++b) {call};
            done = true;
        }} catch (const bcast::Raised&) {{
        }} catch (const std::exception&) {{
            PyErr_NoMemory();
        }}
        if (!done) {fail}
    }}
    """
