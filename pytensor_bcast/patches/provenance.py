"""Rename one frame of `grad`, so that our gradients can be told from stock's."""

from types import CodeType

from pytensor.gradient import _populate_grad_dict

from pytensor_bcast.dims.provenance import STOCK_FRAME
from pytensor_bcast.patches.base import Patches


def apply(patches: Patches) -> None:
    stock = _populate_grad_dict.__code__
    constants = tuple(
        value.replace(co_name=f"{STOCK_FRAME}_with_broadcasting")
        if isinstance(value, CodeType) and value.co_name == STOCK_FRAME
        else value
        for value in stock.co_consts
    )
    _populate_grad_dict.__code__ = stock.replace(co_consts=constants)
    patches.on_revert(lambda: setattr(_populate_grad_dict, "__code__", stock))
