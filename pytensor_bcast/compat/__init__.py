"""Every difference between the PyTensor releases that we support (2.38 to 3.4)."""

# mypy checks against the newest release, which lacks many of the attributes used here.
# mypy: disable-error-code="attr-defined"

import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, nullcontext
from copy import copy
from functools import wraps
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from pytensor import config, gradient
from pytensor.compile import SharedVariable
from pytensor.compile.builders import OpFromGraph, construct_nominal_fgraph
from pytensor.compile.io import In, Out
from pytensor.compile.mode import Mode, get_mode
from pytensor.gradient import DisconnectedType, disconnected_type
from pytensor.graph.basic import Apply, Constant, Variable
from pytensor.graph.fg import FunctionGraph
from pytensor.graph.op import Op
from pytensor.link.jax.linker import JAXLinker
from pytensor.link.numba.linker import NumbaLinker
from pytensor.tensor import blockwise, special, subtensor
from pytensor.tensor.basic import Join, constant
from pytensor.tensor.elemwise import Elemwise

from pytensor_bcast.graphs import cloned, rebuild
from pytensor_bcast.marks import mark_of, set_marks

#: For each variable, its lengths as scalars, or None if it has no shape.
Shapes = Sequence[Sequence[Any] | None]

#: 3.0 renamed `L_op` and `R_op`, and marks a missing tangent as disconnected instead of None.
HAS_PULLBACK = hasattr(Op, "pullback")
#: Releases before 3.3 pass `infer_shape` the function graph.
INFER_SHAPE_TAKES_FGRAPH = "fgraph" in inspect.signature(Elemwise.infer_shape).parameters
#: The name of the method that gives an Op's reverse derivative, and of the forward one.
PULLBACK, PUSHFORWARD = ("pullback", "pushforward") if HAS_PULLBACK else ("L_op", "R_op")

#: The functions that take those derivatives of a graph.
pullback = getattr(gradient, "pullback" if HAS_PULLBACK else "Lop")
pushforward = getattr(gradient, "pushforward" if HAS_PULLBACK else "Rop")


def _present(module: ModuleType, *names: str) -> tuple[type[Op], ...]:
    return tuple(vars(module)[name] for name in names if name in vars(module))


#: Functions that newer releases build as an OpFromGraph. A tuple is empty where there is none.
SYMBOLIC_ELEMWISE = _present(special, "LogAddExp", "XLogY", "XLog1PY")
LOG_ADD_EXP, LOG_SUM_EXP = _present(special, "LogAddExp"), _present(special, "LogSumExp")

#: Since 3.0, the gradient of a softmax has no Op of its own.
SOFTMAX_GRAD = _present(special, "SoftmaxGrad")
#: Releases before 3.3 rewrite an inner graph when they link it, and not with the outer graph.
REWRITES_INNER_GRAPHS_WHEN_LINKING = INFER_SHAPE_TAKES_FGRAPH

#: The Ops that read or write at an index. Those that end in 1 are gone from 3.4.
INDEX_READS = _present(subtensor, "Subtensor", "AdvancedSubtensor", "AdvancedSubtensor1")
INDEX_WRITES = _present(subtensor, "IncSubtensor", "AdvancedIncSubtensor", "AdvancedIncSubtensor1")
ADVANCED_INC_SUBTENSOR_1 = _present(subtensor, "AdvancedIncSubtensor1")
_VECTOR_INDEXING = _present(subtensor, "AdvancedSubtensor1", "AdvancedIncSubtensor1")
_DERIVATIVES = (
    _present(import_module("pytensor.tensor.symbolic"), "FusibleSymbolicOpDerivative")
    if find_spec("pytensor.tensor.symbolic")
    else ()
)

if HAS_PULLBACK or TYPE_CHECKING:
    from pytensor.compile.aliasing import add_supervisor_to_fgraph, insert_deepcopy
    from pytensor.compile.executor import Function as Function
    from pytensor.compile.executor import _pickle_Function as pickle_function
    from pytensor.compile.maker import FunctionMaker as FunctionMaker
else:
    from pytensor.compile.function import types as _types

    Function, FunctionMaker = _types.Function, _types.FunctionMaker
    pickle_function = _types._pickle_Function
    add_supervisor_to_fgraph, insert_deepcopy = (
        _types.add_supervisor_to_fgraph,
        _types.insert_deepcopy,
    )

# 3.4 moved `IfElse`, and warns when it is imported from its old place.
_conditional = import_module(
    "pytensor.conditional.op" if find_spec("pytensor.conditional") else "pytensor.ifelse"
)
IfElse, ifelse = _conditional.IfElse, _conditional.ifelse

#: The forms that newer releases give `IfElse` and `Blockwise` in their last rewrites.
LAZY_IF_ELSE = _present(_conditional, "LazyIfElse")
JAX_BLOCKWISE = _present(blockwise, "JAXBlockwise")

#: The package that holds the modules `debugmode` and `profiling`.
DEBUG_PACKAGE = "pytensor.compile.debug" if HAS_PULLBACK else "pytensor.compile"
#: Up to 3.0, JAX cannot run what this rewrite makes of a batched solve with a stretched operand.
BROKEN_ON_JAX = ("reuse_decomposition_multiple_solves_jax",)
#: Up to 3.0, stock's rewrite of ``log(abs(det(x)))`` raises if `x` is a batch.
SLOGDET_FAILS_ON_BATCHES = INFER_SHAPE_TAKES_FGRAPH
#: The attribute of a maker that holds the class of the functions that it makes.
FUNCTION_CLASS = "function_class" if HAS_PULLBACK else "function_builder"


def is_disconnected(variable: Variable | None) -> bool:
    """Whether a tangent or cotangent is absent."""
    return variable is None or isinstance(variable.type, DisconnectedType)


def infer_shape(node: Apply, input_shapes: Shapes) -> Shapes:
    """Call the `infer_shape` of the node's Op."""
    if INFER_SHAPE_TAKES_FGRAPH:
        return node.op.infer_shape(None, node, input_shapes)
    return node.op.infer_shape(node, input_shapes)


def without_test_values() -> AbstractContextManager[object]:
    """Turn test values off, as stock does during rewrites. PyTensor 3 has none."""
    if HAS_PULLBACK or config.compute_test_value == "off":
        return nullcontext()
    return config.change_flags(compute_test_value="off")


def _with_test_values(make_node: Callable[..., Apply]) -> Callable[..., Apply]:
    """Make `make_node` compute test values. Stock does so in `__call__`, which we skip."""
    from pytensor.graph.op import compute_test_value

    def has_value(v: Variable) -> bool:
        return isinstance(v, Constant | SharedVariable) or hasattr(v.tag, "test_value")

    @wraps(make_node)
    def wrapped(*args: object, **kwargs: object) -> Apply:
        node = make_node(*args, **kwargs)
        if config.compute_test_value != "off" and all(map(has_value, node.inputs)):
            compute_test_value(node)
        return node

    return wrapped


def as_profile(profile: object, name: str | None) -> object:
    """Turn the `profile` argument of `Function.copy` into what a maker takes."""
    if profile is None:
        profile = config.profile or config.print_global_stats
    if profile is True or isinstance(profile, str):
        stats = import_module(f"{DEBUG_PACKAGE}.profiling").ProfileStats
        return stats(message=name if profile is True else profile)
    return profile


def axis_and_operands(node: Apply) -> tuple[int | None, list[Variable]]:
    """Return the axis of a `Join`, a `Split` or a sort, and the other inputs.

    In older releases the axis is an input. It is then None unless it is constant.
    """
    inputs = list(node.inputs)
    if hasattr(node.op, "axis"):
        return node.op.axis % inputs[0].type.ndim, inputs
    axis = inputs.pop(not isinstance(node.op, Join))
    return int(axis.data) % inputs[0].type.ndim if isinstance(axis, Constant) else None, inputs


def on_axis(op: Op, axis: int, operands: Sequence[Variable]) -> list[Variable]:
    """Apply a `Split` or a sort like `op` on another axis."""
    if not hasattr(op, "axis"):
        return op.make_node(operands[0], constant(axis), *operands[1:]).outputs
    moved = copy(op)
    moved.axis = axis
    return moved.make_node(*operands).outputs


def set_maker_inputs(maker: FunctionMaker, inputs: list[In]) -> None:
    """Replace the input specifications of a function maker that is built already."""
    maker.inputs = maker.expanded_inputs = inputs
    if hasattr(maker, "indices"):
        maker.indices = [[spec, None, [spec]] for spec in inputs]


def blockwise_of(op: Op) -> blockwise.Blockwise | None:
    """Return the `Blockwise` that an Op is or stands for, if there is one."""
    if isinstance(op, JAX_BLOCKWISE):
        op = op.inner_outputs[0].owner.op
    return op if isinstance(op, blockwise.Blockwise) else None


def branches_of(op: Op) -> tuple[OpFromGraph, OpFromGraph]:
    """Return the branches of one of `LAZY_IF_ELSE`."""
    return op.true_branch, op.false_branch


def builds_own_body(op: Op) -> bool:
    """Whether calling an OpFromGraph builds its inner graph anew, for the inputs' types."""
    return hasattr(op, "build_inner_graph")


def is_generated_derivative(op: Op) -> bool:
    """Whether an Op is a derivative of one of `SYMBOLIC_ELEMWISE`, which 3.4 gives a class."""
    return isinstance(op, _DERIVATIVES)


def ignores_duplicates(op: Op) -> bool:
    """Whether an Op that increments at an index adds only once where indices repeat."""
    return getattr(op, "ignore_duplicates", False)


def backend_of(linker: object) -> str | None:
    """Return "numba" or "jax" for a linker of that back end or of a subclass, and else None."""
    if isinstance(linker, NumbaLinker):
        return "numba"
    return "jax" if isinstance(linker, JAXLinker) else None


def is_pymc_model(candidate: object) -> bool:
    """Whether an object is a PyMC model, frozen or not. This does not import PyMC."""
    core = sys.modules.get("pymc.model.core")
    return core is not None and isinstance(candidate, getattr(core, "BaseModel", core.Model))


def clone_graph(
    inputs: Sequence[Variable], outputs: Sequence[Variable], new_inputs: Sequence[Variable]
) -> list[Variable]:
    """Copy a graph onto inputs of the same types, with any inner graphs that could be changed."""

    def visit(node: Apply, inputs: list[Variable]) -> list[Variable]:
        clone = cloned(node, inputs)
        if isinstance(getattr(node.op, "fgraph", None), FunctionGraph):
            clone.op = node.op.clone()
        elif isinstance(getattr(getattr(node.op, "core_op", None), "fgraph", None), FunctionGraph):
            clone.op = copy(node.op)
            clone.op.core_op = node.op.core_op.clone()
        return clone.outputs

    return rebuild(outputs, dict(zip(inputs, new_inputs, strict=True)), visit).of(outputs)


def inner_variables(op: Op) -> tuple[list[Variable], list[Variable]]:
    """Return the inputs and outputs of an Op's inner graph as variables to build on."""
    fgraph = op.fgraph
    if not isinstance(fgraph, FunctionGraph):
        fgraph = fgraph.unfreeze()
        set_marks(fgraph.apply_nodes, mark_of(op.fgraph))  # After `disable()`, no patch does so.
    return list(fgraph.inputs), list(fgraph.outputs)


def with_inner_graph(op: Op, inputs: Sequence[Variable], outputs: Sequence[Variable]) -> Op:
    """Copy an OpFromGraph or an optimiser, of whatever subclass, with another inner graph."""
    if hasattr(op, "clone_with_inner_graph"):
        new = op.clone_with_inner_graph(construct_nominal_fgraph(inputs, outputs))
    else:
        new = copy(op)
        if isinstance(op, OpFromGraph):
            new.fgraph, new.shared_inputs, _, _ = construct_nominal_fgraph(inputs, outputs)
            new.input_types = [v.type for v in inputs]
            new.output_types = [v.type for v in outputs]
            forget_derivatives(new)
        else:
            new.fgraph = FunctionGraph(inputs, outputs, clone=True)
        new._fn = new._fn_wrapped = None
        if hasattr(op, "_frozen_fgraph"):
            new._frozen_fgraph = new.fgraph.freeze()
    return forget_shapes(new)


def forget_shapes(op: Op) -> Op:
    """Drop the output shapes that an OpFromGraph has cached."""
    for cached in ("_inner_shape_template", "_inner_shape_frozen"):
        vars(op).pop(cached, None)
    return op


def forget_derivatives(op: Op) -> None:
    """Drop the derivative Ops that an OpFromGraph has cached."""
    op._lop_op_cache, op._rop_op_cache = {}, None


class PortableOp:
    """Mixin, listed before `Op` or `COp`, that lets one Op definition serve every release.

    Define `output_shapes(node, input_shapes)` in place of `infer_shape`, and `pullback` and
    `pushforward` with PyTensor 3's signatures.
    """

    output_shapes: Any
    pullback: Any
    pushforward: Any

    def infer_shape(self, *args: Any) -> Any:
        return self.output_shapes(*args[-2:])

    if not HAS_PULLBACK:

        def __init_subclass__(cls: Any, **kwargs: Any) -> None:
            super().__init_subclass__(**kwargs)
            if "make_node" in vars(cls):
                cls.make_node = _with_test_values(cls.make_node)

        def L_op(self, inputs: Any, outputs: Any, cotangents: Any) -> Any:
            return self.pullback(inputs, outputs, cotangents)

        def R_op(self: Any, inputs: Any, eval_points: Any) -> Any:
            if not hasattr(self, "pushforward"):
                raise NotImplementedError(f"{self} has no forward derivative")
            tangents = [disconnected_type() if t is None else t for t in eval_points]
            results = self.pushforward(inputs, self.make_node(*inputs).outputs, tangents)
            return [None if is_disconnected(r) else r for r in results]


def active_mode(fgraph: FunctionGraph) -> Mode:
    """Return the mode in which a graph is being compiled."""
    return get_mode(getattr(fgraph, "_compile_mode", None) or config.mode)


def rewritten_graph(
    inputs: Sequence[Variable], outputs: Sequence[Variable], mode: Mode, copies: bool
) -> FunctionGraph:
    """Return a rewritten copy of a graph. With `copies`, no output shares memory with an input."""
    # Before inner graphs were frozen, linking rewrote them in place.
    options: dict[str, Any] = {"clone_inner_graphs": True} if INFER_SHAPE_TAKES_FGRAPH else {}
    fgraph = FunctionGraph(list(inputs), list(outputs), clone=True, **options)
    specs = [In(variable, borrow=True, mutable=False) for variable in fgraph.inputs]
    add_supervisor_to_fgraph(fgraph=fgraph, input_specs=specs, accept_inplace=True)
    fgraph._compile_mode = mode
    with config.change_flags(mode=mode):
        mode.optimizer.rewrite(fgraph)
    del fgraph._compile_mode
    if copies:
        insert_deepcopy(fgraph, specs, [Out(variable, borrow=False) for variable in fgraph.outputs])
    return fgraph


def with_pullback(pullback: Callable) -> dict[str, Any]:
    """Return the keyword that gives an `OpFromGraph` a hand-written pullback."""
    return {"pullback" if HAS_PULLBACK else "lop_overrides": pullback}


def has_pullback_override(op: OpFromGraph) -> bool:
    """Whether an `OpFromGraph` was given a hand-written pullback."""
    names = ("pullback_overrides", "lop_overrides", "grad_overrides")
    return any(vars(op).get(name) not in (None, "default") for name in names)


def has_own_pullback(op: OpFromGraph) -> bool:
    """Whether an `OpFromGraph` is differentiated by other rules than those of its inner graph."""
    return has_pullback_override(op) or any(
        getattr(type(op), name, None) is not getattr(OpFromGraph, name, None)
        for name in ("pullback", "L_op", "grad")
    )


def indices_of(op: Op, variables: Sequence[Variable]) -> tuple[Any, ...]:
    """Return the slices and variables that an indexing Op indexes with, given its index inputs."""
    if getattr(op, "idx_list", None) is not None and not isinstance(op, _VECTOR_INDEXING):
        return tuple(subtensor.indices_from_subtensor(list(variables), op.idx_list))

    def decode(index: Variable) -> object:
        # Before 3.0, slices and None were inputs of the advanced Ops.
        if hasattr(index.type, "dtype"):
            return index
        if index.owner is not None:
            return slice(*(v if hasattr(v.type, "dtype") else None for v in index.owner.inputs))
        if not isinstance(getattr(index, "data", None), slice):
            raise NotImplementedError(f"{op} has the index {index}")
        return index.data

    return tuple(map(decode, variables))


def move_default_update(shared: Variable, update: Variable) -> None:
    """Replace a default update. Setting one warns from 3.0, but `RandomStream` still does it."""
    shared._default_update = update


def linalg_name(op: Op | None) -> str | None:
    """Return the class name of one of stock's linear algebra Ops, and None for any other Op.

    These classes live in different modules in each release, and some exist in only one, so the name
    is the one thing that identifies them in all.
    """
    homes = ("pytensor.tensor.linalg.", "pytensor.tensor.nlinalg", "pytensor.tensor.slinalg")
    return type(op).__name__ if type(op).__module__.startswith(homes) else None


def batched_slogdet() -> Op:
    """Return the Op that gives the sign and the logarithm of each determinant of a batch."""
    home = "pytensor.tensor.linalg.summary" if HAS_PULLBACK else "pytensor.tensor.nlinalg"
    return blockwise.Blockwise(import_module(home).SLogDet(), "(m,m)->(),()")
