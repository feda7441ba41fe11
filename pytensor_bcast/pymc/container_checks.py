"""Add checks to a log-density that refuse to stretch a stale container along its own dim.

Unlike the test before each call in `stale_data.py`, they are part of the graph. So they also act in
a branch of `ifelse`, in nutpie's compiled code, and after the data have become constants.
"""

from collections.abc import Iterator, Sequence

from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import applys_between

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.ops.lengths import as_length, literal
from pytensor_bcast.pymc.fixes import STALE
from pytensor_bcast.pymc.model_registry import line_of
from pytensor_bcast.pymc.shapes import has_draws
from pytensor_bcast.pymc.stretch_checks import Checks, GraphLengths, unstretched, with_checks
from pytensor_bcast.rewrites.draws import without_draws


def _declared(model: Model) -> Iterator[tuple[str, Variable, int, str]]:
    """Yield the name, the variable, the axis and the dim of each container's or value's axis."""
    for name, dims in model.named_vars_to_dims.items():
        variable = model.named_vars[name]
        holder = model.rvs_to_values.get(variable, variable)
        if isinstance(variable, SharedVariable) or holder is not variable:
            transform = model.rvs_to_transforms.get(variable)
            # A transform may change the support's axes.
            changed = 0 if transform is None else getattr(transform, "ndim_supp", None)
            if changed is None:
                changed = getattr(variable.owner.op, "ndim_supp", len(dims))
            for axis, dim in enumerate(dims[: len(dims) - changed]):
                if dim is not None and hasattr(holder.type, "shape") and axis < holder.type.ndim:
                    yield name, holder, axis, dim


def _dim_length(model: Model, dim: str) -> Variable | None:
    """Return a dim's length as a log-density can compute it, or None if that takes a draw."""
    [length] = without_draws([as_length(model.dim_lengths[dim])])
    if has_draws(length):
        [length] = model.replace_rvs_by_values([length])
    return None if has_draws(length) else length


def with_container_checks(model: Model, terms: Sequence[Variable]) -> list[Variable]:
    """Return log-density terms that raise if they would stretch something along its own dim."""
    declared = list(_declared(model))
    if not any(holder.type.shape[axis] is None for _, holder, axis, _ in declared) or not any(
        isinstance(v, SharedVariable) for v in model.named_vars.values()
    ):
        return list(terms)
    dims = {dim: _dim_length(model, dim) for dim in dict.fromkeys(each[3] for each in declared)}
    readable = [length for length in dims.values() if length is not None]
    lengths = GraphLengths([*terms, *(holder for _, holder, _, _ in declared), *readable])
    on_dim: dict[str, dict[Length, str]] = {dim: {} for dim in dims}
    data_on_dim: dict[str, set[Length]] = {dim: set() for dim in dims}
    for name, holder, axis, dim in declared:
        on_dim[dim].setdefault(lengths.of(holder, axis), f"`{literal(name)}`")
        if holder is model.named_vars[name]:
            data_on_dim[dim].add(lengths.of(holder, axis))
    own_lengths = {dim: lengths.scope.scalar(n) for dim, n in dims.items() if n is not None}
    for dim, length in own_lengths.items():
        on_dim[dim].setdefault(length, "the dim")

    results = []
    for term in terms:
        checks: Checks = []
        nodes = set(applys_between([], [term]))
        for name, holder, axis, dim in declared:
            own, is_data = lengths.of(holder, axis), holder is model.named_vars[name]
            start = (
                f"`{literal(name)}` has length {{0}} on axis {axis}, which is its dim "
                f"`{literal(dim)}`, but"
            )
            for region, atom in lengths.meetings(own, nodes):
                if not is_data and atom not in data_on_dim[dim]:
                    continue  # The value's own term reports it, or it is a parameter here.
                if atom in on_dim[dim]:
                    message = f"{start} {on_dim[dim][atom]} has length {{1}}. {STALE}"
                    others = [lengths.scalar(atom)]
                elif own_lengths.get(dim, own) is not own:
                    message = f"{start} the dim has length {{1}}. {STALE}"
                    others = [dims[dim], lengths.scalar(atom)]
                else:
                    continue
                message = describe.located(message, line_of(model, model.named_vars[name]))
                found = unstretched(message, lengths.scalar(own), *others)
                checks += [(region, check) for check in found]
        results.append(with_checks(term, checks))
    return results
