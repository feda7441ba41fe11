"""The patches that mend bugs which PyTensor has even without run-time broadcasting.

`tests/patches/test_upstream_bugs.py` shows each bug on stock, and so fails once a release has the
fix. Give the row that release as its `before` then.
"""

from dataclasses import replace
from functools import partial

from pytensor.tensor import argmax

from pytensor_bcast import gradient
from pytensor_bcast.patches import (
    derivatives,
    empty_batch,
    helpers,
    nodes,
    scalars,
    shapes,
)
from pytensor_bcast.patches.base import (
    Function,
    Method,
    Patch,
    Rewrite,
    while_explicit,
)

_ROWS: list[Patch] = [
    Method(
        "pytensor.tensor.blockwise.Blockwise._create_node_gufunc",
        empty_batch.create_node_gufunc,
        "An empty batch raises on the Python and C back ends.",
    ),
    *(
        Function(
            f"pytensor.tensor.rewriting.{name}",
            empty_batch.merge_stacked_axes,
            "It reshapes to -1, which raises for an empty batch.",
        )
        for name in (
            "math._batched_matmul_to_core_matmul",
            "blas.specialize_matmul_to_batched_dot.fn",
        )
    ),
    Method(
        "pytensor.scalar.basic.Invert.perform",
        scalars.invert,
        "In a fused loop on the Python linker, `~` of a boolean is always true.",
    ),
    *(
        Method(f"pytensor.scalar.basic.{op}.{name}", replacement, reason)
        for op, comparison in [("Maximum", ">"), ("Minimum", "<")]
        for name, replacement, reason in [
            (
                "c_code",
                partial(scalars.exact_extremum, comparison),
                "On C, a 64-bit integer is rounded to a `double`.",
            ),
            (
                "c_code_cache_version",
                scalars.own_cache_version,
                "The C modules that stock cached have that bug.",
            ),
        ]
    ),
    Method(
        "pytensor.scan.op.Scan.L_op",
        derivatives.scan_pullback,
        "The gradient of a Scan's gradient is wrong.",
        before="3.0",
    ),
    *(
        Method(
            f"pytensor.tensor.special.{op}.pullback",
            gradient.opaque_pullback,
            "The gradient is not summed over broadcast axes.",
            since="3.0.1",
        )
        for op in ("XLogY", "XLog1PY")
    ),
    *(
        Function(
            f"pytensor.tensor.math.{name}",
            partial(helpers.integer_minimum, largest),
            "It negates its operand, and so misses the lowest integer.",
        )
        for name, largest in [("min", helpers.complement_of_maximum), ("argmin", argmax)]
    ),
    Method(
        "pytensor.tensor.subtensor.AdvancedIncSubtensor1._check_runtime_broadcasting",
        helpers.check_stretching,
        "It refuses a value of length 1 for a single index.",
        before="3.2",
    ),
    Method(
        "pytensor.tensor.basic.Alloc.make_node",
        nodes.alloc,
        "A rewrite that replaces the node by its value loses a declared length of 1.",
        when=while_explicit,
    ),
    Method(
        "pytensor.tensor.basic.Choose.make_node",
        nodes.choose,
        "With a list of choices, the result is given the shape of the index.",
    ),
    Method(
        "pytensor.tensor.extra_ops.RavelMultiIndex.make_node",
        nodes.ravel_multi_index,
        "The result is given the type of the first index.",
    ),
    Method(
        "pytensor.tensor.extra_ops.Repeat.infer_shape",
        shapes.repeat_shape,
        "A single count is added up once, and not once for each element.",
    ),
    Method(
        "pytensor.tensor.basic.ARange.infer_shape",
        shapes.arange_shape,
        "A negative stop is taken for the length.",
    ),
    Rewrite(
        "pytensor.tensor.basic.infer_shape_db",
        shapes.merge_alloc,
        "It refuses to stretch a static 1 whose length has not been folded to a constant yet.",
        name="local_merge_alloc",
        before="3.4",
    ),
]

ROWS = [replace(row, upstream_bug=True) for row in _ROWS]
