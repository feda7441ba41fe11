"""Views whose type has no layout, so that a kernel is compiled once for all of them."""

from collections.abc import Callable
from typing import Any

from numba import types
from numba.core import cgutils
from numba.extending import intrinsic


def _returned(context: Any, builder: Any, kind: Any, view: Any) -> Any:
    if context.enable_nrt:
        context.nrt.incref(builder, kind, view._getvalue())
    return view._getvalue()


@intrinsic
def block(typing_context: Any, array: Any, start: Any, count: Any) -> tuple[Any, Callable]:
    """Return ``array[start : start + count]``. A first axis of length 1 is stretched."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(array)(context, builder, values[0])
        length, stride = (builder.extract_value(each, 0) for each in (view.shape, view.strides))
        is_one = builder.icmp_signed("==", length, length.type(1))
        stride = builder.select(is_one, stride.type(0), stride)
        view.data = cgutils.pointer_add(builder, view.data, builder.mul(values[1], stride))
        view.shape = builder.insert_value(view.shape, values[2], 0)
        view.strides = builder.insert_value(view.strides, stride, 0)
        return _returned(context, builder, array, view)

    return types.Array(array.dtype, array.ndim, "A")(array, types.intp, types.intp), generate


@intrinsic
def transposed(typing_context: Any, matrices: Any) -> tuple[Any, Callable]:
    """Return ``matrices.transpose(0, 2, 1)``, for which Numba's own code is slow to compile."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(matrices)(context, builder, values[0])
        for field in ("shape", "strides"):
            batch, rows, columns = cgutils.unpack_tuple(builder, getattr(view, field))
            setattr(view, field, cgutils.pack_array(builder, [batch, columns, rows]))
        return _returned(context, builder, matrices, view)

    return matrices.copy(layout="A")(matrices), generate


@intrinsic
def stacked(typing_context: Any, matrices: Any) -> tuple[Any, Callable]:
    """Return the rows of all the matrices as a batch of one. They must be evenly spaced."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        view = context.make_array(matrices)(context, builder, values[0])
        size, rows, columns = cgutils.unpack_tuple(builder, view.shape)
        batch_stride, row_stride, column_stride = cgutils.unpack_tuple(builder, view.strides)
        stride = builder.select(
            builder.icmp_signed("==", rows, rows.type(1)), batch_stride, row_stride
        )
        view.shape = cgutils.pack_array(builder, [size.type(1), builder.mul(size, rows), columns])
        view.strides = cgutils.pack_array(builder, [size.type(0), stride, column_stride])
        return _returned(context, builder, matrices, view)

    return matrices.copy(layout="A")(matrices), generate
