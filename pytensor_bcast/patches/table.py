"""Every change that broadcasting needs in PyTensor. The manual's list is generated from it."""

from pytensor_bcast import gradient
from pytensor_bcast.compat import DEBUG_PACKAGE, PULLBACK, PUSHFORWARD
from pytensor_bcast.patches import (
    compilation,
    derivatives,
    evaluation,
    helpers,
    marking,
    nodes,
    shapes,
    upstream_bugs,
)
from pytensor_bcast.patches.base import (
    Attribute,
    ClassMethod,
    Derived,
    Dispatch,
    Function,
    Method,
    NewAttribute,
    Overrides,
    Patch,
    Table,
    while_implicit,
)

_OP_FROM_GRAPH = "pytensor.compile.builders.OpFromGraph"

_FROZEN_GRAPH = "pytensor.graph.fg.FrozenFunctionGraph"

MARKS: list[Patch] = [
    Derived(
        "pytensor.graph.basic.Apply.__init__",
        marking.marking_init,
        "A new node is marked, so that its operands may stretch.",
    ),
    Method(
        "pytensor.graph.basic.Apply.clone_with_new_inputs",
        marking.clone_with_new_inputs,
        "A clone keeps its mark, and `vmap` can tell a clone of an outer draw from a new draw.",
    ),
    Function(
        "pytensor.graph.replace._vectorize_node",
        marking.vectorize_node,
        "A vectorised node keeps its mark.",
    ),
    *(
        kind(f"{_FROZEN_GRAPH}.{name}", replacement, reason, since="3.1.1")
        for kind, name, replacement, reason in [
            (ClassMethod, "_freeze", marking.freeze, "A frozen graph takes its nodes' mark."),
            (Method, "bind", marking.bind, "The nodes of a thawed graph take its mark."),
            (
                Method,
                "__reduce__",
                marking.reduce_frozen,
                "A frozen graph pickles its mark.",
            ),
        ]
    ),
]

COMPILATION: list[Patch] = [
    *(
        kind(
            "pytensor.compile.mode.Mode.function_maker",
            compilation.function_maker,
            "A function compiles a variant for each pattern of stretched operands.",
            since=since,
            before=before,
        )
        for kind, since, before in [(NewAttribute, None, "3.0"), (Attribute, "3.0", None)]
    ),
    Method(
        "pytensor.graph.rewriting.basic.GraphRewriter.rewrite",
        compilation.run_explicitly,
        "Broadcasts are made explicit before shape inference is attached to a graph.",
    ),
    Overrides(
        "pytensor.graph.rewriting.basic.GraphRewriter.apply",
        compilation.run_explicitly,
        "Broadcasts are made explicit before any rewrite of `optdb` can drop one.",
        where=compilation.is_stock_rewriter,
    ),
    Method(
        f"{_OP_FROM_GRAPH}.clone_with_inner_graph",
        compilation.clone_with_inner_graph,
        "The copy keeps the shapes that were inferred for the old inner graph.",
        since="3.1",
    ),
    Method(
        "pytensor.link.vm.VMLinker.make_vm",
        compilation.python_vm,
        "With acceleration, a function that runs in Python does not wait for a C compiler.",
    ),
    Method(
        "pytensor.compile.inner_function.HasInnerFunction.link_mode",
        compilation.inner_mode,
        "With acceleration, nor does an inner graph of such a function.",
        since="3.1.2",
    ),
    Method(
        "pytensor.graph.basic.Variable.eval",
        evaluation.eval_with_own_cache,
        "A function that was cached under another switch, or outside `watch`, is not reused.",
    ),
]

GRADIENTS: list[Patch] = [
    *(
        Method(
            f"pytensor.tensor.{op}.{PULLBACK}",
            gradient.summed_pullback,
            "A gradient is summed over the axes that stretch at run time.",
            before=before,
        )
        for op, before in [
            ("elemwise.Elemwise", None),
            ("blockwise.Blockwise", None),
            ("basic.Alloc", None),
            ("subtensor.IncSubtensor", None),
            ("subtensor.AdvancedIncSubtensor", None),
            ("subtensor.AdvancedIncSubtensor1", "3.2"),
        ]
    ),
    Method(
        f"pytensor.tensor.elemwise.Elemwise.{PUSHFORWARD}",
        gradient.elemwise_pushforward,
        "A tangent is broadcast to the output's shape.",
    ),
    Method(
        f"{_OP_FROM_GRAPH}.{PULLBACK}",
        derivatives.op_from_graph_pullback,
        "A hand-written gradient is summed, and none that stock cached is reused.",
    ),
    Method(
        f"{_OP_FROM_GRAPH}.{PUSHFORWARD}",
        derivatives.with_own_cache,
        "No derivative that stock cached is reused.",
    ),
    Method(
        f"pytensor.tensor.einsum.Einsum.{PULLBACK}",
        gradient.stretched_pullback,
        "The contraction's gradient needs operands of equal lengths.",
    ),
    Method(
        f"pytensor.tensor.einsum.Einsum.{PUSHFORWARD}",
        gradient.stretched_pushforward,
        "The contraction's tangent needs operands of equal lengths.",
    ),
    Function(
        "pytensor.gradient.pushforward_through_pullback",
        derivatives.pushforward_through_pullback,
        "A tangent is lost if one input's gradient is computed from another's.",
    ),
    Overrides(
        f"{_OP_FROM_GRAPH}.{PULLBACK}",
        gradient.opaque_pullback,
        "Another library's hand-written gradient is summed over the axes that stretch.",
        where=derivatives.has_foreign_pullback,
    ),
]

HELPERS: list[Patch] = [
    Function(
        "pytensor.tensor.extra_ops.concat_with_broadcast",
        helpers.concat_with_broadcast,
        "It stretches only the lengths that are statically 1.",
        when=while_implicit,
    ),
    Function(
        "pytensor.tensor.basic.full_like",
        helpers.full_like,
        "The value stretches to the array, and never the array to the value.",
        when=while_implicit,
    ),
    Function(
        "pytensor.tensor.random.utils.params_broadcast_shapes",
        helpers.params_broadcast_shapes,
        "It takes the maximum of lengths, which is wrong for 1 against 0.",
        when=while_implicit,
    ),
    Function(
        "pytensor.graph.replace.vectorize_graph",
        helpers.vectorize_lazily,
        "An `ifelse` is vectorised as a `cond`: each branch runs on its own examples.",
    ),
    *(
        Dispatch(
            "pytensor.graph.replace._vectorize_node",
            helpers.vectorize_joining,
            "Batches of unknown lengths are broadcast before they are joined.",
            when=while_implicit,
            on=f"pytensor.tensor.basic.{op}",
        )
        for op in ("Join", "MakeVector")
    ),
    Function(
        "pytensor.tensor.subtensor.inc_subtensor",
        helpers.inc_subtensor,
        "A value that is too long for a region of length 1 gets an error that names it.",
        when=while_implicit,
    ),
]

NODES: list[Patch] = [
    *(
        Method(
            f"pytensor.tensor.subtensor.{op}.make_node",
            nodes.advanced_index,
            "A mask broadcasts against other index arrays by the positions that it selects.",
            when=while_implicit,
        )
        for op in ("AdvancedSubtensor", "AdvancedIncSubtensor")
    ),
    Function(
        "pytensor.tensor.einsum.einsum",
        nodes.einsum,
        "The body is built for equal lengths. Of three operands, one that is statically 1 fails.",
    ),
    Method(
        "pytensor.tensor.einsum.Einsum.make_node",
        nodes.replanned_einsum,
        "The contraction is planned again when an operand has become statically 1.",
    ),
    *(
        Method(
            f"pytensor.tensor.special.{op}.make_node",
            nodes.symbolic_elemwise,
            "The inner graph is built again when an operand has become statically 1.",
            since=since,
        )
        for op, since in [("LogAddExp", "3.2.4"), ("XLogY", "3.0.1"), ("XLog1PY", "3.0.1")]
    ),
    Method(
        "pytensor.scan.op.Scan.make_node",
        nodes.scan,
        "The body is typed again when an input has become statically 1.",
    ),
    Method(
        "pytensor.tensor.blockwise.Blockwise.make_node",
        nodes.blockwise,
        "A core Op that is built again for its inputs' types replaces the old one.",
    ),
]

SHAPES: list[Patch] = [
    Method(
        "pytensor.tensor.extra_ops.RavelMultiIndex.infer_shape",
        shapes.stretched_infer_shape,
        "The result's shape is the broadcast of the indices' shapes.",
        when=while_implicit,
    ),
    Method(
        f"{_OP_FROM_GRAPH}.infer_shape",
        shapes.op_from_graph_shape,
        "The shapes that it caches hold only where nothing stretches.",
        when=while_implicit,
    ),
    Method(
        "pytensor.tensor.einsum.Einsum.infer_shape",
        shapes.stretched_infer_shape,
        "The body's shapes hold for operands of equal lengths.",
        when=while_implicit,
    ),
    shapes.SuspectRewrites(
        "pytensor.tensor.basic.infer_shape_db",
        shapes.unless_open,
        "While static shapes are inferred, a rewrite may drop or move a node that stretches.",
        when=while_implicit,
    ),
    Function(
        "pytensor.tensor.extra_ops.broadcast_shape_iter",
        shapes.broadcast_shape_iter,
        "It asserts that unknown lengths are equal.",
        when=while_implicit,
    ),
]

DEBUG_MODE: list[Patch] = [
    Method(
        f"{DEBUG_PACKAGE}.debugmode._Maker.__init__",
        compilation.debug_maker,
        "DebugMode also runs the graph that it was given, so that one is made explicit.",
    ),
]

SPARSE: list[Patch] = [
    Method(
        f"pytensor.sparse.math.add_s_d.__class__.{PULLBACK}",
        derivatives.sparse_sum_pullback,
        "The dense operand's gradient is not summed over the axes on which it stretches.",
    ),
]

TABLE: Table = {
    "pytensor": lambda: [
        *upstream_bugs.ROWS,
        *MARKS,
        *COMPILATION,
        *GRADIENTS,
        *HELPERS,
        *NODES,
        *SHAPES,
    ],
    f"{DEBUG_PACKAGE}.debugmode": lambda: DEBUG_MODE,
    "pytensor.sparse": lambda: SPARSE,
}
