"""Find shape errors in a model and build their messages."""

from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from functools import cached_property
from math import prod
from typing import TYPE_CHECKING

import numpy as np
from pymc.data import MinibatchOp
from pymc.distributions.mixture import MixtureRV
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add
from pytensor.scan.op import Scan
from pytensor.tensor import linalg
from pytensor.tensor.basic import ScalarFromTensor
from pytensor.tensor.elemwise import CAReduce, DimShuffle, Elemwise
from pytensor.tensor.random.op import RandomVariable

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.describe import Author
from pytensor_bcast.analysis.evaluator import UnknownValue
from pytensor_bcast.analysis.findings import FAILS, Finding, Kind
from pytensor_bcast.analysis.sites import Operand
from pytensor_bcast.graphs import op_of, scalar_op_of
from pytensor_bcast.indexing import INDEX_OPS, Indexing, is_mask
from pytensor_bcast.ops.lengths import LengthCheck
from pytensor_bcast.pymc import axes, data_history, fixes
from pytensor_bcast.pymc.axes import PASSING, Axis, Misfit
from pytensor_bcast.pymc.model_axes import BLACK_BOXES, Meeting, ModelAxes, ModelVisit
from pytensor_bcast.pymc.parameter_checks import Support, supports
from pytensor_bcast.pymc.stretched_draws import random_operands

if TYPE_CHECKING or hasattr(linalg, "Cholesky"):
    from pytensor.tensor.linalg import Cholesky
else:  # PyTensor 2.38.
    from pytensor.tensor.slinalg import Cholesky


def indices(visit: ModelVisit) -> Iterator[tuple[int, Variable]]:
    """Yield a node's integer indices and masks, each after the first axis that it takes."""
    node = visit.node
    if isinstance(node.op, INDEX_OPS):
        with suppress(NotImplementedError):  # PyTensor 2.38 has indices that cannot be decoded.
            found = Indexing.of(node).indices
            yield from ((taken.start, key) for key, taken in found if isinstance(key, Variable))
    elif node.inputs and hasattr(node.inputs[0].type, "dims"):
        from pytensor.xtensor.indexing import Index  # Importing xtensor may warn.

        if isinstance(node.op, Index):
            yield from ((i, v) for i, v in enumerate(node.inputs[1:]) if hasattr(v.type, "dtype"))


def index_values(visit: ModelVisit, index: Variable) -> tuple[Variable, np.ndarray]:
    """Return the variable that holds an index's entries over all minibatches and scan steps.

    The entries come with it, or an empty array if the model's data do not give them.
    """
    while isinstance(op := op_of(index), (ScalarFromTensor, MinibatchOp, *PASSING)):
        index = index.owner.inputs[index.index if isinstance(op, MinibatchOp) else 0]
    graph, outer = visit.scope.graph, visit.parent
    if graph is not None and outer is not None and index in graph.inputs:
        position, op = graph.inputs.index(index), outer.node.op
        is_sequence = isinstance(op, Scan) and position < op.info.n_seqs and not op.info.as_while
        source = graph.sources[position]
        if source is not None and (is_sequence or position in graph.invariant):
            return index_values(outer, outer.node.inputs[source])
    with suppress(UnknownValue):
        if (entries := np.asarray(visit.frame.evaluator.value(index))).dtype.kind in "iu":
            return index, entries
    return index, np.zeros(0, int)


def matrix_parts(model: ModelAxes, matrices: Iterable[Variable] = ()) -> set[Variable]:
    """Return the variables from which `matrices` and covariances are made, entry by entry."""
    found = set(matrices)
    for node in (visit.node for visit in reversed(model.visits)):
        for support in supports(node.op, len(node.inputs)):
            found.update(node.inputs[i] for i in support.positions if not support.noun)
        if node.outputs[0] in found and node.outputs[0].type.ndim > 1:
            if isinstance(node.op, (Elemwise, DimShuffle, CAReduce, *PASSING)):
                found.update(node.inputs)
    return found


def _matrix_axis(visit: ModelVisit, support: Support) -> Axis:
    """Return the axis that a distribution's matrix, or its Kronecker product, gives it."""
    own = [visit.inputs[i][-1] for i in support.positions]
    lengths = [axis.length for axis in own if axis.length is not None]
    return own[0] if not own[1:] else Axis(prod(lengths) if len(lengths) == len(own) else None)


def _differ(first: Axis, second: Axis) -> bool:
    return None not in (first.length, second.length) and first.length != second.length


def _support_at(rv: Variable, position: int) -> Support | None:
    """Return the matrix or the weights that give a variable one of its axes, if any do."""
    found = supports(op_of(rv), len(rv.owner.inputs)) if rv.owner else ()
    return next((each for each in found if position >= rv.type.ndim + each.axis), None)


def _update(misfit: Misfit) -> str:
    if not misfit.is_data:
        return f"Give `{misfit.name}` the length of its dim `{misfit.dim}`."
    return (
        f"`{misfit.name}` has length {misfit.length} on axis {misfit.axis}, but its dim "
        f"`{misfit.dim}` has length {misfit.dim_length}. {fixes.UPDATE}"
    )


class FaultFinder:
    """Applies one rule for each kind of fault to each node and variable of a model."""

    def __init__(self, model: ModelAxes) -> None:
        self.axes, self.model = model, model.model

    def run(self) -> list[Finding]:
        """Return the faults at every node where they show, in the order of the model.

        Those in a branch that may not be taken are included, but are not `is_certain`.
        """
        found: list[Finding] = []
        failed: set[ModelVisit] = set()
        for visit in self.axes.visits:
            # The later nodes inside a distribution that has a fault would only repeat it.
            if visit.is_possible and visit.outermost not in failed:
                own = [*self._matrices(visit), *self._weights(visit), *self._indices(visit)]
                own += [*self._shapes(visit, bool(failed)), *self._density(visit)]
                for meeting in visit.meetings:
                    pair = meeting.clash
                    own += self._clash(visit, meeting, *pair) if pair else self._stale(meeting)
                if own and visit.is_certain:
                    failed.add(visit.outermost)
                found += own
        for rv in self.model.basic_RVs:
            found += [*self._copies(rv), *self._observed(rv)]
        found += self._misfits()
        order = {name: i for i, name in enumerate(self.model.named_vars)}
        containers = {variable.name for variable in self.model.data_vars}
        return sorted(found, key=lambda f: (f.variable in containers, order[f.variable]))

    @cached_property
    def _in_covariances(self) -> set[Variable]:
        nodes = (visit.node for visit in self.axes.visits)
        factorised = (n for n in nodes if isinstance(getattr(n.op, "core_op", n.op), Cholesky))
        return matrix_parts(self.axes, (node.inputs[0] for node in factorised))

    @cached_property
    def _in_potentials(self) -> set[Variable]:
        return set(ancestors(self.model.potentials, self.model.basic_RVs)).difference(
            self.model.basic_RVs
        )

    def _fault(
        self,
        kind: Kind,
        at: Meeting | ModelVisit | Variable,
        pair: Sequence[Axis],
        problem: str,
        fix: str,
    ) -> Finding:
        fault = self.axes.finding(FAILS, at, problem, fix)
        fault.kind, fault.axes, owner = kind, pair, self.model.named_vars[fault.variable]
        # The same variables clash wherever they meet. An unnamed array counts as its owner.
        fault.cause = frozenset((a.names[:1] or a.dim or owner, a.length) for a in pair)
        if misfits := [axis.misfit for axis in pair if axis.misfit]:
            fault.cause = misfits[0] if misfits[0].is_data else misfits[0].name
        elif fault.visit and fault.visit.author in (Author.DISTRIBUTION, Author.UNKNOWN):
            if owner in self.model.potentials:
                fault.cause = owner  # A density meets its value's lengths many times.
        return fault

    def _is_declared(self, axis: Axis) -> bool:
        """Whether the user fixed a length. Freezing a container does not count."""
        frozen = (self.model.named_vars[name] for name in axis.names)
        return axis.declared and not any(
            isinstance(v, Constant) and v in self.model.data_vars for v in frozen
        )

    def _clash(self, visit: ModelVisit, meeting: Meeting, *pair: Axis) -> Iterator[Finding]:
        """Yield the fault of two lengths that do not fit."""
        first, second = pair
        rest = f"{meeting.quoted(second)} has {second}"
        if meeting.target is not None and isinstance(visit.node.op, RandomVariable):
            problem = f"it has {first}{first.origin}, but its parameter {rest}"
            yield self._fault(Kind.SIZE, meeting, pair, problem, self._size_fix(visit, *pair))
            return
        kind, fix = Kind.LENGTHS, "Give them one length, or index one of them to match the other."
        has_one = 1 in (first.length, second.length)
        if misfit := first.misfit or second.misfit:
            fix = _update(misfit)
        elif has_one and self._is_about_matrix(visit):
            kind, fix = Kind.MATRIX, fixes.MATRIX
        elif has_one and meeting.site.is_strict:
            fix = "Nothing stretches on this axis. Give them one length."
        elif not meeting.site.is_strict and meeting.target is None:
            fix += " If they belong on different axes, add an axis with `[:, None]`."
        problem = f"{meeting.quoted(first)} has {first}, but {rest}"
        yield self._fault(kind, meeting, pair, problem, fix)

    def _is_about_matrix(self, visit: ModelVisit) -> bool:
        """Whether a node solves with a square matrix, or fits a distribution's mean to one."""
        if any(len(c) == 2 and c[0] == c[1] for c in axes.core_labels(visit.node)):
            return True
        support = _support_at(visit.owner, getattr(visit.owner.type, "ndim", 0))
        return support is not None and not support.noun and visit.author is Author.DISTRIBUTION

    def _size_fix(self, visit: ModelVisit, size: Axis, parameter: Axis) -> str:
        if parameter.misfit:
            return _update(parameter.misfit)
        if visit.owner not in self.model.observed_RVs:
            return "Give it the `dims` or `shape` of its parameters, or index them to match."
        if size.length == 1 and visit.owner.type.ndim > 1:
            return fixes.COLUMN
        if self.axes.dims_of(visit.owner) and not size.names:
            return "Index the parameter to match, or update its data with `pm.set_data`."
        return fixes.OLD_OUTCOME

    def _stale(self, meeting: Meeting) -> Iterator[Finding]:
        """Yield the stretches of a container that does not fit its dim, or was forgotten."""
        long = meeting.result
        for short in meeting.stretched:
            misfit = short.misfit or (long.misfit if short.dim and short.dim == long.dim else None)
            if misfit is not None and misfit.is_data and (short.dim or not short.declared):
                problem = (
                    f"{meeting.quoted(short)} has {short}, and would stretch to length "
                    f"{long.length}{long.origin}, which would hide stale data"
                )
                outcome = self.model.rvs_to_values.get(meeting.site.visit.owner)
                is_outcome = misfit is not short.misfit and self.model[misfit.name] is outcome
                fix = fixes.OLD_OUTCOME if is_outcome else _update(misfit)
                if not self._is_declared(short):
                    yield self._fault(Kind.STALE, meeting, (short, long), problem, fix)
            elif (name := self._forgotten(short, long)) is not None:
                problem = (
                    f"`{name}` has length 1, and was not updated when the other data grew to "
                    f"{long}{long.origin}"
                )
                yield self._fault(Kind.STALE, meeting, (short, long), problem, fixes.FORGOTTEN)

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

    def _matrices(self, visit: ModelVisit) -> Iterator[Finding]:
        """Yield a matrix that is not square, is unlike its mean, or is a summand that stretches."""
        node = visit.node
        pairs: list[tuple[Axis, Axis]] = []
        for support in (
            () if isinstance(node.op, BLACK_BOXES) else supports(node.op, len(node.inputs))
        ):
            if not support.noun:
                means = (visit.inputs[i][support.axis] for i in support.means)
                # The mean may stretch, and the matrix may not.
                pairs += [(_matrix_axis(visit, support), a) for a in means if a.length != 1]
                pairs += [(visit.inputs[i][-1], visit.inputs[i][-2]) for i in support.positions]
        if isinstance(scalar_op_of(node), Add) and len(visit.meetings) > 1:
            for own in visit.inputs:
                if all(a.length == 1 and not a.declared for a in own[-2:]):
                    if node.outputs[0] in self._in_covariances:
                        pairs.append((own[-1], visit.meetings[-1].result))
        for matrix, other in [pair for pair in pairs if _differ(*pair)][:1]:
            problem = (
                f"its matrix has {matrix}{matrix.origin}, but must match {other}{other.origin}"
            )
            yield self._fault(Kind.MATRIX, visit, (matrix, other), problem, fixes.MATRIX)

    def _weights(self, visit: ModelVisit) -> Iterator[Finding]:
        """Yield the fault of a mixture that does not have one weight for each component."""
        if not isinstance(visit.node.op, MixtureRV) or not visit.inputs[1]:
            return
        _, (*_, weights), *components = visit.inputs
        count = Axis(len(components))
        if len(components) == 1:
            count = components[0][-visit.node.op.ndim_supp - 1]
        if count.length != 1 and _differ(weights, count):
            if weights.length != 1 or not self._is_declared(weights):
                problem = (
                    f"the mixture weights `{describe.operand_name(visit.node.inputs[1])}` have "
                    f"{weights}, but there are {count.length} components{count.origin}"
                )
                yield self._fault(Kind.WEIGHTS, visit, (weights, count), problem, fixes.WEIGHTS)

    def _indices(self, visit: ModelVisit) -> Iterator[Finding]:
        """Yield the indices that are out of range, and the masks of the wrong length."""
        node = visit.node
        for position, index in indices(visit):
            axis, own = visit.inputs[0][position], visit.inputs[node.inputs.index(index)]
            is_empty = 0 in (each.length for each in visit.outputs[0])
            is_internal = visit.parent and not axis.names and visit.author is not Author.USER
            if is_empty or is_internal or axis.length is None:
                continue
            x, by = (Operand(visit.scope, v, 0).name for v in (node.inputs[0], index))
            if is_mask(index):
                if not own or not _differ(own[0], axis):
                    continue
                other, what = own[0], f"has {own[0]}"
                fix = "Give the mask one entry for each element."
            else:
                _, entries = index_values(visit, index)
                low, high = int(entries.min(initial=0)), int(entries.max(initial=0))
                if not entries.size or (-axis.length <= low and high < axis.length):
                    continue
                other = Axis(names=(by,))
                what = f"holds {high if high >= axis.length else low}"
                fix = (
                    f"Indices count from 0 to {axis.length - 1}. Recode them, as `pandas.factorize`"
                    " does, or give the indexed variable an entry for each."
                )
            problem = f"the index `{by}` {what}, but `{x}` has {axis}, on axis {position}"
            yield self._fault(Kind.INDEX, visit, (axis, other), problem, fix)

    def _shapes(self, visit: ModelVisit, follows_a_fault: bool) -> Iterator[Finding]:
        """Yield the faults of the Ops that are given a shape, or that check one."""
        node = visit.node
        if isinstance(node.op, LengthCheck) and visit.parent is None and not follows_a_fault:
            found = [self.axes.measured(visit.scope.scalar(v)) for v in node.inputs]
            lengths = [axis.length for axis in found if axis.length is not None]
            if len(lengths) == len(found) and node.op.fold(lengths) is None:
                problem = node.op.message.format(*lengths).partition('\n  File "')[0].rstrip(".")
                yield self._fault(Kind.LENGTHS, visit, found, problem, "")
        if visit.impossible is not None:
            problem = (
                f"`{describe.operand_name(node.inputs[0])}` has shape "
                f"{tuple(axis.length for axis in visit.inputs[0])}, and cannot be given the shape "
                f"{visit.impossible}"
            )
            fix = "Take the shape from the data, or give data that fits it."
            yield self._fault(Kind.LENGTHS, visit, visit.inputs[0], problem, fix)

    def _density(self, visit: ModelVisit) -> Iterator[Finding]:
        """Yield the stretches by which a density in a potential puts one dim on two axes."""
        if not (dim := visit.doubled_dim) or visit.author is not Author.DISTRIBUTION:
            return
        if self._in_potentials.isdisjoint(visit.outermost.node.outputs):
            return
        for meeting in visit.meetings:
            for short in meeting.stretched:
                if (long := meeting.result).dim == dim and not self._is_declared(short):
                    problem = (
                        f"{meeting.quoted(short)} has {short}, and the density would stretch it to "
                        f"length {long.length}. That puts the dim `{dim}` on two axes, so that "
                        "each value is scored against every parameter"
                    )
                    yield self._fault(Kind.DENSITY, meeting, (short, long), problem, fixes.COLUMN)

    def _copies(self, rv: Variable) -> Iterator[Finding]:
        """Yield the broadcasts of a draw behind a variable whose density PyMC derives."""
        if rv.owner is None or isinstance(rv.owner.op, RandomVariable):
            return
        scope, valued = self.axes.scope, self.model.rvs_to_values
        for constraint, _, own in random_operands(scope, [rv], valued, ()):
            short, long = map(self.axes.measured, (own, constraint.result))
            if short == Axis(1) and _differ(short, long) and not constraint.in_branch:
                problem = (
                    f"a draw has length 1 on axis {constraint.axis}, and "
                    f"{describe.operation_name(constraint.node)} would stretch it to {long}"
                )
                yield self._fault(Kind.COPIES, rv, (short, long), problem, fixes.COPIES)

    def _is_short_mean(self, rv: Variable, position: int, wanted: Axis) -> bool:
        """Whether a variable has an axis from a mean of length 1, while its matrix fits."""
        support = _support_at(rv, position)
        if support is None or not support.means or self.axes.of(rv)[position].length != 1:
            return False
        visits = (visit for visit in self.axes.outer_visits if visit.node is rv.owner)
        return any(_matrix_axis(visit, support).length == wanted.length for visit in visits)

    def _observed(self, rv: Variable) -> Iterator[Finding]:
        """Yield the axes on which observed data does not fit its variable."""
        if rv not in self.model.observed_RVs:
            return
        dims = self.axes.dims_of(rv)
        for position, (own, data) in enumerate(self.axes.with_data(rv)):
            if not _differ(own, data) or self._is_short_mean(rv, position, data):
                continue
            kind, fix = Kind.OBSERVED, "Give one observation for each entry."
            if own.length == 1 and (support := _support_at(rv, position)):
                kind, fix = Kind.WEIGHTS if support.noun else Kind.MATRIX, support.fix
            elif not (dims and dims[position]) and (
                own.length == 1
                or (data.length == 1 and self._is_declared(data))
                or (data.length != 1 and isinstance(rv.owner.op, BLACK_BOXES))
            ):
                continue
            elif data.length == 1 and rv.type.ndim > 1:
                fix = f"Observed data never stretches. {fix} {fixes.COLUMN}"
            elif data.names:
                fix += f" Update `{data.names[0]}` with `pm.set_data` before fitting."
                fix += f" {fixes.PREDICTING}"
            elif dims and dims[position]:
                fix += f" {fixes.PREDICTING}"
            yield self._fault(kind, rv, (data, own), unlike_data(position, own, data), fix)

    def _misfits(self) -> Iterator[Finding]:
        """Yield the axes of the model's variables that are not as long as their dims."""
        model = self.model
        observed = set(ancestors([model.rvs_to_values[rv] for rv in model.observed_RVs]))
        for variable, position, axis, dim in self.axes.declarations:
            if not _differ(axis, dim) or variable in model.potentials:  # Those are not recorded.
                continue
            if variable in model.observed_RVs and self._is_short_mean(variable, position, dim):
                continue
            kinds, fix = [Kind.DIMS], "Declare the `dims` that it has, or index it to match."
            if variable in model.data_vars:
                kinds = [Kind.OBSERVED if variable in observed else Kind.DATA]
                fix = fixes.UPDATE + (f" {fixes.PREDICTING}" if variable in observed else "")
            elif axis.misfit and axis.misfit.is_data:
                kinds += [Kind.STALE if axis.length == 1 else Kind.LENGTHS]
                fix = _update(axis.misfit)
            elif support := _support_at(variable, position):
                kinds, fix = [Kind.WEIGHTS if support.noun else Kind.MATRIX, *kinds], support.fix
            elif axis.dim is not None and axis.dim in self.axes.dims_of(variable):
                fix = f"That axis is on `{axis.dim}`: transpose it, or reorder its `dims`."
            elif axis.length == 1:
                fix = "Declare the `dims` that it has, or stretch it with `pt.broadcast_to`."
            problem = (
                f"it has length {axis.length} on axis {position}{axis.origin}, but is declared "
                f"on the dim `{dim.dim}`, which has length {dim.length}"
            )
            pair = self.axes.of(variable)[position], dim
            yield from (self._fault(kind, variable, pair, problem, fix) for kind in kinds)


def unlike_data(position: int, own: Axis, data: Axis) -> str:
    """Describe an axis on which an observed variable and its data differ."""
    return (
        f"on axis {position}, its observed data{data.origin} has {data}, but its distribution has "
        f"{own}"
    )
