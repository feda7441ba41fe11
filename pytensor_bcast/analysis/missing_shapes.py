"""Output lengths for PyTensor's Ops that have no `infer_shape`, though their inputs decide them."""

from pytensor.graph.basic import Apply
from pytensor.graph.op import Op
from pytensor.tensor import TensorVariable, as_tensor_variable

from pytensor_bcast.analysis.registry import output_lengths
from pytensor_bcast.compat import Shapes
from pytensor_bcast.imports import when_imported


def _transformed_lengths(node: Apply, shape: Shapes, ndim: int) -> list[TensorVariable]:
    """Return the `ndim` lengths of a Fourier transform's signal. It runs on the last axes."""
    given = as_tensor_variable(node.inputs[1])
    count = given.type.shape[0]
    if count is None:
        raise NotImplementedError("The number of transformed axes is not known.")
    return [*(shape[0] or ())[: ndim - count], *(given[i] for i in range(count))]


def _rfft(op: Op, node: Apply, shapes: Shapes) -> Shapes:
    *leading, last = _transformed_lengths(node, shapes, node.inputs[0].type.ndim)
    return [[*leading, last // 2 + 1, 2]]


def _irfft(op: Op, node: Apply, shapes: Shapes) -> Shapes:
    return [_transformed_lengths(node, shapes, node.outputs[0].type.ndim)]


def _register_fft() -> None:
    from pytensor.tensor.fft import IRFFTOp, RFFTOp

    output_lengths.register(RFFTOp, _rfft)
    output_lengths.register(IRFFTOp, _irfft)


when_imported("pytensor.tensor.fft", _register_fft)
