"""A PyMC model as a graph, with the internals of each distribution under its variable's name."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING

from pytensor.compile import SharedVariable
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.traversal import graph_inputs
from pytensor.tensor import TensorType, add

from pytensor_bcast.analysis import describe
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.inspection import values
from pytensor_bcast.inspection.advice import Origins
from pytensor_bcast.inspection.credit import Author, author_of, made_by_distribution
from pytensor_bcast.inspection.distributions import Distribution
from pytensor_bcast.inspection.findings import Finding, judge
from pytensor_bcast.inspection.places import Place, find_places

if TYPE_CHECKING:
    from pymc import Model


class ModelGraph:
    """The places of a model's generative graph, which holds the user's own lines."""

    def __init__(self, model: "Model", given: values.Given) -> None:
        self.model = model
        observations = {rv: node for rv in model.observed_RVs if (node := self._observation(rv))}
        outputs = [*model.basic_RVs, *model.deterministics, *model.potentials]
        outputs += [node.outputs[0] for node in observations.values()]
        roots = graph_inputs([*outputs, *model.data_vars, *model.dim_lengths.values()])
        inputs = [v for v in roots if not isinstance(v, Constant)]
        self.scope = analyse(inputs, outputs)
        places = find_places(self.scope, repeats=True)
        bound = values.bind(inputs, given)
        current = values.shared_values(inputs) | self._resized_dims(inputs, bound) | bound
        self.known = values.evaluate(self.scope, current)

        self._owners: dict[Apply, Distribution] = {}
        self._variables = {*model.basic_RVs, *model.data_vars}
        self.distributions = [Distribution(rv, self.scope) for rv in model.basic_RVs]
        for each in self.distributions:
            self._claim(each, each.rv)
            each.line = self._line(each)
            if each.rv in observations:
                each.observation = observations[each.rv]
                self._owners[each.observation] = each
        # A distribution may add deterministics of its own, as `LKJCholeskyCov` does.
        by_line = {each.line: each for each in self.distributions if each.line}
        for variable in filter(made_by_distribution, model.deterministics):
            if (line := describe.source_line(variable)) in by_line:
                self._claim(by_line[line], variable)

        #: The places that belong to no distribution.
        self.own_places: list[Place] = []
        for place in places:
            *_, (_, outermost) = place.nodes()
            if outermost in self._owners:
                self._owners[outermost].places.append(place)
            elif not place.is_repeat:
                self.own_places.append(place)

    def _observation(self, rv: Variable) -> Apply | None:
        """Return a node that adds an observed variable to its data, to compare their shapes."""
        data = self.model.rvs_to_values[rv]
        if not isinstance(data.type, TensorType) or not isinstance(rv.type, TensorType):
            return None
        try:
            return add.make_node(rv, data)
        except ValueError:  # The static shapes differ, as a distribution's own logp may allow.
            return None

    def _resized_dims(
        self, inputs: Sequence[Variable], bound: Mapping[int, values.Shaped]
    ) -> dict[int, int | None]:
        """Return the lengths that `pm.set_data` would give the dims of the new data."""
        resized = {}
        for position, value in bound.items():
            dims = self.model.named_vars_to_dims.get(inputs[position].name, ())
            for dim, n in zip(dims, value.shape, strict=False):
                if isinstance(length := self.model.dim_lengths.get(dim), SharedVariable):
                    resized[inputs.index(length)] = n
        return resized

    def _claim(self, distribution: Distribution, start: Variable) -> None:
        """Give a distribution the nodes that PyMC built for it. The rest are its parameters."""
        stack = [start]
        while stack:
            variable = stack.pop()
            node = variable.owner
            if variable is not start and (node is None or not self._is_internal(variable)):
                if variable is not distribution.rv and not isinstance(variable, Constant):
                    distribution.parameters.add(variable)
            elif node not in distribution.nodes:
                distribution.nodes[node] = None
                self._owners.setdefault(node, distribution)
                stack += node.inputs

    def _is_internal(self, variable: Variable) -> bool:
        if variable in self._variables or author_of(variable) is Author.USER:
            return False
        return made_by_distribution(variable) or (
            describe.source_line(variable) is None and variable.name not in self.model.named_vars
        )

    def _line(self, distribution: Distribution) -> describe.SourceLine | None:
        """Return the line that defines a variable.

        A trace has few frames, and a variable may be built too deep for its own to reach the user.
        Its value, and what is made to give it a size, lie nearer.
        """
        value = self.model.rvs_to_values[distribution.rv]
        near = [value] if made_by_distribution(value) else []
        near += [node.outputs[0] for node in distribution.nodes]
        near += [v for node in distribution.nodes for v in node.inputs if made_by_distribution(v)]
        return next(filter(None, map(describe.source_line, near)), None)

    def places(self) -> Iterator[Place]:
        """Yield the user's own places, and one for each axis of a parameter that may stretch."""
        yield from self.own_places
        for each in self.distributions:
            yield from (f.place for f in each.findings(self.known, Origins()) if f.place)

    def findings(self) -> list[Finding]:
        """Return a row for each of the user's own places, and one for each distribution."""
        origins = Origins()
        rows = [judge(place, self.known, origins) for place in self.own_places]
        folded = (each.folded(self.known, origins) for each in self.distributions)
        return [*rows, *filter(None, folded)]
