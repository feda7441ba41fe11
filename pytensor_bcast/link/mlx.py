"""MLX code for the broadcasting Ops."""

import mlx.core as mx
from pytensor.link.mlx.dispatch import mlx_funcify

from pytensor_bcast.link import eager

eager.register(
    mlx_funcify,
    as_length=lambda n: mx.array(n, dtype=mx.int64),
    stretch=mx.broadcast_to,
    total=lambda x, axes: x.sum(axes, keepdims=True).astype(x.dtype),
)
