"""Fit a Scan to inputs that have become statically 1 since it was built."""

from collections.abc import Sequence

from pytensor.graph.basic import Variable
from pytensor.scan.op import Scan
from pytensor.tensor import TensorType

from pytensor_bcast import compat
from pytensor_bcast.analysis.inner import scan_with
from pytensor_bcast.graphs import rebuild
from pytensor_bcast.rewrites.static import declare_ones, remake


def retyped_scan(op: Scan, outer: Sequence[Variable]) -> Scan | None:
    """Return a Scan for the inputs' types, or None if none has become statically 1."""
    if len(outer) != op.n_outer_inputs or not all(isinstance(v, Variable) for v in outer):
        return None
    inputs, outputs = compat.inner_variables(op)
    maps = op.get_oinp_iinp_iout_oout_mappings()
    new = {
        variable: _with_ones(variable, outer[maps["outer_inp_from_inner_inp"][position]])
        for position, variable in enumerate(inputs)
    }
    if all(old is variable for old, variable in new.items()):
        return None
    rebuilt = rebuild(outputs, new, remake)
    inputs, outputs = rebuilt.of(inputs), rebuilt.of(outputs)

    # A state must have its 1s in the same places before and after a step.
    for position, variable in enumerate(inputs):
        if isinstance(variable.type, TensorType):
            for write in maps["inner_out_from_inner_inp"][position]:
                outputs[write] = _like_state(outputs[write], variable)
    return scan_with(op, inputs, outputs)


def _with_ones(inner: Variable, outer: Variable) -> Variable:
    """Return an inner input whose type has the static 1s of the outer one."""
    if not (isinstance(inner.type, TensorType) and isinstance(outer.type, TensorType)):
        return inner
    extra = outer.type.ndim - inner.type.ndim
    if extra not in (0, 1):
        return inner
    pairs = zip(inner.type.shape, outer.type.shape[extra:], strict=True)
    shape = tuple(1 if pair == (None, 1) else pair[0] for pair in pairs)
    return inner if shape == inner.type.shape else inner.type.clone(shape=shape)(inner.name)


def _like_state(result: Variable, state: Variable) -> Variable:
    """Return a step's result with the static 1s of the state that it replaces."""
    for axis, (before, after) in enumerate(zip(state.type.shape, result.type.shape, strict=True)):
        if before == 1 and after not in (1, None):
            raise ValueError(
                f"The scan state {state} has length 1 on axis {axis}, but a step returns length "
                f"{after}. A state cannot change shape: broadcast its initial value to the shape "
                "that a step returns."
            )
    return declare_ones(result, [axis for axis, n in enumerate(state.type.shape) if n == 1])
