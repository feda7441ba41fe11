"""Check a model before nutpie compiles it, since nutpie swallows errors in compiled code."""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from pytensor_bcast.specialize.jit import caller_checks

if TYPE_CHECKING:
    from pymc import Model


def compile_model(stock: Callable, model: "Model", **kwargs: object) -> Any:
    """Raise a model's mistakes, and compile it if it has none."""
    # Not at the top: nutpie also serves Stan, and must not load PyMC for that.
    from nutpie.compile_pymc import CompiledPyMCModel

    from pytensor_bcast.pymc.early_errors import raise_mistakes
    from pytensor_bcast.pymc.nutpie_model import CheckedModel
    from pytensor_bcast.pymc.run_checks import before_sampling

    before_sampling(model, kwargs, with_data=False)
    raise_mistakes(model)
    token = caller_checks.set(True)
    try:
        compiled = stock(model, **kwargs)
    finally:
        caller_checks.reset(token)
    if type(compiled) is not CompiledPyMCModel:
        return compiled
    return CheckedModel(
        **{each.name: getattr(compiled, each.name) for each in fields(compiled)}
    ).checked()


def __getattr__(name: str) -> type:
    """Load `CheckedModel` for the pickles that name it here. Its module imports nutpie."""
    if name != "CheckedModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pytensor_bcast.pymc.nutpie_model import CheckedModel

    return CheckedModel
