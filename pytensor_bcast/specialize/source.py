"""The graph that a user asked to compile, from which every variant is built."""

from collections.abc import Mapping, Sequence
from copy import copy
from functools import cached_property
from typing import Any

import numpy as np
from pytensor.compile import SharedVariable
from pytensor.compile.io import In, Out
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import toposort
from pytensor.tensor import TensorType, as_tensor_variable, constant, stack
from pytensor.tensor.random.type import RandomType

from pytensor_bcast import adoption, compat, state
from pytensor_bcast.analysis.facts import Facts
from pytensor_bcast.analysis.scope import Analysis, Scope
from pytensor_bcast.analysis.walk import analyse
from pytensor_bcast.marks import mark_of, set_marks
from pytensor_bcast.rewrites.builder import retyped
from pytensor_bcast.rewrites.explicit import build_explicit, make_explicit
from pytensor_bcast.specialize import hooks
from pytensor_bcast.specialize.guard import Guard

#: A function's input and output specifications: PyTensor's `In` and `Out`.
Specs = tuple[list[In], list[Out]]
#: Inputs or outputs in any form that a function maker accepts.
Given = Sequence[In | Out | Variable] | In | Out | Variable | None


class Source:
    """An unrewritten graph with its specifications. Nothing ever changes it."""

    def __init__(self, inputs: Sequence[In], outputs: Sequence[Out], single: bool) -> None:
        #: Whether the function returns its one output, or None, in place of a list.
        self.single = single
        self.inputs, self.outputs = list(inputs), list(outputs)
        self.variables = [spec.variable for spec in inputs]
        updates = [spec.update for spec in inputs if spec.update is not None]
        self.results = [spec.variable for spec in outputs] + updates

    @classmethod
    def of(cls, inputs: Given, outputs: Given) -> "Source":
        """Take the inputs and outputs in any form that a function maker accepts."""
        maker = compat.FunctionMaker
        ins = map(maker.wrap_in, inputs if isinstance(inputs, list | tuple) else [inputs])
        if isinstance(outputs, list | tuple):
            return cls(list(ins), list(map(maker.wrap_out, outputs)), single=False)
        return cls(list(ins), [] if outputs is None else [maker.wrap_out(outputs)], single=True)

    def as_given(self, outputs: list[Out]) -> Given:
        """Return outputs as the user gave them: in a list, alone, or as None."""
        return next(iter(outputs), None) if self.single else outputs

    def __getstate__(self) -> tuple[Any, ...]:
        # With the nodes first, in order, pickle never has to recurse through the graph.
        nodes = list(toposort(self.results, self.variables))
        # After `disable()`, a frozen graph is pickled without its mark.
        marked = [g for node in nodes for g in adoption.frozen_graphs(node.op) if mark_of(g)]
        return nodes, self.inputs, self.outputs, self.single, marked

    def __setstate__(self, stored: tuple[Any, ...]) -> None:
        nodes, inputs, outputs, single, *marked = stored
        Source.__init__(self, inputs, outputs, single)
        if marked:
            set_marks(marked[0], True)
        else:  # Formats 1 and 2 have no marks.
            adoption.adopt(nodes, adoption.is_in_stock_gradient)

    @cached_property
    def scope(self) -> Scope:
        with state.explicit_graph(False), compat.without_test_values():
            return analyse(self.variables, self.results, Analysis(trust_products=False))

    @cached_property
    def guard(self) -> Guard:
        return Guard(self.scope.analysis)

    @cached_property
    def is_watched(self) -> bool:
        """Whether an input is a model's data, which `hooks.monitors` may forbid to stretch."""
        return any(map(hooks.is_watched, self.variables))

    def shared_values(self) -> dict[int, Any]:
        """Return the current values of the inputs that the caller need not give, by position."""
        values = {i: getattr(spec, "value", None) for i, spec in enumerate(self.inputs)}
        values = {i: getattr(value, "container", value) for i, value in values.items()}
        return {i: getattr(value, "storage", [value])[0] for i, value in values.items()}

    def describe(self, ones: int | None) -> str:
        """Say in words which variant has this key."""
        if ones is None:
            return "the general graph"
        words = []
        for atom in self.scope.symbols.each_atom(ones):
            if atom.kind in ("formula", "count"):
                words.append("a computed length")
            else:
                position, index = atom.source
                name = self.variables[position].name or f"input {position}"
                words.append(f"axis {index} of `{name}`" if atom.kind == "axis" else f"`{name}`")
        return (
            f"the variant with length 1 for {', '.join(words)}"
            if words
            else "the variant in which nothing stretches"
        )

    def with_results(self, results: Sequence[Variable]) -> "Source":
        """Return a copy that computes other outputs and updates, of the same types."""
        return Source(*self._wrap(self.variables, results), self.single)

    def edited(self, swap: Mapping[Variable, SharedVariable], delete_updates: bool) -> "Source":
        """Return a copy with other shared variables, or without updates."""
        variables = [swap.get(variable, variable) for variable in self.variables]
        inputs, outputs = self._wrap(
            variables, compat.clone_graph(self.variables, self.results, variables)
        )
        for spec, old in zip(inputs, self.variables, strict=True):
            if old in swap:
                spec.value = swap[old].container
            if delete_updates and spec.update is not None:
                spec.update, spec.mutable = None, False
        return Source(inputs, outputs, self.single)

    def checks_in_branch(self, ones: int | None) -> bool:
        """Whether a variant, or the general graph, checks lengths in a branch of `ifelse`."""
        facts = Facts(self.scope.analysis, ones)
        return any(c.in_branch and facts.needs_check(c) for c in self.scope.analysis.constraints)

    def checks_in_graph(self, ones: int | None) -> bool:
        """Whether a variant, or the general graph, may fail a check on lengths while it runs.

        Returns False for a graph that the user built with in-place Ops, whose inputs cannot be
        protected.
        """
        facts = Facts(self.scope.analysis, ones)
        if any(node.op.destroy_map for node in self.scope.order):
            return False
        return any(map(facts.needs_check, self.scope.analysis.constraints))

    def general(self, first: bool) -> Specs:
        """Return the graph that is right for any lengths."""
        # Analysed anew: unlike a guard, this graph may rely on the products that it evaluates.
        return self._specs(self.variables, make_explicit(self.variables, self.results), first)

    def variant(self, ones: int, first: bool) -> Specs:
        """Return the graph for inputs that pass the guard's test for `ones`."""
        scope = self.scope
        facts = Facts(scope.analysis, ones)
        variables = [retyped(scope, facts, variable) for variable in self.variables]
        stand_ins = [
            self._with_unit_items(facts, v, new)
            for v, new in zip(self.variables, variables, strict=True)
        ]
        return self._specs(variables, build_explicit(scope, facts, stand_ins), first)

    def _with_unit_items(self, facts: Facts, old: Variable, new: Variable) -> Variable:
        """Replace an integer input, or its elements, by the constant 1 where the facts say so."""
        items = self.scope.values.get(old, ())
        if not isinstance(old.type, TensorType) or not any(map(facts.is_one, items)):
            return new
        one = constant(np.ones((), old.type.dtype))
        if old.type.ndim == 0:
            return one
        return stack(
            [
                one if facts.is_one(item) else as_tensor_variable(new)[i]
                for i, item in enumerate(items)
            ]
        )

    def _specs(
        self, variables: Sequence[Variable], results: Sequence[Variable], first: bool
    ) -> Specs:
        """Wrap a private copy of a graph, which the maker may then rewrite in place."""
        old = variables
        if not first:
            # JAX gives a shared generator new storage. Later variants must use the first one's.
            variables = [v.type(v.name) if isinstance(v.type, RandomType) else v for v in old]
        return self._wrap(variables, compat.clone_graph(old, results, variables))

    def _wrap(self, variables: Sequence[Variable], results: Sequence[Variable]) -> Specs:
        remaining = iter(results)
        inputs, outputs = list(map(copy, self.inputs)), list(map(copy, self.outputs))
        for out in outputs:
            out.variable = next(remaining)
        for spec, variable in zip(inputs, variables, strict=True):
            spec.variable = variable
            if spec.update is not None:
                spec.update = next(remaining)
        return inputs, outputs
