"""What each operation should return for one example, in plain NumPy and Python."""

import numpy as np


def padded(values, size, fill):
    out = np.full((size, *values.shape[1:]), fill, values.dtype)
    out[: len(values)] = values[:size]
    return out


def nonzero(x, *, size, fill_value=0):
    fills = np.broadcast_to(fill_value, x.ndim)
    return tuple(padded(i, size, fill) for i, fill in zip(np.nonzero(x), fills, strict=True))


def flatnonzero(x, *, size, fill_value=0):
    return padded(np.flatnonzero(x), size, fill_value)


def argwhere(x, *, size, fill_value=0):
    return padded(np.argwhere(x), size, fill_value)


def compress(condition, x, axis=None, *, size, fill_value=0):
    x, axis = (x.ravel(), 0) if axis is None else (x, axis)
    selected = np.compress(condition[: x.shape[axis]], x, axis)
    return np.moveaxis(padded(np.moveaxis(selected, axis, 0), size, fill_value), 0, axis)


def unique(x, *flags, size, fill_value=None):
    values, index, inverse, counts = np.unique(x, True, True, True)
    extras = (
        padded(index, size, index[0] if x.size else 0),
        inverse.reshape(x.shape),
        padded(counts, size, 0),
    )
    fill = fill_value if fill_value is not None else values[0] if size else 0
    return padded(values, size, fill), *(e for e, flag in zip(extras, flags, strict=False) if flag)


def repeat(x, repeats, axis=None, *, total_repeat_length):
    n = x.size if axis is None else x.shape[axis]
    return x.take(padded(np.arange(n).repeat(repeats), total_repeat_length, n - 1), axis)


def bincount(x, weights=None, *, length):
    counts = np.bincount(x.clip(0), weights, length)[:length]
    return counts if weights is None else counts.astype(weights.dtype)


def as_strided(x, shape, strides, offset=0):
    out = np.empty(shape, x.dtype)
    for index in np.ndindex(*shape):
        position = offset + sum(i * int(step) for i, step in zip(index, strides, strict=True))
        if not 0 <= position < x.size:
            raise IndexError(position)
        out[index] = x.flat[position]
    return out


sliding_window_view = np.lib.stride_tricks.sliding_window_view


def _overlap(a, b):
    if not all(box[0] < box[2] and box[1] < box[3] for box in (a, b)):
        return 0.0
    width, height = (max(0, min(a[i + 2], b[i + 2]) - max(a[i], b[i])) for i in (0, 1))
    areas = sum((box[2] - box[0]) * (box[3] - box[1]) for box in (a, b))
    return width * height / (areas - width * height)


def nms(boxes, scores, iou_threshold, *, size, fill_value=-1):
    boxes, scores, kept = boxes.tolist(), scores.tolist(), []
    candidates = [i for i, score in enumerate(scores) if score == score]
    for i in sorted(candidates, key=lambda i: (-scores[i], i)):
        if all(_overlap(boxes[i], boxes[j]) <= iou_threshold for j in kept):
            kept.append(i)
    return padded(np.array(kept, "int64"), size, fill_value)
