"""A compiled nutpie model that checks new data. Import it only once nutpie is loaded."""

from nutpie.compile_pymc import CompiledPyMCModel

from pytensor_bcast.specialize.jit import raise_unless_fit
from pytensor_bcast.specialize.vm import GuardedVM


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
