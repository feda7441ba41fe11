"""Rename one frame of `grad`, so that our gradients can be told from stock's."""

from types import CodeType

from pytensor_bcast.dims.provenance import STOCK_FRAME


def with_renamed_frame(code: CodeType) -> CodeType:
    """Return a function's code with another name for its inner function `STOCK_FRAME`."""
    constants = list(code.co_consts)
    inner = {value.co_name: i for i, value in enumerate(constants) if isinstance(value, CodeType)}
    position = inner[STOCK_FRAME]
    constants[position] = constants[position].replace(co_name=f"{STOCK_FRAME}_with_broadcasting")
    return code.replace(co_consts=tuple(constants))
