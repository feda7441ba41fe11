"""PyTorch code for the broadcasting Ops."""

import torch
from pytensor.link.pytorch.dispatch import pytorch_funcify

from pytensor_bcast.link import eager

eager.register(
    pytorch_funcify,
    as_length=lambda n: torch.tensor(n, dtype=torch.int64),
    stretch=lambda x, shape: torch.broadcast_to(x, shape).contiguous(),
    total=lambda x, axes: x.sum(axes, keepdim=True).to(x.dtype),
    untraced=torch.compiler.disable,
)
