"""Check a model before nutpie compiles it, and give nutpie the compiler's code when that is on.

nutpie swallows errors in compiled code. It also serves Stan, so PyMC is not imported at the top.
"""

import warnings
from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from pytensor_bcast import releases
from pytensor_bcast.specialize import hooks
from pytensor_bcast.specialize.jit import caller_checks
from pytensor_bcast.specialize.modes import accelerating, uses_compiler

if TYPE_CHECKING:
    from pymc import Model


def compile_model(stock: Callable, model: "Model", **kwargs: Any) -> Any:
    """Raise a model's mistakes, and compile it if it has none."""
    from nutpie.compile_pymc import CompiledPyMCModel

    from pytensor_bcast.pymc.early_errors import raise_mistakes
    from pytensor_bcast.pymc.nutpie_model import CheckedModel
    from pytensor_bcast.pymc.run_checks import before_sampling

    before_sampling(model, kwargs, with_data=False)
    raise_mistakes(model)
    if uses_compiler(accelerating("NUMBA")) and (compiled := _native_model(stock, model, kwargs)):
        return compiled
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


def _native_model(stock: Callable, model: "Model", options: dict[str, Any]) -> Any:
    """Return a model that needs no Numba, or None if nutpie must take its own route."""
    try:
        with releases.relying_on("nutpie"):
            compile_natively = hooks.nutpie_compiler()
    except releases.UnsupportedRelease as error:
        message = f"nutpie will call the model through Numba, which is slow to compile. {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=2)
        return None
    return compile_natively(stock, model, options)


def sample(stock: Callable, compiled_model: Any, *args: object, **kwargs: object) -> object:
    """Sample. If that fails after the model's code did, raise with that error as the cause."""
    bindings = getattr(compiled_model, "bindings", ())
    for binding in bindings:
        binding.forget_failure()
    try:
        return stock(compiled_model, *args, **kwargs)
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException as error:  # When a draw fails, nutpie panics, which is no `Exception`.
        # A draw that fails stops the sampler at once, and a density only if it cannot start.
        for binding in reversed(bindings):
            try:
                binding.raise_failure()
            except Exception as cause:
                text = f"{error}\nThe model raised {type(cause).__name__}: {cause}"
                raise RuntimeError(text) from cause
        raise


def __getattr__(name: str) -> type:
    """Load `CheckedModel` for the pickles that name it here. Its module imports nutpie."""
    if name != "CheckedModel":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from pytensor_bcast.pymc.nutpie_model import CheckedModel

    return CheckedModel
