"""Rewrite the graphs inside a branch or a loop, and compile them for Python and C."""

from collections.abc import Callable, Sequence
from typing import Any

from pytensor import config
from pytensor.compile.io import In, Out
from pytensor.compile.mode import Mode, get_mode
from pytensor.graph.basic import Apply
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.rewriting.basic import SequentialGraphRewriter
from pytensor.link.c.basic import OpWiseCLinker
from pytensor.link.vm import VMLinker

from pytensor_bcast.batching.ops.thunk import Backend
from pytensor_bcast.batching.rewrites.masks import without_masks
from pytensor_bcast.compat import FunctionMaker, backend_of, rewritten_graph
from pytensor_bcast.ops.subgraph import Subgraph
from pytensor_bcast.state import explicit_graph

_BACKENDS: dict[str | None, Backend] = {"numba": "NUMBA", "jax": "JAX", None: "VM"}


class Rewritten(Subgraph):
    """An inner graph together with its rewritten form, `fgraph`, for one back end."""

    def __init__(self, graph: Subgraph, backend: Backend, fgraph: FunctionGraph) -> None:
        self.inputs, self.outputs = graph.inputs, graph.outputs
        self.backend, self.fgraph = backend, fgraph


def _runs_python(mode: Mode) -> bool:
    """Whether a mode runs Ops by their Python implementations, and not their C code."""
    is_vm = isinstance(mode.linker, VMLinker | OpWiseCLinker)
    return not (config.cxx and is_vm and getattr(mode.linker, "c_thunks", True))


def rewrite_bodies(node: Apply, mode: Mode) -> list[Rewritten]:
    """Return the graphs inside a node, as `mode` rewrites them."""
    backend = _BACKENDS[backend_of(mode.linker)]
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
    """Return a node's rewritten inner graphs. If they are not rewritten yet, `default` is used."""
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
