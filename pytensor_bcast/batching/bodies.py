"""Rewrite the graphs inside a branch or a loop, and compile them for Python and C."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor import config
from pytensor.compile.io import In, Out
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter
from pytensor.link.vm import VMLinker

from pytensor_bcast.batching.ops.thunk import Backend
from pytensor_bcast.batching.rewrites.masks import without_masks
from pytensor_bcast.compat import FunctionMaker, rewritten_graph
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.state import explicit_graph

_BACKENDS: dict[str, Backend] = {"NumbaLinker": "NUMBA", "JAXLinker": "JAX"}


class Rewritten(Subgraph):
    """A graph as it was built, together with what a mode has made of it for one back end."""

    def __init__(self, graph: Subgraph, backend: Backend, fgraph: FunctionGraph) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.backend, self.fgraph = backend, fgraph


def _runs_python(mode: Mode) -> bool:
    is_vm = type(mode.linker).__name__ in ("VMLinker", "OpWiseCLinker")
    return not (config.cxx and is_vm and getattr(mode.linker, "c_thunks", True))


def rewrite_bodies(node: Apply, mode: Mode) -> list[Rewritten]:
    """Return the graphs inside a node, as `mode` rewrites them."""
    backend = _BACKENDS.get(type(mode.linker).__name__, "VM")
    if backend == "VM" and _runs_python(mode) and hasattr(mode.provided_optimizer, "excluding"):
        # Python runs a fused loop one element at a time.
        mode = Mode(mode.linker, mode.provided_optimizer.excluding("fusion"))
    copies = backend == "VM" or (backend == "NUMBA" and not node.op.copies_results)
    found = []
    for body, graph in zip(node.op.bodies, node.op.linked_graphs(node, backend), strict=True):
        outputs = without_masks(graph.outputs) if backend == "JAX" else graph.outputs
        found.append(Rewritten(body, backend, rewritten_graph(graph.inputs, outputs, mode, copies)))
    return found


def fgraphs_of(node: Apply, backend: Backend, default: Mode | None = None) -> list[FunctionGraph]:
    """Return the graphs to link for a node. If no mode has rewritten them yet, `default` does."""
    bodies = node.op.bodies
    if not all(isinstance(body, Rewritten) and body.backend == backend for body in bodies):
        with explicit_graph(False):
            bodies = rewrite_bodies(node, default or get_mode(backend))
    return [body.fgraph for body in bodies]


def compiled(node: Apply, impl: str | None) -> list[Callable[..., Sequence[Any]]]:
    """Compile the graphs inside a node for the Python or the C back end."""
    uses_c = impl != "py" and bool(config.cxx)
    linker = VMLinker(use_cloop=uses_c, c_thunks=uses_c)
    default = Mode(linker, "fast_run") if uses_c else Mode(linker, "fast_run").excluding("cxx_only")
    functions = []
    for fgraph in fgraphs_of(node, "VM", default):
        with explicit_graph():
            maker = FunctionMaker(
                list(map(In, fgraph.inputs)),
                list(map(Out, fgraph.outputs)),
                Mode(linker, SequentialGraphRewriter()),
                accept_inplace=True,
                on_unused_input="ignore",
                fgraph=fgraph,
                no_fgraph_prep=True,
                trust_input=True,
            )
            functions.append(maker.create())
    return functions
