"""Raise before nutpie starts: it takes an error in compiled code for a failed evaluation."""

from collections.abc import Callable
from dataclasses import fields
from typing import TYPE_CHECKING, Any

from nutpie.compile_pymc import CompiledPyMCModel

from pytensor_bcast.specialize.jit import caller_checks, raise_unless_fit
from pytensor_bcast.specialize.vm import GuardedVM

if TYPE_CHECKING:
    from pymc import Model


class CheckedModel(CompiledPyMCModel):
    """A model that nutpie compiled with Numba. Its code does not check its data, so this does."""

    def with_data(self, **updates: object) -> "CheckedModel":
        """Return the model with new data, or raise if their lengths do not fit its functions."""
        return super().with_data(**updates).checked()

    def checked(self) -> "CheckedModel":
        if not hasattr(self, "shared_var_keys"):
            data = self.shared_data
        else:
            data = {v.name: self.shared_data[key] for v, key in self.shared_var_keys.items()}
        for function in (self.logp_func, self.expand_func):
            if isinstance(function.vm, GuardedVM):
                names = [spec.variable.name for spec in function.maker.inputs]
                values = {i: data[name] for i, name in enumerate(names) if name and name in data}
                raise_unless_fit(function.vm, function.vm.recipe.source.shared_values() | values)
        return self


def compile_model(stock: Callable, model: "Model", **kwargs: object) -> Any:
    """Raise a model's mistakes, and compile it if it has none."""
    # Not at the top: nutpie also serves Stan, and must not load PyMC for that.
    from pytensor_bcast.pymc.early_errors import raise_mistakes
    from pytensor_bcast.pymc.runs import before_sampling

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
