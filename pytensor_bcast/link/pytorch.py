"""PyTorch code for the broadcasting Ops."""

from collections.abc import Callable

import torch
from pytensor.link.pytorch.dispatch import pytorch_funcify
from pytensor.tensor.basic import Nonzero

from pytensor_bcast.link import eager

eager.register(
    pytorch_funcify,
    as_length=lambda n: torch.tensor(n, dtype=torch.int64),
    stretch=lambda x, shape: torch.broadcast_to(x, shape).contiguous(),
    total=lambda x, axes: x.sum(axes, keepdim=True).to(x.dtype),
    untraced=torch.compiler.disable,
)


def _nonzero(op: Nonzero, **kwargs: object) -> Callable:
    """Run the `Nonzero` that we put in place of a mask beside other index arrays."""

    def nonzero(x: torch.Tensor) -> object:
        positions = torch.nonzero(x, as_tuple=True)
        return positions if x.ndim > 1 else positions[0]

    return nonzero


if Nonzero not in pytorch_funcify.registry:
    pytorch_funcify.register(Nonzero, _nonzero)
