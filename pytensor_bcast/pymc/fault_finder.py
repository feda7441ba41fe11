"""Judge each place of a model, and word what is wrong there."""

from collections.abc import Hashable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from typing import TYPE_CHECKING

from pymc.distributions import multivariate
from pymc.distributions.mixture import MixtureRV
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add
from pytensor.tensor.random.basic import DirichletRV, MultinomialRV
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast import compat
from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.messages import input_names
from pytensor_bcast.ops.lengths import LengthCheck
from pytensor_bcast.pymc import axes, data_history, wording
from pytensor_bcast.pymc.axes import Axis, Misfit
from pytensor_bcast.pymc.dim_names import BLACK_BOXES, Meeting, ModelAxes, Step
from pytensor_bcast.pymc.fault_kinds import Fault, Kind
from pytensor_bcast.pymc.index_data import index_values
from pytensor_bcast.pymc.matrices import WITH_MATRIX, feeding, matrix_length, matrix_parameters
from pytensor_bcast.pymc.model_lines import line_of
from pytensor_bcast.pymc.stretched_draws import _stretched_draws
from pytensor_bcast.pymc.wording import length_of, name_of, source_of

if TYPE_CHECKING:
    from pymc import Model


def own_nodes(model: "Model", variables: Sequence[Variable]) -> set[Apply]:
    """Return the nodes behind some variables, as far back as other random variables."""
    others = set(model.basic_RVs) - set(variables)
    return {v.owner for v in ancestors(variables, others) if v.owner and v not in others}


def all_faults(model: ModelAxes) -> list[Fault]:
    """Return the faults at every place where they show, in the order of the model."""
    finder, found = _Finder(model), []
    for step in model.steps:
        if step.is_certain:
            with suppress(NotImplementedError):  # An index that cannot be read.
                found += finder.at(step)
    for rv in model.model.basic_RVs:
        found += [*finder.copies(rv), *finder.observed(rv)]
    found += finder.misfits()
    order = {name: i for i, name in enumerate(model.model.named_vars)}
    containers = {variable.name for variable in model.model.data_vars}
    return sorted(found, key=lambda f: (f.variable in containers, order[f.variable]))


_WITH_CATEGORIES = (DirichletRV, MultinomialRV, multivariate.DirichletMultinomialRV)

_MATRIX_FIX = (
    "A covariance, precision or kernel matrix never stretches. Build it at its full size, as in "
    "`variance * pt.eye(n)`."
)
_WEIGHTS_FIX = "Give one for each, or the density would not integrate to 1."
_OLD_OUTCOME = (
    "Give one observation for each entry. To predict for new predictors, give the likelihood their "
    "`dims`, or a `shape` such as `shape=mu.shape`: without either, it keeps the shape of the old "
    "outcome."
)
_PREDICTING = (
    "To predict for new rows while the old outcome stays, pass `predictions=True` to "
    "`pm.sample_posterior_predictive`."
)
_COLUMN = "A column of shape (n, 1) does not match a vector of shape (n,): flatten it."


def _update(misfit: Misfit) -> str:
    if not misfit.is_data:
        return f"Give `{misfit.name}` the length of its dim `{misfit.dim}`."
    return (
        f"`{misfit.name}` has length {misfit.length} on axis {misfit.axis}, but its dim "
        f"`{misfit.dim}` has length {misfit.dim_length}. Update everything on this dim with "
        "`pm.set_data`, or drop the `dims` of data that is meant to broadcast."
    )


class _Finder:
    def __init__(self, model: ModelAxes) -> None:
        self.axes, self.model = model, model.model
        self.data = {model.scope.inputs[i]: value for i, value in model.given.items()}
        #: The distributions that have a fault. What follows inside them says nothing new.
        self._failed: set[Step] = set()

    @cached_property
    def _in_potentials(self) -> set[Apply]:
        return own_nodes(self.model, self.model.potentials)

    @cached_property
    def _in_covariances(self) -> set[Variable]:
        nodes = [step.node for step in self.axes.steps]
        matrices = [n.inputs[i] for n in nodes for i, core in matrix_parameters(n) if core[1:]]
        cholesky = (n for n in nodes if describe.operation_name(n) == "cholesky")
        return feeding(self.axes, [*matrices, *(n.inputs[0] for n in cholesky)])

    def _fault(
        self, kind: Kind, at: Step | Variable, pair: Sequence[Axis], problem: str, fix: str
    ) -> Fault:
        if isinstance(at, Step):
            owner, line, node = at.owner, wording.line_at(self.axes, at), at.outermost.node
        else:
            owner, line, node = at, line_of(self.model, at), None
        # The same variables clash wherever they meet. Arrays without names are told by the place.
        cause: Hashable = frozenset((a.names[:1] or a.dim or owner, a.length) for a in pair)
        if misfits := [axis.misfit for axis in pair if axis.misfit]:
            cause = misfits[0] if misfits[0].is_data else misfits[0].name
        elif isinstance(at, Step) and owner in self.model.potentials and wording.is_in_density(at):
            cause = owner  # A density meets its value's lengths many times.
        dims, lengths = tuple(a.dim for a in pair), tuple(a.length for a in pair)
        return Fault(kind, self.axes.names[owner], dims, lengths, line, problem, fix, cause, node)

    def at(self, step: Step) -> list[Fault]:
        if step.parent is not None and step.outermost in self._failed:
            return []
        found = [*self._matrices(step), *self._weights(step), *self._indices(step)]
        found += [*self._shapes(step), *self._density(step)]
        for meeting in step.meetings:
            found += self._clash(step, meeting) if meeting.clash else self._stale(step, meeting)
        if found:
            self._failed.add(step.outermost)
        return found

    def _clash(self, step: Step, meeting: Meeting) -> Iterator[Fault]:
        if (pair := meeting.clash) is None:
            return
        first, second = (f"{name_of(step, meeting, a)} has {length_of(a)}" for a in pair)
        misfit = pair[0].misfit or pair[1].misfit
        if meeting.target is not None and isinstance(step.node.op, RandomVariable):
            problem = (
                f"on axis {meeting.position}, it has {length_of(pair[0])}"
                f"{source_of(pair[0])}, but its parameter {second}"
            )
            yield self._fault(Kind.SIZE, step, pair, problem, self._size_fix(step, *pair))
            return
        kind, fix = Kind.LENGTHS, "Give them one length, or index one of them to match the other."
        if misfit is not None:
            fix = _update(misfit)
        elif 1 in (pair[0].length, pair[1].length) and self._is_about_matrix(step):
            kind, fix = Kind.MATRIX, _MATRIX_FIX
        elif meeting.strict and 1 in (pair[0].length, pair[1].length):
            fix = "Nothing stretches on this axis. Give them one length."
        elif not meeting.strict and meeting.target is None:
            fix += " If they belong on different axes, add an axis with `[:, None]`."
        problem = f"in {wording.operation(step)}, on axis {meeting.position}, {first}, but {second}"
        yield self._fault(kind, step, pair, problem, fix)

    def _is_about_matrix(self, step: Step) -> bool:
        """Whether a node solves with a square matrix, or fits a distribution's mean to one."""
        if any(len(c) == 2 and c[0] == c[1] for c in axes.core_labels(step.node)):
            return True
        op = getattr(step.owner.owner, "op", None)
        return isinstance(op, WITH_MATRIX) and wording.is_in_density(step)

    def _size_fix(self, step: Step, size: Axis, parameter: Axis) -> str:
        if parameter.misfit:
            return _update(parameter.misfit)
        if step.owner not in self.model.observed_RVs:
            return "Give it the `dims` or `shape` of its parameters, or index them to match."
        if size.length == 1 and step.owner.type.ndim > 1:
            return _COLUMN
        if self.axes.dims_of(step.owner) and not size.names:
            return "Index the parameter to match, or update its data with `pm.set_data`."
        return _OLD_OUTCOME

    def _stale(self, step: Step, meeting: Meeting) -> Iterator[Fault]:
        long = meeting.result
        for short in meeting.stretched:
            misfit = short.misfit or (long.misfit if short.dim and short.dim == long.dim else None)
            if misfit is not None and misfit.is_data and (short.dim or not short.declared):
                problem = (
                    f"in {wording.operation(step)}, on axis {meeting.position}, "
                    f"{name_of(step, meeting, short)} has {length_of(short)}, and would stretch to "
                    f"length {long.length}{source_of(long)}, which would hide stale data"
                )
                outcome = getattr(self.model.rvs_to_values.get(step.owner), "name", None)
                is_outcome = misfit is not short.misfit and misfit.name == outcome
                fix = _OLD_OUTCOME if is_outcome else _update(misfit)
                if not self._is_declared(short):
                    yield self._fault(Kind.STALE, step, (short, long), problem, fix)
            elif (name := self._forgotten(short, long)) is not None:
                problem = (
                    f"in {wording.operation(step)}, on axis {meeting.position}, `{name}` has "
                    f"length 1, and was not updated when the other data grew to "
                    f"{length_of(long)}{source_of(long)}"
                )
                yield self._fault(Kind.STALE, step, (short, long), problem, data_history.FIX)

    def _forgotten(self, short: Axis, long: Axis) -> str | None:
        """Return the name of a container behind `short` that was left at 1 when `long` grew."""
        named = self.model.named_vars
        sources = [*map(named.get, long.names), self.model.dim_lengths.get(long.dim)]
        peers = [
            (history, axis)
            for history in filter(None, map(data_history.history_of, sources))
            for axis, n in enumerate(history["now"])
            if n == long.length
        ]
        for name in short.names:
            if (own := data_history.history_of(named.get(name))) is not None:
                axes = range(len(own["now"]))
                if any(data_history.is_forgotten(own, i, *peer) for i in axes for peer in peers):
                    return name
        return None

    def _is_declared(self, axis: Axis) -> bool:
        """Whether the user fixed a length. Freezing a container does not count."""
        frozen = (self.model.named_vars[name] for name in axis.names)
        return axis.declared and not any(
            isinstance(v, Constant) and v in self.model.data_vars for v in frozen
        )

    def _matrices(self, step: Step) -> Iterator[Fault]:
        node = step.node
        first: dict[str, Axis] = {}
        pairs: list[tuple[Axis, Axis]] = []
        for i, labels in matrix_parameters(node):
            for label, axis in zip(labels[::-1], step.inputs[i][::-1], strict=False):
                # The mean may stretch, and a matrix may not.
                if len(set(labels)) < len(labels) or axis.length != 1:
                    pairs.append((axis, first.setdefault(label, axis)))
        if (n := matrix_length(step)) is not None and step.inputs[2][-1].length != 1:
            pairs.append((Axis(n), step.inputs[2][-1]))
        if isinstance(getattr(node.op, "scalar_op", None), Add) and len(step.meetings) > 1:
            for own in step.inputs:
                if all(a.length == 1 and not a.declared for a in own[-2:]):
                    if node.outputs[0] in self._in_covariances:
                        pairs.append((own[-1], step.meetings[-1].result))
        for matrix, other in pairs:
            if None not in (matrix.length, other.length) and matrix.length != other.length:
                problem = (
                    f"its matrix has {length_of(matrix)}{source_of(matrix)}, but must match "
                    f"{length_of(other)}{source_of(other)}"
                )
                yield self._fault(Kind.MATRIX, step, (matrix, other), problem, _MATRIX_FIX)
                return

    def _weights(self, step: Step) -> Iterator[Fault]:
        if not isinstance(step.node.op, MixtureRV) or not step.inputs[1]:
            return
        _, (*_, weights), *components = step.inputs
        count = Axis(len(components))
        if len(components) == 1:
            count = components[0][-step.node.op.ndim_supp - 1]
        if count.length not in (1, None) and weights.length not in (None, count.length):
            if weights.length != 1 or not self._is_declared(weights):
                name = describe.operand_name(step.node.inputs[1])
                problem = (
                    f"the mixture weights `{name}` have {length_of(weights)}, but there are "
                    f"{count.length} components{source_of(count)}"
                )
                yield self._fault(Kind.WEIGHTS, step, (weights, count), problem, _WEIGHTS_FIX)

    def _indices(self, step: Step) -> Iterator[Fault]:
        node, found = step.node, []
        if isinstance(node.op, (*compat.INDEX_READS, *compat.INDEX_WRITES)):
            found = axes.indexed_axes(node)
        elif type(node.op).__name__ == "Index" and hasattr(node.inputs[0].type, "dims"):
            found = [(i, v) for i, v in enumerate(node.inputs[1:]) if hasattr(v.type, "dtype")]
        if 0 in (axis.length for axis in step.outputs[0]) and found:
            return
        for position, index in found:
            if not isinstance(index, Variable):
                continue
            axis, own = step.inputs[0][position], step.inputs[node.inputs.index(index)]
            if axis.length is None or (step.parent is not None and not axis.names):
                continue
            if axes.is_mask(index):
                if not own or own[0].length in (None, axis.length):
                    continue
                other, what = own[0], f"has {length_of(own[0])}"
                fix = "Give the mask one entry for each element."
            else:
                entries = index_values(step, index, self.data)
                if entries is None or not entries.size:
                    continue
                low, high = int(entries.min()), int(entries.max())
                if -axis.length <= low and high < axis.length:
                    continue
                other = Axis(names=(describe.operand_name(index),))
                what = f"holds {high if high >= axis.length else low}"
                fix = (
                    f"Indices count from 0 to {axis.length - 1}. Recode them, as `pandas.factorize`"
                    " does, or give the indexed variable an entry for each."
                )
            inner = input_names(step.scope)
            x, by = (describe.operand_name(v, inner) for v in (node.inputs[0], index))
            problem = (
                f"the index `{by}` {what}, but `{x}` has {length_of(axis)}, on axis {position}"
            )
            yield self._fault(Kind.INDEX, step, (axis, other), problem, fix)

    def _shapes(self, step: Step) -> Iterator[Fault]:
        """Yield the faults of the Ops that are told a shape, or that check one."""
        node, scope = step.node, step.scope
        if isinstance(node.op, LengthCheck):
            found = [self.axes.value(scope.scalar(v)) for v in node.inputs]
            lengths = [n for n in found if n is not None]
            follows = step.parent is not None or self._failed
            if lengths == found and node.op.fold(lengths) is None and not follows:
                problem = node.op.message.format(*lengths).partition('\n  File "')[0].rstrip(".")
                yield self._fault(Kind.LENGTHS, step, list(map(Axis, lengths)), problem, "")
        if step.impossible is not None:
            problem = (
                f"`{describe.operand_name(node.inputs[0])}` has shape "
                f"{tuple(axis.length for axis in step.inputs[0])}, and cannot be given the shape "
                f"{step.impossible}"
            )
            fix = "Take the shape from the data, or give data that fits it."
            yield self._fault(Kind.LENGTHS, step, step.inputs[0], problem, fix)

    def _density(self, step: Step) -> Iterator[Fault]:
        if not (dim := step.doubled_dim) or step.outermost.node not in self._in_potentials:
            return
        if not wording.is_in_density(step):
            return
        for meeting in step.meetings:
            for short in meeting.stretched:
                if meeting.result.dim == dim and not self._is_declared(short):
                    problem = (
                        f"{name_of(step, meeting, short)} has {length_of(short)}, on axis "
                        f"{meeting.position}, and the density would stretch it to length "
                        f"{meeting.result.length}. That puts the dim `{dim}` on two axes, so that "
                        "each value is scored against every parameter"
                    )
                    yield self._fault(Kind.DENSITY, step, (short, meeting.result), problem, _COLUMN)

    def copies(self, rv: Variable) -> Iterator[Fault]:
        """Yield the broadcasts of a draw behind a variable whose density PyMC derives."""
        if rv.owner is None or isinstance(rv.owner.op, RandomVariable):
            return
        valued = self.model.rvs_to_values
        for constraint, _, own in _stretched_draws(self.axes.scope, [rv], valued, ()):
            n = self.axes.value(constraint.result)
            if own.kind != "constant" and self.axes.value(own) == 1 and n not in (1, None):
                if not constraint.in_branch:
                    problem = (
                        f"a draw has length 1 on axis {constraint.axis}, and "
                        f"{describe.operation_name(constraint.node)} would stretch it to length "
                        f"{n}, but copies of one draw are not independent"
                    )
                    fix = "Give that distribution the full `shape`."
                    yield self._fault(Kind.COPIES, rv, (Axis(1), Axis(n)), problem, fix)

    def _support_fault(self, rv: Variable, position: int) -> tuple[Kind, str] | None:
        """Return the kind and the fix, if a variable has an axis from a matrix or from weights."""
        op = getattr(rv.owner, "op", None)
        if position < rv.type.ndim - (getattr(op, "ndim_supp", 0) or 0):
            return None
        if isinstance(op, WITH_MATRIX):
            return Kind.MATRIX, _MATRIX_FIX
        if isinstance(op, _WITH_CATEGORIES):
            return Kind.WEIGHTS, f"Its parameter has one entry for each category. {_WEIGHTS_FIX}"
        return None

    def _is_short_mean(self, rv: Variable, position: int, wanted: Axis) -> bool:
        """Whether a variable's last axis has a mean of length 1, and a matrix that fits."""
        if position != rv.type.ndim - 1 or self.axes.of(rv)[position].length != 1:
            return False
        steps = (step for step in self.axes.steps if step.node is rv.owner)
        return any(matrix_length(step) == wanted.length for step in steps)

    def observed(self, rv: Variable) -> Iterator[Fault]:
        """Yield the axes on which observed data does not fit its variable."""
        if rv not in self.model.observed_RVs:
            return
        dims = self.axes.dims_of(rv)
        for position, (own, data) in enumerate(self.axes.with_data(rv)):
            if None in (own.length, data.length) or own.length == data.length:
                continue
            if self._is_short_mean(rv, position, data):
                continue
            kind, fix = Kind.OBSERVED, "Give one observation for each entry."
            if own.length == 1 and (support := self._support_fault(rv, position)):
                kind, fix = support
            elif not (dims and dims[position]) and (
                own.length == 1
                or (data.length == 1 and self._is_declared(data))
                or (data.length != 1 and isinstance(rv.owner.op, BLACK_BOXES))
            ):
                continue
            elif data.length == 1 and rv.type.ndim > 1:
                fix = f"Observed data never stretches. {fix} {_COLUMN}"
            elif data.names:
                fix += f" Update `{data.names[0]}` with `pm.set_data` before fitting. {_PREDICTING}"
            elif dims and dims[position]:
                fix += f" {_PREDICTING}"
            problem = (
                f"on axis {position}, its observed data{source_of(data)} has {length_of(data)}, "
                f"but its distribution has {length_of(own)}"
            )
            yield self._fault(kind, rv, (data, own), problem, fix)

    def misfits(self) -> Iterator[Fault]:
        """Yield the axes of the model's variables that are not as long as their dims."""
        model = self.model
        observed = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
        for variable, position, axis, dim in self.axes.declarations:
            if None in (axis.length, dim.length) or axis.length == dim.length:
                continue
            own = self.axes.of(variable)[position]
            kinds, fix = [Kind.DIMS], "Declare the `dims` that it has, or index it to match."
            if variable in model.potentials:
                continue  # Nothing records a potential.
            if variable in model.observed_RVs and self._is_short_mean(variable, position, dim):
                continue
            if variable in model.data_vars:
                kinds = [Kind.OBSERVED if variable in observed else Kind.DATA]
                fix = "Update everything on this dim with `pm.set_data`, or drop these `dims`."
                fix += f" {_PREDICTING}" if variable in observed else ""
            elif axis.misfit and axis.misfit.is_data:
                kinds += [Kind.STALE if axis.length == 1 else Kind.LENGTHS]
                fix = _update(axis.misfit)
            elif support := self._support_fault(variable, position):
                kinds, fix = [support[0], Kind.DIMS], support[1]
            elif axis.dim is not None and axis.dim in self.axes.dims_of(variable):
                fix = f"That axis is on `{axis.dim}`: transpose it, or reorder its `dims`."
            elif axis.length == 1:
                fix = "Declare the `dims` that it has, or stretch it with `pt.broadcast_to`."
            problem = (
                f"it has length {axis.length} on axis {position}{source_of(axis)}, but is declared "
                f"on the dim `{dim.dim}`, which has length {dim.length}"
            )
            for kind in kinds:
                yield self._fault(kind, variable, (own, dim), problem, fix)
