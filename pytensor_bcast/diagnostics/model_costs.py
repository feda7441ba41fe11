"""Compile and time a PyMC model's log-density and gradient, which are what a sampler calls."""

from copy import deepcopy
from typing import Any

import pytensor
import pytensor.tensor as pt
from pymc import Model, pytensorf
from pytensor.gradient import NullTypeGradError
from pytensor.graph.basic import Variable
from pytensor.graph.traversal import graph_inputs, toposort
from pytensor.scalar import Add
from pytensor.tensor.random.type import RandomType

from pytensor_bcast import state
from pytensor_bcast.analysis import origins
from pytensor_bcast.diagnostics.cost_rows import Costs
from pytensor_bcast.diagnostics.costs import REFUSALS, function_costs, refusal
from pytensor_bcast.graphs import scalar_op_of, substitute
from pytensor_bcast.pymc.model_registry import line_of
from pytensor_bcast.switch import enabled


def model_costs(model: Model) -> Costs | str:
    """Return the costs at the model's initial point, or a note that says why there are none."""
    with enabled(specialize=state.switches.specialize, accelerate=True), state.watched_by(None):
        try:
            point, outputs = model.initial_point(random_seed=0), _density_and_gradient(model)
        except REFUSALS as error:
            return refusal("the model", error)
        options = {"mode": "NUMBA", "on_unused_input": "ignore", "random_seed": 0}
        function = pytensorf.compile(model.value_vars, _with_own_generators(outputs), **options)
    given = [
        point[spec.variable.name] if spec.value is None else cell.storage[0]
        for spec, cell in zip(function.maker.inputs, function.input_storage, strict=True)
    ]
    subject = "The log-density with its gradient" if len(outputs) > 1 else "The log-density"
    return function_costs(function, outputs, dict(enumerate(given)))._replace(subject=subject)


def _density_and_gradient(model: Model) -> list[Variable]:
    """Return the log-density and, if it has one, its gradient. Every node has its origin."""
    terms = model.logp(sum=False)
    factors = [*model.free_RVs, *model.observed_RVs, *model.potentials]
    for factor, term in zip(factors, terms, strict=True):
        origins.label_graph([term], origins.Origin(factor.name, line_of(model, factor)))
    total = pytensorf.rewrite_pregrad(pt.sum([term.sum() for term in terms]))
    try:
        slopes: Any = pt.grad(total, model.continuous_value_vars, disconnected_inputs="ignore")
    except (NotImplementedError, NullTypeGradError):
        slopes = []
    # Rewrites would blur which forward node each backward one belongs to. Sums stay unlabelled,
    # since they merge gradients, and rewrites copy a sum's trace to all its terms.
    for node, origin in origins.origins(list(toposort([total, *slopes]))).items():
        is_sum = isinstance(scalar_op_of(node), Add)
        if origin.variable is not None and not is_sum and origins.recorded_origin(node) is None:
            origins.label(node.outputs[0], origin)
    return [total, *slopes]


def _with_own_generators(outputs: list[Variable]) -> list[Variable]:
    """Replace the generators of minibatches and simulators, since PyMC seeds what it compiles."""
    found: list[Any] = [x for x in graph_inputs(outputs) if isinstance(x.type, RandomType)]
    return substitute(outputs, {x: pytensor.shared(deepcopy(x.get_value())) for x in found})
