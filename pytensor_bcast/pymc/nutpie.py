"""Raise before nutpie starts: it takes an error in compiled code for a failed evaluation."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from pytensor_bcast.specialize.jit import raise_unless_fit
from pytensor_bcast.specialize.vm import GuardedVM

if TYPE_CHECKING:
    from nutpie.compile_pymc import CompiledPyMCModel
    from pymc import Model


def compile_model(stock: Callable, model: "Model", **kwargs: object) -> "CompiledPyMCModel":
    """Raise a model's mistakes, and compile it if it has none."""
    # Not at the top: nutpie also serves Stan, and must not load PyMC for that.
    from pytensor_bcast.pymc.early_errors import raise_mistakes
    from pytensor_bcast.pymc.runs import before_sampling

    before_sampling(model, kwargs, with_data=False)
    raise_mistakes(model)
    return stock(model, **kwargs)


def with_data(
    stock: Callable, compiled: "CompiledPyMCModel", **updates: object
) -> "CompiledPyMCModel":
    """Give a compiled model new data, and raise if their lengths do not fit its functions."""
    result = stock(compiled, **updates)
    if not hasattr(result, "shared_var_keys"):
        data = result.shared_data
    else:
        data = {v.name: result.shared_data[key] for v, key in result.shared_var_keys.items()}
    for function in (result.logp_func, result.expand_func):
        if isinstance(function.vm, GuardedVM):
            names = [spec.variable.name for spec in function.maker.inputs]
            values = {i: data[name] for i, name in enumerate(names) if name and name in data}
            raise_unless_fit(function.vm, values)
    return result
