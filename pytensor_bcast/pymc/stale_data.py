"""Raise before any compiled function stretches stale data: `eval`, `compile_fn` or a sampler's.

Data are stale if they contradict their own dims, or were forgotten at one row.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.compile.mode import Mode
from pytensor.graph.basic import Variable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.symbols import Length
from pytensor_bcast.ops.lengths import BroadcastError
from pytensor_bcast.pymc import data_history, fixes
from pytensor_bcast.pymc.data_history import LengthHistory, history_of
from pytensor_bcast.pymc.model_registry import model_of, recorded_line
from pytensor_bcast.pymc.potentials import potential_checks
from pytensor_bcast.specialize.source import Source


class _DataAxis(NamedTuple):
    """An axis of a container, or the length of a dim."""

    variable: Variable
    axis: int
    history: LengthHistory

    def error(self, text: str) -> BroadcastError:
        length = self.history["now"][self.axis]
        text = f"`{self.variable.name}` has length {length} on axis {self.axis}, {text}"
        line = recorded_line(self.variable)
        return BroadcastError(text if line is None else f"{text}\n  {line}")

    def contradiction(self) -> BroadcastError | None:
        """Return an error if either the axis or its dim has length 1, and the other has not."""
        if (dim := self.history["dims"][self.axis]) is None:
            return None
        name, length = dim
        if isinstance(length, SharedVariable):
            n = int(length.get_value())
        else:
            n = int(length.eval(mode=Mode("py", "None")))
        own = self.history["now"][self.axis]
        if n == own or 1 not in (n, own):  # Other misfits make nothing stretch.
            return None
        return self.error(f"which is its dim `{name}`, but the dim has length {n}. {fixes.STALE}")

    def forgotten(self, peer: "_DataAxis") -> BroadcastError | None:
        """Return the error for an axis that was left at length 1 when `peer` grew."""
        if not data_history.is_forgotten(self.history, self.axis, peer.history, peer.axis):
            return None
        name, length = describe.operand_name(peer.variable), peer.history["now"][peer.axis]
        return self.error(
            f"and was not updated when `{name}` grew from 1 to {length}. {fixes.FORGOTTEN}"
        )


def _data_axes(source: Source, length: Length) -> Iterator[_DataAxis]:
    """Yield the containers and dims that a length is the broadcast of."""
    for atom in source.scope.symbols.each_atom(length.atoms):
        if atom.kind in ("axis", "item"):
            variable, axis = source.variables[atom.source[0]], atom.source[1] or 0
            history = history_of(variable) if isinstance(variable, SharedVariable) else None
            if history is not None and history["is_dim"] == (atom.kind == "item"):
                yield _DataAxis(variable, axis, history)


def monitor(source: Source, inputs: Mapping[int, Any]) -> bool:
    """Raise if a call would stretch stale data. Return True if no call can until they change."""
    values, is_clear = source.guard.evaluate(inputs), True
    contradictions: dict[tuple[Variable, int], BroadcastError | None] = {}
    for constraint in source.guard.stretching:
        if constraint.in_branch:
            continue  # A log-density checks those in the graph.
        axes = [each for length in constraint.lengths for each in _data_axes(source, length)]
        for each in axes:
            if each[:2] not in contradictions:
                contradictions[each[:2]] = each.contradiction()
        found = [contradictions[each[:2]] for each in axes]
        found += [each.forgotten(peer) for each in axes for peer in axes]
        if (error := next(filter(None, found), None)) is not None:
            operands = constraint.lengths[0 if constraint.check.stretches else 1 :]
            is_long = any(values[length] != 1 for length in constraint.lengths)
            if is_long and any(
                values[n] == 1 and source.scope.symbols.is_decided(n) for n in operands
            ):
                raise error
            is_clear = False
    _warn_of_potentials(source)
    return is_clear


def _warn_of_potentials(source: Source) -> None:
    """Give the warning that the model's log-density would give if it were built now."""
    if any(hasattr(node.outputs[0].tag, "value_at") for node in source.scope.order):
        if (model := model_of(source.variables) or Model.get_context(False)) is not None:
            potential_checks(model, model.potentials)
