"""Route compilation and rewriting through our first pass."""

from typing import Any

from pytensor.compile.mode import Mode, optdb

from pytensor_bcast.patches.base import Patches
from pytensor_bcast.rewrites.database import ExplicitSequence


def _function_maker(inputs: Any, outputs: Any, mode: Any = None, **options: Any) -> Any:
    from pytensor_bcast.specialize.maker import function_maker

    return function_maker(inputs, outputs, mode, **options)


def apply(patches: Patches) -> None:
    patches.set(Mode, "function_maker", staticmethod(_function_maker))
    patches.set(optdb, "seq_rewriter_type", ExplicitSequence)
