"""A nutpie model whose functions are the compiler's. Import it only once nutpie is loaded.

nutpie's private names are all used here. The import or `check_interface` fails if one has gone.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, fields, replace
from inspect import signature
from typing import Any

import numpy as np
from nutpie.compile_pymc import (
    CompiledPyMCModel,
    _make_functions,
    _prepare_dims_and_coords,
    _wrap_with_lock,
    make_user_data,
)
from pymc import Model
from pymc.initial_point import make_initial_point_fn
from pymc.model.transform.optimization import freeze_dims_and_data
from pytensor.graph.basic import Variable

from pytensor_bcast.compat import Function
from pytensor_bcast.compiler.lower.types import is_native
from pytensor_bcast.compiler.runtime.sampler_entry import Binding, Entry
from pytensor_bcast.compiler.runtime.sampler_function import SamplerFunction
from pytensor_bcast.pymc import reuse
from pytensor_bcast.specialize.jit import raise_unless_fit
from pytensor_bcast.specialize.vm import GuardedVM

#: nutpie 0.16.8 keys the data by their names.
_HAS_KEYS = "shared_var_keys" in CompiledPyMCModel.__dataclass_fields__
_FIELDS = (
    *("compiled_logp_func", "compiled_expand_func", "initial_point_func"),
    *("logp_func", "expand_func", "shared_data", "user_data", "n_expanded", "shape_info"),
    *("dims", "_n_dim", "_coords", "_shapes"),
)
_OPTIONS = {
    *("backend", "gradient_backend", "freeze_model", "var_names"),
    *("initial_points", "jitter_rvs", "default_initialization_strategy"),
}


@dataclass(frozen=True)
class NativeModel(CompiledPyMCModel):
    """A model with its data bound to native code. nutpie keeps it alive while it samples."""

    #: The key in `shared_data` of each shared variable.
    keys: Mapping[Variable, str] = field(default_factory=dict, repr=False)
    #: For the density and for a draw.
    bindings: tuple[Binding, ...] = field(default=(), repr=False)
    #: By the function that each was made from. Models that differ only in their data share them.
    compiled: dict[Any, SamplerFunction] = field(default_factory=dict, repr=False)

    def with_data(self, **updates: object) -> "NativeModel":
        """Return the model with new data, or raise if their lengths do not fit each other."""
        new = super().with_data(**updates)
        shapes = [(x.shape, new.shared_data[key].shape) for key, x in self.shared_data.items()]
        has_grown = any(1 in old and 1 not in shape for old, shape in shapes)
        if has_grown and any(
            1 in self.shared_data[key].shape
            for x, key in self.keys.items()
            if x.name not in updates
        ):  # It may be a placeholder that was forgotten, so it must not begin to stretch.
            for function in (self.logp_func, self.expand_func):
                if isinstance(function.vm, GuardedVM):
                    raise_unless_fit(function.vm, dict(enumerate(new.data_of(function), 1)))
        return new.bound()

    def data_of(self, function: Function) -> list[np.ndarray]:
        return [self.shared_data[self.keys[x]] for x in function.get_shared()]

    def bound(self) -> "NativeModel":
        """Return the model with a `user_data` that leads its functions to `shared_data`."""
        pairs = (self.logp_func, self.n_dim), (self.expand_func, self.n_expanded)
        bindings = tuple(self._binding(*pair) for pair in pairs)
        keys = self.keys if _HAS_KEYS else {key: x for x, key in self.keys.items()}
        theirs = make_user_data(keys, self.shared_data)["shared"]
        user_data = np.zeros((), [("tables", "uint64", 2), ("shared", theirs.dtype)])
        user_data["tables"], user_data["shared"] = [each.address for each in bindings], theirs
        return replace(self, bindings=bindings, user_data=user_data)  # type: ignore[call-arg]

    def _binding(self, function: Function, count: int) -> Binding:
        data = self.data_of(function)
        vm: Any = function.vm
        if isinstance(vm, GuardedVM):
            vm = vm.select(dict(enumerate(data, 1))).vm
        if vm.native not in self.compiled:
            self.compiled[vm.native] = SamplerFunction(vm.native)
        return self.compiled[vm.native].bound(data, self.n_dim, count)

    def __reduce__(self) -> tuple[Callable, tuple[dict[str, Any]]]:
        state = {each.name: getattr(self, each.name) for each in fields(self)}
        return _unpickled, (state | {"user_data": None, "bindings": (), "compiled": {}},)


def _unpickled(state: dict[str, Any]) -> NativeModel:
    return NativeModel(**state).bound()


def _is_callable_natively(function: Function, outputs: int) -> bool:
    native = getattr(function.vm, "native", None)
    return (
        native is not None
        and len(native.fgraph.outputs) == outputs
        and all(is_native(x.type) for x in (*native.fgraph.inputs, *native.fgraph.outputs))
    )


def check_interface() -> None:
    """Raise `TypeError` or `KeyError` if nutpie's private functions or fields have changed."""
    options = ["mode", "compute_grad", "join_expanded", "pymc_initial_point_fn", "var_names"]
    signature(_make_functions).bind(None, **dict.fromkeys(options))
    signature(make_user_data).bind(None, None)
    signature(_prepare_dims_and_coords).bind(None, None, *[None] * _HAS_KEYS)
    newer = ["shared_var_keys", "reparameterized_names"] * _HAS_KEYS
    signature(CompiledPyMCModel).bind(**dict.fromkeys([*_FIELDS, *newer]))


def compile_model(stock: Callable, model: Model, options: Mapping[str, Any]) -> NativeModel | None:
    """Do what `nutpie.compile_pymc_model` does, or return None if only it can serve the options."""
    parameters = signature(stock).parameters
    given = {name: parameters[name].default for name in _OPTIONS if name in parameters}
    given |= options
    backends = [str(given.get(name)).lower() for name in ("backend", "gradient_backend")]
    if backends[0] != "numba" or backends[1] == "jax":
        return None
    if not given.keys().isdisjoint(parameters.keys() - _OPTIONS):
        return None  # Any keyword that nutpie does not name is an option of `numba.cfunc`.
    if given.get("freeze_model"):
        model = freeze_dims_and_data(model)
    strategy, jittered = given["default_initialization_strategy"], given["jitter_rvs"]
    if strategy == "support_point" and jittered is None:
        jittered = set(model.free_RVs)
    initial_point = make_initial_point_fn(
        model=model,
        overrides=given["initial_points"],
        default_strategy=strategy,
        jitter_rvs=jittered,
        return_transformed=True,
    )
    with reuse.offers():
        if strategy == "support_point" and not given["initial_points"]:
            reuse.offer("initial point", model, initial_point)  # nutpie wants one for its shapes.
        return _built(model, _wrap_with_lock(initial_point), given["var_names"])


def _built(model: Model, initial_point: Callable, var_names: Any) -> NativeModel | None:
    """Build a model's functions. Return None if they take more than a point and arrays."""
    n_dim, n_expanded, logp, expand, initial_point, shape_info, *names = _make_functions(
        model,
        mode="NUMBA",
        compute_grad=True,
        join_expanded=True,
        pymc_initial_point_fn=initial_point,
        var_names=var_names,
    )
    if not (_is_callable_natively(logp, 2) and _is_callable_natively(expand, 1)):
        return None
    shared = dict.fromkeys([*logp.get_shared(), *expand.get_shared()])
    keys = {x: f"shared{i}" if _HAS_KEYS else x.name or f"<{i}>" for i, x in enumerate(shared)}
    data = {key: np.array(x.get_value(borrow=True), order="C") for x, key in keys.items()}
    if len(data) < len(keys):
        return None  # nutpie names the variables that share a name.
    for array in data.values():
        array.flags.writeable = False
    dims, coords = _prepare_dims_and_coords(model, shape_info, *names)
    newer: dict[str, Any] = {"shared_var_keys": keys} if _HAS_KEYS else {}
    newer |= {"reparameterized_names": names[0]} if names else {}
    arguments = {
        "compiled_logp_func": Entry("logp"),
        "compiled_expand_func": Entry("expand"),
        "initial_point_func": initial_point,
        "logp_func": logp,
        "expand_func": expand,
        "shared_data": data,
        "user_data": None,
        "n_expanded": n_expanded,
        "shape_info": shape_info,
        "dims": dims,
        "_n_dim": n_dim,
        "_coords": coords,
        "_shapes": dict(zip(shape_info[0], map(tuple, shape_info[2]), strict=True)),
    }
    return NativeModel(**arguments, **newer, keys=keys).bound()
