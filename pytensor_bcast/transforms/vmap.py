"""`vmap`: check the arguments, trace the function on one example, and batch its graph."""

import inspect
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import wraps
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
from pytensor import config
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.tensor.type import TensorType, float_dtypes

from pytensor_bcast.batching.batch_axis import as_result, batch_length, is_batched, stretched
from pytensor_bcast.batching.interpreter import batch_graph
from pytensor_bcast.batching.traversal import downstream, is_rng, outputs_of
from pytensor_bcast.transforms import trees
from pytensor_bcast.transforms.tracing import Trace, as_variable, is_integer
from pytensor_bcast.transforms.trees import T, Tree
from pytensor_bcast.transforms.xtensors import dims_of, is_named, named, unnamed


class _Mapped(NamedTuple):
    """A mapped argument."""

    label: str
    #: The argument, with the mapped axis first.
    rows: Variable
    #: One row of it.
    example: Variable
    #: What the function gets: that row, with any names that its axes have.
    argument: Variable
    #: The name of the mapped axis, for an xtensor.
    dim: str | None


def _check_axes(axes: object, what: str) -> None:
    if not all(is_integer(a) and not isinstance(a, Variable) for a in trees.leaves(axes)):
        raise TypeError(
            f"vmap: {what} must be an int, None, or a tuple, list or dict of them, not {axes!r}."
        )


def _check_axis_size(axis_size: int | Variable | None) -> None:
    if axis_size is not None and not is_integer(axis_size):
        raise TypeError(f"vmap: axis_size must be an integer scalar, not {axis_size!r}.")
    if axis_size is not None and not isinstance(axis_size, Variable) and axis_size < 0:
        raise ValueError(f"vmap: axis_size must not be negative, but is {axis_size}")


def _argument_names(fn: Callable[..., object], count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(fn).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    return [f"{i} ({names[i]})" if i < len(names) else str(i) for i in range(count)]


def _map_argument(value: Any, axis: int, path: str) -> _Mapped:
    dims = list(value.type.dims) if is_named(value) else None
    variable = as_variable(unnamed(value), f"vmap: mapped argument {path}")
    name = f"argument {path}" + (f", the variable {variable.name!r}," if variable.name else "")
    if is_rng(variable):
        raise TypeError(
            f"vmap: {name} is a random generator, which cannot be mapped. Pass None in in_axes: "
            "draws from a shared generator are independent for each example."
        )
    ndim = variable.type.ndim
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"vmap: {name} has {ndim} dimensions, so it cannot be mapped over axis {axis}. To "
            "share it between the examples, pass None in in_axes."
        )
    rows = pt.moveaxis(pt.as_tensor(variable), axis, 0)
    example = TensorType(rows.type.dtype, rows.type.shape[1:])(variable.name)
    dim = None if dims is None else dims.pop(axis)
    return _Mapped(f"the length of axis {axis} of {name}", rows, example, named(example, dims), dim)


def _share_argument(value: Any, replace: dict[Variable, Variable]) -> Any:
    """Return a placeholder for a shared argument, so that its gradient excludes other uses."""
    if isinstance(value, float | np.ndarray):
        value = as_variable(value, "vmap: a shared array")
    if is_named(value):
        return named(_share_argument(unnamed(value), replace), dims_of(value))
    if not isinstance(value, Variable) or not isinstance(value.type, TensorType):
        return value
    if isinstance(value, Constant):
        stand_in = type(value)(value.type, value.data, value.name)
    else:
        stand_in = value.type(value.name)
    replace[stand_in] = value
    return stand_in


def _has_narrow_floats(trace: Trace) -> bool:
    """Whether a graph has floats narrower than `floatX`, other than literals and their results."""
    outputs = [leaf for leaf in trees.leaves(trace.result) if isinstance(leaf, Variable)]
    narrow = float_dtypes[: float_dtypes.index(config.floatX)]
    data = [v for v in graph_inputs(outputs) if not isinstance(v, Constant) or np.size(v.data) > 1]
    data += outputs_of(downstream(toposort(outputs), data))
    return any(getattr(variable.type, "dtype", None) in narrow for variable in data)


def _trace(
    call: Callable[[Sequence[object]], Trace], stand_ins: Sequence[object], given: Sequence[object]
) -> Trace:
    """Trace a function so that its shared Python floats promote as they do for one example.

    Floats are first passed as constants, which keep their precision and can be differentiated for.
    But a constant widens float32 where a Python number would not, so a function that computes in
    float32 is traced again with the numbers themselves.

    That second attempt may fail with any exception, since the user's code may need a variable
    there. The outcome of the first attempt then stands.
    """
    if float not in map(type, given):
        return call(stand_ins)
    numbers = [
        old if type(old) is float else new for old, new in zip(given, stand_ins, strict=True)
    ]
    try:
        trace = call(stand_ins)
    except (TypeError, ValueError):
        # A loop or a branch may have refused the widened dtype.
        with suppress(Exception):
            return call(numbers)
        raise
    if _has_narrow_floats(trace):
        with suppress(Exception):
            return call(numbers)
    return trace


def _place(new: Variable, old: Variable, axis: int | None, path: str, size: Variable) -> Variable:
    """Put a result's batch axis where `out_axes` says."""
    if is_rng(old):
        return new
    if axis is None:
        if is_batched(new, old):
            raise ValueError(
                f"vmap: out_axes is None for {path}, but it differs between the examples. Give "
                "it an axis."
            )
        return new
    ndim = old.type.ndim + 1
    if not -ndim <= axis < ndim:
        raise ValueError(
            f"vmap: out_axes is {axis} for {path}, which has {ndim} dimensions with the batch axis."
        )
    return pt.moveaxis(as_result(new, old, size), 0, axis)


def _name(
    result: Variable, dims: Sequence[str] | None, axis: int | None, mapped: Sequence[_Mapped]
) -> Variable:
    """Make a result an xtensor again. Its batch axis is named after the mapped dim."""
    if dims is None or axis is None:
        return named(result, dims)
    found = {argument.dim for argument in mapped if argument.dim is not None}
    if len(found) != 1 or found & set(dims):
        raise TypeError(
            f"vmap: a result has the dims {dims}, so its batch axis needs one further name, but "
            f"the mapped axes are named {sorted(found)}. Return its `.values`."
        )
    axis %= len(dims) + 1
    return named(result, (*dims[:axis], *found, *dims[axis:]))


def vmap(
    fn: Callable[..., T],
    in_axes: Tree[int] = 0,
    out_axes: Tree[int] = 0,
    *,
    axis_size: int | Variable | None = None,
) -> Callable[..., T]:
    """Map a function of symbolic variables over an axis of its arguments.

    The result is the stack of the function's results on each example. A gradient taken inside
    `fn` is therefore per example, and a draw made inside it is independent for each.

    Parameters
    ----------
    fn : callable
        Takes and returns tensors, or tuples, lists and dicts of them.
    in_axes : int, None or sequence
        The axis to map, for all positional arguments or for each. None shares an argument between
        the examples. An entry may be nested like its argument. Keyword arguments are mapped over
        axis 0. A mapped axis of length 1 is stretched to the length of the others.
    out_axes : int, None or sequence
        Where the batch axis goes, in all results or in each. None returns, without a batch axis,
        a result that the examples share.
    axis_size : int or integer scalar, optional
        The length of the batch. It is needed only when no argument is mapped.

    Returns
    -------
    callable
        The batched function.

    Raises
    ------
    ValueError
        If mapped axes differ in length, or a result's shape differs between the examples.

    Examples
    --------
    >>> import pytensor.tensor as pt
    >>> x, w = pt.vector("x"), pt.scalar("w")
    >>> slopes = vmap(lambda x, w: pt.grad(w * x**2, w), in_axes=(0, None))(x, w)
    >>> slopes.eval({x: [1.0, 2.0, 3.0], w: 5.0}, on_unused_input="ignore")
    array([1., 4., 9.])
    """
    if not callable(fn):
        raise TypeError(f"vmap: fn must be a function of one example, not {fn!r}.")
    _check_axes(in_axes, "in_axes")
    _check_axes(out_axes, "out_axes")
    _check_axis_size(axis_size)

    @wraps(fn, updated=())
    def batched(*args: object, **kwargs: object) -> T:
        names = _argument_names(fn, len(args))
        found = [
            leaf for name, arg in zip(names, args, strict=True) for leaf in trees.flatten(arg, name)
        ]
        found += [
            leaf for key in sorted(kwargs, key=repr) for leaf in trees.flatten(kwargs[key], key)
        ]
        axes = trees.spread(in_axes, args, "vmap: in_axes", "args")
        axes += [0] * (len(found) - len(axes))

        replace: dict[Variable, Variable] = {}
        mapped, stand_ins = [], []
        for (path, value), axis in zip(found, axes, strict=True):
            if axis is None:
                stand_ins.append(_share_argument(value, replace))
            else:
                mapped.append(_map_argument(value, axis, path))
                stand_ins.append(mapped[-1].argument)
        size = batch_length([(each.label, each.rows) for each in mapped], axis_size)
        replace.update({argument.example: stretched(argument.rows, size) for argument in mapped})

        def call(leaves: Sequence[object]) -> Trace:
            core_args, core_kwargs = trees.unflatten((args, kwargs), leaves)
            return Trace(fn, *core_args, **core_kwargs)

        trace = _trace(call, stand_ins, [value for _, value in found])
        results = trees.flatten(trace.result, "result")
        places = trees.spread(out_axes, trace.result, "vmap: out_axes", "result")
        outputs = [as_variable(value, f"vmap: {path}") for path, value in results]

        def batch(variables: list[Variable]) -> dict[Variable, Variable]:
            found = batch_graph(variables, replace, size, trace.is_own, check_at_run_time=True)
            return dict(zip(variables, found, strict=True))

        placed = [
            _name(_place(new, old, axis, path, size), dims, axis, mapped)
            for new, old, axis, dims, (path, _) in zip(
                trace.replace_in(outputs, batch), outputs, places, trace.dims, results, strict=True
            )
        ]
        return trees.unflatten(trace.result, placed)

    return batched
