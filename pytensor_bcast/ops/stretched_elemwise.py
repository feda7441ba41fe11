"""`StretchedElemwise`: one loop in place of broadcasts, an Elemwise, and sums of its outputs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import ComputeMapType, OutputStorageType, StorageMapType
from pytensor.scalar import ScalarOp, get_scalar_type
from pytensor.tensor import TensorType
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast.ops.c_code import SelfVersionedCOp, support_source
from pytensor_bcast.ops.lengths import BroadcastError

#: For each axis: ":" for the loop's length, "1" for length 1, and "?" for either.
Layout = str

#: A template that receives an axis, an array's length on it, and the loop's.
MISMATCH = "Lengths do not broadcast on axis {}: an operand has length {} and the result {}."


class StretchedElemwise(SelfVersionedCOp):
    """Apply a scalar Op without building stretched inputs, or outputs that are then summed.

    Only the last rewrites for Numba and C make it. The node's inputs are the operands, then the
    loop's length on each of `given_axes`, then one length for each "?" in `outputs`. An output is
    summed over the axes on which it has length 1.
    """

    __props__ = ("scalar_op", "inputs", "outputs", "given_axes")

    def __init__(
        self,
        scalar_op: ScalarOp,
        inputs: tuple[Layout, ...],
        outputs: tuple[Layout, ...],
        given_axes: tuple[int, ...],
    ) -> None:
        self.scalar_op, self.given_axes = scalar_op, given_axes
        self.inputs, self.outputs = inputs, outputs

    def __str__(self) -> str:
        return f"StretchedElemwise{{{self.scalar_op}}}"

    def do_constant_folding(self, fgraph: FunctionGraph, node: Apply) -> bool:
        return False

    def looped_axes(self) -> list[int]:
        """Return the axes on which the loop's length is not statically 1."""
        return [
            axis
            for axis, kinds in enumerate(zip(*self.inputs, strict=True))
            if axis in self.given_axes or set(kinds) != {"1"}
        ]

    def summed(self, node: Apply) -> list[bool]:
        """Return, for each output, whether several values may go into one of its elements."""
        looped = self.looped_axes()
        return [
            out.type.dtype in ("float32", "float64") and any(layout[i] != ":" for i in looped)
            for layout, out in zip(self.outputs, node.outputs, strict=True)
        ]

    def shapes(
        self, operands: Sequence[Sequence[Any]], scalars: Sequence[Any]
    ) -> tuple[list[Any], list[list[Any]], list[tuple[int, Any, list[Any]]]]:
        """Work out the shapes from those of the operands, and the node's other inputs.

        Lengths may be numbers, or their text in generated code. Returns the loop's shape, each
        output's, and what to check: an axis, a length on it, and the values allowed for that.
        """
        remaining = iter(scalars)
        given = {axis: next(remaining) for axis in self.given_axes}
        arrays = list(zip(self.inputs, operands, strict=True))
        loop = [
            given.get(axis, next((s[axis] for layout, s in arrays if layout[axis] == ":"), 1))
            for axis in range(len(self.inputs[0]))
        ]
        outputs = [
            [
                next(remaining) if kind == "?" else n if kind == ":" else 1
                for kind, n in zip(layout, loop, strict=True)
            ]
            for layout in self.outputs
        ]
        checks = [
            (axis, shape[axis], allowed)
            for layout, shape in [*arrays, *zip(self.outputs, outputs, strict=True)]
            for axis, kind in enumerate(layout)
            if shape[axis] not in (allowed := [1] * (kind != ":") + [loop[axis]] * (kind != "1"))
        ]
        return loop, outputs, checks

    def scalar_node(self, node: Apply) -> Apply:
        operands = node.inputs[: len(self.inputs)]
        return self.scalar_op.make_node(*(get_scalar_type(x.type.dtype)() for x in operands))

    def perform(
        self, node: Apply, inputs: Sequence[np.ndarray], outputs: OutputStorageType
    ) -> None:
        operands, scalars = inputs[: len(self.inputs)], inputs[len(self.inputs) :]
        loop, shapes, failed = self.shapes([x.shape for x in operands], list(map(int, scalars)))
        for axis, length, _ in failed:
            raise BroadcastError(MISMATCH, axis, length, loop[axis])
        types = (TensorType(x.dtype.name, loop) for x in operands)
        whole = Elemwise(self.scalar_op).make_node(*(tensor_type() for tensor_type in types))
        whole.op.prepare_node(whole, None, None, "py")
        whole.op.perform(whole, [np.broadcast_to(x, loop) for x in operands], outputs)
        for cell, shape in zip(outputs, shapes, strict=True):
            if axes := tuple(axis for axis, n in enumerate(shape) if n != loop[axis]):
                values = np.asarray(cell[0])
                cell[0] = values.sum(axes, "float64", keepdims=True).astype(values.dtype)

    def prepare_node(
        self,
        node: Apply,
        storage_map: StorageMapType | None,
        compute_map: ComputeMapType | None,
        impl: str | None,
    ) -> None:
        if impl == "c":
            self.scalar_op.prepare_node(self.scalar_node(node), None, None, impl)

    def c_headers(self, **kwargs: Any) -> list[str]:
        return ["<vector>", "<algorithm>"]  # Scalar Ops count on Elemwise's.

    def c_header_dirs(self, **kwargs: Any) -> list[str]:
        return self.scalar_op.c_header_dirs(**kwargs)

    def c_support_code(self, **kwargs: Any) -> Any:
        # The linker also takes a list, and then includes each distinct piece once.
        return [self.scalar_op.c_support_code(**kwargs), support_source("stretched_elemwise")]

    def c_support_code_apply(self, node: Apply, name: str) -> str:
        scalar = self.scalar_op.c_support_code_apply(self.scalar_node(node), f"{name}_scalar_")
        return scalar + self._c_loop(node, name)

    def c_code_cache_version_apply(self, node: Apply) -> tuple[Any, ...]:
        version = self.scalar_op.c_code_cache_version_apply(self.scalar_node(node))
        return (*super().c_code_cache_version_apply(node), version) if version else ()

    def c_code(
        self, node: Apply, name: str, inputs: list[str], outputs: list[str], sub: dict[str, str]
    ) -> str:
        operands, fail, ndim = inputs[: len(self.inputs)], sub["fail"], len(self.inputs[0])
        loop, shapes, checks = self.shapes(
            [[f"PyArray_DIM({x}, {axis})" for axis in range(ndim)] for x in operands],
            [f"*(npy_int64*)PyArray_DATA({n})" for n in inputs[len(operands) :]],
        )
        setup = [f"const npy_intp n[] = {{{', '.join(map(str, loop))}}};"]
        for axis, length, allowed in checks:
            setup.append(f"""
            if ({" && ".join(f"{length} != {n}" for n in allowed)}) {{
                PyErr_Format(PyExc_ValueError, "{MISMATCH.format(axis, "%lld", "%lld")}",
                             (long long){length}, (long long)n[{axis}]);
                {fail}
            }}""")
        finish = []
        for y, out, shape, summed in zip(
            outputs, node.outputs, shapes, self.summed(node), strict=True
        ):
            own = out.type.dtype_specs()[2]
            setup.append(f"""{{
                npy_intp dims[] = {{{", ".join(map(str, shape))}}};
                if (!bcast::allocate({y}, {ndim}, dims, {"NPY_FLOAT64" if summed else own},
                                     {int(summed)})) {fail}
            }}""")
            if summed and out.type.dtype != "float64":
                finish.append(f"Py_SETREF({y}, (PyArrayObject*)PyArray_Cast({y}, {own}));")
                finish.append(f"if (!{y}) {fail}")
        run = f"if (!{name}_loop(n, {', '.join([*operands, *outputs])})) {fail}"
        return "\n".join(["{", *setup, run, *finish, "}"])

    def _c_loop(self, node: Apply, name: str) -> str:
        """Return the loop as a function. Inlined among error checks, GCC does not vectorise it."""
        ndim, inner = len(self.inputs[0]), max(self.looped_axes(), default=0)
        xs = {f"in{i}": v for i, v in enumerate(node.inputs[: len(self.inputs)])}
        ys = {f"out{i}": v for i, v in enumerate(node.outputs)}
        types = {array: v.type.dtype_specs()[1] for array, v in (xs | ys).items()}
        lanes = [f"bcast::Lane<{t}, {ndim}> {a}({a}_array, {inner});" for a, t in types.items()]
        pieces = [f"const auto {x}_piece = {x}.read(at, count);" for x in xs]
        loads = [f"{types[x]} {x}_i = {x}_piece[j];" for x in xs]
        stores, flushes = [], []
        for y, summed in zip(ys, self.summed(node), strict=True):
            pieces.append(f"const auto {y}_piece = {y}.{'buffer' if summed else 'place(at)'};")
            loads.append(f"{types[y]} {y}_i;")
            stores.append(f"{y}_piece[j] = {y}_i;")
            flushes.append(f"{y}.{'add' if summed else 'write'}(at, count);")
        scalars = [f"{x}_i" for x in xs], [f"{y}_i" for y in ys]
        scalar_code = self.scalar_op.c_code(
            self.scalar_node(node), f"{name}_scalar_", *scalars, {"fail": "{ return false; }"}
        )
        arrays = ", ".join(f"PyArrayObject* {array}_array" for array in types)
        return f"""
        __attribute__((noinline)) static bool {name}_loop(const npy_intp* n, {arrays}) {{
            if (std::count(n, n + {ndim}, 0)) return true;
            {" ".join(lanes)}
            npy_intp at[{ndim}] = {{0}};
            do {{
                for (at[{inner}] = 0; at[{inner}] < n[{inner}]; at[{inner}] += bcast::PIECE) {{
                    const npy_intp count = std::min(bcast::PIECE, n[{inner}] - at[{inner}]);
                    {" ".join(pieces)}
                    #pragma GCC ivdep
                    for (npy_intp j = 0; j < count; ++j) {{
                        {" ".join(loads)}
                        {{
                            {scalar_code}
                        }}
                        {" ".join(stores)}
                    }}
                    {" ".join(flushes)}
                }}
            }} while (bcast::next_row(at, n, {ndim}, {inner}));
            return true;
        }}
        """
