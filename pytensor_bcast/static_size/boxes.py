"""Non-maximum suppression with a result of fixed size."""

import numpy as np
import pytensor.tensor as pt
from pytensor.graph.basic import Constant, Variable
from pytensor.tensor import TensorLike, TensorVariable

from pytensor_bcast.static_size.arguments import fill_scalar, of_rank, real, static_int
from pytensor_bcast.static_size.ops.nms import NonMaxSuppression


def nms(
    boxes: TensorLike,
    scores: TensorLike,
    iou_threshold: TensorLike,
    *,
    size: int,
    fill_value: int | Variable = -1,
) -> TensorVariable:
    """Return the indices of the boxes that greedy non-maximum suppression keeps.

    Boxes are visited by descending score, with ties in the order given. A box is kept unless
    its intersection over union with one already kept is above the threshold.

    Parameters
    ----------
    boxes : tensor_like
        Rows `(x1, y1, x2, y2)`. A box without an area, or with a NaN, overlaps nothing.
    scores : tensor_like
        One for each box. A box whose score is NaN is dropped.
    iou_threshold : float or scalar tensor
    size : int
        The length of the result, which is cut or padded to it.
    fill_value : int
        The padding.

    Examples
    --------
    >>> boxes = [[0, 0, 2, 2], [0, 0, 2, 3], [5, 5, 6, 6]]
    >>> nms(boxes, [0.5, 0.9, 0.1], 0.5, size=3).eval()
    array([ 1,  2, -1])
    """
    if isinstance(iou_threshold, float):
        iou_threshold = np.float64(iou_threshold)  # Do not round it to `floatX`.
    boxes = real("nms", "boxes", of_rank("nms", "boxes", boxes, 2))
    scores = real("nms", "scores", of_rank("nms", "scores", scores, 1))
    threshold = real("nms", "iou_threshold", of_rank("nms", "iou_threshold", iou_threshold, 0))
    if isinstance(threshold, Constant) and np.isnan(threshold.data):
        raise ValueError("nms: `iou_threshold` must not be NaN.")
    op = NonMaxSuppression(static_int("nms", "size", size, 0))
    kept = op(boxes, scores, threshold)
    return pt.where(kept < 0, fill_scalar("nms", fill_value, "int64"), kept)
