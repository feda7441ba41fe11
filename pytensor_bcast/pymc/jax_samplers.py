"""Check and stabilise a model before PyMC's JAX samplers turn its data into constants."""

from collections.abc import Callable

from pymc import Model
from pytensor.compile import SharedVariable
from pytensor.graph.basic import Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import applys_between, graph_inputs
from pytensor.scalar import Exp

from pytensor_bcast.graphs import scalar_op_of
from pytensor_bcast.pymc.early_errors import raise_mistakes


def _is_data(variable: Variable) -> bool:
    roots = [v for v in graph_inputs([variable]) if not isinstance(v, Constant)]
    return bool(roots) and all(isinstance(v, SharedVariable) for v in roots)


def replace_shared_variables(stock: Callable, graph: list[Variable]) -> list[Variable]:
    """Stabilise a graph, and only then turn its data into constants.

    ``log(exp(u) + exp(data))`` overflows once ``exp(data)`` has been folded.
    """
    if any(
        isinstance(scalar_op_of(node), Exp) and _is_data(node.inputs[0])
        for node in applys_between([], graph)
    ):
        fgraph = FunctionGraph(outputs=list(graph), clone=True, copy_inputs=False)
        rewrite_graph(fgraph, include=("canonicalize", "stabilize"))
        graph = fgraph.outputs
    return stock(graph)


def jaxified_logp(stock: Callable, model: Model, *args: object, **kwargs: object) -> Callable:
    """Raise a model's mistakes first: with constant data, an Op may fail before our check."""
    raise_mistakes(model)
    return stock(model, *args, **kwargs)
